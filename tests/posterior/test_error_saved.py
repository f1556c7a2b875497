"""The summary's `error_saved`, against what was truly saved."""

import numpy as np
import pandas as pd
import pytest

import ebshrink

GROUPS = 400


def estimates(random):
    truth, se = random.normal(size=GROUPS), random.uniform(0.5, 1.5, GROUPS)
    return (
        pd.DataFrame({"g": range(GROUPS), "y": random.normal(truth, se), "se": se}),
        {"value": "y", "se": "se"},
        truth,
    )


def mixes_that_differ(random):
    g, truth = np.repeat(np.arange(GROUPS), 20), random.normal(size=GROUPS)
    x = random.normal(random.normal(size=GROUPS)[g])
    frame = pd.DataFrame({"g": g, "x": x, "y": random.normal(truth[g] + x - x.mean())})
    return frame, {"value": "y", "adjust": "x"}, truth


def one_group_barely_exposed(random):
    truth, exposure = random.gamma(5, 0.2, GROUPS), np.append(1e-4, np.full(GROUPS - 1, 30.0))
    frame = pd.DataFrame({"g": range(GROUPS), "k": random.poisson(truth * exposure), "m": exposure})
    return frame, {"events": "k", "exposure": "m"}, truth


@pytest.mark.parametrize("table", [estimates, mixes_that_differ, one_group_barely_exposed])
def test_it_is_what_was_saved(table):
    misses = []
    for seed in range(6):
        frame, roles, truth = table(np.random.default_rng(seed))
        fit = ebshrink.fit(frame, group="g", **roles)
        shrunk, raw = (np.sum((fit.table[name] - truth) ** 2) for name in ("estimate", "raw"))
        misses.append(fit.summary["error_saved"] - (1 - shrunk / raw))
    assert np.mean(misses) == pytest.approx(0, abs=0.08)  # one table's miss has an sd of up to 0.07


def test_outcomes_count_alike_whatever_their_units():
    random = np.random.default_rng(0)
    frame = pd.DataFrame(
        {"g": range(60), "a": random.normal(0, 1.2, 60), "b": random.normal(0, 5, 60), "sa": 1, "sb": 1}
    )
    saved = [
        ebshrink.fit(each, group="g", value=["a", "b"], se=["sa", "sb"]).summary["error_saved"]
        for each in (frame, frame.eval("b = 1000 * b").eval("sb = 1000 * sb"))
    ]
    assert saved[0] == pytest.approx(saved[1], abs=1e-3)
