"""Each group's own slope on a covariate that changes over time, as a promotion lifts some shops more than others."""

from dataclasses import dataclass, field, replace
from typing import Self

import numpy as np

from ebshrink.latent.prediction import NewRows
from ebshrink.latent.varying import Varying
from ebshrink.numerics.codes import sum_by
from ebshrink.numerics.types import Array, Rows
from ebshrink.terms.base import Attributes, Term, check
from ebshrink.terms.varying import VaryingTerm

_ROUNDING = 1e-9  # of a covariate's range


@dataclass(frozen=True, kw_only=True)
class Response(VaryingTerm):
    """The covariate counts from each group's own mean of it, so that the slope leaves the lasting level alone."""

    column: int  # among the `numbers`
    unit: float = 1.0  # its sd within groups
    centres: Array = field(default_factory=lambda: np.zeros(0))

    def __post_init__(self) -> None:
        super().__post_init__()
        check(self.column >= 0 and self.unit > 0, "a response is out of range")

    @classmethod
    def candidates(cls, rows: Attributes, beside: list[Term]) -> list[Self]:
        """One for each covariate that changes within groups, if those have lasting levels."""
        if rows.covariates is None or not any(term.kind == "lasting" for term in beside):
            return []
        columns = range(1, 1 + rows.covariates.shape[1])
        terms = [cls(rows.name(rows.group), "response", rows.group, column=column) for column in columns]
        units = [float(term.block(rows).columns[rows.has_data].std()) for term in terms]
        return [replace(term, unit=unit) for term, unit in zip(terms, units, strict=True) if unit > _ROUNDING]

    def columns(self, places: Array) -> Array:
        """One slope holds for every period."""
        return np.ones((len(places), 1))

    def fits(self, effects: int) -> bool:
        return super().fits(effects) and len(self.centres) == effects

    def block(self, rows: Attributes) -> Varying:
        codes = self._codes(rows)[0]
        return Varying(codes, self._gaps(rows, self._means(rows)[codes]), self.ceiling)

    def design(self, rows: Attributes) -> NewRows:
        levels, known = self._find(rows)
        gaps = self._gaps(rows, self.centres[levels])
        return NewRows(Varying(levels, gaps * known[:, None]), ~known * self.spectrum[0])

    def learned(self, rows: Attributes, parameters: Array, means: Array) -> tuple[Self, Rows]:
        term, kept = super().learned(rows, parameters, means)
        return replace(term, centres=self._means(rows)[kept]), kept

    def _means(self, rows: Attributes) -> Array:
        codes, seen = self._codes(rows)[0], rows.has_data.astype(np.float64)
        return sum_by(codes, seen * rows.numbers[:, self.column]) / np.maximum(sum_by(codes, seen), 1)

    def _gaps(self, rows: Attributes, centres: Array) -> Array:
        return (rows.numbers[:, self.column] - centres)[:, None] / self.unit
