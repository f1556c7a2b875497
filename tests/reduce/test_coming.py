"""The covariates of the periods to come."""

import numpy as np
import pandas as pd
import pytest

import ebshrink
from ebshrink.api import prepare
from ebshrink.pipeline.forecast import with_periods

ROLES = {"group": "store", "time": "when", "value": "y", "se": "se"}


def panel(periods, stores=20, seed=0):
    random, store = np.random.default_rng(seed), np.repeat(np.arange(stores), len(periods))
    data = pd.DataFrame({"store": store, "when": np.tile(periods, stores), "se": random.uniform(0.2, 0.4, len(store))})
    truth = random.normal(size=stores)[store] + random.normal(0, 0.1, len(store))
    return data.assign(step=data.groupby("store").cumcount(), truth=truth, noise=random.normal(0, data["se"]), y=truth)


def months(count):
    return pd.date_range("2021-01-01", periods=count, freq="MS")


def lengthened(data, **options):
    job = prepare(data, ROLES | options)
    return with_periods(job.reduced, job.settings)


def continued(data, past, role):
    """The column x as it is continued from the first periods."""
    longer = lengthened(data[data["step"] < past], ahead=int(data["step"].max()) + 1 - past, **{role: "x"})
    return pd.Series((longer.numbers | longer.levels)["x"])


