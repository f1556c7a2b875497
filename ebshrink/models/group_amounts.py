"""Amounts multiply: takings, costs and claims differ by percentages, and their noise grows with their level.

So their shared effects are fitted a second time with a log link, by quasi-likelihood (Wedderburn 1974), which allows
zeros and estimates means. The two models' priors for a group are then averaged, by how well each predicts the groups
that it has not seen. Values are in working units, in which an amount of nothing lies at `zero`.
"""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from scipy.special import expit

from ebshrink.likelihoods.normal import Normal
from ebshrink.likelihoods.poisson import Poisson
from ebshrink.likelihoods.sample import Sample
from ebshrink.methods.auto.shapes import tempering
from ebshrink.numerics.interpolation import ramp
from ebshrink.numerics.types import TINY, Array
from ebshrink.priors.outliers import without_mistakes
from ebshrink.priors.rule import Rule, exactly
from ebshrink.terms.base import Attributes, check

_SKEWNESS = (0.01, 0.05)  # of a typical group's mean, over which the log link fades in
_NEGATIVE_SHARE = (0.0, 0.02)  # of the sum of the values' sizes, over which it fades out
_LOG_SD = (0.15, 0.3)  # of the priors' means, over which it fades in too
_FAR_APART, _POWER = (0.4, 0.7), (0.2, 0.4)  # the same for stated errors: a log sd, and the power that they grow as
_LEAST_LEVEL = 0.5  # standard errors; no true amount is taken to be smaller when its noise is set
_PLAUSIBLE, _LEVEL_STEPS = 3.0, 5  # standard errors
_WIDEST = 2.0  # a variance of log amounts, beyond which a normal prior is as good as flat
_LIMIT = 1.96  # sds
_HEAD_START = 2.0  # noise that grows with the level is itself a sign that effects multiply
_SLACK, _SCALINGS = 0.005, (0.5, 4.0)  # as a share of the total; and the least and most that the priors are scaled by
_LEAST_SHARE = 0.01  # taken off both models' shares, so that one which has faded out is not kept


class Priors(NamedTuple):
    """The mean of each group's true value, and all of its variance."""

    mean: Array
    variance: Array

    @classmethod
    def of_additive(cls, sample: Sample, own: float) -> "Priors":
        shared = 0 * sample.base if sample.base_variance is None else sample.base_variance
        return cls(sample.base, own * sample.scales + shared)

    @classmethod
    def of_multiplied(cls, counts: Sample, own: float, zero: float) -> "Priors":
        """The amounts' priors, from that of the log amounts, whose base is the log of its mean."""
        centre, variance = cls.of_additive(counts, own)
        return cls(zero + np.exp(centre), np.exp(2 * centre) * np.expm1(np.minimum(variance, _WIDEST)))


@dataclass(frozen=True)
class Amounts:
    """How the model of the logarithms joins the additive one."""

    zero: float
    share: float
    scaling: float = 1.0  # of every group's prior, so that the estimates add up

    def __post_init__(self) -> None:
        check(0 <= self.share <= 1 and self.scaling > 0, "the amounts are out of range")

    def averaged(self, additive: Sample, multiplied: Priors) -> Sample:
        """The additive model leaves the groups' own variance to the method's prior, but a percentage is in the base's.

        A group is weighted by the noise that it is expected to have, as in credibility theory (Bühlmann 1967).
        """
        data, shares = additive.normal, np.array([1 - self.share, self.share])
        mean, variance = np.tensordot(shares, [Priors.of_additive(additive, 0.0), multiplied], 1)
        level = multiplied.mean
        for _ in range(_LEVEL_STEPS):  # no higher than the group's own mean allows, or a fall would pass for noise
            level = np.minimum(level, data.x + _PLAUSIBLE * np.sqrt(data.usual_noise(level, multiplied.variance)))
        noise = shares @ np.where(data.informative, [data.variance, data.usual_noise(level, multiplied.variance)], 1.0)
        data = replace(data, variance=np.where(data.informative, noise, np.inf))
        base = self.zero + self.scaling * (mean - self.zero)
        # Levels that differ by percentages differ in spread too, which the multiplied priors already have.
        scale = None if additive.spread_scale is None else additive.spread_scale ** (1 - self.share)
        return replace(
            additive, likelihood=data, base=base, base_variance=self.scaling**2 * variance, spread_scale=scale
        )

    def adding_up(self, sample: Sample, rule: Rule, plausible: float) -> "Amounts":
        """The same, scaled to bring the estimates' total near the raw one. The groups all have data.

        A large claim gets little weight, so the total would fall short.
        """
        shrinkage, estimate = exactly(lambda block: rule.apply(rule.extend(block))[0][1:3], rule, sample)
        sizes, raw = np.nan_to_num(sample.size, nan=1.0), sample.normal.x
        gap = without_mistakes(sizes * (raw - estimate), sample).sum()
        slack = _SLACK * sizes @ (estimate - self.zero)
        change = (gap - np.clip(gap, -slack, slack)) / (sizes @ (shrinkage * np.abs(sample.base - self.zero)))
        return replace(self, scaling=float(np.clip(1 + plausible * change, *_SCALINGS)))


