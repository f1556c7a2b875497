"""The Gaussian mixed model, as a list of blocks.

    y = Σ_k Z_k u_k + own + noise,    u_k ~ N(0, Q_k(φ_k)⁻¹)

A block is one design Z and one precision Q. Its pattern chooses the solver: `Dense` columns, `Indexed` levels, of which
a few may be `Correlated`, coefficients that are `Varying` by level, or a `Banded` series. Observations lie along the
last axis of values, and a block's effects along the last axis of effects, so several vectors can be worked on at once.
Every variance is a multiple of σ².
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import pairwise
from typing import NamedTuple, Self

import numpy as np

from ebshrink.latent.dissection import TreeNormal
from ebshrink.latent.tails import widening
from ebshrink.numerics.codes import level_sums, lies_within, outer_levels, renumbered
from ebshrink.numerics.types import TINY, Array, Index, Rows

LEAST_LEFT = 1e-12  # of 1 − leverage, for an observation that alone determines a coefficient
_PIECE = 1 << 14  # observations; a piece's designs and a few vectors then stay in the cache


class Parameter(NamedTuple):
    """Where the search for a positive parameter starts and may go, and its hyperprior.

    The density of log x is proportional to (x/(1 + x/`prior_median`)²) to the `prior_power`.
    """

    start: float
    lowest: float
    highest: float
    prior_median: float
    prior_power: float
    longest_step: float = 3.0  # in the logarithm
    is_variance: bool = True

    def under(self, ceiling: float) -> "Parameter":
        return self._replace(highest=min(self.highest, max(ceiling, self.lowest)))


class BlockVariance(NamedTuple):
    """The posterior variance of each effect of a block."""

    diagonal: Array
    with_previous: Array | None = None  # for a banded block, each effect's covariance with the one before
    joint: tuple[TreeNormal, list[Array]] | None = None  # for a tied one, given the outer effects; and their moves
    correlated: Array | None = None  # for correlated levels, their whole covariance


class Normals(NamedTuple):
    """Independent standard normal numbers, with a row for each draw."""

    turns: Rows  # when each observation is dealt its number
    of_size: Callable[[int], Array]

    def for_observations(self) -> Array:
        return self.of_size(len(self.turns)).take(self.turns, axis=1)

    def for_levels(self, codes: Rows) -> Array:
        """A level's turn is that of its first member, so that the labels of the levels do not matter."""
        first = np.full(codes.max() + 1, len(codes))
        np.minimum.at(first, codes, self.turns)
        return self.of_size(len(first)).take(first.argsort().argsort(), axis=1)


class Block(ABC):
    """Unless a subclass says otherwise, the effects are independent and φ is their one variance."""

    @property
    @abstractmethod
    def size(self) -> int:
        """The number of effects."""

    @abstractmethod
    def expand(self, effects: Array) -> Array:
        """Z times each row of effects."""

    @abstractmethod
    def collect(self, values: Array) -> Array:
        """Zᵀ times each row of values."""

    @abstractmethod
    def take(self, rows: Index) -> Self:
        """The block for these observations, which may repeat."""

    @abstractmethod
    def simulate(self, parameters: Array, normals: Normals) -> Array | float:
        """Draws of Zu from the prior."""

    def parameters(self, variance: Parameter) -> list[Parameter]:
        """φ, given what suits a variance in these data."""
        return [variance]

    def precision(self, parameters: Array) -> Array:
        """Q: its diagonal or, where that is not all of it, the form that the subclass names."""
        return np.full(self.size, 1 / max(parameters[0], TINY))

    def penalty(self, parameters: Array, effects: Array) -> float:
        """uᵀQu."""
        return float(effects @ (self.precision(parameters) * effects))

    def typical_variance(self, parameters: Array) -> float:
        """The prior variance of an ordinary observation's part."""
        return float(parameters[0])

    def scores(self, parameters: Array, mean: Array, variance: BlockVariance, noise: float) -> tuple[Array, Array]:
        """The score of each log parameter, and the effects' squared size over their effective degrees of freedom.

        A dense block has none, since its variance is not found by scoring.
        """
        return np.zeros(0), np.zeros(0)

    def variates(self, parameters: Array, mean: Array) -> list[Array]:
        """(∂V/∂log parameter) Py for each of those parameters."""
        return []

    def widened(self, parameters: Array, mean: Array, variance: BlockVariance, symmetry: float) -> tuple[Self, float]:
        """The block with more prior variance for its far effects, and how far that moves them. σ² must be 1."""
        return self, 0.0

    def narrowed(self, share: float) -> Self:
        """The block with only this share of what it was `widened` by."""
        return self


