"""The noise about each group's line, where rows are not independent and equally noisy.

A least-squares slope is a contrast a·y, so its variance is a′Σa. The textbook takes Σ for σ²I. Here Σ is a product of
`VarianceFunction`s, each diagonal in a basis of its own: that of the rows, where noise grows along the column, or that
of cosines, where it wanders. Each is learned by REML from all the groups together, with a σ² for each group, and only
as far as a score test calls for it. On well-behaved rows none is, and the variance is the textbook's.
"""

from dataclasses import dataclass, replace
from typing import Literal, Self, get_args

import numpy as np
import scipy  # it loads fft and optimize on first use

from ebshrink.latent.rows import CaseRows
from ebshrink.numerics.codes import combined, first_rows, level_sums, renumbered, sum_by
from ebshrink.numerics.interpolation import ramp
from ebshrink.numerics.types import Array, Rows
from ebshrink.terms.base import check

# What a variance may depend on: a row's column, the same in its group's sds, or its weight; or else the frequency of a
# cosine along the rows, in the table's order or in the column's.
Axis = Literal["column", "distance", "weight", "row order", "column order"]
_ORDERS: tuple[Axis, ...] = ("row order", "column order")
_KINDS = {"column": 0, "distance": 0, "weight": 1, "row order": 2, "column order": 2}  # Σ has at most one of each

_PLAIN = (2.0, 3.5)  # a score test's z, over which what it tests for fades in
# The groups' true curves differ along the column, which passes for wandering but tilts no line. So wandering that
# only the column's order shows fades in as it multiplies the slopes' variances by these.
_BEYOND_TRUE_CURVES = (1.8, 3.0)
_SLIGHT = (0.02, 0.1)  # a share of the variance, over which taking it out fades in
_ROUNDOFF = 1e-10  # of a sum of squares
_STEPS, _DAMPING = 12, 0.4
_HINGES = (0.0, 0.1, 0.5, 0.9, 1.0)  # quantiles
_BANDS = 32  # of a variance function, at even quantiles and again at even distances
_LOG_FREQUENCIES = np.linspace(-14, 0.7, 99)
_ROWS_IN_BIN = 30  # of the curve that the groups share
_GOLDEN = (5**0.5 - 1) / 2


@dataclass(frozen=True)
class VarianceFunction:
    """Relative variances along an axis. They are linear between the knots, and level beyond them."""

    axis: Axis
    knots: Array
    variances: Array

    def __post_init__(self) -> None:
        check(len(self.knots) == len(self.variances) > 0 and self.variances.min() > 0, "a variance is out of range")


