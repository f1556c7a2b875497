"""Verdicts and intervals from a few log-normal rows a group, whether true values shift or multiply them."""

import numpy as np
import pandas as pd
import pytest

import ebshrink

GROUPS, TABLES, FDR = 400, 12, 0.1


def skewed_table(seed, multiplied, null_share):
    """The rows and the true values, of which the null ones are 1."""
    random = np.random.default_rng(seed)
    effects = random.normal(size=GROUPS) * (random.random(GROUPS) > null_share)
    group = np.repeat(np.arange(GROUPS), random.integers(3, 9, GROUPS))
    noise = random.lognormal(-0.5, 1, len(group))
    truth = np.exp(0.8 * effects) if multiplied else 1 + 1.3 * effects
    values = truth[group] * noise if multiplied else truth[group] + noise - 1
    return pd.DataFrame({"group": group, "value": values}), truth


@pytest.mark.slow
@pytest.mark.parametrize("null_share", [0.5, 0.9])
@pytest.mark.parametrize("multiplied", [False, True])
def test_few_verdicts_are_wrong_and_intervals_cover(multiplied, null_share):
    wrong_shares, coverages, found = [], [], 0
    for seed in range(TABLES):
        rows, truth = skewed_table(seed, multiplied, null_share)
        table = ebshrink.fit(rows, group="group", value="value", threshold=1, fdr=FDR).table.sort_values("group")
        sides = (table["verdict"] == "above").to_numpy(int) - (table["verdict"] == "below").to_numpy(int)
        wrong = (sides != 0) & (sides != np.sign(truth - 1))
        wrong_shares.append(wrong.sum() / max(np.count_nonzero(sides), 1))
        coverages.append(np.mean((table["lower"] <= truth) & (truth <= table["upper"])))
        found += np.count_nonzero(sides) - wrong.sum()
    assert np.mean(wrong_shares) <= FDR + 3 * np.std(wrong_shares) / np.sqrt(TABLES)
    assert np.mean(coverages) >= 0.92
    assert found > 0


