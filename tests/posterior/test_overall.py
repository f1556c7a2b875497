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


def families(seed=0):
    """One study reports 40 effects, all high. The 14 others report 2 each."""
    random, study = np.random.default_rng(seed), np.repeat(np.arange(15), [40] + [2] * 14)
    truth = np.append(1.0, random.normal(0, 0.4, 14))[study] + random.normal(0, 0.1, len(study))
    return pd.DataFrame({"study": study, "g": range(len(study)), "y": random.normal(truth, 0.17), "se": 0.17})


def test_a_study_with_many_effects_counts_as_in_the_multilevel_model():
    options = {"group": "g", "value": "y", "se": "se", "within": "study"}
    default, reml = (ebshrink.fit(families(), **options, method=name).summary["overall"] for name in ("auto", "eb"))
    assert default["estimate"] == pytest.approx(reml["estimate"], abs=reml["se"] / 5)
    assert default["se"] == pytest.approx(reml["se"], rel=0.15)


def test_the_overall_rate_is_that_of_the_population_of_parents():
    data = families().assign(n=5000, k=lambda d: (500 * np.exp(d["y"])).round())
    overall = ebshrink.fit(data, group="g", within="study", **PROPORTIONS).summary["overall"]
    assert overall["estimate"] == pytest.approx(data.groupby("study")["k"].mean().mean() / 5000, rel=0.05)


def test_a_factor_does_not_widen_the_overall_interval():
    data, roles = ebshrink.example("milk"), {"group": "small_area", "value": "direct_estimate", "se": "sd"}
    plain, by_area = (ebshrink.fit(data, **roles, **more).summary["overall"] for more in ({}, {"factor": "major_area"}))
    assert [by_area["lower"], by_area["upper"]] == pytest.approx([plain["lower"], plain["upper"]], abs=0.03)


def test_sizes_that_predict_nothing_widen_the_overall_interval_by_little():
    random, widths = np.random.default_rng(0), []
    for _ in range(10):
        n = np.append(random.integers(100, 600, 38), [20_000, 30_000])
        data = pd.DataFrame({"y": random.normal(0, 20 / n**0.5), "se": 20 / n**0.5, "n": n})
        fits = (ebshrink.fit(data, value="y", se="se", n="n", target=target) for target in (None, "mean"))
        widths.append([fit.summary["overall"]["se"] for fit in fits])
    assert np.median(np.divide(*np.transpose(widths))) < 1.5


def test_under_adjustment_no_target_is_put_down_to_size_alone():
    random = np.random.default_rng(0)
    g = np.repeat(np.arange(40), random.integers(5, 200, 40))
    w = random.normal(size=40)[g] + random.normal(size=len(g))
    data = pd.DataFrame({"g": g, "w": w, "y": random.normal(w + np.log(np.bincount(g))[g])})
    words = " ".join(ebshrink.fit(data, group="g", value="y", adjust="w").describe())
    assert "The targets also allow for any trend with size." in words
    assert "were pulled toward" not in words
