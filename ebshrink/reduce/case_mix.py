"""A second pass over a table, for the columns that vary by row and whose effect is to be taken out."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from math import prod

import numpy as np
import pandas as pd

from ebshrink.errors import InputError
from ebshrink.latent.rows import CaseRows
from ebshrink.likelihoods.groups import Groups
from ebshrink.notes import Note
from ebshrink.numerics.codes import lies_within
from ebshrink.numerics.types import Array, Mask, Rows
from ebshrink.reduce import checks
from ebshrink.reduce.case_mix_outliers import refuse_far_value
from ebshrink.reduce.case_mix_terms import Adjusters
from ebshrink.reduce.hints import command
from ebshrink.reduce.layout import Layout
from ebshrink.reduce.profiles import Profiles
from ebshrink.reduce.roles import Kind, Roles
from ebshrink.reduce.rules import NOT_A_NUMBER
from ebshrink.reduce.scanning import with_markers
from ebshrink.tables.labels import as_text, case_twins, is_word, label_order, respelled, tidy
from ebshrink.tables.memory import MemoryTable
from ebshrink.tables.names import listing
from ebshrink.tables.table import Request, Table
from ebshrink.tables.tally import Tally, key_codes
from ebshrink.terms.adjusters import FEW_LEVELS
from ebshrink.terms.slope import as_points

MOST_ROWS = 20_000_000  # that are brought into memory
_MEASURED, _COUNTED = ("rows", "summaries"), ("binary", "proportions", "rates", "ratios")


@dataclass(frozen=True)
class CaseMix:
    """The rows behind a table's groups, which are still to be adjusted."""

    rows: CaseRows
    numeric: tuple[str, ...]  # the names of `rows.numbers`
    levels: Mapping[str, "pd.Index[str]"]  # for each column of `rows.codes`, the label of each code

    def __getitem__(self, groups: Rows) -> "CaseMix":
        return replace(self, rows=self.rows.of_groups(groups))


@dataclass(frozen=True)
class Adjusted:
    """What goes with groups' statistics once they are those at the whole table's mix of rows."""

    plain: Groups
    plain_se: Array
    expected: Array  # what a typical group would score on each group's rows
    mix: Array | None  # groups × columns: what their rows are like, where that is to inform their targets

    def __getitem__(self, groups: Rows) -> "Adjusted":
        mix = None if self.mix is None else self.mix[groups]
        return Adjusted(self.plain[groups], self.plain_se[groups], self.expected[groups], mix)


def needs_rows(roles: Roles) -> bool:
    """Whether there are columns to adjust for, a slope, or a risk model of the user's own."""
    return bool(roles.columns("slope", "adjust", "adjust_factor") or (roles.value and roles.expected and roles.group))


def read_case_mix(
    profiles: Profiles, layout: Layout, kind: Kind, first: Request, groups: Tally, totals: Tally, *, stored: bool
) -> tuple[CaseMix, Tally, list[Note]]:
    """The rows of the `groups` that the `first` pass found, and their tally without any rows that lack an adjuster.

    `totals` are the entries that the first pass left out. Rows for a `stored` model need not show any effect.
    """
    table, roles, factors = profiles.table, layout.roles, layout.row_factors
    _refuse_unadjustable(roles, kind)
    _refuse_too_many_rows(table, kind, groups, factors)
    numeric = [name for name in roles.columns("slope", "adjust") if name not in factors]
    numbers = {**first.numbers, **{name: profiles.notation(name) for name in numeric}}
    averaged = kind in _MEASURED and (roles.slope is not None or not isinstance(table, MemoryTable))
    adjusters = Adjusters.of(table, first, numbers, numeric, averaged=averaged)
    keys = [*roles.label_columns, *layout.phases, *factors]
    request = replace(first, keys=keys, numbers=numbers, terms=adjusters.terms, each_row=not averaged, ordered=False)
    tally = _checked_tally(profiles, roles, kind, request)

    group = _group_numbers(table, layout, tally, groups, totals)
    for at, name in enumerate(numeric):
        lowest, highest = (ends[f"number {at}"][group >= 0] for ends in (tally.least, tally.most))
        refuse_far_value(table, roles.group[0], name, numbers[name], np.array([lowest.min(), highest.max()]))
    levels, notes = {}, []
    for name in factors:
        cells, strict = tally.keys[name], name in roles.adjust and not stored
        levels[name], on_levels = _levels(profiles, name, cells, tally.sums["rows"] * (group >= 0), strict=strict)
        notes += on_levels
    codes = np.array([codes for codes, _ in levels.values()], dtype=np.intp).reshape(len(factors), len(tally)).T
    complete = (group >= 0) & (codes >= 0).all(axis=1)
    rows = adjusters.rows(tally, roles, len(groups), group, codes)
    usable = complete & (rows.weight > 0)
    rows = rows if usable.all() else rows[usable]
    mix = CaseMix(rows if roles.slope is None else as_points(rows), tuple(numeric), {x: levels[x][1] for x in factors})
    if roles.time and not stored:
        _refuse_column_of_periods(mix)
    notes += [
        Note("numbers_taken_for_labels", column=x)
        for x in roles.adjust
        if x in factors and not profiles.is_categorical(x)
    ]
    used, kept = groups.sums["used"].sum(), tally.sums["used"][complete].sum()
    if kept == used:
        return mix, groups, notes
    empty = [name for name in numeric if tally.sums[f"lacks {name}"][group >= 0].any()]
    empty += [name for name in factors if (levels[name][0][group >= 0] < 0).any()]
    if not kept:
        raise InputError(f"Every row lacks a value in {' or '.join(map(repr, empty))}, so none can be adjusted.")
    notes.append(Note("rows_lack_adjusters", rows=round(used - kept), columns=empty))
    return mix, _retallied(groups, tally, group, complete), notes


