"""The mixture weights that maximise a likelihood, by a primal-dual interior-point method (Koenker and Mizera 2014)."""

import numpy as np

from ebshrink.numerics.search import NotConvergedError
from ebshrink.numerics.types import Array

_GAP = 1e-8  # for each group, in units of log-likelihood
_PRIOR_GAP = 1e-3  # for each pseudo-group, since no prior is meant that exactly
_MOST_STEPS, _EM_STEPS = 500, 12
_LEAST_START = 0.1  # pseudo-groups in all, which keep the start away from the boundary
_LEAST_CENTRING = 0.003
_UNDERFLOW = -500.0  # exp is slower beyond here


def normalise(log_weights: Array) -> tuple[Array, Array]:
    """Weights that sum to 1 along the first axis, and the logarithm of what they summed to."""
    top = log_weights.max(axis=0)
    weights = log_weights - top
    np.exp(np.maximum(weights, _UNDERFLOW, out=weights), out=weights)
    total = weights.sum(axis=0)
    weights /= total
    return weights, top + np.log(total)


def best_weights(densities: Array, frequency: Array, pseudo: Array) -> Array:
    """Maximise Σᵢ frequencyᵢ·log(w · densitiesᵢ) + Σₖ pseudoₖ·log wₖ over the simplex.

    `densities` is components × groups. The objective is concave and its gradient g has w · g = N, the total of
    frequencies and pseudo-counts, so max(g) − N bounds how far it is from its maximum. Only that duality gap stops it.
    """
    total, count = float(frequency.sum() + pseudo.sum()), len(pseudo)
    enough = max(_GAP * total, _PRIOR_GAP * float(pseudo.sum()))
    weights, slack = _start(densities, frequency, np.maximum(pseudo, _LEAST_START / count))
    centring = _LEAST_CENTRING
    for _ in range(_MOST_STEPS):
        fitted = weights.dot(densities)
        gradient = densities.dot(frequency / fitted)
        if (gradient + pseudo / weights).max() * weights.sum() - total < enough:
            return np.asarray(weights / weights.sum())
        barrier = weights * slack
        aim = pseudo + max(centring * np.maximum(barrier - pseudo, 0).sum(), 1e-3 * _GAP * total) / count
        system = _information(densities, frequency, weights, fitted, barrier)
        change = np.linalg.solve(system, weights * (gradient - total) + aim)  # as a share of each weight
        slack_change = aim / barrier - 1 - change
        # The quadratic model of a logarithm holds only while no group loses most of its density.
        step = min(_room(change, 0.995), _room((weights * change).dot(densities) / fitted, 0.7))
        slack_step = _room(slack_change, 0.995)
        weights, slack = weights * (1 + step * change), slack * (1 + slack_step * slack_change)
        centring = max(_LEAST_CENTRING, (1 - min(step, slack_step)) ** 2)
    raise NotConvergedError("the mixture's weights")


def _start(densities: Array, frequency: Array, pseudo: Array) -> tuple[Array, Array]:
    """Weights and their dual slacks after a few steps of EM, which all together cost less than one of Newton's."""
    counts = (densities / densities.sum(axis=0)).dot(frequency) + pseudo
    for _ in range(_EM_STEPS):
        growth = densities.dot(frequency / counts.dot(densities))
        counts = counts * growth + pseudo
    total = counts.sum()
    return counts / total, total * np.maximum(pseudo / counts, 1 - growth)


def influence(densities: Array, frequency: Array, pseudo: Array, weights: Array) -> Array:
    """The share of each group's fitted density that it owes to itself, and so loses when it is held out.

    This is its leverage. For components that do not overlap it is exact: 1 over the component's count.
    """
    fitted = weights @ densities
    shares = weights[:, None] * densities / fitted
    inverse = np.linalg.inv(_information(densities, frequency, weights, fitted, pseudo))
    leverage: Array = np.einsum("kd,kd->d", shares, inverse @ shares)
    return leverage


def _information(densities: Array, frequency: Array, weights: Array, fitted: Array, barrier: Array) -> Array:
    """About the logarithms of the weights."""
    scaled = densities * (np.sqrt(frequency) / fitted)
    information: Array = scaled.dot(scaled.T) * (weights[:, None] * weights)
    information.flat[:: len(weights) + 1] += barrier
    return information


def _room(relative_change: Array, most_lost: float) -> float:
    return most_lost / max(float(-relative_change.min()), most_lost)
