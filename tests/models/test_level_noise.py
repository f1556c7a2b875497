"""Parents, categories and series whose rows are noisier than the others', against their true values and noise."""

import json

import numpy as np
import pandas as pd
import pytest

import ebshrink

LEVELS, EACH = 6, 40
ROWS = {"group": "child", "value": "value"}
NESTED = {**ROWS, "within": "level"}


def table(seed, noise=4.0, spread=1.0, rows=4):
    """The first level's rows have `noise` times the usual sd, and its true values `spread` times."""
    random = np.random.default_rng(seed)
    child = np.arange(LEVELS * EACH).repeat(rows)
    first = child % LEVELS == 0
    truth = (
        random.normal(size=LEVELS)[child % LEVELS]
        + np.where(first, spread, 1) * random.normal(size=LEVELS * EACH)[child] / 2
    )
    value = random.normal(truth, np.where(first, noise, 1))
    return pd.DataFrame({"child": child, "level": child % LEVELS, "truth": truth, "value": value})


def with_truth(data, found):
    return data.drop_duplicates("child").merge(found.drop(columns="level", errors="ignore"), on="child")


def as_summaries(data):
    return data.groupby(["child", "level"], as_index=False)["value"].agg(["mean", "std", "size"])


FORMS = {
    "within": lambda data: ebshrink.fit(data, **NESTED),
    "factor": lambda data: ebshrink.fit(data, **ROWS, factor="level"),
    "weights": lambda data: ebshrink.fit(data.assign(w=1 + data.index % 2 / 100), **NESTED, weight="w"),
    "summaries": lambda data: ebshrink.fit(as_summaries(data), **NESTED | {"value": "mean"}, sd="std", n="size"),
}


@pytest.mark.parametrize("form", FORMS)
def test_each_group_gets_about_the_noise_of_its_level(form):
    data = table(0)
    found = with_truth(data, FORMS[form](data).table)
    errors = np.log(found["raw_se"] / np.where(found["level"] == 0, 4 / 2, 1 / 2))
    # A group's own three degrees of freedom would leave a log sd of 0.48, and its level's leave 0.065.
    assert errors.groupby(found["level"]).apply(lambda each: np.sqrt(np.mean(each**2))).max() < 3 * 0.065


@pytest.mark.parametrize(("spread", "adjust"), [(1.0, ()), (4.0, ()), (1.0, "x")])
def test_a_noisy_level_is_covered_whether_or_not_it_is_varied_too(spread, adjust):
    covered = []
    for seed in range(12):
        data = table(seed, spread=spread)
        fit = ebshrink.fit(data.assign(x=data.index % 4), **NESTED, adjust=adjust)
        found = with_truth(data, fit.table).query("level == 0")
        covered.append(np.mean((found["lower"] < found["truth"]) & (found["truth"] < found["upper"])))
    assert np.mean(covered) > 0.95 - 3 * np.std(covered) / np.sqrt(len(covered))


def test_levels_that_are_alike_get_no_scales():
    assert ebshrink.fit(table(0, noise=1.0), **NESTED).model.strata[0].noise_levels == ()


def test_one_wild_row_does_not_make_its_level_noisy():
    data = table(0, noise=1.0)
    data.loc[0, "value"] += 1000
    found = with_truth(data, ebshrink.fit(data, **NESTED).table)[1:].groupby("level")["raw_se"].median()
    assert found.to_numpy() == pytest.approx(0.5, rel=3 * 0.065)


def test_a_saved_model_knows_a_levels_noise_and_reads_a_new_levels_from_its_rows(tmp_path):
    ebshrink.fit(table(0), **NESTED).save(tmp_path / "model.json")
    model = ebshrink.load(tmp_path / "model.json")
    lone_rows = pd.DataFrame({"child": [0, 1], "level": [0, 1], "value": 0.0})
    assert model.predict(lone_rows)["raw_se"].to_numpy() == pytest.approx([4, 1], rel=3 * 0.065)
    new = table(1, noise=3.0, rows=10).query("level == 0").assign(level="new")
    assert model.predict(new)["raw_se"].median() == pytest.approx(3 / np.sqrt(10), rel=0.2)


