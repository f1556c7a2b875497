"""Verdicts at a false discovery rate, and the overall summary."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import stats
from statsmodels.stats.meta_analysis import combine_effects
from statsmodels.stats.multitest import multipletests

import ebshrink
from benchmarks import verdicts
from tests.methods.samples import ROLES, counts, estimates, every_likelihood, every_method, table_of

pytestmark = pytest.mark.slow

REFERENCE = Path(__file__).parents[1] / "reference"


@pytest.mark.parametrize("kind", [verdicts.estimates, verdicts.proportions, verdicts.two_arms])
@pytest.mark.parametrize("nulls", [0.5, 0.9, 1])
def test_few_verdicts_are_wrong_and_few_are_missed(kind, nulls):
    wrong, se, found = verdicts.rates(verdicts.simulate(kind, 600, nulls, draws=5, fdr=0.1))
    assert wrong <= 1.25 * 0.1 + 2 * se
    assert found > 0.9 or nulls != 0.9


def test_under_a_bell_curve_the_false_sign_rate_is_at_least_the_least_bayes_factor():
    """exp(−z²/2) for the posterior's z (Edwards, Lindman and Savage 1963), which rules where no group is null."""
    data = estimates(np.random.default_rng(0).normal(0, 3**0.5, 2000)).data
    table = ebshrink.fit(data, value="x", se="se", method="linear", tau2=2, target=0, fdr=0.1).table
    ratio = table["lfsr"] / np.exp(-((table["estimate"] / table["sd"]) ** 2) / 2)
    assert ratio.min() == pytest.approx(1)
    assert ratio.median() == pytest.approx(1)


@every_method
@every_likelihood
def test_verdicts_agree_with_the_rest_of_the_table(method, kind):
    sample = table_of(kind, groups=30, spread=1)
    result, plain = sample.fit(method, threshold=0.3, fdr=0.1), sample.fit(method, threshold=0.3).table
    table = result.table
    pd.testing.assert_frame_equal(table[plain.columns], plain)
    assert (table["verdict"] != "").any()
    assert (table.loc[table["verdict"] == "above", "estimate"] > 0.3).all()
    assert (table.loc[table["verdict"] == "below", "estimate"] < 0.3).all()
    assert (table.loc[table["verdict"] != "", "q"] <= 0.1).all()
    assert table.sort_values("lfsr")["q"].round(9).is_monotonic_increasing
    assert (table["lfsr"] >= table[["p_above", "p_below"]].min(axis=1) - 1e-12).all()
    assert result.summary["verdicts"]["above"] == (table["verdict"] == "above").sum()


def test_without_a_prior_q_is_benjamini_and_hochbergs():
    x = np.array([0.1, -3.2, 2.4, 1.1, 4.0, -0.6, 2.1])
    table = estimates(x).fit("raw", threshold=0, fdr=0.05).table
    assert_allclose(table["q"], multipletests(2 * stats.norm.sf(np.abs(x)), method="fdr_bh")[1])


@pytest.mark.parametrize(
    ("kind", "options", "expected"),
    [
        ("two-arm", {"threshold": 0.1}, ("threshold", 0.1)),
        ("two-arm", {"target": 0.2}, ("no effect", 0)),
        ("proportions", {"target": 0.2}, ("target", 0.2)),
        ("proportions", {"target_column": "guess"}, ("target", None)),
    ],
)
def test_the_reference_is_the_first_that_applies(kind, options, expected):
    rule = table_of(kind).fit("auto", fdr=0.05, **options).summary["verdicts"]
    assert (rule["reference_kind"], rule["reference"]) == expected


def test_a_stored_model_compares_new_groups_with_the_fitted_mean(tmp_path):
    sample = table_of("estimates", groups=40, spread=1)
    result = sample.fit("auto", fdr=0.1)
    assert result.summary["verdicts"]["reference"] == result.summary["overall"]["estimate"]
    result.save(tmp_path / "model.json")
    assert_allclose(ebshrink.load(tmp_path / "model.json").predict(sample.data)["lfsr"], result.table["lfsr"])


def test_the_prostate_genes_are_not_called_freely():
    """ashr 2.2-63 passes 13, 23 and 57."""
    table = ebshrink.fit(ebshrink.example("prostate_z"), group="gene", value="z", sigma=1, threshold=0, fdr=0.05).table
    assert_allclose([(table["lfsr"] < level).sum() for level in (0.05, 0.1, 0.2)], [13, 23, 57], rtol=0.2)


