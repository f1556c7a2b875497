"""Maximising and integrating a smooth function of one variable, which is cheap to evaluate at many points at once."""

import math
from collections.abc import Callable

import numpy as np
from numpy.polynomial import hermite_e, polynomial

from ebshrink.errors import InputError
from ebshrink.numerics.types import Array

Curve = Callable[[Array], Array]

_STENCIL = np.arange(5.0)
_QUARTIC = np.linalg.inv(np.vander(_STENCIL, increasing=True))

_NEGLIGIBLE = 1e-16
_PARABOLIC, _AIM = 0.1, 0.95  # a step over which a peak's width shows to a few percent; and the margin for that


class NotConvergedError(InputError):
    """A fit that did not reach its optimum; it is never returned as an answer."""

    def __init__(self, what: str) -> None:
        super().__init__(f"The fit of {what} did not converge.")


def peak(curve: Curve, top: float, step: float) -> float:
    """Where the curve is highest on [0, top]: a scan, and then every local maximum that could win is refined."""
    grid = np.linspace(0, top, max(5, int(top / step) + 2))
    heights = curve(grid)
    if not np.isfinite(heights).all():
        raise NotConvergedError("the prior's spread")
    if np.ptp(heights) < 1e-5:
        return 0.0  # the data say nothing about it
    padded = np.pad(heights, 1, mode="reflect")
    drops = heights - np.array([padded[:-2], padded[2:]])
    hopeful = (drops.min(axis=0) >= 0) & (heights + drops.max(axis=0) >= heights.max())
    return max((_refine(curve, start, grid[1], top) for start in grid[hopeful]), key=lambda found: found[1])[0]


def _refine(curve: Curve, position: float, spacing: float, top: float) -> tuple[float, float]:
    """Zoom in with quartics through five points, which find a maximum more exactly than comparing heights can."""
    spacing /= 2
    for _ in range(60):
        first = min(max(position - 2 * spacing, 0), top - 4 * spacing)
        heights = curve(np.maximum(first + spacing * _STENCIL, 0))
        quartic = _QUARTIC @ (heights - heights[2])
        turns = polynomial.polyroots(polynomial.polyder(quartic)).real
        candidates = np.concatenate([[0, 4], turns[(turns > 0) & (turns < 4)]])
        values = polynomial.polyval(candidates, quartic)
        best = candidates[values.argmax()]
        position = first + spacing * best
        if best in (0, 4) and spacing / 2 < position < top - spacing / 2 and np.ptp(heights) > 1e-9:
            continue  # the maximum lies beyond the stencil
        if spacing < 0.01:
            return position, values.max() + heights[2]
        spacing /= 12
    raise NotConvergedError("the prior's spread")


def quadrature(
    log_density: Curve, low: float, high: float, depth: float, fineness: float, step: float = 2.0
) -> tuple[Array, Array]:
    """Evenly spaced points that carry a density's mass, and the log density at each.

    The trapezoid rule converges geometrically for smooth densities. Its `step` is halved down to `fineness`,
    both outright and in the density's own sds, keeping only the stretch within `depth` of the highest log density.
    Halving alone may end at twice the points that are needed. So once a sharp peak shows its width, the points are laid
    afresh, at a step that halves to just under that `fineness`.
    """
    points = np.linspace(low, high, math.ceil((high - low) / step) + 1)
    step = points[1] - points[0]
    heights, aimed = log_density(points), False
    for _ in range(60):
        if not np.isfinite(heights).all():
            break
        alive = np.flatnonzero(heights > heights.max() - depth)
        stretch = slice(max(alive[0] - 1, 0), alive[-1] + 2)
        points, heights = points[stretch], heights[stretch]
        around = heights.take(heights.argmax() + np.arange(-1, 2), mode="clip")
        bend = 2 * around[1] - around[0] - around[2]  # the square of the step, in sds
        if step <= fineness and bend <= fineness**2:
            alive = np.flatnonzero(heights > heights.max() - depth)
            return points[alive], heights[alive]
        if not aimed and step < _PARABOLIC and bend > (2 * fineness) ** 2:
            step *= 2 ** (math.log2(_AIM * fineness / bend**0.5) % 1 - 1)
            points = np.arange(points[0], points[-1] + step, step)
            heights, aimed = log_density(points), True
            continue
        step /= 2
        points, heights = _woven(points, points[:-1] + step), _woven(heights, log_density(points[:-1] + step))
    raise NotConvergedError("the prior's spread")


def _woven(outer: Array, inner: Array) -> Array:
    both = np.empty(len(outer) + len(inner))
    both[::2], both[1::2] = outer, inner
    return both


def normal_rule(count: int) -> tuple[Array, Array]:
    """Gauss-Hermite nodes, and weights that sum to 1, for a mean over the standard normal distribution."""
    nodes, weights = hermite_e.hermegauss(count)
    return nodes, weights / weights.sum()


def gauss_rule(points: Array, weights: Array, count: int) -> tuple[Array, Array]:
    """At most `count` points and weights with the same first 2·count − 1 moments (Golub and Welsch 1969).

    A QR of the powers gives the polynomials that are orthogonal under these weights, and so their Jacobi matrix.
    """
    middle = weights @ points
    gaps = points - middle
    basis = np.linalg.qr(np.sqrt(weights)[:, None] * np.vander(gaps, count, increasing=True))[0]
    nodes, vectors = np.linalg.eigh(basis.T * gaps @ basis)
    shares = vectors[0] ** 2
    kept = shares > _NEGLIGIBLE  # points that coincide leave nodes with nothing to carry
    return np.maximum(middle + nodes[kept], points.min()), shares[kept] / shares[kept].sum()
