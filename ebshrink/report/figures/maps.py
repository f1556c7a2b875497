"""The groups at their places, as points or on their boundaries. The raw and the shrunk map share a colour scale."""

from collections.abc import Callable
from itertools import chain, compress
from typing import NamedTuple

import numpy as np
import pandas as pd
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.collections import PathCollection
from matplotlib.colors import LogNorm, Normalize
from matplotlib.path import Path

from ebshrink.latent.dissection import nearest
from ebshrink.numerics.codes import sum_by
from ebshrink.numerics.types import Array, Mask, Rows
from ebshrink.report.figures.canvas import PANEL_WIDTH, Caption, Spots, empty_panel
from ebshrink.report.figures.marks import Span, number_axis
from ebshrink.report.figures.style import GREY
from ebshrink.report.view import View
from ebshrink.tables.labels import as_text
from ebshrink.terms.map import on_the_globe
from ebshrink.wording.words import counted

_COLOURS = colormaps["viridis"].with_extremes(bad="#b9c0c855")  # it reads in grey, and on a dark page
_FURTHEST_FROM_CENTRE = np.cos(np.radians(75))
_MOST_VECTOR_POINTS = 3000
_STRAY, _MOST_PLACES = 5.0, 0.9  # a stray lies so many times as far from the middle as this share of places do
_LETTERING, _KEY_HEIGHT, _KEY_GAP = 1.5, 0.11, 0.2  # inches


class _Places(NamedTuple):
    """The latest period's groups, gathered by where they are drawn: first on the `shapes`, and then as points."""

    rows: Rows
    codes: Rows
    centres: Array
    shapes: list[Path]
    others: list[Path]  # features that are no group
    strays: Mask  # the places that would shrink the rest to a blob; their centres are moved in, to the map's edge

    def means(self, view: View, values: Array) -> Array:
        """Each place's value, in which its groups count by their sizes."""
        values, sizes = values[self.rows], np.nan_to_num(view.results.reduced.groups.size[self.rows], nan=1.0)
        weights = np.isfinite(values) * np.maximum(sizes, 1e-100)
        with np.errstate(invalid="ignore"):
            return sum_by(self.codes, weights * np.where(weights > 0, values, 0)) / sum_by(self.codes, weights)


def raw_map(axes: Axes, view: View) -> Caption:
    return _map(axes, view, "Raw", _raw(view))


def shrunk_map(axes: Axes, view: View) -> Caption:
    return _map(axes, view, "Shrunk", view.estimate)


def _raw(view: View) -> Array:
    return np.where(view.has_data, view.raw, np.nan)


def _map(axes: Axes, view: View, title: str, column: Array) -> Caption:
    if (places := _places(view)) is None:
        return empty_panel(axes, title, "No group has a place to be drawn at.")
    values, scale = places.means(view, column), _colour_scale(view, places)
    norm = (LogNorm if scale.log else Normalize)(scale.low, scale.high)
    colours, count = _COLOURS(norm(np.ma.masked_invalid(scale.clip(values)))), len(places.shapes)
    corners = np.vstack([places.centres, *(shape.vertices for shape in compress(places.shapes, ~places.strays))])
    across, up = np.maximum(np.ptp(corners, axis=0), 1e-9)
    inches = min((PANEL_WIDTH - 0.4) / across, 4.6 / up)  # for each unit of the map
    height, bitmap = max(inches * up, 1.8), len(corners) > _MOST_VECTOR_POINTS
    for paths, faces in ((places.others, "none"), (places.shapes, colours[:count])):
        edges = np.clip(4 / np.sqrt(count + 1), 0.05, 0.5)
        many = bitmap or sum(map(len, paths)) > _MOST_VECTOR_POINTS
        shapes = PathCollection(paths, facecolors=faces, edgecolors=GREY, linewidths=edges, rasterized=many)
        axes.add_collection(shapes, autolim=False)
    dots = ~places.strays & (np.arange(len(colours)) >= count)
    if len(points := places.centres[dots]):
        spacing = np.median(nearest(places.centres, points, 2)[0][:, -1]) or np.inf
        size = min(max(1.25 * 72 * inches * spacing, 100 / np.sqrt(len(points)), 1), 6 if count else 10)
        axes.scatter(points[:, 0], points[:, 1], size**2, colours[dots], linewidths=0, rasterized=bitmap, clip_on=False)
    if len(points := places.centres[places.strays]):
        axes.scatter(points[:, 0], points[:, 1], 36, colours[places.strays], marker="D", edgecolors=GREY, clip_on=False)
    axes.update_datalim(corners)
    axes.set(xticks=[], yticks=[], xmargin=0.02, ymargin=0.02)
    axes.set_aspect("equal", adjustable="datalim")
    axes.autoscale_view()
    axes.spines[:].set_visible(False)
    _key(axes, view, scale, height)
    spots = Spots(places.rows, *places.centres[places.codes].T)
    notes = _notes(view, places, scale)
    return Caption(f"{title}{view.when}", notes, spots, height + _LETTERING + 0.2 * len(notes))


