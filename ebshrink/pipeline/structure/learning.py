"""Fitting groups that share effects: each group's target is what all the others say about it."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from ebshrink.effects.borrowing import Borrowing, as_prior, borrow
from ebshrink.effects.design import Design
from ebshrink.effects.draws import coupled, posterior_errors
from ebshrink.errors import InputError
from ebshrink.likelihoods.sample import Sample
from ebshrink.likelihoods.scale import Scale
from ebshrink.methods import METHODS, eb
from ebshrink.methods.auto.size_trend import SizeRange
from ebshrink.methods.result import MethodResult
from ebshrink.notes import Note
from ebshrink.numerics.types import Array, Mask, Rows
from ebshrink.pipeline.structure.freezing import freeze, size_curve
from ebshrink.pipeline.structure.state import Structure
from ebshrink.pipeline.structure.summary import effects_frame, summarise
from ebshrink.pipeline.structure.terms import Keys, Layout, lay_out
from ebshrink.priors.conjugate import at_spread
from ebshrink.reduce.reduced import Reduced
from ebshrink.reduce.roles import Roles
from ebshrink.settings import Settings

_FEWEST_FOR_TREND = 10


@dataclass(frozen=True)
class LearnedStructure:
    """A stratum's shared effects, and the method's fit to what is left."""

    sample: Sample  # every group, with the others' word on it as its base
    result: MethodResult
    structure: Structure
    effects: Callable[[], pd.DataFrame]
    summary: dict[str, Any]
    borrowing: Borrowing
    rows: Rows  # the group that each observation of `borrowing` is

    def overall(self, mean: float, variance: float, df: float, scale: Scale) -> tuple[float, float, float]:
        """The overall mean, its variance and their degrees of freedom, given those of independent groups."""
        structure, data = self.structure, self.sample.likelihood
        if not structure.coefficients.size:
            return mean, variance, df
        typical, noise = structure.typical_columns, self.borrowing.solution.noise
        sd = np.sqrt(noise * typical @ structure.covariance @ typical)
        low, high = data.mean_at(typical @ structure.coefficients + sd * np.array([-0.5, 0.5]))
        if np.isfinite(df):  # Satterthwaite's, from each term's part in the variance of the mean
            levels = np.array([*(max(len(term.means), 2) for term in structure.terms), df + 1])
            parts = np.array([*(term.variance for term in structure.terms), 0]) / levels
            parts[-1] = max(sd**2 - parts.sum(), 0)
            df = float(parts.sum() ** 2 / (parts**2 / (levels - 1)).sum())
        if data.identity_link and not self.borrowing.averaged:  # the mixed model's own, by generalised least squares
            mean, variance = float(scale.value(typical @ structure.coefficients)), 0.0
        return mean, max(float(scale.unit * (high - low)) ** 2, variance), df

    def couple(self, values: Array, order: Rows, seed: tuple[int, ...]) -> Array:
        """Independent draws for the groups in `order`, rearranged to move together as shared effects make them."""
        place = np.full(len(self.sample), len(order))
        place[order] = np.arange(len(order))
        place, random = place[self.rows], np.random.default_rng([*seed, len(order)])
        errors = posterior_errors(self.borrowing.for_draws, np.argsort(place, kind="stable"), values.shape[1], random)
        drawn = place < len(order)
        values[place[drawn]] = coupled(values[place[drawn]], errors.T[drawn])
        return values


def check_structure(roles: Roles, settings: Settings) -> None:
    """Refuse options that a method cannot honour."""
    if settings.ahead and roles.time is None:
        raise InputError("--ahead forecasts the periods to come, so it needs --time.")
    if (roles.within or roles.time is not None) and settings.method not in ("auto", "eb", "raw"):
        option = "--within" if roles.within else "--time"
        raise InputError(f"{settings.method} fits one level, so it cannot take {option}; use --method auto or eb.")


def shrunken_factors(part: Reduced, settings: Settings) -> tuple[str, ...]:
    """The categorical covariates whose levels are shrunk, and so are no part of the target's regression."""
    named = part.roles.columns("covariate", "factor")
    return tuple(name for name in part.levels if name in named) if settings.method == "auto" else ()


