"""The normal prior whose variance minimises Stein's unbiased risk estimate (Xie, Kou and Brown 2012)."""

from dataclasses import replace

import numpy as np

from ebshrink.likelihoods.sample import Sample
from ebshrink.methods.eb import around
from ebshrink.methods.result import MethodResult
from ebshrink.numerics.blocks import in_blocks
from ebshrink.numerics.search import peak
from ebshrink.numerics.types import Array
from ebshrink.priors.conjugate import at_spread
from ebshrink.priors.profile import Profile
from ebshrink.settings import Settings


def fit(sample: Sample, settings: Settings) -> MethodResult:
    """The loss is the plain sum of squared errors, and the derivative counts the fitted target."""
    sample.require_freedom(1, "min-sure")
    data, profile = sample.normal, Profile(sample)
    narrow, wide = sample.spread_range

    def saving(spreads: Array) -> Array:
        fits, total = profile(spreads), data.variance + spreads[:, None]
        shrinkage, leverage = data.variance / total, sample.centre_variances(fits.covariance) / total
        moves = shrinkage * (data.x - sample.centres(fits.coefficients))
        saved: Array = (2 * data.variance * shrinkage * (1 - leverage) - moves**2).sum(axis=1) / data.variance.mean()
        return saved

    def criterion(positions: Array) -> Array:
        return in_blocks(lambda rows: [saving(narrow * np.expm1(positions[rows]))], len(positions), len(sample))[0]

    best = at_spread(sample, narrow * np.expm1(peak(criterion, np.log1p(wide / narrow), step=0.7)))
    return around(replace(best, noise=np.ones(1)), sample)
