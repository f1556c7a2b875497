"""Two arms in every layout, against scipy, textbook formulas and the rows behind them."""

import numpy as np
import pandas as pd
import pytest
from numpy import inf, nan
from numpy.testing import assert_allclose, assert_array_equal
from scipy import special, stats
from statsmodels.formula.api import ols
from statsmodels.stats.contingency_tables import StratifiedTable

import ebshrink
from ebshrink.errors import InputError
from ebshrink.noise import learn_noise
from ebshrink.notes import Note
from tests.engines import group_notes

pytestmark = pytest.mark.slow

COUNTS = {"successes": "y", "trials": "n"}
PAIRED_COUNTS = COUNTS | {"control_successes": "cy", "control_trials": "cn"}
MEANS = {"value": "mean", "sd": "sd", "n": "n"}
PAIRED_MEANS = MEANS | {"control_value": "cmean", "control_sd": "csd", "control_n": "cn"}
BY_ARM = {"group": "test", "arm": "arm", "control": "A"}
RAMP = pd.DataFrame({"test": "t", "y": [30, 55, 8], "n": [100, 500, 40], "cy": [500, 50, 1], "cn": [1900, 500, 20]})


def side_by_side(summaries):
    control = summaries.query("arm == 'A'").drop(columns="arm")
    control = control.rename(columns={name: f"c{name}" for name in ("mean", "sd", "n")})
    return summaries.query("arm == 'B'").merge(control)


def one_under_another(paired):
    control = paired.drop(columns=["y", "n"]).rename(columns={"cy": "y", "cn": "n"})
    return pd.concat([paired.drop(columns=["cy", "cn"]).assign(arm="B"), control.assign(arm="A")[::-1]])


def summarised(rows, *keys):
    return rows.groupby([*keys, "arm"])["x"].agg(mean="mean", sd="std", n="size").reset_index()


@pytest.fixture(scope="module")
def rows():
    rng = np.random.default_rng(3)
    frame = pd.DataFrame({"test": rng.choice(list("pq"), 90), "arm": rng.choice(list("AAB"), 90)})
    return frame.assign(x=rng.normal(20, np.where(frame["arm"] == "A", 1, 4)))


def test_every_layout_of_means_gives_welchs_test(read, source, rows):
    summaries = summarised(rows, "test")
    stated = summaries.assign(se=summaries["sd"] / summaries["n"] ** 0.5)
    layouts = [
        (rows, BY_ARM | {"value": "x"}),
        (summaries, BY_ARM | MEANS),
        (stated, BY_ARM | {"value": "mean", "se": "se", "n": "n"}),
        (side_by_side(summaries), {"group": "test"} | PAIRED_MEANS),
    ]
    tests = [
        stats.ttest_ind(part.query("arm == 'B'")["x"], part.query("arm == 'A'")["x"], equal_var=False)
        for _, part in rows.groupby("test")
    ]
    for frame, roles in layouts:
        found = read(source(frame), **roles).groups
        assert_allclose(found.mean / found.unit_se, [test.statistic for test in tests])
        assert_allclose([found.se_df, found.size], [[test.df for test in tests], rows.groupby("test").size()])


@pytest.mark.parametrize(("effect", "transform"), [("relative", "log1p"), ("log-ratio", "identity")])
def test_a_ratio_of_means_is_a_logarithm_with_the_delta_methods_se(read, effect, transform):
    frame = pd.DataFrame({"mean": [12, 0, -3], "sd": 6, "n": 36, "cmean": [10, 5, 2], "csd": 4, "cn": 64})
    found = read(frame, **PAIRED_MEANS, effect=effect)
    assert_allclose(
        [found.groups.mean, found.groups.unit_se], [[np.log(1.2), nan, nan], [np.hypot(1 / 12, 0.05), inf, inf]]
    )
    assert (found.groups.transform, group_notes(found).str.startswith("no ratio").tolist()) == (
        transform,
        [False, True, True],
    )


def test_phases_of_counts_give_the_mantel_haenszel_estimates(read, source):
    y, n, cy, cn = RAMP[["y", "n", "cy", "cn"]].to_numpy().T
    total = n + cn
    expected = {
        "difference": ((y * cn - cy * n) / total).sum() / (n * cn / total).sum(),
        "log-ratio": np.log((y * cn / total).sum() / (cy * n / total).sum()),
    }
    long = one_under_another(RAMP.assign(day=[1, 2, 3], name=list("uvw"))).assign(colour=["red"] * 3 + ["blue"] * 3)
    for effect, value in expected.items():
        wide = read(source(RAMP), group="test", **PAIRED_COUNTS, effect=effect).groups
        found = read(source(long), **BY_ARM, **COUNTS, effect=effect)
        assert_allclose([wide.mean, wide.size, found.groups.unit_se], [[value], [total.sum()], wide.unit_se])
        assert_allclose(found.groups.mean, value)
    assert found.notes == (Note("arms_within_phases", columns=["day", "name"], unmatched=0),)


