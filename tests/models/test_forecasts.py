"""Series over time, on tables that break the plain model of them."""

import itertools

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit

import ebshrink
from benchmarks.accuracy import traps
from benchmarks.accuracy.claims import Situation, judge
from ebshrink.latent.direct import DirectSolver
from tests.models.tables import PANEL, measured, panel

COUNTED = {"group": "unit", "time": "period", "successes": "k", "trials": "n"}


def districts(effects, seed=0):
    """Ten groups in each parent, which share its row of effects over the periods."""
    random = np.random.default_rng(seed)
    truth = effects[:, None, :] + random.normal(0, 0.3, (len(effects), 10, 1))
    parent, unit, period = np.indices(truth.shape).reshape(3, -1)
    return measured(pd.DataFrame({"parent": parent, "unit": unit, "period": period, "truth": truth.ravel()}), random)


def covered(table, truth):
    return np.mean((table["lower"].to_numpy() <= truth) & (truth <= table["upper"].to_numpy()))


@pytest.mark.parametrize("method", ["auto", "eb"])
def test_each_arm_is_a_series_of_its_own(method, tmp_path):
    frame = pd.DataFrame(itertools.product(range(12), "CXY", range(3)), columns=["unit", "arm", "period"])
    frame = frame.assign(n=2000, k=np.random.default_rng(0).binomial(2000, 0.2 + 0.06 * (frame["arm"] == "X")))
    fit = ebshrink.fit(frame, **COUNTED, arm="arm", control="C", ahead=1, method=method)
    forecasts = fit.table.query("period == 3")
    assert len(forecasts) == 24
    assert forecasts.groupby("arm")["estimate"].mean().to_dict() == pytest.approx({"X": 0.06, "Y": 0}, abs=0.015)
    fit.save(tmp_path / "model.json")
    new = frame.assign(period=frame["period"] + 3)
    pd.testing.assert_frame_equal(ebshrink.load(tmp_path / "model.json").predict(new), fit.predict(new))


@pytest.mark.parametrize("periods", [2, 3])
def test_intervals_keep_up_with_a_rising_level_beyond_the_span_of_the_table(periods):
    frame = panel(units=100, periods=periods + 6)
    frame[["truth", "value"]] = frame[["truth", "value"]].add(frame["period"] - 2000, axis=0)
    table = ebshrink.fit(frame[frame["period"] < 2000 + periods], **PANEL, ahead=6).table
    assert (np.diff(table.groupby("period")["sd"].mean()[periods:]) > 0.3).all()
    last = frame["period"] == frame["period"].max()
    assert covered(table[last], frame["truth"][last]) > 0.85


def test_far_forecasts_of_proportions_stay_proportions():
    frame = panel(units=30, periods=3).assign(n=50)
    frame["k"] = np.random.default_rng(0).binomial(50, expit(frame["truth"] / 3 + frame["period"] - 2003))
    far = ebshrink.fit(frame, **COUNTED, ahead=60).table.query("period > 2002")
    assert (np.diff(far.assign(zero=0, one=1)[["zero", "lower", "estimate", "upper", "one"]]) >= 0).all()


@pytest.mark.parametrize("persistence", [0, 1])
def test_a_parents_good_period_is_shared_and_lasts_as_long_as_such_periods_did(persistence, tmp_path):
    steps = np.random.default_rng(1).normal(size=(30, 9))
    effects = steps.cumsum(axis=1) if persistence else steps
    frame = districts(effects)
    past = frame["period"] < 8
    fit = ebshrink.fit(frame[past], **PANEL, within="parent", ahead=1)
    squares = (fit.table["estimate"] - frame["truth"]) ** 2
    assert squares[past].mean() < 0.2  # the mean of ten siblings has a variance of about 0.08
    assert squares[~past].mean() < 1.25 * np.mean(steps[:, -1] ** 2) + 0.15
    assert covered(fit.table[~past], frame["truth"][~past]) > 0.85
    fit.save(tmp_path / "model.json")
    predicted = ebshrink.load(tmp_path / "model.json").predict(frame[~past].assign(value=np.nan))
    np.testing.assert_allclose(predicted["target"], fit.table["target"][~past])


def test_groups_with_no_parent_do_not_share_its_periods():
    frame = districts(np.random.default_rng(1).normal(size=(6, 4)))
    frame["unit"] += 10 * frame["parent"]
    orphans = frame["unit"] % 10 == 0
    fits = [
        ebshrink.fit(frame.assign(parent=frame["parent"].mask(orphans, label)), **PANEL, within="parent", ahead=1)
        for label in (np.nan, 100 + frame["unit"])
    ]
    missing, apart = (fit.table.query("period < 4").sort_values(["unit", "period"])["estimate"] for fit in fits)
    np.testing.assert_allclose(missing, apart, atol=1e-6)
    assert (fits[0].effects["term"] == "parent/period").sum() == 24


@pytest.mark.slow
def test_draws_for_ranks_come_from_the_same_model_as_an_iterative_fit():
    frame = districts(np.random.default_rng(1).normal(size=(130, 8)))
    solution = ebshrink.fit(frame, **PANEL, within="parent").fits[0].learned.shared.fit.solution
    assert solution.solver_type is not DirectSolver
    errors = solution.shared_errors(np.arange(len(frame)), 100, np.random.default_rng(0))
    assert np.mean(errors**2 / solution.variances.fitted) == pytest.approx(1, abs=0.05)


