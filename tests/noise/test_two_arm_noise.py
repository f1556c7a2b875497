"""Two arms whose users or days vary by more than chance."""

import json

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy.special import expit
from statsmodels.formula.api import ols
from statsmodels.stats.anova import anova_lm
from statsmodels.stats.contingency_tables import StratifiedTable

import ebshrink
from ebshrink.likelihoods.counts import Scatter
from ebshrink.noise import learn_noise
from ebshrink.wording.noise import noise_sentences

pytestmark = pytest.mark.slow

ARMS = {"group": "test", "arm": "arm", "control": "A"}
COUNTS, MEANS = {"successes": "k", "trials": "n"}, {"value": "mean", "sd": "sd", "n": "n"}
PAIRED = {"group": "test", "control_successes": "k0", "control_trials": "n0"} | COUNTS
PAIRED_MEANS = {"group": "test", "control_value": "mean0", "control_sd": "sd0", "control_n": "n0"} | MEANS


def cells(tests, **levels):
    levels = {"test": range(tests), "arm": ["A", "B"]} | {name: range(count) for name, count in levels.items()}
    return pd.MultiIndex.from_product(levels.values(), names=levels).to_frame(index=False)


def luck(random, table, sd, *keys):
    codes = table.groupby(list(keys)).ngroup()
    return random.normal(0, sd, codes.max() + 1)[codes]


def moved(random, table, wobble, shared):
    return luck(random, table, wobble, "test", "arm", "day") + luck(random, table, shared, "test", "day")


def users(tests=300, clustered=True, **levels):
    random, table = np.random.default_rng(0), cells(tests, **levels, user=100)
    n, rate = random.geometric(0.05, len(table)), random.beta(1, 9, len(table)) if clustered else 0.1
    return table.drop(columns="user").assign(n=n, k=random.binomial(n, rate))


def days(tests=300, wobble=0.12, shared=0.3, lift=0.0, size=5000, **levels):
    random, table = np.random.default_rng(1), cells(tests, day=10, **levels)
    n = random.binomial(2 * size, 0.5, len(table))
    rate = expit(-2.2 + moved(random, table, wobble, shared) + lift * (table["arm"] == "B"))
    return table.assign(n=n, k=random.binomial(n, rate))


def daily_means(tests=300, wobble=0.03, shared=0.2, lift=0.0):
    random, table = np.random.default_rng(2), cells(tests, day=10)
    level = 50 * np.exp(moved(random, table, wobble, shared) + lift * (table["arm"] == "B"))
    n = random.poisson(2000, len(table))
    sd = level * np.sqrt(random.chisquare(n - 1) / (n - 1))
    return table.assign(n=n, mean=random.normal(level, level / n**0.5), sd=sd)


def dated_rows():
    random, table = np.random.default_rng(3), cells(300, day=8, row=25)
    dates = np.array([f"2024-03-{13 + day}" for day in range(8)])[table["day"]]
    return table[["test", "arm"]].assign(seen=dates, x=random.normal(moved(random, table, 0.4, 0.3)))


def side_by_side(table, *keys):
    return table.query("arm == 'B'").merge(table.query("arm == 'A'"), on=["test", "day", *keys], suffixes=("", "0"))


def numbered(table):
    """The days under a name that does not make them phases."""
    return table.rename(columns={"day": "t"})


def segments():
    table = days(device=3)
    return table.assign(device=np.array(["web", "ios", "android"])[table["device"]])


OVERDISPERSED = {
    "users": (users, ARMS | COUNTS),
    "users by day": (lambda: users(day=3), ARMS | COUNTS),
    "days": (days, ARMS | COUNTS),
    "days with no column": (lambda: days(shared=0).drop(columns="day"), ARMS | COUNTS),
    "numbered days": (lambda: numbered(days()), ARMS | COUNTS),
    "segments of days": (segments, ARMS | COUNTS),
    "days side by side": (lambda: side_by_side(days()), PAIRED),
    "segments side by side": (lambda: side_by_side(segments(), "device"), PAIRED),
    "means": (daily_means, ARMS | MEANS),
    "numbered means": (lambda: numbered(daily_means()), ARMS | MEANS),
    "means side by side": (lambda: side_by_side(daily_means()), PAIRED_MEANS),
    "dated rows": (dated_rows, ARMS | {"value": "x"}),
}
EFFECTS = [(name, "difference") for name in OVERDISPERSED]
EFFECTS += [("users", "log-odds"), ("days", "log-odds"), ("days", "relative"), ("means", "log-ratio")]