@pytest.mark.parametrize("damage", [{"scales": [1.0]}, {"scales": [0.0] * LEVELS}, {"keys": [7]}])
def test_damaged_scales_are_refused(damage, tmp_path):
    path = tmp_path / "model.json"
    ebshrink.fit(table(0), **NESTED).save(path)
    document = json.loads(path.read_text())
    document["model"]["strata"][0]["noise_levels"][0] |= damage
    path.write_text(json.dumps(document))
    with pytest.raises(ebshrink.InputError, match="damaged"):
        ebshrink.load(path)


def test_a_noisy_series_gets_a_wider_range_for_its_coming_result():
    random = np.random.default_rng(0)
    unit, period, _ = np.indices((30, 12, 3)).reshape(3, -1)
    sds = np.where(np.arange(30) < 5, 4.0, 1.0)
    data = pd.DataFrame(
        {"unit": unit, "period": period, "value": random.normal(random.normal(size=30)[unit], sds[unit])}
    )
    coming = ebshrink.fit(data, group="unit", time="period", value="value", ahead=1).table.query("period == 12")
    widths = (coming["observed_upper"] - coming["observed_lower"]) / (2 * 1.96 * sds / np.sqrt(3))
    assert widths.groupby(sds).median().to_numpy() == pytest.approx(1, rel=0.25)


def test_the_order_of_the_rows_and_their_units_do_not_matter():
    data = table(0)
    other = data.sample(frac=1, random_state=0).assign(value=lambda d: 1e3 * d["value"] + 7)
    first, second = (ebshrink.fit(each, **NESTED).table.sort_values("child") for each in (data, other))
    assert second["estimate"].to_numpy() == pytest.approx(1e3 * first["estimate"].to_numpy() + 7, abs=1e-2)


def panel(seed, series=20, periods=8):
    """Both the series and the periods differ in their noise."""
    random = np.random.default_rng(seed)
    child, period, _ = np.indices((series, periods, 4)).reshape(3, -1)
    sd = random.lognormal(0, 0.6, periods)[period] * random.lognormal(0, 0.5, series)[child]
    truth = random.normal(random.normal(size=(series, 1)), 0.4, (series, periods))[child, period]
    return pd.DataFrame({"child": child, "period": period, "truth": truth, "value": random.normal(truth, sd)})


def test_the_past_does_not_depend_on_how_far_ahead_the_forecast_goes():
    plain, longer = (ebshrink.fit(panel(1), **ROWS, time="period", ahead=ahead).table for ahead in (0, 24))
    assert longer.query("period < 8")["estimate"].to_numpy() == pytest.approx(plain["estimate"].to_numpy(), abs=1e-6)


def test_the_order_of_two_columns_with_as_many_levels_does_not_matter():
    orders = (["child", "period"], ["period", "child"])
    one, other = (ebshrink.fit(panel(0, 10, 10), group=order, value="value").table for order in orders)
    assert np.abs(one.merge(other, on=orders[0]).eval("(estimate_x - estimate_y) / sd_x")).max() < 1e-3


def test_a_level_with_one_row_a_group_is_not_taken_for_a_quiet_one():
    data = table(0, noise=8.0)
    data = data[(data["level"] != 1) | ~data.duplicated("child")]
    found = with_truth(data, ebshrink.fit(data, **NESTED).table)
    variances = (found["raw_se"] ** 2 * found["n"]).groupby(found["level"]).median()
    assert 2 * variances[2] < variances[1] < variances[0]


def test_a_level_whose_rows_are_all_zero_leaves_the_others_covered():
    dormant = (table(seed, noise=1.0) for seed in range(4))
    dormant = [data.assign(value=data["value"].where(data["level"] > 0, 0)) for data in dormant]
    rows = pd.concat(with_truth(data, ebshrink.fit(data, **NESTED).table) for data in dormant).query("level > 0")
    assert rows["truth"].between(rows["lower"], rows["upper"]).mean() > 0.95 - 3 * np.sqrt(0.95 * 0.05 / len(rows))


@pytest.mark.parametrize("role", ["within", "factor"])
def test_one_level_with_several_groups_has_no_other_to_differ_from(role):
    data = table(0, noise=1.0, rows=10).query("child < 10")
    data = data.assign(level=np.where(data["child"] < 4, "chain", data["child"]))
    found = ebshrink.fit(data, **ROWS, **{role: "level"}).table
    assert found["raw_se"].to_numpy() == pytest.approx(10**-0.5, rel=0.4)
