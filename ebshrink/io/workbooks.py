"""The table in an xlsx, xls or ods workbook."""

import zipfile
import zlib
from bisect import bisect_left
from pathlib import Path

import pandas as pd
from python_calamine import CalamineError, CalamineWorkbook, SheetTypeEnum, SheetVisibleEnum

from ebshrink.errors import InputError, suggestion
from ebshrink.io.file_format import FileFormat
from ebshrink.io.footnotes import footnotes_start, is_value
from ebshrink.io.header import SEARCHED_ROWS, Recogniser, check_header_row, header_position, is_blank, second_headers
from ebshrink.io.workbook_markup import Markup, Place, read_markup, refuse_vast
from ebshrink.notes import Note
from ebshrink.tables.labels import cell_text, quoted, tidy_text
from ebshrink.tables.memory import MemoryTable
from ebshrink.tables.names import checked_names, folded, listing
from ebshrink.tables.notation import is_number
from ebshrink.tables.table import Origin

Rows = list[list[object]]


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
    if extra := second_headers(rows[at + 1 : end]):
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
                markups, ods = read_markup(archive), "content.xml" in archive.namelist()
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
    refuse_vast(last_row + 1, last_column + 1)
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
    """Rows with no number of their own only make room for the row above, whose numbers must not count twice."""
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
