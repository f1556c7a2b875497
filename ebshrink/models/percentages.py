"""Differences of amounts that are percentages of each test's level, as revenue's are among tests of unlike pages.

    θ = level · r + e,    r ~ N(lift, spread)

A test with a low level is precise and has a small difference, so without this every other would be shrunk toward that.
The model is weighed by its evidence against one in which the differences themselves come from a normal prior.
"""

from dataclasses import dataclass, replace

import numpy as np
from scipy.special import expit

from ebshrink.likelihoods.base import Likelihood
from ebshrink.likelihoods.groups import Groups
from ebshrink.likelihoods.sample import Sample
from ebshrink.likelihoods.two_arm import Contrasts
from ebshrink.methods.auto.shapes import tempering
from ebshrink.numerics.interpolation import ramp
from ebshrink.numerics.mixture_weights import normalise
from ebshrink.numerics.ordering import median
from ebshrink.numerics.types import Array
from ebshrink.terms.base import check

# It fades in as the sd of the levels' logarithms becomes large, or else large as a multiple of their own noise.
_LOG_SD, _BEYOND_NOISE = (0.35, 0.7), (1.5, 3.0)
_SPREADS = np.geomspace(1e-3, 1e3, 25)[:, None]  # as multiples of the median noise variance
_FEWEST_TESTS, _MOST_TESTS = 8, 20_000
_LEAST_SHARE = 0.05
_LEAST_VARIATION = 0.5  # the sd of lifts over their mean
_USUAL_SQUARE = 0.455  # the median of a standard normal's


@dataclass(frozen=True)
class Percentages:
    """Each already has the model's share in it."""

    lift: float
    spread: float  # with the uncertainty in the lift
    typical: float  # the level of a test that shows none

    def __post_init__(self) -> None:
        check(self.spread >= 0 and self.typical > 0, "the percentages are out of range")

    @classmethod
    def learn(cls, groups: Groups, data: Likelihood, strength: float, *, centred: bool) -> "Percentages | None":
        """The effects' growth with their level, weighted by `strength`. A named target is not `centred` anew.

        Under noise that is near normal, only the spread of most lifts is taken, and the prior learns any long tails.
        """
        if not (strength and isinstance(groups, Contrasts)) or groups.level is None:
            return None
        usable = np.flatnonzero((groups.level > 0) & data.informative)
        if len(usable) < _FEWEST_TESTS:
            return None
        usable = usable[np.argsort(groups.level[usable])][:: len(usable) // _MOST_TESTS + 1]
        level, x, se = groups.level[usable], groups.mean[usable], data.raw_se()[usable]
        lift, uncertainty, spread, evidence = _normal_prior(x / level, (se / level) ** 2, centred=centred)
        evidence -= np.log(level).sum() + _normal_prior(x, se**2, centred=centred)[-1]
        log_sd = float(np.log(level).std())
        strength *= max(ramp(log_sd, *_LOG_SD), ramp(log_sd / median(se / level / 2), *_BEYOND_NOISE))
        strength *= expit(evidence * tempering(len(x)))
        share = ramp(strength, _LEAST_SHARE, 1)
        bulk = min(median(((x - lift * level) ** 2 / _USUAL_SQUARE - se**2) / level**2), spread)
        bulk = max(bulk, (_LEAST_VARIATION * lift) ** 2)
        spread = uncertainty + spread * (1 - data.normality) + bulk * data.normality
        return cls(share * lift, share * spread, float(level.mean())) if share else None

    def applied(self, sample: Sample, groups: Groups, unit: float) -> Sample:
        """The sample with each test's percentage in its prior. Its data are in multiples of the `unit`."""
        given = groups.level if isinstance(groups, Contrasts) else None
        level = np.full(len(sample), self.typical) if given is None else np.where(given >= 0, given, self.typical)
        # The level's own noise variance is a quarter of the difference's, or less in an uneven split.
        noise = np.where(sample.likelihood.informative, sample.likelihood.raw_se(), 0) ** 2 / 4
        variance = self.spread * (level / unit) ** 2 + self.lift**2 * noise
        variance += 0 if sample.missing_variance is None else sample.missing_variance
        return replace(sample, base=sample.base + self.lift * level / unit, missing_variance=variance)


def _normal_prior(x: Array, noise: Array, *, centred: bool) -> tuple[float, ...]:
    """Its mean, the variance of that, its own variance and the log likelihood, averaged over a prior flat in the sd."""
    spreads = _SPREADS * median(noise)
    weights = 1 / (noise + spreads)
    means = weights @ x / weights.sum(axis=1) * centred
    likelihoods = np.sum(np.log(weights) - weights * (x - means[:, None]) ** 2, axis=1) / 2
    chances = normalise(likelihoods + np.log(_SPREADS[:, 0]) / 2)[0]
    return tuple(float(chances @ each) for each in (means, centred / weights.sum(axis=1), spreads[:, 0], likelihoods))
