"""The flexible priors, steadied by a Dirichlet prior on their weights that is worth a few groups."""

from dataclasses import replace

import numpy as np

from ebshrink.likelihoods.sample import Sample
from ebshrink.numerics.ordering import weighted_quantile
from ebshrink.numerics.types import Array
from ebshrink.priors.grids import (
    location_grid,
    overlapping_sds,
    recentre,
    residuals,
    scale_grid,
    weigh,
    weigh_and_hold_out,
    widened,
)
from ebshrink.priors.mixture import Mixture

_PSEUDO_GROUPS = 2.0
_LIGHT = 0.005


def heavy_tailed(base: Mixture, sample: Sample) -> tuple[Mixture, Array]:
    """A scale mixture from a near spike outward, and each group's held-out log density."""
    grid = recentre(scale_grid(base, sample, ratio=2.0, spike=False), sample, _PSEUDO_GROUPS)
    return weigh_and_hold_out(grid, sample, _PSEUDO_GROUPS)


def sharp(base: Mixture, sample: Sample, blur: Array) -> tuple[Mixture, Array]:
    """Nearly the maximum-likelihood prior, which can find tight clusters, and each group's held-out log density."""
    grid = _kernels(base, sample, blur, steps_per_se=4, width=0.05)
    mixture, held_out = weigh_and_hold_out(grid, sample, pseudo_groups=0.25)
    return mixture.pruned(0.02 / sample.groups), held_out


def smooth(base: Mixture, sample: Sample, blur: Array) -> Mixture:
    """A free-form prior for intervals. Detail finer than the noise, which the data cannot vouch for, is smoothed away.

    A cluster of N groups is placed only to within se/√N, which leaves a lone outlier as uncertain as its raw estimate.
    """
    mixture = weigh(_kernels(base, sample, blur, steps_per_se=1.3, width=0.65), sample, _PSEUDO_GROUPS)
    mixture = _thin_tails(_thin_tails(mixture, sample), sample)
    chances = mixture.weighed(sample, mixture.place(sample)).weights * sample.frequency + 1e-300
    variance = chances.sum(axis=1) / (chances @ (1 / sample.linked.variance))
    near = np.exp(-(np.subtract.outer(mixture.offsets, mixture.offsets) ** 2) / (8 * variance[:, None]))
    variances = variance / np.maximum(near @ chances.sum(axis=1), 1)
    return replace(mixture, offset_variances=variances, covariance=_without_level(mixture.covariance))


def _without_level(covariance: Array) -> Array:
    """The covariance of the slopes alone. Free offsets make up for any error in the target's overall level."""
    information = np.linalg.inv(covariance[0])[0]
    centring = np.eye(len(information))
    centring[0] -= information / information[0]
    return centring @ covariance @ centring.T


def _thin_tails(mixture: Mixture, sample: Sample) -> Mixture:
    """Merge pairs of light neighbours that overlap, keeping their mean and variance. Tails hold most components."""
    centres = residuals(mixture, sample).typical_centre + mixture.offsets
    variances = mixture.spreads / sample.likelihood.spread_at(centres, np.ones(()))
    weights, offsets = mixture.weights, mixture.offsets
    joins = (weights[1:] + weights[:-1] < _LIGHT) & (
        np.diff(offsets) ** 2 < 5 * np.minimum(variances[1:], variances[:-1])
    )
    for place in range(1, len(joins)):
        joins[place] &= not joins[place - 1]
    pair = np.concatenate([[0], np.cumsum(~joins)])
    total = np.bincount(pair, weights).astype(np.float64)
    mean = np.bincount(pair, weights * offsets) / total
    variance = np.bincount(pair, weights * (variances + (offsets - mean[pair]) ** 2)) / total
    return widened(replace(mixture, weights=total, offsets=mean, spreads=variance), sample, np.sqrt(variance))


def _kernels(base: Mixture, sample: Sample, blur: Array, steps_per_se: float, width: float) -> Mixture:
    """Components `width` spacings wide. Their starting weights follow a broad Cauchy density, so that a component which
    is there only because an outlier asked for it does not seem to predict that outlier."""
    grid, spacings = location_grid(base, sample, blur, steps_per_se, most=int(max(40 * steps_per_se, 80)))
    gaps, se, _ = residuals(base, sample)
    breadth = weighted_quantile(np.hypot(gaps, se), 0.75, sample.frequency)
    weights = np.maximum(spacings / (1 + (grid.offsets / (2 * breadth)) ** 2), 1e-12 * spacings.min())
    sds = np.maximum(width * spacings, overlapping_sds(spacings, se))
    return widened(replace(grid, weights=weights / weights.sum()), sample, sds)
