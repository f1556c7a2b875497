"""The look of every figure, and its panels side by side. Nothing here touches pyplot."""

import textwrap
import threading
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from io import BytesIO
from typing import Any, NamedTuple

import numpy as np
from matplotlib import style
from matplotlib.axes import Axes
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure, SubFigure
from matplotlib.lines import Line2D
from matplotlib.transforms import Bbox

from ebshrink.report.figures.lettering import BASE_FONT, literal
from ebshrink.report.figures.palette import FAINT, GREY, INK, MUTED
from ebshrink.report.figures.spots import Spots, call_out

PANEL_WIDTH, PANEL_HEIGHT = 4.9, 4.0  # inches; narrow enough to read on a phone
_MARGIN, _LEAST_PLOT, _LETTERS_AN_INCH = 0.1, 2.4, 15
_STYLE: dict[str, Any] = {
    "font.family": BASE_FONT,
    "font.size": 9,
    "text.color": INK,
    "axes.edgecolor": GREY,
    "axes.facecolor": "none",
    "axes.labelcolor": MUTED,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.axisbelow": True,
    "grid.color": FAINT,
    "xtick.color": GREY,
    "ytick.color": GREY,
    "xtick.labelcolor": MUTED,
    "ytick.labelcolor": MUTED,
    "legend.frameon": False,
    "legend.fontsize": 8.5,
    "legend.labelcolor": MUTED,
    "legend.handlelength": 1.3,
    "legend.handletextpad": 0.4,
    "legend.columnspacing": 1.1,
    "legend.borderpad": 0,
    "legend.borderaxespad": 0.8,
    "savefig.dpi": 170,
    "svg.hashsalt": "ebshrink",
}
_STYLE_LOCK = threading.RLock()  # overlapping threads would each restore the other's settings


class Caption(NamedTuple):
    """What a panel says of itself once drawn."""

    title: str
    notes: Sequence[str] = ()  # what a reader must know about what is not drawn
    spots: Spots | None = None
    height: float = PANEL_HEIGHT


Panel = Callable[[Axes], Caption]


class Chart(Figure):
    """A figure that a notebook can show although pyplot does not know it."""

    captions: list[Caption]

    def _repr_png_(self) -> bytes:
        image = BytesIO()
        with house_style():
            self.savefig(image, format="png", dpi=110)
        return image.getvalue()


@contextmanager
def house_style(overrides: dict[str, Any] | None = None) -> Iterator[None]:
    """Our settings in place of the user's, which come back afterwards."""
    with _STYLE_LOCK, style.context(["default", _STYLE, overrides or {}]), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing|Matplotlib currently does not support")  # the box says so
        yield


def compose(panels: Sequence[Panel], width: float = PANEL_WIDTH) -> Chart:
    """A figure with the panels in a row, each with its title and legend above and its notes below."""
    with house_style():
        figure = Chart()
        FigureCanvasAgg(figure)
        parts = figure.subfigures(1, len(panels), squeeze=False, facecolor="none")[0]
        figure.captions = [draw(part.add_subplot()) for draw, part in zip(panels, parts, strict=True)]
        beside = list(map(_beside, figure.axes))
        width = max(width, _LEAST_PLOT + max(map(sum, beside)))
        figure.set_size_inches(width * len(panels), max(caption.height for caption in figure.captions))
        for part, caption, sides in zip(parts, figure.captions, beside, strict=True):
            _fit_axes(part, sides, _footnote(part, caption, width), _heading(part, caption, width))
            if caption.spots and caption.spots.names:
                call_out(part.axes[0], caption.spots)
    return figure


def rows_high(rows: int, inches: float = 0.17) -> float:
    """The height of a panel that names this many rows."""
    return max(3.0, 1.6 + inches * rows)


def nothing(axes: Axes, title: str, reason: str) -> Caption:
    """A panel that says why there is nothing to draw."""
    axes.set_axis_off()
    axes.text(0.5, 0.5, textwrap.fill(reason, 50), ha="center", va="center", color=MUTED, transform=axes.transAxes)
    return Caption(title)


def _beside(axes: Axes) -> list[float]:
    """The inches that the text down the left takes, and that down the right."""
    sides = ([text for text in axes.texts if text.get_horizontalalignment() == end] for end in ("right", "left"))
    return [max((text.get_window_extent().width for text in side), default=0) / axes.figure.dpi for side in sides]


def _fit_axes(part: SubFigure, beside: Sequence[float], below: float, above: float) -> None:
    """Give the axes all the room that their lettering leaves. The other sizes are in inches.

    Lettering overhangs by much the same at any size, so it is measured once, where matplotlib's layout would twice.
    """
    axes, to_part = part.axes[0], part.transSubfigure.inverted()
    room = part.bbox.padded(-_MARGIN * part.dpi).get_points() + part.dpi * np.array([[0, below], [0, -above]])
    roughly = room + part.dpi * np.array([[beside[0], 0], [-beside[1], 0]])
    axes.set_position(Bbox(roughly).transformed(to_part))
    lettered = axes.get_tightbbox(bbox_extra_artists=axes.texts, for_layout_only=True)
    assert lettered is not None
    axes.set_position(Bbox(room - (lettered.get_points() - roughly)).transformed(to_part))


def _heading(part: SubFigure, caption: Caption, width: float) -> float:
    """Write the legend, with the title as its own so that they stay together, and return the inches that they take."""
    handles, labels = part.axes[0].get_legend_handles_labels()
    lines = sum(len(label) + 5 for label in labels) // (int(width * _LETTERS_AN_INCH) - 3) + 1
    legend = part.legend(handles, labels, loc="upper left", ncols=-(-len(labels) // lines) or 1)
    legend.set_alignment("left")
    legend.set_title(caption.title)
    legend.get_title().set(size=11, weight="bold", **literal(caption.title))
    for key, text in zip(legend.legend_handles, legend.get_texts(), strict=True):
        text.set(**literal(text.get_text()))
        if isinstance(key, Line2D):  # a crowd's marks are too faint to serve as their own key
            key.set(markersize=max(key.get_markersize(), 4.5), rasterized=False)
            key.set_alpha(1 if key.get_linestyle() == "None" else key.get_alpha())
    return legend.get_window_extent().height / part.dpi + 2 * _MARGIN


def _footnote(part: SubFigure, caption: Caption, width: float) -> float:
    """Write the notes, and return the inches that they take."""
    if not (notes := textwrap.fill(" ".join(caption.notes), int(width * _LETTERS_AN_INCH))):
        return 0.0
    x, y = _MARGIN / width, _MARGIN * part.dpi / part.bbox.height
    text = part.text(x, y, notes, va="bottom", size=8, color=MUTED, **literal(notes.replace("\n", "")))
    return text.get_window_extent().height / part.dpi + 2 * _MARGIN