@pytest.mark.parametrize(("name", "effect"), EFFECTS)
def test_identical_arms_differ_by_their_learned_noise(read, name, effect):
    draw, options = OVERDISPERSED[name]
    groups = read(draw(), **options, effect=effect).groups
    assert np.std(groups.mean / groups.unit_se) > 1.5
    assert learn_noise(groups).likelihood(groups).z(np.zeros(300)).std() == pytest.approx(1, abs=0.12)


@pytest.mark.parametrize(
    ("table", "options"),
    [
        (users(60, clustered=False), ARMS | COUNTS),
        (days(60, wobble=0), ARMS | COUNTS),
        (days(60, wobble=0, lift=0.5, size=100_000), ARMS | COUNTS),
        (days(60, wobble=0, size=5), ARMS | COUNTS),
        (numbered(days(60, wobble=0)), ARMS | COUNTS),
        (side_by_side(days(60, wobble=0)), PAIRED),
        (daily_means(60, wobble=0), ARMS | MEANS),
        (daily_means(60, wobble=0, lift=0.3), ARMS | MEANS),
    ],
)
def test_textbook_noise_and_days_that_move_both_arms_widen_nothing(read, table, options):
    groups = read(table, **options).groups
    assert learn_noise(groups).summary(groups)["design_effect"] < 1.06


def test_two_phases_alone_say_too_little_to_widen_a_test(read):
    groups = read(days(1).query("day < 2"), **ARMS, **COUNTS).groups
    assert "design_effect" not in learn_noise(groups).summary(groups)


def test_the_scatter_of_counts_is_breslow_and_days(read):
    table = days(1, lift=0.2)
    a, n, c, m = side_by_side(table)[["k", "n", "k0", "n0"]].to_numpy(dtype=float).T
    oracle = StratifiedTable(np.array([[a, n - a], [c, m - c]])).test_equal_odds().statistic
    found = Scatter(*read(table, **ARMS, **COUNTS).groups.phase_scatter.T)
    assert_allclose([found.dispersion[0], found.df[0]], [oracle / 9, 9], rtol=0.02)


def test_the_scatter_of_means_is_the_f_of_the_interaction(read):
    rows = cells(1, day=6, row=5).drop(columns="row")
    rows["x"] = np.random.default_rng(4).normal(rows["day"] - 2.5)
    oracle = anova_lm(ols("x ~ C(day) * arm", rows).fit())["F"]["C(day):arm"]
    assert_allclose(Scatter(*read(rows, **ARMS, value="x").groups.phase_scatter.T).dispersion, oracle)


def test_the_scatter_of_users_gives_the_cluster_robust_variance(read):
    table = users(1)
    trials = table.loc[table.index.repeat(table["n"])].reset_index(names="user")
    trials["y"] = 1.0 * (trials.groupby("user").cumcount() < trials["k"])
    oracle = ols("y ~ arm", trials).fit(cov_type="cluster", cov_kwds={"groups": trials["user"]}).bse.iloc[1]
    groups = read(table, **ARMS, **COUNTS).groups
    assert_allclose(groups.unit_se * np.sqrt(Scatter(*groups.row_scatter.T).dispersion), oracle, rtol=0.02)


@pytest.mark.parametrize(
    ("table", "options"),
    [
        (users(3, day=2), ARMS | COUNTS),
        (numbered(days(8)), ARMS | COUNTS),
        (side_by_side(days(3, size=4)), PAIRED),
        (side_by_side(days(8, device=2), "device"), PAIRED),
        (side_by_side(daily_means(3)), PAIRED_MEANS),
    ],
)
def test_every_engine_finds_the_same_scatter(read, source, assert_same, table, options):
    assert_same(read(source(table), **options), read(table, **options), rtol=1e-6)


