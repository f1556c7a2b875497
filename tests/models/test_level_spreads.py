"""Parents and categories whose groups are more varied than the others', against the rule that knows each spread."""

import json

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit

import ebshrink
from tests.models.tables import MEASURED

LEVELS, EACH = 6, 60
NESTED = {"group": "child", "within": "level"}
FAMILIES = {
    "estimates": MEASURED,
    "proportions": {"successes": "count", "trials": "size"},
    "rates": {"events": "count", "exposure": "size"},
}


def table(seed, family="estimates", ratio=4.0, each=EACH):
    """The first level's true values have `ratio` times the sd of the others'."""
    random = np.random.default_rng(seed)
    level = np.arange(LEVELS * each) % LEVELS
    mean, sd = random.normal(size=LEVELS)[level], np.where(level == 0, ratio, 1.0)
    data = pd.DataFrame({"child": np.arange(len(level)), "level": level, "mean": mean, "spread": sd**2})
    truth = random.normal(mean, sd)
    if family == "estimates":
        return data.assign(truth=truth, value=random.normal(truth, 1.3), se=1.3)
    if family == "proportions":
        truth = expit(0.2 * truth - 1.5)
        return data.assign(truth=truth, count=random.binomial(100, truth), size=100)
    truth = 0.15 * np.exp(0.2 * truth)
    return data.assign(truth=truth, count=random.poisson(100 * truth), size=100)


def joined(data, found, on="child"):
    return data.merge(found[[*np.atleast_1d(on), "estimate", "sd", "lower", "upper", "shrinkage"]], on=on)


def fitted(data, **options):
    return joined(data, ebshrink.fit(data, **options).table)


def assert_covers(rows):
    covered = (rows["lower"] < rows["truth"]) & (rows["truth"] < rows["upper"])
    assert covered.mean() == pytest.approx(0.95, abs=3 * np.sqrt(0.95 * 0.05 / len(rows)))


@pytest.mark.parametrize("role", ["within", "factor"])
@pytest.mark.parametrize("family", FAMILIES)
def test_the_varied_level_is_covered(family, role):
    options = {"group": "child", role: "level", **FAMILIES[family]}
    rows = pd.concat(fitted(table(seed, family), **options) for seed in range(8))
    assert_covers(rows[rows["level"] == 0])


@pytest.mark.parametrize("each", [300, 1500], ids=["one by one", "in bins"])
def test_large_levels_are_shrunk_as_their_true_spreads_say(each):
    rows = fitted(table(0, each=each), **NESTED, **MEASURED)
    for _, kind in rows.groupby("spread"):
        gaps = kind[["value", "estimate"]].sub(kind["mean"], axis=0)
        shrinkage = 1 - np.polyfit(gaps["value"], gaps["estimate"], 1)[0]
        expected = 1.3**2 / (1.3**2 + kind["spread"].iloc[0])
        # A level's total variance is learned from at most 200 groups' worth, with a relative sd of √(2/200).
        assert shrinkage == pytest.approx(expected, rel=3 * np.sqrt(2 / 200))


@pytest.mark.parametrize("far", [0, 30], ids=["alike", "but for one far group"])
def test_levels_that_are_alike_are_shrunk_alike(far):
    data = table(0, ratio=1.0)
    data.loc[0, "value"] += far
    by_level = fitted(data, **NESTED, **MEASURED)[1:].groupby("level")["shrinkage"].mean()
    assert np.ptp(by_level) < 0.02  # each level's own estimate of it would have an sd of 0.11


def test_a_level_with_noisier_rows_is_not_taken_for_a_varied_one():
    """Its means have 10 times the noise, so the rule that knows all shrinks them by 0.91."""
    data, random = table(0, ratio=1.0), np.random.default_rng(0)
    rows = data.loc[data.index.repeat(4)]
    rows = rows.assign(value=random.normal(rows["truth"], np.where(rows["level"] == 0, 2 * 10**0.5, 2)))
    found = joined(data, ebshrink.fit(rows, **NESTED, value="value").table).groupby("level")["shrinkage"].mean()
    assert found[0] > found[1:].max()


def test_a_named_method_keeps_one_spread():
    rows = fitted(table(0), **NESTED, **MEASURED, method="eb")
    assert np.ptp(rows["shrinkage"]) < 1e-9


