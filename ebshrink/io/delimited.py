"""The table in a delimited text file."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import chain, dropwhile, islice, pairwise

import pandas as pd

from ebshrink.errors import InputError
from ebshrink.io.footnotes import footnotes_start
from ebshrink.io.header import SEARCHED_ROWS, Recogniser, check_header_row, header_position, is_blank, second_headers
from ebshrink.io.text import Record, TextFile
from ebshrink.notes import Note
from ebshrink.tables import limits
from ebshrink.tables.labels import quoted, tidy_text
from ebshrink.tables.memory import MemoryTable
from ebshrink.tables.names import checked_names
from ebshrink.tables.notation import fits
from ebshrink.tables.table import Origin
from ebshrink.wording.words import counted


@dataclass(frozen=True)
class Delimited:
    """Where the table stands in its file."""

    file: TextFile
    header_line: int  # the last, if it has several
    header: list[str]  # as typed
    columns: list[str]
    origin: Origin
    footnotes_line: int | None = None

    def body(self) -> Iterator[Record]:
        """Every record below the header."""
        return dropwhile(lambda record: record[0] <= self.header_line, self.file.records())

    def without_footnotes(self, last: Sequence[Record]) -> "Delimited":
        """The table up to the notes among these, the file's last records."""
        at = footnotes_start([cells for _, cells in last], len(self.columns))
        if at == len(last):
            return self
        line, cells = last[at]
        note = Note("footnotes_passed_over", place=f"line {line}", text=quoted(" ".join(cells)))
        return replace(self, footnotes_line=line, origin=replace(self.origin, notes=(*self.origin.notes, note)))

    def rows(self, records: Iterable[Record]) -> Iterator[Record]:
        """The data rows among these records. Blank ones are passed over, and a ragged one is an error."""
        width = len(self.columns)
        for line, cells in records:
            if line == self.footnotes_line:
                return
            if len(cells) == width:
                yield line, cells
            elif cells:
                raise InputError(self._ragged(line, cells))

    def _ragged(self, line: int, cells: list[str]) -> str:
        found = f"At line {line}: {counted(len(cells), 'cell')}, but the header has {len(self.columns)}"
        if len(cells) < len(self.columns):
            return f"{found}; column {self.columns[len(cells)]!r} is the first one missing."
        advice = f"put quotes around a cell that holds {self.file.delimiter!r}"
        return f"{found}, ending with column {self.columns[-1]!r}; {advice}."

    def in_memory(self, records: Iterable[Record]) -> MemoryTable:
        """The data rows among these records, as a table."""
        rows = list(self.rows(records))
        names = [typed if typed.strip() else name for typed, name in zip(self.header, self.columns, strict=True)]
        frame = pd.DataFrame([cells for _, cells in rows], columns=names, dtype=object)
        lines = [line for line, _ in rows]
        return MemoryTable(self.columns, frame, lambda position: f"line {lines[position]}", self.origin)


def find_table(file: TextFile, recognises: Recogniser, header_row: int | None) -> Delimited:
    """The header and the columns, from the file's first lines."""
    top, _ = first_records(islice(file.records(), 2 * SEARCHED_ROWS), limits.LINE_LENGTH)
    rows = [cells for _, cells in top]
    if header_row:
        check_header_row(rows, header_row)
    at = 0 if header_row else header_position(rows, recognises)
    line, header = top[at]
    notes = [] if file.encoding == "utf-8" else [Note("text_encoding", encoding=file.encoding)]
    if any(rows[:at]):
        notes.append(Note("header_below_titles", place=f"line {line}"))
    below = _rows_of_one_width(rows[at + 1 :])
    if _has_row_names(file, header, below):
        header = ["", *header]
        notes.append(Note("header_one_cell_short"))
    header = _as_wide_as_the_rows(header, below)
    columns = checked_names([tidy_text(name, guarded=True).strip() for name in header], f"The header at line {line}")
    if extra := second_headers(rows[at + 1 :]):
        notes.append(Note("second_header", place=f"line {top[at + 1][0]}", rows=extra))
        line = top[at + extra][0]
    origin = Origin(
        typed_by_hand=True, guarded=True, decimal="." if file.delimiter == "," else None, notes=tuple(notes)
    )
    return Delimited(file, line, header, columns, origin)


def first_records(records: Iterator[Record], characters: float) -> tuple[list[Record], bool]:
    """The records that fill about so many characters, and whether those are all."""
    taken = []
    for record in records:
        taken.append(record)
        characters -= sum(map(len, record[1])) + len(record[1]) + 1
        if characters < 0 and len(taken) > 2:
            return taken, False
    return taken, True


def _rows_of_one_width(rows: list[list[str]]) -> list[list[str]]:
    """The rows above any notes, or none if they differ in width."""
    width = len(next(filter(None, rows), []))
    rows = [cells for cells in rows[: footnotes_start(rows, width)] if cells]
    return rows if all(len(cells) == width for cells in rows) else []


def _has_row_names(file: TextFile, header: list[str], rows: list[list[str]]) -> bool:
    """R writes a table's row names, which are distinct, in a first column that has no cell in the header."""
    if not rows or len(rows[0]) != len(header) + 1 or all(is_blank(cells[-1]) for cells in rows):
        return False
    if len({cells[0] for cells in rows}) < len(rows):
        return False
    # An unquoted 1,5 or 1,200 in every row adds a cell too. R's own commas come with quotes.
    split_number = file.delimiter == "," and any(
        all(fits("[^0-9]{0,2}[0-9]+,[0-9][0-9.]*[^0-9]{0,2}", ",".join(pair)) for pair in pairs)
        for pairs in zip(*(pairwise(cells[1:]) for cells in rows), strict=True)
    )
    return not split_number or next(file.lines()).startswith('"')


def _as_wide_as_the_rows(header: list[str], rows: list[list[str]]) -> list[str]:
    """Some programs end the header with a delimiter and not the rows, or the reverse."""
    width = len(rows[0]) if rows else len(header)
    if all(is_blank("".join(cells[min(width, len(header)) :])) for cells in chain([header], rows)):
        return [*header, *[""] * width][:width]
    return header
