"""Series that each respond in their own way to a covariate, against the true values."""

import json

import numpy as np
import pandas as pd
import pytest

import ebshrink

ROLES = {"group": "shop", "time": "week", "value": "y", "se": "se", "covariate": "offer"}


def weeks(seed, spread=0.5, shops=40):
    """Twenty weeks with results, and four for which only the offers are known. Shops 0 to 4 have had none yet."""
    random = np.random.default_rng(seed)
    frame = pd.MultiIndex.from_product([range(shops), range(24)], names=["shop", "week"]).to_frame(index=False)
    frame["offer"] = 1.0 * ((random.random(len(frame)) < 0.3) & ((frame["shop"] > 4) | (frame["week"] >= 20)))
    levels, lifts = random.normal([[0], [1]], [[1], [spread]], (2, shops))[:, frame["shop"]]
    frame = frame.assign(truth=levels + lifts * frame["offer"], se=0.2)
    return frame.assign(y=np.where(frame["week"] < 20, random.normal(frame["truth"], 0.2), np.nan))


def forecasts(frame, **options):
    """The offers to come, each with the mean of its shop's past ones."""
    found = ebshrink.fit(frame, **ROLES, **options).table.merge(frame).query("week >= 20 and offer == 1")
    return found.assign(own=found["shop"].map(frame.query("offer == 1").groupby("shop")["y"].mean()))


def coverage(rows):
    return rows["truth"].between(rows["lower"], rows["upper"]).mean()


@pytest.mark.slow
@pytest.mark.parametrize("options", [{}, {"within": "chain"}], ids=["alone", "within parents"])
def test_each_shop_gets_its_own_lift_and_a_first_offer_gets_a_wide_interval(options):
    found = pd.concat(forecasts(weeks(seed).eval("chain = shop % 5"), **options) for seed in range(6))
    tried, untried = found[found["own"].notna()], found[found["own"].isna()]
    assert np.mean((tried["estimate"] - tried["truth"]) ** 2) < np.mean((tried["own"] - tried["truth"]) ** 2)
    assert coverage(tried) > 0.93
    assert untried["sd"].mean() == pytest.approx(0.5, rel=0.15)


def test_a_lift_that_all_share_needs_no_such_term():
    found = ebshrink.fit(weeks(0, spread=0), **ROLES).summary["attributes"]
    assert [each["columns"] for each in found] == [["offer"]]


@pytest.fixture(scope="module")
def fit():
    return ebshrink.fit(weeks(0), **ROLES)


def test_a_stored_model_knows_each_lift_and_doubts_that_of_a_new_shop(fit, tmp_path):
    fit.save(tmp_path / "model.json")
    model, coming = ebshrink.load(tmp_path / "model.json"), weeks(0).query("week >= 20")
    found, own = model.predict(coming), fit.table.query("week >= 20")
    assert found["estimate"].to_numpy() == pytest.approx(own["estimate"], abs=0.01)
    assert found["sd"].to_numpy() == pytest.approx(own["sd"], abs=0.01)
    assert (model.predict(coming.assign(shop=99).head(4))["sd"] > 0.9).all()


def test_the_summary_has_it_as_a_pair_of_the_group_and_the_covariate(fit):
    (pair,) = (each for each in fit.summary["attributes"] if each["kind"] == "pair")
    assert (pair["columns"], pair["matters"]) == (["shop", "offer"], True)
    past = weeks(0).query("week < 20")
    within = past[["offer", "truth"]] - past.groupby("shop")[["offer", "truth"]].transform("mean")
    own_parts = within["truth"] - np.polyfit(within["offer"], within["truth"], 1)[0] * within["offer"]
    assert pair["share"] == pytest.approx(own_parts.var() / past["truth"].var(), rel=0.25)


@pytest.mark.parametrize("damage", [{"column": 2}, {"centres": [0.0]}, {"unit": 0}])
def test_a_damaged_response_is_refused(fit, tmp_path, damage):
    fit.save(tmp_path / "model.json")
    document = json.loads((tmp_path / "model.json").read_text())
    (term,) = (each for each in document["model"]["strata"][0]["structure"]["terms"] if each["type"] == "response")
    term.update(damage)
    (tmp_path / "model.json").write_text(json.dumps(document))
    with pytest.raises(ebshrink.InputError, match="damaged"):
        ebshrink.load(tmp_path / "model.json")