def learn_structure(
    part: Reduced, sample: Sample, unit: float, settings: Settings
) -> tuple[LearnedStructure | None, list[Note]]:
    """`sample` has every group of the stratum. With no shared effect to learn, the notes say why."""
    roles, cautious, factors = part.roles, settings.method == "auto", shrunken_factors(part, settings)
    crossed = cautious and len(roles.group) > 1 and settings.target is None and roles.target_column is None
    if settings.method == "raw" or not (roles.within or roles.time is not None or factors or crossed):
        return None, []
    seen = sample.likelihood.informative & (True if sample.unplaced is None else ~sample.unplaced)
    sample[seen].require_freedom(3 if cautious else 2, settings.method)
    keys = Keys.of(part, factors)
    layout = lay_out(keys, seen, crossed=crossed, centred=sample.parameters > 0, cautious=cautious)
    if not layout.terms and layout.gaps is None:
        return None, layout.notes

    rows, past, seen = layout.rows, sample[layout.rows], seen[layout.rows]
    level = past.likelihood[seen].pooled_centre(past.frequency[seen]) if past.parameters else 0.0
    design = Design(past.columns, tuple(codes for codes, _ in layout.terms.values()), gaps=layout.gaps, own=True)
    refits_noise = not cautious and past.likelihood.gaussian and past.student_df
    plain = best = borrow(
        past.likelihood, seen, design, past.base + level, cautious=cautious, noise_df=refits_noise or None
    )
    structure = freeze(plain, layout, factors, level)
    learns_trend = cautious and settings.target is None and past.parameters and seen.sum() >= _FEWEST_FOR_TREND
    if learns_trend and (sizes := SizeRange.over(past.size[seen])):
        trend = _size_columns(sizes.columns(past.size), seen, layout)
        best = plain.refit(replace(design, columns=np.column_stack([past.columns, trend]), shrunk=trend.shape[1]))
        structure = replace(structure, size_curve=size_curve(plain, best, sizes, past.size))

    base, base_variance = np.empty((2, len(sample)))
    mean, variance = best.left_out()
    if structure.rule_columns:  # the last level has an intercept too, and will add the doubt about that itself
        weights = best.solution.weights
        variance = np.maximum(variance - 1 / np.sum(weights / (1 + weights * variance)), 0)
    base[rows], base_variance[rows] = as_prior(past.likelihood, mean, variance, best.solution.variances.own)
    if (future := np.setdiff1d(np.arange(len(sample)), rows, assume_unique=True)).size:
        forecast = structure.place_keys(keys.take(future), sample[future])
        base[future], base_variance[future] = forecast.base, forecast.base_variance
    size = sample.size.astype(np.float64)
    size[future] = np.nan
    sample = replace(
        sample, base=base, base_variance=base_variance, columns=sample.columns[:, : structure.rule_columns], size=size
    )

    result = _fit_last_level(sample[rows[seen]], best, settings)
    coefficients = best.solution.effects.coefficients[: past.parameters] + level * (np.arange(past.parameters) == 0)
    covariance = best.solution.noise * best.solution.effect_variances.covariance[: past.parameters, : past.parameters]
    notes = [*layout.notes, *(note for note in result.notes if note.code != "groups_alike")]
    if not best.fit.converged:
        notes.append(Note("variances_unsettled"))
    result = replace(
        result, coefficients=coefficients, covariance=covariance, size_trend=best is not plain, notes=tuple(notes)
    )
    effects = partial(effects_frame, best, layout, unit, settings.level)
    summary = summarise(best, layout, unit, part.groups.transform)
    return LearnedStructure(sample, result, structure, effects, summary, best, rows), []


def _size_columns(columns: Array, seen: Mask, layout: Layout) -> Array:
    """A curve in each group's size and, over time, a line in the size that the group usually has."""
    if layout.gaps is not None:
        series = np.cumsum(np.isinf(layout.gaps)) - 1
        usual = (np.bincount(series, columns[:, 0] * seen) / np.maximum(np.bincount(series, seen), 1))[series]
        columns = np.column_stack([columns, usual])
    return np.where(seen[:, None], columns - columns[seen].mean(axis=0), 0.0)


def _fit_last_level(sample: Sample, borrowing: Borrowing, settings: Settings) -> MethodResult:
    """Under `eb`, measurements keep the joint fit's variances, which makes their estimates the mixed model's."""
    if borrowing.averaged or not sample.likelihood.gaussian:
        return METHODS[settings.method].fit(sample, settings)
    nodes = at_spread(sample, borrowing.variances.own)
    return eb.around(replace(nodes, noise=np.array([borrowing.solution.noise])), sample)
