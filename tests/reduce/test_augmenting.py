import datetime
import io
import sys

import duckdb
import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy import nan
from numpy.testing import assert_array_equal

import ebshrink
from ebshrink.errors import InputError
from ebshrink.io.file_format import FileFormat
from ebshrink.io.sources import rereadable
from ebshrink.reduce.augmenting import augment


def augmented(data, reduced):
    return augment(data, reduced, np.arange(len(reduced.labels)) + 10.0, FileFormat())


def test_each_row_gets_its_groups_estimate(read, source):
    data = source({"g": ["b", None, "a", "b", None], "x": [1, 2, 3, 4, 5]})
    found = augmented(data, read(data))
    assert list(found) == ["g", "x", "shrunk_estimate"]
    assert_array_equal(found["shrunk_estimate"], [11, 12, 10, 11, 12])


@pytest.mark.parametrize("group", [(), ("g",)])
def test_a_total_gets_none(read, source, group):
    data = source({"g": ["a", "b", "Total", "c"], "y": [1, 2, 7, 4], "n": [10, 10, 30, 10]})
    found = augmented(data, read(data, group=group, successes="y", trials="n"))
    assert_array_equal(found["shrunk_estimate"], [10, 11, nan, 12])


def test_a_frame_keeps_its_index_and_matches_labels_fitted_from_any_source(read, source):
    reduced = read(source({"g": [1, 2, 1, 2, 3], "x": [1, 2, 3, 4, 5]}), group="g", value="x")
    frame = pd.DataFrame({"g": [2.0, 9.0, 1.0, nan]}, index=list("zzyx"))
    pd.testing.assert_frame_equal(augmented(frame, reduced), frame.assign(shrunk_estimate=[11, nan, 10, nan]))
    assert list(frame) == ["g"]


def test_a_files_measurements_come_back_as_numbers_and_its_text_as_typed(read, text_file):
    path = text_file("Title\nstore;sales;code;\n a;1,50;007;\na;2;NA;\n\nb;3;'=1;\nb;4;;\n")
    found = augmented(path, read(path, group="store"))
    expected = {"store": [" a", "a", "b", "b"], "sales": [1.5, 2, 3, 4], "code": ["007", "NA", "=1", ""]}
    assert found.to_dict("list") == expected | {"shrunk_estimate": [10, 10, 11, 11]}


def test_other_columns_become_numbers_only_where_nothing_is_lost(read, text_file):
    columns = {"g": ["1", "1"], "x": ["1", "2"], "count": ["3", ""], "share": ["0.200", "0.25"]}
    kept = {"zip": ["02139", "10001"], "release": ["1.1", "1.10"], "price": ["$5", "$6"], "key": ["1" * 17, "2"]}
    path = text_file(pd.DataFrame(columns | kept).to_csv(index=False))
    found = augmented(path, read(path, group="g", value="x"))
    assert found[["g", *kept]].to_dict("list") == {"g": ["1", "1"]} | kept
    assert found[["x", "count", "share"]].dtypes.astype(str).tolist() == ["int64", "Int64", "float64"]


def test_markers_and_repeated_names(read, text_file):
    path = text_file("g,hits,at_bats,code,code\na,1,10,-99,x\nb,-99,20,3,y\nc,*,30,4,z\n")
    found = augment(path, read(path, group="g", missing=["-99"]), np.zeros(3), FileFormat(missing=("-99",)))
    assert list(found) == ["g", "hits", "at_bats", "code", "code", "shrunk_estimate"]
    assert found["hits"].isna().tolist() == [False, True, True]
    assert found["code"].to_numpy().tolist() == [[-99, "x"], [3, "y"], [4, "z"]]


def test_a_group_is_found_by_all_of_its_labels(read, source):
    days = [datetime.date(2024, 1, day) for day in (2, 1, 1, 1, 2)]
    columns = {"zone": list("nnnsn"), "school": [1, 1, 2, 1, 1], "class": ["A"] * 5, "day": days, "x": range(5)}
    reduced = read(source(columns), by="zone", within="school", group="class", time="day", value="x")
    for data in (source(columns), pd.DataFrame(columns | {"day": pd.to_datetime(days)})):
        assert_array_equal(augmented(data, reduced)["shrunk_estimate"], [11, 10, 12, 13, 11])


@pytest.mark.parametrize("group", [(), ("test",)])
def test_an_arm_gets_its_effect_and_the_control_none(read, source, group):
    data = source({"test": ["t"] * 3, "arm": list("BAC"), "y": [1, 2, 3], "n": [10] * 3})
    reduced = read(data, group=group, arm="arm", control="A", successes="y", trials="n")
    assert_array_equal(augmented(data, reduced)["shrunk_estimate"], [10, nan, 11])


@pytest.mark.parametrize("engine", ["polars", "duckdb"])
def test_a_query_whose_rows_come_in_another_order_each_time(engine):
    frame = pd.DataFrame({"x": np.random.default_rng(0).normal(size=300), "se": 1.0})
    if engine == "polars":
        query = pl.from_pandas(frame).lazy().map_batches(lambda rows: rows.sample(fraction=1, shuffle=True))
    else:
        query = duckdb.from_df(frame).order("random()")
    found = ebshrink.fit(query, value="x", se="se", method="linear", zeta=0.5, target="zero").augment(query)
    assert sorted(found["x"]) == sorted(frame["x"])
    np.testing.assert_allclose(found["shrunk_estimate"], found["x"] / 2)


def test_standard_input_can_be_read_twice_and_leaves_no_file(read, monkeypatch):
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(b"g,x\nb,1\na,2\n")))
    with rereadable("-") as data:
        assert augmented(data, read(data))["shrunk_estimate"].tolist() == [11, 10]
    assert not data.exists()


def test_refusals(read):
    frame = pd.DataFrame({"x": [1.0, 2.0], "y": [3.0, 4.0]})
    by_row = read(frame, value="x", se="y")
    with pytest.raises(InputError, match="already have"):
        augmented(frame.assign(shrunk_estimate=0), by_row)
    with pytest.raises(InputError, match="Wide"):
        augmented(frame, read(frame, wide=True))
