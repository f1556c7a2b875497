"""The table: every stratum's scores, in the user's units, under the groups' labels."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from ebshrink.likelihoods.scale import TRANSFORMS
from ebshrink.numerics.types import Array, Mask
from ebshrink.pipeline.adjustment import mix_columns
from ebshrink.pipeline.columns import GLOSSARY, label_names
from ebshrink.pipeline.scoring import Scores
from ebshrink.pipeline.stratum import Placement, gathered
from ebshrink.reduce.reduced import Reduced

_VALUES = ("raw", "target", "estimate", "lower", "upper")
_VERDICTS = np.array(["below", "", "above"], dtype=object)


def joined(placements: Sequence[Placement], scores: Sequence[Scores]) -> Scores:
    """The strata's columns in the order of the table."""
    return {name: gathered(placements, [each[name] for each in scores]) for name in scores[0]}


def in_user_units(scores: Scores, transform: str) -> Scores:
    """Ratios that were shrunk as logarithms, as ratios again."""
    way = TRANSFORMS[transform]
    errors = {name: way.sd(scores[at], scores[name]) for name, at in (("raw_se", "raw"), ("sd", "estimate"))}
    return scores | errors | {name: way.inverse(scores[name]) for name in _VALUES}


def build_table(reduced: Reduced, placements: Sequence[Placement], scores: Sequence[Scores]) -> pd.DataFrame:
    """One row for every group."""
    shown = [own | mix_columns(each.part) for each, own in zip(placements, scores, strict=True)]
    columns = in_user_units(joined(placements, shown), reduced.groups.transform)
    results = {name: tidy(name, values) for name, values in columns.items() if name in GLOSSARY}
    results["note"] = _notes(reduced, placements)
    labels = reduced.labels.set_axis(label_names(list(reduced.labels.columns), results), axis=1)
    ordered = pd.DataFrame({name: results[name] for name in GLOSSARY if name in results}, copy=False)
    return pd.concat([labels, ordered], axis=1)


def _notes(reduced: Reduced, placements: Sequence[Placement]) -> "pd.Series[str]":
    remarks: dict[str, Mask] = {}
    is_forecast = (reduced.group_notes == "forecast").to_numpy()
    for placement in placements:
        obstacle, unshrunk = placement.stratum.obstacle, placement.unshrunk
        found = {"gets the prior": placement.observed.flat & ~unshrunk & ~is_forecast[placement.rows]}
        if obstacle:
            found[f"not shrunk: {obstacle}"] = unshrunk
        elif placement.has_prior:
            found["not shrunk"] = unshrunk & placement.observed.informative
        for remark, applies in found.items():
            if applies.any():
                remarks.setdefault(remark, np.zeros(len(reduced.labels), dtype=bool))[placement.rows] = applies
    notes = reduced.group_notes.copy()
    for remark, applies in remarks.items():
        notes[applies] = (notes[applies] + "; " + remark).str.removeprefix("; ")
    return notes


def tidy(name: str, values: Array) -> pd.Series:
    """Verdicts as words, and ranks and sizes that are all whole as integers."""
    if name == "verdict":
        return pd.Series(_VERDICTS[values.astype(np.intp) + 1], dtype="str")
    series = pd.Series(values, copy=False)
    if name.startswith("rank"):
        return series.astype("Int64" if series.hasnans else "int64")
    whole = name == "n" and bool((np.abs(values) < 2**53).all() and (values == np.round(values)).all())
    return series.astype("int64") if whole else series
