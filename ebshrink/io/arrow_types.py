"""The types that Parquet has no word for: periods, durations and time zones.

Arrow's writers (pandas, Polars, R's arrow) store them as whole numbers or UTC, and name the true types in a schema
among the file's metadata. DuckDB neither reads nor writes it. It is a FlatBuffers message, whose slots are numbered in
Arrow's format/Schema.fbs and format/Message.fbs.
"""

import base64
import datetime
import json
import struct
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

SCHEMA_KEY = "ARROW:schema"
TimeType = pd.PeriodDtype | pd.DatetimeTZDtype | np.dtype[np.timedelta64]

_UNITS = ("s", "ms", "us", "ns")
_INT, _FLOAT, _BINARY, _TEXT, _BOOL, _DECIMAL, _DATE, _TIME, _TIMESTAMP = range(2, 11)
_LIST, _STRUCT, _MAP, _DURATION = 12, 13, 17, 18
_EXTENSION, _DETAILS, _PERIOD = "ARROW:extension:name", "ARROW:extension:metadata", "pandas.period"

Slots = Mapping[int, Any]  # a FlatBuffers table: whole numbers, text, tables and lists of tables, by slot
_PLAIN_TYPES: dict[str, tuple[int, Slots]] = {
    **{
        f"{'u' * (not signed)}{name}": (_INT, {0: bits, 1: signed})
        for name, bits in {"tinyint": 8, "smallint": 16, "integer": 32, "bigint": 64}.items()
        for signed in (0, 1)
    },
    **dict.fromkeys(("double", "hugeint", "uhugeint"), (_FLOAT, {0: 2})),
    **dict.fromkeys(("varchar", "enum"), (_TEXT, {})),
    **dict.fromkeys(("timestamp", "timestamp_s"), (_TIMESTAMP, {0: 2})),
    "timestamp with time zone": (_TIMESTAMP, {0: 2, 1: "UTC"}),
    "timestamp_ms": (_TIMESTAMP, {0: 1}),
    "timestamp_ns": (_TIMESTAMP, {0: 3}),
    "float": (_FLOAT, {0: 1}),
    "boolean": (_BOOL, {}),
    "date": (_DATE, {0: 0}),
    "time": (_TIME, {0: 2, 1: 64}),
    "null": (_INT, {0: 32, 1: 1}),
}


def time_types(schema: bytes) -> dict[str, TimeType]:
    """The columns that a stored schema gives one of these types. A damaged schema gives none."""
    types: dict[str, TimeType] = {}
    with suppress(ValueError, struct.error):
        message = base64.b64decode(schema).removeprefix(b"\xff" * 4)[4:]
        for field in _Table(message, _follow(message, 0)).table(2).tables(1):
            with suppress(LookupError, TypeError, ValueError):  # a zone or a frequency that pandas does not know
                notes = {pair.text(0): pair.text(1) for pair in field.tables(6)}
                if notes.get(_EXTENSION) == _PERIOD:
                    types[field.text(0)] = _period_type(json.loads(notes[_DETAILS])["freq"])
                elif field.byte(2) == _DURATION:
                    types[field.text(0)] = np.dtype(f"timedelta64[{_UNITS[field.table(3).byte(0, default=1)]}]")
                elif field.byte(2) == _TIMESTAMP and (zone := field.table(3).text(1)):
                    types[field.text(0)] = pd.DatetimeTZDtype(tz=zone)
    return types


def _period_type(frequency: str) -> pd.PeriodDtype:
    """Before version 2.2, pandas wrote years as A, hours as H, minutes as T and seconds as S."""
    renamed = {"H": "h", "T": "min", "S": "s"}.get(frequency, frequency.replace("A-", "Y-"))
    return pd.PeriodDtype(renamed)


def restored(cells: pd.Series, dtype: TimeType) -> pd.Series:
    """Instants in their own zone. Periods and durations come as timestamps whose nanoseconds are what was stored."""
    if isinstance(dtype, pd.DatetimeTZDtype):
        return pd.to_datetime(cells, utc=True).dt.tz_convert(dtype.tz)
    numbers = cells.to_numpy(dtype="datetime64[ns]").view(np.int64)  # all three types have the same number for null
    if isinstance(dtype, pd.PeriodDtype):
        return pd.Series(pd.arrays.PeriodArray(numbers, dtype=dtype), index=cells.index)
    return pd.Series(numbers.view(dtype), index=cells.index)


