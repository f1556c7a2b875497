"""A learned adjustment, which turns any group's rows into statistics at the mix of the table that it was learned on.

A row's score is what its adjusters add to its group's level, on the link scale. Scores average 0 over that table.
"""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from ebshrink.latent.prediction import KeptEffects, NewRows
from ebshrink.latent.rows import LEAST_VARIANCE, CaseRows, Evidence, Link, unit_moments
from ebshrink.likelihoods.binomial import Binomial
from ebshrink.likelihoods.counts import Counts
from ebshrink.likelihoods.groups import Groups
from ebshrink.likelihoods.normal import Measurements
from ebshrink.models.adjuster_pairs import AdjusterPairs
from ebshrink.models.amounts import scaled, variance_at
from ebshrink.models.incomplete_rows import IncompleteRows
from ebshrink.numerics.codes import combined, first_rows, sum_by
from ebshrink.numerics.types import Array, Rows
from ebshrink.terms.adjusters import FEW_LEVELS, Adjusters
from ebshrink.terms.base import Attributes, FittedTerm, check
from ebshrink.terms.bend import Bend, sum_of_bends
from ebshrink.terms.levels import Levels
from ebshrink.terms.mundlak import MixAxes
from ebshrink.terms.slope import GroupSlopes, LevelPrior, OwnLines
from ebshrink.terms.slope_noise import SlopeNoise

_MOST_STEPS, _TOLERANCE = 100, 1e-7
_GRID_POINTS, _FARTHEST_SCORE = 256, 20.0
_CLEAR_SLOPE = 3.0  # standard errors
LOG_OF_AMOUNT = "log value"


def link_of(groups: Groups, rows: CaseRows) -> Link:
    """The family of a row's noise. Rows with expected chances are binary, though their groups are ratios."""
    if rows.offset is not None:
        return Binomial(np.zeros(0), np.zeros(0))
    return groups.likelihood(None) if isinstance(groups, Counts) else None


def link_name(link: Link) -> str:
    """The name that a likelihood gives its link."""
    return link.link if link else "value"


def mix_sizes(link: Link, rows: CaseRows) -> Array:
    """How many draws each group's mix is the mean of: rows or trials. A mix of exposures is taken as exact."""
    if link is None:
        return rows.by_group(rows.rows)
    return rows.by_group(rows.weight) if np.isfinite(link.support[1]) else np.full(rows.groups, np.inf)


@dataclass(frozen=True)
class ScoreDistribution:
    """The rows' scores over the whole table, on a grid."""

    scores: Array
    shares: Array

    def __post_init__(self) -> None:
        check(self.scores.shape == self.shares.shape and self.shares.min(initial=0) >= 0, "the scores do not match")
        check(self.shares.any(), "the mix of rows is empty")

    @classmethod
    def of(cls, scores: Array, shares: Array) -> "ScoreDistribution":
        """The scores on a grid. Each is split between its two neighbours there, which keeps the mean."""
        scores = np.clip(scores, -_FARTHEST_SCORE, _FARTHEST_SCORE)
        grid = np.linspace(scores.min(), scores.max() + 1e-9, _GRID_POINTS)
        steps = (scores - grid[0]) / (grid[1] - grid[0])
        places = np.minimum(steps.astype(np.intp), _GRID_POINTS - 2)
        beyond = np.minimum(steps - places, 1)
        split = sum_by(places, shares * (1 - beyond), _GRID_POINTS)
        split += sum_by(places + 1, shares * beyond, _GRID_POINTS)
        return cls(grid[split > 0], split[split > 0])

    def value(self, link: Link, level: Array) -> tuple[Array, Array]:
        """What a group of each level would average on all the table's rows, and the slope of that in the level."""
        value, slope = np.zeros(len(level)), np.zeros(len(level))
        for score, share in zip(self.scores, self.shares, strict=True):
            mean, variance = unit_moments(link, level + score)
            value += share * mean
            slope += share * variance
        return value, slope


