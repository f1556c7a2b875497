"""Groups that lie far apart keep their own variances' digits."""

import duckdb
import numpy as np
import pandas as pd
import polars as pl
import pytest

import ebshrink
from ebshrink.tables.lazy import Query


@pytest.mark.parametrize(("weight", "scans"), [(None, 1), ("w", 2)])
@pytest.mark.parametrize("engine", [duckdb.from_df, lambda frame: pl.DataFrame(frame.to_dict("list"))])
def test_only_weighted_rows_take_a_second_scan(monkeypatch, engine, weight, scans):
    random = np.random.default_rng(0)
    group = np.append(np.arange(5000) % 50, 50)
    frame = pd.DataFrame({"g": group, "y": 1e6 * group + random.normal(0, 1 + group % 3), "w": 1.0 + group % 2})
    frame.loc[frame["g"] == 7, "y"], frame.loc[3, "y"] = 1e8 / 3, np.nan
    made, by_group = [], Query.by_group

    def counted(query, *arguments, **options):
        made.append(query)
        return by_group(query, *arguments, **options)

    monkeypatch.setattr(Query, "by_group", counted)
    fit = ebshrink.fit(engine(frame), group="g", value="y", weight=weight, method="raw")
    about_first = (frame["y"] - frame.groupby("g")["y"].transform("first")).groupby(frame["g"])
    squares = about_first.var(ddof=0) * about_first.count() * (frame.groupby("g")["w"].first() if weight else 1)
    assert fit.reduced.groups.squares == pytest.approx(squares[fit.table["g"]].to_numpy(), rel=1e-6, abs=0)
    assert len(made) == scans
