"""Read the case mix: the columns that vary within a group and whose effect is to be adjusted for.

This takes a second pass. It brings back the rows themselves or, for measurements of which no more is needed or
there are too many, the means and cross-products of each group, level and band of the numbers.
"""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from itertools import combinations_with_replacement
from math import prod

import numpy as np
import pandas as pd
from scipy.special import logit

from ebshrink.errors import InputError
from ebshrink.latent.rows import CaseRows
from ebshrink.likelihoods.groups import Groups
from ebshrink.notes import Note
from ebshrink.numerics.codes import lies_within
from ebshrink.numerics.types import Array, Mask, Rows
from ebshrink.reduce.checks import NOT_A_NUMBER, first_violation, is_violated, violation_error
from ebshrink.reduce.guessing import command
from ebshrink.reduce.planning import ScanPlan
from ebshrink.reduce.roles import Kind, Roles
from ebshrink.reduce.samples import ColumnSamples, with_markers
from ebshrink.reduce.statistics import COUNT_ROLES, sufficient_statistics
from ebshrink.tables.aggregates import Aggregates, Cells, Constraint, Contributions, Request, key_codes
from ebshrink.tables.labels import as_text, case_variants, is_word, label_order, respelled, tidy
from ebshrink.tables.limits import MAGNITUDE
from ebshrink.tables.memory import MemoryTable
from ebshrink.tables.notation import Notation
from ebshrink.tables.table import SAMPLE_ROWS, Table, listing
from ebshrink.terms.adjusters import FEW_LEVELS
from ebshrink.terms.slope import as_points

_MIN_PROBABILITY = 1e-9  # expected probabilities are clipped to this distance from 0 and 1
_OUTLIER_DISTANCE = 25  # interquartile ranges from the median
_DOMINANT_SHARE = 0.9  # of the column's sum of squares about its median
MOST_ROWS = 20_000_000  # that are brought into memory
_MOST_BANDED, _FEWEST_BANDS, _MOST_BANDS = 2_000_000, 4, 100  # entries in all; and bands of one number
_BANDED_SPAN = 7.0  # mean distances from the centre, which hold all but 0.5% of a normal
_MEASUREMENT_KINDS, _COUNT_KINDS = ("rows", "summaries"), ("binary", "proportions", "rates", "ratios")


@dataclass(frozen=True)
class CaseMix:
    """The rows behind a table's groups, which are still to be adjusted."""

    rows: CaseRows
    numeric: tuple[str, ...]  # the names of `rows.numbers`
    levels: Mapping[str, "pd.Index[str]"]  # for each column of `rows.codes`, the label of each code
    whole: Groups | None = None  # the groups with the rows that lack an adjuster too, if there are any

    def __getitem__(self, groups: Rows) -> "CaseMix":
        return replace(self, rows=self.rows.of_groups(groups), whole=None if self.whole is None else self.whole[groups])


@dataclass(frozen=True)
class Adjusted:
    """What is kept beside groups' statistics once they are standardised to the whole table's case mix."""

    plain: Groups
    plain_se: Array
    expected: Array  # what a typical group would score on each group's rows
    mix: Array | None  # groups × columns: each group's case mix, if its target depends on that
    confounded_variance: Array | None = None  # see `ScoredRows.confounded_variance`

    def __getitem__(self, groups: Rows) -> "Adjusted":
        mix, confounded = (None if each is None else each[groups] for each in (self.mix, self.confounded_variance))
        return Adjusted(self.plain[groups], self.plain_se[groups], self.expected[groups], mix, confounded)


def needs_rows(roles: Roles) -> bool:
    """Whether there are columns to adjust for, a slope, or a risk model of the user's own."""
    return bool(roles.slope is not None or roles.case_mix or (roles.value and roles.expected and roles.group))


