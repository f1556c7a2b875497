"""Adjusted estimates and intervals, against simulated truths."""

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit, logit

import ebshrink
from tests.models.case_mix_tables import OPTIONS, coverage, patients, ratings, slope

pytestmark = pytest.mark.slow


@pytest.mark.parametrize("binary", [False, True])
def test_sorting_biases_neither_the_slopes_nor_the_groups(binary):
    frame, truth = patients(groups=1500, size=6, sorting=1.5, binary=binary, sd=0.8)
    fit, joint = ebshrink.fit(frame, **OPTIONS), ebshrink.fit(frame, method="eb", **OPTIONS)
    estimate, se = slope(fit, "x")
    assert abs(estimate - 0.8) < 3 * se < slope(joint, "x")[0] - 0.8
    errors, mix = fit.table["estimate"] - truth, frame.groupby("g")["x"].mean()
    assert abs(np.polyfit(mix, errors, 1)[0]) < 0.15 * np.polyfit(mix, truth, 1)[0]
    assert np.mean(errors**2) < 0.5 * np.mean((joint.table["estimate"] - truth) ** 2)
    assert coverage(fit.table, truth) > 0.92


def test_raters_are_taken_out_and_listed():
    frame, truth = ratings()
    fit, plain = ebshrink.fit(frame, group="g", value="y", adjust="rater"), ebshrink.fit(frame, group="g", value="y")
    assert np.mean((fit.table["estimate"] - truth) ** 2) < 0.9 * np.mean((plain.table["estimate"] - truth) ** 2)
    pd.testing.assert_frame_equal(fit.table[["n", "raw"]], plain.table[["n", "raw"]])
    effects = fit.effects.set_index("level")
    assert set(effects["term"]) == {"rater"}
    assert effects["estimate"].corr(frame.groupby("rater")["y"].mean()) > 0.9


@pytest.mark.parametrize("sorting", [-0.7, 0.7])
def test_strong_groups_may_meet_harsh_raters_or_lenient_ones(sorting, tmp_path):
    random = np.random.default_rng(0)
    level, effect, g = random.normal(0, 0.6, 400), np.sort(random.normal(0, 0.8, 300)), np.arange(4000) % 400
    wanted = 0.8 * random.normal(sorting * level[g] / 0.6, np.sqrt(1 - sorting**2))
    rater = np.searchsorted(effect, wanted).clip(max=299)
    frame, truth = (
        pd.DataFrame({"g": g, "r": rater, "y": random.normal(level[g] + effect[rater])}),
        level + effect[rater].mean(),
    )
    options = {"group": "g", "value": "y", "adjust_factor": "r"}
    fit, joint = ebshrink.fit(frame, **options), ebshrink.fit(frame, method="eb", **options)
    fit.save(tmp_path / "model.json")
    for table in (fit.table, ebshrink.load(tmp_path / "model.json").predict(frame)):
        assert np.mean((table["estimate"] - truth) ** 2) < 0.6 * np.mean((joint.table["estimate"] - truth) ** 2)
    assert coverage(fit.table, truth) > 0.9


def test_raters_met_at_random_are_not_taken_for_sorted_ones():
    random = np.random.default_rng(0)
    g, rater = np.arange(6000) % 300, random.integers(0, 400, 6000)
    level, effect = random.normal(0, 0.7, 300), random.normal(0, 1, 400)
    frame = pd.DataFrame({"g": g, "r": rater, "y": (random.random(6000) < expit(level[g] + effect[rater])) * 1})
    fit = ebshrink.fit(frame, group="g", value="y", adjust_factor="r")
    assert abs(fit.summary["adjustment"]["mix_slope"]) < 0.6  # its standard error is about 0.2
    assert coverage(fit.table, expit(level[:, None] + effect[rater]).mean(axis=1)) > 0.92


def test_when_every_rater_sees_every_group_adjusting_only_removes_their_noise():
    random, (g, rater) = np.random.default_rng(0), np.divmod(np.arange(750), 25)
    frame = pd.DataFrame(
        {"g": g, "r": rater, "y": random.normal(random.normal(0, 0.2, 30)[g] + random.normal(size=25)[rater])}
    )
    table = ebshrink.fit(frame, group="g", value="y", adjust_factor="r").table
    np.testing.assert_allclose(table["adjusted"], table["raw"], atol=0.03)
    assert table["target"].std() < 0.1 * table["raw"].std()


