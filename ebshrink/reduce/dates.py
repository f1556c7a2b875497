"""A covariate of dates, such as a launch date, is a number: its year, with the day as a fraction.

A covariate of durations is a number of days.
"""

import re
from collections.abc import Mapping
from dataclasses import replace

import numpy as np
import pandas as pd

from ebshrink.errors import InputError
from ebshrink.numerics.types import Array
from ebshrink.reduce.periods import Calendar, could_be_date, read_dates
from ebshrink.reduce.reduced import Reduced
from ebshrink.reduce.samples import TIME_OF_DAY
from ebshrink.tables.labels import quoted
from ebshrink.tables.notation import MARKER, fits

_SAMPLED = 50  # distinct cells, of which most must be dates
_DAYS_IN_A_YEAR = 365.2425
_DURATION = "-?[0-9]+ days?(?:,? [+]?[0-9]+:[0-9]{2}:[0-9.]+)?"  # as pandas writes one
_DURATIONS = Calendar("day", 1, "duration")  # marks such a covariate, in a stored model too


def with_dates(reduced: Reduced, known: Mapping[str, Calendar] | None = None) -> Reduced:
    """With the covariates that hold dates or durations moved from `levels` to `numbers`. A model's are `known`."""
    texts = [name for name in reduced.roles.covariate if name in reduced.levels]
    if known is None:
        known = {name: _DURATIONS for name in texts if _holds_durations(reduced.levels[name])}
        names = [name for name in texts if name in known or _holds_dates(reduced.levels[name])]
    else:
        names = [name for name in texts if name in known]
    if not names:
        return reduced
    numbers, calendars = reduced.numbers.copy(), {}
    for name in names:
        if name in known and known[name].format == _DURATIONS.format:
            calendars[name], numbers[name] = _DURATIONS, _days(reduced.levels[name])
        else:
            calendars[name], numbers[name] = _years(reduced.levels[name], known.get(name))
    levels = {name: texts for name, texts in reduced.levels.items() if name not in names}
    return replace(reduced, numbers=numbers, levels=levels, calendars=calendars)


def _holds_durations(texts: "pd.Series[str]") -> bool:
    given = [text for text in texts.unique()[:_SAMPLED] if text]
    return bool(given) and all(fits(_DURATION, text) for text in given)


def _days(texts: "pd.Series[str]") -> Array:
    if odd := next((text for text in texts.unique() if text and not fits(_DURATION, text)), None):
        raise InputError(
            f"The covariate {texts.name!r} holds durations, but {quoted(odd)} is none. Write each like "
            "'2 days 04:30:00', and give any word for no value as --missing. If they are categories, use --factor."
        )
    return np.asarray(pd.to_timedelta(texts) / pd.Timedelta(days=1), dtype=np.float64)


def _day(text: str) -> str:
    return "" if fits(MARKER, text) else re.sub(TIME_OF_DAY, "", text)


def _holds_dates(texts: "pd.Series[str]") -> bool:
    days = [day for day in map(_day, texts.unique()[:_SAMPLED]) if day]
    return 2 * sum(map(could_be_date, days)) > len(days)


def _years(texts: "pd.Series[str]", known: Calendar | None) -> tuple[Calendar, Array]:
    codes, distinct = pd.factorize(texts)
    days = pd.Series([*map(_day, distinct)], name=texts.name)
    years, given = np.full(len(days), np.nan), days[days != ""]
    if known and given.empty:
        return known, years[codes]
    try:
        calendar, since_1970 = read_dates(given, known)
    except InputError:
        odd = next((day for day in given if not could_be_date(day)), None)
        fault = f"{quoted(odd)} is no date" if odd else "they are written in several ways, or can be read in two"
        raise InputError(
            f"The covariate {texts.name!r} holds dates, but {fault}. Write each like 2024-03-31, and give any word "
            "for no date as --missing. If they are categories, use --factor."
        ) from None
    years[given.index] = 1970 + since_1970 / _DAYS_IN_A_YEAR
    return calendar, years[codes]