def _notes(view: View, places: _Places, scale: Span) -> list[str]:
    """Both maps have the same, so that they line up."""
    raw = places.means(view, _raw(view))
    notes = []
    if scale.misses(raw).any():
        notes.append("A value beyond the scale takes the colour at its end.")
    if len(places.rows) > len(places.centres):
        notes.append("A place with several groups shows their weighted mean.")
    if np.isnan(raw).any():
        notes.append("Grey is no data.")
    if strays := int(places.strays.sum()):
        notes.append(f"◆ {counted(strays, 'place lies', 'places lie')} far beyond the edge.")
    if lost := len(view.current) - len(places.rows):
        notes.append(f"{counted(lost, 'group has', 'groups have')} no place on the map.")
    return notes


def _colour_scale(view: View, places: _Places) -> Span:
    """It holds nearly all the estimates, and the middle of the raw values. Their extremes would flatten the rest."""
    log, ends = view.results.is_ratio, []
    for column, tail in ((view.estimate, 0.01), (_raw(view), 0.2)):
        values = places.means(view, column)
        if (values := values[values > 0 if log else np.isfinite(values)]).size:
            ends += np.quantile(values, [tail, 1 - tail]).tolist()
    low, high = min(ends, default=1.0), max(ends, default=1.0)
    pad = max(12 * view.units.step - (high - low), 1e-9 * abs(high)) / 2
    return Span(low / 1.05, high * 1.05, log=True) if log else Span(low - pad, high + pad).within(*view.results.support)


def _key(axes: Axes, view: View, scale: Span, height: float) -> None:
    """The colours, under the map. Its label is the map's own, so that the layout leaves room."""
    key = axes.inset_axes((0.14, -_KEY_GAP / height, 0.72, _KEY_HEIGHT / height))
    edges = (np.geomspace if scale.log else np.linspace)(scale.low, scale.high, 65)
    key.pcolormesh(edges, [0, 1], np.arange(64)[None], cmap=_COLOURS, rasterized=True)
    number_axis(key, "x", scale, view.subject.measure, view.units)
    key.set_yticks([])
    key.spines[:].set_visible(False)
    label = key.xaxis.label
    axes.set_xlabel(label.get_text(), labelpad=36, fontfamily=label.get_fontfamily(), parse_math=False, usetex=False)
    label.set_visible(False)