@dataclass(frozen=True)
class Adjustment:
    """What was learned of the rows' effects. Everything is on the link scale, in the data's units."""

    link: str
    factors: tuple[str, ...]  # the names of the categorical adjusters
    terms: tuple[FittedTerm, ...]  # the `Adjusters`, and then `Levels`
    average: float  # of the terms' sum over the table
    pivot: Array  # the columns' means at which the uncertainty in the coefficients does not move a group's value
    centre: float  # the level of a typical group
    spread: float  # the variance of the levels
    noise: float = 1.0  # σ², or 1 for counts
    distribution: ScoreDistribution | None = None  # for counts; without one, a ratio refers to the group's own rows
    axes: MixAxes | None = None  # where the mix informs the target; of the columns, and then each `Levels` term
    mix_slope: float = 0.0  # of a group's level on its mix, in the direction of the score
    squares_share: float = 1.0  # what multiplies each group's residual squares
    df_share: float = 1.0  # and their degrees of freedom
    plain_sigma: float | None = None  # the sd of a group's rows as they stand
    bends: tuple[FittedTerm, ...] = ()  # of the numbers' lines; each averages 0 over the table
    pairs: AdjusterPairs | None = None
    product: "Product | None" = None  # where the effects on amounts may multiply
    slope_bias: Array | None = None  # the coefficients less those within groups alone, where the mix informs the target
    incomplete: IncompleteRows | None = None  # where rows that lack an adjuster do better or worse than the others
    slope_noise: SlopeNoise | None = None  # where groups have slopes, and the textbook's variances will not do
    own_slopes: Array | None = None  # and the variances of their slopes on the `sloped_columns`, over their σ²
    confounded_levels: float = 0.0  # a typical group's `RowFit.confounded_variance`
    slopes_extra_variance: float = 0.0  # older models have this in its place: a share for each unit of kurtosis

    def __post_init__(self) -> None:
        check(all(isinstance(term, Levels) for term, _ in self.terms[1:]), "an adjustment has a term for groups")
        check(all(isinstance(term, Bend) for term, _ in self.bends), "an adjustment has a bend that is none")
        columns = len(self.adjusters.sources)
        check(len(self.pivot) == len(self.terms[0].effects.means) == columns, "the coefficients do not match")
        check(self.slope_bias is None or len(self.slope_bias) == columns, "the coefficients do not match")
        check(min(self.noise, self.squares_share, self.df_share) > 0, "an adjustment is out of range")
        check(min(self.spread, self.confounded_levels) >= 0, "an adjustment is out of range")
        if self.own_slopes is not None:
            check(len(self.own_slopes) == columns - 1 + len(self.few_levels), "the coefficients do not match")
            check((self.own_slopes >= 0).all(), "an adjustment is out of range")
        check(self.slopes_extra_variance >= 0, "the slopes' extra variance is out of range")
        adjusts_counts = self.link not in ("value", LOG_OF_AMOUNT) and bool(self.factors or self.adjusters.units.size)
        check((self.distribution is not None) == adjusts_counts, "the mix of rows is misplaced")

    @property
    def adjusters(self) -> Adjusters:
        term = self.terms[0].term
        check(isinstance(term, Adjusters), "an adjustment has no adjusters")
        assert isinstance(term, Adjusters)
        return term

    @property
    def few_levels(self) -> list[int]:
        """The places, among the `Levels`, of the factors that have few."""
        levels = enumerate(self.terms[1:])
        return [at for at, (term, kept) in levels if term.kind == "adjuster" and 0 < kept.means.size <= FEW_LEVELS]

    @property
    def coefficients(self) -> KeptEffects:
        """The coefficients of the adjusters' columns."""
        return self.terms[0].effects


@dataclass(frozen=True)
class Product:
    """A second adjustment, with a log link, in which a row's score says by what its group's value is multiplied."""

    adjustment: Adjustment  # its factors average 1 over the table, its `centre` is a value and its `noise` relative
    power: float  # of the mean, in a row's variance
    share: float  # its weight against the additive adjustment
    balance: float = 1.0  # multiplies the groups' values, so that on their own rows they give the table's total

    def __post_init__(self) -> None:
        check(self.adjustment.link == LOG_OF_AMOUNT and not self.adjustment.product, "a product is misplaced")
        check(0 < self.share <= 1 and 1 <= self.power <= 2 and self.balance > 0, "a product is out of range")

    def blend(self, added: Array, multiplied: Array) -> Array:
        """The two adjustments' answers, by their weights."""
        return multiplied if self.share == 1 else (1 - self.share) * added + self.share * multiplied


class _Pairs(NamedTuple):
    """The levels of one term that each group meets. An error in a level is shared by all the group's rows of it."""

    pair: Rows  # for each entry
    group: Rows  # for each pair
    variance: Array  # for each pair


