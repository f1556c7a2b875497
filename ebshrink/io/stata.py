"""A Stata file."""

import struct
from collections.abc import Callable, Collection
from contextlib import suppress
from pathlib import Path

import pandas as pd

from ebshrink.errors import InputError
from ebshrink.tables.memory import MemoryTable, from_pandas
from ebshrink.tables.names import folded

LabelTest = Callable[[str, pd.Series], bool]  # of a column's name, and its value labels


def from_stata(path: Path, named: Collection[str], measured: Collection[str], unusable: LabelTest) -> MemoryTable:
    """A column whose values all have labels gives those, unless it is `measured` or they are `unusable`.

    It then gives its codes: `died` is 1, not "Dead", and `wave` is 2, not "Follow-up".
    """
    try:
        frame = _read(path, convert_categoricals=False)
    except (ValueError, struct.error, LookupError, AssertionError, StopIteration, OverflowError) as error:
        raise InputError(f"The file is not a readable Stata file: {str(error)[:200]!r}") from None
    coded = [name for name in frame.columns if folded(name) not in map(folded, measured)]
    # pandas refuses all the columns if one of them gives two codes the same label.
    for columns in (coded, [name for name in coded if folded(name) in map(folded, named)]):
        with suppress(ValueError):
            labelled = _read(path, convert_categoricals=True, columns=columns).select_dtypes("category")
            for name, cells in labelled.items():
                labels = pd.Series(cells.cat.categories)
                if all(isinstance(label, str) for label in labels) and not unusable(str(name), labels):
                    frame[name] = cells
            break
    for name in frame.columns:
        if frame[name].dtype != "category" and pd.api.types.is_string_dtype(frame[name]):
            frame[name] = frame[name].mask(frame[name] == "")  # Stata's missing text
    return from_pandas(frame)


def _read(path: Path, *, convert_categoricals: bool, columns: list[str] | None = None) -> pd.DataFrame:
    with path.open("rb") as stream:
        return pd.read_stata(stream, convert_categoricals=convert_categoricals, columns=columns)
