"""What the groups say together: their mean, and how much they differ."""

from typing import NamedTuple

import numpy as np
from scipy.special import chdtrc

from ebshrink.likelihoods.base import Likelihood
from ebshrink.numerics.ordering import median
from ebshrink.numerics.types import Array

_MOST_STEPS = 100


class Heterogeneity(NamedTuple):
    """Cochran's (1954) Q with its p-value, and the share of the variance that is real, I²."""

    q: float
    q_p: float
    i2: float


def heterogeneity(raw: Array, variances: Array, tau2: float) -> Heterogeneity:
    """I² is τ² over τ² plus a typical noise variance (Higgins and Thompson 2002, equation 9)."""
    freedom, least = len(raw) - 1, variances.min()
    weights = least / variances
    q = float(weights @ (raw - np.average(raw, weights=weights)) ** 2 / least)
    others = weights.sum() - weights
    others[weights.argmax()] = np.delete(weights, weights.argmax()).sum()  # which would cancel if one group dominates
    typical = least * freedom * weights.sum() / (weights @ others)
    return Heterogeneity(q, float(chdtrc(freedom, q)), float(tau2 / (tau2 + typical)))


def paule_mandel(values: Array, variances: Array, columns: Array) -> float:
    """The τ² at which Σ residual²/(variance + τ²) equals its degrees of freedom (Paule and Mandel 1982).

    The residuals are those of the regression on `columns` with the weights of that τ². It assumes no shape for the
    prior. The sum's reciprocal is concave, so Newton's method rises to the root from 0.
    """
    tau2, unit, freedom = 0.0, median(variances), max(len(values) - columns.shape[1], 1)
    residuals, variances = values / np.sqrt(unit), variances / unit
    for _ in range(_MOST_STEPS):
        weights = 1 / (variances + tau2)
        weighted = columns.T * weights
        residuals = residuals - columns @ np.linalg.lstsq(weighted @ columns, weighted @ residuals)[0]
        terms = weights * residuals**2
        total = float(terms.sum())
        if total <= freedom * (1 + 1e-10):
            break
        tau2 += (total / freedom - 1) / float((terms / total) @ weights)
    return tau2 * unit


def interval(likelihood: Likelihood, mean: float, variance: float, df: float, level: float) -> tuple[float, float]:
    """The middle of the family's conjugate distribution with these moments, so that it stays in range."""
    distribution, chances = likelihood.distribution(df), np.array([1 - level, 1 + level]) / 2
    lower, upper = distribution.quantile(chances, *distribution.parameters(np.array(mean), np.array(variance)))
    return min(float(lower), mean), max(float(upper), mean)
