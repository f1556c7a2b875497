"""The distributions that posteriors are mixed from, and the quantiles of a different mixture for every group.

Each distribution is set by its mean and variance. Quantiles are found by Halley's method inside a shrinking bracket, on
an unbounded scale (the value, its logit or its logarithm). So `cdf` and `density` take a position on that scale, and
`density` also returns the slope of its own logarithm. `cdf` may err by its `slack`.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy import special
from scipy.special import ndtri

from ebshrink.numerics.types import TINY, Array, Mask, Rows

_UNIFORM_VARIANCE = 1 / 12
_ROOT_OF_2_PI = (2 * np.pi) ** 0.5
_NEARLY_NORMAL = 2000  # degrees of freedom from which a t quantile is within 0.02% of an sd of the normal one
_ALIKE = 4e-4  # components this close are replaced by one with their moments, which errs by under 0.05% of an sd
_MOST_STEPS = 200

Triple = tuple[Array, Array, Array]


@dataclass(frozen=True)
class StudentT:
    """Student's t, or the normal distribution when `df` is infinite. Its "variance" is the squared scale."""

    df: float = np.inf

    @property
    def inflation(self) -> float:
        """The variance as a multiple of the squared scale. Under 3 degrees of freedom, that for 3 stands in."""
        return 1 / (1 - 2 / max(self.df, 3))

    def parameters(self, mean: Array, variance: Array) -> tuple[Array, Array]:
        return mean, 1 / np.sqrt(variance)

    def position(self, value: Array) -> Array:
        return value

    def value(self, position: Array) -> Array:
        return position

    def guess(self, mean: Array, variance: Array, score: Array) -> tuple[Array, Array]:
        """A rough position of the quantile with this normal score, and the width of the distribution there."""
        width = np.sqrt(variance)
        return mean + score * width, width

    def cdf(self, position: Array, mean: Array, sharpness: Array, slack: Array) -> Array:
        z = (position - mean) * sharpness
        if self.df < _NEARLY_NORMAL:
            return np.asarray(special.stdtr(self.df, z), dtype=np.float64)
        return special.ndtr(z if np.isinf(self.df) else z / np.sqrt(self.inflation))

    def density(self, position: Array, mean: Array, sharpness: Array) -> tuple[Array, Array]:
        z = (position - mean) * sharpness
        if self.df < _NEARLY_NORMAL:
            log_height = -(self.df + 1) / 2 * np.log1p(z * z / self.df) - special.betaln(self.df / 2, 0.5)
            return np.exp(log_height) * sharpness / np.sqrt(self.df), -(self.df + 1) * z * sharpness / (self.df + z * z)
        height = np.exp(z * z * (-0.5 / self.inflation) - 0.5 * np.log(2 * np.pi * self.inflation))
        return height * sharpness, z * sharpness * (-1 / self.inflation)

    def tails(self, value: Array, mean: Array, sharpness: Array) -> tuple[Array, Array]:
        z = (value - mean) * sharpness
        if np.isinf(self.df):
            return special.ndtr(z), special.ndtr(-z)
        below, above = np.asarray(special.stdtr(self.df, [z, -z]), dtype=np.float64)
        return below, above

    def shortfalls(self, value: Array, mean: Array, sharpness: Array) -> tuple[Array, Array]:
        """E max(value − θ, 0) and E max(θ − value, 0). Under 2 degrees of freedom, that for 2 stands in."""
        t, z = StudentT(max(self.df, 2)), (value - mean) * sharpness
        below, above = t.tails(value, mean, sharpness)
        tilt = t.density(z, np.zeros(()), np.ones(()))[0] * (1 + z * z / t.df) / (1 - 1 / t.df)
        return (tilt + z * below) / sharpness, (tilt - z * above) / sharpness

    def quantile(self, chance: Array, mean: Array, sharpness: Array) -> Array:
        return mean + np.asarray(special.stdtrit(self.df, chance), dtype=np.float64) / sharpness

    def draw(self, random: np.random.Generator, mean: Array, sharpness: Array) -> Array:
        noise = random.standard_normal(mean.shape) if np.isinf(self.df) else random.standard_t(self.df, mean.shape)
        return mean + noise / sharpness


