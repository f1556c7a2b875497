"""The stored form of the terms, and of the structure and the adjustment that hold them.

Each is a dataclass, and is written field by field under the fields' names, so a new term needs no code here. Those
names are part of the format. A field that has its default is left out, and an array is written flat.
"""

from dataclasses import MISSING, Field, fields, is_dataclass, replace
from functools import cache
from types import NoneType, UnionType
from typing import Any, Literal, get_args, get_origin, get_type_hints

import numpy as np

from ebshrink.latent.blocks import Dense
from ebshrink.latent.prediction import KeptEffects
from ebshrink.likelihoods.groups import NoiseModel
from ebshrink.models.adjustment import Adjustment
from ebshrink.models.level_noise import is_of_rows
from ebshrink.models.shared_effects import Structure
from ebshrink.numerics.types import Array, Rows
from ebshrink.pipeline.attributes import own_columns
from ebshrink.pipeline.target import Target
from ebshrink.reduce.periods import Calendar
from ebshrink.reduce.roles import Roles
from ebshrink.stored.migrated_terms import MIGRATED_TERMS
from ebshrink.stored.record import Record, expect
from ebshrink.terms.base import Attributes, FittedTerm, Key
from ebshrink.terms.levels import Levels
from ebshrink.terms.registry import TERMS
from ebshrink.terms.regression import Fan

_TYPES = TERMS | MIGRATED_TERMS
_TYPE_NAMES = {term: name for name, term in _TYPES.items()}
_LINKS = {"normal": ("value",), "binomial": ("logit",), "poisson": ("log", "logit")}


def write_fields(value: Any) -> Any:
    """Plain JSON."""
    if isinstance(value, FittedTerm):
        return {"type": _TYPE_NAMES[type(value.term)], **write_fields(value.term), **write_fields(value.effects)}
    if is_dataclass(value):
        written = {field: write_fields(getattr(value, field.name)) for field in fields(value) if _is_stored(field)}
        return {field.name: each for field, each in written.items() if each != write_fields(field.default)}
    if isinstance(value, tuple):
        return list(value) if value and isinstance(value[0], str) else [*map(write_fields, value)]
    return value.ravel().tolist() if isinstance(value, np.ndarray) else value


def read_terms(
    stratum: Record, family: str, roles: Roles, coefficients: int
) -> tuple[Adjustment | None, Structure | None, tuple[str, ...], Calendar | None]:
    """A stratum's adjustment, structure, shrunken factors and calendar, once they are seen to fit its columns."""
    adjustment, structure, calendar = (
        _read_fields(kind, stratum.record(key)) if key in stratum else None
        for kind, key in ((Adjustment, "adjustment"), (Structure, "structure"), (Calendar, "calendar"))
    )
    factors, mix = stratum.texts("factors"), None
    expect(set(factors) <= {*roles.columns("covariate", "factor")}, "the structure has an unknown column")
    if adjustment:
        named = adjustment.factors
        numeric = len([name for name in roles.columns("slope", "adjust") if str(name) not in named])
        expect(adjustment.link in _LINKS[family], "the adjustment does not match the family")
        expect(
            [*named] == [str(name) for name in roles.adjust if str(name) in named] + [*map(str, roles.adjust_factor)]
            and (numeric, len(named)) == (len(adjustment.adjusters.units), len(adjustment.adjusters.labels)),
            "the adjustment does not match the columns to adjust for",
        )
        expect(not adjustment.product or family == "normal", "the adjustment does not match the family")
        for each in (adjustment, *([adjustment.product.adjustment] if adjustment.product else [])):
            row = _one_row(len(named) + 1, numeric)
            _try_terms(each.terms + each.bends + (each.pairs.terms if each.pairs else ()), row)
            expect(not each.pairs or abs(each.pairs.at(row)[0]) < 1e150, "the adjusters' pairs are out of range")
        if axes := adjustment.axes:
            mix = axes.mix(np.zeros((1, len(adjustment.pivot) + len(adjustment.terms) - 1)), np.ones(1))
    if structure:
        timed = roles.time is not None
        expect(bool(calendar) == timed or not structure.has_labels, "the structure does not match the `time` column")
        expect(structure.rule_columns <= coefficients, "the structure does not match the target")
        terms = (*structure.terms, *(structure.logs.terms if structure.logs else ()))
        expect(family == "normal" or not structure.logs, "only measurements can be amounts")
        row = _one_row(_key_count(roles, factors), coefficients, places=np.zeros(1) if timed else None, mix=mix)
        _try_terms(
            terms,
            replace(row, points=None if roles.latitude is None else np.ones((1, 3)), covariates=row.numbers[:, 1:]),
        )
    if calendar:
        expect(min(calendar.step, calendar.pivot) >= 1, "the calendar is out of range")
        expect(bool(calendar.format) == (calendar.unit != "number"), "the periods' format does not match their unit")
    return adjustment, structure, factors, calendar


