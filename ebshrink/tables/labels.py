"""Labels: their text, their order, their variant spellings, and the words that mark a row as a total."""

import datetime
import math
import re
import unicodedata
from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping
from decimal import Decimal
from typing import Any, cast

import numpy as np
import pandas as pd

from ebshrink.numerics.types import Array, Mask, Texts
from ebshrink.tables.aggregates import Codes
from ebshrink.tables.formulas import GUARDED
from ebshrink.tables.notation import PLAIN, fits
from ebshrink.tables.table import Origin

_GUARDED = re.compile(GUARDED)


def cell_text(cell: object) -> str:
    """A cell as a spreadsheet would show it."""
    if isinstance(cell, float | Decimal) and math.isfinite(cell) and cell == int(cell):
        return str(int(cell))
    if isinstance(cell, bytes | bytearray):
        return cell.decode(errors="backslashreplace")
    if isinstance(cell, datetime.datetime) and cell.time() == datetime.time() and cell.tzinfo is None:
        return str(cell.date())
    return str(cell)


def _level_text(cell: object) -> str:
    text = cell_text(cell)
    if text.lower() in ("true", "false"):
        return text.capitalize()
    return text.removesuffix(".0") if fits("-?[0-9]+[.]0", text) else text


def as_text(series: pd.Series) -> "pd.Series[str]":
    """Text that is the same for the same level, from any source: 1, 1.0 and "1.0" are all "1". Null is ""."""
    codes, texts = coded_texts(series)
    return pd.Series(texts[codes], index=series.index, name=series.name, dtype=str)


def coded_texts(series: pd.Series) -> tuple[Codes, Texts]:
    """A code for each distinct cell, in order of first appearance, and the text of each code."""
    codes, distinct = pd.factorize(series, use_na_sentinel=False)
    written = str if pd.api.types.is_integer_dtype(distinct.dtype) else _level_text  # the first is much quicker
    cells = zip(distinct.tolist(), distinct.isna().tolist(), strict=True)
    return codes, np.array(["" if is_null else written(cell) for cell, is_null in cells], dtype=object)


def tidy_text(text: str, *, guarded: bool) -> str:
    """Strip outer spaces, and normalise no-break spaces and accents. If `guarded`, undo the formula guard."""
    if not text.isascii():
        text = unicodedata.normalize("NFC", text).replace("\u00a0", " ")
    text = text.strip(" \0")
    return unguarded(text) if guarded else text


def unguarded(text: str) -> str:
    return text[1:] if text.startswith("'") and _GUARDED.fullmatch(text) else text


def tidy(labels: pd.Series, origin: Origin) -> pd.Series:
    """A file's labels as text, null where empty. A frame's labels are left as they are, unless they are bytes."""
    if not origin.typed_by_hand:
        may_be_bytes = labels.dtype.kind in "OS" and not isinstance(labels.dtype, pd.StringDtype)
        if may_be_bytes and any(isinstance(cell, bytes | bytearray) for cell in labels.dropna().iloc[:1]):
            return labels.astype(object).map(cell_text, na_action="ignore")
        return labels
    cells = labels.to_numpy(dtype=object, na_value="").tolist()
    texts = [cell if type(cell) is str else cell_text(cell) for cell in cells]
    joined = "\0".join(["", *texts, ""])  # one search of them all usually shows that there is nothing to do
    if not joined.isascii() or joined.count("\0") > len(texts) + 1 or any(x in joined for x in ("\0 ", " \0", "\0'")):
        texts = [tidy_text(text, guarded=origin.guarded) for text in texts]
    return pd.Series([text or None for text in texts], dtype="str")


def case_variants(labels: pd.Series) -> list[list[str]]:
    """The sets of labels that differ only in letter case or outer spaces. Mixed case, as in "mRNA", is left out."""
    if labels.dtype.kind in "biufmM":
        return []
    spellings = defaultdict(list)
    for text in sorted(cell for cell in labels.dropna().unique() if isinstance(cell, str)):
        if text in (text.lower(), text.upper(), text.title(), text.capitalize()):
            spellings[text.strip().casefold()].append(text)
    return [variants for variants in spellings.values() if len(variants) > 1]


def is_word(text: str) -> bool:
    """Whether it is a word, and not a short code whose case may matter, such as the genotypes AA, Aa and aa."""
    return len(set(filter(str.isalpha, text.casefold()))) > 2


