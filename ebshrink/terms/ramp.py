"""The first periods of groups that begin late: a new shop takes a while to find its customers.

Each series alone could not tell that from luck, so they share one shrunken curve in their age. But a group may also
enter a table because its first result was lucky, as at a first sale. The periods after it show which it is.
"""

from dataclasses import dataclass, field, replace
from typing import Self

import numpy as np

from ebshrink.latent.blocks import Dense, Known
from ebshrink.latent.groups import GroupFit
from ebshrink.latent.prediction import NewRows
from ebshrink.numerics.codes import sum_by
from ebshrink.numerics.interpolation import ramp
from ebshrink.numerics.types import TINY, Array, Mask, Rows
from ebshrink.terms.base import Attributes, check
from ebshrink.terms.levels import ScaledTerm

_LIFETIMES = np.array([0.25, 1.5, 6.0, 24.0])  # in periods; the curve is a sum of exponentials that fade over these
_STAGES = (0.5, 1.5)  # ages that part the first period, the second and all the rest, whose spreads may differ
_FEWEST_NEW = 2  # one has no others to learn from
_TESTED_LIFETIME = 3.0
_CLEAR = (1.5, 3.5)  # standard errors of a ramp, over which the term fades in
_CLEAR_EXCESS = (1.0, 2.0)  # standard errors; squares are so skewed that chance seldom gives 1
_LEAST_TRUST = 1e-6  # keeps the term for its doubts alone
_STEEPEST = 3.0  # times that ramp, the first period's miss is explained by it
# Sds of a first period's noise. The rest of its miss may be luck over the first range, and cannot be over the second.
_UNEXPLAINED, _BEYOND_LUCK = (0.2, 0.8), (3.5, 5.0)


