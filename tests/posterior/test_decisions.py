"""Tail chances and ranks."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import integrate, stats

import ebshrink
from tests.methods.samples import counts, estimates, every_likelihood, every_method, table_of


@every_method
@every_likelihood
def test_the_chances_agree_with_the_interval(method, kind):
    sample = table_of(kind)
    limit = sample.fit(method, level=0.8).table["upper"][2]
    table = sample.fit(method, threshold=limit).table
    assert table["p_above"][2] == pytest.approx(0.1, abs=2e-4)
    assert_allclose(table["p_above"] + table["p_below"], 1)
    assert table[["p_above", "p_below"]].stack().between(0, 1).all()


def test_tiny_chances_keep_their_digits():
    x = np.array([-60.0, -20, 0, 20, 60])
    table = ebshrink.fit(estimates(x).data, value="x", se="se", method="linear", tau2=1, target=0, threshold=0).table
    posterior = stats.norm(x / 2, 0.5**0.5)
    assert_allclose(table["p_above"], posterior.sf(0), rtol=1e-9)
    assert_allclose(table["p_below"], posterior.cdf(0), rtol=1e-9)
    table = counts("proportions", [10, 900], 1000).fit("raw", threshold=0.3).table
    posterior = stats.beta([10.5, 900.5], [990.5, 100.5])
    assert_allclose(table[["p_above", "p_below"]].T, [posterior.sf(0.3), posterior.cdf(0.3)], rtol=1e-8)


def test_the_chance_of_being_best_equals_its_integral():
    x, se = np.array([0.0, 0.5, 1, 1.2]), np.array([2, 1, 0.5, 0.2])

    def best(group):
        others = np.arange(4) != group
        law, rivals = stats.norm(x[group], se[group]), stats.norm(x[others], se[others])
        return integrate.quad(lambda value: law.pdf(value) * rivals.cdf(value).prod(), -2, 12, points=[1.2])[0]

    table = estimates(x, se).fit("raw", top=1).table
    assert_allclose(table["p_top"], list(map(best, range(4))), atol=3 * 0.5 / 4000**0.5)


@every_method
def test_ranks_are_seeded_and_ignore_the_order_of_rows(method):
    sample = table_of("proportions")
    table = sample.fit(method, top=3).table
    backwards = sample.changed(lambda data: data[::-1]).fit(method, top=3).table[::-1].reset_index(drop=True)
    ranks = ["rank", "p_top", "rank_lower", "rank_upper"]
    pd.testing.assert_frame_equal(table[ranks], backwards[ranks])
    assert table["p_top"].sum() == pytest.approx(3)
    assert table["rank"].between(table["rank_lower"], table["rank_upper"]).all()
    assert not table["p_top"].equals(sample.fit(method, top=3, seed=1).table["p_top"])


def test_lower_is_better_turns_the_ranks_around():
    sample = table_of("estimates")
    high, low = sample.fit("eb", top=4).table, sample.fit("eb", top=10, lower_is_better=True).table
    assert list(low["rank"]) == list(15 - high["rank"])
    assert_allclose(low["p_top"], 1 - high["p_top"], atol=0.04)