@pytest.mark.parametrize("binary", [False, True])
def test_classes_dealt_at_random_do_not_set_schools_apart(binary):
    pupils, flagged = ebshrink.example("math_achieve").rename(columns={"school": "class"}), []
    pupils["y"] = (pupils["math_score"] > 13) * 1 if binary else pupils["math_score"]
    for seed in range(4):
        school = np.random.default_rng(seed).permutation(160)[pd.factorize(pupils["class"])[0]] // 4
        table = ebshrink.fit(pupils.assign(school=school), group="school", value="y", adjust_factor="class").table
        flagged.append(1 - coverage(table, pupils["y"].mean()))
    assert np.mean(flagged) <= 0.02


@pytest.mark.parametrize("levels", [4, 30])
@pytest.mark.parametrize("binary", [False, True])
def test_clusters_may_have_the_same_labels_in_every_group(levels, binary, tmp_path):
    random, cluster = np.random.default_rng(0), np.repeat(np.arange(40 * levels), 20)
    y = random.normal(random.normal(0, 0.7, 40 * levels)[cluster])
    frame = pd.DataFrame({"g": cluster // levels, "c": cluster % levels, "y": (y > 0) * 1 if binary else y})
    fit = ebshrink.fit(frame, group="g", value="y", adjust_factor="c")
    assert "levels_are_clusters" in fit.summary["note_codes"]
    assert fit.effects.query("term == 'g:c'")["level"].iloc[-1] == f"39:{levels - 1}"
    fit.save(tmp_path / "model.json")
    for table in (fit.table, ebshrink.load(tmp_path / "model.json").predict(frame)):
        assert coverage(table, frame["y"].mean()) >= 0.95


def test_a_column_that_hardly_varies_within_groups_costs_little():
    errors = np.zeros(2)
    for seed in range(8):
        random, g = np.random.default_rng(seed), np.arange(1500) % 60
        truth, x = random.normal(0, 0.3, 60), random.normal(random.normal(size=60)[g], 0.1)
        frame = pd.DataFrame({"g": g, "x": x, "y": random.normal(truth[g])})
        for at, method in enumerate(["auto", "eb"]):
            table = ebshrink.fit(frame, group="g", value="y", adjust="x", method=method).table
            errors[at] += np.mean((table["estimate"] - truth) ** 2)
    assert errors[0] < 1.25 * errors[1]


def test_a_few_days_within_each_group_widen_the_intervals():
    covered = []
    for seed in range(12):
        random = np.random.default_rng(seed)
        truth, day = random.normal(0, 0.5, 8), np.repeat(np.arange(16), 40)
        frame = pd.DataFrame(
            {"g": day // 2, "day": day, "y": random.normal(truth[day // 2] + random.normal(size=16)[day])}
        )
        fit = ebshrink.fit(frame, group="g", value="y", adjust_factor="day")
        covered.append(coverage(fit.table, truth + (frame["y"] - truth[day // 2]).mean()))
    assert fit.summary["adjustment"]["shrunken"][0]["within_groups"]
    assert np.mean(covered) > 0.92


def test_the_columns_separate_mix_from_chance():
    frame, _ = patients(size=200)
    fit = ebshrink.fit(frame, group="g", value="y", adjust="x")
    table, gaps = fit.table, slope(fit, "x")[0] * (frame.groupby("g")["x"].mean() - frame["x"].mean())
    np.testing.assert_allclose(table["raw"], frame.groupby("g")["y"].mean())
    np.testing.assert_allclose(table["raw"] - table["adjusted"], gaps, atol=0.01)  # but for the bend
    np.testing.assert_allclose(table["expected"] - gaps, table["estimate"].mean(), atol=0.01)


def test_large_binary_groups_get_their_directly_standardised_rate():
    frame, truth = patients(groups=8, size=20_000, sorting=2, binary=True)
    table = ebshrink.fit(frame, **OPTIONS).table
    assert (np.abs(table["estimate"] - truth) < 3.5 * table["sd"]).all()
    assert table["sd"].max() < 0.006 < 0.05 < np.abs(table["raw"] - truth).max()


def test_rows_of_counts_say_what_their_single_trials_say():
    frame, _ = patients(binary=True, size=60)
    counts = frame.groupby(["g", "kind"], as_index=False)["y"].agg(["sum", "size"])
    by_row = ebshrink.fit(frame, group="g", value="y", adjust="kind", method="eb").table
    by_count = ebshrink.fit(counts, group="g", successes="sum", trials="size", adjust="kind", method="eb").table
    tallied = frame.groupby(["g", "kind", "y"], as_index=False).size()
    by_frequency = ebshrink.fit(tallied, group="g", value="y", frequency="size", adjust="kind", method="eb").table
    np.testing.assert_allclose(by_count["estimate"], by_row["estimate"], atol=1e-3)
    np.testing.assert_allclose(by_frequency["estimate"], by_row["estimate"], atol=1e-3)


def test_means_with_sds_say_what_their_rows_say():
    frame, _ = patients(size=40)
    means = frame.groupby(["g", "kind"], as_index=False)["y"].agg(["mean", "std", "size"])
    by_row = ebshrink.fit(frame, group="g", value="y", adjust="kind", method="eb").table
    by_mean = ebshrink.fit(means, group="g", value="mean", sd="std", n="size", adjust="kind", method="eb").table
    np.testing.assert_allclose(by_mean[["estimate", "sd"]], by_row[["estimate", "sd"]], atol=1e-6)


def test_rates_are_standardised_to_the_tables_exposure():
    random = np.random.default_rng(0)
    g, band = np.divmod(np.arange(1000), 5)
    level, by_band = random.normal(0, 0.3, 200), np.exp(0.7 * band) / 1000
    years = random.gamma(5, 200, 1000) * np.exp(random.normal(0, 0.4, 200)[g] * band)
    frame = pd.DataFrame(
        {"g": g, "band": band, "years": years, "k": random.poisson(years * by_band * np.exp(level[g]))}
    )
    truth = np.exp(level) * (years @ by_band) / years.sum()
    fit = ebshrink.fit(frame, group="g", events="k", exposure="years", adjust_factor="band")
    estimate, se = slope(fit, "band = 4")
    assert abs(estimate - 2.8) < 3 * se
    assert coverage(fit.table, truth) > 0.91


def test_a_users_own_chances_give_a_ratio_with_binary_noise():
    random = np.random.default_rng(0)
    g, chance = np.repeat(np.arange(300), 150), random.uniform(0.4, 0.9, 45_000)
    true = expit(logit(chance) + random.normal(0, 0.3, 300)[g])
    frame = pd.DataFrame({"g": g, "y": (random.random(len(g)) < true) * 1, "chance": chance})
    table = ebshrink.fit(frame, group="g", value="y", expected="chance").table
    poisson = ebshrink.fit(frame.groupby("g", as_index=False).sum(), group="g", events="y", expected="chance").table
    truth = np.bincount(g, true) / np.bincount(g, chance)
    np.testing.assert_allclose(table[["n", "raw"]], poisson[["n", "raw"]])
    binary_se = np.sqrt(np.bincount(g, true * (1 - true))) / np.bincount(g, chance)
    assert np.mean(table["raw_se"] / binary_se) == pytest.approx(1, abs=0.03)
    assert np.mean((table["estimate"] - truth) ** 2) < 0.6 * np.mean((poisson["estimate"] - truth) ** 2)
    assert 0.92 < coverage(table, truth) < 0.98


@pytest.mark.parametrize("binary", [False, True])
@pytest.mark.parametrize("method", ["auto", "eb"])
def test_it_works_with_parents_periods_and_covariates(binary, method):
    frame, truth = patients(groups=120, size=30, sorting=0, binary=binary)
    frame = frame.assign(unit=frame["g"] // 4, year=2000 + frame["g"] % 4, parent=frame["g"] // 20, dose=frame["g"] % 7)
    options = OPTIONS | {"group": "unit", "within": "parent", "time": "year", "covariate": "dose", "ahead": 1}
    fit = ebshrink.fit(frame, method=method, **options)
    past = fit.table[fit.table["year"] < 2004]
    assert abs(slope(fit, "x")[0] - 0.8) < 3 * slope(fit, "x")[1]
    assert coverage(past, truth) > 0.88
    assert (fit.table.drop(past.index)["n"] == 0).all()
    assert np.isfinite(fit.table["estimate"]).all()


def test_a_forecast_keeps_what_the_mix_explained():
    random, (g, year) = np.random.default_rng(0), np.divmod(np.arange(1500) % 300, 6)
    usual = random.normal(size=50)
    level, x = random.normal(usual, 0.2), random.normal(usual[g])
    frame = pd.DataFrame({"g": g, "year": year, "x": x, "y": random.normal(level[g] + x)})
    forecast = ebshrink.fit(frame, group="g", time="year", value="y", adjust="x", ahead=1).table.query("year == 6")
    assert np.polyfit(level, forecast["estimate"], 1)[0] > 0.75  # a plain forecast of the rest gives 0
    assert coverage(forecast, level + x.mean()) > 0.9


def test_each_stratum_is_adjusted_on_its_own():
    first, second = patients(seed=1)[0], patients(seed=2)[0].eval("y = y - 2 * x")
    both = pd.concat([first.assign(s="one"), second.assign(s="two")]).sample(frac=1, random_state=0)
    table = ebshrink.fit(both, by="s", **OPTIONS).table
    alone = ebshrink.fit(second, **OPTIONS).table
    np.testing.assert_allclose(table.query("s == 'two'")[["estimate", "expected"]], alone[["estimate", "expected"]])


@pytest.mark.parametrize("binary", [False, True])
def test_answers_do_not_depend_on_order_labels_or_units(binary):
    frame, _ = patients(binary=binary)
    scale = 1 if binary else 1e-6
    other = frame.assign(
        x=1e9 + 1e4 * frame["x"], kind=frame["kind"].map({"a": "z", "b": "y", "c": "x"}), y=frame["y"] * scale
    )
    first = ebshrink.fit(frame, **OPTIONS).table
    second = ebshrink.fit(other.sample(frac=1, random_state=0), **OPTIONS).table
    columns = ["expected", "adjusted", "estimate", "sd"]
    np.testing.assert_allclose(second[columns] / scale, first[columns], atol=1e-5)


@pytest.mark.parametrize("method", ["raw", "js+", "hb", "min-sure", "sparse", "npmle"])
@pytest.mark.parametrize("binary", [False, True])
def test_every_method_shrinks_the_adjusted_values(method, binary):
    frame, truth = patients(size=150, sorting=2, binary=binary)
    table = ebshrink.fit(frame, method=method, **OPTIONS).table
    assert np.mean((table["estimate"] - truth) ** 2) < 0.2 * np.mean((table["raw"] - truth) ** 2)


def test_compare_scores_the_adjusted_values():
    frame, truth = patients(size=10, groups=60)
    table = ebshrink.compare(frame.assign(truth=truth[frame["g"]]), truth="truth", **OPTIONS).set_index("method")
    fit = ebshrink.fit(frame, **OPTIONS).table
    error = np.sum((fit["estimate"] - truth) ** 2) / np.sum((fit["adjusted"] - truth) ** 2)
    assert table.loc["auto", "error"] == pytest.approx(error, rel=1e-6)


@pytest.mark.parametrize("method", ["auto", "eb"])
def test_a_factor_of_the_groups_is_not_mistaken_for_the_effect_of_their_rows(method):
    """The regions differ in their level and in their x, which hardly varies within a group."""
    random, g = np.random.default_rng(0), np.arange(2000) % 200
    x = random.normal((g % 4 + random.normal(0, 0.3, 200)[g]), 0.05)
    frame = pd.DataFrame({"g": g, "region": g % 4, "x": x, "y": random.normal(2 * (g % 4) + 0.5 * x, 0.5)})
    estimate, se = slope(ebshrink.fit(frame, group="g", value="y", adjust="x", factor="region", method=method), "x")
    assert abs(estimate - 0.5) < 3 * se < 0.3


@pytest.mark.parametrize("levels", [2, 4, 30])
def test_a_balanced_design_gives_the_targets_nothing_to_go_by(levels):
    """Each group meets every level equally often, so its mix says nothing, and must not give its own rows away."""
    random, (g, level) = np.random.default_rng(levels), np.divmod(np.arange(24_000) // (600 // levels), levels)
    frame = pd.DataFrame({"g": g, "c": level, "y": random.normal(random.normal(0, 0.05, 40)[g])})
    table = ebshrink.fit(frame, group="g", value="y", adjust_factor="c").table
    assert table["target"].std() < 0.1 * table["raw"].std()
