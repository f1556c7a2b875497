"""What names a group, and what describes it."""

from datetime import timedelta

import duckdb
import pandas as pd
import polars as pl
import pytest
from numpy import nan
from numpy.testing import assert_array_equal

from ebshrink.errors import InputError
from ebshrink.tables.labels import as_text
from tests.engines import group_notes


def test_a_group_is_named_by_its_whole_path_and_period(read, source):
    columns = {"year": [1, 2, 1, 1, 1], "g": list("aaaaa"), "school": ["p", "p", "q", None, "p"], "x": [1, 2, 3, 4, 7]}
    found = read(source(columns), group="g", within="school", time="year", value="x")
    labels = [("school", ["p", "p", "q", ""]), ("g", list("aaaa")), ("year", list("1211"))]
    assert list(found.labels.apply(as_text).to_dict("list").items()) == labels
    assert_array_equal(
        [found.groups.mean, found.groups.lowest, found.groups.highest], [[4, 2, 3, 4], [1, 2, 3, 4], [7, 2, 3, 4]]
    )


def test_a_group_may_lack_a_covariate_or_state_it_in_only_some_rows(read, source):
    columns = {"g": list("aabbcc"), "x": [1, 2, 3, 4, 5, 7], "u": [nan, 3, nan, nan, 5, 5]}
    found = read(
        source(columns | {"f": [None, "p", "q", None, None, None]}), group="g", value="x", covariate=("u", "f")
    )
    assert_array_equal(found.numbers["u"], [3, nan, 5])
    assert (found.levels["f"].tolist(), group_notes(found).tolist()) == (["p", "q", ""], ["", "no u", "no f"])


def test_a_factor_may_have_any_number_of_levels(read):
    assert (
        read(pd.DataFrame({"x": 1.0, "f": range(5000)}), value="x", sigma=1, factor="f").levels["f"].nunique() == 5000
    )


@pytest.mark.parametrize(
    ("columns", "expected"),
    [
        ({"gene": ["p", "q"]}, {"gene": ["p", "q"]}),
        ({"gene": [7, 9]}, {"gene": ["7", "9"]}),
        ({"gene": ["p", "p"]}, {"gene": ["p", "p"], "row": ["1", "2"]}),
        ({"mass": [0.5, 0.7]}, {"row": ["1", "2"]}),
    ],
)
def test_a_row_that_is_its_own_group_keeps_its_label(read, source, columns, expected):
    found = read(source(columns | {"z": [1.5, 2]}), value="z", sigma=1)
    assert found.labels.apply(as_text).to_dict("list") == expected


@pytest.mark.parametrize("engine", [lambda frame: frame, pl.from_pandas, duckdb.from_df])
def test_bytes_labels_become_text(read, engine):
    frame = pd.DataFrame({"g": [b"caf\xc3\xa9", b"\xff", b"\xff", None], "x": [1e9, 2, 4, 5]})
    found = read(engine(frame), group="g", value="x")
    assert dict(zip(as_text(found.labels["g"]), found.groups.mean, strict=True)) == {"café": 1e9, "\\xff": 3, "": 5}


def test_durations_are_labels_but_not_numbers(read):
    frame = pl.DataFrame({"g": [timedelta(1), timedelta(2), timedelta(2)], "x": [1e9, 2, 4]})
    assert_array_equal(read(frame, group="g", value="x").groups.mean, [1e9, 3])
    with pytest.raises(InputError, match=r"'g' is .*not a number"):
        read(frame, group="x", value="g")
