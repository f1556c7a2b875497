"""From a stratum's frames to the plain arrays that terms are made from."""

from dataclasses import replace

import numpy as np
import pandas as pd

from ebshrink.numerics.types import Array, Mask
from ebshrink.pipeline.target import Target
from ebshrink.reduce.case_mix import CaseMix
from ebshrink.reduce.periods import Calendar, read_periods
from ebshrink.reduce.reduced import Reduced
from ebshrink.reduce.roles import Roles
from ebshrink.tables.labels import as_text, coded_texts
from ebshrink.terms.base import Attributes, Key


def own_columns(roles: Roles) -> tuple[str, ...]:
    """The columns that name a group under its parents. Over time, each arm of a test is a series of its own."""
    return roles.group if roles.time is None else tuple(roles.columns("group", "arm"))


def group_attributes(
    part: Reduced,
    factors: tuple[str, ...],
    regression: Array,
    has_data: Mask,
    calendar: Calendar | None = None,
    target: Target | None = None,
) -> tuple[Attributes, Calendar | None]:
    """The groups' attributes, with these shrunken `factors`; and the calendar of their periods, unless it is given."""
    roles = part.roles
    own = own_columns(part.roles)
    places = None
    columns = [part.labels[name] for name in (*roles.within, *own)] + [part.levels[name] for name in factors]
    if roles.time is not None:
        columns.append(part.labels[roles.time])
        calendar, places = read_periods(columns[-1], calendar, roles.date_format)
    keys = tuple(map(_key, columns))
    parents = len(roles.within)
    groups = Attributes(keys, regression, has_data, parents, len(own), places, sizes(part), part.mix)
    return replace(groups, covariates=target.given(part) if target and target.missing else None), calendar


def labels_of(part: Reduced, factors: tuple[str, ...], target: Target, calendar: Calendar | None = None) -> Attributes:
    """The attributes as far as the labels and covariates give them."""
    count = len(part.labels)
    return group_attributes(part, factors, np.empty((count, 0)), np.ones(count, dtype=bool), calendar, target)[0]


def with_map(groups: Attributes, part: Reduced) -> Attributes:
    """The attributes with their places. The model of the rows does without, since each group has its own level."""
    from ebshrink.terms.map import on_the_globe

    degrees = [part.numbers[name] for name in part.roles.columns("latitude", "longitude")]
    return replace(groups, points=on_the_globe(*degrees) if degrees else None, graph=part.graph)


def sizes(part: Reduced) -> Array:
    """What a trend in size goes by. Ratios are already adjusted for size, and so get none."""
    size = (part.unadjusted or part.groups).size
    return np.full(len(size), np.nan) if part.kind == "ratios" else size


def row_attributes(mix: CaseMix, labels: pd.DataFrame) -> Attributes:
    """The attributes of the rows of groups with these labels."""
    rows = mix.rows
    levels = zip(mix.levels.items(), rows.codes.T, strict=True)
    keys = [Key(str(name), codes, texts.to_numpy(dtype=object)) for (name, texts), codes in levels]
    first, *others = (as_text(column).to_numpy(dtype=object) for _, column in labels.items())
    group = Key(":".join(map(str, labels)), rows.group, sum((":" + each for each in others), first))
    return Attributes((*keys, group), rows.numbers, np.ones(len(rows), dtype=bool))


def _key(labels: pd.Series) -> Key:
    """Labels that read alike share a code."""
    codes, texts = coded_texts(labels)
    merged, distinct = pd.factorize(texts)
    return Key(str(labels.name), merged[codes], distinct)
