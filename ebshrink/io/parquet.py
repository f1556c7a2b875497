"""A Parquet file, or a folder of parts as Spark writes it."""

import json
import os
import re
from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any
from urllib.parse import unquote

import pandas as pd

from ebshrink.errors import InputError
from ebshrink.io.arrow_types import SCHEMA_KEY, TimeType, restored, time_types
from ebshrink.io.engines import fetch
from ebshrink.io.streaming import Database, literal, path_literal
from ebshrink.tables import limits
from ebshrink.tables.lazy import Frame, LazyTable
from ebshrink.tables.memory import from_pandas
from ebshrink.tables.table import Table, checked_names, folded

# DuckDB unpacks a column page by page, and a page of documents can outgrow its memory limit.
_BULKY_CELL, _BULKY_CHUNK = 1_000, 16_000_000  # bytes
_NULL_KEYS = ("__HIVE_DEFAULT_PARTITION__", "NULL")  # as Spark and Arrow write a null, and as DuckDB does


@dataclass
class ParquetTable(LazyTable):
    """Restores what the query leaves out: pandas' categorical type and, in `frame`, the bulky columns."""

    categorical: Collection[str] = ()
    whole: Callable[[], pd.DataFrame] = field(kw_only=True)

    def sample(self, name: str) -> pd.Series:
        cells = super().sample(name)
        return cells.astype("category") if name in self.categorical else cells

    def frame(self) -> pd.DataFrame:
        return self.whole()


def from_parquet(path: Path, db: Database, named: Collection[str]) -> Table:
    """The table under the file's own column names. A bulky column is read only if it is `named`."""
    parts = sorted(_parts(path)) if path.is_dir() else [path]
    if not parts:
        raise InputError(f"Cannot read {str(path)!r}: it is a folder with no Parquet files.")
    first, files = path_literal(parts[0]), f"[{', '.join(map(path_literal, parts))}]"
    # A file's statistics leave NaN out, and without can_have_nan DuckDB concludes from them that there is none.
    source = f"read_parquet({files}, union_by_name = {len(parts) > 1}, hive_partitioning = false, can_have_nan = true)"
    stored, found = _stored_names(first, db), db.connection.sql(f"FROM {source}")
    if extra := found.columns[len(stored) :]:
        raise InputError(f"The folder's files are not parts of one table: only some have a column {extra[0]!r}.")
    partitions = {name: keys for name, keys in _partitions(parts, path).items() if name not in stored}
    columns = checked_names([*stored, *partitions], "The file")
    cells = [f"c{at}" for at in range(len(stored))]
    source += f" parts({', '.join(cells)})"  # so that no column of the user's hides file_index
    cells += map(_by_file, partitions.values())

    described = _pandas_columns(first, db)
    categorical = [column.get("field_name", "") for column in described if column.get("pandas_type") == "categorical"]
    types, dtypes = _pandas_zones(described) | _arrow_types(files, db), {}
    for at, (name, kind) in enumerate(zip(stored, map(str, found.types), strict=True)):
        if name in types and kind.startswith("TIMESTAMP" if isinstance(types[name], pd.DatetimeTZDtype) else "BIGINT"):
            dtypes[f"c{at}"] = types[name]
            if kind == "BIGINT":  # as a timestamp it keeps every digit, and no query takes it for a measurement
                cells[at] = f"make_timestamp_ns(c{at})"
    every_cell = _select(cells, source)

    def whole() -> pd.DataFrame:
        db.lift_memory_limit()
        frame = _with_types(fetch(db.connection.sql(every_cell)), dtypes).set_axis(columns, axis="columns")
        return frame.astype({name: "category" for name in columns if name in categorical})

    if len(columns) > limits.STREAMED_COLUMNS:
        return from_pandas(whole())
    wanted = {folded(str(name)) for name in named}
    for name in _bulky(files, db) & set(stored):
        if folded(name) in wanted:
            db.lift_memory_limit()
        else:
            cells[stored.index(name)] = "NULL::VARCHAR"
    table = db.table(_select(cells, source))

    def collect(frame: Frame) -> pd.DataFrame:
        return _with_types(table.collect(frame), dtypes)

    return ParquetTable(columns, table.rows, collect, table.origin, categorical=categorical, whole=whole)


def _select(cells: list[str], source: str) -> str:
    return f"SELECT {', '.join(f'{cell} AS c{at}' for at, cell in enumerate(cells))} FROM {source}"


def _with_types(frame: pd.DataFrame, dtypes: Mapping[str, TimeType]) -> pd.DataFrame:
    for name in frame.select_dtypes(["datetime", "datetimetz"]).columns.intersection(list(dtypes)):
        frame[name] = restored(frame[name], dtypes[name])
    return frame


