"""The mixed model of the rows behind the groups, and what it says about each group.

    link(mean of a row) = columns @ coefficients + the rows' own blocks + the level of its group

A group's level is its own effect plus the blocks that the groups share. Rows that agree in their group and in every
block are a cell. They are pooled into one observation, or two where a block has slopes, so the solvers never see more
than they must.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import NamedTuple, TypeGuard

import numpy as np

from ebshrink.latent.blocks import Block, Fixed, Indexed, MixedModel, Observations, Parameters, SolverType
from ebshrink.latent.iterative import solver_for
from ebshrink.latent.solution import Solution
from ebshrink.latent.variances import MODE_TOLERANCE, fit_mixed
from ebshrink.likelihoods.base import PerGroup
from ebshrink.likelihoods.counts import Counted
from ebshrink.numerics.codes import level_sums, outer_levels, sum_by
from ebshrink.numerics.types import Array, Rows

Link = Counted | None  # the family of a row's count, for its link and its variance; None for a measurement

LEAST_VARIANCE = 1e-100
_GAUSS_HERMITE = ((0.0, 2 / 3), (-(3**0.5), 1 / 6), (3**0.5, 1 / 6))
_MOST_HIDDEN = 0.15  # of the variation between entries; a normal column in five bands hides 0.1
_CACHEFUL = 8_192  # entries
_EXACT, _CLOSE = 1e-4, 0.02  # tolerances, in standard errors
_LONGEST_MOVE, _MOST_REWEIGHTINGS = 2.0, 60
_MOST_MATCHINGS, _MATCHED = 12, 1e-6


@dataclass(frozen=True)
class CaseRows(PerGroup):
    """Each entry is one usable row, or the average of rows of measurements that share a group and all their levels."""

    groups: int
    group: Rows
    value: Array  # a measurement, a share or a rate
    weight: Array  # its weight, trials or exposure
    rows: Array  # how many rows it stands for
    numbers: Array  # entries × numeric columns
    codes: Rows  # entries × categorical columns
    scatter: Array | None = None  # for each entry, the weighted products of [numbers, value] about their means
    offset: Array | None = None  # the log-odds that the user's own risk model gives

    def __len__(self) -> int:
        return len(self.group)

    @property
    def averages_numbers(self) -> bool:
        """Whether much of some number's variation lies within the entries, whose means then cannot show a curve."""
        if self.scatter is None:
            return False
        within = np.diagonal(self.scatter.sum(axis=0))[:-1]
        if not within.any():
            return False
        between = self.weight @ (self.numbers - np.average(self.numbers, axis=0, weights=self.weight)) ** 2
        return bool((within > _MOST_HIDDEN * between).any())

    def by_group(self, values: Array) -> Array:
        """Sums over each group's entries, of one column or of several."""
        return sum_by(self.group, values, self.groups)

    def means(self, values: Array, weight: Array | None = None) -> Array:
        """Weighted means over each group's entries, of one column or of several; 0 for a group with none."""
        weight = self.weight if weight is None else weight
        total = self.by_group(weight)
        return self.by_group((values.T * (weight / np.where(total > 0, total, 1.0)[self.group])).T)

    def squares(self, values: Array, weight: Array) -> Array:
        """Each group's weighted sum of squares about its own mean."""
        return self.by_group(weight * (values - self.means(values, weight)[self.group]) ** 2)

    def weighted(self, by: Array) -> "CaseRows":
        """The rows with each entry's weight multiplied by these."""
        scatter = None if self.scatter is None else self.scatter * by[:, None, None]
        return replace(self, weight=self.weight * by, scatter=scatter)

    def of_groups(self, chosen: Rows) -> "CaseRows":
        """The entries of these groups, which are numbered afresh."""
        order, starts = self._runs
        lengths = np.diff(starts)[chosen]
        shifts = np.repeat(starts[chosen] - (np.cumsum(lengths) - lengths), lengths)
        entries = self[order[np.arange(lengths.sum()) + shifts]]
        return replace(entries, groups=len(chosen), group=np.repeat(np.arange(len(chosen)), lengths))

    @cached_property
    def _runs(self) -> tuple[Rows, Rows]:
        """The entries in order of group, and where each group starts, so that many strata cost one sort."""
        starts = np.append(0, np.cumsum(np.bincount(self.group, minlength=self.groups)))
        return np.argsort(self.group, kind="stable"), starts


