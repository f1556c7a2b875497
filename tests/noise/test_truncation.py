"""Tables that leave out small counts, and counts that have a floor by nature."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import integrate, stats

import ebshrink
from ebshrink.likelihoods.binomial import Proportions
from ebshrink.likelihoods.poisson import Rates
from ebshrink.noise.truncation import TruncatedCounts

SHARE = {"group": "seller", "successes": "orders", "trials": "visits"}
RATE = {"group": "seller", "events": "orders", "exposure": "visits"}


def sellers(seed=0, count=600):
    random = np.random.default_rng(seed)
    region = np.arange(count) % 12
    truth = 0.03 * np.exp(random.normal(0, 0.4, 12)[region] + random.normal(0, 0.3, count))
    visits = np.ceil(random.lognormal(3.5, 1, count)).astype(int)
    columns = {"region": region, "orders": random.binomial(visits, truth), "visits": visits, "truth": truth}
    return pd.DataFrame({"seller": np.arange(count), **columns})


@pytest.mark.parametrize(("family", "counts"), [(Proportions, stats.binom), (Rates, lambda n, p: stats.poisson(n * p))])
@pytest.mark.parametrize("least", [1, 5])
def test_the_likelihood_has_the_score_and_information_of_a_truncated_count(family, counts, least):
    groups, centre = family(least + np.array([0.0, 1, 4]), np.array([18.0, 40, 300])), -3.0
    data, centres = TruncatedCounts(least, 1.0, centre).likelihood(groups), centre + np.array([[-1e-3], [0], [1e-3]])
    law = counts(groups.size, data.mean_at(centres))
    exact, ours = law.logpmf(groups.count) - law.logsf(least - 1), data.log_marginal(centres, 0 * centres)
    assert_allclose(np.diff(ours, axis=0), np.diff(exact, axis=0), rtol=1e-4)
    assert_allclose(np.diff(ours, 2, axis=0), np.diff(exact, 2, axis=0), rtol=1e-3)


@pytest.mark.slow
@pytest.mark.parametrize("options", [SHARE, RATE, SHARE | {"within": "region"}], ids=["shares", "rates", "within"])
@pytest.mark.parametrize(("least", "count"), [(1, 600), (5, 3000)])
def test_the_estimates_are_not_too_high_and_their_intervals_cover(options, least, count):
    tables = []
    for seed in range(4):
        listed = sellers(seed, count).query("orders >= @least")
        fit = ebshrink.fit(listed, **options)
        assert "small_counts_left_out" in fit.summary["note_codes"]
        tables.append(fit.table.merge(listed[["seller", "truth"]]))
    table = pd.concat(tables)
    assert table["raw"].mean() > 1.2 * table["truth"].mean()
    assert table["estimate"].mean() == pytest.approx(table["truth"].mean(), rel=0.1)
    assert table["truth"].between(table["lower"], table["upper"]).mean() > 0.92


@pytest.mark.parametrize(
    "change",
    [
        lambda table: table,
        lambda table: table.query("visits > 150 and orders > 0"),
        lambda table: table.assign(orders=1),
        lambda table: table.assign(orders=5 + 5 * (table["orders"] // 5)),
        lambda table: table.assign(visits=1, orders=1 + table["seller"] % 4 // 3),
        lambda table: table.assign(orders=1 + (table["seller"] % 50 == 0)),
        lambda table: table.assign(visits=12, orders=4 + (table["seller"] % 5 == 0) - (table["seller"] % 5 == 1)),
    ],
    ids=["whole", "large groups", "until the first event", "rounded up", "at least one each", "a few twins", "planned"],
)
def test_other_tables_are_taken_as_they_stand(change):
    assert ebshrink.fit(change(sellers()), **RATE).summary["noise"] is None


def scored(table, **options):
    """The fit's table with each seller's truth, and whether each interval covers it."""
    truth = table.assign(expected=table["truth"] * table["visits"]).groupby("seller")[["expected", "visits"]].sum()
    found = ebshrink.fit(table, **options).table.set_index("seller").assign(truth=truth["expected"] / truth["visits"])
    return found.assign(covers=found["truth"].between(found["lower"], found["upper"]))


def with_floor(table, least=1):
    return table.assign(orders=table["orders"] + least, truth=table["truth"] + least / table["visits"])


def days(seed, count=150):
    random = np.random.default_rng(seed)
    table = sellers(seed, count).loc[np.repeat(np.arange(count), 15)]
    visits = np.ceil(table["visits"] * random.lognormal(0, 0.5, len(table))).astype(int)
    return table.assign(visits=visits, orders=random.binomial(visits, table["truth"]))


def test_a_truncated_poisson_is_a_shifted_mixture_of_poissons():
    """So no data from rows of one size can rule out a floor."""
    mean, counts = 1.7, np.arange(1, 9)
    mixed = integrate.quad_vec(lambda at: stats.poisson(at).pmf(counts - 1) * np.exp(at) / np.expm1(mean), 0, mean)[0]
    assert_allclose(mixed, stats.poisson(mean).pmf(counts) / stats.poisson(mean).sf(0))


@pytest.mark.slow
@pytest.mark.parametrize(("least", "count"), [(1, 2400), (5, 400)])
def test_a_floor_is_not_taken_for_truncation(least, count):
    table = pd.concat(scored(with_floor(sellers(seed, count), least), **RATE) for seed in range(3))
    assert table["estimate"] @ table["n"] == pytest.approx(table["truth"] @ table["n"], rel=0.04)
    assert ((table["estimate"] - table["truth"]) ** 2).sum() < ((table["raw"] - table["truth"]) ** 2).sum()
    assert table["covers"].mean() > 0.91


@pytest.mark.slow
@pytest.mark.parametrize("change", [with_floor, lambda table: table.query("orders > 0")], ids=["floor", "truncated"])
def test_where_the_data_cannot_tell_the_intervals_cover_either_way(change):
    """With exponential rates the counts are geometric, and a truncated geometric is a shifted one."""
    tables = []
    for seed in range(5):
        random, table = np.random.default_rng(seed), sellers(seed, 400)
        truth = random.exponential(0.03, len(table))
        table = change(table.assign(truth=truth, orders=random.poisson(truth * table["visits"])))
        assert 0 < ebshrink.fit(table, **RATE).summary["noise"]["truncation_chance"] < 1
        tables.append(scored(table, **RATE))
    assert pd.concat(tables)["covers"].mean() > 0.9


def test_small_counts_that_were_raised_are_allowed_for():
    raised = (sellers(seed).query("visits > 40").eval("orders = orders.clip(lower=3)") for seed in range(4))
    table = pd.concat(scored(each, **RATE) for each in raised)
    assert table["estimate"].mean() == pytest.approx(table["truth"].mean(), rel=0.15)
    assert table["covers"].mean() > 0.85


@pytest.mark.slow
@pytest.mark.parametrize("options", [SHARE, RATE], ids=["shares", "rates"])
def test_days_with_no_event_may_be_left_out(options):
    table = pd.concat(scored(days(seed).query("orders > 0"), **options) for seed in range(3))
    assert table["raw"].mean() > 1.5 * table["truth"].mean()
    assert table["estimate"].mean() == pytest.approx(table["truth"].mean(), rel=0.1)
    assert table["covers"].mean() > 0.92


def test_days_that_have_a_floor_or_a_zero_are_not_truncated():
    assert ebshrink.fit(with_floor(days(0)), **RATE).summary["noise"]["truncation_chance"] < 0.1
    assert ebshrink.fit(days(0).sort_values("orders", ascending=False), **RATE).summary["noise"]["model"] == (
        "repeated counts"
    )


def test_days_give_one_answer_in_any_order_from_a_file_and_from_a_stored_model(tmp_path):
    table = days(0, 40).query("orders > 0")[["seller", "orders", "visits"]]
    table[::-1].to_csv(tmp_path / "days.csv", index=False)
    fit = ebshrink.fit(table, **RATE)
    assert fit.summary["noise"]["truncation_chance"] > 0
    assert_allclose(ebshrink.fit(tmp_path / "days.csv", **RATE).table["sd"][::-1], fit.table["sd"], rtol=1e-3)
    assert_allclose(ebshrink.fit(table, **RATE, per=100).table["sd"], 100 * fit.table["sd"], rtol=1e-3)
    fit.save(tmp_path / "model.json")
    pd.testing.assert_frame_equal(ebshrink.load(tmp_path / "model.json").predict(table), fit.predict(table))


def test_a_namesake_does_not_undo_the_correction():
    listed = sellers().query("orders > 0")
    alone, with_namesake = (ebshrink.fit(each, **SHARE).table for each in (listed, pd.concat([listed, listed[:1]])))
    assert_allclose(with_namesake["estimate"][1:], alone["estimate"][1:], rtol=0.05)


def test_a_stored_model_scores_groups_with_and_without_events(tmp_path):
    table = sellers()
    fit = ebshrink.fit(table.query("orders > 0"), **SHARE)
    fit.save(tmp_path / "model.json")
    scored = ebshrink.load(tmp_path / "model.json").predict(table)
    pd.testing.assert_frame_equal(scored, fit.predict(table))
    assert scored["estimate"].between(0.005, 0.2).all()


@pytest.mark.slow
def test_the_comparison_names_no_winner(tmp_path):
    comparison = ebshrink.compare(sellers(count=200).query("orders > 0"), **SHARE)
    assert comparison.attrs["best"] == []
    assert "leave out the groups with small counts" in comparison.attrs["notes"][0]
    ebshrink.fit(sellers(count=200).query("orders > 0"), **SHARE).report(tmp_path / "report.html")
    assert "cannot say which method is best" in (tmp_path / "report.html").read_text(encoding="utf-8")


def months(seed, mean):
    """Each product's sales in each month, of which the last is to be forecast."""
    random = np.random.default_rng(seed)
    product, month = np.indices((150, 13)).reshape(2, -1)
    truth = mean * random.lognormal(0, 0.6, 150)[product] * random.lognormal(0, 0.15, len(month))
    return pd.DataFrame({"product": product, "month": month, "truth": truth, "sales": random.poisson(truth), "size": 1})


