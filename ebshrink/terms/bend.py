"""How a numeric adjuster's effect departs from its straight line.

A bend is linear between its knots and level beyond them. Over the column's ordinary values it is a penalised spline
(Ruppert, Wand and Carroll 2003) with no slope of its own, so a straight line costs next to nothing. Values that may be
codes get free effects, so that they cannot tilt the line: those in a heap, and those beyond the column's fences.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from itertools import pairwise
from typing import NamedTuple, Self

import numpy as np
import scipy  # it loads sparse and linalg on first use, which a plain fit is spared

from ebshrink.latent.blocks import Dense
from ebshrink.latent.prediction import KeptEffects, NewRows
from ebshrink.latent.rows import CaseRows, RowFit, unit_moments
from ebshrink.numerics.blocks import in_blocks
from ebshrink.numerics.types import Array, Mask, Rows
from ebshrink.priors.ridge import ridge_variance
from ebshrink.terms.base import Attributes, FittedTerm, Term, check

_QUANTILES = np.array([0.005, 0.025, 0.08, 0.2, 0.35, 0.5, 0.65, 0.8, 0.92, 0.975, 0.995])  # of the spline's knots
_FAR_OUT = 3.0  # interquartile ranges beyond a quartile (Tukey 1977)
_WIDENING = 3.0  # of each stretch beyond a fence, over the one before
_HEAP, _LEAST_HEAP, _MOST_HEAPS = 5.0, 0.002, 3  # times either neighbour's weight; and as a share of all the weight
_FREE_SD = 5.0  # of a free effect on log odds or log rates, which keeps it finite
_FAINT = 1e-9
_LONGEST_MOVE = 3.0  # of log odds or a log rate, in one step
_SWEEPS = 3
_ENOUGH_ROWS = 10.0  # to show the noise at a knot


@dataclass(frozen=True)
class Bend(Term):
    """Its effects are its heights at the knots. Each knot's column is centred on its share of the fitted rows."""

    column: int
    knots: Array
    shares: Array
    inflation: float = field(default=1.0, metadata={"stored": False})  # of the variance of its line's slope

    def __post_init__(self) -> None:
        check(len(self.knots) == len(self.shares) > 1 and (np.diff(self.knots) > 0).all(), "the knots do not match")

    def block(self, rows: Attributes) -> Dense:
        return Dense(hats(rows.numbers[:, self.column], self.knots).toarray() - self.shares)

    def design(self, rows: Attributes) -> NewRows:
        return NewRows(self.block(rows))

    def at(self, rows: CaseRows, heights: Array) -> Array:
        """Z times the heights, without making Z."""
        return np.interp(rows.numbers[:, self.column], self.knots, heights - self.shares @ heights)

    def group_means(self, rows: CaseRows, weight: Array) -> Array:
        """Each group's weighted mean of Z."""
        sums = _by_group(rows, weight) @ hats(rows.numbers[:, self.column], self.knots)
        total = rows.by_group(weight)[:, None]
        means: Array = sums.toarray() / np.where(total > 0, total, 1.0) - self.shares
        return means


def sum_of_bends(bends: Sequence[FittedTerm], rows: CaseRows) -> Array:
    """What they add to each entry's score."""
    return sum((term.at(rows, kept.means) for term, kept in bends if isinstance(term, Bend)), np.zeros(len(rows)))


class Shapes(NamedTuple):
    """The shapes that one column's effect may take, as heights at its bend's knots."""

    bend: Bend
    fences: tuple[float, float]  # beyond which the straight line is level
    unit: float  # the sd of the ordinary values
    line: Array  # knots × 1
    smooth: Array  # knots × shrunken coefficients
    free: Array  # knots × free coefficients

    @classmethod
    def of(cls, column: int, values: Array, weight: Array, rows: Array) -> Self:
        """The shapes of a column, from its two or more sorted distinct `values` and the weight and rows at each."""
        low, high = fences(values)
        inside, heaps = (values >= low) & (values <= high), _heaps(weight, rows)
        width = (high - low) / (1 + 2 * _FAR_OUT)
        ordinary = inside.copy()
        ordinary[heaps] = False
        x, share = (values, weight) if ordinary.all() else (values[ordinary], weight[ordinary])
        share = share / share.sum()
        corners, heights = _corners(share)

        far = [_far_knots(values[values > high], high, width)]
        far.append(-_far_knots(-values[values < low][::-1], -low, width))
        odd = np.unique(np.concatenate([values[heaps], *far]))
        beside = values[np.clip([heaps - 1, heaps + 1], 0, len(values) - 1)].ravel()
        ends = np.clip(values[[0, -1]], low, high)
        knots = np.unique(np.concatenate([x[[0, -1]], x[corners], ends, odd, beside]))

        centre = share @ x
        unit = np.sqrt(share @ (x - centre) ** 2)
        z, at_knots = (x - centre) / unit, (np.clip(knots, x[0], x[-1]) - centre) / unit
        smooth = np.zeros((len(knots), len(corners)))
        for each, corner, height in zip(smooth.T, corners, heights, strict=True):
            # Less its best line, a hinge is the same whichever way it opens, so it opens toward the nearer end.
            sign, side = (1, slice(corner, None)) if z[corner] > 0 else (-1, slice(corner))
            hinge = sign * (z[side] - z[corner])
            weighted = share[side] * hinge
            level, slope = weighted.sum(), weighted @ z[side]
            sd = np.sqrt(max(weighted @ hinge - level**2 - slope**2, _FAINT**2))
            each[:] = (np.maximum(sign * (at_knots - z[corner]), 0) - level - slope * at_knots) * height / sd
        (sums,) = in_blocks(lambda rows: [weight[None, rows] @ hats(values[rows], knots)], len(values), 1)
        bend = Bend("bend", "adjuster", column, knots, sums.sum(axis=0) / weight.sum())
        line = (np.clip(knots, low, high) - centre) / unit
        return cls(bend, (low, high), float(unit), line[:, None], smooth, np.equal.outer(knots, odd) * 1.0)

    @classmethod
    def over(cls, rows: CaseRows, column: int) -> Self:
        """The shapes of a row adjuster."""
        values, codes = np.unique(rows.numbers[:, column], return_inverse=True)
        return cls.of(column, values, np.bincount(codes, rows.weight), np.bincount(codes, rows.rows))


