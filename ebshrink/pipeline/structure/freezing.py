"""From a fitted mixed model to the `Structure` that a stored model keeps."""

import numpy as np
import pandas as pd

from ebshrink.effects.borrowing import Borrowing
from ebshrink.effects.design import lies_within, outer_levels
from ebshrink.methods.auto.size_trend import SizeRange
from ebshrink.numerics.types import Array, Rows
from ebshrink.pipeline.structure.state import SizeCurve, States, Structure, TermEffects, Timeline, by_place
from ebshrink.pipeline.structure.terms import Keys, Layout, Levels, Term

_LONGEST_LAG = 24  # periods; how far the overall level wanders over more is extrapolated


def freeze(borrowing: Borrowing, layout: Layout, factors: tuple[str, ...], level: float) -> Structure:
    """Keep a fit that has no trend in size. `level` is what its offset added to the intercept."""
    solution, keys, terms = borrowing.solution, layout.keys, layout.terms
    design, variances, weights = solution.design, solution.variances, solution.weights
    timeline = None
    if keys.calendar and keys.places is not None:
        timeline = _timeline(borrowing, keys, terms)
        keys = by_place(keys, timeline.last)
    weights = weights / (1 + variances.drift * weights)
    within = [
        tuple(outer for outer, others in enumerate(design.terms) if others is not codes and lies_within(codes, others))
        for codes in design.terms
    ]
    # Kish's design effect: the levels that lie within a term make its members count for less.
    crowding = [
        prior * np.bincount(codes, weights)[codes] for codes, prior in zip(design.terms, variances.terms, strict=True)
    ]
    kept = []
    for at, (term, (codes, named)) in enumerate(terms.items()):
        effective = weights / (1 + sum(each for each, outer in zip(crowding, within, strict=True) if at in outer))
        precision = np.bincount(codes, effective)
        named = named & (precision > 0)
        rows = outer_levels(codes, np.arange(len(codes)))[named]
        prior = float(variances.terms[at])
        means = solution.effects.levels[at][named]
        doubts, persistence = prior / (1 + prior * precision[named]), 0.0
        if keys.is_parents_period(term) and keys.places is not None:
            persistence = _carried_over(means, keys.codes(term.columns[:-1])[rows], keys.places[rows])
        kept.append(TermEffects(term, prior, within[at], keys.labels(term.columns, rows), means, doubts, persistence))
    coefficients = solution.effects.coefficients.copy()
    coefficients[:1] += level
    typical = solution.weights @ design.columns / solution.weights.sum()
    covariance = solution.effect_variances.covariance
    rule_columns = int(borrowing.averaged and len(coefficients) > 0)
    return Structure(
        factors,
        (keys.parents, keys.own),
        coefficients,
        covariance,
        typical,
        variances.own,
        rule_columns,
        tuple(kept),
        timeline,
    )


def _timeline(borrowing: Borrowing, keys: Keys, terms: dict[Term, Levels]) -> Timeline:
    assert keys.calendar
    assert keys.places is not None
    solution, seen = borrowing.solution, np.flatnonzero(borrowing.sites.seen)
    wandering = np.zeros(1)
    for at, (term, levels) in enumerate(terms.items()):
        if term.kind == "period":
            places, first = np.unique(keys.places[seen], return_index=True)
            wandering = _variogram(places, solution.effects.levels[at][levels.codes[seen[first]]])
    timeline = Timeline(keys.calendar, float(keys.places[seen].max()), wandering)
    drift, doubt = solution.effects.drift, solution.effect_variances.drift
    if drift is None or doubt is None:
        return timeline
    last = seen[np.append(np.diff(keys.codes(keys.group)[seen]) != 0, True)]
    variance = solution.effect_variances.fitted[last]
    states = States(
        keys.labels(keys.group, last),
        keys.places[last],
        drift[last],
        variance,
        doubt.variance[last],
        doubt.with_fitted[last],
    )
    return timeline._replace(drift=solution.variances.drift, lifetime=solution.variances.lifetime, states=states)


def _carried_over(effects: Array, parents: Rows, places: Array) -> float:
    """The slope of a parent's effect in a period on that in the one before, less its bias in short series."""
    order = np.lexsort((places, parents))
    follows = np.diff(parents[order]) == 0
    before, after = order[:-1][follows], order[1:][follows]
    pairs = pd.DataFrame({"before": effects[before], "after": effects[after]})
    centred = pairs - pairs.groupby(parents[after]).transform("mean")
    squares = float(centred["before"] @ centred["before"])
    if not squares:
        return 0.0
    slope, series = float(centred["before"] @ centred["after"]) / squares, len(np.unique(parents[after]))
    # Centring each parent's m pairs takes the slope of independent effects to −1/m, and this takes it back to 0.
    slope += (1 + slope) / (len(pairs) / series - 1)
    return float(np.clip(slope, 0, 1) ** (1 / np.mean(places[after] - places[before])))


def _variogram(places: Array, levels: Array) -> Array:
    """The mean squared change over each whole number of periods, never less than that over fewer."""
    changes = [0.0]
    for lag in range(1, min(max(int(np.ptp(places)), 1), _LONGEST_LAG) + 1):
        starts = places[places + lag <= max(places[-1], places[0] + lag)]
        changes.append(
            float(np.mean((np.interp(starts + lag, places, levels) - np.interp(starts, places, levels)) ** 2))
        )
    return np.maximum.accumulate(changes)


def size_curve(plain: Borrowing, trending: Borrowing, sizes: SizeRange, size: Array) -> SizeCurve:
    """What knowing a group's size adds to the effects that were fitted without it."""
    seen = plain.sites.seen
    gain = (trending.solution.left_out[0] - plain.solution.left_out[0])[seen]
    columns = np.column_stack([np.ones(len(gain)), sizes.columns(size[seen])])
    return SizeCurve(
        sizes, np.linalg.lstsq(columns, gain, rcond=1e-6)[0], max(plain.variances.own - trending.variances.own, 0)
    )
