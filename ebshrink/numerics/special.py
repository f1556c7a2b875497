"""Special functions whose textbook formulas lose their digits: the rising factorial, and the posterior moments of ζ."""

import math
from collections.abc import Callable
from functools import cached_property

import numpy as np
from numpy.polynomial.legendre import leggauss
from numpy.typing import ArrayLike

from ebshrink.numerics.types import Array, Rows

# Godfrey's coefficients for g = 7, which are good to about 1e-13.
_G, _CONSTANT = 7.0, 0.99999999999980993
_RESIDUES = np.array(
    [
        *(676.5203681218851, -1259.1392167224028, 771.32342877765313, -176.61502916214059),
        *(12.507343278686905, -0.13857109526572012, 9.9843695780195716e-6, 1.5056327351493116e-7),
    ]
)
_POLES = np.arange(8.0)[:, None]
_SMALLEST = 1e-100  # 1/a³ must not overflow
_CACHEFUL = 4096
_MANY_GROUPS = 100

# The quadrature for ζ
_NODES, _WEIGHTS = leggauss(64)
_NEGLIGIBLE = -45.0  # a log density this far under the peak is below rounding
_LARGEST_EXPONENT = 700.0
_BLOCK = 2048


class Rising:
    """The rising factorial a(a+1)…(a+n−1) for each group's n, in a form that stays accurate as a grows without bound.

    Differences of log-gamma values lose every digit once a is large, which is exactly where groups barely differ. In
    Lanczos's (1964) formula, Γ(z) = √(2π) (z + g − ½)^(z − ½) e^−(z + g − ½) A(z), the large parts cancel analytically.
    What is left is A(z) = c + Σ cₖ/(z + k), which tends to 1 and whose derivatives are as simple.

    `n` may have one row or several. When many groups share one a, each distinct n is worked out once.
    """

    def __init__(self, n: Array) -> None:
        self._n = n

    def log_excess(self, a: Array) -> Array:
        """log[Γ(a + n) / (Γ(a) aⁿ)], which tends to 0 as a grows."""
        a, n = self._pair(a)
        ratio = _series(a + n, 1)[0] / _series(a, 1)[0]
        return self._spread(_log_excess(a, n, np.log1p(n / (a + (_G - 0.5))), ratio), n)

    def expansion(self, a: Array) -> tuple[Array, Array, Array]:
        """That, with a·d/da and −a²·d²/da² of log[Γ(a + n) / Γ(a)], which both tend to n."""
        a, n = self._pair(a)
        (start, start_slope, start_bend), (end, end_slope, end_bend) = _log_slopes(a), _log_slopes(a + n)
        near = 1 / (a + (_G - 0.5))
        growth = n * near
        log_growth, far = np.log1p(growth), near / (1 + growth)
        gap = growth * far
        first = a * (log_growth + _G * gap + (start_slope - end_slope))
        second = a * a * (gap * (1 + _G * (near + far)) + (start_bend - end_bend))
        value = _log_excess(a, n, log_growth, end / start)
        return self._spread(value, n), self._spread(first, n), self._spread(second, n)

    def _pair(self, a: Array) -> tuple[Array, Array]:
        shared = a.shape[-1] == 1 and self._n.shape[-1] > _MANY_GROUPS
        return np.maximum(a, _SMALLEST), self._distinct[0] if shared else self._n

    def _spread(self, values: Array, n: Array) -> Array:
        if n is self._n:
            return values
        return values.reshape(*values.shape[: -n.ndim], n.size).take(self._distinct[1], axis=-1)

    @cached_property
    def _distinct(self) -> tuple[Array, Rows]:
        """Each row's distinct n, repeated to one length, and every group's place among them all."""
        rows = [np.unique(row, return_inverse=True) for row in np.atleast_2d(self._n)]
        width = max(len(values) for values, _ in rows)
        distinct = np.array([np.resize(values, width) for values, _ in rows]).reshape(*self._n.shape[:-1], width)
        return distinct, np.array([place + at * width for at, (_, place) in enumerate(rows)]).reshape(self._n.shape)


def _log_excess(a: Array, n: Array, log_growth: Array, series_ratio: Array) -> Array:
    powers: Array = (a - 0.5) * log_growth + n * (np.log1p((n + (_G - 0.5)) / a) - 1)
    return powers + np.log(series_ratio)


def _log_slopes(z: Array) -> tuple[Array, Array, Array]:
    """A, the negative of the first derivative of log A, and the second."""
    value, squares, cubes = _series(z, 3)
    slope = squares / value
    return value, slope, 2 * cubes / value - slope * slope


