"""Forecasts of series with trends and seasons of their own, and of a shared level that misbehaves."""

from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy.signal import lfilter

import ebshrink
from ebshrink.latent import structural_forecast
from ebshrink.models import groups
from ebshrink.wording.structure import learned_sentences


class Trial(NamedTuple):
    fit: ebshrink.Fit
    future: pd.DataFrame
    error: float
    coverage: float

    @property
    def kinds(self):
        return [(each["term"], each["kind"]) for each in self.fit.summary["components"]]


def trial(paths, ahead, step="MS", se=0.3, seen=None, **options):
    """Each row of `paths` is a shop, less its lasting level. Six shops make a town. Only some months may be `seen`."""
    random, (shops, periods) = np.random.default_rng(1), paths.shape
    dates = pd.date_range("2020-01-01", periods=periods, freq=step)
    frame = pd.MultiIndex.from_product([range(shops), dates], names=["shop", "when"]).to_frame(index=False)
    truth = (paths + random.normal(0, 0.5, (shops, 1))).ravel()
    frame = frame.assign(town=frame["shop"] // 6, y=random.normal(truth, se), se=se)
    future = frame["when"] >= dates[-ahead]
    past = frame[~future & frame["when"].dt.month.isin(seen or range(1, 13))]
    fit = ebshrink.fit(past, group="shop", time="when", value="y", se="se", ahead=ahead, **options)
    table, truth = fit.table.query("note == 'forecast'"), truth[future]
    covered = (table["lower"] <= truth) & (truth <= table["upper"])
    return Trial(fit, frame[future], np.mean((table["estimate"] - truth) ** 2), covered.mean())


def normal(sd, *shape):
    return np.random.default_rng(shape).normal(0, sd, shape)


def waves(shops, periods, cycle, sd=0.4):
    angles = 2 * np.pi * np.arange(periods) / cycle
    return normal(sd, shops, 2) @ [np.cos(angles), np.sin(angles)]


@pytest.mark.parametrize(
    ("step", "cycle", "periods"),
    [("D", 7, 28), ("QS", 4, 16), ("MS", 12, 18), pytest.param("W", 365.25 / 7, 120, marks=pytest.mark.slow)],
)
def test_each_group_keeps_its_own_season(step, cycle, periods):
    found = trial(waves(24, periods + round(cycle), cycle), round(cycle), step)
    assert ("shop", "season") in found.kinds
    assert found.error < 0.3 * 0.4**2 and found.coverage > 0.9


def test_each_group_keeps_its_own_slope_and_a_saved_model_keeps_both(tmp_path):
    found = trial(waves(30, 36, 12) + normal(0.05, 30, 1) * np.arange(36), 12)
    assert found.error < 0.1 and found.coverage > 0.9  # staying at the last level would give 0.14, and the season 0.16
    assert found.fit.summary["structure"]["slope_sd"] == pytest.approx(0.05, rel=0.35)
    found.fit.save(tmp_path / "model.json")
    predicted = ebshrink.load(tmp_path / "model.json").predict(found.future.assign(y=np.nan))
    columns = ["estimate", "lower", "upper"]
    assert_allclose(predicted[columns], found.fit.table.loc[found.future.index, columns], atol=1e-6)


def test_a_slope_fades_as_fast_as_past_ones_did():
    slopes = normal(0.05, 60, 49)
    for period in range(1, 49):
        slopes[:, period] = 0.85 * slopes[:, period - 1] + (1 - 0.85**2) ** 0.5 * slopes[:, period]
    fading, lasting = (trial(each.cumsum(axis=1), 12, se=0.05) for each in (slopes, slopes[:, [0] * 49]))
    assert fading.fit.summary["structure"]["slope_half_life"] < 12 and fading.coverage > 0.9
    assert lasting.fit.summary["structure"]["slope_half_life"] > 100 and lasting.coverage > 0.9


def test_parents_have_seasons_and_slopes_too():
    found = trial((waves(8, 20, 4) + normal(0.05, 8, 1) * np.arange(20)).repeat(6, axis=0), 4, "QS", within="town")
    assert {("town", "season"), ("town", "trend")} <= {*found.kinds}
    assert found.error < 0.04 and found.coverage > 0.9


def test_a_lone_series_has_a_trend_and_a_season():
    assert trial(np.sin(np.arange(60) * np.pi / 6)[None] + np.arange(60) / 30, 12).error < 0.1


def test_the_drift_of_a_short_lone_series_does_not_hide_its_season():
    season = np.sin(np.arange(38) * np.pi / 6)[None]
    assert trial(season, 12).error < season.var() / 4


@pytest.mark.parametrize("periods", [12, 13])
def test_a_named_season_that_no_phase_repeats_in_gets_a_note(periods):
    fit = trial(normal(0.2, 6, periods + 1), 1, season=12).fit
    assert any("a season of 12 needs more" in each for each in fit.describe()) == (periods == 12)


def test_own_seasons_are_learned_about_a_named_target():
    found = trial(waves(12, 42, 12), 6, target="zero")
    assert ("shop", "season") in found.kinds and found.error < 0.06


@pytest.mark.slow
def test_days_have_a_year_as_well_as_a_week():
    days = np.arange(900)
    found = trial(np.tile(np.sin(days * 2 * np.pi / 365.25) + (days % 7 == 0), (3, 1)), 120, "D")
    assert found.error < 0.05 and found.coverage > 0.9


@pytest.mark.slow
def test_a_season_and_slopes_that_are_not_there_cost_little(monkeypatch):
    def error():
        return np.mean([trial(normal(0.2, shops, 36), 6).error for shops in range(20, 26)])

    with_them = error()
    monkeypatch.setattr(groups, "with_trends_and_seasons", lambda _, terms, __: terms)
    assert with_them < 1.03 * error()


@pytest.mark.slow
def test_a_few_short_series_that_wander_are_not_given_slopes(monkeypatch):
    def error():
        steps = (np.random.default_rng(seed).normal(0, 0.18, (10, 44)) for seed in range(40))
        return np.mean([trial(lfilter([1], [1, -0.8], each)[:, 20:], 12, "YS").error for each in steps])

    with_them = error()
    monkeypatch.setattr(groups, "with_trends_and_seasons", lambda _, terms, __: terms)
    monkeypatch.setattr(structural_forecast, "_TRENDS", {})
    assert with_them < 1.03 * error()


@pytest.mark.slow
def test_the_intervals_allow_for_a_slope_that_is_too_faint_to_carry_forward():
    trials = [trial(np.arange(24)[None] * slope, 12, "YS") for slope in np.linspace(0.06, 0.12, 12)]
    assert np.mean([each.coverage for each in trials]) > 0.9


@pytest.mark.parametrize(("periods", "seen"), [(8, None), (12, None), (40, range(1, 7))])
def test_months_that_were_never_seen_get_intervals_that_cover(periods, seen):
    months = np.ones((12, 1)) * np.arange(periods + 6)
    trials = [trial(0.4 * np.sin(months * np.pi / 6 + phase), 6, se=0.1, seen=seen) for phase in range(3)]
    assert np.mean([each.coverage for each in trials]) > 0.9
    assert periods < 12 or np.mean([each.error for each in trials]) < 0.4**2 / 8  # a quarter of the season's variance


@pytest.mark.parametrize(("shared", "se"), [(0, 1), (1, 1e-6)])
def test_series_that_are_all_the_same_get_forecasts_of_a_sane_width(shared, se):
    frame = pd.MultiIndex.from_product([range(6), range(40)], names=["shop", "day"]).to_frame(index=False)
    frame = frame.assign(y=shared * normal(1, 40)[frame["day"]], se=se)
    table = ebshrink.fit(frame, group="shop", time="day", value="y", se="se", ahead=2).table
    assert table.query("day >= 40")["sd"].between(0.1, 2).all()


def test_groups_that_keep_moving_apart_get_far_intervals_that_cover():
    assert trial(normal(0.15, 100, 32).cumsum(axis=1), 20, "YS").coverage > 0.92


def test_far_intervals_allow_for_jumps_to_come():
    assert trial((normal(1, 100, 28) * (normal(1, 28, 100).T > 2)).cumsum(axis=1), 12, "YS", se=0.1).coverage > 0.91


@pytest.mark.parametrize("periods", [8, 30])
def test_a_partial_last_period_is_passed_over_but_may_prove_to_last(periods):
    times, shops = np.arange(periods + 3) - (periods - 1), np.ones((30, 1))
    partial, fallen = (trial(-2 * shops * each, 3, se=0.1) for each in (times == 0, times >= 0))
    assert partial.error < 0.02 and partial.coverage == 1
    assert fallen.coverage > 0.9


@pytest.mark.parametrize(("first", "last"), [(22, 30), (12, 12)])
def test_a_shared_fall_of_two_periods_lasts_and_an_old_spike_is_forgotten(first, last):
    times = np.arange(30)
    found = trial(-2 * np.ones((30, 1)) * ((first <= times) & (times <= last)), 6, se=0.1)
    assert found.error < 0.01 and found.coverage > 0.9
    assert found.fit.table["sd"].max() < 0.2


def test_the_summary_says_what_the_shared_level_did():
    months = np.ones((20, 1)) * np.arange(37)
    summary = trial(0.02 * months + np.cos((months - 6) * np.pi / 6), 1).fit.summary
    assert [summary["structure"][key] for key in ("trend", "season")] == pytest.approx([0.02, 2], rel=0.15)
    assert summary["structure"]["peak"].startswith("2022-07")
    assert "has risen by 0.02" in " ".join(learned_sentences(summary))
    idle = trial(0 * months, 1).fit.summary["structure"]
    assert idle["trend"] is idle["season"] is idle["slope_sd"] is None


def test_a_model_with_the_older_seasonal_periods_predicts_as_it_did():
    stored = Path(__file__).parents[1] / "stored" / "seasonal_periods"
    expected = pd.read_csv(stored / "predicted.csv")
    found = ebshrink.load(stored / "model.json").predict(expected[["shop", "day"]].assign(y=np.nan, se=0.3))
    assert_allclose(found[["estimate", "sd"]], expected[["estimate", "sd"]], rtol=1e-6)


def test_small_groups_that_stay_small_and_weak_are_forecast_so(tmp_path):
    random = np.random.default_rng(0)
    frame = pd.MultiIndex.from_product([range(150), range(4)], names=["shop", "year"]).to_frame(index=False)
    usual = random.lognormal(2, 1.3, 150)
    truth = usual**0.4 * random.lognormal(-3, 0.15, 150)
    frame["days"] = usual.repeat(4) * random.lognormal(0, 0.1, 600)
    frame["sales"] = random.poisson(frame["days"] * truth.repeat(4))
    fit = ebshrink.fit(frame, group="shop", time="year", events="sales", exposure="days", ahead=1)
    forecasts = fit.table.query("year == 4")
    small = usual < np.median(usual)
    assert forecasts["estimate"][small].mean() == pytest.approx(truth[small].mean(), rel=0.25)
    fit.save(tmp_path / "model.json")
    later = ebshrink.load(tmp_path / "model.json").predict(frame.query("year == 0").assign(year=4))
    assert later["target"][small].mean() == pytest.approx(truth[small].mean(), rel=0.25)


def test_idle_periods_cost_little_where_most_values_are_zero():
    errors = []
    for seed in range(10):
        random = np.random.default_rng(seed)
        frame = pd.MultiIndex.from_product([range(30), range(6)], names=["shop", "year"]).to_frame(index=False)
        truth = (random.random(180) < 0.1) * random.normal(0, 3, 180)
        frame = frame.assign(y=random.normal(truth), se=1.0)
        ways = {"group": "shop", "time": "year"}, {"group": ["shop", "year"], "target": "mean"}
        tables = (ebshrink.fit(frame, value="y", se="se", **each).table for each in ways)
        errors.append([np.mean((table["estimate"] - truth) ** 2) for table in tables])
    assert np.divide(*np.mean(errors, axis=0)) < 1.03


def test_segments_share_their_columns_good_and_bad_periods():
    frame = pd.MultiIndex.from_product(map(range, (10, 6, 8)), names=["land", "device", "day"]).to_frame(index=False)
    truth = normal(0.5, 10, 8)[frame["land"], frame["day"]] + normal(0.5, 6, 8)[frame["device"], frame["day"]]
    frame = frame.assign(y=truth + normal(0.5, 480), se=0.5)
    table = ebshrink.fit(frame, group=["land", "device"], time="day", value="y", se="se").table
    assert np.mean((table["estimate"] - truth) ** 2) < 0.4 * 0.5**2  # least squares has a quarter


@pytest.mark.slow
def test_forecasts_of_rare_amounts_cover():
    covered = []
    for seed in range(8):
        random = np.random.default_rng(seed)
        logs = random.normal(size=(30, 1)) + random.normal(0, 0.17, (30, 13)).cumsum(axis=1) + 0.05 * np.arange(13)
        shop, year = np.indices((30, 12)).reshape(2, -1).repeat(6, axis=1)
        claims = (random.random(len(shop)) < 0.2) * random.gamma(3, np.exp(logs[shop, year]) / 0.6)
        frame = pd.DataFrame({"shop": shop, "year": year, "claims": claims})
        table = ebshrink.fit(frame, group="shop", time="year", value="claims", ahead=1).table.query("year == 12")
        covered += [*((table["lower"] <= np.exp(logs[:, -1])) & (np.exp(logs[:, -1]) <= table["upper"]))]
    assert np.mean(covered) > 0.95 - 3 * np.sqrt(0.05 * 0.95 / len(covered))


def test_flags_that_add_up_to_one_do_not_stop_the_search_for_seasons():
    data = pd.MultiIndex.from_product([range(12), range(24)], names=["shop", "t"]).to_frame(index=False)
    flags = pd.get_dummies(data["shop"] % 3, prefix="kind", dtype=float)
    data = data.join(flags).assign(y=(waves(12, 24, 12) + normal(0.3, 12, 24)).ravel(), se=0.3)
    fit = ebshrink.fit(data, group="shop", time="t", season=12, value="y", se="se", covariate=list(flags))
    assert "season" in [each["kind"] for each in fit.summary["components"]]


@pytest.mark.slow
def test_a_lone_series_follows_most_of_a_moderate_trend():
    periods, forecasts = np.arange(20), []
    for seed in range(12):
        values = np.random.default_rng(seed).normal(0.12 * periods, 0.7)
        series = pd.DataFrame({"shop": "only", "t": periods, "y": values, "se": 0.7})
        table = ebshrink.fit(series, group="shop", time="t", value="y", se="se", ahead=8).table.set_index("t")
        forecasts.append(table.loc[27, "estimate"])
    assert np.mean(forecasts) > 0.12 * 19


@pytest.mark.parametrize("size", [-4.0, 3.0])
@pytest.mark.parametrize("lasts", [False, True])
def test_the_forecast_reaches_both_readings_of_a_far_last_period(lasts, size, tmp_path):
    paths = np.cumsum(normal(0.05, 30, 23), axis=1)
    paths[0, 19 : None if lasts else 20] += size
    fit, future, *_ = trial(paths, 3)
    fit.save(tmp_path / "model.json")
    coming = future[future["shop"] == 0]
    for table in (
        fit.table.query("note == 'forecast' and shop == 0"),
        ebshrink.load(tmp_path / "model.json").predict(coming.assign(y=np.nan)),
    ):
        assert ((table["lower"] < coming["y"].mean()) & (coming["y"].mean() < table["upper"])).all()
        assert (table["upper"] - table["lower"] < 2.5 * abs(size)).all()


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(3))
def test_shops_that_shut_on_sundays_are_forecast_to_open_on_monday(seed):
    random = np.random.default_rng(seed)
    days = pd.date_range("2024-01-01", periods=63)
    frame = pd.MultiIndex.from_product([range(30), days], names=["shop", "day"]).to_frame(index=False)
    is_shut = (frame["shop"] < 20) & (frame["day"].dt.dayofweek == 6)
    frame["truth"] = random.lognormal(4, 0.5, 30)[frame["shop"]] * ~is_shut
    past = frame.assign(sales=random.poisson(frame["truth"]), days=1)[frame["day"] < days[56]]
    table = ebshrink.fit(past, group="shop", time="day", events="sales", exposure="days", ahead=7).table
    found = table.query("note == 'forecast'").merge(frame[~is_shut])
    assert np.median(np.abs(found["estimate"] / found["truth"] - 1)) < 0.1


def test_a_last_jump_is_carried_further_where_the_earlier_ones_lasted():
    paths = np.cumsum(normal(0.05, 30, 23), axis=1)
    paths[:18] += 4 * (np.arange(23) >= 19 - np.arange(18)[:, None])
    fit, future, *_ = trial(paths, 3)
    forecast = fit.table.query("note == 'forecast' and shop == 0")["estimate"]
    assert forecast.mean() == pytest.approx(future.query("shop == 0")["y"].mean(), abs=1)
