"""Every column that one pass over a table needs, whether or not the user named it."""

import re
from dataclasses import dataclass, replace
from functools import partial

from ebshrink.errors import InputError
from ebshrink.reduce import headers
from ebshrink.reduce.case_mix_labels import numbers_are_labels
from ebshrink.reduce.guessing import free_columns, is_period, label_candidates
from ebshrink.reduce.profiles import Profiles
from ebshrink.reduce.roles import COLUMN_ROLES, MEASURES, Roles
from ebshrink.reduce.terms import WHOLE, row_terms
from ebshrink.tables.captions import SPELLINGS, SUM_SPELLINGS
from ebshrink.tables.names import as_typed, folded, listing, present_columns
from ebshrink.tables.notation import Notation
from ebshrink.tables.table import Request

_MOST_OWN_LABELS = 3
_MOST_CAPTIONS = 20
_LIKE_A_BIN = r"[<>≤≥]?=? ?\d"


@dataclass(frozen=True)
class Layout:
    """The roles, and what the table's cells add to them."""

    roles: Roles
    factors: list[str]  # with the covariates that are text
    row_factors: list[str]  # the same for the columns to adjust for
    constants: list[str]  # number columns that describe a group and not a row
    bins: dict[str, float]  # a histogram's columns, and the value that each counts
    own_labels: list[str]  # those that a row keeps when it is its own group
    captions: dict[str, frozenset[str]]  # other columns in which a row may call itself a total
    phases: list[str]  # columns within which arms may be compared, or a total may add up
    periods: list[str]  # columns with no role that hold periods, by their names or their cells
    others: list[str]  # the other columns with no role that could tell a group's rows apart

    @property
    def each_row(self) -> bool:
        """Whether every row is its own group."""
        return not (self.roles.group or self.roles.arm)

    @property
    def labels(self) -> list[str]:
        """The columns that the result shows."""
        return [*self.roles.label_columns, *self.own_labels]

    def request(self, profiles: Profiles) -> Request:
        """The pass that tallies these columns."""
        roles, first = self.roles, profiles.table.columns[0]
        observations = roles.holds_observations
        dated = [*roles.phase, *self.periods] if roles.arm else []
        return Request(
            keys=list(dict.fromkeys([*self.labels, *self.factors, *self.phases])),
            numbers={
                name: self._notation(name, profiles)
                for name in (*roles.columns(*MEASURES), *self.bins, *self.constants)
            },
            terms=partial(row_terms, roles, self.constants, list(self.bins)),
            each_row=self.each_row,
            strata=roles.by,
            value=roles.value,
            ordered=not observations or roles.sigma is not None or self.each_row,
            captions=self.captions,
            heading=first if first in self.captions and not observations else None,
            days={name: profiles[name].ticks_a_day for name in dated if profiles[name].timestamps},
        )

    def _notation(self, name: str, profiles: Profiles) -> Notation:
        roles = self.roles
        whole = name in self.bins or name in roles.columns(*WHOLE)
        notation = profiles.notation(name, whole=whole, observed=self.is_observed(name))
        unsigned = roles.percent and name in roles.columns("value", "target_column", "truth") and not notation.percent
        return replace(notation, divisor=100.0) if unsigned else notation

    def is_observed(self, name: str) -> bool:
        """Whether a column holds single observations."""
        return name == self.roles.value and self.roles.holds_observations