def respelled(labels: pd.Series, variants: list[list[str]], rows: Array) -> pd.Series:
    """The labels, with each set of variants replaced by the spelling that most rows have."""
    if not variants:
        return labels
    labels = labels.astype(object)
    counts = pd.Series(rows).groupby(labels.to_numpy(), sort=False).sum().to_dict()
    usual = {text: max(each, key=counts.__getitem__) for each in variants for text in each}
    return labels.mask(labels.isin(list(usual)), labels.map(usual))


def label_order(keys: Iterable[pd.Series]) -> Codes:
    """The order that sorts by each key in turn, with null last."""
    return np.lexsort([_ranks(key) for key in keys][::-1])


def _ranks(key: pd.Series) -> Codes:
    if key.dtype == object and pd.api.types.infer_dtype(key).startswith("mixed"):
        key = key.map(str, na_action="ignore")
    codes, distinct = pd.factorize(key)
    order = sorting_order(distinct.tolist()) if distinct.dtype == object else distinct.argsort()
    # Text that is all numbers sorts as the same labels would in a frame: 2 before 10.
    if not isinstance(key.dtype, pd.CategoricalDtype) and all(isinstance(x, str) and fits(PLAIN, x) for x in distinct):
        order = order[np.argsort(distinct.to_numpy(dtype=np.float64)[order], kind="stable")]
    return np.append(order.argsort(), len(distinct))[codes]


def sorting_order(cells: list[Any]) -> Codes:
    """As `argsort`, which takes twice as long over Python's objects."""
    return np.array(sorted(range(len(cells)), key=cells.__getitem__), dtype=np.intp)


def quoted(cell: object) -> str:
    """A cell for a one-line message."""
    if not isinstance(cell, str):
        return "empty" if pd.isna(cast(Any, cell)) is True else " ".join(cell_text(cell).split())[:60]
    text = cell.strip(" ")
    return repr(text if len(text) <= 60 else text[:57] + "...") if text else "empty"


def group_name(labels: Mapping[str, object]) -> str:
    names = [quoted(label) for label in labels.values()]
    return "the group with no label" if set(names) == {"empty"} else "group " + ", ".join(names)


# Labels that name a total. The patterns mean the same to Python, DuckDB, Polars and Spark.


TOTAL_WORDS = (
    *("total", "totals", "grand total", "subtotal", "sub-total", "sum", "all", "overall", "league total", "team total"),
    *("tot", "2tm", "3tm", "4tm", "5tm", "gesamt", "summe", "insgesamt", "gesamtergebnis", "totale", "totaal"),
    *("totalt", "total général", "итого", "合计", "合計"),
)
_AVERAGE_WORDS = ("average", "mean")
# No group has such a name, so the row is a total even if it does not add up. A plain "Total" may be a company.
DECLARED_TOTAL_PATTERN = (
    r"^ *(?i:(?:sub-?)?totals? ?: *[^ ]|grand total *:? *$|(?:lg|league|national) ?(?:avg|average)(?:$|[ .:]))"
)


def _spellings(words: Iterable[str]) -> frozenset[str]:
    return frozenset(
        f"{before}{case(word)}{after}"
        for word in words
        for case in (str.lower, str.upper, str.title, str.capitalize)
        for before, after in (("", ""), ("", ":"), ("", " "), (" ", ""))
    )


TOTAL_SPELLINGS, TOTAL_OR_AVERAGE_SPELLINGS = _spellings(TOTAL_WORDS), _spellings(TOTAL_WORDS + _AVERAGE_WORDS)


def is_total_word(cells: pd.Series, spellings: Collection[str] = TOTAL_OR_AVERAGE_SPELLINGS) -> Mask:
    """Which cells are exactly one of these spellings."""
    if cells.dtype.kind in "biufmM":
        return np.zeros(len(cells), dtype=bool)
    if len(cells) < 2_000:  # where pandas would spend longer preparing the words than searching
        return np.array([isinstance(cell, str) and cell in spellings for cell in cells.tolist()], dtype=bool)
    return cells.isin(list(spellings)).to_numpy()


def contains(cells: pd.Series, pattern: str) -> Mask:
    """Which cells are text in which the pattern is found."""
    if cells.dtype.kind in "biufmM":
        return np.zeros(len(cells), dtype=bool)
    if isinstance(cells.dtype, pd.StringDtype) and len(cells) > 200:  # pandas compiles the pattern for each call
        return cells.str.contains(pattern, na=False).to_numpy(dtype=bool)
    search = re.compile(pattern).search
    return np.array([isinstance(cell, str) and search(cell) is not None for cell in cells.tolist()], dtype=bool)
