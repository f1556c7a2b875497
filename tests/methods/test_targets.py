"""Named targets, regressions, strata and several group columns, under every method."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

from ebshrink import InputError
from tests.methods.samples import (
    METHODS,
    ROLES,
    TARGETED,
    TRANSFORMING,
    assert_same,
    assert_sound,
    counts,
    estimates,
    every_likelihood,
    every_method,
    table_of,
)

pytestmark = pytest.mark.slow

SHRINKING = [name for name in TARGETED if name != "raw"]


@pytest.mark.parametrize("method", SHRINKING)
@every_likelihood
@pytest.mark.parametrize("named", [{"target": 0.25}, {"target_column": "guess"}])
def test_a_named_target_is_obeyed(method, kind, named):
    sample = table_of(kind)
    table = sample.fit(method, **named).table
    assert_allclose(table["target"], named.get("target") or sample.data.groupby("id")["guess"].first())
    # Each estimate lies between its raw value and the target, give or take the quarter count that transforms add.
    slack = 0.25 / table["n"] if method in TRANSFORMING and kind in ("proportions", "rates") else 1e-12
    ends = table[["raw", "target"]]
    assert table["estimate"].between(ends.min(axis=1) - slack, ends.max(axis=1) + slack).all()
    assert (table["estimate"] - table["target"]).abs().sum() < 0.99 * (table["raw"] - table["target"]).abs().sum()


@pytest.mark.parametrize("method", TARGETED)
def test_a_column_of_targets_is_the_same_as_shrinking_the_differences_to_zero(method):
    sample = table_of("estimates")
    differences = sample.changed(lambda data: data.assign(x=data["x"] - data["guess"])).fit(method, target="zero").table
    assert_same(sample.fit(method, target_column="guess").table, differences, origin=sample.data["guess"].to_numpy())


@pytest.mark.parametrize("named", [{"target": "zero"}, {"target_column": "guess"}, {"covariate": "dose"}])
def test_npmle_refuses_a_target(named):
    with pytest.raises(InputError, match="npmle has no target"):
        table_of("estimates").fit("npmle", **named)


@pytest.mark.parametrize("method", SHRINKING)
@pytest.mark.parametrize("kind", ["proportions", "rates"])
def test_only_transformed_counts_can_be_shrunk_toward_zero(method, kind):
    if method in TRANSFORMING:
        assert (table_of(kind).fit(method, target="zero").table["target"] == 0).all()
    else:
        with pytest.raises(InputError, match="target 0 is impossible"):
            table_of(kind).fit(method, target="zero")


@pytest.mark.parametrize("method", SHRINKING)
@pytest.mark.parametrize("kind", ROLES)
def test_a_real_covariate_is_found_and_lowers_the_error(method, kind):
    sample = table_of(kind, groups=60, spread=0.15, slope=0.8)
    truth = sample.data.groupby("id")["truth"].first().to_numpy() - 0.1 * (kind == "two-arm")
    with_it, without = sample.fit(method, covariate="dose"), sample.fit(method, target="mean")
    assert_sound(with_it.table)
    slope = with_it.summary["coefficients"][1]
    assert slope["term"] == "dose"
    assert slope["estimate"] > 3 * slope["se"] > 0
    assert ((with_it.table["estimate"] - truth) ** 2).sum() < ((without.table["estimate"] - truth) ** 2).sum()


@pytest.mark.parametrize("method", TARGETED)
@pytest.mark.parametrize("kind", ["estimates", "proportions"])
def test_the_coding_of_covariates_does_not_matter(method, kind):
    sample = table_of(kind, groups=20, slope=0.5)
    recoded = sample.changed(
        lambda data: data.assign(
            dose=1e9 - 1e6 * data["dose"], region=data["region"].map({"N": "z", "S": "a", "W": "m"})
        )
    )
    table = sample.fit(method, covariate="dose", factor="region").table
    assert_same(recoded.fit(method, covariate=["region", "dose"]).table, table, within=1e-4)


@pytest.mark.parametrize("method", TARGETED)
@pytest.mark.parametrize("kind", ["proportions", "rates"])
def test_a_level_with_no_events_stays_finite_and_low(method, kind):
    table = counts(kind, [0, 0, 0, 0, 9, 14, 6, 11, 17, 8], 40, ward=[*"aaaabbbbbb"]).fit(method, factor="ward").table
    assert_sound(table)
    assert (table["estimate"][:4] < 0.02).all()
    assert (table["upper"][:4] > 1 / 160).all()


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda data: data.assign(other=2 * data["dose"] + 1), "'other'.*collinear"),
        (lambda data: data.assign(other=3.0), "'other'.*constant"),
        (lambda data: data.assign(other=data["x"]), "'other'.*unit-0000"),
    ],
)
def test_a_covariate_that_cannot_be_used_is_named(change, message):
    with pytest.raises(InputError, match=message):
        table_of("rows").changed(change).fit("eb", covariate=["dose", "other"])


@pytest.mark.parametrize("method", [method for method in TARGETED if method != "auto"])
def test_a_group_that_lacks_a_covariate_keeps_its_raw_estimate_and_changes_nothing(method):
    sample = table_of("estimates")
    table = sample.changed(lambda data: data.assign(dose=data["dose"].drop(3))).fit(method, covariate="dose").table
    assert table["estimate"][3] == table["raw"][3]
    assert table["upper"][3] - table["raw"][3] == pytest.approx(1.96 * table["raw_se"][3], rel=1e-3)
    assert_same(
        table.drop(3), sample.changed(lambda data: data.drop(3)).fit(method, covariate="dose").table, within=1e-4
    )


@every_method
@every_likelihood
def test_each_stratum_is_fitted_as_if_alone(method, kind):
    sample = table_of(kind, groups=21)
    result = sample.fit(method, by="region")
    assert list(result.table.columns[:2]) == ["region", "id"]
    assert [stratum["by"] for stratum in result.summary["strata"]] == [{"region": name} for name in "NSW"]
    alone = sample.changed(lambda data: data[data["region"] == "S"]).fit(method)
    within = result.table[result.table["region"] == "S"]
    assert_same(within, alone.table)
    assert list(within["rank"]) == list(alone.table["rank"])
    assert result.summary["strata"][1]["sigma2"] == pytest.approx(alone.summary["sigma2"])


@pytest.mark.parametrize("method", [name for name in METHODS if name not in ("raw", "zeta", "tau2")])
@every_likelihood
def test_a_stratum_too_small_to_fit_keeps_its_raw_estimates(method, kind):
    sample = table_of(kind).changed(lambda data: data.assign(site=np.where(data["id"] == "unit-0005", "tiny", "big")))
    result = sample.fit(method, by="site")
    tiny = result.table.set_index("site").loc["tiny"]
    assert tiny["lower"] < tiny["estimate"] == tiny["raw"] < tiny["upper"]
    assert "too few groups" in tiny["note"]
    assert any("'tiny'" in note for note in result.summary["notes"])


@every_method
def test_several_columns_can_name_a_group(method):
    sample = table_of("rows", groups=12)
    split = sample.changed(lambda data: data.assign(major=data["id"].str[:-1], minor=data["id"].str[-1].astype(int)))
    table = split.fit(method, group=["major", "minor"]).table
    alone = {"target": "mean"} if method == "auto" else {}  # which would otherwise borrow along each column
    assert list(table["major"] + table["minor"].astype(str)) == sorted(set(sample.data["id"]))
    assert pd.api.types.is_integer_dtype(table["minor"])
    assert_same(split.fit(method, group=["major", "minor"], **alone).table, sample.fit(method, **alone).table)


def trending_counts(kind):
    random = np.random.default_rng(0)
    size = np.round(10 ** random.uniform(1, 3, 150)).astype(int)
    return counts(kind, random.binomial(size, 0.1 * np.log10(size)), size)


def test_the_default_learns_a_trend_in_size_and_says_so():
    result = trending_counts("proportions").fit("auto")
    trend = result.summary["size_trend"]
    for end in ("small", "large"):
        assert trend[f"{end}_target"] == pytest.approx(0.1 * np.log10(trend[f"{end}_n"]), abs=0.03)
    assert any(line.startswith("Small groups (n = ") for line in result.describe())


@pytest.mark.parametrize(("kind", "options"), [("proportions", {"target": "mean"}), ("ratios", {})])
def test_the_mean_as_target_and_ratios_get_no_trend(kind, options):
    result = trending_counts(kind).fit("auto", **options)
    assert result.summary["size_trend"] is None
    assert np.ptp(result.table["target"]) < 1e-12


@pytest.mark.parametrize(
    ("shape", "draw"),
    [
        ("conjugate", lambda random: random.normal(0, 2, 500)),
        ("heavy-tailed", lambda random: random.standard_cauchy(500)),
        ("nonparametric", lambda random: random.choice([-3, 3], 500)),
    ],
)
def test_the_default_finds_the_shape_of_the_true_values(shape, draw):
    random = np.random.default_rng(0)
    shapes = estimates(random.normal(draw(random))).fit("auto").summary["shapes"]
    assert max(shapes, key=shapes.get) == shape
    assert sum(shapes.values()) == pytest.approx(1)
