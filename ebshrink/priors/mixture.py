"""Priors as finite mixtures of conjugate components about a fitted target.

A `Mixture` is one set of components, and a `Prior` is a weighted blend of mixtures. Each group's posterior is then one
finite mixture of all their components.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field, fields, replace
from itertools import accumulate, pairwise
from typing import NamedTuple, Self

import numpy as np

from ebshrink.likelihoods.base import Likelihood, Update
from ebshrink.likelihoods.normal import NO_INFORMATION
from ebshrink.likelihoods.sample import Sample
from ebshrink.numerics.distributions import FINE, ORDINARY, Precision, StudentT
from ebshrink.numerics.mixture_weights import normalise
from ebshrink.numerics.types import Array, Index
from ebshrink.priors.rule import Components, Point, Rule

_FEW_CELLS = 4000  # components × groups, up to which a call of the likelihood costs more than its arithmetic


class Placed(NamedTuple):
    """Each component's centre and spread for each group, on the link scale. Arrays broadcast to components × groups."""

    target: Array
    centres: Array
    spreads: Array


class Weighed(NamedTuple):
    """A mixture once each group's data are seen."""

    weights: Array  # components × groups
    log_density: Array  # of the data
    log_score: Array  # what sets the mixture's posterior share in a blend; usually the log density


@dataclass(frozen=True)
class Mixture:
    """K components, of which each group belongs to one. An array with one row serves all K."""

    weights: Array
    spreads: Array
    coefficients: Array  # rows × p, of the target
    covariance: Array  # rows × p × p, of the coefficients
    spread_slopes: Array = field(default_factory=lambda: np.zeros((1, 0)))  # rows × q, of log spread
    offsets: Array = field(default_factory=lambda: np.zeros(1))  # of each centre from the target
    offset_variances: Array = field(default_factory=lambda: np.zeros(1))

    def __post_init__(self) -> None:
        # Only one triangle is stored, so the other may not differ from it even by rounding.
        object.__setattr__(self, "covariance", (self.covariance + self.covariance.mT) / 2)

    def place(self, sample: Sample) -> Placed:
        """A group's spread factor stretches the whole mixture: the spreads, and the offsets by its square root."""
        target, factors = sample.centres(self.coefficients), sample.spread_factors(self.spread_slopes)
        offsets, spreads = self.offsets[:, None], self.spreads[:, None]
        centres = target + (offsets * np.sqrt(factors) if np.count_nonzero(offsets) else offsets)
        equally_wide = len(offsets) == len(spreads) and not np.count_nonzero(spreads - spreads[0])  # as on a lattice
        return Placed(target, centres, sample.widened((spreads[:1] if equally_wide else spreads) * factors))

    def given(self, sample: Sample) -> Weighed:
        """The mixture on its own, once each group's data are seen."""
        placed = self.place(sample)
        return self.weighed(sample, placed, sample.likelihood.log_marginal(placed.centres, placed.spreads))

    def weighed(self, sample: Sample, placed: Placed, log_densities: Array) -> Weighed:
        """Each component's chance of having produced each group, from the `log_densities` of its data under each."""
        weights, log_density = normalise(np.log(self.weights)[:, None] + log_densities)
        return Weighed(weights, log_density, log_density)

    def blend_share(self, sample: Sample, chance: Array) -> Array:
        """Each group's posterior share of this mixture in a blend, given its posterior chance of belonging to it."""
        return chance

    def posterior_variances(self, sample: Sample, known: Array, shrinkage: Array, slopes: Array | float) -> Array:
        """Add the variance of the centres, which reaches a group in proportion to how hard it is pulled there.

        A narrow component is placed by its members, so no worse than by this one alone.
        """
        passed_on = shrinkage**2 * (sample.centre_variances(self.covariance) + self.offset_variances[:, None])
        np.minimum(passed_on, sample.link_noise, out=passed_on)
        return known + passed_on * slopes**2

    def coefficient_posterior(self) -> tuple[Array, Array]:
        """The weight of each row of coefficients, and its covariance."""
        return np.ones(1), self.covariance

    def taken(self, chosen: Index) -> Self:
        """The mixture of these components alone."""
        arrays = {each.name: getattr(self, each.name) for each in fields(self) if each.name != "weights"}
        narrowed = {
            name: values[chosen]
            for name, values in arrays.items()
            if np.ndim(values) and len(values) == len(self.weights)
        }
        return replace(self, weights=self.weights[chosen] / self.weights[chosen].sum(), **narrowed)

    def pruned(self, least: float) -> Self:
        """The mixture without its components of less than this weight."""
        return self.taken(self.weights >= least)


