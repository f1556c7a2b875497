"""What an adjustment learned, under its columns' names and in their own units."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import ndtri

from ebshrink.adjust.adjustment import Adjustment
from ebshrink.adjust.columns import SLOPE_SD, Columns
from ebshrink.adjust.problem import Problem
from ebshrink.adjust.row_fit import Term
from ebshrink.adjust.rows import connected_sets
from ebshrink.effects.design import lies_within
from ebshrink.likelihoods.normal import Measurements
from ebshrink.noise.measurements import wild_rows
from ebshrink.notes import Note
from ebshrink.numerics.types import Array
from ebshrink.pipeline.adjustment.applying import NamedAdjustment
from ebshrink.pipeline.strata import describe
from ebshrink.reduce.case_mix import CaseMix
from ebshrink.reduce.reduced import Reduced
from ebshrink.reduce.roles import Roles

_SCALES = {"value": "value", "logit": "log-odds", "log": "log-rate"}


def summarise(
    named: NamedAdjustment, mix: CaseMix, terms: list[Term], part: Reduced, offset: Array, *, joint: bool
) -> dict[str, Any] | None:
    """The summary's `adjustment`."""
    names, labels = [*mix.numeric, *mix.levels], list(mix.levels.values())
    adjustment, columns = named.adjustment, named.adjustment.columns
    if not names:
        return None
    coefficients, baselines = [], {}
    errors = np.sqrt(np.diagonal(adjustment.covariance))
    for (adjuster, level), estimate, se in zip(columns.sources, adjustment.coefficients, errors, strict=True):
        term, unit = names[adjuster], 1.0 if level else columns.units[adjuster]
        if level:
            own = labels[adjuster - len(mix.numeric)]
            baselines[term], term = own[0], f"{term} = {own[level]}"
        coefficients.append({"term": term, "estimate": float(estimate / unit), "se": float(se / unit)})
    assert part.adjusted is not None
    return {
        "scale": _SCALES[named.link],
        "columns": part.roles.columns("adjust", "adjust_factor"),
        "slopes": "joint" if joint else "within",
        "coefficients": coefficients,
        "baselines": baselines,
        "shrunken": [
            {
                "term": list(mix.levels)[term.column],
                "levels": len(term.means),
                "sd": term.variance**0.5,
                "within_groups": term.within_groups,
            }
            for term in terms
        ],
        "mix_sd": float(np.nanstd(part.adjusted.plain.raw - part.groups.raw)),
        "mix_slope": _mix_slope(adjustment, mix, offset),
    }


def _mix_slope(adjustment: Adjustment, mix: CaseMix, offset: Array) -> float | None:
    """How much a group's target rises with its mean row score."""
    if not offset.any():
        return None
    scores = mix.rows.means(adjustment.scores(replace(mix.rows, offset=None)))
    scores -= scores.mean()
    return float(scores @ offset / (scores @ scores)) if scores.any() else None


def components(mix: CaseMix, terms: list[Term], roles: Roles, variance: float) -> list[dict[str, Any]]:
    """The groups' own entry for the summary's `components`, then the adjusters', which have no share in true values."""
    own = {"term": ":".join(map(str, roles.group)), "kind": "own", "variance": variance, "share": 1.0}
    names = list(mix.levels)
    return [own, *({"term": names[x.column], "kind": "adjuster", "variance": x.variance, "share": None} for x in terms)]


def effects_frame(mix: CaseMix, terms: list[Term], level: float) -> pd.DataFrame:
    """One row for each shrunken level, on the link scale."""
    names = [list(mix.levels)[term.column] for term in terms]
    estimate = np.concatenate([np.zeros(0), *(term.means for term in terms)])
    sd = np.sqrt(np.concatenate([np.zeros(0), *(term.variances for term in terms)]))
    labels = {
        "term": np.repeat(np.array(names, dtype=object), [len(term.means) for term in terms]),
        "level": np.concatenate([np.zeros(0, dtype=object), *(mix.levels[name] for name in names)]),
    }
    reach = ndtri((1 + level) / 2) * sd
    return pd.DataFrame(labels | {"estimate": estimate, "sd": sd, "lower": estimate - reach, "upper": estimate + reach})


def wild_values(problem: Problem, labels: pd.DataFrame) -> Iterator[Note]:
    """Adjusted groups no longer have their extreme rows, so the notes on those are made from the plain ones."""
    if not isinstance(problem.plain, Measurements) or problem.trust.min() == 1:
        return
    sd = np.sqrt(problem.trust @ problem.plain.squares / problem.plain.squares_df.sum())
    for note in wild_rows(problem.plain, np.flatnonzero(problem.trust < 1), lambda mean: 0 * mean + sd, skewness=0.0):
        name = describe(tuple(labels.columns), tuple(map(str, labels.iloc[note.values["group"]])))
        yield Note(note.code, group=name, value=note.values["value"])


def separation(named: NamedAdjustment) -> Iterator[Note]:
    """A coefficient this large, for a level or for one sd of a number, is held finite only by its weak prior."""
    adjustment, names = named.adjustment, [*named.numeric, *named.levels]
    pairs = zip(adjustment.columns.sources, adjustment.coefficients, strict=True)
    for adjuster in sorted(
        {adjuster for (adjuster, _), size in pairs if named.link == "logit" and abs(size) > SLOPE_SD}
    ):
        yield Note("adjuster_separates", column=names[adjuster])


def unconnected_sets(mix: CaseMix, columns: Columns) -> Iterator[Note]:
    """Groups that share no level, even through others, can be compared only by assuming their levels alike."""
    rows = mix.rows
    for at, (name, codes) in enumerate(zip(mix.levels, rows.codes.T, strict=True), start=len(mix.numeric)):
        if lies_within(codes, rows.group) or lies_within(rows.group, codes) or at in columns.left_out:
            continue
        sizes = np.bincount(connected_sets(rows.group, codes)[0])
        if len(sizes) > 1:
            yield Note("unconnected_sets", column=name, sets=len(sizes), largest=int(sizes.max()), groups=rows.groups)