@dataclass(frozen=True)
class Lines:
    """The entries of the groups that have a slope, in order of group, and scaled to equal variances."""

    group: Rows
    rows: Array  # how many each entry stands for
    column: Array
    weight: Array
    values: Array  # 4 × entries: the constant, the column, its square and the residual
    contrast: Array  # its product with the residuals is their slope
    has_order: bool  # that could be time's, which means of rows and a table sorted by its values have not

    @classmethod
    def of(cls, rows: CaseRows, column: Array, weight: Array, residual: Array, chosen: Rows) -> Self:
        """The lines of the `chosen` groups. An entry that is a mean of rows counts as one row."""
        entries = np.flatnonzero(np.isin(rows.group, chosen, kind="table"))
        entries = entries[np.argsort(rows.group[entries], kind="stable")]
        group, column, weight = renumbered(rows.group[entries])[1], column[entries], weight[entries]
        total = sum_by(group, weight)
        gaps = column - (sum_by(group, weight * column) / total)[group]
        spread = sum_by(group, weight * gaps**2)
        distance = gaps / np.sqrt(spread / total)[group]
        values = np.array([np.ones(len(group)), distance, distance**2, residual[entries]]) * np.sqrt(weight)
        counts = rows.rows[entries] if rows.scatter is None else np.ones(len(group))
        steps = np.diff(rows.value[entries])[np.diff(group) == 0]
        has_order = rows.scatter is None and bool((steps > 0).any() and (steps < 0).any())
        return cls(group, counts, column, weight, values, np.sqrt(weight) * gaps / spread[group], has_order)

    def sums(self, values: Array) -> Array:
        """Over each group."""
        return sum_by(self.group, values)

    def residuals(self, columns: int = 2) -> tuple[Array, Array]:
        """The residuals about each group's line, or with 3 `columns` its parabola; and their degrees of freedom."""
        left, df = self.values[[*range(columns), -1]], self.rows.copy()
        for at in range(columns):  # Gram–Schmidt
            size = self.sums(left[at] ** 2)
            is_new = size > _ROUNDOFF * self.sums(self.values[at] ** 2)
            unit = left[at] / np.sqrt(np.where(is_new, size, np.inf))[self.group]
            left[at + 1 :] -= unit * level_sums(unit * left[at + 1 :], self.group, len(size))[:, self.group]
            df -= unit**2
        return left[-1], df

    def squares(self) -> Array:
        """Each group's sum of squares about its line."""
        return self.sums(self.residuals()[0] ** 2)

    def slopes(self) -> Array:
        """Of each group's residuals."""
        return self.sums(self.contrast * self.values[-1])

    def unit_variances(self) -> Array:
        """The variance of each group's slope, where σ is 1."""
        return self.sums(self.contrast**2)

    def places(self, axis: Axis) -> Array:
        """Where each row lies on the axis, or the log of each cosine's frequency 2 sin(ω/2)."""
        if axis in _ORDERS:
            sizes = np.bincount(self.group)[self.group]
            return np.log(2 * np.sin(np.pi / 2 * np.maximum(self.ranks(), 1) / sizes))
        if axis == "distance":
            gaps = self.column - (self.sums(self.column * self.rows) / self.sums(self.rows))[self.group]
            distances: Array = gaps / np.sqrt(self.sums(gaps**2 * self.rows) / self.sums(self.rows))[self.group]
            return distances
        return self.column if axis == "column" else self.weight / self.rows

    def ranks(self) -> Rows:
        """Each entry's place in its group."""
        return np.arange(len(self.group)) - first_rows(self.group)[self.group]

    def in_basis(self, axis: Axis, *, back: bool = False) -> Self:
        """Each group's rows as cosines, if the axis is an order. Those make a random walk's terms independent."""
        if axis not in _ORDERS:
            return self
        order = np.arange(len(self.group))
        if axis == "column order":  # ties are scattered, since the table may be sorted by its values
            order = np.lexsort([self.ranks() * _GOLDEN % 1, self.column, self.group])
        given, starts, sizes = np.vstack([self.values, self.contrast]), first_rows(self.group), np.bincount(self.group)
        turned = np.empty_like(given)
        for size in np.unique(sizes):
            at = starts[sizes == size, None] + np.arange(size)
            if back:
                turned[:, order[at]] = scipy.fft.idct(given[:, at], norm="ortho")
            else:
                turned[:, at] = scipy.fft.dct(given[:, order[at]], norm="ortho")
        return replace(self, values=turned[:-1], contrast=turned[-1])

    def whitened(self, *functions: VarianceFunction) -> Self:
        """The lines with these variances divided out. The contrast still gives the same slope."""
        lines = self
        for function in functions:
            if lines.can_use(axis := function.axis):
                sds = np.sqrt(np.interp(lines.places(axis), function.knots, function.variances))
                turned = lines.in_basis(axis)
                turned = replace(turned, values=turned.values / sds, contrast=turned.contrast * sds)
                lines = turned.in_basis(axis, back=True)
        return lines

    def can_use(self, axis: Axis) -> bool:
        """Rows that were tallied have no neighbours."""
        return axis not in _ORDERS or (bool((self.rows == 1).all()) and (self.has_order or axis != "row order"))


@dataclass(frozen=True)
class SlopeNoise:
    """What was learned of Σ."""

    functions: tuple[VarianceFunction, ...] = ()
    share: float = 1.0  # multiplies the variances that those give

    def __post_init__(self) -> None:
        check(self.share > 0, "'share' is out of range")

    @classmethod
    def learn(cls, given: Lines, *, are_trials: bool) -> Self | None:
        """None where the textbook's variances will do. A trial's chance may wander, but it sets the variance."""
        own = _without_shared_curve(given)
        candidates = _ORDERS if are_trials else get_args(Axis)
        axes = [axis for axis in candidates if own.can_use(axis) and np.ptp(own.places(axis)) > 0]
        functions = _learn_functions(own, axes)[1]
        if own is given and not functions:
            return None

        lines = own.whitened(*functions)
        shown = _standardised(given, 2)[2][first_rows(given.group)] > 0
        df, squares = (given.sums(given.rows) - 2)[shown], given.whitened(*functions).squares()[shown]
        variances = lines.unit_variances()[shown] * squares / df
        # A shared curve is noise only as far as it tilts the groups differently, which it does if their columns differ.
        tilts = (given.slopes() - own.slopes())[shown]
        share = float(df @ (lines.squares()[shown] / squares + (tilts - tilts.mean()) ** 2 / variances) / df.sum())
        if any(each.axis in _ORDERS for each in functions):
            # The slowest wandering is only extrapolated, and cannot be more than the slopes' whole variance.
            share = min(share, _scatter_over_noise(given.slopes()[shown], variances))
        if functions:
            growth = np.mean(squares / given.squares()[shown])  # which is divided out, so that σ keeps its size
            functions[0] = replace(functions[0], variances=growth * functions[0].variances)
        share = max(share, _ROUNDOFF) ** ramp(1 - share, *_SLIGHT)
        return cls(tuple(functions), share) if functions or share < 1 else None


