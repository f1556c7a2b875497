"""Groups known by what a fit sees of them, so that neither their own labels nor the order of the rows matter."""

from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from ebshrink.numerics.types import Array, Rows
from ebshrink.reduce.reduced import Reduced
from ebshrink.tables.labels import as_text


def canonical_order(reduced: Reduced) -> Rows:
    """The groups in order of stratum, and then of the statistics."""
    return np.lexsort(_keys(reduced)[::-1])


def same_groups(reduced: Reduced, other: Reduced) -> Rows | None:
    """Each group's place in the other table, if the two hold the same groups."""
    if len(reduced.labels) != len(other.labels):
        return None
    order, other_order = canonical_order(reduced), canonical_order(other)
    for one, two in zip(_seen(reduced), _seen(other), strict=True):
        if not pd.Series(one[order]).equals(pd.Series(two[other_order])):
            return None
    return other_order[np.argsort(order)]


def _seen(reduced: Reduced) -> list[NDArray[Any]]:
    roles = reduced.roles
    strata, parents = (
        [as_text(reduced.labels[name]).to_numpy() for name in names]
        for names in (roles.by, roles.columns("within", "time"))
    )
    numbers = [values for name, values in reduced.numbers.items() if name != roles.truth]
    return [
        *strata,
        *reduced.groups.sort_keys(),
        *numbers,
        *(texts.to_numpy() for texts in reduced.levels.values()),
        *parents,
    ]


def _keys(reduced: Reduced) -> list[Array | Rows]:
    return [_coarse(each) if each.dtype.kind == "f" else pd.factorize(each, sort=True)[0] for each in _seen(reduced)]


def _coarse(values: Array) -> Array:
    """Without the last digits, in which sums over rows depend on their order."""
    finite = values[np.isfinite(values)]
    if not finite.any():
        return values
    span = float(np.ptp(finite) + 1e-4 * np.abs(finite).max())
    return np.round((values - float(finite.min())) / span * 1e8)