def _parts(folder: Path) -> Iterator[Path]:
    """As in Spark, a name that starts with _ or a point is not data, unless it is a partition's."""
    with os.scandir(folder) as entries:
        for entry in entries:
            if entry.name in ("_delta_log", ".hoodie"):
                raise InputError(
                    "The folder is a Delta or Hudi table, whose files include deleted rows; read it with Spark, Polars "
                    "or DuckDB, and pass the frame."
                )
            if entry.name.startswith(("_", ".")) and "=" not in entry.name:
                continue
            if entry.is_dir(follow_symlinks=False):
                yield from _parts(Path(entry))
            elif entry.is_file() and _is_parquet(Path(entry)):
                yield Path(entry)
            else:
                raise InputError(f"Cannot read the folder as one Parquet table: it holds {entry.path[-200:]!r}.")


def _is_parquet(path: Path) -> bool:
    """Whether a file starts as Parquet does."""
    with path.open("rb") as stream:
        return stream.read(4) == b"PAR1"


def _partitions(parts: list[Path], root: Path) -> dict[str, list[str | None]]:
    """Each part's keys, from folders such as `year=2024` below the root. Those above it are no part of the table."""
    keys = []
    for part in parts:
        pairs = (folder.split("=", 1) for folder in part.relative_to(root).parts[:-1] if "=" in folder[1:])
        keys.append({_decoded(name): None if key in _NULL_KEYS else _decoded(key) for name, key in pairs})
        if odd := keys[-1].keys() ^ keys[0].keys():
            raise InputError(f"The folder's files are not parts of one table: only some are split by {min(odd)!r}.")
    return {name: [each[name] for each in keys] for name in keys[0]}


def _decoded(text: str) -> str:
    return unquote(text, errors="backslashreplace")


def _by_file(keys: list[str | None]) -> str:
    """SQL for each row's key. Keys are text, unless all are whole numbers that would be written back the same."""
    are_numbers = all(key is None or re.fullmatch("0|-?[1-9][0-9]{0,17}", key) for key in keys)
    listed = ", ".join("NULL" if key is None else literal(key) for key in keys)
    return f"([{listed}]::{'BIGINT' if are_numbers else 'VARCHAR'}[])[file_index::BIGINT + 1]"


def _stored_names(file: str, db: Database) -> list[str]:
    """The names as they were written: DuckDB calls `score` "score_1" if there is a `Score`."""
    names, nested = [], 0
    for name, children in db.connection.sql(f"SELECT name, num_children FROM parquet_schema({file})").fetchall()[1:]:
        if not nested:
            names.append(name)
        nested = max(nested - 1, 0) + (children or 0)
    return names


def _pandas_columns(file: str, db: Database) -> list[dict[str, Any]]:
    """What pandas recorded of each column's type, if it wrote the file."""
    for (text,) in db.connection.sql(f"SELECT value FROM parquet_kv_metadata({file}) WHERE key = 'pandas'").fetchall():
        with suppress(ValueError, LookupError, TypeError):
            return [dict(column) for column in json.loads(text)["columns"]]
    return []


def _pandas_zones(described: list[dict[str, Any]]) -> dict[str, TimeType]:
    """fastparquet records a zone only here. Instants whose zone is unknown stay in UTC."""
    zones: dict[str, TimeType] = {}
    for column in described:
        with suppress(LookupError, TypeError, ValueError):
            zones[column["field_name"]] = pd.DatetimeTZDtype(tz=column["metadata"]["timezone"])
    return zones


def _arrow_types(files: str, db: Database) -> dict[str, TimeType]:
    """Parts may show their instants in different zones, but their periods and durations must count the same thing."""
    types: dict[str, TimeType] = {}
    query = (
        f"SELECT value FROM parquet_kv_metadata({files}) WHERE key = '{SCHEMA_KEY}' GROUP BY 1 ORDER BY min(file_name)"
    )
    for (schema,) in db.connection.sql(query).fetchall():
        for name, dtype in time_types(schema).items():
            if types.setdefault(name, dtype) != dtype and not isinstance(dtype, pd.DatetimeTZDtype):
                raise InputError(
                    f"The folder's files are not parts of one table: column {name!r} is {types[name]} in some and "
                    f"{dtype} in others."
                )
    return types


def _bulky(files: str, db: Database) -> set[str]:
    found = db.connection.sql(
        f"""SELECT DISTINCT path_in_schema FROM parquet_metadata({files})
            WHERE total_uncompressed_size > greatest({_BULKY_CHUNK}, {_BULKY_CELL} * row_group_num_rows)"""
    )
    return {name for (nesting,) in found.fetchall() for name in (nesting, nesting.partition(", ")[0])}