@dataclass(frozen=True)
class Nodes(Mixture):
    """One component that all the groups share, at the quadrature nodes of the posterior of its hyperparameters.

    The weights include every group already, so they stay fixed when a group is scored.
    """

    noise: Array = field(default_factory=lambda: np.ones(1))  # σ² over the pooled σ²; it scales every variance

    def weighed(self, sample: Sample, placed: Placed, log_densities: Array) -> Weighed:
        """The score is the mean log density, since every node will shrink the group and not just the widest."""
        _, centres, spreads = placed
        log_score = self.weights @ log_densities
        if np.count_nonzero(self.noise - 1):
            variances = self.noise[:, None] * (np.minimum(sample.normal.variance, NO_INFORMATION) + spreads)
            log_densities = -0.5 * ((sample.normal.x - centres) ** 2 / variances + np.log(2 * np.pi * variances))
        return Weighed(self.weights[:, None], normalise(np.log(self.weights)[:, None] + log_densities)[1], log_score)

    def posterior_variances(self, sample: Sample, known: Array, shrinkage: Array, slopes: Array | float) -> Array:
        return self.noise[:, None] * (known + shrinkage**2 * sample.centre_variances(self.covariance) * slopes**2)

    def coefficient_posterior(self) -> tuple[Array, Array]:
        return self.weights, self.covariance * self.noise[:, None, None]

    def base_component(self) -> Mixture:
        """The nodes' average, as one component for a flexible prior to be laid over."""
        slopes = self.spread_slopes if len(self.spread_slopes) == 1 else (self.weights @ self.spread_slopes)[None]
        return Mixture(
            np.ones(1),
            np.exp([self.weights @ np.log(self.spreads)]),
            (self.weights @ self.coefficients)[None],
            (self.covariance.T @ self.weights)[None],
            slopes,
        )


class Part(NamedTuple):
    """A mixture, and its share of a blend."""

    mixture: Mixture
    share: float = 1.0


Blend = tuple[Part, ...]


@dataclass(frozen=True)
class Prior(Rule):
    """One blend gives intervals and tail chances. It gives the estimates too, unless they have a blend of their own."""

    for_intervals: Blend
    for_estimates: Blend = ()
    df: float | None = None
    unbounded: bool = False  # so few groups that the prior has no finite variance

    @property
    def width(self) -> int:
        return sum(len(mixture.weights) for mixture, _ in self.for_intervals)

    @property
    def inflation(self) -> float:
        return StudentT(self.df or np.inf).inflation

    @property
    def precision(self) -> Precision:
        return FINE if all(isinstance(mixture, Nodes) for mixture, _ in self.for_intervals) else ORDINARY

    def apply(self, sample: Sample) -> tuple[Point, Components]:
        (first, _), *others = self.for_intervals
        if isinstance(first, Nodes) and self.for_estimates and not others:  # which need no densities to be weighted
            point = Prior.point(self, sample)
            bounding = [(first.weights[:, None], sample.likelihood.update(*first.place(sample)[1:]))]
        else:
            updated = _updated((*self.for_estimates, *self.for_intervals), sample)
            bounding = _blended(self.for_intervals, updated, sample)
            estimating = _blended(self.for_estimates, updated, sample) if self.for_estimates else bounding
            point = _point(self.for_estimates or self.for_intervals, updated, estimating, sample)
        parts = [
            (weights, update.mean, mixture.posterior_variances(sample, *update[1:]))
            for (mixture, _), (weights, update) in zip(self.for_intervals, bounding, strict=True)
        ]
        return point, Components(*_stacked(parts, _rows(self.for_intervals), len(sample)))

    def point(self, sample: Sample) -> Point:
        blend = self.for_estimates or self.for_intervals
        updated = _updated(blend, sample)
        return _point(blend, updated, _blended(blend, updated, sample), sample)

    def before_data(self, sample: Sample) -> Components:
        blend, parts = self.for_estimates or self.for_intervals, []
        for mixture, share in blend:
            _, centres, spreads = mixture.place(sample)
            variances = spreads / sample.likelihood.spread_at(centres, np.ones(()))
            variances = variances + sample.centre_variances(mixture.covariance) + mixture.offset_variances[:, None]
            parts.append((share * mixture.weights[:, None], centres, variances))
        return Components(*_stacked(parts, _rows(blend), len(sample)))

    def mean_target_variance(self, sample: Sample) -> float:
        """The variance on the link scale of the groups' average target, within each part of the blend."""
        typical, variance = self.extend(sample).columns.mean(axis=0), 0.0
        for mixture, share in self.for_estimates or self.for_intervals:
            (weights, covariances), row = mixture.coefficient_posterior(), typical[: mixture.coefficients.shape[1]]
            targets = mixture.coefficients @ row
            variance += share * float(weights @ (covariances @ row @ row + (targets - weights @ targets) ** 2))
        return variance

    def with_part(self, part: Part) -> Self:
        """The prior with one more mixture, which takes its share from the others."""
        for_intervals, for_estimates = (
            (*(Part(mixture, share * (1 - part.share)) for mixture, share in blend), part)
            for blend in (self.for_intervals, self.for_estimates)
        )
        return replace(self, for_intervals=for_intervals, for_estimates=for_estimates)


