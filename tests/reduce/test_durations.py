"""A covariate that is a duration is a number of days."""

import duckdb
import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose

import ebshrink

ROLES = {"group": "g", "value": "y", "se": "se", "covariate": "wait"}


@pytest.fixture
def waits():
    random = np.random.default_rng(0)
    hours = np.append(np.nan, random.integers(-30, 200, 39))
    y = random.normal(np.nan_to_num(hours) / 48)
    return pd.DataFrame({"g": range(40), "y": y, "se": 0.7, "wait": pd.to_timedelta(hours, unit="h").as_unit("us")})


@pytest.mark.parametrize("source", ["pandas", "polars", "duckdb", "csv", "parquet"])
def test_it_gives_what_its_days_do_and_is_stored(waits, source, tmp_path):
    waits.to_csv(tmp_path / "waits.csv", index=False)
    polars = pl.DataFrame({name: column.to_numpy() for name, column in waits.items()})
    polars.write_parquet(tmp_path / "waits.parquet")
    frames = {"pandas": waits, "polars": polars, "duckdb": duckdb.from_df(waits)}
    data = frames.get(source, tmp_path / f"waits.{source}")
    fit, in_days = (
        ebshrink.fit(each, **ROLES) for each in (data, waits.assign(wait=waits["wait"] / pd.Timedelta(days=1)))
    )
    assert_allclose(fit.table["estimate"], in_days.table["estimate"])
    fit.save(tmp_path / "model.json")
    in_days.save(tmp_path / "days.json")
    expected = ebshrink.load(tmp_path / "days.json").predict(waits.assign(wait=waits["wait"] / pd.Timedelta(days=1)))
    assert_allclose(ebshrink.load(tmp_path / "model.json").predict(data)["estimate"], expected["estimate"])


def test_new_data_must_hold_durations_too(waits, tmp_path):
    ebshrink.fit(waits, **ROLES).save(tmp_path / "model.json")
    with pytest.raises(ebshrink.InputError, match="'wait' holds durations, but '3' is none"):
        ebshrink.load(tmp_path / "model.json").predict(waits.assign(wait=3))
