"""Rows that lack an adjuster, where that goes with their outcomes."""

import duckdb
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy.special import expit

import ebshrink
from tests.models.case_mix_tables import coverage

pytestmark = pytest.mark.slow

OPTIONS = {"group": "g", "value": "y", "adjust": "age"}


def wards(cause, binary, seed=0, groups=80):
    """Wards that are all alike, but lack different shares of their ages; and their true value."""
    random = np.random.default_rng(seed)
    g = np.repeat(np.arange(groups), 300 if binary else 60)
    age, share = random.normal(random.normal(0, 0.6, groups)[g]), random.beta(1, 6, groups)[g]
    lacks = random.random(len(g)) < share
    score = 0.8 * age + lacks * (cause == "risk")
    mean = expit(score - 2) if binary else score
    y = random.binomial(1, mean) if binary else random.normal(mean)
    if cause == "outcome":
        lacks = random.random(len(g)) < share * np.where(y > 0.5, 2, 0.7)
    return pd.DataFrame({"g": g, "age": np.where(lacks, np.nan, age), "y": y}), mean.mean()


@pytest.mark.parametrize("binary", [False, True])
@pytest.mark.parametrize("cause", ["outcome", "risk"])
def test_wards_that_lose_more_records_are_judged_fairly(cause, binary):
    frame, truth = wards(cause, binary)
    fit, complete = ebshrink.fit(frame, **OPTIONS, fdr=0.1), ebshrink.fit(frame.dropna(), **OPTIONS)
    assert coverage(fit.table, truth) > 0.92
    assert coverage(complete.table, truth) < 0.8
    assert not fit.table["verdict"].isin(["above", "below"]).any()
    assert "incomplete_rows_differ" in fit.summary["note_codes"]


def test_wards_that_truly_differ_are_covered_though_the_worse_lose_more():
    random = np.random.default_rng(0)
    g, levels = np.repeat(np.arange(300), 300), random.normal(-2, 0.7, 300)
    age = random.normal(size=len(g))
    y = random.binomial(1, expit(levels[g] + 0.8 * age))
    lacks = random.random(len(g)) < random.beta(1, 6, 300)[g] * np.where(y, 2, 0.7)
    table = ebshrink.fit(pd.DataFrame({"g": g, "age": np.where(lacks, np.nan, age), "y": y}), **OPTIONS).table
    assert coverage(table, expit(levels[:, None] + 0.8 * age[:10_000]).mean(axis=1)) > 0.9


def test_named_methods_use_the_complete_rows():
    frame, _ = wards("outcome", binary=False)
    fits = [ebshrink.fit(each, **OPTIONS, method="eb").table["estimate"] for each in (frame, frame.dropna())]
    assert_allclose(*fits, atol=1e-7)


@pytest.mark.parametrize("binary", [False, True])
def test_an_engine_strata_and_a_stored_model_give_the_same(binary, tmp_path):
    frame, _ = wards("outcome", binary)
    frame.loc[frame["g"] == 5, "age"] = np.nan
    fit = ebshrink.fit(frame, **OPTIONS)
    fit.save(tmp_path / "model.json")
    twice = pd.concat([frame.assign(part="a"), frame.assign(part="b")])
    for table in (
        ebshrink.fit(duckdb.from_df(frame), **OPTIONS).table,
        ebshrink.fit(twice, **OPTIONS, by="part").table.query("part == 'b'"),
        ebshrink.load(tmp_path / "model.json").predict(frame),
    ):
        assert_allclose(table["adjusted"], fit.table["adjusted"], atol=1e-6)
