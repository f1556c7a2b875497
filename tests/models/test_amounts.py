"""Amounts whose noise grows with their level, and whose effects multiply or do not."""

import json

import duckdb
import numpy as np
import pandas as pd
import pytest

import ebshrink
from tests.models.case_mix_tables import coverage

OPTIONS = {"group": "g", "value": "y", "adjust": ["x", "kind"]}
NUMBERS = ["expected", "adjusted", "estimate", "sd"]


def costs(sd=0.8, rows=60, chance=1.0, factors=(0.5, 1, 3), slope=0.6, seed=0):
    """Gamma rows, or 0, in 50 groups that differ in both adjusters; the truths; and each row's factor."""
    random, g = np.random.default_rng(seed), np.repeat(np.arange(50), rows)
    x, other = random.normal(random.normal(0, 0.7, (2, 50))[:, g])
    kind, level = np.digitize(other, [-0.5, 0.5]), random.lognormal(5, sd, 50)
    factor = np.exp(slope * x) * np.array(factors)[kind]
    y = (random.random(len(g)) < chance) / chance * level[g] * factor * random.gamma(3, 1 / 3, len(g))
    frame = pd.DataFrame({"g": g, "x": x, "kind": np.array(["a", "b", "c"])[kind], "y": y})
    return frame, level * factor.mean(), factor / factor.mean()


@pytest.mark.parametrize("chance", [1, 0.3])
def test_the_groups_get_nearly_what_the_true_factors_would_give(chance):
    frame, truth, factor = costs(chance=chance)
    fit = ebshrink.fit(frame, **OPTIONS)
    known = (frame["y"] / factor).groupby(frame["g"]).mean()
    assert "effects_multiply" in fit.summary["note_codes"]
    assert np.std(fit.table["adjusted"] / known) < 0.6 * np.std(known / truth)
    assert coverage(fit.table, truth) >= 0.88


@pytest.mark.parametrize("factors", [(0.5, 1, 3), (0, 1, 3)])
def test_identical_groups_get_no_verdict_and_add_up(factors):
    frame, truth, _ = costs(sd=0, rows=200, factors=factors)
    table = ebshrink.fit(frame, fdr=0.05, **OPTIONS).table
    assert not table["verdict"].isin(["above", "below"]).any()
    assert coverage(table, truth) >= 0.9
    assert table["n"] @ table["estimate"] == pytest.approx(frame["y"].sum(), rel=0.01)
    assert table["n"] @ table["expected"] == pytest.approx(frame["y"].sum(), rel=0.03)


def test_effects_that_add_stay_added_though_the_noise_grows():
    random, g = np.random.default_rng(0), np.repeat(np.arange(50), 100)
    level, x = random.lognormal(4, 1, 50), random.gamma(4, random.uniform(0.5, 2, 50)[g])
    frame = pd.DataFrame({"g": g, "x": x, "y": (level[g] + 20 * x) * random.gamma(9, 1 / 9, len(g))})
    fit = ebshrink.fit(frame, group="g", value="y", adjust="x")
    assert "effects_multiply" not in fit.summary["note_codes"]
    assert coverage(fit.table, level + 20 * x.mean()) >= 0.88


def test_one_mistyped_amount_leaves_the_other_groups_alone():
    frame, *_ = costs()
    clean, wild = (ebshrink.fit(x, **OPTIONS).table[1:] for x in (frame, frame.assign(y=[1e9, *frame["y"][1:]])))
    assert (np.abs(wild["adjusted"] - clean["adjusted"]) < 0.5 * clean["sd"]).all()


def test_units_sources_and_summaries_do_not_matter():
    frame, *_ = costs(slope=0)
    options = OPTIONS | {"adjust": "kind"}
    fit = ebshrink.fit(frame, **options)
    means = frame.groupby(["g", "kind"], as_index=False)["y"].agg(y="mean", sd="std", n="size")
    assert "effects_multiply" in fit.summary["note_codes"]
    for table in (
        ebshrink.fit(duckdb.from_df(frame), **options).table[NUMBERS],
        ebshrink.fit(frame.eval("y = y * 1e9"), **options).table[NUMBERS] / 1e9,
    ):
        np.testing.assert_allclose(table, fit.table[NUMBERS], rtol=1e-6)
    np.testing.assert_allclose(
        ebshrink.fit(means, sd="sd", n="n", **options).table["adjusted"], fit.table["adjusted"], rtol=1e-6
    )


def test_a_stored_model_multiplies_too(tmp_path):
    frame, *_ = costs()
    fit = ebshrink.fit(frame, target="mean", **OPTIONS)
    fit.save(path := tmp_path / "model.json")
    table = ebshrink.load(path).predict(frame)
    np.testing.assert_allclose(table[NUMBERS], fit.table[NUMBERS], rtol=1e-3)

    content = json.loads(path.read_text())
    content["model"]["strata"][0]["adjustment"]["product"]["share"] = 2
    path.write_text(json.dumps(content))
    with pytest.raises(ebshrink.InputError):
        ebshrink.load(path)


def test_a_forecast_has_no_rows_to_divide():
    frame, *_ = costs()
    table = ebshrink.fit(frame.assign(t=frame.index % 3), time="t", ahead=1, **OPTIONS).table
    assert np.isfinite(table[["estimate", "sd"]]).all(axis=None)
    assert table.query("t == 3")["expected"].isna().all()


def test_one_amount_among_zeros_is_not_extrapolated():
    frame = pd.DataFrame({"g": np.arange(40) // 10, "x": np.arange(40) % 10 + np.arange(40) // 10, "y": 0.0})
    frame.loc[0, "y"] = 2.5
    assert ebshrink.fit(frame, group="g", value="y", adjust="x").table["estimate"].max() < 2.5
