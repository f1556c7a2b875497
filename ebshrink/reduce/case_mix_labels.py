"""Whole numbers that evidently label classes or raters, so that a slope in them would mean nothing."""

import numpy as np
import pandas as pd

from ebshrink.numerics.codes import lies_within
from ebshrink.reduce.headers import is_identifier
from ebshrink.reduce.profiles import Profiles
from ebshrink.reduce.roles import Roles
from ebshrink.tables.labels import tidy
from ebshrink.tables.table import SAMPLE_ROWS, Request, Terms
from ebshrink.tables.tally import key_codes

_FEWEST_GROUPS = 3  # two may well have no age in common


def numbers_are_labels(name: str, roles: Roles, profiles: Profiles) -> bool:
    """Whether an adjuster holds whole numbers, and is named as an identifier or has each recur in just one group."""
    table, notation = profiles.table, profiles.notation(name)
    numbers = notation.read_all(table.sample(name).iloc[:SAMPLE_ROWS])
    known = np.isfinite(numbers)
    if not (known.any() and roles.group) or (numbers[known] % 1).any():
        return False
    if is_identifier(name):
        return True
    labels = [table.sample(label).iloc[:SAMPLE_ROWS][known] for label in roles.label_columns]
    if not lies_within(key_codes([pd.Series(numbers[known])]), key_codes([tidy(x, table.origin) for x in labels])):
        return False
    # Only the whole table can confirm it, since the first rows may be those of a few groups.
    keys = [*roles.label_columns, name]
    tally = table.tally(Request(keys, {name: notation}, lambda cells: Terms(only=cells.present(cells[name]))))
    levels = key_codes([pd.Series(notation.read_all(tally.keys[name]))])
    groups = key_codes([tidy(tally.keys[label], table.origin) for label in roles.label_columns])
    repeats = tally.sums["rows"].sum() >= 2 * (levels.max() + 1)
    return bool(repeats and groups.max() + 1 >= _FEWEST_GROUPS and lies_within(levels, groups))