def lay_out(roles: Roles, profiles: Profiles, categorical: tuple[str, ...] | None) -> Layout:
    """`categorical` names the covariates and adjusters that a stored model took for factors."""
    for name in roles.columns(*COLUMN_ROLES):
        if profiles[name].nested and name not in roles.ignore:
            raise InputError(f"Column {name!r} holds lists or records, but it must hold numbers, text or dates.")

    def is_categorical(name: str) -> bool:
        return profiles.is_categorical(name) if categorical is None else folded(name) in map(folded, categorical)

    factors = [*filter(is_categorical, roles.covariate), *roles.factor]
    labelled = [
        x for x in roles.adjust if is_categorical(x) or (categorical is None and numbers_are_labels(x, roles, profiles))
    ]
    row_factors = [*labelled, *roles.adjust_factor]
    numeric = [name for name in roles.covariate if name not in factors]
    constants = list(dict.fromkeys([*numeric, *roles.columns("target_column", "truth")]))
    free = free_columns(roles, profiles)
    captions, shows_totals = _captions(roles, profiles, [*free, *roles.phase, *roles.ignore, *row_factors])
    # Observations of one arm are averaged whatever else their rows say.
    telling = free if roles.arm or shows_totals or (roles.group and not roles.holds_observations) else []
    periods = [name for name in telling if is_period(name, profiles)]
    others = [name for name in telling if name not in periods and (profiles[name].classifies or profiles[name].worded)]
    others.sort(key=lambda name: not profiles[name].worded)
    phases = _phases(roles, profiles, periods, others) if roles.arm or shows_totals else []
    own_labels = [] if roles.group or roles.arm else _own_labels(roles, profiles)
    bins = _bins(roles, profiles)
    return Layout(roles, factors, row_factors, constants, bins, own_labels, captions, phases, periods, others)


def _captions(roles: Roles, profiles: Profiles, others: list[str]) -> tuple[dict[str, frozenset[str]], bool]:
    """The columns to search for totals, and whether the sample shows any beyond the first column."""
    first = profiles.table.columns[0]
    worded = [name for name in others if name != first and profiles[name].worded]
    shown = [name for name in worded if not SUM_SPELLINGS.isdisjoint(profiles[name].texts)]
    # Observations are many, so there the sample has to give a reason.
    searched = [*dict.fromkeys(shown if roles.holds_observations else [*shown, *worded])][:_MOST_CAPTIONS]
    # "Average" in a later column is more often a grade than a summary.
    leading = {} if first in roles.label_columns else {first: SPELLINGS}
    return leading | dict.fromkeys(searched, SUM_SPELLINGS), bool(shown)


def _phases(roles: Roles, profiles: Profiles, periods: list[str], others: list[str]) -> list[str]:
    """Those that the user or the header names, or else the table's one column of dates, if every row has one.

    Where each row sums up an arm, any words that classify the rows are phases too.
    """
    named = [name for name in periods if headers.is_named(name, headers.PERIOD_NAMES)]
    complete = len(periods) == 1 and profiles[periods[0]].complete
    dated = [name for name in named or (periods if complete else []) if profiles[name].classifies]
    if roles.holds_observations or not roles.arm:
        return [*roles.phase] or dated
    worded = [name for name in (*periods, *others) if profiles[name].worded and profiles[name].classifies]
    return list(dict.fromkeys([*(roles.phase or dated), *worded]))


def _own_labels(roles: Roles, profiles: Profiles) -> list[str]:
    """The candidates that best tell rows apart, in the table's order."""
    candidates = label_candidates(roles, profiles)
    best = sorted(candidates, key=lambda name: -len(profiles[name].cells))[:_MOST_OWN_LABELS]
    return [name for name in candidates if name in best]


def _bins(roles: Roles, profiles: Profiles) -> dict[str, float]:
    if not roles.histogram:
        return {}
    columns = [name for name in profiles.table.columns if name not in roles.columns(*COLUMN_ROLES)]
    bins = {name: value for name in columns if (value := headers.histogram_value(name)) is not None}
    if len(bins) < 2:
        raise InputError(
            f"--histogram needs two or more columns named by numbers. {present_columns(profiles.table.columns)}"
        )
    if repeated := [name for name in bins if as_typed(name) != name]:
        raise InputError(
            f"With --histogram each value has one column, so no name can be a duplicate: {listing(repeated)}."
        )
    # Leaving out a column such as "5+" or "1 (poor)" would move every mean.
    if ranges := [
        name for name in columns if name not in bins and re.match(_LIKE_A_BIN, name) and profiles[name].numeric
    ]:
        raise InputError(f"With --histogram a column's name must be one number; rename {listing(ranges)}.")
    return bins
