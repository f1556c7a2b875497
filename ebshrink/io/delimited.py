"""Delimited text: detect its encoding and delimiter, split it into records, and find the table among them."""

import codecs
import csv
import gzip
import io
import re
import zlib
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial
from itertools import chain, dropwhile, islice, pairwise
from pathlib import Path
from typing import IO

import pandas as pd

from ebshrink.errors import InputError
from ebshrink.io.file_format import FileFormat
from ebshrink.io.table_bounds import (
    BLANKS,
    SEARCHED_ROWS,
    Recogniser,
    check_header_row,
    footnotes_start,
    header_position,
    is_blank,
    second_headers,
)
from ebshrink.notes import Note
from ebshrink.tables import limits
from ebshrink.tables.labels import quoted, tidy_text
from ebshrink.tables.memory import MemoryTable
from ebshrink.tables.notation import fits
from ebshrink.tables.table import Origin, checked_names
from ebshrink.wording.words import counted

Record = tuple[int, list[str]]

WIDE_GAP = "  "  # as a delimiter, two spaces or more, which leaves single spaces to the labels

_ENCODINGS = ("ascii", "utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "cp1252")
_ENCODING_SAMPLE = 1 << 24
_DELIMITERS = ",;\t|"
_MOST_BLANK_LINES = 1_100_000  # a spreadsheet may save all of its 1,048,576 rows
_WEB_PAGE = re.compile(r"(?i)\s*(<(!doctype|\?xml|html|head|meta|body|style|div|table)[\s>]|mime-version:)")


@dataclass(frozen=True)
class TextFile:
    """A file, and how its bytes become cells."""

    path: Path
    encoding: str
    first_line: int = 1  # what stands above it is never parsed
    delimiter: str = ","
    spaced: bool = False  # spaces may follow a delimiter, and are no part of the next cell

    @contextmanager
    def open(self) -> Iterator[IO[str]]:
        """The whole text, with its own line ends."""
        encoding = "utf-8-sig" if self.encoding == "utf-8" else self.encoding
        try:
            with _open_bytes(self.path) as stream, io.TextIOWrapper(stream, encoding, newline="") as text:
                yield text
        except UnicodeError:
            raise InputError(
                f"The file is not {self.encoding} text throughout; give its --encoding, such as cp1252."
            ) from None

    def lines(self) -> Iterator[str]:
        """The lines from `first_line` on."""
        with self.open() as text:
            for number, line in enumerate(iter(partial(text.readline, limits.LINE_LENGTH + 1), ""), 1):
                if len(line) > limits.LINE_LENGTH:
                    raise InputError(f"Line {number} is longer than the limit of {limits.LINE_LENGTH:,} characters.")
                if number >= self.first_line:
                    yield line

    def records(self) -> Iterator[Record]:
        """The records from `first_line` on."""
        return self.split(self.lines())

    def split(self, lines: Iterable[str]) -> Iterator[Record]:
        """These lines as records. A run of blank ones is one record with no cells."""
        if self.delimiter == WIDE_GAP:
            lines = (re.sub(" {2,}", "\t", line.strip()) for line in lines)
        elif self.delimiter == " ":
            lines = (line.strip() for line in lines)
        delimiter = "\t" if self.delimiter == WIDE_GAP else self.delimiter
        reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=self.spaced, strict=True)
        line, blank_lines, in_gap = self.first_line, 0, False
        try:
            for cells in reader:
                if cells and "".join(cells).strip(BLANKS):
                    yield line, cells
                    in_gap = False
                elif not in_gap:
                    yield line, []
                    in_gap = True
                elif (blank_lines := blank_lines + 1) > _MOST_BLANK_LINES and blank_lines > 0.9 * line:
                    raise InputError(f"The file is nearly all blank lines; the limit is {_MOST_BLANK_LINES:,}.")
                line = self.first_line + reader.line_num
        except csv.Error as error:
            raise InputError(
                f"At line {line}: a quotation mark is misplaced or a cell is too long ({error})."
            ) from None


