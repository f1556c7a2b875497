"""A table that is already in memory: a pandas frame, a sheet or a small file."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from ebshrink.numerics.types import Array
from ebshrink.tables.captions import DECLARED, contains, says_total
from ebshrink.tables.labels import quoted, tidy
from ebshrink.tables.names import checked_names
from ebshrink.tables.notation import Notation
from ebshrink.tables.table import TIME_OF_DAY, Column, Origin, Request
from ebshrink.tables.tally import DECLARED_TOTAL, Rule, Tally


class Arrays(dict[str, Array]):
    """Number columns in memory, as `Cells`."""

    def __init__(self, size: int, columns: Mapping[str, Array]) -> None:
        super().__init__(columns)
        self.ones = np.ones(size)

    def present(self, numbers: Column) -> Column:
        return ~np.isnan(numbers)

    def where(self, condition: Column, then: Column, otherwise: float) -> Column:
        if condition.all():  # terms that share an array are summed once
            return then if isinstance(then, np.ndarray) else self.ones if then == 1 else then * self.ones
        return np.where(condition, then, otherwise)


@dataclass
class MemoryTable:
    columns: list[str]
    source: pd.DataFrame
    place: Callable[[int], str]
    origin: Origin

    def __post_init__(self) -> None:
        self._positions = {name: position for position, name in enumerate(self.columns)}
        self._samples: dict[str, pd.Series] = {}

    def sample(self, name: str) -> pd.Series:
        if name not in self._samples:
            index = name in self.origin.index
            cells = self.source.index.get_level_values(name) if index else self.source.iloc[:, self._positions[name]]
            self._samples[name] = pd.Series(cells.array, dtype=cells.dtype, copy=False)
        return self._samples[name]

    def tally(self, request: Request) -> Tally:
        size = len(self.source)
        cells = Arrays(size, {name: way.read_all(self.sample(name)) for name, way in request.numbers.items()})
        terms = request.terms(cells)
        position = np.arange(size, dtype=np.float64)
        least: dict[str | Rule, Array] = {"position": position}
        least.update(terms.least)
        least.update((rule, np.where(rows, position, np.inf)) for rule, rows in terms.broken.items() if rows.any())
        sums = {"rows": cells.ones, **terms.sums}
        keys = {name: self.sample(name) for name in request.keys}
        keys |= {name: _day(keys[name], ticks) for name, ticks in request.days.items() if name in keys}
        caption = np.zeros(size, dtype=np.intp)
        for bit, (name, spellings) in enumerate(request.captions.items(), 1):
            caption[says_total(self.sample(name), spellings)] |= 1 << bit
        if request.heading:
            caption[contains(self.sample(request.heading), DECLARED)] |= DECLARED_TOTAL
        rows = Tally(keys, sums, least, terms.most, terms.value, caption)
        rows = rows if terms.only is None else rows.take(terms.only)
        for name, labels in request.among.items():
            rows = rows.take(tidy(rows.keys[name], self.origin).astype("str").str.strip().isin(labels).to_numpy())
        return rows.take(slice(request.most_rows)) if request.each_row else rows.merged()

    def row(self, position: int) -> tuple[str, Mapping[str, object]]:
        return self.place(position), {name: self.sample(name).iloc[position] for name in self.columns}

    def stacked(self, names: Sequence[str], caption: str | None, columns: list[str]) -> "MemoryTable":
        width = len(names)
        block = self.source.iloc[:, [self._positions[name] for name in names]]
        long = {"caption": self.sample(caption).to_numpy().repeat(width)} if caption else {}
        long |= {"group": np.tile(np.array(names, dtype=object), len(block)), "value": block.to_numpy().ravel()}
        origin = replace(self.origin, index=())
        return MemoryTable(columns, pd.DataFrame(long), lambda position: self.place(position // width), origin)

    def frame(self) -> pd.DataFrame:
        return self.source


def _day(stamps: pd.Series, ticks: float | None) -> pd.Series:
    if ticks:
        return pd.Series(Notation().read_all(stamps) // ticks)
    if stamps.dtype.kind == "M":
        return pd.Series(stamps.dt.tz_localize(None).dt.floor("D"))
    return stamps.astype("str").str.replace(TIME_OF_DAY, "", regex=True)


def from_pandas(frame: pd.DataFrame) -> MemoryTable:
    """A named index, as a group-by leaves, can be used like a column."""
    names = [" ".join(map(str, name)).strip() if isinstance(name, tuple) else str(name) for name in frame.columns]
    index = tuple(name for name in frame.index.names if name and isinstance(name, str) and name not in names)

    def place(position: int) -> str:
        return f"row {position + 1} (index {quoted(frame.index[position])})"

    return MemoryTable(checked_names([*names, *index], "The frame"), frame, place, Origin(index=index))
