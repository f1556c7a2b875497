"""What each row adds to its group, for every kind of data and every engine."""

from collections.abc import Sequence
from functools import reduce
from operator import and_, or_

import numpy as np

from ebshrink.reduce.phases import Arm, phase_terms
from ebshrink.reduce.roles import ERRORS, MEASURES, Roles
from ebshrink.reduce.rules import broken_rules
from ebshrink.tables.table import Cells, Column, Terms

WHOLE = ("n", "frequency", "successes", "trials", "control_successes", "control_trials", "control_n", "events")
COUNTED = ("successes", "trials", "control_successes", "control_trials", "events", "exposure", "expected")

Given = dict[str, Column]  # role → its numbers


def row_terms(roles: Roles, constants: Sequence[str], bins: Sequence[str], cells: Cells) -> Terms:
    """`constants` are the number columns that describe a group and not a row, and `bins` those of a histogram."""
    given = {role: cells[name] for role in MEASURES for name in roles.columns(role)}
    if bins:
        terms = _histogram_terms(bins, cells)
    elif given.keys() & ERRORS:
        terms = _estimate_terms(given, cells)
    elif roles.row_kind == "two-arm":
        terms = _two_arm_terms(given, cells)
    elif roles.value and roles.expected:
        terms = _count_terms({"events": given["value"], "expected": given["expected"]}, cells)
    elif given.keys() == {"events"}:  # in a wide table, each period is a unit of exposure
        terms = _count_terms(given | {"exposure": 0 * given["events"] + 1}, cells)
    elif given.keys() & COUNTED:
        terms = _count_terms(given, cells)
    else:
        terms = _measurement_terms(given, cells)
    terms.broken = dict(broken_rules(roles, constants, bins, cells))
    for name in constants:
        present = cells.present(cells[name])
        terms.least[f"column {name}"] = cells.where(present, cells[name], np.inf)
        terms.most[f"column {name}"] = cells.where(present, cells[name], -np.inf)
    return terms


def _all_present(cells: Cells, *columns: Column) -> Column:
    return reduce(and_, map(cells.present, columns))


def _histogram_terms(bins: Sequence[str], cells: Cells) -> Terms:
    """An empty cell is a value that never occurred."""
    sums = {f"bin {name}": cells.where(cells[name] > 0, cells[name], 0.0) for name in bins}
    return Terms(sums | {"used": cells.where(reduce(or_, (cells.present(cells[name]) for name in bins)), 1.0, 0.0)})


def _estimate_terms(given: Given, cells: Cells) -> Terms:
    """A group has one row, so its sums are that row's numbers."""
    needed = {role: given[role] for role in ("value", *ERRORS) if role in given}
    usable = _all_present(cells, *needed.values())
    sums = {role: cells.where(usable, numbers, 0.0) for role, numbers in needed.items()}
    sums["used"] = cells.where(usable, 1.0, 0.0)
    stated = [role for role in ("n", "df") if role in given]
    return Terms(sums, {role: cells.where(cells.present(given[role]), given[role], np.inf) for role in stated})


def _count_terms(given: Given, cells: Cells) -> Terms:
    usable = _all_present(cells, *given.values())
    counts, sums = {role: given[role] for role in COUNTED if role in given}, {}
    if "value" in given:
        usable = usable | (given["trials"] == 0)  # there is no rate to give
        counts["successes"] = cells.where(given["trials"] > 0, given["value"] * given["trials"], 0.0)
        sums["stated"] = cells.where(given["trials"] > 0, given["trials"], 0.0)  # a total may leave out the rate
    sums |= {role: cells.where(usable, numbers, 0.0) for role, numbers in counts.items()}
    count, size = (sums[role] for role in COUNTED if role in sums)
    sums |= {
        "used": cells.where(usable, 1.0, 0.0),
        "sized rows": cells.where(size > 0, 1.0, 0.0),
        "count squares": cells.where(size > 0, count * count / size, 0.0),
        "size squares": size * size,
    }
    return Terms(sums)


def _two_arm_terms(given: Given, cells: Cells) -> Terms:
    """Each row is a phase."""
    needed = {role: numbers for role, numbers in given.items() if not role.endswith("sd")}
    usable = _all_present(cells, *needed.values())
    sums = {role: cells.where(usable, given[role], 0.0) for role in WHOLE if role in given}  # which totals add up
    sums["used"] = cells.where(usable, 1.0, 0.0)

    def arm(prefix: str) -> Arm:
        if "successes" in given:
            return Arm(given[f"{prefix}successes"] / given[f"{prefix}trials"], given[f"{prefix}trials"])
        size, sd = given[f"{prefix}n"], given[f"{prefix}sd"]
        return Arm(given[f"{prefix}value"], size, sd * sd / size, size - 1)

    return Terms(sums | phase_terms(arm(""), arm("control_"), usable, cells))


def _measurement_terms(given: Given, cells: Cells) -> Terms:
    weight = next((given[role] for role in ("weight", "frequency", "n") if role in given), None)
    usable = cells.present(given["value"]) if weight is None else cells.present(given["value"]) & (weight > 0)
    used = cells.where(usable, 1.0, 0.0)
    value = cells.where(usable, given["value"], 0.0)
    sums = {"used": used, "weight": used}
    if weight is not None:
        sums |= {"weight": cells.where(usable, weight, 0.0), "stated": cells.where(weight > 0, weight, 0.0)}
        sums["value"] = value
    if "sd" in given:
        spread = usable & cells.present(given["sd"])
        sums["squares"] = cells.where(spread, (given["n"] - 1) * given["sd"] * given["sd"], 0.0)
        sums["df"] = cells.where(spread, given["n"] - 1, 0.0)
        sums["without sd"] = cells.where(usable & ~cells.present(given["sd"]) & (given["n"] > 1), 1.0, 0.0)
    terms = Terms(sums, value=value, observed=given["value"] if weight is None else None)
    if "n" not in given:
        terms.least["value"] = cells.where(usable, given["value"], np.inf)
        terms.most["value"] = cells.where(usable, given["value"], -np.inf)
    return terms