@dataclass(frozen=True)
class Beta:
    """The distribution of a proportion, searched on the logit scale."""

    def parameters(self, mean: Array, variance: Array) -> tuple[Array, Array]:
        mean = np.clip(mean, TINY, 1 - 1e-16)
        total = np.maximum(mean * (1 - mean) / variance - 1, 1e-3)
        return mean * total, (1 - mean) * total

    def position(self, value: Array) -> Array:
        return special.logit(np.clip(value, TINY, 1 - 1e-16))

    def value(self, position: Array) -> Array:
        return special.expit(position)

    def guess(self, mean: Array, variance: Array, score: Array) -> tuple[Array, Array]:
        a, b = self.parameters(mean, variance)
        width = np.sqrt(1 / a + 1 / b)
        return np.log(a / b) + score * width - (1 / a - 1 / b) * (score * score + 2) / 6, np.minimum(width, 1.0)

    def cdf(self, position: Array, a: Array, b: Array, slack: Array) -> Array:
        value, total = special.expit(position), a + b
        excess = total * value - a
        deviance = _deviance(a, excess) + _deviance(b, -excess)
        chance, unsure = _saddlepoint(deviance, excess, a * b / total, slack)
        chance[unsure] = special.betainc(a[unsure], b[unsure], value[unsure])
        return chance

    def density(self, position: Array, a: Array, b: Array) -> tuple[Array, Array]:
        odds, total = np.exp(position), a + b
        log_height = a * position - total * np.log1p(odds) - special.betaln(a, b)
        return np.exp(log_height), a - total * odds / (1 + odds)

    def tails(self, value: Array, a: Array, b: Array) -> tuple[Array, Array]:
        """The tail away from the mean is found directly, since it may be tiny, and the other is what that leaves."""
        value = np.clip(value, 0, 1)
        is_low = value * (a + b) < a
        outer = special.betainc(np.where(is_low, a, b), np.where(is_low, b, a), np.where(is_low, value, 1 - value))
        return np.where(is_low, outer, 1 - outer), np.where(is_low, 1 - outer, outer)

    def shortfalls(self, value: Array, a: Array, b: Array) -> tuple[Array, Array]:
        return _shortfalls(value, a / (a + b), Beta.tails(self, value, a, b), Beta.tails(self, value, a + 1, b))

    def quantile(self, chance: Array, a: Array, b: Array) -> Array:
        return self.value(special.logit(special.betaincinv(a, b, chance)))

    def draw(self, random: np.random.Generator, a: Array, b: Array) -> Array:
        return random.beta(a, b)


@dataclass(frozen=True)
class ScaledBeta(Beta):
    """A beta distribution between any two limits, for a mean and variance that may have been found without them."""

    low: float
    high: float

    def parameters(self, mean: Array, variance: Array) -> tuple[Array, Array]:
        """A mean within one sd of a limit is held there, so that the density does not pile up at the limit."""
        variance = np.minimum(variance / (self.high - self.low) ** 2, _UNIFORM_VARIANCE)
        return super().parameters(np.clip(self._share(mean), np.sqrt(variance), 1 - np.sqrt(variance)), variance)

    def position(self, value: Array) -> Array:
        return super().position(self._share(value))

    def value(self, position: Array) -> Array:
        return self.low + (self.high - self.low) * super().value(position)

    def tails(self, value: Array, a: Array, b: Array) -> tuple[Array, Array]:
        return super().tails(self._share(value), a, b)

    def shortfalls(self, value: Array, a: Array, b: Array) -> tuple[Array, Array]:
        below, above = super().shortfalls(self._share(value), a, b)
        return (self.high - self.low) * below, (self.high - self.low) * above

    def draw(self, random: np.random.Generator, a: Array, b: Array) -> Array:
        return self.low + (self.high - self.low) * super().draw(random, a, b)

    def _share(self, value: Array) -> Array:
        return (value - self.low) / (self.high - self.low)


