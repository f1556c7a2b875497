"""What a sample of each column shows: whether it holds numbers, dates or labels, and how they are written."""

import math
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import compress

import numpy as np
import pandas as pd

from ebshrink.numerics.types import Array
from ebshrink.reduce.headers import is_identifier
from ebshrink.tables.aggregates import Contributions, Request
from ebshrink.tables.labels import cell_text
from ebshrink.tables.notation import (
    AMBIGUOUS,
    MARKER,
    MISSING,
    NO,
    UNREADABLE,
    WITHHELD,
    YES,
    Notation,
    decimal_marks,
    fits,
    holds_numbers,
    is_number,
)
from ebshrink.tables.table import SAMPLE_ROWS, Table

TIME_OF_DAY = "[ T][0-9]{1,2}:[0-9]{2}.*"
_YEAR, _DAY, _MONTH_NAME = "(?:19|20)[0-9]{2}", "[0-9]{1,2}", "[^0-9 .,/-]{3,10}"
_DATE_FORMS = (
    f"(?:FY ?)?{_YEAR}(?:[-/. ]?[QWM]?{_DAY}){{0,2}}",  # 2024-03-01, 2024Q1
    f"{_DAY}[-/.]{_DAY}[-/.][0-9]{{2,4}}",  # 01.03.2024
    f"{_DAY}[ .-]*{_MONTH_NAME}[ .-]*[0-9]{{2,4}}",  # 1 Mar 2024
    f"{_MONTH_NAME}[ .,-]+{_DAY},? {_YEAR}",  # March 1, 2024
    f"(?:(?i:jan|feb|m[aä]r|apr|ma[iy]|ju[nl]|aug|sep|o[ck]t|nov|de[cz])[a-z]*[ .,-]+|Q?{_DAY}[-/. ]){_YEAR}",  # 3/2024
)
_DATE = f" *(?:[A-Za-z]+, )?(?:{'|'.join(_DATE_FORMS)}),?(?:{TIME_OF_DAY})? *"
_DATE_AS_NUMBER = f"{_YEAR}(?:(?:0[1-9]|1[0-2])(?:[0-3][0-9])?)?"
# Even steps could fall in with a table's own cycle of rows; steps of the golden ratio cannot.
_SPREAD = np.arange(2 * SAMPLE_ROWS) * (5**0.5 - 1) / 2 % 1
_FEW_LEVELS = 20
_UNIX_DAYS = (14_610, 25_567)  # 2010 to 2040
_LONGEST_LABELS = 200  # characters, on average


def is_date(text: str) -> bool:
    """Whether it is a year, a quarter, a month, a week, a day or a timestamp. Which one is not settled here."""
    return fits(_DATE_AS_NUMBER if is_number(text) else _DATE, text)


