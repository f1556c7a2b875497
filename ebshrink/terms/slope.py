"""Each group's own slope on a column of its rows, as in lme4's (1 + x | group). The slope is then what is estimated.

The column is the first of the rows' numbers, so the `Adjusters` give it a common slope, and this term gives each group
its departure from that. Each group's rows then become an estimate of its slope, from comparisons among them alone, and
those estimates are shrunk like any others. A group's mix of rows informs its target. Its level does not: where the
noise grows along the column, as delays do through a day, the errors of the level and the slope would pass for a link.
"""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from ebshrink.latent.blocks import Indexed
from ebshrink.latent.prediction import NewRows
from ebshrink.latent.rows import CaseRows, Link, unit_moments
from ebshrink.likelihoods.normal import Measurements
from ebshrink.numerics.codes import first_rows, sum_by
from ebshrink.numerics.types import Array, Rows
from ebshrink.terms.adjuster_slopes import AdjusterSlopes
from ebshrink.terms.base import Attributes, check
from ebshrink.terms.levels import Levels
from ebshrink.terms.slope_noise import Lines, SlopeNoise

_NO_SPREAD = 1e-12  # of a group's column, as a share of the table's variance
_WIDER = 0.25  # added to the variances of the prior under which a likelihood is expanded, so that it suits outliers too
_MOST_ROWS, _FEWEST_GROUPS = 40_000, 30  # to learn the noise from
_MOST_STEPS, _TOLERANCE = 100, 1e-7


class LevelPrior(NamedTuple):
    """The prior of the groups' levels, and the variance of a row of unit weight."""

    centre: float
    variance: float
    noise: float


@dataclass(frozen=True)
class GroupSlopes(Levels):
    """Z has the standardised column where the groups' levels have 1."""

    centre: float = 0.0
    unit: float = 1.0

    def __post_init__(self) -> None:
        super().__post_init__()
        check(self.unit > 0, "'unit' is out of range")

    def block(self, rows: Attributes) -> Indexed:
        return replace(super().block(rows), loading=self._column(rows))

    def design(self, rows: Attributes) -> NewRows:
        (places, known), column = self._find(rows), self._column(rows)
        return NewRows(Indexed(places, known * column), np.where(known, 0.0, self.variance) * column**2)

    def own_lines(
        self, rows: CaseRows, attributes: Attributes, link: Link, scores: Array, prior: LevelPrior
    ) -> "OwnLines":
        """`scores` hold the adjusters' effects. The likelihood of 0/1 outcomes is expanded about the shrunken line."""
        x, group = self._column(attributes), rows.group
        if link is None:
            residual = rows.value - scores
            return OwnLines(
                rows, x, self.unit, rows.weight, residual - rows.means(residual)[group], prior.noise, has_sigma=True
            )
        level, slope = np.full(rows.groups, prior.centre), np.zeros(rows.groups)
        precisions = 1 / (np.array([prior.variance, self.variance]) + _WIDER)
        for _ in range(_MOST_STEPS):
            mean, variance = unit_moments(link, level[group] + slope[group] * x + scores)
            weight, residual = rows.weight * variance, (rows.value - mean) / variance
            terms = (weight * each for each in (1, x, x * x, residual, x * residual))
            total, by_x, by_squares, of_level, of_slope = map(rows.by_group, terms)
            information = np.array([[total + precisions[0], by_x], [by_x, by_squares + precisions[1]]]).T
            pulls = np.array([of_level - precisions[0] * (level - prior.centre), of_slope - precisions[1] * slope]).T
            step = np.linalg.solve(information, pulls[..., None])[..., 0].T
            if np.abs(step).max(initial=0) < _TOLERANCE * (1 + np.abs(level).max(initial=0)):
                break
            level, slope = (level, slope) + step / np.maximum(np.abs(step).max(axis=0), 1)

        return OwnLines(rows, x, self.unit, weight, residual + slope[group] * x, prior.noise, has_sigma=False)

    def _column(self, rows: Attributes) -> Array:
        return (rows.numbers[:, 0] - self.centre) / self.unit


