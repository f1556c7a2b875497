"""Every kind of data, from every kind of input, against statistics worked out separately."""

from dataclasses import replace
from fractions import Fraction
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy import inf, nan
from numpy.testing import assert_allclose, assert_array_equal
from statsmodels.stats.meta_analysis import effectsize_2proportions

from ebshrink.errors import InputError
from ebshrink.likelihoods.binomial import Proportions
from ebshrink.notes import Note
from tests.engines import group_notes

pytestmark = pytest.mark.slow

ROWS = {"group": "g", "value": "x"}
ARMS = {"successes": "a", "trials": "an", "control_successes": "c", "control_trials": "cn"}


def exact_moments(values, weights):
    pairs = [(Fraction(x), Fraction(w)) for x, w in zip(values, weights, strict=True)]
    mean = sum(w * x for x, w in pairs) / sum(w for _, w in pairs)
    return float(mean), float(sum(w * (x - mean) ** 2 for x, w in pairs))


def test_rows_are_sorted_by_label_and_keep_an_empty_group(read, source):
    found = read(source({"g": [10, 2, 10, 2, 2, 3, 10], "x": [1, 2, 3, 4, 9, nan, nan]}), **ROWS)
    assert [int(label) for label in found.labels["g"]] == [2, 3, 10]
    assert_allclose(found.groups.mean, [5, nan, 2])
    assert_allclose(found.groups.unit_se, [3**-0.5, inf, 2**-0.5])
    assert_allclose(
        [found.groups.size, found.groups.squares, found.groups.squares_df], [[3, 0, 2], [26, 0, 2], [2, 0, 1]]
    )
    assert (found.kind, found.groups.sigma, found.rows) == ("rows", None, 7)
    assert group_notes(found).tolist() == ["", "no usable data", ""]
    assert found.notes == (Note("rows_skipped", rows=2, weighted=False),)


@pytest.mark.parametrize(
    ("offsets", "unit"), [((1e9, 1e9, 1e9), 1), ((0, 1e9, -1e9), 1), ((0, 1, 2), 1e100), ((0, 1, 2), 1e-100)]
)
def test_weighted_squares_keep_their_digits(read, source, offsets, unit):
    rng = np.random.default_rng(1)
    frame = pd.DataFrame({"g": np.tile([0, 1, 2], 20), "w": rng.integers(1, 9, 60) / 4})
    frame["x"] = (np.tile(offsets, 20) + rng.integers(-16, 16, 60) / 8) * unit
    found = read(source(frame), **ROWS, weight="w").groups
    expected = [exact_moments(rows["x"], rows["w"]) for _, rows in frame.groupby("g")]
    assert_allclose(np.transpose([found.mean, found.squares]), expected, rtol=1e-11)
    assert_allclose(found.unit_se, frame.groupby("g")["w"].sum() ** -0.5)
    assert_array_equal([found.size, found.squares_df], [[20] * 3, [19] * 3])


def test_a_stratum_in_tiny_units_is_not_swamped_by_another(read, source):
    columns = {"s": list("aaaaabbbb"), "g": list("uuvvvuuvv"), "x": [1e9, 3e9, 2e9, 4e9, 6e9, 1e-9, 3e-9, 2e-9, 6e-9]}
    found = read(source(columns), **ROWS, by="s")
    assert found.labels.to_dict("list") == {"s": list("aabb"), "g": list("uvuv")}
    assert_allclose([found.groups.mean, found.groups.squares], [[2e9, 4e9, 2e-9, 4e-9], [2e18, 8e18, 2e-18, 8e-18]])


def test_unlabelled_and_empty_groups_survive_a_second_pass(read, source):
    found = read(source({"g": ["a", "a", None, None, "b"], "x": [1e9, 1e9 + 2, 1, 5, nan]}), **ROWS).groups
    assert_array_equal([found.mean, found.squares], [[1e9 + 1, nan, 3], [2, 0, 8]])


def test_equal_values_have_no_spread_at_all(read, source):
    found = read(source({"g": list("aaabbbbbbb"), "x": [0.1] * 3 + [0.7] * 7}), **ROWS).groups
    assert_array_equal([found.mean, found.squares], [[0.1, 0.7], [0, 0]])


