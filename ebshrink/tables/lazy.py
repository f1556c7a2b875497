"""A table that stays inside its engine. The reduction runs there, through narwhals, and only tallies come back."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import narwhals as nw
import numpy as np
import pandas as pd

from ebshrink.numerics.types import Array
from ebshrink.tables.queries import Cast, Frame, build_query, is_number_type
from ebshrink.tables.table import SAMPLE_ROWS, Origin, Request
from ebshrink.tables.tally import Tally

# One pass takes weighted squares about one centre. Beyond this ratio to those within groups, too few digits are left.
_MOST_CANCELLATION = 1e4
_MOST_ROUNDING = 1e10  # without weights, the same for a group's total distance from the centre over its own range


@dataclass
class LazyTable:
    columns: list[str]
    rows: Frame  # columns c0, c1, ... so that no name of the user's reaches a query, and an increasing `position`
    collect: Callable[[Frame], pd.DataFrame]
    origin: Origin
    place: Callable[[int], str] = lambda position: f"row {position + 1}"
    cast: Cast | None = None

    @cached_property
    def _aliases(self) -> dict[str, str]:
        return {name: f"c{at}" for at, name in enumerate(self.columns)}

    @cached_property
    def _head(self) -> pd.DataFrame:
        return self.collect(self.rows.drop("position").head(SAMPLE_ROWS))

    def sample(self, name: str) -> pd.Series:
        return self._head[self._aliases[name]]

    def tally(self, request: Request) -> Tally:
        query = build_query(self.rows, self._aliases, request, self.cast)
        if request.each_row:
            return query.each_row(self.collect, request.most_rows)
        typical = self._typical(request)
        tally = query.by_group(self.collect, typical)
        if tally.mean is None:
            return tally
        shifts = tally.mean - typical
        kept = _weighted_kept_digits(tally, shifts, request.strata) if query.weighted else _kept_digits(tally, shifts)
        return tally if kept else query.by_group(self.collect, centre=None)

    def _typical(self, request: Request) -> float:
        if request.value is None:
            return 0.0
        values = request.numbers[request.value].read_all(self.sample(request.value))
        finite = np.sort(values[np.isfinite(values)])
        return float(finite[len(finite) // 2]) if finite.size else 0.0

    def row(self, position: int) -> tuple[str, Mapping[str, object]]:
        found = self.collect(self.rows.filter(nw.col("position") == position))
        return self.place(position), {name: found[alias].iloc[0] for name, alias in self._aliases.items()}

    def stacked(self, names: Sequence[str], caption: str | None, columns: list[str]) -> "LazyTable":
        schema = self.rows.collect_schema()
        numeric = all(is_number_type(schema[self._aliases[name]]) for name in names)
        # DuckDB drops nulls when it unpivots, and its first version takes a NaN constant for one.
        dtype, missing = (nw.Float64(), nw.lit("nan").cast(nw.Float64)) if numeric else (nw.String(), nw.lit(""))
        cells = {str(at): nw.col(self._aliases[name]).cast(dtype).fill_null(missing) for at, name in enumerate(names)}
        kept = ["position", *([self._aliases[caption]] if caption else [])]
        long = self.rows.select(*kept, **cells).unpivot(list(cells), index=kept, variable_name="at")
        group = nw.col("at").replace_strict(list(cells), list(names), default="", return_dtype=nw.String)
        parts = [*map(nw.col, kept[1:]), group, nw.col("value")]
        position = nw.col("position").cast(nw.Int64) * len(names) + nw.col("at").cast(nw.Int64)
        rows = long.select(position=position, **{f"c{at}": part for at, part in enumerate(parts)})
        return replace(self, columns=columns, rows=rows, place=lambda at: self.place(at // len(names)))

    def frame(self) -> pd.DataFrame:
        return self.collect(self.rows.drop("position")).set_axis(self.columns, axis="columns")


def _kept_digits(tally: Tally, shifts: Array) -> bool:
    ranges = tally.most["value"] - tally.least["value"]
    return not (tally.sums["weight"] * np.abs(shifts) > _MOST_ROUNDING * ranges)[ranges > 0].any()


def _weighted_kept_digits(tally: Tally, shifts: Array, strata: Sequence[str]) -> bool:
    codes = tally.codes(strata)
    cancelled = np.bincount(codes, tally.sums["weight"] * shifts**2)
    return not (cancelled > _MOST_CANCELLATION * np.bincount(codes, tally.sums["squares"])).any()
