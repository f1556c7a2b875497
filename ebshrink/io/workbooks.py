"""Workbooks: read the table in an xlsx, xls or ods file, and write a table as xlsx."""

import html
import io
import math
import posixpath
import re
import zipfile
import zlib
from bisect import bisect_left
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from datetime import date, datetime
from decimal import Decimal
from functools import cache, reduce
from pathlib import Path
from typing import IO, Any

import pandas as pd
from python_calamine import CalamineError, CalamineWorkbook, SheetTypeEnum, SheetVisibleEnum
from xlsxwriter import Workbook
from xlsxwriter.exceptions import FileCreateError

from ebshrink.errors import InputError, suggestion
from ebshrink.io.file_format import FileFormat
from ebshrink.io.table_bounds import (
    SEARCHED_ROWS,
    Recogniser,
    check_header_row,
    footnotes_start,
    header_position,
    is_blank,
    is_value,
    second_headers,
)
from ebshrink.notes import Note
from ebshrink.tables import limits
from ebshrink.tables.labels import cell_text, quoted, tidy_text
from ebshrink.tables.memory import MemoryTable
from ebshrink.tables.notation import is_number
from ebshrink.tables.table import Origin, checked_names, folded, listing

Place = tuple[int, int]  # a row and a column, from 0
Rows = list[list[object]]


@dataclass
class Markup:
    """How a sheet is shown."""

    code_formats: dict[Place, str] = field(default_factory=dict)  # for numbers shown with leading zeros
    hidden_rows: list[range] = field(default_factory=list)
    merged: list[tuple[Place, Place]] = field(default_factory=list)  # for ods only, where calamine has none


# Reading


def from_workbook(path: Path, file_format: FileFormat, recognises: Recogniser) -> MemoryTable:
    """The table on the sheet that is asked for, or on the only sheet that holds one."""
    sheets, markups = _read_sheets(path, file_format.sheet)
    name = _sheet_with_table(sheets, recognises)
    rows = sheets[name]
    notes = [Note("sheet_read", sheet=name)] if len(sheets) > 1 else []
    if file_format.header_row:
        at = file_format.header_row - 1
        check_header_row(rows[at:], file_format.header_row)
    elif (at := header_position(rows, recognises)) and not all(is_blank(cell) for row in rows[:at] for cell in row):
        notes.append(Note("header_below_titles", place=f"row {at + 1}"))
    while all(map(is_blank, rows[-1])):
        rows.pop()
    end = at + 1 + footnotes_start(rows[at + 1 :], len(rows[at]))
    if end < len(rows):
        text = " ".join(map(cell_text, rows[end]))
        notes.append(Note("footnotes_passed_over", place=f"row {end + 1}", text=quoted(text)))
    used = [column for column in range(len(rows[at])) if not all(is_blank(row[column]) for row in rows[at:end])]
    typed = [tidy_text(cell_text(cell), guarded=False).strip() for cell in rows[at]]
    names = checked_names(typed, f"The header at row {at + 1} of sheet {name!r}")
    if extra := second_headers(rows[at + 1 : end], file_format.missing):
        notes.append(Note("second_header", place=f"row {at + 2}", rows=extra))
    filled = [number for number in range(at + 1 + extra, end) if not all(map(is_blank, rows[number]))]
    runs = markups.get(name, Markup()).hidden_rows
    if hidden := sum(bisect_left(filled, run.stop) - bisect_left(filled, run.start) for run in runs):
        notes.append(Note("hidden_rows_read", rows=hidden))
    frame = pd.DataFrame([rows[number] for number in filled], columns=names, dtype=object).iloc[:, used]
    frame = frame.mask(frame.eq(""), None).infer_objects()
    origin = Origin(typed_by_hand=True, decimal=None, notes=tuple(notes))
    return MemoryTable(list(frame.columns), frame, lambda row: f"line {filled[row] + 1} of sheet {name!r}", origin)


def _read_sheets(path: Path, wanted: str | None) -> tuple[dict[str, Rows], dict[str, Markup]]:
    try:
        markups, ods = {}, False
        if zipfile.is_zipfile(path):
            with zipfile.ZipFile(path) as archive:
                markups, ods = _read_markup(archive), "content.xml" in archive.namelist()
        with path.open("rb") as stream, CalamineWorkbook.from_filelike(stream) as book:
            names = _sheet_names(book, wanted)
            return {name: _cells(book, name, markups.get(name, Markup()), ods=ods) for name in names}, markups
    except BaseException as error:
        # calamine reports some damage as a Rust panic, whose class cannot be imported.
        damage = (CalamineError, zipfile.BadZipFile, zlib.error, EOFError, RuntimeError, UnicodeError, OverflowError)
        if isinstance(error, damage) or type(error).__name__ == "PanicException":
            raise InputError(f"The file is not a readable xlsx, xls or ods workbook: {str(error)[:200]!r}") from None
        raise


