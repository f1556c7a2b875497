"""The one reduction: any table to the sufficient statistics of its groups."""

from dataclasses import replace
from functools import partial

import numpy as np
import pandas as pd

from ebshrink.errors import InputError
from ebshrink.io.file_format import FileFormat
from ebshrink.io.sources import open_table
from ebshrink.reduce import checks, notes
from ebshrink.reduce.arms import against_control
from ebshrink.reduce.case_mix import needs_rows, read_case_mix
from ebshrink.reduce.estimates import check_scale
from ebshrink.reduce.grouping import factor_levels, number_rows, one_entry_a_group, result_labels
from ebshrink.reduce.guessing import is_header, resolve
from ebshrink.reduce.layout import Layout, lay_out
from ebshrink.reduce.periods import are_not_periods
from ebshrink.reduce.profiles import Profiles
from ebshrink.reduce.reduced import Reduced
from ebshrink.reduce.repeats import check_repeated_rows
from ebshrink.reduce.roles import COLUMN_ROLES, ERRORS, MEASURES, Kind, Roles
from ebshrink.reduce.rules import NOT_AN_OUTCOME
from ebshrink.reduce.scanning import scan
from ebshrink.reduce.statistics import as_observations, sufficient_statistics
from ebshrink.reduce.wide import stack
from ebshrink.tables.labels import label_order
from ebshrink.tables.tally import Tally


def reduce_table(
    data: object,
    roles: Roles,
    file_format: FileFormat,
    *,
    kind: Kind | None = None,
    categorical: tuple[str, ...] = (),
) -> Reduced:
    """Reduce a path ("-" for standard input), a pandas, Polars or PySpark frame, or a DuckDB relation.

    `kind` and `categorical` make new data read as a stored model's training data were.
    """
    named, measured = roles.columns(*COLUMN_ROLES), roles.columns(*MEASURES)
    unusable = partial(are_not_periods, roles)
    opened = open_table(data, file_format, partial(is_header, roles), named, measured, unusable)
    # Bad cells pass through the arithmetic before a rule names them.
    with opened as table, np.errstate(all="ignore"):
        profiles = Profiles(table, file_format.decimal, file_format.missing)
        if not table.columns or table.sample(table.columns[0]).empty:
            raise InputError("The table has no data rows.")
        if roles.wide:
            long, long_roles, width, remarks = stack(roles, profiles)
            profiles = Profiles(long, file_format.decimal, file_format.missing)
            reduced = _reduce(profiles, lay_out(long_roles, profiles, None), kind if roles.group else "rows", "cell")
            reduced = replace(reduced, rows=reduced.rows // width)
            if roles.group:
                reduced = replace(reduced, roles=replace(long_roles, ignore=roles.ignore))
            else:
                reduced = replace(reduced, kind="wide", roles=roles)
        else:
            layout = lay_out(resolve(roles, profiles, stored=bool(kind)), profiles, categorical if kind else None)
            remarks = [] if roles.kind and not roles.histogram else list(notes.on_guess(layout, profiles))
            reduced = _reduce(profiles, layout, kind)
        return replace(reduced, notes=(*table.origin.notes, *remarks, *reduced.notes))


def _reduce(profiles: Profiles, layout: Layout, stored_kind: Kind | None, row: str = "row") -> Reduced:
    table, roles = profiles.table, layout.roles
    request, entries, left_out, on_left_out = scan(profiles, layout, layout.request(profiles), row)
    entries = as_observations(entries, layout.bins) if layout.bins else entries
    kind = stored_kind if stored_kind and not roles.arm else _row_kind(layout, entries)
    if checks.first_breach(entries, kind):
        located = entries if request.ordered else scan(profiles, layout, replace(request, ordered=True)).entries
        raise checks.breach_error(table, request, roles, located, kind)
    tally = one_entry_a_group(entries, layout, profiles)
    remarks = [*notes.on_notation(profiles, request, roles), *on_left_out, *notes.on_rows(roles, tally)]
    if roles.columns(*ERRORS):
        checks.refuse_repeats(table, roles, tally)
        remarks += [] if stored_kind else check_scale(roles, tally)
    elif not (roles.holds_observations or roles.histogram):
        check_repeated_rows(profiles, layout, request, entries, tally)
    if roles.arm:
        tally, on_arms = against_control(kind, profiles, layout, request, entries, tally)
        remarks += on_arms
    if kind != "estimates" and (roles.holds_observations or roles.histogram) and not layout.each_row:
        tally = tally.take(label_order(tally.keys[name] for name in roles.label_columns))
    case_mix = None
    if needs_rows(roles):
        case_mix, tally, on_mix = read_case_mix(
            profiles, layout, kind, request, tally, left_out, stored=bool(stored_kind)
        )
        remarks += on_mix
    row_numbers = number_rows(tally, left_out) if layout.each_row else None
    labels, index = result_labels(tally, layout, row_numbers), pd.RangeIndex(len(tally))
    numbers = pd.DataFrame({name: checks.constant(name, tally, labels) for name in layout.constants} or None, index)
    levels = pd.DataFrame({name: factor_levels(tally, name, profiles) for name in layout.factors} or None, index)
    lacking = {name: numbers[name].isna() for name in roles.covariate if name not in levels}
    lacking |= {name: levels[name] == "" for name in layout.factors}
    kind = "two-arm" if roles.arm else kind
    groups = sufficient_statistics(kind, roles, tally)
    return Reduced(
        kind=kind,
        roles=roles,
        labels=pd.DataFrame(labels),
        groups=groups,
        numbers=numbers,
        levels=levels,
        group_notes=notes.on_groups(roles, groups, tally, lacking),
        notes=tuple(remarks),
        rows=int(entries.sums["rows"].sum() + left_out.sums["rows"].sum()),
        row_numbers=row_numbers,
        case_mix=case_mix,
    )


def _row_kind(layout: Layout, tally: Tally) -> Kind:
    """Rows may turn out to be outcomes or, with a known σ and no group repeated, estimates."""
    roles = layout.roles
    kind = roles.row_kind or "rows"
    if kind != "rows":
        return kind
    if roles.sigma is not None:
        plain = not (roles.weight or roles.frequency or roles.histogram or roles.arm) and tally.sums["rows"].max() == 1
        return "estimates" if plain else "rows"
    other_values = set(layout.bins.values()) - {0, 1} or checks.is_broken(tally, roles.value, NOT_AN_OUTCOME)
    if other_values or not tally.sums["used"].any():
        return "rows"
    if roles.weight:
        raise InputError(
            f"Column {roles.value!r} holds outcomes of 0 or 1, which cannot take --weight; use --frequency for "
            "counts of identical rows, or give --sigma to treat them as measurements."
        )
    return "binary"
