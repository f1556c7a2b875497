"""The methods with one conjugate prior, which differ in how they choose its spread.

`eb` takes the most likely spread, `hb` averages over its posterior, and `min-sure` takes the least estimated risk.
"""

from dataclasses import replace

import numpy as np
from scipy.special import ndtri

from ebshrink.likelihoods.sample import Sample
from ebshrink.methods.result import MethodResult
from ebshrink.notes import Note
from ebshrink.numerics.blocks import in_blocks
from ebshrink.numerics.search import peak
from ebshrink.numerics.types import Array
from ebshrink.priors.conjugate import (
    CLOSE,
    FLAT_SD,
    FLAT_VARIANCE,
    TargetRegression,
    at_spread,
    most_likely,
    nodes,
    with_estimated_noise,
)
from ebshrink.priors.mixture import Nodes, Part, Prior, pooled_coefficients
from ebshrink.settings import Settings


def fit(sample: Sample, settings: Settings) -> MethodResult:
    """Parametric empirical Bayes (Morris 1983): a normal prior by REML, a beta or gamma by maximum likelihood."""
    sample.require_freedom(1, "eb")
    sample = sample.distinct[0]
    return around(most_likely(sample), sample)


def around(best: Nodes, sample: Sample) -> MethodResult:
    """Estimates from one conjugate prior, with intervals that average over its spread."""
    prior = with_estimated_noise(Prior((Part(nodes(sample, care=CLOSE)),), (Part(best),)), sample, FLAT_VARIANCE)
    spread = float(best.spreads[0])
    return MethodResult(
        prior,
        *pooled_coefficients(Part(best)),
        spread=spread,
        noise=float(best.noise[0]),
        notes=() if spread else (Note("groups_alike"),),
    )


def fit_hierarchical(sample: Sample, settings: Settings) -> MethodResult:
    """Hierarchical Bayes (Gelman et al. 2013).

    The reported spread is the posterior median, since with few groups the posterior has no mean.
    """
    power = FLAT_SD if settings.hyperprior == "flat-sd" else FLAT_VARIANCE
    normal = sample.likelihood.gaussian
    sample.require_freedom(int(2 * power) + 1 if normal else 1, "hb")
    posterior = nodes(sample.distinct[0], power)
    prior = with_estimated_noise(Prior((Part(posterior),)), sample, power)
    sure, df = bayes_sure(posterior, sample) if normal else (None, None)
    return MethodResult(
        prior,
        *pooled_coefficients(Part(posterior)),
        spread=_median_spread(posterior),
        noise=float(posterior.weights @ posterior.noise),
        sure=sure,
        df=df,
    )


def _median_spread(posterior: Nodes) -> float:
    """The mass below each node is by the Euler-Maclaurin formula, and is nearly straight in normal scores."""
    weights = posterior.weights
    below = np.cumsum(weights) - weights / 2 - np.gradient(weights) / 12
    return float(np.exp(np.interp(0, ndtri(np.clip(below, 1e-3, 1 - 1e-3)), np.log(posterior.spreads))))


def fit_min_sure(sample: Sample, settings: Settings) -> MethodResult:
    """The normal prior whose variance minimises Stein's unbiased risk estimate (Xie, Kou and Brown 2012).

    The loss is the plain sum of squared errors, and the derivative counts the fitted target.
    """
    sample.require_freedom(1, "min-sure")
    data, regression = sample.normal, TargetRegression(sample)
    narrow, wide = sample.spread_range

    def saving(spreads: Array) -> Array:
        fits, total = regression(spreads), data.variance + spreads[:, None]
        shrinkage, leverage = data.variance / total, sample.centre_variances(fits.covariance) / total
        moves = shrinkage * (data.x - sample.centres(fits.coefficients))
        saved: Array = (2 * data.variance * shrinkage * (1 - leverage) - moves**2).sum(axis=1) / data.variance.mean()
        return saved

    def criterion(positions: Array) -> Array:
        return in_blocks(lambda rows: [saving(narrow * np.expm1(positions[rows]))], len(positions), len(sample))[0]

    best = at_spread(sample, narrow * np.expm1(peak(criterion, np.log1p(wide / narrow), step=0.7)))
    return around(replace(best, noise=np.ones(1)), sample)


def bayes_sure(nodes: Nodes, sample: Sample) -> tuple[float, float]:
    """Stein's (1981) unbiased risk estimate on the z scale, ‖z − δ‖² + 2·df − d, and df = Σ ∂δᵢ/∂xᵢ.

    Each node's estimate is linear in x, with a slope that counts the fitted target. The nodes' weights move with x
    too, which adds the covariance between the estimate and the derivative of the log weight.
    """

    def terms(rows: slice) -> list[Array]:
        block = sample[rows]
        data = block.normal
        means, _, shrinkage, _ = data.update(*nodes.place(block)[1:])
        estimate = nodes.weights @ means
        slopes = 1 - shrinkage + shrinkage**2 * block.centre_variances(nodes.covariance) / data.variance
        slopes += (means - estimate) * (means - data.x) / (nodes.noise[:, None] * data.variance)
        return [data.z(estimate) ** 2, nodes.weights @ slopes]

    misfit, df = map(np.sum, in_blocks(terms, len(sample), len(nodes.weights)))
    return float(misfit + 2 * df - sample.groups), float(df)