def _refuse_unadjustable(roles: Roles, kind: Kind) -> None:
    if not roles.group:
        raise InputError("--adjust compares the rows within each group, so it needs --group.")
    if kind not in _MEASURED + _COUNTED:
        raise InputError(
            "--adjust needs the rows behind each group: measurements, outcomes of 0 or 1, or counts. For a column "
            "that describes a whole group, give --covariate."
        )


def _refuse_too_many_rows(table: Table, kind: Kind, groups: Tally, factors: list[str]) -> None:
    rows = groups.sums["rows"].sum()
    if rows <= MOST_ROWS:
        return
    levels = [table.sample(name).nunique() for name in factors]
    if kind in _COUNTED or (max(levels, default=0) > FEW_LEVELS and len(groups) * prod(levels) > MOST_ROWS):
        raise InputError(
            f"The table has {rows:,.0f} rows. Counts, outcomes of 0 or 1 and columns with many levels are adjusted in "
            f"memory, for at most {MOST_ROWS:,} rows; add up the rows that are alike, or fit a part of the table."
        )


def _checked_tally(profiles: Profiles, roles: Roles, kind: Kind, request: Request) -> Tally:
    table = profiles.table
    tally = table.tally(request)
    if unread := [name for name in request.numbers if checks.is_broken(tally, name, NOT_A_NUMBER)]:
        marked = {name: with_markers(profiles, name, request.numbers[name]) for name in unread}
        request = replace(request, numbers={**request.numbers, **marked}, ordered=True)
        if checks.first_breach(tally := table.tally(request), kind):
            raise checks.breach_error(table, request, roles, tally, kind)
    return tally


def _group_numbers(table: Table, layout: Layout, tally: Tally, groups: Tally, totals: Tally) -> Rows:
    """Each entry's place among the groups, or −1 for a total."""
    names = [*layout.labels, *layout.phases]
    codes = key_codes([*(tally.keys[x] for x in names), *([pd.Series(tally.caption)] if tally.caption.any() else [])])
    one_each = np.empty(codes.max() + 1, dtype=np.intp)
    one_each[codes] = np.arange(len(codes))
    distinct = {name: tidy(tally.keys[name].iloc[one_each], table.origin) for name in names}

    def joint_codes(others: Tally, names: list[str]) -> list[Rows]:
        both = [pd.concat([others.keys[name], distinct[name]], ignore_index=True) for name in names]
        return np.split(key_codes(both), [len(others)])

    found, (of_totals, own) = joint_codes(groups, layout.labels)[1], joint_codes(totals, names)
    is_total = np.isin((own << 32) + tally.caption[one_each], (of_totals << 32) + totals.caption)
    return np.where(is_total | (found >= len(groups)), -1, found)[codes]


def _levels(
    profiles: Profiles, name: str, cells: pd.Series, rows: Array, *, strict: bool
) -> tuple[tuple[Rows, "pd.Index[str]"], list[Note]]:
    """Each entry's level, or −1 where it has none, and the labels in order of the levels that have `rows`."""
    codes, distinct = pd.factorize(cells)
    counts = np.bincount(codes + 1, rows, len(distinct) + 1)[1:].astype(np.float64)
    texts = as_text(tidy(pd.Series(distinct), profiles.table.origin))
    twins = case_twins(texts)
    words = [each for each in twins if is_word(each[0])]
    if strict and (short := [each for each in twins if each not in words]):
        raise InputError(
            f"Column {name!r} has the levels {listing(short[0])}, which differ only in letter case. If they are one, "
            f"spell them alike; if not, give {command({'adjust_factor': name})} in place of --adjust."
        )
    texts = respelled(texts, words, counts).astype(str)
    labels = texts[(counts > 0) & ~texts.str.lower().isin(["", *profiles.missing])].drop_duplicates()
    ordered = pd.Index(labels.iloc[label_order([labels])])
    notes = [Note("spellings_merged", column=name, spellings=each) for each in words[:1]]
    return (np.append(ordered.get_indexer(pd.Index(texts)), -1)[codes], ordered), notes


def _refuse_column_of_periods(mix: CaseMix) -> None:
    """With `time`, rows are compared within each group's period, where a column such as the day's weather is fixed."""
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


def _retallied(groups: Tally, tally: Tally, group: Rows, complete: Mask) -> Tally:
    """The groups' sums over their complete rows alone. Each group leads with an empty entry, so that it is kept."""
    kept, none = tally.take(complete), np.zeros(len(groups))
    sums = {name: np.append(none, kept.sums[name]) for name in groups.sums if name in kept.sums and name != "rows"}
    mean = None if kept.mean is None else np.append(none, kept.mean)
    codes = np.append(np.arange(len(groups)), group[complete])
    total = Tally({}, sums, {"position": codes.astype(np.float64)}, {}, mean, 0 * codes).combined(codes)
    return replace(groups, sums=groups.sums | total.sums, mean=total.mean)
