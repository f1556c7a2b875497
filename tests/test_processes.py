"""Strata that are fitted in other processes give what they would have given here."""

import os

import numpy as np
import pandas as pd
import pytest

import ebshrink
from ebshrink import processes
from ebshrink.numerics.search import NotConvergedError

STRATA = 4
OPTIONS = {
    "proportions": {"successes": "hits", "trials": "trials", "top": 2, "fdr": 0.1},
    "rows": {"value": "score"},
    "two arms": {"successes": "hits", "trials": "trials", "control_successes": "won", "control_trials": "shown"},
    "nested": {"value": "score", "within": "parent", "top": 2},
    "crossed": {"value": "score", "group": ["unit", "period"]},
    "time": {"events": "hits", "exposure": "trials", "time": "period", "ahead": 1},
    "case mix": {"value": "won", "adjust": "age", "adjust_factor": "rater"},
    "named": {"value": "score", "method": "js+"},
}


@pytest.fixture
def share(monkeypatch):
    def from_now_on():
        monkeypatch.setattr("joblib.cpu_count", lambda: 2)
        for name in ("_TRIAL", "_WORTH_SHARING", "_FEWEST_TASKS"):
            monkeypatch.setattr(processes, name, 0)

    return from_now_on


@pytest.fixture(scope="module")
def rows():
    """The last stratum has too few groups to shrink."""
    random = np.random.default_rng(0)
    stratum, unit, period, _ = np.indices((STRATA, 12, 4, 3)).reshape(4, -1)
    truth, trials = random.normal(0, 0.5, (STRATA, 12))[stratum, unit], random.integers(5, 50, 12)[unit]
    data = pd.DataFrame({"stratum": stratum, "unit": unit, "parent": unit // 3, "period": period, "trials": trials})
    data = data.assign(score=random.normal(truth), hits=random.binomial(trials, 0.3 + 0.1 * np.tanh(truth)))
    data = data.assign(shown=trials, age=random.normal(size=len(data)), rater=random.integers(25, size=len(data)))
    return data.assign(won=random.binomial(1, 0.4, len(data)))[(stratum < STRATA - 1) | (unit < 2)]


def test_quick_work_stays_here_and_long_work_is_shared_in_order(share):
    def work(task):
        return task, os.getpid()

    assert processes.run_all(work, range(40), "") == [(task, os.getpid()) for task in range(40)]
    share()
    tasks, workers = zip(*processes.run_all(work, range(40), ""), strict=True)
    assert tasks == tuple(range(40))
    assert workers[-1] != os.getpid()


def test_a_refusal_keeps_its_message(share):
    def work(task):
        if task == 5:
            raise NotConvergedError("the target")

    share()
    with pytest.raises(ebshrink.InputError, match=r"^The fit of the target did not converge\.$"):
        processes.run_all(work, range(9), "")


@pytest.mark.parametrize("kind", OPTIONS)
def test_the_fit_and_all_that_is_read_off_it_are_the_same(rows, share, tmp_path, kind):
    def outputs(name):
        result = ebshrink.fit(rows, by="stratum", **({"group": "unit"} | OPTIONS[kind]))
        result.save(tmp_path / name)
        frames = result.table, result.effects, result.decisions(), result.predict(rows)
        return frames, (result.summary, (tmp_path / name).read_text())

    frames, texts = outputs("here.json")
    share()
    shared_frames, shared_texts = outputs("shared.json")
    for found, expected in zip(shared_frames, frames, strict=True):
        pd.testing.assert_frame_equal(found, expected, check_exact=True)
    assert shared_texts == texts
