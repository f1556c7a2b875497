"""Each arm against its test's control, within any phases; and whether another column would change that comparison."""

from dataclasses import dataclass, replace

import numpy as np
from scipy.special import chdtrc

from ebshrink.likelihoods.normal import Measurements
from ebshrink.numerics.types import Array, Mask, Rows
from ebshrink.reduce.cuped import Ancova
from ebshrink.reduce.phases import Arm, compare_phases, phase_contributions
from ebshrink.reduce.repeats import SIGNIFICANCE_LEVEL
from ebshrink.reduce.roles import Kind, Roles
from ebshrink.reduce.scatter import between_contributions, within_contributions
from ebshrink.reduce.statistics import sufficient_statistics
from ebshrink.reduce.units import clustered
from ebshrink.tables.aggregates import Aggregates
from ebshrink.tables.labels import as_text
from ebshrink.tables.memory import Arrays

_NEGLIGIBLE = 0.5  # standard errors, by which comparing within a column may move the effects


@dataclass(frozen=True)
class Experiment:
    """The aggregates of a table of experiments, in which each entry belongs to one arm of one test."""

    kind: Kind
    roles: Roles
    control: str
    entries: Aggregates
    periods: list[str]  # the columns that hold periods, whether or not they are phases
    unit: str | None  # the column of what was assigned to the arms, if that has several rows

    @property
    def test(self) -> list[str]:
        """The columns that name a test."""
        return [name for name in self.roles.label_columns if name != self.roles.arm]

    def is_control(self, aggregates: Aggregates) -> Mask:
        return (as_text(aggregates.keys[str(self.roles.arm)]) == self.control).to_numpy(dtype=bool)

    def partners(self, cells: Aggregates, phases: list[str]) -> Rows:
        """For each entry, a control in the same test and phase, or −1."""
        return control_partners(cells.codes([*self.test, *phases]), self.is_control(cells))

    def matched(self, phases: list[str]) -> float:
        """How many treated rows have a control in their phase. A column that describes the arm itself leaves none."""
        has_control = self.partners(self.entries, phases) >= 0
        return float(self.entries.sums["rows"][has_control & ~self.is_control(self.entries)].sum())

    def rows_a_unit(self, within: list[str]) -> float:
        """How many rows a typical row's unit has within these columns: the design effect of a fact about units."""
        if not self.unit:
            return 1.0
        parts = self.entries.combined(self.entries.codes([*self.roles.label_columns, *within, self.unit]))
        rows = parts.sums["used"]
        return float(rows @ np.where(parts.keys[self.unit].notna(), rows, 1) / max(rows.sum(), 1))

    def pairs(self, phases: list[str]) -> tuple[Aggregates, Arm, Arm, Mask]:
        """An entry for each arm in each phase, its data, its control's, and whether it has a control."""
        cells = self.entries.combined(self.entries.codes([*self.roles.label_columns, *phases]))
        partner = self.partners(cells, phases)
        own = _as_arm(self.kind, self.roles, cells)
        return cells, own, own.take(partner), partner >= 0

    def ancova(self, cells: Aggregates, phases: list[str]) -> Ancova | None:
        """That of the entries of `pairs`, if any numbers were measured before the tests."""
        tests, within = cells.codes(self.test), cells.codes([*self.test, *phases])
        return Ancova.of(cells, tests, within, precisions=bool(self.roles.weight))

    def compared(self, phases: list[str], apart: tuple[str, ...] = ()) -> Aggregates:
        """An entry for each arm, and each level of the phases kept `apart`, with the sums that compare it."""
        cells, own, controls, paired = self.pairs(phases)
        arm, partner = [*self.roles.label_columns, *apart], self.partners(cells, phases)
        sizes = {"both sizes": np.where(paired, own.size + controls.size, 0.0)}  # not the effective ones
        if ancova := self.ancova(cells, phases):
            own = ancova.adjusted(own)
        if self.unit:
            cell = self.entries.codes([*self.roles.label_columns, *phases])
            own = clustered(own, self.entries, self.roles, self.unit, cell, ancova)
        contributions = phase_contributions(own, own.take(partner), paired, Arrays(len(cells), {})) | sizes
        overall = {"slope leverage": ancova.leverage(cells.codes(arm), partner)} if ancova else {}
        if self.kind == "proportions" and not self.unit:  # whose design effect has the rows' scatter in it
            contributions |= within_contributions(cells.sums, partner)
        cells = replace(cells, sums=cells.sums | contributions)
        # A period's segments and hours may share its luck, so the scatter is that of whole periods, given several.
        periods = cells.codes([*arm, *(name for name in phases if name in self.periods)])
        if periods.max() == cells.codes(arm).max():  # an adjuster's levels are the whole mix, and no sample of one
            adjusters = self.roles.columns("adjust", "adjust_factor")
            periods = cells.codes([*arm, *(name for name in phases if name not in adjusters)])
        cells = cells.combined(periods)
        scatter = between_contributions(cells.sums, Arrays(len(cells), {}))
        arms = replace(cells, sums=cells.sums | scatter).combined(cells.codes(arm))
        return replace(arms, sums=arms.sums | overall)

    def row_variance(self, phases: list[str]) -> Array:
        """For each arm, the variance of its rows and its control's within phases, before any adjustment."""
        adjusters = self.roles.columns("adjust", "adjust_factor")
        cells, own, controls, paired = self.pairs([name for name in phases if name not in adjusters])
        sums = phase_contributions(own, controls, paired, Arrays(len(cells), {}))
        arm = cells.codes(self.roles.label_columns)
        squares, df = (np.bincount(arm, sums[f"treated {x}"] + sums[f"control {x}"]) for x in ("squares", "squares df"))
        return squares / df

    def overlap(self, phases: list[str]) -> Array:
        """For each arm, the mean correlation of its control's noise with that of the test's other treated arms.

        It is under 1 where they ran in different phases, or weigh them differently.
        """
        cells, own, controls, paired = self.pairs(phases)
        arm, test, phase = (cells.codes(each) for each in (self.roles.label_columns, self.test, [*self.test, *phases]))
        loading = own.size * np.sqrt(controls.size) / (own.size + controls.size)
        loading = np.where(paired & ~self.is_control(cells), np.nan_to_num(loading), 0)
        loading = np.nan_to_num(loading / np.sqrt(np.bincount(arm, loading**2))[arm])
        others = np.maximum(np.bincount(test, loading**2)[test] - 1, 1)
        return np.asarray(np.bincount(arm, loading * (np.bincount(phase, loading)[phase] - loading) / others), float)

    def effects(self, phases: list[str]) -> Measurements:
        """Each treated arm's difference from its control."""
        arms = self.compared(phases)
        return compare_phases(arms.take(~self.is_control(arms)).sums, "difference")

    def depends_on(self, name: str, phases: list[str], *, is_period: bool) -> bool:
        """Whether a column could be one more phase, and would then change the answer."""
        # Few rows share a user's id with a control, but a ramp may end with most of its rows in one arm.
        if self.matched([*phases, name]) <= (0 if is_period else self.matched(phases) / 2):
            return False
        if (not is_period and self.fixes_outcome(name)) or not self.split_varies(phases, name):
            return False
        summed, within = self.effects(phases), self.effects([*phases, name])
        return bool(np.linalg.norm(np.nan_to_num((summed.mean - within.mean) / summed.unit_se)) > _NEGLIGIBLE)

    def fixes_outcome(self, name: str) -> bool:
        """Whether a column leads to the outcome, as a click does to an order: a large level's rows are all alike."""
        if "value" not in self.entries.maxima:
            return False
        levels = self.entries.combined(self.entries.codes([name]))
        alike = levels.minima["value"] == levels.maxima["value"]
        return bool((alike & (5 * levels.sums["used"] > levels.sums["used"].sum())).any())

    def split_varies(self, phases: list[str], name: str) -> bool:
        """Whether the arms' sizes depend on a column within phases, by Pearson's test, in one test or all together."""
        cells, own, controls, paired = self.pairs([*phases, name])
        # A level that only the control has counts too, so each treated arm starts from the whole of its control.
        wholes, outer, whole_controls, has_control = self.pairs(phases)
        codes, treated = cells.codes([*self.roles.label_columns, *phases]), ~self.is_control(wholes) & has_control
        control_size = np.where(paired, controls.size, 0.0)
        share = outer.size / (outer.size + whole_controls.size)
        size, expected = own.size + control_size, share[codes]
        squares = np.bincount(codes, np.nan_to_num((own.size - expected * size) ** 2 / size))
        unshared = whole_controls.size - np.bincount(codes, control_size)
        statistic = np.nan_to_num((squares + share**2 * unshared) / (share * (1 - share)), posinf=0)[treated]
        tests = cells.codes([*self.test, *phases])
        levels = np.bincount(tests[np.unique(cells.codes([*self.test, *phases, name]), return_index=True)[1]])
        df = levels[wholes.codes([*self.test, *phases])][treated] - 1
        statistic, df = statistic[df > 0] / self.rows_a_unit([*phases, name]), df[df > 0]
        chances = np.append(chdtrc(df, statistic) * len(df), chdtrc(df.sum(), statistic.sum()))
        return bool(df.size and (chances < SIGNIFICANCE_LEVEL).any())


def control_partners(codes: Rows, is_control: Mask) -> Rows:
    """For each entry, a control with the same code, or −1."""
    controls = np.full(len(codes), -1)
    controls[codes[is_control]] = np.flatnonzero(is_control)
    return controls[codes]


def _as_arm(kind: Kind, roles: Roles, entries: Aggregates) -> Arm:
    groups = sufficient_statistics(kind, roles, entries)
    if not isinstance(groups, Measurements):
        return Arm(groups.raw, groups.size)
    size = np.where(np.isfinite(groups.unit_se), np.nan_to_num(groups.size, nan=1.0), 0.0)
    if groups.sigma is None:
        return Arm(groups.mean, size, groups.unit_se**2 * groups.squares / groups.squares_df, groups.squares_df)
    df = np.full(len(size), np.inf) if groups.se_df is None else groups.se_df
    return Arm(groups.mean, size, (groups.unit_se * groups.sigma) ** 2, df)
