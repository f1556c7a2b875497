"""Each group's own variance, shrunk toward a fitted expected one (Smyth 2004).

A group's variance is its expected one times a factor φ. Most groups draw φ from d/χ²_d, for a prior d that is learned.
A few have an outlying variance, with any φ, so that one such group does not loosen the prior of all the others.
`regress` fits the expected variances and d, and `moderate` gives each group's posterior.
"""

from typing import NamedTuple

import numpy as np
from scipy.special import expit, gammaln

from ebshrink.numerics.mixture_weights import normalise
from ebshrink.numerics.ordering import match
from ebshrink.numerics.types import Array, Rows

_OUTLYING_ODDS = 0.02
# An outlying φ is 0.5/χ² on 0.25 degrees of freedom: nearly flat in log φ, but a few tied rows do not prove it tiny.
_OUTLYING_DF, _OUTLYING_SQUARES = 0.25, 0.5

# The prior degrees of freedom that are tried, and their prior chances. The last stands for equal variances.
_PRIOR_DFS = np.append(0.5 * 2.2 ** np.arange(11), 1e6)
_LOG_CHANCES = np.log(np.append(np.full(11, 0.5 / 11), 0.5))
_MOST_GROUPS = 2000
_MOST_DF = 1e4  # a variance that is known to 1% is as good as exact, and a sharper peak would only hinder the search
_MOST_STEPS = 60
_LONGEST_STEP = 2.0
_HOPELESS = 30.0  # units of log evidence
_SURELY_OUTLYING = 100.0  # log odds


class Moderated(NamedTuple):
    """The posterior of each group's φ, as `factor` · df/χ²_df."""

    factor: Array
    df: Array
    outlying: Array  # the chance that the group's variance is outlying


def log_normaliser(df: Array, prior_df: Array | float) -> Array:
    """The part of the log density of a sample variance that does not depend on its size."""
    log_ratio: Array = gammaln((df + prior_df) / 2) - gammaln(prior_df / 2) - df / 2 * np.log(prior_df / 2)
    return log_ratio


def log_kernel(ratio: Array, df: Array, prior_df: Array | float) -> Array:
    """The rest: a sample variance over its expected one is F(df, prior_df).

    The power of the sample variance, which every model shares, is left out so that 0 is an ordinary value.
    """
    return -(df + prior_df) / 2 * np.log1p(df * ratio / prior_df)


def log_outlying(ratio: Array, df: Array) -> Array:
    """The same density for an outlying variance, times the prior odds of one."""
    scale = _OUTLYING_SQUARES / _OUTLYING_DF
    log_density = (
        log_normaliser(df, _OUTLYING_DF) + log_kernel(ratio / scale, df, _OUTLYING_DF) - df / 2 * np.log(scale)
    )
    weighted: Array = log_density + np.log(_OUTLYING_ODDS)
    return weighted


def moderate(ratio: Array, df: Array, prior_df: float) -> Moderated:
    """From each sample variance over its expected one, and its degrees of freedom, which may be 0."""
    outlying = expit(log_outlying(ratio, df) - log_normaliser(df, prior_df) - log_kernel(ratio, df, prior_df))
    usual = (prior_df + df * ratio) / (prior_df + df)
    own = (_OUTLYING_SQUARES + df * ratio) / (_OUTLYING_SQUARES + df)
    posterior_df = 1 / ((1 - outlying) / (prior_df + df) + outlying / (1 + df))
    return Moderated(usual * (own / usual) ** outlying, posterior_df, outlying)


class SampleVariances(NamedTuple):
    """Sample variances, their degrees of freedom, and a rough expected value to judge outlying ones by."""

    observed: Array
    df: Array
    rough: Array


class VarianceModel(NamedTuple):
    """The expected variances are `fixed + exp(parameters) @ basis`, with a normal prior on the parameters."""

    fixed: Array | float
    basis: Array  # parameters × groups
    prior_precision: Array  # about 0


class AveragedFit(NamedTuple):
    """Posterior means under one model, and the evidence for it."""

    parameters: Array
    inverse_df: float  # 1/prior df
    log_evidence: float