@dataclass(frozen=True)
class Gamma:
    """The distribution of an event rate, searched on the log scale."""

    def parameters(self, mean: Array, variance: Array) -> tuple[Array, Array]:
        rate = np.maximum(mean, TINY) / np.maximum(variance, TINY)
        return np.maximum(mean * rate, TINY), rate

    def position(self, value: Array) -> Array:
        return np.log(np.maximum(value, TINY))

    def value(self, position: Array) -> Array:
        return np.exp(position)

    def guess(self, mean: Array, variance: Array, score: Array) -> tuple[Array, Array]:
        width = np.sqrt(variance) / mean
        return np.log(mean) + score * width - width * width * (score * score + 2) / 6, np.minimum(width, 1.0)

    def cdf(self, position: Array, shape: Array, rate: Array, slack: Array) -> Array:
        scaled = rate * np.exp(position)
        chance, unsure = _saddlepoint(_deviance(shape, scaled - shape), scaled - shape, shape, slack)
        chance[unsure] = special.gammainc(shape[unsure], scaled[unsure])
        return chance

    def density(self, position: Array, shape: Array, rate: Array) -> tuple[Array, Array]:
        scaled = rate * np.exp(position)
        return np.exp(shape * (position + np.log(rate)) - scaled - special.gammaln(shape)), shape - scaled

    def tails(self, value: Array, shape: Array, rate: Array) -> tuple[Array, Array]:
        scaled = rate * np.maximum(value, 0)
        return special.gammainc(shape, scaled), special.gammaincc(shape, scaled)

    def shortfalls(self, value: Array, shape: Array, rate: Array) -> tuple[Array, Array]:
        return _shortfalls(value, shape / rate, self.tails(value, shape, rate), self.tails(value, shape + 1, rate))

    def quantile(self, chance: Array, shape: Array, rate: Array) -> Array:
        return special.gammaincinv(shape, chance) / rate

    def draw(self, random: np.random.Generator, shape: Array, rate: Array) -> Array:
        return random.gamma(shape) / rate


def _shortfalls(
    value: Array, mean: Array, tails: tuple[Array, Array], by_size: tuple[Array, Array]
) -> tuple[Array, Array]:
    """From the distribution's tails, and those of the same one weighted `by_size`."""
    return value * tails[0] - mean * by_size[0], mean * by_size[1] - value * tails[1]


def _deviance(count: Array, excess: Array) -> Array:
    """The Poisson deviance of a count whose mean is greater by `excess`."""
    return 2 * (excess - count * np.log1p(excess / count))


def _saddlepoint(deviance: Array, excess: Array, information: Array, slack: Array) -> tuple[Array, Rows]:
    """Lugannani and Rice's (1980) distribution function Φ(w) + φ(w)(1/w − 1/u), and where it may err by over `slack`.

    It takes a tenth of the time of an incomplete beta or gamma function. Its error falls as `information` to the power
    3/2. The bound's constants were measured, and its last term is the rounding error near the mode.
    """
    deviance = np.abs(deviance)  # rounding can take it below 0
    root, density = np.sqrt(information), np.exp(-deviance / 2) / _ROOT_OF_2_PI
    w = np.copysign(np.sqrt(deviance), excess)
    error = density * (0.007 * (information + 1 + deviance) / (information**2 * root) + 2e-15 * root / deviance)
    return special.ndtr(w) + density * (1 / w - root / excess), (~(error < slack)).nonzero()[0]


Distribution = StudentT | Beta | Gamma


class Precision(NamedTuple):
    negligible: float  # a share of the tail's chance: a lighter component is left out, and any may err by as much
    last_step: float  # in normal scores; the error after such a step is about its cube


FINE, ORDINARY = Precision(4e-8, 2e-3), Precision(4e-5, 1e-2)  # good to about 1e-8 and 1e-4 of an sd


@dataclass(frozen=True)
class _Searches:
    """One search for each chance and group, with the components that matter to it, search after search."""

    goal: Array  # the normal score of its chance
    counts: Rows  # how many components it has; the other arrays have an entry for each of those
    slack: Array  # an error in its `cdf` that is too small to matter
    weight: Array
    first: Array
    second: Array

    def among(self, kept: Mask) -> "_Searches":
        cells = kept.repeat(self.counts)
        of_cells = (each[cells] for each in (self.slack, self.weight, self.first, self.second))
        return _Searches(self.goal[kept], self.counts[kept], *of_cells)

    @cached_property
    def _starts(self) -> Rows:
        starts: Rows = self.counts.cumsum() - self.counts
        return starts

    def total(self, values: Array) -> Array:
        return np.add.reduceat(values, self._starts)


