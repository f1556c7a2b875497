"""The exact solver, by block elimination: a series, then each tier that it lies within, then the rest as one matrix.

Write S for the smoother of the blocks that have been eliminated. The next block's effects then have the posterior
precision ZᵀW(I − S)Z + Q, which for a tier has a block for each level, since those have no inner effects in common.
Many series are solved a piece at a time, on threads, and only the outer blocks' matrix joins the pieces.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple, Self

import numpy as np
import scipy  # it loads linalg on first use, which a plain fit is spared

from ebshrink.latent.blocks import (
    Banded,
    Block,
    BlockVariance,
    Correlated,
    Dense,
    Directions,
    Effects,
    Fixed,
    Indexed,
    MixedModel,
    Nesting,
    Parameters,
    Piece,
    PosteriorVariances,
    Solver,
    Tied,
    only_kept,
    previous,
)
from ebshrink.latent.varying import Varying
from ebshrink.numerics.blocks import in_blocks, on_threads
from ebshrink.numerics.codes import level_sums
from ebshrink.numerics.types import Array, Rows

_CELLS = 1 << 17  # of a batch of vectors, so that it stays in the cache
_MOST_KEPT = 30_000_000  # outer effects × observations; two such arrays take 480 MB
_MOST_PASSES = 12


class OrderedPeriods(NamedTuple):
    """The largest crossed block, where each series meets its levels in order."""

    at: int
    codes: Rows
    series: Rows

    @classmethod
    def of(cls, model: MixedModel) -> Self | None:
        """None if there is no such block, or no room for a table of its levels by the series."""
        nesting = model.nesting
        if nesting.banded is None or not nesting.crossed or model.is_tied:
            return None
        at = max(nesting.crossed, key=lambda at: model.blocks[at].size)
        block, banded = model.blocks[at], model.blocks[nesting.banded]
        assert isinstance(block, Indexed) and isinstance(banded, Banded)
        in_order = (np.diff(block.codes) > 0) | (np.diff(banded.series) > 0)
        fits = block.size * banded.series[-1] <= _MOST_KEPT
        return cls(at, block.codes, banded.series) if block.loading is None and fits and in_order.all() else None

    def take(self, rows: slice) -> Self:
        """The same for some whole series."""
        return self._replace(codes=self.codes[rows], series=self.series[rows] - self.series[rows][0])


class _Series:
    """The posterior of a banded block, were all the other effects known."""

    def __init__(self, at: int, precision: Array, weights: Array) -> None:
        self.at, self._weights = at, weights
        self._diagonal, self._band = precision[0] + weights, precision[1, 1:]
        self._pivots, self._multipliers, _ = scipy.linalg.lapack.dpttrf(self._diagonal, self._band)

    def smooth(self, values: Array) -> Array:
        sums = (self._weights * values).T
        mean: Array = scipy.linalg.lapack.dpttrs(self._pivots, self._multipliers, sums, overwrite_b=True)[0].T
        return mean

    def variance(self) -> BlockVariance:
        """The posterior variances, from the pivots in both directions (Meurant 1992)."""
        backward = scipy.linalg.lapack.dpttrf(self._diagonal[::-1], self._band[::-1])[0][::-1]
        variance = 1 / (self._pivots + backward - self._diagonal)
        return BlockVariance(variance, np.append(0.0, -self._multipliers * variance[1:]))

    def absorbed(self, series: Rows, periods: Rows) -> Array:
        """ZᵀWSZ for the periods. Two effects' covariance is the later one's variance times the multipliers between."""
        shape = periods.max() + 1, series[-1] + 1
        weights, pulls, carried = np.zeros(shape), np.zeros(shape), np.ones(shape)
        weights[periods, series], pulls[periods, series] = self._weights, self._weights * self.variance().diagonal
        carried[periods[1:], series[1:]] = -self._multipliers
        lower = np.zeros((shape[0], shape[0]))
        for period in range(shape[0]):
            weights[:period] *= carried[period]
            lower[period, : period + 1] = weights[: period + 1] @ pulls[period]
        return lower + np.tril(lower, -1).T


class _Tier:
    """The posterior of some levels, were the outer effects known. `left` applies W(I − S) to each row of values."""

    def __init__(self, at: int, block: Indexed, prior: Array, left: Callable[[Array], Array]) -> None:
        self.at, self.block = at, block
        self._weights = left(block.loaded(np.ones((1, len(block.codes)))))
        information = block.collect(self._weights)[0]
        self.joint = block.posterior(prior, information) if isinstance(block, Tied) else None
        self._variance = self.joint.variances() if self.joint else 1 / (information + prior)

    def means(self, values: Array) -> Array:
        sums = level_sums(self._weights * values, self.block.codes, self.block.size)
        return self.joint.covariance_times(sums) if self.joint else self._variance * sums

    def moves(self) -> Iterator[Array]:
        """The move of one sd, for all the levels at once."""
        yield np.sqrt(self._variance)[None]


class _VaryingTier:
    """The same, for levels that have several coefficients."""

    def __init__(self, at: int, block: Varying, prior: Array, left: Callable[[Array], Array]) -> None:
        self.at, self.block = at, block
        width, columns = block.columns.shape[1], np.ascontiguousarray(block.columns.T)
        weights = block.strips.laid_out(np.vstack(list(map(left, _in_batches(columns, len(block.codes))))).T)
        information = block.strips.transposed_times(weights, columns)
        information += prior.reshape(-1, width, 1) * np.eye(width)
        self._roots = np.linalg.inv(np.linalg.cholesky(information))
        self._smoother = (self._roots.mT @ self._roots)[block.strips.levels] @ weights

    def means(self, values: Array) -> Array:
        means = self.block.strips.transposed_times(self._smoother, values)
        return means.swapaxes(0, 1).reshape(len(values), self.block.size)

    def moves(self) -> Iterator[Array]:
        moves = self._roots.swapaxes(0, 1).reshape(-1, self.block.size)
        return _in_batches(moves, len(self.block.codes))


def _in_batches(vectors: Array, length: int) -> Iterator[Array]:
    """As many rows at a time as fit in the cache, when each stands for `length` observations."""
    step = max(_CELLS // length, 1)
    return (vectors[start : start + step] for start in range(0, len(vectors), step))


def tree_priors(blocks: Mapping[int, Block], nesting: Nesting, parameters: Sequence[Array]) -> dict[int, Array]:
    """The precision of the series and of each tier or, for tied levels, their parameters."""
    tree = nesting.tiers if nesting.banded is None else [nesting.banded, *nesting.tiers]
    return {at: parameters[at] if isinstance(blocks[at], Tied) else blocks[at].precision(parameters[at]) for at in tree}


class TreeSolver:
    """The posterior of a series and its tiers, were the other effects known. Its time is linear in the observations."""

    def __init__(self, blocks: Mapping[int, Block], nesting: Nesting, weights: Array, priors: dict[int, Array]) -> None:
        self._weights, at = weights, nesting.banded
        self._series = None if at is None else _Series(at, priors[at], weights)
        self._tiers: list[_Tier | _VaryingTier] = []
        self.has_series = at is not None
        for at in nesting.tiers:
            block = blocks[at]
            if isinstance(block, Varying):
                self._tiers.append(_VaryingTier(at, block, priors[at], self.left))
            else:
                assert isinstance(block, Indexed)
                self._tiers.append(_Tier(at, block, priors[at], self.left))

    def smooth(self, values: Array, depth: int | None = None) -> Effects:
        """The posterior means for each row of values, from the first `depth` tiers inward."""
        effects, fitted = {}, None
        for tier in self._tiers[:depth][::-1]:
            effects[tier.at] = tier.means(values if fitted is None else values - fitted)
            part = tier.block.expand(effects[tier.at])
            fitted = part if fitted is None else np.add(fitted, part, out=fitted)
        if fitted is None:
            fitted = np.zeros_like(values)
        if self._series:
            effects[self._series.at] = self._series.smooth(values - fitted)
            fitted += effects[self._series.at]
        return Effects(effects, fitted)

    def left(self, values: Array) -> Array:
        """W(I − S) times each row."""
        return self._weights * (values - self.smooth(values).fitted)

    def variances(self) -> PosteriorVariances:
        """The variances of what `smooth` gives."""
        total = PosteriorVariances({}, np.zeros(len(self._weights)), {})
        if self._series:
            total.blocks[self._series.at] = self._series.variance()
            total.fitted[:] = total.blocks[self._series.at].diagonal
        for _, move in self._tier_moves():
            add_variances(total, move)
        for tier in self._tiers:
            if isinstance(tier, _Tier) and tier.joint:
                total.blocks[tier.at] = total.blocks[tier.at]._replace(joint=(tier.joint, []))
        return total

    def information(self, periods: OrderedPeriods) -> Array:
        """ZᵀW(I − S)Z for the periods. That is far quicker than to smooth each one's column."""
        assert self._series
        weights = self._weights
        total = np.diag(np.bincount(periods.codes, weights)) - self._series.absorbed(periods.series, periods.codes)
        cells = {tier.at: tier.block.codes * len(total) + periods.codes for tier in self._tiers}
        for at, move in self._tier_moves():
            sums = level_sums(weights * move.fitted, cells[at], (cells[at].max() // len(total) + 1) * len(total))
            by_level = sums.reshape(-1, len(total))
            total -= by_level.T @ by_level
        return total

    def directions(self) -> Iterator[dict[int, Array]]:
        """See `Directions.local`."""
        if self._series:
            yield {self._series.at: np.sqrt(self._series.variance().diagonal)[None]}
        for _, moves in self._tier_moves():
            yield from ({at: each[row, None] for at, each in moves.blocks.items()} for row in range(len(moves.fitted)))

    def _tier_moves(self) -> Iterator[tuple[int, Effects]]:
        """All of a tier's levels rise by one sd, and what lies within them takes back what it can."""
        for depth, tier in enumerate(self._tiers):
            for move in tier.moves():
                rise = tier.block.expand(move)
                inner = self.smooth(-rise, depth)
                yield tier.at, Effects(inner.blocks | {tier.at: move}, rise + inner.fitted)


def add_variances(total: PosteriorVariances, moves: Effects) -> None:
    """Add, in place, the variances of some independent moves."""
    total.fitted[:] += _products(moves.fitted, moves.fitted)
    for at, effects in moves.blocks.items():
        diagonal, with_previous, joint, _ = total.blocks.setdefault(at, BlockVariance(np.zeros(effects.shape[1])))
        diagonal += _products(effects, effects)
        if with_previous is not None:
            with_previous += _products(effects, previous(effects))
        if joint:
            joint[1].append(effects)


def _products(first: Array, second: Array) -> Array:
    products: Array = np.einsum("kn,kn->n", first, second)
    return products


class Stack:
    """Some blocks side by side, with their effects in one vector."""

    def __init__(self, model: MixedModel, chosen: Sequence[int]) -> None:
        self._blocks = {at: model.blocks[at] for at in chosen}
        ends = np.cumsum([0, *(block.size for block in self._blocks.values())]).tolist()
        self.places, self.size = dict(zip(chosen, map(slice, ends, ends[1:]), strict=True)), ends[-1]

    def split(self, effects: Array) -> dict[int, Array]:
        return {at: effects[:, place] for at, place in self.places.items()}

    def expand(self, effects: Array, length: int) -> Array:
        values = np.zeros((len(effects), length))
        for at, part in self.split(effects).items():
            if part.any():
                values += self._blocks[at].expand(part)
        return values

    def collect(self, values: Array) -> Array:
        return np.hstack([values[:, :0], *(block.collect(values) for block in self._blocks.values())])

    def precision(self, parameters: Parameters) -> Array:
        matrix = np.zeros((self.size, self.size))
        for at, place in self.places.items():
            part = self._blocks[at].precision(parameters.blocks[at])
            matrix[place, place] = part if part.ndim == 2 else np.diag(part)
        for place, coupling in self.couplings(parameters):
            matrix[place, place] += coupling
        return matrix

    def couplings(self, parameters: Parameters) -> Iterator[tuple[slice, Array]]:
        """Where each set of correlated levels lies, and their part of Q off its diagonal."""
        for at, block in self._blocks.items():
            if isinstance(block, Correlated):
                end = self.places[at].stop
                yield slice(end - block.count, end), block.coupling(parameters.blocks[at])

    def pull(self) -> Array:
        pull = np.zeros(self.size)
        for at, block in self._blocks.items():
            pull[self.places[at]] = block.pull if isinstance(block, Fixed) else 0.0
        return pull


def covariance_root(precision: Array) -> Array:
    """R such that RᵀR is the covariance, so that each row is an independent move."""
    if not len(precision):
        return precision
    factor = scipy.linalg.cholesky(precision, lower=True)
    return scipy.linalg.solve_triangular(factor, np.eye(len(factor)), lower=True)


class _PieceSolver:
    """All the work on one piece's observations. `outer` are the blocks outside the tree, in the order of their root."""

    def __init__(self, model: MixedModel, piece: Piece, outer: list[int], weights: Array, tree: TreeSolver) -> None:
        self.rows, self.tree, self._weights = piece.rows, tree, weights
        self._rest = Stack(replace(model, blocks=piece.blocks), outer)
        self._columns = [block.columns for block in piece.blocks if isinstance(block, Dense)]
        self._all_dense = len(self._columns) == len(model.blocks)
        self._least_batch = model.least_batch
        self._room = _MOST_KEPT // len(model.pieces)
        self._moves: Effects | None = None

    def information(self, periods: OrderedPeriods | None) -> Array:
        """ZᵀW(I − S)Z for the outer blocks, of which any periods are the last."""
        rest = self._rest
        information, identity = np.zeros((rest.size, rest.size)), np.eye(rest.size)
        if self._all_dense:
            for rows, z in self._stretches():
                z *= np.sqrt(self._weights[rows, None])
                information += z.T @ z
            return information
        smoothed = rest.places[periods.at].start if periods else rest.size
        for batch in self._batches(0, smoothed):
            moved = self.given(identity[batch], 0.0)
            information[batch] = rest.collect(self._weights * moved.fitted)
            self._keep(batch, moved, smoothed)
        if periods:
            own = self.tree.information(periods.take(self.rows))
            information[smoothed:, :smoothed] = information[:smoothed, smoothed:].T
            information[smoothed : smoothed + len(own), smoothed : smoothed + len(own)] = own
        return information

    def sums(self, values: Array) -> Array:
        """ZᵀW(I − S) times each row, for the outer blocks."""
        return self._rest.collect(self.tree.left(values))

    def products(self, values: Array) -> list[Array]:
        """vᵀW(I − S)v′ for each pair of rows, and their `sums`."""

        def some(rows: slice) -> list[Array]:
            left = self.tree.left(values[rows])
            return [left @ values.T, self._rest.collect(left)]

        return in_blocks(some, len(values), len(self._weights) // self._least_batch)

    def given(self, effects: Array, values: Array | float) -> Effects:
        """The tree's effects and the whole fit, once the outer effects are known."""
        explained = self._rest.expand(effects, len(self._weights))
        tree = self.tree.smooth(values - explained)
        return Effects(tree.blocks, np.add(explained, tree.fitted, out=explained))

    def variances(self, root: Array) -> PosteriorVariances:
        """The variances of those, where each row of the `root` is an independent move of the outer effects."""
        total = self.tree.variances()
        if self._all_dense:
            for rows, z in self._stretches():
                moves = scipy.linalg.blas.dtrmm(1.0, root, z.T, lower=True, overwrite_b=True)
                total.fitted[rows] = _products(moves, moves)
        else:
            for moved in self._root_moves(root):
                add_variances(total, moved)
        return total

    def _keep(self, batch: slice, moved: Effects, size: int) -> None:
        """Where a series makes it slow to smooth, and there is room, keep what the first `size` outer effects move."""
        length = len(self._weights)
        if self.tree.has_series and size * length <= self._room:
            if self._moves is None:
                blocks = {at: np.empty((size, each.shape[1])) for at, each in moved.blocks.items()}
                self._moves = Effects(blocks, np.empty((size, length)))
            self._moves.fitted[batch] = moved.fitted
            for at, each in moved.blocks.items():
                self._moves.blocks[at][batch] = each

    def _root_moves(self, root: Array) -> Iterator[Effects]:
        """What each row of the root moves. It is triangular, so any kept moves give its first rows, and are used up."""
        kept, self._moves = self._moves, None
        count = len(kept.fitted) if kept else 0
        if kept:
            corner = root[:count, :count]
            for each in (kept.fitted, *kept.blocks.values()):
                scipy.linalg.blas.dtrmm(1.0, corner, each.T, side=True, lower=True, trans_a=True, overwrite_b=True)
            for batch in self._batches(0, count):
                yield Effects({at: each[batch] for at, each in kept.blocks.items()}, kept.fitted[batch])
        yield from (self.given(root[batch], 0.0) for batch in self._batches(count, len(root)))

    def _batches(self, first: int, end: int) -> Iterator[slice]:
        """Each reads all the dense columns, so where those are many, a batch may outgrow the cache."""
        columns = sum(each.shape[1] for each in self._columns)
        step = max(self._least_batch, _CELLS // len(self._weights), columns // _MOST_PASSES)
        return (slice(start, min(start + step, end)) for start in range(first, end, step))

    def _stretches(self) -> Iterator[tuple[slice, Array]]:
        """With no other blocks, the dense columns are worked on side by side, a few observations at a time."""
        if not self._rest.size:
            return
        step = max(_CELLS // self._rest.size, self._rest.size)
        for start in range(0, len(self._weights), step):
            rows = slice(start, start + step)
            yield rows, np.hstack([each[rows] for each in self._columns])


class DirectSolver(Solver):
    """Its time grows as observations × the dense and crossed effects; beyond a limit, its memory does not."""

    def __init__(self, model: MixedModel, weights: Array, parameters: Parameters) -> None:
        self._model, self._length = model, len(weights)
        nesting, periods = model.nesting, OrderedPeriods.of(model)
        outer = sorted([*nesting.dense, *nesting.crossed], key=lambda at: periods is not None and at == periods.at)
        self._rest = Stack(model, outer)
        priors = tree_priors(dict(enumerate(model.blocks)), nesting, parameters.blocks)

        def start(piece: Piece) -> tuple[_PieceSolver, Array]:
            own = priors | {at: priors[at][..., place] for at, place in piece.effects.items()}
            tree = TreeSolver(dict(enumerate(piece.blocks)), nesting, weights[piece.rows], own)
            solver = _PieceSolver(model, piece, outer, weights[piece.rows], tree)
            return solver, solver.information(periods)

        self._pieces, information = zip(*on_threads(start, model.pieces), strict=True)
        self._root = covariance_root(sum(information, self._rest.precision(parameters)))

    def solve(self, values: Array, *, pulled: bool = False) -> Effects:
        sums = sum(on_threads(lambda piece: piece.sums(values[:, piece.rows]), self._pieces))
        sums = sums + (self._rest.pull() if pulled else 0.0)
        return self._given(sums @ self._root.T @ self._root, values)

    def products(self, values: Array) -> Array:
        parts = on_threads(lambda piece: piece.products(values[:, piece.rows]), self._pieces)
        within, sums = (np.sum(each, axis=0) for each in zip(*parts, strict=True))
        explained = sums @ self._root.T
        products: Array = within - explained @ explained.T
        return products

    def variances(self) -> PosteriorVariances:
        parts = on_threads(lambda piece: piece.variances(self._root), self._pieces)
        roots, blocks = self._rest.split(self._root), dict(parts[0].blocks)
        for at, first in blocks.items():
            joined = first._replace(diagonal=self._joined(at, [each.blocks[at].diagonal for each in parts]))
            if first.with_previous is not None:
                joined = joined._replace(
                    with_previous=self._joined(at, [each.blocks[at].with_previous for each in parts])
                )
            blocks[at] = joined
        blocks |= {at: BlockVariance(_products(root, root)) for at, root in roots.items()}
        for at, block in self._model.correlated.items():
            root = roots[at][:, -block.count :]
            blocks[at] = blocks[at]._replace(correlated=root.T @ root)
        covariances = {at: roots[at].T @ roots[at] for at in self._model.nesting.dense}
        return PosteriorVariances(blocks, self._joined(None, [each.fitted for each in parts]), covariances)

    def directions(self, kept: Sequence[Rows]) -> Directions:
        step = max(self._model.least_batch, _CELLS // self._length)
        roots = np.split(self._root, range(step, len(self._root), step))
        batches = [only_kept(self._given(root, 0.0).blocks, kept) for root in roots]
        shared = {at: np.vstack([each[at] for each in batches]) for at in batches[0]}
        local = zip(*(piece.tree.directions() for piece in self._pieces), strict=True)
        return Directions(shared, [only_kept(self._all_joined(moves), kept) for moves in local])

    def _given(self, effects: Array, values: Array | float) -> Effects:
        """All the effects, once the outer ones are known."""
        values = np.broadcast_to(values, (len(effects), self._length))
        parts = on_threads(lambda piece: piece.given(effects, values[:, piece.rows]), self._pieces)
        blocks = self._all_joined([each.blocks for each in parts]) | self._rest.split(effects)
        return Effects(blocks, self._joined(None, [each.fitted for each in parts]))

    def _all_joined(self, parts: Sequence[dict[int, Array]]) -> dict[int, Array]:
        return {at: self._joined(at, [each[at] for each in parts]) for at in parts[0]}

    def _joined(self, at: int | None, parts: Sequence[Any]) -> Array:
        """One array from the pieces' own, for the effects of a block in the tree or else for the observations."""
        whole: Array = parts[0]
        if len(parts) > 1:
            whole = np.empty((*whole.shape[:-1], sum(part.shape[-1] for part in parts)))
            for piece, part in zip(self._model.pieces, parts, strict=True):
                whole[..., piece.rows if at is None else piece.effects[at]] = part
        return whole
