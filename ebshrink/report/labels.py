"""The rows' labels: as names to show, as periods to order, and as something to look up."""

from collections.abc import Iterable, Sequence
from functools import cached_property

import numpy as np
import pandas as pd

from ebshrink.errors import InputError, suggestion
from ebshrink.numerics.types import Array, Mask, Rows
from ebshrink.reduce.periods import read_periods
from ebshrink.reduce.roles import Roles
from ebshrink.report.names import Noun, capital, distinct, shortened, words_of

JOINT = " · "
_MOST_SUGGESTED = 5000


def wanted_names(wanted: object) -> list[str]:
    """What to highlight, as text. It is one label or several, and a tuple among several is one group's labels."""
    if wanted is None:
        return []
    names = wanted if isinstance(wanted, Iterable) and not isinstance(wanted, str) else [wanted]
    return [JOINT.join(map(str, name)) if isinstance(name, tuple) else str(name) for name in names]


class Labels:
    """The label columns, in the order `by`, `within`, `group`, `time`."""

    def __init__(self, frame: pd.DataFrame, roles: Roles) -> None:
        self.frame, self.roles = frame, roles
        self.width = frame.shape[1] - bool(roles.time)  # the columns that name a group

    @cached_property
    def text(self) -> pd.DataFrame:
        """The labels as text, with the columns numbered."""
        text = self.frame.astype(str).set_axis(range(self.frame.shape[1]), axis="columns")
        return text.mask(self.frame.isna().to_numpy() | (text == ""), "(no label)")

    def joined(self, rows: Rows, columns: slice) -> list[str]:
        """Some of the label columns of these rows, in full."""
        return list(map(JOINT.join, self.text.iloc[rows, columns].to_numpy()))

    def names(self, rows: Rows, width: int = 80) -> list[str]:
        """The groups' names, without the period."""
        return distinct(self.joined(rows, slice(self.width)), width)

    def standalone(self, row: int, noun: Noun) -> str:
        """A name that can open a sentence: a bare code follows the noun."""
        parts = [shortened(part, 120 // self.width) for part in self.text.iloc[row, : self.width]]
        if self.width == 1:
            return parts[0] if sum(map(str.isalpha, parts[0])) > 2 else f"{capital(noun.one)} {parts[0]}"
        columns = zip(map(words_of, self.frame.columns), parts, strict=False)
        return JOINT.join(part if any(map(str.isalpha, part)) else f"{capital(name)} {part}" for name, part in columns)

    def heading(self, columns: slice | None = None) -> str:
        """The names of the columns that name a group, or of these, as words."""
        return shortened(JOINT.join(map(words_of, self.frame.columns[columns or slice(self.width)])), 60)

    def numbered(self, columns: slice) -> Rows:
        """A number for each distinct value of these columns, in order of appearance."""
        return np.asarray(self.text.groupby(list(self.text.columns[columns]), sort=False).ngroup(), dtype=np.intp)

    @cached_property
    def times(self) -> Array:
        """Each row's place in time, counted in periods."""
        if not self.roles.time:
            return np.zeros(len(self.frame))
        return read_periods(self.frame.iloc[:, -1], date_format=self.roles.date_format)[1]

    def period_name(self, row: int) -> str:
        """A period as it follows "in": a date or a year alone, and a small number after its column's name."""
        label = shortened(str(self.text.iloc[row, -1]), 30)
        return label if len(label) > 3 else f"{self.heading(slice(-1, None))} {label}"

    def find(self, wanted: Sequence[object]) -> Rows:
        """The rows that have any of these labels. A name whose parts are joined by " · " asks for all its parts."""
        found = np.zeros(len(self.frame), dtype=bool)
        for name in wanted_names(wanted):
            matches = self._having([name]) | self._having(name.split(JOINT))
            if not matches.any():
                known = pd.unique(self.text.iloc[:_MOST_SUGGESTED].to_numpy().ravel())
                raise InputError(f"Cannot highlight {name!r}: no group has that label.{suggestion(name, known)}")
            found |= matches
        return np.flatnonzero(found)

    def _having(self, parts: list[str]) -> Mask:
        having: Mask = np.all([(self.text == part).any(axis="columns") for part in parts], axis=0)
        return having
