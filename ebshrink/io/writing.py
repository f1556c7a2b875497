"""Write a table in the format that its file name asks for."""

import csv
import gzip
import io
import os
import re
from collections.abc import Iterable, Sequence
from decimal import Decimal
from pathlib import Path
from typing import TYPE_CHECKING, Any

from ebshrink.errors import InputError
from ebshrink.io.atomic import atomic_path, is_stream
from ebshrink.notes import Note
from ebshrink.tables.formulas import NEEDS_GUARD

if TYPE_CHECKING:
    import pandas as pd

    from ebshrink.io.arrow_types import Slots

ENDINGS = (".csv", ".tsv", ".csv.gz", ".tsv.gz", ".xlsx", ".parquet")
_NEEDS_GUARD = re.compile(NEEDS_GUARD)
_DECIMAL_DIGITS = 38
_FEW_ROWS = 2000  # are written sooner than DuckDB starts
_PART_ROWS, _MOST_PARTS = 25_000, 8  # for threads to share: DuckDB splits a frame only every 100,000 rows


def table_format(name: str) -> str:
    """The ending that decides the format. A pipe or a device with none of its own gets CSV."""
    for ending in ENDINGS:
        if name.lower().endswith(ending):
            return ending
    if is_stream(name):
        return ".csv"
    raise InputError(f"Cannot write a table to {name!r}: the name must end in one of {', '.join(ENDINGS)}.")


def write_table(frame: "pd.DataFrame", path: str | os.PathLike[str], verbatim_labels: bool = False) -> list[Note]:
    """Write the frame, without its index, to a file or to standard output ("-"). Returns notes for the user."""
    ending = table_format(os.fspath(path))
    guarded = 0
    with atomic_path(path) as draft:
        if ending == ".xlsx":
            from ebshrink.io.workbooks import write_xlsx

            write_xlsx(frame, draft)
        elif ending == ".parquet":
            _write_parquet(frame, draft)
        else:
            guarded = _write_delimited(frame, draft, ending, guard=not verbatim_labels)
    return [Note("formulas_guarded", cells=guarded)] if guarded else []


