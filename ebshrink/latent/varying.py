"""Coefficients that vary by level, as in lme4's (0 + x + z || group), with heavy tails."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np

from ebshrink.latent.blocks import BlockVariance, ByLevel, Normals, Parameter
from ebshrink.numerics.strips import Strips
from ebshrink.numerics.types import TINY, Array, Index

_NUDGE = 1e-5  # of a log parameter, for a central difference
_TAIL_DF = 6.0  # of the t that a level's varying coefficients have together


@dataclass(frozen=True, eq=False)
class Varying(ByLevel):
    """Each level has a coefficient of its own on each of a few columns. The effects lie level by level.

    They are independent, with the variances of the `spectrum` times their level's scale. It must be a tier.
    """

    columns: Array  # observations × coefficients
    ceiling: float = np.inf  # on the first parameter
    scales: Array | float = 1.0

    @cached_property
    def levels(self) -> int:
        return int(self.codes.max()) + 1

    @property
    def size(self) -> int:
        return self.levels * int(self.columns.shape[1])

    def spectrum(self, parameters: Array) -> Array:
        """The variance of each column's coefficients."""
        return np.full(self.columns.shape[1], parameters[0])

    def expand(self, effects: Array) -> Array:
        used = np.atleast_2d(effects)[:, : self.size]  # new rows may lack the last of the fitted levels
        return self.strips.times(self._design, used).reshape(*effects.shape[:-1], len(self.codes))

    def collect(self, values: Array) -> Array:
        return self.strips.transposed_times(self._design, values).swapaxes(0, 1).reshape(len(values), self.size)

    def take(self, rows: Index) -> Self:
        return replace(self, codes=self.codes[rows], columns=self.columns[rows])

    def parameters(self, variance: Parameter) -> list[Parameter]:
        return [variance.under(self.ceiling)]

    def precision(self, parameters: Array) -> Array:
        return 1 / np.outer(self.scales + np.zeros(self.levels), np.maximum(self.spectrum(parameters), TINY)).ravel()

    def typical_variance(self, parameters: Array) -> float:
        return float(np.mean(self.scales) * np.mean(self.columns**2 @ self.spectrum(parameters)))

    def scores(self, parameters: Array, mean: Array, variance: BlockVariance, noise: float) -> tuple[Array, Array]:
        squares, df = (each.sum(axis=0) for each in self._squares_and_df(parameters, mean, variance))
        ratio = squares.sum() / noise / max(df.sum(), TINY)
        return self._slopes(parameters) @ (squares / noise - df) / 2, np.full(len(parameters), ratio)

    def variates(self, parameters: Array, mean: Array) -> list[Array]:
        return list(self.expand(np.tile(self._slopes(parameters), self.levels) * mean))

    def widened(self, parameters: Array, mean: Array, variance: BlockVariance, symmetry: float) -> tuple[Self, float]:
        """A step toward each level's most likely scale. One that is large in some coefficients is so in the others."""
        squares, df = (each.sum(axis=1) for each in self._squares_and_df(parameters, mean, variance))
        scales = (_TAIL_DF + self.scales * squares) / (_TAIL_DF + df)
        moves = np.log(scales / self.scales) * (1 - df / self.columns.shape[1])
        widened = replace(self, scales=scales)
        vars(widened).update(strips=self.strips, _design=self._design)
        return widened, float(np.sqrt(np.mean(moves**2 * df) / self.columns.shape[1]))

    def simulate(self, parameters: Array, normals: Normals) -> Array:
        effects = np.stack([normals.for_levels(self.codes) for _ in self.columns.T], axis=-1)
        return self.expand(effects.reshape(-1, self.size) / np.sqrt(self.precision(parameters)))

    def _squares_and_df(self, parameters: Array, mean: Array, variance: BlockVariance) -> Array:
        precision = self.precision(parameters)
        return np.array([precision * mean**2, 1 - precision * variance.diagonal]).reshape(2, self.levels, -1)

    def _slopes(self, parameters: Array) -> Array:
        """The slopes of the log spectrum in each log parameter."""
        nudges = np.exp(_NUDGE * np.eye(len(parameters)))
        return np.log([self.spectrum(parameters * by) / self.spectrum(parameters / by) for by in nudges]) / (2 * _NUDGE)

    @cached_property
    def strips(self) -> Strips:
        return Strips.of(self.codes)

    @cached_property
    def _design(self) -> Array:
        return self.strips.laid_out(self.columns)
