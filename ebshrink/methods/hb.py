"""Hierarchical Bayes: the conjugate prior, averaged over the posterior of its spread (Gelman et al. 2013)."""

import numpy as np

from ebshrink.likelihoods.sample import Sample
from ebshrink.methods.result import MethodResult
from ebshrink.methods.sure import bayes_sure
from ebshrink.priors.conjugate import FLAT_SD, FLAT_VARIANCE, nodes, with_estimated_noise
from ebshrink.priors.prior import Part, Prior, pooled_coefficients
from ebshrink.settings import Settings


def fit(sample: Sample, settings: Settings) -> MethodResult:
    """The reported spread is the posterior median, since with few groups the posterior has no mean."""
    power = FLAT_SD if settings.hyperprior == "flat-sd" else FLAT_VARIANCE
    normal = sample.likelihood.gaussian
    sample.require_freedom(int(2 * power) + 1 if normal else 1, "hb")
    posterior = nodes(sample.distinct[0], power)
    prior = with_estimated_noise(Prior((Part(posterior),)), sample, power)
    middle = np.cumsum(posterior.weights) - posterior.weights / 2
    sure, df = bayes_sure(posterior, sample) if normal else (None, None)
    return MethodResult(
        prior,
        *pooled_coefficients(Part(posterior)),
        spread=float(np.exp(np.interp(0.5, middle, np.log(posterior.spreads)))),
        noise=float(posterior.weights @ posterior.noise),
        sure=sure,
        df=df,
    )