def read_noise_levels(stratum: Record, noise: NoiseModel, roles: Roles) -> tuple[Levels, ...]:
    """The terms whose levels differ in their noise."""
    terms = tuple(_read_fields(Levels, each) for each in stratum.records("noise_levels"))
    for term in terms:
        expect(is_of_rows(noise), "only the noise of rows can differ by level")
        expect(term.scales.size and term.fits(len(term.scales)), "a term's labels do not match its scales")
        expect(max(term.keys) < _key_count(roles, stratum.texts("factors")), "a term has an unknown column")
    return terms


def read_noise_fans(stratum: Record, noise: NoiseModel, target: Target) -> tuple[Fan, ...]:
    """The fans of the noise along the target's covariates."""
    fans = tuple(_read_fields(Fan, each) for each in stratum.records("noise_fans"))
    for fan in fans:
        expect(is_of_rows(noise), "only the noise of rows can fan out")
        expect(target.missing and fan.column < len(target.slopes), "a fan has an unknown column")
    return fans


def _key_count(roles: Roles, factors: tuple[str, ...]) -> int:
    return len(roles.within) + len(own_columns(roles)) + len(factors) + (roles.time is not None)


def read_term(record: Record) -> FittedTerm:
    """What `write_fields` wrote of a fitted term."""
    term = _TYPES[record.text("type", allowed=_TYPES)]
    return FittedTerm(_read_fields(term, record), _read_fields(KeptEffects, record))


def _one_row(keys: int, numbers: int, **more: Any) -> Attributes:
    key = Key("", np.zeros(1, dtype=np.intp), np.array([""], dtype=object))
    return Attributes((key,) * keys, np.zeros((1, numbers)), np.ones(1, dtype=bool), size=np.ones(1), **more)


def _try_terms(terms: tuple[FittedTerm, ...], row: Attributes) -> None:
    """So that a damaged term fails now, and not half way through a prediction."""
    for term, effects in terms:
        expect(term.fits(len(effects.means)), "a term's labels do not match its effects")
        design = term.design(row).design
        expect(not isinstance(design, Dense) or design.size == len(effects.means), "a term does not match its effects")


@cache
def _stored_fields(kind: type) -> dict[Field[Any], Any]:
    """With their types."""
    hints = get_type_hints(kind)
    return {field: hints[field.name] for field in fields(kind) if _is_stored(field)}


def _is_stored(field: Field[Any]) -> bool:
    return bool(field.metadata.get("stored", True))


def _read_fields(kind: type, record: Record) -> Any:
    values = {}
    for field, hint in _stored_fields(kind).items():
        if field.name in record:
            values[field.name] = _read(hint, field.name, record.content[field.name])
        else:
            expect(field.default is not MISSING or field.default_factory is not MISSING, f"{field.name!r} is missing")
    return kind(**values)


def _read(hint: Any, key: str, value: object) -> Any:
    """A value of this type, once it is checked."""
    record, arguments = Record({key: value}), get_args(hint)
    if hint is FittedTerm:
        return read_term(Record(value))
    if hint == Array:
        return record.array(key)
    if hint in (Rows, int):
        numbers = np.array(record.number(key)) if hint is int else record.array(key)
        expect(((numbers % 1 == 0) & (np.abs(numbers) < 2**31)).all(), f"{key!r} is not whole")
        return int(numbers) if hint is int else numbers.astype(np.intp)
    if hint == tuple[str, ...]:
        return record.texts(key)
    if get_origin(hint) is tuple:
        expect(isinstance(value, list), f"{key!r} has the wrong type")
        return tuple(_read(arguments[0], key, each) for each in record.content[key])
    if get_origin(hint) is UnionType or NoneType in arguments:
        return _read(arguments[0], key, value)
    if is_dataclass(hint):
        return _read_fields(hint, Record(value))  # type: ignore[arg-type]
    assert hint in (float, str) or get_origin(hint) is Literal
    return record.number(key) if hint is float else record.text(key, allowed=arguments)
