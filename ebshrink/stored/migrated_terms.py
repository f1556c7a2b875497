"""Terms that no fit makes, but that say what a model of format version 2 knew."""

from dataclasses import dataclass

import numpy as np

from ebshrink.latent.blocks import Dense
from ebshrink.latent.prediction import NewRows
from ebshrink.numerics.types import Array
from ebshrink.terms.base import Attributes, Term, check
from ebshrink.terms.levels import LabelledTerm


@dataclass(frozen=True)
class RegressionError(LabelledTerm):
    """The coefficients' errors, for all but the labelled groups, whose stored variances already hold them."""

    def fits(self, effects: int) -> bool:
        return len({len(each) for each in self.labels}) == 1

    def block(self, rows: Attributes) -> Dense:
        return Dense(rows.numbers * ~self._find(rows)[1][:, None])

    def design(self, rows: Attributes) -> NewRows:
        return NewRows(self.block(rows))


@dataclass(frozen=True)
class MixCurve(Term):
    """A curve in the groups' mean row score, straight between its knots and level beyond them."""

    scores: Array
    heights: Array

    def __post_init__(self) -> None:
        check(len(self.scores) == len(self.heights) > 0, "a curve's knots do not match")

    def block(self, rows: Attributes) -> Dense:
        check(rows.mix is not None, "a term has no mix of rows to go by")
        return Dense(np.interp(np.asarray(rows.mix)[:, :1], self.scores, self.heights))

    def design(self, rows: Attributes) -> NewRows:
        return NewRows(self.block(rows))


MIGRATED_TERMS: dict[str, type[Term]] = {"regression error": RegressionError, "mix curve": MixCurve}
