"""What a family of noise must provide.

Each family has a conjugate component for its priors. A component has a `centre` on the link scale (identity, logit or
log) and a `spread` (τ², 1/(α + β) or 1/shape) that is 0 for a point mass. Groups lie along the last axis of centres and
spreads, so components broadcast along the first.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import fields
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np

from ebshrink.numerics.distributions import Distribution
from ebshrink.numerics.types import TINY, Array, Index, Mask


class Update(NamedTuple):
    """A component's posterior mean and variance, and the weight ζ on its centre."""

    mean: Array
    variance: Array
    shrinkage: Array
    slope: Array | float  # times ζ, it is the derivative of the mean in the centre


class Expansion(NamedTuple):
    """A log density, its derivative in a centre, and the negative of its second derivative."""

    value: Array
    score: Array
    curvature: Array


class Linked(NamedTuple):
    """Estimates on the link scale, and their variances, which are infinite where there are no data."""

    x: Array
    variance: Array


class PerGroup:
    """A frozen dataclass whose arrays have one entry, or one row, for each group."""

    __dataclass_fields__: ClassVar[dict[str, Any]]

    def map(self, change: Callable[[Array], Array]) -> Self:
        """The same record with one change made to every array."""
        values = self.__getstate__().items()
        return type(self)(**{name: change(each) if isinstance(each, np.ndarray) else each for name, each in values})

    def __getstate__(self) -> dict[str, Any]:
        """The fields, without what has been cached from them."""
        return {field.name: getattr(self, field.name) for field in fields(self)}

    def __getitem__(self, index: Index) -> Self:
        return self.map(lambda values: values[index])