@dataclass(frozen=True)
class ColumnSample:
    """What one column appears to hold, judged from a few thousand of its cells."""

    series: pd.Series
    missing: frozenset[str] = frozenset()  # the user's own markers, in lower case

    def is_marker(self, cell: object, *, observed: bool = False) -> bool:
        """Whether a cell stands in for a number. `observed` columns hold observations, not summaries."""
        if not isinstance(cell, str):
            return False
        text = cell.strip()
        return text.lower() in self.missing or fits(WITHHELD if observed else MARKER, text)

    @cached_property
    def _thinned(self) -> pd.Series:
        size = len(self.series)
        return self.series.iloc[np.unique((_SPREAD * size).astype(np.intp))] if size > len(_SPREAD) else self.series

    @cached_property
    def cells(self) -> Counter[object]:
        """The cells that are not empty, from all along the sample."""
        present = compress(self._thinned.tolist(), ~self._thinned.array.isna())
        counts = Counter(cell if cell.__hash__ else str(cell) for cell in present)
        return Counter({cell: n for cell, n in counts.items() if not (isinstance(cell, str) and fits(MISSING, cell))})

    @cached_property
    def _unmarked(self) -> Counter[object]:
        return Counter({cell: n for cell, n in self.cells.items() if not self.is_marker(cell)})

    @cached_property
    def texts(self) -> list[str]:
        """The distinct cells that are text, but not markers."""
        return [] if holds_numbers(self.series) else [cell for cell in self._unmarked if isinstance(cell, str)]

    @cached_property
    def numeric(self) -> bool:
        """Whether most cells are numbers. A word among them is then a mistake, and not a label."""
        if holds_numbers(self.series):
            return True
        return 2 * sum(n for cell, n in self._unmarked.items() if is_number(cell)) > self._unmarked.total()

    @property
    def has_numbers(self) -> bool:
        return any(map(is_number, self.cells))

    @cached_property
    def outcomes(self) -> bool:
        """Whether most distinct cells are words for yes and no. A column of F and M is not."""
        if self.numeric:
            return False
        words = [cell for cell in self.cells if cell in self._unmarked or str(cell).lower() in ("s", "c", "x")]
        return 2 * sum(fits(f"{YES}|{NO}", cell) for cell in self.texts) > len(words)

    @cached_property
    def textual(self) -> bool:
        """Whether it holds words or dates that could be labels: not numbers, outcomes, lists or prose."""
        if self.numeric or self.outcomes or not self.cells or self.nested:
            return False
        return sum(map(len, self.texts)) <= _LONGEST_LABELS * len(self.texts)

    @cached_property
    def nested(self) -> bool:
        """Whether it holds lists or records."""
        cells = self.series.iloc[:SAMPLE_ROWS] if self.series.dtype == object else ()
        return not all(pd.api.types.is_hashable(cell) or isinstance(cell, bytearray) for cell in cells)

    @property
    def repeats(self) -> bool:
        """Whether its values come twice or more, on average."""
        return 2 * len(self.cells) <= self.cells.total()

    @property
    def complete(self) -> bool:
        """Whether no cell is empty."""
        return self.cells.total() == len(self._thinned)

    @cached_property
    def dates(self) -> bool:
        """Whether it holds dates, timestamps or years, by its cells alone. A few may be words, such as "Total"."""
        dates = sum(n for cell, n in self.cells.items() if is_date(cell_text(cell)))
        return dates > 0.8 * self.cells.total() or self.ticks_per_hour is not None

    @cached_property
    def ticks_per_hour(self) -> float | None:
        """If it holds Unix times, the seconds, milliseconds, microseconds or nanoseconds in an hour."""
        numbers = np.array([Notation().read(cell) for cell in self.cells] if self.numeric else [])
        for ticks in (86_400 * 1000.0**power for power in range(4)):
            if len(numbers) and ((numbers > _UNIX_DAYS[0] * ticks) & (numbers < _UNIX_DAYS[1] * ticks)).all():
                return ticks / 24 if np.ptp(numbers) < 1000 * ticks else None  # identifiers would lie all over
        return None

    @cached_property
    def timestamps(self) -> bool:
        """Whether it holds dates with times that are not whole hours."""
        minutes = (fits("[^:]*:(?:00:)?0?[1-9].*", cell_text(cell)) for cell in self.cells)
        return self.dates and (self.ticks_per_hour is not None or any(minutes))

    @cached_property
    def is_discrete(self) -> bool:
        """Whether it could sort rows into kinds: it holds dates, or values that repeat and are not measurements."""
        if self.nested or not self.cells:
            return False
        measured = len(self.cells) > _FEW_LEVELS and any(0 < Notation().read(cell) % 1 < 1 for cell in self.cells)
        return self.dates or (self.repeats and not measured)

    @cached_property
    def percent(self) -> bool:
        return 2 * sum("%" in cell for cell in self.texts) > sum(not fits(" *0[.,]?0* *", cell) for cell in self.texts)

    @cached_property
    def decimal(self) -> str | None:
        marks = decimal_marks(self.texts)
        return marks.most_common(1)[0][0] if marks else None

    @cached_property
    def decimal_if_whole(self) -> str | None:
        """The decimal mark if the column holds counts, where the mark in 1.017 can only separate thousands."""
        grouped = [cell for cell in self.texts if fits(AMBIGUOUS, cell) and "000" not in cell]
        return None if not grouped else "," if "." in grouped[0] else "."


