"""A finite mixture of conjugate components about a fitted target."""

from dataclasses import dataclass, field, fields, replace
from typing import NamedTuple, Self

import numpy as np

from ebshrink.likelihoods.normal import NO_INFORMATION
from ebshrink.likelihoods.sample import Sample
from ebshrink.numerics.mixture_weights import normalise
from ebshrink.numerics.types import Array, Index


class Placed(NamedTuple):
    """A mixture as each group meets it, on the link scale. Arrays broadcast to components × groups."""

    target: Array
    centres: Array
    spreads: Array


class Weighed(NamedTuple):
    """A mixture once each group's data are seen."""

    weights: Array  # components × groups
    log_density: Array  # of the data
    log_credit: Array  # what the whole is weighted by in a blend; as a rule, the same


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
        offsets = self.offsets[:, None]
        centres = target + (offsets * np.sqrt(factors) if offsets.any() else offsets)
        return Placed(target, centres, sample.widened(self.spreads[:, None] * factors))

    def weighed(self, sample: Sample, placed: Placed) -> Weighed:
        """Each component's chance of having produced each group."""
        log_densities = sample.likelihood.log_marginal(placed.centres, placed.spreads)
        weights, log_density = normalise(np.log(self.weights)[:, None] + log_densities)
        return Weighed(weights, log_density, log_density)

    def heeded(self, sample: Sample, chance: Array) -> Array:
        """What a blend counts of each group's posterior chance of belonging to this mixture."""
        return chance

    def posterior_variances(self, sample: Sample, known: Array, shrinkage: Array, slopes: Array | float) -> Array:
        """Add the variance of the centres, which reaches a group in proportion to how hard it is pulled there.

        A narrow component is placed by its members, so no worse than by this one alone.
        """
        passed_on = shrinkage**2 * (sample.centre_variances(self.covariance) + self.offset_variances[:, None])
        np.minimum(passed_on, sample.likelihood.linked().variance, out=passed_on)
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
class CountNet(Mixture):
    """A safety net for counts. It reaches rates thousands of times the usual one, so even a faint chance of it would
    set a group's mean and variance. It is heeded only for a group with data, and only beyond a `slight` chance."""

    slight: float = 0.0

    def heeded(self, sample: Sample, chance: Array) -> Array:
        return np.where(sample.likelihood.informative, np.maximum(chance - self.slight, 0), 0)


@dataclass(frozen=True)
class Nodes(Mixture):
    """One component that all the groups share, at the quadrature nodes of the posterior of its hyperparameters.

    The weights include every group already, so they stay fixed when a group is scored.
    """

    noise: Array = field(default_factory=lambda: np.ones(1))  # σ² over the pooled σ²; it scales every variance

    def weighed(self, sample: Sample, placed: Placed) -> Weighed:
        """Every node will shrink the group, so each must fit it: a far group gets no credit from the widest alone."""
        _, centres, spreads = placed
        log_densities = sample.likelihood.log_marginal(centres, spreads)
        log_credit = self.weights @ log_densities
        if (self.noise != 1).any():
            variances = self.noise[:, None] * (np.minimum(sample.normal.variance, NO_INFORMATION) + spreads)
            log_densities = -0.5 * ((sample.normal.x - centres) ** 2 / variances + np.log(2 * np.pi * variances))
        return Weighed(self.weights[:, None], normalise(np.log(self.weights)[:, None] + log_densities)[1], log_credit)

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
