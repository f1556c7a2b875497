"""The pass over the rows, and what has to be settled before any rule can be held against them."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np

from ebshrink.errors import InputError
from ebshrink.notes import Note
from ebshrink.numerics.types import Mask
from ebshrink.reduce.checks import is_broken
from ebshrink.reduce.ends import suits_ends, tally_by_ends
from ebshrink.reduce.layout import Layout
from ebshrink.reduce.notes import on_totals
from ebshrink.reduce.profiles import Profiles
from ebshrink.reduce.rules import NOT_A_NUMBER, NOT_AN_OUTCOME
from ebshrink.reduce.totals import find_totals
from ebshrink.tables.captions import contains
from ebshrink.tables.labels import tidy
from ebshrink.tables.notation import UNREADABLE, Notation, holds_numbers
from ebshrink.tables.table import Request, Terms
from ebshrink.tables.tally import Tally


class Scan(NamedTuple):
    """What a pass found."""

    request: Request  # with every marker of no data that the table has
    entries: Tally  # without those left out
    left_out: Tally  # totals, and lines that hold neither a label nor data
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
    if marked != unread:
        request = replace(request, numbers={**request.numbers, **marked})
        tally = run(request)
    tally = replace(tally, keys={name: tidy(key, table.origin) for name, key in tally.keys.items()})
    if table.origin.typed_by_hand and not layout.each_row:
        tally = tally.merged()
    totals, doubtful = find_totals(tally, layout)
    rulers = _rulers(tally, layout) & ~totals & table.origin.typed_by_hand  # a frame keeps a row for each of its own
    left_out = totals | rulers
    if left_out.all():
        raise InputError(f"The table has no data rows{', only totals' if totals.any() else ''}.")
    notes = list(on_totals(layout, tally.take(totals), tally.take(doubtful), row))
    if rulers.any():
        notes.append(Note("empty_rows", rows=int(tally.sums["rows"][rulers].sum())))
    return Scan(request, tally.take(~left_out) if left_out.any() else tally, tally.take(left_out), notes)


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
    unreadable = Request([name], {name: notation}, lambda cells: Terms(only=cells[name] == UNREADABLE))
    cells = profiles.table.tally(unreadable).keys[name].tolist()
    markers = {cell for cell in cells if column.is_marker(cell, observed=observed)}
    return replace(notation, markers=notation.markers | markers)
