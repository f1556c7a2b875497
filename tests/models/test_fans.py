"""Spreads and noise that fan out along a covariate, against the rule that knows each group's."""

import json

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy.special import expit

import ebshrink
from tests.models.tables import MEASURED
from tests.models.test_level_spreads import FAMILIES, assert_covers, fitted, joined

DESCRIBED = {"group": "child", "covariate": ["x", "other"]}


def rising(x):
    return 0.7 * np.exp(0.5 * x.clip(-2, 2))


def groups(seed, sd=rising, count=600):
    random = np.random.default_rng(seed)
    x, other = random.normal(size=(2, count))
    data = pd.DataFrame({"child": np.arange(count), "x": x, "other": other, "spread": sd(x) ** 2})
    return data.assign(truth=random.normal(0.5 * x, sd(x))), random


def table(seed, family="estimates", **shape):
    data, random = groups(seed, **shape)
    if family == "estimates":
        return data.assign(value=random.normal(data["truth"]), se=1.0)
    if family == "proportions":
        truth = expit(0.3 * data["truth"] - 1.5)
        return data.assign(truth=truth, count=random.binomial(80, truth), size=80)
    truth = 0.15 * np.exp(0.3 * data["truth"])
    return data.assign(truth=truth, count=random.poisson(80 * truth), size=80)


def rows_of(seed, noise=rising, sd=lambda x: 0.7 + 0 * x):
    """Groups of 1 to 5 rows, which are too few to show each one's own noise."""
    data, random = groups(seed, sd, 500)
    rows = data.loc[data.index.repeat(random.integers(1, 6, len(data)))]
    return data, rows.assign(value=random.normal(rows["truth"], 2 * noise(rows["x"])))


def error(estimates, truth):
    return ((estimates - truth) ** 2).mean()


@pytest.mark.parametrize("family", FAMILIES)
def test_both_ends_are_covered(family):
    rows = pd.concat(fitted(table(seed, family), **DESCRIBED, **FAMILIES[family]) for seed in range(6))
    assert_covers(rows[rows["x"] > 1])
    assert_covers(rows[rows["x"] < -1.3])


@pytest.mark.parametrize(
    ("sd", "recode"),
    [
        (rising, lambda data: data),
        (rising, lambda data: data.assign(other=data["x"] + 0.1 * data["other"])),
        (rising, lambda data: data.assign(x=np.exp(-data["x"]))),
        (lambda x: 0.4 * np.exp(0.7 * np.abs(x).clip(0, 2)), lambda data: data),
        (lambda x: 0.5 + (x > 0.8), lambda data: data.assign(other=1 * (data["x"] > 0.8))),
    ],
    ids=["rising", "two alike", "skewed and falling", "toward both ends", "a flag"],
)
def test_the_error_is_near_that_of_the_rule_that_knows_the_fan(sd, recode):
    tables = [table(seed, sd=sd, count=1500) for seed in range(3)]
    found = pd.concat(fitted(recode(each), **DESCRIBED, **MEASURED) for each in tables)
    rows = pd.concat(tables)
    knowing = rows["value"] + (0.5 * rows["x"] - rows["value"]) / (1 + rows["spread"])
    assert error(found["estimate"], found["truth"]) < 1.06 * error(knowing, rows["truth"])


@pytest.mark.slow
def test_a_fan_holds_within_parents_and_where_the_covariate_is_missing():
    def one(seed):
        data = table(seed).assign(parent=lambda data: data["child"] % 30)
        shift = np.random.default_rng(seed + 99).normal(size=30)[data["parent"]]
        data = data.assign(truth=data["truth"] + shift, value=data["value"] + shift)
        return fitted(data.assign(x=data["x"].mask(data["child"] % 7 == 0)), **DESCRIBED, **MEASURED, within="parent")

    rows = pd.concat(map(one, range(15)))
    assert_covers(rows[rows["x"] > 1])
    assert_covers(rows[rows["x"].isna()])


