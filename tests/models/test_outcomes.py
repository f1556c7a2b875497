"""Several outcomes at once, as a user fits them."""

import json
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest

import ebshrink
from ebshrink import InputError
from tests.engines import read, source, stream_text  # noqa: F401

ESTIMATES = {"group": "group", "outcome": "metric", "value": "x", "se": "se"}
ROWS = {"group": "group", "value": ["a", "b"]}


def correlated(rng, rows, size, correlation):
    return rng.multivariate_normal(np.zeros(size), correlation + (1 - correlation) * np.eye(size), rows)


def estimates(truth, noise_correlation, rng):
    groups, size = truth.shape
    se = rng.lognormal(0, 0.5, (groups, 1)) * rng.lognormal(0, 0.1, truth.shape)
    x = truth + se * correlated(rng, groups, size, noise_correlation)
    labels = {"metric": np.repeat(list("abcdef"[:size]), groups), "group": np.tile(np.arange(groups), size)}
    return pd.DataFrame(labels | {"x": x.ravel("F"), "se": se.ravel("F"), "truth": truth.ravel("F")})


def observations(seed=0, groups=120, size=6, noise_correlation=-0.5):
    rng = np.random.default_rng(seed)
    truth, group = correlated(rng, groups, 2, 0.9), np.repeat(np.arange(groups), size)
    values = truth[group] + 2.5 * correlated(rng, len(group), 2, noise_correlation)
    frame = pd.DataFrame({"group": group, "a": values[:, 0], "b": 1000 + 50 * values[:, 1]})
    return frame.assign(zone=np.where(group % 2, "north", "south"), parent=group // 10), truth * [1, 50] + [0, 1000]


def error(table, truth):
    return float(np.mean((table["estimate"].to_numpy() - np.ravel(truth, "F")) ** 2))


def apart(data, **options):
    return ebshrink.fit(data, group="group", by="metric", value="x", se="se", **options)


@pytest.fixture(scope="module")
def long():
    rng = np.random.default_rng(1)
    return estimates(1.5 * correlated(rng, 300, 3, 0.9), 0.0, rng)


@pytest.fixture(scope="module")
def fitted(long):
    return ebshrink.fit(long, **ESTIMATES)


def test_the_error_is_near_that_of_the_rule_that_is_told_the_prior(long, fitted):
    x, se = (long[name].to_numpy().reshape(3, -1).T for name in ("x", "se"))
    prior = 2.25 * (0.9 + 0.1 * np.eye(3))
    told = np.linalg.solve(prior + se[:, None] ** 2 * np.eye(3), x[..., None])[..., 0] @ prior
    least = np.mean((told.ravel("F") - long["truth"]) ** 2)
    assert error(fitted.table, long["truth"]) < 1.08 * least < 0.8 * error(apart(long).table, long["truth"])
    assert 0.92 < long["truth"].between(fitted.table["lower"], fitted.table["upper"]).mean() < 0.98


def test_draws_and_contrasts_join_a_groups_outcomes(long, fitted):
    se = long["se"].to_numpy().reshape(3, -1).T
    told = np.linalg.inv(np.linalg.inv(2.25 * (0.9 + 0.1 * np.eye(3))) + np.eye(3) / se[:, None] ** 2)
    draws = fitted.draws(2000).reshape(2000, 3, -1)
    found = np.array([np.corrcoef(each[0], each[1])[0, 1] for each in draws.T])
    assert np.abs(found - told[:, 0, 1] / np.sqrt(told[:, 0, 0] * told[:, 1, 1])).mean() < 0.1
    np.testing.assert_allclose(draws.std(axis=0).ravel(), fitted.table["sd"], rtol=0.15)
    truth = long["truth"].to_numpy().reshape(3, -1)
    for sign in (1, -1):
        lower, upper = np.quantile(draws[:, 0] + sign * draws[:, 1], [0.025, 0.975], axis=0)
        combined = truth[0] + sign * truth[1]
        assert 0.92 < np.mean((lower < combined) & (combined < upper)) < 0.985
    assert fitted.contrast(("a", 7), ("b", 7))["sd"] == pytest.approx(np.std(draws[:, 0, 7] - draws[:, 1, 7]), rel=0.08)


def test_totals_of_two_outcomes_share_their_noise():
    frame = observations(noise_correlation=0.9)[0]
    draws = ebshrink.fit(frame, **ROWS, by="zone").draws(2000).reshape(2000, 2, -1)
    assert np.corrcoef(draws.sum(axis=2).T)[0, 1] == pytest.approx(0.9, abs=0.1)


def test_the_summary_gives_both_correlations(fitted):
    outcomes = json.loads(json.dumps(fitted.summary, allow_nan=False))["outcomes"]
    assert outcomes["names"] == ["a", "b", "c"]
    np.testing.assert_allclose(outcomes["correlation"], 0.9 + 0.1 * np.eye(3), atol=0.08)
    np.testing.assert_allclose(outcomes["noise_correlation"], np.eye(3), atol=0.25)
    assert any("true values correlate by 0." in line for line in fitted.describe())


def test_side_by_side_equals_one_to_a_row_in_any_units_and_order(long, fitted):
    x, se = (long.pivot(index="group", columns="metric", values=name) for name in ("x", "se"))
    wide = x.join(se.add_prefix("se_")).reset_index().sample(frac=1, random_state=0)
    wide["b"], wide["se_b"] = 7 - 1e6 * wide["b"], 1e6 * wide["se_b"]
    table = ebshrink.fit(wide, group="group", value=["c", "a", "b"], se=["se_c", "se_a", "se_b"]).table
    table = table.sort_values(["outcome", "group"])
    found = np.where(table["outcome"] == "b", (7 - table["estimate"]) / 1e6, table["estimate"])
    np.testing.assert_allclose(found, fitted.table["estimate"], atol=0.02)
    assert table.groupby("outcome")["rank"].max().tolist() == [300] * 3


def test_an_outcome_that_a_group_lacks_is_predicted_from_its_others(long):
    lacks = (long["metric"] == "c") & (long["group"] < 80)
    table = ebshrink.fit(long[~lacks], **ESTIMATES).table.merge(long[lacks], on=["metric", "group"])
    assert len(table) == 80
    assert table["raw"].isna().all()
    assert error(table, table["truth"]) < 0.5 * table["truth"].var()
    assert table["truth"].between(table["lower"], table["upper"]).mean() > 0.87


def test_a_typo_in_one_outcome_leaves_the_others_alone(long, fitted):
    table = ebshrink.fit(long.assign(x=long["x"].mask(long.index == 0, 1e7)), **ESTIMATES).table
    assert table["estimate"][0] == pytest.approx(1e7, rel=1e-4)
    np.testing.assert_allclose(table["estimate"][[300, 600]], apart(long).table["estimate"][[300, 600]], atol=0.1)
    assert error(table[1:], long["truth"][1:]) < 1.05 * error(fitted.table, long["truth"])


def test_correlated_noise_does_not_pass_for_a_shared_effect():
    rng = np.random.default_rng(2)
    data = estimates(rng.normal(size=(600, 3)), 0.8, rng)
    fit = ebshrink.fit(data, **ESTIMATES)
    np.testing.assert_allclose(fit.summary["outcomes"]["correlation"], np.eye(3), atol=0.2)
    np.testing.assert_allclose(fit.summary["outcomes"]["noise_correlation"], 0.8 + 0.2 * np.eye(3), atol=0.15)
    assert error(fit.table, data["truth"]) < 0.9 * error(apart(data).table, data["truth"])


@pytest.mark.slow
def test_the_rows_give_the_correlation_of_the_noise_in_every_engine(source):  # noqa: F811
    frame, truth = observations()
    frame.loc[::5, "a"] = np.nan
    fit, both = ebshrink.fit(source(frame), **ROWS), frame.dropna()
    within = both[["a", "b"]] - both.groupby("group")[["a", "b"]].transform("mean")
    assert fit.summary["outcomes"]["noise_correlation"][0][1] == pytest.approx(within.corr().iloc[0, 1])
    alone = ebshrink.fit(frame, group="group", value="a").table
    table = fit.table.astype({"group": int}).query("outcome == 'a'").sort_values("group")
    assert error(table, truth[:, 0]) < 0.75 * error(alone, truth[:, 0])


def test_outcomes_on_different_rows_share_no_noise(read):  # noqa: F811
    frame = observations()[0]
    turn = np.arange(len(frame)) % 6
    frame = frame.assign(a=frame["a"].where(turn < 4), b=frame["b"].where(turn > 1))
    np.testing.assert_allclose(read(frame, group="group", value=("a", "b")).outcomes[0].overlap["b"], 0.5)


def test_an_adjuster_is_partialled_out_of_the_noise():
    frame = observations(noise_correlation=0.0)[0]
    shared = np.random.default_rng(3).normal(size=len(frame))
    frame = frame.assign(a=frame["a"] + 6 * shared, b=frame["b"] + 300 * shared, shared=shared)
    assert abs(ebshrink.fit(frame, **ROWS, adjust="shared").summary["outcomes"]["noise_correlation"][0][1]) < 0.15


@pytest.mark.parametrize("kind", ["proportions", "rates", "arms"])
def test_counts_inform_each_other(kind):
    rng = np.random.default_rng(4)
    size, rates = rng.integers(100, 2000, 250), [0.2, 0.02] * np.exp(0.25 * correlated(rng, 250, 2, 0.95))
    frame = pd.DataFrame(rng.poisson(size[:, None] * rates), columns=["a", "b"]).assign(n=size, group=range(250))
    frame[["a0", "b0"]] = rng.poisson(size[:, None] * np.array([0.2, 0.02]))
    count, roles = ("events", {"exposure": "n"}) if kind == "rates" else ("successes", {"trials": "n"})
    both, one, truth = {count: ["a", "b"]}, {count: "b"}, rates[:, 1]
    if kind == "arms":
        roles, truth = roles | {"control_trials": "n0", "effect": "relative"}, truth / 0.02 - 1
        both["control_successes"], one["control_successes"], frame["n0"] = ["a0", "b0"], "b0", size
    table = ebshrink.fit(frame, group="group", **roles, **both).table.query("outcome == 'b'")
    assert error(table, truth) < 0.75 * error(ebshrink.fit(frame, group="group", **roles, **one).table, truth)
    assert ((table["lower"] <= truth) & (truth <= table["upper"])).mean() > 0.9


@pytest.mark.parametrize(
    "options", [{}, {"by": "zone"}, {"factor": "zone", "covariate": "parent"}, {"within": "parent"}, {"target": 0}]
)
@pytest.mark.slow
def test_a_stored_model_informs_new_groups(options, tmp_path):
    frame = observations()[0].assign(c=lambda x: (x["a"] > 0).astype(int))
    frame["b"] -= 1000
    names = ["a", "b"] if "target" in options else ["a", "b", "c"]
    fit = ebshrink.fit(frame, group="group", value=names, fdr=0.1, top=5, **options)
    fit.save(tmp_path / "model.json")
    model = ebshrink.load(tmp_path / "model.json")
    again = model.predict(frame, size_trend=True)
    pd.testing.assert_frame_equal(again, fit.predict(frame, size_trend=True), atol=1e-7)
    if not {"within", "factor"} & {*options}:  # whose effects then include each group's own data
        np.testing.assert_allclose(again["estimate"], fit.table["estimate"], rtol=1e-6, atol=1e-6)
    blank = model.predict(frame.assign(b=np.nan)).set_index(["outcome", "group"])["estimate"]
    assert blank["a"].corr(blank["b"]) > 0.7


def test_a_model_of_one_row_an_outcome_adds_those_that_new_data_lack(fitted):
    new = pd.DataFrame({"metric": ["a"], "group": ["new"], "x": [3.0], "se": [0.1]})
    table = fitted.predict(new)
    assert table["metric"].tolist() == ["a", "b", "c"]
    np.testing.assert_allclose(table["estimate"], [3, 2.7, 2.7], atol=0.5)


def test_groups_whose_rows_all_scatter_widely_get_no_verdict():
    rng, group = np.random.default_rng(0), np.repeat(np.arange(300), 4)
    values = correlated(rng, len(group), 2, 0.9) * rng.lognormal(0, 0.5, (300, 1))[group]
    table = ebshrink.fit(
        pd.DataFrame(values, columns=["a", "b"]).assign(group=group), **ROWS, threshold=0, fdr=0.1
    ).table
    assert (table["verdict"] == "").all()


@pytest.mark.slow
def test_many_outcomes_of_few_groups_keep_their_noises_correlation():
    rng = np.random.default_rng(0)
    truth, se = correlated(rng, 200, 15, 0.7) * (rng.random((200, 1)) < 0.5), rng.lognormal(0, 0.4, (200, 1))
    frame = pd.DataFrame(truth + se * correlated(rng, 200, 15, 0.3)).add_prefix("y")
    found = ebshrink.fit(frame.assign(se=se), value=[*frame], se="se").summary["outcomes"]["noise_correlation"]
    assert 0.2 < np.median(found) < 0.5  # nearer 0, noise would pass for effects


def test_small_counts_are_not_taken_to_share_their_noise():
    rng = np.random.default_rng(1)
    size, rates = 3 * rng.lognormal(0, 0.8, 600), np.exp(1.2 * correlated(rng, 600, 3, 0.7))
    frame = pd.DataFrame(rng.poisson(size[:, None] * rates), columns=["a", "b", "c"]).assign(n=size, group=range(600))
    table = ebshrink.fit(frame, group="group", events=["a", "b", "c"], exposure="n").table
    assert pd.Series(rates.ravel("F")).between(table["lower"], table["upper"]).mean() > 0.92


def test_what_is_unknown_of_a_parent_is_alike_across_outcomes():
    rng = np.random.default_rng(6)
    truth = correlated(rng, 150, 3, 0.9).repeat(2, axis=0) + 0.5 * correlated(rng, 300, 3, 0.9)
    data = estimates(truth, 0.0, rng).assign(parent=lambda x: x["group"] // 2)
    fit = ebshrink.fit(data, **ESTIMATES, within="parent")
    assert error(fit.table, data["truth"]) < 0.92 * error(apart(data, within="parent").table, data["truth"])
    assert fit.summary["outcomes"]["correlation"][0][1] > 0.7


def test_outcomes_are_followed_over_time():
    frame = observations(groups=30, size=12)[0].assign(year=lambda x: 2020 + x.index % 4)
    table = ebshrink.fit(frame, **ROWS, time="year", ahead=1).table
    assert len(table) == 2 * 30 * 5
    assert np.isfinite(table[["estimate", "lower", "upper"]]).all(axis=None)


def test_too_few_groups_are_fitted_one_outcome_at_a_time(long):
    few = long[long["group"] < 4]
    fit = ebshrink.fit(few, **ESTIMATES)
    pd.testing.assert_frame_equal(fit.table, apart(few).table)
    assert fit.summary["outcomes"]["correlation"][0][1] is None
    assert "outcomes_apart" in fit.summary["note_codes"]


@pytest.mark.slow
def test_the_command_repeats_its_flags(tmp_path):
    observations()[0].to_csv(tmp_path / "rows.csv", index=False)
    words = ["fit", str(tmp_path / "rows.csv"), "--group", "group", "--value", "a", "--value", "b"]
    result = subprocess.run([sys.executable, "-m", "ebshrink", *words], capture_output=True, text=True, check=True)
    assert result.stdout.startswith("outcome,group,n,")
    assert "--group group --value a --value b\n" in result.stderr


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"method": "eb"}, "eb fits one outcome at a time; for several, use --method auto"),
        ({"se": ["zone", "parent", "group"]}, "--se names 3 columns"),
        ({"value": "a", "se": ["zone", "parent"]}, "--se names 2 columns"),
        ({"value": ["a", "a"]}, "twice as an outcome"),
        ({"outcome": "zone"}, "side by side"),
        ({"value": "a", "outcome": "group"}, "given twice"),
        ({"value": "a", "outcome": "group", "group": "zone"}, "120 outcomes"),
        ({"value": "a", "se": "b", "outcome": "zone", "group": None}, "needs --group"),
        ({"lower_is_better_for": "c"}, "the outcomes are 'a', 'b'"),
        ({"wide": True}, "--wide cannot take several outcomes"),
    ],
)
def test_refusals(options, words):
    with pytest.raises(InputError, match=words):
        ebshrink.fit(observations()[0], **ROWS | options)


