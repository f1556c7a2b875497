"""Rows of counts or means that repeat a group. They may be combined only if each counts units of its own.

Where the numbers show that rows count the same units, or measure different things, the user has to say what is meant.
"""

from dataclasses import replace

import numpy as np
import pandas as pd
from scipy.special import chdtr, fdtrc

from ebshrink.errors import InputError
from ebshrink.likelihoods.counts import Counts
from ebshrink.likelihoods.groups import Groups
from ebshrink.noise.arms import DesignEffects, scatters_of
from ebshrink.noise.truncation import LARGEST_LEAST
from ebshrink.numerics.codes import lies_within
from ebshrink.numerics.types import Array, Mask, Rows
from ebshrink.reduce.guessing import command, free_columns
from ebshrink.reduce.headers import is_named
from ebshrink.reduce.phases import compare_phases
from ebshrink.reduce.planning import ScanPlan
from ebshrink.reduce.roles import Roles
from ebshrink.reduce.samples import ColumnSamples
from ebshrink.reduce.scanning import Scan
from ebshrink.tables.aggregates import Aggregates, Cells, Contributions, Request, key_codes
from ebshrink.tables.labels import group_name, label_order, tidy
from ebshrink.tables.table import Origin, listing

SIGNIFICANCE_LEVEL = 1e-4  # the chance that one test refuses a sound table
MOST_ROWS = 100_000  # that are looked at
_MOST_COLUMNS = 10
_KEPT_ROWS, _FEWEST_KEPT = 2000, 4  # in all, and of each group
_LONG_SERIES = 5  # steps; the phases of a ramp may well grow for fewer
_FEWEST_RISES = 6
_TOO_STEADY = 0.005  # a tail of the χ² of successive rates


def check_repeated_rows(samples: ColumnSamples, plan: ScanPlan, scanned: Scan, groups: Aggregates) -> None:
    """Refuse to combine namesakes, running totals, rows that share their units, and effects on different things."""
    roles, repeated = plan.roles, groups.sums["rows"] > 1
    if not repeated.any():
        return
    periods, others = plan.periods[:_MOST_COLUMNS], plan.others[:_MOST_COLUMNS]
    mostly_single = 2 * repeated.sum() <= len(groups)
    ids = [name for name in free_columns(roles, samples) if mostly_single and samples.identifies(name)]
    ids = [name for name in ids if not samples[name].nested and name not in periods]
    settled = [*roles.label_columns, *roles.columns("phase", "ignore", "slope", "adjust", "adjust_factor")]
    settled = [name for name in settled if not samples[name].nested]
    request = replace(scanned.request, keys=[*dict.fromkeys([*settled, *periods, *others, *ids])])
    # The top rows save a pass, and hold a stretch of each group's periods unless the groups are very many.
    top_will_do = not (others or ids) and (10 * len(groups) <= MOST_ROWS or not (periods or roles.is_two_arm))
    among = {} if top_will_do else _some_groups(roles, groups, scanned, samples.table.origin)
    rows = _some_rows(samples, roles, request, among)
    is_data = np.isin(rows.caption, scanned.entries.caption)  # and not a total
    rows = rows.take(is_data & (rows.sums["used"] > 0))
    if _distinct(rows, settled) == len(rows):
        return
    for name in ids:
        _refuse_namesakes(roles, rows, settled, name)
    # A sample may have the same size in May and June, but the same trials at each "stage" are a funnel's.
    stages = [name for name in periods if is_named(name, "stage") and samples[name].textual and not roles.events]
    _refuse_shared_units(roles, rows, [*settled, *(x for x in periods if x not in stages)], [*stages, *others])
    for name in (*periods, *others):
        series = [*settled]
        for other in (*others, *periods):  # a metric or a segment has a series of its own, and a weekday has none
            if samples[other].textual and _splits(rows, other, [*series, name]):
                series.append(other)
        _refuse_running_totals(roles, rows, series, name, is_period=name in periods)
    _refuse_running_totals(roles, rows, settled, None, is_period=False)
    for name in others if roles.row_kind == "two-arm" else ():
        if samples[name].textual and _splits(rows, name, [*settled, *periods]):
            refuse_heterogeneous_effects(roles, name, rows.combined(rows.codes([*roles.label_columns, name])))


