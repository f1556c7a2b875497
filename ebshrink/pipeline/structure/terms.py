"""The shrunken terms that the roles call for, and each group's level in them."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import combinations
from typing import Any, Literal, NamedTuple

import numpy as np
import pandas as pd

from ebshrink.effects.design import lies_within, outer_levels
from ebshrink.notes import Note
from ebshrink.numerics.types import Array, Mask, Rows
from ebshrink.reduce.periods import Calendar, read_periods
from ebshrink.reduce.reduced import Reduced
from ebshrink.reduce.roles import Roles
from ebshrink.tables.labels import as_text

Kind = Literal["parent", "column", "pair", "factor", "period", "lasting"]


def own_columns(roles: Roles) -> tuple[str, ...]:
    """The columns that name a group under its parents. Over time, each arm of a test is a series of its own."""
    return roles.group if roles.time is None else tuple(roles.columns("group", "arm"))


class Key(NamedTuple):
    """A column of labels: each row's code, and each code's text."""

    name: str
    codes: Rows
    texts: Array

    @classmethod
    def of(cls, labels: pd.Series) -> "Key":
        """Labels that read alike share a code, and a missing one reads as ""."""
        codes, distinct = pd.factorize(labels, use_na_sentinel=False)
        merged, texts = pd.factorize(as_text(pd.Series(distinct)).to_numpy(dtype=object))
        return cls(str(labels.name), merged[codes], texts)

    @property
    def missing(self) -> Mask:
        missing: Mask = (self.texts == "")[self.codes]
        return missing


@dataclass(frozen=True)
class Term:
    """A shrunken effect for each combination of some of the `Keys`, which `columns` counts from 0."""

    name: str
    kind: Kind
    columns: tuple[int, ...]


class Levels(NamedTuple):
    """A term's levels among some groups."""

    codes: Rows
    named: Mask  # for each level; one that stands for a missing label has no name


@dataclass(frozen=True)
class Keys:
    """The columns that terms are made of: parents, then the group's own, then factors, then the period."""

    columns: list[Key]
    parents: int
    own: int
    calendar: Calendar | None = None
    places: Array | None = None  # of each row, in the calendar

    @classmethod
    def of(cls, part: Reduced, factors: tuple[str, ...], calendar: Calendar | None = None) -> "Keys":
        """Read them from a stratum."""
        roles, own, places = part.roles, own_columns(part.roles), None
        series = [part.labels[name] for name in (*roles.within, *own)] + [part.levels[name] for name in factors]
        if roles.time is not None:
            series.append(part.labels[roles.time])
            calendar, places = read_periods(series[-1], calendar, roles.date_format)
        return cls(list(map(Key.of, series)), len(roles.within), len(own), calendar, places)

    def __len__(self) -> int:
        return len(self.columns[0].codes)

    def take(self, rows: Rows) -> "Keys":
        """The keys of some of the rows."""
        columns = [key._replace(codes=key.codes[rows]) for key in self.columns]
        return Keys(columns, self.parents, self.own, self.calendar, None if self.places is None else self.places[rows])

    @property
    def group(self) -> tuple[int, ...]:
        """The columns that name a group, whatever the period."""
        return tuple(range(self.parents + self.own))

    def codes(self, columns: tuple[int, ...]) -> Rows:
        """A number for each combination of these columns' labels."""
        codes = np.zeros(len(self), dtype=np.intp)
        for column in columns:
            key = self.columns[column]
            codes = pd.factorize(codes * len(key.texts) + key.codes)[0]
        return codes

    def terms(self, *, crossed: bool, cautious: bool) -> list[Term]:
        """With `crossed`, each of several group columns and each pair, in which the parents count as one column.

        A `cautious` fit, which loses little by a needless term, also lets a parent have a good or a bad period.
        """
        path, own = self.group[: self.parents], self.group[self.parents :]
        wanted: list[tuple[Kind, tuple[int, ...]]] = [("parent", path[: depth + 1]) for depth in path]
        timed = self.places is not None
        if timed:
            wanted += [("period", (len(self.columns) - 1,)), ("lasting", self.group)]
            wanted += [("pair", (*path[: depth + 1], len(self.columns) - 1)) for depth in path if cautious]
        wanted += [("factor", (column,)) for column in range(len(self.group), len(self.columns) - timed)]
        if crossed and len(own) > 1:
            wanted += [("column", (column,)) for column in own]
            wanted += [("pair", pair) for pair in combinations(own, 2)]
            wanted += [("pair", (*path, column)) for column in own if path]
        names = [key.name for key in self.columns]
        return [Term(self.joined(columns, [names[at] for at in columns]), kind, columns) for kind, columns in wanted]

    def is_parents_period(self, term: Term) -> bool:
        """Whether a term's levels are the periods of each parent."""
        return self.places is not None and term.kind == "pair" and term.columns[-1] == len(self.columns) - 1

    def joined(self, columns: tuple[int, ...], texts: Sequence[Any]) -> Any:
        """Texts, or arrays of them, as lme4 writes terms: a slash after a parent, and otherwise a colon."""
        joined = texts[0]
        for column, text in zip(columns, texts[1:], strict=False):
            joined = joined + ("/" if column < self.parents else ":") + text
        return joined

    def levels(self, term: Term) -> Levels:
        """Groups that lack a parent or a factor's level are not taken to share one: each gets a level to itself."""
        codes, last = self.codes(term.columns), term.columns[-1]
        missing = self.columns[last].missing & (term.kind in ("parent", "factor"))
        if self.is_parents_period(term):
            missing = self.columns[term.columns[-2]].missing
            parents = self.levels(Term("", "parent", term.columns[:-1])).codes
            codes = pd.factorize(parents * len(self.columns[last].texts) + self.columns[last].codes)[0]
        elif missing.any():
            if term.kind == "parent" and last + 1 < self.parents:
                inner = self.levels(Term("", "parent", (*term.columns, last + 1))).codes
            else:
                inner = self.codes(self.group) if self.own else np.arange(len(self))
            codes = pd.factorize(np.where(missing, -1 - inner, codes))[0]
        return Levels(codes, outer_levels(codes, missing.astype(np.intp)) == 0)

    def labels(self, columns: tuple[int, ...], rows: Rows) -> list[Array]:
        """The text of each of these columns in these rows."""
        return [self.columns[column].texts[self.columns[column].codes[rows]] for column in columns]