class VarianceFits(NamedTuple):
    """One row for each prior df that is tried."""

    parameters: Array
    log_evidence: Array

    def mean(self) -> AveragedFit:
        """The average over the prior df."""
        weights, log_evidence = normalise(self.log_evidence + _LOG_CHANCES)
        return AveragedFit(weights @ self.parameters, float(weights @ (1 / _PRIOR_DFS)), float(log_evidence))


def representative(*keys: Array) -> Rows:
    """Enough groups to learn a few parameters from, spaced evenly in the order of the keys, the first foremost."""
    count = len(keys[0])
    if count <= _MOST_GROUPS:
        return np.arange(count)
    place = match([key.astype(np.float32) for key in keys])[1]  # single precision, so that ties stay ties
    order = np.argsort(place * count + np.arange(count))  # as by `lexsort`, but several times quicker
    return order[((np.arange(_MOST_GROUPS) + 0.5) * count / _MOST_GROUPS).astype(np.intp)]


def regress(variances: SampleVariances, model: VarianceModel, start: Array) -> VarianceFits:
    """The posterior mode at each prior df by Gauss–Newton with step halving, and the evidence by Laplace's method."""
    variances = variances._replace(df=1 / (1 / variances.df + 1 / _MOST_DF))
    observed, df, rough = variances
    outlying = log_outlying(observed / rough, df) - df / 2 * np.log(rough)
    distinct, place = np.unique(df, return_inverse=True)
    normalisers = log_normaliser(distinct, _PRIOR_DFS[:, None])[:, place]
    parameters = start + np.zeros((len(_PRIOR_DFS), 1))
    steps, best = np.zeros_like(parameters), np.full(len(_PRIOR_DFS), -np.inf)
    log_evidence, rows = best.copy(), np.arange(len(_PRIOR_DFS))
    for _ in range(_MOST_STEPS):
        trial = parameters[rows] + steps[rows]
        log_posterior, gradient, information = _expand(
            variances, model, trial, _PRIOR_DFS[rows, None], normalisers[rows], outlying
        )
        newton = np.linalg.solve(information, gradient[..., None])[..., 0]
        gain, better = (newton * gradient).sum(axis=1), log_posterior >= best[rows]
        newton /= np.maximum(np.abs(newton).max(axis=1, keepdims=True, initial=0) / _LONGEST_STEP, 1)
        moved = rows[better]
        parameters[moved], best[moved] = trial[better], log_posterior[better]
        log_evidence[moved] = best[moved] - np.linalg.slogdet(information[better])[1] / 2
        steps[rows] = np.where(better[:, None], newton, steps[rows] / 2)
        rows = rows[(gain > 1e-7) & (best[rows] + _MOST_STEPS * gain > best.max() - _HOPELESS)]
        if not rows.size:
            break
    return VarianceFits(parameters, log_evidence + np.linalg.slogdet(model.prior_precision)[1] / 2)


def _expand(
    variances: SampleVariances,
    model: VarianceModel,
    parameters: Array,
    prior_df: Array,
    normalisers: Array,
    outlying: Array,
) -> tuple[Array, Array, Array]:
    """The log posterior, its gradient, and a positive approximation to its negative Hessian."""
    observed, df, _ = variances
    sizes, half = np.exp(parameters), df / 2
    expected = model.fixed + sizes @ model.basis
    ratio = observed / expected
    growth = 1 + ratio * (df / prior_df)  # `log_kernel`, with the parts that its slopes share
    usual = normalisers - (half + prior_df / 2) * np.log(growth) - half * np.log(expected)
    odds = 1 + np.exp(np.minimum(outlying - usual, _SURELY_OUTLYING))
    log_density = np.maximum(usual + np.log(odds), outlying)
    weight = half / (odds * growth * expected)
    curvature = weight * (ratio * (1 + df / prior_df) / growth + 1) / (2 * expected)
    pull = parameters @ model.prior_precision
    log_posterior = log_density.sum(axis=1) - (pull * parameters).sum(axis=1) / 2
    gradient = sizes * ((weight * (ratio - 1)) @ model.basis.T) - pull
    information = (model.basis * curvature[:, None]) @ model.basis.T
    return log_posterior, gradient, sizes[..., None] * information * sizes[:, None] + model.prior_precision
