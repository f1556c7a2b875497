"""Reading the roles from the header. It never chooses between two readings."""

import re
from dataclasses import replace
from typing import Any

import numpy as np

from ebshrink.errors import InputError
from ebshrink.reduce import headers, hints
from ebshrink.reduce.headers import Reading, histogram_value, is_named, is_unnamed, named_readings
from ebshrink.reduce.profiles import Profiles
from ebshrink.reduce.roles import COLUMN_ROLES, ERRORS, Roles
from ebshrink.tables.names import as_typed, find_column, folded, listing
from ebshrink.tables.notation import Notation, is_number
from ebshrink.tables.tally import key_codes

# "t" and "e" are left out, since a "t value" is no arm.
_ANOTHER_ARM = f"{headers.CONTROL} treatment treated variant b 2"


def is_header(roles: Roles, names: list[str]) -> bool:
    """Whether a row holds the names that the user gave or, when there are none, names that are known."""
    wanted = {folded(str(name)) for name in (roles.group if roles.wide else roles.columns(*COLUMN_ROLES))}
    if not wanted <= {folded(name) for name in names}:
        return False
    if roles.histogram:
        return sum(histogram_value(name) is not None for name in names) > 1
    return len(wanted) > 1 or bool(named_readings(names)) or (bool(wanted) and sum(map(bool, names)) > 1)


def free_columns(roles: Roles, profiles: Profiles) -> list[str]:
    """The columns that have no role, remarks aside."""
    taken = set(roles.columns(*COLUMN_ROLES))
    free = [name for name in profiles.table.columns if name not in taken and not is_named(name, headers.REMARK_NAMES)]
    return [name for name in free if not (roles.histogram and histogram_value(name) is not None)]


def is_period(name: str, profiles: Profiles) -> bool:
    """Whether a column holds periods, by its name or by its cells."""
    return not profiles[name].nested and (is_named(name, headers.PERIOD_NAMES) or profiles[name].dates)


def resolve(roles: Roles, profiles: Profiles, *, stored: bool) -> Roles:
    """Complete roles, spelled as in the header. `stored` ones, of a fitted model, are complete already."""
    columns = profiles.table.columns
    if stored:  # new data need not have what the fitted data's reader ignored
        roles = replace(roles, ignore=tuple(name for name in roles.ignore if name in columns))
    roles = roles.renamed(lambda name: find_column(name, columns))
    if not roles.kind:
        roles = _with_group(_with_measurements(roles, profiles), profiles)
    elif not stored and not roles.arm and (roles.time or (roles.holds_observations and roles.sigma is None)):
        roles = _with_group(roles, profiles)  # these mean nothing without one
    if roles.se and not (stored or roles.ratio or roles.arm):
        _refuse_unstated_ratio({"value": str(roles.value), "se": roles.se}, free_columns(roles, profiles), profiles)
    if roles.time and not (roles.group or roles.arm):
        raise InputError("--time follows each group over the periods, so it needs --group.")
    return roles


def _varies_within(name: str, time: str, profiles: Profiles) -> bool:
    """Whether some period has two of a column's values. In one series, such a column only describes the periods."""
    periods, cells = profiles[time].sample, profiles[name].sample
    return bool(key_codes([periods, cells]).max() > key_codes([periods]).max())


def _with_group(roles: Roles, profiles: Profiles) -> Roles:
    labels = [] if roles.group else label_candidates(roles, profiles)
    if roles.arm:  # a test's label comes with each of its arms
        labels = [name for name in labels if profiles[name].repeats and not is_period(name, profiles)]
    elif roles.time and not profiles[roles.time].nested:
        labels = [x for x in labels if len(profiles[x].cells) == 1 or _varies_within(x, roles.time, profiles)]
    return replace(roles, group=(labels[0],)) if len(labels) == 1 else roles


def label_candidates(roles: Roles, profiles: Profiles) -> list[str]:
    """The free columns that could name a group."""
    free = free_columns(roles, profiles)
    named = [name for name in free if is_named(name, headers.LABEL_NAMES) or folded(name).endswith("_id")]
    found = [name for name in free if profiles[name].worded or (name in named and not profiles[name].nested)]
    # A column that says the same in every row does not tell groups apart.
    found = [name for name in found if len(profiles[name].cells) > 1] or found
    leading = (*profiles.table.origin.index, *profiles.table.columns)[0]
    if found or leading not in free or (len(free) == 1 and not roles.kind):
        return found
    first = profiles[leading]
    whole = first.numeric and not any(0 < Notation().read(cell) % 1 < 1 for cell in first.cells)
    serial = whole and 0 < len(first.cells) == first.cells.total() and not is_named(leading, headers.SIZES)
    return [leading] if serial or first.outcomes else []


