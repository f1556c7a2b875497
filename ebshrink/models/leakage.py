"""Covariates that were measured on the same trials as the result, as revenue a visit is beside a conversion rate.

Such a covariate predicts a group's luck along with its true value, so shrinking toward it would leave the luck in the
estimate. The sign of it is that the results lie nearer their targets than their noise allows. If they lie too near
their mean as well, the standard errors are merely too large. Where the data cannot tell, the covariate stays, and
`dispersion.missing_noise` widens the intervals.
"""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
from scipy.special import expit, logit

from ebshrink.likelihoods.base import Likelihood
from ebshrink.likelihoods.counts import Counted
from ebshrink.models.covariates import numbers_of
from ebshrink.models.dispersion import weights_of_squares
from ebshrink.models.shared_effects import SharedEffects
from ebshrink.numerics.interpolation import ramp
from ebshrink.numerics.mixture_weights import normalise
from ebshrink.numerics.ordering import median
from ebshrink.numerics.types import TINY, Array
from ebshrink.terms.levels import LabelledTerm, spread_scale

_SHARES = np.arange(40) / 40  # of the noise variance that may be missing; the first is none
_REAL_VARIANCES = np.append(0, np.geomspace(1e-3, 1.5, 40))  # as multiples of the mean square
# An even prior on those. One that favours the small ones would count against any missing noise.
_EVEN = np.log(np.gradient(_REAL_VARIANCES))[:, None]
_BIN = 0.3  # of log noise variance
_LEAK_ODDS = 0.05 / len(_SHARES)  # of each share, against noise that is as stated
# The prior odds of noise that is overstated, against a leak. Rows overstate it whenever the groups share their days,
# items or raters. But binomial or Poisson noise is seldom too large, and then not by much.
_ODDS_IN_ROWS, _ODDS_IN_COUNTS = 2.0, 0.2 * (1 - _SHARES[1:]) ** 2
_BEYOND_ROWS = (1.2, 1.4)  # a missing share over the share that rows add to counts' noise, which is itself uncertain
_LIKELY = (0.4, 0.85)  # chances of a leak, over which the covariates that are to blame fade out
_TO_BLAME = (-4.0, -1.0)  # log odds against the likeliest covariate
_NO_HELP = (0.6, 0.9)  # the error with a covariate over that without it, where a slight leak is a price worth paying


def trust_in_covariates(shared: SharedEffects) -> Array:
    """How much to keep of each key's effects and then each number's: 1, or down to 0 for a covariate that leaks."""
    sites, groups = shared.fit.sites, shared.groups
    data, trust = sites.likelihood, np.ones(len(groups.keys) + len(groups.covariate_strengths))
    if groups.covariates is None and not any(term.kind == "factor" for term in shared.terms):
        return trust
    shared = replace(shared, fit=replace(shared.fit, fit=shared.fit.unweighed or shared.fit.fit))
    targets, unsure = (each[sites.seen] for each in shared.fit.left_out())
    scales = spread_scale(shared.terms, groups)  # or noisy groups that are alike would seem to lack noise
    scale = 1.0 if scales is None else scales[sites.seen]
    about_targets = _scatter(data, targets, unsure, scale)
    of_shares, leak = normalise(about_targets.evidence[1:] + np.log(_LEAK_ODDS))
    if leak < logit(_LIKELY[0]):
        return trust
    about_mean = _scatter(data, np.full(len(targets), data.pooled_centre(np.ones(len(targets)))), 0.0, 1.0, _EVEN)
    from_rows = median(np.atleast_1d(data.extra_share)) if isinstance(data, Counted) else 1.0
    odds = np.interp(_SHARES[1:], np.multiply(from_rows, _BEYOND_ROWS), (_ODDS_IN_ROWS, 0)) + _ODDS_IN_COUNTS
    overstated = normalise((about_targets.evidence + about_mean.evidence)[1:] + np.log(_LEAK_ODDS * odds))[1]
    strength = ramp(float(expit(leak - np.logaddexp(overstated, 0))), *_LIKELY)

    # Without the covariate that is to blame, none of the noise is missing.
    effects = _effects(shared)
    without = [_scatter(data, targets - each, unsure, scale) for each in effects.values()]
    still_missing = np.array([of_shares @ each.evidence[1:] for each in without])
    errors = of_shares @ about_targets.errors[1:] / np.array([each.errors[0] for each in without])
    for at, blame, error in zip(effects, still_missing.min() - still_missing, errors, strict=True):
        trust[at] = 1 - strength * ramp(blame, *_TO_BLAME) * ramp(error, *_NO_HELP)
    return trust


def _effects(shared: SharedEffects) -> dict[int, Array]:
    """What each covariate's terms add to the targets of the groups with data, under its place in the `trust`."""
    solution, groups = shared.fit.solution, shared.groups
    first, means = len(groups.keys), solution.means.blocks
    lines = range(len(groups.covariate_strengths))
    effects = {first + at: groups.numbers[:, 1 + at] * means[0][1 + at] for at in lines}
    for at, term in enumerate(shared.terms):
        keys = term.keys if isinstance(term, LabelledTerm) and term.kind in ("factor", "interaction") else ()
        for place in (*keys, *(first + number for number in numbers_of(term))):
            effects[place] = effects.get(place, 0) + solution.model.blocks[at].expand(means[at])
    weights = solution.weights / solution.weights.sum()
    return {place: (each - each @ weights)[groups.has_data] for place, each in effects.items()}


class _Scatter(NamedTuple):
    """What the results' gaps from some centres say, were each of the `_SHARES` of their noise in those centres."""

    evidence: Array  # the log Bayes factor against none
    errors: Array  # a typical group's squared error, once it is shrunk toward its centre


def _scatter(
    data: Likelihood, centres: Array, unsure: Array | float, scale: Array | float, log_prior: Array | float = 0.0
) -> _Scatter:
    """The centres have the variance `unsure`, and the `log_prior` is that of the `_REAL_VARIANCES`.

    A gap's variance is also what is left of its noise, and its `scale` times a real one that is the same for all. The
    normal likelihood is tempered by the gaps' kurtosis. Groups are pooled in bins of their noise, each shared between
    its two nearest, so that the result is continuous.
    """
    results, noise = data.linked_at(centres)
    weights = weights_of_squares(data, noise)
    squares = (results - centres) ** 2
    place = np.log(noise / noise.min()) / _BIN
    below, upper = place.astype(np.intp), place % 1
    bins, parts = np.append(below, below + 1), np.append(weights * (1 - upper), weights * upper)
    counts = np.bincount(bins, parts) + TINY
    of_groups = np.broadcast_arrays(squares, noise, noise + unsure, scale)
    seen, noises, known, scales = (np.bincount(bins, parts * np.tile(x, 2)) / counts for x in of_groups)
    real = _REAL_VARIANCES * (weights @ squares / weights.sum())
    variances = np.maximum(real[:, None, None] * scales + known - _SHARES[:, None] * noises, TINY)
    surface = -(np.log(variances) + seen / variances) @ counts / 2
    best = variances[np.unravel_index(surface.argmax(), surface.shape)]
    surplus = squares / np.interp(place, np.arange(len(best)), best) - 1
    chances, log_evidence = normalise(log_prior + surface / max(weights @ surplus**2 / weights.sum() / 2, 1))
    prior, typical = real @ chances + np.mean(unsure), median(noise)
    left = (1 - _SHARES) * typical
    return _Scatter(log_evidence - log_evidence[0], _SHARES * typical + prior * left / (prior + left) + TINY)
