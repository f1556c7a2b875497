"""Strata that are fitted in other processes give what they would have given here."""

import os
import pickle
import signal
import subprocess
import sys
import time
from contextlib import contextmanager, nullcontext, suppress
from contextvars import ContextVar
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import ebshrink
from ebshrink import processes
from ebshrink.api import prepare
from ebshrink.cli.main import run
from ebshrink.errors import InputError
from ebshrink.pipeline.strata import split

pytestmark = pytest.mark.slow

STRATA = 4
TIME_LIMIT = 60  # seconds, for a program that takes a few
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


@pytest.fixture(scope="module")
def two_workers():
    """One pair for all the tests that ask, since a worker takes a second to import the library."""
    with processes._Workers(3) as workers:
        yield workers


def where(tasks=40):
    return processes.run_all(lambda task: (task, os.getpid()), range(tasks), "")


def is_running(pid):
    state = subprocess.run(["ps", "-o", "stat=", "-p", str(pid)], capture_output=True, text=True).stdout.strip()
    return bool(state) and not state.startswith("Z")


def test_quick_work_stays_here():
    with processes.sharing(2):
        assert {pid for _, pid in where()} == {os.getpid()}


@pytest.mark.parametrize("jobs", [None, 1, -2])
def test_no_process_is_started_unasked(share, monkeypatch, jobs):
    monkeypatch.setattr("joblib.cpu_count", lambda: 2)
    share()
    with processes.sharing(jobs):
        assert {pid for _, pid in where()} == {os.getpid()}


@pytest.mark.parametrize("jobs", [2, -1])
def test_long_work_is_shared_in_order_by_workers_that_then_end(share, monkeypatch, jobs):
    monkeypatch.setattr("joblib.cpu_count", lambda: 2)
    share()
    with processes.sharing(jobs):
        tasks, pids = zip(*where(), *where(), strict=True)
    assert tasks == 2 * tuple(range(40))
    workers = set(pids) - {os.getpid()}
    assert len(workers) == 1
    assert not any(map(is_running, workers))


@pytest.mark.parametrize("jobs", [0, 1.5, True, "all"])
def test_jobs_must_be_a_count(rows, jobs):
    with pytest.raises(ebshrink.InputError, match="jobs must be"):
        ebshrink.fit(rows, group="unit", value="score", jobs=jobs)


def test_each_call_asks_for_the_processes_that_it_was_given(rows, share, monkeypatch, tmp_path):
    def asked(call, *arguments, **options):
        jobs.clear()
        call(*arguments, **options)
        return set(jobs)

    jobs = []
    share()
    monkeypatch.setattr(processes._Workers, "map", lambda self, *_: jobs.append(self._jobs) or [])
    rows = rows[rows["stratum"] < 2]
    options, model = {"group": "unit", "value": "score", "by": "stratum"}, tmp_path / "model.json"
    assert asked(ebshrink.fit, rows, **options) == set()
    assert asked(ebshrink.fit, rows, **options, jobs=3) == {3}
    assert asked(ebshrink.compare, rows, **options, jobs=3) == {3}
    assert asked(ebshrink.fit(rows, **options).save, model) == set()
    assert asked(ebshrink.fit(rows, **options, jobs=3).save, model) == {3}
    assert asked(ebshrink.fit(rows, **options, jobs=3).save, model, jobs=4) == {4}
    rows.to_csv(path := tmp_path / "rows.csv")
    words = [str(path), *(f"--{name}={value}" for name, value in options.items())]
    assert asked(run, ["fit", *words, "--save", str(model)]) == {-1}
    assert asked(run, ["fit", *words, "--jobs", "3"]) == {3}
    assert asked(run, ["compare", *words]) == {-1}


def test_the_first_task_that_fails_raises_its_own_error(share):
    def work(task):
        if task >= 5:
            raise InputError(f"task {task}")

    share()
    with processes.sharing(2), pytest.raises(InputError, match=r"^task 5$"):
        processes.run_all(work, range(30), "")


