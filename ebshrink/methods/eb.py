"""Empirical Bayes with a conjugate prior: normal by REML, beta or gamma by maximum likelihood."""

from ebshrink.likelihoods.sample import Sample
from ebshrink.methods.result import MethodResult
from ebshrink.notes import Note
from ebshrink.priors.conjugate import CLOSE, FLAT_VARIANCE, most_likely, nodes, with_estimated_noise
from ebshrink.priors.mixture import Nodes
from ebshrink.priors.prior import Part, Prior, pooled_coefficients
from ebshrink.settings import Settings


def fit(sample: Sample, settings: Settings) -> MethodResult:
    """Parametric empirical Bayes (Morris 1983)."""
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
