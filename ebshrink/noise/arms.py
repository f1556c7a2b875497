"""The noise of two arms of counts, from rates that are steadied by what all the tests show."""

from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
from scipy.special import expit, logit

from ebshrink.likelihoods.base import Likelihood
from ebshrink.likelihoods.binomial import Binomial
from ebshrink.likelihoods.conditional import Conditional
from ebshrink.likelihoods.groups import Groups
from ebshrink.likelihoods.normal import Normal
from ebshrink.likelihoods.sample import Sample
from ebshrink.likelihoods.two_arm import TwoArms
from ebshrink.notes import Note
from ebshrink.numerics.types import Array
from ebshrink.priors.conjugate import FLAT_SD, ROUGH, nodes

BORROWED_EVENTS = 20.0  # of the rarer outcome; an arm with many more than this has its own rate's variance


@dataclass(frozen=True)
class ArmNoise:
    """An arm's own rate would give a variance that goes with its noise, and so bias any weighted mean."""

    baseline: float = 0.0  # the centre of a beta prior for each test's pooled rate
    spread: float = 1.0
    effect: float = 0.0  # the log odds ratio of all the tests together
    sigma = None
    limits = (-np.inf, np.inf)

    @classmethod
    def learn(cls, groups: TwoArms) -> Self:
        """The common effect is Mantel and Haenszel's (1959), with half an event on each side."""
        arms = groups[np.isfinite(groups.mean)]
        if len(arms.mean) < 2:
            return cls()
        pooled = _pooled(arms)
        prior = nodes(Sample.about_mean(pooled).distinct[0], FLAT_SD, care=ROUGH).base_component()
        ahead = arms.successes * (arms.control_trials - arms.control_successes) @ (1 / pooled.size)
        behind = arms.control_successes * (arms.trials - arms.successes) @ (1 / pooled.size)
        return cls(
            float(prior.coefficients[0, 0]), float(prior.spreads[0]), float(np.log((ahead + 0.5) / (behind + 0.5)))
        )

    def df(self, groups: Groups) -> float:
        return np.inf

    def likelihood(self, groups: Groups) -> Likelihood:
        """A difference is unbiased as it stands, and needs only its variance. A ratio is taken given the total."""
        if not isinstance(groups, TwoArms):
            return groups.likelihood(None)
        usable = np.isfinite(groups.mean)
        counts = np.where(usable, [groups.successes, groups.control_successes], 0)
        trials = np.where(usable, [groups.trials, groups.control_trials], 1)
        pooled, rates = self._steadied(counts, trials)
        if groups.effect == "difference":
            se = np.sqrt((rates * (1 - rates) / trials).sum(axis=0))
            return Normal.of(groups.mean, np.where(usable, se, np.inf))
        # Each arm's share of an effective total, which is its count when events are rare. Otherwise the total is set
        # to give the usual variance. Their log ratio is the observed effect, and their score is Mantel-Haenszel's.
        seen, shares = counts / trials, trials / trials.sum(axis=0)
        if groups.effect == "log-odds":
            variance, shares = 1 / (trials * rates * (1 - rates)), shares * (1 - pooled) + shares[::-1] * pooled
            seen, rates = seen * (1 - seen[::-1]), rates * (1 - rates[::-1])
        else:
            variance = (1 - rates) / (trials * rates)
        effective = seen * shares * (1 / (rates * shares)).sum(axis=0) / variance.sum(axis=0)
        exact = Conditional.of_counts(effective[0], effective.sum(axis=0), logit(shares[0]), groups.unit_se)
        return replace(exact, x=exact.x + groups.shift, offset=exact.offset - groups.shift)

    def notes(self, groups: Groups) -> list[Note]:
        """Nothing here needs the user's attention."""
        return []

    def summary(self, groups: Groups) -> dict[str, Any]:
        """The typical rate of a test's two arms together."""
        return {"model": "two arms", "baseline": float(expit(self.baseline))}

    def _steadied(self, counts: Array, trials: Array) -> tuple[Array, Array]:
        """Each test's shrunken pooled rate, and each arm's rate shrunk toward that with the common effect."""
        total = trials.sum(axis=0)
        pooled = Binomial(counts.sum(axis=0), total).update(np.array(self.baseline), np.array(self.spread)).mean
        pooled = np.clip(pooled, 1e-12, 1 - 1e-12)
        likely = expit(logit(pooled) + self.effect * np.array([trials[1], -trials[0]]) / total)
        borrowed = BORROWED_EVENTS / (likely * (1 - likely))
        return pooled, (counts + borrowed * likely) / (trials + borrowed)


def _pooled(arms: TwoArms) -> Binomial:
    return Binomial(arms.successes + arms.control_successes, arms.trials + arms.control_trials)