def random_phases(seed, phases, size):
    rng = np.random.default_rng(seed)
    n, cn = rng.integers(1, size, (2, phases))
    base = rng.normal(rng.normal(), 2, phases)
    y, cy = rng.binomial(n, special.expit(base + 0.7)), rng.binomial(cn, special.expit(base))
    return pd.DataFrame({"test": "t", "y": y, "n": n, "cy": cy, "cn": cn})


FAR_APART = pd.DataFrame({"test": "t", "y": [100, 950], "n": 1000, "cy": [50, 900], "cn": 1000})
PHASED = [FAR_APART, RAMP, *(random_phases(seed, *shape) for seed in range(3) for shape in [(3, 900), (200, 4)])]


@pytest.mark.parametrize("frame", PHASED)
def test_phases_agree_with_statsmodels_and_the_published_variances(read, frame):
    a, n, c, m = frame[["y", "n", "cy", "cn"]].to_numpy(dtype=float).T
    total, oracle = n + m, StratifiedTable(np.array([[a, n - a], [c, m - c]]))
    weight = (n * m / total).sum()
    difference = ((a * m - c * n) / total).sum() / weight
    sato = difference * ((n * n * c - m * m * a + n * m * (m - n) / 2) / total**2).sum()
    sato += ((a * (m - c) + c * (n - a)) / (2 * total)).sum()
    greenland = ((n * m * (a + c) - a * c * total) / total**2).sum() / (a * m / total).sum() / (c * n / total).sum()
    expected = {
        "difference": (difference, sato**0.5 / weight),
        "log-ratio": (np.log(oracle.riskratio_pooled), greenland**0.5),
        "relative": (np.log(oracle.riskratio_pooled), greenland**0.5),
        "log-odds": (oracle.logodds_pooled, oracle.logodds_pooled_se),
    }
    for effect, wanted in expected.items():
        found = read(frame, group="test", **PAIRED_COUNTS, effect=effect).groups
        assert_allclose([found.mean[0], found.unit_se[0]], wanted, rtol=1e-6)


@pytest.mark.parametrize("effect", ["difference", "log-ratio", "log-odds"])
def test_the_default_keeps_the_stratified_effect_and_its_variance(effect):
    rng, base = np.random.default_rng(1), special.logit([0.05, 0.9] * 8)
    rates = special.expit([base + np.linspace(-2, 2, 8).repeat(2), base])
    y, cy = rng.binomial(50_000, rates)
    frame = pd.DataFrame({"test": np.arange(8).repeat(2), "y": y, "n": 50_000, "cy": cy, "cn": 50_000})
    table = ebshrink.fit(frame, group="test", **PAIRED_COUNTS, effect=effect).table
    assert_allclose((table["estimate"] - table["raw"]) / table["raw_se"], 0, atol=0.25)
    assert_allclose(table["sd"], table["raw_se"], rtol=0.05)
    if effect == "log-odds":
        assert_allclose(table["estimate"], np.linspace(-2, 2, 8), atol=0.1)


@pytest.mark.parametrize("effect", ["difference", "log-ratio", "log-odds"])
@pytest.mark.parametrize("rates", [(0.05, 0.9), (0.004, 0.012)])
def test_identical_arms_in_a_ramp_look_like_noise_to_the_default(read, effect, rates):
    rng, tests = np.random.default_rng(2), 4000
    n, cn, rate = (np.tile(each, tests) for each in ((200, 1000), (1800, 1000), rates))
    frame = pd.DataFrame({"test": np.arange(tests).repeat(2), "y": rng.binomial(n, rate), "n": n})
    groups = read(frame.assign(cy=rng.binomial(cn, rate), cn=cn), group="test", **PAIRED_COUNTS, effect=effect).groups
    z = learn_noise(groups).likelihood(groups).z(np.zeros(tests))
    assert (z.mean(), z.std()) == pytest.approx((0, 1), abs=0.06)
    assert (np.abs(z) > 1.96).mean() == pytest.approx(0.05, abs=0.015)


