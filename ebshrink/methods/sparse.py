"""A spike at the target with a scale mixture around it (Stephens 2017), by maximum likelihood."""

from ebshrink.likelihoods.sample import Sample
from ebshrink.methods.result import MethodResult
from ebshrink.priors.binning import bin_groups
from ebshrink.priors.conjugate import CLOSE, FLAT_SD, nodes
from ebshrink.priors.flexible import heavy_tailed
from ebshrink.priors.grids import NO_WEIGHT, recentre, safety_net, scale_grid, weigh
from ebshrink.priors.outliers import bulk_weights, weighted
from ebshrink.priors.prior import Part, Prior, pooled_coefficients
from ebshrink.settings import Settings


def fit(sample: Sample, settings: Settings) -> MethodResult:
    """The fitted weights are too sure of themselves for intervals, which come from a smoothed version."""
    sample.require_freedom(2, "sparse")
    base = nodes(weighted(sample, bulk_weights(sample)).distinct[0], FLAT_SD, care=CLOSE).base_component()
    binned, _ = bin_groups(sample, sample.centres(base.coefficients[0]))
    smooth, _ = heavy_tailed(base, binned)
    grid = scale_grid(smooth, binned, ratio=2**0.25, spike=True)
    best = weigh(recentre(grid, binned, 0.0), binned, 0.0).pruned(NO_WEIGHT / sample.groups)
    prior = Prior((Part(smooth),), (Part(best),), df=sample.student_df).with_part(safety_net(best, binned))
    return MethodResult(prior, *pooled_coefficients(Part(best)))
