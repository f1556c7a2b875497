"""The estimated risks against closed forms, literal oracles and simulation."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

import ebshrink
from ebshrink.diagnostics import comparison, estimated_risk
from ebshrink.diagnostics.comparison import compare_methods
from ebshrink.likelihoods.binomial import Proportions
from ebshrink.likelihoods.normal import Measurements
from ebshrink.likelihoods.poisson import Rates
from ebshrink.settings import Settings


def only(monkeypatch, *methods):
    monkeypatch.setattr(comparison, "METHOD_NAMES", ("raw", *methods))


def fitted(method, roles, **columns):
    return ebshrink.fit(pd.DataFrame(columns), method=method, **roles).table["estimate"].to_numpy()


@pytest.mark.parametrize("method", ["js", "hb", "eb"])
def test_normal_risk_is_sure_in_the_datas_own_units(monkeypatch, method):
    only(monkeypatch, method)
    random, roles = np.random.default_rng(0), {"value": "x", "se": "se"}
    se = random.uniform(1, 4, 9)
    x = 10 + np.hypot(se, 4) * random.normal(size=9)
    exact = ebshrink.sure(lambda values: fitted(method, roles, x=values, se=se), x, se)
    row = ebshrink.compare(pd.DataFrame({"x": x, "se": se}), **roles).iloc[1]
    assert row["risk"] == pytest.approx(exact.risk / (se @ se), abs=0.005)
    assert row["df"] == pytest.approx(exact.df, abs=0.02)


@pytest.mark.parametrize("method", ["js+", "eb"])
def test_poisson_risk_is_hudsons_with_a_refit_for_each_event_removed(monkeypatch, method):
    only(monkeypatch, method)
    roles = {"events": "y", "exposure": "e"}
    y, e = np.array([0, 1, 2, 0, 2, 1, 2, 1]), np.array([9, 0.2, 0.3, 6, 8, 3, 0.5, 1])
    estimate = fitted(method, roles, y=y, e=e)
    without = [fitted(method, roles, y=np.maximum(y - one, 0), e=e) @ one for one in np.eye(8)]
    loss = np.sum(estimate**2 - 2 * y / e * without + y * (y - 1) / e**2)
    row = ebshrink.compare(pd.DataFrame({"y": y, "e": e}), **roles).iloc[1]
    assert row["risk"] == pytest.approx(loss / np.sum(y / e**2), abs=1e-6)


def normal(random, truth, n):
    none = np.zeros(len(n))
    return Measurements(random.normal(truth, 0.3 / np.sqrt(n)), 0.3 / np.sqrt(n), n, none, none, 1.0)


def rows_with_unequal_spreads(random, truth, n):
    sigma = n / 15
    squares = sigma**2 * random.chisquare(n - 1)
    return Measurements(random.normal(truth, sigma / np.sqrt(n)), 1 / np.sqrt(n), n, squares, n - 1, None)


def binomial(random, truth, n):
    return Proportions(random.binomial(n.astype(int), truth).astype(float), n)


def poisson(random, truth, n):
    return Rates(random.poisson(n * truth).astype(float), n)


@pytest.mark.parametrize("draw", [normal, rows_with_unequal_spreads, binomial, poisson])
@pytest.mark.slow
def test_risk_is_centred_on_the_actual_error_and_its_se_gives_the_size_of_the_miss(monkeypatch, draw):
    only(monkeypatch, "js+")
    monkeypatch.setattr(estimated_risk, "_MOST_FOLDS", 1)
    random, count, repeats = np.random.default_rng(0), 400, 150
    truth, n = random.beta(3, 6, count), random.integers(3, 12, count).astype(float)
    frame = pd.DataFrame({"x": truth, "se": 1.0, "truth": truth})
    reduced = ebshrink.fit(frame, value="x", se="se", method="raw").reduced
    reduced = replace(reduced, roles=replace(reduced.roles, truth="truth"), numbers={"truth": truth})
    tables = [
        compare_methods(replace(reduced, groups=draw(random, truth, n)), Settings(seed=seed)) for seed in range(repeats)
    ]
    rows = pd.concat(tables).query("method == 'js+'")
    miss = rows["risk"] - rows["error"]
    assert abs(miss.mean()) < 3.5 * miss.sem()
    assert np.log(miss.std() / rows["risk_se"].mean()) == pytest.approx(0, abs=3.5 / np.sqrt(2 * repeats))
