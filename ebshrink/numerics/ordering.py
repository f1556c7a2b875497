"""Medians and quantiles of short arrays, on which numpy's general functions spend ten times longer checking."""

import numpy as np

from ebshrink.numerics.types import Array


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
