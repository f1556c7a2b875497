"""The mixed model solved at given parameters.

It answers four questions: the posterior of the effects, each observation's part with its own data left out, what new
rows need (`prediction.py` puts that to use), and joint draws. It also gives the slope and curvature of the restricted
likelihood, by which `variances.py` learns the parameters.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from ebshrink.latent.blocks import (
    LEAST_LEFT,
    Dense,
    Directions,
    Effects,
    Indexed,
    MixedModel,
    Normals,
    Observations,
    Parameters,
    PosteriorVariances,
    Solver,
    SolverType,
)
from ebshrink.latent.direct import DirectSolver, Stack
from ebshrink.latent.iterative import iterative_solver
from ebshrink.numerics.blocks import LONG_BLOCKS, in_blocks
from ebshrink.numerics.types import TINY, Array, Rows

_FAINT = 0.1  # information on a log parameter, so that one which the data do not show stays near its value
_MOST_FACTORED_FOR_DRAWS = 4000  # crossed levels; such a matrix takes 128 MB
_MOST_CELLS, _MOST_PASSES = 1 << 21, 10
_MOST_EXACT_MOVES = 500_000  # numbers in the crossed levels' directions; they take 10 MB in a stored model


@dataclass(frozen=True, eq=False)
class Solution:
    """Every variance here is a multiple of `noise`, which is σ²."""

    model: MixedModel
    data: Observations
    parameters: Parameters
    solver_type: SolverType = DirectSolver

    @property
    def own(self) -> Array | float:
        """The variance of each observation's own effect."""
        return self.parameters.own * self.data.own_scale

    @cached_property
    def weights(self) -> Array:
        """1/(noise variance + own variance)."""
        return self.data.weights / (1 + self.data.weights * self.own)

    @cached_property
    def solver(self) -> Solver:
        """The factored equations."""
        return self.solver_type(self.model, self.weights, self.parameters)

    @cached_property
    def means(self) -> Effects:
        """The posterior means, as vectors. `fitted` leaves out the observations' own effects."""
        blocks, fitted = self.solver.solve(self.data.y[None], pulled=True)
        return Effects({at: effects[0] for at, effects in blocks.items()}, fitted[0])

    @cached_property
    def variances(self) -> PosteriorVariances:
        """The posterior variances."""
        return self.solver.variances()

    @cached_property
    def left_out(self) -> tuple[Array, Array]:
        """The mean and variance of each `fitted` value given the other observations alone (Craven and Wahba 1979)."""
        variance = self.variances.fitted
        left = np.maximum(1 - self.weights * variance, LEAST_LEFT)
        return self.data.y - (self.data.y - self.means.fitted) / left, variance / left

    def own_precisions(self, at: int) -> Array:
        """The diagonal of ZᵀPZ for a block of independent effects: the precision of each one's unshrunk estimate,
        when the others' prior counts as noise."""
        prior = self.model.blocks[at].precision(self.parameters.blocks[at])
        return (1 - self.variances.blocks[at].diagonal * prior) * prior

    def variances_about_mean(self, at: int, *, of_known: bool = False) -> Array:
        """The variances of an indexed block's effects, less that of their mean, which an intercept takes up.

        With few levels that is most of each one's variance. None is put under what it would be with all else known.
        `of_known` weighs each level in the mean by its reliability, so that a rare level adds no doubt to the others.
        """
        block = self.model.blocks[at]
        (prior,) = self.parameters.blocks[at]
        assert isinstance(block, Indexed)
        alone, of_mean = 1 / (1 / prior + block.information(self.weights)), prior / block.size
        if of_known:
            reliability = 1 - alone / prior
            of_mean = np.maximum(of_mean, prior * reliability**2 / max(reliability.sum(), 1))
        variances: Array = np.maximum(self.variances.blocks[at].diagonal - of_mean, (1 - 1 / block.size) * alone)
        return variances

    def evidence_about_mean(self, at: int) -> tuple[Array, Array]:
        """The scores and information at 0 of those effects, as if they were independent."""
        block, variances = self.model.blocks[at], self.variances_about_mean(at)
        free = 1 - 1 / block.size
        information = np.maximum(1 / variances - block.precision(self.parameters.blocks[at]) / free, 0)
        return np.sqrt(free) * self.means.blocks[at] / variances, information

    def contrast_variances(self, at: int, contrasts: Array) -> Array:
        """The posterior variance of each row of contrasts among a block's independent effects."""
        block = self.model.blocks[at]
        scaled = contrasts / block.precision(self.parameters.blocks[at])
        variances: Array = np.vecdot(contrasts, scaled - self.solver.solve(block.expand(scaled)).blocks[at])
        return variances

    def information(self, columns: Callable[[slice], Array]) -> Array:
        """ZᵀPZ, for columns that are not in the model. `columns` gives Zᵀ for some of the observations.

        Levels tie observations together. Without any, Z is never held whole.
        """
        dense = [block.columns for block in self.model.blocks if isinstance(block, Dense)]
        if len(dense) < len(self.model.blocks):
            z = columns(slice(None))
            step = max(_MOST_CELLS // len(self.weights), len(z) // _MOST_PASSES, 1)
            batches = (z[start : start + step] for start in range(0, len(z), step))
            return np.vstack([self.weights * (each - self.solver.solve(each).fitted) @ z.T for each in batches])

        def products(rows: slice) -> list[Array]:
            z = np.vstack([*(each[rows].T for each in dense), columns(rows)])
            z *= np.sqrt(self.weights[rows])
            return [(z @ z.T)[None]]

        sums: Array = in_blocks(products, len(self.weights), LONG_BLOCKS)[0].sum(axis=0)
        prior = Stack(self.model, self.model.nesting.dense).precision(self.parameters)
        own, new = slice(len(prior)), slice(len(prior), None)
        return sums[new, new] - sums[new, own] @ np.linalg.solve(sums[own, own] + prior, sums[own, new])

    def directions(self, kept: Sequence[Rows]) -> Directions:
        """The posterior covariance of the `kept` effects: exact, unless that would take too many numbers."""
        if self.solver_type is DirectSolver and self.model.crossed_size * sum(map(len, kept)) > _MOST_EXACT_MOVES:
            return replace(self, solver_type=iterative_solver(self.model)).solver.directions(kept)
        return self.solver.directions(kept)

    def shared_errors(self, order: Rows, count: int, random: np.random.Generator) -> Array:
        """`count` joint draws of each observation's sum of effects less its `fitted` value."""
        parts, found = self.refitted(order, count, random)
        return sum(parts, -found.fitted)

    def refitted(self, order: Rows, count: int, random: np.random.Generator) -> tuple[list[Array], Effects]:
        """Draws of each block's part from the prior, and the fit to data that are simulated from them.

        What that fit misses is a draw of the posterior's error (Durbin and Koopman 2002). Random numbers are dealt to
        the observations in `order`.
        """
        normals = Normals(np.argsort(order), lambda size: random.standard_normal((count, size)))
        parts = [
            np.asarray(block.simulate(each, normals))
            for block, each in zip(self.model.blocks, self.parameters.blocks, strict=True)
        ]
        noise = normals.for_observations() / np.sqrt(np.where(self.weights > 0, self.weights, 1))
        return parts, self._solver_for_draws.solve(sum(parts, noise))

    @cached_property
    def _solver_for_draws(self) -> Solver:
        """Hundreds of draws repay factoring equations that a fit is quicker to solve by iteration."""
        if self.solver_type is DirectSolver or self.model.crossed_size > _MOST_FACTORED_FOR_DRAWS:
            return self.solver
        return DirectSolver(self.model, self.weights, self.parameters)

    @cached_property
    def _projected(self) -> Array:
        """Py, where P is the precision of y once the fixed coefficients are integrated out."""
        return self.weights * (self.data.y - self.means.fitted)

    @property
    def _residual_df(self) -> float:
        return max(float(np.count_nonzero(self.data.weights) - self.model.fixed_size + (self.data.df or 0)), 1.0)

    @cached_property
    def noise(self) -> float:
        """σ²: 1 if it is known, or else the penalised sum of squares over its degrees of freedom."""
        if self.data.df is None:
            return 1.0
        squares = (self.data.y - self.means.fitted) @ self._projected + self.data.squares
        for at, block in enumerate(self.model.blocks):
            squares += block.penalty(self.parameters.blocks[at], self.means.blocks[at])
        return max(float(squares) / self._residual_df, TINY)

    def score_and_information(self) -> tuple[Array, Array]:
        """The score and information of the log parameters of all but the dense blocks, as `flatten` orders them.

        The information is the average information (Gilmour, Thompson and Cullis 1995), divided by the ratio of each
        block's squared size to its effective degrees of freedom. That makes it the expected information of a balanced
        design, where one step of scoring is exact.
        """
        scores, ratios, variates = [], [], []
        for at, (block, parameters) in enumerate(zip(self.model.blocks, self.parameters.blocks, strict=True)):
            score, ratio = block.scores(parameters, self.means.blocks[at], self.variances.blocks[at], self.noise)
            scores.append(score)
            ratios.append(ratio)
            variates += block.variates(parameters, self.means.blocks[at])
        if self.model.own:
            variates.append(self.own * self._projected)
            own_squares = variates[-1] @ self._projected / self.noise
            df = float((self.own * self.weights) @ (1 - self.weights * self.variances.fitted))
            scores.append(np.array([(own_squares - df) / 2]))
            ratios.append(np.array([own_squares / max(df, TINY)]))
        information = self._average_information(np.array(variates).reshape(len(variates), len(self.weights)))
        scale = np.clip(np.concatenate(ratios), 1e-6, 1e6) ** -0.5
        return np.concatenate(scores), (information + information.T) / 2 * np.outer(scale, scale)

    def likely_change(self, at: int, parameter: int) -> tuple[float, float]:
        """The relative change in one of a block's parameters that the likelihood alone asks for, and its sd."""
        score, information = self.score_and_information()
        blocks = zip(self.model.blocks[:at], self.parameters.blocks, strict=False)
        place = parameter + sum(len(each) for block, each in blocks if not isinstance(block, Dense))
        covariance = np.linalg.inv(information + _FAINT * np.eye(len(score)))
        return float(covariance[place] @ score), abs(float(covariance[place, place])) ** 0.5

    def _average_information(self, variates: Array) -> Array:
        """vᵀPv′/2σ² for each pair of variates, less what estimating σ² takes."""
        information = self.solver.products(variates) / (2 * self.noise)
        if self.data.df is not None:
            squares = variates @ self._projected / self.noise
            information -= np.outer(squares, squares) / (2 * self._residual_df)
        return information