def test_noisy_rows_do_not_pass_for_varied_groups():
    found, knowing = [], []
    for data, rows in map(rows_of, range(6)):
        found.append(joined(data, ebshrink.fit(rows, **DESCRIBED, value="value").table))
        means, sizes = rows.groupby("child")["value"].agg(["mean", "size"]).T.to_numpy()
        knowing.append(means + (0.5 * data["x"] - means) / (1 + data["spread"] * sizes / (2 * rising(data["x"])) ** 2))
    found = pd.concat(found)
    assert_covers(found[found["x"] > 1])
    assert_covers(found[found["x"] < -1])
    assert error(found["estimate"], found["truth"]) < 1.1 * error(np.concatenate(knowing), found["truth"])


def test_noisy_groups_that_are_alike_are_no_sign_of_a_leak():
    for seed in range(5):
        rows = rows_of(seed, lambda x: rising(-x) / 2, rising)[1]
        assert not any("weight" in note for note in ebshrink.fit(rows, **DESCRIBED, value="value").summary["notes"])


def test_a_covariate_that_is_the_rows_own_sd_makes_no_fan_of_the_noise(tmp_path):
    rows = rows_of(0, lambda x: 0.7 + 0 * x)[1]
    rows = rows.assign(other=rows.groupby("child")["value"].transform("std"))
    assert "noise_fans" not in stored(ebshrink.fit(rows, **DESCRIBED, value="value"), tmp_path)["model"]["strata"][0]


def stored(fit, tmp_path):
    fit.save(tmp_path / "model.json")
    return json.loads((tmp_path / "model.json").read_text())


def test_a_few_far_groups_make_no_fan(tmp_path):
    data = table(0, sd=lambda x: 0.7 + 0 * x)
    data.loc[data["x"].nlargest(3).index, "value"] += [15, -20, 25]
    (stratum,) = stored(ebshrink.fit(data, **DESCRIBED, **MEASURED), tmp_path)["model"]["strata"]
    assert "fans" not in stratum["structure"]["terms"][0]


def test_the_units_and_the_sign_of_the_covariate_do_not_matter():
    data = table(1)
    first, second = (fitted(each, **DESCRIBED, **MEASURED) for each in (data, data.assign(x=7 - 1000 * data["x"])))
    assert_allclose(first[["estimate", "sd"]], second[["estimate", "sd"]], atol=1e-6)


@pytest.fixture(scope="module")
def both_fans():
    return ebshrink.fit(rows_of(2, lambda x: rising(-x) / 2, rising)[1], **DESCRIBED, value="value")


def test_a_stored_model_keeps_both_fans_and_holds_them_level_beyond_the_data(both_fans, tmp_path):
    both_fans.save(tmp_path / "model.json")
    new = pd.DataFrame({"child": range(5), "x": [-1.5, 1.5, 5, 50, np.nan], "other": 0.0, "value": 0.0})
    found = ebshrink.load(tmp_path / "model.json").predict(new)
    pd.testing.assert_frame_equal(found, both_fans.predict(new))
    noisy, quiet, far, further, missing = found["raw_se"]
    assert noisy / quiet == pytest.approx(rising(np.array(1.5)) / rising(np.array(-1.5)), rel=0.3)
    assert far == pytest.approx(further)
    assert quiet < missing < noisy
    assert found["shrinkage"][0] > 0.8 > 0.2 > found["shrinkage"][1]


@pytest.mark.parametrize("damage", [{"column": 2}, {"knots": [1, 0], "logs": [0, 0]}, {"logs": [0.0]}])
@pytest.mark.parametrize("of_noise", [False, True])
def test_a_damaged_fan_is_refused(both_fans, tmp_path, damage, of_noise):
    document = stored(both_fans, tmp_path)
    (stratum,) = document["model"]["strata"]
    (stratum["noise_fans"] if of_noise else stratum["structure"]["terms"][0]["fans"])[0].update(damage)
    (tmp_path / "model.json").write_text(json.dumps(document))
    with pytest.raises(ebshrink.InputError, match="fan"):
        ebshrink.load(tmp_path / "model.json")
