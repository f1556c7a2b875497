"""Finding the header among a file's first rows."""

import re
from collections import Counter
from collections.abc import Callable, Sequence

from ebshrink.errors import InputError
from ebshrink.tables.notation import MARKER, MISSING, TOP_CODE, fits, is_number

Row = Sequence[object]
Recogniser = Callable[[list[str]], bool]  # whether a row of names is the header that the user means

SEARCHED_ROWS = 100
BLANKS = " \t\u00a0"

_DATA_WORDS = ("yes", "no", "true", "false", "na", "n/a", "nan")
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


def second_headers(below: Sequence[Row]) -> int:
    """How many of the rows below a header only describe its columns, with longer names or units.

    Such a row has words over the columns of numbers. One word repeated beside a label may be a group with no data.
    """
    below = [row for row in below[:SEARCHED_ROWS] if len(row) == len(below[0])]
    numeric = [at for at, cells in enumerate(zip(*below, strict=True)) if _mostly_numbers(cells[1:])]
    for count, row in enumerate(below):
        words = {str(row[at]).strip() for at in numeric if not is_blank(row[at])}
        has_data = any(is_number(word) or fits(f"{MISSING}|{MARKER}|{TOP_CODE}", word) for word in words)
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
    """A row as one letter: blank, a title, data or words."""
    if filled < min(usual, 2):
        return "t" if filled else " "
    return "d" if any(is_number(cell) or str(cell).lower() in _DATA_WORDS for cell in row) else "w"