class Likelihood(PerGroup, ABC):
    """The chance of each group's data, given its true value."""

    name: ClassVar[str]
    link: ClassVar[str]  # "value" for the identity
    support: ClassVar[tuple[float, float]]  # of the true values

    @property
    def gaussian(self) -> bool:
        """Whether the marginal is exactly normal, so that least squares fits a target."""
        return False

    @property
    def identity_link(self) -> bool:
        """Whether components are normal on the scale of the true values."""
        return self.link == "value"

    @property
    @abstractmethod
    def link_unit(self) -> float:
        """A move on the link scale over which a quadratic holds; infinite for normal noise."""

    @property
    def typical_sd(self) -> float:
        """The median of the hyperprior for the sd of true values on the link scale; infinite for a flat one."""
        return self.link_unit

    @property
    def shows_spread(self) -> Array | float:
        """From 0 to 1: whether each group's data can say anything of how much true values differ."""
        return 1.0

    @property
    def symmetry(self) -> float:
        """1 for symmetric noise, and 0 for noise so skewed that it can mimic an outlier."""
        return 1.0

    @property
    def normality(self) -> float:
        """From 0 to 1: how near the noise is to its assumed shape. A flexible prior's share is scaled by it."""
        return 1.0

    @property
    def sizes_are_given(self) -> float:
        """From 0 to 1: how far the groups' sizes came before their results, so that a trend in size can be learned."""
        return 1.0

    @property
    def presumed_nulls(self) -> float:
        """Null groups to presume for each real one, where a bias could move a crowd of them off the reference."""
        return 0.0

    @property
    def unbiased(self) -> bool:
        """Whether the estimates on the link scale are unbiased, so that their total is a benchmark."""
        return self.identity_link

    @property
    def weighted_by_average(self) -> bool:
        """Whether `update` takes an average variance for groups whose own, in `noise_variance`, follows their value."""
        return False

    # The data

    @property
    @abstractmethod
    def informative(self) -> Mask:
        """The groups that have noisy data."""

    @property
    def flat(self) -> Mask:
        """The groups whose data, if they have any, favour no true value over another."""
        return ~self.informative

    @property
    @abstractmethod
    def precisions(self) -> Array:
        """Trials, exposure or 1/se²: what the noise variance falls in proportion to."""

    def for_test_of(self, centre: Array) -> Self:
        """The likelihood by which to judge whether each true value is exactly at its centre."""
        return self

    @abstractmethod
    def blank(self) -> Self:
        """The same groups with no data."""

    @abstractmethod
    def raw_se(self) -> Array:
        """The standard errors of the raw estimates of the informative groups."""

    @abstractmethod
    def unshrunk(self) -> tuple[Array, Array, Array]:
        """The raw estimate, and the mean and variance of the posterior under a flat or Jeffreys prior."""

    @abstractmethod
    def linked(self) -> Linked:
        """A normal approximation on the link scale, for placing grids and starting searches."""

    def linked_at(self, centre: Array) -> Linked:
        """The same, were the true values at this centre: the working response of a generalised linear model."""
        if self.identity_link:
            return self.linked()
        _, score, curvature = self.expansion(centre, np.zeros(1))
        variance = 1 / np.maximum(curvature, TINY)
        return Linked(centre + score * variance, variance)

    def repeats(self) -> list[Array]:
        """Arrays that identify a group's data, where many groups are likely to share them; otherwise none."""
        return []

    def binned(self, average: Callable[[Array], Array]) -> Self:
        """One group for each bin of similar ones."""
        return self.map(average)

    # The noise

    @abstractmethod
    def noise_variance(self, mean: Array, variance: Array | float = 0.0) -> Array:
        """The variance of each raw estimate, averaged over true values with this mean and variance."""

    def linearised(self, truth: Array) -> tuple[Array, Array]:
        """Estimates that are unbiased near these true values, and their variances there."""
        return self.unshrunk()[0], self.noise_variance(truth)

    @abstractmethod
    def z(self, truth: Array) -> Array:
        """The distance of each raw estimate from a true value, in standard errors."""

    @abstractmethod
    def simulate(self, random: np.random.Generator, truths: Array) -> tuple[Array, Array]:
        """Each group's statistic, and its replicates at true values given as groups × draws."""

    @abstractmethod
    def tail(self, truth: Array) -> Array:
        """The chance of data at least this far from a true value, on the side where they lie."""

    @abstractmethod
    def raw_quantiles(self, truth: Array, precisions: Array, chance: float) -> Array:
        """The quantile of the raw estimate at each of these `precisions`: a funnel's limit (Spiegelhalter 2005)."""

    # The link

    @abstractmethod
    def mean_at(self, centre: Array) -> Array:
        """The inverse of the link."""

    @abstractmethod
    def centre_at(self, mean: Array) -> Array:
        """The link."""

    @abstractmethod
    def spread_at(self, centre: Array, link_variance: Array) -> Array:
        """The spread of a component with about this variance on the link scale."""

    # The conjugate pair

    @abstractmethod
    def log_marginal(self, centre: Array, spread: Array) -> Array:
        """The log density of the data under a component."""

    def log_density(self, centre: Array) -> Array:
        """The log-likelihood of true values on the link scale, up to a constant."""
        return self.log_marginal(centre, np.zeros(()))

    @abstractmethod
    def expansion(self, centre: Array, spread: Array) -> Expansion:
        """`log_marginal` with its derivatives, which share most of its work."""

    @abstractmethod
    def update(self, centre: Array, spread: Array) -> Update:
        """The posterior under a component."""

    @abstractmethod
    def distribution(self, df: float) -> Distribution:
        """The family of those posteriors, when σ² is estimated on `df` degrees of freedom."""

    @abstractmethod
    def describe_prior(self, mean: float, spread: float) -> tuple[float, dict[str, float] | None]:
        """A component's variance, and its usual parameters if those are others."""

    # Fitting a prior

    @abstractmethod
    def pooled_centre(self, frequency: Array) -> float:
        """The centre of all the groups taken as one."""

    @abstractmethod
    def spread_range(self, base: Array, frequency: Array, parameters: int) -> tuple[float, float]:
        """The spread at which the most precise group is shrunk by half, and one that is too wide to be the best."""

    def weak_prior(self, centre: Array, pooled: float) -> Expansion:
        """A prior that keeps a centre finite, about the `pooled_centre`. Most families need none."""
        return Expansion(np.zeros(1), np.zeros(1), np.zeros(1))

    def vague_components(self, centre: float) -> tuple[Array, Array]:
        """Centres and spreads that between them reach any value that an outlier could have."""
        centres = np.array([centre])
        return centres, self.spread_at(centres, np.array([2 * self.link_unit]) ** 2)

    def roundoff(self, frequency: Array) -> float:
        """The rounding error of the total log-likelihood."""
        return 1e-9 + 1e-14 * float(frequency.sum())
