import numpy as np
import pandas as pd
import pytest
from numpy import nan

from ebshrink.notes import Note

pytestmark = pytest.mark.slow

COUNTS = {"successes": "x", "trials": "y"}


@pytest.mark.parametrize("label", ["Total", "TOTAL:", "Grand Total", "Summe", "Team Totals", "Total (3 players)", None])
def test_a_total_is_left_out(read, source, label):
    found = read(source({"g": ["a", "b", "c", label], "x": [1, 2, 4, 7], "y": [10, 20, 30, 60]}), group="g", **COUNTS)
    assert (found.labels["g"].tolist(), found.rows) == (["a", "b", "c"], 4)
    assert found.notes == (Note("totals_left_out", rows=1, unit="row", labels=[label] if label else []),)


@pytest.mark.parametrize(
    ("roles", "x", "y"),
    [
        ({"value": "x"}, [1.25, 2.5, 4, 7.75], [0] * 4),
        ({"value": "x"}, [1, 0, 1, 2], [0] * 4),
        ({"value": "x", "se": "y"}, [1, 2, 4, 7], [1, 1, 1, 0]),
        ({"value": "x", "trials": "y"}, [0.5, 0.6, 0.7, nan], [10, 20, 30, 60]),
        ({"value": "x", "sigma": 1, "n": "y"}, [5, 6, 7, 6.33], [10, 20, 30, 60]),
        ({"events": "x", "exposure": "y"}, [1, 2, 4, 7], [10.3, 20.3, 30.3, 60.95]),
    ],
)
def test_every_kind_reads_as_it_would_without_its_total(read, source, roles, x, y):
    columns = {"g": ["a", "b", "c", "Total"], "x": x, "y": y}
    expected = read(source({name: cells[:3] for name, cells in columns.items()}), group="g", **roles)
    found = read(source(columns), group="g", **roles)
    assert (found.kind, repr(found.groups)) == (expected.kind, repr(expected.groups))


def test_a_total_is_found_without_a_group_column_and_keeps_its_row_number(read, source):
    found = read(source({"g": ["a", "Total", "b", "c"], "x": [1, 7, 2, 4], "y": [10, 60, 20, 30]}), **COUNTS)
    assert found.row_numbers.tolist() == [1, 3, 4]


def test_subtotals_are_left_out(read, source):
    columns = {"s": [*"pppqqq", "Total"], "g": ["a", "b", "Total"] * 2 + [None], "x": [1, 2, 3, 4, 5, 9, 12]}
    found = read(source(columns | {"y": [10, 10, 20, 10, 10, 20, 40]}), by="s", group="g", **COUNTS)
    assert found.groups.count.tolist() == [1, 2, 4, 5]


def test_a_group_that_is_merely_called_total_stays(read, source):
    found = read(source({"g": ["BP", "Shell", "Total"], "x": [1, 2, 3], "y": [10, 20, 25]}), group="g", **COUNTS)
    assert found.labels["g"].tolist() == ["BP", "Shell", "Total"]
    assert found.notes == (Note("totals_kept", rows=1, unit="row", labels=["Total"]),)


def test_a_name_that_mentions_a_total_stays_without_remark(read, source):
    found = read(source({"g": ["BP", "Eni", "Total SE"], "x": [1, 2, 3], "y": [10, 20, 25]}), group="g", **COUNTS)
    assert (len(found.labels), found.notes) == (3, ())


def test_a_total_that_counts_a_row_with_a_missing_cell_is_left_out(read, source):
    found = read(source({"g": [*"abc", "Total"], "x": [1, 2, nan, 3], "y": [10, 20, 30, 60]}), group="g", **COUNTS)
    assert found.labels["g"].tolist() == [*"abc"]


