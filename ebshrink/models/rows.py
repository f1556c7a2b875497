"""The model of the rows: a `RowTable` is fitted, and `FittedRows` reads the fit in the data's own units.

The textbook fit is lme4's: by REML, with fixed coefficients for a factor with few levels. The penalised fit is under
the hyperprior. It bends the numbers' lines, shrinks every factor, looks for interactions and clusters, and allows for
strong groups getting easy rows.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from ebshrink.errors import InputError
from ebshrink.latent.blocks import Banded, Block, Indexed
from ebshrink.latent.prediction import KeptEffects
from ebshrink.latent.rows import CaseRows, Evidence, Link, Pooling, RowFit, RowModel, pool, unit_moments
from ebshrink.latent.variances import FOR_ESTIMATES, REML
from ebshrink.likelihoods.groups import Groups
from ebshrink.likelihoods.normal import Measurements
from ebshrink.likelihoods.poisson import Rates
from ebshrink.models.adjuster_pairs import AdjusterPairs
from ebshrink.models.adjustment import (
    Adjustment,
    ScoreDistribution,
    ScoredRows,
    link_name,
    link_of,
    mix_sizes,
)
from ebshrink.numerics.codes import combined, first_rows, lies_within
from ebshrink.numerics.types import Array
from ebshrink.terms.adjusters import SLOPE_SD, Adjusters, Flaw
from ebshrink.terms.base import Attributes, FittedTerm
from ebshrink.terms.bend import BendSearch, Shapes, sum_of_bends
from ebshrink.terms.builder import Wanted, cluster_terms, group_terms, row_terms
from ebshrink.terms.levels import Levels
from ebshrink.terms.mundlak import MixAxes, Partners, with_partners
from ebshrink.terms.regression import Regression

_WILD = 100.0  # times the median group's variance
_ROUNDOFF = 1e-13  # of a sum of squares
_FAINT = 1e-8  # a precision that only keeps collinear covariates from stopping the fit before they are named
_MOST_ROUNDS = 12
_BENDS_SETTLED = 0.3  # a move of all the bends together, in standard errors
_WEIGHTS_SETTLED = 0.02  # a typical change in their logarithms


class NoResidualsError(InputError):
    """The adjusters leave nothing from which to estimate σ."""

    def __init__(self) -> None:
        super().__init__(
            "Within the groups, the columns to adjust for explain the values exactly, so the noise cannot be "
            "estimated. Adjust for fewer columns, or state the noise."
        )


class _Pooled(NamedTuple):
    """The rows' [columns, value], pooled by group."""

    weights: Array
    means: Array
    within: Array  # the products about those means


