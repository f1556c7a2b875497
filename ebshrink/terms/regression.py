"""The intercept and the covariates, whose coefficients are not shrunk."""

from dataclasses import dataclass

import numpy as np

from ebshrink.latent.blocks import Dense, Fixed
from ebshrink.latent.prediction import NewRows
from ebshrink.terms.base import Attributes, Term


@dataclass(frozen=True)
class Regression(Term):
    """For counts, a slight `prior_precision` keeps a coefficient finite when a level has no events."""

    prior_precision: float = 0.0

    def block(self, rows: Attributes) -> Fixed:
        return Fixed(rows.numbers, self.prior_precision * np.eye(rows.numbers.shape[1]))

    def design(self, rows: Attributes) -> NewRows:
        return NewRows(Dense(rows.numbers))
