"""Interpolation: cubics through a grid for a costly function, linear weights, and a smooth step."""

import math
from collections.abc import Callable, Sequence
from itertools import product

import numpy as np

from ebshrink.numerics.blocks import in_blocks
from ebshrink.numerics.types import Array, Mask, Rows

_LEFT_OUT = 0.004  # of the points at each end of an axis, so that a few outliers do not stretch the grid
_MARGIN = 2  # nodes on each side that a fourth difference needs
_CUBIC_ERROR = 0.2  # as a share of the fourth difference, at a kink or a jump; it is 3/128 for a smooth function
_POINTS_PER_NODE = 8
_STEPS = 2 ** (np.arange(-12, 1) / 4)


def interpolate(
    function: Callable[[Array], Sequence[Array]], points: Array, tolerance: Callable[[Array], Array]
) -> tuple[Mask, list[Array]]:
    """The points at which cubics through a grid are good enough, and the function's columns, which are NaN elsewhere.

    `points` is axes × points, as is the function's argument. `tolerance` turns columns × points into their allowed
    errors. The grid has far fewer nodes than there are points; if that would take steps longer than 1, no point is
    taken and there are no columns.
    """
    finite = np.asarray(np.isfinite(points).all(axis=0))
    nothing = np.zeros_like(finite), list[Array]()
    if not finite.any():
        return nothing
    low, high = np.transpose([np.quantile(axis[finite], [_LEFT_OUT, 1 - _LEFT_OUT]) for axis in points])[..., None]
    shapes = ((high - low) / _STEPS).astype(np.intp) + 2 + 2 * _MARGIN
    affordable = np.flatnonzero(shapes.prod(axis=0, dtype=float) * _POINTS_PER_NODE <= finite.sum())
    if not affordable.size:
        return nothing
    shape, step = tuple(shapes[:, affordable[0]]), _STEPS[affordable[0]]
    table = np.array(function(low + step * (np.indices(shape).reshape(len(shape), -1) - _MARGIN)))
    smooth = _smooth_cells(table.reshape(-1, *shape), tolerance(table).reshape(-1, *shape))
    by_node = table.T.copy()

    def read(rows: slice) -> list[Array]:
        block = points[:, rows]
        taken, places = ((block >= low) & (block <= high)).all(axis=0), (block - low) / step
        taken[taken] = smooth[tuple(places[:, taken].astype(np.intp))]
        values = np.full((len(table), len(taken)), np.nan)
        values[:, taken] = _cubic(by_node, shape, places[:, taken] + _MARGIN).T
        return [taken, *values]

    taken, *columns = in_blocks(read, len(finite), 4 ** len(shape) * len(table) // 2)
    return taken.astype(bool), columns


def _smooth_cells(table: Array, allowed: Array) -> Mask:
    """The cells inside the margin at whose every corner the fourth differences are small."""
    axes = range(1, table.ndim)
    inner = (slice(None), *(slice(_MARGIN, -_MARGIN) for _ in axes))
    bends = sum(np.abs(np.diff(table[(*inner[:axis], slice(None), *inner[axis + 1 :])], 4, axis)) for axis in axes)
    corners = np.asarray((_CUBIC_ERROR * bends <= allowed[inner]).all(axis=0))
    sides = product([slice(-1), slice(1, None)], repeat=corners.ndim)
    return np.asarray(np.all([corners[side] for side in sides], axis=0))


def _cubic(table: Array, shape: tuple[int, ...], points: Array) -> Array:
    """Lagrange's formula through the four nearest nodes on each axis. The table is nodes × columns."""
    stencil: Rows = np.ravel_multi_index(tuple(np.indices((4,) * len(shape))), shape).ravel()
    cells = np.floor(points)
    values: Array = table.take(np.ravel_multi_index(tuple(cells.astype(np.intp) - 1), shape)[:, None] + stencil, axis=0)
    for t in points - cells:
        outer, inner = t * (t - 1) / 6, (t + 1) * (t - 2) / 2
        weights = np.column_stack([outer * (2 - t), inner * (t - 1), -inner * t, outer * (t + 1)])
        values = weights[:, None] @ values.reshape(len(t), 4, math.prod(values.shape[1:]) // 4)
    return values[:, 0]


def linear_weights(at: Array, points: Array) -> Array:
    """The matrix that takes values at rising `points` to their linear interpolates, which are level beyond the ends."""
    places = np.arange(len(points))
    weights: Array = np.maximum(1 - np.abs(np.interp(at, points, places)[:, None] - places), 0)
    return weights


def ramp(value: float, start: float, end: float) -> float:
    """0 up to `start` and 1 from `end`, and smooth throughout. Used in place of a threshold, it avoids a jump."""
    along = min(max((value - start) / (end - start), 0.0), 1.0)
    return float(along * along * (3 - 2 * along))
