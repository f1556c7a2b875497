"""The figures of a fit."""

from collections.abc import Callable, Sequence
from functools import partial
from os import PathLike, fspath
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from ebshrink.diagnostics.quick_comparison import Comparison
from ebshrink.errors import InputError, suggestion
from ebshrink.io.atomic import atomic_path
from ebshrink.pipeline.results import Results
from ebshrink.report.figures import forest, funnel, intervals, mix, model, paths, risk, shrinkage, structure
from ebshrink.report.figures.canvas import PANEL_WIDTH, Caption, Chart, compose, house_style, nothing
from ebshrink.report.figures.spots import ring
from ebshrink.report.kinds import KINDS
from ebshrink.report.view import View

ViewPanel = Callable[[Axes, View], Caption]
_PANELS: dict[str, list[ViewPanel]] = {
    "overview": [shrinkage.shrinkage, intervals.intervals],
    "shrinkage": [shrinkage.shrinkage],
    "intervals": [intervals.intervals],
    "forest": [forest.forest],
    "funnel": [funnel.funnel],
    "parents": [structure.parents],
    "effects": [structure.effects],
    "paths": [paths.paths],
    "mix": [mix.mix],
    "prior": [model.prior],
    "calibration": [model.calibration],
    "size": [model.size],
}
_WIDTHS = {"forest": forest.WIDTH, "paths": paths.WIDTH}
_MOST_HIGHLIGHTS_NAMED = 12
# Without dates, the same figure gives the same bytes.
_FORMATS: dict[str, dict[str, Any]] = {".png": {}, ".svg": {"Date": None}, ".pdf": {"CreationDate": None}}


def fit_figure(
    results: Results, kind: str = "overview", *, highlight: Sequence[object] = (), comparison: Comparison | None = None
) -> Figure:
    """One of `KINDS`, with the highlighted groups ringed. Only the kind "comparison" needs `comparison`."""
    if not isinstance(kind, str) or kind not in KINDS:
        raise InputError(f"kind must be one of {', '.join(KINDS)}; got {kind!r}.{suggestion(str(kind), KINDS)}")
    view = View(results, highlight)
    if kind != "comparison":
        return view_figure(view, kind)
    if comparison is None or comparison.frame is None:
        reason = "The methods cannot be compared on these data."
        return compose([partial(nothing, title="Estimated error of each method", reason=reason)])
    return comparison_chart(comparison.frame, results.settings.method)


def view_figure(view: View, kind: str, *, narrow: bool = False) -> Chart:
    """Any kind but "comparison"."""
    panels = [partial(_highlighted, panel, view) for panel in _PANELS[kind]]
    return compose(panels, _WIDTHS.get(kind, PANEL_WIDTH), narrow=narrow)


def _highlighted(panel: ViewPanel, view: View, axes: Axes) -> Caption:
    """The panel, with the highlighted groups ringed, and named unless it names them itself."""
    caption = panel(axes, view)
    spots = caption.spots
    if spots is None or spots.path or not len(rows := np.intersect1d(view.highlighted, spots.rows)):
        return caption
    named = rows[: 0 if spots.listed else _MOST_HIGHLIGHTS_NAMED]
    names = dict(zip(named.tolist(), view.labels.names(named, 22), strict=True))
    spots = spots._replace(ringed=tuple(rows.tolist()), names=names | dict(spots.names))
    ring(axes, spots)
    return caption._replace(spots=spots)


def comparison_chart(frame: pd.DataFrame, used: str, *, narrow: bool = False) -> Chart:
    """Each method's estimated error, with the one that was used marked."""
    return compose([partial(risk.comparison, frame=frame, used=used)], narrow=narrow)


def save_figure(figure: Figure, path: str | PathLike[str]) -> None:
    """Write a PNG, SVG or PDF file, whole or not at all."""
    ending = Path(path).suffix.lower()
    if ending not in _FORMATS:
        raise InputError(f"Cannot write a plot to {fspath(path)!r}: the name must end in one of {', '.join(_FORMATS)}.")
    with atomic_path(path) as draft, house_style():
        figure.savefig(draft, format=ending[1:], metadata=_FORMATS[ending])
