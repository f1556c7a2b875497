"""A fit's figures by name, and their output: as a file, or as SVG inside the report."""

import re
from collections.abc import Callable, Sequence
from functools import partial
from io import BytesIO
from os import PathLike, fspath
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

import numpy as np
import pandas as pd
from markupsafe import Markup
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from ebshrink.diagnostics.comparison import Comparison
from ebshrink.errors import InputError, suggestion
from ebshrink.io.atomic import atomic_path
from ebshrink.pipeline.results import Results
from ebshrink.report import KINDS
from ebshrink.report.figures import curves, diagnostics, estimates, forest_and_funnel, maps, outcomes, structure
from ebshrink.report.figures.canvas import PANEL_WIDTH, WIDE_PANEL, Caption, Chart, Panel, compose, empty_panel, ring
from ebshrink.report.figures.style import CSS_VARIABLES, house_style
from ebshrink.report.view import View
from ebshrink.wording import trust
from ebshrink.wording.names import shortened

ViewPanel = Callable[[Axes, View], Caption]
_PANELS: dict[str, list[ViewPanel]] = {
    "overview": [estimates.shrinkage, estimates.intervals],
    "shrinkage": [estimates.shrinkage],
    "intervals": [estimates.intervals],
    "forest": [forest_and_funnel.forest],
    "funnel": [forest_and_funnel.funnel],
    "parents": [structure.parents],
    "effects": [structure.effects],
    "curves": [curves.curves],
    "paths": [structure.paths],
    "map": [maps.raw_map, maps.shrunk_map],
    "raw-map": [maps.raw_map],  # the page takes them one by one, so that a phone can stack them
    "shrunk-map": [maps.shrunk_map],
    "mix": [estimates.mix],
    "prior": [diagnostics.prior],
    "calibration": [diagnostics.calibration],
    "size": [diagnostics.size_trend],
}
_WIDTHS = {"forest": WIDE_PANEL, "paths": WIDE_PANEL}
_MOST_HIGHLIGHTS_NAMED, _MOST_PAIRS = 12, 6
# Without dates, the same figure gives the same bytes.
_FORMATS: dict[str, dict[str, Any]] = {".png": {}, ".svg": {"Date": None}, ".pdf": {"CreationDate": None}}
_COLOUR = re.compile("|".join(CSS_VARIABLES))
_REFERENCE = re.compile(r"(?<=#)[a-z]+[0-9a-f]{10}\b")
_FONTS = re.compile(r"font-family:[^;]*;? ?")
_SPARE_DIGITS = re.compile(r"(?<=\.\d\d)\d+(?![\de])")


def fit_figure(
    results: Results, kind: str = "overview", *, highlight: Sequence[object] = (), comparison: Comparison | None = None
) -> Figure:
    """One of `KINDS`, with the highlighted groups ringed. Only the kind "comparison" needs `comparison`."""
    if not isinstance(kind, str) or kind not in KINDS:
        raise InputError(f"kind must be one of {', '.join(KINDS)}; got {kind!r}.{suggestion(str(kind), KINDS)}")
    if kind == "map" and results.reduced.roles.latitude is None and not results.reduced.outlines:
        raise InputError("A map needs places: give --latitude and --longitude, or --boundaries.")
    if results.reduced.roles.has_outcomes and kind != "comparison":
        return _figure_of_outcomes(results, kind, highlight)
    view = View(results, highlight)
    if kind == "outcomes":
        return compose([partial(empty_panel, title="How the outcomes move together", reason="There is one outcome.")])
    if kind != "comparison":
        return view_figure(view, kind)
    if comparison is None or comparison.frame is None:
        reason = trust.NOT_COMPARED
        return compose([partial(empty_panel, title="Estimated error of each method", reason=reason)])
    return comparison_chart(comparison.frame, results.settings.method)