def test_work_that_other_processes_fail_at_is_done_here(share):
    here = os.getpid()

    def work(task):
        return task if os.getpid() == here else os._exit(1)

    share()
    with processes.sharing(2):
        assert processes.run_all(work, range(9), "") == list(range(9))
    assert "PYTHONSAFEPATH" not in os.environ


@contextmanager
def program(*arguments, folder=None):
    """A run of tests/user_programs.py, which is ended with all its processes if the test leaves it running."""
    line = [sys.executable, "-Wignore::DeprecationWarning", Path(__file__).with_name("user_programs.py"), *arguments]
    pipes = dict.fromkeys(["stdout", "stderr"], subprocess.PIPE)
    environment = os.environ | {"PYTHONPATH": str(Path(ebshrink.__file__).parents[1])}
    with subprocess.Popen(line, **pipes, text=True, cwd=folder, env=environment, start_new_session=True) as process:
        try:
            yield process
        finally:
            with suppress(ProcessLookupError, PermissionError):
                os.killpg(process.pid, signal.SIGKILL)


def test_no_script_in_the_working_directory_is_run(tmp_path):
    (tmp_path / "random.py").write_text("open('ran', 'w')")
    with program("plain", folder=tmp_path) as process:
        assert process.communicate(timeout=TIME_LIMIT) == ("shared\n", "")
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize("pool", ["loky", "threading", "fork", "fork_after_jobs", "pool", "executor"])
def test_a_fit_inside_the_users_own_pool_ends_and_gives_the_same_table(pool):
    with program(pool) as process:
        # This returns only once every process has let go of the pipes, so it holds them all to the limit.
        out, err = process.communicate(timeout=TIME_LIMIT)
    assert (process.returncode, err) == (0, "")
    assert out.split() == ["same", "here", "same", "here" if pool == "pool" else "shared"]


@pytest.mark.parametrize("stop", ["kill -9", "Ctrl-C"])
def test_busy_workers_end_with_their_parent(stop):
    with program("busy") as process:
        workers = [int(process.stdout.readline()) for _ in range(2)]  # the parent is one of them
        if stop == "kill -9":
            process.kill()
        else:
            os.killpg(process.pid, signal.SIGINT)
        _, err = process.communicate(timeout=TIME_LIMIT)
        deadline = time.monotonic() + 5
        while any(map(is_running, workers)):
            assert time.monotonic() < deadline
    if stop == "Ctrl-C":
        assert (process.returncode, err) == (130, "")


@pytest.mark.parametrize("kind", OPTIONS)
def test_the_fit_and_all_that_is_read_off_it_are_the_same(rows, share, two_workers, monkeypatch, tmp_path, kind):
    def outputs(name):
        result = ebshrink.fit(rows, by="stratum", **({"group": "unit"} | OPTIONS[kind]))
        result.save(tmp_path / name)
        frames = result.table, result.effects, result.decisions(), result.predict(rows)
        return frames, (result.summary, (tmp_path / name).read_text())

    if "trials" in OPTIONS[kind].values():  # counts have one row a group
        rows = rows.drop_duplicates(["stratum", "unit", *(["period"] if kind == "time" else [])])
    frames, texts = outputs("here.json")
    share()
    monkeypatch.setattr(processes, "suppress", lambda _: nullcontext())  # so that none of it is redone here
    monkeypatch.setattr(processes, "_WORKERS", ContextVar("workers", default=two_workers))
    shared_frames, shared_texts = outputs("shared.json")
    for found, expected in zip(shared_frames, frames, strict=True):
        pd.testing.assert_frame_equal(found, expected, check_exact=True)
    assert shared_texts == texts


def test_a_stratum_carries_nothing_of_the_rest_of_its_table():
    def bytes_of_first(strata):
        data = pd.DataFrame({"stratum": np.arange(5 * strata) // 5, "hits": 1, "trials": 3})
        job = prepare(data, {"successes": "hits", "trials": "trials", "by": "stratum"})
        return len(pickle.dumps(split(job.reduced)[0]))

    assert bytes_of_first(200) < 1.1 * bytes_of_first(2)