def read_case_mix(
    samples: ColumnSamples,
    plan: ScanPlan,
    kind: Kind,
    first: Request,
    groups: Aggregates,
    totals: Aggregates,
    *,
    stored: bool,
) -> tuple[CaseMix, Aggregates, list[Note]]:
    """The rows of the `groups` that the `first` pass found, and their aggregates over complete rows.

    `totals` are the entries that the first pass left out. Rows for a `stored` model need not show any effect.
    """
    table, roles, factors = samples.table, plan.roles, plan.row_factors
    _refuse_unadjustable(roles, kind)
    _refuse_too_many_rows(table, kind, groups, factors)
    numeric = [name for name in roles.columns("slope", "adjust") if name not in factors]
    numbers = {**first.numbers, **{name: samples.notation(name) for name in numeric}}
    too_many = groups.sums["rows"].sum() > MOST_ROWS
    keeps_rows = not too_many if numeric else isinstance(table, MemoryTable)  # a curve needs each row's number
    averaged = kind in _MEASUREMENT_KINDS and not keeps_rows
    adjusters = _NumericAdjusters.of(table, first, numbers, numeric, averaged=averaged)
    bands = {}
    if averaged and numeric:
        centres = dict(zip(numeric, adjusters.centres, strict=False))
        count = len(groups) * prod(max(table.sample(name).nunique(), 1) for name in factors)
        bands = _band_widths(table, roles.group[0], {name: numbers[name] for name in numeric}, centres, count)
    keys = [*roles.label_columns, *plan.phases, *factors, *bands]
    request = replace(first, keys=keys, numbers=numbers, contributions=adjusters.contributions, bands=bands)
    request = replace(request, each_row=not averaged, ordered=False)
    aggregates = _checked_aggregates(samples, roles, kind, request)

    group = _group_numbers(table, plan, aggregates, groups, totals)
    for at, name in enumerate(numeric):
        lowest, highest = (ends[f"number {at}"][group >= 0] for ends in (aggregates.minima, aggregates.maxima))
        _refuse_dominant_outlier(table, roles.group[0], name, numbers[name], np.array([lowest.min(), highest.max()]))
    levels, notes = {}, []
    for name in factors:
        cells, strict = aggregates.keys[name], name in roles.adjust and not stored
        levels[name], level_notes = _levels(samples, name, cells, aggregates.sums["rows"] * (group >= 0), strict=strict)
        notes += level_notes
    codes = np.array([codes for codes, _ in levels.values()], dtype=np.intp).reshape(len(factors), len(aggregates)).T
    complete = (group >= 0) & (codes >= 0).all(axis=1)
    rows = adjusters.rows(aggregates, roles, len(groups), group, codes)
    usable = complete & (rows.weight > 0)
    rows = rows if usable.all() else rows[usable]
    rows = as_points(rows) if averaged and roles.slope is not None else rows
    mix = CaseMix(rows, tuple(numeric), {name: levels[name][1] for name in factors})
    if roles.time and not stored:
        _refuse_column_of_periods(mix)
    notes += [
        Note("numbers_taken_for_labels", column=x)
        for x in roles.adjust
        if x in factors and not samples.is_categorical(x)
    ]
    if set(numeric) - {roles.slope} and rows.averages_numbers:
        notes.append(Note("too_many_rows_for_curves", most=MOST_ROWS))
    used, kept = groups.sums["used"].sum(), aggregates.sums["used"][complete].sum()
    if kept == used:
        return mix, groups, notes
    empty = [name for name in numeric if aggregates.sums[f"lacks {name}"][group >= 0].any()]
    empty += [name for name in factors if (levels[name][0][group >= 0] < 0).any()]
    if not kept:
        raise InputError(f"Every row lacks a value in {' or '.join(map(repr, empty))}, so none can be adjusted.")
    notes.append(Note("rows_lack_adjusters", rows=round(used - kept), columns=empty))
    mix = replace(mix, whole=sufficient_statistics(kind, roles, groups))
    return mix, _over_complete_rows(groups, aggregates, group, complete), notes


def _refuse_unadjustable(roles: Roles, kind: Kind) -> None:
    if not roles.group:
        raise InputError("--adjust compares the rows within each group, so it needs --group.")
    if kind not in _MEASUREMENT_KINDS + _COUNT_KINDS:
        raise InputError(
            "--adjust needs the rows behind each group: measurements, outcomes of 0 or 1, or counts. For a column "
            "that describes a whole group, give --covariate."
        )


