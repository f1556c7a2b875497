"""Stored models as files of plain JSON, of which nothing is ever run."""

import json
from os import PathLike, fspath
from typing import Any

import numpy as np

from ebshrink.errors import InputError
from ebshrink.io.atomic import atomic_path, real_path
from ebshrink.pipeline.stratum import FittedModel
from ebshrink.stored import version_1, version_2
from ebshrink.stored.record import Record
from ebshrink.stored.schema import read_model, write_model

FORMAT, FORMAT_VERSION = "ebshrink-model", 3
_MIGRATIONS = (version_1.migrate, version_2.migrate)  # each to the next version
MOST_BYTES = 200_000_000
_BYTES_A_CONTAINER = 8  # a model has far more for each list or object, and parsing many empty ones is slow


def save_model(model: FittedModel, path: str | PathLike[str]) -> None:
    """Write the model in the current format."""
    document = {"format": FORMAT, "format_version": FORMAT_VERSION, "model": write_model(model)}
    text = json.dumps(document, default=_plain, allow_nan=False, separators=(",", ":"))
    if len(text) > MOST_BYTES:
        raise InputError(f"The model would take more than {MOST_BYTES // 10**6} MB; use fewer strata or factor levels.")
    with atomic_path(path) as temporary:
        temporary.write_text(text + "\n", encoding="utf-8")


def load_model(path: str | PathLike[str]) -> FittedModel:
    """Read a model of any released format."""
    document = _document(fspath(path))
    if (version := document.get("format_version")) not in range(1, FORMAT_VERSION + 1):
        found = f"format version {version}" if isinstance(version, int) else "no format version"
        raise InputError(f"{path} has {found}, but this ebshrink reads up to {FORMAT_VERSION}; upgrade it.")
    try:
        model = document["model"]
        for migrate in _MIGRATIONS[int(document["format_version"]) - 1 :]:
            model = migrate(model)
        return read_model(Record(model))
    except KeyError as error:
        raise InputError(f"{path} is a damaged model: {str(error)[:40]} is missing or unknown.") from None
    except (ValueError, TypeError, AttributeError, IndexError, OverflowError) as error:
        raise InputError(f"{path} is a damaged model: {str(error)[:200].rstrip('.')}.") from None


def _document(path: str) -> dict[str, Any]:
    try:
        with real_path(path).open("rb") as file:
            content = file.read(MOST_BYTES + 2)
    except (OSError, ValueError) as error:
        raise InputError(f"Cannot read {path}: {getattr(error, 'strerror', error)}.") from None
    if len(content) > MOST_BYTES + 1:
        raise InputError(f"{path} is larger than a model can be ({MOST_BYTES // 10**6} MB).")
    document = None
    if (
        FORMAT.encode() in content
        and _BYTES_A_CONTAINER * (content.count(b"[") + content.count(b"{")) < len(content) + 1000
    ):
        try:
            document = json.loads(content)
        except (ValueError, RecursionError):
            raise InputError(f"{path} is not an ebshrink model: it is not valid JSON.") from None
    if not isinstance(document, dict) or document.get("format") != FORMAT:
        raise InputError(f"{path} is not an ebshrink model; `ebshrink fit --save` writes one.")
    return document


def _plain(value: object) -> object:
    """An option that the user gave as a numpy scalar, or a label such as a date."""
    return value.item() if isinstance(value, np.generic) else str(value)
