"""The spread of the true values, where no conjugate prior gives it; and groups that have only the prior to go by."""

import numpy as np
import pandas as pd
import pytest
from statsmodels.stats.meta_analysis import combine_effects

import ebshrink

RATES, PROPORTIONS = {"events": "k", "exposure": "n"}, {"successes": "k", "trials": "n"}


@pytest.mark.parametrize("method", ["js", "js+", "sparse", "npmle", "auto"])
def test_tau2_is_paule_and_mandels_when_one_study_is_far_larger(method):
    value, se = np.array([0.6, 0.1, -0.1, 0.2, -0.2, 0.05, 0.3, -0.15]), np.array([0.01, *[0.2] * 7])
    fit = ebshrink.fit(pd.DataFrame({"value": value, "se": se}), value="value", se="se", method=method)
    assert fit.summary["tau2"] == pytest.approx(combine_effects(value, se**2, method_re="pm").tau2, rel=1e-4)


def test_tau2_about_a_regression_solves_its_estimating_equation():
    random = np.random.default_rng(0)
    x, se = random.normal(size=20), np.append(0.01, random.uniform(0.1, 0.4, 19))
    frame = pd.DataFrame({"x": x, "se": se, "value": random.normal(x, np.hypot(se, 0.4))})
    tau2 = ebshrink.fit(frame, value="value", se="se", covariate="x", method="js+").summary["tau2"]
    squares = np.polyfit(x, frame["value"], 1, w=(se**2 + tau2) ** -0.5, full=True)[1]
    assert squares[0] == pytest.approx(18)


@pytest.mark.parametrize("roles", [RATES, PROPORTIONS])
@pytest.mark.parametrize("options", [{"target": "mean"}, {"method": "sparse"}, {"method": "npmle"}])
def test_a_rare_rate_with_no_data_has_the_mean_and_sd_of_the_true_rates(roles, options, tmp_path):
    random = np.random.default_rng(0)
    n, rate = random.integers(20_000, 80_000, 300), random.gamma(50, 0.002 / 50, 300)
    frame = pd.DataFrame({"k": [*random.poisson(n * rate), 0], "n": [*n, 0]})
    fit = ebshrink.fit(frame, **roles, **options)
    fit.save(tmp_path / "model.json")
    for table in (fit.table, ebshrink.load(tmp_path / "model.json").predict(frame)):
        assert table["estimate"].iloc[-1] == pytest.approx(rate.mean(), rel=0.02)
        assert table["sd"].iloc[-1] == pytest.approx(rate.std(), rel=0.2)


@pytest.mark.parametrize("groups", [6, 40])
def test_a_forecast_of_a_ratio_has_the_sd_that_its_limits_imply(groups):
    random, (trust, year) = np.random.default_rng(0), np.divmod(np.arange(5 * groups), 5)
    frame = pd.DataFrame({"trust": trust, "year": year, "expected": 2000})
    frame["seen"] = random.poisson(2000 * np.exp(random.normal(0, 0.1, groups)[trust]))
    fit = ebshrink.fit(frame, group="trust", time="year", events="seen", expected="expected", ahead=1)
    ahead = fit.table.query("year == 5")
    np.testing.assert_allclose(ahead["sd"], (ahead["upper"] - ahead["lower"]) / 3.92, rtol=0.1)
    np.testing.assert_allclose(ahead["estimate"], (ahead["upper"] + ahead["lower"]) / 2, rtol=0.005)
