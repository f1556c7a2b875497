"""A column a group and a row a replicate or, given `group`, a row a group and a column a period."""

from dataclasses import replace

from ebshrink.errors import InputError
from ebshrink.notes import Note
from ebshrink.reduce.headers import is_unnamed
from ebshrink.reduce.profiles import Profiles, is_date
from ebshrink.reduce.roles import Roles
from ebshrink.tables.names import as_typed, find_column, folded, listing
from ebshrink.tables.table import Table

ROW_NAMES = (
    *("replicate", "rep", "row", "id", "index", "run", "trial", "sample", "obs", "observation", "no", "#"),
    *("day", "week", "month", "quarter", "year", "date", "time"),
)


def stack(roles: Roles, profiles: Profiles) -> tuple[Table, Roles, int, list[Note]]:
    """The table in long form, its roles, how many columns went into it, and a note on those that label the rows."""
    table = profiles.table
    first = table.columns[0]

    def labels_rows(name: str) -> bool:
        column = profiles[name]
        if is_unnamed(name) and name != first and column.has_numbers and name != "__index_level_0__":
            raise InputError(f"With --wide every column needs a name in the header, and {name} has none.")
        if name in table.origin.index or is_unnamed(name) or (name == first and folded(name) in ROW_NAMES):
            return True
        return not (column.numeric or column.outcomes or column.has_numbers) and bool(column.cells)

    named = [find_column(name, table.columns) for name in roles.columns("group", "ignore")]
    left_out = dict.fromkeys([*named, *filter(labels_rows, table.columns)])
    if roles.group and sum(map(is_date, table.columns)) > 1:  # a code or a size beside the periods is none of them
        left_out |= dict.fromkeys(name for name in table.columns if not is_date(name))
    groups = [name for name in table.columns if name not in left_out]
    if not groups:
        raise InputError(f"--wide needs columns of numbers, and there are none among {listing(table.columns)}.")
    if repeated := [name for name in groups if as_typed(name) != name]:
        raise InputError(
            f"With --wide each column has a part of its own, so no name can be a duplicate: {listing(repeated)}."
        )
    unused = [name for name in left_out if profiles[name].cells and name not in named]
    notes = [Note("columns_describe_rows", columns=unused)] if unused else []
    caption = named[0] if roles.group else first if first in left_out else None
    if roles.group:
        roles = replace(roles, group=(named[0],), ignore=(), value=None if roles.events else roles.value or "value")
        columns = [named[0], roles.time or "column", *roles.columns("value", "events")]
    else:
        roles = Roles(group=("group",), value="value", sigma=roles.sigma)
        columns = ["caption", "group", "value"] if caption else ["group", "value"]
    return table.stacked(groups, caption, columns), roles, len(groups), notes