@pytest.mark.parametrize(
    ("table", "options"), [(users(30), ARMS | COUNTS), (days(30), ARMS | COUNTS), (daily_means(30), ARMS | MEANS)]
)
def test_the_default_gives_no_verdicts_and_stores_what_it_learned(table, options, tmp_path):
    result, textbook = (ebshrink.fit(table, **options, fdr=0.05, method=method) for method in ("auto", "eb"))
    assert not result.table["verdict"].isin(["above", "below"]).any()
    assert "worth" in noise_sentences(result.summary)[0]
    assert "extra_variation" in textbook.summary["note_codes"]
    result.save(tmp_path / "model.json")
    alone = ebshrink.load(tmp_path / "model.json").predict(table[table["test"] == 7])
    assert alone["raw_se"][0] == pytest.approx(result.table["raw_se"][7])


def test_a_new_tests_first_day_gets_the_wobble_of_past_days():
    table = days(30, shared=0)
    first = table.query("day == 0")
    found = ebshrink.fit(table, **ARMS, **COUNTS).predict(first)
    assert found["raw_se"].median() == pytest.approx(np.sqrt(2 * (0.09 / 5000 + (0.09 * 0.12) ** 2)), rel=0.1)


@pytest.mark.parametrize("damage", [{"extra": [1]}, {"prior_df": 0}, {"largest_row": -1}])
def test_damaged_design_effects_are_refused(damage, tmp_path):
    path = tmp_path / "model.json"
    ebshrink.fit(days(5), **ARMS, **COUNTS).save(path)
    content = json.loads(path.read_text())
    content["model"]["strata"][0]["noise"]["design_effects"]["phases"] |= damage
    path.write_text(json.dumps(content))
    with pytest.raises(ebshrink.InputError):
        ebshrink.load(path)


def test_forecasts_of_effects_keep_the_learned_noise():
    table = days(20, quarter=3)
    found = ebshrink.fit(table, **ARMS, **COUNTS, time="quarter", ahead=1)
    assert found.table["estimate"].notna().sum() == 80
    assert found.summary["noise"]["design_effect"] > 3


def sales(seed):
    """Sales in one visit of five, about two an arm, with large effects."""
    random, table = np.random.default_rng(seed), cells(50)
    table["truth"] = 100 * np.exp(luck(random, table, 0.4, "test") + random.normal(size=100) * (table["arm"] == "B"))
    rows = table.loc[table.index.repeat(random.integers(4, 16, 100))]
    rows = rows.assign(x=(random.random(len(rows)) < 0.2) * random.gamma(1, 5 * rows["truth"]))
    return rows.drop(columns="truth"), np.diff(table["truth"])[::2]


def test_a_test_with_few_sales_is_not_taken_for_a_precise_one():
    covered = []
    for rows, truth in map(sales, range(6)):
        table = ebshrink.fit(rows, **ARMS, value="x").table
        covered += [*((table["lower"] <= truth) & (truth <= table["upper"]))]
    assert np.mean(covered) > 0.87


def test_a_stored_model_knows_that_its_rows_are_amounts(tmp_path):
    rows = sales(0)[0]
    result = ebshrink.fit(rows, **ARMS, value="x")
    result.save(tmp_path / "model.json")
    alone = ebshrink.load(tmp_path / "model.json").predict(rows[rows["test"] == 7])
    assert alone["raw_se"][0] == pytest.approx(result.table["raw_se"][7])


def test_rows_of_either_sign_keep_their_degrees_of_freedom(read):
    rows = cells(30, row=20).drop(columns="row")
    groups = read(rows.assign(x=np.random.default_rng(6).normal(0.1, 1, len(rows))), **ARMS, value="x").groups
    assert (learn_noise(groups).likelihood(groups).df > 20).all()


@pytest.mark.parametrize("layout", ["users", "days", "side by side"])
def test_a_text_column_is_refused_only_for_effects_beyond_the_extra_variation(read, layout):
    random, table = np.random.default_rng(5), users(20, app=2) if layout == "users" else cells(20, day=10, app=2)
    if layout != "users":
        table["n"] = random.poisson(5000, len(table))
        table["k"] = random.binomial(table["n"], expit(random.normal(-2.2, 0.12, len(table))))
    table["app"] = np.where(table["app"], "ios", "web")

    def reduced(table):
        if layout == "side by side":
            return read(side_by_side(table, "app"), **PAIRED)
        return read(table, **ARMS, **COUNTS)

    assert len(reduced(table).labels) == 20
    doubled = np.minimum(table["k"] * (1 + (table["app"] == "ios") * (table["arm"] == "B")), table["n"])
    with pytest.raises(ebshrink.InputError, match="effects differ"):
        reduced(table.assign(k=doubled))