@dataclass(frozen=True, eq=False)
class RowTable:
    """Groups that all have rows, and rows whose levels are numbered without gaps."""

    plain: Groups
    rows: CaseRows
    attributes: Attributes  # of the rows
    adjusters: Adjusters
    has_slopes: bool = False  # on the first of the numbers
    bends: tuple[FittedTerm, ...] = ()  # the model takes them as known
    pairs: AdjusterPairs | None = None  # and these too

    @cached_property
    def link(self) -> Link:
        return link_of(self.plain, self.rows)

    @cached_property
    def columns(self) -> Array:
        """Columns × entries."""
        return self.adjusters.columns(self.attributes)

    @cached_property
    def offset(self) -> Array:
        """The part of each entry's predictor that the model does not learn, on the link scale."""
        offset = sum_of_bends(self.bends, self.rows) + (self.pairs.at(self.attributes) if self.pairs else 0.0)
        return offset if self.rows.offset is None else offset + self.rows.offset

    @property
    def rows_are_counts(self) -> bool:
        """Whether a row is a count, which unlike an outcome of 0 or 1 can vary more than its family allows."""
        if self.link is None:
            return False
        return bool(np.isinf(self.link.support[1]) or (self.rows.weight != self.rows.rows).any())

    @property
    def residual_df(self) -> float:
        """The degrees of freedom that the groups and the coefficients leave."""
        return float(self.rows.rows.sum() - self.rows.groups - len(self.columns))

    def flaws(self) -> list[Flaw]:
        """The adjusters that cannot be used."""
        within = self._pooled.within[:-1, :-1] / self.rows.weight.sum()
        return self.adjusters.flaws(
            self.rows, within, column_covariance(*self._pooled), rows_differ=self.rows_are_counts
        )

    @cached_property
    def robust_weights(self) -> Array:
        """A weight for each group that caps its variance, so that one mistyped value cannot set every adjustment."""
        if not isinstance(self.plain, Measurements) or not self.plain.squares.any():
            return np.ones(self.rows.groups)
        variances = self.plain.squares / np.maximum(self.plain.squares_df, 1)
        bound = _WILD * float(np.median(variances[variances > 0]))
        return bound / np.maximum(variances, bound)

    def robust_amounts(self) -> tuple[CaseRows, float]:
        """The rows with robust weights, and their mean amount with each group's capped.

        Squares decide the noise of amounts, so the wildest groups get even less weight than `robust_weights` gives.
        """
        weights = self.robust_weights
        rows = self.weighted(weights * np.minimum(_WILD * weights, 1)).rows
        means = rows.means(rows.value)
        capped = np.minimum(means, _WILD * np.median(means[means > 0]))
        return rows, float(np.average(capped, weights=rows.by_group(rows.weight)))

    def weighted(self, weights: Array) -> "RowTable":
        """The same, with these weights on each group's rows."""
        return self if weights.min() == 1 else replace(self, rows=self.rows.weighted(weights[self.rows.group]))

    @property
    def holds_amounts(self) -> bool:
        """Whether the rows are measurements that are never negative, and could be fitted with a log link."""
        plain, rows = self.plain, self.rows
        if not isinstance(plain, Measurements) or plain.sigma or plain.transform != "identity" or self.has_slopes:
            return False
        lowest = rows.value if plain.lowest is None else plain.lowest
        return not (lowest < 0).any() and bool(rows.value.any()) and not rows.averages_numbers

    def as_rates(self, weight: Array) -> "RowTable":
        """The same values, as rates in these exposures."""
        rows = replace(self.rows, weight=weight)
        return replace(self, plain=Rates(rows.by_group(weight * rows.value), rows.by_group(weight)), rows=rows)

    @cached_property
    def working_units(self) -> tuple[float, float]:
        """The shift and the unit: a value on the link scale is the shift plus the unit times the model's value."""
        rows = self.rows
        weight = rows.weight.sum()
        if self.link:
            pooled = self.link.centre_at(np.array((rows.weight @ rows.value + 0.5) / (weight + weight / len(rows))))
            return float(pooled) if rows.offset is None else 0.0, 1.0
        assert isinstance(self.plain, Measurements)
        return float(rows.weight @ rows.value / weight), self.plain.sigma or self._residual_sd()

    def model(self, terms: list[Levels], groups: Attributes, power: float) -> RowModel:
        """The model with these terms for the rows, and the builder's for the groups, under this hyperprior."""
        rows = self.rows
        shift, unit = self.working_units
        blocks = [term.block(self.attributes) for term in terms]
        loading = next((block.loading for block in blocks if block.loading is not None), None)
        pooling = Pooling(combined(rows.group, *(block.codes for block in blocks)), loading)
        row_blocks = tuple(block.take(first_rows(pooling.cell)[pooling.of_observations]) for block in blocks)
        group_blocks = self._group_blocks(groups, penalised=power != REML)
        offset: Array | float
        if self.link:
            scatter = np.pad(self.adjusters.block(self.attributes).known_precision, (0, 1))
            offset = shift + self.offset
            known_noise = True
        else:
            assert isinstance(self.plain, Measurements)
            scaling = np.append(np.ones(len(self.columns)), 1 / unit)
            scatter = self.adjusters.scatter(rows) * np.outer(scaling, scaling)
            rows = replace(rows, value=(rows.value - shift - self.offset) / unit)
            offset = 0.0
            known_noise = bool(self.plain.sigma)
        return RowModel(
            rows=rows,
            link=self.link,
            columns=self.columns,
            scatter=scatter,
            offset=offset,
            pooling=pooling,
            row_blocks=row_blocks,
            group_blocks=group_blocks,
            known_noise=known_noise,
            power=power,
        )

    def _group_blocks(self, groups: Attributes, *, penalised: bool) -> tuple[Block, ...]:
        """The blocks that the groups share. A drift is left out, since the groups' own effects cover it."""
        regression = Regression("regression", "fixed", SLOPE_SD**-2 if self.link else _FAINT)
        shared, _ = group_terms(groups, Wanted(penalised=penalised, margins=penalised, size_trend=penalised))
        blocks = (term.block(groups) for term in (regression, *shared))
        return tuple(block for block in blocks if not isinstance(block, Banded))

    def mix_of_columns(self) -> Array | None:
        """The groups' mix before any fit, with the rows scored by least squares within groups."""
        if not len(self.columns):
            return None
        means = self._pooled.means[:-1].T
        sizes = mix_sizes(self.link, self.rows)
        axes = MixAxes.learn(
            means, sizes, np.zeros(len(self.columns)), column_covariance(*self._pooled), self._slopes_within()
        )
        return axes.mix(means, sizes)

    @cached_property
    def _pooled(self) -> _Pooled:
        rows = self.rows
        total, means, within = pool(rows.group, rows.groups, rows.weight, self.columns, rows.value)
        return _Pooled(total, means, within + self.adjusters.scatter(rows))

    def slope_bias(self, scored: ScoredRows) -> Array:
        """How far comparisons between groups have moved the coefficients: the slopes of the residuals within groups."""
        rows = self.rows
        residuals = rows.value - scored.scores
        products = scored.columns @ (rows.weight * (residuals - rows.means(residuals)[rows.group]))
        products -= self.adjusters.scatter(rows)[:-1] @ np.append(scored.adjustment.coefficients.means, -1)
        return np.asarray(np.linalg.lstsq(self._pooled.within[:-1, :-1], -products, 1e-12)[0], dtype=np.float64)

    def _slopes_within(self) -> Array:
        within = self._pooled.within
        return np.asarray(np.linalg.lstsq(within[:-1, :-1], within[:-1, -1], 1e-12)[0], dtype=np.float64)

    def _residual_sd(self) -> float:
        self.plain.pooled_sigma()  # says so if even the plain values show no noise
        within = self._pooled.within
        squares = within[-1, -1] - within[-1, :-1] @ self._slopes_within()
        if self.residual_df < 1 or squares <= _ROUNDOFF * within[-1, -1]:
            raise NoResidualsError
        return float(np.sqrt(squares / self.residual_df))


