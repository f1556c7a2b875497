"""From the columns' roles to the terms. The same terms for the groups serve the model of the groups and of the rows."""

from itertools import combinations
from typing import NamedTuple

import numpy as np

from ebshrink.latent.rows import RowFit, unit_moments
from ebshrink.notes import Note
from ebshrink.numerics.codes import combined, first_rows, lies_within, outer_levels, renumbered, sum_by
from ebshrink.numerics.interpolation import ramp
from ebshrink.numerics.types import Rows
from ebshrink.terms.adjusters import Adjusters
from ebshrink.terms.base import Attributes, Term
from ebshrink.terms.drift import Drift
from ebshrink.terms.levels import Levels
from ebshrink.terms.map import Map
from ebshrink.terms.mundlak import MundlakMeans
from ebshrink.terms.neighbours import Neighbours
from ebshrink.terms.periods import ParentPeriods, Periods
from ebshrink.terms.season import Season
from ebshrink.terms.shared_path import SharedPath
from ebshrink.terms.size import SizeTrend
from ebshrink.terms.slope import GroupSlopes
from ebshrink.terms.trend import Trend
from ebshrink.terms.varying import VaryingTerm

_CLEAR_EXCESS = 2.5  # standard errors of a χ²
_LEAST_EXCESS = 0.25  # by which the cells' variance must exceed their noise, as a multiple of it
_LEVELS_OF_A_MIX, _LEVELS_OF_A_SAMPLE = (2, 3), (10, 30)
_PERIODS_FOR_TREND = 3
_ROWS_OF_A_CLUSTER = (1.5, 2.5)


class Wanted(NamedTuple):
    """What a method asks for beside the parents, factors and periods that the user named."""

    penalised: bool = False  # under a hyperprior a needless term costs little, so parents' periods get one too
    margins: bool = False  # each of several group columns, and each pair
    size_trend: float = 0.0  # from 0 to 1
    path: bool = False  # the periods' effects follow a trend and a season


def fitting_order(groups: Attributes) -> Rows:
    """The rows to fit: over time, each group's in order, up to the last period with data."""
    if groups.places is None:
        return np.arange(len(groups))
    series = groups.codes(groups.group)
    rows = np.lexsort((groups.places, first_rows(series)[series]))
    return rows[groups.places[rows] <= groups.places[groups.has_data].max()]


def group_terms(groups: Attributes, wanted: Wanted) -> tuple[list[Term], list[Note]]:
    """The shrunken terms that the groups share, and notes on those that were dropped."""
    terms, notes = _learnable(groups, levels_of(groups, wanted))
    if groups.places is not None:
        longest = int(np.bincount(groups.codes(groups.group)[groups.has_data]).max())
        min_periods = 2 if wanted.penalised else 3  # only a hyperprior can tell a drift from a lasting level in two
        if longest >= min_periods:
            terms.append(Drift("drift", "drift", groups.group, textbook=not wanted.penalised))
        else:
            notes.append(Note("drift_not_learned", periods=longest))
    if groups.graph or groups.points is not None:
        spatial = Neighbours.over(groups, groups.graph) if groups.graph else Map("map", "map")
        if spatial.can_be_learned(groups):
            terms.append(spatial)
        else:
            notes.append(Note("map_not_learned"))
    if groups.mix is not None:  # most is expected of the mean row score, and a little of each axis
        terms.append(MundlakMeans("mean row score", "mix", 0, 1))
    if groups.mix is not None and groups.mix.shape[1] > 2:
        terms.append(MundlakMeans("mix of rows", "mix", 1, groups.mix.shape[1]))
    if wanted.size_trend and (trend := SizeTrend.over(groups, wanted.size_trend)):
        terms.append(trend)
    return terms, notes


def levels_of(groups: Attributes, wanted: Wanted) -> list[Levels]:
    """Every term of levels that the labels allow. Among margins, the parents count as one column."""
    path, own, timed = groups.group[: groups.parents], groups.group[groups.parents :], groups.places is not None
    period = len(groups.keys) - 1
    parents = [path[: depth + 1] for depth in path]
    found: list[tuple[type[Levels], str, tuple[int, ...]]] = [(Levels, "parent", keys) for keys in parents]
    if timed:
        shared = SharedPath if wanted.path else Periods
        found += [(shared, "period", (period,)), (Levels, "lasting", groups.group)]
        found += [(ParentPeriods, "pair", (*keys, period)) for keys in parents if wanted.penalised]
    found += [(Levels, "factor", (key,)) for key in range(len(groups.group), len(groups.keys) - timed)]
    if wanted.margins and len(own) > 1:
        found += [(Levels, "column", (key,)) for key in own]
        found += [(Levels, "pair", pair) for pair in combinations(own, 2)]
        found += [(Levels, "pair", (*path, key)) for key in own if path]
        found += [(ParentPeriods, "pair", (key, period)) for key in own if timed]
    return [term(groups.name(keys), kind, keys) for term, kind, keys in found]


