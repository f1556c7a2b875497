"""The distributions that posteriors are mixed from, each set by its mean and variance.

Quantiles are searched for on a line without ends (the value, its logit or its logarithm), so `cdf` and `density`
take a position on that line, and `density` also returns the slope of its own logarithm.
"""

from dataclasses import dataclass

import numpy as np
from scipy import special

from ebshrink.numerics.types import Array

_SMALLEST = 1e-300
_UNIFORM_VARIANCE = 1 / 12
_NEARLY_NORMAL = 2000  # degrees of freedom from which a t quantile is within 0.02% of an sd of the normal one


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

    def cdf(self, position: Array, mean: Array, sharpness: Array) -> Array:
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

    def quantile(self, chance: Array, mean: Array, sharpness: Array) -> Array:
        return mean + np.asarray(special.stdtrit(self.df, chance), dtype=np.float64) / sharpness

    def draw(self, random: np.random.Generator, mean: Array, sharpness: Array) -> Array:
        noise = random.standard_normal(mean.shape) if np.isinf(self.df) else random.standard_t(self.df, mean.shape)
        return mean + noise / sharpness


@dataclass(frozen=True)
class Beta:
    """The distribution of a proportion, searched on the logit scale."""

    def parameters(self, mean: Array, variance: Array) -> tuple[Array, Array]:
        mean = np.clip(mean, _SMALLEST, 1 - 1e-16)
        total = np.maximum(mean * (1 - mean) / variance - 1, 1e-3)
        return mean * total, (1 - mean) * total

    def position(self, value: Array) -> Array:
        return special.logit(np.clip(value, _SMALLEST, 1 - 1e-16))

    def value(self, position: Array) -> Array:
        return special.expit(position)

    def guess(self, mean: Array, variance: Array, score: Array) -> tuple[Array, Array]:
        a, b = self.parameters(mean, variance)
        width = np.sqrt(1 / a + 1 / b)
        return np.log(a / b) + score * width - (1 / a - 1 / b) * (score * score + 2) / 6, np.minimum(width, 1.0)

    def cdf(self, position: Array, a: Array, b: Array) -> Array:
        return _incomplete_beta(a, b, special.expit(position))

    def density(self, position: Array, a: Array, b: Array) -> tuple[Array, Array]:
        log_height = a * position - (a + b) * np.logaddexp(0, position) - special.betaln(a, b)
        return np.exp(log_height), a - (a + b) * special.expit(position)

    def tails(self, value: Array, a: Array, b: Array) -> tuple[Array, Array]:
        value = np.clip(value, 0, 1)
        return _incomplete_beta(a, b, value), _incomplete_beta(b, a, 1 - value)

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

    def draw(self, random: np.random.Generator, a: Array, b: Array) -> Array:
        return self.low + (self.high - self.low) * super().draw(random, a, b)

    def _share(self, value: Array) -> Array:
        return (value - self.low) / (self.high - self.low)


@dataclass(frozen=True)
class Gamma:
    """The distribution of an event rate, searched on the log scale."""

    def parameters(self, mean: Array, variance: Array) -> tuple[Array, Array]:
        rate = np.maximum(mean, _SMALLEST) / np.maximum(variance, _SMALLEST)
        return np.maximum(mean * rate, _SMALLEST), rate

    def position(self, value: Array) -> Array:
        return np.log(np.maximum(value, _SMALLEST))

    def value(self, position: Array) -> Array:
        return np.exp(position)

    def guess(self, mean: Array, variance: Array, score: Array) -> tuple[Array, Array]:
        width = np.sqrt(variance) / mean
        return np.log(mean) + score * width - width * width * (score * score + 2) / 6, np.minimum(width, 1.0)

    def cdf(self, position: Array, shape: Array, rate: Array) -> Array:
        return special.gammainc(shape, rate * np.exp(position))

    def density(self, position: Array, shape: Array, rate: Array) -> tuple[Array, Array]:
        scaled = rate * np.exp(position)
        return np.exp(shape * (position + np.log(rate)) - scaled - special.gammaln(shape)), shape - scaled

    def tails(self, value: Array, shape: Array, rate: Array) -> tuple[Array, Array]:
        scaled = rate * np.maximum(value, 0)
        return special.gammainc(shape, scaled), special.gammaincc(shape, scaled)

    def quantile(self, chance: Array, shape: Array, rate: Array) -> Array:
        return special.gammaincinv(shape, chance) / rate

    def draw(self, random: np.random.Generator, shape: Array, rate: Array) -> Array:
        return random.gamma(shape) / rate


def _incomplete_beta(a: Array, b: Array, value: Array) -> Array:
    return np.asarray(special.betainc(a, b, value), dtype=np.float64)


Distribution = StudentT | Beta | Gamma
