"""Case mix: the model of the rows is fitted, and each group's rows become its statistics at the whole table's mix.

Outside the textbook fit, a group whose rows are wild is down-weighted. Amounts whose noise grows with their level are
fitted a second time, with a log link.
"""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from ebshrink.latent.rows import Evidence, RowFit, pool, unit_moments
from ebshrink.likelihoods.groups import Groups
from ebshrink.likelihoods.normal import Measurements
from ebshrink.models.adjustment import (
    LOG_OF_AMOUNT,
    Adjustment,
    Product,
    ScoredRows,
    mix_sizes,
)
from ebshrink.models.amounts import AmountNoise, Growth, chance_of_product, scaled
from ebshrink.models.rows import FittedRows, RowTable, column_covariance, penalised_fit, textbook_fit
from ebshrink.numerics.types import Array
from ebshrink.terms.base import Attributes
from ebshrink.terms.mundlak import MixAxes

_FEWEST_FOR_MIX = 4  # more groups than coefficients
_FAINT_RIDGE = 1e-8  # for each group; it keeps a slope finite where all the groups have the same mix
_LEAST_MEAN = 0.1  # of the table's mean amount; a sum of effects may fall to 0 or below


class LearnedMix(NamedTuple):
    """An adjustment, and the groups that it was learned from."""

    fitted: FittedRows
    adjustment: Adjustment
    scored: ScoredRows
    groups: Groups  # at the table's mix
    mix: Array | None  # see `MixAxes.mix`


def learn_case_mix(
    table: RowTable, groups: Attributes, *, textbook: bool, learns_noise: bool, informs_target: bool
) -> LearnedMix:
    """The adjustment for the mix of rows, and the groups under it.

    `groups` describe the groups, so that what they share is not mistaken for the effect of their rows.
    """
    learned = _learn_sum(table, groups, textbook=textbook, informs_target=informs_target)
    if learns_noise and table.has_slopes:
        scored = _with_noise_of_slopes(learned.scored)
        return learned._replace(adjustment=scored.adjustment, scored=scored, groups=scored.statistics())
    if textbook or not table.holds_amounts:
        return learned
    product = _learn_product(table, groups, learned)
    if product is None:
        return learned
    scored = replace(learned.scored, adjustment=replace(learned.adjustment, product=product))
    return learned._replace(adjustment=scored.adjustment, scored=scored, groups=scored.with_product(learned.groups))


def _with_noise_of_slopes(scored: ScoredRows) -> ScoredRows:
    """The rows with the noise about the groups' lines, and with how far the groups differ in their adjusters' slopes.

    Either could pass for the other, so they are learned in turn.
    """
    lines, columns = scored.own_lines, scored.sloped_columns()
    assert lines
    noise, variances = lines.learn_noise(), None
    if len(columns):
        variances = lines.learn_own_slopes(columns, noise)
        noise = lines.without_own_slopes(columns, variances, noise).learn_noise()
        variances = lines.learn_own_slopes(columns, noise)
    return replace(scored, adjustment=replace(scored.adjustment, slope_noise=noise, own_slopes=variances))


def _learn_sum(table: RowTable, groups: Attributes, *, textbook: bool, informs_target: bool) -> LearnedMix:
    """The adjustment whose effects add on the scale of the family's own link."""
    weights = np.ones(len(groups)) if textbook else table.robust_weights
    fitted = textbook_fit(table, groups) if textbook else penalised_fit(table.weighted(weights), groups)
    adjustment = fitted.adjustment()
    scored = ScoredRows(adjustment, table.plain, table.rows, table.attributes)

    mix = None
    has_adjusters = len(scored.columns) or fitted.partners
    if informs_target and has_adjusters and len(groups) >= groups.numbers.shape[1] + _FEWEST_FOR_MIX:
        adjustment, mix = _with_mix(fitted, scored)
    if table.has_slopes:
        scored = replace(scored, adjustment=adjustment)
        return LearnedMix(fitted, adjustment, scored, scored.statistics(), mix)

    if textbook and (fitted.terms or not table.link):
        evidence = fitted.evidence()
    elif fitted.terms:
        evidence = _unweighted(fitted.evidence(), fitted.noise / table.rows.by_group(table.rows.weight), weights)
        evidence = evidence.widened(scored.variance_from_slopes(table.rows.weight))
    else:  # no group has much say in the coefficients, so each is scored as a new one would be
        evidence = replace(scored, adjustment=adjustment).evidence()
    adjusted = scored.groups(evidence)
    if not isinstance(adjusted, Measurements) or adjusted.sigma:
        return LearnedMix(fitted, adjustment, scored, adjusted, mix)

    # The squares are scaled to give the fit's σ²: when pooled or, for the textbook fit, by the groups' own REML.
    df = fitted.noise_df()
    squares = fitted.noise * (max(df - fitted.surprise(evidence), df / 4) if textbook else df)
    squares_share = squares / float(weights @ adjusted.squares)
    df_share = df / float(adjusted.squares_df.sum())
    adjusted = replace(adjusted, squares=adjusted.squares * squares_share, squares_df=adjusted.squares_df * df_share)
    # These rows' residuals are too small by what their levels took up, which new rows' will not be.
    adjustment = replace(adjustment, squares_share=df_share if fitted.terms else squares_share, df_share=df_share)
    return LearnedMix(fitted, adjustment, scored, adjusted, mix)


