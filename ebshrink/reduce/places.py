"""Where the groups are: their degrees, checked, or the pairs of them that adjoin."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np
import pandas as pd

from ebshrink.errors import InputError
from ebshrink.io.file_format import FileFormat
from ebshrink.io.sources import open_table
from ebshrink.notes import Note
from ebshrink.numerics.graphs import Graph, find_labels
from ebshrink.numerics.types import Mask
from ebshrink.reduce.boundaries import read_boundaries
from ebshrink.reduce.reduced import Reduced
from ebshrink.reduce.roles import Geography
from ebshrink.tables.aggregates import key_codes
from ebshrink.tables.labels import as_text, group_name, quoted, tidy
from ebshrink.tables.table import as_typed, folded, listing

_LONGITUDE_NAMES = {"lon", "long", "lng", "longitude"}
_ANTARCTIC = 60.0  # degrees south; swapped, the east of the Americas lies beyond it
_NEAR_ZERO = 5.0  # degrees; with no other place this near, 0°, 0° is open sea


def with_places(reduced: Reduced, geography: Geography) -> Reduced:
    """The groups with their degrees checked, and with any neighbours and boundaries read."""
    if reduced.roles.latitude is not None:
        if geography.neighbours is not None:
            raise InputError("--neighbours stands in for --latitude and --longitude; give only one or the other.")
        reduced = _with_degrees(reduced)
    if geography.neighbours is not None:
        reduced = _with_neighbours(reduced, geography.neighbours)
    outlines = None if geography.boundaries is None else read_boundaries(geography.boundaries, reduced.labels)
    return replace(reduced, geography=geography, outlines=outlines)


def _with_degrees(reduced: Reduced) -> Reduced:
    """A place needs both its degrees. Over time, it may be given in any of its group's periods."""
    roles, names = reduced.roles, reduced.roles.columns("latitude", "longitude")
    degrees = pd.DataFrame({name: reduced.numbers[name] for name in names})
    notes = _check_degrees(degrees, reduced.labels)
    furthest = degrees.abs().max(axis="columns", skipna=False)
    if (zero := furthest == 0).any() and furthest[furthest > 0].min() > _NEAR_ZERO:
        notes.append(Note("places_at_zero", groups=int(zero.sum())))
        furthest = furthest.mask(zero)
    degrees = degrees.where(furthest.notna(), axis="index")
    if roles.time is not None:
        labels = reduced.labels.drop(columns=roles.time)
        usual = degrees.groupby(key_codes([column for _, column in labels.items()])).transform("first")
        if (moved := (degrees - usual).abs().gt(1e-9).any(axis="columns")).any():
            raise InputError(
                f"The place of {_first(labels[moved])} changes from period to period, but "
                "a group can have only one. If it moved, give it a new label."
            )
        degrees = usual
    numbers = reduced.numbers | {name: degrees[name].to_numpy() for name in names}
    reduced = replace(reduced, numbers=numbers, notes=(*reduced.notes, *notes))
    return _noting(reduced, degrees[names[0]].isna().to_numpy(), "no place", "places_missing")


def _check_degrees(degrees: pd.DataFrame, labels: pd.DataFrame) -> list[Note]:
    (north, latitude), (east, longitude) = degrees.items()
    swapped = "--latitude and --longitude seem to be swapped."
    if folded(str(north)) in _LONGITUDE_NAMES:
        raise InputError(f"Column {north!r} is given as the latitude, and {east!r} as the longitude. {swapped}")
    for column, role, lowest, highest in ((latitude, "latitude", -90, 90), (longitude, "longitude", -180, 360)):
        if (outside := (column < lowest) | (column > highest)).any():
            advice = "If that is a code for no place, give it as --missing."
            if degrees.abs().median().max() > 360:
                advice = "These look like metres or feet on a grid; convert them to degrees (EPSG:4326)."
            elif role == "latitude" and longitude.abs().max() <= 90 and latitude.dropna().between(-180, 360).all():
                advice = swapped if outside.sum() > 1 else ""
            raise InputError(
                f"Column {column.name!r} is {column[outside].iloc[0]:.10g} for {_first(labels[outside])}, but a "
                f"{role} lies between {lowest} and {highest} degrees. {advice}".strip()
            )
    if not (latitude.dropna().median() < -_ANTARCTIC and longitude.dropna().abs().median() < _ANTARCTIC):
        return []
    if "lat" in folded(str(north)):
        return [Note("places_in_antarctica", column=str(north))]
    raise InputError(f"Column {north!r} puts the places in Antarctica. {swapped} If they are not, name it 'latitude'.")


