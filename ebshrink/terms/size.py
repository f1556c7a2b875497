"""A shrunken curve in the groups' sizes: better players get more at-bats, and busier hospitals harder cases."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from ebshrink.latent.blocks import Dense
from ebshrink.latent.prediction import KeptEffects, NewRows
from ebshrink.methods.auto.size_trend import SizeRange
from ebshrink.numerics.codes import sum_by
from ebshrink.numerics.interpolation import ramp
from ebshrink.numerics.types import Array
from ebshrink.terms.base import Attributes, FittedTerm, Term, check

# The trend fades in over these numbers of groups beyond the coefficients, and over these ranges of log size.
FREEDOM_FOR_TREND, _LOG_RANGE_FOR_TREND = (5, 15), (0.05, 0.5)


def trend_strength(sizes: SizeRange | None, freedom: int) -> float:
    """From 0 to 1: how far there are enough groups, of different enough sizes, to learn a trend from."""
    if sizes is None:
        return 0.0
    return ramp(freedom, *FREEDOM_FOR_TREND) * ramp(sizes.highest - sizes.lowest, *_LOG_RANGE_FOR_TREND)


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
    def over(cls, rows: Attributes) -> Self | None:
        """None where the groups are few, or their sizes are unknown or hardly differ."""
        if rows.size is None or not (sizes := SizeRange.over(size := rows.size[rows.has_data])):
            return None
        strength = trend_strength(sizes, len(size) - rows.numbers.shape[1])
        return cls("size", "size", sizes, sizes.columns(size).mean(axis=0), strength) if strength else None

    def block(self, rows: Attributes) -> Dense:
        """Over time, the size that a group usually has gets a slope too."""
        columns = self._columns(rows) * rows.has_data[:, None]
        if rows.places is None:
            return Dense(columns)
        series = rows.codes(rows.group)
        usual = sum_by(series, columns[:, 0]) / np.maximum(np.bincount(series, rows.has_data), 1)
        return Dense(np.column_stack([columns, usual[series] * rows.has_data]))

    def design(self, rows: Attributes) -> NewRows:
        if rows.size is None:
            return NewRows(Dense(np.zeros((len(rows), len(self.centres)))), widening=self.explained)
        return NewRows(Dense(self._columns(rows)))

    def beside_other_terms(self, rows: Attributes, gain: Array, explained: float) -> FittedTerm:
        """The curve to store with terms that were fitted without it, from what it adds to each group's prediction."""
        slopes = np.linalg.lstsq(self._columns(rows)[rows.has_data], gain[rows.has_data], rcond=1e-6)[0]
        return FittedTerm(replace(self, explained=explained), KeptEffects.exactly(slopes))

    def _columns(self, rows: Attributes) -> Array:
        assert rows.size is not None
        return self.strength * (self.sizes.columns(rows.size) - self.centres)
