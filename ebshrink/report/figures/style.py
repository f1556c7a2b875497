"""The look of every figure: colours, matplotlib's settings, and fonts that draw users' text as it is."""

import threading
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any

from matplotlib import font_manager, style

# Okabe and Ito's colours, which readers with any common colour blindness can tell apart, and a darker purple.
BLUE, VERMILION, GREEN, ORANGE, PURPLE = "#0072b2", "#d55e00", "#009e73", "#e69f00", "#a3359b"
INK, MUTED, GREY, FAINT, PAPER = "#1c2530", "#56616d", "#98a2ad", "#e7eaee", "#ffffff"
SLATE = "#7b8794"  # a crowd is a bitmap, which cannot change colour, so it needs one that shows on light and dark

# The page swaps each colour for the CSS variable of this name, and so follows dark mode.
CSS_VARIABLES = {
    BLUE: "blue",
    VERMILION: "red",
    PURPLE: "purple",
    INK: "ink",
    MUTED: "muted",
    GREY: "grey",
    FAINT: "faint",
    PAPER: "paper",
}
BASE_FONT = "DejaVu Sans"  # ships with matplotlib, so figures are the same everywhere
PLACEHOLDERS = "Last Resort High-Efficiency"  # boxes for what no font has; only newer matplotlibs ship it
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


def literal(text: str) -> dict[str, Any]:
    """Text properties that turn off mathtext and TeX, and name installed fonts that have this text's characters."""
    families = dict.fromkeys([BASE_FONT, *map(_family_with, text)])
    return {"fontfamily": sorted(families, key=PLACEHOLDERS.__eq__), "parse_math": False, "usetex": False}


@cache
def _family_with(character: str) -> str:
    family = next((family for family in _families() if ord(character) in _characters(family)), PLACEHOLDERS)
    return family if family in font_manager.get_font_names() else BASE_FONT


@cache
def _families() -> list[str]:
    """The installed fonts with a regular face, sans-serif first, less TeX's, which put symbols in letters' places."""
    regular = {font.name for font in font_manager.fontManager.ttflist if (font.weight, font.style) == (400, "normal")}
    usable = [name for name in regular if not name.startswith(("cm", "STIXNonUnicode", "STIXSize", PLACEHOLDERS))]
    return sorted(usable, key=lambda name: (name != BASE_FONT, "Sans" not in name, "Mono" in name, name))


@cache
def _characters(family: str) -> frozenset[int]:
    path = font_manager.findfont(font_manager.FontProperties(family=[family]))
    return frozenset(font_manager.get_font(path).get_charmap())


@contextmanager
def house_style(overrides: dict[str, Any] | None = None) -> Iterator[None]:
    """Use ebshrink's matplotlib settings, and restore the user's afterwards."""
    with _STYLE_LOCK, style.context(["default", _STYLE, overrides or {}]), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing|Matplotlib currently does not support")  # a box is drawn
        yield
