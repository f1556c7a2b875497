"""Several outcomes. Each is reduced as if it were alone, and shared rows show how their noise correlates."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from itertools import chain, combinations

import numpy as np
import pandas as pd

from ebshrink.errors import InputError
from ebshrink.likelihoods.normal import Measurements
from ebshrink.numerics.correlations import as_correlation, floored
from ebshrink.numerics.types import Array, Rows
from ebshrink.reduce.reduced import Reduced
from ebshrink.reduce.roles import MOST_OUTCOMES, Roles
from ebshrink.reduce.samples import ColumnSamples, typical_values
from ebshrink.tables.aggregates import Cells, Column, Contributions, Request, key_codes
from ebshrink.tables.labels import as_text, tidy
from ebshrink.tables.limits import MAGNITUDE
from ebshrink.tables.table import find_column

_PAIRS_A_PASS = 6
_FEWEST_DF = 10  # with fewer, the table shows the noise's correlation better than the rows do
_POOLED_DF = 15  # for each column: what the stratum's correlation counts for, beside a group's own rows
_LEAST_EIGENVALUE = 0.005


def one_to_a_row(samples: ColumnSamples, roles: Roles, read: Callable[[Roles], Reduced]) -> Reduced:
    """The outcomes as strata of the column that names them. `read` reduces a table as if it had one outcome."""
    label = find_column(str(roles.outcome), samples.table.columns)
    reduced = read(replace(roles, by=(*roles.by, label), outcome=label))
    if reduced.row_numbers is not None:
        raise InputError("--outcome needs --group, to tell which rows are outcomes of the same group.")
    if (count := reduced.labels[label].nunique()) > MOST_OUTCOMES:
        raise InputError(f"Column {label!r} names {count:,} outcomes, and the most is {MOST_OUTCOMES}; try --by.")
    return reduced


def side_by_side(samples: ColumnSamples, roles: Roles, read: Callable[[Roles], Reduced]) -> Reduced:
    """One outcome after another, as strata of a new label column. `read` reduces a single outcome."""
    roles = roles.renamed(lambda name: find_column(name, samples.table.columns))
    parts = list(map(read, roles.each_outcome()))
    roles = replace(roles, group=parts[0].roles.group)
    if roles.holds_observations and not roles.columns("slope", "expected", "psu") and parts[0].row_numbers is None:
        parts = _with_pairing(samples, roles, parts)
    label = "outcome"
    while label in parts[0].labels:
        label += "_name"
    by, labelled = (*roles.by, label), []
    for name, part in zip(roles.outcome_names, parts, strict=True):
        labels = part.labels.copy()
        labels.insert(len(roles.by), label, name)
        labelled.append(replace(part, labels=labels, roles=replace(part.roles, by=by)))
    return stacked(replace(roles, by=by, outcome=label), labelled)


def stacked(roles: Roles, parts: Sequence[Reduced]) -> Reduced:
    """The outcomes as one table. They may be of different families, so its own `groups` hold only raw values."""
    raw, size = (np.concatenate([getattr(part.groups, name) for part in parts]) for name in ("raw", "size"))
    transform = parts[0].groups.transform
    groups = Measurements(raw, np.nan * raw, size, 0 * size, 0 * size, 1.0, transform=transform)  # type: ignore[arg-type]
    first, notes = parts[0], []
    for note in (note for part in parts for note in part.notes):
        notes += [] if note in notes else [note]
    remarks = {
        remark: np.concatenate([part.remarks.get(remark, np.zeros(len(part.labels), dtype=bool)) for part in parts])
        for remark in dict.fromkeys(remark for part in parts for remark in part.remarks)
    }
    return Reduced(
        kind=first.kind if len({part.kind for part in parts}) == 1 else "rows",
        roles=roles,
        labels=pd.concat([part.labels for part in parts], ignore_index=True),
        groups=groups,
        numbers={name: np.concatenate([part.numbers[name] for part in parts]) for name in first.numbers},
        levels={name: pd.concat([part.levels[name] for part in parts], ignore_index=True) for name in first.levels},
        remarks=remarks,
        notes=tuple(notes),
        rows=first.rows,
        geography=first.geography,
        graph=first.graph,
        outlines=first.outlines,
        outcomes=tuple(parts),
    )


def _with_pairing(samples: ColumnSamples, roles: Roles, parts: list[Reduced]) -> list[Reduced]:
    """The rows' correlation within each group, and pooled in each stratum, with numeric adjusters partialled out."""
    count, names = len(parts), [*roles.outcome_names, *roles.adjust]
    if roles.adjust_factor or not all(samples[name].numeric for name in roles.adjust):
        return parts
    tests = [name for name in roles.label_columns if name != roles.arm]
    fitted = pd.concat([part.labels for part in parts], ignore_index=True)
    test = _codes(fitted, tests)
    stratum = np.zeros(test.max() + 1, dtype=np.intp)
    stratum[test] = _codes(fitted, roles.by)
    overlap, own, own_df = np.ones((3, len(stratum), len(names), len(names)))
    pooled, df = np.ones((2, stratum.max() + 1, len(names), len(names)))
    pairs, phases = list(combinations(range(len(names)), 2)), _phases(samples, parts)
    for start in range(0, len(pairs), _PAIRS_A_PASS):
        batch = pairs[start : start + _PAIRS_A_PASS]
        entries = samples.table.aggregate(_request(samples, roles, phases, [(names[j], names[k]) for j, k in batch]))
        keys = pd.DataFrame({name: tidy(entries.keys[name], samples.table.origin) for name in roles.label_columns})
        found = _codes(pd.concat([fitted[tests].astype(object), keys[tests].astype(object)]), tests)[len(fitted) :]
        entries, found = entries.take(found < len(stratum)), found[found < len(stratum)]  # the rest are totals
        by_test = partial(np.bincount, found, minlength=len(stratum))
        by_stratum = partial(np.bincount, stratum[found], minlength=len(df))
        for at, (j, k) in enumerate(batch):
            rows, both, first, second, x, y, xx, yy, xy = (entries.sums[f"{at} {term}"] for term in range(9))
            within = [ab - np.nan_to_num(a * b / both) for a, b, ab in ((x, y, xy), (x, x, xx), (y, y, yy))]
            for summed, correlation, freedom in ((by_stratum, pooled, df), (by_test, own, own_df)):
                across, of_x, of_y = map(summed, within)
                varies = (of_x > 1e-12 * summed(xx)) & (of_y > 1e-12 * summed(yy))
                correlation[:, j, k] = correlation[:, k, j] = np.where(varies, across / np.sqrt(of_x * of_y), 0)
                freedom[:, j, k] = summed(np.maximum(rows - 1, 0))
            overlap[:, j, k] = overlap[:, k, j] = np.nan_to_num(
                by_test(both) / np.sqrt(by_test(first) * by_test(second))
            )
    pooled = np.where(df.max(axis=(1, 2), keepdims=True) < _FEWEST_DF, np.nan, _partial_correlation(pooled, count))
    spare = np.maximum(own_df[:, *np.transpose(pairs)].min(axis=1) - _FEWEST_DF, 0)
    weights = spare / (spare + _POOLED_DF * len(names))
    own[weights > 0, :count, :count] = _partial_correlation(own[weights > 0], count)
    own *= weights[:, None, None]
    places = np.split(test, np.cumsum([len(part.labels) for part in parts])[:-1])

    def paired(at: int, part: Reduced) -> Reduced:
        chosen, frame = places[at], partial(pd.DataFrame, columns=names[:count])
        return replace(
            part,
            overlap=frame(overlap[chosen, at, :count]),
            row_correlation=frame(pooled[stratum[chosen], at]),
            own_correlation=frame(own[chosen, at, :count]),
        )

    return [paired(at, part) for at, part in enumerate(parts)]