def test_what_takes_one_outcome_says_so():
    frame = observations(groups=12)[0]
    fit = ebshrink.fit(frame, **ROWS)
    for call in (lambda: ebshrink.compare(frame, **ROWS), lambda: fit.augment(frame), fit.leave_one_out):
        with pytest.raises(InputError, match=r"[Oo]utcome"):
            call()
    with pytest.raises(InputError, match="must have the same"):
        fit.predict(frame, value="a")


@pytest.mark.slow
@pytest.mark.parametrize(("groups", "repeats"), [(30, 12), (100, 5), (1000, 1)])
def test_independent_outcomes_lose_little(groups, repeats):
    rng = np.random.default_rng(groups)
    tables = [estimates(rng.standard_t(4, (groups, 3)), 0.0, rng) for _ in range(repeats)]
    joint = sum(error(ebshrink.fit(each, **ESTIMATES).table, each["truth"]) for each in tables)
    assert joint < 1.03 * sum(error(apart(each).table, each["truth"]) for each in tables)


@pytest.mark.slow
@pytest.mark.parametrize("noise_correlation", [0.0, 0.5, 0.9])
def test_wrong_verdicts_stay_within_the_rate(noise_correlation):
    rng, counts = np.random.default_rng(5), []
    for null, own_nulls in ((0.5, 1), (0.5, 3), (0.9, 1), (0.9, 3), *[(1.0, 1)] * 12):
        truth = 2.5 * correlated(rng, 400, 3, 0.7) * (rng.random((400, own_nulls)) > null)
        data = estimates(truth, noise_correlation, rng)
        verdict = ebshrink.fit(data, **ESTIMATES, threshold=0, fdr=0.1).table["verdict"]
        side = (verdict == "above").astype(int) - (verdict == "below")
        counts.append([((side != 0) & (side != np.sign(data["truth"]))).sum(), (side != 0).sum()])
    wrong, given = np.sum(counts[:4], axis=0)
    assert wrong < 0.125 * given
    assert np.count_nonzero(counts[4:], axis=0)[0] <= 0.125 * 12  # where all are null, any verdict is a wrong one