def fences(values: Array) -> tuple[float, float]:
    """A column's far-out fences. They go by its sorted distinct `values`, so that a common code cannot move them."""
    places = np.array([0.25, 0.75]) * (len(values) - 1)
    near = np.unique([np.floor(places), np.ceil(places)]).astype(np.intp)
    first, third = np.interp(places, near, values[near]).tolist()
    return first - _FAR_OUT * (third - first), third + _FAR_OUT * (third - first)


def _heaps(weight: Array, rows: Array) -> Rows:
    """The values that are far commoner than their neighbours. Among a few values, each has a knot anyway."""
    common = np.flatnonzero((weight > _LEAST_HEAP * weight.sum()) & (rows >= _HEAP) & (len(weight) > len(_QUANTILES)))
    beside = np.pad(weight, 1)[[common, common + 2]].max(axis=0)
    heaps = common[weight[common] > _HEAP * beside]
    return heaps[np.argsort(-weight[heaps], kind="stable")[:_MOST_HEAPS]]


def _corners(share: Array) -> tuple[Rows, Array]:
    """The places of the spline's knots among values with these shares, and the sd that each one's hinge is given.

    Those sds go by rank, about as a normal column's would be, so that a skewed column may bend where its rows are.
    """
    below = np.cumsum(share)
    places = np.arange(min(len(share), len(_QUANTILES)))
    if len(share) > len(_QUANTILES):
        # A tie goes outward, so that a column's sign does not matter.
        lower, upper = _QUANTILES[_QUANTILES <= 0.5] - _FAINT, _QUANTILES[_QUANTILES >= 0.5] + _FAINT
        places = np.unique(np.searchsorted(below, np.append(lower, upper)))
    places = places[(places > 0) & (places < len(share) - 1)]
    ranks = below[places] - share[places] / 2
    return places, np.sqrt(ranks * (1 - ranks) / np.sum(ranks * (1 - ranks)))


def _far_knots(values: Array, fence: float, width: float) -> Array:
    """The last of these rising values in each of the ever longer stretches above the fence."""
    stretch = np.floor(np.log1p((values - fence) / width) / np.log(_WIDENING))
    knots: Array = values[np.diff(stretch, append=np.inf) > 0]
    return knots


def hats(x: Array, knots: Array) -> "scipy.sparse.csr_array":
    """Rows × knots: each value's weights on its two neighbours."""
    place = np.clip(np.searchsorted(knots, x, side="right") - 1, 0, len(knots) - 2)
    along = np.clip((x - knots[place]) / np.diff(knots)[place], 0, 1)
    weights, places = np.column_stack([1 - along, along]).ravel(), np.column_stack([place, place + 1]).ravel()
    return scipy.sparse.csr_array((weights, places, np.arange(0, 2 * len(x) + 1, 2)), shape=(len(x), len(knots)))


def _by_group(rows: CaseRows, weight: Array) -> "scipy.sparse.csc_array":
    """Groups × entries: it takes weighted sums."""
    return scipy.sparse.csc_array((weight, rows.group, np.arange(len(rows) + 1)), shape=(rows.groups, len(rows)))


