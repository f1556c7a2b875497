"""Benchmarking: making the estimates add up to the raw total, when they plainly do not (Bell, Datta and Ghosh 2013).

A prior is fitted mostly to the precise groups. If those are not typical, as when a standard error is computed from its
own estimate, every noisy group is pulled toward the wrong value. The raw total is unbiased in any case.
"""

import numpy as np

from ebshrink.likelihoods.sample import Sample
from ebshrink.numerics.quantiles import moments
from ebshrink.numerics.types import Array
from ebshrink.priors.prior import Prior
from ebshrink.priors.rule import Components, Point

_PLAIN_EVIDENCE = 3.0  # standard errors of the total
_MOST_MOVE = 1.0  # of a group's own standard error, so that a correction for noisy groups spares precise ones


def benchmark_shift(prior: Prior, sample: Sample) -> float:
    """The move of the target that closes the gap, fading smoothly to 0 where the gap could be chance."""
    point, components = prior.apply(sample)
    moves = sample.normal.x - point.estimate
    gap, variance = sample.frequency @ moves, sample.frequency @ moves**2
    if gap**2 <= _PLAIN_EVIDENCE**2 * variance:
        return 0.0
    # Where hardly any group relies on the prior, the gap is slight and no move of the target would close it.
    room = max(float(sample.frequency @ _reliance(components, sample)), 1)
    return float(gap * (1 - (_PLAIN_EVIDENCE**2 * variance / gap**2) ** 2) / room)


def benchmarked(point: Point, components: Components, sample: Sample, shift: float) -> tuple[Point, Components]:
    """The posteriors once the target has moved. A group's move is as doubtful as it is large."""
    most = _MOST_MOVE * np.sqrt(sample.normal.variance)
    move = np.clip(shift * _reliance(components, sample), -most, most)
    return (
        point._replace(target=point.target + shift, estimate=point.estimate + move),
        Components(components.weights, components.means + move, components.variances + move**2),
    )


def _reliance(components: Components, sample: Sample) -> Array:
    """How far each estimate follows a move of the prior: 1 − posterior/noise variance (Tweedie; Efron 2011)."""
    _, within, between = moments(*components)
    return np.maximum(1 - (within + between) / sample.normal.variance, 0)
