"""The default: a blend of priors of several shapes, about a target that may vary with group size."""

from dataclasses import replace

from ebshrink.likelihoods.sample import Sample
from ebshrink.methods.auto import shapes, shares
from ebshrink.methods.auto.benchmarking import benchmark_shift
from ebshrink.methods.auto.design import Design, SizeRange
from ebshrink.methods.auto.net import WaryNet
from ebshrink.methods.auto.rule import AutoPrior
from ebshrink.methods.auto.size_trend import trending_nodes
from ebshrink.methods.result import MethodResult
from ebshrink.notes import Note
from ebshrink.numerics.ramp import ramp
from ebshrink.priors.binning import bin_groups
from ebshrink.priors.conjugate import FLAT_VARIANCE, ROUGH, nodes, with_estimated_noise
from ebshrink.priors.grids import safety_net
from ebshrink.priors.mixture import CountNet, Nodes
from ebshrink.priors.outliers import bulk_weights, weighted
from ebshrink.priors.prior import Part, pooled_coefficients
from ebshrink.settings import Settings

FREEDOM_FOR_TREND = (5, 15)
_LOG_SIZE_RANGE_FOR_TREND = (0.05, 0.5)


def fit(sample: Sample, settings: Settings) -> MethodResult:
    """Fit each shape, and weight it by how well it predicts groups that it has not seen."""
    sample.require_freedom(3, "auto")
    follows_size = settings.target is None and (sample.parameters or sample.base_variance is not None)
    sizes, strength = SizeRange.over(sample.size) if follows_size else None, 0.0
    if sizes:
        strength = ramp(sample.freedom, *FREEDOM_FOR_TREND) * ramp(
            sizes.highest - sizes.lowest, *_LOG_SIZE_RANGE_FOR_TREND
        )
    prior, named_shares = _blended_prior(sample, sizes if strength else None, strength)
    coefficients, covariance = pooled_coefficients(*prior.best, terms=sample.parameters)
    coefficients[:1] += prior.benchmark_shift
    notes = (Note("benchmarked"),) if prior.benchmark_shift else ()
    return MethodResult(prior, coefficients, covariance, shapes=named_shares, size_trend=bool(strength), notes=notes)


def _blended_prior(sample: Sample, sizes: SizeRange | None, strength: float) -> tuple[AutoPrior, dict[str, float]]:
    bulk = bulk_weights(sample)
    core = weighted(sample, bulk).distinct[0]
    plain = nodes(core, care=ROUGH)
    start = plain.base_component()
    binned, blur = bin_groups(sample, sample.centres(start.coefficients[0]))
    design = Design.over(binned, sizes)
    bulk, extended = bulk if binned is sample else bulk_weights(binned), design.extend(binned)

    bell = level = shapes.conjugate(plain, extended, bulk)
    if sizes:
        # Bins average the covariates away, so with any of those the trend is fitted to the groups themselves.
        trend_sample = weighted(extended, bulk) if sample.parameters <= 1 else design.extend(core)
        trending, tilt = trending_nodes(trend_sample, start.spreads[0], strength)
        bell = shapes.conjugate(trending, extended, bulk, tilt)
    assert isinstance(bell.best, Nodes)
    flexible = shapes.flexible_shapes(bell.best.base_component(), extended, blur, bulk)
    widening = shapes.widening_shapes(replace(extended, columns=binned.columns), bulk)
    blend = shares.by_evidence([bell, *flexible, *widening], binned)
    named_shares = {shape.name: sum(share for each, share in blend if each.name == shape.name) for shape, _ in blend}
    if sizes:
        blend = shares.with_exceptions(blend, level, extended, strength)

    belief = tuple(Part(shape.belief(), share) for shape, share in blend)
    best = tuple(Part(shape.best, share) for shape, share in blend)
    net = safety_net(start, binned).mixture
    prior = AutoPrior(belief, best, design=design if "widening" in named_shares else Design(sizes))
    share = shares.net_share(blend, net, extended)
    net = replace(net, slight=share + shapes.LEAST_SHARE) if isinstance(net, CountNet) else WaryNet.over(net, sample)
    prior = prior.with_part(Part(net, share))
    prior = with_estimated_noise(prior, sample, FLAT_VARIANCE)
    if sample.parameters and sample.likelihood.unbiased:
        prior = replace(prior, benchmark_shift=benchmark_shift(prior, extended))
    return prior, named_shares
