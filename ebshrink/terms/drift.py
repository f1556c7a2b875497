"""A drift that fades: each group's own AR(1) process, seen at uneven times, whose precision matrix is tridiagonal.

d_i = ρ_i d_{i−1} + an innovation of variance ω(1 − ρ_i²),    ρ_i = exp(−gap_i/lifetime)
"""

from dataclasses import dataclass, field, replace
from typing import Self

import numpy as np
import scipy  # it loads linalg on first use, which a plain fit is spared

from ebshrink.latent.blocks import TINY, Banded, BlockVariance, Indexed, Normals, Parameter, previous
from ebshrink.latent.prediction import NewRows
from ebshrink.numerics.types import Array, Rows
from ebshrink.terms.base import Attributes, check
from ebshrink.terms.levels import LabelledTerm

_LIFETIME_POWER = 2.0  # of its hyperprior: a very short drift would pass for own effects, and a long one for a level
_LONGEST_LIFETIME_STEP = 0.5


@dataclass(frozen=True)
class Drift(LabelledTerm):
    """It is fitted to rows in order of group and period. It keeps each group's last state, which is all that the
    periods to come depend on."""

    lifetime: float = 1.0  # the periods over which the correlation falls to 1/e
    places: Array = field(default_factory=lambda: np.zeros(0))  # of the last states

    def __post_init__(self) -> None:
        super().__post_init__()
        check(self.lifetime > 0, "'lifetime' is out of range")

    def fits(self, effects: int) -> bool:
        return super().fits(effects) and len(self.places) == effects > 0

    def block(self, rows: Attributes) -> "Autoregression":
        assert rows.places is not None
        starts = np.diff(rows.codes(self.keys), prepend=-1) != 0
        return Autoregression(np.cumsum(starts) - 1, np.where(starts, np.inf, np.diff(rows.places, prepend=0)))

    def design(self, rows: Attributes) -> NewRows:
        check(rows.places is not None, "a drift has no periods")
        states, known = self._find(rows)
        elapsed = np.asarray(rows.places) - self.places[states]
        # A drift that was learned from this very period's data would count them twice.
        carried = np.exp(-np.abs(elapsed) / self.lifetime) * (known & ((elapsed > 0) | ~rows.has_data))
        return NewRows(Indexed(states, carried), self.variance * (1 - carried**2))

    def learned(self, rows: Attributes, parameters: Array, means: Array) -> tuple[Self, Rows]:
        assert rows.places is not None
        seen = np.flatnonzero(rows.has_data)
        last = seen[np.append(np.diff(rows.codes(self.keys)[seen]) != 0, True)]
        term = self._keeping(rows, last, parameters[0])
        return replace(term, lifetime=float(parameters[1]), places=rows.places[last]), last


@dataclass(frozen=True, eq=False)
class Autoregression(Banded):
    """Its parameters are the variance ω and the lifetime."""

    gaps: Array  # the time since the observation before; infinite where a series starts

    def parameters(self, variance: Parameter) -> list[Parameter]:
        gaps = self.gaps[np.isfinite(self.gaps)]
        gap = float(np.median(gaps))
        span = max(float(gaps.sum() / (self.series[-1] + 1)), 4 * gap)
        middle = float(np.sqrt(gap * span))
        lifetime = Parameter(middle, gap / 5, 20 * span, middle, _LIFETIME_POWER, _LONGEST_LIFETIME_STEP, False)
        return [variance, lifetime]

    def precision(self, parameters: Array) -> Array:
        _, rho, fresh = self._fading(parameters)
        diagonal = 1 / (parameters[0] * fresh)
        band = -rho * diagonal
        diagonal[:-1] -= (rho * band)[1:]
        return np.array([diagonal, band])

    def scores(self, parameters: Array, mean: Array, variance: BlockVariance, noise: float) -> tuple[Array, Array]:
        """By Fisher's identity, from the posterior moments of each innovation."""
        assert variance.with_previous is not None
        (lags, rho, fresh), spread, before = self._fading(parameters), parameters[0], previous(variance.diagonal)
        innovation = mean - rho * previous(mean)
        seen = innovation**2 / (noise * spread * fresh)
        unseen = (variance.diagonal - 2 * rho * variance.with_previous + rho**2 * before) / (spread * fresh)
        carried = (innovation * previous(mean) / noise + variance.with_previous - rho * before) / spread
        by_rho = (rho * (1 - seen - unseen) + carried) / fresh
        squares, df = float(seen.sum()), float((1 - unseen).sum())
        return np.array([(squares - df) / 2, by_rho @ (rho * lags)]), np.full(2, squares / max(df, TINY))

    def variates(self, parameters: Array, mean: Array) -> list[Array]:
        """The lifetime's is −Q⁻¹ (∂Q/∂log lifetime) times the mean."""
        lags, rho, fresh = self._fading(parameters)
        change = rho * lags / (parameters[0] * fresh**2)
        across = (1 + rho**2) * change
        here, before = 2 * rho * change * mean, 2 * rho * change * previous(mean)
        pull = here - across * previous(mean) + np.roll(before - across * mean, -1)
        return [mean, -self._covariance_times(parameters, pull)]

    def simulate(self, parameters: Array, normals: Normals) -> Array:
        _, rho, fresh = self._fading(parameters)
        scaled = normals.for_observations() / np.sqrt(parameters[0] * fresh)
        return self._covariance_times(parameters, scaled - np.roll(rho * scaled, -1, axis=-1))

    def _fading(self, parameters: Array) -> tuple[Array, Array, Array]:
        """Each gap in lifetimes, ρ, and 1 − ρ²."""
        lags = np.minimum(self.gaps / parameters[1], 100.0)
        return lags, np.exp(-lags), -np.expm1(-2 * lags)

    def _covariance_times(self, parameters: Array, values: Array) -> Array:
        diagonal, band = self.precision(parameters)
        product: Array = scipy.linalg.lapack.dpttrs(*scipy.linalg.lapack.dpttrf(diagonal, band[1:])[:2], values.T)[0].T
        return product
