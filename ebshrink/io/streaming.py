"""Delimited text that DuckDB streams, so that it need not fit in memory.

Python's reader defines what a file means. DuckDB, many times faster, is given only what it reads the same way: the file
itself while that is plain, and otherwise the rows that Python's reader found.
"""

import csv
import io
import shutil
from collections import deque
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import islice
from pathlib import Path
from typing import TypeVar

import duckdb
import pandas as pd

from ebshrink.errors import InputError
from ebshrink.io.database import Database, literal, path_literal
from ebshrink.io.delimited import Delimited
from ebshrink.io.footnotes import MOST_LINES, footnotes_start
from ebshrink.io.header import BLANKS
from ebshrink.io.text import Record, is_gzipped
from ebshrink.tables import limits
from ebshrink.tables.lazy import LazyTable
from ebshrink.tables.memory import MemoryTable
from ebshrink.tables.table import Origin, Request
from ebshrink.tables.tally import Tally

T = TypeVar("T")

_TAIL_BYTES = 1 << 17


def stream(text: Delimited, first: list[Record], db: Database) -> "StreamedText":
    """The table, whose `first` records serve as its sample."""
    plain = _as_utf8(text, db.scratch / "copy.csv")
    if _may_end_in_notes(text, plain):
        text = text.without_footnotes(list(deque(text.body(), MOST_LINES)))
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
    """A look at the last bytes, which spares most files a pass by Python's reader."""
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

    def tally(self, request: Request) -> Tally:
        return self._run(lambda table: table.tally(request))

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