def _phases(samples: ColumnSamples, parts: list[Reduced]) -> list[str]:
    """The columns within which arms were compared. What those move is no part of the noise."""
    found = (note.values["columns"] for part in parts for note in part.notes if note.code == "arms_within_phases")
    return [name for name in dict.fromkeys(chain(*found)) if name in samples.table.columns]


def _partial_correlation(correlations: Array, count: int) -> Array:
    """Of the first so many columns, given the rest. The inverse of a block of the inverse is what those leave."""
    return as_correlation(np.linalg.inv(np.linalg.inv(floored(correlations, _LEAST_EIGENVALUE))[:, :count, :count]))


def _codes(labels: pd.DataFrame, names: Sequence[str]) -> Rows:
    return key_codes([as_text(labels[name]) for name in names]) if names else np.zeros(len(labels), dtype=np.intp)


def _request(samples: ColumnSamples, roles: Roles, phases: list[str], pairs: list[tuple[str, str]]) -> Request:
    """For each pair of columns, the moments of the rows that have both. They are centred, to spare their digits."""
    columns, weights = [*dict.fromkeys(name for pair in pairs for name in pair)], roles.columns("weight", "frequency")
    numbers = {name: samples.notation(name, observed=name in roles.outcome_names) for name in (*columns, *weights)}
    centres = typical_values(samples, numbers, columns)

    def contributions(cells: Cells) -> Contributions:
        weight = cells[weights[0]] if weights else 1.0
        has = {name: (cells[name] >= -MAGNITUDE) & (cells[name] <= MAGNITUDE) for name in columns}
        has = {name: each & (weight > 0) if weights else each for name, each in has.items()}
        gaps = {name: cells[name] - centres[name] for name in columns}
        weighted = {name: gap * weight if weights else gap for name, gap in gaps.items()}
        squares = {name: gaps[name] * weighted[name] for name in columns}
        totals = {name: cells.where(has[name], weight, 0.0) for name in columns}
        sums: dict[str, Column] = {}
        for at, (x, y) in enumerate(pairs):
            both = partial(cells.where, has[x] & has[y], otherwise=0.0)
            moments = map(both, (weighted[x], weighted[y], squares[x], squares[y], gaps[x] * weighted[y]))
            terms = (both(weight if roles.frequency else 1.0), both(weight), totals[x], totals[y], *moments)
            sums |= {f"{at} {term}": each for term, each in enumerate(terms)}
        return Contributions(sums)

    hours = {name: samples[name].ticks_per_hour for name in phases if samples[name].timestamps}
    return Request([*roles.label_columns, *phases], numbers, contributions, hours=hours)
