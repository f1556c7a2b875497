"""The rows of one parent, category, period or series may be noisier than those of another.

So each level has a scale, which multiplies the variance of its groups' rows. A group's own factor is then moderated
toward its levels', and not toward the whole table's. The variance curve is fitted first, so the scales hold only what
the groups' values do not explain. The noise may also fan out along a covariate.
"""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from scipy.special import digamma, polygamma

from ebshrink.latent.tails import moderated_scales
from ebshrink.likelihoods.groups import EffectiveNoise, Groups, NoiseModel
from ebshrink.likelihoods.normal import Measurements
from ebshrink.models.fans import find_fans
from ebshrink.noise import learn_noise
from ebshrink.noise.measurements import MeasurementNoise
from ebshrink.numerics.codes import sum_by
from ebshrink.numerics.interpolation import ramp
from ebshrink.numerics.types import Array, Rows
from ebshrink.terms.base import Attributes
from ebshrink.terms.builder import Wanted, levels_of
from ebshrink.terms.levels import SCALED_KINDS, Levels, coarsest_first, spread_scale
from ebshrink.terms.regression import Fan

_ROUNDS, _STEPS = 2, 8
_TOO_NEAR = (0.4, 0.65)  # the scatter of log variances about a fan, over what chance gives


class _Ratios(NamedTuple):
    """Each group's sample variance over the curve's, which is F(df, prior_df) times its levels' scale."""

    values: Array
    df: Array
    prior_df: float

    @classmethod
    def of(cls, groups: Groups, noise: NoiseModel) -> "_Ratios":
        if isinstance(noise, EffectiveNoise):
            return cls.of(noise.effective(groups), noise.base)
        assert isinstance(noise, MeasurementNoise)
        assert isinstance(groups, Measurements)
        ratios, df = noise.variance_ratios(groups)
        # Rows that all agree, as those of a dormant series do, are no sample of their level's noise.
        return cls(ratios, df if groups.sigma else df * (groups.squares > 0), noise.prior_df)

    def over(self, scales: Array | float | None) -> "_Ratios":
        return self if scales is None else self._replace(values=self.values / scales)

    def scores_at(self, log_scales: Array) -> tuple[Array, Array]:
        """The slope of each one's log density in the logarithm of its scale, and the information about that."""
        values, df, prior_df = self
        own = values / np.exp(log_scales)
        return df * prior_df * (own - 1) / (prior_df + df * own) / 2, df * prior_df / (df + prior_df + 2) / 2


def is_of_rows(noise: NoiseModel) -> bool:
    """Whether the noise was learned from the variances within groups, as the scales must be."""
    return isinstance(noise.base if isinstance(noise, EffectiveNoise) else noise, MeasurementNoise)


def learn_with_levels(
    labels: Attributes, groups: Groups, unadjusted: Groups | None, noise: NoiseModel, *, margins: bool
) -> tuple[Groups, NoiseModel, tuple[Levels, ...], tuple[Fan, ...]]:
    """The groups with their scales, the rest of their `noise`, and the terms and fans that give the scales.

    The two are learned by turns, since at first all that the levels differ by is put down to the groups' own factors.
    """
    levels = (x for x in levels_of(labels, Wanted(margins=margins)) if x.kind in SCALED_KINDS)
    candidates, scaled = [Levels(x.name, x.kind, x.keys) for x in levels], groups
    for _ in range(_ROUNDS):
        ratios = _Ratios.of(groups, noise)
        fans = _fans(labels, ratios)
        terms, inverse_df = _unequal_terms(candidates, labels, ratios.over(spread_scale(fans, labels)))
        if not (terms or fans) and scaled is groups:
            return groups, noise, (), ()
        scaled = with_noise_scales(groups, labels, terms, fans, noise)
        noise = learn_noise(scaled, unadjusted)
    return scaled, _with_heavier_tails(noise, inverse_df), terms, fans