def test_a_spreadsheets_subtotals_of_rows_are_left_out(read, source):
    labels = ["a", "a", "a Total", "b", "b", "b", "b Total", "Grand Total"]
    found = read(source({"g": labels, "x": [1.5, 2, 3.5, 4, 5, 7, 16, 19.5]}), group="g", value="x")
    assert (found.labels["g"].tolist(), found.rows) == (["a", "b"], 8)


@pytest.mark.parametrize(
    "labels", [("X Total", "Y Total", "Grand Total"), (None, None, None), ("Subtotal", "Subtotal", "Total")]
)
def test_a_pivot_tables_subtotals_are_left_out(read, source, labels):
    columns = {"team": [*"XXXX", "X Total", *"YYYY", "Y Total", "Grand Total"]}
    columns |= {"g": [*"abcd", labels[0], *"efgh", *labels[1:]], "x": [1, 2, 3, 4, 10, 5, 6, 7, 8, 26, 36]}
    found = read(source(columns | {"y": [10] * 4 + [40] + [20] * 4 + [80, 120]}), group="g", **COUNTS)
    assert found.labels["g"].tolist() == [*"abcdefgh"]


@pytest.mark.parametrize("last", [["Total", 6, 16], ["Mean", 2, 5.333]])
def test_a_wide_tables_margins_are_left_out(read, source, last):
    columns = {"run": ["x", "y", "z", last[0]], "a": [1, 2, 3, last[1]], "b": [4, 5, 7, last[2]]}
    found = read(source(columns | {"Total": [5, 7, 10, last[1] + last[2]]}), wide=True)
    assert (found.labels["group"].tolist(), found.groups.size.tolist(), found.rows) == (["a", "b"], [3, 3], 4)


@pytest.mark.parametrize("word", ["TOT", "2TM", "Total"])
def test_a_traded_players_total_is_found_among_other_seasons(read, source, word):
    columns = {"g": list("aaaabb"), "season": [1, 2, 2, 2, 1, 2], "team": ["P", word, "P", "Q", "R", "R"]}
    found = read(source(columns | {"x": [9, 3, 1, 2, 4, 5], "y": [50, 30, 10, 20, 40, 40]}), group="g", **COUNTS)
    assert found.groups.size.tolist() == [80, 80]


def test_a_team_called_tot_is_kept_and_counts_toward_the_real_total(read, source):
    columns = {"g": [*"abc", "Total"], "team": ["TOT", "ARS", "LIV", None], "x": [1, 2, 4, 7], "y": [10, 20, 30, 60]}
    assert read(source(columns), group="g", **COUNTS).labels["g"].tolist() == [*"abc"]


def test_any_number_of_totals_are_found(read):
    players = 12_000
    frame = pd.DataFrame({"g": np.arange(players).repeat(3), "sex": ["All", "F", "M"] * players})
    found = read(frame.assign(x=[3, 1, 2] * players, y=[30, 10, 20] * players), group="g", **COUNTS)
    assert set(found.groups.size) == {30}


@pytest.mark.parametrize("label", ["Total: Search", "Grand total", "League Average"])
def test_a_declared_total_need_not_add_up(read, source, label):
    data = source({"g": ["a", "b", label], "x": [1, 2, 9], "y": [10, 20, 90]})
    assert read(data, group="g", **COUNTS).labels["g"].tolist() == read(data, **COUNTS).labels["g"].tolist() == [*"ab"]


def test_every_margin_of_a_cube_is_left_out_whatever_a_filter_says(read, source):
    cells = pd.DataFrame({"g": "a", "sex": list("FFMM"), "age": ["young", "old"] * 2, "x": [1, 2, 4, 8], "y": 10})
    margins = [cells.groupby(["g", *kept], as_index=False)[["x", "y"]].sum() for kept in ([], ["sex"], ["age"])]
    cube = pd.concat([*margins, cells], ignore_index=True).fillna("Total").assign(race="All")
    found = read(source(cube), group="g", **COUNTS)
    assert (found.groups.count.tolist(), found.notes[0].values["rows"]) == ([15], 5)
