"""The scales on which values are shrunk.

A `Transform` is a logarithm for ratios, or makes counts about normal. A `Scale` takes the groups' statistics to working
units, in which a typical standard error is 1.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from ebshrink.likelihoods.base import Likelihood
from ebshrink.likelihoods.groups import Groups
from ebshrink.likelihoods.normal import Normal
from ebshrink.numerics.types import Array

_LARGEST_EXPONENT = 700.0


class Transform(NamedTuple):
    """`sd` is that of the original value when the transformed one is normal with a given mean and sd."""

    forward: Callable[[Array], Array]
    inverse: Callable[[Array], Array]
    sd: Callable[[Array, Array], Array]
    support: tuple[float, float]


def _arcsine_sd(mean: Array, sd: Array) -> Array:
    fading = np.expm1(-4 * sd**2)
    variance: Array = -fading * (2 * np.sin(2 * mean) ** 2 * (1 + fading) - fading) / 8
    return np.sqrt(variance)


def _exp(value: Array) -> Array:
    return np.exp(np.minimum(value, _LARGEST_EXPONENT))


def _log(value: Array) -> Array:
    with np.errstate(divide="ignore"):
        return np.log(value)


def _log_sd(mean: Array, sd: Array) -> Array:
    """By the delta method, since a lognormal's own sd is ruled by a tail that the data say nothing about."""
    return _exp(mean) * sd


TRANSFORMS = {
    "identity": Transform(lambda value: value, lambda value: value, lambda mean, sd: sd, (-np.inf, np.inf)),
    "arcsine": Transform(
        lambda rate: np.arcsin(np.sqrt(rate)),
        lambda angle: np.sin(np.clip(angle, 0, np.pi / 2)) ** 2,
        _arcsine_sd,
        (0.0, 1.0),
    ),
    "root": Transform(
        np.sqrt,
        lambda root: np.maximum(root, 0) ** 2,
        lambda mean, sd: sd * np.sqrt(4 * mean**2 + 2 * sd**2),
        (0.0, np.inf),
    ),
    "log": Transform(_log, _exp, _log_sd, (0.0, np.inf)),
    "log1p": Transform(lambda lift: _log(1 + lift), lambda value: _exp(value) - 1, _log_sd, (-1.0, np.inf)),
}


@dataclass(frozen=True)
class Scale:
    """Normal data, and counts through their stabiliser, are shifted and divided by a unit. Exact counts are not."""

    stabiliser: str = "identity"
    shift: float = 0.0
    unit: float = 1.0

    @classmethod
    def choose(cls, groups: Groups, likelihood: Likelihood, *, stabilise: bool) -> "Scale":
        """The scale for these groups. With `stabilise`, the working likelihood is normal whatever the family."""
        plain = cls(groups.stabiliser if stabilise else "identity")
        data = plain._transformed(groups, likelihood)
        # A scale is stored with the model, and must not give one group's data away.
        if not isinstance(data, Normal) or data.informative.sum() < 2:
            return plain
        x, variance = data[data.informative].linked()
        return cls(plain.stabiliser, _typical(x), float(np.exp(_typical(np.log(np.sqrt(variance))))))

    def likelihood(self, groups: Groups, likelihood: Likelihood) -> Likelihood:
        """The groups' likelihood in working units."""
        data = self._transformed(groups, likelihood)
        return data.rescaled(self.shift, self.unit) if isinstance(data, Normal) else data

    def _transformed(self, groups: Groups, likelihood: Likelihood) -> Likelihood:
        return likelihood if self.stabiliser == "identity" else Normal.of(*groups.stabilised(None))

    def working(self, value: Array) -> Array:
        """A possible true value, in working units."""
        return (TRANSFORMS[self.stabiliser].forward(value) - self.shift) / self.unit

    def value(self, working: Array) -> Array:
        """Back to the units of the groups' statistics."""
        return TRANSFORMS[self.stabiliser].inverse(self.shift + self.unit * working)

    def overshoot(self, working: Array) -> Array:
        """How far beyond the stabiliser's range a value in working units lies."""
        low, high = self.working(np.array(TRANSFORMS[self.stabiliser].support))
        beyond: Array = working - np.clip(working, low, high)
        return beyond

    def sd(self, mean: Array, sd: Array) -> Array:
        """The sd of the `value` of a variable with this mean and sd in working units."""
        return TRANSFORMS[self.stabiliser].sd(self.shift + self.unit * mean, self.unit * sd)


def _typical(values: Array) -> float:
    """The mean within the quartiles: as safe from outliers as the median, but not any one group's own value."""
    low, high = np.quantile(values, [0.25, 0.75])
    return float(low + (np.clip(values, low, high) - low).mean())
