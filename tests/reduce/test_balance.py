"""Adjusters that the test itself changed."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from scipy.stats import binom, chi2_contingency

import ebshrink
from ebshrink.reduce import balance

ROLES = {"group": "test", "arm": "arm", "value": "y"}


def users(tests, rows=200, shares=(0.5, 0.5), seed=0):
    """No arm has an effect on anything."""
    random, count = np.random.default_rng(seed), tests * rows
    arms = random.choice(["control", "B", "C"][: len(shares)], count, p=shares)
    x, age, noise, other = random.normal(size=(4, count))
    columns = {"x": x, "age": age, "y": x + noise, "z": x + other}
    return pd.DataFrame({"test": np.repeat(range(tests), rows), "arm": arms} | columns)


def moved(frame, shifts, arm="B"):
    """Each test's arm moves `x`, and the outcomes with it."""
    shift = np.asarray(shifts)[frame.test] * (frame.arm == arm)
    return frame.assign(x=frame.x + shift, y=frame.y + shift, z=frame.z + shift)


# Chance gives a test's gap in `x` an sd of 0.14. Each of the last three needs its own way of finding it.
@pytest.mark.parametrize(
    "shifts",
    [[1.0], [1.2] + [0] * 399, [0.2] * 400, [0.25, -0.25] * 200],
    ids=["alone", "one of many", "all a little", "either way"],
)
def test_the_default_refuses_the_changed_column_by_name(shifts):
    frame = users(len(shifts))
    ebshrink.fit(frame, adjust=["age", "x"], **ROLES)
    with pytest.raises(ebshrink.InputError, match="differ in 'x' by more than random"):
        ebshrink.fit(moved(frame, shifts), adjust=["age", "x"], **ROLES)


@pytest.mark.parametrize("shifts", [[0.045] * 400, [0.13, -0.13] * 200])
def test_a_shift_that_shared_users_could_explain_gets_a_note(shifts):
    fit = ebshrink.fit(moved(users(400), shifts), adjust="x", **ROLES)
    assert any("if the groups have the same users" in note for note in fit.summary["notes"])


def test_the_refusal_names_the_worst_test():
    with pytest.raises(ebshrink.InputError, match="most of all in '3'"):
        ebshrink.fit(moved(users(5), [0, 0, 0, 1.2, 0]), adjust="x", **ROLES)


@pytest.mark.parametrize(("tests", "weeks"), [(1, 8), (1, 200), (4, 60)])
def test_luck_that_the_same_users_repeat_is_not_refused(tests, weeks):
    """The arms differ by about two standard errors, every week."""
    frame = users(tests)
    frame = moved(frame.assign(x=frame.x - frame.groupby(["test", "arm"]).x.transform("mean")), [0.28] * tests)
    noise = np.random.default_rng(1).normal(size=(weeks, len(frame)))
    frame = pd.concat(frame.assign(week=week, y=frame.x + each) for week, each in enumerate(noise))
    if tests > 1:  # in different directions, as luck would have it
        frame["x"] *= (-1) ** frame.test
    fit = ebshrink.fit(frame, adjust="x", **ROLES | {"group": ["test", "week"]})
    assert len(fit.table) == tests * weeks


def test_weighted_rows_may_have_only_text_to_adjust_for():
    frame = users(5).assign(plan=lambda rows: np.where(rows.x > 0, "paid", "free"), w=2.0)
    weighted, plain = (ebshrink.fit(frame, adjust="plan", weight=w, method="raw", **ROLES) for w in ("w", None))
    assert weighted.table["raw"].to_numpy() == pytest.approx(plain.table["raw"].to_numpy())


def test_one_arm_of_several_is_refused_with_several_outcomes_and_by_predict():
    frame, options = users(5, 600, (0.4, 0.3, 0.3)), ROLES | {"value": ["y", "z"], "adjust": "x"}
    changed, fit = moved(frame, [0.5] * 5, "C"), ebshrink.fit(frame, **options)
    for work in (fit.predict, lambda rows: ebshrink.fit(rows, **options)):
        with pytest.raises(ebshrink.InputError, match="differ in 'x'"):
            work(changed)


def test_a_changed_level_or_a_changed_share_of_gaps_is_refused():
    frame = users(5)
    clicked = moved(frame, [0.8] * 5).x > 0
    for column in (np.where(clicked, "yes", "no"), frame.age.where(clicked)):
        with pytest.raises(ebshrink.InputError, match="differ in 'after'"):
            ebshrink.fit(frame.assign(after=column), adjust="after", **ROLES)


def test_a_named_method_adjusts_regardless_and_says_so():
    frame = moved(users(1), [1.0])
    fit = ebshrink.fit(frame, adjust="x", method="raw", **ROLES)
    assert fit.table.raw[0] == pytest.approx(smf.ols("y ~ I(1 * (arm == 'B')) + x", frame).fit().params.iloc[1])
    assert "arms_unlike_before" in fit.summary["note_codes"]


@pytest.fixture
def chances(monkeypatch):
    """The p-values, as they are found."""
    found, least = [], balance._least_chance
    monkeypatch.setattr(
        balance, "_least_chance", lambda *given: found.append(least(*given).if_independent) or least(*given)
    )
    return found


def test_an_even_split_has_pearsons_test(chances):
    frame = users(1).assign(arm=["control", "B"] * 100, plan=lambda rows: np.where(rows.x > 0.3, "paid", "free"))
    ebshrink.fit(frame, adjust="plan", method="raw", **ROLES)
    pearson = chi2_contingency(pd.crosstab(frame.arm, frame.plan), correction=False)
    assert chances == pytest.approx([pearson.pvalue] * 2, rel=0.02)  # n − 1 in place of n


def honest(design, seed):
    """Columns from before a test, in designs that a textbook test of balance would fail."""
    frame = users(20, 100, (0.95, 0.05) if design == "long tail" else (0.5, 0.5), seed)
    sizes = np.exp(frame.x)
    if design == "long tail":
        return frame.assign(x=sizes**3), {}
    if design == "weights":
        return frame.assign(w=sizes), {"weight": "w"}
    if design == "tiny phases":
        return frame.assign(pair=frame.index // 2, arm=["control", "B"] * 1000), {"phase": "pair"}
    visits = frame.assign(user=frame.index).loc[frame.index.repeat(np.ceil(sizes))]
    return visits.assign(step=np.arange(len(visits)) % 3), {"psu": "user", "phase": "step"}


@pytest.mark.parametrize("design", ["long tail", "weights", "tiny phases", "users over phases"])
def test_an_honest_column_is_seldom_suspected(design, chances):
    for seed in range(20):
        frame, options = honest(design, seed)
        ebshrink.fit(frame, adjust="x", method="raw", **ROLES, **options)
    # Each is the least of three p-values.
    assert np.sum(np.array(chances) < 0.01) <= binom.ppf(0.999, 20, 0.03)
    assert min(chances) > 1e-4
