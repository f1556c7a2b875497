"""The nonparametric maximum-likelihood prior (Kiefer and Wolfowitz 1956), on a fine lattice."""

from dataclasses import replace

import numpy as np

from ebshrink.likelihoods.sample import Sample
from ebshrink.methods.result import MethodResult
from ebshrink.priors.binning import bin_groups
from ebshrink.priors.conjugate import at_spread
from ebshrink.priors.flexible import smooth
from ebshrink.priors.grids import NO_WEIGHT, location_grid, overlapping_sds, safety_net, weigh, widened
from ebshrink.priors.mixture import Mixture
from ebshrink.priors.prior import Part, Prior
from ebshrink.settings import Settings

_STEPS_PER_SE = 5.0
_MOST_POINTS = 200


def fit(sample: Sample, settings: Settings) -> MethodResult:
    """A few point masses would give intervals of no width, so those come from a smoothed version."""
    sample.require_freedom(1, "npmle")
    middle = at_spread(_middle_half(sample), 0.0)
    base = Mixture(middle.weights, middle.spreads, middle.coefficients, middle.covariance)
    binned, blur = bin_groups(sample, base.coefficients[0])
    grid, spacings = location_grid(base, binned, blur, _STEPS_PER_SE, _MOST_POINTS)
    sds = overlapping_sds(spacings, np.sqrt(binned.linked.variance))
    best = _about_its_mean(weigh(widened(grid, binned, sds), binned, 0.0).pruned(NO_WEIGHT / sample.groups), sample)
    prior = Prior((Part(smooth(base, binned, blur)),), (Part(best),), df=sample.student_df)
    prior = prior.with_part(safety_net(best, binned))
    return MethodResult(prior)


def _middle_half(sample: Sample) -> Sample:
    """Its pooled value anchors the lattice, where no outlier can move it."""
    x = sample.linked.x
    return sample[(x >= np.quantile(x, 0.25, method="lower")) & (x <= np.quantile(x, 0.75, method="higher"))]


def _about_its_mean(mixture: Mixture, sample: Sample) -> Mixture:
    """The same prior, with its mean as the target that the table shows."""
    centres = mixture.coefficients[0] + mixture.offsets
    mean = sample.likelihood.centre_at(mixture.weights @ sample.likelihood.mean_at(centres))
    return replace(mixture, coefficients=np.full((1, 1), mean), offsets=centres - mean)
