"""Hierarchical Bayes: the conjugate prior, averaged over the posterior of its spread (Gelman et al. 2013)."""

import numpy as np
from scipy.special import ndtri

from ebshrink.likelihoods.sample import Sample
from ebshrink.methods.result import MethodResult
from ebshrink.methods.sure import bayes_sure
from ebshrink.priors.conjugate import FLAT_SD, FLAT_VARIANCE, nodes, with_estimated_noise
from ebshrink.priors.mixture import Nodes
from ebshrink.priors.prior import Part, Prior, pooled_coefficients
from ebshrink.settings import Settings


def fit(sample: Sample, settings: Settings) -> MethodResult:
    """The reported spread is the posterior median, since with few groups the posterior has no mean."""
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
