"""Groups so far out that a target or a spread should be fitted without them."""

from dataclasses import replace

import numpy as np

from ebshrink.likelihoods.sample import Sample
from ebshrink.numerics.ordering import median, weighted_quantile
from ebshrink.numerics.types import Array

_SD_PER_MAD = 1.4826
_FAR = 6.0  # standard deviations; a normal prior puts one group in 500 million further out
_FADES_FROM, _FADES_OVER = 0.8, 0.25  # as shares of that distance
_FURTHER_WHEN_SKEWED = 2.5
_NEGLIGIBLE = 1e-12
_FEWEST_LEFT = 3


def bulk_weights(sample: Sample) -> Array:
    """1 for most groups, fading to 0 for those far beyond both their own noise and the spread of the rest."""
    linked, p, frequency = sample.linked, sample.parameters, sample.frequency
    weights, far = np.ones(len(sample)), _FAR * (1 + 4 / sample.groups)  # few groups say little of their spread
    far *= 1 + (_FURTHER_WHEN_SKEWED - 1) * (1 - sample.likelihood.symmetry)
    noise = linked.variance
    if sample.likelihood.weighted_by_average:
        noise = np.maximum(noise, sample.likelihood.raw_se() ** 2)
    for _ in range(3 if p > 1 else 1):  # outliers drag a regression, so it is refitted without them
        gaps = linked.x - sample.base
        if p > 1:
            roots = np.sqrt(frequency * weights / (linked.variance + median(linked.variance)))
            gaps = gaps - sample.columns @ np.linalg.lstsq(sample.columns * roots[:, None], gaps * roots)[0]
        if p:
            gaps = gaps - _median(gaps, frequency)
        spread = (_SD_PER_MAD * _median(np.abs(gaps), frequency)) ** 2 - _median(linked.variance, frequency)
        beyond = np.abs(gaps) / np.sqrt(noise + max(spread, 0)) / far - _FADES_FROM
        if beyond.max() <= 0:
            break
        found = _faded(beyond, frequency, room=sample.freedom - _FEWEST_LEFT)
        if p > 1 and np.linalg.matrix_rank(sample.columns[found > 0.5]) < p:
            break
        weights = found
    return weights


def weighted(sample: Sample, weights: Array) -> Sample:
    """The sample with each group counted by its weight."""
    if (weights == 1).all():
        return sample
    return replace(sample, frequency=sample.frequency * weights)[weights > _NEGLIGIBLE]


def _faded(beyond: Array, frequency: Array, room: float) -> Array:
    """The farthest groups go first, for as long as enough are left to fit."""
    order = np.flatnonzero(beyond > 0)
    order = order[np.argsort(-beyond[order])]
    weights = np.ones(len(beyond))
    weights[order] = np.exp(-(np.minimum(beyond[order] / _FADES_OVER, 10) ** 2))
    excess = np.cumsum(frequency[order] * (1 - weights[order])) - max(room, 0)
    weights[order] = np.minimum(weights[order] + np.maximum(excess, 0) / frequency[order], 1)
    return weights


def _median(values: Array, frequency: Array) -> float:
    return median(values) if (frequency == 1).all() else weighted_quantile(values, 0.5, frequency)
