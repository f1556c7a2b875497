"""The methods whose prior is a maximum-likelihood mixture on a grid: of locations (`npmle`) or of scales (`sparse`)."""

from dataclasses import replace

import numpy as np

from ebshrink.likelihoods.sample import Sample
from ebshrink.methods.result import MethodResult
from ebshrink.priors.conjugate import CLOSE, FLAT_SD, at_spread, nodes
from ebshrink.priors.flexible import (
    NO_WEIGHT,
    bin_groups,
    heavy_tailed,
    location_grid,
    overlapping_sds,
    recentre,
    scale_grid,
    smooth,
    weigh,
    widened,
)
from ebshrink.priors.mixture import Mixture, Part, Prior, pooled_coefficients
from ebshrink.priors.outliers import outlier_component, robust_weights, weighted
from ebshrink.settings import Settings

_STEPS_PER_SE = 5.0
_MOST_POINTS = 200


def fit(sample: Sample, settings: Settings) -> MethodResult:
    """The nonparametric maximum-likelihood prior (Kiefer and Wolfowitz 1956), on a fine lattice.

    A few point masses would give intervals of no width, so those come from a smoothed version.
    """
    sample.require_freedom(1, "npmle")
    middle = at_spread(_middle_half(sample), 0.0)
    base = Mixture(middle.weights, middle.spreads, middle.coefficients, middle.covariance)
    binned, bin_widths = bin_groups(sample, base.coefficients[0])
    grid, spacings = location_grid(base, binned, bin_widths, _STEPS_PER_SE, _MOST_POINTS)
    sds = overlapping_sds(spacings, np.sqrt(binned.linked.variance))
    best = _about_its_mean(weigh(widened(grid, binned, sds), binned, 0.0).pruned(NO_WEIGHT / sample.groups), sample)
    prior = Prior((Part(smooth(base, binned, bin_widths)),), (Part(best),), df=sample.student_df)
    prior = prior.with_part(outlier_component(best, binned))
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


def fit_sparse(sample: Sample, settings: Settings) -> MethodResult:
    """A spike at the target with a scale mixture around it (Stephens 2017).

    The maximum-likelihood weights would give intervals that are too short, so those come from a smoothed version.
    """
    sample.require_freedom(2, "sparse")
    base = nodes(weighted(sample, robust_weights(sample)).distinct[0], FLAT_SD, care=CLOSE).base_component()
    binned, _ = bin_groups(sample, sample.centres(base.coefficients[0]))
    smooth, _ = heavy_tailed(base, binned)
    grid = scale_grid(smooth, binned, ratio=2**0.25, spike=True)
    best = weigh(recentre(grid, binned, 0.0), binned, 0.0).pruned(NO_WEIGHT / sample.groups)
    prior = Prior((Part(smooth),), (Part(best),), df=sample.student_df).with_part(outlier_component(best, binned))
    return MethodResult(prior, *pooled_coefficients(Part(best)))
