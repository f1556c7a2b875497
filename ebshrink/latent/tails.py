"""Heavy tails for the effects of a block: any level, or any step of a series, may be far from the rest.

Each effect's unshrunk estimate is taken to be normal or, with a chance that is learned, Cauchy. The effect then gets
the extra prior variance under which the Gaussian model shrinks it as that mixture would, by Tweedie's formula
(Efron 2011).
"""

from typing import NamedTuple

import numpy as np
from scipy.special import expit, gammaln, logit

from ebshrink.numerics.mixture_weights import normalise
from ebshrink.numerics.types import Array

_CAUCHY_SCALE = 2.0  # in sds of an ordinary estimate
USUAL_SHARE, _PRIOR_EFFECTS = 0.01, 50.0  # the mean and the weight of the beta prior of the share of far effects
_SLIGHT_CHANCE = 0.05  # taken off every chance of being far, so that most effects get no extra variance at all
_LEAST_SQUARE = 4.0  # of z; a smaller one is not worth weighing
_LEAST_LEARNED = 1e-9  # of an effect's prior variance
_UNDER_SKEW = 0.25  # what multiplies z² where the noise is skewed
_SHARE_STEPS = 5
# How much scales may differ, as 1/df of their prior, and the chance of each. The first is as good as not at all.
_DISPERSIONS, _CHANCES = np.array([1e-3, 1 / 16, 1 / 8, 1 / 4, 1 / 2]), np.array([4, 1, 1, 1, 1]) / 8
_SLIGHT_DISPERSION = 0.03  # taken off, so that variances that seem alike are kept equal
_LEAST_MEAN_SQUARE = 0.1  # stands in where a score is lower than that of any χ²


class Widening(NamedTuple):
    """Each effect's extra prior variance, and by about how many sds its change moves the far effects."""

    extra: Array
    moved: float


def evidence_of_far(squares: Array, credence: float = 1.0) -> Array:
    """The log Bayes factor of Cauchy against normal, for estimates with these z². `credence` tempers the normal."""
    evidence: Array = credence * squares / 2 + np.log(np.sqrt(2 / np.pi) * _CAUCHY_SCALE / (_CAUCHY_SCALE**2 + squares))
    return evidence


def kept_shrinkage(squares: Array, evidence: Array, share: float) -> Array:
    """How much each is shrunk when this `share` of effects are far, over how much an ordinary one would be."""
    far = np.maximum(expit(evidence + logit(share)) - _SLIGHT_CHANCE, 0) / (1 - _SLIGHT_CHANCE)
    kept: Array = 1 - far + far * 2 / (_CAUCHY_SCALE**2 + squares)
    return kept


def widening(mean: Array, variance: Array, prior: Array, extra: Array, symmetry: float) -> Widening:
    """The extra variance of each far effect, from their posterior under `prior` variances that include `extra`.

    It goes only half of the way, on a log scale, since two effects that explain the same data would take turns.
    Noise of low `symmetry` is skewed, and can put an estimate far out by itself.
    """
    learned = np.maximum(1 - variance / prior, _LEAST_LEARNED)
    ordinary = prior / learned - extra  # the variance of an unshrunk estimate, were the effect not far
    squares = np.where(learned > _LEAST_LEARNED, (mean / learned) ** 2 / ordinary, 0.0)
    weighed = np.flatnonzero((squares > _LEAST_SQUARE) | (extra > 0))
    credence = symmetry + (1 - symmetry) * _UNDER_SKEW
    evidence, share = evidence_of_far(squares[weighed], credence), USUAL_SHARE
    for _ in range(_SHARE_STEPS):
        share = (expit(evidence + logit(share)).sum() + USUAL_SHARE * _PRIOR_EFFECTS) / (len(mean) + _PRIOR_EFFECTS)
    wanted = kept_shrinkage(squares[weighed], evidence, share)
    before = 1 / (1 + extra[weighed] / ordinary[weighed])
    after = np.zeros(len(mean))
    after[weighed] = ordinary[weighed] * (1 / np.sqrt(wanted * before) - 1)
    moves = (wanted - before) ** 2 * squares[weighed]
    return Widening(after, float(np.sqrt(moves.sum() / (np.count_nonzero(after) + _PRIOR_EFFECTS))))


def moderated_scales(scales: Array, score: Array, df: Array) -> Array:
    """A step toward each of several variances, as multiples of a common one.

    `score` and `df` are twice the score and the information of their logarithms, at the present `scales`. The data are
    read as a χ² that has those. The prior is a scaled inverse χ² (Smyth 2004), whose own df are averaged over.
    """
    squares = scales * np.maximum(df + score, _LEAST_MEAN_SQUARE * df)
    prior = 1 / _DISPERSIONS[:, None]
    evidence = gammaln((prior + df) / 2) - gammaln(prior / 2) - df / 2 * np.log(prior / 2)
    evidence -= (prior + df) / 2 * np.log1p(squares / prior)
    chances = normalise(np.log(_CHANCES) + evidence.sum(axis=1))[0]
    dispersion = max(chances @ _DISPERSIONS - _SLIGHT_DISPERSION, 0)
    moderated: Array = (1 + dispersion * squares) / (1 + dispersion * df)
    return moderated
