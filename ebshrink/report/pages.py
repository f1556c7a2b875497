"""Self-contained HTML: escaped text, inline figures, and a policy that forbids every request."""

import re
from base64 import b64encode
from functools import cache
from hashlib import sha256
from io import BytesIO
from os import PathLike
from pathlib import Path
from xml.etree import ElementTree

from jinja2 import Environment, FileSystemLoader, StrictUndefined
from markupsafe import Markup
from matplotlib.figure import Figure

import ebshrink
from ebshrink.io.atomic import atomic_path
from ebshrink.report.figures.canvas import house_style
from ebshrink.report.figures.palette import VARIABLES

_TEMPLATES = Path(__file__).parent / "templates"
_SCRIPTS = ("data.js", "figures.js", "search.js", "table.js")  # joined into one module
_COLOUR = re.compile("|".join(VARIABLES))
_REFERENCE = re.compile(r"(?<=#)[a-z]+[0-9a-f]{10}\b")
_FONTS = re.compile(r"font-family:[^;]*;? ?")
_SPARE_DIGITS = re.compile(r"(?<=\.\d\d)\d+(?![\de])")


def write_page(template: Path | str, path: str | PathLike[str], **values: object) -> None:
    """Fill one of our templates, or a file that extends one."""
    script = "\n".join((_TEMPLATES / name).read_text(encoding="utf-8") for name in _SCRIPTS)
    digest = b64encode(sha256(script.encode()).digest()).decode()
    shared = {"script": Markup(script), "script_digest": digest, "version": ebshrink.__version__}
    page = _environment((_TEMPLATES / template).parent).get_template(Path(template).name).render(shared | values)
    with atomic_path(path) as draft:
        draft.write_text(page + "\n", encoding="utf-8", errors="backslashreplace", newline="\n")


@cache
def _environment(folder: Path) -> Environment:
    """It keeps the templates that it has compiled."""
    loader = FileSystemLoader([_TEMPLATES, folder])
    return Environment(loader=loader, autoescape=True, undefined=StrictUndefined, trim_blocks=True, lstrip_blocks=True)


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
        return _COLOUR.sub(lambda match: f"var(--{VARIABLES[match[0]]})", _FONTS.sub("", value))
    return _REFERENCE.sub(lambda match: ids.setdefault(match[0], f"{name}-{len(ids)}"), value)