def _figure_of_outcomes(results: Results, kind: str, highlight: Sequence[object]) -> Chart:
    """The panels of each outcome in turn. The overview has just their intervals."""
    views = View.of_outcomes(results, highlight)
    if kind == "outcomes" and len(views) > 1:
        pairs = outcomes.closest_pairs(results.summary["outcomes"]["correlation"], _MOST_PAIRS)
        return compose([pair_panel(views[first], views[second]) for first, second in pairs])
    kinds = _PANELS["intervals" if kind in ("overview", "outcomes") else kind]
    panels = [partial(_highlighted, panel, view) for view in views for panel in kinds]
    return compose(panels, _WIDTHS.get(kind, PANEL_WIDTH), across=3 if len(kinds) == 1 else len(kinds))


def pair_panel(first: View, second: View) -> Panel:
    """One outcome against another."""
    return partial(_ringed, partial(outcomes.together, second=second), first)


def view_figure(view: View, kind: str, *, narrow: bool = False) -> Chart:
    """The figure of any kind but "comparison". `narrow` lays it out for a phone."""
    panels = [partial(_highlighted, panel, view) for panel in _PANELS[kind]]
    return compose(panels, _WIDTHS.get(kind, PANEL_WIDTH), narrow=narrow)


def _highlighted(panel: ViewPanel, view: View, axes: Axes) -> Caption:
    """The panel with its rings, under the name of its outcome if there are several."""
    caption = _ringed(panel, view, axes)
    return (
        caption if view.outcome is None else caption._replace(title=f"{shortened(view.outcome, 40)}: {caption.title}")
    )


def _ringed(panel: ViewPanel, view: View, axes: Axes) -> Caption:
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
    return compose([partial(diagnostics.method_risks, frame=frame, used=used)], narrow=narrow)


def save_figure(figure: Figure, path: str | PathLike[str]) -> None:
    """Write a PNG, SVG or PDF file, whole or not at all."""
    ending = Path(path).suffix.lower()
    if ending not in _FORMATS:
        raise InputError(f"Cannot write a plot to {fspath(path)!r}: the name must end in one of {', '.join(_FORMATS)}.")
    with atomic_path(path) as draft, house_style():
        figure.savefig(draft, format=ending[1:], metadata=_FORMATS[ending])


def inline_svg(figure: Figure, name: str) -> Markup:
    """The figure with its text as text, so that the browser's own fonts draw any script. `name` prefixes its ids."""
    drawing = BytesIO()
    with house_style({"svg.fonttype": "none"}):
        unsigned = dict.fromkeys(["Date", "Creator", "Format", "Type"])
        figure.savefig(drawing, format="svg", dpi=150, facecolor="none", metadata=unsigned)
    root = ElementTree.fromstring(drawing.getvalue())
    ids: dict[str, str] = {}
    for element in root.iter():
        element.tag = element.tag.rpartition("}")[2]
        element.attrib = {key.rpartition("}")[2]: _tidy(key, value, name, ids) for key, value in element.items()}
        element.tail = None
    for element in root.iter():
        if used_as := ids.get(element.attrib.pop("id", "")):
            element.set("id", used_as)
        element[:] = [child for child in element if child.tag != "style"]  # it would apply to the whole page
    width, height = 72 * figure.get_size_inches()
    left, bottom, across, up = figure.axes[0].get_window_extent().transformed(figure.dpi_scale_trans.inverted()).bounds
    plot = (72 * left, height - 72 * (bottom + up), 72 * across, 72 * up)
    root.attrib = {
        "viewBox": root.attrib["viewBox"],
        "role": "img",
        "aria-labelledby": f"{name}-caption",
        "style": f"--points: {width:.0f}",  # page.css keeps the lettering within a legible range of sizes
        "data-plot": " ".join(f"{length:.1f}" for length in plot),  # where figures.js puts its marks
    }
    return Markup(ElementTree.tostring(root, encoding="unicode"))


def _tidy(key: str, value: str, name: str, ids: dict[str, str]) -> str:
    """Take the page's colours and fonts. Number ids and round coordinates, so that a fit's last bits change nothing."""
    if key in ("d", "x", "y", "width", "height"):
        return _SPARE_DIGITS.sub("", " ".join(value.split()))
    if key == "style":
        return _COLOUR.sub(lambda match: f"var(--{CSS_VARIABLES[match[0]]})", _FONTS.sub("", value))
    return _REFERENCE.sub(lambda match: ids.setdefault(match[0], f"{name}-{len(ids)}"), value)
