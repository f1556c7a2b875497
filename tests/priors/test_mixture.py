"""However the groups and the mixtures are batched, each group gets the same posterior."""

import numpy as np
import pandas as pd
import pytest

import ebshrink
from ebshrink.likelihoods import sample
from ebshrink.priors import mixture

_random = np.random.default_rng(0)
TABLE = pd.DataFrame({"n": _random.integers(3, 12, 120), "true": _random.choice([0.1, 0.6], 120)})
TABLE = TABLE.assign(
    k=_random.binomial(TABLE.n, TABLE.true), y=_random.normal(TABLE.true, 1 / TABLE.n), se=1 / TABLE.n
).drop(columns="true")
COUNTS = [{"successes": "k", "trials": "n"}, {"events": "k", "exposure": "n"}]


def table_with(monkeypatch, module, name, limit, roles):
    monkeypatch.setattr(module, name, limit)
    return ebshrink.fit(TABLE, threshold=0.3, fdr=0.1, loss=True, **roles).table


@pytest.mark.parametrize("roles", [*COUNTS, {"value": "y", "se": "se", "n": "n"}])
def test_stacked_mixtures_give_what_they_would_one_by_one(monkeypatch, roles):
    apart, stacked = (table_with(monkeypatch, mixture, "_FEW_CELLS", limit, roles) for limit in (0, np.inf))
    pd.testing.assert_frame_equal(apart, stacked, rtol=1e-7)


@pytest.mark.parametrize("roles", COUNTS)
def test_groups_with_the_same_counts_get_what_each_would_alone(monkeypatch, roles):
    once, each = (table_with(monkeypatch, sample, "_FEWEST_TO_MATCH", limit, roles) for limit in (0, np.inf))
    pd.testing.assert_frame_equal(once, each, rtol=1e-5)