def test_phases_with_an_empty_cell_in_all_give_a_finite_odds_ratio(read):
    phases = pd.DataFrame({"test": "t", "y": [7, 21, 49], "n": [7, 21, 49], "cy": [0, 5, 9], "cn": [21, 63, 147]})
    found = read(phases, group="test", **PAIRED_COUNTS, effect="log-odds").groups
    summed = read(phases.groupby("test").sum(), **PAIRED_COUNTS, effect="log-odds").groups
    assert_array_equal([found.successes, found.trials, found.control_successes], [[77], [77], [14]])
    assert_allclose([found.mean, found.unit_se], [summed.mean, summed.unit_se])


@pytest.mark.parametrize("treated_rows", [1, 3])
def test_an_arm_with_one_row_a_phase_gets_the_two_way_models_standard_error(read, source, treated_rows):
    rows = pd.DataFrame({"week": range(6)}).merge(pd.DataFrame({"arm": ["A", *"B" * treated_rows]}), how="cross")
    rows["x"] = np.random.default_rng(5).normal(10 * rows["week"] + (rows["arm"] == "B"))
    found, oracle = read(source(rows), arm="arm", control="A", value="x").groups, ols("x ~ C(week) + arm", rows).fit()
    expected = [oracle.params["arm[T.B]"], oracle.bse["arm[T.B]"], oracle.df_resid]
    assert_allclose([found.mean[0], found.unit_se[0], found.se_df[0]], expected)


def test_a_ramped_test_of_means_is_unbiased_and_its_se_is_honest(read):
    rng, tests = np.random.default_rng(4), 2000
    cells = pd.DataFrame({"phase": [1, 1, 2, 2, 3, 3], "arm": list("BA") * 3, "n": [3, 40, 12, 12, 1, 4]})
    rows = pd.DataFrame({"test": range(tests)}).merge(cells.loc[cells.index.repeat(cells["n"])], how="cross")
    rows = rows.drop(columns="n").assign(x=rng.normal(10 * rows["phase"], np.where(rows["arm"] == "B", 2, 1)))
    found = read(rows, **BY_ARM, value="x").groups
    covered = np.abs(found.mean) < stats.t.ppf(0.975, found.se_df) * found.unit_se
    assert abs(found.mean.mean()) < 4 * found.mean.std() / tests**0.5
    assert covered.mean() == pytest.approx(0.95, abs=4 * (0.95 * 0.05 / tests) ** 0.5)
    paired = read(side_by_side(summarised(rows, "test", "phase")), group="test", **PAIRED_MEANS).groups
    assert_allclose([paired.mean, paired.unit_se], [found.mean, found.unit_se], atol=1e-12)


def test_repeated_arms_with_no_phase_are_summed_with_a_note(read):
    found = read(one_under_another(RAMP), **BY_ARM, **COUNTS)
    assert (found.groups.successes[0], found.notes) == (93, (Note("arms_summed", rows=6),))


def test_outcomes_by_arm_are_counts_and_need_no_group(read, source):
    data = source({"arm": [0, 0, 0, 1, 1, 2, 2], "x": [0, 0, 1, 1, 1, 0, 1]})
    found = read(data, arm="arm", control=0, value="x")
    assert [int(label) for label in found.labels["arm"]] == [1, 2]
    assert_array_equal([found.groups.successes, found.groups.control_trials], [[2, 1], [3, 3]])


def test_a_test_that_lacks_an_arm(read):
    frame = pd.DataFrame({"test": list("ppqr"), "arm": ["Control", "B", "B", "Control"], "y": [1, 3, 2, 2], "n": 10})
    found = read(frame, group="test", arm="arm", **COUNTS)
    assert_allclose(found.groups.mean, [0.2, nan])
    assert (group_notes(found).tolist(), found.notes) == (["", "no control"], (Note("control_alone", groups=1),))


def test_arms_that_never_vary_are_not_exact(read):
    found = read(pd.DataFrame({"arm": list("AABB"), "x": [2, 2, 5, 5]}), arm="arm", control="A", value="x").groups
    assert (found.mean[0], found.unit_se[0]) == (3, inf)


@pytest.mark.parametrize(
    ("options", "complaint"),
    [
        ({"arm": "arm", "value": "x"}, "--control. The arms in column 'arm' are"),
        ({"arm": "arm", "control": "Z", "value": "x"}, "labelled 'Z'"),
        ({"control": "A", "value": "x"}, "also give --arm"),
        (BY_ARM | {"value": "x", "effect": "log-odds"}, "log-odds is for counts"),
        (BY_ARM | {"events": "x", "exposure": "e"}, "--arm cannot be used with --events"),
    ],
)
def test_arms_that_cannot_be_compared(read, rows, options, complaint):
    with pytest.raises(InputError, match=complaint):
        read(rows, **options)
