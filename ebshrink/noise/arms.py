"""The noise of two arms.

`DesignEffects` is how far it exceeds the textbook's, as the tests' rows and phases show. `ArmNoise` is the textbook
noise of counts, at rates that are steadied by what all the tests show.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
from scipy.special import expit, logit

from ebshrink.likelihoods.base import Likelihood
from ebshrink.likelihoods.binomial import Binomial
from ebshrink.likelihoods.conditional import Conditional
from ebshrink.likelihoods.counts import Scatter
from ebshrink.likelihoods.groups import EffectiveNoise, Groups, NoiseModel, TextbookNoise
from ebshrink.likelihoods.normal import Normal
from ebshrink.likelihoods.sample import Sample
from ebshrink.likelihoods.student import Student
from ebshrink.likelihoods.two_arm import BORROWED_EVENTS, Contrasts, TwoArms
from ebshrink.noise.counts import Overdispersion
from ebshrink.notes import Note
from ebshrink.numerics.interpolation import ramp
from ebshrink.numerics.types import Array
from ebshrink.priors.conjugate import FLAT_SD, ROUGH, nodes

_ENOUGH_DF = (1.0, 4.0)  # in all the tests; with fewer, the prior alone would widen the two phases of a ramp
_AMOUNTS_AS_A_RULE = (0.6, 0.85)  # the share of tests that could be of amounts
_KEPT_SHARE = 1 / 3
_TESTS_BY_CHANCE = 2  # are added to that share's denominator, since a few tests of any kind may look so


@dataclass(frozen=True)
class DesignEffects:
    """The overdispersion of an arm's rows within a phase, and of the effect between phases. None where unknown."""

    rows: Overdispersion | None = None
    phases: Overdispersion | None = None

    @classmethod
    def learn(cls, groups: Contrasts) -> Self:
        """The phases add only what the rows leave unexplained."""
        rows = None if groups.row_scatter is None else _fitted(Scatter(*groups.row_scatter.T), trial=1)
        if groups.phase_scatter is None:
            return cls(rows)
        return cls(rows, _fitted(_net_of(cls(rows).of(groups), groups.phase_scatter), trial=0))

    def of(self, groups: Contrasts) -> Array:
        """The variance of each test's effect over the textbook one."""
        effects = np.ones(len(groups.mean))
        if self.rows and groups.row_scatter is not None:
            scatter = Scatter(*groups.row_scatter.T)
            effects = self.rows.design_effects(scatter, 1, scatter.unit_variance)
        if self.phases and groups.phase_scatter is not None:
            scatter = _net_of(effects, groups.phase_scatter)
            effects = effects * self.phases.design_effects(scatter, 0, scatter.unit_variance)
        return effects


def scatters_of(groups: Contrasts) -> list[Scatter]:
    """Those that the tests have: within arms, and between phases."""
    return [Scatter(*each.T) for each in (groups.row_scatter, groups.phase_scatter) if each is not None]


def _fitted(scatter: Scatter, trial: float) -> Overdispersion | None:
    strength = ramp(float(scatter.df.sum()), *_ENOUGH_DF)
    return replace(Overdispersion.fit(scatter, trial), strength=strength) if strength else None


def _net_of(design_effects: Array, columns: Array) -> Scatter:
    """The scatter of phases whose counts are effective ones."""
    plain = Scatter(*columns.T)
    return plain._replace(
        dispersion=plain.dispersion / design_effects,
        row_size=plain.row_size / design_effects,
        weighted_size=plain.weighted_size / design_effects,
    )


@dataclass(frozen=True)
class WidenedNoise(EffectiveNoise):
    """The `base` noise, of tests whose variances have been multiplied by their design effects.

    A variance of sparse amounts rests on the few rows that are not 0, so it also gets fewer degrees of freedom, as in
    `VarianceCurve.effective_df`. It then borrows more from the other tests. But one large sale moves an effect by as
    much as it adds to the standard error, so a test keeps a share of its own variance, however unusual that is.
    """

    design_effects: DesignEffects
    amounts: float = 0.0  # from 0 to 1: how plainly the rows are amounts, which are never negative
    steadying: float = 0.0  # how much of `Contrasts.steadying` applies
    kept_share: float = 0.0

    @classmethod
    def learn(cls, groups: Contrasts, learn_base: Callable[[Groups], NoiseModel]) -> NoiseModel:
        """The base alone, where the tests show nothing more."""
        amounts = _amounts(groups)
        noise = cls(TextbookNoise(), DesignEffects.learn(groups), amounts, amounts, _KEPT_SHARE * amounts)
        base = learn_base(noise.effective(groups))
        return replace(noise, base=base) if noise.amounts or noise.design_effects != DesignEffects() else base

    def likelihood(self, groups: Groups) -> Likelihood:
        data = super().likelihood(groups)
        if not (isinstance(data, Student) and isinstance(groups, Contrasts)):
            return data
        return data.no_less_noisy_than(self.kept_share * np.where(data.informative, groups.unit_se, 0) ** 2)

    def summary(self, groups: Groups) -> dict[str, Any]:
        """The base's, and the median test's design effect."""
        assert isinstance(groups, Contrasts)
        typical = float(np.median(self.design_effects.of(groups[groups.size != 0])))
        return (super().summary(groups) or {"model": "phases"}) | {"design_effect": typical}

    def effective(self, groups: Groups) -> Groups:
        """New tests may come as bare estimates, which stand as they are."""
        if not isinstance(groups, Contrasts):
            return groups
        groups = groups.widened(self.design_effects.of(groups))
        if groups.se_df is None or groups.squared_skewness is None or groups.steadying is None:
            return groups
        unit_se = groups.unit_se * np.nan_to_num(groups.steadying, nan=1) ** (self.steadying / 2)
        estimated = np.where(np.isfinite(groups.se_df), groups.se_df, 0)
        se_df = groups.se_df / (1 + self.amounts * groups.squared_skewness * estimated)
        return replace(groups, unit_se=unit_se, se_df=se_df)


def _amounts(groups: Contrasts) -> float:
    if groups.could_be_amounts is None:
        return 0.0
    tests = groups.could_be_amounts[np.isfinite(groups.unit_se)]
    return ramp(float(tests.sum()) / (len(tests) + _TESTS_BY_CHANCE), *_AMOUNTS_AS_A_RULE)


@dataclass(frozen=True)
class ArmNoise(NoiseModel):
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
        if groups.control is not None:  # a likelihood for each pair would not treat the arms and their control alike
            (treated, control), variances = groups.each_arm(self.effect)
            return Normal.of(treated - control + groups.shift, np.where(usable, np.sqrt(variances.sum(axis=0)), np.inf))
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