def _refuse_too_many_rows(table: Table, kind: Kind, groups: Aggregates, factors: list[str]) -> None:
    rows = groups.sums["rows"].sum()
    if rows <= MOST_ROWS:
        return
    levels = [table.sample(name).nunique() for name in factors]
    if kind in _COUNT_KINDS or (max(levels, default=0) > FEW_LEVELS and len(groups) * prod(levels) > MOST_ROWS):
        raise InputError(
            f"The table has {rows:,.0f} rows. Counts, outcomes of 0 or 1 and columns with many levels are adjusted in "
            f"memory, for at most {MOST_ROWS:,} rows; add up the rows that are alike, or fit a part of the table."
        )


def _band_widths(
    table: Table, key: str, numbers: Mapping[str, Notation], centres: Mapping[str, float], cells: int
) -> dict[str, float]:
    """For rows that are too many to keep: each number's bands, as narrow as the room in each of the `cells` allows.

    This takes a pass of its own, since the first rows of a sorted table span only a sliver of the range.
    """
    if (count := min((_MOST_BANDED / cells) ** (1 / len(numbers)), _MOST_BANDS)) < _FEWEST_BANDS:
        return {}

    def contributions(columns: Cells) -> Contributions:
        found = Contributions()
        for at, name in enumerate(numbers):
            gap = columns[name] - centres[name]
            above, below = (columns.where((each > 0) & (each < MAGNITUDE), each, 0.0) for each in (gap, 0 - gap))
            found.maxima |= {f"above {at}": above, f"below {at}": below}
            found.sums |= {f"distance {at}": above + below, f"rows {at}": columns.where(columns.present(gap), 1.0, 0.0)}
        return found

    whole, widths = table.aggregate(Request([key], numbers, contributions)), {}
    for at, name in enumerate(numbers):
        extent = whole.maxima[f"above {at}"].max() + whole.maxima[f"below {at}"].max()
        distance = whole.sums[f"distance {at}"].sum() / max(whole.sums[f"rows {at}"].sum(), 1)
        widths[name] = float(min(extent, _BANDED_SPAN * distance) or 1) / count
    return widths


def _checked_aggregates(samples: ColumnSamples, roles: Roles, kind: Kind, request: Request) -> Aggregates:
    table = samples.table
    aggregates = table.aggregate(request)
    if unread := [name for name in request.numbers if is_violated(aggregates, name, NOT_A_NUMBER)]:
        marked = {name: with_markers(samples, name, request.numbers[name]) for name in unread}
        request = replace(request, numbers={**request.numbers, **marked}, ordered=True)
        if first_violation(aggregates := table.aggregate(request), kind):
            raise violation_error(table, request, roles, aggregates, kind)
    return aggregates


def _group_numbers(
    table: Table, plan: ScanPlan, aggregates: Aggregates, groups: Aggregates, totals: Aggregates
) -> Rows:
    """Each entry's place among the groups, or −1 for a total."""
    names = [*plan.labels, *plan.phases]
    codes = aggregates.codes_with_caption(names)
    one_each = np.empty(codes.max() + 1, dtype=np.intp)
    one_each[codes] = np.arange(len(codes))
    distinct = {name: tidy(aggregates.keys[name].iloc[one_each], table.origin) for name in names}

    def joint_codes(others: Aggregates, names: list[str]) -> list[Rows]:
        both = [pd.concat([others.keys[name], distinct[name]], ignore_index=True) for name in names]
        return np.split(key_codes(both), [len(others)])

    found, (of_totals, own) = joint_codes(groups, plan.labels)[1], joint_codes(totals, names)
    is_total = np.isin((own << 32) + aggregates.caption[one_each], (of_totals << 32) + totals.caption)
    return np.where(is_total | (found >= len(groups)), -1, found)[codes]


