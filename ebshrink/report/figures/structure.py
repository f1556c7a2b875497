"""Groups under their parents, and the shrunken effects of parents, segments and raters."""

import numpy as np
import pandas as pd
from matplotlib.axes import Axes

from ebshrink.report.figures.axis import number_axis, row_axis, row_places, side_names, span
from ebshrink.report.figures.canvas import Caption, nothing, rows_high
from ebshrink.report.figures.marks import bars, by_verdict, dots, evenly, off_scale, reference_line, thinned, value_axis
from ebshrink.report.figures.palette import BLUE, GREY, INK, MUTED
from ebshrink.report.figures.spots import Spots
from ebshrink.report.labels import JOINT
from ebshrink.report.names import distinct, noun, shortened
from ebshrink.report.view import MOST_NAMED, View

_MOST_TERMS, _MOST_LEVELS = 4, 12
_SCALES = dict.fromkeys(["logit", "log-odds"], "Effect on the log odds")
_SCALES |= dict.fromkeys(["log", "log-rate"], "Effect on the logarithm")
_GOLDEN = (np.sqrt(5) - 1) / 2  # its multiples spread evenly, with no random numbers


def parent_columns(view: View) -> slice | None:
    """The label columns that name a parent: the `within` columns, or else the first of several `group` columns."""
    roles = view.roles
    depth = len(roles.within) or int(len(roles.group) > 1)
    return slice(len(roles.by) + depth) if depth else None


def parents(axes: Axes, view: View) -> Caption:
    """A row for each parent, best first, with its groups' estimates as dots."""
    if (columns := parent_columns(view)) is None or not len(view.ranked):
        return nothing(axes, "Groups under their parents", "There are no parents: name them with within.")
    family = view.labels.numbered(columns)
    means = pd.Series(view.estimate[view.ranked]).groupby(family[view.ranked]).mean()
    means = means.sort_values(ascending=view.sign < 0, kind="stable")
    chosen = np.flatnonzero(means.index.isin(family[view.highlighted]))[:MOST_NAMED]
    kept = means.iloc[np.union1d(evenly(np.arange(len(means)), MOST_NAMED), chosen)]
    line = pd.Series(row_places(len(kept)), kept.index).reindex(family).to_numpy()
    y = line + 0.44 * (np.argsort(view.order) * _GOLDEN % 1 - 0.5)
    rows, notes = thinned(view, view.estimate)
    rows, every = rows[np.isfinite(y[rows])], view.ranked[np.isfinite(y[view.ranked])]
    limits = value_axis(axes, "x", view, view.estimate[rows])
    row_axis(axes, len(kept))
    axes.grid(False, axis="x")
    places = row_places(len(kept))
    bars(axes, 0 * places + limits.low, 0 * places + limits.high, places, GREY, linewidth=0.5, alpha=0.4)
    for these, colour, label in by_verdict(view, rows):
        dots(axes, view.estimate[rows[these]], y[rows[these]], colour, 3 * len(rows), label=label)
    parent = noun(view.labels.frame.columns[columns][-1])
    mean = {"marker": "|", "markersize": 10, "markeredgewidth": 2, "alpha": 1, "zorder": 5}
    dots(axes, np.asarray(kept, dtype=np.float64), places, INK, label=f"Mean in the {parent.one}", **mean)
    reference_line(axes, "x", view)
    first_rows = np.unique(family, return_index=True)[1][kept.index]
    side_names(axes, places, distinct(view.labels.joined(first_rows, columns), 26))
    notes += [f"{len(kept):,} of {parent.counted(len(means))} are drawn, evenly by rank."] * (len(kept) < len(means))
    return Caption(
        f"Estimates{view.when}, by {parent.one}",
        notes + off_scale(limits.misses(view.estimate[rows])),
        Spots(every, view.estimate[every], y[every]),
        rows_high(len(kept), 0.19) + 0.2,
    )


def effects(axes: Axes, view: View) -> Caption:
    """The strongest terms, each with its levels in order, or with its two ends where there are many."""
    title, frame = "The effect of each level", view.results.effects
    if frame.empty:
        return nothing(axes, title, "This fit has no parents, segments, periods or raters.")
    terms = [levels for _, levels in frame.groupby("term", sort=False)]
    terms.sort(key=lambda levels: -levels["estimate"].abs().max())
    each = _MOST_LEVELS if len(terms) == 1 else _MOST_LEVELS // 2  # at each end
    parts = [levels.sort_values("estimate", ascending=False, kind="stable") for levels in terms[:_MOST_TERMS]]
    parts = [part if len(part) <= 2 * each else pd.concat([part[:each], part[-each:]]) for part in parts]
    lower, estimate, upper = pd.concat(parts)[["lower", "estimate", "upper"]].to_numpy(float).T
    number_axis(axes, "x", span(lower, upper, marks=[0]), effect_label(view))
    row_axis(axes, len(estimate) + len(parts))
    axes.axvline(0, color=INK, linewidth=1)
    y = np.arange(len(estimate)) + 2.0 + np.repeat(np.arange(len(parts)), list(map(len, parts)))
    bars(axes, lower, upper, y, BLUE, linewidth=2.6, alpha=0.5, label=f"{view.level} interval")
    dots(axes, estimate, y, BLUE, label="Estimate")
    top = 1.0
    for part, levels in zip(parts, terms, strict=False):
        side_names(axes, np.array([top]), [shortened(str(part["term"].iloc[0]), 22)], weight="bold")
        side_names(axes, row_places(len(part), top + 1), distinct(level_names(view, part), 26))
        if len(part) < len(levels):
            axes.axhline(top + each + 0.5, color=MUTED, linewidth=0.7, linestyle=":")
        top += len(part) + 1
    notes = ["A dotted line stands for the levels between the two ends."] * (sum(map(len, parts)) < len(frame))
    notes += [f"The {len(parts)} strongest of {len(terms)} terms are drawn."] * (len(parts) < len(terms))
    return Caption(title, notes, height=rows_high(len(estimate) + len(parts)))


def effect_label(view: View) -> str:
    """What the effects are measured in."""
    scale = (view.parts[0].get("structure") or view.parts[0].get("adjustment") or {}).get("scale", "")
    return _SCALES.get(scale, f"Effect on {view.subject.measure}")


def level_names(view: View, levels: pd.DataFrame) -> list[str]:
    """The name of each of these rows of the effects, with its stratum."""
    return list(map(JOINT.join, levels[[*levels.columns[: len(view.roles.by)], "level"]].astype(str).to_numpy()))
