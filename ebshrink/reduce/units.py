"""Users, or other units, that have several rows each, which are alike.

With two arms, each arm's variance is multiplied by its design effect: the cluster-robust variance of its mean over the
textbook one. With one arm, the default learns how alike a user's rows are. Whether other units, such as classes, are a
sample is for the user to say, so a note asks.
"""

import re
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import fdtrc

from ebshrink.errors import InputError
from ebshrink.notes import Note
from ebshrink.numerics.codes import combined, outer_levels, sum_by
from ebshrink.numerics.types import Array, Mask, Rows
from ebshrink.reduce import headers
from ebshrink.reduce.cuped import Ancova
from ebshrink.reduce.guessing import command, free_columns
from ebshrink.reduce.phases import Arm
from ebshrink.reduce.roles import Roles
from ebshrink.reduce.samples import ColumnSamples
from ebshrink.reduce.statistics import COUNT_ROLES
from ebshrink.tables.aggregates import Aggregates, key_codes
from ebshrink.tables.limits import MAGNITUDE
from ebshrink.tables.table import SAMPLE_ROWS

_UNIT_NAMES = "user uid visitor customer account member device cookie session patient participant"
_IN_ONE_ARM = 0.9  # of the repeated units; a few users see both arms by mistake, and all guests may share one name
_FEWEST_UNITS = 10  # in a typical arm; fewer may well describe the arm, as its pages do
_SIGNIFICANT, _MATERIAL = 1e-4, 1.25
_FEW_REPEATS = 1.05  # rows of a typical row's unit; with so few, it hardly matters how alike they are
_SHARED = 0.5  # of a group's noise from its units, which the other groups have too
_ONE_UNIT = 1 - 1e-9


def candidate_units(roles: Roles, samples: ColumnSamples) -> list[str]:
    """The `psu` of two arms, or else the identifiers that repeat in the first rows, and there keep to one arm."""
    if not roles.arm:
        return _repeated_users(roles, samples)
    if roles.psu or not (roles.holds_observations or roles.successes):
        return roles.columns("psu")

    def keeps_to_one_arm(name: str) -> bool:
        first = {each: samples[each].series.head(SAMPLE_ROWS) for each in (*roles.label_columns, name)}
        arm, unit = key_codes([first.pop(str(roles.arm))]), key_codes([*first.values()])
        return _keep_to_one_arm(unit, arm, np.where(first[name].notna(), 1.0, 0.0))

    return [name for name in _identifiers(roles, samples) if keeps_to_one_arm(name)]


def _repeated_users(roles: Roles, samples: ColumnSamples) -> list[str]:
    """For one arm: the widest column of users that, in the first rows, both splits the groups and repeats in them."""
    plain = not (roles.columns("weight", "frequency", "slope", "adjust", "adjust_factor") or roles.sigma)
    single = roles.holds_observations and roles.value
    if not (roles.group and plain and (single or roles.columns("successes", "events"))):
        return []
    found = {}
    for name in [] if roles.is_survey or roles.is_two_arm else _identifiers(roles, samples):
        first = _first_rows(roles, samples, name)
        if _names_users(name) and len(samples[name].cells) >= _FEWEST_UNITS and len(first[name]):
            keys = [*first.values()]
            rows, groups = np.bincount(key_codes(keys)), key_codes(keys[:-1]).max() + 1
            repeats = len(rows) >= 2 * groups and rows @ rows > _FEW_REPEATS * rows.sum()
            if repeats and not _is_shared(roles, first, name):
                found[name] = len(rows)
    return sorted(found, key=found.__getitem__)[:1]


def _first_rows(roles: Roles, samples: ColumnSamples, unit: str) -> dict[str, "pd.Series[Any]"]:
    """The labels, and last the unit, of those of the first rows that name one."""
    named = samples[unit].series.head(SAMPLE_ROWS).notna().to_numpy()
    return {each: samples[each].series.head(SAMPLE_ROWS)[named] for each in (*roles.label_columns, unit)}