@dataclass(frozen=True, eq=False)
class Dense(Block):
    """A few columns, whose coefficients are shrunk."""

    columns: Array  # observations × effects

    @property
    def size(self) -> int:
        return int(self.columns.shape[1])

    def expand(self, effects: Array) -> Array:
        return effects @ self.columns.T

    def collect(self, values: Array) -> Array:
        return values @ self.columns

    def take(self, rows: Index) -> Self:
        return replace(self, columns=self.columns[rows])

    def simulate(self, parameters: Array, normals: Normals) -> Array | float:
        return self.expand(np.sqrt(parameters[0]) * normals.of_size(self.size))


@dataclass(frozen=True, eq=False)
class Fixed(Dense):
    """Columns whose coefficients β have no variance to learn. They add βᵀ `known_precision` β − 2 βᵀ `pull` to the
    sum of squares, which is how a weak prior enters, or the rows that were averaged into each observation."""

    known_precision: Array
    pull: Array | float = 0.0

    def parameters(self, variance: Parameter) -> list[Parameter]:
        return []

    def precision(self, parameters: Array) -> Array:
        """The whole matrix."""
        return self.known_precision

    def penalty(self, parameters: Array, effects: Array) -> float:
        return float(effects @ (self.known_precision @ effects - 2 * self.pull))

    def simulate(self, parameters: Array, normals: Normals) -> Array | float:
        """Under a flat prior, the errors of a fit do not depend on the true coefficients."""
        return 0.0


@dataclass(frozen=True, eq=False)
class Known(Fixed):
    """Columns whose coefficients are independent, and are shrunk under variances that were learned elsewhere."""

    @classmethod
    def of(cls, columns: Array, variances: Array) -> Self:
        return cls(columns, np.diag(1 / variances))

    def simulate(self, parameters: Array, normals: Normals) -> Array | float:
        precisions = np.diagonal(self.known_precision)
        return self.expand(normals.of_size(self.size) / np.sqrt(np.where(precisions > 0, precisions, np.inf)))


@dataclass(frozen=True, eq=False)
class ByLevel(Block):
    """Each observation has only the effects of its own level."""

    codes: Rows