class BendSearch:
    """Learns all the bends by Newton steps, in turn with the model of the rows, to which they are an offset.

    That keeps their many columns out of the model's equations. Each step allows for the lines and the groups' levels.
    """

    def __init__(self, shapes: Sequence[Shapes], rows: CaseRows) -> None:
        self._shapes = shapes
        self._hats = scipy.sparse.hstack(
            [hats(rows.numbers[:, x.bend.column], x.bend.knots) for x in shapes], format="csr"
        )
        self._basis = scipy.linalg.block_diag(*(np.hstack([x.line, x.smooth, x.free]) for x in shapes))
        widths = [each.shape[1] for x in shapes for each in (x.line, x.smooth, x.free)]
        self._column, part = np.divmod(np.repeat(np.arange(len(widths)), widths), 3)
        self._is_line, self._is_smooth = part == 0, part == 1
        self._coefficients = np.zeros(len(part))

    def step(self, fit: RowFit, unit: float, *, rows_differ: bool) -> tuple[tuple[FittedTerm, ...], float]:
        """From a fit with the last step's bends: the next ones, times `unit`, and by how many sds they moved.

        `rows_differ` says that rows may be noisier than the model has it, as all but outcomes of 0 or 1 may.
        """
        rows, (score, information) = fit.model.rows, self._score_and_information(fit, rows_differ=rows_differ)
        score += information @ self._coefficients
        # A bend is weighed against a row's noise or, for counts, against 1.
        left = 1.0 if fit.model.link else fit.solution.noise * float(rows.rows.sum() / rows.weight.sum())
        precision = np.where(self._is_smooth, 1 / left, _FREE_SD**-2 if fit.model.link else _FAINT / left)
        for column in np.tile(np.unique(self._column[self._is_smooth]), _SWEEPS):
            own = self._is_smooth & (self._column == column)
            precision[own] = 1 / ridge_variance(*_alone(own, score, information, precision), left)
        information += np.diag(precision)
        covariance = np.linalg.inv(information)
        move = covariance @ score - self._coefficients
        moved, move = float(np.sqrt(abs(move @ information @ move))), np.where(self._is_line, 0, move)
        if fit.model.link:
            move /= max(np.abs(self._basis @ move).max() / _LONGEST_MOVE, 1)
        self._coefficients += move

        basis, bends = unit * self._basis * ~self._is_line, []
        ends = np.cumsum([0, *(len(each.bend.knots) for each in self._shapes)])
        lines = np.ix_(self._is_line, self._is_line)
        inflations = np.diagonal(covariance[lines]) / np.diagonal(np.linalg.inv(information[lines]))
        for shapes, (start, stop), inflation in zip(self._shapes, pairwise(ends), inflations.tolist(), strict=True):
            if (heights := basis[start:stop]).any():
                kept = KeptEffects.with_covariance(heights @ self._coefficients, heights @ covariance @ heights.T)
                bends.append(FittedTerm(replace(shapes.bend, inflation=inflation), kept))
        return tuple(bends), moved

    def _score_and_information(self, fit: RowFit, *, rows_differ: bool) -> tuple[Array, Array]:
        """The coefficients' score and information, with the groups' levels and their mean eliminated."""
        model, rows, noise = fit.model, fit.model.rows, fit.solution.noise
        uncertainty = fit.conditional_variance(model.own + 1) if model.link else None
        mean, variance = unit_moments(model.link, model.offset + fit.predictor, uncertainty)
        weight, (spread,) = rows.weight * variance, fit.solution.parameters.blocks[model.own]
        if rows_differ:  # each knot counts alike, so that a few noisy rows at one end do not pass for a bend
            squares, counts = (rows.weight * (rows.value - mean) ** 2 / variance) @ self._hats, self._hats.sum(axis=0)
            counted = np.minimum(counts, _ENOUGH_ROWS)
            noise = max(noise, float(np.average(squares / np.maximum(counts, _FAINT), weights=counted)))
        sums, total = _by_group(rows, weight) @ self._hats, rows.by_group(weight)
        products = self._hats.T @ self._hats.multiply(weight[:, None])
        products -= sums.T @ sums.multiply(1 / (total + 1 / spread)[:, None])
        information = products.toarray()
        overall = information[:, : len(self._shapes[0].bend.knots)].sum(axis=1)  # any column's hats add up to 1
        information -= np.outer(overall, overall) / np.sum(total / (1 + spread * total))
        score = (rows.weight * (rows.value - mean)) @ self._hats @ self._basis
        return np.where(self._is_line, 0, score) / noise, self._basis.T @ information @ self._basis / noise


def _alone(own: Mask, score: Array, information: Array, precision: Array) -> tuple[Array, Array]:
    """The score and information of some coefficients, along independent axes, with the others integrated out."""
    across = information[np.ix_(~own, own)]
    slopes = np.linalg.solve(information[np.ix_(~own, ~own)] + np.diag(precision[~own]), across)
    sizes, axes = np.linalg.eigh(information[np.ix_(own, own)] - across.T @ slopes)
    return (score[own] - score[~own] @ slopes) @ axes, np.maximum(sizes, 0)
