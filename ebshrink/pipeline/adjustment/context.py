"""What the groups' own labels and covariates bring to the model of their rows."""

import numpy as np
import pandas as pd

from ebshrink.adjust.clusters import with_clusters
from ebshrink.adjust.row_model import Background
from ebshrink.effects.design import outer_levels
from ebshrink.numerics.types import Array, Rows
from ebshrink.pipeline.target import Target, lacking_covariates
from ebshrink.reduce.case_mix import CaseMix
from ebshrink.reduce.reduced import Reduced
from ebshrink.settings import Settings
from ebshrink.tables.labels import as_text
from ebshrink.tables.tally import key_codes


def filled_offset(part: Reduced, offset: Array) -> Array:
    """A group with no rows, such as a forecast, is taken to have the mix of its latest period or of its siblings."""
    roles, filled = part.roles, pd.Series(offset)
    if roles.time is not None and filled.hasnans:
        series = key_codes([part.labels[name] for name in roles.columns("within", "group")])
        filled = filled.groupby(series).ffill().groupby(series).bfill()
    for depth in range(len(roles.within) * filled.hasnans, 0, -1):
        parents = key_codes([part.labels[name] for name in roles.within[:depth]])
        filled = filled.fillna(filled.groupby(parents).transform("mean"))
    return np.array(filled.fillna(0), dtype=np.float64)


def with_named_clusters(mix: CaseMix, clusters: list[int], groups: pd.DataFrame) -> CaseMix:
    """Named as in lme4: the level 7:A of the term school:class."""
    rows, levels = with_clusters(mix.rows, clusters), dict(mix.levels)
    names = np.array(
        [":".join(texts) for texts in zip(*(as_text(each) for _, each in groups.items()), strict=True)], dtype=object
    )
    for column, codes in zip(clusters, rows.codes.T[len(mix.levels) :], strict=True):
        name, labels = list(mix.levels.items())[column]
        own = labels.to_numpy(dtype=object)[outer_levels(codes, rows.codes[:, column])]
        levels[":".join(map(str, [*groups, name]))] = pd.Index(names[outer_levels(codes, rows.group)] + ":" + own)
    return CaseMix(rows, mix.numeric, levels)


def background_of(part: Reduced, present: Rows, settings: Settings) -> Background:
    """The groups' covariates, parents and periods. Only `eb` gives a categorical covariate's levels coefficients."""
    roles = part.roles
    usable = (part.groups.size > 0) & ~lacking_covariates(part, roles.columns("covariate", "factor"))
    fixed, shrunken = (roles.columns("covariate", "factor"), []) if settings.method == "eb" else ([], list(part.levels))
    columns = Target.learn(part, None, fixed, usable).design(part)[present]
    columns = columns[:, 1:][:, np.ptp(columns[:, 1:], axis=0) > 0]
    columns = np.column_stack([np.ones(len(present)), (columns - columns.mean(axis=0)) / columns.std(axis=0)])
    paths = [list(roles.within[: depth + 1]) for depth in range(len(roles.within))]
    if roles.time is not None:
        paths += [roles.columns("within", "group"), [roles.time]]
    frames = [part.labels[path] for path in paths] + [part.levels[[name]] for name in shrunken]
    terms = [key_codes([labels.take(present) for _, labels in frame.items()]) for frame in frames]
    return Background(columns, tuple(codes for codes in terms if 0 < codes.max() < len(present) - 1))