def pool(codes: Rows, size: int, weight: Array, columns: Array, value: Array) -> tuple[Array, Array, Array]:
    """Each code's total weight and its means of [columns, value], and the products of those within all the codes."""
    total = sum_by(codes, weight, size)
    means = np.array([sum_by(codes, weight * each, size) for each in (*columns, value)]) / total
    scatter = np.zeros((len(means), len(means)))
    if size >= len(codes):  # every entry has a code of its own
        return total, means, scatter
    for start in range(0, len(codes), _CACHEFUL):
        batch = slice(start, start + _CACHEFUL)
        gaps = np.vstack([columns[:, batch], value[batch]]) - means.take(codes[batch], axis=1)
        gaps *= np.sqrt(weight[batch])
        scatter += gaps @ gaps.T
    return total, means, scatter


@dataclass(frozen=True, eq=False)
class Pooling:
    """The first observations are the cells, in order. With a `loading`, each cell of several entries has another.

    The two lie one sd of the loading to each side of the cell's mean, on its regression lines. They then have the same
    weighted sums, and sums of products with the loading, as its entries.
    """

    cell: Rows  # of each entry
    loading: Array | None = None  # of each entry, in the block of slopes

    @cached_property
    def of_observations(self) -> Rows:
        """The cell that each observation stands for."""
        counts = np.bincount(self.cell)
        return np.append(np.arange(len(counts)), np.flatnonzero((counts > 1) & (self.loading is not None)))

    def pooled(self, weight: Array, columns: Array, value: Array) -> tuple[Array, Array, Array, Array | None]:
        """As `pool`, for the observations; and their loadings."""
        codes, cells = self.cell, self.of_observations
        size = int(codes.max()) + 1
        total, means, within = pool(codes, size, weight, columns, value)
        if self.loading is None:
            return total, means, within, None
        means = np.vstack([means, sum_by(codes, weight * self.loading, size) / total])
        gaps = np.vstack([columns, value, self.loading]) - means.take(codes, axis=1)
        paired = cells[size:]
        covariances = (level_sums(gaps * (weight * gaps[-1]), codes, size) / total)[:, paired]
        reach = covariances / np.sqrt(np.maximum(covariances[-1], LEAST_VARIANCE))
        within -= reach[:-1] * total[paired] @ reach[:-1].T
        means, total = means[:, cells], (total / np.bincount(cells))[cells]
        means[:, paired] += reach
        means[:, size:] -= reach
        return total, means[:-1], within, means[-1]


def _has_slopes(block: Block) -> TypeGuard[Indexed]:
    """Whether its effects are multiplied by the `Pooling`'s loading."""
    return isinstance(block, Indexed) and block.loading is not None


def unit_moments(link: Link, predictor: Array, predictor_variance: Array | None = None) -> tuple[Array, Array]:
    """The mean and the variance of one unit, averaged over a normal predictor.

    The link is canonical, so the variance is also the slope of the mean in the predictor.
    """
    if link is None:
        return predictor, np.ones(len(predictor))
    if predictor_variance is None:
        mean = link.mean_at(predictor)
        return mean, np.maximum(link.unit_variance(mean), LEAST_VARIANCE)
    sd = np.sqrt(predictor_variance)
    mean, variance = np.zeros(len(predictor)), np.zeros(len(predictor))
    for node, weight in _GAUSS_HERMITE:
        mean_here, variance_here = unit_moments(link, predictor + node * sd)
        mean += weight * mean_here
        variance += weight * variance_here
    return mean, variance


class Evidence(NamedTuple):
    """Each group's log-likelihood as a quadratic in its level on the link scale, taken where the level is likely."""

    level: Array
    score: Array
    information: Array

    @property
    def estimate(self) -> Array:
        """Where the quadratic peaks; NaN for a group with no rows."""
        return self.level + self.score / np.where(self.information > 0, self.information, np.nan)

    def widened(self, variance: Array) -> "Evidence":
        """The same estimate, with this much more variance."""
        kept = 1 / (1 + self.information * variance)
        return Evidence(self.level, self.score * kept, self.information * kept)