def as_stored(cells: pd.Series) -> tuple[pd.Series, Slots] | None:
    """A column of one of these types as Parquet holds it, with the slots of its field that say what it is."""
    if isinstance(cells.dtype, pd.CategoricalDtype):
        plain = cells.dtype.categories
        return (
            as_stored(cells.astype(plain.dtype))
            if plain.dtype.kind in "mM" or isinstance(plain, pd.PeriodIndex)
            else None
        )
    if isinstance(dtype := cells.dtype, pd.DatetimeTZDtype):
        zone = str(dtype.tz)
        zone = zone.removeprefix("UTC") or zone if isinstance(dtype.tz, datetime.timezone) else zone
        return cells.dt.tz_convert("UTC").dt.as_unit("us"), {3: {0: 2, 1: zone}}
    if isinstance(dtype, pd.PeriodDtype):
        notes = {_EXTENSION: _PERIOD, _DETAILS: json.dumps({"freq": pd.PeriodIndex(cells).freqstr})}
        slots: Slots = {6: [{0: key, 1: value} for key, value in notes.items()]}
    elif isinstance(dtype, np.dtype) and dtype.kind == "m":
        slots = {2: _DURATION, 3: {0: _UNITS.index(cells.dt.unit)}}
    else:
        return None
    return cells.astype("int64").astype("Int64").mask(cells.isna()), slots


def stored_schema(columns: Mapping[str, Any], annotations: Mapping[str, Slots]) -> str:
    """The Arrow schema of columns with these DuckDB types, and with the `annotations` from `as_stored`."""
    fields = [{**_field(name, kind), **annotations.get(name, {})} for name, kind in columns.items()]
    message = bytearray(4)
    _append(message, 0, {0: 4, 1: 1, 2: {1: fields}})  # version 5, and a schema
    message += bytes(-len(message) % 8)
    return base64.b64encode(struct.pack("<ii", -1, len(message)) + message).decode()


def _field(name: str, kind: Any) -> Slots:
    code, details = _PLAIN_TYPES.get(kind.id, (_BINARY, {}))
    children = []
    if kind.id == "decimal":
        code, details = _DECIMAL, dict(enumerate(number for _, number in kind.children))
    elif kind.id in ("list", "struct", "map"):
        code, children = (
            {"list": _LIST, "struct": _STRUCT, "map": _MAP}[kind.id],
            [_field(*each) for each in kind.children],
        )
        if kind.id == "map":  # neither its entries nor its keys may be null
            children = [{0: "entries", 2: _STRUCT, 3: {}, 5: [{**children[0], 1: 0}, children[1]]}]
    return {0: name, 1: 1, 2: code, 3: details, 5: children}


@dataclass(frozen=True)
class _Table:
    """A table in a FlatBuffers message. It opens with the distance back to the list of where its slots are."""

    message: bytes
    start: int

    def _place(self, slot: int) -> int | None:
        slots = self.start - struct.unpack_from("<i", self.message, self.start)[0]
        (size,) = struct.unpack_from("<H", self.message, slots)
        (offset,) = struct.unpack_from("<H", self.message, slots + 4 + 2 * slot) if 4 + 2 * slot < size else (0,)
        return self.start + offset if offset else None

    def _items(self, slot: int) -> tuple[int, int]:
        """Where a text or a list starts, and its length."""
        if (place := self._place(slot)) is None:
            return 0, 0
        start = _follow(self.message, place)
        return start + 4, struct.unpack_from("<I", self.message, start)[0]

    def byte(self, slot: int, default: int = 0) -> int:
        return default if (place := self._place(slot)) is None else self.message[place]

    def text(self, slot: int) -> str:
        start, length = self._items(slot)
        return self.message[start : start + length].decode()

    def table(self, slot: int) -> "_Table":
        if (place := self._place(slot)) is None:
            raise ValueError(slot)
        return _Table(self.message, _follow(self.message, place))

    def tables(self, slot: int) -> list["_Table"]:
        start, length = self._items(slot)
        return [_Table(self.message, _follow(self.message, start + 4 * at)) for at in range(length)]


def _follow(message: bytes, place: int) -> int:
    return place + int(struct.unpack_from("<I", message, place)[0])


def _append(message: bytearray, place: int, value: Any) -> None:
    """Fill the four bytes at `place` with a number, or else with the distance to a value that is added at the end."""
    if isinstance(value, int):
        struct.pack_into("<i", message, place, value)
        return
    message += bytes(-len(message) % 4)
    if isinstance(value, Mapping):
        count = max(value, default=0) // 2 * 2 + 2  # an even number of slots keeps the table aligned
        offsets = [4 + 4 * slot if slot in value else 0 for slot in range(count)]
        message += struct.pack(f"<{count + 2}H", 4 + 2 * count, 4 + 4 * count, *offsets)
        head, body, parts = 4 + 2 * count, bytes(4 * count), dict(value)
    elif isinstance(value, str):
        head, body, parts = len(value.encode()), value.encode() + b"\0", {}
    else:
        head, body, parts = len(value), bytes(4 * len(value)), dict(enumerate(value))
    start = len(message)
    struct.pack_into("<I", message, place, start - place)
    message += struct.pack("<i", head) + body
    for at, part in parts.items():
        _append(message, start + 4 + 4 * at, part)
