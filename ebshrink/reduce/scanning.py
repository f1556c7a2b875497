"""The pass over the rows, and what has to be settled before any rule can be held against them."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np

from ebshrink.errors import InputError
from ebshrink.io.header import SEARCHED_ROWS, second_headers
from ebshrink.notes import Note
from ebshrink.numerics.types import Mask
from ebshrink.reduce.checks import is_broken
from ebshrink.reduce.ends import suits_ends, tally_by_ends
from ebshrink.reduce.layout import Layout
from ebshrink.reduce.notes import on_totals
from ebshrink.reduce.profiles import Profiles
from ebshrink.reduce.roles import ERRORS
from ebshrink.reduce.rules import NOT_A_NUMBER, NOT_AN_OUTCOME
from ebshrink.reduce.totals import find_totals
from ebshrink.tables.captions import contains
from ebshrink.tables.labels import case_twins, cell_text, is_word, respelled, tidy
from ebshrink.tables.notation import TOP_CODE, UNREADABLE, Notation, fits, holds_numbers
from ebshrink.tables.table import Request, Table, Terms
from ebshrink.tables.tally import Rule, Tally


class Scan(NamedTuple):
    """What a pass found."""

    request: Request  # with every marker of no data that the table has
    entries: Tally  # without those left out
    left_out: Tally  # totals, top codes, second headers, and lines that hold neither a label nor data
    notes: list[Note]


def scan(profiles: Profiles, layout: Layout, request: Request, row: str = "row") -> Scan:
    """Tally the table, with its labels tidied and its totals set aside. `row` is what notes call one."""
    if suits_ends(profiles.table, layout, request):
        found = _scan(profiles, layout, request, row, partial(tally_by_ends, profiles.table))
        if is_broken(found.entries, request.value, NOT_AN_OUTCOME):  # or else only the rows can tell
            return found
    return _scan(profiles, layout, request, row, profiles.table.tally)


def _scan(profiles: Profiles, layout: Layout, request: Request, row: str, run: Callable[[Request], Tally]) -> Scan:
    table, tally = profiles.table, run(request)
    unread = {name: notation for name, notation in request.numbers.items() if is_broken(tally, name, NOT_A_NUMBER)}
    marked = {
        name: with_markers(profiles, name, way, observed=layout.is_observed(name)) for name, way in unread.items()
    }
    headers = _second_headers(table) if unread else 0
    if marked != unread or headers:
        request = replace(request, numbers={**request.numbers, **marked}, ordered=request.ordered or headers > 0)
        tally = run(request)
    tally = replace(tally, keys={name: tidy(key, table.origin) for name, key in tally.keys.items()})
    tally, notes = _with_one_spelling(tally, layout)
    if (table.origin.typed_by_hand or notes) and not layout.each_row:
        tally = tally.merged()
    totals, doubtful = find_totals(tally, layout)
    rulers = _rulers(tally, layout) & ~totals & table.origin.typed_by_hand  # a frame keeps a row for each of its own
    described = tally.sums["rows"].cumsum() <= headers
    if described.any():
        notes.append(Note("second_header", place="row 1", rows=headers))
    censored, on_censored = _top_coded(table, layout, request, tally, described)
    left_out = totals | rulers | censored | described
    if left_out.all():
        raise InputError(f"The table has no data rows{', only totals' if totals.any() else ''}.")
    notes += [*on_totals(layout, tally.take(totals), tally.take(doubtful), row), *on_censored]
    if rulers.any():
        notes.append(Note("empty_rows", rows=int(tally.sums["rows"][rulers].sum())))
    return Scan(request, tally.take(~left_out) if left_out.any() else tally, tally.take(left_out), notes)


def _with_one_spelling(tally: Tally, layout: Layout) -> tuple[Tally, list[Note]]:
    """An arm or a level is the same in capitals. So is an arm's short code, unless a test has it in both forms."""
    roles, notes = layout.roles, []
    for name in (*roles.columns("arm"), *layout.factors):
        labels, twins = tally.keys[name], []
        for each in case_twins(labels):
            tests = tally.codes([x for x in roles.label_columns if x != name])
            found = [tests[labels.isin([text]).to_numpy()] for text in each]
            apart = len(np.unique(np.concatenate(found))) == sum(len(np.unique(codes)) for codes in found)
            if is_word(each[0]) or (name == roles.arm and apart):
                twins.append(each)
        if twins and name not in (*roles.group, *roles.within, *roles.by):
            tally = replace(tally, keys=tally.keys | {name: respelled(labels, twins, tally.sums["rows"])})
            notes.append(Note("spellings_merged", column=name, spellings=twins[0]))
    return tally, notes


def _second_headers(table: Table) -> int:
    """A frame keeps these from the file that it was read from. Our own readers have passed over them already."""
    first = [table.sample(name).head(SEARCHED_ROWS).astype(object) for name in table.columns]
    return second_headers([*zip(*(cells.where(cells.notna(), "") for cells in first), strict=True)])


def _top_coded(table: Table, layout: Layout, request: Request, tally: Tally, headers: Mask) -> tuple[Mask, list[Note]]:
    """The estimates that are known only to lie beyond a limit. Read as missing, they would be given the mean."""
    name = str(request.value)
    if layout.roles.columns(*ERRORS) and is_broken(tally, name, NOT_A_NUMBER):
        cells = _unreadable_cells(table, name, request.numbers[name])
        cells = [cell for cell in cells if cell not in table.sample(name).head(int(headers.sum())).tolist()]
        if all(isinstance(cell, str) and fits(TOP_CODE, cell) for cell in cells):
            coded = (tally.least[Rule((name,), NOT_A_NUMBER)] < np.inf) & (tally.sums["rows"] == 1) & ~headers
            if cells and not coded.all():
                labels = [cell_text(cell) for key in layout.labels[-1:] for cell in tally.keys[key][coded].dropna()]
                return coded, [Note("top_codes", rows=int(coded.sum()), labels=labels, codes=sorted(map(str, cells)))]
    return np.zeros(len(tally), dtype=bool), []


def _unreadable_cells(table: Table, name: str, notation: Notation) -> list[object]:
    unreadable = Request([name], {name: notation}, lambda cells: Terms(only=cells[name] == UNREADABLE))
    return list(table.tally(unreadable).keys[name].tolist())


def _rulers(tally: Tally, layout: Layout) -> Mask:
    """The entries with neither a label nor data, such as a line of dashes under the header."""
    rulers: Mask = (tally.sums["used"] == 0) & bool(layout.roles.group or layout.own_labels)
    for name in layout.labels:
        labels = tally.keys[name][rulers]
        rulers[np.flatnonzero(rulers)] = labels.isna().to_numpy() | contains(labels, "^[-–— ]+$")
    return rulers


def with_markers(profiles: Profiles, name: str, notation: Notation, *, observed: bool = False) -> Notation:
    """The notation with the markers that the sample did not show. It costs a pass, so it is for unreadable cells."""
    column = profiles[name]
    if holds_numbers(column.sample) or (column.worded and column.texts):
        return notation
    cells = _unreadable_cells(profiles.table, name, notation)
    markers = {str(cell) for cell in cells if column.is_marker(cell, observed=observed)}
    return replace(notation, markers=notation.markers | markers)
