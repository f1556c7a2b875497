"""Means and estimates with normal noise, and the normal prior."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Literal, Self

import numpy as np
from scipy.special import ndtr, ndtri

from ebshrink.likelihoods.base import Expansion, Likelihood, Linked, Update
from ebshrink.likelihoods.groups import Groups, NoiseVariances, UnknownNoiseError
from ebshrink.numerics.distributions import StudentT
from ebshrink.numerics.types import Array, Mask

NO_INFORMATION = 1e250  # stands in for an infinite variance, so that ζ comes out as 1 and not as inf/inf


@dataclass(frozen=True)
class Measurements(Groups):
    """Group means with normal noise. A mean's standard error is σ · `unit_se`."""

    family = "normal"
    stabiliser = "identity"

    mean: Array  # NaN for a group with no data
    unit_se: Array  # the reported se, or 1/√(total weight); inf for no information, 0 for an exact value
    size: Array  # rows; NaN when unknown
    squares: Array  # weighted sum of squares about the group's own mean; 0 when there are no rows
    squares_df: Array  # rows − 1, or 0
    sigma: float | None  # 1 for reported standard errors; None when σ is to be pooled from `squares`
    se_df: Array | None = None  # the degrees of freedom of each reported se; inf where it is exact or they are unknown
    lowest: Array | None = None  # of each group's rows, where the rows were seen; NaN for a group with none
    highest: Array | None = None
    transform: Literal["identity", "log", "log1p"] = "identity"  # that turned the user's values into `mean`
    noise_scale: Array | None = field(default=None, kw_only=True)  # what its levels multiply its rows' variance by
    scale_doubt: Array | None = field(default=None, kw_only=True)  # 1/df of that scale, where no rows have shown it

    @property
    def raw(self) -> Array:
        return self.mean

    def raw_se(self, sigma: float | None) -> Array:
        return np.where(np.isnan(self.mean), np.nan, self.unit_se * (self.sigma or sigma or np.nan))

    def likelihood(self, sigma: float | None) -> "Normal":
        return Normal.of(*self.stabilised(sigma))

    def stabilised(self, sigma: float | None) -> tuple[Array, Array]:
        return self.mean, self.raw_se(sigma)

    @property
    def exact(self) -> Mask:
        return np.equal(self.unit_se, 0)

    def pooled_sigma(self) -> float:
        if self.sigma:
            return self.sigma
        if not (self.squares_df.any() and self.squares.any()):
            raise UnknownNoiseError(constant=bool(self.squares_df.any()))
        return float(np.sqrt(self.squares.sum() / self.squares_df.sum()))

    @property
    def sigma_df(self) -> float:
        return np.inf if self.sigma else float(self.squares_df.sum())

    def without_data(self, rows: Mask) -> Self:
        emptied = self.map(lambda values: np.where(rows, np.nan, values.T).T)
        size, squares, df = (np.where(rows, 0.0, each) for each in (self.size, self.squares, self.squares_df))
        se_df = None if self.se_df is None else np.where(rows, np.inf, self.se_df)
        unit_se = np.where(rows, np.inf, self.unit_se)
        return replace(emptied, unit_se=unit_se, size=size, squares=squares, squares_df=df, se_df=se_df)

    def shifted(self, shift: Array) -> Self:
        return replace(self, mean=self.mean + shift)

    def noise_variances(self, se: Array, estimate: Array, unit: float) -> NoiseVariances:
        """Where σ is unknown, a group's own rows give its variance, which stays right when groups' spreads differ."""
        own = self.unit_se * np.sqrt(self.squares / self.squares_df)
        borrows = self.squares_df == 0
        variance = ((se if self.sigma else np.where(borrows, se, own)) / unit) ** 2
        return NoiseVariances(variance, variance, np.ones(len(se)), variance * borrows * np.sqrt(2 / self.sigma_df))

    def sort_keys(self) -> list[Array]:
        return [self.mean, self.unit_se, self.size, self.squares]


