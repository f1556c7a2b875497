"""Every way to state an estimate's noise gives the same standard error."""

import numpy as np
import pandas as pd
import pytest
from numpy import inf, nan
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats

from ebshrink.errors import InputError
from ebshrink.notes import Note

LIMITS = {"value": "x", "ci_lower": "lo", "ci_upper": "hi"}


@pytest.mark.parametrize("df", [None, "df"])
def test_variances_limits_and_margins(read, source, df):
    value, se = np.array([1.0, -2, 30, 4]), np.array([0.5, 1, 2, nan])
    margin = se * stats.t.ppf(0.9, [3, 12.5, inf, 5] if df else inf)
    columns = {"x": value, "v": se**2, "m": margin, "lo": value - margin, "hi": value + margin, "df": [3, 12.5, nan, 5]}
    data = source(columns)
    for roles in ({"variance": "v"}, {"moe": "m", "input_level": 0.8}, LIMITS | {"input_level": 0.8}):
        found = read(data, **{"value": "x", "df": df} | roles).groups
        assert_allclose([found.mean, found.unit_se], [[1, -2, 30, nan], [0.5, 1, 2, inf]])
        assert_array_equal(found.se_df, [3, 12.5, inf, 5] if df else None)


def test_a_ratios_limit_that_was_rounded_to_zero_leaves_the_other(read):
    found = read(pd.DataFrame({"x": [0.02, 1], "lo": [0, 0], "hi": [0.2, inf]}), **LIMITS, ratio=True).groups
    assert_allclose(found.unit_se, [np.log(10) / stats.norm.ppf(0.975), inf])


def test_rounded_limits_of_positive_estimates_are_not_taken_for_a_ratios(read):
    rng = np.random.default_rng(5)
    for _ in range(40):
        value, margin = rng.uniform(0.5, 3, 4), rng.uniform(0.02, 0.4, 4)
        frame = pd.DataFrame({"x": value, "lo": value - margin, "hi": value + margin}).round(2)
        assert_allclose(read(frame, **LIMITS).groups.unit_se, margin / 1.96, atol=0.003)


def test_lopsided_limits_get_a_note(read):
    found = read(pd.DataFrame({"x": [0, 1], "lo": [-1, 0], "hi": [3, 2]}), **LIMITS)
    assert found.notes == (Note("lopsided_limits", rows=1, in_logs=False),)


@pytest.mark.parametrize(
    ("roles", "row", "complaint"),
    [
        (LIMITS, (5, 1, 3), "lies between its limits"),
        (LIMITS, (2, 3, 1), "lies between its limits"),
        (LIMITS, (2, 2, 2), "--exact-zero-se"),
        (LIMITS | {"ratio": True}, (1, -1, 3), "cannot be negative"),
        ({"value": "x", "se": "hi", "ratio": True}, (-1, 1, 3), "leave out --ratio"),
        ({"value": "x", "variance": "lo"}, (1, -1, 3), "cannot be negative"),
        ({"value": "x", "se": "hi", "df": "lo"}, (1, 0, 3), "must be positive"),
    ],
)
def test_impossible_noise_names_its_row(read, roles, row, complaint):
    with pytest.raises(InputError, match=f"At row 2.*{complaint}"):
        read(pd.DataFrame([(2, 1, 3), row], columns=["x", "lo", "hi"]), **roles)
