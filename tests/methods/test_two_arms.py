"""Two arms of counts under the default."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import special, stats

import ebshrink
from ebshrink.likelihoods.conditional import Conditional
from tests.methods.samples import ROLES, Table

EXPORTS = Path(__file__).parents[1] / "cases" / "exports"


def arms(y, size, y0, size0):
    return Table(pd.DataFrame({"y": y, "size": size, "y0": y0, "size0": size0}), ROLES["two-arm"])


@pytest.mark.parametrize(("centre", "sd"), [(0, 0.01), (-0.7, 0.3), (2, 1), (-6, 0.5), (8, 0.1)])
def test_the_quadrature_agrees_with_a_fine_grid(centre, sd):
    count, total, offset = np.array([[0.0, 0, 3, 40, 900], [0, 4, 3, 100, 1000], [0, -2.2, 0, 1, 0.3]])
    data, theta = Conditional.of_counts(count, total, offset, np.ones(5)), np.linspace(-12, 12, 240_001)[:, None]
    logs = stats.binom.logpmf(count, total, special.expit(theta + offset)) + stats.norm.logpdf(theta, centre, sd)
    weights = special.softmax(logs, axis=0)
    mean = (weights * theta).sum(axis=0)
    spread = np.sqrt((weights * (theta - mean) ** 2).sum(axis=0))
    update = data.update(np.array(centre), np.array(sd**2))
    assert_allclose((update.mean - mean) / spread, 0, atol=0.005)
    assert_allclose(np.sqrt(update.variance), spread, rtol=0.005)
    expected = special.logsumexp(logs, axis=0) + np.log(1e-4)
    assert_allclose(data.log_marginal(np.array(centre), np.array(sd**2)), expected, atol=0.002)


@pytest.mark.parametrize("effect", ["log-ratio", "log-odds", "relative"])
def test_identical_arms_with_few_events_and_an_uneven_split_show_no_effect(effect):
    random = np.random.default_rng(0)
    rate = random.beta(4, 396, 1000)
    y, y0 = random.binomial([[100], [900]], rate)
    table = arms(y, 100, y0, 900).fit("auto", effect=effect).table
    assert table["raw"].mean() > 0.1
    assert abs(table["estimate"].mean()) < 3 / np.sqrt(y.sum())


@pytest.mark.parametrize("effect", ["difference", "log-ratio", "log-odds"])
def test_with_many_events_the_usual_standard_errors_come_back(effect):
    rates = np.array([[0.9, 0.02, 0.5, 0.3, 0.97, 0.1], [0.5, 0.05, 0.6, 0.05, 0.99, 0.8]])
    table = arms(rates[0] * 1e6, 1e6, rates[1] * 3e6, 3e6).fit("auto", effect=effect).table
    assert_allclose((table["estimate"] - table["raw"]) / table["raw_se"], 0, atol=0.1)
    assert_allclose(table["sd"], table["raw_se"], rtol=0.05)


def test_trials_with_no_events_get_the_prior_and_do_not_move_it():
    table = ebshrink.fit(EXPORTS / "double_zero_trials.csv", effect="log-odds").table
    assert_allclose(table["target"], 0, atol=0.15)
    assert_allclose(table["estimate"][:5], table["target"][:5], atol=1e-3)
    assert table["note"][:5].str.contains("gets the prior").all()


@pytest.mark.parametrize("y0", [0, 3])
def test_no_events_in_any_treatment_arm_give_finite_results(y0):
    table = arms([0] * 6, 200, y0, 200).fit("auto", effect="log-ratio").table
    assert table[["estimate", "lower", "upper"]].abs().max(axis=None) < 12
    assert (table["upper"] < 0).all() == bool(y0)
