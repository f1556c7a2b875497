"""One pass of the reduction as a narwhals query, for Polars, DuckDB and Spark alike."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import reduce
from operator import add
from typing import Any

import narwhals as nw
import numpy as np
import pandas as pd

from ebshrink.numerics.types import Array
from ebshrink.tables.captions import DECLARED
from ebshrink.tables.limits import MAGNITUDE
from ebshrink.tables.notation import MISSING, PLAIN, UNREADABLE, Notation
from ebshrink.tables.table import TIME_OF_DAY, Column, Request
from ebshrink.tables.tally import DECLARED_TOTAL, Rule, Tally, squares_about_mean

Frame = nw.LazyFrame[Any]
# An engine's shortcut for a column of text. It adds, under the second name, the plain decimals, and null for the rest.
Cast = Callable[[Frame, str, str], Frame]


class _Expressions(dict[str, nw.Expr]):
    def present(self, numbers: Column) -> Column:
        return ~numbers.is_null()

    def where(self, condition: Column, then: Column, otherwise: float) -> Column:
        return nw.when(condition).then(then).otherwise(otherwise).cast(nw.Float64)


@dataclass(frozen=True)
class Query:
    """Each row's terms, and the names of the columns that hold them."""

    rows: Frame  # also `position` if ordered, `caption` if there may be any, and `value` if there is a mean
    keys: dict[str, str]
    sums: dict[str, str]
    least: dict[str | Rule, str]
    most: dict[str, str]

    def each_row(self, collect: Callable[[Frame], pd.DataFrame], most_rows: int | None) -> Tally:
        return self._tally(collect(self.rows if most_rows is None else self.rows.head(most_rows)))

    @property
    def weighted(self) -> bool:
        """False for plain observations, which the rows then hold as `observed`."""
        return "observed" not in self.rows.collect_schema()

    def by_group(self, collect: Callable[[Frame], pd.DataFrame], centre: float | None) -> Tally:
        """Values are taken about `centre` or, at the cost of a second scan, about each group's lowest.

        Without weights the engine's own variance serves, which loses far fewer digits than a sum of squares does.
        """
        rows, present = self.rows, self.rows.collect_schema().names()
        keys = [*self.keys.values(), *(["caption"] if "caption" in present else [])]
        least = [*self.least.values(), *(["position"] if "position" in present else [])]
        aggregates = {"rows": nw.len()} | {name: nw.col(name).sum() for name in self.sums.values()}
        aggregates |= {name: nw.col(name).min() for name in least}
        aggregates |= {name: nw.col(name).max() for name in self.most.values()}
        if "value" in present:
            weight, value = nw.col(self.sums["weight"]), nw.col("value" if self.weighted else "observed")
            if centre is None:
                rows = _with_centres(rows, keys, nw.when(weight > 0).then(value))
                aggregates["centre"] = nw.col("centre").min()
            deviation = value - (nw.col("centre").fill_null(0.0) if centre is None else centre)
            if self.weighted:
                rows = rows.with_columns(first=weight * deviation, second=weight * deviation * deviation)
                aggregates |= {"first": nw.col("first").sum(), "second": nw.col("second").sum()}
            else:
                usable = value.abs() <= MAGNITUDE  # DuckDB's variance fails on what a rule will refuse
                rows = rows.with_columns(first=deviation, second=nw.when(usable).then(deviation))
                aggregates |= {"first": nw.col("first").sum(), "second": nw.col("second").var()}
                # The engine skips nulls sooner than it works out these terms.
                aggregates[self.sums["weight"]] = value.count()
                aggregates[self.least["value"]] = value.min().fill_null(np.inf)
                aggregates[self.most["value"]] = value.max().fill_null(-np.inf)
        found = collect(rows.group_by(keys).agg(**aggregates))
        if "value" in present:
            found["value"], squares = self._moments(found, np.nan_to_num(_numbers(found, "centre", centre or 0.0)))
            found["squares"] = squares + _numbers(found, self.sums.get("squares", ""))
        return self._tally(found)

    def _moments(self, found: pd.DataFrame, centres: Array) -> tuple[Array, Array]:
        """Each group's mean, and the squares about it."""
        weight, first, second = (_numbers(found, name) for name in (self.sums["weight"], "first", "second"))
        if self.weighted:
            shift, squares = squares_about_mean(weight, first, second)
            return centres + shift, squares
        lowest, highest = (_numbers(found, ends["value"]) for ends in (self.least, self.most))
        mean = np.where(lowest == highest, lowest, centres + first / np.maximum(weight, 1))
        return mean, np.where(lowest < highest, second * (weight - 1), 0.0)

    def _tally(self, found: pd.DataFrame) -> Tally:
        if "position" in found:
            found = found.sort_values("position", ignore_index=True)
        sums = {"rows": _numbers(found, "rows", 1.0)}
        sums |= {name: _numbers(found, column) for name, column in self.sums.items()}
        if "squares" in found:
            sums["squares"] = _numbers(found, "squares")
        return Tally(
            keys={name: found[column] for name, column in self.keys.items()},
            sums=sums,
            least={name: _numbers(found, column) for name, column in [*self.least.items(), ("position", "position")]},
            most={name: _numbers(found, column) for name, column in self.most.items()},
            mean=_numbers(found, "value") if "value" in found else None,
            caption=_numbers(found, "caption").astype(np.intp),
        )


