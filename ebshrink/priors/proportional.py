"""Rules that need no prior: every group moves the same share of the way to its target, or not at all."""

from dataclasses import dataclass

import numpy as np

from ebshrink.likelihoods.sample import Sample
from ebshrink.numerics.types import Array
from ebshrink.numerics.zeta import zeta_moments
from ebshrink.priors.conjugate import at_spread
from ebshrink.priors.mixture import Mixture
from ebshrink.priors.rule import Components, Point, Rule


@dataclass(frozen=True)
class Proportional(Rule):
    """t + (1 − ζ)(x − t), with sd² = s²(1 − (1 − h)E) + (V + (ζ − E)²)(x − t)².

    E and V are the posterior mean and variance of the ζ that would have been best, and h is the target's leverage
    (after Morris 1983).
    """

    zeta: float
    zeta_mean: float
    zeta_variance: float
    between: float  # the variance of true values about the target, for a group with no data
    coefficients: Array
    covariance: Array
    df: float | None

    def apply(self, sample: Sample) -> tuple[Point, Components]:
        data = sample.normal
        target, target_variance = (
            sample.centres(self.coefficients) + np.zeros(len(sample)),
            sample.centre_variances(self.covariance),
        )
        gap = np.where(data.informative, data.x - target, 0)
        error_in_zeta = self.zeta_variance + (self.zeta - self.zeta_mean) ** 2
        variance = data.variance * (1 - self.zeta_mean) + target_variance * self.zeta_mean + error_in_zeta * gap**2
        variance = np.where(data.informative, variance, self.between + target_variance)
        estimate = target + (1 - self.zeta) * gap
        shrinkage = np.where(data.informative, self.zeta, 1.0)
        return Point(target, shrinkage, estimate, np.nan * estimate), _single(estimate, variance)


@dataclass(frozen=True)
class Unshrunk(Rule):
    """The raw estimates, with t intervals or, for counts, Jeffreys intervals. The target is only for comparison."""

    coefficients: Array  # none when there were too few groups to fit the target to
    df: float | None

    def apply(self, sample: Sample) -> tuple[Point, Components]:
        data = sample.likelihood
        estimate, mean, variance = data.unshrunk()
        none = np.zeros(len(sample))
        target = sample.centres(self.coefficients) if len(self.coefficients) == sample.parameters else none + np.nan
        return Point(data.mean_at(target) + none, none, estimate, none + np.nan), _single(mean, variance)


def _single(mean: Array, variance: Array) -> Components:
    return Components(np.ones((1, len(mean))), mean[None], variance[None])


def weighted_target(sample: Sample) -> tuple[Mixture, float]:
    """The precision-weighted least-squares target, and S, the sum of squared z about it."""
    target = at_spread(sample, 0.0)
    z = sample.normal.z(sample.centres(target.coefficients[0]))
    return target, float(z @ z)


def proportional(sample: Sample, zeta: float, target: Mixture, squares: float) -> Proportional:
    """The rule for one ζ. With m < 3 the best ζ has no posterior, and the intervals assume that it is 0."""
    mean, variance = map(float, zeta_moments(sample.freedom, squares, sample.df)) if sample.freedom >= 3 else (0.0, 0.0)
    typical = 1 / np.mean(1 / sample.normal.variance)
    between = typical * (1 / mean - 1 if mean else 1 + squares)
    return Proportional(zeta, mean, variance, between, target.coefficients[0], target.covariance[0], sample.student_df)