def _with_measurements(roles: Roles, profiles: Profiles) -> Roles:
    columns, free = profiles.table.columns, free_columns(roles, profiles)
    readings = named_readings([name for name in columns if name not in roles.label_columns], ratio=roles.ratio)
    readings = [reading for reading in readings if not any(_yields(reading, other, profiles) for other in readings)]
    if len(readings) > 1:
        copies = any(as_typed(name) != name for reading in readings for name in reading.values())
        problem = "has a duplicate name" if copies else "can be read in more than one way"
        raise hints.undecided(f"The header {problem}", readings, columns)
    reading = readings[0] if readings else _one_number_column(roles, free, profiles)
    _refuse_unused_arm(reading, free, profiles)
    changes: dict[str, Any] = dict(reading)
    if reading.keys() & ERRORS:
        if not roles.ratio:
            _refuse_unstated_ratio(reading, free, profiles)
        changes |= {role: named[0] for role in ("n", "df") if len(named := _named(free, role)) == 1}
    return replace(roles, **changes)


def _named(columns: list[str], words: str) -> list[str]:
    return [name for name in columns if is_named(name, words)]


def _yields(reading: Reading, other: Reading, profiles: Profiles) -> bool:
    """Whether another reading says all that this one does: it adds a control arm, or the counts behind a rate."""
    if set(reading.values()) < set(other.values()):
        return True
    if reading.keys() != {"value", "trials"} or "successes" not in other or other["trials"] != reading["trials"]:
        return False
    rate = profiles.first_numbers(reading["value"])
    successes, trials = (profiles.first_numbers(other[role], whole=True) for role in ("successes", "trials"))
    total = (2 * trials == np.nansum(trials)) & (len(trials) > 2)  # whose rate may be a sum or a plain average
    compared = (trials > 0) & ~total
    exact = successes[compared] / trials[compared]
    return any(not (np.abs(rate[compared] / unit - exact) > 0.00501).any() for unit in (1, 100))


def _refuse_unused_arm(reading: Reading, free: list[str], profiles: Profiles) -> None:
    """One arm's results, taken for the effects, would make every test a winner."""
    used = set(map(folded, reading.values()))
    # An estimate may be a difference already, with the control's figures beside it for reference.
    like = used if reading.keys() & ERRORS else used | headers.MEASUREMENT_NAMES
    unused = {name: _words(name) for name in free if name not in reading.values()}
    stems = {
        name: stem for name, words in unused.items() if (stem := headers.without_arm(words, _ANOTHER_ARM)) != words
    }
    if arm := [name for name, stem in stems.items() if stem in like and profiles[name].numeric]:
        problem = f"The header seems to have another arm in {listing(arm)}, which would go unused"
        forms = [form for form in hints.TWO_ARMS if form.keys() & reading.keys()]
        raise hints.undecided(problem, [*forms, reading], profiles.table.columns)


def _words(name: str) -> str:
    """As `folded`, but "controlMean" and "mean2" are two words as well."""
    return folded(re.sub("(?<=[a-z])(?=[A-Z0-9])", "_", name))


def _refuse_unstated_ratio(reading: Reading, free: list[str], profiles: Profiles) -> None:
    """Tables of odds ratios give the standard error of the logarithm, and only their limits show it."""
    numbers = [name for name in free if name != reading["value"] and profiles[name].numeric]
    for found in hints.of_ratios([reading["value"]], numbers, profiles):
        limits = [found["ci_lower"], found["ci_upper"]]
        problem = f"The limits in {listing(limits)} are symmetric only in logarithms, as a ratio's are"
        unless = "" if "ci_lower" in reading else f" (if they do not belong to {reading['value']!r}, --ignore one)"
        raise hints.undecided(problem + unless, [found], profiles.table.columns)


def _likely_group(labels: list[str], profiles: Profiles) -> str:
    """The first label or, if it names most rows and so is meant to name each, the one that best tells them apart."""
    if not labels or profiles[labels[0]].repeats:
        return next(iter(labels), hints.ANY)
    return max(labels, key=lambda name: (not is_period(name, profiles), len(profiles[name].cells)))


def _one_number_column(roles: Roles, free: list[str], profiles: Profiles) -> Reading:
    labels = [] if roles.group else label_candidates(roles, profiles)
    numbers = [name for name in free if name not in labels and (profiles[name].numeric or profiles[name].outcomes)]
    numbers = [name for name in numbers if profiles[name].cells and not is_unnamed(name)]
    columns = profiles.table.columns
    if len(numbers) == 1 and is_number(numbers[0]) and profiles.table.origin.typed_by_hand:
        raise InputError(f"The first row ({listing(columns)}) looks like data; add a header, or give --value.")
    if len(numbers) == 1 and (roles.group or roles.arm or len(labels) == 1 or (roles.sigma and not labels)):
        return {"value": numbers[0]}
    codes = [name for name in numbers if profiles.identifies(name)]
    group = {"group": roles.group[0] if roles.group else _likely_group([*labels, *codes], profiles)}
    likely = [group | reading for reading in hints.likely([x for x in numbers if x not in codes], profiles)]
    wide = [{"wide": ""}] if len(numbers) > 2 and not roles.group and not {"ratio", "wide"} & likely[0].keys() else []
    raise hints.undecided("The header does not say what the columns are", [*likely, *wide], columns)
