"""The shapes that the prior may have, each with the density that it gives groups that it has not seen."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

from ebshrink.likelihoods.sample import Sample
from ebshrink.methods.auto import leave_one_out
from ebshrink.methods.auto.design import slopes
from ebshrink.methods.auto.size_trend import Tilt, with_doubtful_tilt
from ebshrink.numerics.ramp import ramp
from ebshrink.numerics.types import Array
from ebshrink.priors import flexible
from ebshrink.priors.conjugate import FLAT_SD, ROUGH, nodes, thinned, under_flat_sd
from ebshrink.priors.mixture import Mixture, Nodes
from ebshrink.priors.outliers import weighted

LEAST_SHARE = 0.005  # taken off every share, so that a shape costs nothing once it has faded out
NOISE_POWERS = (0.5, 1.0)
_WIDENING_HANDICAP = 20.0  # over d, off its total score: in a small table one noisy group far out would decide it
_VARIANCE_RATIO_FOR_WIDENING = (1.5, 2.5)


class Shape(NamedTuple):
    """One candidate for the prior."""

    name: str
    best: Mixture  # for estimates
    held_out: Array  # each group's log density
    plausibility: float = 1.0  # from 0 to 1; it scales whatever share the scores give
    warier: Callable[[], Mixture] | None = None

    def belief(self) -> Mixture:
        """For intervals: the same shape, less sure of itself. It is fitted only for a shape that gets a share."""
        return self.warier() if self.warier else self.best


def conjugate(posterior: Nodes, sample: Sample, bulk: Array, tilt: Tilt | None = None) -> Shape:
    """The bell curve. Its estimates take the flat-sd hyperprior, and its intervals the warier flat-variance one."""
    best = thinned(under_flat_sd(posterior, sample), sample)

    def warier() -> Nodes:
        return with_doubtful_tilt(thinned(posterior, sample), tilt) if tilt else thinned(posterior, sample)

    return Shape("conjugate", best, leave_one_out.under_nodes(best, sample, bulk), warier=warier)


def flexible_shapes(base: Mixture, sample: Sample, blur: Array, bulk: Array) -> list[Shape]:
    """A sharp peak with long tails and, unless the target is named, which it would ignore, a free-form shape."""
    owed, trust = leave_one_out.owed_to_target(base, sample, bulk), sample.likelihood.normality
    heavy, densities = flexible.heavy_tailed(base, sample)
    shapes = [Shape("heavy-tailed", heavy, densities - owed, trust)]
    if sample.parameters and trust > LEAST_SHARE:
        sharp, densities = flexible.sharp(heavy, sample, blur)
        smooth = partial(flexible.smooth, heavy, sample, blur)
        shapes.append(Shape("nonparametric", sharp, densities - owed, trust, smooth))
    return shapes


def widening_shapes(sample: Sample, bulk: Array) -> list[Shape]:
    """True values that differ more where the noise is greater, as differences of rates do where the rates are high."""
    variance = sample.likelihood.linked().variance
    plausibility = sample.likelihood.unbiased * sample.likelihood.normality
    plausibility *= ramp(variance.max() / variance.min(), *_VARIANCE_RATIO_FOR_WIDENING)
    shapes = []
    for power in NOISE_POWERS if plausibility > LEAST_SHARE else ():
        base = nodes(weighted(sample, bulk), FLAT_SD, care=ROUGH, spread_slopes=slopes(in_noise=power)).base_component()
        heavy, densities = flexible.heavy_tailed(base, sample)
        held_out = densities - leave_one_out.owed_to_target(base, sample, bulk) - _WIDENING_HANDICAP / sample.groups**2
        shapes.append(Shape("widening", heavy, held_out, plausibility))
    return shapes
