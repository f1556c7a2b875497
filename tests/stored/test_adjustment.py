"""A stored model adjusts new rows."""

import json

import numpy as np
import pandas as pd
import pytest

import ebshrink
from ebshrink import InputError
from ebshrink.wording.adjustment import adjustment_sentences
from tests.models.case_mix_tables import OPTIONS, coverage, patients, ratings


def reloaded(fit, tmp_path):
    fit.save(tmp_path / "model.json")
    return ebshrink.load(tmp_path / "model.json")


@pytest.mark.parametrize("form", ["measured", "binary", "expected", "expected and adjusted"])
def test_the_fitted_rows_get_their_table_back(form, tmp_path):
    frame, _ = patients(binary=form != "measured")
    options = OPTIONS | {"adjust": "x", "expected": "chance" if "expected" in form else None}
    options = options | {"adjust": None} if form == "expected" else options
    frame["chance"] = np.clip(0.3 + 0.1 * frame["x"], 0.01, 0.99)
    fit = ebshrink.fit(frame, target="mean", **options)
    pd.testing.assert_frame_equal(reloaded(fit, tmp_path).predict(frame), fit.table, rtol=1e-5)


@pytest.mark.parametrize("binary", [False, True])
def test_new_groups_are_scored_at_the_fitted_mix_and_on_their_own(binary, tmp_path):
    frame, truth = patients(groups=400, binary=binary)
    model, new = reloaded(ebshrink.fit(frame.query("g < 200"), **OPTIONS), tmp_path), frame.query("g >= 200")
    table = model.predict(new)
    assert coverage(table, truth[200:]) > 0.9
    alone = model.predict(new.query("g == 250"))
    assert alone["estimate"].item() == pytest.approx(table.loc[50, "estimate"], abs=1e-6)
    assert model.predict(new.query("g == 250").eval("x = x + 1"))["adjusted"].item() < alone["adjusted"].item()


@pytest.mark.parametrize("binary", [False, True])
def test_with_a_shrunken_factor_the_fitted_rows_get_nearly_their_table_back(binary, tmp_path):
    frame, _ = patients(binary=binary)
    fit = ebshrink.fit(frame, target="mean", **OPTIONS)
    columns = ["estimate", "lower", "upper"]
    gaps = reloaded(fit, tmp_path).predict(frame)[columns] - fit.table[columns]
    assert (gaps.abs().div(fit.table["sd"], axis=0).max() < [0.05, 0.15, 0.15]).all()


def test_an_unseen_level_gets_its_terms_prior(tmp_path):
    fit = ebshrink.fit(ratings()[0], group="g", value="y", adjust="rater")
    harsh, kind = fit.effects.sort_values("estimate")["level"].iloc[[0, -1]]
    raters = np.repeat([harsh, "new", kind], 30)
    table = reloaded(fit, tmp_path).predict(
        pd.DataFrame({"g": np.arange(90) // 30, "rater": raters, "y": np.arange(90) % 3})
    )
    assert table["estimate"].is_monotonic_decreasing
    assert table["sd"].idxmax() == 1

    frame, _ = patients()
    model = reloaded(ebshrink.fit(frame, **OPTIONS), tmp_path)
    unseen, known = (model.predict(frame.assign(kind=level))["shrinkage"] for level in ("new", "a"))
    assert (unseen > known).all()


def test_classes_are_not_stored_and_widen_new_groups_too(tmp_path):
    frame, _ = patients(size=60)
    room = 3 * frame["g"] + frame.index % 3
    frame = frame.assign(
        room="room " + room.astype(str), y=frame["y"] + np.random.default_rng(0).normal(size=120)[room]
    )
    fit = ebshrink.fit(frame, group="g", value="y", adjust=["x", "room"], method="eb")
    table = reloaded(fit, tmp_path).predict(frame)
    assert "room 1" not in (tmp_path / "model.json").read_text()
    np.testing.assert_allclose(table[["estimate", "sd"]], fit.table[["estimate", "sd"]], atol=0.01)


def test_levels_that_look_like_numbers_stay_levels(tmp_path):
    frame, _ = patients()
    frame["kind"] = frame["kind"].map({"a": "1", "b": "2", "c": "other"})
    fit = ebshrink.fit(frame.assign(kind=frame["kind"].astype("category")), **OPTIONS)
    new = frame.query("kind != 'other'")
    pd.testing.assert_frame_equal(fit.predict(new.astype({"kind": int})), fit.predict(new))


@pytest.mark.parametrize(
    "damage",
    [
        lambda part: part["terms"][0]["means"].pop(),
        lambda part: part.update(noise=0),
        lambda part: part.update(link="value"),
        lambda part: part.pop("distribution"),
        lambda part: part.update(factors=["other"]),
        lambda part: part["terms"].reverse(),
        lambda part: part["terms"][0].update(units=[0]),
        lambda part: part["terms"][1]["labels"][0].pop(),
        lambda part: part["terms"][1].update(variance=-1),
        lambda part: part["terms"][1].update(keys=[5]),
        lambda part: part["axes"]["axes"].pop(),
        lambda part: part["axes"]["score"].pop(),
        lambda part: part.pop("axes"),
    ],
)
def test_a_damaged_adjustment_is_refused(damage, tmp_path):
    ebshrink.fit(patients(binary=True)[0], **OPTIONS).save(path := tmp_path / "model.json")
    content = json.loads(path.read_text())
    damage(content["model"]["strata"][0]["adjustment"])
    path.write_text(json.dumps(content))
    with pytest.raises(InputError):
        ebshrink.load(path)


def test_the_sentences_give_the_effects_in_the_users_terms():
    summary = ebshrink.fit(patients(binary=True, size=100)[0], **OPTIONS).summary["adjustment"]
    words = " ".join(adjustment_sentences(json.loads(json.dumps(summary, allow_nan=False))))
    assert f"{100 * np.expm1(summary['coefficients'][0]['estimate']):+.3g}% for each unit of x" in words
    assert "kind = b, against a" in words