def test_an_amount_is_about_as_often_above_its_interval_as_below_it():
    below = above = 0
    for seed in range(TABLES // 2):
        rows, truth = skewed_table(seed, multiplied=True, null_share=0)
        table = ebshrink.fit(rows, group="group", value="value").table.sort_values("group")
        below, above = below + np.mean(truth < table["lower"]), above + np.mean(truth > table["upper"])
    assert 0.005 < below / (TABLES // 2) < above / (TABLES // 2) < 0.04


def test_a_stored_model_remembers_that_quiet_groups_may_be_lucky(tmp_path):
    rows, _ = skewed_table(0, multiplied=False, null_share=0.5)
    fit = ebshrink.fit(rows, group="group", value="value")
    fit.save(tmp_path / "model.json")
    again = ebshrink.load(tmp_path / "model.json").predict(rows)
    assert fit.fits[0].stratum.noise.skewed_scatter > 0.5
    pd.testing.assert_series_equal(again["sd"], fit.predict(rows)["sd"])


@pytest.mark.slow
def test_a_page_that_met_no_burst_is_not_called_low():
    wrong = called = 0
    for seed in range(TABLES):
        random = np.random.default_rng(seed)
        truth = 0.02 * np.exp(0.5 * random.normal(size=200) * (random.random(200) > 0.8))
        page = np.repeat(np.arange(200), random.integers(10, 30, 200))
        visits = random.integers(200, 2000, len(page))
        orders = random.binomial(visits, np.minimum(truth[page] * random.lognormal(-0.32, 0.8, len(page)), 1))
        days = pd.DataFrame({"page": page, "orders": orders, "visits": visits})
        fit = ebshrink.fit(days, group="page", successes="orders", trials="visits", threshold=0.02, fdr=FDR)
        verdicts = fit.table.sort_values("page")["verdict"].isin(["above", "below"]).to_numpy()
        wrong, called = wrong + np.sum(verdicts & (truth == 0.02)), called + verdicts.sum()
    assert called > 3 * TABLES
    assert wrong <= FDR * called + 2 * np.sqrt(FDR * called)


def verdict_counts(table, truth, reference):
    """How many verdicts are wrong, and how many there are."""
    sides = (table["verdict"] == "above").to_numpy(int) - (table["verdict"] == "below").to_numpy(int)
    return np.count_nonzero(sides * (sides != np.sign(truth - reference))), np.count_nonzero(sides)


@pytest.mark.slow
def test_few_verdicts_are_wrong_where_some_groups_are_far_burstier_than_others():
    counts = []
    for seed in range(TABLES):
        random = np.random.default_rng(seed)
        truth = 20 * np.exp(0.5 * random.normal(size=200) * (random.random(200) > 0.8))
        page = np.repeat(np.arange(200), random.integers(10, 30, 200))
        sd = random.uniform(0.05, 1, 200)[page]
        days = pd.DataFrame({"page": page, "views": random.poisson(truth[page] * random.lognormal(-(sd**2) / 2, sd))})
        fit = ebshrink.fit(days.assign(days=1), group="page", events="views", exposure="days", threshold=20, fdr=FDR)
        counts.append(verdict_counts(fit.table.sort_values("page"), truth, 20))
    wrong, called = np.sum(counts, axis=0)
    assert called > 10 * TABLES
    assert wrong <= FDR * called + 2 * np.sqrt(FDR * called)


def means_and_errors(seed, multiplied):
    """With no sizes."""
    random = np.random.default_rng(seed)
    effects = random.normal(size=200) * (random.random(200) > 0.8)
    group = np.repeat(np.arange(200), random.integers(5, 40, 200))
    truth, noise = np.exp(effects) if multiplied else 1 + effects, random.lognormal(-0.5, 1, len(group))
    rows = pd.Series(truth[group] * noise if multiplied else truth[group] + noise - 1)
    return rows.groupby(group).agg(value="mean", se="sem"), truth


@pytest.mark.slow
@pytest.mark.parametrize("multiplied", [False, True])
def test_few_verdicts_are_wrong_from_means_and_standard_errors_alone(multiplied):
    counts, coverages = [], []
    for seed in range(TABLES):
        means, truth = means_and_errors(seed, multiplied)
        table = ebshrink.fit(means, value="value", se="se", threshold=1, fdr=FDR).table.sort_values("row")
        counts.append(verdict_counts(table, truth, 1))
        coverages.append(np.mean((table["lower"] <= truth) & (truth <= table["upper"])))
    wrong, called = np.sum(counts, axis=0)
    assert called > 3 * TABLES
    assert wrong <= FDR * called + 2 * np.sqrt(FDR * called)
    assert np.mean(coverages) > 0.92


def test_standard_errors_are_doubted_only_if_they_move_with_their_estimates(tmp_path):
    means, _ = means_and_errors(0, multiplied=True)
    fit = ebshrink.fit(means, value="value", se="se")
    assert "errors_follow_estimates" in fit.summary["note_codes"]
    fit.save(tmp_path / "model.json")
    pd.testing.assert_frame_equal(ebshrink.load(tmp_path / "model.json").predict(means), fit.predict(means))
    np.testing.assert_allclose(fit.predict(means)["raw_se"], fit.table["raw_se"])
    shuffled = means.assign(se=np.random.default_rng(0).permutation(means["se"]))
    assert ebshrink.fit(shuffled, value="value", se="se").summary["noise"] is None
    counts = np.random.default_rng(0).poisson(0.4, 300)
    mostly_none = pd.DataFrame({"value": counts, "se": np.sqrt(np.maximum(counts, 0.5))})
    assert ebshrink.fit(mostly_none, value="value", se="se").summary["noise"] is None


def published_studies(random):
    se = random.lognormal(-1.6, 0.6, 300)
    effect = random.normal(random.normal(0.2, 0.1, 300), se)
    return pd.DataFrame({"value": effect, "se": se})[(effect > 1.96 * se) | (random.random(300) < 0.1)]


def log_rates(random):
    exposure = random.lognormal(3, 0.8, 300)
    events = random.poisson(exposure * random.lognormal(0, 0.5, 300)) + 0.5
    return pd.DataFrame({"value": np.log(events / exposure), "se": events**-0.5})


def shares_of_many_trials(random):
    share = random.binomial(500, random.beta(4, 20, 300)) / 500
    return pd.DataFrame({"value": share, "se": np.sqrt(share * (1 - share) / 500)})


@pytest.mark.parametrize("make", [published_studies, log_rates, shares_of_many_trials])
def test_sound_standard_errors_are_seldom_doubted_though_they_move_with_their_estimates(make):
    tables = [make(np.random.default_rng(seed)) for seed in range(8)]
    assert np.mean([abs(each["value"].corr(np.log(each["se"]))) for each in tables]) > 0.3
    assert sum(bool(ebshrink.fit(each, value="value", se="se").summary["noise"]) for each in tables) <= 2


def test_one_large_sale_does_not_win_a_test(tmp_path):
    random = np.random.default_rng(0)
    test = np.repeat(np.arange(60), 1000)
    arm = np.where(np.arange(len(test)) % 5 == 0, "new", "old")
    revenue = (random.random(len(test)) < 0.08) * random.lognormal(2, 0.7, len(test))
    revenue[0] = 400
    users = pd.DataFrame({"test": test, "arm": arm, "revenue": revenue})
    fit = ebshrink.fit(users, group="test", value="revenue", arm="arm", control="old", fdr=FDR)
    lucky = fit.table.set_index("test").loc[0]
    assert lucky["raw"] > 1.5
    assert lucky["lower"] < 0 < lucky["estimate"] < lucky["raw"] / 4
    assert lucky["lfsr"] > 0.5
    fit.save(tmp_path / "model.json")
    np.testing.assert_allclose(ebshrink.load(tmp_path / "model.json").predict(users)["raw_se"], fit.table["raw_se"])


def test_the_standard_error_of_a_relative_lift_in_sparse_revenue_matches_its_scatter():
    random = np.random.default_rng(0)
    test = np.repeat(np.arange(500), 1000)
    revenue = (random.random(len(test)) < 0.05) * random.lognormal(0, 1.3, len(test))
    users = pd.DataFrame({"test": test, "arm": np.tile(["new", "old"], len(test) // 2), "revenue": revenue})
    table = ebshrink.fit(users, group="test", value="revenue", arm="arm", control="old", effect="log-ratio").table
    assert (table["raw"] / table["raw_se"]).std() == pytest.approx(1, abs=3 / np.sqrt(2 * 500))