def is_gzipped(path: Path) -> bool:
    """Whether the file's content, whatever its name, is gzip."""
    with path.open("rb") as stream:
        return stream.read(2) == b"\x1f\x8b"


@contextmanager
def _open_bytes(path: Path) -> Iterator[IO[bytes]]:
    try:
        with gzip.open(path) if is_gzipped(path) else path.open("rb") as stream:
            yield stream  # type: ignore[misc]
    except (gzip.BadGzipFile, EOFError, zlib.error) as error:
        raise InputError(f"The gzip file is damaged: {error}.") from None


def inspect_text(path: Path, file_format: FileFormat) -> TextFile:
    """The file with its encoding and delimiter, as given or as detected."""
    encoding = codecs.lookup(file_format.encoding or _detect_encoding(path)).name
    file = TextFile(path, "utf-8" if encoding in ("ascii", "utf-8-sig") else encoding, file_format.header_row or 1)
    lines = list(islice(file.lines(), 60))
    sample = "".join(lines)[: 1 << 16]
    if _WEB_PAGE.match(sample):
        raise InputError(
            "The file is a web page (HTML or XML), whatever its name; open it in a spreadsheet and save it as "
            "CSV or xlsx."
        )
    delimiter = file_format.delimiter or _aligning_gap(lines) or _detect_delimiter(sample)
    return replace(file, delimiter=delimiter, spaced=delimiter.startswith(" ") or f'{delimiter} "' in sample)


def _detect_encoding(path: Path) -> str:
    import chardet

    with _open_bytes(path) as stream:
        whole_lines = stream.read(_ENCODING_SAMPLE) + stream.readline(limits.LINE_LENGTH)
    # chardet takes a short text with an escape code in it for binary. Real binary then fails to decode.
    found = chardet.detect(whole_lines, include_encodings=_ENCODINGS, max_bytes=len(whole_lines) + 1)
    return found["encoding"] or "utf-8"


def _aligning_gap(lines: list[str]) -> str | None:
    """For columns aligned with spaces: one space or a wide gap, whichever gives more lines the same width."""
    lines = [re.sub(r'"[^"]*"', "x", line).strip("\r\n ") for line in lines if line.strip()]
    # A delimiter is in the header and in the rows. Elsewhere a mark is part of a number, or punctuation.
    marked = [line for line in lines if re.search(r"[;\t|]|(?<![0-9]),|,(?![0-9])", line)]
    if any(", " not in line for line in marked) or 2 * len(marked) >= len(lines):
        return None
    usual = {
        gap: Counter(len(re.split(f"{gap}+", line)) for line in lines).most_common(1)[0] for gap in (" ", WIDE_GAP)
    }
    splitting = {gap: count for gap, (width, count) in usual.items() if width > 1}
    return max(splitting, key=lambda gap: splitting[gap], default=None)


def _detect_delimiter(sample: str) -> str:
    present = [mark for mark in _DELIMITERS if mark in sample]
    if len(present) <= 1:
        return present[0] if present else ","
    import clevercsv

    dialect = clevercsv.Detector().detect(sample.replace("\0", ""), delimiters=present)
    if dialect is None or not dialect.delimiter:
        raise InputError(f"The columns could be separated by any of {', '.join(map(repr, present))}; give --delimiter.")
    return dialect.delimiter


# From records to a table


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
        """The table without any footnotes, which are sought among the file's `last` records."""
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


def find_table(file: TextFile, recognises: Recogniser, file_format: FileFormat) -> Delimited:
    """The header and the columns, from the file's first lines."""
    top, _ = first_records(islice(file.records(), 2 * SEARCHED_ROWS), limits.LINE_LENGTH)
    rows = [cells for _, cells in top]
    if file_format.header_row:
        check_header_row(rows, file_format.header_row)
    at = 0 if file_format.header_row else header_position(rows, recognises)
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
    if extra := second_headers(rows[at + 1 :], file_format.missing):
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
