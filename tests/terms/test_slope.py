"""Each group's slope, through `fit`."""

import duckdb
import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from numpy.testing import assert_allclose
from scipy.signal import lfilter
from scipy.special import expit
from statsmodels.regression.linear_model import GLS

import ebshrink
from ebshrink.latent.rows import CaseRows
from ebshrink.reduce import case_mix
from ebshrink.terms.slope_noise import Lines, VarianceFunction
from tests.models.case_mix_tables import coverage

pytestmark = pytest.mark.slow

SLOPE = {"group": "g", "value": "y", "slope": "x"}
NUMBERS = ["n", "raw", "raw_se", "estimate", "sd"]


def shops(seed=0, groups=60, size=20, binary=False):
    """Rows of y = level + slope · x + 0.5 z, in which x is far from 0 and z follows it; and the true slopes."""
    random = np.random.default_rng(seed)
    level, slope = random.normal(0, 0.7, groups), random.normal(-0.4, 0.15, groups)
    g = np.repeat(np.arange(groups), random.integers(size // 2, 2 * size, groups))
    x = random.normal(random.normal(0, 1, groups)[g], 2)
    z = random.normal(0.5 * x)
    mean = level[g] + slope[g] * x
    y = (random.random(len(g)) < expit(mean)) * 1 if binary else random.normal(mean)
    return pd.DataFrame({"g": g, "x": 100 + x, "z": z, "y": y}), slope


def test_the_raw_slopes_are_those_of_least_squares():
    frame = shops(groups=8)[0].assign(w=lambda d: 1 + d.index % 3)
    table = ebshrink.fit(frame, **SLOPE, weight="w", method="raw").table
    fitted = smf.wls("y ~ 0 + C(g) + C(g):x", frame, weights=frame["w"]).fit()
    assert_allclose(table["raw"], fitted.params.iloc[8:], rtol=1e-8)
    assert_allclose(table["raw_se"], fitted.bse.iloc[8:], rtol=1e-8)
    assert_allclose(table["n"], frame.groupby("g").size())


def test_large_groups_of_outcomes_get_their_logistic_slopes():
    frame, _ = shops(groups=6, size=3000, binary=True)
    table = ebshrink.fit(frame, **SLOPE, method="raw").table
    fitted = smf.logit("y ~ 0 + C(g) + C(g):x", frame.eval("x = x - 100")).fit(disp=0)
    assert_allclose(table["raw"], fitted.params.iloc[6:], atol=1e-3)
    assert_allclose(table["raw_se"], fitted.bse.iloc[6:], rtol=0.01)


def test_eb_is_close_to_the_mixed_model():
    frame, _ = shops()
    mixed = smf.mixedlm("y ~ x", frame.eval("x = x - 100"), groups="g", re_formula="~x").fit(method="powell")
    table = ebshrink.fit(frame, **SLOPE, method="eb").table
    theirs = mixed.fe_params["x"] + pd.DataFrame(mixed.random_effects).loc["x"]
    assert np.abs((table["estimate"] - theirs) / table["sd"]).mean() < 0.15


@pytest.mark.parametrize("binary", [False, True])
def test_the_slopes_are_shrunk_and_covered(binary):
    tables, truths = [], []
    for seed in range(6):
        frame, truth = shops(seed, groups=200, size=40 if binary else 8, binary=binary)
        tables.append(ebshrink.fit(frame, **SLOPE).table)
        truths.append(truth)
    table, truth = pd.concat(tables), np.concatenate(truths)
    assert np.mean((table["estimate"] - truth) ** 2) < 0.6 * np.mean((table["raw"] - truth) ** 2)
    assert coverage(table, truth) == pytest.approx(0.95, abs=0.03)  # one table's coverage has an sd of about 0.03


def test_an_adjuster_is_taken_out_of_the_slopes():
    frame, truth = shops(groups=200)
    frame["y"] += frame["z"]
    plain, adjusted = (ebshrink.fit(frame, **SLOPE, adjust=adjust).table for adjust in (None, "z"))
    assert np.mean(plain["estimate"] - truth) == pytest.approx(0.5, abs=0.04)
    assert coverage(adjusted, truth) > 0.9


def test_classes_that_differ_in_the_column_widen_the_intervals():
    random, room = np.random.default_rng(0), np.arange(6000) // 10
    x = random.normal(random.normal(size=600)[room], 0.3)
    frame = pd.DataFrame({"g": room // 6, "room": room, "x": x, "y": random.normal(random.normal(size=600)[room])})
    raw = ebshrink.fit(frame, **SLOPE, adjust_factor="room", method="raw").table
    assert coverage(raw, 0) == pytest.approx(0.95, abs=0.05)


@pytest.mark.parametrize("binary", [False, True])
def test_an_engine_a_stored_model_and_other_units_give_the_same(binary, tmp_path):
    frame, _ = shops(binary=binary)
    fit = ebshrink.fit(frame, **SLOPE, adjust="z", target="mean")
    fit.save(tmp_path / "model.json")
    for table in (
        ebshrink.fit(duckdb.from_df(frame), **SLOPE, adjust="z", target="mean").table,
        ebshrink.load(tmp_path / "model.json").predict(frame),
    ):
        assert_allclose(table[NUMBERS], fit.table[NUMBERS], atol=1e-6)
    other = ebshrink.fit(frame.eval("x = 5 - x / 1000").iloc[::-1], **SLOPE, adjust="z", target="mean").table
    assert_allclose(other["estimate"] / -1000, fit.table["estimate"], atol=1e-5)


@pytest.mark.parametrize("binary", [False, True])
def test_it_works_with_parents_periods_strata_verdicts_and_the_report(binary, tmp_path):
    frame, truth = shops(groups=240, binary=binary)
    frame = frame.assign(half=frame["g"] // 120, parent=frame["g"] // 20, year=frame["g"] % 4, g=frame["g"] // 4)
    options = SLOPE | {"by": "half", "within": "parent", "time": "year"}
    fit = ebshrink.fit(frame, **options, ahead=1, fdr=0.05, threshold=0, top=3)
    assert coverage(fit.table.query("year < 4"), truth) > 0.9
    assert (fit.table["verdict"] != "above").all()
    fit.save(tmp_path / "model.json")
    assert np.isfinite(ebshrink.load(tmp_path / "model.json").predict(frame.eval("year = year + 4"))["sd"]).all()
    fit.report(tmp_path / "report.html")
    assert "lope of y" in (tmp_path / "report.html").read_text(encoding="utf-8")


def test_compare_scores_the_slopes():
    frame, truth = shops(groups=30, binary=True)
    risks = ebshrink.compare(frame.assign(truth=truth[frame["g"]]), **SLOPE, truth="truth").set_index("method")
    assert risks.loc["auto", "error"] < 0.7


def test_a_group_with_one_value_of_the_column_gets_the_prior():
    frame, _ = shops()
    frame.loc[frame["g"] == 0, "x"] = 100.1
    table = ebshrink.fit(frame.drop(frame.query("g == 1").index[1:]), **SLOPE).table
    assert table["raw"][:2].isna().all()
    assert table["note"][:2].str.contains("gets the prior").all()
    assert_allclose(table["estimate"][:2], -0.4, atol=0.1)


def test_a_stratum_that_cannot_be_fitted_shows_no_means_as_slopes(tmp_path):
    frame = shops()[0].assign(part="many")
    frame = pd.concat([frame, pd.DataFrame({"g": 99, "x": [1, 2], "z": 0, "y": [50, 53], "part": "few"})])
    fit = ebshrink.fit(frame, **SLOPE, by="part")
    fit.save(tmp_path / "model.json")
    for table in (fit.table, ebshrink.load(tmp_path / "model.json").predict(frame)):
        assert table.query("g == 99")[["raw", "estimate"]].isna().all(axis=None)


@pytest.mark.parametrize(
    ("change", "options", "words"),
    [
        ("x = g", SLOPE, "'x' does not vary within any group"),
        ("x = x", SLOPE | {"se": "z"}, "--slope needs rows"),
        ("x = x", SLOPE | {"group": None}, "--slope needs rows"),
        ("x = x", SLOPE | {"adjust": "x"}, "given twice"),
        ("x = 'dear'", SLOPE, "'x'.*number"),
    ],
)
def test_what_has_no_slope_is_refused(change, options, words):
    with pytest.raises(ebshrink.InputError, match=words):
        ebshrink.fit(shops()[0].eval(change), **options)


@pytest.mark.parametrize("seed", range(4))
def test_a_column_that_is_constant_within_each_class(seed):
    random = np.random.default_rng(seed)
    room = random.integers(160, size=800)
    x = random.normal(size=160)[room]
    y = x / 2 + random.normal(size=160)[room] + random.normal(size=800)
    table = ebshrink.fit(pd.DataFrame({"g": room // 4, "c": room, "x": x, "y": y}), **SLOPE, adjust_factor="c").table
    assert_allclose(table["estimate"].mean(), 0.5, atol=0.35)  # three standard errors


NOISES = ["plain", "wanders", "walks along time", "walks with the column", "fans out", "rare and noisy", "season"]
NOISES += ["smoothed walk"]


def alike(noise, seed=0, groups=150, size=24):
    """Rows of groups that all have a slope of 1, with one of the `NOISES`."""
    random = np.random.default_rng(seed)
    steps, (shocks, others) = np.arange(size) * np.ones((groups, 1)), random.normal(size=(2, groups, size))
    x, errors = {
        "plain": (others, shocks),
        "wanders": (steps, lfilter([1], [1, -0.6], shocks)),
        "walks along time": (steps, shocks.cumsum(axis=1)),
        "walks with the column": (others.cumsum(axis=1), shocks.cumsum(axis=1)),
        "fans out": (np.exp(others), np.exp(others) * shocks),
        "rare and noisy": (1.0 * (others > 1), shocks * (1 + 3 * (others > 1))),
        "smoothed walk": (steps, lfilter(np.ones(3), [1], random.normal(size=(groups, size + 3)).cumsum(1))[:, 3:]),
        "wanders and fans out": (
            prices := np.exp(lfilter([0.4], [1, -0.8], others)),
            prices * lfilter([1], [1, -0.8], shocks),
        ),
        "season": (steps, shocks + 3 * np.cos((steps - steps.mean()) * np.pi / 6)),
    }[noise]
    return pd.DataFrame({"g": np.repeat(np.arange(groups), size), "x": x.ravel() + 1000, "y": (x + errors).ravel()})


def mean_square_z(table):
    return np.mean(((table["raw"] - 1) / table["raw_se"]) ** 2)


@pytest.mark.parametrize("noise", NOISES)
def test_the_standard_errors_match_the_scatter_of_slopes_that_are_all_alike(noise):
    table = pd.concat(ebshrink.fit(alike(noise, seed), **SLOPE, threshold=1, fdr=0.1).table for seed in range(6))
    assert mean_square_z(table) == pytest.approx(1, abs=0.25)
    assert np.mean((table["lower"] < 1) & (table["upper"] > 1)) > 0.95
    assert table["verdict"].isin(["above", "below"]).sum() <= 3


def test_noise_that_both_wanders_and_fans_out_is_mostly_allowed_for():
    """The two functions are learned in turn, not jointly, which falls a little short in series this brief."""
    frames = [alike("wanders and fans out", seed) for seed in range(6)]
    learned, textbook = (
        mean_square_z(pd.concat(ebshrink.fit(frame, **SLOPE, method=method).table for frame in frames))
        for method in ("auto", "raw")
    )
    assert 0.75 < learned < 1.5 < textbook / 3


@pytest.mark.parametrize("arranged", ["shuffled", "sorted by value", "tallied", "with idle weights"])
def test_the_standard_errors_hold_however_the_rows_are_arranged(arranged):
    def fitted(seed):
        frame, random = alike("plain", seed), np.random.default_rng(seed + 100)
        if arranged == "shuffled":
            return ebshrink.fit(alike("walks along time", seed).sample(frac=1, random_state=seed), **SLOPE)
        if arranged == "sorted by value":
            return ebshrink.fit(frame.sort_values("y"), **SLOPE)
        if arranged == "tallied":
            frame = frame.assign(x=frame["x"].round(), y=(frame["y"] - frame["x"]).round() + frame["x"].round())
            return ebshrink.fit(frame.value_counts().reset_index(), **SLOPE, frequency="count")
        return ebshrink.fit(frame.assign(w=random.lognormal(size=len(frame))), **SLOPE, weight="w")

    assert mean_square_z(pd.concat(fitted(seed).table for seed in range(4))) == pytest.approx(1, abs=0.25)


def test_outcomes_whose_chance_wanders_get_no_verdicts():
    random = np.random.default_rng(0)
    chance = expit(lfilter([0.4], [1, -0.95], random.normal(size=(100, 150)))).ravel()
    frame = pd.DataFrame({"g": np.arange(15_000) // 150, "x": np.arange(15_000) % 150, "y": random.binomial(1, chance)})
    assert ebshrink.fit(frame, **SLOPE, threshold=0, fdr=0.1).table["verdict"].isin(["above", "below"]).sum() <= 1


def test_independent_outcomes_keep_the_textbook_standard_errors():
    frame = shops(binary=True, size=50)[0]
    ours, textbook = (ebshrink.fit(frame, **SLOPE, method=method).table["raw_se"] for method in ("auto", "eb"))
    assert_allclose(ours, textbook, rtol=0.03)


def test_wandering_is_no_greater_than_the_slopes_show():
    """Walks that return to where they began tilt their lines far less than free ones do."""
    walks = np.random.default_rng(0).normal(size=(100, 20)).cumsum(axis=1)
    walks -= np.linspace(walks[:, 0], walks[:, -1], 20).T
    g, x = np.divmod(np.arange(walks.size), 20)
    fit = ebshrink.fit(pd.DataFrame({"g": g, "x": x, "y": walks.ravel()}), **SLOPE)
    assert fit.table["raw_se"].median() == pytest.approx(fit.table["raw"].std(), rel=0.25)
    assert "too_alike" not in fit.summary["note_codes"]


def test_the_learned_variance_is_that_of_a_dense_covariance():
    random = np.random.default_rng(0)
    x, y, ones = random.normal(size=9), random.normal(size=9), np.ones(9)
    rows = CaseRows(1, np.zeros(9, dtype=np.intp), y, ones, ones, x[:, None], np.zeros((9, 0), dtype=np.intp))
    frequencies = 2 * np.sin(np.arange(1, 9) * np.pi / 18)
    fan = VarianceFunction("column", np.sort(x), np.exp(np.sort(x)))
    walk = VarianceFunction("row order", np.log(frequencies), frequencies**-2)
    design = np.column_stack([ones, x])
    contrast = np.linalg.pinv(design)[1]
    for function, covariance in ((fan, np.diag(np.exp(x))), (walk, np.tri(9) @ np.tri(9).T)):
        lines = Lines.of(rows, x, ones, y, np.array([0])).whitened(function)
        assert_allclose(lines.slopes(), contrast @ y)
        assert_allclose(lines.unit_variances(), contrast @ covariance @ contrast)
        assert_allclose(lines.squares(), GLS(y, design, covariance).fit().ssr)


@pytest.mark.parametrize("noise", ["walks with the column", "fans out", "season"])
def test_the_learned_noise_is_the_same_from_an_engine_and_is_stored(noise, tmp_path):
    frame = alike(noise)
    fit = ebshrink.fit(duckdb.from_df(frame), **SLOPE)
    assert_allclose(ebshrink.fit(frame, **SLOPE).table["raw_se"], fit.table["raw_se"])
    fit.save(tmp_path / "model.json")
    assert_allclose(ebshrink.load(tmp_path / "model.json").predict(frame)["raw_se"], fit.table["raw_se"])


@pytest.mark.parametrize("noise", ["plain", "walks along time", "fans out"])
def test_rows_that_are_too_many_to_keep_show_their_noise_in_bands(noise, monkeypatch):
    frame = alike(noise, size=300)
    kept = ebshrink.fit(frame, **SLOPE).table
    monkeypatch.setattr(case_mix, "MOST_ROWS", 100)
    banded = ebshrink.fit(frame, **SLOPE).table
    assert_allclose(banded["raw"], kept["raw"], atol=1e-6)
    assert np.median(banded["raw_se"] / kept["raw_se"]) == pytest.approx(1, abs=0.2)


def test_the_slopes_extra_noise_does_not_depend_on_the_units():
    frame = alike("wanders", groups=40)
    plain, in_nanoseconds = (ebshrink.fit(frame.assign(x=frame["x"] * unit), **SLOPE).table for unit in (1, 1e15))
    assert_allclose(in_nanoseconds["raw_se"] * 1e15, plain["raw_se"], rtol=1e-4)


@pytest.mark.parametrize("curves", ["one stands out", "steeper ones bend more"])
def test_true_curves_are_not_taken_for_noise(curves):
    random, x = np.random.default_rng(0), np.arange(12.0)
    heights = random.lognormal(0, 0.3, (60, 1))
    means = heights * (np.log1p(x) if "steeper" in curves else x + np.eye(60, 1) * 10 * (x - 5.5) ** 2)
    y = random.normal(means + random.normal(size=(60, 1)), 0.1)
    frame = pd.DataFrame({"g": np.repeat(np.arange(60), 12), "x": np.tile(x, 60), "y": y.ravel()})
    textbook = np.sqrt(np.polyfit(x, y.T, 1, cov=True)[1][0, 0])
    assert ebshrink.fit(frame, **SLOPE).table["raw_se"].median() < 1.15 * np.median(textbook)


def test_rows_that_leave_no_degrees_of_freedom_keep_their_raw_slopes():
    rows = pd.DataFrame({"g": [0, 1, 0, 1], "x": [0.3, -1.0, 1.1, 0.4], "f": [0, 0, 1, 1], "y": [0.2, 1.5, 0.9, -0.3]})
    table = ebshrink.fit(rows, group="g", value="y", slope="x", adjust_factor="f").table
    assert table["note"].str.startswith("not shrunk").all()


def promotions(lift_sd, stores=200, weeks=52, labels=(0, 1), seed=0):
    """A promotion cuts the price, and lifts each store's sales by an amount of its own; and the true elasticities."""
    random = np.random.default_rng(seed)
    g = np.repeat(np.arange(stores), weeks)
    on = random.random(len(g)) < 0.25
    x, slope = random.normal(-0.2 * on, 0.05), random.normal(-2, 0.5, stores)
    y = random.normal(slope[g] * x + on * random.normal(0.4, lift_sd, stores)[g], 0.15)
    return pd.DataFrame({"g": g, "x": x, "promotion": np.take(labels, on), "y": y}), slope


@pytest.mark.parametrize("labels", [(0, 1), ("no", "yes")])
def test_an_adjuster_s_effect_that_varies_by_group_does_not_pass_for_the_slope(labels, tmp_path):
    frame, truth = promotions(0.2, labels=labels)
    fit = ebshrink.fit(frame, **SLOPE, adjust="promotion")
    own = [smf.ols("y ~ x + promotion", rows).fit().params["x"] for _, rows in frame.groupby("g")]
    assert coverage(fit.table, truth) > 0.91
    assert np.mean((fit.table["estimate"] - truth) ** 2) < 0.7 * np.mean((own - truth) ** 2)
    fit.save(tmp_path / "model.json")
    assert_allclose(ebshrink.load(tmp_path / "model.json").predict(frame)[NUMBERS[:3]], fit.table[NUMBERS[:3]])


@pytest.mark.parametrize("closed", [0, 1])
def test_an_adjuster_s_constant_effect_costs_little_even_beside_a_group_with_constant_values(closed):
    errors = np.zeros(2)
    for seed in range(8):
        frame, truth = promotions(0.0, stores=40, seed=seed)
        frame.loc[frame["g"] < closed, "y"] = 0
        for at, method in enumerate(["auto", "raw"]):
            raw = ebshrink.fit(frame, **SLOPE, adjust="promotion", method=method).table["raw"]
            errors[at] += np.sum((raw - truth)[closed:] ** 2)
    assert errors[0] < 1.05 * errors[1]