def with_noise_scales(
    groups: Groups, labels: Attributes, terms: Sequence[Levels], fans: Sequence[Fan], noise: NoiseModel
) -> Groups:
    """The groups with their levels' scales. Where a level is new, a group's own rows are all that is known of it."""
    assert isinstance(groups, Measurements)
    if (scale := spread_scale([*terms, *fans], labels)) is None:
        return groups
    ratios, df, _ = _Ratios.of(replace(groups, noise_scale=scale), noise)
    inverse_df = sum(term.design(labels).variance for term in terms) / 2
    scale = scale * (1 + inverse_df * df * ratios) / (1 + inverse_df * df)
    return replace(groups, noise_scale=scale, scale_doubt=inverse_df * (df == 0))


def _fans(labels: Attributes, ratios: _Ratios) -> tuple[Fan, ...]:
    """They fade out if the variances lie nearer them than chance allows, as when a covariate is the rows' own sd."""
    fans = () if labels.covariates is None else find_fans(labels, ratios.scores_at, np.sign(ratios.df))
    if not fans:
        return ()
    seen = ratios.df * ratios.values > 0
    half = ratios.df[seen] / 2
    logs, sd = np.log(ratios.values[seen] * half) - digamma(half), np.sqrt(polygamma(1, half))  # as for any log χ²
    columns = np.column_stack([np.ones(len(sd)), *(fan.at(labels)[seen] for fan in fans)]) / sd[:, None]
    kept = ramp(float(np.mean((logs / sd - columns @ np.linalg.lstsq(columns, logs / sd)[0]) ** 2)), *_TOO_NEAR)
    return tuple(replace(fan, logs=kept * fan.logs) for fan in fans if kept)


def _unequal_terms(terms: list[Levels], labels: Attributes, ratios: _Ratios) -> tuple[tuple[Levels, ...], float]:
    """The terms whose levels differ, each given the coarser ones; and 1/df of a typical group's scale.

    A term's `variance` is that of its log scales. A scale on ν degrees of freedom has a log variance of about 2/ν.
    """
    found, inverse_df = [], 0.0
    seen = ratios.df > 0
    coded = [(term, term.codes(labels)[0]) for term in terms]
    for term, codes in sorted(coded, key=lambda each: coarsest_first(each[1][seen], np.log1p(ratios.values[seen]))):
        scales, df = _scales(codes, ratios)
        if len(np.unique(scales[df > 0])) > 1:  # a level that has shown nothing is left out, and so counts as new
            variance, shown = float(np.log(scales[df > 0]).var()), replace(labels, has_data=df[codes] > 0)
            found.append(replace(term, scales=scales).learned(shown, np.array([variance]), scales)[0])
            ratios = ratios.over(found[-1].scale_at(labels))
            inverse_df += float(np.average(1 / (df + 2 / variance)[codes], weights=ratios.df))
    return tuple(found), inverse_df


def _scales(codes: Rows, ratios: _Ratios) -> tuple[Array, Array]:
    """Each level's, by Fisher scoring, and the degrees of freedom of its data. No one group can carry an F's scale.

    A level's groups count as one fewer than they are, since a lone group's variance is its own factor's to explain.
    The groups' mean scale is 1, which then suits a level that has not been seen.
    """
    weight = 2 - 2 / np.maximum(sum_by(codes, np.sign(ratios.df)), 1)  # twice an information is degrees of freedom
    scales = np.ones(len(weight))
    information = weight * sum_by(codes, ratios.scores_at(np.zeros(()))[1])
    for _ in range(_STEPS if information.any() else 0):
        score = weight * sum_by(codes, ratios.scores_at(np.log(scales)[codes])[0])
        scales = moderated_scales(scales, score, information)
        common = 1 / np.mean(1 / scales[information > 0])  # their prior's centre; what all share is no term's
        ratios, scales = ratios.over(common), scales / common
    return scales / np.average(scales[codes], weights=ratios.df), information


def _with_heavier_tails(noise: NoiseModel, inverse_df: float) -> NoiseModel:
    """For the error in the scales, or a level whose noise is put too low would pass for a varied one."""
    if isinstance(noise, EffectiveNoise):
        return replace(noise, base=_with_heavier_tails(noise.base, inverse_df))
    assert isinstance(noise, MeasurementNoise)
    return replace(noise, prior_df=1 / (1 / noise.prior_df + inverse_df))
