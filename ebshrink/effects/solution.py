"""The mixed model solved at given variances, and the slope and curvature of its restricted likelihood there."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from ebshrink.effects.design import Design, Effects, EffectVariances, Observations, Solver, SolverType, Variances
from ebshrink.effects.direct import DirectSolver
from ebshrink.effects.drift import Drift
from ebshrink.numerics.blocks import in_blocks
from ebshrink.numerics.types import Array

_TINY = 1e-300
_LEAST_LEFT = 1e-12  # of 1 − leverage, for an observation that alone determines a coefficient


@dataclass(frozen=True)
class Solution:
    """Every variance here is a multiple of `noise`, which is σ²."""

    design: Design
    data: Observations
    variances: Variances
    solver_type: SolverType = DirectSolver

    @cached_property
    def weights(self) -> Array:
        """1/(noise variance + own variance)."""
        return self.data.weights / (1 + self.data.weights * self.variances.own)

    @cached_property
    def _scatter(self) -> Array:
        size = self.design.columns.shape[1] + 1
        return np.zeros((size, size)) if self.data.scatter is None else self.data.scatter

    @property
    def shrunk_columns(self) -> slice:
        """Which of the columns are shrunk."""
        return slice(self.design.columns.shape[1] - self.design.shrunk, None)

    @cached_property
    def solver(self) -> Solver:
        """The factored equations."""
        ridge = np.zeros(self.design.columns.shape[1])
        ridge[self.shrunk_columns] = 1 / max(self.variances.columns, _TINY)
        return self.solver_type(self.design, self.weights, self.variances, self._scatter[:-1, :-1] + np.diag(ridge))

    @cached_property
    def effects(self) -> Effects:
        """The posterior means, as vectors."""
        coefficients, levels, fitted, drift = self.solver.solve(self.data.y[None], self._scatter[-1:, :-1])
        return Effects(coefficients[0], [each[0] for each in levels], fitted[0], None if drift is None else drift[0])

    @cached_property
    def effect_variances(self) -> EffectVariances:
        """The posterior variances."""
        return self.solver.variances()

    @property
    def drift(self) -> Drift | None:
        """The drift's prior."""
        gaps = self.design.gaps
        return None if gaps is None else Drift(gaps, self.variances.drift, self.variances.lifetime)

    @cached_property
    def left_out(self) -> tuple[Array, Array]:
        """The mean and variance of each `fitted` value given the other observations alone (Craven and Wahba 1979)."""
        variance = self.effect_variances.fitted
        left = np.maximum(1 - self.weights * variance, _LEAST_LEFT)
        return self.data.y - (self.data.y - self.effects.fitted) / left, variance / left

    @cached_property
    def _projected(self) -> Array:
        """Py, where P is the precision of y once the fixed coefficients are integrated out."""
        return self.weights * (self.data.y - self.effects.fitted)

    @cached_property
    def _variates(self) -> Array:
        """(∂V/∂log parameter) Py for each parameter. For a variance, that is its term's part of the fit."""
        design, effects, shrunk = self.design, self.effects, self.shrunk_columns
        parts = [levels[codes] for levels, codes in zip(effects.levels, design.terms, strict=True)]
        if design.shrunk:
            parts.append(design.columns[:, shrunk] @ effects.coefficients[shrunk])
        if design.own:
            parts.append(self.variances.own * self._projected)
        if (drift := self.drift) and effects.drift is not None:
            parts += [effects.drift, drift.lifetime_variate(effects.drift)]
        return np.array(parts).reshape(len(parts), len(design))

    @cached_property
    def _residual_df(self) -> float:
        fixed = self.design.columns.shape[1] - self.design.shrunk
        return float(np.count_nonzero(self.data.weights) - fixed + (self.data.df or 0))

    @cached_property
    def noise(self) -> float:
        """σ²: 1 if it is known, or else the penalised sum of squares over its degrees of freedom."""
        if self.data.df is None:
            return 1.0
        residuals, contrast = self.data.y - self.effects.fitted, np.append(self.effects.coefficients, -1)
        shared = self._variates[: len(self.design.terms) + (self.design.shrunk > 0)].sum(axis=0)
        shared += 0.0 if self.effects.drift is None else self.effects.drift
        squares = (residuals + shared) @ self._projected + contrast @ self._scatter @ contrast
        return max(float(squares) / self._residual_df, _TINY)

    def _projected_products(self, rows: slice) -> list[Array]:
        """vᵀPv′, for these variates v and all v′."""
        variates = self._variates[rows]
        return [self.weights * (variates - self.solver.solve(variates).fitted) @ self._variates.T]

    def slopes(self) -> tuple[Array, Array]:
        """The score and information of the logarithms of the parameters that the design has.

        A variance's score is half of its effects' squared size less their effective degrees of freedom (Harville 1977).
        The information is the average information (Gilmour, Thompson and Cullis 1995), divided by the ratio of those
        two, which makes it the expected information of a balanced design, where one step of scoring is exact.
        """
        design, variances, doubt, shrunk = self.design, self.variances, self.effect_variances, self.shrunk_columns
        squares = self._variates @ self._projected / self.noise
        df = [float(np.sum(1 - each / prior)) for each, prior in zip(doubt.levels, variances.terms, strict=True)]
        if design.shrunk:
            df.append(float(np.sum(1 - np.diagonal(doubt.covariance)[shrunk] / variances.columns)))
        if design.own:
            df.append(variances.own * float(self.weights @ (1 - self.weights * doubt.fitted)))
        score, ratios = (squares[: len(df)] - df) / 2, squares[: len(df)] / np.maximum(df, _TINY)
        if (drift := self.drift) and self.effects.drift is not None and doubt.drift:
            seen, expected, by_lifetime = drift.scores(self.effects.drift, doubt.drift, self.noise)
            score = np.append(score, [(seen - expected) / 2, by_lifetime])
            ratios = np.append(ratios, [seen / max(expected, _TINY)] * 2)
        information = in_blocks(self._projected_products, len(self._variates), len(design))[0] / (2 * self.noise)
        if self.data.df is not None:
            information -= np.outer(squares, squares) / (2 * self._residual_df)
        scale = np.clip(ratios, 1e-6, 1e6) ** -0.5
        return score, (information + information.T) / 2 * np.outer(scale, scale)
