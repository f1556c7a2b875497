"""A part of the priors that version 1 stored for rows with wild values. No method fits it, but those files hold it."""

from dataclasses import dataclass

import numpy as np

from ebshrink.likelihoods.groups import Groups, TextbookNoise
from ebshrink.likelihoods.normal import Measurements, Normal
from ebshrink.likelihoods.sample import Sample
from ebshrink.numerics.types import Array
from ebshrink.priors.mixture import Mixture, Placed, Weighed


@dataclass(frozen=True)
class _WithOwnVariance(Normal):
    own_variance: Array  # as a multiple of the pooled one; NaN for a group that has none


class GuardingNoise(TextbookNoise):
    """The pooled noise, with what a `GuardedNet` judges each group by."""

    def likelihood(self, groups: Groups) -> Normal:
        assert isinstance(groups, Measurements)
        pooled, df = groups.likelihood(self.sigma), np.where(groups.squares_df > 0, groups.squares_df, np.nan)
        return _WithOwnVariance(pooled.x, pooled.variance, groups.squares / df / (groups.sigma or self.sigma or 1) ** 2)


@dataclass(frozen=True)
class GuardedNet(Mixture):
    """A safety net that takes only a group whose own rows put it `nearest` standard errors from the target."""

    nearest: float = 0.0

    def weighed(self, sample: Sample, placed: Placed, log_densities: Array) -> Weighed:
        data, plain = sample.likelihood, super().weighed(sample, placed, log_densities)
        own_variance = data.own_variance if isinstance(data, _WithOwnVariance) else np.nan
        far = data.z(placed.target[0]) ** 2 > self.nearest**2 * np.maximum(own_variance, 1)
        return plain._replace(log_score=np.where(far, plain.log_score, -np.inf))
