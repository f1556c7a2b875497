"""Columns measured before a test."""

import duckdb
import numpy as np
import pandas as pd
import polars as pl
import pytest
import statsmodels.formula.api as smf

import ebshrink

ROLES = {"group": "test", "arm": "arm", "value": "y"}


def users(tests=6, rows=400, arms=("control", "B"), seed=0, *, binary=False):
    """The column `before` explains 80% of the variance of a measurement."""
    random = np.random.default_rng(seed)
    frame = pd.DataFrame({"test": np.repeat(range(tests), rows), "arm": random.choice(arms, tests * rows)})
    lifts = random.normal(0, 0.15, tests)
    frame["before"], frame["age"] = random.normal(50, 10, (2, len(frame)))
    y = 0.8**0.5 * (frame.before - 50) / 10 + random.normal(0, 0.2**0.5, len(frame))
    y += lifts[frame.test] * (frame.arm != "control")
    return frame.assign(y=(y > 0.3) * 1 if binary else y + 10), lifts


def regressions(frame, formula, **options):
    """Each test's first lift, and its standard error."""
    fits = [smf.ols(f"y ~ I(1 * (arm == 'B')) + {formula}", rows).fit(**options) for _, rows in frame.groupby("test")]
    return np.transpose([(fit.params.filter(like="arm").iloc[0], fit.bse.filter(like="arm").iloc[0]) for fit in fits])


@pytest.mark.parametrize("binary", [False, True])
@pytest.mark.parametrize("columns", [["before"], ["before", "age"]])
def test_the_lifts_and_their_errors_are_a_regressions(binary, columns):
    frame = users(binary=binary)[0]
    table = ebshrink.fit(frame, adjust=columns, method="raw", **ROLES).table
    lifts, errors = regressions(frame, " + ".join(columns), cov_type="HC2")
    assert table.raw.to_numpy() == pytest.approx(lifts, abs=1e-9)
    assert table.raw_se.to_numpy() == pytest.approx(errors, rel=0.02)
    assert (table.n == 400).all()
    assert "adjusted" not in table


def test_adjusting_more_than_halves_the_error():
    frame, lifts = users(tests=200, rows=200)
    plain, adjusted = (ebshrink.fit(frame, adjust=columns, **ROLES).table for columns in ([], "before"))
    assert np.mean((adjusted.estimate - lifts) ** 2) < np.mean((plain.estimate - lifts) ** 2) / 2
    assert np.mean((adjusted.lower < lifts) & (lifts < adjusted.upper)) > 0.91


def test_new_users_stay_in_with_a_level_of_their_own():
    frame = users()[0]
    frame.loc[::4, ["before", "y"]] = np.column_stack([np.full(600, np.nan), frame.y[::4] - 3])
    table = ebshrink.fit(frame, adjust="before", method="raw", **ROLES).table
    lifts, errors = regressions(frame.assign(new=frame.before.isna()).fillna(0), "before + new", cov_type="HC2")
    assert table.raw.to_numpy() == pytest.approx(lifts, abs=1e-9)
    assert table.raw_se.to_numpy() == pytest.approx(errors, rel=0.02)


@pytest.mark.parametrize("role", ["phase", "adjust"])
def test_phases_and_text_columns_are_fixed_effects(role):
    frame = users()[0]
    ramped = np.random.default_rng(1).random(len(frame)) < np.where(frame.arm == "B", 0.7, 0.4)
    frame = frame.assign(step=np.where(ramped, "late", "early"), y=frame.y + ramped, before=frame.before + 5 * ramped)
    named = {"adjust": ["before", "step"]} if role == "adjust" else {"adjust": "before", "phase": "step"}
    table = ebshrink.fit(frame, method="raw", **named, **ROLES).table
    lifts, errors = regressions(frame, "before + step", cov_type="HC2")
    assert table.raw.to_numpy() == pytest.approx(lifts, abs=0.002)
    assert table.raw_se.to_numpy() == pytest.approx(errors, rel=0.03)


def test_a_column_that_never_varies_or_is_always_missing_changes_nothing():
    frame = users()[0].assign(constant=1e9 + 0.1, empty=np.nan)
    plain, adjusted = (ebshrink.fit(frame, adjust=names, **ROLES).table for names in ([], ["constant", "empty"]))
    pd.testing.assert_frame_equal(adjusted, plain)


@pytest.mark.parametrize("binary", [False, True])
def test_every_engine_agrees_and_a_stored_model_adjusts_new_rows(binary, tmp_path):
    frame = users(arms=("control", "B", "C"), binary=binary)[0]
    frame = frame.assign(before=frame.before.mask(frame.index % 7 == 0) + 1e7, plan=np.tile(["free", "paid"], 1200))
    options = ROLES | {"adjust": ["before", "plan"], "effect": "relative"}
    fit = ebshrink.fit(frame, **options)
    frame.to_csv(tmp_path / "users.csv", index=False)
    for source in (tmp_path / "users.csv", pl.from_pandas(frame).lazy(), duckdb.from_df(frame)):
        assert ebshrink.fit(source, **options).table.estimate.to_numpy() == pytest.approx(fit.table.estimate, rel=1e-5)
    fit.save(tmp_path / "model.json")
    new = ebshrink.load(tmp_path / "model.json").predict(frame)
    assert new[["raw", "raw_se"]].to_numpy() == pytest.approx(fit.table[["raw", "raw_se"]].to_numpy())


def test_a_column_that_the_test_changed_is_noted():
    frame = users()[0]
    assert "arms_unlike_before" not in ebshrink.fit(frame, adjust="before", **ROLES).summary["note_codes"]
    changed = frame.assign(before=frame.before + 4 * (frame.arm == "B"))
    assert "arms_unlike_before" in ebshrink.fit(changed, adjust="before", method="eb", **ROLES).summary["note_codes"]


def test_bad_input_is_named():
    frame = users()[0]
    with pytest.raises(ebshrink.InputError, match="a row for each user"):
        ebshrink.fit(frame.assign(n=20), adjust="before", trials="n", successes="y", group="test", arm="arm")
    frame["before"] = frame.before.astype(object).mask(frame.index == 5, "12 or so")
    with pytest.raises(ebshrink.InputError, match="12 or so"):
        ebshrink.fit(frame, adjust="before", **ROLES)


@pytest.mark.parametrize("columns", [["before"], ["high"], ["before", "high"]])
def test_a_standardised_lift_keeps_the_unit_of_the_unadjusted_rows(columns):
    frame = users()[0].assign(high=lambda rows: np.where(rows.before > 50, "yes", "no"))
    plain, lifts = (ebshrink.fit(frame, adjust=x, method="raw", **ROLES).table for x in ([], columns))
    unit = plain.raw / ebshrink.fit(frame, effect="smd", method="raw", **ROLES).table.raw
    found = ebshrink.fit(frame, adjust=columns, effect="smd", method="raw", **ROLES).table
    assert found.raw.to_numpy() == pytest.approx(lifts.raw / unit, rel=1e-3)
    assert found.raw_se.to_numpy() == pytest.approx(lifts.raw_se / unit, rel=0.05)


def test_a_test_whose_control_lacks_the_column_is_not_adjusted():
    frame = users()[0]
    frame["before"] = (frame.before + 30 * (frame.test == 0)).mask((frame.test == 0) & (frame.arm == "control"))
    plain, adjusted = (ebshrink.fit(frame, adjust=x, method="raw", **ROLES).table for x in ([], "before"))
    assert adjusted.raw[0] == pytest.approx(plain.raw[0])
    assert (adjusted.raw_se[1:] < 0.6 * plain.raw_se[1:]).all()
