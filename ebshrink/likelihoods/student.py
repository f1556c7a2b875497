"""Means whose noise variance is itself estimated, and may follow the true value."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np
from scipy.special import stdtr

from ebshrink.likelihoods.base import Expansion, Update
from ebshrink.likelihoods.normal import NO_INFORMATION, Normal
from ebshrink.numerics.types import Array, Rows

_NEARLY_NORMAL = 100.0  # degrees of freedom; the tails fade to the normal's by here, which saves the mixture's cost
# In standard deviations of log precision, from the noisiest, and the stretch that each stands for.
_NODES, _WIDTHS = 1.8 * np.array([[-5, -3, -2, -1, 0, 1], [2, 1.5, 1, 1, 1, 1]])[..., None]
_MOST_SKEWNESS = 4.0
_UNDERFLOW = -200.0
_FEW_CELLS = 4000  # components × groups, up to which all the nodes are worked on at once
# The skewness of a mean at which flexible priors, and the t's symmetric tails, have faded out.
_TOO_SKEWED_FOR_SHAPES, _TOO_SKEWED_FOR_TAILS = 0.25, 0.45
_MOST_SQUARED_Z_OF_A_ROW = 5.0  # about as far as one of a few hundred log-normal groups is carried, in normal scores
_MOST_HIDDEN_DISPERSION = 0.12  # as when half the groups have one row, and sds differ by a third


@dataclass(frozen=True)
class Student(Normal):
    """x − θ has a t distribution, taken as a mixture of six normals of different variances.

    `variance` is what a group is weighted by. Its actual noise at a true value θ is in `noise_variance`.
    """

    name = "student"
    KNOWN = 1e9  # the degrees of freedom of a variance that is known

    df: Array
    own_variance: Array  # at θ = x
    least_variance: Array
    slope: Array  # of the variance in θ, at x
    bend: Array  # half its second derivative
    skewness: float = 0.0  # of a typical group's mean
    dispersion: Array | float = 1.0  # each group's variance over that of others of its size and value
    hidden_dispersion: float = 0.0  # how far the groups' variances differ where their own rows cannot show it
    skewed_scatter: float = 0.0  # from 0 to 1: how far skewed rows may be what makes the dispersions differ
    sample_variance: Array | float = 0.0  # of the mean, by the group's own rows alone
    wild: Array | float = 0.0  # the chance that one mistaken row carries the mean

    @property
    def gaussian(self) -> bool:
        return not self._t_rows.size

    @property
    def normality(self) -> float:
        return self.symmetry * _biweight(self.hidden_dispersion / _MOST_HIDDEN_DISPERSION)

    @property
    def symmetry(self) -> float:
        return _biweight(self.skewness / _TOO_SKEWED_FOR_SHAPES)

    @property
    def upward_skewness(self) -> float:
        skewness = (self.slope / np.sqrt(self.own_variance))[self.informative]
        return max(float(np.median(skewness)), 0.0)

    @property
    def trusted(self) -> Array | float:
        return 1 - self.wild

    @property
    def weighted_by_average(self) -> bool:
        return self.skewness > 0

    def rescaled(self, shift: float, unit: float) -> Self:
        return replace(
            super().rescaled(shift, unit),
            own_variance=self.own_variance / unit / unit,
            least_variance=self.least_variance / unit / unit,
            slope=self.slope / unit,
            sample_variance=self.sample_variance / unit / unit,
        )

    def no_less_noisy_than(self, variance: Array) -> Self:
        """The same, with a floor under each group's variances."""
        floored = ("variance", "own_variance", "least_variance")
        return replace(self, **{name: np.maximum(getattr(self, name), variance) for name in floored})

    def raw_se(self) -> Array:
        return np.sqrt(self.noise_variance(self.x))

    def noise_variance(self, mean: Array, variance: Array | float = 0.0) -> Array:
        gap = mean - self.x
        curve = self.own_variance + self.slope * gap + self.bend * (gap**2 + variance)
        return np.where(self.informative, np.maximum(curve, self.least_variance), np.inf)

    def usual_noise(self, mean: Array, variance: Array | float = 0.0) -> Array:
        """Among skewed rows, a group with a high mean by luck also has a high variance."""
        usual = self.noise_variance(mean, variance) / self.dispersion ** (1 - self.symmetry)
        return np.maximum(usual, self.least_variance)

    def interval_noise(self, mean: Array, variance: Array | float = 0.0) -> Array:
        """Skewed rows that happen to miss their long tail look precise just when their mean is off."""
        return self.noise_variance(mean, variance) / self._false_precision

    def posterior_skewness(self, mean: Array, variance: Array) -> Array:
        """A gamma's, 2·sd/mean, as far as the noise grows with the square of the value, which makes it an amount."""
        noise = self.noise_variance(mean)
        reach = np.sqrt(np.maximum(self.bend, 0) / noise)
        inverse_mean = np.clip((self.slope / 2 + self.bend * (mean - self.x)) / noise, -reach, reach)
        skewness: Array = 2 * self.skewed_scatter * np.sqrt(variance) * inverse_mean
        return skewness

    def for_test_of(self, centre: Array) -> Self:
        """Skewed noise reaches much further on its long side than a normal does, so it is at least that of `z`.

        One large row reaches further still. It moves a mean by just its own standard error, which so sets a floor.
        """
        variance = np.maximum(self.variance, self._se_of_z(centre) ** 2) / self._false_precision
        return replace(self, variance=np.maximum(variance, self.sample_variance / _MOST_SQUARED_Z_OF_A_ROW))

    def z(self, truth: Array) -> Array:
        return (self.x - truth) / self._se_of_z(truth)

    def simulate(self, random: np.random.Generator, truths: Array) -> tuple[Array, Array]:
        """Gamma noise with the skewness that the curve implies, over the t's random scale."""
        truths = truths.T
        sd = np.sqrt(self.noise_variance(truths))
        skewness = (self.slope + 2 * self.bend * (truths - self.x)) / sd
        shape = 4 / np.clip(np.abs(skewness), 1e-4, _MOST_SKEWNESS) ** 2
        noise = np.copysign(1, skewness) * (random.gamma(shape) - shape) / np.sqrt(shape)
        precision = random.chisquare(self.df, truths.shape) / self.df * t_inflation(self.df)
        return self.x, (truths + sd * noise / np.sqrt(precision)).T

    def tail(self, truth: Array) -> Array:
        return np.asarray(stdtr(self.df, -np.abs(self.z(truth)) * np.sqrt(t_inflation(self.df))), dtype=np.float64)

    def log_marginal(self, centre: Array, spread: Array) -> Array:
        if self.gaussian:
            return super().log_marginal(centre, spread)
        gaps, spreads = self._gaps_and_spreads(centre, spread)
        density = sum(_over_nodes(height) for _, _, height in self._heights(gaps, spreads))
        return self._with_t_rows(
            super().log_marginal(centre, spread), self._widest_exponent(gaps, spreads) + np.log(density)
        )

    def expansion(self, centre: Array, spread: Array) -> Expansion:
        normal = super().expansion(centre, spread)
        if self.gaussian:
            return normal
        gaps, spreads = self._gaps_and_spreads(centre, spread)
        density, precision, scatter = _moments((height, each) for _, each, height in self._heights(gaps, spreads))
        mixed = self._widest_exponent(gaps, spreads) + np.log(density), precision * gaps, precision - scatter * gaps**2
        return Expansion(*map(self._with_t_rows, normal, mixed))

    def update(self, centre: Array, spread: Array) -> Update:
        """The normal with the mean and variance of the posterior, which is a mixture over the nodes."""
        normal = super().update(centre, spread)
        if self.gaussian:
            return normal
        gaps, spreads = self._gaps_and_spreads(centre, spread)
        _, pull, scatter = _moments((height, noise * each) for noise, each, height in self._heights(gaps, spreads))
        mixed = self.x[self._t_rows] - pull * gaps, pull * spreads + scatter * gaps**2, pull
        mean, variance, shrinkage = map(self._with_t_rows, normal[:3], mixed)
        return Update(mean, variance, shrinkage, 1.0)

    def _se_of_z(self, truth: Array) -> Array:
        """With the noise a third of the way to x, z is close to the root of the deviance, and so to normal."""
        se: Array = np.cbrt(self.noise_variance(truth)) * np.cbrt(self.raw_se())
        return se

    @property
    def _false_precision(self) -> Array | float:
        """The part of a low dispersion that may be luck."""
        return np.minimum(self.dispersion, 1) ** self.skewed_scatter

    @cached_property
    def _inverse_df(self) -> Array:
        """1/df as it is applied. Under skewed noise, symmetric tails would discount the far groups of one side only."""
        return _biweight(self.skewness / _TOO_SKEWED_FOR_TAILS) / self.df - 1 / _NEARLY_NORMAL

    @cached_property
    def _t_rows(self) -> Rows:
        return np.flatnonzero((self._inverse_df > 0) & (self.variance < NO_INFORMATION))

    @cached_property
    def _nodes(self) -> tuple[Array, Array]:
        """Weights over √(2π), and variances, by the trapezoid rule in the logarithm of a χ²/df precision."""
        df = 1 / self._inverse_df[self._t_rows]
        log_precisions = _NODES * np.sqrt(2 / df)
        weights = _WIDTHS * np.exp(df / 2 * (log_precisions - np.expm1(log_precisions)))
        weights /= np.sqrt(2 * np.pi) * weights.sum(axis=0)
        return weights, self.variance[self._t_rows] / t_inflation(df) * np.exp(-log_precisions)

    def _gaps_and_spreads(self, centre: Array, spread: Array) -> tuple[Array, Array]:
        """The distances from the centres, and the spreads, of the groups that have t noise."""
        centres, spreads = (
            each.take(self._t_rows, axis=-1) if np.shape(each)[-1:] == self.x.shape else each
            for each in (centre, spread)
        )
        return self.x[self._t_rows] - centres, spreads

    def _widest_exponent(self, gaps: Array, spreads: Array) -> Array:
        exponent: Array = -0.5 * gaps**2 / (self._nodes[1][0] + spreads)
        return exponent

    def _heights(self, gaps: Array, spreads: Array) -> Iterator[tuple[Array, Array, Array]]:
        """The noise, total precision and weighted density of each batch of nodes, less the first node's exponent."""
        halves, widest = -0.5 * gaps**2, 1 / (self._nodes[1][0] + spreads)
        cells = np.broadcast(halves, widest)
        batches = (-1, len(_NODES) if cells.size <= _FEW_CELLS else 1, *[1] * (cells.ndim - 1), len(self._t_rows))
        for weight, noise in zip(*(each.reshape(batches) for each in self._nodes), strict=True):
            precision = 1 / (noise + spreads)
            height = halves * (precision - widest)
            np.exp(np.maximum(height, _UNDERFLOW, out=height), out=height)
            height *= weight * np.sqrt(precision)
            yield noise, precision, height

    def _with_t_rows(self, normal: Array, mixed: Array) -> Array:
        """The normal's values, with these for the groups that have t noise. They may be written over."""
        if len(self._t_rows) == len(self.x):
            return mixed
        shape = (*mixed.shape[:-1], len(self.x))
        whole = normal if normal.shape == shape else np.broadcast_to(normal, shape).copy()
        whole[..., self._t_rows] = mixed
        return whole


def t_inflation(df: Array) -> Array:
    """A t's variance over its squared scale: close to df/(df − 2), but finite however few the degrees of freedom."""
    return 1 + 2 / np.hypot(df - 1, 0.25)


def _biweight(share: float) -> float:
    return max(1 - share**2, 0) ** 2


def _over_nodes(batch: Array) -> Array:
    total: Array = batch[0] if len(batch) == 1 else batch.sum(axis=0)
    return total


def _moments(weighted: Iterator[tuple[Array, Array]]) -> tuple[Array, Array, Array]:
    """The total weight, mean and variance of values that come in batches of nodes, to stay in the cache."""
    total = first = second = np.zeros(())
    for weight, value in weighted:
        term = weight * value
        total, first, second = (
            total + _over_nodes(weight),
            first + _over_nodes(term),
            second + _over_nodes(term * value),
        )
    mean = first / total
    return total, mean, np.maximum(second / total - mean**2, 0)