def _with_centres(rows: Frame, keys: list[str], values: nw.Expr) -> Frame:
    """Each row with its group's lowest value. A window would hold every row, and a join drops null keys."""
    schema = rows.collect_schema()
    # Not every engine can turn the others into text. Groups that differ only in them share a centre.
    usable = [key for key in keys if schema[key] not in (nw.Duration, nw.Binary)]
    texts = {f"key{at}": nw.col(key).cast(nw.String).fill_null("") for at, key in enumerate(usable)}
    keyed = rows.with_columns(**texts, every=nw.lit(0))
    centres = keyed.select("every", *texts, centre=values).group_by("every", *texts).agg(nw.col("centre").min())
    return keyed.join(centres, on=["every", *texts], how="left")


def _numbers(found: pd.DataFrame, column: str, default: float = 0.0) -> Array:
    return found[column].to_numpy(dtype=np.float64) if column in found else np.full(len(found), default)


def build_query(rows: Frame, aliases: Mapping[str, str], request: Request, cast: Cast | None) -> Query:
    schema, parsed = rows.collect_schema(), {}
    for at, (name, notation) in enumerate(request.numbers.items()):
        column, number = aliases[name], f"number{at}"
        numbers = _as_numbers(column, schema[column], notation)
        if cast and schema[column] == nw.String and notation.bare == PLAIN:
            rows, numbers = cast(rows, column, number), nw.coalesce(number, numbers)
        parsed[number] = _as_meant(numbers, notation)
    cells = _Expressions(zip(request.numbers, map(nw.col, parsed), strict=True))
    terms = request.terms(cells)
    position = nw.col("position").cast(nw.Float64) if request.ordered else nw.lit(0.0)
    terms.least.update((rule, cells.where(breaks, position, np.inf)) for rule, breaks in terms.broken.items())
    every = (*terms.sums.values(), *terms.least.values(), *terms.most.values())
    distinct = {id(term): term for term in every}  # some terms are shared
    names = {key: f"term{at}" for at, key in enumerate(distinct)}
    columns = {names[key]: term for key, term in distinct.items()}
    keys = {name: aliases[name] for name in request.keys}
    columns |= {key: nw.col(key).fill_nan(None) if schema[key].is_float() else nw.col(key) for key in keys.values()}
    for name in keys.keys() & request.days.keys():
        key, ticks = keys[name], request.days[name]
        if ticks:
            columns[key] = (_as_numbers(key, schema[key], Notation()) / ticks - 0.5 + 1e-9).round()
        else:
            columns[key] = nw.col(key).cast(nw.String).str.replace_all(TIME_OF_DAY, "")
    for name, labels in request.among.items():
        rows = rows.filter(nw.col(aliases[name]).cast(nw.String).str.strip_chars().is_in(labels))
    if request.ordered:
        columns["position"] = position
    if terms.value is not None:
        columns["value"] = terms.value
    if terms.observed is not None:
        columns["observed"] = terms.observed
    rows = rows.with_columns(**parsed)
    return Query(
        (rows if terms.only is None else rows.filter(terms.only)).select(
            **columns, **_captions(schema, aliases, request)
        ),
        keys,
        sums={name: names[id(term)] for name, term in terms.sums.items()},
        least={name: names[id(term)] for name, term in terms.least.items()},
        most={name: names[id(term)] for name, term in terms.most.items()},
    )


def is_number_type(dtype: nw.dtypes.DType) -> bool:
    return dtype.is_numeric() or dtype == nw.Boolean


def _as_numbers(column: str, dtype: nw.dtypes.DType, notation: Notation) -> nw.Expr:
    """`Notation.read` as an expression, with null for a missing number."""
    if is_number_type(dtype):
        return nw.col(column).cast(nw.Float64).fill_nan(None)
    if dtype.is_temporal() or dtype == nw.Binary:  # not every engine can turn these into text
        return nw.when(~nw.col(column).is_null()).then(UNREADABLE).cast(nw.Float64)
    return _parsed(nw.col(column).cast(nw.String), notation)


def _as_meant(numbers: nw.Expr, notation: Notation) -> nw.Expr:
    if notation.sentinels:
        numbers = nw.when(~numbers.is_in(notation.sentinels)).then(numbers)
    return numbers if notation.divisor == 1 else numbers / notation.divisor


def _parsed(text: nw.Expr, notation: Notation) -> nw.Expr:
    result: nw.Expr = nw.when(~text.str.contains(f"^(?:{MISSING})$")).then(nw.lit(str(UNREADABLE)))
    for pattern, reading in reversed(notation.cases):
        plain = nw.lit(str(reading)) if isinstance(reading, float) else text
        for old, new in () if isinstance(reading, float) else reading:
            plain = plain.str.replace_all(old, new, literal=len(old) == 1)
        result = nw.when(text.str.contains(f"^(?:{pattern})$")).then(plain).otherwise(result)
    if notation.markers:
        result = nw.when(~text.is_in(sorted(notation.markers))).then(result)
    return result.cast(nw.Float64)


def _captions(schema: nw.Schema, aliases: Mapping[str, str], request: Request) -> dict[str, nw.Expr]:
    texts = {
        name: nw.col(aliases[name]).cast(nw.String)
        for name in request.captions
        if schema[aliases[name]] in (nw.String, nw.Categorical, nw.Enum)
    }
    said = [
        nw.when(texts[name].is_in(sorted(spellings))).then(1 << bit).otherwise(0)
        for bit, (name, spellings) in enumerate(request.captions.items(), 1)
        if name in texts
    ]
    if request.heading in texts:
        said.append(nw.when(texts[request.heading].str.contains(DECLARED)).then(DECLARED_TOTAL).otherwise(0))
    return {"caption": reduce(add, said)} if said else {}
