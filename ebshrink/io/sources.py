"""Open whatever the user gave as a table: a frame, a query, standard input, or a file of any format."""

import math
import os
import re
import shutil
import struct
import sys
import tempfile
from collections.abc import Callable, Collection, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import TypeVar

import pandas as pd

from ebshrink.errors import InputError
from ebshrink.io.delimited import find_table, first_records, inspect_text
from ebshrink.io.file_format import FileFormat
from ebshrink.io.table_bounds import Recogniser
from ebshrink.tables import limits
from ebshrink.tables.memory import MemoryTable, from_pandas
from ebshrink.tables.table import Table, folded

LabelTest = Callable[[str, pd.Series], bool]  # of a column's name, and its value labels
Data = TypeVar("Data")

# Text up to this size is read sooner than DuckDB starts.
SMALL_FILE = 1_000_000
SAMPLE_CHARACTERS = 50_000

_WORKBOOK = (b"PK\x03\x04", b"\xd0\xcf\x11\xe0")
_STATA = re.compile(rb"<stata_dta>|[\x66-\x73][\x01\x02]\x01")  # since Stata 13, and before


@contextmanager
def rereadable(data: Data) -> Iterator[Data | Path]:
    """A frame itself, a file's path with `~` expanded, or a temporary copy of standard input or a pipe."""
    if not isinstance(data, str | os.PathLike):
        yield data
        return
    name = os.path.expanduser(os.fsdecode(data))  # noqa: PTH111  (Path.expanduser raises on "~$book.xlsx")
    if data != "-" and (os.path.isfile(name) or os.path.isdir(name)):  # noqa: PTH112, PTH113  (Path("") is ".")
        yield Path(name)
        return
    with ExitStack() as stack:
        try:
            source = sys.stdin.buffer if data == "-" else stack.enter_context(Path(name).open("rb"))
            copy = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="ebshrink-"))) / "input"
            with copy.open("wb") as target:
                shutil.copyfileobj(source, target)
        except (OSError, ValueError) as error:
            raise _unreadable(data, error) from None
        yield copy


def run_once(data: object) -> object:
    """Fetch an engine's rows, since a query need not repeat their order. Other data are returned as they are."""
    if isinstance(data, pd.DataFrame | str | os.PathLike):
        return data
    from ebshrink.io.engines import from_engine

    return from_engine(data).frame()


def _unreadable(data: object, error: Exception) -> InputError:
    return InputError(f"Cannot read {str(data)[:200]!r}: {getattr(error, 'strerror', None) or error}.")


@contextmanager
def open_table(
    data: object,
    file_format: FileFormat,
    recognises: Recogniser,
    named: Collection[str],
    measured: Collection[str],
    unusable: LabelTest,
) -> Iterator[Table]:
    """The table in a frame, a file or a folder. A file is known by its first bytes, whatever its name.

    `named` are the columns that the user gave a role, and `measured` those of them that must hold numbers. A Stata
    column whose value labels are `unusable` gives its codes.
    """
    if isinstance(data, pd.DataFrame):
        yield from_pandas(data)
        return
    if not isinstance(data, str | os.PathLike):
        from ebshrink.io.engines import from_engine

        yield from_engine(data)
        return
    with rereadable(data) as readable, ExitStack() as stack:
        try:
            path = Path(readable)
            form = _form(path)
            if file_format.sheet is not None and form != "workbook":
                raise InputError("--sheet is for workbooks, and this file is not one.")
            if file_format.header_row is not None and form not in ("workbook", "text"):
                raise InputError(f"--header-row is for text and workbooks; a {form} file names its own columns.")
            if form == "workbook":
                from ebshrink.io.workbooks import from_workbook

                yield from_workbook(path, file_format, recognises)
            elif form == "Stata":
                yield _from_stata(path, named, measured, unusable)
            elif form == "Parquet":
                from ebshrink.io.parquet import from_parquet
                from ebshrink.io.streaming import database

                yield from_parquet(path, stack.enter_context(database()), named)
            else:
                yield _from_text(path, file_format, recognises, stack)
        except OSError as error:
            raise _unreadable(data, error) from None


def _form(path: Path) -> str:
    if path.is_dir():
        return "Parquet"
    with path.open("rb") as stream:
        signature = stream.read(11)
    if signature.startswith(b"PAR1\x15") or (signature.startswith(b"PAR1") and path.suffix.lower() == ".parquet"):
        return "Parquet"
    return "workbook" if signature.startswith(_WORKBOOK) else "Stata" if _STATA.match(signature) else "text"


def _from_text(path: Path, file_format: FileFormat, recognises: Recogniser, stack: ExitStack) -> Table:
    text = find_table(inspect_text(path, file_format), recognises, file_format)
    broad, small = len(text.columns) > limits.STREAMED_COLUMNS, path.stat().st_size <= SMALL_FILE
    first, complete = first_records(text.body(), math.inf if broad else 2 * SMALL_FILE if small else SAMPLE_CHARACTERS)
    if complete and (small or broad):  # a small gzip file may not be
        return text.without_footnotes(first).in_memory(first)
    from ebshrink.io.streaming import database, stream

    return stream(text, first, stack.enter_context(database()))


def _from_stata(path: Path, named: Collection[str], measured: Collection[str], unusable: LabelTest) -> MemoryTable:
    """A column whose values all have labels gives those, unless it is `measured` or they are `unusable`.

    It then gives its codes: `died` is 1, not "Dead", and `wave` is 2, not "Follow-up".
    """
    try:
        frame = _read_stata(path, convert_categoricals=False)
    except (ValueError, struct.error, LookupError, AssertionError, StopIteration, OverflowError) as error:
        raise InputError(f"The file is not a readable Stata file: {str(error)[:200]!r}") from None
    coded = [name for name in frame.columns if folded(name) not in map(folded, measured)]
    # pandas refuses all the columns if one of them gives two codes the same label.
    for columns in (coded, [name for name in coded if folded(name) in map(folded, named)]):
        with suppress(ValueError):
            labelled = _read_stata(path, convert_categoricals=True, columns=columns).select_dtypes("category")
            for name, cells in labelled.items():
                labels = pd.Series(cells.cat.categories)
                if all(isinstance(label, str) for label in labels) and not unusable(str(name), labels):
                    frame[name] = cells
            break
    for name in frame.columns:
        if frame[name].dtype != "category" and pd.api.types.is_string_dtype(frame[name]):
            frame[name] = frame[name].mask(frame[name] == "")  # Stata's missing text
    return from_pandas(frame)


def _read_stata(path: Path, *, convert_categoricals: bool, columns: list[str] | None = None) -> pd.DataFrame:
    with path.open("rb") as stream:
        return pd.read_stata(stream, convert_categoricals=convert_categoricals, columns=columns)