def _levels(
    samples: ColumnSamples, name: str, cells: pd.Series, rows: Array, *, strict: bool
) -> tuple[tuple[Rows, "pd.Index[str]"], list[Note]]:
    """Each entry's level, or −1 where it has none, and the labels in order of the levels that have `rows`."""
    codes, distinct = pd.factorize(cells)
    counts = np.bincount(codes + 1, rows, len(distinct) + 1)[1:].astype(np.float64)
    texts = as_text(tidy(pd.Series(distinct), samples.table.origin))
    variants = case_variants(texts)
    words = [each for each in variants if is_word(each[0])]
    if strict and (short := [each for each in variants if each not in words]):
        raise InputError(
            f"Column {name!r} has the levels {listing(short[0])}, which differ only in letter case. If they are one, "
            f"spell them alike; if not, give {command({'adjust_factor': name})} in place of --adjust."
        )
    texts = respelled(texts, words, counts).astype(str)
    labels = texts[(counts > 0) & ~texts.str.lower().isin(["", *samples.missing])].drop_duplicates()
    ordered = pd.Index(labels.iloc[label_order([labels])])
    notes = [Note("spellings_merged", column=name, spellings=each) for each in words[:1]]
    return (np.append(ordered.get_indexer(pd.Index(texts)), -1)[codes], ordered), notes


def _refuse_column_of_periods(mix: CaseMix) -> None:
    """Refuse an adjuster that is constant within each group's period, such as the day's weather."""
    rows = mix.rows
    fixed = {name: rows.codes[:, at] for at, name in enumerate(mix.levels)}
    for at, name in enumerate(mix.numeric):
        spread = 0.0 if rows.scatter is None else rows.scatter[:, at, at].sum()
        if len(rows.group) and spread <= 1e-10 * rows.weight.sum() * rows.numbers[:, at].var():
            fixed[name] = key_codes([pd.Series(rows.numbers[:, at].astype(np.float32))])
    for name, codes in fixed.items():
        if len(codes) and lies_within(rows.group, codes):
            raise InputError(
                f"Column {name!r} has one value for each group in each period, and --adjust compares only rows of the "
                f"same group and period. Give {command({'covariate': name})} in its place."
            )


def _over_complete_rows(groups: Aggregates, aggregates: Aggregates, group: Rows, complete: Mask) -> Aggregates:
    """The groups' aggregates over their complete rows alone. An empty entry for each keeps those that have none."""
    kept, none = aggregates.take(complete), np.zeros(len(groups))
    sums = {name: np.append(none, kept.sums[name]) for name in groups.sums if name in kept.sums and name != "rows"}
    mean = None if kept.mean is None else np.append(none, kept.mean)
    codes = np.append(np.arange(len(groups)), group[complete])
    total = Aggregates({}, sums, {"position": codes.astype(np.float64)}, {}, mean, 0 * codes).combined(codes)
    return replace(groups, sums=groups.sums | total.sums, mean=total.mean)


