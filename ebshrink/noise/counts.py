"""Extra variation between a group's rows of counts, which makes the counts worth fewer trials (Williams 1982).

The phases of a two-arm test are rows in the same sense, so `Overdispersion` serves those too.
"""

from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from ebshrink.likelihoods.counts import Counted, Counts, Scatter
from ebshrink.likelihoods.groups import Groups, NoiseModel
from ebshrink.likelihoods.student import t_inflation
from ebshrink.noise.variances import Moderated, SampleVariances, VarianceModel, moderate, regress, representative
from ebshrink.notes import Note
from ebshrink.numerics.interpolation import ramp
from ebshrink.numerics.mixture_weights import normalise
from ebshrink.numerics.types import TINY, Array

_EXTRA_PRECISION = 0.25  # of the logarithm of a typical row's extra variance, in units of its textbook variance
# Where under the first share of the groups have several rows, those may be namesakes and the single rows totals.
_REPEATED_AS_A_RULE = (0.1, 0.4)
_LOG_CHANCES = np.log([0.5, 0.125, 0.125, 0.25])  # of no extra variation, and of each kind in `_kinds`


@dataclass(frozen=True)
class Overdispersion:
    """A row's variance is the textbook one times φ·(1 + extra · `_kinds`), with φ the group's own.

    `trial` is the size of a row that has no room for extra variation: 1 for proportions, and otherwise 0.
    """

    extra: tuple[float, float, float]
    prior_df: float  # of φ
    single_row_share: float = 1.0  # of the extra variation, that a group of one row is given
    largest_row: float = np.inf  # a lone row that is larger still is taken for a sum of such rows
    strength: float = 1.0  # the share of the extra variation that is applied
    least_factor: float = 0.0  # under each group's φ, in a stored model that has one

    @classmethod
    def fit(cls, scatter: Scatter, trial: float) -> Self:
        """Some group must have degrees of freedom."""
        informative = Scatter(*(values[scatter.df > 0] for values in scatter))
        chosen = representative(*informative[:4])
        dispersion, df, row_size, unit_variance = (values[chosen] for values in informative[:4])
        variances = SampleVariances(dispersion, df, np.ones(len(df)))
        kinds = _kinds(row_size, unit_variance, trial)
        typical = np.maximum(np.average(kinds, axis=1, weights=df), TINY)
        none = regress(variances, VarianceModel(1.0, np.zeros((0, len(df))), np.zeros((0, 0))), np.zeros(0))
        fits = [
            regress(variances, VarianceModel(1.0, basis[None], np.full((1, 1), _EXTRA_PRECISION)), np.zeros(1)).mean()
            for basis in kinds / typical[:, None]
        ]
        log_evidence = np.array([none.log_evidence[-1], *(fit.log_evidence for fit in fits)])
        chances = normalise(_LOG_CHANCES + log_evidence)[0][1:]
        extra = chances * np.exp([fit.parameters[0] for fit in fits]) / typical
        inverse_df = chances @ [fit.inverse_df + 1 / informative.df.sum() for fit in fits]
        return cls(
            tuple(extra.tolist()),
            1 / max(float(inverse_df), 1e-6),
            ramp(float(np.mean(scatter.rows[scatter.rows > 0] > 1)), *_REPEATED_AS_A_RULE),
            float(np.quantile(informative.row_size, 0.99)),
        )

    def moderated(self, scatter: Scatter, trial: float) -> Moderated:
        """Each group's φ."""
        expected = 1 + self.extra @ _kinds(scatter.row_size, scatter.unit_variance, trial)
        return moderate(scatter.dispersion / expected, scatter.df, self.prior_df)

    def design_effects(self, scatter: Scatter, trial: float, unit_variance: Array) -> Array:
        """The variance of each group's estimate over the textbook one, where a unit has this variance."""
        (factor, df, _), repeated = self.moderated(scatter, trial), scatter.rows > 1
        share = self.strength * np.where(repeated, 1, self.single_row_share)
        size = np.where(repeated, scatter.weighted_size, np.minimum(scatter.weighted_size, self.largest_row))
        expected = 1 + self.extra @ _kinds(size, unit_variance, trial)
        factor = np.maximum(factor, self.least_factor)
        effects: Array = 1 + share * np.maximum(factor * expected - 1, 0) * t_inflation(df)
        return np.minimum(effects, np.maximum(size, 1)) if trial else effects  # a row is worth a trial at least


@dataclass(frozen=True)
class CountNoise(Overdispersion, NoiseModel):
    """The overdispersion of one arm."""

    centre: float = 0.0  # with `spread`, a rough conjugate prior, for the rate at which the extra variation is taken
    spread: float = 0.0

    sigma = None
    limits = (-np.inf, np.inf)

    @classmethod
    def learn(cls, groups: Counts) -> Self:
        """Some group's `Scatter` must have degrees of freedom."""
        centre = groups.likelihood(None).pooled_centre(np.ones(len(groups.size)))
        noise = replace(cls.fit(groups.scatter_of_rows, groups.trial), centre=centre)
        return replace(noise, spread=rough_spread(noise.likelihood(groups), centre))

    def df(self, groups: Groups) -> float:
        return np.inf

    def likelihood(self, groups: Groups) -> Counted:
        """The textbook likelihood of the effective counts (Rao and Scott 1992)."""
        assert isinstance(groups, Counts)
        return groups.likelihood(None).deflated(self.design_effects_of(groups))

    def notes(self, groups: Groups) -> list[Note]:
        """No single row of counts is known, so none can be named."""
        return []

    def summary(self, groups: Groups) -> dict[str, Any]:
        """What was found; docs/noise.md explains the entries."""
        assert isinstance(groups, Counts)
        return {
            "model": "repeated counts",
            "design_effect": float(np.median(self.design_effects_of(groups)[groups.size > 0])),
            "prior_df": self.prior_df,
            "stray_groups": int((self.moderated(groups.scatter_of_rows, groups.trial).outlying > 0.5).sum()),
        }

    def design_effects_of(self, groups: Counts) -> Array:
        """The variance of each group's rate over the textbook one.

        It is taken at a shrunken rate, since the raw one would give more weight to the groups that happen to be low.
        """
        textbook, scatter = groups.likelihood(None), groups.scatter_of_rows

        def at(rate: Array) -> Array:
            return self.design_effects(scatter, groups.trial, textbook.unit_variance(rate))

        centre = np.array([self.centre])
        return at(textbook.deflated(at(textbook.mean_at(centre))).update(centre, np.array([self.spread])).mean)


def _kinds(row_size: Array, unit_variance: Array, trial: float) -> Array:
    """How extra variance can grow: events come in clusters; rates vary as a beta-binomial's; or by a percentage."""
    room = np.maximum(row_size - trial, 0)
    return np.array([room / np.maximum(row_size, TINY), room, room * unit_variance])


def rough_spread(likelihood: Counted, centre: float) -> float:
    """By the method of moments (DerSimonian and Laird 1986)."""
    data = likelihood[likelihood.informative]
    rate, total = np.array(data.count.sum() / data.size.sum()), float(data.size.sum())
    unit_variance = data.unit_variance(rate)
    excess = float((data.z(rate) ** 2).sum()) - (len(data.size) - 1)
    link_variance = max(excess, 0) / unit_variance / max(total - float(data.size @ data.size) / total, 1e-9 * total)
    return float(data.spread_at(np.array(centre), link_variance))
