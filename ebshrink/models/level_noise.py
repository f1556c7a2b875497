"""The rows of one parent, category or series may be noisier than those of another.

So each level has a scale, which multiplies the variance of its groups' rows. A group's own factor is then moderated
toward its levels', and not toward the whole table's. The variance curve is fitted first, so the scales hold only what
the groups' values do not explain.
"""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from ebshrink.latent.tails import moderated_scales
from ebshrink.likelihoods.groups import EffectiveNoise, Groups, NoiseModel
from ebshrink.likelihoods.normal import Measurements
from ebshrink.noise.measurements import MeasurementNoise
from ebshrink.numerics.codes import sum_by
from ebshrink.numerics.types import Array, Rows
from ebshrink.terms.base import Attributes
from ebshrink.terms.builder import Wanted, levels_of
from ebshrink.terms.levels import Levels, spread_scale

_KINDS = ("parent", "factor", "column", "period", "lasting")
_STEPS = 8


def is_of_rows(noise: NoiseModel) -> bool:
    """Whether the noise was learned from the variances within groups, as the scales must be."""
    return isinstance(noise.base if isinstance(noise, EffectiveNoise) else noise, MeasurementNoise)


def learn_noise_levels(labels: Attributes, groups: Groups, noise: NoiseModel) -> tuple[Levels, ...]:
    """The terms whose levels differ in their noise, each given the coarser ones. `variance` is that of a log scale."""
    ratios, df, prior_df = _variance_ratios(groups, noise)
    found = []
    terms = [Levels(x.name, x.kind, x.keys) for x in levels_of(labels, Wanted(margins=True)) if x.kind in _KINDS]
    for term, codes in sorted(((x, x.codes(labels)[0]) for x in terms), key=lambda each: each[1].max()):
        scales = _scales(codes, ratios, df, prior_df)
        if (scales != 1).any():
            term, _ = replace(term, scales=scales).learned(labels, np.log(scales).var(keepdims=True), scales)
            found.append(term)
            ratios = ratios / term.scale_at(labels)
    return tuple(found)


def with_noise_scales(groups: Groups, labels: Attributes, terms: Sequence[Levels], noise: NoiseModel) -> Groups:
    """The groups with their levels' scales. Where a level is new, a group's own rows are all that is known of it."""
    assert isinstance(groups, Measurements)
    scale = spread_scale(terms, labels)
    assert scale is not None
    groups = replace(groups, noise_scale=scale)
    dispersion = sum(term.design(labels).variance for term in terms) / 2  # as 1/df
    ratios, df, _ = _variance_ratios(groups, noise)
    return replace(groups, noise_scale=scale * (1 + dispersion * df * ratios) / (1 + dispersion * df))


def _variance_ratios(groups: Groups, noise: NoiseModel) -> tuple[Array, Array, float]:
    if isinstance(noise, EffectiveNoise):
        groups, noise = noise.effective(groups), noise.base
    assert isinstance(noise, MeasurementNoise)
    assert isinstance(groups, Measurements)
    return *noise.variance_ratios(groups), noise.prior_df


def _scales(codes: Rows, ratios: Array, df: Array, prior_df: float) -> Array:
    """By Fisher scoring, where each ratio over its level's scale is F(df, prior_df). No one group can then carry it.

    A level's groups count as one fewer than they are, since a lone group's variance is its own factor's to explain.
    """
    count = sum_by(codes, np.sign(df))
    weight = 1 - 1 / np.maximum(count, 1)
    information = weight * sum_by(codes, df * prior_df / (df + prior_df + 2))  # both are twice those of a log scale
    scales = np.ones(len(count))
    for _ in range(_STEPS):
        own = ratios / scales[codes]
        score = weight * sum_by(codes, df * prior_df * (own - 1) / (prior_df + df * own))
        scales = moderated_scales(scales * np.maximum(information + score, information / 10), information)
    return scales
