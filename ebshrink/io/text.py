"""A delimited text file as records of cells, each with its line."""

import codecs
import csv
import gzip
import io
import re
import zlib
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial
from itertools import islice
from pathlib import Path
from typing import IO

from ebshrink.errors import InputError
from ebshrink.io.file_format import FileFormat
from ebshrink.io.header import BLANKS
from ebshrink.tables import limits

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
    """One space or a wide gap, whichever gives more lines one width, if no other delimiter is at work."""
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