def test_a_saved_model_covers_new_groups_of_the_varied_level(tmp_path):
    found = []
    for seed in range(8):
        data = table(seed, each=2 * EACH)
        old, new = data[: len(data) // 2], data[len(data) // 2 :]
        ebshrink.fit(old, **NESTED, **MEASURED).save(tmp_path / "model.json")
        found.append(joined(new, ebshrink.load(tmp_path / "model.json").predict(new)))
    assert_covers(pd.concat(found).query("level == 0"))


def test_a_level_that_is_new_or_missing_gets_a_spread_between_the_others():
    data = table(0)
    new = data[:4].assign(level=["0", "1", "new", None], value=np.nan, se=np.nan)
    varied, usual, unseen, missing = ebshrink.fit(data, **NESTED, **MEASURED).predict(new)["sd"]
    assert usual < unseen == missing < varied


@pytest.mark.parametrize("scales", [[1.0], [0.0] * LEVELS])
def test_damaged_scales_are_refused(scales, tmp_path):
    path = tmp_path / "model.json"
    ebshrink.fit(table(0), **NESTED, **MEASURED).save(path)
    document = json.loads(path.read_text())
    (term,) = (each for each in document["model"]["strata"][0]["structure"]["terms"] if "scales" in each)
    term["scales"] = scales
    path.write_text(json.dumps(document))
    with pytest.raises(ebshrink.InputError, match="damaged"):
        ebshrink.load(path)


def test_forecasts_of_the_varied_level_are_covered():
    found = []
    for seed in range(4):
        random = np.random.default_rng(seed)
        data = table(seed, each=40).merge(pd.Series(range(5), name="period"), how="cross")
        truth = random.normal(data["mean"], np.sqrt(data["spread"]))
        data = data.assign(truth=truth, value=random.normal(truth, 1.3))
        fit = ebshrink.fit(data[data["period"] < 4], **NESTED, **MEASURED, time="period", ahead=1)
        found.append(joined(data, fit.table, on=["child", "period"]))
    assert_covers(pd.concat(found).query("level == 0 and period == 4"))


def test_rollups_and_draws_give_each_level_the_uncertainty_of_its_noise():
    """Whatever the spread, n groups about an unknown mean leave their own mean the variance of its noise, s²/n."""
    data = table(0, ratio=8.0)
    fit = ebshrink.fit(data, **NESTED, **MEASURED)
    draws = pd.DataFrame(fit.draws(2000).T).groupby(fit.table["level"].to_numpy()).mean()
    exact = 1.3 / np.sqrt(EACH)
    assert fit.rollup("level", weights=np.ones(len(data)))["sd"].to_numpy() == pytest.approx(exact, rel=0.1)
    assert draws.std(axis=1).to_numpy() == pytest.approx(exact, rel=0.1 + 3 / np.sqrt(2 * 2000))


def test_the_order_of_the_rows_and_their_units_do_not_matter():
    data = table(0)
    other = data.sample(frac=1, random_state=0).assign(value=lambda d: 1e3 * d["value"] + 7, se=1.3e3)
    first, second = (fitted(each, **NESTED, **MEASURED).sort_values("child") for each in (data, other))
    assert second["estimate"].to_numpy() == pytest.approx(1e3 * first["estimate"].to_numpy() + 7, abs=1e-2)


def test_a_period_in_which_the_groups_scatter_is_covered():
    found = []
    for seed in range(4):
        random = np.random.default_rng(seed)
        child, period = np.indices((80, 8)).reshape(2, -1)
        truth = random.normal(random.normal(size=80)[child], np.where(period == 5, 1.0, 0.15))
        data = pd.DataFrame({"child": child, "period": period, "truth": truth, "value": random.normal(truth, 0.5)})
        fit = ebshrink.fit(data.assign(se=0.5), group="child", time="period", **MEASURED)
        found.append(joined(data, fit.table, on=["child", "period"]))
    assert_covers(pd.concat(found).query("period == 5"))


def test_series_that_are_alike_are_shrunk_alike_though_their_neighbouring_misses_go_together():
    random = np.random.default_rng(0)
    child, period = np.indices((2000, 12)).reshape(2, -1)
    truth = 0.5 * random.normal(size=(2000, 12)).cumsum(axis=1).ravel() + random.normal(0, 0.2, len(child))
    data = pd.DataFrame({"child": child, "period": period, "value": random.normal(truth, 0.2), "se": 0.2})
    found = ebshrink.fit(data, group="child", time="period", **MEASURED).table
    assert found.query("period == 3")["shrinkage"].std() < 0.001