def column_covariance(total: Array, means: Array, within: Array) -> Array:
    """The covariance of the columns over all rows, from what `pool` gives."""
    gaps = means[:-1].T - means[:-1] @ total / total.sum()
    covariance: Array = (within[:-1, :-1] + total * gaps.T @ gaps) / total.sum()
    return covariance


class AdjusterLevels(NamedTuple):
    """What was learned of a term for the rows, on the link scale."""

    term: Levels
    variance: float
    means: Array
    variances: Array
    average: float  # over the rows
    within_groups: bool


@dataclass(frozen=True, eq=False)
class FittedRows:
    """The fitted model of the rows, read in the data's own units."""

    table: RowTable
    terms: list[Levels]
    fit: RowFit
    partners: list[Partners]

    @cached_property
    def levels(self) -> list[AdjusterLevels]:
        """What was learned of each shrunken adjuster."""
        solution, rows = self.fit.solution, self.table.rows
        with_groups_part = {each.block: each.level_effects(self.fit) for each in self.partners}
        found = []
        for at, term in enumerate(self.terms, start=1):
            block = term.block(self.table.attributes)
            own = solution.means.blocks[at]
            means = with_groups_part.get(at, own) * self.unit
            found.append(
                AdjusterLevels(
                    term,
                    variance=float(solution.parameters.blocks[at][0] * self.noise + np.var(means - own * self.unit)),
                    means=means,
                    variances=solution.variances.blocks[at].diagonal * self.noise,
                    average=float(np.average(block.expand(means), weights=rows.weight)),
                    within_groups=lies_within(block.codes, rows.group),
                )
            )
        return found

    @property
    def unit(self) -> float:
        """One of the model's working units, on the link scale."""
        return self.table.working_units[1]

    @property
    def coefficients(self) -> Array:
        """The coefficients of the adjusters' columns, on the link scale."""
        return self.fit.solution.means.blocks[0] * self.unit

    @property
    def noise(self) -> float:
        """σ², or 1 for counts."""
        return self.fit.solution.noise * self.unit**2

    @property
    def levels_of_groups(self) -> Array:
        """Each group's level, on the link scale."""
        return self._level(self.fit.levels)

    def contrasts(self, at: int) -> tuple[Array, Array]:
        """Each level of the term at this place less its first, and the standard errors of those."""
        means = self.levels[at].means
        contrasts = np.eye(len(means))[1:] - np.eye(1, len(means))
        return means[1:] - means[0], np.sqrt(self.fit.solution.contrast_variances(at + 1, contrasts) * self.noise)

    def evidence(self) -> Evidence:
        """What the rows say of each group's level, on the link scale; see `RowFit.evidence`."""
        level, score, information = self.fit.evidence()
        return Evidence(self._level(level), score / self.unit, information / self.unit**2)

    def confounded_variance(self) -> Array:
        """See `RowFit.confounded_variance`. It is on the link scale."""
        if all(each.within_groups for each in self.levels):
            return np.zeros(self.table.rows.groups)
        return self.fit.confounded_variance() * self.unit**2

    def noise_df(self) -> float:
        """The degrees of freedom of a typical group's variance, part σ² and part each term's (Satterthwaite 1946)."""
        solution = self.fit.solution
        group = self.fit.model.cell_group
        weights = solution.data.weights
        totals = np.bincount(group, weights)
        residual_df = self.table.residual_df
        parts = [np.mean(1 / totals)]
        term_df = []
        for at, levels in enumerate(self.levels, start=1):
            variance: Array | float = levels.variance
            if not levels.within_groups:
                variance = solution.model.blocks[at].expand(self._differing(at))
            parts.append(np.sum(variance * (weights / totals[group]) ** 2) / (len(totals) * self.noise))
            (prior,) = solution.parameters.blocks[at]
            learned = prior * solution.own_precisions(at)
            residual_df = max(residual_df - learned.sum(), 1)
            # A variance that is held under a ceiling cannot be off by more than that.
            term_df.append(max(learned @ learned + (prior / levels.term.ceiling) ** 2, 1e-30))
        return float(np.clip(sum(parts) ** 2 / np.sum(np.square(parts) / [residual_df, *term_df]), 1, residual_df))

    def surprise(self, evidence: Evidence) -> float:
        """What the groups' own means add to the REML equation for σ², in degrees of freedom."""
        expected = self.fit.solution.own_precisions(self.fit.model.own) / self.noise
        return float((evidence.score**2 - expected) @ (1 / evidence.information))

    def pairs(self) -> AdjusterPairs | None:
        """The interactions that this fit has missed. Averages of rows cannot show any."""
        table, model = self.table, self.fit.model
        if table.has_slopes or table.rows.averages_numbers or len(table.columns) + len(self.terms) < 2:
            return None
        noise = self.fit.solution.noise
        if table.rows_are_counts:
            mean, variance = unit_moments(model.link, model.offset + self.fit.predictor)
            noise = max(float(model.rows.weight @ ((model.rows.value - mean) ** 2 / variance)) / len(model.rows), 1)
        return AdjusterPairs.learn(self.adjustment().terms, table.attributes, self.fit, self.unit, noise)

    def adjustment(self) -> Adjustment:
        """All that is needed to adjust any group's rows, except the axes of their mix."""
        table, solution = self.table, self.fit.solution
        own = self.fit.model.own
        covariance = solution.variances.covariances[0] * self.noise
        pivot = np.zeros(len(table.columns))
        distribution = None
        if table.link:
            rows, scores = table.rows, self._scores()
            mean, variance = unit_moments(table.link, self.levels_of_groups[rows.group] + scores)
            information = rows.weight * variance
            pivot = table.columns @ information / information.sum()
            if table.rows_are_counts:
                pearson = float(information @ ((rows.value - mean) / variance) ** 2) / max(table.residual_df, 1)
                covariance *= max(pearson, 1)
            if rows.numbers.size or rows.codes.size:  # shares of the trials, the exposure or the expected count
                distribution = ScoreDistribution.of(scores, rows.weight / table.plain.size.sum())
        adjusters = FittedTerm(table.adjusters, KeptEffects.with_covariance(self.coefficients, covariance))
        explained = (self.fit.levels - solution.means.blocks[own]) * self.unit
        return Adjustment(
            link=link_name(table.link),
            factors=tuple(key.name for key in table.attributes.keys[:-1]),
            terms=(adjusters, *self._shrunken_factors(), *self._unseen_levels()),
            average=self._average,
            pivot=pivot,
            centre=float(self.levels_of_groups.mean()),
            spread=float(explained.var() + solution.parameters.blocks[own][0] * self.noise),
            noise=self.noise,
            distribution=distribution,
            plain_sigma=table.plain.pooled_sigma(),
            bends=table.bends,
            pairs=table.pairs,
        )

    @property
    def _average(self) -> float:
        """The average over the rows of the shrunken adjusters' effects."""
        return float(sum(each.average for each in self.levels))

    def _scores(self) -> Array:
        """What each entry's adjusters and offset add to its group's level, without the clusters within groups."""
        table = self.table
        scores: Array = self.coefficients @ table.columns - self._average + table.offset
        for each in self.levels:
            if not each.within_groups:
                scores += each.means[each.term.block(table.attributes).codes]
        return scores

    def _level(self, working: Array) -> Array:
        """A group's level, under which the rows' scores average 0."""
        shift, unit = self.table.working_units
        return working * unit + shift + self._average

    def _differing(self, at: int) -> Array:
        """The variances by which a block's levels set groups apart. In the textbook fit they are always many."""
        if self.fit.model.power:
            return self.fit.solution.variances_about_mean(at, of_known=True) * self.noise
        return self.levels[at - 1].variances

    def _shrunken_factors(self) -> Iterator[FittedTerm]:
        """A term for each shrunken factor."""
        for at, each in enumerate(self.levels, start=1):
            if each.within_groups:  # a class is part of its group's own data, so its effect is not kept
                yield FittedTerm(replace(each.term, variance=each.variance), KeptEffects.exactly(np.zeros(0)))
            else:
                term, _ = each.term.learned(self.table.attributes, np.array([each.variance]), each.means)
                yield FittedTerm(term, KeptEffects.independent(each.means, self._differing(at)))

    def _unseen_levels(self) -> Iterator[FittedTerm]:
        """A term for each fixed factor, by which an unseen level is as uncertain as the known ones are different."""
        adjusters = self.table.adjusters
        for at in adjusters.usable_factors:
            labels = adjusters.labels[at]
            if not labels:
                continue
            effects = self.coefficients[[source == at + len(adjusters.units) for source, _ in adjusters.sources]]
            variance = float(np.var(np.append(0, effects), ddof=1))
            term = Levels(self.table.attributes.keys[at].name, "adjuster", (at,), (labels,), variance)
            yield FittedTerm(term, KeptEffects.exactly(np.zeros(len(labels))))


