"""A solver for crossed blocks that are too large to factor. Its means are exact, and its variances close.

The means come from conjugate gradients (Hestenes and Stiefel 1952) or, for the periods of long series, from factoring.
The variances come from Gaussian belief propagation (Weiss and Freeman 2001): the blocks are split into trees, and each
tree is solved exactly, with the others as more noise, of the variance that they would have without the observation.
That is exact where levels meet without loops, and close where the loops are long or many. The shortest loop, two levels
that meet again and again, is corrected for.
"""

from collections.abc import Sequence
from copy import copy
from functools import cache, partial
from itertools import combinations, product

import numpy as np
import scipy  # it loads linalg on first use, which a plain fit is spared

from ebshrink.latent.blocks import (
    LEAST_LEFT,
    BlockVariance,
    Directions,
    Effects,
    Indexed,
    MixedModel,
    Nesting,
    Parameters,
    PosteriorVariances,
    Solver,
    SolverType,
    Tied,
    only_kept,
)
from ebshrink.latent.direct import (
    DirectSolver,
    OrderedPeriods,
    Stack,
    TreeSolver,
    add_variances,
    covariance_root,
    tree_priors,
)
from ebshrink.numerics.blocks import in_blocks
from ebshrink.numerics.codes import combined, first_rows, level_sums, sum_by
from ebshrink.numerics.search import NotConvergedError
from ebshrink.numerics.types import TINY, Array, Rows

_FEW_LEVELS, _MOST_DIRECT_WORK = 100, 10_000_000  # of the crossed blocks; observations × those levels
_COST_OF_PERIODS = 4  # in the direct solver, against other levels
_MOST_PERIODS = 2500  # whose equations are factored
_TOLERANCE = 1e-9
_STEPS_PER_LEVEL = 10  # one would do, but for rounding
_SWEEPS, _CORRECTIONS, _PROBES = 4, 2, 24


def solver_for(model: MixedModel, observations: int, *, exact: bool = True) -> SolverType:
    """The exact solver wherever it is quick or, if `exact` variances are not needed, very quick."""
    levels = model.crossed_size
    if levels - sum(block.size for block in model.correlated.values()) <= _FEW_LEVELS:
        observations *= _COST_OF_PERIODS
    if levels <= _FEW_LEVELS or levels * observations <= _MOST_DIRECT_WORK / (1 if exact else 30):
        return DirectSolver
    return iterative_solver(model)


def iterative_solver(model: MixedModel) -> SolverType:
    """A solver for every model with these levels, whatever its dense columns and its priors."""
    return partial(IterativeSolver, propagation=Propagation(model))


