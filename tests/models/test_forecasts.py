"""Series over time, on tables that break the plain model of them."""

import itertools

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit

import ebshrink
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
    predicted = ebshrink.load(tmp_path / "model.json").predict(frame[~past])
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


def test_draws_for_ranks_come_from_the_same_model_as_an_iterative_fit():
    frame = districts(np.random.default_rng(1).normal(size=(130, 8)))
    solution = ebshrink.fit(frame, **PANEL, within="parent").fits[0].learned.shared.fit.solution
    assert solution.solver_type is not DirectSolver
    errors = solution.posterior_errors(np.arange(len(frame)), 100, np.random.default_rng(0))
    left = 1 - solution.parameters.own * solution.weights
    variances = left**2 * solution.variances.fitted + left * solution.parameters.own
    assert np.mean(errors**2 / variances) == pytest.approx(1, abs=0.05)
