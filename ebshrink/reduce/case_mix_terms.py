"""What each row adds to a tally when there are numbers to adjust for, and how that tally is read back."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from itertools import combinations_with_replacement

import numpy as np
from scipy.special import logit

from ebshrink.latent.rows import CaseRows
from ebshrink.numerics.types import Rows
from ebshrink.reduce.roles import Roles
from ebshrink.reduce.rules import NOT_A_NUMBER
from ebshrink.reduce.terms import COUNTED
from ebshrink.tables.limits import MAGNITUDE
from ebshrink.tables.notation import Notation
from ebshrink.tables.table import SAMPLE_ROWS, Cells, Request, Table, Terms
from ebshrink.tables.tally import Rule, Tally

_SUREST = 1e-9  # how near to 0 or 1 an expected chance is taken to be


@dataclass(frozen=True)
class Adjusters:
    """The numeric columns to adjust for. Either each row keeps its numbers, or the engine adds up their moments."""

    first: Request  # the pass that tallied the groups
    names: list[str]
    averaged: bool
    centres: list[float]  # of those columns and then the value, about which moments lose few digits

    @classmethod
    def of(
        cls, table: Table, first: Request, numbers: Mapping[str, Notation], names: list[str], *, averaged: bool
    ) -> "Adjusters":
        """Rows that are `averaged` never leave the engine."""
        samples = (
            numbers[name].read_all(table.sample(name).iloc[:SAMPLE_ROWS])
            for name in [*names, *[str(first.value)] * averaged]
        )
        usable = (values[np.abs(values) < MAGNITUDE] for values in samples)
        return cls(first, names, averaged, [float(np.median(values)) if values.size else 0.0 for values in usable])

    def terms(self, cells: Cells) -> Terms:
        """The first pass's sums, over the rows that have every number, and the numbers or their moments."""
        plain, columns = self.first.terms(cells), [cells[name] for name in self.names]
        terms, complete = Terms(value=plain.value), plain.sums["used"] > 0
        for name, column in zip(self.names, columns, strict=True):
            complete = complete & cells.present(column)
            terms.sums[f"lacks {name}"] = cells.where(~cells.present(column), 1.0, 0.0)
            terms.broken[Rule((name,), NOT_A_NUMBER)] = (column > MAGNITUDE) | (column < -MAGNITUDE)
        terms.sums |= {name: cells.where(complete, term, 0.0) for name, term in plain.sums.items()}
        numbers = {f"number {at}": cells.where(complete, column, self.centres[at]) for at, column in enumerate(columns)}
        terms.least.update(numbers.items())
        terms.most = {name: each + 0 for name, each in numbers.items()}  # a query needs a column for each aggregate
        if not self.averaged:
            terms.sums |= numbers
            return terms
        assert plain.value is not None
        weight, pairs = terms.sums["weight"], zip([*columns, plain.value], self.centres, strict=True)
        gaps = [cells.where(complete, column - centre, 0.0) for column, centre in pairs]
        terms.sums |= {f"number {at}": weight * gap for at, gap in enumerate(gaps[:-1])}
        terms.sums |= {f"product {i} {j}": weight * gaps[i] * gaps[j] for i, j in self._pairs}
        return terms

    def rows(self, tally: Tally, roles: Roles, groups: int, group: Rows, codes: Rows) -> CaseRows:
        """The entries of a tally of those terms, given each one's group and levels."""
        sums, width = tally.sums, len(self.names)
        numbers = np.array([sums[f"number {at}"] for at in range(width)]).reshape(width, len(tally)).T
        rows = sums["weight"] if roles.frequency else sums["used"] + sums.get("df", 0.0)
        if roles.value and roles.expected:
            offset = logit(np.clip(sums["expected"], _SUREST, 1 - _SUREST))
            return CaseRows(groups, group, sums["events"], sums["used"], rows, numbers, codes, offset=offset)
        if tally.mean is None:
            count, size = (sums[role] for role in COUNTED if role in sums)
            return CaseRows(groups, group, count / size, size, rows, numbers, codes)
        entries = CaseRows(groups, group, tally.mean, sums["weight"], rows, numbers, codes)
        if "squares" not in sums:
            return entries
        scatter = np.zeros((len(tally), width + 1, width + 1))
        scatter[:, -1, -1] = sums["squares"]
        if self.averaged:
            shifts = np.column_stack([numbers / entries.weight[:, None], tally.mean - self.centres[-1]])
            for i, j in self._pairs:
                about_means = sums[f"product {i} {j}"] - entries.weight * shifts[:, i] * shifts[:, j]
                scatter[:, i, j] = scatter[:, j, i] = about_means
            numbers = shifts[:, :-1] + self.centres[:-1]
        return replace(entries, numbers=numbers, scatter=scatter)

    @property
    def _pairs(self) -> list[tuple[int, int]]:
        """Of the columns and the value, but not the value with itself, whose squares every tally has."""
        return list(combinations_with_replacement(range(len(self.names) + 1), 2))[:-1]
