"""Shrinkage that the user sets: one ζ for all, or the Bayes rule for a known prior variance."""

from dataclasses import replace

import numpy as np

from ebshrink.likelihoods.sample import Sample
from ebshrink.methods.result import MethodResult
from ebshrink.methods.sure import bayes_sure
from ebshrink.priors.conjugate import at_spread
from ebshrink.priors.prior import Part, Prior
from ebshrink.priors.proportional import proportional, weighted_target
from ebshrink.settings import Settings


def fit(sample: Sample, settings: Settings) -> MethodResult:
    """t + (1 − ζ)(x − t), with ζ as given or s²/(s² + τ²)."""
    sample.require_freedom(0 if sample.parameters else 1, "linear")
    if settings.tau2:
        return _known_prior(sample, settings.tau2)
    zeta = 1.0 if settings.zeta is None else settings.zeta  # τ² = 0 is ζ = 1, whose intervals allow for being wrong
    target, squares = weighted_target(sample)
    df = sample.groups - zeta * sample.freedom
    rule = proportional(sample, zeta, target, squares)
    sure = zeta**2 * squares + 2 * df - sample.groups
    covariance = rule.covariance / (rule.zeta_mean or 1)
    return MethodResult(rule, rule.coefficients, covariance, spread=settings.tau2, sure=sure, df=df)


def _known_prior(sample: Sample, tau2: float) -> MethodResult:
    component = replace(at_spread(sample, tau2), noise=np.ones(1))
    prior = Prior((Part(component),), df=sample.student_df)
    sure, df = bayes_sure(component, sample)
    fitted = component.coefficients[0], component.covariance[0]
    return MethodResult(prior, *fitted, spread=tau2, sure=sure, df=df)