def _scatter_over_noise(slopes: Array, variances: Array) -> float:
    """Their χ² over its degrees of freedom, at one standard error above its estimate."""
    if (df := len(slopes) - 1) < 1:
        return np.inf
    gaps = slopes - np.average(slopes, weights=1 / variances)
    return float(np.sum(gaps**2 / variances) / df * (1 + np.sqrt(2 / df)))


def _standardised(lines: Lines, columns: int) -> tuple[Array, Array, Array]:
    """`Lines.residuals`, and the precision of each one's group, which is 0 if its curve fits exactly."""
    residuals, df = lines.residuals(columns)
    squares = lines.sums(residuals**2)
    shown = squares > _ROUNDOFF * lines.sums(lines.values[-1] ** 2)
    return residuals, df, (lines.sums(df) / np.where(shown, squares, np.inf))[lines.group]


def _strength(terms: Array) -> float:
    """From 0 to 1: how plainly the terms add up to more than 0. No single one can make it plain."""
    return ramp(float(terms.sum() / np.sqrt(terms @ terms + _ROUNDOFF)), *_PLAIN)


def _without_shared_curve(lines: Lines) -> Lines:
    """The lines less what other groups' residuals predict at the same values of the column.

    A curve or a season that all the groups share is no noise. It may be greater in the groups whose slopes are.
    """
    distinct, bins = np.unique(lines.column, return_inverse=True)
    count = len(bins) // _ROWS_IN_BIN + 1
    if len(distinct) > count:
        bins = (np.cumsum(np.bincount(bins)) * count // len(bins))[bins]
    cells, slopes = combined(lines.group, bins), lines.slopes()

    def of_other_groups(values: Array) -> Array:
        return sum_by(bins, values)[bins] - sum_by(cells, values)[cells]

    for loadings in (np.ones(len(slopes)), slopes - slopes.mean()):
        (residuals, _, precision), design = _standardised(lines, 2), loadings[lines.group] * lines.values[0]
        information = of_other_groups(precision * design**2)
        known = information > _ROUNDOFF * information.max()
        curve = design * of_other_groups(precision * design * residuals) / np.where(known, information, np.inf)
        if strength := _strength(precision * curve * residuals / np.sqrt(2)):  # each pair of rows is there twice
            curve *= strength * min((precision * curve) @ residuals / (precision @ curve**2), 1)
            lines = replace(lines, values=np.vstack([lines.values[:-1], lines.values[-1] - curve]))
    return lines


def _learn_functions(lines: Lines, axes: list[Axis]) -> tuple[float, list[VarianceFunction]]:
    """The functions that the rows call for, each learned from what the earlier ones leave; and their evidence.

    Noise may wander and then be scaled, or the reverse, so both are tried.
    """
    found = sorted(filter(None, (_learn_function(lines, axis) for axis in axes)), key=lambda each: each[0])
    options: list[tuple[float, list[VarianceFunction]]] = [(0.0, [])]
    for evidence, first in {each[1].axis in _ORDERS: each for each in found}.values():
        rest = [axis for axis in axes if _KINDS[axis] != _KINDS[first.axis]]
        more, others = _learn_functions(lines.whitened(first), rest)
        options.append((evidence + more, [first, *others]))
    return max(options, key=lambda each: each[0])


def _learn_function(given: Lines, axis: Axis) -> tuple[float, VarianceFunction] | None:
    """The evidence for a variance function and the function, unless the rows that set the slopes seem no noisier.

    The score test is on the residuals about each group's own parabola, since true curves differ.
    """
    places, lines = given.places(axis), given.in_basis(axis)
    residuals, df, precision = _standardised(lines, 3)
    if axis in _ORDERS:  # a slope on time rests on the slowest cosine, which leaves no residual, so its neighbours tell
        directions = [np.maximum(lines.ranks(), 1) ** -0.5]
    elif axis == "weight":
        directions = [np.log(places)]
    else:  # the rows that set the slope are those at both ends of the column, or in its longer tail
        pulls = lines.contrast * np.sqrt((lines.sums(lines.rows) / lines.unit_variances())[lines.group] / lines.rows)
        directions = [np.abs(pulls), pulls * np.sign(np.sum(pulls**3))]
    excess, shares = (precision * residuals**2 - df) * (precision > 0), df / np.maximum(lines.sums(df), 1)[lines.group]
    strength = max(_strength((each - lines.sums(each * shares)[lines.group]) * excess) for each in directions)
    if not strength:
        return None

    typical_size = float(np.median(np.bincount(lines.group)[lines.group]))
    knots, shapes = _spectra(typical_size) if axis in _ORDERS else _hinges(places)
    shown = precision > 0
    values = np.vstack([lines.values[:2], lines.residuals()[0]])[:, shown]
    evidence, sizes = _reml(renumbered(lines.group[shown])[1], lines.rows[shown], values, places[shown], knots, shapes)
    variances = sizes @ shapes
    if axis == "column order":
        whitened = given.whitened(VarianceFunction(axis, knots, variances))
        after, before = (each.unit_variances() * each.squares() for each in (whitened, given))
        strength *= ramp(float(np.median(after[before > 0] / before[before > 0])), *_BEYOND_TRUE_CURVES)
    return (strength * evidence, VarianceFunction(axis, knots, variances**strength)) if strength else None


def _spectra(size: float) -> tuple[Array, Array]:
    """Knots, and at them the spectra of white noise, a random walk and AR(1) processes, for series of this size.

    Products of the shorter-lived ones stand for noise that was smoothed, as by a moving average.
    """
    corners = np.pi / size * 2.0 ** np.arange(np.log2(2 * size / np.pi))
    simple = 1 / np.add.outer(np.append(0, corners) ** 2, np.exp(2 * _LOG_FREQUENCIES))
    brief = simple[3:]
    return _LOG_FREQUENCIES, np.vstack([np.ones(len(_LOG_FREQUENCIES)), simple, brief**2, simple[0] * brief])


def _hinges(places: Array) -> tuple[Array, Array]:
    """Knots among the places, and at them a constant, and hinges that open either way and their squares."""
    steps = np.linspace(0, 1, _BANDS)
    knots = np.unique([np.quantile(places, steps), places.min() + np.ptp(places) * steps])
    beyond = knots - np.quantile(places, _HINGES)[:, None]
    hinges = np.maximum(np.vstack([beyond, -beyond]), 0)
    return knots, np.vstack([np.ones(len(knots)), hinges, hinges**2])


def _reml(group: Rows, rows: Array, values: Array, places: Array, knots: Array, shapes: Array) -> tuple[float, Array]:
    """The log-likelihood that a positive sum of the shapes gains over equal variances, and the size of each shape.

    Each step regresses the squared residuals on the shapes, allowing for their leverages. A group's rows between two
    knots are pooled first, so the steps' cost does not grow with the group.
    """
    cells = combined(group, np.searchsorted(knots, places))
    group, places, rows = group[first_rows(cells)], sum_by(cells, rows * places), sum_by(cells, rows)
    shapes = np.array([np.interp(places / rows, knots, shape) for shape in shapes])
    products = np.array([level_sums(each * values, cells, len(rows)) for each in values]).T
    starts, sizes, scores = first_rows(group), np.eye(len(shapes))[0], []
    for step in range(_STEPS):
        variances = sizes @ shapes
        weighted = products / variances[:, None, None]
        sums = np.add.reduceat(weighted, starts)
        inverse = np.linalg.inv(sums[:, :2, :2])
        to_residual = np.append(-(inverse @ sums[:, :2, 2:])[..., 0], np.ones((len(starts), 1)), axis=1)[group]
        squares = np.einsum("ci,cij,cj->c", to_residual, weighted, to_residual)
        df = rows - np.einsum("cij,cij->c", inverse[group], weighted[:, :2, :2])
        noise = sum_by(group, squares) / sum_by(group, df)
        if step in (0, _STEPS - 1):
            scores.append(np.linalg.slogdet(inverse)[1].sum() - rows @ np.log(variances) - df @ np.log(noise)[group])
        df = np.maximum(df, _ROUNDOFF)
        roots = df / np.sqrt(rows)
        design = shapes * roots / variances
        units = np.linalg.norm(design, axis=1) + _ROUNDOFF
        fitted = scipy.optimize.nnls(design.T / units, squares / noise[group] / df * roots, maxiter=1000)[0] / units
        sizes = _DAMPING * sizes + (1 - _DAMPING) * fitted
    return float(scores[1] - scores[0]) / 2, sizes
