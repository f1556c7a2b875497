"""Grids of components about a base component, and their weights: scale mixtures, and mixtures of locations."""

import math
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from ebshrink.likelihoods.sample import Sample
from ebshrink.numerics.mixture_weights import best_weights, influence
from ebshrink.numerics.ordering import median, weighted_quantile
from ebshrink.numerics.types import Array
from ebshrink.priors.lattice import lattice
from ebshrink.priors.mixture import CountNet, Mixture
from ebshrink.priors.prior import Part

NO_WEIGHT = 1e-3  # of one group: what the solver leaves on a component whose weight at the optimum is 0
_WIDEST_SD = 10.0  # in the likelihood's `link_unit`
_MOST_SCALES = 80


class Residuals(NamedTuple):
    """Distances from the target and standard errors on the link scale, with any trend in spread divided out."""

    gaps: Array
    se: Array
    typical_centre: Array


def residuals(base: Mixture, sample: Sample) -> Residuals:
    """The groups as seen from a base component."""
    target, linked = sample.centres(base.coefficients[0]), sample.linked
    stretch = np.sqrt(sample.spread_factors(base.spread_slopes[0]))
    typical = (target * sample.frequency).sum() / sample.frequency.sum()
    return Residuals((linked.x - target) / stretch, np.sqrt(linked.variance) / stretch, np.array(typical))


def precise_se(se: Array, frequency: Array) -> float:
    """The standard error of the more precise groups, which limits the detail that a prior can show."""
    return weighted_quantile(se, 0.1, frequency)


def scale_grid(base: Mixture, sample: Sample, ratio: float, spike: bool) -> Mixture:
    """Components at the target, with sds from a tenth of a standard error up, each `ratio` times the one before.

    This is the grid of adaptive shrinkage (Stephens 2017).
    """
    gaps, se, centre = residuals(base, sample)
    low = 0.1 * precise_se(se, sample.frequency)
    high = max(2 * np.abs(gaps).max(), 3 * median(se))
    high = min(high, _WIDEST_SD * sample.likelihood.link_unit)
    count = int(min(max(math.log(high / low, ratio) + 1.9, 3), _MOST_SCALES))
    sds = np.concatenate([np.zeros(int(spike)), low * (high / low) ** (np.arange(count) / (count - 1))])
    return replace(base, weights=np.ones(len(sds)) / len(sds), spreads=sample.likelihood.spread_at(centre, sds**2))


def densities(mixture: Mixture, sample: Sample) -> tuple[Array, Array]:
    """Every component's density at every group, over the highest there; and the logarithm of that highest."""
    return _relative(sample.likelihood.log_marginal(*mixture.place(sample)[1:]))


def _relative(log_densities: Array) -> tuple[Array, Array]:
    top = log_densities.max(axis=0)
    return np.exp(np.maximum(log_densities - top, -200)), top  # subnormal numbers would slow every later product


def weigh(grid: Mixture, sample: Sample, pseudo_groups: float) -> Mixture:
    """The best weights, when the grid's own weights are worth `pseudo_groups` groups."""
    return replace(
        grid, weights=best_weights(densities(grid, sample)[0], sample.frequency, pseudo_groups * grid.weights)
    )


def weigh_and_hold_out(grid: Mixture, sample: Sample, pseudo_groups: float) -> tuple[Mixture, Array]:
    """As `weigh`, with each group's log density under the weights that the other groups would have given."""
    table, top = densities(grid, sample)
    pseudo = pseudo_groups * grid.weights
    weights = best_weights(table, sample.frequency, pseudo)
    kept = np.maximum(1 - influence(table, sample.frequency, pseudo, weights), 1e-12)
    total = sample.groups + pseudo_groups
    return replace(grid, weights=weights), top + np.log(weights @ table * kept * total / (total - 1))


def recentre(grid: Mixture, sample: Sample, pseudo_groups: float) -> Mixture:
    """Move the intercept to where the mixture fits best, by turns with the weights."""
    if not sample.parameters:
        return grid
    data, frequency = sample.likelihood, sample.frequency
    target, centres, spreads = grid.place(sample)
    shift, step, longest = 0.0, 0.0, data.link_unit
    for _ in range(20):
        log_densities, scores, curvatures = data.expansion(centres + shift, spreads)
        table = _relative(log_densities)[0]
        weights = best_weights(table, frequency, pseudo_groups * grid.weights)
        chances = weights[:, None] * table / (weights @ table)
        score = (chances * scores).sum(axis=0)
        # Not knowing a group's component costs information (Louis 1982); the floor keeps the step modest.
        complete = (chances * np.abs(curvatures)).sum(axis=0) @ frequency
        information = max(complete - (chances * (scores - score) ** 2).sum(axis=0) @ frequency, complete / 3)
        weak = data.weak_prior(target + shift, sample.pooled_centre)
        newton = float((score @ frequency + weak.score.mean() / 2) / (information + weak.curvature.mean() / 2))
        if newton * step < 0:  # it overshot, and where a precise group changes component it would go on doing so
            longest = abs(step) / 2
        step = min(max(newton, -longest), longest)
        shift += step
        if step**2 * information < 1e-3:
            break
    return replace(grid, coefficients=grid.coefficients + shift * np.eye(1, grid.coefficients.shape[1]))


def location_grid(base: Mixture, sample: Sample, blur: Array, steps_per_se: float, most: int) -> tuple[Mixture, Array]:
    """Point masses on a lattice about the target, and the lattice's spacing at each."""
    gaps, se, _ = residuals(base, sample)
    se = np.maximum(se, 2 * steps_per_se * blur)
    offsets, spacings = lattice(gaps, se, precise_se(se, sample.frequency) / steps_per_se, steps_per_se, most)
    weights = np.ones(len(offsets)) / len(offsets)
    return replace(base, weights=weights, offsets=offsets, spreads=np.zeros(len(offsets))), spacings


def overlapping_sds(spacings: Array, se: Array) -> Array:
    """Where the lattice is coarser than the data, its components must overlap, or precise groups would snap to them."""
    sds: Array = np.sqrt(np.maximum(spacings**2 - se.min() ** 2, 0)) / 2
    return sds


def widened(grid: Mixture, sample: Sample, sds: Array) -> Mixture:
    """The grid with these sds on the link scale."""
    centres = residuals(grid, sample).typical_centre + grid.offsets
    return replace(grid, spreads=sample.likelihood.spread_at(centres, sds**2))


def safety_net(base: Mixture, sample: Sample) -> Part:
    """A faint, very wide component. It catches a group from far outside the fitted range, which would otherwise be
    dragged to the range's edge."""
    gaps, se, centre = residuals(base, sample)
    if np.isinf(sample.likelihood.link_unit):
        kind, centres, spreads = Mixture, centre[None], np.array([10 * np.hypot(gaps, se).max()]) ** 2
    else:
        kind, (centres, spreads) = CountNet, sample.likelihood.vague_components(float(centre))
    weights = np.ones(len(spreads)) / len(spreads)
    net = kind(weights, spreads, base.coefficients, base.covariance, offsets=centres - centre)
    return Part(net, NO_WEIGHT / sample.groups)
