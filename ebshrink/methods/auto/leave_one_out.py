"""The density that a prior gives each group when fitted to the others: leave-one-out, without refitting.

`fitted` is the weight that each group had in the fit.
"""

import numpy as np

from ebshrink.likelihoods.base import Expansion
from ebshrink.likelihoods.sample import Sample
from ebshrink.numerics.mixture_weights import normalise
from ebshrink.numerics.types import Array
from ebshrink.priors.mixture import Mixture, Nodes

_LONGEST_STEP = 5.0  # in the likelihood's `link_unit`; one Newton step says nothing about a longer move


def under_nodes(nodes: Nodes, sample: Sample, fitted: Array) -> Array:
    """Log densities. Taking a group out of the nodes' weights gives a harmonic mean (Gelfand and Dey 1994)."""
    data, (_, centres, spreads) = sample.likelihood, nodes.place(sample)
    centres, variances = _centres_without(nodes, sample, fitted, centres, data.expansion(centres, spreads))
    log_densities = data.log_marginal(centres, spreads + data.spread_at(centres, variances))
    log_weights = np.log(nodes.weights)[:, None] - fitted * log_densities
    return normalise(log_weights + log_densities)[1] - normalise(log_weights)[1]


def owed_to_target(base: Mixture, sample: Sample, fitted: Array) -> Array:
    """The log density that each group gains by pulling the fitted target toward itself."""
    data, (_, centres, spreads) = sample.likelihood, base.place(sample)
    at_target = data.expansion(centres, spreads)
    without = _centres_without(base, sample, fitted, centres, at_target)[0]
    owed: Array = (at_target.value - data.log_marginal(without, spreads))[0]
    return owed


def _centres_without(
    mixture: Mixture, sample: Sample, fitted: Array, centres: Array, at_centres: Expansion
) -> tuple[Array, Array]:
    """Each group's target without it, by one Newton step (exact for normal data), and that target's variance."""
    _, score, curvature = at_centres
    variances = sample.centre_variances(mixture.covariance)
    variances = variances / np.maximum(1 - fitted * variances * np.maximum(curvature, 0), 1e-3)
    reach = _LONGEST_STEP * sample.likelihood.link_unit
    return centres - np.clip(fitted * variances * score, -reach, reach), variances
