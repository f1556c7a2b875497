"""Outliers: groups so far out that the prior is fitted without them, and a wide component that then receives them.

Without that component, a group from far outside the fitted range would be dragged to the range's edge.
"""

from dataclasses import dataclass, replace

import numpy as np

from ebshrink.likelihoods.sample import Sample
from ebshrink.numerics.ordering import median, weighted_quantile
from ebshrink.numerics.types import Array
from ebshrink.priors.flexible import NO_WEIGHT, residuals
from ebshrink.priors.mixture import Mixture, Part, Placed, Weighed

_SD_PER_MAD = 1.4826
_FAR = 6.0  # standard deviations; a normal prior puts one group in 500 million further out
_FADES_FROM, _FADES_OVER = 0.8, 0.25  # as shares of that distance
_FURTHER_WHEN_SKEWED = 2.5
_NEGLIGIBLE = 1e-12
_FEWEST_LEFT = 3

_FAR_GAP = 20.0  # times the 95th percentile of the groups' gaps; one beyond it counts for less and less

_SKEWED_REACH = 20.0  # standard deviations; skewed noise alone can put a group nearly this far out
_PLAINLY_FAR = 2.5  # in the group's own standard errors, which a wild row inflates along with its mean


def robust_weights(sample: Sample) -> Array:
    """1 for most groups, fading to 0 for those far beyond both their own noise and the spread of the rest."""
    linked, p, frequency = sample.linked, sample.parameters, sample.frequency
    weights, far = np.ones(len(sample)), _FAR * (1 + 4 / sample.groups)  # few groups say little of their spread
    far *= 1 + (_FURTHER_WHEN_SKEWED - 1) * (1 - sample.likelihood.symmetry)
    noise = _largest_noise(sample)
    for _ in range(3 if p > 1 else 1):  # outliers drag a regression, so it is refitted without them
        gaps = linked.x - sample.base
        if p > 1:
            roots = np.sqrt(frequency * weights / (linked.variance + median(linked.variance)))
            gaps = gaps - sample.columns @ np.linalg.lstsq(sample.columns * roots[:, None], gaps * roots)[0]
        if p:
            gaps = gaps - _median(gaps, frequency)
        spread = (_SD_PER_MAD * _median(np.abs(gaps) / np.sqrt(sample.scales), frequency)) ** 2
        spread -= _median(linked.variance / sample.scales, frequency)
        beyond = np.abs(gaps) / np.sqrt(noise + max(spread, 0) * sample.scales) / far - _FADES_FROM
        if beyond.max() <= 0:
            break
        found = _faded(beyond, frequency, room=sample.freedom - _FEWEST_LEFT)
        if p > 1 and np.linalg.matrix_rank(sample.columns[found > 0.5]) < p:
            break
        weights = found
    return weights


def _largest_noise(sample: Sample) -> Array:
    """A group is judged by its own noise variance where that exceeds the average that it is weighted by."""
    data, variance = sample.likelihood, sample.linked.variance
    return np.maximum(variance, data.raw_se() ** 2) if data.weighted_by_average else variance


def weighted(sample: Sample, weights: Array) -> Sample:
    """The sample with each group counted by its weight."""
    if (weights == 1).all():
        return sample
    return replace(sample, frequency=sample.frequency * weights)[weights > _NEGLIGIBLE]


def _faded(beyond: Array, frequency: Array, room: float) -> Array:
    """The farthest groups go first, for as long as enough are left to fit."""
    order = np.flatnonzero(beyond > 0)
    order = order[np.argsort(-beyond[order])]
    weights = np.ones(len(beyond))
    weights[order] = np.exp(-(np.minimum(beyond[order] / _FADES_OVER, 10) ** 2))
    excess = np.cumsum(frequency[order] * (1 - weights[order])) - max(room, 0)
    weights[order] = np.minimum(weights[order] + np.maximum(excess, 0) / frequency[order], 1)
    return weights


def _median(values: Array, frequency: Array) -> float:
    return median(values) if (frequency == 1).all() else weighted_quantile(values, 0.5, frequency)


def without_mistakes(gaps: Array, sample: Sample) -> Array:
    """What each group's estimate leaves out of the total, unless a wild row made it or it is far beyond the others'."""
    gaps = gaps * sample.normal.trusted
    reach = _FAR_GAP * weighted_quantile(np.abs(gaps), 0.95 - 0.95 / sample.groups, sample.frequency) + _NEGLIGIBLE
    counted: Array = gaps * (reach / np.maximum(np.abs(gaps), reach)) ** 3
    return counted


def outlier_component(base: Mixture, sample: Sample) -> Part:
    """A very wide component about the base's target, with a share that is a tiny fraction of one group."""
    gaps, se, centre = residuals(base, sample)
    if np.isinf(sample.likelihood.link_unit):
        kind, centres, spreads = Mixture, centre[None], np.array([10 * np.hypot(gaps, se).max()]) ** 2
    else:
        kind, (centres, spreads) = CountOutliers, sample.likelihood.vague_components(float(centre))
    weights = np.ones(len(spreads)) / len(spreads)
    wide = kind(weights, spreads, base.coefficients, base.covariance, offsets=centres - centre)
    return Part(wide, NO_WEIGHT / sample.groups)


@dataclass(frozen=True)
class CountOutliers(Mixture):
    """The outlier component for counts.

    It reaches rates thousands of times the usual one, so even a small chance of it would set a group's mean and
    variance. It therefore counts only for a group with data, and only as far as its chance exceeds `least_chance`.
    """

    least_chance: float = 0.0

    def place(self, sample: Sample) -> Placed:
        """It is as vague as can be already, so no level's scale stretches it."""
        return super().place(sample if sample.spread_scale is None else replace(sample, spread_scale=None))

    def blend_share(self, sample: Sample, chance: Array) -> Array:
        return np.where(sample.likelihood.informative, np.maximum(chance - self.least_chance, 0), 0)


@dataclass(frozen=True)
class SkewDiscountedOutliers(Mixture):
    """A wide outlier component, down-weighted under skewed noise.

    Its log score is lowered by `discount`, except for a group that is far from the target in its own standard errors.
    """

    discount: float = 0.0

    @classmethod
    def over(cls, wide: Mixture, sample: Sample) -> Mixture:
        """The component, with a discount that grows with the skewness of the noise."""
        discount = _SKEWED_REACH**2 / 2 * (1 - sample.likelihood.symmetry) ** 2
        return cls(**vars(wide), discount=discount) if discount else wide

    def weighed(self, sample: Sample, placed: Placed, log_densities: Array) -> Weighed:
        data, plain = sample.likelihood, super().weighed(sample, placed, log_densities)
        distance = np.minimum(np.abs(data.unshrunk()[0] - placed.target[0]) / data.raw_se() / _PLAINLY_FAR, 5)
        discounts = self.discount * np.exp(-(np.where(data.informative, distance, 0) ** 4))
        return plain._replace(log_score=plain.log_score - discounts)