@dataclass(frozen=True, eq=False)
class RowModel:
    """Every group has rows. The solver's blocks are the columns, `row_blocks`, the groups' own and `group_blocks`."""

    rows: CaseRows  # measurements are centred, and in units of about σ
    link: Link
    columns: Array  # columns × entries
    scatter: Array  # added to the products of [columns, value]: those within entries, or a weak prior's precision
    offset: Array | float
    pooling: Pooling
    row_blocks: tuple[Block, ...]  # with a row for each observation; any loadings are replaced by the `pooling`'s
    group_blocks: tuple[Block, ...]  # with a row for each group
    known_noise: bool
    power: float  # of the hyperprior

    @property
    def own(self) -> int:
        """The number of the groups' own block."""
        return 1 + len(self.row_blocks)

    @cached_property
    def cell_group(self) -> Rows:
        """The group of each observation."""
        return outer_levels(self.pooling.cell, self.rows.group)[self.pooling.of_observations]

    def fit(self, start: "RowFit | None" = None) -> "RowFit":
        """The fitted model. `start` is the fit of one that lacks only the last row blocks or group blocks.

        Counts are reweighted until they settle. Their means and weights are averaged over the uncertainty in the
        levels' effects, as in the Gaussian variational approximation (Ormerod and Wand 2012), which leaves the slopes
        far less biased in small groups than penalised quasi-likelihood does.
        """
        parameters = self._starting_from(start) if start else None
        solver: SolverType | None = None

        def solved(value: Array, weight: Array, tolerance: float, steps: int) -> RowFit:
            nonlocal parameters, solver
            model, data = self._pooled(value, weight)
            solver = solver or solver_for(model, len(data.y), exact=not self.power)
            natural = 1.0 if self.link and self.power else np.inf  # that of log odds or of log rates
            fit = partial(fit_mixed, power=self.power, natural_variance=natural, steps=steps, tolerance=tolerance)
            solution = fit(model, data, start=parameters, solver=solver, unexplained=self.own).solution
            parameters = solution.parameters
            return RowFit(self, solution)

        if self.link is None:
            return solved(self.rows.value, self.rows.weight, MODE_TOLERANCE if self.power else _EXACT, steps=200)
        last = start
        predictor = start.predictor.copy() if start else np.zeros(len(self.rows))
        for _ in range(_MOST_REWEIGHTINGS):
            uncertainty = last.conditional_variance(last.model.own + 1) if last else None
            mean, variance = unit_moments(self.link, self.offset + predictor, uncertainty)
            weight = self.rows.weight * variance
            last = fit = solved(predictor + (self.rows.value - mean) / variance, weight, _CLOSE, steps=3)
            move = fit.predictor - predictor
            predictor += np.clip(move, -_LONGEST_MOVE, _LONGEST_MOVE)
            levels = sum(block.size for block in self._cell_blocks if isinstance(block, Indexed))
            if uncertainty is not None and weight @ move**2 < _CLOSE**2 * levels:
                break
        return fit

    def _starting_from(self, start: "RowFit") -> Parameters:
        blocks, own = start.solution.parameters.blocks, start.model.own
        unset = [np.zeros(0) for _ in range(own, self.own)]  # the new row blocks
        return Parameters((*blocks[:own], *unset, *blocks[own:]))

    @cached_property
    def _cell_blocks(self) -> tuple[Block, ...]:
        group = self.cell_group
        return *self.row_blocks, Indexed(group), *(block.take(group) for block in self.group_blocks)

    def _pooled(self, value: Array, weight: Array) -> tuple[MixedModel, Observations]:
        total, means, within, loading = self.pooling.pooled(weight, self.columns, value)
        blocks = (replace(block, loading=loading) if _has_slopes(block) else block for block in self._cell_blocks)
        within += self.scatter
        columns = Fixed(means[:-1].T, within[:-1, :-1], within[:-1, -1])
        df = None if self.known_noise else float(self.rows.rows.sum() - len(total))
        return MixedModel((columns, *blocks)), Observations(means[-1], total, df, within[-1, -1])