class ColumnSamples(dict[str, ColumnSample]):
    """The samples of a table's columns, each taken when first needed."""

    def __init__(self, table: Table, decimal: str | None, missing: Iterable[object] = ()) -> None:
        self.table, self.stated_decimal = table, decimal
        self.missing = frozenset(str(text).strip().lower() for text in missing)

    def __missing__(self, name: str) -> ColumnSample:
        return self.setdefault(name, ColumnSample(self.table.sample(name), self.missing))

    @cached_property
    def _shared_decimal(self) -> str | None:
        marks = {self[name].decimal for name in self.table.columns if self[name].numeric} - {None}
        return marks.pop() if len(marks) == 1 else None

    def notation(self, name: str, *, whole: bool = False, observed: bool = False) -> Notation:
        """How a column writes its numbers, with the markers that its sample shows. `whole` columns hold counts."""
        column, notation = self[name], Notation()
        if not holds_numbers(column.series):
            decimal = self.stated_decimal or column.decimal or self._shared_decimal or self.table.origin.decimal
            decimal = decimal or (column.decimal_if_whole if whole else None)
            notation = Notation(decimal or ".", decimal is not None, column.percent, column.outcomes)
            marked = (str(cell) for cell in column.cells if column.is_marker(cell, observed=observed))
            notation = replace(notation, markers=frozenset(x for x in marked if notation.read(x) == UNREADABLE))
        sentinels = map(Notation(notation.decimal, percent=notation.percent).read, sorted(self.missing))
        return replace(notation, sentinels=tuple(filter(math.isfinite, sentinels)))

    def first_numbers(self, name: str, *, whole: bool = False) -> Array:
        """A column's first cells, as numbers."""
        return self.notation(name, whole=whole).read_all(self[name].series.head(SAMPLE_ROWS))

    def identifies(self, name: str) -> bool:
        """Whether a column is an identifier, by its name or because its digits have leading zeros."""
        return is_identifier(name) or (self[name].numeric and any(fits("0[0-9]{2,}", x) for x in self[name].texts))

    def is_categorical(self, name: str) -> bool:
        """Whether a covariate is text. Digits count as text where they are evidently codes."""
        column = self[name]
        if pd.api.types.infer_dtype(column.series) in ("boolean", "categorical"):
            return True
        if not column.numeric:
            return bool(column.cells)
        digits = bool(column.texts) and all(cell.isdigit() for cell in column.texts)
        return digits and (not self.table.origin.typed_by_hand or any(fits("0[0-9]+", cell) for cell in column.texts))


def typical_values(samples: ColumnSamples, numbers: Mapping[str, Notation], names: Sequence[str]) -> dict[str, float]:
    return {name: numbers[name].typical(samples.table.sample(name).iloc[:SAMPLE_ROWS]) for name in names}


def with_markers(samples: ColumnSamples, name: str, notation: Notation, *, observed: bool = False) -> Notation:
    """The notation with any markers of missing data that the sample did not show. Finding them costs a pass."""
    column = samples[name]
    if holds_numbers(column.series) or (column.textual and column.texts):
        return notation
    cells = unreadable_cells(samples.table, name, notation)
    markers = {str(cell) for cell in cells if column.is_marker(cell, observed=observed)}
    return replace(notation, markers=notation.markers | markers)


def unreadable_cells(table: Table, name: str, notation: Notation) -> list[object]:
    unreadable = Request([name], {name: notation}, lambda cells: Contributions(only=cells[name] == UNREADABLE))
    return list(table.aggregate(unreadable).keys[name].tolist())
