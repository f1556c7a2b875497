"""A quicker pass over plain measurements, in which each group's lowest and highest stand for its rows in every rule.

An engine would otherwise update a total for each rule at each row. The ends show any row that is too large or no
number, and can hide only a fraction among outcomes of 0 and 1.
"""

from dataclasses import replace

import numpy as np

from ebshrink.reduce.layout import Layout
from ebshrink.reduce.roles import MEASURES
from ebshrink.tables.memory import Arrays, MemoryTable
from ebshrink.tables.table import SAMPLE_ROWS, Request, Table
from ebshrink.tables.tally import Tally


def suits_ends(table: Table, layout: Layout, request: Request) -> bool:
    """Whether an engine reads only the value, no row has to be located, and the first rows are not outcomes."""
    value, numbers = request.value, [*layout.roles.columns(*MEASURES), *layout.constants]
    if isinstance(table, MemoryTable) or request.ordered or value is None or numbers != [value]:
        return False
    first = request.numbers[value].read_all(table.sample(value).iloc[:SAMPLE_ROWS])
    return bool((np.isfinite(first) & (first != 0) & (first != 1)).any())


def tally_by_ends(table: Table, request: Request) -> Tally:
    """The tally, with a position of 0 for each rule that a group's ends break."""
    tally = table.tally(replace(request, terms=lambda cells: replace(request.terms(cells), broken={})))
    ends = (np.where(tally.sums["used"] > 0, end["value"], np.nan) for end in (tally.least, tally.most))
    low, high = (request.terms(Arrays(len(tally), {str(request.value): end})).broken for end in ends)
    return replace(tally, least=tally.least | {rule: np.where(low[rule] | high[rule], 0.0, np.inf) for rule in low})
