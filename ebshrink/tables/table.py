"""What the reduction asks of a table, whichever engine holds it."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Protocol

import pandas as pd

from ebshrink.notes import Note
from ebshrink.tables.notation import Notation
from ebshrink.tables.tally import Rule, Tally

SAMPLE_ROWS = 2_000
TIME_OF_DAY = "[ T][0-9]{1,2}:[0-9]{2}.*"

Column = Any  # a numpy array or a narwhals expression: the terms use only what both can do


@dataclass(frozen=True)
class Origin:
    """Where a table came from, as far as that bears on reading it."""

    typed_by_hand: bool = False  # text or a workbook, whose labels may have stray spaces
    guarded: bool = False  # delimited text, where an apostrophe may guard a formula
    decimal: str | None = "."  # the mark to assume when no cell shows it
    index: tuple[str, ...] = ()  # the columns that are a frame's index
    notes: tuple[Note, ...] = ()


class Cells(Protocol):
    """A table's number columns. A comparison with a missing number is never true."""

    def __getitem__(self, name: str) -> Column: ...

    def present(self, numbers: Column) -> Column: ...

    def where(self, condition: Column, then: Column, otherwise: float) -> Column: ...


@dataclass
class Terms:
    """What each row adds to its group's tally. No term but `observed` is ever missing."""

    sums: dict[str, Column] = field(default_factory=dict)
    least: dict[str | Rule, Column] = field(default_factory=dict)
    most: dict[str, Column] = field(default_factory=dict)
    value: Column | None = None  # to average, and to square about that average, by sums["weight"]
    observed: Column | None = None  # if that weight only counts them: the values, missing where there is none
    broken: dict[Rule, Column] = field(default_factory=dict)
    only: Column | None = None  # the rows to tally, if not all


@dataclass(frozen=True)
class Request:
    """One pass over a table."""

    keys: Sequence[str]
    numbers: Mapping[str, Notation]
    terms: Callable[[Cells], Terms]
    each_row: bool = False  # every row is its own group, whatever its keys
    strata: Sequence[str] = ()  # the keys within which squares will be pooled
    value: str | None = None  # the column behind `Terms.value`
    ordered: bool = False  # whether row positions are needed, which costs some engines their parallelism
    captions: Mapping[str, frozenset[str]] = field(default_factory=dict)  # columns, and how each may say "total"
    heading: str | None = None  # the one of those in which a row may also declare itself a total
    # The keys that are timestamps, to be taken by their day; for a Unix time, how many of its ticks make one.
    days: Mapping[str, float | None] = field(default_factory=dict)
    among: Mapping[str, list[str]] = field(default_factory=dict)  # keys, and the only labels of each that count
    most_rows: int | None = None  # with `each_row`, how many to take from the top


class Table(Protocol):
    columns: list[str]
    origin: Origin

    def sample(self, name: str) -> pd.Series:
        """A column's first cells, or all of them."""

    def tally(self, request: Request) -> Tally: ...

    def row(self, position: int) -> tuple[str, Mapping[str, object]]:
        """Where a row is, in the user's terms ("line 3"), and its cells."""

    def stacked(self, names: Sequence[str], caption: str | None, columns: list[str]) -> "Table":
        """These columns one after another. The new `columns` hold any caption, the column's name and its cell."""

    def frame(self) -> pd.DataFrame:
        """Every row, as it was given."""