def _places(view: View) -> _Places | None:
    """A group that has no shape is drawn at its degrees, if it has those."""
    reduced, rows = view.results.reduced, np.sort(view.current)
    rings, codes = dict[str, list[Array]](), np.full(len(rows), -1)
    if outlines := reduced.outlines:
        labels = as_text(reduced.labels[outlines.column]).to_numpy()[rows]
        present = set(labels)
        for label, each in zip(outlines.labels, outlines.rings, strict=True):
            rings.setdefault(label if label in present else "", []).extend(each)
        codes = pd.Index([label for label in rings if label], dtype=object).get_indexer(pd.Index(labels))
    others = rings.pop("", [])
    corners = np.vstack([np.zeros((0, 2)), *(ring for each in rings.values() for ring in each)])
    on_a_grid, points = np.abs(corners).max(initial=0) > 360, np.zeros((0, 2))  # as older GeoJSON may be
    if view.roles.latitude is not None and not on_a_grid:
        degrees = np.column_stack([reduced.numbers[name][rows] for name in view.roles.columns("longitude", "latitude")])
        dotted = (codes < 0) & ~np.isnan(degrees[:, 0])
        points, numbers = np.unique(degrees[dotted], axis=0, return_inverse=True)
        codes[dotted] = len(rings) + numbers.ravel()
    if (codes < 0).all():
        return None

    # Each shape is anchored at a corner, since a mean of degrees is wrong across the date line.
    anchors = np.vstack([*(each[0][0] for each in rings.values()), points])
    strays = _are_strays(anchors if on_a_grid else _directions(anchors))
    framed = [*chain.from_iterable(compress(rings.values(), ~strays)), anchors[~strays]]
    project = np.asarray if on_a_grid else _projection(np.vstack(framed))
    drawn = [list(map(project, each)) for each in rings.values()]
    middles = [max(each, key=lambda ring: np.ptp(ring, axis=0).prod()).mean(axis=0) for each in drawn]
    centres = np.vstack([*middles, project(points)])
    centres[strays] = _at_edge(centres[strays], project(np.vstack(framed)))
    shapes, placed = [_outline(each) for each in drawn], codes >= 0
    return _Places(rows[placed], codes[placed], centres, shapes, [Path(project(ring)) for ring in others], strays)


def _outline(rings: list[Array]) -> Path:
    return Path.make_compound_path(*(Path(np.vstack([ring, ring[:1]]), closed=True) for ring in rings))


def _are_strays(points: Array) -> Mask:
    distances = np.linalg.norm(points - np.median(points, axis=0), axis=1)
    strays: Mask = distances > _STRAY * (np.quantile(distances, _MOST_PLACES, method="lower") or np.inf)
    return strays


def _at_edge(points: Array, framed: Array) -> Array:
    """Each point moved straight toward the middle of the `framed` ones, until it is just outside their box."""
    middle, sides = (framed.min(axis=0) + framed.max(axis=0)) / 2, np.ptp(framed, axis=0)
    reach = sides / 2 + 0.05 * sides.max()
    moved: Array = middle + (points - middle) / np.abs((points - middle) / reach).max(axis=1, keepdims=True)
    return moved


def _directions(degrees: Array) -> Array:
    globe = on_the_globe(degrees[:, 1], degrees[:, 0])
    return np.asarray(globe / np.linalg.norm(globe, axis=1, keepdims=True))


def _projection(degrees: Array) -> Callable[[Array], Array]:
    """Lambert's azimuthal equal-area projection about the middle of these points, which may be a pole or on the date
    line (Snyder 1987). Points from all over the world keep their longitude and latitude."""
    middle = (placed := _directions(degrees)).mean(axis=0)
    if (placed @ middle).min() <= _FURTHEST_FROM_CENTRE * np.linalg.norm(middle):
        return np.asarray
    middle /= np.linalg.norm(middle)
    meridian = np.arctan2(middle[1], middle[0])
    east = np.array([-np.sin(meridian), np.cos(meridian), 0])

    def project(points: Array) -> Array:
        x, y, z = np.array([east, np.cross(middle, east), middle]) @ _directions(points).T
        return np.column_stack([each * np.sqrt(2 / np.maximum(1 + z, 1e-9)) for each in (x, y)])

    return project