def candidates_over_time(groups: Attributes, terms: list[Term]) -> tuple[list[VaryingTerm], list[VaryingTerm]]:
    """The groups' and their parents' seasons and trends. Each joins the `terms` as far as the data call for it.

    A lone series has no shared path, and the path has no room for a second cycle, so those are left to these terms.
    """
    if groups.places is None:
        return [], []
    owners = [term.keys for term in terms if isinstance(term, Levels) and term.kind in ("lasting", "parent")]
    owners = owners or [term.keys for term in terms if isinstance(term, Drift)]
    periods = np.unique(groups.places[groups.has_data])
    first, last, shared = float(periods[0]), float(periods[-1]), len(periods) < groups.has_data.sum()
    seasons, shortest = list[VaryingTerm](), 2.0
    for cycle in (cycle for cycle in groups.cycles if cycle <= last - first):
        for keys in [*owners, ()] if seasons and shared else owners:
            seasons.append(Season(groups.name(keys) if keys else "all", "season", keys, cycle=cycle, shortest=shortest))
        shortest = 1.01 * cycle  # the next cycle leaves this one's waves alone
    if len(periods) < _PERIODS_FOR_TREND:
        return seasons, []
    return seasons, [Trend(groups.name(keys), "trend", keys, first=first, last=last) for keys in owners]


def _learnable(groups: Attributes, terms: list[Levels]) -> tuple[list[Term], list[Note]]:
    """The terms that the data can tell from the overall level, from the groups' own effects and from each other."""
    kept: list[tuple[Levels, Rows]] = []
    notes = []
    for term in terms:
        distinct, codes = renumbered(term.block(groups).codes[groups.has_data])
        twins = (other for other, theirs in kept if theirs.max() == codes.max() and lies_within(codes, theirs))
        if len(distinct) == 1 and groups.numbers.shape[1]:
            note = Note("term_has_one_level", term=term.name)
        elif len(distinct) == len(codes):
            note = Note("term_has_no_repeats", term=term.name)
        elif twin := next(twins, None):
            note = Note("terms_coincide", term=term.name, other=twin.name)
        else:
            kept.append((term, codes))
            continue
        if term.kind in ("parent", "factor"):  # the user asked for those by name
            notes.append(note)
    return [term for term, _ in kept], notes


def row_terms(rows: Attributes, adjusters: Adjusters, *, slopes: bool) -> list[Levels]:
    """A shrunken term for each categorical adjuster that has no fixed coefficients, and any for the `slopes`."""
    shrunken = (at for at in adjusters.usable_factors if not adjusters.labels[at])
    terms = [Levels(rows.keys[at].name, "adjuster", (at,)) for at in shrunken]
    if slopes:
        centre, unit = float(adjusters.centres[0]), float(adjusters.units[0])
        terms.append(GroupSlopes("slope", "slope", (len(rows.keys) - 1,), centre=centre, unit=unit))
    return terms


def cluster_terms(rows: Attributes, terms: list[Levels], fit: RowFit) -> list[Levels]:
    """Labels may recur from group to group and yet name clusters: every school has a class A.

    So each of the fitted `terms` may get another, for its levels within each group. That term's variance is learned
    under a ceiling, which rises from 0 with the evidence. A term whose ceiling is 0 is left out.
    """
    model, group = fit.model, len(rows.keys) - 1
    mean, variance = unit_moments(model.link, model.offset + fit.predictor)
    weight, clusters = model.rows.weight / fit.solution.noise, []
    for at, term in enumerate(terms, start=1):
        level = term.block(rows).codes
        cell = combined(model.rows.group, level)
        if (df := int(cell.max()) + 1 - model.rows.groups - int(level.max())) < 2:
            continue
        score, information = sum_by(cell, weight * (model.rows.value - mean)), sum_by(cell, weight * variance)
        owner = outer_levels(cell, model.rows.group)
        gaps = score / information - (sum_by(owner, score) / sum_by(owner, information))[owner]
        excess = (information @ gaps**2 / df - 1) * ramp(model.rows.rows.sum() / len(score), *_ROWS_OF_A_CLUSTER)
        # Many levels are a sample, so what they share is noise. A few, such as kinds of admission, are the whole mix,
        # unless a level differs more from group to group than the levels do from one another. Two always are.
        levels = float(weight.sum() ** 2 / np.sum(sum_by(level, weight) ** 2))
        excess *= ramp(levels, *_LEVELS_OF_A_MIX)
        between_levels = fit.solution.parameters.blocks[at][0] * fit.solution.noise * information.mean()
        as_a_mix = max(between_levels, 1) * (1 - ramp(levels, *_LEVELS_OF_A_SAMPLE))
        if excess > (least := max(_LEAST_EXCESS, _CLEAR_EXCESS * np.sqrt(2 / df), as_a_mix)):
            ceiling = excess * ((excess / least) ** 2 - 1) / (information.mean() * fit.solution.noise)
            keys = (group, *term.keys)
            clusters.append(Levels(rows.name(keys), "adjuster", keys, ceiling=float(ceiling)))
    return clusters
