"""Parquet and Stata files, whose columns have types of their own."""

import datetime
import os
import subprocess
import sys
from decimal import Decimal
from pathlib import Path

import duckdb
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import ebshrink
from ebshrink.cli.main import run
from ebshrink.errors import InputError
from ebshrink.io import parquet, streaming
from ebshrink.io.writing import write_table

pytestmark = pytest.mark.slow

ROWS = {"g": list("aabbcc"), "x": [1.0, 3, 4, 6, 8, 12]}


@pytest.fixture
def save(tmp_path):
    def save(columns, name="data.parquet"):
        (path := tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        table = pa.Table.from_pandas(columns) if isinstance(columns, pd.DataFrame) else pa.table(columns)
        with path.open("wb") as stream:
            pq.write_table(table, stream)
        return path

    return save


def test_names_that_differ_only_in_case(read, save):
    path = save({"g": ["a"], "Score": [1], "nested": [{"score": [5]}], "score": [2], "score_1": [3]})
    means = [read(path, group="g", value=name, sigma=1).groups.mean[0] for name in ("Score", "score", "score_1")]
    assert means == [1, 2, 3]


@pytest.mark.parametrize("ending", ["parquet", "csv", "xlsx"])
def test_long_ids_stay_apart_when_written(read, save, tmp_path, ending):
    ids = [10**22 + step for step in (1, 1, 2, 2, 3, 3)]
    path = save(ROWS | {"g": pa.array(map(Decimal, ids), pa.decimal128(23, 0))})
    write_table(ebshrink.fit(path, group="g", value="x", method="raw").table, output := tmp_path / f"out.{ending}")
    assert [*map(int, read(output, group="g", value="raw", sigma=1).labels["g"])] == ids[::2]


def test_augmenting_keeps_every_cell_and_its_type(save, tmp_path):
    others = {
        'the "sum"': pa.array(
            [Decimal("12345678901234567890.12"), *[Decimal("-0.05")] * 4, None], pa.decimal128(38, 2)
        ),
        "day": [*[datetime.date(2024, 2, 29)] * 5, None],
        "key": [2**62 + 1] * 5 + [None],
        "open": [True] * 5 + [None],
        "bytes": [b"\xff"] * 5 + [None],
    }
    path = save(ROWS | others)
    write_table(ebshrink.fit(path, group="g", value="x", method="raw").augment(path), tmp_path / "out.parquet")
    written = pq.read_table(tmp_path / "out.parquet")
    assert written.drop_columns("shrunk_estimate").equals(pq.read_table(path))
    assert written["shrunk_estimate"].to_pylist() == [2, 2, 5, 5, 10, 10]


def test_decimals_are_measurements(read, save):
    path = save(ROWS | {"x": pa.array([Decimal(x) / 4 for x in ROWS["x"]], pa.decimal128(9, 2))})
    assert read(path).groups.mean.tolist() == [0.5, 1.25, 2.5]


def test_an_integer_categorical_is_a_factor(read, assert_same, save, tmp_path):
    frame = pd.DataFrame(ROWS | {"zone": pd.Categorical([10, 10, 2, 2, 7, 7])})
    found = read(path := save(frame), group="g", value="x", covariate="zone")
    assert found.levels["zone"].tolist() == ["10", "2", "7"]
    assert_same(found, read(frame, group="g", value="x", covariate="zone"))
    write_table(ebshrink.fit(path, group="g", value="x", method="raw").augment(path), tmp_path / "out.parquet")
    assert pq.read_table(tmp_path / "out.parquet")["zone"].to_pylist() == [10, 10, 2, 2, 7, 7]


@pytest.mark.parametrize(
    ("schema", "label"), [(True, "2024-01-01 00:00:00+01:00"), (False, "2023-12-31 23:00:00+00:00")]
)
def test_instants_do_not_follow_the_machines_zone(tmp_path, schema, label):
    table = pa.table({"day": pd.date_range("2024-01-01", periods=2, tz="Europe/Berlin", unit="ns"), "x": [1, 2]})
    pq.write_table(table, path := tmp_path / "data.parquet", store_schema=schema)
    line = [sys.executable, "-m", "ebshrink", "fit", path, "--group=day", "--value=x", "--sigma=1", "--method=raw"]
    done = subprocess.run(line, env=os.environ | {"TZ": "Asia/Tokyo"}, capture_output=True, text=True, check=True)
    assert done.stdout.splitlines()[1].startswith(label)


def test_a_column_of_documents_is_read_only_when_it_is_needed(save, monkeypatch):
    monkeypatch.setattr(streaming, "_MEMORY_LIMIT", "24MB")
    monkeypatch.setattr(parquet, "_BULKY_CHUNK", 1_000_000)
    documents = [f"{row} " + "word " * 6_000 for row in range(1_200)]
    path = save({"body": documents, "g": np.arange(1_200) % 3, "x": np.arange(1_200.0)})
    found = ebshrink.fit(path, group="g", value="x", method="raw")
    assert found.table["raw"].tolist() == [598.5, 599.5, 600.5]
    assert found.augment(path)["body"].tolist() == documents
    assert ebshrink.fit(path, group="body", value="x", sigma=1, method="raw").table["body"].tolist() == documents


def test_a_folder_of_parts(read, save, tmp_path):
    save({"g": ["a", "b"], "x": [1, 4]}, "x=9/out/part-00000.snappy.parquet")
    save({"x": [2.5, 6], "g": ["a", "b"]}, "x=9/out/part-00001.snappy.parquet")
    for name in ("_SUCCESS", ".part-00000.snappy.parquet.crc"):
        (tmp_path / "x=9/out" / name).touch()
    assert read(tmp_path / "x=9/out").groups.mean.tolist() == [1.75, 5]


def test_partitions_are_columns(read, save, tmp_path):
    for store, year, x in (("a%2Fb", 2023, 1), ("a%2Fb", 2024, 3), ("__HIVE_DEFAULT_PARTITION__", 2024, 7)):
        save({"x": [x]}, f"run=1/out/store={store}/year={year}/part-0.parquet")
    found = read(tmp_path / "run=1/out", group="store", value="x")
    assert (found.labels["store"].fillna("").tolist(), found.groups.mean.tolist()) == (["a/b", ""], [2, 7])
    assert read(tmp_path / "run=1/out", group="year", value="x").labels["year"].tolist() == [2023, 2024]


@pytest.fixture(params=["a file", "parts", "partitions"])
def stored(request, tmp_path):
    """Saves a frame as one file, as a folder of parts or as partitions, below folders that look like partitions."""

    def stored(frame, with_pandas_notes=True):
        table = pa.Table.from_pandas(frame, preserve_index=False) if isinstance(frame, pd.DataFrame) else frame
        table = table if with_pandas_notes else table.replace_schema_metadata()
        (root := tmp_path / "g=z" / "x=2025" / "table").mkdir(parents=True)
        if request.param == "a file":
            pq.write_table(table, path := root / "data.parquet", row_group_size=2_500)
            return path
        for at, part in enumerate([table[: len(table) // 2], table[len(table) // 2 :]]):
            (folder := root / f"half={at}" if request.param == "partitions" else root).mkdir(exist_ok=True)
            pq.write_table(part, folder / f"part-{at}.parquet", row_group_size=2_500)
        return root

    return stored


SIZES = pytest.mark.parametrize("copies", [1, 1_000], ids=["small", "beyond the sample"])


@SIZES
@pytest.mark.parametrize("dtype", ["float64", "float32"])
def test_nan_is_a_missing_value_and_folders_above_are_not_columns(stored, copies, dtype):
    frame = pd.concat([pd.DataFrame(ROWS).astype({"x": dtype})] * copies, ignore_index=True)
    frame.loc[len(frame) - 1, "x"] = np.nan
    path = stored(pa.table({"g": frame["g"], "x": frame["x"].to_numpy()}))
    expected = ebshrink.fit(frame, group="g", value="x", method="raw")
    found = ebshrink.fit(path, group="g", value="x", method="raw")
    pd.testing.assert_frame_equal(found.table, expected.table, check_dtype=False)
    pd.testing.assert_frame_equal(found.augment(path)[["g", "x", "shrunk_estimate"]], expected.augment(frame))


def test_nan_in_a_users_own_relation(read, save):
    path = save({"g": ["a"] * 3, "x": np.array([1, np.nan, 3])})
    assert read(duckdb.read_parquet(str(path)), group="g", value="x").groups.mean.tolist() == [2]


TIMES = {
    "months": pd.period_range("2023-11", periods=3, freq="M"),
    "fiscal quarters": pd.period_range("1969Q3", periods=3, freq="Q-MAR"),
    "weeks": pd.period_range("2024-01-01", periods=3, freq="W"),
    "nanoseconds": pd.to_timedelta([-1, 1, 10**17 + 1]),
    "seconds": pd.to_timedelta([1, 2, 3], unit="h").as_unit("s"),
    "milliseconds": pd.to_timedelta([1, 2, 3], unit="h").as_unit("ms"),
    "a zone": pd.date_range("2024-01-01", periods=3, freq="MS", tz="Asia/Tokyo", unit="us"),
    "an offset": pd.date_range("2024-01-01", periods=3, tz="-03:30", unit="us"),
}


@SIZES
@pytest.mark.parametrize("kind", TIMES)
def test_periods_durations_and_zones_keep_their_types(stored, tmp_path, copies, kind):
    labels = pd.Series(TIMES[kind]).reindex([0, 0, 1, 1, 2, 2, -1, -1] * copies).reset_index(drop=True)
    frame = pd.DataFrame({"g": labels, "x": np.arange(len(labels)) % 8 * 1.5})
    frame["other"] = pd.date_range("2020-01-01", periods=len(frame), tz="America/Lima", unit="us")
    path, options = stored(frame, with_pandas_notes=False), {"group": "g", "value": "x", "method": "raw"}
    expected = ebshrink.fit(frame, **options)
    pd.testing.assert_frame_equal(ebshrink.fit(path, **options).table, expected.table)
    words = [f"--{name}={value}" for name, value in options.items()]
    output = tmp_path / "out.parquet"
    assert run(["fit", str(path), *words, "--augment", "-q", "-o", str(output)]) == 0
    written = pd.read_parquet(output).drop(columns="half", errors="ignore")
    assert list(map(type, written.dtypes)) == list(map(type, expected.augment(frame).dtypes))
    # As text, since older readers have a class of their own for an offset.
    pd.testing.assert_frame_equal(written.astype(str), expected.augment(frame).astype(str))
    pd.testing.assert_frame_equal(ebshrink.fit(output, **options).table, expected.table)


@pytest.mark.parametrize("kind", ["months", "fiscal quarters", "weeks", "a zone"])
def test_forecasts_continue_a_files_periods(stored, kind):
    frame = pd.DataFrame({"g": np.arange(24) // 3, "t": TIMES[kind][:2].take([0, 1, 1] * 8)})
    frame["x"] = np.random.default_rng(0).normal(frame["g"])
    table = ebshrink.fit(stored(frame), group="g", time="t", value="x", sigma=1, ahead=1).table
    assert table["t"][:3].tolist() == TIMES[kind].tolist()


@pytest.mark.parametrize("kind", ["months", "seconds"])
def test_a_period_or_a_duration_is_no_measurement(read, save, kind):
    with pytest.raises(InputError, match="'x'"):
        read(save(pd.DataFrame({"g": "a", "x": TIMES[kind]})), group="g", value="x")


def test_other_columns_survive_beside_a_duration_for_every_reader(tmp_path):
    columns = {
        "wait": [datetime.timedelta(days=2), None],
        "at": pl.Series([datetime.datetime(2024, 1, 1), None]).dt.replace_time_zone("Asia/Tokyo"),
        "naive": [datetime.datetime(2024, 1, 1), None],
        "day": [datetime.date(2024, 2, 29), None],
        "clock": [datetime.time(3), None],
        "small": pl.Series([1, None], dtype=pl.UInt8),
        "single": pl.Series([0.5, None], dtype=pl.Float32),
        "price": [Decimal("1.25"), None],
        "né": ["é", None],
        "open": [True, None],
        "bytes": [b"\xff", None],
        "list": [[1, 2], None],
        "record": [{"a": 1, "b": "x"}, None],
        "none": pl.Series([None, None], dtype=pl.String),
        "x": [1.0, 2.0],
    }
    pl.DataFrame(columns).write_parquet(path := tmp_path / "in.parquet")
    result = ebshrink.fit(path, group="né", value="x", sigma=1, method="raw")
    write_table(result.augment(path), output := tmp_path / "out.parquet")
    expected = pl.read_parquet(path).to_dicts()
    assert pl.read_parquet(output).drop("shrunk_estimate").to_dicts() == expected
    assert pq.read_table(output).drop_columns("shrunk_estimate").to_pylist() == expected
    assert pl.read_parquet(output).schema["at"].time_zone == "Asia/Tokyo"


def test_parts_that_count_time_differently_are_refused(read, save, tmp_path):
    for kind in ("seconds", "milliseconds"):
        save(pd.DataFrame({"g": TIMES[kind], "x": 1}), f"{kind}.parquet")
    with pytest.raises(InputError, match=r"'g' is timedelta64\[ms\] in some"):
        read(tmp_path, group="g", value="x")


@pytest.mark.parametrize(
    "keys",
    [
        ["2024-01-05", "2024-1-5", None],
        ["007", "7", "1e3"],
        ["a b", "a/b=c", "50%25 é+'", None],
        ["2024-01-05 10:00:00", "true"],
    ],
)
def test_partition_keys_are_the_text_that_was_written(tmp_path, keys):
    frame = pd.DataFrame({"x": np.arange(len(keys)) + 0.5, "file_index": 7, "the key": keys})
    pq.write_to_dataset(pa.Table.from_pandas(frame), root := tmp_path / "the key=above", partition_cols=["the key"])
    result = ebshrink.fit(root, group="the key", value="x", sigma=1, method="raw")
    assert (
        result.table.sort_values("raw")["the key"].fillna("null").tolist() == frame["the key"].fillna("null").tolist()
    )
    rows = result.augment(root).sort_values("x", ignore_index=True)
    pd.testing.assert_frame_equal(rows, frame.assign(shrunk_estimate=frame["x"]))


def test_a_key_that_the_files_also_hold_keeps_its_type(read, tmp_path):
    days = [datetime.date(2024, 1, day) for day in (1, 2)]
    pl.DataFrame({"day": days, "x": [1, 2]}).write_parquet(tmp_path / "out", partition_by="day")
    assert read(tmp_path / "out", group="day", value="x", sigma=1).labels["day"].tolist() == days


def test_parts_that_are_split_differently_are_refused(read, save, tmp_path):
    save(ROWS, "year=2024/part.parquet")
    save(ROWS, "part.parquet")
    with pytest.raises(InputError, match="only some are split by 'year'"):
        read(tmp_path)


@pytest.mark.parametrize(
    ("name", "complaint"),
    [("_delta_log/0.parquet", "Delta"), ("other.parquet", "only some have a column 'y'"), ("a.csv", r"holds .*a\.csv")],
)
def test_a_folder_that_is_not_one_table(read, save, tmp_path, name, complaint):
    save(ROWS)
    other = save({"y": [1]}, name)
    if other.suffix == ".csv":
        other.write_text("y\n1\n")
    with pytest.raises(InputError, match=complaint):
        read(tmp_path)


def test_parquet_has_no_header_row(read, save):
    with pytest.raises(InputError, match="--header-row is for text and workbooks"):
        read(save(ROWS), header_row=2)


def test_a_stata_file(read, assert_same):
    path = Path(__file__).parents[1] / "cases" / "exports" / "stata_file.dta"
    assert_same(read(path), read(pd.read_stata(path)))


@pytest.mark.parametrize("version", [114, 118])
@pytest.mark.parametrize("unused", [{}, {"answer": {1: "Same", 2: "Same"}}])
def test_stata_gives_labels_to_groups_and_codes_to_measurements(read, tmp_path, version, unused):
    frame = pd.DataFrame({"ward": [1, 1, 2, 2], "died": [0, 1, 1, 1], "age": [40, 40, 99, 99], "answer": [1, 2, 1, 2]})
    labels = {"ward": {1: "North", 2: "South"}, "died": {0: "Alive", 1: "Dead"}, "age": {99: "99 or more"}}
    frame.to_stata(tmp_path / "data", write_index=False, value_labels=labels | unused, version=version)
    found = read(tmp_path / "data", group="ward", value="died", covariate="age")
    assert found.labels["ward"].tolist() == ["North", "South"]
    assert (found.groups.count.tolist(), found.numbers["age"].tolist()) == ([1, 2], [40, 99])


@pytest.mark.parametrize(
    ("labels", "periods"),
    [
        (["Wave 1", "Wave 2", "Wave 4"], [1, 2, 4, 5]),
        (["Baseline", "6 months", "18 months"], [1, 2, 4, 5]),
        (["2010", "2012", "2020"], ["2010", "2012", "2020", "2022"]),
    ],
)
def test_a_stata_wave_gives_its_codes_unless_its_labels_are_periods(tmp_path, labels, periods):
    frame = pd.DataFrame({"ward": np.arange(48) // 6, "wave": [1, 2, 4] * 16})
    frame["score"] = np.random.default_rng(0).normal(frame["ward"])
    named = dict(zip([1, 2, 4], labels, strict=True))
    frame.to_stata(path := tmp_path / "panel.dta", write_index=False, value_labels={"wave": named})
    options = {"group": "ward", "time": "wave", "value": "score", "ahead": 1}
    found = ebshrink.fit(path, **options)
    assert found.table["wave"][:4].tolist() == periods
    frame["wave"] = periods[:3] * 16
    expected = ebshrink.fit(frame, **options).augment(frame)["shrunk_estimate"]
    np.testing.assert_allclose(found.augment(path)["shrunk_estimate"], expected, rtol=1e-9)


@pytest.mark.parametrize("version", [114, 118])
def test_a_stata_file_that_was_cut_short(read, tmp_path, version):
    pd.DataFrame(ROWS).to_stata(path := tmp_path / "data", version=version)
    content = path.read_bytes()
    for size in (12, 100, len(content) // 2):
        path.write_bytes(content[:size])
        with pytest.raises(InputError, match="not a readable Stata file"):
            read(path)