def _sheet_names(book: CalamineWorkbook, wanted: str | None) -> list[str]:
    sheets = [sheet for sheet in book.sheets_metadata if sheet.typ == SheetTypeEnum.WorkSheet]
    names = [sheet.name for sheet in sheets]
    if wanted is None:
        return [sheet.name for sheet in sheets if sheet.visible == SheetVisibleEnum.Visible]
    matches = [wanted] if wanted in names else [name for name in names if folded(name) == folded(str(wanted))]
    if not matches:
        raise InputError(
            f"There is no sheet {wanted!r}.{suggestion(str(wanted), names)} The sheets are {listing(names)}."
        )
    return matches


def _cells(book: CalamineWorkbook, name: str, markup: Markup, *, ods: bool) -> Rows:
    """The cells as they are shown: codes with their zeros, and a merged cell on every row that it spans."""
    sheet = book.get_sheet_by_name(name, load_merged_cells=not ods)
    last_row, last_column = sheet.end or (0, 0)
    _refuse_huge_sheet(last_row + 1, last_column + 1)
    rows: Rows = list(sheet.to_python(skip_empty_area=False))  # type: ignore[arg-type]
    for (row, column), code_format in markup.code_formats.items():
        if row < len(rows) and column <= last_column:
            rows[row][column] = _as_code(rows[row][column], code_format)
    _unmerge(rows, markup.merged if ods else sheet.merged_cell_ranges or [])
    return rows


def _as_code(cell: object, code_format: str) -> object:
    """2139 under 00000 is "02139"."""
    if type(cell) not in (int, float) or not (digits := cell_text(cell).zfill(code_format.count("0"))).isdigit():
        return cell
    extra = len(digits) - code_format.count("0")
    return digits[:extra] + code_format.replace("0", "{}").format(*digits[extra:])


def _unmerge(rows: Rows, merged: list[tuple[Place, Place]]) -> None:
    """Copy each merged cell down its rows. A number is not copied to a row with no data, or it would count twice."""
    copies = [
        (row, left, rows[top][left])
        for (top, left), (bottom, _) in merged
        for row in rows[top + 1 : bottom + 1]
        if left < len(row) and (not is_number(rows[top][left]) or any(map(is_value, row)))
    ]
    for row, column, cell in copies:
        row[column] = cell


def _sheet_with_table(sheets: dict[str, Rows], recognises: Recogniser) -> str:
    tops = {name: rows[:SEARCHED_ROWS] for name, rows in sheets.items() if rows}
    if not tops:
        raise InputError("The workbook is empty.")
    known = [name for name, top in tops.items() if any(recognises([*map(cell_text, row)]) for row in top)]
    numeric = [name for name, top in tops.items() if sum(any(map(is_number, row)) for row in top) > 2]
    candidates = known or numeric or [max(tops, key=lambda name: len(sheets[name]))]
    if len(candidates) > 1:
        raise InputError(f"More than one sheet holds a table: {listing(candidates)}; give --sheet.")
    return candidates[0]


# What calamine does not report, from one scan of the XML. The scan also refuses a huge workbook before it is
# opened, since calamine allocates every cell up to the farthest value.


_ATTRIBUTE = re.compile(rb"""(?:\w+:)?([\w-]+)=(["'])(.*?)\2""")
_XLSX_CELL = re.compile(rb"""<(?:\w+:)?c\s[^<>]*?\br=["']([A-Za-z]{1,9})([0-9]{1,12})["']([^<>]*)(?<!/)>""")
_XLSX_STYLE = re.compile(rb"""\bs=["']([0-9]{1,9})""")
_XLSX_HIDDEN_ROW = re.compile(rb"""<(?:\w+:)?row\s(?=[^<>]*\bhidden=["'](?:1|true))[^<>]*?\br=["']([0-9]{1,12})""")
_CODE_FORMAT = re.compile(r"0[0 -]*0")  # 00000, or 000-00-0000
_ODS_TAG = re.compile(
    rb"<table:(table|table-row|table-cell|covered-table-cell)(\s[^<>]*)?/?>(?:\s*<text:p>(0[0-9][0-9 -]*)</text:p>)?"
)
_ODS_COUNT = re.compile(rb"""-(repeated|rows-spanned)=["']([0-9]{1,18})""")