@dataclass(frozen=True)
class Normal(Likelihood):
    """x ~ N(θ, variance). A group with no data has x = 0 and an infinite variance.

    Another family with normal components extends this one, keeps `x` and `variance` as its normal approximation, and
    is not `gaussian`.
    """

    name = "normal"
    link = "value"
    support = (-np.inf, np.inf)

    x: Array
    variance: Array

    @staticmethod
    def of(x: Array, se: Array) -> "Normal":
        """An exact value says nothing about the prior, so it counts as no data here."""
        noisy = np.isfinite(se) & (se > 0)
        return Normal(np.where(noisy, x, 0), np.where(noisy, se**2, np.inf))

    def rescaled(self, shift: float, unit: float) -> Self:
        """The likelihood of (θ − shift)/unit."""
        x = np.where(self.informative, (self.x - shift) / unit, 0)
        return replace(self, x=x, variance=(np.sqrt(self.variance) / unit) ** 2)

    @property
    def gaussian(self) -> bool:
        return True

    @property
    def link_unit(self) -> float:
        return np.inf

    @property
    def informative(self) -> Mask:
        return np.isfinite(self.variance)

    @property
    def precisions(self) -> Array:
        return 1 / self.variance

    def blank(self) -> Self:
        return replace(self, x=np.zeros_like(self.x), variance=np.full_like(self.x, np.inf))

    def raw_se(self) -> Array:
        return np.sqrt(self.variance)

    def unshrunk(self) -> tuple[Array, Array, Array]:
        return self.x, self.x, np.where(self.informative, self.variance, 1)

    def linked(self) -> Linked:
        return Linked(self.x, self.variance)

    def binned(self, average: Callable[[Array], Array]) -> Self:
        """The mean of standard errors, unlike that of variances, preserves z."""
        return replace(self.map(average), variance=average(np.sqrt(self.variance)) ** 2)

    def noise_variance(self, mean: Array, variance: Array | float = 0.0) -> Array:
        return self.variance

    def usual_noise(self, mean: Array, variance: Array | float = 0.0) -> Array:
        """`noise_variance`, without any part of a group's own dispersion that may only reflect its luck."""
        return self.noise_variance(mean, variance)

    def interval_noise(self, mean: Array, variance: Array | float = 0.0) -> Array:
        """`noise_variance`, with any more that an interval should allow for."""
        return self.noise_variance(mean, variance)

    def posterior_skewness(self, mean: Array, variance: Array) -> Array:
        """That of a true value with these moments."""
        return np.zeros_like(mean)

    @property
    def upward_skewness(self) -> float:
        """That of a typical group's mean, where the noise is learned to grow with the true value; otherwise 0."""
        return 0.0

    @property
    def trusted(self) -> Array | float:
        """The chance that each mean holds no mistake, and so belongs in the total."""
        return 1.0

    def z(self, truth: Array) -> Array:
        return (self.x - truth) / np.sqrt(self.variance)

    def simulate(self, random: np.random.Generator, truths: Array) -> tuple[Array, Array]:
        return self.x, truths + np.sqrt(self.variance)[:, None] * random.standard_normal(truths.shape)

    def tail(self, truth: Array) -> Array:
        return ndtr(-np.abs(self.z(truth)))

    def raw_quantiles(self, truth: Array, precisions: Array, chance: float) -> Array:
        return truth + float(ndtri(chance)) / np.sqrt(precisions)

    def mean_at(self, centre: Array) -> Array:
        return centre

    def centre_at(self, mean: Array) -> Array:
        return mean

    def spread_at(self, centre: Array, link_variance: Array) -> Array:
        return link_variance

    def log_marginal(self, centre: Array, spread: Array) -> Array:
        total = np.minimum(self.variance, NO_INFORMATION) + spread
        misfit: Array = (self.x - centre) ** 2 / total
        misfit += np.log(total, out=total)
        misfit += np.log(2 * np.pi)
        misfit *= -0.5
        return misfit

    def expansion(self, centre: Array, spread: Array) -> Expansion:
        precision = 1 / (self.variance + spread)
        return Expansion(Normal.log_marginal(self, centre, spread), (self.x - centre) * precision, precision)

    def update(self, centre: Array, spread: Array) -> Update:
        variance = np.minimum(self.variance, NO_INFORMATION)
        total = variance + spread
        shrinkage = variance / total
        own_part = np.divide(spread, total, out=total)  # not 1 − ζ, which would lose a far group's digits
        own_part *= self.x
        return Update(shrinkage * centre + own_part, shrinkage * spread, shrinkage, 1.0)

    def distribution(self, df: float) -> StudentT:
        return StudentT(df)

    def describe_prior(self, mean: float, spread: float) -> tuple[float, None]:
        return spread, None

    def pooled_centre(self, frequency: Array) -> float:
        return float(np.average(self.x, weights=frequency * (self.variance.min() / self.variance)))

    def spread_range(self, base: Array, frequency: Array, parameters: int) -> tuple[float, float]:
        gaps, groups = self.x - base, frequency.sum()
        widest = np.ptp(gaps) if parameters else np.abs(gaps).max()
        return self.variance.min(), 4 * (groups / (groups - parameters) * widest**2 + self.variance.max())
