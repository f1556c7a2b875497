"""The noise that the default learns from the data, as it learns the prior.

The named methods assume the textbook noise instead, and `contradictions` notes where the data plainly reject that.
"""

from dataclasses import replace

import numpy as np

from ebshrink.likelihoods.counts import Counts, Scatter
from ebshrink.likelihoods.groups import Groups, NoiseModel, TextbookNoise
from ebshrink.likelihoods.normal import Measurements
from ebshrink.likelihoods.two_arm import Contrasts, TwoArms
from ebshrink.likelihoods.weighted import Weighted
from ebshrink.noise.arms import ArmNoise, WidenedNoise, scatters_of
from ebshrink.noise.counts import CountNoise
from ebshrink.noise.extreme_rows import scale_limits
from ebshrink.noise.measurements import GroupVariances, MeasurementNoise
from ebshrink.noise.stated import CorrelatedErrors
from ebshrink.noise.truncation import Grid, TruncatedCounts
from ebshrink.noise.weighted import WeightedNoise
from ebshrink.notes import Note

_PLAIN_EVIDENCE = 4.0  # standard errors
_MATERIAL_EXCESS = 0.03  # in the variance of cube roots: sds that differ by about 30%
_MATERIAL_DISPERSION = 1.2
_FEW_DF = 10.0


def learn_noise(groups: Groups, unadjusted: Groups | None = None, grid: Grid | None = None) -> NoiseModel:
    """The textbook noise where the data say nothing more. Raises UnknownNoiseError where rows cannot tell their σ.

    A value at any mix of rows is still a mean of rows, so the `unadjusted` groups give the limits of adjusted ones.
    """
    if isinstance(groups, Contrasts):
        return WidenedNoise.learn(groups, _learn_base)
    if isinstance(groups, Weighted):
        return WeightedNoise.learn(groups, _learn_base)
    return _learn_base(groups, unadjusted, grid)


def textbook_noise(groups: Groups) -> NoiseModel:
    """The noise that the named methods assume. A survey's is that of its design."""
    return WeightedNoise.learn(groups) if _is_survey(groups) else TextbookNoise(groups.pooled_sigma())


def _is_survey(groups: Groups) -> bool:
    return isinstance(groups, Weighted) and groups.is_survey


def _learn_base(groups: Groups, unadjusted: Groups | None = None, grid: Grid | None = None) -> NoiseModel:
    if isinstance(groups, TwoArms):
        return ArmNoise.learn(groups)
    if isinstance(groups, Counts):
        between_rows = CountNoise.learn(groups) if groups.scatter_of_rows.df.any() else None
        return TruncatedCounts.learn(groups, between_rows, grid) or between_rows or TextbookNoise()
    assert isinstance(groups, Measurements)
    sigma, limits = groups.pooled_sigma(), scale_limits(unadjusted if isinstance(unadjusted, Measurements) else groups)
    if GroupVariances.of(groups)[0].variance.any():
        return replace(MeasurementNoise.learn(groups), limits=limits)
    return CorrelatedErrors.learn(groups) or TextbookNoise(sigma, limits)


def contradictions(groups: Groups) -> list[Note]:
    """A note if the textbook noise is plainly, and materially, wrong for these groups."""
    if _is_survey(groups):
        return []
    if isinstance(groups, Counts):
        return _extra_variation(groups.scatter_of_rows)
    for scatter in scatters_of(groups) if isinstance(groups, Contrasts) else ():
        if notes := _extra_variation(scatter):
            return notes
    if not isinstance(groups, Measurements):
        return []
    variances = GroupVariances.of(groups)[0]
    if not variances.variance.any():
        return []
    if groups.sigma:
        df = float(np.median(variances.df))
        return [Note("rough_standard_errors", df=df)] if df < _FEW_DF else []
    return _unequal_spreads(variances.where(variances.df > 0))


def _unequal_spreads(variances: GroupVariances) -> list[Note]:
    """∛(χ²/df) is nearly normal, with variance 2/(9 df) and mean 1 less that (Wilson and Hilferty 1931)."""
    roots = np.cbrt(variances.variance / np.average(variances.variance, weights=variances.df))
    chance = 2 / (9 * variances.df)
    excess, se = np.mean((roots - 1 + chance) ** 2 - chance), np.sqrt(2 * chance @ chance) / len(roots)
    return [Note("unequal_spreads")] if excess > max(_PLAIN_EVIDENCE * se, _MATERIAL_EXCESS) else []


def _extra_variation(scatter: Scatter) -> list[Note]:
    df = scatter.df.sum()
    if not df:
        return []
    dispersion = float(scatter.dispersion @ scatter.df / df)
    plain = dispersion > max(1 + _PLAIN_EVIDENCE * np.sqrt(2 / df), _MATERIAL_DISPERSION)
    return [Note("extra_variation", dispersion=dispersion)] if plain else []