class IterativeSolver(Solver):
    """The tree is eliminated, the crossed blocks are found by conjugate gradients, and the dense columns come last."""

    def __init__(self, model: MixedModel, weights: Array, parameters: Parameters, propagation: "Propagation") -> None:
        self._weights = weights
        self._parameters = parameters
        self._propagation = propagation.under(model)
        self._dense = Stack(model, model.nesting.dense)
        self._levels = _CrossedSolver(model, weights, parameters)
        self._correlated, self._tied, self._least_batch = model.correlated, model.is_tied, model.least_batch
        columns = self._dense.expand(np.eye(self._dense.size), len(weights))
        self._absorbed = self._levels.smooth(columns)  # how much of each column the other blocks take up
        self._left = columns - self._absorbed.fitted
        self._root = covariance_root((weights * self._left) @ columns.T + self._dense.precision(parameters))

    def solve(self, values: Array, *, pulled: bool = False) -> Effects:
        sums = (self._weights * values) @ self._left.T + (self._dense.pull() if pulled else 0.0)
        moved = self._moved_by(sums @ self._root.T @ self._root)
        alone = self._levels.smooth(values)
        effects = {at: each + alone.blocks.get(at, 0.0) for at, each in moved.blocks.items()}
        return Effects(effects, alone.fitted + moved.fitted)

    def products(self, values: Array) -> Array:
        def some(rows: slice) -> list[Array]:
            return [self._weights * (values[rows] - self.solve(values[rows]).fitted) @ values.T]

        return in_blocks(some, len(values), len(self._weights) // self._least_batch)[0]

    def variances(self) -> PosteriorVariances:
        """The variances given the dense coefficients, plus what the uncertainty in those passes on."""
        total = self._propagation.variances(self._weights, self._parameters)
        if self._tied:
            for at, least in self._levels.probed_variances().items():
                np.maximum(total.blocks[at].diagonal, least[0], out=total.blocks[at].diagonal)
        covariances = {}
        for at, block in self._correlated.items():  # propagation took each one's neighbours as known
            own = np.diag(1 / total.blocks[at].diagonal[-block.count :])
            covariances[at] = np.linalg.inv(own + block.coupling(self._parameters.blocks[at]))
        add_variances(total, self._moved_by(self._root))
        for at, covariance in covariances.items():
            total.blocks[at] = total.blocks[at]._replace(correlated=covariance)
        total.covariances.update({at: root.T @ root for at, root in self._dense.split(self._root).items()})
        return total

    def directions(self, kept: Sequence[Rows]) -> Directions:
        trees = self._propagation.trees(self._weights, self._parameters)[0]
        local = [only_kept(each, kept) for tree in trees for each in tree.directions()]
        return Directions(only_kept(self._moved_by(self._root).blocks, kept), local)

    def _moved_by(self, coefficients: Array) -> Effects:
        others = {at: -coefficients @ taken for at, taken in self._absorbed.blocks.items()}
        return Effects(others | self._dense.split(coefficients), coefficients @ self._left)


def _indexed(model: MixedModel, chosen: list[int]) -> dict[int, Indexed]:
    return {at: block for at in chosen if isinstance(block := model.blocks[at], Indexed)}


class _CrossedSolver:
    """The posterior means of all but the dense blocks, were those known.

    With Z for the crossed blocks and S for the tree's smoother, it solves (ZᵀW(I − S)Z + Q) u = ZᵀW(I − S)y. Where S
    sees observations only through their sums over its finest levels, it is applied to those units.
    """

    def __init__(self, model: MixedModel, weights: Array, parameters: Parameters) -> None:
        from scipy import sparse

        nesting = model.nesting
        blocks = dict(enumerate(model.blocks))
        length = len(weights)
        tiers = _indexed(model, nesting.tiers)
        self._units = np.arange(length)
        plain = [at for at, block in tiers.items() if block.loading is None]
        if nesting.banded is None and plain and plain == nesting.tiers:
            self._units = tiers[nesting.tiers[0]].codes
            first = first_rows(self._units)
            blocks |= {at: block.take(first) for at, block in tiers.items()}
        totals = sum_by(self._units, weights)
        self._weights = weights
        self._totals = np.where(totals > 0, totals, 1.0)
        self._tree = TreeSolver(blocks, nesting, totals, tree_priors(blocks, nesting, parameters.blocks))

        self._crossed = stack = Stack(model, nesting.crossed)
        crossed = _indexed(model, nesting.crossed)
        places = {at: block.codes + stack.places[at].start for at, block in crossed.items()}
        entries = np.concatenate([block.loaded(weights) for block in crossed.values()])
        pairs = np.tile(self._units, len(places)), np.concatenate(list(places.values()))
        self._meetings = sparse.coo_array((entries, pairs), (len(totals), stack.size)).tocsr()
        self._priors = np.concatenate([block.precision(parameters.blocks[at]) for at, block in crossed.items()])
        self._diagonal = self._priors + np.concatenate([block.information(weights) for block in crossed.values()])
        self._between = sparse.csr_array((stack.size, stack.size))
        self._couplings = [*stack.couplings(parameters)]
        for one, other in combinations(crossed, 2):
            entries = crossed[one].loaded(crossed[other].loaded(weights))
            meet = sparse.coo_array((entries, (places[one], places[other])), self._between.shape)
            self._between = self._between + meet.tocsr()
        self._factor = self._factored(model, parameters)

    def _factored(self, model: MixedModel, parameters: Parameters) -> Array | None:
        """The equations' Cholesky factor, where nearly all the levels are the periods of long series.

        A drift takes up all their slow changes, so conjugate gradients would need dozens of steps.
        """
        stack, periods = self._crossed, OrderedPeriods.of(model)
        if periods is None or not stack.size - _FEW_LEVELS <= model.blocks[periods.at].size <= _MOST_PERIODS:
            return None
        matrix, place = stack.precision(parameters), stack.places[periods.at]
        matrix[place, place] += self._tree.information(periods)
        for level in np.delete(np.arange(stack.size), place):
            matrix[level] = matrix[:, level] = self._times(np.eye(1, stack.size, level))[0]
        return scipy.linalg.cholesky(matrix)

    def smooth(self, values: Array) -> Effects:
        """The effects for each row of `values`."""
        weighted = self._weights * values
        sums = level_sums(weighted, self._units, len(self._totals))
        absorbed = self._tree.smooth(sums / self._totals).fitted @ self._meetings
        left = self._crossed.collect(weighted) - absorbed
        if self._factor is not None:
            crossed = scipy.linalg.cho_solve((self._factor, False), left.T, check_finite=False).T
        else:
            crossed = self._conjugate_gradients(left)
        tree = self._tree.smooth((sums - crossed @ self._meetings.T) / self._totals)
        fitted = tree.fitted.take(self._units, axis=1) + self._crossed.expand(crossed, len(self._weights))
        return Effects(tree.blocks | self._crossed.split(crossed), fitted)

    def probed_variances(self) -> dict[int, Array]:
        """Each crossed effect's variance, were the others known. One vector of random signs probes many at once.

        A map's errors are alike over a whole level, so propagation, which takes them for noise, would average them out.
        """
        size = len(self._diagonal)
        signs = np.random.default_rng(0).choice([-1.0, 1.0], size)
        probes = signs * (np.arange(size) % _PROBES == np.arange(_PROBES)[:, None])
        probed = np.sum(probes * self._times(probes), axis=0, keepdims=True)
        return self._crossed.split(1 / np.maximum(probed, self._priors))

    def _times(self, crossed: Array) -> Array:
        absorbed = self._tree.smooth(crossed @ self._meetings.T / self._totals).fitted @ self._meetings
        product: Array = self._diagonal * crossed + crossed @ self._between + crossed @ self._between.T - absorbed
        for place, coupling in self._couplings:
            product[:, place] += crossed[:, place] @ coupling
        return product

    def _conjugate_gradients(self, sums: Array) -> Array:
        """The crossed effects for every row of `sums` at once, with the diagonal as preconditioner."""
        solution, residual = np.zeros_like(sums), sums.copy()
        direction = residual / self._diagonal
        size = _dots(residual, direction)
        enough = _TOLERANCE**2 * size
        for _ in range(_STEPS_PER_LEVEL * len(self._diagonal)):
            live = size > enough
            if not live.any():
                return solution
            image = self._times(direction)
            step = np.divide(size, _dots(direction, image), out=np.zeros_like(size), where=live)
            solution += step * direction
            residual -= step * image
            before = size
            size = _dots(residual, residual / self._diagonal)
            direction = residual / self._diagonal + size / np.where(live, before, np.inf) * direction
        raise NotConvergedError("the crossed effects")


def _dots(first: Array, second: Array) -> Array:
    dots: Array = np.sum(first * second, axis=1, keepdims=True)
    return dots


class Propagation:
    """Belief propagation. It keeps what depends on the levels alone, and so serves all weights and parameters."""

    def __init__(self, model: MixedModel) -> None:
        self._blocks = {at: block for at, block in enumerate(model.blocks) if at not in model.nesting.dense}
        self._indexed = _indexed(model, list(self._blocks))
        self._known_meetings = cache(self._find_meetings)
        self._nestings = [model.nesting]
        while left := self._nestings[-1].crossed:
            self._nestings.append(Nesting.of({at: self._blocks[at] for at in left}, exact=False))

    def under(self, model: MixedModel) -> "Propagation":
        """The same, with this model's priors."""
        other = copy(self)
        other._blocks = {at: model.blocks[at] for at in self._blocks}
        other._indexed = _indexed(model, list(self._blocks))
        return other

    def trees(self, weights: Array, parameters: Parameters) -> tuple[list[TreeSolver], Array, dict[int, BlockVariance]]:
        """Each tree with the others as noise; its variance at each observation, left out; and the blocks' variances."""
        left_out = np.zeros((len(self._nestings), len(weights)))
        trees, variances = dict[int, TreeSolver](), dict[int, BlockVariance]()
        for _, tree in product(range(_SWEEPS), range(len(self._nestings))):
            left_out[tree] = 0
            softened = weights / (1 + weights * left_out.sum(axis=0))
            trees[tree] = self._solver(tree, softened, parameters)
            found = trees[tree].variances()
            variances |= found.blocks
            left_out[tree] = found.fitted / np.maximum(1 - softened * found.fitted, LEAST_LEFT)
        return list(trees.values()), left_out, variances

    def variances(self, weights: Array, parameters: Parameters) -> PosteriorVariances:
        """The posterior variances of all but the dense blocks, were those known."""
        _, left_out, variances = self.trees(weights, parameters)
        total = left_out.sum(axis=0)
        for _, ((tree, at), meetings) in product(range(_CORRECTIONS), self._known_meetings().items()):
            inflation = 1 + weights * (total - left_out[tree])
            for other, pairs in meetings:
                block = self._indexed[other]
                prior = block.precision(parameters.blocks[other])
                inflation += _repeated(block.loaded(block.loaded(weights)), pairs, block.codes, variances[other], prior)
            variances[at] = self._solver(tree, weights / inflation, parameters).variances().blocks[at]
        return PosteriorVariances(variances, total / (1 + weights * total), {})

    def _solver(self, tree: int, weights: Array, parameters: Parameters) -> TreeSolver:
        nesting = self._nestings[tree]
        return TreeSolver(self._blocks, nesting, weights, tree_priors(self._blocks, nesting, parameters.blocks))

    def _find_meetings(self) -> dict[tuple[int, int], list[tuple[int, Rows]]]:
        """For a tree's block, each block of another tree whose levels it meets twice, with a code for each pair."""
        places = [(tree, at) for tree, nesting in enumerate(self._nestings) for at in nesting.tiers]
        places = [(tree, at) for tree, at in places if at in self._indexed]
        meetings: dict[tuple[int, int], list[tuple[int, Rows]]] = {}
        for first, second in combinations(places, 2):
            if first[0] == second[0] or any(isinstance(self._blocks[at], Tied) for _, at in (first, second)):
                continue
            pairs = combined(self._indexed[first[1]].codes, self._indexed[second[1]].codes)
            if pairs.max() + 1 < len(pairs):
                meetings.setdefault(first, []).append((second[1], pairs))
                meetings.setdefault(second, []).append((first[1], pairs))
        return meetings


def _repeated(weights: Array, pairs: Rows, codes: Rows, posterior: BlockVariance, prior_precision: Array) -> Array:
    """What repeated meetings add to each observation's variance, as a multiple of it.

    A level that is met m times is one draw of noise and not m, so its variance counts m − 1 times more.
    """
    together = np.bincount(pairs, weights)[pairs]
    elsewhere = 1 - together / np.maximum(np.bincount(codes, weights), TINY)[codes]
    learned = 1 / posterior.diagonal - prior_precision
    excess: Array = (together - weights) / (prior_precision[codes] + elsewhere * learned[codes])
    return excess