def _with_neighbours(reduced: Reduced, source: object) -> Reduced:
    if not reduced.roles.group:
        raise InputError("--neighbours pairs the groups' labels, so it needs --group.")
    columns = {name: as_text(reduced.labels[name]) for name in reduced.roles.columns("within", "group")[::-1]}
    graph = _read_graph(source, columns)
    _refuse_namesakes(reduced, graph.column)
    texts = columns[graph.column]
    strangers = graph.labels[~pd.Index(graph.labels).isin(texts)]
    notes = [Note("neighbours_unknown", labels=len(strangers), example=each) for each in strangers[:1]]
    reduced = replace(reduced, graph=graph, notes=(*reduced.notes, *notes))
    return _noting(reduced, ~texts.isin(graph.labels[graph.pairs[:, 0]]).to_numpy(), "no neighbours", "islands")


def with_new_neighbours(reduced: Reduced, source: object, column: str, known: Sequence[str]) -> Reduced:
    """For a stored model whose graph has the `known` labels of this column. The `source` may be None."""
    texts = as_text(reduced.labels[column])
    graph = None if source is None else _read_graph(source, {column: texts})
    unplaced = (find_labels(texts, known) < 0) & ~texts.isin(graph.labels if graph else []).to_numpy()
    return _noting(replace(reduced, graph=graph), unplaced, "no neighbours", "islands")


def _read_graph(source: object, columns: Mapping[str, "pd.Series[str]"]) -> Graph:
    """The pairs are of whichever column they match best. Their labels take that column's spelling."""
    pairs, header = _read_pairs(source)
    if header != ["0", "1"] and any((find_labels(header, each) >= 0).all() for each in columns.values()):
        pairs = pd.concat([pairs, pd.DataFrame([header])])  # a file with no header
    codes, named = pd.factorize(pairs.to_numpy(dtype=object).ravel())
    known = {name: texts[texts != ""].unique().astype(object) for name, texts in columns.items()}
    found = {name: find_labels(named, texts) for name, texts in known.items()}
    name = max(found, key=lambda name: (found[name] >= 0).sum())
    if not (matched := found[name] >= 0).any():
        raise InputError(
            f"No label in --neighbours, such as {quoted(named[0])}, is that of a group, such as "
            f"{quoted(columns[name].iloc[0])}."
        )
    labels, merged = np.unique(np.where(matched, np.asarray(known[name])[found[name]], named), return_inverse=True)
    links = merged[codes].reshape(-1, 2)
    links = links[links[:, 0] != links[:, 1]]
    return Graph(name, labels, np.unique(np.vstack([links, links[:, ::-1]]), axis=0))


def _read_pairs(source: object) -> tuple[pd.DataFrame, list[str]]:
    """The complete pairs, as text, and the header if that may be one too."""
    try:
        with open_table(source, FileFormat(), lambda names: len(names) == 2, (), (), lambda *_: False) as table:
            frame, origin = table.frame(), table.origin
    except InputError as error:
        raise InputError(f"In --neighbours: {error}") from None
    if frame.shape[1] != 2:
        raise InputError(
            f"--neighbours must have two columns, which pair the labels of adjoining groups, but it has "
            f"{listing(list(map(str, frame.columns)))}."
        )
    pairs = pd.DataFrame({side: as_text(tidy(frame.iloc[:, side], origin)).to_numpy() for side in (0, 1)})
    if (pairs := pairs[(pairs != "").all(axis="columns")]).empty:
        raise InputError("--neighbours has no pairs.")
    return pairs, list(map(as_typed, frame.columns)) if origin.typed_by_hand else ["0", "1"]


def _refuse_namesakes(reduced: Reduced, name: str) -> None:
    within = reduced.roles.within
    paths = reduced.labels[[*(within[: within.index(name)] if name in within else within), name]]
    places = paths.dropna().drop_duplicates()[name]
    if len(repeated := places[places.duplicated()]):
        raise InputError(
            f"Column {name!r} has {quoted(repeated.iloc[0])} under several parents, so --neighbours "
            "cannot tell which it means. Give each place a label of its own."
        )


def _first(labels: pd.DataFrame) -> str:
    return group_name({name: labels[name].iloc[0] for name in labels.columns})


def _noting(reduced: Reduced, unplaced: Mask, reason: str, code: str) -> Reduced:
    if not unplaced.any():
        return reduced
    labels = reduced.labels.drop(columns=reduced.roles.columns("time"))[unplaced].drop_duplicates()
    note = Note(code, groups=len(labels), example=_first(labels))
    return replace(reduced, remarks=reduced.remarks | {reason: unplaced}, notes=(*reduced.notes, note))