def _with_mix(fitted: FittedRows, scored: ScoredRows) -> tuple[Adjustment, Array]:
    """The adjustment with what a group's mix of rows says of its level; and the mix of the fitted groups."""
    axes, mix = _learn_axes(fitted, scored)
    score = mix[:, 0] - mix[:, 0].mean()
    slope = fitted.fit.levels @ score * fitted.unit / (score @ score + _FAINT_RIDGE * len(score))
    adjustment = replace(scored.adjustment, axes=axes, mix_slope=float(slope))
    table = fitted.table
    if len(scored.columns) and not (table.link or table.has_slopes):
        adjustment = replace(adjustment, slope_bias=table.slope_bias(scored))
    return adjustment, mix


def _learn_axes(fitted: FittedRows, scored: ScoredRows) -> tuple[MixAxes, Array]:
    """The axes of the columns and of the levels' effects, and the mix of the fitted groups."""
    rows = scored.rows
    count = len(scored.columns)
    total, means, within = pool(rows.group, rows.groups, rows.weight, scored.describing_columns(), rows.value)
    within[:count, :count] += scored.adjustment.adjusters.scatter(rows)[:-1, :-1]
    covariance = column_covariance(total, means, within)
    centres = means[:-1] @ total / total.sum()
    group_means = means[:-1].T
    for each in fitted.partners:  # a level's effect owes something to the group's own rows, which these leave out
        column = count + each.block - 1
        group_means[:, column] = group_means[:, column].mean() + each.means(0) * fitted.unit
    coefficients = np.append(scored.adjustment.coefficients.means, np.ones(len(scored.level_effects)))
    sizes = mix_sizes(scored.link, rows)
    axes = MixAxes.learn(group_means, sizes, centres, covariance, coefficients)
    return axes, axes.mix(group_means, sizes)


def _unweighted(evidence: Evidence, noise: Array, weights: Array) -> Evidence:
    """The evidence with each wild group's full weight back, since its own squares will say how noisy it is."""
    if weights.min() == 1:
        return evidence
    from_rows = np.maximum(1 / evidence.information - noise / weights, 0)
    return Evidence(evidence.estimate, np.zeros(len(noise)), 1 / (noise + from_rows))


def _learn_product(table: RowTable, groups: Attributes, additive: LearnedMix) -> Product | None:
    """The adjustment with a log link, unless the evidence is for the `additive` one."""
    robust, scale = table.robust_amounts()
    rows = scaled(robust, np.full(len(robust), 1 / scale))
    shift, unit = additive.fitted.table.working_units
    added = (shift + unit * additive.fitted.fit.predictor + additive.fitted.table.offset) / scale
    positive = np.maximum(added, _LEAST_MEAN)
    chance_of_growth = Growth.of(rows, positive).chance
    if not chance_of_growth:
        return None

    def mean_and_noise(fit: RowFit | None) -> tuple[Array, AmountNoise]:
        if fit is None:
            return positive, AmountNoise.of(rows, positive, 0.0)
        mean = unit_moments(fit.model.link, fit.model.offset + fit.predictor)[1]
        leverages = np.minimum(fit.model.rows.weight * mean * fit.conditional_variance(fit.model.own + 1), 1)
        return mean, AmountNoise.of(rows, mean, leverages.sum() + len(table.columns))

    def exposures(fit: RowFit | None) -> Array:
        mean, noise = mean_and_noise(fit)
        return mean * noise.precision(rows, mean)

    fitted = penalised_fit(replace(table, rows=rows), groups, exposures)
    mean, noise = mean_and_noise(fitted.fit)
    share = chance_of_growth * chance_of_product(rows, added, mean, noise)
    if not share:
        return None
    product = Product(_log_adjustment(table, fitted, scale, noise.dispersion), noise.power, share)
    scored = ScoredRows(replace(additive.adjustment, product=product), table.plain, table.rows, table.attributes)
    total = robust.weight @ (scored.ratios().mean[rows.group] * scored.factors)
    # Among zeros a few amounts can be fitted exactly, by factors so extreme that the total is lost in rounding.
    return replace(product, balance=float(robust.weight @ robust.value / total)) if total > 0 else None


def _log_adjustment(table: RowTable, fitted: FittedRows, scale: float, dispersion: float) -> Adjustment:
    """The adjustment from a fit to the amounts over `scale`, with factors that average 1 over the table."""
    logs = replace(fitted.adjustment(), link=LOG_OF_AMOUNT, distribution=None, noise=dispersion)
    logs = replace(logs, confounded_levels=float(fitted.confounded_variance().mean()))
    scored = ScoredRows(logs, table.plain, table.rows, table.attributes)
    sizes = table.rows.weight * np.exp(scored.scores - scored.scores.max())
    average = float(np.log(sizes.sum() / table.rows.weight.sum()) + scored.scores.max())
    centre = scale * float(np.exp(fitted.levels_of_groups + average).mean())
    return replace(logs, average=logs.average + average, centre=centre, pivot=scored.columns @ sizes / sizes.sum())