def moments(weights: Array, means: Array, variances: Array) -> Triple:
    """Each mixture's mean, and its variance within and between components."""
    mean = np.einsum("kd,kd->d", weights, means)
    gaps = means - mean
    return mean, np.einsum("kd,kd->d", weights, variances), np.einsum("kd,kd,kd->d", weights, gaps, gaps)


def quantiles(
    distribution: Distribution, components: Triple, overall: Triple, chances: Array, precision: Precision
) -> Array:
    """Chances × groups. The components are components × groups, and `overall` their `moments`."""
    (weights, means, variances), (mean, within, between) = components, overall
    variance, tails = within + between, np.minimum(chances, 1 - chances)
    merged = between < _ALIKE * variance
    departures = variances[:, merged] / within[merged] - 1
    merged[merged] = (between / variance)[merged] + (weights[:, merged] * departures**2).sum(axis=0) < _ALIKE
    kept = (weights > precision.negligible * tails.min()) & ~merged
    kept[0] |= merged
    counts, cells = kept.sum(axis=0), kept.T
    weights, means, variances = weights.T[cells], means.T[cells], variances.T[cells]
    sole = (counts.cumsum() - 1)[merged]
    weights[sole], means[sole], variances[sole] = 1, mean[merged], variance[merged]

    counts = np.concatenate([counts] * len(chances))
    of_one_chance = (mean, variance, weights, *distribution.parameters(means, variances))
    mean, variance, *of_cells = (np.concatenate([each] * len(chances)) for each in of_one_chance)
    goal, slack = ndtri(chances).repeat(len(merged)), (precision.negligible * tails[:, None] / weights).ravel()
    # Cantelli's inequality brackets a quantile; the margin covers a t, whose variance exceeds its squared scale.
    reach = np.sqrt(variance) / tails.repeat(len(merged))
    bracket, guess = distribution.position(mean + reach * [[-1], [1]]), distribution.guess(mean, variance, goal)
    found = _search(distribution, _Searches(goal, counts, slack, *of_cells), bracket, guess, precision.last_step)
    return distribution.value(found).reshape(len(chances), -1)


@np.errstate(all="ignore")  # a step from where the density underflows is not finite, and is not trusted
def _search(
    distribution: Distribution, searches: _Searches, bracket: Array, guess: tuple[Array, Array], close: float
) -> Array:
    (low, high), (position, width) = bracket, guess
    position = position.clip(low, high)
    found, open_rows, last_step = np.empty_like(position), np.arange(len(position)), high - low
    for _ in range(_MOST_STEPS):
        miss, step = _halley_step(distribution, searches, position)
        low, high = np.where(miss < 0, position, low), np.where(miss < 0, high, position)
        trusted = (position + step >= low) & (position + step <= high) & (np.abs(step) <= 0.7 * last_step)
        step = np.where(trusted, step, (low + high) / 2 - position)
        position, last_step = position + step, np.abs(step) + ~trusted * (high - low)
        found[open_rows] = position
        searching = ~(trusted & (np.abs(miss) < close)) & (high - low > 1e-12 * (width + np.abs(position)))
        if not searching.any():
            break
        if not searching.all():
            searches, open_rows = searches.among(searching), open_rows[searching]
            position, width, low, high, last_step = (v[searching] for v in (position, width, low, high, last_step))
    return found


def _halley_step(distribution: Distribution, searches: _Searches, position: Array) -> tuple[Array, Array]:
    """The miss in normal scores, on which a distribution function is nearly straight, and the step that removes it."""
    at = position.repeat(searches.counts)
    height, log_slope = distribution.density(at, searches.first, searches.second)
    height *= searches.weight
    below = searches.weight * distribution.cdf(at, searches.first, searches.second, searches.slack)
    score, density = ndtri(np.minimum(searches.total(below), 1.0)), searches.total(height)
    slope = density * _ROOT_OF_2_PI * np.exp(score * score / 2)
    bend = searches.total(height * log_slope) / density + score * slope
    newton = (searches.goal - score) / slope
    return np.asarray(score - searches.goal), newton / (1 + newton * bend / 2).clip(0.5, 2)
