"""A variance whose logarithm is linear in some position, such as a group's log size."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from ebshrink.numerics.types import Array

_STEEPEST_SLOPE = 3.0
_MOST_STEPS = 30

# Given the logarithm of what multiplies each group's variance, its log density's slope and negative curvature.
LogVarianceScores = Callable[[Array], tuple[Array, Array]]


class SpreadSlope(NamedTuple):
    """The slope of log variance in a standardised position."""

    slope: float
    sd: float
    pivot: float = 0.0  # the position at which the variance is known independently of the slope
    sandwich_sd: float = 0.0  # which allows for tails that are heavier than the model's


def within_limits(slope: float) -> float:
    return float(np.clip(slope, -_STEEPEST_SLOPE, _STEEPEST_SLOPE))


def learn_slope(scores_at: LogVarianceScores, position: Array, frequency: Array, usual: SpreadSlope) -> SpreadSlope:
    """The slope at its posterior mode, under the `usual` one as its prior. The level is fitted with it."""
    basis = np.array([np.ones(len(position)), position])
    weighted = basis * frequency
    estimate = np.array([0, usual.slope])
    precision = np.diag([0.5, usual.sd**-2])  # the first only steadies the steps in the level, whose prior is flat-sd
    for _ in range(_MOST_STEPS):
        scores, curvatures = scores_at(estimate @ basis)
        gradient = weighted @ scores + precision @ [1, usual.slope - estimate[1]]
        outer = (weighted * scores**2) @ basis.T + precision
        observed = (weighted * curvatures) @ basis.T + precision
        # The outer product of the scores (Berndt, Hall, Hall and Hausman 1974) is never negative, but it is far too
        # small for clustered values, where its steps would overshoot without end. So the firmer of the two is used.
        least_outer, least_observed = np.linalg.eigvalsh([outer, observed])[:, 0]
        step = np.linalg.solve(outer if least_outer >= least_observed else observed, gradient)
        estimate = estimate + step / max(np.abs(step).max(), 1)
        if step @ gradient < 0.01:
            break
    bread = np.linalg.lstsq(observed, [0.0, 1.0])[0]
    return SpreadSlope(
        slope=within_limits(estimate[1]),
        sd=float(np.sqrt(np.linalg.inv(outer)[1, 1])),
        pivot=outer[0, 1] / outer[0, 0],
        sandwich_sd=float(np.sqrt(bread @ outer @ bread)),
    )