@pytest.mark.parametrize(
    ("periods", "past", "role", "column"),
    [
        (months(24), 12, "factor", lambda d: d["when"].dt.month),
        (months(24), 12, "covariate", lambda d: d["when"].dt.month),
        (months(20), 8, "covariate", lambda d: d["when"].dt.quarter),
        (months(24), 12, "covariate", lambda d: "mois " + (d["when"].dt.month * 7 % 13).astype(str)),
        (months(40), 26, "covariate", lambda d: np.sin(np.pi * d["step"] / 6)),
        (months(40), 26, "covariate", lambda d: 1.0 * (d["when"].dt.month == 6 + 6 * (d["store"] % 2))),
        (months(40), 18, "covariate", lambda d: d["when"].dt.year),
        (months(40), 26, "covariate", lambda d: 20 + d["store"] + (d["step"] + d["store"]) // 12),
        (pd.date_range("2024-01-03", periods=30), 10, "covariate", lambda d: d["when"].dt.day_name()),
        (pd.date_range("2024-01-03", periods=30), 16, "covariate", lambda d: 1.0 * (d["when"].dt.day_of_week > 4)),
        (np.arange(1, 41), 26, "factor", lambda d: d["step"] % 12 + 1),
        (np.arange(2001, 2009), 5, "covariate", lambda d: 20 + d["store"] + d["step"]),
        (np.arange(1, 21), 10, "covariate", lambda d: d["when"] * 1),
        (np.arange(2001, 2009), 5, "covariate", lambda d: d["store"] ** 2),
    ],
)
def test_what_time_or_the_calendar_fixes_is_continued(periods, past, role, column):
    data = panel(periods).assign(x=column)
    found = continued(data, past, role)
    if found.dtype.kind == "f":
        np.testing.assert_allclose(found, data["x"], atol=1e-9)
    else:
        assert found.tolist() == data["x"].astype(str).tolist()


def test_one_event_is_not_taken_for_a_season_nor_a_launch_for_a_trend():
    data = panel(months(30))
    assert continued(data.assign(x=1.0 * (data["step"] == 8)), 18, "covariate")[data["step"] >= 18].max() < 0.3
    assert continued(data.assign(x=1.0 * (data["step"] > 8)), 18, "covariate").max() <= 1


@pytest.mark.slow
@pytest.mark.parametrize("method", ["auto", "eb"])
def test_each_month_gets_its_own_effect(method):
    data = panel(months(36)).assign(month=lambda d: d["when"].dt.month_name())
    data["truth"] += 2 * np.sin(np.pi * data["step"] / 6) + 3 * (data["month"] == "December")
    data["y"] = data["truth"] + data["noise"]
    table = ebshrink.fit(data.query("step < 24"), **ROLES, factor="month", ahead=12, method=method).table
    ahead = data["step"] >= 24
    assert np.sqrt(((table["estimate"] - data["truth"])[ahead] ** 2).mean()) < 0.25
    assert data["truth"].between(table["lower"], table["upper"])[ahead].mean() > 0.88


@pytest.mark.slow
@pytest.mark.parametrize("method", ["auto", "eb"])
def test_a_price_is_supplied_or_else_unknown_about_the_stores_own_level(method):
    data, random = panel(np.arange(10), stores=150), np.random.default_rng(1)
    data["price"] = 5 * random.normal(size=150)[data["store"]] + random.normal(size=len(data))
    data["truth"] -= data["price"]
    data["y"] = (data["truth"] + data["noise"]).where(past := data["step"] < 8)
    options = ROLES | {"covariate": "price", "ahead": 2, "method": method}
    for given, error, notes in ((data, 0.25, []), (data[past], 1.25, ["coming_covariates"])):
        fit = ebshrink.fit(given, **options)
        table = fit.table
        assert (table["note"] == "forecast").tolist() == (~past).tolist()
        assert [code for code in fit.summary["note_codes"] if code in ("coming_covariates", "rows_skipped")] == notes
        assert np.sqrt(((table["estimate"] - data["truth"])[~past] ** 2).mean()) < error
        assert 0.9 < data["truth"].between(table["lower"], table["upper"])[~past].mean() < 0.995


def test_rows_for_some_coming_periods_join_those_that_are_asked_for():
    data = panel(np.arange(2001, 2009), stores=4).assign(x=lambda d: d["store"] * 10.0)
    data = data.query("step < 4 or (store == 1 and step in (5, 7))").assign(y=lambda d: d["y"].where(d["step"] < 4))
    data.loc[data["step"] >= 5, "x"] = 99.0
    longer = lengthened(data, covariate="x", ahead=3)
    assert longer.labels.groupby("store").size().tolist() == [7, 8, 7, 7]
    assert longer.numbers["x"][longer.labels["store"] == 1].tolist() == [10] * 5 + [99] * 3


def test_eb_refuses_a_level_that_it_cannot_know():
    data = panel(np.arange(6))
    data["offer"] = np.random.default_rng(0).choice(["yes", "no"], len(data))
    with pytest.raises(ebshrink.InputError, match=r"eb cannot forecast without the level of 'offer'.*auto"):
        ebshrink.fit(data, **ROLES, covariate="offer", ahead=1, method="eb")


@pytest.mark.slow
def test_an_unknown_covariate_is_averaged_along_its_curve():
    data = panel(np.arange(9), stores=150)
    data["x"] = np.random.default_rng(1).normal(size=len(data))
    data["truth"] += data["x"] ** 2  # whose average slope is 0
    data["y"], ahead = data["truth"] + data["noise"], data["step"] >= 6
    table = ebshrink.fit(data[~ahead], **ROLES, covariate="x", ahead=3).table
    assert abs((table["estimate"] - data["truth"])[ahead].mean()) < 0.25
    assert data["truth"].between(table["lower"], table["upper"])[ahead].mean() > 0.9


@pytest.mark.parametrize("sign", [1, -1])
def test_unknown_covariates_move_together_as_they_have(sign):
    data, random = panel(np.arange(10), stores=60), np.random.default_rng(1)
    data[["a", "b"]] = random.multivariate_normal([0, 0], [[1, 0.9], [0.9, 1]], len(data))
    data["truth"] += data["a"] + sign * data["b"]
    data["y"], ahead = data["truth"] + data["noise"], data["step"] == 9
    table = ebshrink.fit(data[~ahead], **ROLES, covariate=["a", "b"], ahead=1).table
    assert table["sd"][ahead].mean() == pytest.approx(np.sqrt(2 + sign * 1.8), rel=0.15)


@pytest.mark.parametrize("shape", ["drift", "season", "neither"])
def test_an_unknown_covariate_keeps_its_drift_and_season(shape):
    data, random = panel(months(42)), np.random.default_rng(1)
    mean = {"drift": 2.0 * data["step"], "season": 10 * np.sin(np.pi * data["step"] / 6), "neither": 0}[shape]
    data["x"] = mean + random.normal(0, 0.5, 42)[data["step"]] + random.normal(0, 0.5, len(data))
    errors = (continued(data, 36, "covariate") - mean)[data["step"] >= 36]
    assert errors.pow(2).mean() < 1


@pytest.mark.parametrize("lasts", [True, False])
def test_a_rare_change_in_the_last_period_is_kept_only_if_earlier_ones_lasted(lasts):
    data = panel(np.arange(43))
    since = data["step"] - np.where(data["store"] == 0, 39, 5 + 4 * data["store"])
    data["x"] = 1.0 * (since >= 0 if lasts else since == 0) * (data["store"] < 8)
    assert continued(data, 40, "covariate")[42] == pytest.approx(1.0 * lasts, abs=0.2)