@dataclass(frozen=True, kw_only=True)
class Ramp(ScaledTerm):
    """A group that has not been seen may be new, so its `variance` is the mean square of a first period's effect."""

    starts: Array  # the place of each labelled group's first period with data
    chances: Array  # that it began there, and did not just have a gap before
    doubts: Array = field(default_factory=lambda: np.zeros(0))  # the variance that each one's start adds to forecasts
    prior_variance: float = field(default=1.0, metadata={"stored": False})  # of each exponential's height

    def __post_init__(self) -> None:
        super().__post_init__()
        check(self.starts.size and self.chances.shape == self.starts.shape, "a ramp's chances do not match its starts")
        if not self.doubts.size:
            object.__setattr__(self, "doubts", np.zeros(len(self.starts)))
        check(self.doubts.shape == self.starts.shape and (self.doubts >= 0).all(), "'doubts' is out of range")
        check(self.chances.min() >= 0 and self.chances.max() <= 1, "'chances' is out of range")
        check(len(self.scales) in (0, len(_STAGES) + 1) and (self.scales > 0).all(), "'scales' is out of range")

    @classmethod
    def called_for(cls, rows: Attributes, fit: GroupFit) -> Self | None:
        """The term, as far as a `fit` without it shows a ramp. The rows are in order of group and period."""
        if rows.places is None:
            return None
        seen = np.flatnonzero(rows.has_data)
        opens = np.diff(rows.codes(rows.group)[seen], prepend=-1) != 0
        chances = _chances_of_being_new(rows.places[seen], opens)
        if np.count_nonzero(chances) < _FEWEST_NEW:
            return None
        term = cls("start", "ramp", rows.group, starts=rows.places[seen[opens]], chances=chances)
        term = term._keeping(rows, seen[opens], 0.0)._weighed(rows, fit)
        return term if term.trust else None

    def _weighed(self, rows: Attributes, fit: GroupFit) -> Self:
        """With the trust that the ramp deserves, and a prior variance that keeps about that share of it.

        The score of a column that is 0 in the first period is conditional on that period's data, so no choice of
        groups by those data can bias it.
        """
        ages, chances = self._ages(rows)
        series, solution = rows.codes(rows.group), fit.solution
        seen = sum_by(series, rows.has_data.astype(np.float64))[series]
        goes_on = seen > 1  # or else its ramp cannot be told from its level
        first, later = chances * (ages == 0) * goes_on, chances * (ages > 0)
        columns = np.array([first, later * np.exp((1 - ages) / _TESTED_LIFETIME), later, solution.data.y])
        sums = solution.information(lambda chosen: columns[:, chosen])  # y's column holds the scores
        information = max(sums[0, 0], TINY)
        miss = sums[0, -1] / information
        covariance = np.linalg.pinv(sums[1:3, 1:3], rtol=1e-8, hermitian=True)
        height, se = covariance[0] @ sums[1:3, -1], np.sqrt(max(covariance[0, 0], TINY))

        explained = np.median([0, miss, _STEEPEST * height])
        unexplained = abs(miss - explained) - 2 / np.sqrt(information)
        noise = np.sqrt((first.sum() + TINY) / (first[fit.sites.seen] @ (1 / fit.sites.variance) + TINY))
        borne_out = ramp(abs(height) / se, *_CLEAR) * (1 - ramp(unexplained / noise, *_UNEXPLAINED))
        beyond_luck = ramp(abs(miss) / noise, *_BEYOND_LUCK) * ramp(abs(miss) * np.sqrt(information), *_CLEAR)
        trust = max(borne_out, beyond_luck)

        excess = _excess_variance(fit, trust * miss, first)
        influence = np.minimum(solution.weights * solution.variances.fitted, 1 / np.maximum(seen, 1))
        doubts = sum_by(self._find(rows)[0], excess * chances * (ages == 0) * influence**2)
        trust = max(trust, _LEAST_TRUST * (excess > 0))
        precision = trust / (miss**2 + height**2 + TINY) + (1 - trust) * information
        return replace(self, trust=trust, prior_variance=float(trust / precision), doubts=doubts, variance=excess)

    def fits(self, effects: int) -> bool:
        return super().fits(len(self.starts))

    def block(self, rows: Attributes) -> Known:
        return Known.of(self._columns(rows), np.full(len(_LIFETIMES), self.prior_variance))

    def design(self, rows: Attributes) -> NewRows:
        at, known = self._find(rows)
        return NewRows(Dense(self._columns(rows)), widening=np.where(known, self.doubts[at], self.variance))

    def learned(self, rows: Attributes, parameters: Array, means: Array) -> tuple[Self, Rows]:
        """A series' level is off by the curve's mean over its periods, if its wave has no ramp, or one twice as deep.

        By the rule of succession, a wave is unlike the W − 1 others with a chance of 1/(W + 1).
        """
        series, curve = self._find(rows)[0][rows.has_data], (self._columns(rows) @ means)[rows.has_data]
        seen = np.bincount(series)
        next_period = self.chances * (np.exp(-seen[:, None] / _LIFETIMES) @ means)
        waves = len(np.unique(self.starts[self.chances > 0]))
        doubts = self.doubts + (sum_by(series, curve) / seen - next_period) ** 2 / (waves + 1)
        return replace(self, variance=self.variance + float(means.sum() ** 2), doubts=doubts), np.arange(len(means))

    def codes(self, rows: Attributes) -> tuple[Rows, Mask]:
        return np.searchsorted(_STAGES, self._ages(rows)[0]), np.ones(len(rows), dtype=bool)

    def _columns(self, rows: Attributes) -> Array:
        ages, chances = self._ages(rows)
        columns: Array = chances[:, None] * np.exp(-ages[:, None] / _LIFETIMES)
        return columns

    def _ages(self, rows: Attributes) -> tuple[Array, Array]:
        """The periods since each row's group began, and the chance that it did. With none, they are infinite."""
        at, known = self._find(rows)
        ages = rows.periods - self.starts[at]
        chances = self.chances[at] * (known & (ages >= 0))
        return np.where(chances > 0, ages, np.inf), chances


def _excess_variance(fit: GroupFit, effect: float, first: Array) -> float:
    """Of the `first` periods about their `effect`. Luck or not, it makes them a poor guide to the later ones."""
    solution, seen = fit.solution, fit.sites.seen
    mean, variance = solution.left_out
    squares = (solution.data.y - mean - effect) ** 2 - variance - solution.own
    parts = (squares[seen] - fit.sites.variance) * first[seen] / (first.sum() + TINY)
    excess, se = float(parts.sum()), float(np.linalg.norm(parts))
    return excess * ramp(excess / (se + TINY), *_CLEAR_EXCESS)


def _chances_of_being_new(places: Array, opens: Mask) -> Array:
    """The share of the series that open with each one which are not explained by gaps as common as later ones."""
    periods = np.searchsorted(np.unique(places), places)
    steps = np.diff(periods)[~opens[1:]]
    gap_share = 1 - len(steps) / steps.sum() if steps.size else 0.0
    opening = np.bincount(delays := periods[opens])
    chances: Array = np.maximum(1 - opening[0] * gap_share**delays / opening[delays], 0)
    return chances
