"""The level of a period that a model has not seen, as the groups that are scored together show it.

The period's change from the forecast has the prior that the past gave it, with heavy tails. Each group gets the
posterior with its own data left out, so that one scored alone keeps the forecast.
"""

import numpy as np

from ebshrink.latent.tails import USUAL_SHARE, evidence_of_far, kept_shrinkage
from ebshrink.likelihoods.base import Likelihood
from ebshrink.numerics.codes import sum_by
from ebshrink.numerics.types import Array, Rows

_FAR = 3.5  # sds, beyond which a group has less say
_MOST_SQUARE = 4.0  # of z, for each group that shows a far change, so that one wild group cannot
_MOST_STEPS, _TOLERANCE = 100, 1e-7
_LEAST_INFORMATION = 1e-100


def shared_change(data: Likelihood, base: Array, variance: Array, period: Rows, prior: Array) -> tuple[Array, Array]:
    """The mean and variance of the change in each group's period, on the link scale, given the other groups.

    The groups all have data. Each has this `variance` about its `base`, and its period's change has the `prior` one.
    """
    change, least = np.zeros(len(base)), 1 / (variance + data.linked().variance) / 100
    # Huber's (1964) location has one solution. From there, weights that fall faster let go of a far minority.
    for power in (1, 3):
        for _ in range(_MOST_STEPS):
            _, score, information = data.expansion(base + change, data.spread_at(base + change, variance))
            information = np.maximum(information, least)
            weight = (_FAR / np.maximum(np.abs(score) / np.sqrt(information), _FAR)) ** power
            total = sum_by(period, weight * information)[period]
            step = np.clip(sum_by(period, weight * score)[period] / total, -data.link_unit, data.link_unit)
            if np.abs(step * np.sqrt(total)).max() < _TOLERANCE:
                break
            change += step

    def of_others(values: Array) -> Array:
        others: Array = sum_by(period, weight * values)[period] - weight * values
        return others

    known = np.maximum(of_others(information), _LEAST_INFORMATION)
    pull = of_others(score + information * change)
    squares = pull**2 / (known * (1 + prior * known))
    evidence = evidence_of_far(np.minimum(squares, _MOST_SQUARE * of_others(np.ones(len(base)))))
    left = (prior + (1 - kept_shrinkage(squares, evidence, USUAL_SHARE)) / known) / (1 + prior * known)
    return pull * left, left
