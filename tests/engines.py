"""Fixtures that give a table as each kind of file and frame, and read it."""

import dataclasses

import duckdb
import numpy as np
import pandas as pd
import polars as pl
import pytest

from ebshrink.io import sources
from ebshrink.io.file_format import FileFormat
from ebshrink.pipeline.table import in_words
from ebshrink.reduce.reading import reduce_table
from ebshrink.reduce.roles import LISTS, Roles
from ebshrink.tables.labels import as_text


def _read(data, *, kind=None, categorical=(), **options):
    file_format = {name: options.pop(name) for name in FileFormat.__dataclass_fields__ if name in options}
    roles = {name: (given,) if name in LISTS and isinstance(given, str) else given for name, given in options.items()}
    return reduce_table(data, Roles(**roles), FileFormat(**file_format), kind=kind, categorical=categorical)


def group_notes(reduced):
    return pd.Series(in_words(reduced.remarks, len(reduced.labels)))


def _assert_same(found, expected, rtol=1e-9):
    assert (found.kind, found.rows) == (expected.kind, expected.rows)
    assert found.labels.apply(as_text).to_dict("list") == expected.labels.apply(as_text).to_dict("list")
    for name, wanted in dataclasses.asdict(expected.groups).items():
        if isinstance(wanted, np.ndarray):
            np.testing.assert_allclose(getattr(found.groups, name), wanted, rtol=rtol, err_msg=name)
        else:
            assert getattr(found.groups, name) == wanted
    pd.testing.assert_frame_equal(pd.DataFrame(found.numbers), pd.DataFrame(expected.numbers), rtol=rtol, atol=0)
    assert pd.DataFrame(found.levels).to_dict("list") == pd.DataFrame(expected.levels).to_dict("list")
    assert group_notes(found).tolist() == group_notes(expected).tolist()


@pytest.fixture(scope="session")
def read():
    """`reduce_table` with keyword options."""
    return _read


@pytest.fixture(scope="session")
def assert_same():
    return _assert_same


@pytest.fixture
def stream_text(monkeypatch):
    """Treat every text file as too big for memory."""
    monkeypatch.setattr(sources, "SMALL_FILE", 0)


@pytest.fixture(params=["in memory", "streamed"])
def text_file(request, tmp_path):
    """Saves text or bytes as a file, which is then read in each of the two ways."""
    if request.param == "streamed":
        request.getfixturevalue("stream_text")

    def save(content, name="data.csv"):
        path = tmp_path / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return path

    return save


@pytest.fixture(params=["pandas", "csv", "streamed", "xlsx", "parquet", "polars", "duckdb"])
def source(request, tmp_path):
    """Turns columns into each kind of input."""
    if request.param == "streamed":
        request.getfixturevalue("stream_text")
    path = tmp_path / "data"

    def convert(columns):
        frame = pd.DataFrame(columns)
        match request.param:
            case "csv" | "streamed":
                frame.to_csv(path, index=False)
            case "xlsx":
                with path.open("wb") as stream:
                    frame.to_excel(stream, index=False, engine="xlsxwriter")
            case "parquet":
                frame.to_parquet(path, index=False)
            case "polars":
                return pl.from_pandas(frame).lazy()
            case "duckdb":
                return duckdb.from_df(frame)
            case _:
                return frame
        return path

    return convert
