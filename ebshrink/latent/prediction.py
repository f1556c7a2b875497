"""What is kept of a posterior, and what that says about new rows.

A new row's value is a sum of effects, whose errors are correlated: a parent's is partly undone by its children's. So
each effect keeps its part in the solver's `Directions`, and a row's variance is the sum of its squared moves.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from ebshrink.latent.blocks import Block
from ebshrink.latent.solution import Solution
from ebshrink.numerics.types import Array, Rows

_CELLS = 1 << 22
_MOST_UNROUNDED, _DIGITS = 20_000, 3


@dataclass(frozen=True)
class KeptEffects:
    """The posterior of some of a block's effects."""

    means: Array
    directions: Rows  # the numbers of those that move them
    moves: Array  # directions × effects

    def __post_init__(self) -> None:
        if self.moves.size != len(self.directions) * len(self.means) or self.means.ndim != 1:
            raise ValueError("a term's effects do not match their variances")
        if len(np.unique(self.directions)) < len(self.directions):
            raise ValueError("a direction is repeated")
        object.__setattr__(self, "moves", self.moves.reshape(len(self.directions), len(self.means)))

    @classmethod
    def exactly(cls, means: Array) -> "KeptEffects":
        """Effects that are taken as known."""
        return cls(means, np.zeros(0, dtype=np.intp), np.zeros(0))

    @classmethod
    def independent(cls, means: Array, variances: Array) -> "KeptEffects":
        """Effects of which no row has more than one."""
        return cls(means, np.zeros(1, dtype=np.intp), np.sqrt(variances))

    @classmethod
    def with_covariance(cls, means: Array, covariance: Array) -> "KeptEffects":
        variances, axes = np.linalg.eigh(covariance)
        return cls(means, np.arange(len(means)), (axes * np.sqrt(np.maximum(variances, 0))).T)

    @property
    def variances(self) -> Array:
        variances: Array = np.sum(self.moves**2, axis=0)
        return variances


def keep_effects(solution: Solution, kept: Sequence[Rows]) -> list[KeptEffects]:
    """The posterior of the `kept` effects of each block."""
    shared, local = solution.directions(kept)
    count, effects = max(map(len, shared.values())), []
    for at, chosen in enumerate(kept):
        own = [number for number, moves in enumerate(local) if at in moves]
        moves = np.vstack([shared[at], *(local[number][at] for number in own)])
        numbers, moving = np.array([*range(count), *(count + each for each in own)], dtype=np.intp), moves.any(axis=1)
        effects.append(KeptEffects(solution.means.blocks[at].take(chosen), numbers[moving], moves[moving]))
    if sum(each.moves.size for each in effects) > _MOST_UNROUNDED:
        return [replace(each, moves=_rounded(each.moves)) for each in effects]
    return effects


def _rounded(moves: Array) -> Array:
    """The moves to a few digits of each effect's largest, so that a large model is stored in a third of the space."""
    scale = 10.0 ** np.clip(_DIGITS - np.floor(np.log10(np.abs(moves).max(axis=0, initial=1e-20))), -20, 20)
    rounded: Array = np.round(moves * scale) / scale + 0.0
    return rounded


class NewRows(NamedTuple):
    """A term at rows that it was not fitted to."""

    design: Block  # on its kept effects
    variance: Array | float = 0.0  # of what is new in each row, such as an unseen level
    widening: Array | float = 0.0  # more variance, of a change that leaves the mean of the values where it is
    shift: Array | float = 0.0  # a known change of the mean


class Prediction(NamedTuple):
    """The sum of some terms at new rows."""

    mean: Array
    variance: Array
    widening: Array


def predict_rows(terms: Iterable[tuple[NewRows, KeptEffects]], rows: int) -> Prediction:
    """The mean and variance of each row's sum of terms."""
    total, moved = Prediction(*np.zeros((3, rows))), []
    for new, effects in terms:
        total.mean[:] += new.shift
        total.variance[:] += new.variance
        total.widening[:] += new.widening
        if effects.means.size:
            total.mean[:] += new.design.expand(effects.means[None])[0]
            moved.append((new.design, effects))
    directions = np.unique(np.concatenate([np.zeros(0, dtype=np.intp), *(effects.directions for _, effects in moved)]))
    step = max(_CELLS // max(rows, 1), 1)
    for start in range(0, len(directions), step):
        batch = directions[start : start + step]
        moves = np.zeros((len(batch), rows))
        for design, effects in moved:
            inside = (effects.directions >= batch[0]) & (effects.directions <= batch[-1])
            moves[np.searchsorted(batch, effects.directions[inside])] += design.expand(effects.moves[inside])
        total.variance[:] += np.einsum("kn,kn->n", moves, moves)
    return total