def with_some_rows(groups: Groups, samples: ColumnSamples, roles: Roles, scanned: Scan, sums: Aggregates) -> Groups:
    """Repeated counts with a few of each group's rows, if none has a count of 0. Such rows may have been left out."""
    if not isinstance(groups, Counts) or groups.rows is None or not roles.columns("successes", "events"):
        return groups
    mean_counts = groups.count[groups.rows > 0] / groups.rows[groups.rows > 0]
    first = [
        samples.first_numbers(name, whole=True) for name in roles.columns("successes", "events", _size_role(roles))
    ]
    if not 1 <= mean_counts.min() <= 2 * LARGEST_LEAST or ((first[0] == 0) & (first[-1] != 0)).any():
        return groups
    request = replace(scanned.request, keys=roles.label_columns)
    rows = _some_rows(samples, roles, request, _some_groups(roles, sums, scanned, samples.table.origin))
    keys = [pd.concat([each.keys[name].astype(object) for each in (sums, rows)]) for name in roles.label_columns]
    group, size = key_codes(keys)[len(sums) :], _sizes(roles, rows)
    count = rows.sums["successes" if roles.successes else "events"]
    order = np.lexsort((count, size, group))
    order = order[((group < len(sums)) & np.isin(rows.caption, scanned.entries.caption) & (size > 0))[order]]
    group, count, size = group[order], count[order], size[order]
    if not count.all():
        return groups
    # The middle row of each of a few equal stretches, in the order of their sizes
    number = np.bincount(group, minlength=len(sums))[:, None]
    columns = np.arange(max(_KEPT_ROWS // len(sums), _FEWEST_KEPT))
    kept = np.minimum(number, len(columns))
    places = number.cumsum(axis=0) - number + (2 * columns + 1) * number // np.maximum(2 * kept, 1)
    counts, sizes = (np.append(each, 0)[np.where(columns < kept, places, -1)] for each in (count, size))
    return replace(groups, row_counts=counts, row_sizes=sizes)


def _some_groups(roles: Roles, groups: Aggregates, scanned: Scan, origin: Origin) -> dict[str, list[object]]:
    """The labels of a few groups that repeat, from all along a table that is too long to look at whole.

    Each comes in every spelling that the table has, which spares the engine from tidying every row's label.
    """
    name, sizes = (roles.group or roles.label_columns)[-1], groups.sums["rows"]
    labels = groups.keys[name][sizes > 1].dropna().drop_duplicates()
    # Engines write other types as text in ways of their own.
    if sizes.sum() <= MOST_ROWS or pd.api.types.infer_dtype(labels) not in ("string", "integer", "categorical"):
        return {}
    step = int(sizes[groups.keys[name].isin(labels).to_numpy()].sum() // MOST_ROWS) + 1
    spellings = scanned.raw_keys[name].dropna().drop_duplicates()
    return {name: list(spellings[tidy(spellings, origin).isin(labels.iloc[::step]).to_numpy()])}


def _some_rows(samples: ColumnSamples, roles: Roles, request: Request, among: dict[str, list[object]]) -> Aggregates:
    """The first rows `among` these labels, one by one."""

    def contributions(cells: Cells) -> Contributions:
        sums = request.contributions(cells).sums
        for name in roles.columns("control_value"):
            sums["control_value"] = cells.where(cells.present(cells[name]), cells[name], 0.0)
        return Contributions(sums)

    rows = samples.table.aggregate(
        replace(request, contributions=contributions, each_row=True, among=among, most_rows=MOST_ROWS)
    )
    return replace(rows, keys={name: tidy(key, samples.table.origin) for name, key in rows.keys.items()})


def _distinct(rows: Aggregates, names: list[str]) -> int:
    """How many combinations of these keys there are."""
    return int(rows.codes(names).max(initial=-1)) + 1


def _splits(rows: Aggregates, name: str, keys: list[str]) -> bool:
    """Whether a column tells apart any rows that agree in all of `keys`."""
    return not lies_within(rows.codes(keys), rows.codes([name]))


def _example(roles: Roles, rows: Aggregates, at: int | np.intp) -> str:
    return group_name({name: rows.keys[name].iloc[int(at)] for name in roles.label_columns})


def _combine_option(roles: Roles, name: str) -> str:
    """The option that says that the rows of this column's levels are to be combined."""
    return command({"phase" if roles.is_two_arm else "ignore": name})


def _refuse_namesakes(roles: Roles, rows: Aggregates, settled: list[str], name: str) -> None:
    """Refuse rows that share a label but differ in an identifier that is nested in the labels."""
    nested = _distinct(rows, [name]) == _distinct(rows, [name, *roles.group]) and rows.keys[name].notna().all()
    if nested and _splits(rows, name, settled):
        codes = rows.codes(settled)
        at = (np.bincount(codes)[codes] > 1).argmax()
        raise InputError(
            f"The rows of {_example(roles, rows, at)} differ in column {name!r}, so they may be namesakes. To keep "
            f"them apart, give {command({'group': name})} as the label; to combine them, "
            f"{_combine_option(roles, name)}."
        )


def _size_role(roles: Roles) -> str:
    return next(role for role in ("trials", "exposure", "expected", "n", "events") if roles.columns(role))


def _sizes(roles: Roles, rows: Aggregates) -> Array:
    return next(rows.sums[role] for role in ("trials", "exposure", "expected", "n", "weight") if role in rows.sums)


def _refuse_shared_units(roles: Roles, rows: Aggregates, cell: list[str], others: list[str]) -> None:
    """Refuse rows that count the same units: two metrics of the same users, or two doses beside one control."""
    cells, sizes = rows.codes(cell), _sizes(roles, rows)
    separating = [name for name in others if _splits(rows, name, cell)]
    control = [
        role for role in ("control_successes", "control_trials", "control_value", "control_n") if role in rows.sums
    ]
    if control and (duplicates := _duplicated_rows(cells, [rows.sums[role] for role in control])).size:
        choice = "If they are separate phases, tell them apart in a column named 'phase'."
        if separating:
            choice = (
                f"To compare each {separating[0]!r} with it, add {command({'group': separating[0]})}; to fit each "
                f"on its own, give {command({'by': separating[0]})}; if each row has a control of its own, "
                f"{_combine_option(roles, separating[0])}."
            )
        raise InputError(
            f"The rows of {_example(roles, rows, duplicates[0])} have the same control arm, which would be counted "
            f"twice. To compare it with all the treated together, add those up in one row. {choice}"
        )
    duplicates = _duplicated_rows(cells, [sizes]) if separating else cells[:0]
    if duplicates.size and 2 * duplicates.size >= (np.bincount(cells)[cells] > 1).sum():
        pair = rows.take(np.flatnonzero((cells == cells[duplicates[0]]) & (sizes == sizes[duplicates[0]])))
        name = max(separating, key=lambda each: _distinct(pair, [each]))
        size = roles.columns(_size_role(roles))[0]
        arms = "" if roles.is_two_arm or roles.events else f"; if they are a test's arms, {command({'arm': name})}"
        raise InputError(
            f"The rows of {_example(roles, rows, duplicates[0])} differ in column {name!r} but have the same "
            f"{size!r}, so they seem to count the same units, which a sum would count again for each row. If they are "
            f"different outcomes, give {command({'outcome': name})}, or {command({'by': name})} to fit each on its "
            f"own{arms}; if the rows count different units, {_combine_option(roles, name)}."
        )


def _duplicated_rows(cells: Rows, numbers: list[Array]) -> Rows:
    """The rows that have the same numbers as another in their cell, if the other cells make that unlikely."""
    values = key_codes([*map(pd.Series, numbers)])
    blocks = key_codes([pd.Series(cells), pd.Series(values)])
    in_cell, alike, in_block = (np.bincount(codes)[codes] for codes in (cells, values, blocks))
    elsewhere = len(cells) - in_cell
    # Counting pairs of rows from different cells gives the chance that two unrelated rows agree.
    chance = (alike - in_block).sum() / elsewhere.sum() if elsewhere.any() else 1.0
    duplicates = np.flatnonzero(in_block > 1)
    return duplicates if duplicates.size > 4 * (1 - (1 - chance) ** (in_cell - 1)).sum() else duplicates[:0]


def _refuse_running_totals(
    roles: Roles, rows: Aggregates, series: list[str], name: str | None, *, is_period: bool
) -> None:
    """Refuse cumulative counts, in the order of column `name` or of the table, as text dates may not sort."""
    codes, size = rows.codes(series), _sizes(roles, rows)
    count = next((rows.sums[role] for role in ("successes", "events") if role in rows.sums), size)
    orders = [label_order([rows.keys[name]])] if name else []
    if not name or pd.api.types.is_string_dtype(rows.keys[name].dropna()):
        orders += [np.arange(len(rows)), np.arange(len(rows))[::-1]]
    for order in orders:
        order = order[np.argsort(codes[order], kind="stable")]
        follows = np.diff(codes[order]) == 0
        steps = np.array([order[:-1][follows], order[1:][follows]])
        counts, sizes = count[steps], size[steps]
        length = follows.sum() / max(len(np.unique(codes[steps[0]])), 1)
        # Rows that were merely sorted by their counts rise too, but their sizes do not.
        growing = is_period or (length >= 2 and 2 * (sizes[1] > sizes[0]).sum() > follows.sum())
        if not (growing and _never_fall(counts, sizes)):
            continue
        too_steady, too_unsteady = _unlike_separate_samples(roles, counts, sizes, steps[1, :-1] == steps[0, 1:])
        if too_steady or (too_unsteady and is_period and length >= _LONG_SERIES):
            column = roles.columns("successes", "events", _size_role(roles))[0]
            remedy = "Keep each group's last row; if every row counts new units, add them up first."
            if name:
                remedy = (
                    f"Keep each group's last row, or give {command({'by': name})} to fit each on its own and read the "
                    f"last; if every row counts new units, give {_combine_option(roles, name)}."
                )
            raise InputError(
                f"Column {column!r} only grows from one {repr(name) if name else 'row'} to the next, so it seems to "
                f"hold running totals, which must not be summed. {remedy}"
            )


def _never_fall(counts: Array, sizes: Array) -> bool:
    """Whether counts rise and sizes hold, rare corrections aside. Each array is before and after every step."""
    rises, falls = (counts[1] > counts[0]).sum(), ((counts[1] < counts[0]) | (sizes[1] < sizes[0])).sum()
    return bool(rises >= _FEWEST_RISES and 20 * falls <= rises)


def _unlike_separate_samples(roles: Roles, counts: Array, sizes: Array, consecutive: Mask) -> tuple[bool, bool]:
    """Whether successive rates differ less than those of separate samples would, and whether they differ otherwise.

    The changes between separate samples have a known variance, and a correlation of −1/2 from one to the next.
    """
    if not (roles.trials or roles.events):
        return False, True
    rate = counts.sum(axis=0) / sizes.sum(axis=0)
    unit_variance = rate * (1 - rate) if roles.trials else rate
    z = np.diff(counts / sizes, axis=0)[0] / np.sqrt(unit_variance * (1 / sizes).sum(axis=0))
    df, z = np.isfinite(z).sum(), np.where(np.isfinite(z), z, 0.0)
    chance, correlation = chdtr(df, z @ z), (z[:-1] * z[1:])[consecutive].sum() / (z @ z)
    return bool(chance < _TOO_STEADY), bool(chance > 1 - _TOO_STEADY or correlation > -0.2)


def refuse_heterogeneous_effects(roles: Roles, name: str, parts: Aggregates) -> None:
    """Refuse effects that differ between a column's levels, by Cochran's (1954a) Q among each test's `parts`.

    Their variances are widened by the extra variation that the rows and periods within the parts show.
    """
    effects, tests = compare_phases(parts.sums, roles.effect or "difference"), parts.codes(roles.label_columns)
    design_effects = DesignEffects.learn(effects).of(effects)
    weight, effect = 1 / (effects.unit_se**2 * design_effects), np.nan_to_num(effects.mean)
    if effects.se_df is not None:  # a variance from a few rows would make chance look like a difference
        weight = np.where(effects.se_df >= 10, weight * (1 - 2 / effects.se_df), 0.0)
    total = np.bincount(tests, weight)
    mean = np.nan_to_num(np.bincount(tests, weight * effect) / total)
    df = (weight > 0).sum() - (total > 0).sum()
    # The extra share of the variance is itself an estimate, which makes Q/df an F (Satterthwaite 1946).
    shown = [scatter.df.sum() for scatter in scatters_of(effects)]
    noise_df = min(filter(None, shown), default=1) / max(np.mean(1 - 1 / design_effects) ** 2, 1e-8)
    if df and fdtrc(df, noise_df, weight @ (effect - mean[tests]) ** 2 / df) < SIGNIFICANCE_LEVEL:
        levels = [str(level) for level in parts.keys[name].dropna().unique()]
        raise InputError(
            f"The effects differ between the levels of column {name!r} ({listing(levels, 4)}), so their average is a "
            f"choice. To fit each on its own, give {command({'by': name})}; to average them, "
            f"{_combine_option(roles, name)}."
        )