@dataclass(frozen=True, eq=False)
class Indexed(ByLevel):
    """Each level has one effect, which is multiplied by the observation's `loading` if there is one."""

    loading: Array | None = None
    ceiling: float = np.inf  # on the variance
    extra: Array | float = 0.0  # each level's, beside that variance
    strength: float = 1.0  # under 1, it holds both down to about this share of what they would be

    @cached_property
    def size(self) -> int:
        return int(self.codes.max()) + 1

    def loaded(self, values: Array) -> Array:
        """Each observation's value times its loading."""
        return values if self.loading is None else values * self.loading

    def expand(self, effects: Array) -> Array:
        return self.loaded(effects.take(self.codes, axis=-1))

    def collect(self, values: Array) -> Array:
        return level_sums(self.loaded(values), self.codes, self.size)

    def information(self, weights: Array) -> Array:
        """The diagonal of ZᵀWZ, which is all of it."""
        diagonal: Array = self.collect(self.loaded(weights)[None])[0]
        return diagonal

    def take(self, rows: Index) -> Self:
        return replace(self, codes=self.codes[rows], loading=None if self.loading is None else self.loading[rows])

    def parameters(self, variance: Parameter) -> list[Parameter]:
        held = variance.start * self.strength / (1 - self.strength) if self.strength < 1 else np.inf
        return [variance.under(min(self.ceiling, held))]

    def precision(self, parameters: Array) -> Array:
        return np.ones(self.size) / (max(parameters[0], TINY) + self.extra)

    def scores(self, parameters: Array, mean: Array, variance: BlockVariance, noise: float) -> tuple[Array, Array]:
        """The score is half of the squared size less the degrees of freedom (Harville 1977)."""
        precision = self.precision(parameters)
        share = parameters[0] * precision
        squares, df = share @ (precision * mean**2) / noise, share @ (1 - precision * variance.diagonal)
        return np.array([(squares - df) / 2]), np.array([squares / max(df, TINY)])

    def variates(self, parameters: Array, mean: Array) -> list[Array]:
        """For a variance, that is the block's part of the fit."""
        return [self.expand(mean * parameters[0] * self.precision(parameters))]

    def widened(self, parameters: Array, mean: Array, variance: BlockVariance, symmetry: float) -> tuple[Self, float]:
        prior = 1 / self.precision(parameters)
        extra, moved = widening(mean, variance.diagonal, prior, self.extra + np.zeros(self.size), symmetry)
        return replace(self, extra=self.strength * extra), self.strength * moved

    def narrowed(self, share: float) -> Self:
        return replace(self, extra=share * self.extra)

    def simulate(self, parameters: Array, normals: Normals) -> Array:
        return self.expand(normals.for_levels(self.codes) * np.sqrt(parameters[0] + self.extra))


@dataclass(frozen=True, eq=False)
class Tied(Indexed):
    """Levels whose effects are tied to each other, as those of near places are. It is the last of the tiers."""

    @abstractmethod
    def posterior(self, parameters: Array, information: Array) -> TreeNormal:
        """The effects' errors, given so much information on each."""


@dataclass(frozen=True, eq=False)
class Correlated(Indexed):
    """Levels of which the last few, some hundreds at most, are correlated. They are never a tier of the main tree."""

    @property
    @abstractmethod
    def count(self) -> int:
        """How many are correlated."""

    @abstractmethod
    def coupling(self, parameters: Array) -> Array:
        """Q for those levels, without the diagonal, which `precision` has."""

    def penalty(self, parameters: Array, effects: Array) -> float:
        last = effects[-self.count :]
        return super().penalty(parameters, effects) + float(last @ self.coupling(parameters) @ last)


@dataclass(frozen=True, eq=False)
class Banded(Block):
    """Each observation has an effect of its own, tied to those of its neighbours in the same series."""

    series: Rows  # counted from 0, in order

    @property
    def size(self) -> int:
        return len(self.series)

    def expand(self, effects: Array) -> Array:
        return effects

    def collect(self, values: Array) -> Array:
        return values

    def take(self, rows: Index) -> Self:
        raise TypeError("A series has one observation for each effect.")

    @abstractmethod
    def precision(self, parameters: Array) -> Array:
        """Two rows: the diagonal, and each effect's entry for the one before it."""

    def penalty(self, parameters: Array, effects: Array) -> float:
        diagonal, band = self.precision(parameters)
        return float(effects @ (diagonal * effects + 2 * band * previous(effects)))


def previous(values: Array) -> Array:
    """Each observation's predecessor. What wraps round meets the start of a series, which is tied to nothing."""
    return np.roll(values, 1, axis=-1)


class Parameters(NamedTuple):
    """Each block's φ, and the variance of the observations' own effects."""

    blocks: tuple[Array, ...]
    own: float = 0.0


