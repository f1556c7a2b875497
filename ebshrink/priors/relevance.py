"""How far to shrink each of many sets of coefficients, when most may do nothing.

Each set's prior variance is 0 or comes from a slab, whose root is half-Cauchy. The share that are not 0, and the
slab's scale, are common to a family of sets, and are averaged over. So the more sets do nothing, the more evidence each
one needs (Scott and Berger 2010), and where many do a little, each is shrunk only as by a ridge.
"""

from typing import NamedTuple

import numpy as np

from ebshrink.numerics.interpolation import ramp
from ebshrink.numerics.mixture_weights import normalise
from ebshrink.numerics.types import TINY, Array, Rows

_RATIOS = np.exp(np.arange(-12.0, 13.0))  # what a set explains, over what the model leaves
_MEDIANS = np.array([0.003, 0.03, 0.3, 3.0])  # of the slab
_SLABS = np.sqrt(_RATIOS) / (1 + _RATIOS / _MEDIANS[:, None]) * (_MEDIANS[:, None] / 30 < _RATIOS)
_SLABS /= _SLABS.sum(axis=1, keepdims=True)
_SHARES = np.array([0.002, 0.015, 0.06, 0.2, 0.5, 0.95])  # of the sets that do something
UNRELATED_ODDS = 0.2  # for a set that comes after one that does nothing, as a bend does after its line
_SWEEPS = 12
_FAINT = 1e-7  # a prior variance times its information; it stands in for 0 where a variance must be inverted
_FEW_GROUPS = (4, 60)  # over which a set that comes after another gains its full odds
_FEW_LINES = 8.0  # in a family of one, the odds that all do something are so much higher


class SlabPrior(NamedTuple):
    """Weights on each of the `_SHARES`, and on each of the slab's `_MEDIANS`."""

    shares: tuple[float, ...]
    medians: tuple[float, ...]

    def among(self, count: int) -> "SlabPrior":
        """One or two covariates were named for a reason, where dozens may just have been at hand."""
        return self._replace(shares=(*self.shares[:-1], self.shares[-1] * (1 + _FEW_LINES / count**2)))


# A user who names a covariate expects something of its slope, and less of its bend or of a pair.
LIKELY = SlabPrior((0.05, 0.1, 0.28, 0.07, 0.03, 0.47), (0.01, 0.03, 0.2, 0.76))
POSSIBLE = SlabPrior((0.3, 0.2, 0.15, 0.15, 0.1, 0.1), (0.1, 0.4, 0.4, 0.1))
UNLIKELY = SlabPrior((0.5, 0.2, 0.15, 0.1, 0.04, 0.01), (0.1, 0.4, 0.4, 0.1))


class Relevance(NamedTuple):
    """What is learned of each set."""

    variance: Array  # of the normal prior that shrinks as much as the posterior does
    chance: Array  # that it does anything
    squared_cv: Array  # of the share of its effects that is kept


def relevance(
    scores: Array, information: Array, sets: Rows, unit: float, hyperprior: SlabPrior, odds: Array | float = 1.0
) -> Relevance:
    """The log-likelihood has these `scores` and this `information` at 0, along independent axes of the `sets`.

    With the variance `unit`, a set would explain as much as is left. `odds` multiply each one's prior odds.
    """
    variances, firsts = unit * np.append(0, _RATIOS), np.flatnonzero(np.diff(sets, prepend=-1))
    gains = np.outer(variances, information)
    log_evidence = np.add.reduceat(variances[:, None] * scores**2 / (1 + gains) - np.log1p(gains), firsts, axis=1) / 2
    evidence = normalise(log_evidence)[0]  # variances × sets

    chances = (np.ones(len(firsts)) * odds * (_SHARES / (1 - _SHARES))[:, None])[:, None]  # shares × 1 × sets
    chances /= 1 + chances
    marginals = (1 - chances) * evidence[0] + chances * (_SLABS @ evidence[1:])  # shares × medians × sets
    log_posterior = np.log(np.outer(*hyperprior)) + np.log(marginals).sum(axis=2)
    shares = normalise(log_posterior.ravel())[0].reshape(*log_posterior.shape, 1) / marginals
    posterior = evidence * np.vstack([(shares * (1 - chances)).sum(axis=(0, 1)), _SLABS.T @ (shares * chances).sum(0)])

    # The axes that the data show best count most in how far a set is shrunk.
    typical = np.add.reduceat(information**2, firsts) / np.maximum(np.add.reduceat(information, firsts), TINY)
    shrinkage = 1 / (1 + np.outer(variances, typical))
    weights = posterior * shrinkage
    kept = variances @ weights
    squared_cv = np.maximum(variances**2 @ (weights * shrinkage) / np.maximum(kept, 1e-150) ** 2 - 1, 0)
    return Relevance(kept / weights.sum(axis=0), 1 - posterior[0], squared_cv)