def test_frequency_counts_identical_rows(read, source):
    frame = pd.DataFrame({"g": list("aabbb"), "x": [1.5, 4, 2, 7, 100], "f": [3, 1, 2, 5, 0]})
    found, spelt_out = (
        read(source(frame), **ROWS, frequency="f"),
        read(frame.loc[frame.index.repeat(frame["f"])], **ROWS),
    )
    for name in ("mean", "unit_se", "size", "squares", "squares_df"):
        assert_allclose(getattr(found.groups, name), getattr(spelt_out.groups, name))


def test_summaries_that_repeat_a_group_equal_the_rows_behind_them(read, source):
    rows = pd.DataFrame(
        {"g": list("bbbbbaaac"), "part": [1, 1, 2, 2, 2, 1, 1, 2, 1], "x": [1, 2, 4, 8, 9, 3, 5, 11, 6.5]}
    )
    parts = rows.groupby(["g", "part"], sort=False)["x"].agg(mean="mean", sd="std", n="size").reset_index()
    found, expected = read(source(parts), group="g"), read(rows, **ROWS)
    assert (found.kind, found.labels["g"].tolist()) == ("summaries", ["b", "a", "c"])
    for name in ("mean", "unit_se", "size", "squares", "squares_df"):
        assert_allclose(getattr(found.groups, name), getattr(expected.groups, name)[[1, 0, 2]])
    assert found.notes == (
        Note("columns_unused", columns=["part"]),
        Note("rows_combined", rows=4, groups=2, phases=False),
    )


@pytest.mark.parametrize(
    "outcomes", [[1, 0, 1, 0, 0], [True, False, True, False, False], ["Yes", "no", "YES", "No", "no"]]
)
def test_outcomes_are_binomial_unless_sigma_is_given(read, source, outcomes):
    data = source({"g": list("aaabb"), "x": outcomes})
    found = read(data)
    assert (found.kind, found.groups.rows, type(found.groups)) == ("binary", None, Proportions)
    assert_array_equal([found.groups.count, found.groups.size], [[2, 0], [3, 2]])
    assert_allclose(read(data, **ROWS, sigma=0.5).groups.mean, [2 / 3, 0])


def test_a_fraction_between_the_ends_of_0_and_1_is_no_outcome(read, source):
    data = source({"g": ["a"] * 3 + ["b"] * 2, "x": [0, 0.5, 1, 0, 1]})
    assert read(data, **ROWS).kind == "rows"
    with pytest.raises(InputError, match="fitted to outcomes of 0 or 1"):
        read(data, **ROWS, kind="binary")


def test_outcomes_refuse_a_weight_but_take_a_frequency(read):
    frame = pd.DataFrame({"g": list("aab"), "x": [1, 0, 1], "w": [3, 4, 5]})
    assert_array_equal(read(frame, **ROWS, frequency="w").groups.count, [3, 5])
    with pytest.raises(InputError, match="cannot take --weight"):
        read(frame, **ROWS, weight="w")


def test_estimates_keep_their_row_order_and_labels(read, source):
    data = source({"g": list("cabd"), "x": [3, 1, nan, 4], "s": [1, 2, 3, 4], "n": [4, 9, 1, 16]})
    found = read(data, value="x", se="s", n="n")
    assert found.labels.to_dict("list") == {"g": list("cabd")}
    assert_array_equal(found.groups.se_df, [3, 8, inf, 15])
    assert_allclose(
        [found.groups.mean, found.groups.unit_se, found.groups.size], [[3, 1, nan, 4], [1, 2, inf, 4], [4, 9, 1, 16]]
    )
    known = read(data, **ROWS, sigma=2, n="n")
    assert (known.kind, known.groups.sigma, known.labels["g"].tolist()) == ("estimates", 2, list("cabd"))
    assert_allclose(known.groups.unit_se, [1 / 2, 1 / 3, inf, 1 / 4])
    alone = read(data, **ROWS, sigma=2)
    assert (alone.kind, alone.labels["g"].tolist()) == ("estimates", list("cabd"))
    assert np.isnan(alone.groups.size).all()