@pytest.mark.slow
@pytest.mark.parametrize(
    ("groups", "true", "noise", "sds"),
    [(1500, 0.7, 0, 1), (60, 0.9, 0, 1), (300, 0, 0.9, 1), (300, 0, 0.8, [0.5, 1, 2])],
)
def test_where_noise_cannot_be_told_from_truth_no_outcome_loses(groups, true, noise, sds):
    """With equal standard errors and normal true values, the data show only the sum of the two covariances."""
    rng, errors = np.random.default_rng(7), np.zeros((2, 3))
    for _ in range(-(-700 // groups)):
        truth = sds * correlated(rng, groups, 3, true)
        data = estimates(truth, 0, rng).assign(x=(truth + correlated(rng, groups, 3, noise)).ravel("F"), se=1.0)
        for total, fit in zip(errors, (ebshrink.fit(data, **ESTIMATES), apart(data)), strict=True):
            total += ((fit.table["estimate"] - data["truth"]) ** 2).groupby(data["metric"]).sum()
    assert (errors[0] < 1.03 * errors[1]).all()


@pytest.mark.slow
@pytest.mark.parametrize(("within", "events", "most"), [("parent", 0.05, 1.03), (None, 0.1, 0.95)])
def test_rare_counts_lose_nothing(within, events, most):
    rng, errors, parent = np.random.default_rng(8), np.zeros(2), np.arange(1000) // (20 if within else 1)
    for _ in range(3):
        rates = np.exp(correlated(rng, 1000, 3, 0.9)[parent] + 0.2 * correlated(rng, 1000, 3, 0.9))
        size = events * rng.lognormal(0, 0.7, 1000)
        frame = pd.DataFrame(rng.poisson(size[:, None] * rates), columns=[*"abc"]).assign(n=size, parent=parent)
        roles = {"group": "group", "exposure": "n", "within": within}
        frame["group"] = frame.index
        alone = pd.concat([ebshrink.fit(frame, events=name, **roles).table for name in "abc"])
        errors += error(ebshrink.fit(frame, events=[*"abc"], **roles).table, rates), error(alone, rates)
    assert errors[0] < most * errors[1]


@pytest.mark.slow
def test_ten_outcomes_come_near_the_rule_that_is_told_the_prior():
    rng, groups = np.random.default_rng(9), 5000
    loadings, se = rng.normal(0, 0.7, (10, 2)), rng.uniform(0.5, 1.5, (groups, 10))
    prior = loadings @ loadings.T + 0.09 * np.eye(10)
    truth = rng.multivariate_normal(np.zeros(10), prior, groups) * (rng.random((groups, 1)) < 0.5)
    x, total = rng.normal(truth, se), prior + se[:, None] ** 2 * np.eye(10)
    scores = np.linalg.solve(total, x[..., None])[..., 0]
    log_odds = (((x / se) ** 2 + np.log(se**2) - scores * x).sum(axis=1) - np.linalg.slogdet(total)[1]) / 2
    least = np.mean((scores @ prior / (1 + np.exp(-log_odds))[:, None] - truth) ** 2)
    metric, group = np.indices(x.T.shape).reshape(2, -1)
    data = pd.DataFrame({"metric": metric, "group": group, "x": x.ravel("F"), "se": se.ravel("F")})
    assert error(ebshrink.fit(data, **ESTIMATES).table, truth) < 1.05 * least


@pytest.mark.slow
@pytest.mark.parametrize("noise_correlation", [0.0, 0.5, 0.9])
def test_wrong_verdicts_from_rows_stay_within_the_rate(noise_correlation):
    rng, shares = np.random.default_rng(10), []
    for null in (0.5, 0.5, 0.9, 0.9, 1, 1, 1, 1):
        truth, group = correlated(rng, 150, 2, 0.7) * (rng.random((150, 1)) > null), np.repeat(range(150), 12)
        frame = pd.DataFrame(truth[group] + correlated(rng, len(group), 2, noise_correlation), columns=["a", "b"])
        verdict = ebshrink.fit(frame.assign(group=group), **ROWS, threshold=0, fdr=0.1).table["verdict"].to_numpy()
        side = ((verdict == "above").astype(int) - (verdict == "below")).reshape(2, -1)
        shares += [*((side != 0) & (side != np.sign(truth.T))).sum(axis=1) / np.maximum((side != 0).sum(axis=1), 1)]
    assert np.mean(shares) < 0.125


def experiments(noise, seed=0, tests=100, rows=200):
    """Most arms have no effect. `noise` is given the generator and each row's test, arm and day."""
    rng = np.random.default_rng(seed)
    test, arm, day = np.indices((tests, 2, 10, rows // 10)).reshape(4, -1)[:3]
    lifts = 0.3 * correlated(rng, tests, 2, 0.5) * (rng.random((tests, 1)) < 0.2)
    frame = pd.DataFrame(lifts[test] * arm[:, None] + noise(rng, test, arm, day), columns=["a", "b"])
    dates = pd.Timestamp("2024-03-01") + pd.to_timedelta(day, "D")
    return frame.assign(group=test, arm=np.where(arm, "B", "control"), date=dates), lifts


def test_days_that_move_both_arms_are_no_part_of_the_noise():
    def noise(rng, test, arm, day):
        return rng.normal(size=(len(test), 2)) + rng.normal(0, 2, (100, 10, 1))[test, day]

    found = ebshrink.fit(experiments(noise)[0], arm="arm", **ROWS).summary["outcomes"]
    assert found["noise_from"] == "rows"
    assert found["noise_correlation"][0][1] == pytest.approx(0, abs=0.05)


def test_the_rows_speak_only_for_their_share_of_the_noise(tmp_path):
    def noise(rng, test, arm, day):  # the rows' share is a third
        return correlated(rng, len(test), 2, 0.9) + rng.normal(0, 0.1**0.5, (100, 2, 10, 2))[test, arm, day]

    frame = experiments(noise)[0]
    fit = ebshrink.fit(frame, arm="arm", **ROWS)
    assert fit.summary["outcomes"]["noise_correlation"][0][1] == pytest.approx(0.3, abs=0.2)
    fit.save(tmp_path / "model.json")
    again = ebshrink.load(tmp_path / "model.json").predict(frame)
    np.testing.assert_allclose(again["estimate"], fit.table["estimate"], atol=1e-3)


def test_a_group_with_many_rows_has_a_correlation_of_its_own():
    def noise(rng, test, arm, day):
        return correlated(rng, len(test), 2, 0.95) * np.column_stack([1 + 0 * test, np.where(test % 10, 1, -1)])

    frame, lifts = experiments(noise, tests=200)
    together = ebshrink.fit(frame, arm="arm", **ROWS).table["estimate"].to_numpy().reshape(2, -1).T
    alone = np.transpose([ebshrink.fit(frame, arm="arm", group="group", value=x).table["estimate"] for x in "ab"])
    errors = [np.mean((each - lifts)[::10] ** 2) for each in (together, alone)]
    assert errors[0] < 1.1 * errors[1]


@pytest.mark.parametrize(("groups", "size", "correlation"), [(200, 3, 1.0), (200, 6, 0.995)])
def test_outcomes_that_repeat_each_other_are_not_taken_for_noise(groups, size, correlation):
    rng = np.random.default_rng(3)
    truth, se = correlated(rng, groups, size, correlation), rng.uniform(0.5, 2, (groups, 1))
    x = truth + se * correlated(rng, groups, size, correlation)
    frame = estimates(truth, 0, rng).assign(x=x.ravel("F"), se=np.tile(se.ravel(), size))
    table = ebshrink.fit(frame, **ESTIMATES).table
    assert error(table, truth) < 1.05 * error(apart(frame).table, truth)
    assert frame["truth"].between(table["lower"], table["upper"]).mean() > 0.9


def test_a_column_given_twice_under_two_names_is_not_taken_for_noise():
    rng = np.random.default_rng(1)
    group, truth = np.repeat(range(40), rng.integers(2, 12, 40)), rng.normal(size=40)
    values = rng.normal(truth[group], 2.5)
    frame = pd.DataFrame({"group": group, "a": values, "b": 1.1 * values, "c": values + 3})
    table = ebshrink.fit(frame, group="group", value=["a", "b", "c"]).table[:40]
    assert np.mean((table["lower"] < truth) & (truth < table["upper"])) > 0.8


@pytest.mark.slow
def test_groups_whose_errors_correlate_less_than_the_rest_do_not_pass_for_effects():
    rng, groups = np.random.default_rng(4), 2000
    truth = 2.5 * correlated(rng, groups, 4, 0.5) * (rng.random((groups, 1)) < 0.1)
    errors = np.where(rng.random((groups, 1)) < 0.8, correlated(rng, groups, 4, 0.9), rng.normal(size=truth.shape))
    frame = estimates(truth, 0, rng).assign(x=(truth + errors).ravel("F"), se=1.0)
    called = (ebshrink.fit(frame, threshold=0, fdr=0.1, **ESTIMATES).table["verdict"] != "").to_numpy()
    assert called.sum() > 100
    assert np.mean(frame["truth"][called] == 0) < 0.125


def test_a_burst_in_one_rare_outcome_does_not_rule_out_another(tmp_path):
    sizes = np.random.default_rng(0).integers(5, 25, 40)
    data = pd.DataFrame({"g": range(40), "parent": np.arange(40) % 6, "n": sizes, "a": 0, "b": 0})
    data.loc[3, "b"] = 4
    roles = {"group": "g", "within": "parent", "trials": "n"}
    both, alone = (ebshrink.fit(data, successes=names, **roles) for names in (["a", "b"], "a"))
    both.save(tmp_path / "model.json")
    for table in (both.table, ebshrink.load(tmp_path / "model.json").predict(data)):
        assert table.query("outcome == 'a'")["upper"].min() > alone.table["upper"].min() / 2


@pytest.mark.parametrize("late", ["a", "b"])
def test_any_outcome_may_lack_the_latest_period(late):
    rng = np.random.default_rng(0)
    frame = pd.MultiIndex.from_product([range(20), range(2018, 2024)], names=["group", "year"]).to_frame(index=False)
    frame["n"] = rng.integers(100, 400, len(frame))
    frame = frame.assign(a=rng.binomial(frame["n"], 0.2), b=rng.binomial(frame["n"], 0.1))
    frame[late] = frame[late].mask(frame["year"] == 2023)
    table = ebshrink.fit(frame, group="group", time="year", successes=["a", "b"], trials="n").table
    assert table["observed_lower"].notna().equals((table["outcome"] == late) & (table["year"] == 2023))


def test_the_successes_of_one_step_of_a_funnel_are_the_trials_of_the_next(tmp_path):
    rng = np.random.default_rng(0)
    frame = pd.DataFrame({"group": range(50), "visits": rng.integers(100, 2000, 50)})
    frame["clicks"] = rng.binomial(frame["visits"], rng.beta(10, 40, 50))
    frame["orders"] = rng.binomial(frame["clicks"], rng.beta(10, 40, 50))
    steps = {"group": "group", "successes": ["clicks", "orders"]}
    fit = ebshrink.fit(frame, **steps, trials=["visits", "clicks"])
    copied = ebshrink.fit(frame.assign(again=frame["clicks"]), **steps, trials=["visits", "again"])
    pd.testing.assert_frame_equal(fit.table, copied.table)
    fit.save(tmp_path / "model.json")
    pd.testing.assert_frame_equal(ebshrink.load(tmp_path / "model.json").predict(frame), fit.predict(frame))
    with pytest.raises(InputError, match="'clicks' is given twice"):
        ebshrink.fit(frame, **steps, trials=["clicks", "visits"])
