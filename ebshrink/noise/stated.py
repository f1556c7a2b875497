"""Standard errors that come with no size, and move with their estimates.

Skewed rows that miss their long tail have a low mean and a low standard error together, so their group looks precise
just when it is wrong. True values that depend on exact standard errors could give the very same table. The first is the
safer reading, so such standard errors are treated as those of a few rows.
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

_PLAIN_CORRELATION = (2.5, 4.0)  # as a z
_ASSUMED_DF = 10.0
_MOSTLY_TIED = (0.3, 0.5)  # the share of the estimates that equal their median
_TRIMMED = 0.1
_MOST_GROUPS = 5000


@dataclass(frozen=True)
class UnsizedStudent(Student):
    """Luck in a variance cannot be told from its group's size, so weighting by it may bias the prior's centre."""

    strength: float = 1.0

    @property
    def presumed_nulls(self) -> float:
        return self.strength


@dataclass(frozen=True)
class CorrelatedErrors(EffectiveNoise):
    """The `base` noise, of standard errors that are taken to rest on few degrees of freedom."""

    strength: float  # from 0 to 1

    @classmethod
    def learn(cls, groups: Measurements) -> Self | None:
        """None, unless the standard errors come alone, and plainly move with the estimates."""
        if groups.se_df is not None or not groups.sigma or (groups.size > 0).any():
            return None
        if not (strength := ramp(_correlation(groups), *_PLAIN_CORRELATION)):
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


def _correlation(groups: Measurements) -> float:
    """How plainly log standard errors rise with the estimates, or fall, or fall toward both ends as shares' do.

    Rising toward both ends is no sign, since noisy groups lie far out on both sides in any case. Where most
    estimates tie, as counts of 0 do, their standard errors come from a convention and not from luck.
    """
    step = len(groups.mean) // _MOST_GROUPS + 1
    x, se = groups.mean[::step], groups.unit_se[::step]
    x, log_se = x[noisy := np.isfinite(se) & (se > 0)], np.log(se[noisy])
    if not len(x):
        return 0.0
    low, middle, high = quantile(x, _TRIMMED, 0.5, 1 - _TRIMMED)
    x = np.clip(x, low, high) - middle
    if not (np.ptp(np.abs(x)) and np.ptp(log_se) > 1e-6):
        return 0.0
    slope, bend = np.corrcoef([log_se, *(np.array([x, np.abs(x)]) / (high - low))])[0, 1:]
    untied = 1 - ramp(float(np.mean(x == 0)), *_MOSTLY_TIED)
    return float(max(abs(slope), -bend) * np.sqrt(len(x))) * untied
