"""Plan the pass over a table: every column that it must read, whether or not the user named it, and for what."""

import re
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
import pandas as pd

from ebshrink.errors import InputError
from ebshrink.notes import Note
from ebshrink.numerics.codes import lies_within
from ebshrink.reduce import cuped, headers
from ebshrink.reduce.guessing import free_columns, is_period, label_candidates
from ebshrink.reduce.headers import is_identifier, is_unnamed
from ebshrink.reduce.roles import COLUMN_ROLES, MEASURES, Roles
from ebshrink.reduce.samples import ColumnSamples, is_date, typical_values
from ebshrink.reduce.statistics import WHOLE_ROLES, row_contributions
from ebshrink.reduce.units import candidate_units
from ebshrink.reduce.weights import has_design, with_powers
from ebshrink.tables.aggregates import Contributions, Request, key_codes
from ebshrink.tables.labels import TOTAL_OR_AVERAGE_SPELLINGS, TOTAL_SPELLINGS, tidy
from ebshrink.tables.notation import Notation
from ebshrink.tables.table import SAMPLE_ROWS, Table, as_typed, find_column, folded, listing, present_columns

_FEWEST_GROUPS = 3  # two groups may well have no age in common
_MOST_OWN_LABELS = 3
_MOST_CAPTIONS = 20
_LIKE_A_BIN = r"[<>≤≥]?=? ?\d"


@dataclass(frozen=True)
class ScanPlan:
    """The roles, and the further uses of columns that their samples suggest."""

    roles: Roles
    factors: list[str]  # `factor`, and the covariates that are text
    row_factors: list[str]  # `adjust_factor`, and the adjusters that are labels
    constants: list[str]  # number columns that describe a group and not a row
    bins: dict[str, float]  # a histogram's columns, and the value that each counts
    own_labels: list[str]  # the columns that label a row when it is its own group
    captions: dict[str, frozenset[str]]  # other columns in which a row may call itself a total
    phases: list[str]  # columns within which arms may be compared, or a total may add up
    periods: list[str]  # columns with no role that hold periods, by their names or their cells
    others: list[str]  # the other columns with no role that could tell a group's rows apart
    units: list[str]  # the columns that may say what was assigned to the arms, or whose rows they are

    @property
    def each_row(self) -> bool:
        """Whether every row is its own group."""
        return not (self.roles.group or self.roles.arm)

    @property
    def labels(self) -> list[str]:
        """The columns that the result shows."""
        return [*self.roles.label_columns, *self.own_labels]

    @property
    def before(self) -> list[str]:
        """The numbers that were measured before a test."""
        return [name for name in self.roles.adjust if self.roles.arm and name not in self.row_factors]

    @property
    def user(self) -> str | None:
        """For one arm, the column of the users who have several rows in a group."""
        return self.units[0] if self.units and not self.roles.arm else None

    def request(self, samples: ColumnSamples) -> Request:
        """The request for the pass."""
        roles, first = self.roles, samples.table.columns[0]
        observations = roles.holds_observations
        dated = [*roles.phase, *self.periods] if roles.arm else []
        numeric = (*roles.columns(*MEASURES), *self.bins, *self.constants, *self.before)
        numbers = {name: self._notation(name, samples) for name in numeric}
        contributions = partial(row_contributions, roles, self.constants, list(self.bins))
        if has_design(roles) or (self.user and observations):
            centre = typical_values(samples, numbers, [str(roles.value)])[str(roles.value)]
            contributions = partial(with_powers, contributions, roles, centre)
        if self.before or (self.row_factors and roles.weight):
            centres = typical_values(samples, numbers, [str(roles.value), *self.before])
            contributions = partial(cuped.with_products, contributions, centres)
        keys = [*self.labels, *self.factors, *self.phases, *self.units, *roles.columns("survey_stratum", "psu")]
        return Request(
            keys=list(dict.fromkeys(keys)),
            numbers=numbers,
            contributions=contributions,
            each_row=self.each_row,
            strata=roles.by,
            value=roles.value,
            ordered=not observations or roles.sigma is not None or self.each_row,
            captions=self.captions,
            heading=first if first in self.captions and not observations else None,
            hours={name: samples[name].ticks_per_hour for name in dated if samples[name].timestamps},
        )

    def _notation(self, name: str, samples: ColumnSamples) -> Notation:
        roles = self.roles
        whole = name in self.bins or name in roles.columns(*WHOLE_ROLES)
        notation = samples.notation(name, whole=whole, observed=self.is_observed(name))
        unsigned = roles.percent and name in roles.columns("value", "target_column", "truth") and not notation.percent
        return replace(notation, divisor=100.0) if unsigned else notation

    def is_observed(self, name: str) -> bool:
        """Whether a column holds single observations."""
        return name == self.roles.value and self.roles.holds_observations


