"""A number so far from the rest of its column, such as an age of 999, that it alone would set the slope."""

import numpy as np

from ebshrink.errors import InputError
from ebshrink.numerics.types import Array
from ebshrink.tables.notation import Notation
from ebshrink.tables.table import Cells, Request, Table, Terms

_FAR = 25  # interquartile ranges from the median
_DOMINANT = 0.9  # of the column's squares about its median


def refuse_far_value(table: Table, key: str, name: str, notation: Notation, ends: Array) -> None:
    """`ends` are the column's lowest and highest numbers. Only a far one costs a pass, which is tallied by `key`."""
    cells = table.sample(name)
    numbers = notation.read_all(cells.iloc[:: len(cells) // 20_000 + 1])
    if not np.isfinite(numbers).any():
        return
    low, middle, high = np.quantile(numbers[np.isfinite(numbers)], [0.25, 0.5, 0.75]).tolist()
    end = float(ends[np.abs(ends - middle).argmax()])
    if not abs(end - middle) > _FAR * (high - low) > 0:
        return

    def terms(cells: Cells) -> Terms:
        gap = (cells[name] - middle) / (end - middle)
        inside = (cells[name] >= float(ends[0])) & (cells[name] <= float(ends[1]))  # a total lies beyond the rows
        return Terms({"end": cells.where(cells[name] == end, 1.0, 0.0), "all": cells.where(inside, gap * gap, 0.0)})

    sums = table.tally(Request([key], {name: notation}, terms)).sums
    if sums["end"].sum() > _DOMINANT * sums["all"].sum():
        raise InputError(
            f"Column {name!r} has the value {end:.10g}, so far from its median of {middle:.4g} that it alone would set "
            f"the slope. If it stands for no data, give --missing {end:.10g}; if it is real, adjust for a logarithm."
        )