@dataclass(frozen=True, eq=False)
class ScoredRows:
    """Some groups' rows under an adjustment. `plain` are the groups' statistics as they stand."""

    adjustment: Adjustment
    plain: Groups
    rows: CaseRows
    attributes: Attributes

    @cached_property
    def link(self) -> Link:
        return link_of(self.plain, self.rows)

    @cached_property
    def columns(self) -> Array:
        """Columns × entries."""
        return self.adjustment.adjusters.columns(self.attributes)

    @cached_property
    def _levels(self) -> list[NewRows]:
        return [term.design(self.attributes) for term, _ in self.adjustment.terms[1:]]

    @cached_property
    def level_effects(self) -> Array:
        """Terms × entries."""
        effects = np.zeros((len(self._levels), len(self.rows)))
        for row, new, (_, kept) in zip(effects, self._levels, self.adjustment.terms[1:], strict=True):
            row[:] = new.design.expand(kept.means) if kept.means.size else 0.0
        return effects

    def describing_columns(self) -> Array:
        """The columns whose means are a group's mix: each bent as far as its slope is clear, and then the levels."""
        columns = np.vstack([self.columns, self.level_effects])
        slopes = self.adjustment.coefficients
        for term, kept in self.adjustment.bends:
            assert isinstance(term, Bend)
            at = self.adjustment.adjusters.sources.index((term.column, 0))
            slope, variance = slopes.means[at], slopes.variances[at]
            columns[at] += term.at(self.rows, kept.means) * slope / (slope**2 + _CLEAR_SLOPE**2 * variance)
        return columns

    @cached_property
    def adjusters_scores(self) -> Array:
        """What each entry's adjusters add to its group's level."""
        adjustment = self.adjustment
        scores: Array = adjustment.coefficients.means @ self.columns + self.level_effects.sum(axis=0)
        scores += adjustment.pairs.at(self.attributes) if adjustment.pairs else 0.0
        return scores + sum_of_bends(adjustment.bends, self.rows) - adjustment.average

    @cached_property
    def scores(self) -> Array:
        """Each entry's score, with the log odds of its expected chance if it has one."""
        return self.adjusters_scores if self.rows.offset is None else self.adjusters_scores + self.rows.offset

    def expected(self) -> Array:
        """What a typical group would score on each group's rows."""
        rows = self.rows
        total = rows.by_group(rows.weight * unit_moments(self.link, self.adjustment.centre + self.scores)[0])
        size = rows.by_group(rows.weight) if rows.offset is None else self.plain.size
        expected = total / np.where(size > 0, size, np.nan)
        product = self.adjustment.product
        if not product:
            return expected
        return product.blend(expected, product.adjustment.centre * rows.means(self.factors) + 0 * expected)

    @cached_property
    def factors(self) -> Array:
        """Under the adjustment's product, what each entry's adjusters multiply its group's value by."""
        assert self.adjustment.product
        scores = replace(self, adjustment=self.adjustment.product.adjustment).scores
        return np.exp(np.clip(scores, -_FARTHEST_SCORE, _FARTHEST_SCORE))

    def ratios(self) -> Measurements:
        """Under the product, the groups' means of each amount over its factor, weighted by their precisions."""
        product, factors = self.adjustment.product, self.factors
        assert product
        rows = scaled(self.rows, product.balance / factors).weighted(factors**2 / variance_at(factors, product.power))
        groups = _Ratios(product.adjustment, self.plain, rows, self.attributes).statistics()
        assert isinstance(groups, Measurements)
        return groups

    def with_product(self, added: Groups) -> Groups:
        """The statistics under the additive adjustment, blended with those under any product."""
        product = self.adjustment.product
        if not product:
            return added
        assert isinstance(added, Measurements)
        ratios = self.ratios()
        squares = ratios.squares * added.squares_df / np.where(ratios.squares_df > 0, ratios.squares_df, 1.0)
        return replace(
            added,
            mean=product.blend(added.mean, ratios.mean),
            unit_se=product.blend(added.unit_se, ratios.unit_se),
            squares=product.blend(added.squares, squares),
        )

    @cached_property
    def mix(self) -> Array | None:
        """Each group's mix of rows, if that informs the target; see `MixAxes.mix`."""
        if (axes := self.adjustment.axes) is None:
            return None
        means = self.rows.means(self.describing_columns().T)
        return axes.mix(means, mix_sizes(self.link, self.rows))

    def statistics(self) -> Groups:
        """Each group's statistics at the table's mix, as if the group were new. With slopes, they are its slope's."""
        adjustment, lines = self.adjustment, self.own_lines
        if lines is None:
            return self.with_product(self.groups(self.evidence()))
        errors = ((each.pair, each.variance) for each in self._pairs)
        slopes = lines.slopes(
            adjustment.coefficients.means[0],
            errors,
            self._squares_within_entries(),
            adjustment.slope_noise,
            adjustment.slopes_extra_variance,
        )
        return replace(slopes, sigma=self.plain.sigma) if isinstance(self.plain, Measurements) else slopes

    @cached_property
    def own_lines(self) -> OwnLines | None:
        """Each group's line, where the groups have slopes."""
        adjustment = self.adjustment
        term = next((term for term, _ in adjustment.terms if isinstance(term, GroupSlopes)), None)
        prior = LevelPrior(adjustment.centre, adjustment.spread, adjustment.noise)
        lines = term.own_lines(self.rows, self.attributes, self.link, self.scores, prior) if term else None
        if lines is None or adjustment.own_slopes is None:
            return lines
        return lines.without_own_slopes(self.sloped_columns(), adjustment.own_slopes, adjustment.slope_noise)

    def sloped_columns(self) -> Array:
        """The adjusters whose slopes may differ by group, beside the first. A factor is read as its levels' effects."""
        return np.vstack([self.columns[1:], self.level_effects[self.adjustment.few_levels]])

    def evidence(self) -> Evidence:
        """What the rows say of each group's level, where the group had little or no part in learning the adjustment.

        Rows that share an uncertain level are discounted, which for one such term is generalised least squares.
        """
        adjustment, rows, pairs = self.adjustment, self.rows, self._pairs
        from_mix = np.zeros(rows.groups) if self.mix is None else adjustment.mix_slope * self.mix[:, 0]
        level = likely = adjustment.centre + from_mix
        uncertainty = np.sum([each.variance[each.pair] for each in pairs], axis=0) if pairs else None
        for _ in range(_MOST_STEPS):
            mean, variance = unit_moments(self.link, level[rows.group] + self.scores, uncertainty)
            weight = rows.weight * variance / adjustment.noise
            kept = weight / (1 + sum((x.variance * np.bincount(x.pair, weight))[x.pair] for x in pairs))
            total = rows.by_group(kept)
            scatter = rows.by_group(kept * (kept / weight))
            for each in pairs:
                scatter += sum_by(each.group, each.variance * np.bincount(each.pair, kept) ** 2, rows.groups)
            scale = total / np.where(scatter > 0, scatter, 1.0)
            evidence = Evidence(level, scale * rows.by_group(kept * (rows.value - mean) / variance), scale * total)
            if self.link is None:
                break
            # The quadratic is taken under a prior somewhat wider than the learned one, so that it suits outliers too.
            precision = 1 / (adjustment.spread + 0.25)
            step = (evidence.score - precision * (level - likely)) / (evidence.information + precision)
            if np.abs(step).max(initial=0) < _TOLERANCE:
                break
            level = level + step / np.maximum(np.abs(step), 1)
        return evidence.widened(self.variance_from_slopes(kept))

    def variance_from_slopes(self, weight: Array) -> Array:
        """What the uncertainty in the coefficients and the bends adds to the variance of each group's level."""
        gaps = self.rows.means(self.columns.T, weight) - self.adjustment.pivot
        variance: Array = np.sum((gaps @ self.adjustment.coefficients.moves.T) ** 2, axis=1)
        for term, kept in self.adjustment.bends:
            assert isinstance(term, Bend)
            variance += np.sum((term.group_means(self.rows, weight) @ kept.moves.T) ** 2, axis=1)
        return variance

    def confounded_variance(self, adjusted: Groups, from_levels: Array | None = None) -> Array | None:
        """The squared error that the adjustment passes to each `adjusted` value, and that no shrinking takes out.

        The slopes' variance and likely bias move all the groups in step with their mix, which the target follows.
        `from_levels` is the `RowFit.confounded_variance` of fitted groups. New ones get a typical one's.
        """
        adjustment = self.adjustment
        parts = [] if adjustment.slope_bias is None else [np.sum(self.slope_errors**2, axis=1)]
        if adjustment.confounded_levels:
            variance = np.full(self.rows.groups, adjustment.confounded_levels) if from_levels is None else from_levels
            if adjustment.distribution:
                variance = variance * adjustment.distribution.value(self.link, self.evidence().level)[1] ** 2
            if product := adjustment.product:
                value = np.nan_to_num(adjusted.raw, nan=product.adjustment.centre)
                variance = product.blend(variance, product.adjustment.confounded_levels * value**2)
            parts.append(variance)
        return np.sum(parts, axis=0) if parts else None

    @cached_property
    def slope_errors(self) -> Array:
        """Groups × the slopes' independent errors, and any likely bias: how far one sd of each moves a level."""
        moves, bias = self.adjustment.coefficients.moves, self.adjustment.slope_bias
        gaps = self.rows.means(self.columns.T) - self.adjustment.pivot
        errors: Array = gaps @ (moves if bias is None else np.vstack([moves, bias])).T
        return errors

    def groups(self, evidence: Evidence) -> Groups:
        """Statistics of the same family as the plain ones, that say what the evidence says."""
        adjustment, plain, rows = self.adjustment, self.plain, self.rows
        if isinstance(plain, Measurements):
            with np.errstate(divide="ignore"):
                unit_se = 1 / np.sqrt(evidence.information * adjustment.noise)
            return replace(
                plain,
                mean=evidence.estimate,
                unit_se=unit_se,
                squares=adjustment.squares_share * self.residual_squares(),
                squares_df=adjustment.df_share * np.maximum(rows.by_group(rows.rows) - 1, 0),
                lowest=None,
                highest=None,
            )
        assert isinstance(plain, Counts)
        mean, variance = unit_moments(self.link, evidence.level[rows.group] + self.scores)
        information = rows.weight * variance
        if adjustment.distribution:
            value, slope = adjustment.distribution.value(self.link, evidence.level)
        else:
            value = rows.by_group(rows.weight * mean) * plain.step
            slope = rows.by_group(information) * plain.step
        pearson = rows.squares((rows.value - mean) / variance, information)
        return _equivalent_counts(plain, evidence, value, slope, pearson)

    def residual_squares(self) -> Array:
        """Each group's sum of squared residuals about its own mean, less the share that its uncertain levels add."""
        adjustment, rows = self.adjustment, self.rows
        squares = rows.squares(rows.value - self.scores, rows.weight) + self._squares_within_entries()
        total = rows.by_group(rows.weight)
        noise = adjustment.noise * np.maximum(rows.by_group(rows.rows) - 1, 0)
        expected = noise.copy()
        for each in self._pairs:
            weight = np.bincount(each.pair, rows.weight)
            expected += sum_by(each.group, each.variance * weight * (1 - weight / total[each.group]), rows.groups)
        return squares * (noise / np.where(noise > 0, expected, 1.0))

    def _squares_within_entries(self) -> Array | float:
        if self.rows.scatter is None:
            return 0.0
        return np.maximum(self.rows.by_group(self.rows.scatter @ self._contrast @ self._contrast), 0)

    @property
    def _contrast(self) -> Array:
        """The vector whose product with a row's [numbers, value] is its fitted value less its own."""
        contrast: Array = np.append(self.adjustment.coefficients.means, -1) @ self.adjustment.adjusters.embedding()
        return contrast

    @cached_property
    def _pairs(self) -> list[_Pairs]:
        pairs = []
        for new, (term, kept) in zip(self._levels, self.adjustment.terms[1:], strict=True):
            assert isinstance(term, Levels)
            variances = new.variance + (new.design.expand(kept.variances) if kept.means.size else 0.0)
            if np.any(variances) and not isinstance(term, GroupSlopes):
                pair = combined(self.rows.group, self.attributes.codes(term.keys))
                first = first_rows(pair)
                pairs.append(_Pairs(pair, self.rows.group[first], np.asarray(variances)[first]))
        return pairs


