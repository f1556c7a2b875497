"""Finding the notes under a table."""

import re
from collections.abc import Sequence

from ebshrink.io.header import Row, is_blank
from ebshrink.tables.notation import MARKER, NO, YES, fits, is_number

MOST_LINES = 500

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
    for at in reversed(range(max(len(rows) - MOST_LINES, 0), len(rows))):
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
    """A group with no data, and a last line that was cut short, must not pass for a note."""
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