def _refuse_dominant_outlier(table: Table, key: str, name: str, notation: Notation, ends: Array) -> None:
    """Refuse a value, such as an age of 999, that is so far out that it alone would set the slope.

    `ends` are the column's minimum and maximum. Only a distant one costs a pass, which is grouped by `key`.
    """
    cells = table.sample(name)
    numbers = notation.read_all(cells.iloc[:: len(cells) // 20_000 + 1])
    if not np.isfinite(numbers).any():
        return
    low, middle, high = np.quantile(numbers[np.isfinite(numbers)], [0.25, 0.5, 0.75]).tolist()
    end = float(ends[np.abs(ends - middle).argmax()])
    if not abs(end - middle) > _OUTLIER_DISTANCE * (high - low) > 0:
        return

    def contributions(cells: Cells) -> Contributions:
        gap = (cells[name] - middle) / (end - middle)
        inside = (cells[name] >= float(ends[0])) & (cells[name] <= float(ends[1]))  # a total lies beyond the rows
        return Contributions(
            {"end": cells.where(cells[name] == end, 1.0, 0.0), "all": cells.where(inside, gap * gap, 0.0)}
        )

    sums = table.aggregate(Request([key], {name: notation}, contributions)).sums
    if sums["end"].sum() > _DOMINANT_SHARE * sums["all"].sum():
        raise InputError(
            f"Column {name!r} has the value {end:.10g}, so far from its median of {middle:.4g} that it alone would set "
            f"the slope. If it stands for no data, give --missing {end:.10g}; if it is real, adjust for a logarithm."
        )


# Numeric adjusters


@dataclass(frozen=True)
class _NumericAdjusters:
    """The numeric columns to adjust for. Either each row keeps its numbers, or the engine adds up their moments."""

    first: Request  # the pass that aggregated the groups
    names: list[str]
    averaged: bool
    centres: list[float]  # of those columns and then the value, about which moments lose few digits

    @classmethod
    def of(
        cls, table: Table, first: Request, numbers: Mapping[str, Notation], names: list[str], *, averaged: bool
    ) -> "_NumericAdjusters":
        """Take the centres from the table's sample. If `averaged`, the rows never leave the engine."""
        firsts = (
            numbers[name].read_all(table.sample(name).iloc[:SAMPLE_ROWS])
            for name in [*names, *[str(first.value)] * averaged]
        )
        usable = (values[np.abs(values) < MAGNITUDE] for values in firsts)
        return cls(first, names, averaged, [float(np.median(values)) if values.size else 0.0 for values in usable])

    def contributions(self, cells: Cells) -> Contributions:
        """The first pass's sums, over the rows that have every number, and the numbers or their moments."""
        plain, columns = self.first.contributions(cells), [cells[name] for name in self.names]
        contributions, complete = Contributions(value=plain.value), plain.sums["used"] > 0
        for name, column in zip(self.names, columns, strict=True):
            complete = complete & cells.present(column)
            contributions.sums[f"lacks {name}"] = cells.where(~cells.present(column), 1.0, 0.0)
            contributions.violations[Constraint((name,), NOT_A_NUMBER)] = (column > MAGNITUDE) | (column < -MAGNITUDE)
        contributions.sums |= {name: cells.where(complete, each, 0.0) for name, each in plain.sums.items()}
        numbers = {f"number {at}": cells.where(complete, column, self.centres[at]) for at, column in enumerate(columns)}
        contributions.minima.update(numbers.items())
        # Adding 0 makes a new expression, since a query needs a column for each aggregate.
        contributions.maxima = {name: each + 0 for name, each in numbers.items()}
        if not self.averaged:
            contributions.sums |= numbers
            return contributions
        assert plain.value is not None
        weight, pairs = contributions.sums["weight"], zip([*columns, plain.value], self.centres, strict=True)
        gaps = [cells.where(complete, column - centre, 0.0) for column, centre in pairs]
        contributions.sums |= {f"number {at}": weight * gap for at, gap in enumerate(gaps[:-1])}
        contributions.sums |= {f"product {i} {j}": weight * gaps[i] * gaps[j] for i, j in self._pairs}
        return contributions

    def rows(self, aggregates: Aggregates, roles: Roles, groups: int, group: Rows, codes: Rows) -> CaseRows:
        """The rows to fit, from the aggregates of those contributions and each entry's group and levels."""
        sums, width = aggregates.sums, len(self.names)
        numbers = np.array([sums[f"number {at}"] for at in range(width)]).reshape(width, len(aggregates)).T
        rows = sums["weight"] if roles.frequency else sums["used"] + sums.get("df", 0.0)
        if roles.value and roles.expected:
            offset = logit(np.clip(sums["expected"], _MIN_PROBABILITY, 1 - _MIN_PROBABILITY))
            return CaseRows(groups, group, sums["events"], sums["used"], rows, numbers, codes, offset=offset)
        if aggregates.mean is None:
            count, size = (sums[role] for role in COUNT_ROLES if role in sums)
            return CaseRows(groups, group, count / size, size, rows, numbers, codes)
        entries = CaseRows(groups, group, aggregates.mean, sums["weight"], rows, numbers, codes)
        if "squares" not in sums:
            return entries
        scatter = np.zeros((len(aggregates), width + 1, width + 1))
        scatter[:, -1, -1] = sums["squares"]
        if self.averaged:
            shifts = np.column_stack([numbers / entries.weight[:, None], aggregates.mean - self.centres[-1]])
            for i, j in self._pairs:
                about_means = sums[f"product {i} {j}"] - entries.weight * shifts[:, i] * shifts[:, j]
                scatter[:, i, j] = scatter[:, j, i] = about_means
            numbers = shifts[:, :-1] + self.centres[:-1]
        return replace(entries, numbers=numbers, scatter=scatter)

    @property
    def _pairs(self) -> list[tuple[int, int]]:
        """The pairs whose cross-products are needed. The value's own squares are among the aggregates already."""
        return list(combinations_with_replacement(range(len(self.names) + 1), 2))[:-1]
