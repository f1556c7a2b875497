"""The intercept and the covariates' straight lines, and how far the groups scatter about them."""

from dataclasses import dataclass, field

import numpy as np

from ebshrink.latent.blocks import Dense, Fixed, Known
from ebshrink.latent.prediction import NewRows
from ebshrink.numerics.types import Array
from ebshrink.terms.base import Attributes, Term, check

_MOST_LOG_SCALE = 50.0


@dataclass(frozen=True)
class Fan:
    """The logarithm of what one covariate multiplies a variance by. It is level beyond its knots."""

    column: int
    knots: Array
    logs: Array

    def __post_init__(self) -> None:
        check(self.knots.size and self.logs.shape == self.knots.shape, "a fan's knots do not match its scales")
        check(self.column >= 0 and (np.diff(self.knots) > 0).all(), "a fan is out of range")
        check(np.abs(self.logs).max() < _MOST_LOG_SCALE, "a fan is out of range")

    def at(self, rows: Attributes) -> Array:
        """A row that lacks the covariate gets 0, for the mean variance."""
        assert rows.covariates is not None
        values = rows.covariates[:, self.column]
        return np.where(np.isnan(values), 0.0, np.interp(values, self.knots, self.logs))


@dataclass(frozen=True)
class Regression(Term):
    """For counts, a slight `prior_precision` keeps a coefficient finite when a level has no events."""

    prior_precision: float = 0.0
    slope_variances: Array | None = field(default=None, metadata={"stored": False})  # where the slopes are shrunk
    fans: tuple[Fan, ...] = ()

    def block(self, rows: Attributes) -> Fixed:
        if self.slope_variances is not None:
            return Known(rows.numbers, np.diag([self.prior_precision, *1 / self.slope_variances]))
        return Fixed(rows.numbers, self.prior_precision * np.eye(rows.numbers.shape[1]))

    def design(self, rows: Attributes) -> NewRows:
        check(all(fan.column < rows.numbers.shape[1] - 1 for fan in self.fans), "a fan has an unknown column")
        return NewRows(Dense(rows.numbers))
