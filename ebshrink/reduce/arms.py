"""Reading tables of experiments. Where each arm has rows of its own, the control and the phases must be found.

Where a row holds both arms, what is left to find is the scatter of whole periods, and the controls that rows share.
"""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np
import pandas as pd
from scipy.special import i0e, pdtrc

from ebshrink.errors import InputError, suggestion
from ebshrink.notes import Note
from ebshrink.numerics.types import Array, Rows
from ebshrink.reduce.balance import notes_on_balance
from ebshrink.reduce.experiment import Experiment, control_partners
from ebshrink.reduce.guessing import command
from ebshrink.reduce.guessing import is_period as holds_periods
from ebshrink.reduce.planned import with_planned_controls
from ebshrink.reduce.planning import ScanPlan
from ebshrink.reduce.repeats import refuse_heterogeneous_effects
from ebshrink.reduce.roles import Kind, Roles
from ebshrink.reduce.samples import TIME_OF_DAY, ColumnSamples
from ebshrink.reduce.scanning import scan
from ebshrink.reduce.scatter import PREFIXES, between_contributions
from ebshrink.reduce.statistics import as_observations
from ebshrink.reduce.units import assigned_unit
from ebshrink.tables.aggregates import Aggregates, Request, key_codes
from ebshrink.tables.labels import as_text
from ebshrink.tables.memory import Arrays
from ebshrink.tables.notation import Notation
from ebshrink.tables.table import listing

_MOST_CELLS = 1_000  # of the columns that one pass crosses
_NEARLY_ALL = 0.9  # of the tests' weight, that is left if a column's levels all have about the same split
_BY_CHANCE, _TIMES_CHANCE = 0.02, 5.0  # how rare and how many the repeats of a control's numbers must be
_SAME_MEAN = 0.01  # the chance that two controls of one size print the same mean and sd


def against_control(
    kind: Kind, samples: ColumnSamples, plan: ScanPlan, request: Request, entries: Aggregates, arms: Aggregates
) -> tuple[Aggregates, list[Note]]:
    """The treated arms, with the sums that compare each with its control. `entries` are `arms` before merging."""
    roles, control = plan.roles, _control_label(plan.roles, as_text(arms.keys[str(plan.roles.arm)]))
    periods = [*plan.periods, *(name for name in roles.phase if holds_periods(name, samples))]
    unit = assigned_unit(roles, plan.units, entries)
    experiment = Experiment(kind, roles, control, _with_days(entries, request), periods, unit)
    phases = _usable_phases(experiment, plan)
    unused = [x for x in (*plan.periods, *plan.others) if x not in (*phases, unit) and samples[x].is_discrete]
    finer = dict(_by_columns(experiment, samples, plan, request, unused)) if (arms.sums["rows"] > 1).any() else {}
    dated = [name for name in finer if name in plan.periods and samples[name].complete]  # an order's date has gaps
    _refuse_unnamed_phases(finer, dated, request, phases)
    # Hours leave more rows with no control than days do, so they serve only if the split changed within a day.
    hours = [_hour_of(name) for name in phases if name in request.hours]
    phases += [hour for hour in hours if experiment.depends_on(hour, phases, is_period=True)]

    compared = experiment.compared(phases)
    sums = compared.sums | _unnamed_scatter(compared, finer, dated, phases) | arms.sums
    if roles.row_kind == "estimates" and not roles.n:
        sums["both sizes"] = np.full(len(arms), np.nan)
    if roles.effect == "smd" and kind != "proportions" and (unit or roles.columns("adjust", "adjust_factor")):
        sums["unadjusted variance"] = experiment.row_variance(phases)
    treated, tests = ~experiment.is_control(arms), arms.codes(experiment.test)
    controls = control_partners(tests, ~treated)
    sums |= {"no control": (controls < 0).astype(np.float64)} | with_planned_controls(roles, arms, controls)
    if np.bincount(tests[treated]).max() > 1:
        sums |= {"control": tests.astype(np.float64), "control overlap": experiment.overlap(phases)}
    return replace(arms, sums=sums).take(treated), list(_notes(experiment, plan, arms, phases))


def _usable_phases(experiment: Experiment, plan: ScanPlan) -> list[str]:
    """Those that the user named, and each guessed one that leaves most of the rows a control."""
    phases, matched = [*plan.roles.phase, *plan.row_factors], experiment.matched([])
    for name in plan.phases:
        if name not in phases and 2 * experiment.matched([*phases, name]) > matched:
            phases.append(name)
    if phases and matched and not experiment.matched(phases):
        raise InputError(f"No arm has a control in the same {listing(phases)}, so those are no phases.")
    _refuse_guessed_phases(experiment, plan, phases)
    return phases


