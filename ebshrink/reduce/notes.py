"""What was assumed, combined or left out while reading."""

from collections.abc import Iterator, Mapping

import numpy as np
import pandas as pd

from ebshrink.likelihoods.groups import Groups
from ebshrink.likelihoods.normal import Measurements
from ebshrink.notes import Note
from ebshrink.numerics.types import Mask
from ebshrink.reduce.checks import is_broken
from ebshrink.reduce.guessing import free_columns
from ebshrink.reduce.headers import is_unnamed
from ebshrink.reduce.layout import Layout
from ebshrink.reduce.profiles import Profiles
from ebshrink.reduce.roles import ERRORS, Roles
from ebshrink.reduce.rules import COUNTS, FRACTIONAL
from ebshrink.tables.labels import cell_text
from ebshrink.tables.notation import AMBIGUOUS, fits
from ebshrink.tables.table import Request
from ebshrink.tables.tally import Tally

_MOST_NAMED = 5


def on_guess(layout: Layout, profiles: Profiles) -> Iterator[Note]:
    """What a reading of the header left unused."""
    free = [name for name in free_columns(layout.roles, profiles) if name not in (*layout.labels, *layout.phases)]
    if unused := [name for name in free if profiles[name].cells and not is_unnamed(name)]:
        yield Note("columns_unused", columns=unused)
    if layout.own_labels:
        yield Note("each_row_a_group", columns=layout.own_labels)


def on_notation(profiles: Profiles, request: Request, roles: Roles) -> Iterator[Note]:
    """How cells that are not plain numbers were read."""
    if percent := [name for name, notation in request.numbers.items() if notation.percent]:
        yield Note("percent_signs", columns=percent)
        paired = roles.columns("value", *ERRORS, "sd", "control_value", "control_sd")
        if set(paired) & set(percent) and (plain := [name for name in paired if name not in percent]):
            yield Note("no_percent_signs", columns=plain)
    if outcomes := [name for name, notation in request.numbers.items() if notation.outcomes]:
        yield Note("yes_and_no", columns=outcomes)
    if markers := {cell.strip() for notation in request.numbers.values() for cell in notation.markers}:
        yield Note("markers", markers=sorted(markers))
    for name, notation in request.numbers.items():
        if not (profiles.stated_decimal or profiles[name].decimal):
            doubtful = [cell for cell in profiles[name].texts if notation.thousands in cell and fits(AMBIGUOUS, cell)]
            for cell in [cell for cell in doubtful if np.isfinite(notation.read(cell))][:1]:
                yield Note("thousands_mark", cell=cell.strip(), column=name, number=notation.read(cell))


def on_totals(layout: Layout, totals: Tally, kept: Tally, row: str) -> Iterator[Note]:
    """The totals that were left out, and the rows that were kept though they are called totals."""
    for code, tally in (("totals_left_out", totals), ("totals_kept", kept)):
        if len(tally):
            columns = [*layout.roles.group[-1:], *layout.own_labels[:1]]
            named = tally.caption == 0  # the others bear the label of the group that they add up
            cells = [cell for name in columns for cell in tally.keys[name][named].dropna().iloc[:_MOST_NAMED]]
            labels = [text for text in map(cell_text, cells) if any(map(str.isalnum, text))]
            yield Note(code, rows=int(tally.sums["rows"].sum()), unit=row, labels=list(dict.fromkeys(labels)))


def on_rows(roles: Roles, tally: Tally) -> Iterator[Note]:
    """The rows that were skipped, combined or taken as they are."""
    rows = tally.sums["rows"]
    if skipped := int((rows - tally.sums["used"]).sum()):
        weighted = tally.mean is not None and bool(roles.columns("weight", "frequency", "n"))
        yield Note("rows_skipped", rows=skipped, weighted=weighted)
    if not (roles.holds_observations or roles.arm) and (repeated := rows[rows > 1]).size:
        yield Note("rows_combined", rows=int(repeated.sum()), groups=repeated.size, phases=roles.is_two_arm)
    if "without sd" in tally.sums and (lacking := int(tally.sums["without sd"].sum())):
        yield Note("rows_without_sd", rows=lacking)
    if unlabelled := int(rows[_unlabelled(roles, tally)].sum()):
        yield Note("rows_unlabelled", rows=unlabelled)
    if fractional := [name for name in roles.columns(*COUNTS) if is_broken(tally, name, FRACTIONAL)]:
        yield Note("fractional_counts", columns=fractional)


def _unlabelled(roles: Roles, tally: Tally) -> Mask:
    if not roles.group:
        return np.zeros(len(tally), dtype=bool)
    return np.asarray(np.all([tally.keys[name].isna() for name in roles.group], axis=0))


def on_groups(roles: Roles, groups: Groups, tally: Tally, lacking: Mapping[str, "pd.Series[bool]"]) -> "pd.Series[str]":
    """Why each group is special, or "". `lacking` says which groups have no value of each covariate."""
    reasons = {"no label": _unlabelled(roles, tally)}
    if not isinstance(groups, Measurements):
        reasons["no usable data"] = groups.size == 0
    else:
        empty, nothing = np.isnan(groups.mean), np.zeros(len(tally))
        reasons["no control"] = tally.sums.get("no control", nothing) > 0
        reasons["no ratio: a mean is 0, or the signs differ"] = empty & (tally.sums.get("phase weight", nothing) > 0)
        reasons["no usable data"] = empty & ~np.any([*reasons.values()][1:], axis=0)
        reasons["no standard error" if roles.is_two_arm else "infinite standard error"] = (
            np.isinf(groups.unit_se) & ~empty
        )
        reasons["standard error of 0, taken as exact"] = groups.unit_se == 0
    reasons |= {f"no {name}": missing.to_numpy() for name, missing in lacking.items()}
    # Few combinations occur, so each one's text is made once.
    texts, codes = [""], np.zeros(len(tally), dtype=np.intp)
    for reason, applies in reasons.items():
        if applies.any():
            seen, codes = np.unique(2 * codes + applies, return_inverse=True)
            texts = ["; ".join(filter(None, [texts[code // 2], reason * (code % 2)])) for code in seen.tolist()]
    return pd.Series(pd.array(texts, dtype="str").take(codes))