def _read_markup(archive: zipfile.ZipFile) -> dict[str, Markup]:
    """Each sheet's markup, by its name."""
    if (size := sum(member.file_size for member in archive.infolist())) > limits.WORKBOOK_BYTES:
        raise InputError(
            f"The workbook unpacks to {size / 1e6:,.0f} MB; the limit is {limits.WORKBOOK_BYTES / 1e6:,.0f} MB. "
            "Save the table as CSV."
        )
    if "content.xml" in archive.namelist():
        with archive.open("content.xml") as xml:
            return _ods_markup(xml)
    formats, by_member = _code_formats(archive), {}
    for member in archive.infolist():
        with archive.open(member) as xml:
            by_member[member.filename] = _xlsx_markup(xml, formats)
    members = {
        link.get("Id"): posixpath.join("/xl", link.get("Target", "")).lstrip("/")
        for link in _tags(_member(archive, "xl/_rels/workbook.xml.rels"), "Relationship")
    }
    sheets = _tags(_member(archive, "xl/workbook.xml"), "sheet")
    return {sheet.get("name", ""): by_member.get(members.get(sheet.get("id"), ""), Markup()) for sheet in sheets}


def _refuse_huge_sheet(rows: int, columns: int) -> None:
    """Refuse a sheet whose last value lies too far from A1."""
    if rows * columns > limits.SHEET_CELLS:
        raise InputError(
            f"A sheet spans {rows:,} rows and {columns:,} columns; the limit is {limits.SHEET_CELLS:,} cells. "
            "Clear any stray cells far from the table, or save it as CSV."
        )


def _blocks(xml: IO[bytes]) -> Iterator[bytes]:
    """Pieces that end between tags, and between rows where there are any."""
    rest = b""
    while block := xml.read(1 << 20):
        text = rest[-100_000:] + block
        whole, end, rest = text.rpartition(b"row>" if b"row>" in text[-100_000:] else b">")
        yield whole + end
    yield rest


def _member(archive: zipfile.ZipFile, name: str) -> bytes:
    return archive.read(name) if name in archive.namelist() else b""


def _attributes(tag: bytes) -> dict[str, str]:
    return {name.decode(): html.unescape(value.decode()) for name, _, value in _ATTRIBUTE.findall(tag)}


def _tags(xml: bytes, name: str) -> list[dict[str, str]]:
    return [_attributes(tag) for tag in re.findall(rb"<(?:\w+:)?%b\b([^<]*)" % name.encode(), xml)]


def _code_formats(archive: zipfile.ZipFile) -> dict[int, str]:
    """The cell styles that pad a number with zeros, each with its format."""
    styles = _member(archive, "xl/styles.xml")
    formats = {
        tag.get("numFmtId"): re.sub(r'[\\"]|;.*', "", tag.get("formatCode", ""))
        for tag in _tags(styles.partition(b"cellXfs")[0], "numFmt")
    }
    used = [formats.get(tag.get("numFmtId"), "") for tag in _tags(styles.partition(b"cellXfs")[2], "xf")]
    return {style: code for style, code in enumerate(used) if _CODE_FORMAT.fullmatch(code)}


@cache
def _column_number(letters: bytes) -> int:
    return reduce(lambda number, letter: 26 * number + letter - ord("@"), letters.upper(), 0)


def _xlsx_markup(xml: IO[bytes], formats: Mapping[int, str]) -> Markup:
    markup, rows, columns = Markup(), 0, 0
    for block in _blocks(xml):
        cells = _XLSX_CELL.findall(block)
        rows = max(rows, max((int(row) for _, row, _ in cells), default=0))
        columns = max(columns, max(map(_column_number, {letters for letters, _, _ in cells}), default=0))
        _refuse_huge_sheet(rows, columns)
        for letters, row, attributes in cells if formats else ():
            if (style := _XLSX_STYLE.search(attributes)) and int(style[1]) in formats:
                markup.code_formats[int(row) - 1, _column_number(letters) - 1] = formats[int(style[1])]
        if b"hidden=" in block:
            markup.hidden_rows += [range(int(row) - 1, int(row)) for row in _XLSX_HIDDEN_ROW.findall(block)]
    return markup