def test_the_overall_summary_is_metafors():
    expected = json.loads((REFERENCE / "school_calendars_metafor.json").read_text())["one_level"]
    data, roles = ebshrink.example("school_calendars"), {"value": "yi", "variance": "vi"}
    overall, default = (ebshrink.fit(data, **roles, method=name).summary["overall"] for name in ("eb", "auto"))
    assert {key: overall[key] for key in expected if key != "tau2"} == pytest.approx(
        {key: value for key, value in expected.items() if key != "tau2"}, rel=1e-4
    )
    assert default["lower"] < overall["estimate"] < default["upper"]


@pytest.mark.parametrize("method", ["auto", "js+", "sparse", "npmle"])
def test_a_prior_of_no_set_shape_has_the_moment_estimate_of_its_variance(method):
    sample = table_of("estimates", groups=40)
    result = sample.fit(method)
    gaps, se = result.table["raw"] - result.table["target"], result.table["raw_se"]
    expected = combine_effects(gaps.to_numpy(), se.to_numpy() ** 2, method_re="pm").tau2
    assert result.summary["tau2"] == pytest.approx(expected, rel=1e-4)
    assert result.summary["overall"]["q"] == pytest.approx(
        combine_effects(sample.data["x"].to_numpy(), se.to_numpy() ** 2).q
    )


def test_the_overall_interval_of_a_few_rare_counts_stays_in_range():
    overall = counts("proportions", [0, 1, 0, 2, 0], [50, 80, 20, 300, 40]).fit("auto").summary["overall"]
    assert 0 <= overall["prediction_lower"] <= overall["lower"] < overall["estimate"] < overall["upper"] < 0.05


def test_items_with_few_ratings_do_not_take_the_chances_of_being_best():
    random = np.random.default_rng(0)
    sizes, quality = np.ceil(random.lognormal(1.8, 1.5, 600)).astype(int), random.beta(9, 3, 600)
    item = np.repeat(np.arange(600), sizes)
    data = pd.DataFrame(
        {"item": item, "stars": 1 + random.binomial(4, random.beta(2 * quality[item], 2 - 2 * quality[item]))}
    )
    table = ebshrink.fit(data, group="item", value="stars", top=10).table
    assert table.loc[table["n"] <= 3, "p_top"].sum() < 10 / 2


@pytest.mark.parametrize("options", [{}, {"covariate": "c"}, {"method": "eb"}, {"method": "js+"}], ids=str)
def test_exact_nulls_are_allowed_for_where_the_prior_is_smooth_or_centred_elsewhere(options):
    random, shares = np.random.default_rng(0), []
    for _ in range(8):
        n, c = np.exp(random.uniform(7, 11, 200)).astype(int), random.normal(size=200)
        lift = (random.random(200) < np.where(n > 8000, 0.5, 0.05)) * random.uniform(0.005, 0.03, 200) * np.sign(c + 1)
        data = pd.DataFrame({"y": random.binomial(n, 0.1 + lift), "size": n, "y0": random.binomial(n, 0.1), "size0": n})
        verdict = ebshrink.fit(data.assign(c=c), **ROLES["two-arm"], fdr=0.05, **options).table["verdict"]
        truth = np.array(["below", "", "above"])[np.sign(lift).astype(int) + 1]
        shares.append((verdict != truth)[verdict != ""].mean())
    assert np.mean(shares) <= 1.25 * 0.05 + 2 * stats.sem(shares)


def test_the_overall_interval_allows_for_a_trend_that_is_carried_to_noisy_groups():
    random, covered = np.random.default_rng(0), []
    for _ in range(30):
        n = random.lognormal(4, 1.5, 40)
        data = pd.DataFrame({"x": random.normal(0.2 * np.log(n), 3 / n**0.5), "se": 3 / n**0.5, "n": n})
        overall = ebshrink.fit(data, value="x", se="se", n="n").summary["overall"]
        covered.append(overall["lower"] < 0.2 * 4 < overall["upper"])
    assert np.mean(covered) > 0.95 - 3 * np.sqrt(0.95 * 0.05 / 30)


def test_the_overall_ratio_of_identical_arms_with_few_events_is_unbiased():
    random = np.random.default_rng(0)
    y, y0 = random.binomial([[200], [1800]], np.full(200, 0.01))
    data = pd.DataFrame({"y": y, "size": 200, "y0": y0, "size0": 1800})
    overall = ebshrink.fit(data, **ROLES["two-arm"], effect="log-ratio", target="zero").summary["overall"]
    assert abs(overall["estimate"]) < 3 * overall["se"]
    assert overall["q"] == pytest.approx(199, abs=3 * np.sqrt(2 * 199))