def _notes(experiment: Experiment, plan: ScanPlan, arms: Aggregates, phases: list[str]) -> Iterator[Note]:
    roles, rows = plan.roles, arms.sums["rows"]
    treated, tests = ~experiment.is_control(arms), arms.codes(experiment.test)
    if experiment.entries.codes([*roles.label_columns, *phases]).max() >= len(arms):
        yield Note(
            "arms_within_phases", columns=phases, unmatched=int(rows[treated].sum() - experiment.matched(phases))
        )
    elif not roles.holds_observations and (rows > 1).any():
        yield Note("arms_summed", rows=int(rows[rows > 1].sum()))
    if experiment.unit and not roles.psu:
        yield Note("arms_clustered", column=experiment.unit)
    if plan.before or plan.row_factors:
        yield from notes_on_balance(experiment, phases, plan.before, plan.row_factors)
    if alone := int((~np.isin(tests, tests[treated])).sum()):
        yield Note("control_alone", groups=alone)


def _hour_of(name: str) -> str:
    return f"hour of {name}"


def _with_days(entries: Aggregates, request: Request) -> Aggregates:
    """The entries with each timestamp's day under its own name, and its hour under `_hour_of` that."""
    keys = dict(entries.keys)
    for name in (name for name in request.hours if name in entries.keys):
        keys[_hour_of(name)] = hours = keys[name]
        if request.hours[name]:
            keys[name] = pd.Series(Notation().read_all(hours) // 24)
        else:
            keys[name] = as_text(hours).str.replace(TIME_OF_DAY, "", regex=True)
    return replace(entries, keys=keys)


def _refuse_guessed_phases(experiment: Experiment, plan: ScanPlan, phases: list[str]) -> None:
    """Refuse a text column that was taken for phases if the effect varies with it, since it may name metrics."""
    periods = [*experiment.roles.label_columns, *(name for name in phases if name not in plan.others)]
    for name in phases:
        if (
            name in plan.others
            and experiment.entries.codes([*periods, name]).max() > experiment.entries.codes(periods).max()
        ):
            parts = experiment.compared(phases, apart=(name,))
            refuse_heterogeneous_effects(experiment.roles, name, parts.take(~experiment.is_control(parts)))


def _entries_by(samples: ColumnSamples, plan: ScanPlan, request: Request, names: list[str]) -> Aggregates:
    """Those of one more pass, with these columns as keys too."""
    return scan(samples, plan, replace(request, keys=[*dict.fromkeys([*request.keys, *names])])).entries


def _by_columns(
    experiment: Experiment, samples: ColumnSamples, plan: ScanPlan, request: Request, names: list[str]
) -> Iterator[tuple[str, Experiment]]:
    """For each column, the experiment with entries that tell its levels apart."""
    for batch in _batches(names, samples):
        entries = _entries_by(samples, plan, request, batch)
        entries = _with_days(as_observations(entries, plan.bins) if plan.bins else entries, request)
        yield from ((name, replace(experiment, entries=entries)) for name in batch)


def _unnamed_scatter(
    compared: Aggregates, finer: dict[str, Experiment], dated: list[str], phases: list[str]
) -> dict[str, Array]:
    """The sums for the scatter, by a column that is no phase but holds periods or pairs the arms' rows one to one.

    It does not change the effects, but it shows which luck the arms share and which they do not.
    """
    for name, experiment in finer.items():
        roles, entries = experiment.roles, experiment.entries
        if name not in dated and (
            roles.holds_observations
            or entries.codes([*roles.label_columns, *phases, name]).max() + 1 < entries.sums["rows"].sum()
        ):
            continue
        within = replace(experiment, periods=[*experiment.periods, name]).compared([*phases, name])
        if (order := _order_like(compared, within, roles.label_columns)) is None:
            continue
        within, treated = within.take(order), ~experiment.is_control(compared)
        weights = [each.sums["between weight"][treated].sum() for each in (within, compared)]
        if (
            weights[0] > _NEARLY_ALL * weights[1]
            and within.sums["between phases"].sum() > compared.sums["between phases"].sum()
        ):
            return {key: values for key, values in within.sums.items() if key.startswith(PREFIXES)}
    return {}


def _order_like(first: Aggregates, second: Aggregates, labels: list[str]) -> Rows | None:
    """The order that matches a second pass to the first, since an engine keeps none. None if their entries differ."""
    codes = key_codes([pd.concat([first.keys[name], second.keys[name]]) for name in labels])[len(first) :]
    return np.argsort(codes) if np.array_equal(np.sort(codes), np.arange(len(first))) else None


def with_whole_periods(samples: ColumnSamples, plan: ScanPlan, request: Request, tests: Aggregates) -> Aggregates:
    """Tests whose arms are side by side, with the scatter of their periods in place of that of their rows."""
    named = [name for name in plan.roles.phase if holds_periods(name, samples)]
    periods = [name for name in (*named, *plan.periods) if samples[name].is_discrete]
    if not (periods and (tests.sums["rows"] > 1).any()):
        return tests
    labels = plan.roles.label_columns
    entries = _entries_by(samples, plan, request, periods)
    whole = entries.combined(entries.codes([*labels, *periods]))
    scatter = between_contributions(whole.sums, Arrays(len(whole), {}))
    summed = replace(whole, sums=whole.sums | scatter).combined(whole.codes(labels))
    if len(whole) == len(tests) or (order := _order_like(tests, summed, labels)) is None:
        return tests
    return replace(tests, sums=tests.sums | {name: summed.sums[name][order] for name in scatter})


def with_repeated_controls(plan: ScanPlan, tests: Aggregates) -> Aggregates:
    """Tests whose arms are side by side share a control where they repeat its numbers far more often than by chance.

    That is looked for in the whole table, and among the rows that differ in one label alone, as a test's variants do.
    """
    sums, fixed = tests.sums, plan.roles.columns("by", "time")
    counted = "control_trials" in sums
    size = sums["control_trials" if counted else "control_n"]
    if len(pd.unique(size)) == len(size):
        return tests
    numbers = [sums[name] for name in (("control_successes",) if counted else ("control total", "control sds"))]
    least, found = _BY_CHANCE, None
    for labels in (fixed, *([x for x in plan.labels if x != name] for name in plan.labels if name not in fixed)):
        alike = key_codes([pd.Series(tests.codes(labels)), pd.Series(np.where(size > 0, size, -np.arange(len(size))))])
        same, members = key_codes([*map(pd.Series, (alike, *numbers))]), np.bincount(alike)
        rate = np.nan_to_num(np.bincount(alike, numbers[0]) / np.bincount(alike, size))[alike]
        # Two counts agree as often as two Poisson counts of their variance do.
        chance = i0e(2 * size * rate * (1 - rate)) if counted else _SAME_MEAN
        expected, pairs = np.sum(chance * (members[alike] - 1)) / 2, np.sum(np.bincount(same)[same] - 1) / 2
        if pairs > _TIMES_CHANCE * expected and (rarity := pdtrc(pairs - 1, expected)) <= least:
            least, found = rarity, same
    if found is None:
        return tests
    return replace(tests, sums=sums | {"control": found.astype(np.float64), "control overlap": np.ones(len(size))})


def _refuse_unnamed_phases(finer: dict[str, Experiment], dated: list[str], request: Request, phases: list[str]) -> None:
    """Refuse a column that confounds the arms. Only the user knows if it marks a ramp's phases or is an outcome."""
    confounders = []
    for name, experiment in finer.items():
        keys = [name, _hour_of(name)] if name in request.hours else [name]
        if any(experiment.depends_on(key, phases, is_period=name in dated) for key in keys):
            confounders.append(name)
    if confounders:
        known = [name for name in phases if name not in finer[confounders[0]].roles.phase]
        as_phase = " ".join(command({"phase": name}) for name in (*known, confounders[0]))
        raise InputError(
            f"The split between the arms changes with {listing(confounders)}, and that changes the effects. For the "
            f"phases of a ramp, give {as_phase}; for what the treatment could have changed, give "
            f"{' '.join(command({'ignore': name}) for name in confounders)}."
        )


def _batches(names: list[str], samples: ColumnSamples) -> Iterator[list[str]]:
    """The columns in batches, so that those with few levels share a pass."""
    batch: list[str] = []
    cells = 1
    for name in names:
        if batch and cells * len(samples[name].cells) > _MOST_CELLS:
            yield batch
            batch, cells = [], 1
        batch.append(name)
        cells *= max(len(samples[name].cells), 2)
    if batch:
        yield batch


def _control_label(roles: Roles, labels: "pd.Series[str]") -> str:
    """The control's label as the column spells it. By default it is the arm that is called "control"."""
    arms = [label for label in labels.unique() if label]
    wanted = as_text(pd.Series(["control" if roles.control is None else roles.control])).iloc[0]
    found = [arm for arm in arms if arm == wanted] or [arm for arm in arms if arm.casefold() == wanted.casefold()]
    if len(found) != 1:
        problem = "Give the control's label as --control."
        if roles.control is not None:
            problem = f"No one arm is labelled {wanted!r}.{suggestion(wanted, arms)}"
        raise InputError(f"{problem} The arms in column {roles.arm!r} are {listing(arms)}.")
    if len(arms) == 1:
        raise InputError(f"Column {roles.arm!r} has only the control, {found[0]!r}, so there is nothing to compare.")
    return str(found[0])
