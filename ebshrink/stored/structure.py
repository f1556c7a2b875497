"""A model's shared effects, as plain JSON. Each table is kept as one list for each of its columns."""

from typing import get_args

import numpy as np

from ebshrink.methods.auto.size_trend import SizeRange
from ebshrink.numerics.types import Array
from ebshrink.pipeline.structure.state import SizeCurve, States, Structure, TermEffects, Timeline
from ebshrink.pipeline.structure.terms import Kind, Term, own_columns
from ebshrink.reduce.periods import STRPTIME_PIVOT, Calendar, Unit
from ebshrink.reduce.roles import Roles
from ebshrink.stored.record import Json, Record, covariances, expect, triangles, without_defaults

_STATE_COLUMNS = {"places": -np.inf, "drift": -np.inf, "variance": 0, "drift_variance": 0, "covariance": -np.inf}


def write_structure(structure: Structure) -> Json:
    """All that `read_structure` needs beside the model's roles."""
    curve = structure.size_curve
    content = {
        "factors": list(structure.factors),
        "coefficients": structure.coefficients,
        "covariance": triangles(structure.covariance),
        "typical_columns": structure.typical_columns,
        "own": structure.own,
        "intercept": bool(structure.rule_columns) or None,
        "size_curve": curve and vars(curve.sizes) | {"slopes": curve.slopes.tolist(), "explained": curve.explained},
        "terms": [_write_term(each) for each in structure.terms],
        "timeline": structure.timeline and _write_timeline(structure.timeline),
    }
    return without_defaults(content, factors=[], coefficients=[], covariance=[], typical_columns=[], terms=[])


def read_structure(record: Record, roles: Roles, parameters: int) -> Structure:
    """A checked structure, for a target with so many coefficients."""
    factors, shape = record.texts("factors"), (len(roles.within), len(own_columns(roles)))
    expect(set(factors) <= {*roles.columns("covariate", "factor")}, "the structure has an unknown column")
    expect(("timeline" in record) == (roles.time is not None), "the structure does not match the `time` column")
    coefficients, typical = (record.array(key, default=[]) for key in ("coefficients", "typical_columns"))
    expect(len(coefficients) == len(typical) == parameters, "the structure does not match the target")
    listed, columns = list(record.records("terms")), sum(shape) + len(factors) + (roles.time is not None)
    return Structure(
        factors,
        shape,
        coefficients,
        covariances(record.array("covariance", default=[]), parameters),
        typical,
        record.number("own", least=0),
        min(record.flag("intercept"), parameters),
        tuple(_read_term(each, columns, len(listed)) for each in listed),
        _read_timeline(record.record("timeline"), sum(shape)) if "timeline" in record else None,
        _read_curve(record.record("size_curve")) if "size_curve" in record else None,
    )


def _write_term(effects: TermEffects) -> Json:
    term = effects.term
    content: Json = {
        "name": term.name,
        "kind": term.kind,
        "columns": list(term.columns),
        "within": list(effects.within),
    }
    content |= {"variance": effects.variance, "labels": _write_labels(effects.labels)}
    return without_defaults(
        content | {"means": effects.means, "variances": effects.variances, "persistence": effects.persistence},
        within=[],
        persistence=0,
    )


def _read_term(record: Record, columns: int, terms: int) -> TermEffects:
    term = Term(record.text("name"), record.text("kind", allowed=get_args(Kind)), _places(record, "columns", columns))
    means, variances = record.array("means"), record.array("variances", least=0)
    expect(len(means) == len(variances), "a term's effects do not match their variances")
    labels = _read_labels(record, len(term.columns), len(means))
    variance = record.number("variance", positive=True)
    persistence = record.number("persistence", default=0.0, least=0)
    expect(persistence <= 1, "'persistence' is above 1")
    return TermEffects(term, variance, _places(record, "within", terms), labels, means, variances, persistence)


def _places(record: Record, key: str, count: int) -> tuple[int, ...]:
    places = record.array(key, default=[])
    expect(set(places) <= set(range(count)), f"{key!r} is out of range")
    return tuple(map(int, places))


def _write_labels(labels: list[Array]) -> list[Json]:
    return [{"texts": column.tolist()} for column in labels]


def _read_labels(record: Record, columns: int, rows: int) -> list[Array]:
    labels = [each.texts("texts") for each in record.records("labels")]
    expect(len(labels) == columns and all(len(each) == rows for each in labels), "labels do not match their effects")
    expect(labels and len(set(zip(*labels, strict=True))) == rows, "a level is repeated")
    return [np.array(each, dtype=object) for each in labels]


def _write_timeline(timeline: Timeline) -> Json:
    content = vars(timeline.calendar) | {"last": timeline.last, "wandering": timeline.wandering}
    if states := timeline.states:
        table = {"labels": _write_labels(states.labels)} | {key: getattr(states, key) for key in _STATE_COLUMNS}
        content |= {"drift": timeline.drift, "lifetime": timeline.lifetime, "states": without_defaults(table)}
    return without_defaults(content, format="", pivot=STRPTIME_PIVOT)


def _read_timeline(record: Record, columns: int) -> Timeline:
    step, form = int(record.number("step", least=1)), record.text("format", "")
    pivot = int(record.number("pivot", default=STRPTIME_PIVOT, least=1))
    calendar = Calendar(record.text("unit", allowed=get_args(Unit)), step, form, pivot)
    expect(bool(form) == (calendar.unit != "number"), "the periods' format does not match their unit")
    timeline = Timeline(calendar, record.number("last"), record.array("wandering", least=0))
    expect(timeline.wandering.size, "'wandering' is empty")
    if "states" not in record:
        return timeline
    table = record.record("states")
    arrays = [table.array(key, least=least) for key, least in _STATE_COLUMNS.items()]
    expect(len({*map(len, arrays)}) == 1 and arrays[0].size, "the groups' states are of different lengths")
    states = States(_read_labels(table, columns, len(arrays[0])), *arrays)
    bound = states.variance * states.drift_variance
    expect((states.covariance**2 <= bound * (1 + 1e-6)).all(), "a variance is negative")
    drift, lifetime = record.number("drift", least=0), record.number("lifetime", positive=True)
    return timeline._replace(drift=drift, lifetime=lifetime, states=states)


def _read_curve(record: Record) -> SizeCurve:
    lowest, highest = record.number("lowest"), record.number("highest")
    expect(lowest < highest, "the range of sizes is empty")
    sizes = SizeRange(record.number("middle"), record.number("unit", positive=True), lowest, highest)
    slopes = record.array("slopes")
    expect(len(slopes) == 1 + sizes.columns(np.ones(1)).shape[1], "the trend in size has the wrong length")
    return SizeCurve(sizes, slopes, record.number("explained", least=0))