def _is_shared(roles: Roles, first: dict[str, "pd.Series[Any]"], unit: str) -> bool:
    """Whether the groups have much the same units, in the `first` rows, as films do that one panel has rated.

    Their effects then move all the groups together. Clustering would take that for each group's own noise.
    """
    labels, units = [first[each] for each in roles.columns("within", "group")], first[unit]
    rows = len(units)
    same_group, same_unit, both = (
        np.sum(np.bincount(key_codes(keys)) ** 2.0) for keys in (labels, [units], [*labels, units])
    )
    # The chances that two rows have the same unit, if they are in different groups and if they are in the same one
    between, within = (same_unit - both) / max(rows**2 - same_group, 1), (both - rows) / max(same_group - rows, 1)
    return bool(between > _SHARED * within)


def users_as_rows(roles: Roles, entries: Aggregates, unit: str) -> dict[str, Array]:
    """Each group's sums for overdispersion, with all of a user's counts as one row. Rows with no user stay apart."""
    users = entries.combined(entries.codes([*roles.label_columns, unit]))
    sums = users.sums
    if users.mean is None:
        count, size = (sums[role] for role in COUNT_ROLES if role in sums)
        apart = sums["sized rows"], sums["count squares"], sums["size squares"]
    else:  # outcomes of 0 or 1
        count, size = np.nan_to_num(users.mean * sums["weight"]).round(), sums["weight"]
        apart = size, count, size
    together = np.sign(size), np.nan_to_num(count**2 / size), size**2
    group, chosen = users.codes(roles.label_columns), np.where(users.keys[unit].notna().to_numpy(), together, apart)
    return dict(zip(("sized rows", "count squares", "size squares"), sum_by(group, chosen.T).T, strict=True))


def _names_users(column: str) -> bool:
    return headers.is_named(re.sub(r"(?i)(?<=..)[ _.-]?(id|code)$", "", column), _UNIT_NAMES)


def _identifiers(roles: Roles, samples: ColumnSamples) -> list[str]:
    free = free_columns(roles, samples)
    named = [name for name in free if headers.is_identifier(name) or _names_users(name)]
    return [name for name in named if not samples[name].nested]


def notes_on_units(roles: Roles, samples: ColumnSamples, user: str | None) -> list[Note]:
    """For one arm: the `user`, or else an identifier whose rows are plainly alike, by an F test on the first rows."""
    if user:
        return [Note("rows_clustered", column=user, remedy=command({"ignore": user}))]
    if not (roles.holds_observations and roles.group and roles.value) or roles.columns("arm", "psu", "slope"):
        return []
    for name in _identifiers(roles, samples):
        values = samples.first_numbers(roles.value)
        usable = (np.abs(values) < MAGNITUDE) & samples[name].series.head(SAMPLE_ROWS).notna().to_numpy()
        keys = [samples[each].series.head(SAMPLE_ROWS)[usable] for each in (*roles.label_columns, name)]
        if usable.any() and (effect := _plain_design_effect(values[usable], key_codes(keys[:-1]), key_codes(keys))):
            shared = roles.case_mix or _is_shared(roles, _first_rows(roles, samples, name), name)
            option = "adjust_factor" if shared else "psu"
            return [Note("alike_within_units", column=name, design_effect=effect, remedy=command({option: name}))]
    return []


def _plain_design_effect(values: Array, group: Rows, unit: Rows) -> float | None:
    """From the analysis of variance of units within groups, where that is significant and material."""
    sizes = np.bincount(unit)
    of_units, of_groups = (sum_by(unit, values) / sizes)[unit], (sum_by(group, values) / np.bincount(group))[group]
    between, within = np.sum((of_units - of_groups) ** 2), np.sum((values - of_units) ** 2)
    between_df, within_df = unit.max() - group.max(), len(values) - len(sizes)
    if not (between_df and within_df and between):
        return None
    by_chance = fdtrc(between_df, within_df, between / between_df / (within / within_df))
    effect = float(between / between_df / ((between + within) / (between_df + within_df)))
    return effect if by_chance < _SIGNIFICANT and effect > _MATERIAL else None


