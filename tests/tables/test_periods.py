"""Periods as people write them."""

import datetime

import pandas as pd
import pytest
from numpy.testing import assert_allclose

import ebshrink
from ebshrink.reduce.periods import next_periods, read_periods
from tests.effects.tables import PANEL, panel


@pytest.mark.parametrize(
    "labels",
    [
        [2019, 2020, 2022, 2023],
        [2000.0, 2004.0, 2012.0, 2016.0],
        ["8", "9", "11", "12"],
        [202310, 202311, 202401, 202402],
        [202451, 202452, 202502, 202503],
        [202052, 202053, 202102, 202103],
        [20233, 20234, 20242, 20243],
        [200809, 200910, 201112, 201213],
        ["2019-2020", "2020-2021", "2022-2023", "2023-2024"],
        ["FY2019", "FY2020", "FY2022", "FY2023"],
        [f"2024-0{month}-01 00:00:00.000" for month in (1, 2, 4, 5)],
        [f"2024-01-0{day}T00:00:00.000Z" for day in (1, 2, 4, 5)],
        [20231030, 20231031, 20231102, 20231103],
        ["2023-10-31", "2023-11-30", "2024-01-31", "2024-02-29"],
        ["2023-12-18", "2023-12-25", "2024-01-08", "2024-01-15"],
        ["2023-11", "2023-12", "2024-02", "2024-03"],
        ["Nov 2023", "Dec 2023", "Feb 2024", "Mar 2024"],
        ["2023Q3", "2023Q4", "2024Q2", "2024Q3"],
        ["2020-W52", "2020-W53", "2021-W02", "2021-W03"],
        ["2008-09", "2009-10", "2011-12", "2012-13"],
        ["15/11/2023", "15/12/2023", "15/02/2024", "15/03/2024"],
        ["11/15/2023", "12/15/2023", "02/15/2024", "03/15/2024"],
        ["2024-01-01 22:00", "2024-01-01 23:00", "2024-01-02 01:00", "2024-01-02 02:00"],
        [datetime.date(year, 7, 1) for year in (2019, 2020, 2022, 2023)],
        pd.to_datetime(["2024-01-01", "2024-02-01", "2024-04-01", "2024-05-01"]),
        pd.to_datetime(["2024-03-29", "2024-03-30", "2024-04-01", "2024-04-02"]).tz_localize("Europe/Paris"),
        pd.PeriodIndex(["2023Q3", "2023Q4", "2024Q2", "2024Q3"], freq="Q"),
    ],
)
def test_a_gap_is_seen_and_the_next_period_is_written_like_the_others(labels):
    labels = pd.Series(labels, name="when")
    places = read_periods(labels)[1]
    assert_allclose(places - places[0], [0, 1, 3, 4])
    following = next_periods(labels[:3][::-1], 1)
    assert following.dtype == labels.dtype
    assert following[0] == labels[3]


@pytest.mark.parametrize(
    ("labels", "words"),
    [
        (["01/02/2024", "01/03/2024"], "day or the month first"),
        (["spring", "summer"], "'spring'"),
        ([1.5, 2.5], "whole numbers"),
        (["2024-01-05", "Jan 2024"], "one way"),
        (["2024-01-05", None], "empty"),
        ([202252, 202253, 202301], "202253 is no ISO week"),
        (["2019-2020", "2020-2022"], "'2020-2022'"),
        (["1", "01"], "same period"),
    ],
)
def test_unclear_periods_are_refused(labels, words):
    with pytest.raises(ebshrink.InputError, match=words):
        read_periods(pd.Series(labels, name="when"))


def test_new_weeks_are_not_taken_for_months():
    calendar, places = read_periods(pd.Series([202451, 202452]))
    assert_allclose(read_periods(pd.Series([202501, 202502]), calendar)[1] - places[-1], [1, 2])


def test_dates_as_text_in_a_file_give_what_numbers_do(tmp_path):
    frame = panel(units=20)
    months = dict(enumerate(["Oct 2023", "Nov 2023", "Dec 2023", "Jan 2024", "Feb 2024", "Mar 2024"], start=2000))
    frame.assign(period=frame["period"].map(months)).to_csv(tmp_path / "months.csv", index=False)
    table = ebshrink.fit(tmp_path / "months.csv", **PANEL, ahead=1).table
    assert list(table["period"][:7]) == [*months.values(), "Apr 2024"]
    assert_allclose(table["estimate"], ebshrink.fit(frame, **PANEL, ahead=1).table["estimate"], atol=1e-8)