def _write_delimited(frame: "pd.DataFrame", draft: Path, ending: str, guard: bool) -> int:
    """Write CSV or TSV, and count the cells that were guarded."""
    header, guarded = _as_text(frame.columns.to_series(), guard)
    cells = frame.set_axis(range(frame.shape[1]), axis="columns")  # DuckDB would rename `rank` beside `Rank`
    for position, dtype in enumerate(cells.dtypes):
        if dtype.kind not in "iuf":
            cells[position], count = _as_text(cells[position], guard)
            guarded += count
    delimiter = "\t" if ending.startswith(".tsv") else ","
    first_line = _line(header.fillna(""), delimiter)
    if len(cells) <= _FEW_ROWS:
        rows = cells.astype(object).where(cells.notna(), "").to_numpy().tolist()
        content = "".join([first_line, *(_line(row, delimiter) for row in rows)]).encode()
        draft.write_bytes(gzip.compress(content) if ending.endswith(".gz") else content)
    else:
        options = {"FORMAT": "csv", "DELIMITER": delimiter, "HEADER": False, "PREFIX": first_line, "SUFFIX": "\n"}
        step = max(_PART_ROWS, len(cells) // _MOST_PARTS + 1)
        parts = [cells.iloc[start : start + step] for start in range(0, len(cells), step)]
        _copy(parts, draft, {**options, "COMPRESSION": "gzip" if ending.endswith(".gz") else "none"})
    return guarded


def _as_text(values: "pd.Series[Any]", guard: bool) -> tuple["pd.Series[str]", int]:
    """The values as text, missing where empty, and how many of them were given an apostrophe."""
    text = values.astype("str").mask(values.isna(), "")  # pandas 2 would write "None"
    risky = text.isin(list(filter(_NEEDS_GUARD.match, set(text.tolist()))) if guard else [])
    if risky.any():
        text = text.mask(risky, "'" + text)
    return text.mask(text.isin([""])), int(risky.sum())


def _write_parquet(frame: "pd.DataFrame", draft: Path) -> None:
    from ebshrink.io.arrow_types import as_stored

    seen: dict[str, str] = {}
    for name in map(str, frame.columns):
        if name.lower() in seen:
            raise InputError(
                f"Cannot write Parquet with the columns {seen[name.lower()]!r} and {name!r}, which differ at most "
                "in letter case; rename one, or write CSV or xlsx."
            )
        seen[name.lower()] = name
    cells, columns = frame.copy(deep=False), [f"#{at + 1}" for at in range(frame.shape[1])]
    annotations = {}
    for at, (column, values) in enumerate(frame.items()):
        if stored := as_stored(values):
            cells.isetitem(at, stored[0].array)
            annotations[str(column)] = stored[1]
        elif kind := _exact_type(values):
            cells.isetitem(at, values.astype(object).map(lambda value: f"{Decimal(value):f}", na_action="ignore").array)
            columns[at] += '::{} AS "{}"'.format(kind, str(column).replace('"', '""'))
    _copy([cells], draft, {"FORMAT": "parquet"}, ", ".join(columns), annotations)


def _exact_type(cells: "pd.Series[Any]") -> str | None:
    """The SQL type for Python's whole numbers and decimals, which DuckDB would take for floats and round."""
    if cells.dtype.kind != "O":
        return None
    values = cells.dropna().astype(object).tolist()
    if not values or not all(type(value) is int or (type(value) is Decimal and value.is_finite()) for value in values):
        return None
    if all(type(value) is int and abs(value) < 2**63 for value in values):
        return "BIGINT"
    digits = [f"{Decimal(value):f}".lstrip("-0").partition(".") for value in values]
    whole, scale = max(len(before) for before, _, _ in digits), max(len(after) for _, _, after in digits)
    return f"DECIMAL({_DECIMAL_DIGITS}, {scale})" if whole + scale <= _DECIMAL_DIGITS else "VARCHAR"


def _copy(
    parts: Sequence["pd.DataFrame"],
    draft: Path,
    options: dict[str, object],
    columns: str = "*",
    annotations: "dict[str, Slots] | None" = None,
) -> None:
    """Have DuckDB write the frames, one after another. The path and the options are parameters, never SQL.

    `annotations` go into the Arrow schema, for the columns whose types Parquet lacks.
    """
    import duckdb

    from ebshrink.io.arrow_types import SCHEMA_KEY, stored_schema

    slots = ", ".join(f"{option} ${option}" for option in options)
    rows = " UNION ALL ".join(f"SELECT {columns} FROM part{at}" for at in range(len(parts)))
    with duckdb.connect(config={"temp_directory": str(draft.with_name("spill"))}) as connection:
        connection.execute(f"SET pandas_analyze_sample = {len(parts[0]) + 1}")  # or a rare cell's type is missed
        connection.execute("SET enable_progress_bar = false")
        for at, part in enumerate(parts):
            connection.register(f"part{at}", part)
        if annotations:
            schema = stored_schema(
                dict(zip(map(str, parts[0].columns), connection.sql(rows).types, strict=True)), annotations
            )
            slots += f", KV_METADATA {{'{SCHEMA_KEY}': '{schema}'}}"  # base64 holds no quote
        try:
            connection.execute(f"COPY ({rows}) TO $path ({slots})", {"path": str(draft), **options})
        except (duckdb.IOException, duckdb.InvalidInputException, duckdb.OutOfMemoryException) as error:
            # Keep the system's own words, which follow the temporary path and may sit inside JSON.
            raise OSError(str(error).rpartition(": ")[2].partition('"')[0]) from error


def _line(cells: Iterable[object], delimiter: str) -> str:
    line = io.StringIO()
    csv.writer(line, delimiter=delimiter).writerow(cells)  # only under its own line ending does it quote a lone \r
    return line.getvalue().removesuffix("\r\n") + "\n"