@dataclass(frozen=True, eq=False)
class OwnLines:
    """Each group's slope as a weighted least-squares problem. For 0/1 outcomes it is one Newton step."""

    rows: CaseRows
    column: Array  # standardised
    unit: float  # of the column
    weight: Array
    residual: Array  # about the group's level and the common slope
    noise: float  # the variance of a row of unit weight
    has_sigma: bool
    added_variance: Array | float = 0.0  # to each slope, by the group's own slopes on the adjusters
    lost_df: Array | float = 0.0  # to those

    @cached_property
    def _gaps(self) -> Array:
        gaps: Array = self.column - self.rows.means(self.column, self.weight)[self.rows.group]
        return gaps

    @cached_property
    def _spread(self) -> Array:
        """Each group's sum of squares of the column; NaN if it has no slope."""
        spread = self.rows.by_group(self.weight * self._gaps**2)
        return np.where(spread > _NO_SPREAD * self.rows.by_group(self.weight), spread, np.nan)

    def learn_noise(self) -> SlopeNoise | None:
        """None where the textbook's variances will do."""
        are_trials = not self.has_sigma and bool((self.rows.weight == self.rows.rows).all())
        return SlopeNoise.learn(self._lines(self._sample), are_trials=are_trials)

    def learn_own_slopes(self, columns: Array, noise: SlopeNoise | None) -> Array:
        """The variances of the groups' own slopes on these adjusters; see `AdjusterSlopes`."""
        return self._adjuster_slopes(columns, noise, self._sample).learn(has_sigma=self.has_sigma)

    def without_own_slopes(self, columns: Array, variances: Array, noise: SlopeNoise | None) -> "OwnLines":
        """The lines with those taken out. Least squares then gives the slopes of generalised least squares."""
        known = self._known
        if not known.size:
            return self
        means, (added, lost) = np.zeros((self.rows.groups, len(columns))), np.zeros((2, self.rows.groups))
        means[known], added[known], lost[known] = self._adjuster_slopes(columns, noise, known).departures(variances)
        residual = self.residual - np.vecdot(columns.T, means[self.rows.group])
        return replace(self, residual=residual, added_variance=added, lost_df=lost)

    @cached_property
    def _known(self) -> Rows:
        """The groups that have a slope."""
        return np.flatnonzero(~np.isnan(self._spread))

    @property
    def _sample(self) -> Rows:
        """Enough of those to learn from."""
        return self._known[:: max(min(len(self.rows) // _MOST_ROWS + 1, len(self._known) // _FEWEST_GROUPS), 1)]

    def _adjuster_slopes(self, columns: Array, noise: SlopeNoise | None, groups: Rows) -> AdjusterSlopes:
        lines = (Lines.of(self.rows, self.column, self.weight, each, groups) for each in (*columns, self.residual))
        return AdjusterSlopes.of(lines, noise)

    def _lines(self, groups: Rows) -> Lines:
        return Lines.of(self.rows, self.column, self.weight, self.residual, groups)

    def slopes(
        self,
        common: float,
        shared_errors: Iterable[tuple[Rows, Array]],
        within: Array | float,
        noise: SlopeNoise | None,
        extra_variance: float,
    ) -> Measurements:
        """The groups' own slopes. `within` are their squares within entries.

        `shared_errors` are of uncertain levels, such as classes: for each term, which of its errors each entry has, and
        their variances.
        """
        rows, weight, gaps, spread = self.rows, self.weight, self._gaps, self._spread
        count, known = rows.by_group(rows.rows), ~np.isnan(spread)
        slopes, variance = rows.by_group(weight * gaps * self.residual) / spread, 1 / spread
        off_the_line = self.residual - slopes[rows.group] * gaps
        squares, df = rows.squares(np.nan_to_num(off_the_line), weight) + within, count - 2
        shared = np.zeros(rows.groups)
        for errors, variances in shared_errors:
            leverage = sum_by(errors, weight * gaps / spread[rows.group])
            shared += sum_by(rows.group[first_rows(errors)], variances * leverage**2, rows.groups) / self.noise
        least = np.where(shared > 0, variance + shared, 0.0)  # the learned noise may hold the shared errors too
        if noise and noise.functions and known.any():
            lines = self._lines(self._known).whitened(*noise.functions)
            variance[known], squares[known], df[known] = (
                lines.unit_variances(),
                lines.squares(),
                lines.sums(lines.rows) - 2,
            )
        if extra_variance:
            kurtosis = rows.by_group(weight * gaps**4) * rows.by_group(weight) / spread**2
            variance *= 1 + extra_variance * np.minimum(kurtosis, count)
        variance = np.maximum(variance * (noise.share if noise else 1), least) + self.added_variance
        df = np.where(known & self.has_sigma, np.maximum(df - self.lost_df, 0), 0.0)
        unit_se = np.where(known, np.sqrt(variance) / self.unit, np.inf)
        return Measurements(
            (common + slopes) / self.unit, unit_se, count, squares * (df > 0), df, None if self.has_sigma else 1.0
        )


def as_points(rows: CaseRows) -> CaseRows:
    """Entries that each have one value of the column, as the term needs.

    An entry that averages several rows becomes two, one sd of the column to each side, on the regressions of its other
    numbers and its value. They have the same weighted sums and sums of products as the rows did.
    """
    if rows.scatter is None or not len(rows):
        return rows
    variance = rows.scatter[:, 0, 0].sum() / rows.weight.sum() + rows.numbers[:, 0].var()
    spread = (rows.scatter[:, 0, 0] > _NO_SPREAD * variance * rows.weight) & (rows.rows > 1)
    reach = np.zeros(rows.scatter.shape[:2])
    reach[spread] = rows.scatter[spread, 0] / np.sqrt(rows.scatter[spread, 0, :1] * rows.weight[spread, None])
    left = rows.scatter - rows.weight[:, None, None] * reach[:, :, None] * reach[:, None]
    entries = np.append(np.arange(len(rows)), np.flatnonzero(spread))
    sides = np.where(np.arange(len(entries)) < len(rows), 1, -1)[:, None] * reach[entries]
    both, share = rows[entries], np.where(spread[entries], 0.5, 1.0)
    return replace(
        both,
        value=both.value + sides[:, -1],
        numbers=both.numbers + sides[:, :-1],
        weight=both.weight * share,
        rows=both.rows * share,
        scatter=left[entries] * share[:, None, None],
    )
