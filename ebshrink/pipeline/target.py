"""What groups are shrunk toward: a value that the user names, or a regression on the group's own columns."""

from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from ebshrink.errors import InputError
from ebshrink.likelihoods.base import Likelihood
from ebshrink.likelihoods.scale import TRANSFORMS, Scale
from ebshrink.models.missing import MissingCovariates
from ebshrink.models.percentages import Percentages
from ebshrink.numerics.types import Array, Mask
from ebshrink.reduce.periods import Calendar
from ebshrink.reduce.reduced import Reduced
from ebshrink.terms.bend import fences

MOST_COEFFICIENTS = 300


@dataclass(frozen=True)
class Slope:
    """A numeric covariate, standardised so that its units do not matter."""

    column: str
    middle: float
    unit: float
    fences: tuple[float, float] | None = None  # in those units; its straight line is level beyond them
    calendar: Calendar | None = None  # how it was written, if it holds dates

    def standardised(self, reduced: Reduced) -> Array:
        """Each group's value in those units; NaN where it is missing."""
        values: Array = (reduced.numbers[self.column] - self.middle) / self.unit
        return values


@dataclass(frozen=True)
class Factor:
    """A categorical covariate. The first level is the baseline."""

    column: str
    levels: tuple[str, ...]

    def indicators(self, values: "pd.Series[str]") -> Array:
        """One column for each level but the first."""
        codes = pd.Index(self.levels).get_indexer(pd.Index(values))
        strange = (codes < 0) & (values != "")
        if strange.any():
            unseen = values[strange].iloc[0]
            raise InputError(f"Column {self.column!r} has the level {unseen!r}, which no fitted group with data had.")
        indicators: Array = (codes[:, None] == np.arange(1, len(self.levels))).astype(np.float64)
        return indicators