def test_counts_combine_and_leave_out_half_given_rows(read, source):
    data = source({"g": list("babac"), "y": [1, 2, 3, nan, 400_000_001], "n": [10, 20, 30, 40, 1_000_000_000]})
    for roles, kind in (
        ({"successes": "y", "trials": "n"}, "proportions"),
        ({"events": "y", "expected": "n"}, "ratios"),
    ):
        found = read(data, group="g", **roles)
        assert found.kind == kind
        assert_array_equal([found.groups.count, found.groups.size], [[4, 2, 400_000_001], [40, 20, 1e9]])
        assert_allclose(found.groups.count_squares[:2], [1 / 10 + 9 / 30, 4 / 20])
        assert_array_equal([found.groups.rows, found.groups.size_squares], [[2, 1, 1], [1000, 400, 1e18]])


def test_a_rate_gives_the_count_it_was_rounded_from(read, source):
    found = read(source({"r": [0.378, 0.33, 0.25, nan], "n": [45, 3, 10, 0]}), value="r", trials="n")
    assert_array_equal(found.groups.count, [17, 1, 2.5, 0])


@pytest.mark.parametrize(
    ("effect", "statistic"), [(None, "diff"), ("log-ratio", "risk-ratio"), ("log-odds", "odds-ratio")]
)
def test_two_arms(read, source, effect, statistic):
    a, an, c, cn = np.array(
        [[4, 6, 0, 0, 9, 0], [123, 306, 50, 20, 9, 0], [11, 29, 3, 0, 2, 1], [139, 303, 40, 20, 9, 5]]
    )
    found = read(source({"a": a, "an": an, "c": c, "cn": cn}), **ARMS, effect=effect).groups
    half = np.array([0, 0, 0.5, 0.5, 0.5, 0.5])
    value, variance = effectsize_2proportions(a + half, an + 2 * half, c + half, cn + 2 * half, statistic=statistic)
    assert_allclose(found.mean[:5], value[:5] if effect else a[:5] / an[:5] - c[:5] / cn[:5], atol=1e-15)
    assert_allclose(found.unit_se, [*np.sqrt(variance[:5]), inf])
    assert_array_equal(found.size, an + cn)


def test_wide_equals_long(read, source):
    frame = pd.DataFrame(
        {"day": ["Mon", "Tue", "Wed", "Total"], "b": [1, 2, 6, 9], "a": [4.5, nan, 5.5, 10], "c": [nan] * 4}
    )
    found = read(source(frame), wide=True)
    assert (found.kind, found.rows, found.labels.to_dict("list")) == ("wide", 4, {"group": ["a", "b", "c"]})
    assert_allclose(
        [found.groups.mean, found.groups.squares, found.groups.size], [[5, 3, nan], [0.5, 14, 0], [2, 3, 0]]
    )


def test_covariates_have_one_value_a_group_and_the_same_levels_from_any_source(read, source):
    columns = {"g": list("bbaa"), "x": [1, 2, 3, 5], "u": [0.5, 0.5, 2, 2], "area": [1.0, 1.0, 2.5, 2.5]}
    columns |= {"open": [True, True, False, False], "zone": ["NA", "NA", "EU", "EU"], "t": [7, 7, nan, nan]}
    found = read(source(columns), **ROWS, covariate=("u", "open", "zone"), factor="area", truth="t")
    assert_array_equal([found.numbers["u"], found.numbers["t"]], [[2, 0.5], [nan, 7]])
    assert pd.DataFrame(found.levels).to_dict("list") == {
        "open": ["False", "True"],
        "zone": ["EU", "NA"],
        "area": ["2.5", "1"],
    }


def test_rows_with_no_label_form_a_last_group(read, source):
    found = read(source({"g": ["b", None, "a", None], "h": [1, 1, 1, 1], "x": [1, 2, 3, 4]}), **ROWS)
    assert found.labels["g"].isna().tolist() == [False, False, True]
    assert_array_equal(found.groups.mean, [3, 1, 3])
    assert group_notes(found).tolist() == ["", "", "no label"]


def test_several_group_columns(read, source):
    found = read(source({"g": list("baab"), "h": list("xyxx"), "x": [1, 2, 3, 4]}), group=("g", "h"), value="x")
    assert found.labels.to_dict("list") == {"g": list("aab"), "h": list("xyx")}
    assert_array_equal(found.groups.mean, [3, 2, 2.5])