class _Ratios(ScoredRows):
    """Amounts over their factors. No score is left to take out, but its uncertainty is, as a share of the value."""

    @cached_property
    def scores(self) -> Array:
        return np.zeros(len(self.rows))


def _equivalent_counts(plain: Counts, evidence: Evidence, value: Array, slope: Array, pearson: Array) -> Counts:
    """The count and size whose likelihood has the same score and information, at a true `value` with this `slope`.

    A count cannot leave its range, and one at an end of the range stays there. The score then decides the size.
    `pearson` is each group's χ² among its rows.
    """
    family = plain.likelihood(None)
    unit_variance = family.unit_variance(value)
    slope = np.maximum(slope, LEAST_VARIANCE)
    excess = evidence.score * unit_variance / slope  # count − size × value
    room = np.where(excess < 0, value, family.support[1] - value)
    least_size = np.abs(excess) / np.maximum(room, LEAST_VARIANCE)
    at_an_end = (plain.count == 0) | (plain.count == plain.most)
    size = np.maximum(np.where(at_an_end, 0, evidence.information * unit_variance / slope**2), least_size)
    most = replace(plain, size=size).most
    count = np.where(at_an_end, np.where(plain.count == 0, 0, most), np.clip(size * value + excess, 0, most))
    equivalent = replace(plain, count=count, size=size)
    if plain.size_squares is None:
        return equivalent
    rate = np.nan_to_num(equivalent.raw)
    return replace(
        equivalent,
        count_squares=count * rate + pearson * family.unit_variance(rate),
        size_squares=plain.size_squares * (size * plain.step) ** 2,
    )