def textbook_fit(table: RowTable, groups: Attributes) -> FittedRows:
    """The fit by REML."""
    terms = row_terms(table.attributes, table.adjusters, slopes=table.has_slopes)
    return FittedRows(table, terms, table.model(terms, groups, REML).fit(), [])


def penalised_fit(
    table: RowTable, groups: Attributes, exposures: Callable[[RowFit | None], Array] | None = None
) -> FittedRows:
    """The fit under the hyperprior.

    `exposures` gives the rows' exposures from the last fit. With it the values are fitted as rates, by
    quasi-likelihood.
    """
    terms = row_terms(table.attributes, table.adjusters, slopes=table.has_slopes)
    table, search = _ready_to_bend(table)
    groups = replace(groups, mix=table.mix_of_columns())
    table = table.as_rates(exposures(None)) if exposures else table

    def settled(table: RowTable, start: RowFit | None) -> tuple[RowTable, RowFit]:
        fit = table.model(terms, groups, FOR_ESTIMATES).fit(start=start)
        for _ in range(_MOST_ROUNDS if search or exposures else 0):
            moved = changed = 0.0
            if search:
                rows_differ = not table.link or table.rows_are_counts
                bends, moved = search.step(fit, table.working_units[1], rows_differ=rows_differ)
                table = replace(table, bends=bends)
            if exposures:
                table = table.as_rates(exposures(fit))
                counts = table.rows.weight * table.rows.value
                changed = float(counts @ np.abs(np.log(table.rows.weight / fit.model.rows.weight)) / counts.sum())
            fit = table.model(terms, groups, FOR_ESTIMATES).fit(start=fit)
            if moved < _BENDS_SETTLED and changed < _WEIGHTS_SETTLED:
                break
        return table, fit

    table, fit = settled(table, None)
    if pairs := FittedRows(table, terms, fit, []).pairs():
        table, fit = settled(replace(table, pairs=pairs), fit)
    if clusters := cluster_terms(table.attributes, terms, fit):
        terms = terms + clusters
        fit = table.model(terms, groups, FOR_ESTIMATES).fit(start=fit)
    crossed = [
        at
        for at, block in enumerate(fit.model.row_blocks, start=1)
        if isinstance(block, Indexed) and not lies_within(block.codes, fit.model.cell_group)
    ]
    return FittedRows(table, terms, *with_partners(fit, crossed))


def _ready_to_bend(table: RowTable) -> tuple[RowTable, BendSearch | None]:
    """The table with its numbers fenced, and the search for their bends. Averages of rows cannot show a bend.

    The column on which the groups have slopes stays straight.
    """
    rows = table.rows
    numeric = [at for at, level in table.adjusters.sources if not level]
    columns = numeric[1:] if table.has_slopes else numeric
    if not columns or rows.averages_numbers:
        return table, None
    shapes = [Shapes.over(rows, at) for at in columns]
    adjusters = table.adjusters.fenced(rows, {each.bend.column: each.fences for each in shapes})
    return replace(table, adjusters=adjusters), BendSearch(shapes, rows)
