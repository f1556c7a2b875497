"""Where the table lies among a file's rows: below any titles and its header, and above any footnotes."""

import re
from collections import Counter
from collections.abc import Callable, Collection, Sequence

from ebshrink.errors import InputError
from ebshrink.tables.notation import MARKER, MISSING, NO, TOP_CODE, YES, fits, is_number

Row = Sequence[object]
Recogniser = Callable[[list[str]], bool]  # whether a row of names is the header that the user means

SEARCHED_ROWS = 100
BLANKS = " \t\u00a0"

_DATA_WORDS = ("yes", "no", "true", "false", "na", "n/a", "nan")
_LIKE_DATA = rf"{MISSING}|{MARKER}|{TOP_CODE}|-?[0-9][0-9.,]* ?(?:[(\[*†‡].*|[a-z])"  # the last has a footnote's mark
# Export details ("Year, 2024") may hold numbers. They end at a gap before a header, and are not a table themselves.
_DETAILS = re.compile(r"(?![ t]*w+dd)[ twd]{1,12}? (?=t*w+d)")


def is_blank(cell: object) -> bool:
    """Whether a cell shows nothing."""
    return isinstance(cell, str) and not cell.strip(BLANKS)


def header_position(rows: Sequence[Row], recognises: Recogniser) -> int:
    """Which row is the header. Titles and export details may come before it, but data may not."""
    rows = rows[: 2 * SEARCHED_ROWS]
    filled = [sum(not is_blank(cell) for cell in row) for row in rows]
    if not any(filled):
        raise InputError("The file is empty.")
    # Titles are narrower than the table. A header may lack one name, that of an index.
    [(usual, _)] = Counter(count for count in reversed(filled) if count > 1).most_common(1) or [(1, 0)]
    broad = [at for at, count in enumerate(filled) if count >= usual - (count > 1 and is_blank(rows[at][0]))]
    shape = "".join(_shape(row, count, usual) for row, count in zip(rows, filled, strict=True))
    start = details.end() if (details := _DETAILS.match(shape)) else 0
    first_data = next((at for at in broad if at >= start and shape[at] == "d"), len(rows))
    for at in range(min(first_data + 1, len(rows), SEARCHED_ROWS)):
        if filled[at] and recognises([str(cell) for cell in rows[at]]):
            return at
    worded = [at for at in range(start, first_data) if shape[at] == "w" and (at in broad or at + 1 == first_data)]
    if not worded or first_data == len(rows):
        return broad[0]
    # Of the rows of words since the last gap, the fullest; a row of units would come after it.
    gap = shape.rfind(" ", 0, worded[-1])
    return max((at for at in worded if at > gap), key=lambda at: filled[at])


def second_headers(below: Sequence[Row], missing: Collection[object]) -> int:
    """How many of the rows below a header only describe its columns, with longer names or units.

    Such a row has words over the columns of numbers. One word repeated beside a label may be a group with no data.
    """
    markers = {str(text).strip().lower() for text in missing}
    below = [row for row in below[:SEARCHED_ROWS] if len(row) == len(below[0])]
    numeric = [at for at, cells in enumerate(zip(*below, strict=True)) if _mostly_numbers(cells[1:])]
    for count, row in enumerate(below):
        words = {str(row[at]).strip() for at in numeric if not is_blank(row[at])}
        has_data = any(is_number(word) or fits(_LIKE_DATA, word) or word.lower() in markers for word in words)
        unlabelled = len(row) > 1 and 0 not in numeric and is_blank(row[0]) and len(numeric) > 1
        if has_data or len(words) < (1 if unlabelled else 2):
            return count
    return 0


def _mostly_numbers(cells: Row) -> bool:
    return 2 * sum(map(is_number, cells)) > sum(not is_blank(cell) for cell in cells)


def check_header_row(rows: Sequence[Row], header_row: int) -> None:
    """Refuse a `header_row` that cannot be the header. `rows` start there."""
    if not rows or all(map(is_blank, rows[0])):
        problem = "is blank" if rows else "is past the end"
        raise InputError(f"--header-row counts lines from 1, and line {header_row} {problem}.")


def _shape(row: Row, filled: int, usual: int) -> str:
    """Classify a row as one letter: blank (" "), a title (t), data (d) or words (w)."""
    if filled < min(usual, 2):
        return "t" if filled else " "
    return "d" if any(is_number(cell) or str(cell).lower() in _DATA_WORDS for cell in row) else "w"


# Footnotes


MOST_FOOTNOTE_LINES = 500

_CREDIT = re.compile(
    r"(?i)((data |foot)?(notes?|sources?)|quellen?|anmerkung(en)?|hinweise?|stand|fuente|fonte|bron) ?(:|$)"
    r"|(data |last )?(as of|updated|generated|exported|downloaded|printed|retrieved|copyright)([ :]|$)|©"
)
_MARKED = re.compile(r"[*†‡]|[-_=]{3}|(#|\(?[0-9]{1,2}\)|\[[0-9a-z]{1,2}\]) ")
_SENTENCE = re.compile(r"(\S+ ){3}\S+\.$|(\S+ ){7}")


def footnotes_start(rows: Sequence[Row], width: int) -> int:
    """Which of a file's last rows is the first note, or their number if there is none.

    Notes come after the last row of data, so a short line inside the table is never one.
    """
    start = len(rows)
    spaced = any(str(cell).startswith(" ") for cell in next(filter(None, rows), [])[1:])  # as in a, 1, 2
    for at in reversed(range(max(len(rows) - MOST_FOOTNOTE_LINES, 0), len(rows))):
        cells = [cell for cell in rows[at] if not is_blank(cell)]
        whole = len(rows[at]) == width
        # One cell, or prose that was split at its commas.
        one_text = len(cells) == 1 or (not spaced and all(str(cell).startswith(" ") for cell in cells[1:]))
        if whole and len(cells) == width > 2 and not one_text and fits(MARKER, str(cells[0]).strip()):
            break  # a group whose first cell is withheld
        if cells and _opens_notes(cells, whole, one_text, after_gap=at > 0 and all(map(is_blank, rows[at - 1]))):
            start = at
        elif whole and any(map(is_value, cells)):
            break
    return start


def _opens_notes(cells: Row, whole: bool, one_text: bool, after_gap: bool) -> bool:
    """Whether a row starts the footnotes. A group with no data does not, nor does a last line cut short."""
    first = str(cells[0]).strip()
    if any(map(is_value, cells)):
        return one_text and _CREDIT.match(first) is not None
    if _CREDIT.match(first) or _MARKED.match(first):
        return True
    if not whole:
        return one_text or after_gap
    return one_text and (after_gap or _SENTENCE.match(",".join(map(str, cells)).strip()) is not None)


def is_value(cell: object) -> bool:
    """Whether a cell could be a measurement: a number, or a word for yes or no."""
    return is_number(cell) or (isinstance(cell, str) and fits(f"{YES}|{NO}", cell))