def plan_scan(roles: Roles, samples: ColumnSamples, categorical: tuple[str, ...] | None) -> ScanPlan:
    """Plan the pass. `categorical` names the covariates and adjusters that a stored model took for factors."""
    for name in roles.columns(*COLUMN_ROLES):
        if samples[name].nested and name not in roles.ignore:
            raise InputError(f"Column {name!r} holds lists or records, but it must hold numbers, text or dates.")

    def is_categorical(name: str) -> bool:
        return samples.is_categorical(name) if categorical is None else folded(name) in map(folded, categorical)

    factors = [*filter(is_categorical, roles.covariate), *roles.factor]
    labelled = [
        x for x in roles.adjust if is_categorical(x) or (categorical is None and _numbers_are_labels(x, roles, samples))
    ]
    if roles.arm:  # no model holds their effects, so new data may be of any type
        labelled = [name for name in roles.adjust if samples.is_categorical(name)]
    row_factors = [*labelled, *roles.adjust_factor]
    numeric = [name for name in roles.covariate if name not in factors]
    constants = list(dict.fromkeys([*numeric, *roles.columns("target_column", "truth", "latitude", "longitude")]))
    free = free_columns(roles, samples)
    captions, shows_totals = _captions(roles, samples, [*free, *roles.phase, *roles.ignore, *row_factors])
    # Observations of one arm are averaged whatever else their rows say.
    unassigned = free if roles.arm or shows_totals or (roles.group and not roles.holds_observations) else []
    periods = [name for name in unassigned if is_period(name, samples)]
    others = [
        name for name in unassigned if name not in periods and (samples[name].is_discrete or samples[name].textual)
    ]
    others.sort(key=lambda name: not samples[name].textual)
    phases = _phases(roles, samples, periods, others) if roles.arm or shows_totals else []
    phases += row_factors if roles.arm else []
    own_labels = [] if roles.group or roles.arm else _own_labels(roles, samples)
    bins, units = _bins(roles, samples), candidate_units(roles, samples)
    return ScanPlan(roles, factors, row_factors, constants, bins, own_labels, captions, phases, periods, others, units)


def _captions(roles: Roles, samples: ColumnSamples, others: list[str]) -> tuple[dict[str, frozenset[str]], bool]:
    """The columns to search for totals, and whether the sample shows any beyond the first column."""
    first = samples.table.columns[0]
    worded = [name for name in others if name != first and samples[name].textual]
    shown = [name for name in worded if not TOTAL_SPELLINGS.isdisjoint(samples[name].texts)]
    # Searching is costly where rows are observations, so only columns whose sample has a total are searched.
    searched = [*dict.fromkeys(shown if roles.holds_observations else [*shown, *worded])][:_MOST_CAPTIONS]
    # "Average" in a later column is more often a grade than a summary.
    leading = {} if first in roles.label_columns else {first: TOTAL_OR_AVERAGE_SPELLINGS}
    return leading | dict.fromkeys(searched, TOTAL_SPELLINGS), bool(shown)


def _phases(roles: Roles, samples: ColumnSamples, periods: list[str], others: list[str]) -> list[str]:
    """The phase columns: those that the user or the header names, or else the only column of dates, if complete.

    Where each row sums up an arm, any words that classify the rows are phases too. An observation's own date may be
    an outcome, as the day that a user was last seen is, so it is not guessed.
    """
    named = [name for name in periods if headers.is_named(name, headers.PERIOD_NAMES)]
    complete = len(periods) == 1 and samples[periods[0]].complete and not (roles.arm and roles.holds_observations)
    dated = [name for name in named or (periods if complete else []) if samples[name].is_discrete]
    if roles.holds_observations or not roles.arm:
        return [*roles.phase] or dated
    worded = [name for name in (*periods, *others) if samples[name].textual and samples[name].is_discrete]
    return list(dict.fromkeys([*(roles.phase or dated), *worded]))


def _own_labels(roles: Roles, samples: ColumnSamples) -> list[str]:
    """The candidates that best tell rows apart, in the table's order."""
    candidates = label_candidates(roles, samples)
    best = sorted(candidates, key=lambda name: -len(samples[name].cells))[:_MOST_OWN_LABELS]
    return [name for name in candidates if name in best]


