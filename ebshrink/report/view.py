"""A fit as the figures and the report see it."""

from collections.abc import Sequence
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from ebshrink.diagnostics.checks import ModelCheck, check_model
from ebshrink.numerics.types import Array, Mask, Rows
from ebshrink.pipeline.results import Results
from ebshrink.report.labels import Labels
from ebshrink.report.numbers import percent
from ebshrink.report.subject import Subject

SIDES = {1: "above", -1: "below"}
_MOST_STUDIES = 30
MOST_NAMED = 45  # groups that a figure has room to name


class View:
    """The table's columns as arrays, with the verdicts, names, an order and units to show them in."""

    def __init__(self, results: Results, highlight: Sequence[object] = ()) -> None:
        self.results, self.settings, self.roles = results, results.settings, results.reduced.roles
        self.raw, self.estimate, self.target = self["raw"], self["estimate"], self["target"]
        self.lower, self.upper = self["lower"], self["upper"]
        self.has_data: Mask = np.isfinite(self.raw) & ~np.isinf(self["raw_se"])
        self.sign = -1 if self.settings.lower_is_better else 1
        self.adjusted = bool(self.roles.adjust or self.roles.adjust_factor)
        self.level = percent(self.settings.level)
        self.labels = Labels(results.reduced.labels, self.roles)
        self.highlighted = self.labels.find(highlight)
        self.subject = Subject(results, self._step())
        self.noun, self.units = self.subject.noun, self.subject.units

    def __len__(self) -> int:
        return len(self.raw)

    def __getitem__(self, column: str) -> Array:
        return self.results.table[column].to_numpy(dtype=float, na_value=np.nan)

    def _step(self) -> float:
        """The last digit worth showing: about a tenth of the sd of a well-measured group."""
        for sizes in ((self.upper - self.lower) / 4, self["raw_se"], np.abs(self.raw) / 100):
            if (usable := sizes[np.isfinite(sizes) & (sizes > 0)]).size:
                return float(np.quantile(usable, 0.25)) / 6
        return 1.0

    @cached_property
    def period(self) -> Rows:
        """Each row's period, counted from the last that has data: 0 for that one, and from 1 up for forecasts."""
        periods = np.unique(self.labels.times, return_inverse=True)[1]
        counted: Rows = periods - int(periods[self.has_data].max(initial=0))
        return counted

    @cached_property
    def order(self) -> Rows:
        """Every row, best first, a period at a time: the latest, the forecasts, then back in time."""
        turn = np.where(self.period >= 0, self.period, self.period.max() - self.period)
        estimates = np.round(self.estimate / self.units.step, 6)
        return np.lexsort((-self.sign * self.raw, -self.sign * estimates, turn))

    @cached_property
    def current(self) -> Rows:
        """The rows that are ranked against each other, best first: all of them, or those of the latest period."""
        return np.compress(self.period[self.order] == 0, self.order)

    @cached_property
    def ranked(self) -> Rows:
        """The current rows that have data."""
        return self.current[self.has_data[self.current]]

    @property
    def named(self) -> bool:
        """Whether a figure can name every group."""
        return len(self.current) <= MOST_NAMED

    @property
    def are_studies(self) -> bool:
        """Whether this looks like a meta-analysis: a few effects, each with its own standard error."""
        return self.roles.states_errors and len(self) <= _MOST_STUDIES and not self.roles.time

    @cached_property
    def when(self) -> str:
        """The words that tie a statement to the latest period, if there are periods."""
        return f" in {self.labels.period_name(self.current[0])}" if self.roles.time else ""

    @cached_property
    def period_names(self) -> list[str]:
        """The periods in order, as they follow "in"; none without `time`."""
        firsts = np.unique(self.period, return_index=True)[1]
        return list(map(self.labels.period_name, firsts)) if self.roles.time else []

    @cached_property
    def shrunk(self) -> bool:
        return bool((self["shrinkage"][self.has_data] != 0).any())

    @cached_property
    def common_target(self) -> float | None:
        """The target, where it is the same for all as far as a reader could see."""
        targets = self.target[self.current][np.isfinite(self.target[self.current])]
        return float(targets.mean()) if targets.size and np.ptp(targets) <= self.units.step else None

    @cached_property
    def decisions(self) -> pd.DataFrame:
        return self.results.decisions()

    @cached_property
    def side(self) -> Rows:
        """Each row's verdict as 1 for above, −1 for below, or 0."""
        verdict = self.decisions["verdict"].to_numpy()
        side: Rows = (verdict == "above").astype(np.intp) - (verdict == "below")
        return side

    @cached_property
    def tested(self) -> Mask:
        """Which rows could have had a verdict. A forecast, or a group with no data, could not."""
        tested: Mask = np.isfinite(self.decisions["q"].to_numpy(float))
        return tested

    def verdict_words(self, rows: Rows) -> list[str]:
        """Each row's verdict, or why it could have none. Only a row that was tested and is not clear has no word."""
        cases = [self.side > 0, self.side < 0, self.period > 0, ~self.tested]
        words: list[str] = np.select(cases, [SIDES[1], SIDES[-1], "forecast", "not tested"], "")[rows].tolist()
        return words

    @property
    def reference(self) -> float | None:
        """The number that the verdicts refer to, if it is the same for all."""
        value: float | None = self.decisions.attrs["reference"]
        return None if value is None or np.isnan(value) else value

    def mark(self, own: str = "their") -> str:
        """What the verdicts refer to, as it follows "above"."""
        return self.subject.mark(self.decisions.attrs["reference_kind"], self.reference, own)

    def with_verdict(self, side: int) -> Rows:
        """The current rows on this side, the most extreme first."""
        return np.compress(self.side[self.current] == side, self.current)[:: side * self.sign]

    @property
    def parts(self) -> list[dict[str, Any]]:
        """The summary of each stratum."""
        return self.results.summary.get("strata") or [self.results.summary]

    @cached_property
    def overalls(self) -> list[dict[str, Any]]:
        """The pooled value of each stratum, with NaN for what is unknown."""
        parts = [part.get("overall") or {} for part in self.parts]
        keys = ("estimate", "lower", "upper", "prediction_lower", "prediction_upper", "i2", "q", "q_p")
        return [{key: np.nan if part.get(key) is None else part[key] for key in keys} for part in parts]

    @cached_property
    def check(self) -> ModelCheck:
        return check_model(self.results)

    def name(self, row: int) -> str:
        """A name that can stand alone: a bare code follows the noun."""
        return self.labels.standalone(row, self.noun)
