"""Putting each group's periods in order, and adding those to come."""

from dataclasses import replace

import numpy as np
import pandas as pd

from ebshrink.errors import InputError
from ebshrink.numerics.types import Rows
from ebshrink.pipeline.strata import select
from ebshrink.reduce.periods import next_periods, read_periods
from ebshrink.reduce.reduced import Reduced

_MOST_FORECASTS = 50_000_000


def cohorts(reduced: Reduced) -> list[Rows]:
    """The rows that are ranked against each other: those of each period, or else all."""
    if reduced.roles.time is None:
        return [np.arange(len(reduced.labels))]
    codes = pd.factorize(reduced.labels[reduced.roles.time], sort=True)[0]
    return np.split(np.argsort(codes, kind="stable"), np.cumsum(np.bincount(codes))[:-1])


def with_periods(reduced: Reduced, ahead: int) -> Reduced:
    """Each group's rows in order of time, then `ahead` more with no data, which carry its last covariates."""
    roles, labels = reduced.roles, reduced.labels
    if roles.time is None:
        return reduced
    places = read_periods(labels[roles.time], date_format=roles.date_format)[1]
    names = roles.columns("by", "within", "group", "arm")
    series = labels.groupby(names, sort=False, dropna=False, observed=True).ngroup().to_numpy()
    order = np.lexsort((places, series))
    if not ahead:
        return reduced if (np.diff(order) > 0).all() else select(reduced, order)
    if not np.ptp(places):
        raise InputError(f"A forecast needs at least two periods to learn from, but column {roles.time!r} has one.")
    last = np.append(np.diff(series[order]) != 0, True)
    if int(last.sum()) * ahead > _MOST_FORECASTS:
        raise InputError(f"--ahead {ahead} would add {int(last.sum()) * ahead:,} rows; ask for fewer periods.")
    rows = np.repeat(order, 1 + ahead * last)
    future = np.append(False, np.diff(rows) == 0)
    longer = select(reduced, rows)
    coming = next_periods(labels[roles.time], ahead, roles.date_format)
    periods = pd.concat([labels[roles.time], coming], ignore_index=True)
    rows[future] = len(labels) + np.arange(future.sum()) % ahead
    numbers = longer.numbers.copy()
    if roles.truth is not None:
        numbers.loc[future, roles.truth] = np.nan
    labels = longer.labels.copy()
    labels[roles.time] = periods.take(rows).set_axis(labels.index)
    notes = longer.group_notes.mask(future, "forecast")
    return replace(longer, labels=labels, groups=longer.groups.without_data(future), numbers=numbers, group_notes=notes)
