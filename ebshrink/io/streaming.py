"""Files that DuckDB streams, so that they need not fit in memory: the connection, and delimited text.

Python's reader defines what a text file means. DuckDB, many times faster, is given only what it reads the same way: the
file itself if that is plain, and otherwise a copy of the rows that Python's reader found.
"""

import csv
import glob
import io
import os
import shutil
import tempfile
from collections import deque
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from itertools import islice
from pathlib import Path
from typing import TypeVar

import duckdb
import pandas as pd

from ebshrink.errors import InputError
from ebshrink.io.delimited import Delimited, Record, is_gzipped
from ebshrink.io.engines import fetch, from_duckdb
from ebshrink.io.table_bounds import BLANKS, MOST_FOOTNOTE_LINES, footnotes_start
from ebshrink.progress import is_shown, stage
from ebshrink.tables import limits
from ebshrink.tables.aggregates import Aggregates, Request
from ebshrink.tables.lazy import Frame, LazyTable
from ebshrink.tables.memory import MemoryTable
from ebshrink.tables.table import Origin

T = TypeVar("T")

_TAIL_BYTES = 1 << 17
_MEMORY_LIMIT = "500MB"  # beyond it, DuckDB spills to the scratch folder
_MOST_THREADS = 8  # each needs its own buffers within that limit


@dataclass(frozen=True)
class Database:
    """A connection of our own, and a folder that is removed with it."""

    connection: duckdb.DuckDBPyConnection
    scratch: Path

    def table(self, query: str) -> LazyTable:
        """The query's rows, left inside DuckDB."""
        return replace(from_duckdb(self.connection.sql(query)), collect=self._collect)

    def lift_memory_limit(self) -> None:
        """Allow any amount of memory, for a result that has to be held whole."""
        self.connection.execute("SET memory_limit = '-1'")  # RESET has no effect in DuckDB 1.4

    def _collect(self, frame: Frame) -> pd.DataFrame:
        try:
            with stage("Reading", lambda: max(self.connection.query_progress(), 0) / 100):
                found = fetch(frame.to_native())
        except RuntimeError as error:
            if str(error) == "Query interrupted":  # what DuckDB makes of Ctrl-C
                raise KeyboardInterrupt from None
            raise
        return found


@contextmanager
def database() -> Iterator[Database]:
    """A database that downloads nothing, holds its memory down, and takes no time zone from the machine."""
    with tempfile.TemporaryDirectory(prefix="ebshrink-") as scratch:
        settings: dict[str, str | bool | int | float | list[str]] = {
            "autoinstall_known_extensions": False,
            "autoload_known_extensions": False,
            "memory_limit": _MEMORY_LIMIT,
            "threads": min(os.cpu_count() or 1, _MOST_THREADS),
            "temp_directory": scratch,
        }
        with duckdb.connect(config=settings) as connection:
            connection.execute(f"SET enable_progress_bar = {is_shown()}; SET enable_progress_bar_print = false")
            connection.execute("SET TimeZone = 'UTC'")
            try:
                yield Database(connection, Path(scratch))
            except duckdb.Error as error:
                raise InputError(f"Cannot read the file: {str(error).splitlines()[0][:300]!r}") from None


def literal(text: str) -> str:
    """The text as SQL."""
    return "'" + text.replace("'", "''") + "'"


def path_literal(path: Path) -> str:
    """Just this file, as SQL: DuckDB would take [1] in its name for a pattern."""
    return literal(glob.escape(str(path.resolve())))


# Delimited text


def stream(text: Delimited, first: list[Record], db: Database) -> "StreamedText":
    """The table, whose `first` records serve as its sample."""
    plain = _as_utf8(text, db.scratch / "copy.csv")
    if _may_end_in_notes(text, plain):
        text = text.without_footnotes(list(deque(text.body(), MOST_FOOTNOTE_LINES)))
    return StreamedText(text.columns, text.origin, text, plain, text.in_memory(first), db)