def test_a_stored_model_decides_how_new_data_are_read(read):
    frame = pd.DataFrame({"g": ["a", "b"], "x": [0, 1], "u": [3, 4]})
    found = read(frame, **ROWS, covariate="u", kind="rows", categorical=("u",))
    assert (found.kind, found.levels["u"].tolist()) == ("rows", ["3", "4"])
    assert read(frame.head(1), **ROWS, sigma=1, kind="rows").groups.size.tolist() == [1]
    with pytest.raises(InputError, match=r"'x' is 2, but the model was fitted to outcomes"):
        read(frame.assign(x=[0, 2]), **ROWS, kind="binary")
    with pytest.raises(InputError, match="'u' is 'north', which is not a number"):
        read(frame.assign(u=["north", "south"]), **ROWS, covariate="u", kind="rows")


@pytest.mark.parametrize(
    "labels", [[3, 1], pd.Categorical(["z", "a"], ["z", "a"]), pd.to_datetime(["2024-02-01", "2024-01-01"]), [" a", 7]]
)
def test_a_frame_is_unchanged_and_its_labels_merge_back(read, labels):
    frame = pd.DataFrame({"g": labels, "x": [1.0, 2.0]}, index=[5, 5])
    before = frame.copy(deep=True)
    found = read(frame, **ROWS)
    pd.testing.assert_frame_equal(frame, before)
    assert found.labels["g"].dtype == frame["g"].dtype
    assert frame.merge(found.labels.assign(mean=found.groups.mean))["mean"].tolist() == [1, 2]


def test_a_named_index_is_a_column(read):
    frame = pd.DataFrame({"g": list("aabb"), "x": [1, 3, 4, 8]}).groupby("g")["x"].agg(["mean", "std", "count"])
    assert read(frame).roles.as_options() == ["--group", "g", "--value", "mean", "--sd", "std", "--n", "count"]


def test_awkward_column_names_are_only_names(read, source):
    names = ['a"; DROP TABLE t; --', "^.*$", "position"]
    found = read(
        source(dict(zip(names, (list("wxyz"), [1, 2, 3, 5], [9] * 4), strict=True))),
        group=names[0],
        successes=names[1],
        trials=names[2],
    )
    assert found.labels.to_dict("list") == {names[0]: list("wxyz")}
    assert_array_equal(found.groups.count, [1, 2, 3, 5])


def test_the_bcg_counts_give_the_published_log_risk_ratios(read):
    path = Path(__file__).parents[2] / "data" / "bcg.csv"
    arms = dict(zip(ARMS, ("vaccinated_cases", "vaccinated_total", "control_cases", "control_total"), strict=True))
    found = read(path, **arms, effect="log-ratio").groups
    assert_allclose(np.transpose([found.mean, found.unit_se]), pd.read_csv(path)[["log_rr", "se"]], rtol=1e-12)


def test_a_histogram_equals_its_rows(read, source, assert_same):
    rows = pd.DataFrame({"g": list("bbbbaac"), "x": [1, 5, 5, 2.5, 5, 5, 1]})
    counts = pd.crosstab(rows["g"], rows["x"]).replace(0, nan).rename(columns="{:g} stars".format).reset_index()
    found = read(source(counts), histogram=True)
    assert_same(replace(found, rows=7), read(rows, **ROWS))
    with pytest.raises(InputError, match=r"rename '6\+'"):
        read(counts.assign(**{"6+": 1}), histogram=True)


def test_outcomes_with_their_own_chances_are_observed_and_expected_counts(read, source):
    data = source({"g": list("bbaa"), "x": [1, 0, 0, 0], "p": [0.5, 0.25, 0.125, 0.25], "k": [0, 2, 1, 0]})
    found = read(data, **ROWS, expected="p")
    assert_array_equal([found.groups.count, found.groups.size], [[0, 1], [0.375, 0.75]])
    assert (found.kind, found.groups.rows, found.notes) == ("ratios", None, ())
    with pytest.raises(InputError, match="give --events"):
        read(data, group="g", value="k", expected="p")