class Nesting(NamedTuple):
    """The blocks, by their numbers, as the solvers take them."""

    banded: int | None
    tiers: list[int]  # blocks with levels, from the finest outward; the series and each tier lie within the next
    crossed: list[int]  # the other indexed blocks
    dense: list[int]

    @classmethod
    def of(cls, blocks: dict[int, Block], *, exact: bool = True) -> "Nesting":
        """There may be one banded block and one tied block at most, and then each series lies within a tied level.

        Unless `exact`, correlated levels may pass for a tier.
        """
        banded = next((at for at, block in blocks.items() if isinstance(block, Banded)), None)
        inner = next((block.series for block in blocks.values() if isinstance(block, Banded)), None)
        indexed = {at: block for at, block in blocks.items() if isinstance(block, ByLevel)}
        tiers = []
        tied = [at for at, block in indexed.items() if isinstance(block, Tied)]
        eligible = [at for at in indexed if all(lies_within(indexed[at].codes, indexed[last].codes) for last in tied)]
        for at in sorted(eligible, key=lambda at: (at in tied, -indexed[at].codes.max())):
            if exact and isinstance(indexed[at], Correlated):
                continue
            if inner is None or lies_within(inner, indexed[at].codes):
                tiers.append(at)
                inner = indexed[at].codes
        dense = [at for at, block in blocks.items() if isinstance(block, Dense)]
        return cls(banded, tiers, [at for at in indexed if at not in tiers], dense)


class Piece(NamedTuple):
    """A run of observations that shares no series, and no level of a tier, with the others."""

    rows: slice
    blocks: tuple[Block, ...]  # of use only for their designs; a tier's levels are numbered afresh
    effects: dict[int, Index]  # where the effects of its series and tiers are among the model's

    @classmethod
    def of(cls, blocks: Sequence[Block], nesting: Nesting, rows: slice) -> Self:
        designs, effects = list(blocks), dict[int, Index]()
        for at, block in enumerate(blocks):
            if at == nesting.banded:
                effects[at] = rows
            elif at in nesting.tiers:
                assert isinstance(block, ByLevel)
                levels, codes = renumbered(block.codes[rows])
                designs[at] = replace(block.take(rows), codes=codes)
                width = designs[at].size // len(levels)
                effects[at] = np.add.outer(levels * width, np.arange(width)).ravel()
            else:
                designs[at] = block.take(rows)
                vars(designs[at])["size"] = block.size  # though these rows may lack the last levels
        return cls(rows, tuple(designs), effects)