def conversions(random, logits, trials):
    frame = pd.DataFrame(itertools.product(*map(range, logits.shape)), columns=["unit", "period"])
    frame = frame.assign(truth=expit(logits).ravel(), n=trials)
    return frame.assign(k=random.binomial(trials, frame["truth"]))


@pytest.mark.parametrize(("change", "periods"), [(-1.5, 2), (1.0, 4)])
def test_a_group_that_stays_far_has_moved(change, periods, tmp_path):
    random = np.random.default_rng(0)
    logits = np.repeat(random.normal(-2, 0.3, (50, 1)), 16, axis=1)
    logits[0, 10 - periods :] += change
    frame = conversions(random, logits, 3000)
    fit = ebshrink.fit(frame.query("period < 10"), **COUNTED, ahead=6)
    moved = fit.table.query("unit == 0 and period >= 10")
    assert (np.abs(moved["estimate"] - frame["truth"][15]) < 3 * moved["sd"]).all()
    assert (moved["sd"] < 0.15 * moved["estimate"]).all()
    fit.save(tmp_path / "model.json")
    later = ebshrink.load(tmp_path / "model.json").predict(frame.query("unit == 0 and period >= 10").assign(n=0, k=0))
    np.testing.assert_allclose(later["target"], moved["target"], rtol=1e-3)


def test_one_wild_period_is_not_carried_forward():
    random = np.random.default_rng(0)
    logits = np.repeat(random.normal(-2, 0.3, (50, 1)), 11, axis=1)
    logits[0, 8] += 2
    frame = conversions(random, logits, 3000)
    table = ebshrink.fit(frame.query("period < 10"), **COUNTED, ahead=1).table.query("unit == 0")
    np.testing.assert_allclose(table["estimate"], frame["truth"][:11], rtol=0.15)


def test_far_groups_keep_their_distance_over_time():
    case = traps.far_groups_over_time(np.random.default_rng(0))
    far = ebshrink.fit(case.data, **case.options).table[case.truth["odd"]]
    assert far["estimate"].mean() == pytest.approx(far["raw"].mean(), abs=0.01)


@pytest.mark.parametrize("method", ["auto", "eb"])
@pytest.mark.parametrize("step", [0, 0.1, -1])
def test_predict_learns_a_new_periods_level_from_its_rows(method, step):
    random = np.random.default_rng(1)
    logits = random.normal(-2, 0.3, (80, 1)) + random.normal(0, 0.02, 8) + step * (np.arange(8) == 7)
    frame = conversions(random, logits, 600)
    new = frame.query("period == 7").reset_index(drop=True)
    table = ebshrink.fit(frame.query("period < 7"), **COUNTED, method=method).predict(new)
    assert covered(table, new["truth"]) > 0.85
    assert np.mean((table["estimate"] - new["truth"]) ** 2) < 0.4 * np.mean((table["raw"] - new["truth"]) ** 2)


@pytest.mark.parametrize("batch", [2, 3, 30])
def test_one_wild_group_does_not_set_a_new_periods_level(batch):
    random = np.random.default_rng(1)
    frame = conversions(random, random.normal(-2, 0.3, (40, 1)) + random.normal(0, 0.02, 8), 600)
    fit, new = ebshrink.fit(frame.query("period < 7"), **COUNTED), frame.query("period == 7")[:batch]
    calm, wild = (fit.predict(new.assign(k=[first, *new["k"][1:]]))[1:] for first in (new["k"].iloc[0], 550))
    assert (np.abs(wild["estimate"] - calm["estimate"]) < calm["sd"]).all()


def test_one_yes_or_no_a_period_says_little_of_that_period():
    figures = judge("", Situation(traps.one_yes_no_a_period, draws=5)).figures
    assert figures["error / raw"] < 0.05
    assert figures["95% coverage"] > 0.9


@pytest.fixture(scope="module")
def walks():
    """200 random walks, of which the first 30 take steps seven times as long; and their fit, three periods ahead."""
    random = np.random.default_rng(0)
    truth = random.normal(0, np.where(np.arange(200) < 30, 0.7, 0.1)[:, None], (200, 23)).cumsum(axis=1)
    unit, period = np.indices(truth.shape).reshape(2, -1)
    frame = pd.DataFrame({"unit": unit, "period": period, "truth": truth.ravel() + random.normal(size=200)[unit]})
    frame = frame.assign(value=random.normal(frame["truth"], 0.4), se=0.4)
    return frame, ebshrink.fit(frame[frame["period"] < 20], **PANEL, ahead=3)


@pytest.mark.parametrize(("units", "step"), [("unit < 30", 0.7), ("unit >= 30", 0.1)])
def test_each_series_is_smoothed_and_forecast_by_how_much_it_moves(walks, units, step):
    frame, fit = walks
    fitted = f"{units} and period < 20"
    assert covered(fit.table.query(fitted), frame.query(fitted)["truth"]) > 0.88  # one scale for all gives 0.77
    filtered = (np.sqrt(step**4 + 4 * step**2 * 0.4**2) - step**2) / 2  # the Kalman filter's steady state
    sd = fit.table.query(f"{units} and period == 22")["sd"].median()
    assert sd == pytest.approx(np.sqrt(filtered + 3 * step**2), rel=0.3)


def test_a_stored_model_keeps_how_much_each_series_moves(walks, tmp_path):
    frame, fit = walks
    fit.save(tmp_path / "model.json")
    predicted = ebshrink.load(tmp_path / "model.json").predict(frame.query("period == 22").assign(value=np.nan))
    np.testing.assert_allclose(predicted["sd"], fit.table.query("period == 22")["sd"], rtol=0.02)
