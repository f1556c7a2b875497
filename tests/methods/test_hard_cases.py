"""Data that break other tools, each under every method and kind of data that it can occur with."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import stats

import ebshrink
from tests.methods.samples import (
    METHODS,
    ROLES,
    TRANSFORMING,
    Table,
    assert_same,
    assert_sound,
    counts,
    estimates,
    every_likelihood,
    every_method,
    table_of,
)

pytestmark = pytest.mark.slow

CASES = Path(__file__).parents[1] / "cases"
FLEXIBLE = ["auto", "sparse", "npmle"]
both_counts = pytest.mark.parametrize("kind", ["proportions", "rates"])


def case(name, method, **options):
    return ebshrink.fit(CASES / f"{name}.csv", **METHODS[method], **options)


def test_the_base_case():
    result = case("base", "eb")
    assert result.summary["tau2"] == pytest.approx(6)
    assert_allclose(result.table["estimate"], [3.6, 4.8, 6, 7.2, 8.4])


@every_method
def test_an_exact_value_is_kept_and_stays_out_of_the_fit(method):
    with pytest.raises(ebshrink.InputError, match="'f'"):
        case("zero_se", method)
    table = case("zero_se", method, exact_zero_se=True, threshold=6, top=2).table
    assert list(table.loc[5, ["estimate", "sd", "lower", "upper", "p_above", "p_below"]]) == [7, 0, 7, 7, 1, 0]
    assert_same(table[:5], case("base", method).table)


@every_method
@pytest.mark.parametrize(("name", "row"), [("infinite_se", 5), ("missing_value", 2)])
def test_an_estimate_with_no_information_gets_the_prior(method, name, row):
    table = case(name, method).table
    assert_same(table.drop(row), case("base", method).table)
    assert table["note"][row]
    if method != "raw":
        assert table["estimate"][row] == pytest.approx(6, abs=0.01)
        assert table["lower"][row] < 6 < table["upper"][row]
    elif name == "missing_value":
        assert np.isnan(table["estimate"][row])


@every_method
@pytest.mark.parametrize("kind", ROLES)
def test_a_group_with_no_data_gets_the_prior_and_changes_nothing(method, kind):
    sample = table_of(kind)
    nothing = {"x": np.nan, "s": np.nan, "y": np.nan if kind == "binary" else 0, "size": 0, "y0": 0, "size0": 0}
    table = sample.changed(lambda data: pd.concat([data, data[:1].assign(id="void", **nothing)])).fit(method).table
    assert_same(table[:-1], sample.fit(method).table)
    void = table.iloc[-1]
    assert void["note"]
    if method == "raw":
        assert np.isnan(void["estimate"])
    else:
        assert table["raw"].min() < void["estimate"] < table["raw"].max()
        assert void["lower"] < void["estimate"] < void["upper"]
        assert void["shrinkage"] == pytest.approx(1)


@pytest.mark.parametrize("method", ["eb", "js+", "min-sure"])
def test_groups_that_cannot_be_told_apart_keep_real_intervals(method):
    result = case("no_spread", method)
    assert_allclose(result.table["estimate"], 10)
    assert (result.table["sd"] >= 0.447).all()
    assert any("cannot be told apart" in note for note in result.summary["notes"])


@every_method
@every_likelihood
def test_identical_groups_get_identical_sound_results(method, kind):
    data = pd.DataFrame({"id": np.repeat([*"abcdef"], 2), "x": np.tile([0.2, 0.4], 6)})
    sample = {"rows": Table(data, {"group": "id", "value": "x"}), "estimates": estimates([0.3] * 6, 0.1)}
    table = sample.get(kind, counts(kind, [30] * 6, 100)).fit(method).table
    assert_sound(table)
    assert_allclose(table["estimate"], 0.3, atol=0.003)
    assert (table["rank"] == 1).all()


def with_an_outlier(kind):
    if kind == "estimates":
        return Table(pd.read_csv(CASES / "outlier.csv"), {"value": "estimate", "se": "se"})
    if kind == "rows":
        x = np.add.outer(pd.read_csv(CASES / "outlier.csv")["estimate"].to_numpy(), [-1, 1]).ravel()
        return Table(pd.DataFrame({"id": np.repeat(range(9), 2), "x": x}), {"group": "id", "value": "x"})
    return counts(kind, [94, 97, 99, 100, 101, 102, 103, 104, 9000], 10_000)


@pytest.mark.parametrize("method", [name for name in METHODS if name not in ("zeta", "tau2")])
@every_likelihood
def test_a_far_outlier_stays_where_it_is(method, kind):
    table = with_an_outlier(kind).fit(method).table
    assert_sound(table)
    assert abs(table["estimate"][8] - table["raw"][8]) < table["raw_se"][8]
    if method in FLEXIBLE:
        assert np.ptp(table["estimate"][:8]) <= np.ptp(table["raw"][:8]) / 2


@pytest.mark.parametrize("method", FLEXIBLE)
@pytest.mark.parametrize("groups", [12, 40, 200])
@pytest.mark.parametrize("shape", ["two clusters", "half null", "cauchy"])
def test_widely_separated_groups_are_not_made_less_certain_than_raw(method, groups, shape):
    random, odd = np.random.default_rng(0), np.arange(groups) % 2
    truth = {"two clusters": 50 * odd, "half null": odd * random.normal(0, 50, groups)}
    table = estimates(random.normal(truth.get(shape, 10 * random.standard_cauchy(groups)))).fit(method).table
    assert np.mean(table["sd"] ** 2) < 1.5


@every_method
@both_counts
def test_no_events_at_all_give_small_estimates_and_a_note(method, kind):
    result = counts(kind, 0, [20, 40, 60, 80]).fit(method)
    assert_sound(result.table)
    assert result.table["estimate"].between(0, 0.02).all()
    assert (result.table["upper"] > 1 / 200).all()
    assert any("Every count is zero" in note for note in result.summary["notes"])


@every_method
def test_no_failures_at_all_mirror_that(method):
    table = counts("proportions", [20, 40, 60, 80], [20, 40, 60, 80]).fit(method).table
    assert_sound(table)
    assert table["estimate"].between(0.98, 1).all()
    assert (table["lower"] < 1 - 1 / 200).all()


@every_method
@both_counts
def test_counts_that_vary_less_than_chance_stay_near_their_mean(method, kind):
    table = counts(kind, [9, 10, 10, 11], 100).fit(method).table
    assert_sound(table)
    assert (table["upper"] - table["lower"] > 0.05).all()
    if method == "eb":
        assert_allclose(table["estimate"], 0.1)
    elif method != "js":
        assert_allclose(table["estimate"], 0.1, atol=0.011)


@every_method
def test_a_row_of_totals_changes_nothing(method):
    without = ebshrink.fit(pd.read_csv(CASES / "total_row.csv")[:-1], **METHODS[method]).table
    assert_same(case("total_row", method).table, without)


def test_two_groups_keep_their_raw_rates_with_jeffreys_intervals():
    result = case("two_groups", "auto")
    assert list(result.table["estimate"]) == [0.03, 0.045]
    limits = stats.beta.ppf([0.025, 0.975], [[30.5], [45.5]], [[970.5], [955.5]])
    assert_allclose(result.table[["lower", "upper"]], limits, rtol=1e-5)
    assert any("Too few groups" in note for note in result.summary["notes"])


@pytest.mark.parametrize("kind", ROLES)
@pytest.mark.parametrize("groups", [1, 2, 3])
def test_too_few_groups_are_kept_raw_by_default_and_refused_by_james_stein(kind, groups):
    sample = table_of(kind, groups)
    table = sample.fit("auto").table
    assert (table["estimate"] == table["raw"]).all()
    assert (table["lower"] < table["upper"]).all()
    with pytest.raises(ebshrink.InputError, match="js needs at least 4 groups"):
        sample.fit("js")


@every_method
def test_one_row_a_group_needs_a_known_noise(method):
    with pytest.raises(ebshrink.InputError, match=r"--sigma or --se"):
        case("single_rows", method, group="store", value="sales")


@every_method
def test_a_noise_estimated_from_one_repeat_gives_finite_results(method):
    data = pd.DataFrame({"id": [*"aabcdefg"], "x": [1.0, 2, 4, 0, 7, 3, 5, 9]})
    assert_sound(Table(data, {"group": "id", "value": "x"}).fit(method).table)


@pytest.mark.parametrize("method", [name for name in METHODS if name != "zeta"])
@both_counts
def test_a_billion_trials_leave_the_raw_rates_alone(method, kind):
    table = counts(kind, np.array([21, 26, 29, 30, 33, 38]) * 10**7, 10**9).fit(method).table
    assert_sound(table)
    assert_allclose((table["estimate"] - table["raw"]) / table["raw_se"], 0, atol=0.2)
    assert_allclose(table["sd"], table["raw_se"], rtol=0.2)


@pytest.mark.parametrize("method", ["eb", "hb"])
def test_tiny_differences_in_a_billion_trials_are_shrunk_like_normal_data(method):
    y = 3 * 10**8 + np.array([-40, -25, -5, 0, 10, 20, 45, -15, 30, -20]) * 1000
    table = counts("proportions", y, 10**9).fit(method).table
    variance, squares = 0.21 / 10**9, ((y / 10**9 - 0.3) ** 2).sum()
    normal = estimates(y / 10**9, variance**0.5).fit("hb").table["shrinkage"]
    assert_allclose(table["shrinkage"], normal if method == "hb" else 10 * variance / squares, rtol=1e-3)


@pytest.mark.parametrize("method", [name for name in METHODS if name not in TRANSFORMING])
def test_groups_that_are_all_or_nothing(method):
    size = np.array([2, 8, 435, 27991560, 66792753, 20309469, 4, 43, 34, 20, 2, 2, 42, 3, 3308953, 365665283, 806])
    table = counts("proportions", size * np.resize([1, 0, 1, 0, 0, 1, 1], len(size)), size).fit(method).table
    assert_sound(table)
    assert_allclose(table["estimate"], table["raw"], atol=0.1)


@pytest.mark.parametrize("method", ["auto", "raw", "hb", "eb", "sparse"])
@both_counts
def test_a_covariate_that_separates_the_counts(method, kind):
    dose = np.append(np.random.default_rng(0).normal(0, 0.01, 19), 1e9)
    table = counts(kind, [0] * 19 + [90], 90, dose=dose).fit(method, covariate="dose").table
    assert_sound(table)
    assert_allclose(table["estimate"], table["raw"], atol=0.05)


@every_method
def test_a_group_column_named_like_a_result_is_kept(method):
    table = (
        table_of("estimates").changed(lambda data: data.rename(columns={"id": "rank"})).fit(method, group="rank").table
    )
    assert table["rank_group"][0] == "unit-0000"
    assert list(table["rank"]) == list(table["estimate"].round(9).rank(ascending=False, method="min"))


@pytest.mark.parametrize("method", ["auto", "hb", "eb", "sparse"])
@both_counts
def test_a_covariate_with_one_extreme_value_is_fitted(method, kind):
    sample = table_of(kind, groups=30, spread=1, slope=1)
    extreme = sample.changed(lambda data: pd.concat([data, data[:1].assign(id="far", dose=-5000.0, y=0)]))
    assert_sound(extreme.fit(method, covariate="dose").table)


@both_counts
@pytest.mark.parametrize("seed", range(4))
def test_sizes_from_one_to_a_billion_with_wild_rates(kind, seed):
    random = np.random.default_rng(seed)
    size = np.ceil(10 ** random.uniform(-1, 9, 20)).astype(int)
    table = counts(kind, random.binomial(size, random.beta(0.2, 0.5, 20)), size).fit("auto").table
    assert_sound(table)
    assert ((table["estimate"] - table["raw"]).abs() < table["raw_se"])[size > 10**6].all()