def _ods_markup(xml: IO[bytes]) -> dict[str, Markup]:
    """Each sheet's markup. In ods, rows and cells state how often they repeat, and a cell holds its shown text."""
    sheets: dict[str, Markup] = {}
    markup, rows, columns, widest = Markup(), range(0), range(0), 0
    for block in _blocks(xml):
        for tag, attributes, code in _ODS_TAG.findall(block):
            counts = dict(_ODS_COUNT.findall(attributes))
            repeats = int(counts.get(b"repeated", 1))
            if tag == b"table":
                markup, rows, widest = sheets.setdefault(_attributes(attributes).get("name", ""), Markup()), range(0), 0
            elif tag == b"table-row":
                rows, columns = range(rows.stop, rows.stop + repeats), range(0)
                if b"visibility" in attributes and _attributes(attributes).get("visibility") != "visible":
                    markup.hidden_rows.append(rows)
            else:
                columns = range(columns.stop, columns.stop + repeats)
                if b"value" not in attributes:
                    continue
                widest = max(widest, columns.stop)
                _refuse_huge_sheet(rows.stop, widest)
                if code:
                    shown = re.sub("[0-9]", "0", code.decode())
                    markup.code_formats |= {(row, column): shown for row in rows for column in columns}
                if spanned := int(counts.get(b"rows-spanned", 0)):
                    markup.merged.append(((rows.start, columns.start), (rows.start + spanned - 1, columns.start)))
    return sheets


# Writing


MAX_ROWS, MAX_COLUMNS, MAX_CHARACTERS = 1_048_575, 16_384, 32_767  # Excel's own limits, under one header row
_DIGITS = 15  # Excel keeps no more, so a longer identifier or amount survives only as text
_BLOCK = 10_000


def write_xlsx(frame: pd.DataFrame, draft: Path) -> None:
    """Write one sheet with a frozen, filterable header. Scratch files go beside the draft."""
    _check_fits(frame)
    packed = io.BytesIO()  # a zip file that fails on disk complains a second time when it is collected
    options = {"constant_memory": True, "tmpdir": draft.parent, "use_zip64": True, "remove_timezone": True}
    workbook = Workbook(packed, options)
    sheet = workbook.add_worksheet("ebshrink")
    styles = {
        date: workbook.add_format({"num_format": "yyyy-mm-dd"}),
        datetime: workbook.add_format({"num_format": "yyyy-mm-dd hh:mm:ss"}),
    }
    _write_header(sheet, frame, workbook.add_format({"bold": True}))
    for start in range(0, len(frame), _BLOCK):
        block = frame.iloc[start : start + _BLOCK].astype(object)
        for row, values in enumerate(block.where(block.notna(), None).to_numpy().tolist(), start + 1):
            for column, value in enumerate(values):
                _write_cell(sheet, row, column, value, styles)
    try:
        workbook.close()
    except FileCreateError as error:
        raise error.args[0] from None
    draft.write_bytes(packed.getbuffer())


def _check_fits(frame: pd.DataFrame) -> None:
    rows, columns = frame.shape
    if rows > MAX_ROWS or columns > MAX_COLUMNS:
        raise InputError(
            f"A worksheet holds {MAX_ROWS:,} rows by {MAX_COLUMNS:,} columns, and this table is {rows:,} by "
            f"{columns:,}; write CSV or Parquet."
        )


def _write_header(sheet: Any, frame: pd.DataFrame, bold: object) -> None:
    for column, (name, values) in enumerate(frame.items()):
        texts = [] if values.dtype.kind == "f" else values.head(1000).tolist()
        longest = max(len(str(text)) for text in [f"{name} ▼", *texts])
        sheet.set_column(column, column, min(max(longest + 2, 12), 60))
        sheet.write_string(0, column, _whole(str(name), 0, column), bold)
    sheet.freeze_panes(1, 0)
    sheet.autofilter(0, 0, len(frame), frame.shape[1] - 1)


def _write_cell(sheet: Any, row: int, column: int, value: object, styles: dict[type[date], Any]) -> None:
    """Choose the cell's type here: XlsxWriter's own `write` would make formulas and links of text."""
    if isinstance(value, float) and math.isfinite(value):
        sheet.write_number(row, column, value)
    elif isinstance(value, bool):
        sheet.write_boolean(row, column, value)
    elif isinstance(value, int | Decimal) and _fits_a_cell(value):
        sheet.write_number(row, column, value)
    elif isinstance(value, date) and value.year > 1900:
        sheet.write_datetime(row, column, value, styles[datetime if isinstance(value, datetime) else date])
    elif value is not None and (text := str(value)):
        sheet.write_string(row, column, _whole(text, row, column))


def _fits_a_cell(number: int | Decimal) -> bool:
    return abs(number) < 10**_DIGITS and (isinstance(number, int) or Decimal(f"{number:.{_DIGITS}g}") == number)


def _whole(text: str, row: int, column: int) -> str:
    """Refuse text that XlsxWriter would cut short in silence."""
    if len(text) > MAX_CHARACTERS:
        raise InputError(
            f"A worksheet cell holds {MAX_CHARACTERS:,} characters, and row {row + 1}, column {column + 1} has "
            f"{len(text):,}; write CSV or Parquet."
        )
    return text