def pooled_coefficients(*blend: Part, terms: int | None = None) -> tuple[Array, Array]:
    """The mean and covariance of the target's first coefficients, by the law of total variance."""
    rows = [mixture.coefficient_posterior() for mixture, _ in blend]
    weights = np.concatenate([part.share * weights for part, (weights, _) in zip(blend, rows, strict=True)])
    coefficients = np.concatenate([mixture.coefficients[:, :terms] for mixture, _ in blend])
    covariances = np.concatenate([covariance[:, :terms, :terms] for _, covariance in rows])
    mean = weights @ coefficients
    gaps = coefficients - mean
    return mean, covariances.T @ weights + (gaps.T * weights) @ gaps


class _Updated(NamedTuple):
    target: Array
    weighed: Weighed
    components: Update


def _updated(blend: Blend, sample: Sample) -> dict[int, _Updated]:
    """Each mixture's posterior on its own, under its `id`, since one may be in the blend twice."""
    blend = tuple({id(part.mixture): part for part in blend}.values())
    placed = [mixture.place(sample) for mixture, _ in blend]
    results = _conjugate_updates(sample.likelihood, [each[1:] for each in placed], _rows(blend), len(sample))
    return {
        id(mixture): _Updated(own.target, mixture.weighed(sample, own, log_densities), update)
        for (mixture, _), own, (log_densities, update) in zip(blend, placed, results, strict=True)
    }


def _conjugate_updates(
    data: Likelihood, placed: Sequence[tuple[Array, Array]], rows: list[slice], groups: int
) -> list[tuple[Array, Update]]:
    """The log densities and the posteriors under each mixture's centres and spreads.

    Many groups take the mixtures one by one, so that a centre or a spread that they all share is worked on once.
    """
    if rows[-1].stop * groups > _FEW_CELLS:
        return [(data.log_marginal(*each), data.update(*each)) for each in placed]
    centres, spreads = _stacked(placed, rows, groups)
    log_densities = data.log_marginal(centres, spreads)
    mean, variance, shrinkage, slope = data.update(centres, spreads)
    slopes = slope + np.zeros(mean.shape)
    return [(log_densities[own], Update(mean[own], variance[own], shrinkage[own], slopes[own])) for own in rows]


def _blended(blend: Blend, updated: dict[int, _Updated], sample: Sample) -> list[tuple[Array, Update]]:
    """Each mixture's posterior weights, which include its share, and its components' posteriors."""
    parts = [updated[id(mixture)] for mixture, _ in blend]
    shares = normalise(np.log([[share] for _, share in blend]) + [part.weighed.log_score for part in parts])[0]
    shares = np.array([mixture.blend_share(sample, share) for (mixture, _), share in zip(blend, shares, strict=True)])
    shares /= shares.sum(axis=0)
    return [(part.weighed.weights * share, part.components) for part, share in zip(parts, shares, strict=True)]


def _point(blend: Blend, updated: dict[int, _Updated], blended: list[tuple[Array, Update]], sample: Sample) -> Point:
    """What the blend reports, from its mixtures' posteriors: each alone, and then blended."""
    target, shrinkage, estimate = np.zeros((3, len(sample)))
    log_densities = np.empty((len(blend), len(sample)))
    for (mixture, share), (weights, update), log_density in zip(blend, blended, log_densities, strict=True):
        alone = updated[id(mixture)]
        targets = sample.likelihood.mean_at(alone.target)
        target += share * (mixture.weights @ targets if len(targets) > 1 else targets[0])
        shrinkage += np.einsum("kd,kd->d", weights, update.shrinkage)
        estimate += np.einsum("kd,kd->d", weights, update.mean)
        np.add(math.log(share), alone.weighed.log_density, out=log_density)
    return Point(target, np.minimum(shrinkage, 1), estimate, normalise(log_densities)[1])


def _rows(blend: Blend) -> list[slice]:
    """Where each mixture's components lie among all of the blend's."""
    ends = accumulate((len(mixture.weights) for mixture, _ in blend), initial=0)
    return [slice(start, end) for start, end in pairwise(ends)]


def _stacked(parts: Sequence[Sequence[Array]], rows: list[slice], groups: int) -> list[Array]:
    """Each of the mixtures' arrays, as one of components × groups."""
    wholes = [np.empty((rows[-1].stop, groups)) for _ in parts[0]]
    for arrays, own in zip(parts, rows, strict=True):
        for whole, array in zip(wholes, arrays, strict=True):
            whole[own] = array
    return wholes
