"""Amounts whose effects multiply, under shared effects."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import ebshrink

STORES = {"group": "store", "within": "chain", "value": "y"}


def takings(seed, spread=1.5, rows=8):
    random = np.random.default_rng(seed)
    stores = pd.DataFrame({"chain": np.arange(240) // 8, "store": np.arange(240)})
    truth = np.exp(3 + random.normal(0, spread, 30)[stores["chain"]] + random.normal(0, 0.15, 240))
    days = stores.loc[stores.index.repeat(rows)]
    return days.assign(y=random.gamma(4, truth[days["store"]] / 4)), truth


def claims(seed):
    random = np.random.default_rng(seed)
    cells = pd.MultiIndex.from_product([range(10), range(8), range(4)], names=[*"abc"]).to_frame(index=False)
    truth = 200 * np.exp(sum(random.normal(0, 0.3, 10)[cells[name]] for name in "abc"))
    people = cells.loc[cells.index.repeat(np.ceil(random.lognormal(3, 1, len(cells))).astype(int))]
    costs = truth[people.index] * 10 * random.lognormal(-0.5, 1, len(people))
    return people.assign(y=costs * (random.random(len(people)) < 0.1)), truth


def test_the_largest_stores_are_covered_as_the_rest_are():
    covered = []
    for seed in range(6):
        days, truth = takings(seed)
        table = ebshrink.fit(days, **STORES).table
        assert np.mean(np.log(table["estimate"] / truth) ** 2) < 0.65 * np.mean(np.log(table["raw"] / truth) ** 2)
        covered += [*((table["lower"] <= truth) & (truth <= table["upper"]))[table["rank"] <= 24]]
    assert np.mean(covered) > 0.95 - 3 * np.sqrt(0.05 * 0.95 / len(covered))


@pytest.mark.parametrize("seed", range(3))
def test_rare_large_claims_add_up_and_none_is_nothing(seed):
    people, truth = claims(seed)
    table, textbook = (ebshrink.fit(people, group=[*"abc"], value="y", method=x).table for x in ("auto", "eb"))
    assert table["n"] @ table["estimate"] == pytest.approx(people["y"].sum(), rel=0.02)
    assert table["estimate"].min() > truth.min() / 4
    assert np.mean((table["estimate"] - truth) ** 2) < np.mean((textbook["estimate"] - truth) ** 2)


def test_a_typo_does_not_raise_everyone_to_meet_the_total():
    days, _ = takings(0, spread=0.3)
    typed = days.assign(y=np.append(1e6, days["y"][1:]))
    clean, spoiled = (ebshrink.fit(each, **STORES).table["estimate"][8:] for each in (days, typed))
    assert np.median(np.abs(spoiled / clean - 1)) < 0.03


def test_the_units_do_not_matter():
    days, _ = takings(1)
    euros, cents = (ebshrink.fit(days.assign(y=days["y"] * unit), **STORES).table for unit in (1, 100))
    assert_allclose(cents[["estimate", "sd"]] / 100, euros[["estimate", "sd"]], rtol=1e-5)


def test_a_new_store_is_placed_by_a_percentage_of_its_chain(tmp_path):
    days, truth = takings(2)
    fit = ebshrink.fit(days[days["store"] % 8 > 0], **STORES)
    fit.save(tmp_path / "model.json")
    new = days[days["store"] % 8 == 0].groupby("store").head(1)
    table = ebshrink.load(tmp_path / "model.json").predict(new)
    pd.testing.assert_frame_equal(table, fit.predict(new))
    assert np.abs(np.log(table["estimate"] / truth[::8])).max() < 0.6
    assert (table["sd"] / table["estimate"]).between(0.08, 0.3).all()


def test_forecasts_and_new_periods_multiply_too():
    days, truth = takings(3, rows=24)
    days["week"] = np.arange(len(days)) % 6
    days.loc[days["week"] == 5, "y"] *= 1.5
    options = {"group": "store", "time": "week", "value": "y"}
    fit = ebshrink.fit(days[days["week"] < 5], **options, ahead=1)
    forecast, risen = fit.table.query("week == 5"), fit.predict(days[days["week"] == 5])
    assert np.median(forecast["estimate"] / truth) == pytest.approx(1, abs=0.05)
    assert np.median(risen["estimate"] / truth) == pytest.approx(1.5, abs=0.1)
    assert np.mean((forecast["lower"] <= truth) & (truth <= forecast["upper"])) > 0.88


def weeks(random, means, rows=30):
    cells = pd.MultiIndex.from_product(map(range, means.shape), names=["store", "week"]).to_frame(index=False)
    days = cells.loc[cells.index.repeat(rows)]
    return days.assign(y=means[days["store"], days["week"]] * random.gamma(2, 0.5, len(days)))


WEEKS = {"group": "store", "time": "week", "value": "y"}


@pytest.mark.parametrize(("stores", "kept"), [(3, 0.3), (12, 0)])
def test_stores_that_fall_or_close_are_seen_and_leave_the_rest_alone(stores, kept):
    random = np.random.default_rng(0)
    means = np.repeat(random.lognormal(5, 1, (30, 1)), 9, axis=1)
    means[:stores, 8] *= kept
    days = weeks(random, means)
    shares = ebshrink.fit(days.query("week < 8"), **WEEKS).predict(days.query("week == 8"))["estimate"] / means[:, 0]
    assert shares[:stores].mean() == pytest.approx(kept, abs=0.1)
    assert shares[stores:].mean() == pytest.approx(1, abs=0.04)


def test_a_table_that_ends_on_a_closed_day_forecasts_the_open_ones():
    random = np.random.default_rng(0)
    means = random.lognormal(5, 1, (12, 1)) * (np.arange(35) % 7 < 6)
    table = ebshrink.fit(weeks(random, means[:, :28]), **WEEKS, season=7, ahead=7).table.query("week >= 28")
    assert_allclose(table.groupby("week")["estimate"].sum() / means[:, 0].sum(), [1] * 6 + [0], atol=0.1)


def test_a_few_codes_for_no_data_are_not_spread_over_the_other_stores():
    random = np.random.default_rng(0)
    means = np.repeat(random.lognormal(4.6, 1, (30, 1)), 8, axis=1)
    days = weeks(random, means, rows=10)
    table = ebshrink.fit(
        days.assign(y=np.where(np.isin(np.arange(len(days)), [0, 80, 160]), 99999, days["y"])), **WEEKS
    ).table
    assert table["estimate"][24:].sum() == pytest.approx(means[3:].sum(), rel=0.05)


@pytest.mark.slow
def test_a_store_whose_rare_sales_jump_does_not_run_away():
    days = pd.MultiIndex.from_product([range(30), range(16), range(6)], names=["store", "week", "day"]).to_frame(
        index=False
    )
    for seed in range(6):
        random = np.random.default_rng(seed)
        jump = np.where((days["store"] == 0) & (days["week"] > 6), 15, 1)
        truth = 100 * random.lognormal(0, 0.3, 30)[days["store"]] * jump
        sales = days.assign(y=(random.random(len(days)) < 0.2) * random.gamma(3, truth / 0.6))
        table = ebshrink.fit(sales, group="store", time="week", value="y").table
        errors = table[["estimate", "raw"]].sub(truth[::6], axis=0).pow(2).sum()
        assert errors["estimate"] < errors["raw"]


def revenues(seed, grow):
    """Firms of very different sizes over ten years, with standard errors that grow with the root of the value."""
    random = np.random.default_rng(seed)
    firms = pd.MultiIndex.from_product([range(40), range(10)], names=["firm", "year"]).to_frame(index=False)
    truth = grow(random.lognormal(8, 1.3, 40)[firms["firm"]], firms["year"] + random.normal(0, 0.7, 400))
    firms = firms.assign(truth=truth, se=5 * np.sqrt(truth))
    past = firms.assign(y=random.normal(truth, firms["se"])).query("year < 8")
    return ebshrink.fit(past, group="firm", time="year", value="y", se="se", ahead=2).table.merge(firms)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("grow", "most_error"),
    [(lambda level, years: level * 1.04**years, 0.65), (lambda level, years: level + 300 + 30 * years, 0.25)],
    ids=["by percentages", "by sums"],
)
def test_estimates_with_stated_errors_multiply_where_the_data_show_it(grow, most_error):
    found = pd.concat(revenues(seed, grow) for seed in range(5))
    largest = found[found["truth"] > found["truth"].quantile(0.85)]
    assert largest["truth"].between(largest["lower"], largest["upper"]).mean() > 0.9
    past = found.query("year < 8")
    assert ((past["estimate"] - past["truth"]) ** 2).sum() < most_error * ((past["raw"] - past["truth"]) ** 2).sum()


def test_a_few_vague_estimates_do_not_scale_the_others():
    random = np.random.default_rng(0)
    x = random.exponential(size=60)
    truth = 100 * np.exp(x + random.normal(0, 0.05, 60))
    frame = pd.DataFrame({"group": range(60), "x": x, "y": random.normal(truth, 0.2 * truth), "se": 0.2 * truth})
    frame.loc[:2, ["y", "se"]] = 5000
    found = ebshrink.fit(frame, group="group", value="y", se="se", covariate="x").table["estimate"]
    assert np.median((found / truth)[3:]) == pytest.approx(1, abs=3 * 0.2 / np.sqrt(57))