def _series(z: Array, powers: int) -> Array:
    """A(z), and then Σ cₖ/(z + k)ʲ for j from 2 up to `powers`."""
    flat, sums = z.ravel(), np.empty((powers, z.size))
    for start in range(0, z.size, _CACHEFUL):
        cells = slice(start, start + _CACHEFUL)
        terms = reciprocals = np.reciprocal(flat[cells] + _POLES)
        for power in range(powers):
            terms = terms * reciprocals if power else terms
            _RESIDUES.dot(terms, out=sums[power, cells])
    sums[0] += _CONSTANT
    return sums.reshape(powers, *z.shape)


def zeta_moments(m: int, squares: ArrayLike, df: float = math.inf) -> tuple[Array, Array]:
    """The posterior mean and variance of ζ given S = ‖z‖² on m ≥ 3 degrees of freedom, in the shape of `squares`.

    ζ = s²/(s² + τ²) is the common shrinkage, and τ² has a flat prior.
    On (0, 1) the density is proportional to ζ^(m/2 − 2)·exp(−ζS/2), so the mean is
    (m − 2)/S · P(m/2, S/2)/P(m/2 − 1, S/2). When S is standardised by a σ² estimated on `df` degrees of freedom, the
    prior 1/σ² turns the last factor into (1 + ζS/df)^(−(m + df)/2).

    The ratio of incomplete gamma functions underflows for large m, and a variance taken from two of them cancels.
    Integrating about the mode of log ζ does neither.
    """
    if m < 3 or df <= 0:
        raise ValueError(f"ζ has a posterior only for m ≥ 3 and df > 0; got m = {m} and df = {df}.")
    values = np.asarray(squares, dtype=float)
    column = np.minimum(values, np.finfo(float).max).reshape(-1, 1)
    moments = np.empty((2, values.size))
    for start in range(0, values.size, _BLOCK):
        moments[:, start : start + _BLOCK] = _moments(m, column[start : start + _BLOCK], df)
    mean, variance = moments.reshape(2, *values.shape)
    return mean, variance


def _moments(m: int, squares: Array, df: float) -> tuple[Array, Array]:
    """Gauss-Legendre on each side of the mode, in u = log(ζ/mode), where the log density is concave."""
    peak = (m - 2) / (1 + 2 / df)  # ζS at the mode, unless that lies past ζ = 1
    mode = peak / np.maximum(squares, peak)
    explained = np.minimum(squares, peak)
    share = explained / (df + explained)
    pull = explained / 2 * (1 + m / df) / (1 + explained / df)

    def log_density(u: Array) -> Array:
        fall = pull * np.expm1(u) if math.isinf(df) else (m + df) / 2 * np.log1p(share * np.expm1(u))
        return (m / 2 - 1) * u - fall

    width = 1 / (m / 2 - 1 - pull + np.sqrt(pull * (1 - share)))
    left = _reach(lambda u: log_density(-u), width, np.full_like(mode, _LARGEST_EXPONENT))
    # The factor ζ² keeps the right tail in play for the variance.
    right = _reach(lambda u: log_density(u) + 2 * u, width, np.minimum(-np.log(mode), _LARGEST_EXPONENT))
    (u_left, step_left), (u_right, step_right) = _rule(width, left), _rule(width, right)
    u = np.hstack([-u_left, u_right])
    root_weight = np.sqrt(np.hstack([step_left, step_right])) * np.exp(log_density(u) / 2)
    root_weight /= np.linalg.norm(root_weight, axis=1, keepdims=True)
    excess = root_weight * np.expm1(u)
    mean_excess = np.sum(root_weight * excess, axis=1, keepdims=True)
    sd = mode * np.linalg.norm(excess - root_weight * mean_excess, axis=1, keepdims=True)
    return (mode * (1 + mean_excess)).ravel(), (sd**2).ravel()


def _reach(log_integrand: Callable[[Array], Array], width: Array, limit: Array) -> Array:
    """A distance from the mode at which the integrand has died away, or else the limit."""
    reach = np.minimum(width, limit)
    while (short := (reach < limit) & (log_integrand(reach) > _NEGLIGIBLE)).any():
        reach = np.where(short, np.minimum(2 * reach, limit), reach)
    return reach


def _rule(width: Array, reach: Array) -> tuple[Array, Array]:
    """Nodes and weights on (0, reach), close together within `width` of 0 and ever sparser beyond."""
    end = np.arcsinh(reach / width)
    angle = end * (_NODES + 1) / 2
    return width * np.sinh(angle), width * np.cosh(angle) * end * _WEIGHTS / 2