@dataclass(frozen=True, eq=False)
class RowFit:
    """A model of the rows and its solution, in the model's working units."""

    model: RowModel
    solution: Solution

    @cached_property
    def levels(self) -> Array:
        """Each group's part of the predictor."""
        means, own = self.solution.means.blocks, self.model.own
        shared = (block.expand(means[at]) for at, block in enumerate(self.model.group_blocks, start=own + 1))
        return sum(shared, means[own])

    @cached_property
    def predictor(self) -> Array:
        """Each entry's linear predictor, without the offset."""
        model, means = self.model, self.solution.means.blocks
        predictor: Array = means[0] @ model.columns + self.levels[model.rows.group]
        for at, block in enumerate(model.row_blocks, start=1):
            predictor += self._of_entries(block, means[at], power=1)
        return predictor

    def conditional_variance(self, blocks: int) -> Array:
        """For each entry, the variance of its levels' effects in the first few blocks, were each the only unknown."""
        solution, variance = self.solution, np.zeros(len(self.model.rows))
        for block, parameters in zip(solution.model.blocks[:blocks], solution.parameters.blocks, strict=False):
            if isinstance(block, Indexed):
                precision = block.precision(parameters) + block.information(solution.data.weights)
                variance += self._of_entries(block, 1 / precision, power=2)
        return variance

    def _of_entries(self, block: Block, values: Array, power: int) -> Array:
        """Each entry's value in a block, times this power of any loading."""
        cell, loading = self.model.pooling.cell, self.model.pooling.loading
        if loading is not None and _has_slopes(block):
            return values[block.codes][cell] * loading**power
        return block.expand(values)[cell]

    def evidence(self) -> Evidence:
        """Independent evidence on each group that, under the fitted prior, gives this fit's posterior."""
        model, rows, noise = self.model, self.model.rows, self.solution.noise
        uncertainty = self.conditional_variance(model.own) if model.link else None
        mean, variance = unit_moments(model.link, model.offset + self.predictor, uncertainty)
        score = rows.by_group(rows.weight * (rows.value - mean))
        information = rows.by_group(rows.weight * variance)
        return Evidence(self.levels, score / noise, 1 / (1 / information + self._variance_from_rows) / noise)

    def confounded_variance(self) -> Array:
        """What the `evidence` leaves out of the variance of each group's level.

        Groups that meet the same levels, as a school's periods meet its classes, share the error in those. It passes
        for an effect that they share, of which a model of the groups alone is then too sure.
        """
        model, missed = self.model, np.zeros(self.model.rows.groups)
        alone = self._groups_alone(self._plain_variance + self._variance_from_rows).variances.blocks
        for at, block in enumerate(model.group_blocks, start=1):
            if isinstance(block, Indexed):
                missed += block.expand(self.solution.variances.blocks[model.own + at].diagonal - alone[at].diagonal)
        return np.maximum(missed, 0) * self.solution.noise

    @cached_property
    def _plain_variance(self) -> Array:
        return 1 / sum_by(self.model.cell_group, self.solution.data.weights)

    @cached_property
    def _groups_alone(self) -> Callable[[Array], Solution]:
        """The model of the groups alone under the fitted prior, for any variances of their means."""
        groups = self.model.rows.groups
        alone = MixedModel((Indexed(np.arange(groups)), *self.model.group_blocks))
        parameters, solver = Parameters(self.solution.parameters.blocks[self.model.own :]), solver_for(alone, groups)
        return lambda variance: Solution(alone, Observations(np.zeros(groups), 1 / variance), parameters, solver)

    @cached_property
    def _variance_from_rows(self) -> Array:
        """What the uncertainty in the rows' effects adds to the variance of each group's mean.

        It is raised until a model of the groups alone is as unsure of each group as the model of the rows is. Then both
        have the same REML equations, and so the same variances and estimates.
        """
        own, plain = self.model.own, self._plain_variance
        spread = self.solution.parameters.blocks[own][0]
        wanted = self.solution.own_precisions(own)
        extra = np.zeros(len(plain))
        learnable = wanted * (plain + spread) > _MATCHED  # not so a group that alone sets a coefficient
        for _ in range(_MOST_MATCHINGS):
            found = self._groups_alone(plain + extra).own_precisions(0)
            excess = np.where(learnable, found / np.where(learnable, wanted, 1) - 1, 0)
            before = extra
            extra = np.maximum(extra + excess * (plain + extra + spread), 0)
            if (np.abs(extra - before) < _MATCHED * (plain + extra)).all():
                break
        return extra
