"""Adjusters whose levels are confined to groups that share an effect, as a school's classes are to its periods."""

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit

import ebshrink
from tests.models.case_mix_tables import coverage

pytestmark = pytest.mark.slow

OVER_TIME = {"group": "school", "time": "t"}
ADJUST = {"value": "y", "adjust_factor": "class"}


def schools(kind="marks", strays=0.0, count=150, periods=5):
    """Each school has three lasting classes, but for a share of `strays`; and the truths at the table's mix."""
    random = np.random.default_rng(0)
    school, t = np.divmod(np.arange(count * periods), periods)
    level = random.normal(0, 0.4, count)[school] + random.normal(0, 0.1, len(school))
    g = np.repeat(np.arange(len(school)), 40)
    own = 3 * school[g] + random.integers(3, size=len(g))
    classes = np.where(random.random(len(g)) < strays, random.permutation(own), own)
    effects = random.normal(0, 0.5, 3 * count)
    mean = level[g] + effects[classes]
    y, truth = {
        "marks": (random.normal(mean), level + effects.mean()),
        "passes": ((random.random(len(g)) < expit(mean)) * 1, expit(level[:, None] + effects).mean(axis=1)),
        "amounts": (random.gamma(2, np.exp(mean) / 2), np.exp(level) * np.exp(effects).mean()),
    }[kind]
    return pd.DataFrame({"school": school[g], "t": t[g], "class": classes, "y": y}), truth


@pytest.mark.parametrize(
    ("kind", "structure"),
    [
        ("marks", OVER_TIME),
        ("marks", {"group": ["school", "t"]}),
        ("marks", {"group": "t", "within": "school"}),
        ("passes", OVER_TIME),
        ("amounts", OVER_TIME),
    ],
)
def test_the_error_that_a_school_s_groups_share_reaches_their_intervals(kind, structure):
    frame, truth = schools(kind)
    table = ebshrink.fit(frame, **structure, **ADJUST).table
    assert 0.9 < coverage(table, truth) < 0.99
    assert np.mean((table["estimate"] - truth) ** 2) < 0.7 * np.mean((table["raw"] - truth) ** 2)


def test_a_few_rows_that_connect_the_schools_change_little():
    frame, truth = schools(strays=0.005)
    table = ebshrink.fit(frame, **OVER_TIME, **ADJUST).table
    assert coverage(table, truth) > 0.9
    assert np.mean((table["estimate"] - truth) ** 2) < 0.7 * np.mean((table["raw"] - truth) ** 2)


def test_forecasts_and_a_saved_model_s_predictions_carry_that_error(tmp_path):
    frame, truth = schools()
    fit = ebshrink.fit(frame.query("t < 4"), **OVER_TIME, **ADJUST, ahead=1)
    assert coverage(fit.table.query("t == 4"), truth[4::5]) > 0.9
    fit.save(tmp_path / "model.json")
    assert coverage(ebshrink.load(tmp_path / "model.json").predict(frame.query("t == 4")), truth[4::5]) > 0.9
