"""Standard errors that come with no size, and move with their estimates.

Skewed rows that miss their long tail have a low mean and a low standard error together, so their group looks precise
just when it is wrong. Such standard errors are treated as those of a few rows. But exact ones move with their estimates
too, as where small studies find large effects. So the table must also look like one of skewed means.
"""

from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from ebshrink.likelihoods.base import Likelihood
from ebshrink.likelihoods.groups import EffectiveNoise, Groups, TextbookNoise
from ebshrink.likelihoods.normal import Measurements
from ebshrink.likelihoods.student import Student
from ebshrink.noise.measurements import MeasurementNoise
from ebshrink.notes import Note
from ebshrink.numerics.interpolation import ramp
from ebshrink.numerics.ordering import quantile
from ebshrink.numerics.types import Array

_PLAIN_CORRELATION = (2.5, 4.0)  # as a z
_ASSUMED_DF = 10.0
_BIASING_SKEWNESS = (0.15, 0.25)  # of a typical mean
_MOSTLY_TIED = (0.3, 0.5)  # the share of the estimates that equal their median
_TRIMMED = 0.1
_STEEP = (0.12, 0.2)  # the slope of the standard errors in the estimates, which is half the skewness of a mean
_NOISIEST, _MOST_PAIRED = 0.15, 500  # a share of the groups, and a number of them
_NEAR = 0.3  # of z
_TOO_CROWDED, _CROWDING_SD = (0.21, 0.25), 0.18  # standard normal values have 0.21, with that sd over √groups
_MOST_GROUPS = 5000


@dataclass(frozen=True)
class UnsizedStudent(Student):
    """Luck in a variance cannot be told from its group's size, so weighting by it may bias the prior's centre."""

    strength: float = 1.0

    @property
    def presumed_nulls(self) -> float:
        return self.strength * ramp(abs(self.skewness), *_BIASING_SKEWNESS)


@dataclass(frozen=True)
class CorrelatedErrors(EffectiveNoise):
    """The `base` noise, of standard errors that are taken to rest on few degrees of freedom."""

    strength: float  # from 0 to 1

    @classmethod
    def learn(cls, groups: Measurements) -> Self | None:
        """None, unless the standard errors come alone, and are like those of skewed rows."""
        if groups.se_df is not None or not groups.sigma or (groups.size > 0).any():
            return None
        step = len(groups.mean) // _MOST_GROUPS + 1
        if not (strength := _like_skewed_means(groups.mean[::step], groups.sigma * groups.unit_se[::step])):
            return None
        noise = cls(TextbookNoise(), strength)
        return replace(noise, base=MeasurementNoise.learn(noise.effective(groups)))

    def effective(self, groups: Groups) -> Measurements:
        """New groups' sizes go unused, since the noise was learned without any."""
        assert isinstance(groups, Measurements)
        ones = np.ones(len(groups.size))
        return replace(groups, size=np.nan * ones, se_df=_ASSUMED_DF / self.strength * ones)

    def likelihood(self, groups: Groups) -> Likelihood:
        data = super().likelihood(groups)
        return UnsizedStudent(**data.__getstate__(), strength=self.strength) if isinstance(data, Student) else data

    def notes(self, groups: Groups) -> list[Note]:
        return [Note("errors_follow_estimates")]

    def summary(self, groups: Groups) -> dict[str, Any]:
        """Without sizes there is no row whose sd could be given."""
        assert isinstance(self.base, MeasurementNoise)
        return {"model": "correlated standard errors", "skewness": self.base.skewness}


def _like_skewed_means(x: Array, se: Array) -> float:
    """From 0 to 1. The log standard errors must plainly rise with the estimates, or fall, or fall toward both ends.

    Rising toward both ends is no sign, since noisy groups lie far out on both sides in any case. Where most estimates
    tie, as counts of 0 do, their standard errors come from a convention and not from luck.
    """
    x, se = x[noisy := np.isfinite(se) & (se > 0)], se[noisy]
    if not len(x):
        return 0.0
    low, middle, high = quantile(x, _TRIMMED, 0.5, 1 - _TRIMMED)
    gaps, log_se = np.clip(x, low, high) - middle, np.log(se)
    if not (np.ptp(np.abs(gaps)) and np.ptp(log_se) > 1e-6):
        return 0.0
    shapes = np.array([gaps, np.abs(gaps)]) / (high - low)
    rise, bend = np.corrcoef(log_se, shapes)[0, 1:]
    correlations = np.array([abs(rise), -bend])
    plain = ramp(correlations.max() * np.sqrt(len(x)), *_PLAIN_CORRELATION)
    plain *= 1 - ramp(float(np.mean(gaps == 0)), *_MOSTLY_TIED)
    if not plain:
        return 0.0
    # A mean of rows that cannot be negative is 0, or else at least its standard error. Some formulas pad the latter.
    of_amounts = ramp(float(np.min(np.where(x == 0, 1, x / se))), 0.5, 0.9)
    slope = np.max(correlations / shapes.std(axis=1)) * log_se.std() * np.median(se) / (high - low)
    return plain * max(of_amounts * ramp(slope, *_STEEP), ramp(_crowding((x - middle) / se, se), *_TOO_CROWDED))


def _crowding(z: Array, se: Array) -> float:
    """How alike the noisiest groups' z are: the mean of a normal kernel over their pairs, less its standard error.

    Exact standard errors leave the z at least as scattered as standard normal values, whatever the true values are.
    But one large row raises a mean and its standard error by the same amount, so the z of skewed rows crowd near 1.
    """
    noisiest = np.argsort(-se)[: min(round(_NOISIEST * len(se)) + 2, _MOST_PAIRED)]
    z, weights = z[noisiest], np.linspace(1, 0, len(noisiest), endpoint=False)
    pairs = np.outer(weights, weights) - np.diag(weights**2)
    crowding = np.average(np.exp(-((np.subtract.outer(z, z) / _NEAR) ** 2) / 2), weights=pairs)
    return float(crowding - _CROWDING_SD * np.linalg.norm(weights) / weights.sum())