class ColumnSet(NamedTuple):
    """Adjacent columns that share a prior variance."""

    size: int
    family: int  # the sets of one family share their hyperprior
    hyperprior: SlabPrior
    start: float  # what it is first taken to explain, over what the model leaves
    after: int = -1  # a set that makes this one likelier
    inherited: float = 0.0  # the multiple of that set's variance that is added to this one's
    strength: float = 1.0  # what multiplies its variance


class ColumnEvidence(NamedTuple):
    """All that data y say of some columns Z, where P is their precision under the rest of the model."""

    scores: Array  # ZᵀPy
    information: Array  # ZᵀPZ
    squares: float  # yᵀPy
    df: int
    noise_share: float  # of the variance that P implies


class ColumnPriors(NamedTuple):
    """For each column, its set's `Relevance`, and what is known of its coefficient."""

    variance: Array
    chance: Array
    square: Array  # its expected one
    selection_variance: Array  # what its normal prior leaves out of its variance, as far as no other column makes up


def learn_relevance(evidence: ColumnEvidence, sets: list[ColumnSet], unit: float) -> ColumnPriors:
    """Every set is judged with the others integrated out. The sweeps are fixed in number, to keep it continuous."""
    sizes, families, after = np.transpose([(each.size, each.family, each.after) for each in sets])
    start, inherited, strengths = np.transpose([(each.start, each.inherited, each.strength) for each in sets])
    owner, firsts = np.repeat(np.arange(len(sets)), sizes), np.cumsum(sizes) - sizes
    floors = _FAINT / np.maximum(np.maximum.reduceat(np.diagonal(evidence.information), firsts), _FAINT / unit)
    variances, chances, scale = np.maximum(unit * start * strengths, floors), np.ones(len(sets)), 1.0
    for sweep in range(_SWEEPS + 1):
        sd = np.sqrt(variances[owner])
        covariance = np.linalg.inv(evidence.information * np.outer(sd, sd) / scale + np.eye(len(sd)))  # in prior sds
        means = covariance @ (evidence.scores * sd) / scale
        if sweep == _SWEEPS:
            break
        scores, information = _without_priors(means, covariance, firsts, sizes) / [sd, sd**2]
        odds = np.where(after < 0, 1, (UNRELATED_ODDS + chances[after]) * ramp(evidence.df, *_FEW_GROUPS))
        learned, squared_cv = np.empty((2, len(sets)))
        for family in np.unique(families):
            chosen, own = families == family, families[owner] == family
            hyperprior = sets[chosen.argmax()].hyperprior
            found = relevance(scores[own], information[own], owner[own], unit, hyperprior, odds[chosen])
            learned[chosen], chances[chosen], squared_cv[chosen] = found
        # Sets that explain the same data would take turns, so each goes only part of the way.
        wanted = np.maximum((learned + inherited * learned[after]) * strengths, floors)
        variances = variances ** (1 / 3) * wanted ** (2 / 3)
        # The variances in P may still hold what these columns are now seen to explain.
        left = evidence.squares - means @ (evidence.scores * sd) - scale * means @ means
        df = evidence.df - len(sd) + np.trace(covariance)
        scale = float(np.clip((left + 2 * scale) / (df + 2), max(evidence.noise_share, 1e-6), 1))
    alone = np.maximum(np.add.reduceat(np.diagonal(evidence.information), firsts) / scale, TINY)
    squared_cv *= (learned * strengths / wanted) ** 2 * np.minimum(np.add.reduceat(information, firsts) / alone, 1)
    squares = (sd * means) ** 2
    return ColumnPriors(sd**2, chances[owner], squares + sd**2 * np.diagonal(covariance), squared_cv[owner] * squares)


def _without_priors(means: Array, covariance: Array, firsts: Rows, sizes: Rows) -> Array:
    """Each set's scores and information along independent axes, from the posterior under standard normal priors."""
    found = np.empty((2, len(means)))
    for size in np.unique(sizes):
        own = firsts[sizes == size, None] + np.arange(size)
        left, axes = np.linalg.eigh(covariance[own[:, :, None], own[:, None]])
        left = np.maximum(left, 1e-14)
        found[:, own] = np.einsum("si,sij->sj", means[own], axes) / left, np.maximum(1 / left - 1, 0)
    return found
