"""Which pairs of covariates interact. Every pair is scored on the residuals of a fit without any.

That takes only sums of products, so dozens of covariates are quick. The few pairs that are borne out become terms.
"""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import combinations
from typing import NamedTuple

import numpy as np

from ebshrink.latent.solution import Solution
from ebshrink.numerics.blocks import LONG_BLOCKS, in_blocks
from ebshrink.numerics.codes import sum_by
from ebshrink.numerics.interpolation import ramp
from ebshrink.numerics.types import Array
from ebshrink.priors.relevance import UNLIKELY, UNRELATED_ODDS, relevance
from ebshrink.terms.base import Attributes, Term
from ebshrink.terms.curve import Basis, CovariateShapes
from ebshrink.terms.interactions import LevelSlopes, Surface
from ebshrink.terms.levels import Levels

_FADING = (0.4, 0.9)  # the chances over which a pair fades in
_FEW_PAIRS, _MOST_PAIRS = 20, 24  # among more candidates, no more are expected to be real; and so many are fitted
# A surface multiplies these functions of its two numbers, each a line or one of two bends, which have these sds.
_FIRST, _SECOND = [0, 0, 1, 1, 0, 2], [0, 1, 0, 1, 2, 0]
_SDS = np.array([1.0, 0.6, 0.3])


class Number(NamedTuple):
    """A numeric covariate, and what is known of it alone."""

    shapes: CovariateShapes
    chance: float  # that its line or its bend does anything
    kept_information: float  # the share of that on its line which the other terms leave


class Category(NamedTuple):
    """A factor, and the chance that it does anything alone."""

    term: Levels
    chance: float


class _Pair(NamedTuple):
    """Numbers are counted first, and then the factors."""

    one: int
    other: int
    scores: Array
    information: Array


def find_pairs(
    groups: Attributes, numbers: Sequence[Number], categories: Sequence[Category], solution: Solution, unit: float
) -> list[tuple[Term, float]]:
    """Each with a strength from 0 to 1. With the variance `unit`, a pair would explain as much as is left."""
    if len(numbers) + len(categories) < 2:
        return []
    bases, factors = [each.shapes.smoothest(_SDS) for each in numbers], [each.term for each in categories]
    pairs = list(_scored(groups, bases, [each.kept_information for each in numbers], factors, solution))
    sets = np.repeat(np.arange(len(pairs)), [len(each.scores) for each in pairs])
    scores, information = np.hstack([(each.scores, each.information) for each in pairs])
    alone = np.array([each.chance for each in numbers] + [each.chance for each in categories])
    odds = np.prod(UNRELATED_ODDS + alone[[each[:2] for each in pairs]], axis=1) * min(_FEW_PAIRS / len(pairs), 1)
    variances, chances, _ = relevance(scores, information, sets, unit, UNLIKELY, odds)
    gains = variances * sum_by(sets, scores**2 / (1 + variances[sets] * information))
    least = np.sort(gains)[-_MOST_PAIRS - 1] if len(gains) > _MOST_PAIRS else -np.inf
    found, covariates = [], list[Basis | Levels]([*bases, *factors])
    trusted = [*groups.covariate_strengths.tolist(), *(groups.key_strength(each.keys) for each in factors)]
    for pair, variance, chance, gain in zip(pairs, variances, chances, gains, strict=True):
        if strength := ramp(chance, *_FADING) * ramp(gain - least, 0, 2) * trusted[pair.one] * trusted[pair.other]:
            ceiling = float(variance * strength / (1.02 - strength))
            found.append((_term(groups, covariates[pair.one], covariates[pair.other], ceiling), strength))
    return found


def _scored(
    groups: Attributes, bases: list[Basis], kept: list[float], factors: Sequence[Levels], solution: Solution
) -> Iterator[_Pair]:
    """The other terms are taken to leave a product as much of its information as they leave either line."""
    count, weights = len(bases), solution.weights
    residuals = weights * (solution.data.y - solution.means.fitted)

    def products(rows: slice) -> list[Array]:
        functions = np.zeros((count, len(_SDS), len(weights[rows])))
        for each, basis in zip(functions, bases, strict=True):
            each[: basis.size] = basis.at(basis.values(groups)[rows]).T
        flat = functions.reshape(-1, len(weights[rows]))
        squares = flat**2 * np.sqrt(weights[rows])
        return [(flat * residuals[rows] @ flat.T)[None], (squares @ squares.T)[None]]

    sums = in_blocks(products, len(groups), LONG_BLOCKS)
    scores, information = (each.sum(axis=0).reshape((count, len(_SDS)) * 2) for each in sums)
    for one, other in combinations(range(count), 2):
        place = one, _FIRST, other, _SECOND
        yield _Pair(one, other, scores[place], information[place] * max(kept[one], kept[other]))
    levels = [factor.block(groups).codes for factor in factors]
    for number, basis in enumerate(bases if factors else ()):
        line = basis.only([0]).at(basis.values(groups))[:, 0]
        for at, codes in enumerate(levels, start=count):
            yield _Pair(number, at, sum_by(codes, residuals * line), sum_by(codes, weights * line**2) * kept[number])
    for one, other in combinations(range(len(factors)), 2):
        codes = groups.codes(factors[one].keys + factors[other].keys)
        yield _Pair(count + one, count + other, sum_by(codes, residuals), sum_by(codes, weights))


def _term(groups: Attributes, one: Basis | Levels, other: Basis | Levels, ceiling: float) -> Term:
    """The variance of a pair's levels is learned with the model's others, under the `ceiling`."""
    if isinstance(one, Levels):
        assert isinstance(other, Levels)
        return Levels(groups.name(one.keys + other.keys), "interaction", one.keys + other.keys, ceiling=ceiling)
    if isinstance(other, Levels):
        return LevelSlopes(other.name, "interaction", other.keys, ceiling=ceiling, line=one.only([0]))
    both = [(i, j) for i, j in zip(_FIRST, _SECOND, strict=True) if i < one.size and j < other.size]
    first, second = one.only([i for i, _ in both]), other.only([j for _, j in both])
    surface = Surface("surface", "interaction", first, second, np.zeros(len(both)))
    known = groups.has_data & ~np.isnan(one.values(groups) + other.values(groups))
    return replace(surface, centres=surface.columns(groups)[known].mean(axis=0))
