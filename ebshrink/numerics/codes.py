"""Levels that are numbered from 0: sums over them, their combinations, and how one set lies within another."""

import numpy as np

from ebshrink.numerics.types import Array, Rows


def sum_by(codes: Rows, values: Array, size: int = 0) -> Array:
    """The sum of the values, or of each of their columns, for each of at least `size` codes."""
    if values.ndim == 1:
        return np.asarray(np.bincount(codes, values, size), dtype=np.float64)
    return level_sums(values.T, codes, max(size, int(codes.max(initial=-1)) + 1)).T


def level_sums(values: Array, codes: Rows, size: int) -> Array:
    """The sum of each row of values over each level."""
    return np.array([np.bincount(codes, row, size) for row in values], dtype=np.float64).reshape(len(values), size)


def renumbered(codes: Rows) -> tuple[Rows, Rows]:
    """The codes that occur, in order, and each entry's place among those."""
    if codes.max(initial=0) > 8 * len(codes):
        return np.unique(codes, return_inverse=True)
    occurs = np.bincount(codes) > 0  # a table is quicker than a sort
    return np.flatnonzero(occurs), (np.cumsum(occurs) - 1)[codes]


def combined(first: Rows, *others: Rows) -> Rows:
    """A number for each combination that occurs, in the order of the first codes, then of the second, and so on."""
    codes, others = first, tuple(each for each in others if not np.array_equal(each, first))
    for other in others:
        width = int(other.max(initial=0)) + 1
        if int(codes.max(initial=0)) * width > len(codes):
            codes = renumbered(codes)[1]
        codes = codes * width + other
    return renumbered(codes)[1]


def outer_levels(inner: Rows, outer: Rows) -> Rows:
    """For each level of one set, a level of another that it occurs with."""
    levels = np.zeros(inner.max(initial=-1) + 1, dtype=np.intp)
    levels[inner] = outer
    return levels


def first_rows(codes: Rows) -> Rows:
    """Where each level first occurs."""
    return outer_levels(codes[::-1], np.arange(len(codes))[::-1])


def lies_within(inner: Rows, outer: Rows) -> bool:
    """Whether each level of one set occurs with just one level of another."""
    return bool((outer_levels(inner, outer)[inner] == outer).all())


def connected_sets(first: Rows, second: Rows) -> tuple[Rows, Rows]:
    """For the levels of two sets, a number that each shares with all that it meets, directly or through others."""
    from scipy.sparse import coo_array, csgraph

    count = int(first.max()) + 1
    size = count + int(second.max()) + 1
    meetings = coo_array((np.ones(len(first), dtype=bool), (first, count + second)), shape=(size, size))
    sets = csgraph.connected_components(meetings.tocsr(), directed=False)[1].astype(np.intp)
    return sets[:count], sets[count:]
