"""The default weights its candidates, so its answers do not jump."""

import numpy as np
import pandas as pd
import pytest

import ebshrink
from tests.methods.samples import Table, counts, estimates


def largest_move(tables, but):
    """Of any other group between successive tables, in its own sds."""
    estimate, sd = (np.array([table[name] for table in tables]) for name in ("estimate", "sd"))
    return np.delete(np.abs(np.diff(estimate, axis=0)) / sd[1:], but, axis=1).max()


def steepest_step(fit, start, end, step=0.02):
    """The largest move in one step, found by following the half of the path that moves more."""
    tables = {value: fit(value) for value in np.linspace(start, end, 9)}
    low, high = max(
        zip(tables, list(tables)[1:], strict=False), key=lambda ends: largest_move([*map(tables.get, ends)], 0)
    )
    while high - low > step:
        middle = (low + high) / 2
        tables[middle] = fit(middle)
        low, high = max((low, middle), (middle, high), key=lambda ends: largest_move([*map(tables.get, ends)], 0))
    return largest_move([tables[low], tables[high]], 0) * step / (high - low)


@pytest.mark.parametrize("groups", [5, 9, 20, 60])
@pytest.mark.parametrize("seed", range(2))
def test_an_estimate_on_its_way_out_moves_the_others_gradually(groups, seed):
    random = np.random.default_rng([groups, seed])
    n = np.ceil(random.lognormal(3, 1, groups))
    se = 4 / np.sqrt(n)
    x = random.normal(random.normal(0, seed, groups), se)
    assert steepest_step(lambda z: estimates([z * se[0], *x[1:]], se).fit("auto").table, 0, 32) < 0.1


@pytest.mark.parametrize("groups", [8, 40])
def test_a_row_on_its_way_out_moves_the_other_groups_gradually(groups):
    random = np.random.default_rng(groups)
    group = np.repeat(range(groups), 6)
    x = random.normal(np.where(random.random(groups) < 0.2, 3, 0)[group], 1)

    def fit(z):
        data = pd.DataFrame({"id": group, "x": [x[0] + z / np.sqrt(6), *x[1:]]})
        return Table(data, {"group": "id", "value": "x"}).fit("auto").table

    assert steepest_step(fit, 0, 64) < 0.1


@pytest.mark.parametrize("regulars", [9, 10, 18, 40])
@pytest.mark.parametrize("unevenness", [0, 0.3])
def test_one_player_with_one_at_bat_hardly_moves_the_regulars(regulars, unevenness):
    random = np.random.default_rng(regulars)
    size = np.round(450 * random.lognormal(0, unevenness, regulars)).astype(int)
    hits = random.binomial(size, random.normal(0.27, 0.025, regulars) + 0.05 * np.log(size / 450))
    before, after = (counts("proportions", [*hits, 0], [*size, at_bats]).fit("auto").table for at_bats in (0, 1))
    assert largest_move([before, after], regulars) < 0.25


def test_a_covariate_leaves_the_trend_in_size_on():
    random = np.random.default_rng(0)
    size, dose = np.exp(random.uniform(1.5, 6.5, 4000)).astype(int), random.normal(size=4000)
    truth = 1 / (1 + np.exp(2.2 - 0.2 * np.log(size) - 0.3 * dose - random.normal(0, 0.1, 4000)))
    result = counts("proportions", random.binomial(size, truth), size, dose=dose).fit("auto", covariate="dose")
    assert np.mean((result.table["estimate"] - truth) ** 2) < 0.06 * np.mean((result.table["raw"] - truth) ** 2)
    slope = result.summary["coefficients"][1]
    assert abs(slope["estimate"] - 0.3) < 3 * slope["se"]


def test_a_week_of_the_same_pages_is_not_taken_for_small_pages():
    random = np.random.default_rng(0)
    year = np.exp(random.uniform(5, 11, 500)).astype(int)
    truth = 1 / (1 + np.exp(4 - 0.12 * np.log(year) - random.normal(0, 0.1, 500)))
    result = counts("proportions", random.binomial(year, truth), year).fit("auto")
    week = pd.DataFrame({"y": random.binomial(year // 52, truth), "size": year // 52})
    table = result.predict(week)
    assert table["estimate"].mean() == pytest.approx(truth.mean(), rel=0.1)
    assert ((table["lower"] < truth) & (truth < table["upper"])).mean() > 0.9
    assert table.attrs["notes"] == []
    trending = result.predict(week, size_trend=True)
    assert trending["estimate"].mean() < 0.9 * truth.mean()
    assert "trend in size" in trending.attrs["notes"][0]


def test_a_few_real_rates_among_many_rare_ones_keep_their_values():
    random = np.random.default_rng(0)
    size, truth = random.integers(15, 400, 20_000), random.beta(0.05, 200, 20_000)
    truth[:5], size[0] = 0.5, 18
    y = np.append(8, random.binomial(size, truth)[1:])
    table = ebshrink.fit(pd.DataFrame({"y": y, "n": size}), successes="y", trials="n").table
    assert table["estimate"][0] > 0.35
    assert (table["lower"] < truth)[:5].all() and (truth < table["upper"])[:5].all()
