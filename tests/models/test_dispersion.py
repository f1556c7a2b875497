"""Results that vary less than their noise, and tables of only the significant results."""

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit

import ebshrink
from ebshrink.models.dispersion import least_significant
from tests.methods.test_continuity import steepest_step

ESTIMATES = {"value": "y", "se": "se"}


def effects(count, spread=0.5):
    random = np.random.default_rng(count)
    truth, se = random.normal(0, spread, count), random.uniform(0.3, 0.8, count)
    return pd.DataFrame({"y": random.normal(truth, se), "se": se}), truth


def covers(table, truth):
    return ((table.lower <= truth) & (truth <= table.upper)).mean() > 0.95 - 3 * (0.95 * 0.05 / len(truth)) ** 0.5


def test_margins_of_error_that_were_given_as_standard_errors_still_cover():
    data, truth = effects(400, spread=0.25)
    fit = ebshrink.fit(data.assign(se=1.96 * data.se), **ESTIMATES)
    assert covers(fit.table, truth)
    assert "too_alike" in fit.summary["note_codes"]
    assert "too_alike" not in ebshrink.fit(effects(400, spread=0)[0], **ESTIMATES).summary["note_codes"]


def test_a_target_that_includes_the_groups_own_trials_still_covers_and_is_stored(tmp_path):
    random = np.random.default_rng(0)
    truth, trials = expit(random.normal(-2, 0.3, 300)), random.integers(50, 200, (2, 300))
    successes = random.binomial(trials, truth)
    data = pd.DataFrame({"k": successes[0], "n": trials[0], "career": successes.sum(axis=0) / trials.sum(axis=0)})
    fit = ebshrink.fit(data, successes="k", trials="n", target_column="career")
    assert covers(fit.table, truth)
    assert any("'career' was worked out" in note for note in fit.summary["notes"])
    fit.save(tmp_path / "model.json")
    pd.testing.assert_frame_equal(ebshrink.load(tmp_path / "model.json").predict(data), fit.table)


@pytest.mark.slow
def test_the_intervals_widen_gradually():
    data = effects(100, spread=0)[0]
    assert steepest_step(lambda by: ebshrink.fit(data.assign(se=by * data.se), **ESTIMATES).table, 1, 2, 1e-3) < 0.1


def test_only_the_significant_effects_are_refused_unless_a_method_is_named():
    data = effects(1000)[0]
    significant = data[data.y.abs() > 1.96 * data.se]
    with pytest.raises(ebshrink.InputError, match=r"at least 1\.96 standard errors.*only the significant"):
        ebshrink.fit(significant, **ESTIMATES)
    assert len(ebshrink.fit(significant, method="eb", **ESTIMATES).table) == len(significant)


@pytest.mark.parametrize("count", [30, 300])
def test_effects_that_all_happen_to_be_significant_are_not_taken_for_a_selection(count):
    z = np.random.default_rng(0).normal(size=(500, count))
    assert not any(least_significant(each - each.min() + 2) for each in z)


@pytest.mark.parametrize("window", [1, 5])
def test_rolling_totals_of_rare_events_do_not_count_each_event_again(window):
    random = np.random.default_rng(0)
    truth, people = random.lognormal(-6, 0.25, (120, 1)), random.lognormal(6, 0.7, (120, 1))
    deaths = random.poisson(truth * people, (120, 9 + window))
    totals = np.lib.stride_tricks.sliding_window_view(deaths, window, axis=1).sum(axis=2)
    county, year = np.indices(totals.shape).reshape(2, -1)
    data = pd.DataFrame({"county": county, "year": year, "k": totals.ravel(), "e": window * people[county, 0]})
    roles = {"events": "k", "exposure": "e"}
    together, apart = ebshrink.fit(data, group="county", time="year", **roles), ebshrink.fit(data[["k", "e"]], **roles)
    errors = [((each.table.estimate - truth[county, 0]) ** 2).mean() for each in (together, apart)]
    assert errors[0] < (0.9 if window == 1 else 1.05) * errors[1]
    assert together.table.lower.le(truth[county, 0]).mean() + together.table.upper.ge(truth[county, 0]).mean() > 1.89