def plausibility(sample: Sample, zero: float) -> float:
    """From 0 to 1: how far these groups look like amounts, which are never negative and are noisier where larger.

    Rows show that by their skewness. Stated standard errors show it by growing with their estimates.
    """
    if not (sample.likelihood.identity_link and sample.parameters):
        return 0.0
    data = sample.normal
    amounts = data.x - zero
    negative = -np.minimum(amounts, 0).sum() / (np.abs(amounts).sum() + TINY)
    noisier = ramp(data.upward_skewness, *_SKEWNESS) if data.weighted_by_average else _growth_of_errors(amounts, data)
    return noisier * (1 - ramp(negative, *_NEGATIVE_SHARE))


def _growth_of_errors(amounts: Array, data: Normal) -> float:
    """From 0 to 1. The amounts must lie far apart, and their standard errors grow as a power of them."""
    se = np.sqrt(data.variance)
    logs = np.log(np.hypot(amounts, np.median(se[amounts <= np.median(amounts)])))
    logs -= logs.mean()
    power = logs @ np.log(se) / (logs @ logs + TINY)
    return ramp(float(logs.std()), *_FAR_APART) * ramp(float(power), *_POWER)


def as_counts(sample: Sample, priors: Priors, zero: float) -> Sample:
    """Each mean as events in an exposure, with the same noise at the value that the `priors` and the data point to."""
    data = sample.normal
    noise = data.usual_noise(*priors)
    likely = priors.mean + priors.variance / (priors.variance + noise) * (data.x - priors.mean)
    least_noise = np.where(data.informative, np.minimum(data.usual_noise(zero + 0 * likely), noise), 1.0)
    level = np.maximum(likely - zero, _LEAST_LEVEL * np.sqrt(least_noise))
    # Skewed noise is heavy-tailed too, and would often pass for shared effects if it were taken at its variance.
    noise = data.usual_noise(zero + level)
    exposure = level / noise / (1 + np.minimum(noise / level**2, 1) / 2)
    counts = Poisson(exposure * np.maximum(data.x - zero, 0), exposure)
    return replace(sample, likelihood=counts, base=0 * sample.base, base_variance=None)


def hidden_variance(groups: Attributes, noise: Array) -> float:
    """How much of the logarithms' change over time is missed, since `as_counts` overstates their `noise`.

    A period's effect loses the excess over the number of groups, and a drift loses it over the number of periods that
    it lasts, which is about the root of all of them.
    """
    if groups.places is None:
        return 0.0
    stated, periods = min(float(np.median(noise)), 1.5), len(np.unique(groups.places))
    excess = stated + 1 - np.sqrt(1 + 2 * stated)
    return float(excess * (periods / len(noise) + periods**-0.5))


def upper_tail(variance: Array) -> Array:
    """What to add to this variance of a logarithm, for a normal with the amount's moments to reach as high as it does.

    A forecast has no data of its own to skew its interval, whose upper limit would otherwise be too low.
    """
    sd = np.sqrt(np.minimum(variance, _WIDEST))
    added: Array = np.maximum(np.log1p((np.expm1(_LIMIT * sd - sd**2 / 2) / _LIMIT) ** 2) - variance, 0)
    return added


def multiplied_share(counts: Sample, additive: Priors, multiplied: Priors, zero: float, plausible: float) -> float:
    """The weight of the model whose effects multiply, against the additive one.

    It follows the density of the `counts` under a gamma prior with each model's moments, tempered as the shapes' is.
    Among groups whose priors hardly differ, a percentage is a sum, and the additive model learns more of its shape.
    """
    seen, scores = counts.likelihood.informative, []
    for mean, variance in (multiplied, additive):
        mean = np.maximum(mean - zero, _LEAST_LEVEL * np.sqrt(variance))
        scores.append(counts.likelihood[seen].log_marginal(np.log(mean[seen]), (variance / mean**2)[seen]).sum())
    evidence = (scores[0] - scores[1]) * tempering(int(seen.sum()))
    plausible *= ramp(float(np.log(multiplied.mean[seen] - zero).std()), *_LOG_SD)
    return ramp(plausible * expit(evidence + _HEAD_START), _LEAST_SHARE, 1 - _LEAST_SHARE)
