"""Periods: from whole numbers and dates to places on a line, and back for the periods to come."""

import datetime
import re
from dataclasses import dataclass
from typing import Literal

import numpy as np
import pandas as pd

from ebshrink.errors import InputError
from ebshrink.numerics.types import Array
from ebshrink.tables.labels import as_text, quoted

Unit = Literal["number", "second", "day", "month"]
_EPOCH = datetime.datetime(1970, 1, 1)
_SECONDS = {"second": 1, "day": 86_400}


@dataclass(frozen=True)
class Calendar:
    """A period is `step` units long. `format` is how dates are written; it is empty for plain numbers."""

    unit: Unit
    step: int
    format: str = ""

    @property
    def period(self) -> str:
        """What a period is called."""
        names = {("day", 7): "week", ("month", 3): "quarter", ("month", 12): "year", ("second", 3600): "hour"}
        return names.get((self.unit, self.step), self.unit if self.step == 1 and self.format else "period")


def read_periods(labels: pd.Series, known: Calendar | None = None) -> tuple[Calendar, Array]:
    """The calendar that the labels follow, unless it is `known`, and each label's place in it, counted in periods."""
    codes, distinct = pd.factorize(labels)
    if (codes < 0).any():
        raise InputError(f"Column {labels.name!r} is empty in some rows; with --time, every row needs its period.")
    form, values = _parse(_texts(pd.Series(distinct)), str(labels.name), known)
    unit = known.unit if known else _unit(values) if form else "number"
    counts = _counts(values, unit)
    if len(np.unique(counts)) < len(counts):
        twins = distinct[counts == counts[pd.Series(counts).duplicated().argmax()]]
        raise InputError(f"In column {labels.name!r}, {quoted(twins[0])} and {quoted(twins[1])} are the same period.")
    # Dates of the day may slip round a holiday, so the usual gap is their step; otherwise it is the shortest.
    gaps = np.sort(np.diff(np.sort(counts))) if len(counts) > 1 else [1]
    calendar = known or Calendar(unit, max(int(gaps[(len(gaps) - 1) // 2 if unit in _SECONDS else 0]), 1), form)
    return calendar, (counts / calendar.step)[codes]


def next_periods(labels: pd.Series, count: int) -> pd.Series:
    """The labels of the periods that follow the last, of the same type and written the same way."""
    labels = labels.drop_duplicates()
    if isinstance(labels.dtype, pd.CategoricalDtype):
        labels = labels.astype(labels.dtype.categories.dtype)
    calendar, places = read_periods(labels)
    last, steps = labels.iloc[places.argmax()], calendar.step * np.arange(1, count + 1)
    values = _parse(_texts(labels), str(labels.name), calendar)[1]
    if calendar.unit == "number":
        texts = [str(int(values.max() + step)) for step in steps]
    else:
        latest, month_ends = values.max(), bool(pd.DatetimeIndex(values).is_month_end.all())
        if calendar.unit != "month":
            dates = [latest + pd.Timedelta(seconds=int(step) * _SECONDS[calendar.unit]) for step in steps]
        elif month_ends:
            dates = [latest + pd.offsets.MonthEnd(int(step)) for step in steps]
        else:
            dates = [latest + pd.DateOffset(months=int(step)) for step in steps]
        if isinstance(last, pd.Period):
            return pd.Series([date.to_period(last.freq) for date in dates], dtype=labels.dtype)
        if isinstance(last, datetime.datetime):
            zoned = pd.DatetimeIndex(dates).tz_localize(last.tzinfo, ambiguous=True, nonexistent="shift_forward")
            return pd.Series(zoned).astype(labels.dtype)
        if isinstance(last, datetime.date):
            return pd.Series([date.date() for date in dates], dtype=labels.dtype)
        texts = [written(date, calendar.format) for date in dates]
    if isinstance(last, str):
        return pd.Series(texts, dtype=labels.dtype)
    numbers = pd.Series(list(map(int, texts)))
    return narrow if (narrow := numbers.astype(labels.dtype)).eq(numbers).all() else numbers


def _texts(labels: pd.Series) -> list[str]:
    """Dates as ISO text, by the clock on the wall."""
    if isinstance(labels.dtype, pd.CategoricalDtype):
        labels = labels.astype(labels.dtype.categories.dtype)
    if isinstance(labels.dtype, pd.PeriodDtype):
        labels = labels.dt.to_timestamp()
    if all(isinstance(label, datetime.date) for label in labels):
        return [pd.Timestamp(label).strftime("%Y-%m-%d %H:%M:%S") for label in labels]
    return [text.strip() for text in as_text(labels)]


def _parse(texts: list[str], column: str, known: Calendar | None) -> tuple[str, pd.Series]:
    """The one format that all the texts are in, and their dates; or no format, and whole numbers."""
    whole = all(re.fullmatch(r"[+-]?[0-9]{1,15}", text) for text in texts)
    if known and not known.format:
        formats = []
    elif whole:
        formats = [form] if (form := number_format(texts, column, known.format if known else None)) else []
    else:
        formats = list(FORMATS)
    readings = {form: dates for form in formats if (dates := read_dates(texts, form))}
    if whole and not readings and not (known and known.format):
        return "", pd.Series(list(map(int, texts)))
    if not readings:
        unread = (text for text in texts if not any(read_dates([text], form) for form in formats))
        odd = next((text for text in unread if not text.isdigit()), None)
        wanted = "dates, as the fitted ones were" if known and known.format else "whole numbers"
        wanted = wanted if known else "whole numbers, or dates such as 2024-03-31, 2024-03 or 2024Q1"
        found = f"it has {quoted(odd or texts[0])}" if odd or known else "they are not all written one way"
        raise InputError(f"The periods in column {column!r} must be {wanted}, but {found}.")
    form = known.format if known and known.format in readings else next(iter(readings))
    if not (known and form == known.format) and "%n" not in form:
        for dates in readings.values():
            if dates != readings[form]:
                text = next(text for text, one, other in zip(texts, dates, readings[form], strict=True) if one != other)
                raise InputError(
                    f"The dates in column {column!r} could have the day or the month first, as in {text!r}; "
                    "write them as 2024-03-31."
                )
    return form, pd.Series(readings[form], dtype="datetime64[s]")


def _unit(dates: pd.Series) -> Unit:
    index = pd.DatetimeIndex(dates)
    if len(set(index.time)) > 1:
        return "second"
    return "month" if index.is_month_end.all() or index.day.nunique() == 1 else "day"


def _counts(values: pd.Series, unit: Unit) -> Array:
    if unit == "month":
        values = 12 * values.dt.year + values.dt.month
    elif unit != "number":
        values = (values - _EPOCH).dt.total_seconds() // _SECONDS[unit]
    return values.to_numpy(dtype=np.float64)


_DAYS = (
    *("%Y-%m-%d", "%Y/%m/%d", "%Y.%m.%d", "%d.%m.%Y", "%d.%m.%y", "%d %b %Y", "%d %B %Y", "%d-%b-%Y", "%d-%b-%y"),
    *("%b %d, %Y", "%B %d, %Y", "%d/%m/%Y", "%m/%d/%Y", "%d/%m/%y", "%m/%d/%y", "%d-%m-%Y", "%m-%d-%Y"),
)
_CLOCKS = ("", " %H:%M:%S", "T%H:%M:%S", " %H:%M", "T%H:%M", "T%H:%M:%SZ", " %H:%M:%S%z", "T%H:%M:%S%z")
_FRACTIONS = (".000", ".000Z", ".%f", ".%fZ", ".%f%z")
FORMATS = (
    *("%Y-%n", "%Y/%n", "%Y\N{EN DASH}%n", "%Y-%N", "%Y/%N", "%Y\N{EN DASH}%N", "FY%Y", "FY %Y", "FY%y", "FY %y"),
    *("%Y-%m", "%Y/%m", "%m/%Y", "%YM%m", "%b %Y", "%B %Y", "%b-%Y", "%b-%y", "%Y %b", "%Y-%b"),
    *("%YQ%q", "%Y-Q%q", "%Y Q%q", "Q%q %Y", "Q%q-%Y", "%G-W%V", "%GW%V"),
    *(day + clock for clock in _CLOCKS for day in _DAYS),
    *(f"%Y-%m-%d{between}%H:%M:%S{fraction}" for between in " T" for fraction in _FRACTIONS),
)
# What follows the year in a date that is written as a number. The first that fits all the periods is taken.
_AFTER_YEAR = {
    "%Y%n": r"\d\d",
    "%Y%m": "0[1-9]|1[012]",
    "%G%V": r"0[1-9]|[1-4]\d|5[0-3]",
    "%Y%q": "[1-4]",
    "%Y%m%d": r"\d{4}",
}


def number_format(texts: list[str], column: str, known: str | None) -> str | None:
    """The format of whole numbers that are dates, such as 202403. New periods must be in the `known` one, if any."""
    forms = [known] if known in _AFTER_YEAR else ["%Y%m", "%Y%m%d"] if known else list(_AFTER_YEAR)
    for form in forms:
        if all(re.fullmatch(rf"(19|20)\d\d({_AFTER_YEAR[form]})", text) for text in texts):
            if read_dates(texts, form):
                return form
            if form == "%G%V" and len({text[:4] for text in texts}) > 1:
                odd = next(text for text in texts if not read_dates([text], form))
                raise InputError(
                    f"The periods in column {column!r} look like years and weeks, but {odd} is no ISO week; "
                    "give each week's first day, as in 2024-03-31."
                )
    return None


def read_dates(texts: list[str], form: str) -> list[datetime.datetime] | None:
    """None unless all the texts are in this format."""
    try:
        return [_date(text, form) for text in texts]
    except ValueError:
        return None


def _date(text: str, form: str) -> datetime.datetime:
    if "%V" in form:
        date = datetime.datetime.strptime(text + " 1", form + " %u")
        if date.isocalendar().year != int(text[:4]):  # older Pythons roll a 53rd week over into the next year
            raise ValueError(text)
        return date
    date = datetime.datetime.strptime(text, re.sub("%[nN]", "%f", form.replace("%q", "%m")))
    if "%q" in form:
        return date.replace(month=3 * date.month - 2)
    if "%n" in form.lower() and written(date, form) != text:
        raise ValueError(text)
    return date.replace(microsecond=0, tzinfo=None)


def written(date: datetime.datetime, form: str) -> str:
    """A date in this format."""
    following = str(date.year + 1)
    form = form.replace("%q", str((date.month + 2) // 3)).replace("%N", following).replace("%n", following[-2:])
    return date.strftime(form)
