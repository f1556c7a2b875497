"""A shrunken curve in the groups' sizes: better players get more at-bats, and busier hospitals harder cases."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from numpy.polynomial.chebyshev import cheb2poly

from ebshrink.latent.blocks import Dense
from ebshrink.latent.prediction import KeptEffects, NewRows
from ebshrink.numerics.codes import sum_by
from ebshrink.numerics.interpolation import ramp
from ebshrink.numerics.ordering import quantile
from ebshrink.numerics.types import TINY, Array
from ebshrink.terms.base import Attributes, FittedTerm, Term, check

_WAVES = np.arange(2, 6)  # half-periods over the range of sizes; the straight line stands in for the first
_WAVE_HEIGHTS = (1.5 / (_WAVES - 0.5)) ** 2 / 2
# A wave cos kθ is Chebyshev's polynomial in cos θ, which spares most of the cosines.
_POLYNOMIALS = (
    np.column_stack([np.pad(cheb2poly(np.eye(k + 1)[k]), (0, _WAVES[-1] - k)) for k in _WAVES]) * _WAVE_HEIGHTS
)
TREND_COLUMNS = 1 + len(_WAVES)
_TRIMMED = 0.02  # of the groups at each end, and at least one, so that extreme sizes do not stretch the curve
# The trend fades in over these numbers of groups beyond the coefficients, and over these ranges of log size.
_FREEDOM_FOR_TREND, _LOG_RANGE_FOR_TREND = (5, 15), (0.05, 0.5)


@dataclass(frozen=True)
class SizeRange:
    """Log size, standardised, and held level beyond the sizes that a trend was learned on."""

    middle: float
    unit: float
    lowest: float
    highest: float

    @classmethod
    def over(cls, size: Array) -> "SizeRange | None":
        """None when the sizes are unknown or hardly differ."""
        log_size = np.log(size[size > 0])
        if len(log_size) < len(size) / 2:
            return None
        trimmed = min(max(_TRIMMED, 1 / max(len(log_size) - 1, 1)), 0.5)
        lowest, highest = quantile(log_size, trimmed, 1 - trimmed)
        if highest - lowest < 1e-3:
            return None
        log_size = np.clip(log_size, lowest, highest)
        return cls(float(log_size.mean()), float(log_size.std()), lowest, highest)

    def columns(self, size: Array) -> Array:
        """A straight line and a few waves.

        The waves fade like the cosine basis of a smoothing spline (Demmler and Reinsch 1975), so one prior variance
        suits all the columns.
        """
        log_size = np.where(np.isnan(size), self.middle, np.log(np.maximum(size, TINY)))
        log_size = log_size.clip(self.lowest, self.highest)
        along = (log_size - self.lowest) / (self.highest - self.lowest)
        waves = np.vander(np.cos(np.pi * along), len(_POLYNOMIALS), increasing=True) @ _POLYNOMIALS
        return np.column_stack([(log_size - self.middle) / self.unit, waves])


def trend_strength(sizes: SizeRange | None, freedom: int) -> float:
    """From 0 to 1: how far there are enough groups, of different enough sizes, to learn a trend from."""
    if sizes is None:
        return 0.0
    return ramp(freedom, *_FREEDOM_FOR_TREND) * ramp(sizes.highest - sizes.lowest, *_LOG_RANGE_FOR_TREND)


@dataclass(frozen=True)
class SizeTrend(Term):
    """A row whose size is not to be used gets no effect, and the `explained` variance in its place."""

    sizes: SizeRange
    centres: Array  # of the curve's columns
    strength: float = 1.0  # what multiplies them
    explained: float = 0.0

    def __post_init__(self) -> None:
        check(self.sizes.lowest < self.sizes.highest and self.sizes.unit > 0, "the range of sizes is empty")
        check(self.explained >= 0, "'explained' is out of range")

    @classmethod
    def over(cls, rows: Attributes, wanted: float = 1.0) -> Self | None:
        """None where the groups are few, or their sizes are unknown or hardly differ."""
        if rows.size is None or not (sizes := SizeRange.over(size := rows.size[rows.has_data])):
            return None
        strength = wanted * trend_strength(sizes, len(size) - min(rows.numbers.shape[1], 2))
        return cls("size", "size", sizes, sizes.columns(size).mean(axis=0), strength) if strength else None

    def block(self, rows: Attributes) -> Dense:
        """Over time, the size that a group usually has gets a slope too."""
        columns = self.columns(rows) * rows.has_data[:, None]
        if rows.places is None:
            return Dense(columns)
        series = rows.codes(rows.group)
        usual = sum_by(series, columns[:, 0]) / np.maximum(np.bincount(series, rows.has_data), 1)
        return Dense(np.column_stack([columns, usual[series] * rows.has_data]))

    def design(self, rows: Attributes) -> NewRows:
        if rows.size is None:
            return NewRows(Dense(np.zeros((len(rows), len(self.centres)))), widening=self.explained)
        return NewRows(Dense(self.columns(rows)))

    def beside_other_terms(self, rows: Attributes, gain: Array, explained: float) -> FittedTerm:
        """The curve to store with terms that were fitted without it, from what it adds to each group's prediction."""
        slopes = np.linalg.lstsq(self.columns(rows)[rows.has_data], gain[rows.has_data], rcond=1e-6)[0]
        return FittedTerm(replace(self, explained=explained), KeptEffects.exactly(slopes))

    def columns(self, rows: Attributes) -> Array:
        assert rows.size is not None
        return self.strength * (self.sizes.columns(rows.size) - self.centres)
