"""A variance may grow toward one end of a covariate, or both: that of the groups' own parts, or that of their rows.

Its logarithm is then linear in the covariates' normal scores, or in the sizes of those (Harvey 1976). A score test
gives each covariate a weight, and one slope is fitted along their weighted sum, so that two alike share one fan.
"""

from dataclasses import replace

import numpy as np
from scipy.special import expit, logit, ndtr

from ebshrink.numerics.log_variance import LogVarianceScores, SpreadSlope, learn_slope
from ebshrink.numerics.ordering import quantile
from ebshrink.numerics.types import TINY, Array
from ebshrink.terms.base import Attributes
from ebshrink.terms.regression import Fan

_SCORES = np.arange(-2.0, 3.0)  # of a covariate's knots
_ROUNDING = 1e-6  # of their range
_PRIOR = SpreadSlope(0.0, 0.7)  # of the log variance, for an sd of the scores
_TOWARD_ONE_END, _TOWARD_BOTH = 0.25, 0.1  # prior chances, which the covariates share (Scott and Berger 2010)
_SLIGHT_CHANCE = 0.2  # taken off each one's, so that most tables have no fan at all
_NEGLIGIBLE = 0.1  # taken off the sd of the log variance, for the same reason


def find_fans(groups: Attributes, scores_at: LogVarianceScores, counted: Array, trust: float = 1.0) -> tuple[Fan, ...]:
    """Those that the groups call for, each of which is `counted` so many times.

    Fans toward both ends come second. The precise groups may all lie at one end, where either kind would fit them.
    """
    assert groups.covariates is not None
    lines = [_normal_scores(column, values) for column, values in enumerate(groups.covariates.T)]
    trusted = trust * np.array(groups.trust[len(groups.keys) :] or 1)
    first = _fitted(groups, lines, scores_at, counted, _TOWARD_ONE_END, trusted)
    so_far = sum(fan.at(groups) for fan in first)
    bends = [replace(line, logs=np.abs(line.logs) - np.abs(line.logs).mean()) for line in lines]
    return *first, *_fitted(groups, bends, lambda logs: scores_at(so_far + logs), counted, _TOWARD_BOTH, trusted)


def _normal_scores(column: int, values: Array) -> Fan:
    """Knots that coincide, as those of a flag do, share their scores."""
    knots = np.array(quantile(values[~np.isnan(values)], *ndtr(_SCORES)))
    is_new = np.diff(knots, prepend=-np.inf) > _ROUNDING * np.ptp(knots)
    place = np.cumsum(is_new) - 1
    return Fan(column, knots[is_new], np.bincount(place, _SCORES) / np.bincount(place))


def _fitted(
    groups: Attributes, shapes: list[Fan], scores_at: LogVarianceScores, counted: Array, chance: float, trust: Array
) -> list[Fan]:
    """Multiples of any of these `shapes`, whose product has a mean of 1."""
    scores = scores_at(np.zeros(len(groups)))[0]
    slopes, evidence = np.array([_score_test(shape.at(groups), scores, counted) for shape in shapes]).T
    chances = trust * np.interp(expit(evidence + logit(chance / len(shapes))), (_SLIGHT_CHANCE, 1), (0, 1))
    if not (found := [(shape, weight) for shape, weight in zip(shapes, chances * slopes, strict=True) if weight]):
        return []
    direction = np.sum([weight * shape.at(groups) for shape, weight in found], axis=0)
    position = (direction - direction.mean()) / direction.std()
    slope = chances.max() * learn_slope(scores_at, position, counted, _PRIOR).slope
    if not (size := max(slope - _NEGLIGIBLE, 0) / direction.std()):
        return []
    level = np.log(np.mean(np.exp(size * direction))) / sum(weight**2 for _, weight in found)
    return [replace(shape, logs=weight * (size * shape.logs - weight * level)) for shape, weight in found]


def _score_test(position: Array, scores: Array, counted: Array) -> tuple[float, float]:
    """A step in the slope, and the log Bayes factor for there being one, by the normal approximation.

    The variance is that of the groups' own `scores`, so a few far groups cannot pass for a fan (Koenker 1981).
    """
    squares = counted * scores**2
    gaps = position - squares @ position / (squares.sum() + TINY)
    score, precision = float((counted * scores) @ gaps), float(squares @ gaps**2) + _PRIOR.sd**-2
    return score / precision, (score**2 / precision - np.log(precision * _PRIOR.sd**2)) / 2
