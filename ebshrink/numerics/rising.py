"""The rising factorial, of which the beta-binomial and negative binomial chances are made."""

from functools import cached_property

import numpy as np

from ebshrink.numerics.types import Array, Rows

# Godfrey's coefficients for g = 7, which are good to about 1e-13.
_G, _CONSTANT = 7.0, 0.99999999999980993
_SHIFT = _G - 0.5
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
        end = a + n
        ratio = _series(end) / _series(a)
        return self._spread(_log_excess(a, n, end, np.log1p(n / (a + _SHIFT)), ratio), n)

    def expansion(self, a: Array) -> tuple[Array, Array, Array]:
        """That, with a·d/da and −a²·d²/da² of log[Γ(a + n) / Γ(a)], which both tend to n."""
        a, n = self._pair(a)
        end = a + n
        (at_start, start_slope, start_bend), (at_end, end_slope, end_bend) = _log_slopes(a), _log_slopes(end)
        near = 1 / (a + _SHIFT)
        growth = n * near
        log_growth, far = np.log1p(growth), near / (1 + growth)
        gap = growth * far
        first = a * (log_growth + _G * gap + (start_slope - end_slope))
        second = a * a * (gap * (1 + _G * (near + far)) + (start_bend - end_bend))
        value = _log_excess(a, n, end, log_growth, at_end / at_start)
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


def _log_excess(a: Array, n: Array, end: Array, log_growth: Array, series_ratio: Array) -> Array:
    powers: Array = (end - 0.5) * log_growth + n * (np.log1p(_SHIFT / a) - 1)
    return powers + np.log(series_ratio)


def _series(z: Array) -> Array:
    """A(z)."""
    return _sums(z, 1).reshape(z.shape) + _CONSTANT


def _log_slopes(z: Array) -> tuple[Array, Array, Array]:
    """A, the negative of the first derivative of log A, and the second."""
    sums = _sums(z, 3).reshape(3, *z.shape)
    value = sums[0] + _CONSTANT
    slope = sums[1] / value
    return value, slope, 2 * sums[2] / value - slope * slope


def _sums(z: Array, powers: int) -> Array:
    """Σ cₖ/(z + k)ʲ for each j up to `powers`, in a row for each."""
    flat = z.ravel()
    if len(flat) > _CACHEFUL:
        return np.hstack([_sums(flat[at : at + _CACHEFUL], powers) for at in range(0, len(flat), _CACHEFUL)])
    terms = np.empty((powers, len(_POLES), len(flat)))
    reciprocals = np.reciprocal(flat + _POLES, out=terms[0])
    for power in range(1, powers):
        np.multiply(terms[power - 1], reciprocals, out=terms[power])
    sums: Array = _RESIDUES @ terms
    return sums
