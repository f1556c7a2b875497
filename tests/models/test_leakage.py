"""A covariate that shares the result's noise is left out, and an honest one is not."""

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit

import ebshrink
from tests.methods.test_continuity import steepest_step

RATES = {"group": "g", "successes": "k", "trials": "n"}
ESTIMATES = {"group": "g", "value": "y", "se": "se"}


def shops(count=400):
    """Revenue a visit follows the orders that were placed, and the price only the true rate."""
    random = np.random.default_rng(0)
    data = pd.DataFrame({"g": range(count), "n": random.integers(20, 200, count), "price": random.normal(size=count)})
    data["town"], data["month"] = np.divmod(data.g, 10)
    truth = expit(-2 + 0.3 * data.price + random.normal(0, 0.2, 40)[data.town] + random.normal(0, 0.15, count))
    data["k"] = random.binomial(data.n, truth)
    return data.assign(revenue=data.k / data.n * random.lognormal(3, 0.2, count)), truth


def estimates(correlation, overstated=1.0, count=300):
    random = np.random.default_rng(1)
    se, (explained, own, luck, other) = random.lognormal(0, 0.5, count), random.normal(size=(4, count))
    x = explained + se * (correlation * luck + 0.3 * other) * bool(correlation)
    return pd.DataFrame({"g": range(count), "x": x, "y": explained + 0.4 * own + se * luck, "se": overstated * se})


def leak_notes(fit):
    return [note for note in fit.summary["notes"] if "same sample" in note]


@pytest.mark.parametrize("more", [{}, {"within": "town"}, {"group": "town", "time": "month"}])
def test_a_leak_is_left_out_and_the_honest_covariate_is_kept(more, tmp_path):
    data, truth = shops()
    fit = ebshrink.fit(data, covariate=["revenue", "price"], **RATES | more)
    honest = ebshrink.fit(data, covariate="price", **RATES | more).table
    assert ((fit.table.estimate - truth) ** 2).mean() < 1.05 * ((honest.estimate - truth) ** 2).mean()
    assert truth.between(fit.table.lower, fit.table.upper).mean() > 0.95 - 3 * (0.95 * 0.05 / len(data)) ** 0.5
    (note,) = leak_notes(fit)
    assert "'revenue'" in note
    assert "price" not in note
    assert [each["columns"] for each in fit.summary["attributes"]] == [["price"]]

    fit.save(tmp_path / "model.json")
    plain, doubled = (
        ebshrink.load(tmp_path / "model.json").predict(data.assign(revenue=x * data.revenue)) for x in (1, 2)
    )
    assert ((plain.estimate - doubled.estimate).abs() < 0.01 * plain.sd).all()


def test_a_tier_that_was_cut_from_the_results_is_left_out():
    data, truth = shops()
    data["tier"] = pd.qcut(data.k / data.n, 5, labels=[*"abcde"])
    fit = ebshrink.fit(data, covariate=["tier", "price"], **RATES)
    honest = ebshrink.fit(data, covariate="price", **RATES).table
    assert ((fit.table.estimate - truth) ** 2).mean() < 1.05 * ((honest.estimate - truth) ** 2).mean()
    assert "'tier'" in leak_notes(fit)[0]


@pytest.mark.parametrize("overstated", [1.0, 1.3, 2.0])
def test_standard_errors_that_are_too_large_are_no_leak(overstated):
    fit = ebshrink.fit(estimates(0, overstated), covariate="x", **ESTIMATES)
    assert not leak_notes(fit)
    assert fit.summary["attributes"][0]["matters"]


@pytest.mark.parametrize("options", [{"value": "k"}, {"events": "k", "exposure": "days"}], ids=["values", "counts"])
def test_days_that_move_every_group_are_no_leak(options):
    random, store = np.random.default_rng(0), np.repeat(np.arange(200), 14)
    x, days = random.normal(size=200), random.lognormal(0, 0.3, 14)
    truth = 20 * np.exp(0.2 * x + random.normal(0, 0.03, 200))
    sales = random.poisson(np.outer(truth, days / days.mean())).ravel()
    fit = ebshrink.fit(
        pd.DataFrame({"g": store, "x": x[store], "k": sales, "days": 1}), group="g", covariate="x", **options
    )
    assert not leak_notes(fit)
    assert ((fit.table.estimate - truth) ** 2).mean() < 0.6 * ((fit.table.raw - truth) ** 2).mean()


def test_a_leak_that_looks_like_overstated_noise_widens_the_intervals(tmp_path):
    random = np.random.default_rng(0)
    truth, luck, other = random.normal(size=(3, 400))
    data = pd.DataFrame({"g": range(400), "y": truth + luck, "se": 1.0, "x": truth + luck + 0.3 * other})
    fit = ebshrink.fit(data, covariate="x", **ESTIMATES)
    assert "too_alike" in fit.summary["note_codes"]
    assert ((fit.table.lower < truth) & (truth < fit.table.upper)).mean() > 0.95 - 3 * (0.95 * 0.05 / len(data)) ** 0.5
    fit.save(tmp_path / "model.json")
    np.testing.assert_allclose(ebshrink.load(tmp_path / "model.json").predict(data).sd, fit.table.sd, rtol=0.1)


@pytest.mark.slow
def test_a_covariate_fades_out_as_its_leak_grows():
    def table(correlation):
        return ebshrink.fit(estimates(correlation), covariate="x", **ESTIMATES).table

    assert not leak_notes(ebshrink.fit(estimates(0.1), covariate="x", **ESTIMATES))
    assert leak_notes(ebshrink.fit(estimates(0.9), covariate="x", **ESTIMATES))
    assert steepest_step(table, 0.1, 0.9, step=1e-4) < 0.1