@dataclass(frozen=True)
class Target:
    """A value, a column or a regression. With nothing set, it is the mean."""

    value: float | None = None
    column: str | None = None
    slopes: tuple[Slope, ...] = ()
    factors: tuple[Factor, ...] = ()
    missing: MissingCovariates | None = None  # without it, a group that lacks a covariate has no prior
    percentages: Percentages | None = None
    missing_noise: float = 0.0  # the share of each group's noise variance that it may have in common with its target

    @classmethod
    def learn(cls, reduced: Reduced, named: str | float | None, fixed: list[str], usable: Mask) -> "Target":
        """The named target, or a regression on numbers and `fixed` factors, with the units and levels of `usable`."""
        roles = reduced.roles
        if roles.target_column:
            return cls(column=roles.target_column)
        if named is not None and named != "mean":
            return cls(value=0.0 if named == "zero" else float(named))
        numeric = [name for name in roles.covariate if name in reduced.numbers]
        categorical = [name for name in reduced.levels if name in fixed]
        found = (_slope(name, reduced.numbers[name][usable], reduced.calendars.get(name)) for name in numeric)
        slopes = tuple(slope for slope in found if slope)
        factors = tuple(Factor(name, _levels(reduced.levels[name][usable])) for name in categorical if usable.any())
        if 1 + len(slopes) + sum(len(factor.levels) - 1 for factor in factors) > MOST_COEFFICIENTS and factors:
            largest = max(factors, key=lambda factor: len(factor.levels))
            raise InputError(
                f"Column {largest.column!r} has {len(largest.levels):,} levels, and a target can have at most "
                f"{MOST_COEFFICIENTS} coefficients. Merge rare levels, or fit each level on its own with --by."
            )
        return cls(slopes=slopes, factors=factors)

    @property
    def is_named(self) -> bool:
        """Whether the user gave it, so that there is nothing to fit."""
        return self.value is not None or self.column is not None

    @property
    def columns(self) -> list[str]:
        """The input's columns that it depends on."""
        if self.column is not None:
            return [self.column]
        return self.numeric_columns + [factor.column for factor in self.factors]

    @property
    def numeric_columns(self) -> list[str]:
        """Those of the `slopes`."""
        return [slope.column for slope in self.slopes]

    @property
    def terms(self) -> list[str]:
        """The name of each coefficient."""
        levels = [f"{factor.column} = {level}" for factor in self.factors for level in factor.levels[1:]]
        return [] if self.is_named else ["intercept", *self.numeric_columns, *levels]

    def named_values(self, reduced: Reduced) -> Array:
        """Each group's named target, in the units of the groups' statistics."""
        given = np.full(len(reduced.labels), self.value) if self.column is None else reduced.numbers[self.column]
        values = np.asarray(given, dtype=np.float64)
        transform = TRANSFORMS[reduced.groups.transform]
        impossible = values <= transform.support[0]
        if impossible.any():
            raise self._impossible(values[impossible][0], f"ratios: it must be above {transform.support[0]:g}.")
        return transform.forward(values)

    def centres(self, reduced: Reduced, observed: Likelihood, working: Likelihood, scale: Scale) -> Array:
        """The named targets on the working link scale, where an exact count likelihood cannot reach the ends."""
        values = self.named_values(reduced)
        low, high = observed.support
        possible = (values >= low) & (values <= high) if working.identity_link else (values > low) & (values < high)
        if not possible.all():
            value = values[~possible][0]
            allowed = "between 0 and 1" if high == 1 else "above 0"
            hint = " Only js, js+, linear and min-sure can shrink counts toward it." if value in (low, high) else ""
            raise self._impossible(value, f"counts: it must be {allowed}.{hint}")
        return working.centre_at(scale.working(values))

    def allowing_gaps(self, reduced: Reduced, usable: Mask) -> "Target":
        """The target with its covariates' fences and moments, from which missing ones are filled in."""
        slopes = []
        for slope in self.slopes:
            given = slope.standardised(reduced)
            values = np.unique(given[usable & ~np.isnan(given)])
            if len(values) > 1:
                slopes.append(replace(slope, fences=fences(values)))
            elif usable.sum() > len(self.slopes) and not reduced.roles.by:  # else a constant is no surprise
                raise InputError(
                    f"The covariate {slope.column!r} is constant, so it can explain nothing. Leave it out."
                )
        fenced = replace(self, slopes=tuple(slopes))
        return replace(fenced, missing=MissingCovariates.over(fenced.covariates(reduced), usable)) if slopes else fenced

    def given(self, reduced: Reduced, out: Array | None = None) -> Array:
        """Groups × numeric covariates, standardised; NaN where one is missing."""
        columns = np.empty((len(self.slopes), len(reduced.labels))) if out is None else out.T
        for column, slope in zip(columns, self.slopes, strict=True):
            column[:] = slope.standardised(reduced)
        return columns.T

    def covariates(self, reduced: Reduced, out: Array | None = None) -> Array:
        """The covariates as `given`, each held within any fences."""
        values = self.given(reduced, out)
        for column, slope in zip(values.T, self.slopes, strict=True):
            if slope.fences:
                column.clip(*slope.fences, out=column)
        return values

    def design(self, reduced: Reduced) -> Array:
        """A column for each of the `terms`. A group that lacks a covariate has 0 for it."""
        indicators = [factor.indicators(reduced.levels[factor.column]) for factor in self.factors]
        numbers = np.ones((len(reduced.labels), 1 + len(self.slopes)), order="F")
        self.covariates(reduced, out=numbers[:, 1:])
        numbers[np.isnan(numbers)] = 0
        return np.hstack([numbers, *indicators]) if indicators else numbers

    def check_independent(self, columns: Array) -> None:
        """Refuse a term that the earlier ones determine. Too few groups for the terms is the method's to report."""
        if 1 < columns.shape[1] <= len(columns):
            left_over = np.abs(np.diagonal(np.linalg.qr(columns, mode="r")))
            for at in np.flatnonzero(left_over <= 1e-7 * np.linalg.norm(columns, axis=0)):
                raise InputError(
                    f"The covariate {self.terms[at]!r} is constant or collinear with the other covariates, so its "
                    "effect cannot be estimated. Leave one of them out, or use auto, which takes collinear ones."
                )

    def unstandardise(self) -> Array:
        """The matrix that turns fitted coefficients into those of the covariates as the user gave them."""
        matrix = np.eye(len(self.terms))
        for place, slope in enumerate(self.slopes, start=1):
            matrix[0, place] = -slope.middle / slope.unit
            matrix[place, place] = 1 / slope.unit
        return matrix

    def _impossible(self, value: float, why: str) -> InputError:
        where = f" in column {self.column!r}" if self.column else ""
        return InputError(f"The target {value:g}{where} is impossible for these {why}")


def lacking_covariates(reduced: Reduced, columns: list[str]) -> Mask:
    """The groups that have no value in one of these columns."""
    lacking = np.zeros(len(reduced.labels), dtype=bool)
    for name in columns:
        lacking |= np.asarray(reduced.levels[name] == "" if name in reduced.levels else np.isnan(reduced.numbers[name]))
    return lacking


def _slope(name: str, values: Array, calendar: Calendar | None) -> Slope | None:
    """The covariate's scaling, or None where missing values leave nothing to learn a slope from."""
    known = values[~np.isnan(values)]
    if not known.size or (known.size < values.size and not np.ptp(known)):
        return None
    return Slope(name, float(np.median(known)), float(np.ptp(known)) or 1.0, calendar=calendar)


def _levels(values: "pd.Series[str]") -> tuple[str, ...]:
    """Numbers in numeric order, then text."""
    levels = pd.Series(sorted(values.unique()), dtype=object)
    return tuple(levels[pd.to_numeric(levels, errors="coerce").sort_values(kind="stable").index])