def _bins(roles: Roles, samples: ColumnSamples) -> dict[str, float]:
    if not roles.histogram:
        return {}
    columns = [name for name in samples.table.columns if name not in roles.columns(*COLUMN_ROLES)]
    bins = {name: value for name in columns if (value := headers.histogram_value(name)) is not None}
    if len(bins) < 2:
        raise InputError(
            f"--histogram needs two or more columns named by numbers. {present_columns(samples.table.columns)}"
        )
    if repeated := [name for name in bins if as_typed(name) != name]:
        raise InputError(
            f"With --histogram each value has one column, so no name can be a duplicate: {listing(repeated)}."
        )
    # Leaving out a column such as "5+" or "1 (poor)" would move every mean.
    if ranges := [
        name for name in columns if name not in bins and re.match(_LIKE_A_BIN, name) and samples[name].numeric
    ]:
        raise InputError(f"With --histogram a column's name must be one number; rename {listing(ranges)}.")
    return bins


def _numbers_are_labels(name: str, roles: Roles, samples: ColumnSamples) -> bool:
    """Whether an adjuster's whole numbers are labels: it is named as an identifier, or is nested in the groups."""
    table, notation = samples.table, samples.notation(name)
    numbers = notation.read_all(table.sample(name).iloc[:SAMPLE_ROWS])
    known = np.isfinite(numbers)
    if not (known.any() and roles.group) or (numbers[known] % 1).any():
        return False
    if is_identifier(name):
        return True
    labels = [table.sample(label).iloc[:SAMPLE_ROWS][known] for label in roles.label_columns]
    if not lies_within(key_codes([pd.Series(numbers[known])]), key_codes([tidy(x, table.origin) for x in labels])):
        return False
    # Only the whole table can confirm it, since the first rows may be those of a few groups.
    keys = [*roles.label_columns, name]
    aggregates = table.aggregate(
        Request(keys, {name: notation}, lambda cells: Contributions(only=cells.present(cells[name])))
    )
    levels = key_codes([pd.Series(notation.read_all(aggregates.keys[name]))])
    groups = key_codes([tidy(aggregates.keys[label], table.origin) for label in roles.label_columns])
    repeats = aggregates.sums["rows"].sum() >= 2 * (levels.max() + 1)
    return bool(repeats and groups.max() + 1 >= _FEWEST_GROUPS and lies_within(levels, groups))


# Wide tables: a column for each group or, given `group`, a column for each period


ROW_NAMES = (
    *("replicate", "rep", "row", "id", "index", "run", "trial", "sample", "obs", "observation", "no", "#"),
    *("day", "week", "month", "quarter", "year", "date", "time"),
)


def stack_wide(roles: Roles, samples: ColumnSamples) -> tuple[Table, Roles, int, list[Note]]:
    """The table in long form, its roles, how many columns went into it, and a note on those that label the rows."""
    table = samples.table
    first = table.columns[0]

    def labels_rows(name: str) -> bool:
        column = samples[name]
        if is_unnamed(name) and name != first and column.has_numbers and name != "__index_level_0__":
            raise InputError(f"With --wide every column needs a name in the header, and {name} has none.")
        if name in table.origin.index or is_unnamed(name) or (name == first and folded(name) in ROW_NAMES):
            return True
        return not (column.numeric or column.outcomes or column.has_numbers) and bool(column.cells)

    named = [find_column(name, table.columns) for name in roles.columns("group", "ignore")]
    left_out = dict.fromkeys([*named, *filter(labels_rows, table.columns)])
    if roles.group and sum(map(is_date, table.columns)) > 1:  # a code or a size beside the periods is none of them
        left_out |= dict.fromkeys(name for name in table.columns if not is_date(name))
    groups = [name for name in table.columns if name not in left_out]
    if not groups:
        raise InputError(f"--wide needs columns of numbers, and there are none among {listing(table.columns)}.")
    if repeated := [name for name in groups if as_typed(name) != name]:
        raise InputError(
            f"With --wide each column has a part of its own, so no name can be a duplicate: {listing(repeated)}."
        )
    unused = [name for name in left_out if samples[name].cells and name not in named]
    notes = [Note("columns_describe_rows", columns=unused)] if unused else []
    caption = named[0] if roles.group else first if first in left_out else None
    if roles.group:
        roles = replace(roles, group=(named[0],), ignore=(), value=None if roles.events else roles.value or "value")
        columns = [named[0], roles.time or "column", *roles.columns("value", "events")]
    else:
        roles = Roles(group=("group",), value="value", sigma=roles.sigma)
        columns = ["caption", "group", "value"] if caption else ["group", "value"]
    return table.stacked(groups, caption, columns), roles, len(groups), notes
