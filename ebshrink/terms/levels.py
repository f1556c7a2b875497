"""An effect for each level of some labels, all from one normal prior: parents, margins, factors, raters, clusters."""

from abc import abstractmethod
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Self

import numpy as np

from ebshrink.latent.blocks import Indexed
from ebshrink.latent.prediction import NewRows
from ebshrink.numerics.codes import combined, first_rows, outer_levels, renumbered, sum_by
from ebshrink.numerics.types import Array, Mask, Rows
from ebshrink.terms.base import Attributes, Key, Term, check
from ebshrink.terms.regression import Fan, Regression

# Their levels may differ in spread or in noise.
SCALED_KINDS = ("parent", "factor", "column", "period", "lasting", "ramp")


@dataclass(frozen=True)
class LabelledTerm(Term):
    """A term whose kept effects are found again by their labels."""

    keys: tuple[int, ...]
    labels: tuple[tuple[str, ...], ...] = ()  # for each key, those of the kept effects
    variance: float = 0.0  # of an effect that has not been seen

    def __post_init__(self) -> None:
        check(self.keys and min(self.keys) >= 0 and self.variance >= 0, "a term is out of range")
        check(len(self.labels) in (0, len(self.keys)), "a term's labels do not match its keys")

    def fits(self, effects: int) -> bool:
        return len(self._places) == effects and all(len(each) == effects for each in self.labels)

    def _labelled_by(self, rows: Attributes) -> Sequence[Key]:
        return [rows.keys[at] for at in self.keys]

    def _keeping(self, rows: Attributes, chosen: Rows, variance: float) -> Self:
        """The term with the labels of these rows, one for each kept effect."""
        labels = tuple(tuple(key.texts[key.codes[chosen]].tolist()) for key in self._labelled_by(rows))
        return replace(self, labels=labels, variance=float(variance))

    def _find(self, rows: Attributes) -> tuple[Rows, Mask]:
        """Each row's place among the kept effects, and whether it has one."""
        keys = self._labelled_by(rows)
        codes = combined(*(key.codes for key in keys))
        first = first_rows(codes)
        distinct = zip(*(key.texts[key.codes[first]] for key in keys), strict=True)
        places = np.array([self._places.get(each, -1) for each in distinct], dtype=np.intp)[codes]
        return np.maximum(places, 0), places >= 0

    @cached_property
    def _places(self) -> dict[tuple[str, ...], int]:
        return {each: place for place, each in enumerate(zip(*self.labels, strict=True))}


@dataclass(frozen=True)
class ScaledTerm(LabelledTerm):
    """A term that sorts the rows into levels, whose groups may be more varied in one than in another."""

    # Of the variance of each level's groups' own parts. There are none where the levels are alike in that.
    scales: Array = field(default_factory=lambda: np.zeros(0), kw_only=True)
    trust: float = field(default=1.0, kw_only=True, metadata={"stored": False})  # from 0 to 1, in any such difference

    @abstractmethod
    def codes(self, rows: Attributes) -> tuple[Rows, Mask]:
        """Each row's level, and whether that has a name."""

    def scale_at(self, rows: Attributes) -> Array:
        """Each row's scale."""
        return self.scales[self.codes(rows)[0]]


@dataclass(frozen=True)
class Levels(ScaledTerm):
    """Q is the identity over the variance. A level that has not been seen gets the prior."""

    ceiling: float = field(default=np.inf, metadata={"stored": False})  # on the variance

    def fits(self, effects: int) -> bool:
        return super().fits(effects) and len(self.scales) in (0, effects) and bool((self.scales > 0).all())

    def block(self, rows: Attributes) -> Indexed:
        return Indexed(self.codes(rows)[0], ceiling=self.ceiling, strength=rows.key_strength(self.keys))

    def design(self, rows: Attributes) -> NewRows:
        places, known = self._find(rows)
        return NewRows(Indexed(places, known.astype(np.float64)), np.where(known, 0.0, self.variance))

    def learned(self, rows: Attributes, parameters: Array, means: Array) -> tuple[Self, Rows]:
        codes, named = self.codes(rows)
        kept = renumbered(codes[named & rows.has_data])[0]
        term = self._keeping(rows, first_rows(codes)[kept], parameters[0])
        return replace(term, scales=self.scales[kept]) if self.scales.size else term, kept

    def scale_at(self, rows: Attributes) -> Array:
        """An unseen level's is 1. A term that is not yet `learned` takes its fitted rows."""
        if not self.labels:
            return super().scale_at(rows)
        places, known = self._find(rows)
        return np.where(known, self.scales[places], 1.0)

    def listed(self, rows: Attributes) -> tuple[Rows, Rows]:
        """The levels that have a name, in the order in which to list them, and a row of each."""
        codes, named = self.codes(rows)
        first = np.sort(first_rows(codes)[outer_levels(codes, named * 1) > 0])
        return codes[first], first

    def codes(self, rows: Attributes) -> tuple[Rows, Mask]:
        if self.kind in ("parent", "factor"):
            return codes_with_missing_apart(rows, self.keys)
        return rows.codes(self.keys), np.ones(len(rows), dtype=bool)


def coarsest_first(codes: Rows, sizes: Array) -> tuple[int, float]:
    """A key to sort terms by. Of two with as many levels, the first is that whose rows' `sizes` differ the more."""
    levels = renumbered(codes)[1]
    counts = np.bincount(levels)
    return len(counts), -float(np.sum(sum_by(levels, sizes) ** 2 / counts))


def spread_scale(terms: Iterable[Term | Fan], rows: Attributes) -> Array | None:
    """The product of the terms' scales and fans at these rows, if any has them."""
    parts = [part for term in terms for part in (term.fans if isinstance(term, Regression) else [term])]
    scales = [part.scale_at(rows) for part in parts if isinstance(part, ScaledTerm) and part.scales.size]
    scales += [np.exp(part.at(rows)) for part in parts if isinstance(part, Fan)]
    return np.prod(scales, axis=0) if scales else None


def codes_with_missing_apart(rows: Attributes, keys: tuple[int, ...]) -> tuple[Rows, Mask]:
    """Groups that lack a parent or a factor's level are not taken to share one: each gets a nameless one to itself."""
    codes, last = rows.codes(keys), keys[-1]
    missing = rows.keys[last].missing
    if not missing.any():
        return codes, ~missing
    if last + 1 < rows.parents:
        inner = codes_with_missing_apart(rows, (*keys, last + 1))[0]
    else:
        inner = rows.codes(rows.group) if rows.own else np.arange(len(rows))
    return renumbered(np.where(missing, codes.max() + 1 + inner, codes))[1], ~missing
