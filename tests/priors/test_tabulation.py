"""Very many estimates are scored from a table, which must agree with scoring each of them."""

import numpy as np
import pandas as pd
import pytest

import ebshrink
from ebshrink.priors import rule


def estimates(count, se_range, first_scale):
    random = np.random.default_rng(0)
    kind, se = random.integers(20, size=count), random.uniform(*se_range, count)
    own = np.where(random.random(count) < 0.7, 0, random.standard_t(3, count))
    truth = 5 + np.where(kind == 0, first_scale, 1) * own + kind / 20
    frame = pd.DataFrame({"value": random.normal(truth, se), "se": se, "kind": kind, "goal": 5 + kind / 20})
    frame.loc[0, "value"], frame.loc[1, "value"] = np.nan, 500
    return frame


@pytest.mark.parametrize(
    ("count", "se_range", "first_scale", "options"),
    [
        (30_000, (0.5, 2), 1, {}),
        (30_000, (1, 1), 1, {"method": "npmle"}),
        (30_000, (0.5, 2), 1, {"method": "sparse", "target_column": "goal"}),
        (80_000, (0.95, 1.05), 1, {"factor": "kind"}),
        (80_000, (0.95, 1.05), 3, {"factor": "kind"}),
    ],
)
def test_the_table_agrees_with_scoring_each_group(monkeypatch, count, se_range, first_scale, options):
    data, shares, interpolate = estimates(count, se_range, first_scale), [], rule.interpolate

    def watched(*arguments):
        taken, values = interpolate(*arguments)
        shares.append(taken.mean())
        return taken, values

    monkeypatch.setattr(rule, "interpolate", watched)
    quick = ebshrink.fit(data, value="value", se="se", **options)
    monkeypatch.setattr(rule, "_FEWEST_GROUPS", np.inf)
    exact = ebshrink.fit(data, value="value", se="se", **options)
    assert shares[-1] > 0.3
    for column, most in {"target": 2e-4, "estimate": 2e-4, "sd": 2e-4, "lower": 1e-3, "upper": 1e-3}.items():
        assert (np.abs(quick.table[column] - exact.table[column]) <= most * exact.table["sd"]).all()
    assert quick.summary["log_likelihood"] == pytest.approx(exact.summary["log_likelihood"], abs=0.1)