class Layout(NamedTuple):
    """The rows that a mixed model is fitted to, in the order that it needs, and what they share."""

    rows: Rows  # all but those after the last period with data
    keys: Keys
    terms: dict[Term, Levels]
    gaps: Array | None  # see `Design`
    notes: list[Note]


def lay_out(keys: Keys, seen: Mask, *, crossed: bool, centred: bool, cautious: bool) -> Layout:
    """Only the hyperprior of a `cautious` fit can tell a drift from a lasting level in two periods."""
    rows, gaps, notes = np.arange(len(keys)), None, []
    if keys.places is not None:
        rows = np.lexsort((keys.places, keys.codes(keys.group)))
        rows = rows[keys.places[rows] <= keys.places[seen].max()]
        places, series = keys.places[rows], keys.codes(keys.group)[rows]
        gaps = np.where(np.diff(series, prepend=-1) == 0, np.diff(places, prepend=0), np.inf)
        longest = np.bincount(series[seen[rows]]).max()
        if longest < 3 - cautious:
            gaps, notes = None, [Note("drift_not_learned", periods=int(longest))]
    keys = keys.take(rows)
    terms, dropped = _learnable(keys, keys.terms(crossed=crossed, cautious=cautious), seen[rows], centred=centred)
    return Layout(rows, keys, terms, gaps, dropped + notes)


def _learnable(keys: Keys, terms: list[Term], seen: Mask, *, centred: bool) -> tuple[dict[Term, Levels], list[Note]]:
    """The terms that the data can tell from the overall level, from the groups' own effects and from each other."""
    kept: dict[Term, Levels] = {}
    partitions: dict[Term, Rows] = {}
    notes = []
    for term in terms:
        levels = keys.levels(term)
        codes, distinct = pd.factorize(levels.codes[seen])
        twins = (
            other for other, theirs in partitions.items() if theirs.max() == codes.max() and lies_within(codes, theirs)
        )
        if len(distinct) == 1 and centred:
            note = Note("term_has_one_level", term=term.name)
        elif len(distinct) == len(codes):
            note = Note("term_has_no_repeats", term=term.name)
        elif twin := next(twins, None):
            note = Note("terms_coincide", term=term.name, other=twin.name)
        else:
            kept[term], partitions[term] = levels, codes
            continue
        if term.kind in ("parent", "factor"):  # the user asked for those by name
            notes.append(note)
    return kept, notes
