"""Columns measured before a test take their part out of the noise (CUPED; Deng, Xu, Kohavi and Walker 2013).

Each test has its own slopes, those of `value ~ arm × phase + columns`, which come from sums that any engine can add up.
A row that lacks a column stays in: the gap is filled with a constant, and is marked in one more column.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from itertools import combinations_with_replacement
from typing import Self

import numpy as np

from ebshrink.numerics.codes import outer_levels, sum_by
from ebshrink.numerics.types import Array, Mask, Rows
from ebshrink.reduce.checks import NOT_A_NUMBER
from ebshrink.reduce.phases import Arm
from ebshrink.tables.aggregates import Aggregates, Cells, Constraint, Contributions
from ebshrink.tables.limits import MAGNITUDE

_ROUNDING = 1e-10  # of a column's squares; a direction that varies less within the arms is a constant
_ROWS_A_SLOPE = 3  # degrees of freedom; with fewer, a slope would add more noise than it could take out
_LEAST_LEFT = 1e-6  # of the outcome's variance


def with_products(plain: Callable[[Cells], Contributions], about: Mapping[str, float], cells: Cells) -> Contributions:
    """Each row's `plain` contributions, and those to the slopes. The first centre is the outcome's.

    Each column becomes two: its values, at an even place, and the mark of its gaps.
    """
    contributions, (outcome, *names) = plain(cells), about
    weight, columns = contributions.sums["weight"], []
    for name in names:
        known = cells.present(cells[name])
        columns += [cells.where(known, cells[name] - about[name], 0.0), cells.where(~known, 1.0, 0.0)]
        unreadable = (cells[name] < -MAGNITUDE) | (cells[name] > MAGNITUDE)
        contributions.violations[Constraint((name,), NOT_A_NUMBER)] = unreadable
    assert contributions.value is not None
    weighted, value = [weight * column for column in columns], contributions.value - about[outcome]
    sums = {f"before {at}": each for at, each in enumerate(weighted)} | {"before value": weight * value}
    sums |= {f"before {at} by value": each * value for at, each in enumerate(weighted)}
    for one, other in combinations_with_replacement(range(len(columns)), 2):
        if one == other and one % 2:  # a gap's mark times itself is itself, and times its own column is 0
            sums[f"before {one} by {other}"] = weighted[one]
        elif other != one + 1 or one % 2:
            sums[f"before {one} by {other}"] = weighted[one] * columns[other]
    if "stated" in contributions.sums:  # the rows have weights, whose squares `balance` needs
        names = [name for at in range(len(columns)) for name in (f"before {at}", f"before {at} by {at}")]
        sums |= {f"weighted {name}": weight * sums[name] for name in names} | {"weighted weight": weight * weight}
    contributions.sums |= sums
    return contributions


@dataclass(frozen=True)
class Ancova:
    """The analysis of covariance of some cells, each of which is one arm in one phase of one test."""

    test: Rows
    phase: Rows
    weight: Array  # of each cell
    gaps: Array  # cells × columns: the means, less those of the cell's whole phase
    inverse: Array  # tests × columns × columns: of the sums of products within cells
    used: Mask  # tests × columns: whether it has a slope
    rank: Rows  # of each test's
    df: Array  # each test's, within cells
    slopes: Array  # tests × columns
    squares: Array  # each cell's, of the outcome
    residual: Array  # and of what the slopes leave

    @classmethod
    def of(cls, cells: Aggregates, test: Rows, phase: Rows, *, precisions: bool) -> Self | None:
        """None if no number was measured before. The rows' weights are `precisions`, or else frequencies."""
        if not (count := sum(name.endswith("by value") for name in cells.sums)):
            return None
        sums, weight = cells.sums, cells.sums["weight"]
        df = np.maximum(sums["used" if precisions else "weight"] - 1, 0)
        totals = np.column_stack([sums[f"before {at}"] for at in range(count)])
        means = totals / np.where(weight > 0, weight, 1)[:, None]
        plain = np.zeros((len(cells), count, count))
        for one, other in combinations_with_replacement(range(count), 2):
            plain[:, one, other] = plain[:, other, one] = sums.get(f"before {one} by {other}", 0.0)
        products = plain - totals[:, :, None] * means[:, None]
        with_value = np.column_stack([sums[f"before {at} by value"] for at in range(count)])
        with_value -= means * sums["before value"][:, None]

        units = np.sqrt(sum_by(test, np.diagonal(plain, axis1=1, axis2=2)))
        units[units == 0] = 1
        within = sum_by(test, products.reshape(len(cells), -1)).reshape(-1, count, count)
        # Where some arms lack a column altogether, the constant that fills its gaps would pass for their values.
        marks = np.diagonal(within, axis1=1, axis2=2)[:, 1::2]
        units[:, ::2][(marks < _ROUNDING * units[:, 1::2] ** 2) & (sum_by(test, totals)[:, 1::2] > 0)] = np.inf
        variances, axes = np.linalg.eigh(within / units[:, None] / units[:, :, None])
        varies, test_df = variances > _ROUNDING, sum_by(test, df)
        varies &= (test_df > _ROWS_A_SLOPE * varies.sum(axis=1))[:, None]
        axes /= units[:, :, None]
        inverse = axes * np.where(varies, 1 / variances, 0)[:, None] @ axes.mT
        slopes = np.einsum("tij,tj->ti", inverse, sum_by(test, with_value))

        squares = sums.get("squares", 0 * weight)
        residual = squares - np.vecdot(slopes[test], 2 * with_value - np.einsum("cij,cj->ci", products, slopes[test]))
        gaps = means - (sum_by(phase, totals) / sum_by(phase, weight)[:, None])[phase]
        residual = np.maximum(residual, _LEAST_LEFT * squares)
        rank = varies.sum(axis=1)
        used = (np.diagonal(within, axis1=1, axis2=2) > _ROUNDING * units**2) & (rank > 0)[:, None]
        return cls(test, phase, weight, np.nan_to_num(gaps), inverse, used, rank, test_df, slopes, squares, residual)

    def adjusted(self, arm: Arm) -> Arm:
        """Each cell at its phase's mean of the columns. Counts get the effective size that gives the variance left."""
        test, mean = self.test, arm.mean - np.vecdot(self.gaps, self.slopes[self.test])
        df_left = np.nan_to_num(1 - self.rank / self.df, nan=1.0)[test]
        if arm.variance is None:
            left = np.nan_to_num(sum_by(test, self.residual) / sum_by(test, self.squares), nan=1.0)[test]
            return Arm(mean, arm.size * df_left / left)
        left = np.where(np.isfinite(arm.df) & (self.squares > 0), self.residual / self.squares / df_left, 1)
        return replace(arm, mean=mean, variance=arm.variance * left, df=arm.df * df_left)

    def explained(self, entries: Aggregates, cell: Rows) -> Array:
        """What the columns add to the weighted total of each entry, which is a part of one `cell`."""
        slopes = self.slopes[self.test[cell]].T
        return np.sum([slope * entries.sums[f"before {at}"] for at, slope in enumerate(slopes)], axis=0)

    def leverage(self, arm: Rows, control: Rows) -> Array:
        """What the slopes' error adds to each arm's variance, as a share of it. Each cell has its `control`, or −1."""
        weight = self.weight * self.weight[control] / (self.weight + self.weight[control])
        weight = np.where(control >= 0, np.nan_to_num(weight), 0)
        totals = sum_by(arm, weight[:, None] * (self.gaps - self.gaps[control]))
        squares: Array = np.einsum("ai,aij,aj->a", totals, self.inverse[outer_levels(arm, self.test)], totals)
        return np.nan_to_num(squares / sum_by(arm, weight))
