"""The parts of a table that `by` has fitted on their own."""

from collections.abc import Iterator
from itertools import accumulate
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from ebshrink.likelihoods.groups import Groups
from ebshrink.numerics.codes import first_rows
from ebshrink.numerics.types import Rows
from ebshrink.reduce.case_mix import Adjusted, CaseMix
from ebshrink.reduce.outcomes import stacked
from ebshrink.reduce.reduced import Reduced
from ebshrink.tables.aggregates import key_codes
from ebshrink.tables.labels import as_text

StratumKey = tuple[str, ...]  # the values of the `by` columns, as text


class Subtable(NamedTuple):
    """One stratum of a table."""

    key: StratumKey
    rows: Rows  # its places in the table
    part: Reduced  # its groups


def split(reduced: Reduced) -> list[Subtable]:
    """The strata of a table. Without `by` there is one stratum, whose key is empty."""
    if reduced.outcomes:
        return [
            Subtable(key, start + rows, each) for start, part in _starts(reduced) for key, rows, each in split(part)
        ]
    if not reduced.roles.by:
        return [Subtable((), np.arange(len(reduced.labels)), reduced)]
    texts = [as_text(reduced.labels[name]) for name in reduced.roles.by]
    codes = key_codes(texts)
    places = np.split(np.argsort(codes, kind="stable"), np.cumsum(np.bincount(codes))[:-1])
    keys = zip(*(each.take(first_rows(codes)).tolist() for each in texts), strict=True)
    return [Subtable(key, rows, select(reduced, rows)) for key, rows in zip(keys, places, strict=True)]


def _starts(reduced: Reduced) -> Iterator[tuple[int, Reduced]]:
    """Each outcome's own table, after the place of its first row."""
    return zip(accumulate((len(part.labels) for part in reduced.outcomes), initial=0), reduced.outcomes, strict=False)


def describe(by: tuple[str, ...], key: StratumKey) -> str:
    """A stratum, as a message names it."""
    return ", ".join(f"{column} = {value!r}" for column, value in zip(by, key, strict=True))


def describe_group(labels: pd.DataFrame, group: int) -> str:
    """A group, as a message names it."""
    return describe(tuple(labels.columns), tuple(map(str, labels.iloc[group])))


def select(reduced: Reduced, rows: Rows) -> Reduced:
    """These groups alone. Of outcomes that lay side by side, they must be in order."""
    if reduced.outcomes:
        own = [(part, rows[(rows >= at) & (rows < at + len(part.labels))] - at) for at, part in _starts(reduced)]
        return stacked(reduced.roles, [select(*each) for each in own if each[1].size])
    index = pd.RangeIndex(len(rows))

    def taken(part: Any) -> Any:
        if isinstance(part, pd.DataFrame | pd.Series):
            chosen = part.take(rows)
            chosen.index = index
            return chosen
        if isinstance(part, dict):
            return {name: taken(each) for name, each in part.items()}
        return part[rows] if isinstance(part, np.ndarray | Groups | CaseMix | Adjusted) else part

    return Reduced(**taken(vars(reduced)))
