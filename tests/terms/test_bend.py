"""Curved and miscoded adjusters must not set identical groups apart."""

import json

import duckdb
import numpy as np
import pandas as pd
import pytest
from scipy.special import expit

import ebshrink
from tests.models.case_mix_tables import coverage, slope

OPTIONS = {"group": "g", "value": "y", "adjust": "x"}


def alike(seed=0, groups=40, rows=200):
    """Groups that differ only in their mix of a standard score."""
    random, g = np.random.default_rng(seed), np.repeat(np.arange(groups), rows)
    return random, g, random.normal(random.normal(0, 0.7, groups)[g])


@pytest.mark.parametrize("binary", [False, True])
@pytest.mark.parametrize(
    ("column", "effect"),
    [(np.positive, np.square), (np.positive, np.abs), (np.exp, np.positive), (np.round, lambda w: np.round(w) ** 2)],
)
def test_a_curve_is_taken_out(column, effect, binary):
    random, g, w = alike()
    mean = expit(0.7 * effect(w) - 1) if binary else effect(w)
    y = (random.random(len(g)) < mean) * 1 if binary else random.normal(mean)
    table = ebshrink.fit(pd.DataFrame({"g": g, "x": column(w), "y": y}), **OPTIONS).table
    assert coverage(table, mean.mean()) >= 0.95
    assert table["adjusted"].std() < 1.3 * np.std(y - mean) / np.sqrt(200)


@pytest.mark.parametrize("binary", [False, True])
@pytest.mark.parametrize(("code", "count"), [(999, 1), (255, 300), (0, 300), (-1, 20), (60, 300)])
def test_a_code_does_not_tilt_the_line(code, count, binary):
    random, g, w = alike()
    y = (random.random(len(g)) < expit(w - 1)) * 1 if binary else random.normal(w)
    frame = pd.DataFrame({"g": g, "x": np.round(60 + 10 * w), "y": y})
    frame.loc[random.choice(len(g), count, replace=False), "x"] = code
    estimate, se = slope(ebshrink.fit(frame, **OPTIONS), "x")
    assert abs(estimate - 0.1) < 3 * se < 0.012


@pytest.mark.parametrize("column", [np.positive, np.exp])
def test_a_straight_line_costs_next_to_nothing(column):
    random, g, w = alike(rows=30)
    frame = pd.DataFrame({"g": g, "x": column(w), "y": random.normal(random.normal(0, 0.5, 40)[g] + column(w))})
    bent, straight = (ebshrink.fit(frame, method=method, **OPTIONS).table for method in ("auto", "eb"))
    assert np.std((bent["adjusted"] - straight["adjusted"]) / straight["sd"]) < 0.25


def test_the_curve_is_stored_and_the_same_from_an_engine(tmp_path):
    random, g, w = alike()
    frame = pd.DataFrame({"g": g, "x": w, "y": random.normal(w**2)})
    fit = ebshrink.fit(duckdb.from_df(frame), target="mean", **OPTIONS)
    pd.testing.assert_frame_equal(fit.table, ebshrink.fit(frame, target="mean", **OPTIONS).table, rtol=1e-6)
    fit.save(path := tmp_path / "model.json")
    model = ebshrink.load(path)
    pd.testing.assert_frame_equal(model.predict(frame), fit.table, rtol=1e-5)
    new = model.predict(pd.DataFrame({"g": range(5), "x": np.arange(-2.0, 3), "y": 0.0}))
    np.testing.assert_allclose(new["expected"], [4, 1, 0, 1, 4], atol=0.2)

    content = json.loads(path.read_text())
    content["model"]["strata"][0]["adjustment"]["bends"][0]["column"] = 3
    path.write_text(json.dumps(content))
    with pytest.raises(ebshrink.InputError):
        ebshrink.load(path)