MONTHLY = {"group": "product", "time": "month", "events": "sales", "exposure": "size"}


@pytest.mark.parametrize("mean", [0.5, 1.5])
def test_gaps_in_the_quiet_series_show_that_rows_of_one_size_were_left_out(mean):
    table = months(0, mean)
    found = table.merge(ebshrink.fit(table.query("sales > 0 and month < 12"), ahead=1, **MONTHLY).table)
    for _, rows in found.groupby(found["month"] == 12):
        assert rows["truth"].between(rows["lower"], rows["upper"]).mean() > 0.9
    assert ((found["estimate"] - found["truth"]) ** 2).mean() < 0.4 * ((found["raw"] - found["truth"]) ** 2).mean()


def test_gaps_that_fall_anywhere_do_not_make_a_floor_look_truncated():
    table = months(0, 1.0).eval("sales = sales + 1").sample(frac=0.7, random_state=0)
    assert ebshrink.fit(table, **MONTHLY).summary["noise"] is None


def test_gaps_among_crossed_columns_show_it_too():
    table = months(0, 1.0).query("sales > 0")
    found = table.merge(ebshrink.fit(table, group=["month", "product"], events="sales", exposure="size").table)
    assert found["truth"].between(found["lower"], found["upper"]).mean() > 0.9


@pytest.mark.parametrize("roles", [{}, {"group": ["product", "month"], "time": None}], ids=["in time", "crossed"])
def test_quiet_products_that_were_launched_late_do_not_make_a_floor_look_truncated(roles):
    table = months(0, 0.25).eval("sales = sales + 1")
    quietness = table.groupby("product")["truth"].transform("mean").rank(pct=True, ascending=False)
    assert ebshrink.fit(table[table["month"] >= 8 * quietness], **MONTHLY | roles).summary["noise"] is None