def assigned_unit(roles: Roles, candidates: list[str], entries: Aggregates) -> str | None:
    """The candidate that the whole table confirms. Of several, as of users and their sessions, it is the widest."""
    if roles.psu or not candidates:
        return roles.psu
    test, arm = [name for name in roles.label_columns if name != roles.arm], entries.codes(roles.label_columns)
    counts = {}
    for name in candidates:
        unit, rows = entries.codes([*test, name]), entries.sums["rows"] * entries.keys[name].notna().to_numpy()
        if _keep_to_one_arm(unit, arm, rows):
            counts[name] = np.median(np.bincount(outer_levels(combined(arm, unit), arm)))
    return min((name for name in counts if counts[name] >= _FEWEST_UNITS), key=counts.__getitem__, default=None)


def _keep_to_one_arm(unit: Rows, arm: Rows, rows: Array) -> bool:
    repeated = sum_by(unit, rows) > 1
    return bool(np.count_nonzero(repeated & _in_one_arm(unit, arm)) > _IN_ONE_ARM * np.count_nonzero(repeated))


def _in_one_arm(unit: Rows, arm: Rows) -> Mask:
    return np.equal(np.bincount(outer_levels(combined(unit, arm), unit)), 1)


def clustered(cells: Arm, entries: Aggregates, roles: Roles, unit: str, cell: Rows, ancova: Ancova | None) -> Arm:
    """The `cells`, each of which is one arm in one phase, with the noise that their units show. Each entry lies in
    one `cell`. Rows that name no unit are taken as independent, and so are those of a guessed unit that is in several
    arms, such as "guest"."""
    if entries.mean is None:  # as the outcomes of 0 and 1 that they count
        count, size = entries.sums["successes"], entries.sums["trials"]
        as_outcomes = {"weight": size, "squares": np.nan_to_num(count * (1 - count / size))}
        entries = replace(entries, sums=entries.sums | as_outcomes, mean=np.nan_to_num(count / size))
    assert entries.mean is not None
    whole, weight, arm = entries.combined(cell), entries.sums["weight"], entries.codes(roles.label_columns)
    totals, squares = weight * np.nan_to_num(entries.mean), whole.sums.get("squares", np.zeros(len(whole)))
    if ancova:
        totals, squares = totals - ancova.explained(entries, cell), ancova.residual
    residuals = totals - weight * np.nan_to_num(sum_by(cell, totals) / whole.sums["weight"])[cell]
    arm_of_cell, rows = outer_levels(cell, arm), whole.sums["used" if roles.weight else "weight"]
    textbook = sum_by(arm_of_cell, np.nan_to_num(squares * whole.sums["weight"] / rows))

    named, units = entries.keys[unit].notna().to_numpy(), entries.codes([*roles.label_columns, unit])
    if not roles.psu:
        across_arms = entries.codes([*(name for name in roles.label_columns if name != roles.arm), unit])
        named = named & _in_one_arm(across_arms, arm)[across_arms]
    arm_of_unit, shares = outer_levels(units, arm), sum_by(units, named * weight / sum_by(arm, weight)[arm])
    # A unit draws its arm's mean toward itself by its share, which hides that much of its square.
    hidden, unnamed = sum_by(arm_of_unit, shares**2), 1 - sum_by(arm_of_unit, shares)
    robust = sum_by(arm_of_unit, sum_by(units, named * residuals) ** 2 / (1 - shares))
    shown = ~(hidden > _ONE_UNIT)
    if roles.psu and (sum_by(arm_of_cell, rows)[~shown] > 1).any():
        raise InputError(f"An arm has only one {unit!r}, so it cannot show how much those differ.")
    effect = np.where(shown, np.fmax(robust / textbook + unnamed, 1), 1)[arm_of_cell]
    if cells.variance is None:
        return replace(cells, size=cells.size / effect)
    kept = np.where(shown, np.fmin((1 / hidden - 1) / sum_by(arm_of_cell, cells.df), 1), 1)
    return replace(
        cells, variance=cells.variance * effect, df=np.where(np.isinf(cells.df), np.inf, cells.df * kept[arm_of_cell])
    )
