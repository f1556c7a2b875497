"""A solver for crossed terms too large to factor. Its means are exact; its variances are close approximations."""

from functools import partial

import numpy as np

from ebshrink.effects.design import Design, Effects, EffectVariances, SolverType, Variances, outer_levels
from ebshrink.effects.direct import DirectSolver
from ebshrink.effects.iterative_variances import Propagation
from ebshrink.effects.nested import NestedSmoother, level_sums
from ebshrink.numerics.search import NotConvergedError
from ebshrink.numerics.types import Array

_FEW_LEVELS, _MOST_DIRECT_WORK = 100, 10_000_000  # of the crossed terms; observations × those levels
_TOLERANCE = 1e-9
_STEPS_PER_LEVEL = 10  # one would do, but for rounding


def solver_for(design: Design, *, exact: bool = True) -> SolverType:
    """The exact solver wherever it is quick or, if `exact` variances are not needed, very quick."""
    levels = sum(design.sizes[term] for term in design.crossed)
    if levels <= _FEW_LEVELS or levels * len(design) <= _MOST_DIRECT_WORK / (1 if exact else 30):
        return DirectSolver
    return partial(IterativeSolver, propagation=Propagation(design))


class IterativeSolver:
    """The nested terms are eliminated, the crossed ones are found by conjugate gradients, and the columns come last."""

    def __init__(
        self, design: Design, weights: Array, variances: Variances, penalty: Array, propagation: Propagation
    ) -> None:
        self._weights, self._variances, self._propagation = weights, variances, propagation
        self._columns = design.columns.T
        self._smoother = _CrossedSmoother(design, weights, variances)
        self._absorbed = self._smoother.smooth(self._columns)  # how much of each column the shrunken terms take up
        self._left = self._columns - self._absorbed.fitted
        self._covariance = np.linalg.inv((weights * self._left) @ self._columns.T + penalty).astype(np.float64)

    def solve(self, values: Array, pull: Array | float = 0.0) -> Effects:
        """The effects for each row of `values`. `pull` is added to the coefficients' right-hand side."""
        coefficients = ((self._weights * values) @ self._left.T + pull) @ self._covariance
        alone, absorbed = self._smoother.smooth(values), self._absorbed
        levels = [own - coefficients @ taken for own, taken in zip(alone.levels, absorbed.levels, strict=True)]
        drift = None if alone.drift is None or absorbed.drift is None else alone.drift - coefficients @ absorbed.drift
        return Effects(coefficients, levels, alone.fitted + coefficients @ self._left, drift)

    def variances(self) -> EffectVariances:
        """The variances given the coefficients, plus what the doubt in those passes on."""
        levels, drift, fitted = self._propagation.variances(self._weights, self._variances)
        levels = [own + self._passed_on(taken) for own, taken in zip(levels, self._absorbed.levels, strict=True)]
        return EffectVariances(self._covariance, levels, fitted + self._passed_on(self._left), drift)

    def _passed_on(self, slopes: Array) -> Array:
        variances: Array = np.einsum("kn,kn->n", self._covariance @ slopes, slopes)
        return variances


class _CrossedSmoother:
    """The posterior means of all the shrunken terms, were the coefficients known.

    With T for the crossed terms' indicators and S for the nested smoother, it solves (TᵀW(I − S)T + prior) u =
    TᵀW(I − S)y. S sees observations only through their sums over its finest levels, so it is applied to those.
    """

    def __init__(self, design: Design, weights: Array, variances: Variances) -> None:
        from scipy import sparse

        self._design, self._weights = design, weights
        self._units = design.terms[design.nested[0]] if design.gaps is None else np.arange(len(design))
        totals = np.bincount(self._units, weights).astype(np.float64)
        self._totals = np.where(totals > 0, totals, 1.0)
        coarse = tuple(outer_levels(self._units, design.terms[term]) for term in design.nested)
        self._nested = NestedSmoother(
            Design(np.empty((len(totals), 0)), coarse, gaps=design.gaps),
            totals,
            variances._replace(terms=variances.terms[design.nested]),
        )
        sizes = [design.sizes[term] for term in design.crossed]
        self._starts = np.cumsum([0, *sizes])
        places = [design.terms[term] + start for term, start in zip(design.crossed, self._starts, strict=False)]
        pairs = (np.tile(self._units, len(places)), np.concatenate(places))
        self._meetings = sparse.coo_array((np.tile(weights, len(places)), pairs), (len(totals), sum(sizes))).tocsr()
        prior = np.repeat(1 / variances.terms[design.crossed], sizes)
        self._diagonal = self._meetings.sum(axis=0) + prior
        self._between = sparse.csr_array((sum(sizes), sum(sizes)))
        for at, first in enumerate(places):
            for second in places[:at]:
                self._between = (
                    self._between + sparse.coo_array((weights, (first, second)), self._between.shape).tocsr()
                )

    def smooth(self, values: Array) -> Effects:
        """The effects for each row of `values`, with no coefficients."""
        design, weighted = self._design, self._weights * values
        sums = level_sums(weighted, self._units, len(self._totals))
        own = np.hstack([level_sums(weighted, design.terms[term], design.sizes[term]) for term in design.crossed])
        crossed = self._conjugate_gradients(own - self._nested.smooth(sums / self._totals)[2] @ self._meetings)
        nested, drift, fitted = self._nested.smooth((sums - crossed @ self._meetings.T) / self._totals)
        levels = {design.nested[at]: effects for at, effects in nested.items()}
        fitted = fitted.take(self._units, axis=1)
        for term, effects in zip(design.crossed, np.split(crossed, self._starts[1:-1], axis=1), strict=True):
            levels[term] = effects
            fitted += effects.take(design.terms[term], axis=1)
        return Effects(values[:, :0], [levels[term] for term in sorted(levels)], fitted, drift)

    def _times(self, crossed: Array) -> Array:
        absorbed = self._nested.smooth(crossed @ self._meetings.T / self._totals)[2] @ self._meetings
        product: Array = self._diagonal * crossed + crossed @ self._between + crossed @ self._between.T - absorbed
        return product

    def _conjugate_gradients(self, sums: Array) -> Array:
        """For every row of `sums` at once, preconditioned by the diagonal (Hestenes and Stiefel 1952)."""
        solution, residual = np.zeros_like(sums), sums.copy()
        direction = residual / self._diagonal
        size = _dots(residual, direction)
        enough = _TOLERANCE**2 * size
        for _ in range(_STEPS_PER_LEVEL * len(self._diagonal)):
            if not (live := size > enough).any():
                return solution
            image = self._times(direction)
            step = np.divide(size, _dots(direction, image), out=np.zeros_like(size), where=live)
            solution += step * direction
            residual -= step * image
            previous, size = size, _dots(residual, residual / self._diagonal)
            direction = residual / self._diagonal + size / np.where(live, previous, np.inf) * direction
        raise NotConvergedError("the crossed effects")


def _dots(first: Array, second: Array) -> Array:
    dots: Array = np.sum(first * second, axis=1, keepdims=True)
    return dots
