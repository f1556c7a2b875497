"""Under the default, a group that lacks a covariate is shrunk toward what its other columns say."""

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit

import ebshrink

ESTIMATES = {"group": "g", "value": "y", "se": "se"}


def studies(count=1500, share=0.2, apart=0.0):
    """x is 0.6·w plus noise of sd 0.8. The true value is x + w, plus a part of its own with sd 0.5."""
    random = np.random.default_rng(0)
    w, lacks = random.normal(size=count), random.random(count) < share
    x = 0.6 * w + 0.8 * random.normal(size=count)
    truth = x + w + random.normal(0, 0.5, count) + apart * lacks
    columns = {"x": np.where(lacks, np.nan, x), "w": w, "y": random.normal(truth), "se": 1.0, "truth": truth}
    return pd.DataFrame({"g": range(count), "parent": np.arange(count) % 30} | columns)


def coverage(table, truth):
    return truth.between(table["lower"], table["upper"]).mean()


@pytest.mark.parametrize("options", [{}, {"within": "parent"}], ids=str)
@pytest.mark.parametrize("gaps_when_fitted", [True, False])
def test_the_posterior_is_the_closed_form(options, gaps_when_fitted, tmp_path):
    data = studies()
    fit = ebshrink.fit(data if gaps_when_fitted else data.dropna(), **ESTIMATES, covariate=["x", "w"], **options)
    fit.save(tmp_path / "model.json")
    variance = 0.8**2 + 0.5**2
    weight = variance / (1 + variance)
    for table in [ebshrink.load(tmp_path / "model.json").predict(data), *[fit.table] * gaps_when_fitted]:
        lacking = table.merge(data[data["x"].isna()], on="g")
        expected = weight * lacking["y"] + (1 - weight) * 1.6 * lacking["w"]
        assert (lacking["estimate"] - expected).abs().mean() < 0.1
        assert lacking["sd"].median() == pytest.approx(weight**0.5, rel=0.1)
        assert set(lacking["note"]) == {"no x"}


def test_groups_that_lack_a_value_may_lie_apart():
    data = studies(apart=2.0)
    table, lacks = ebshrink.fit(data, **ESTIMATES, covariate=["x", "w"]).table, data["x"].isna()
    assert abs((table["estimate"] - data["truth"])[lacks].mean()) < 0.15
    assert coverage(table[lacks], data["truth"][lacks]) > 0.9


def test_one_order_in_one_visit_does_not_come_first():
    random = np.random.default_rng(0)
    x, visits = random.normal(size=300), random.integers(20, 400, 300)
    data = pd.DataFrame({"x": [*x, np.nan], "k": [*random.binomial(visits, expit(0.3 * x - 3)), 1], "n": [*visits, 1]})
    last = ebshrink.fit(data, successes="k", trials="n", covariate="x").table.iloc[-1]
    assert 0.04 < last["estimate"] < 0.07
    assert last["rank"] > 30


def test_a_group_that_never_has_the_value_still_pools_its_periods():
    random, (g, t) = np.random.default_rng(0), np.divmod(np.arange(800), 10)
    x = random.normal(size=80)
    truth = pd.Series((x + random.normal(0, 0.3, 80))[g])
    data = pd.DataFrame({"g": g, "t": t, "x": np.where(g < 20, np.nan, x[g]), "y": random.normal(truth), "se": 1.0})
    table = ebshrink.fit(data, **ESTIMATES, time="t", covariate="x").table
    assert ((table["estimate"] - truth)[g < 20] ** 2).mean() < 2 / 10
    assert coverage(table[g < 20], truth[g < 20]) > 0.85


def test_a_stratum_that_wholly_lacks_a_covariate_is_fitted_without_it():
    data = studies(60, share=0).assign(half=lambda d: d["g"] // 30, x=lambda d: d["x"].where(d["g"] < 30))
    table = ebshrink.fit(data, **ESTIMATES, covariate="x", by="half").table
    np.testing.assert_allclose(table["estimate"][30:], ebshrink.fit(data[30:], **ESTIMATES).table["estimate"])
