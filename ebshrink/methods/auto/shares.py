"""Each shape's share of the blend, by how well it predicts groups that it has not seen."""

import numpy as np

from ebshrink.likelihoods.sample import Sample
from ebshrink.methods.auto.shapes import LEAST_SHARE, Shape
from ebshrink.numerics.mixture_weights import best_weights, normalise
from ebshrink.numerics.types import Array
from ebshrink.priors.grids import NO_WEIGHT
from ebshrink.priors.mixture import Mixture

Shares = list[tuple[Shape, float]]

_UNTEMPERED_GROUPS = 16
HEAD_START, SMALL_SAMPLE_HEAD_START = 1.5, 40.0
_PSEUDO_GROUPS = np.array([6.0, 3.0])  # that follow the trend, and that ignore it


def by_evidence(shapes: list[Shape], sample: Sample) -> Shares:
    """Pseudo-Bayesian model averaging (Geisser and Eddy 1979), with a head start for the first, the conjugate prior.

    The noise in a total score grows like √d, so the scores are tempered by that. The head start is larger when groups
    are few, since a small sample often looks lumpy by chance. What an implausible shape loses goes to the first.
    """
    scores = np.array([shape.held_out @ sample.frequency for shape in shapes])
    scores *= min(1, np.sqrt(_UNTEMPERED_GROUPS / sample.groups))
    scores[0] += HEAD_START + SMALL_SAMPLE_HEAD_START / sample.groups
    names = [shape.name for shape in shapes]
    shares = normalise(scores - np.log([names.count(name) for name in names]))[0]
    shares[1:] *= [shape.plausibility for shape in shapes[1:]]
    shares[0] = 1 - shares[1:].sum()
    return _without_slight(shapes, shares)


def with_exceptions(blend: Shares, plain: Shape, sample: Sample, strength: float) -> Shares:
    """Let a share of the groups ignore the trend, as a newcomer is small without being like other small groups.

    The share is found by stacking (Yao, Vehtari, Simpson and Gelman 2018), from a few pseudo-groups.
    """
    densities = normalise(np.array([_held_out(blend), plain.held_out]))[0]
    ignore = strength * best_weights(densities, sample.frequency, _PSEUDO_GROUPS)[1]
    shares = np.array([*(share * (1 - ignore) for _, share in blend), ignore])
    return _without_slight([*(shape for shape, _ in blend), plain], shares)


def net_share(blend: Shares, net: Mixture, sample: Sample) -> float:
    """The share of the groups that the safety net explains better, by stacking, less the one that wants it most.

    A lone group then cannot vouch for itself, while a handful of real outliers vouch for each other.
    """
    densities = normalise(np.array([_held_out(blend), net.weighed(sample, net.place(sample)).log_density]))[0]
    weights = best_weights(densities, sample.frequency, np.array([1.0, NO_WEIGHT]))
    chances = weights[1] * densities[1] / (weights @ densities)
    others = max(float(chances @ sample.frequency - chances.max()), 0)
    return (NO_WEIGHT + sample.likelihood.normality * others) / sample.groups


def _held_out(blend: Shares) -> Array:
    return normalise(np.array([np.log(share) + shape.held_out for shape, share in blend]))[1]


def _without_slight(shapes: list[Shape], shares: Array) -> Shares:
    kept = np.maximum(shares - LEAST_SHARE, 0)
    return [(shape, float(share / kept.sum())) for shape, share in zip(shapes, kept, strict=True) if share]
