"""Periods whose shared level follows a trend and a season, which forecasts carry on.

The periods' fitted effects are read as a structural time series (Harvey 1989): noise, a random walk, a trend that may
fade, and a season. The forecast is averaged over a grid of those parts' sizes, each weighted by its evidence.
"""

from dataclasses import dataclass, field, replace
from itertools import product
from typing import Self

import numpy as np
from scipy.special import stdtrit

from ebshrink.latent.prediction import NewRows
from ebshrink.numerics.mixture_weights import normalise
from ebshrink.numerics.types import Array, Rows
from ebshrink.terms.base import Attributes, check
from ebshrink.terms.periods import Periods

# Each part's variance as a multiple of the noise's, and the prior chance of that.
_WALKS = {0.0: 0.1, 0.3: 0.2, 3.0: 0.3, 100.0: 0.4}
_TRENDS = {0.0: 0.5, 0.03: 0.1, 0.3: 0.1, 3.0: 0.1, 30.0: 0.1, 1000.0: 0.1}
_SEASONS = {0.0: 0.5, 2.0: 0.125, 20.0: 0.125, 200.0: 0.125, 1e4: 0.125}
_SLOPE_LIFETIMES = (5.0, 200.0)  # periods
_SEASON_LIFETIME = 200.0  # cycles
_SEASON_WIDTH = 0.07  # of a cycle; phases nearer than this are alike
_LEAST_HORIZON, _LEAST_HISTORY, _MOST_HISTORY = 24, 60, 170
_FAR_UNDER = 10.0  # sds of the upper half of the levels
_WIDEST_T = 4.0  # how far a t's wider interval may inflate a variance


@dataclass(frozen=True)
class SeasonalPeriods(Periods):
    """Its `variogram` holds the forecasts' variances. Beyond the `path` the trend stops, and the season goes on."""

    cycle: float = 0.0  # in periods; 0 for none
    path: Array = field(default_factory=lambda: np.zeros(1))  # the level's change over 0, 1, 2, … periods
    anchor: float = 0.0  # how many periods before the last lies the one that forecasts start from

    def __post_init__(self) -> None:
        super().__post_init__()
        check(self.cycle >= 0 < self.path.size, "a season is out of range")

    def design(self, rows: Attributes) -> NewRows:
        ahead, horizon = self._ahead(rows), len(self.path) - 1
        if self.cycle:
            ahead = ahead - self.cycle * np.ceil(np.maximum(ahead - horizon, 0) / self.cycle)
        new = self.is_new(rows)
        anchored = replace(rows, places=np.where(new, self.last - self.anchor, np.asarray(rows.places)))
        shift = new * np.interp(ahead, np.arange(horizon + 1), self.path)
        return super().design(anchored)._replace(widening=self.change(rows), shift=shift)

    def learned(self, rows: Attributes, parameters: Array, means: Array) -> tuple[Self, Rows]:
        term, kept, first = self._kept_rows(rows, parameters, means)
        assert rows.places is not None
        recent = np.argsort(rows.places[first])[-int(np.clip(3 * self.cycle, _LEAST_HISTORY, _MOST_HISTORY)) :]
        places, levels = rows.places[first][recent], means[kept][recent]
        cycle = self.cycle if self.cycle < np.ptp(places) else 0.0  # no phase has been seen twice
        path, variances = forecast(places - places[-1], levels - levels[-1], cycle)
        # A level far under the rest, as of a day with no events, is barely known, and its variance would raise every
        # forecast's mean. So they start from the last period that is not one.
        middle = np.median(levels)
        start = np.flatnonzero(levels >= middle - _FAR_UNDER * levels[levels >= middle].std())[-1]
        path, anchor = path + levels[-1] - levels[start], float(places[-1] - places[start])
        return replace(term, cycle=cycle, path=path, anchor=anchor, variogram=np.maximum.accumulate(variances)), kept


def forecast(places: Array, levels: Array, cycle: float) -> tuple[Array, Array]:
    """The mean and variance of the level over 0, 1, 2, … periods after the last, which has the place and level 0."""
    horizon = int(np.clip(np.ceil(cycle), _LEAST_HORIZON, _MOST_HISTORY))
    past, levels = len(places) - 1, levels[:-1]
    if not levels.any():
        return np.zeros(horizon + 1), np.zeros(horizon + 1)
    sizes, prior = _grid(cycle)
    parts = _covariances(np.append(places[:-1], np.arange(1, horizon + 1)), cycle)
    roots = np.linalg.cholesky(np.tensordot(sizes, parts[:, :past, :past], 1))
    given = np.tensordot(sizes, parts[:, :past, past:], 1)
    white = np.linalg.solve(roots, np.concatenate([given, np.tile(levels[:, None], (len(sizes), 1, 1))], axis=2))
    ahead, seen = white[..., :-1], white[..., -1]
    scale = np.mean(seen**2, axis=1)  # it has Jeffreys' prior, which makes each forecast a t
    evidence = -np.log(np.diagonal(roots, axis1=1, axis2=2)).sum(axis=1) - past * np.log(scale) / 2
    weights, means = normalise(np.log(prior) + evidence)[0], np.einsum("kph,kp->kh", ahead, seen)
    left = sizes @ np.diagonal(parts, axis1=1, axis2=2)[:, past:] - np.sum(ahead**2, axis=1)
    inflation = min((stdtrit(past, 0.975) / 1.96) ** 2, _WIDEST_T)
    mean = weights @ means
    variance = weights @ (inflation * scale[:, None] * np.maximum(left, 0) + (means - mean) ** 2)
    return np.append(0, mean), np.append(0, variance)


def _grid(cycle: float) -> tuple[Array, Array]:
    """A row of the parts' variances for each model, in the order of `_covariances`; and each one's prior chance."""
    seasons, sizes, prior = _SEASONS if cycle else {0.0: 1.0}, [], []
    for walk, trend, fades, season in product(_WALKS, _TRENDS, (1, 0), seasons):
        sizes.append([1, walk, trend * fades, trend * (1 - fades), season])
        prior.append(_WALKS[walk] * _TRENDS[trend] * seasons[season])
    return np.array(sizes), np.array(prior)


def _covariances(places: Array, cycle: float) -> Array:
    """For each part, those of its changes from place 0. They follow from half the variance of a change over a lag."""

    def semivariances(lags: Array) -> Array:
        # A slope that is an Ornstein-Uhlenbeck process, summed (Taylor, Cumberland and Sy 1994).
        trends = [life * (lags + life * np.expm1(-lags / life)) for life in _SLOPE_LIFETIMES]
        turns = lags / (cycle or 1.0)
        apart = np.sin(np.pi * turns) / (np.pi * _SEASON_WIDTH)
        season = -np.expm1(-(apart**2) / 2 - turns / _SEASON_LIFETIME)
        return np.array([lags > 0, lags / 2, *trends, season], dtype=np.float64)

    from_last = semivariances(np.abs(places))
    covariances: Array = from_last[:, :, None] + from_last[:, None] - semivariances(np.abs(places[:, None] - places))
    return covariances