@dataclass(frozen=True, eq=False)
class MixedModel:
    """The blocks. With `own`, each observation also has an independent effect of its own, beside its noise."""

    blocks: tuple[Block, ...]
    own: bool = False

    @cached_property
    def nesting(self) -> Nesting:
        return Nesting.of(dict(enumerate(self.blocks)))

    @cached_property
    def pieces(self) -> list[Piece]:
        """Many series are cut wherever all the levels of the tiers so far have ended, and dense columns anywhere."""
        tiers = [block.codes for at in self.nesting.tiers if isinstance(block := self.blocks[at], ByLevel)]
        series = next((block.series for block in self.blocks if isinstance(block, Banded)), np.zeros(0, dtype=np.intp))
        dense = [block.columns for block in self.blocks if isinstance(block, Dense)]
        if dense and len(dense) == len(self.blocks):
            series = np.arange(len(dense[0]))
        count = len(series) // _PIECE
        if count < 2 or self.is_tied or not all(np.bincount(codes).all() for codes in tiers):
            return [Piece(slice(None), self.blocks, {})]
        outer, places = [series, *tiers][-1], np.arange(1, len(series) + 1)
        cuts = places[np.maximum.accumulate(outer_levels(outer, places)[outer]) == places]
        ends = np.unique(cuts[cuts.searchsorted(np.linspace(0, len(series), count + 1)[1:])]).tolist()
        return [Piece.of(self.blocks, self.nesting, slice(*each)) for each in pairwise([0, *ends])]

    def with_priors(self, blocks: Sequence[Block]) -> "MixedModel":
        """The model with these blocks, which have the same designs as its own, and so the same nesting and pieces."""
        model = replace(self, blocks=tuple(blocks))
        vars(model)["nesting"] = self.nesting
        if len(self.pieces) > 1:
            vars(model)["pieces"] = self.pieces
        return model

    @property
    def fixed_size(self) -> int:
        """How many coefficients have no variance to learn."""
        return sum(block.size for block in self.blocks if isinstance(block, Fixed))

    @property
    def correlated(self) -> dict[int, Correlated]:
        return {at: block for at, block in enumerate(self.blocks) if isinstance(block, Correlated)}

    @property
    def is_tied(self) -> bool:
        return any(isinstance(block, Tied) for block in self.blocks)

    @property
    def least_batch(self) -> int:
        """How many vectors to solve for at once, however long. A pass over tied levels costs as much as several."""
        return 12 if self.is_tied else 1

    @property
    def crossed_size(self) -> int:
        """How many levels cannot be eliminated along a tree."""
        return sum(self.blocks[at].size for at in self.nesting.crossed)

    def flatten(self, parameters: Parameters) -> Array:
        """All the parameters that the model has, in one vector, with the own variance last."""
        own = [parameters.own] if self.own else []
        return np.concatenate([*parameters.blocks, own])

    def unflatten(self, vector: Array, like: Parameters) -> Parameters:
        """The inverse of `flatten`."""
        ends = np.cumsum([len(each) for each in like.blocks], dtype=np.intp)
        return Parameters(tuple(np.split(vector, ends)[:-1]), float(vector[-1]) if self.own else 0.0)


@dataclass(frozen=True)
class Observations:
    """y, with noise of variance σ²/weight. A weight of 0 asks for a prediction."""

    y: Array
    weights: Array
    df: float | None = None  # of `squares`, when σ² is to be estimated; None when σ² is 1
    squares: float = 0.0  # the sum of squares within the observations
    own_scale: Array | float = 1.0  # what multiplies the variance of each one's own effect


class Effects(NamedTuple):
    """Values of the blocks' effects, by the blocks' numbers, and the sum of those for each observation."""

    blocks: dict[int, Array]
    fitted: Array


class PosteriorVariances(NamedTuple):
    """The posterior variances of `Effects`. Each allows for the uncertainty in all the others."""

    blocks: dict[int, BlockVariance]
    fitted: Array
    covariances: dict[int, Array]  # of the coefficients of each dense block


class Directions(NamedTuple):
    """The posterior covariance of the effects, as independent moves of one standard deviation each.

    A `shared` direction is one random number. A `local` one stands for many, one for each level of a tier, which move
    effects that no observation has in common. Each has a row for each direction, and names only the blocks it moves.
    """

    shared: dict[int, Array]
    local: list[dict[int, Array]]


def only_kept(moves: dict[int, Array], kept: Sequence[Rows]) -> dict[int, Array]:
    """The moves of the `kept` effects of each block."""
    return {at: each[:, kept[at]] for at, each in moves.items()}


class Solver(ABC):
    """Henderson's mixed-model equations, at given weights and parameters."""

    @abstractmethod
    def solve(self, values: Array, *, pulled: bool = False) -> Effects:
        """The effects for each row of `values`. If `pulled`, the fixed blocks' `pull` counts too."""

    @abstractmethod
    def products(self, values: Array) -> Array:
        """vᵀPv′ for each pair of rows, where P is the precision of y once all the effects are integrated out."""

    @abstractmethod
    def variances(self) -> PosteriorVariances:
        """The posterior variances, which do not depend on the values."""

    @abstractmethod
    def directions(self, kept: Sequence[Rows]) -> Directions:
        """The posterior covariance of each block's `kept` effects. A banded block may keep one of each series."""


# From the model; the weights, which allow for the own effects; and the parameters.
SolverType = Callable[[MixedModel, Array, Parameters], Solver]
