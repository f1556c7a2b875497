"""Where a nonparametric prior puts its components."""

import numpy as np

from ebshrink.numerics.ordering import median
from ebshrink.numerics.types import Array

# Neither is a round number, so that round data never sit on the edge of a cell, where a change of units would tip them.
_LEVEL_EDGE = 0.2137
_REACH = 2.0713  # standard errors on each side of an estimate


def lattice(x: Array, se: Array, finest: float, steps_per_se: float, most: int) -> tuple[Array, Array]:
    """Points that surround every x, and the spacing at each.

    Every group asks for points near it on a lattice that suits its own standard error. The spacings are powers of
    two times the finest, so the lattices nest: a far outlier or a very noisy group costs only a few points. The finest
    spacing grows until there are at most `most` of them.
    """
    while True:
        levels = np.maximum(np.floor(np.log2(se / (steps_per_se * finest)) + _LEVEL_EDGE), 0)
        points, spacings = [], []
        for level in np.unique(levels):
            spacing, members = 2.0**level, levels == level
            cells = np.unique(np.round(x[members] / (finest * spacing)))
            reach = max(int(median(se[members]) * _REACH / (finest * spacing)), 1)
            points.append((cells[:, None] + np.arange(-reach, reach + 1)).ravel() * spacing)
            spacings.append(np.full(len(points[-1]), spacing))
        distinct, first = np.unique(np.concatenate(points), return_index=True)
        if len(distinct) <= most:
            return finest * distinct, finest * np.concatenate(spacings)[first]
        finest *= 1.2
