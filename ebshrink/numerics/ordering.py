"""What is found by sorting: medians, quantiles, and the rows that share all their keys.

On short arrays, numpy's own median and quantile spend ten times longer checking their arguments than these take.
"""

import numpy as np

from ebshrink.numerics.codes import first_rows, renumbered
from ebshrink.numerics.types import Array, Rows


def median(values: Array) -> float:
    """Of one or more values, none of them NaN."""
    low, high = (len(values) - 1) // 2, len(values) // 2
    ordered = np.partition(values, (low, high))
    return float(ordered[low] + ordered[high]) / 2


def quantile(values: Array, *chances: float) -> list[float]:
    """By linear interpolation, as numpy's default is."""
    places = np.arange(len(values))
    found: list[float] = np.interp(np.multiply(chances, places[-1]), places, np.sort(values)).tolist()
    return found


def weighted_quantile(values: Array, chance: float, frequency: Array) -> float:
    """The least value that has this share of the weight at or below it."""
    order = values.argsort()
    below = frequency[order].cumsum()
    return float(values[order[(below / below[-1]).searchsorted(chance)]])


def match(keys: list[Array]) -> tuple[Rows, Rows]:
    """The first row with each combination of keys, in sorted order, and every row's place in that list."""
    code = np.zeros(len(keys[0]), dtype=np.intp)
    for at, key in enumerate(keys):
        low, high = float(key.min()), float(key.max())
        if low != high and not any(np.array_equal(key, earlier) for earlier in keys[:at]):
            needs_no_sort = high - low < len(key) and (key == np.floor(key)).all()
            values, places = (
                renumbered((key - low).astype(np.intp)) if needs_no_sort else np.unique(key, return_inverse=True)
            )
            if code.max() > 2**31:
                code = renumbered(code)[1]
            code = code * len(values) + places
    place = renumbered(code)[1]
    return first_rows(place), place