def _as_utf8(text: Delimited, copy: Path) -> Path:
    """The file itself where possible, or else a plain copy that starts with the header."""
    file = text.file
    if file.encoding == "utf-8" and text.header_line == 1 and not is_gzipped(file.path):
        return file.path
    with file.open() as source, copy.open("w", encoding="utf-8", newline="") as target:
        deque(islice(source, text.header_line - 1), 0)
        shutil.copyfileobj(source, target)
    return copy


def _may_end_in_notes(text: Delimited, plain: Path) -> bool:
    """Whether the last bytes could be footnotes. Most files are thus spared a pass by Python's reader."""
    with plain.open("rb") as source:
        source.seek(max(plain.stat().st_size - _TAIL_BYTES, 0))
        whole_lines = io.StringIO(source.read().decode(errors="replace"), newline="").readlines()[1:]
    try:
        rows = [cells for _, cells in text.file.split(whole_lines)]
    except InputError:  # the bytes may have begun inside a quoted cell
        return True
    return not any(rows) or footnotes_start(rows, len(text.columns)) < len(rows)


@dataclass
class StreamedText:
    """Delimited text, read strictly and all as text."""

    columns: list[str]
    origin: Origin
    text: Delimited
    plain: Path
    head: MemoryTable
    db: Database
    stacking: tuple[Sequence[str], str | None, list[str]] | None = None

    def sample(self, name: str) -> pd.Series:
        return self.head.sample(name)

    def aggregate(self, request: Request) -> Aggregates:
        return self._run(lambda table: table.aggregate(request))

    def row(self, position: int) -> tuple[str, Mapping[str, object]]:
        at, within = divmod(position, len(self.stacking[0]) if self.stacking else 1)
        alone = self.text.in_memory(islice(self.text.rows(self.text.body()), at, at + 1))
        return (alone.stacked(*self.stacking) if self.stacking else alone).row(within)

    def stacked(self, names: Sequence[str], caption: str | None, columns: list[str]) -> "StreamedText":
        head = self.head.stacked(names, caption, columns)
        return replace(self, columns=columns, head=head, stacking=(names, caption, columns))

    def frame(self) -> pd.DataFrame:
        return self._run(LazyTable.frame).set_axis(self.head.frame().columns, axis="columns")

    def _run(self, job: Callable[[LazyTable], T]) -> T:
        text, tidied = self.text, self.db.scratch / "tidied.csv"
        if not (tidied.exists() or text.file.spaced or text.footnotes_line):
            with suppress(duckdb.InvalidInputException):
                return job(self._table(self.plain, text.file.delimiter))
        if not tidied.exists():
            # This either names the bad line, or finds only what is harmless, such as mixed line ends.
            with tidied.open("w", encoding="utf-8", newline="") as target:
                writer = csv.writer(target, quoting=csv.QUOTE_ALL)
                writer.writerow(["-"] * len(text.columns))
                writer.writerows(cells for _, cells in text.rows(text.body()))
        return job(self._table(tidied, ","))

    def _table(self, path: Path, delimiter: str) -> LazyTable:
        names = [f"c{at}" for at in range(len(self.text.columns))]
        types = ", ".join(f"{name}: 'VARCHAR'" for name in names)
        # Were empty cells null, DuckDB would let a line end in extra ones.
        table = self.db.table(
            f"""SELECT * FROM read_csv({path_literal(path)}, hive_partitioning = false, auto_detect = false,
                strict_mode = true, header = true, columns = {{{types}}}, delim = {literal(delimiter)}, quote = '"',
                escape = '"', comment = '', nullstr = '\n', allow_quoted_nulls = false, compression = 'none',
                max_line_size = {limits.LINE_LENGTH}, buffer_size = {4 * limits.LINE_LENGTH})
            WHERE CASE WHEN c0 >= '!' AND NOT prefix(c0, chr(160)) THEN true
                ELSE trim(concat({", ".join(names)}), {literal(BLANKS)}) != '' END"""
        )
        table = replace(table, columns=self.text.columns)
        return table.stacked(*self.stacking) if self.stacking else table
