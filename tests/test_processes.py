"""Strata that are fitted in other processes give what they would have given here."""

import os
import subprocess
import sys
from contextlib import nullcontext
from pathlib import Path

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


def test_the_first_task_that_fails_raises_its_own_error(share):
    def work(task):
        if task >= 5:
            raise NotConvergedError(f"task {task}")

    share()
    with pytest.raises(NotConvergedError, match=r"^The fit of task 5 did not converge\.$"):
        processes.run_all(work, range(30), "")


def test_work_that_other_processes_fail_at_is_done_here(share):
    here = os.getpid()

    def work(task):
        return task if os.getpid() == here else os._exit(1)

    share()
    assert processes.run_all(work, range(9), "") == list(range(9))
    assert "PYTHONSAFEPATH" not in os.environ


def test_no_script_in_the_working_directory_is_run(tmp_path):
    (tmp_path / "random.py").write_text("open('ran', 'w')")
    program = (
        f"import os, sys; sys.path.insert(0, {str(Path(ebshrink.__file__).parents[1])!r})\n"
        "import joblib; from ebshrink import processes\n"
        "joblib.cpu_count = lambda: 2; processes._TRIAL = processes._WORTH_SHARING = 0\n"
        "assert processes.run_all(lambda _: os.getpid(), range(20), '')[-1] != os.getpid()"
    )
    subprocess.run([sys.executable, "-P", "-c", program], cwd=tmp_path, env=os.environ | {"PYTHONPATH": ""}, check=True)
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize("kind", OPTIONS)
def test_the_fit_and_all_that_is_read_off_it_are_the_same(rows, share, monkeypatch, tmp_path, kind):
    def outputs(name):
        result = ebshrink.fit(rows, by="stratum", **({"group": "unit"} | OPTIONS[kind]))
        result.save(tmp_path / name)
        frames = result.table, result.effects, result.decisions(), result.predict(rows)
        return frames, (result.summary, (tmp_path / name).read_text())

    frames, texts = outputs("here.json")
    share()
    monkeypatch.setattr(processes, "suppress", lambda _: nullcontext())  # so that none of it is redone here
    shared_frames, shared_texts = outputs("shared.json")
    for found, expected in zip(shared_frames, frames, strict=True):
        pd.testing.assert_frame_equal(found, expected, check_exact=True)
    assert shared_texts == texts
