"""Stein's results, for the estimators as `fit` returns them."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import integrate, special, stats

import ebshrink
from tests.methods.samples import METHODS, ROLES, TARGETS, Table, counts, estimates, table_of

pytestmark = pytest.mark.slow

WITH_SURE = ["raw", "zeta", "tau2", "js", "js+", "hb", "flat-sd"]
SURE_TARGETS = {"zero": {"target": "zero"}} | {name: TARGETS[name] for name in ("mean", "column", "regression")}


def standard_error(values):
    return np.std(values, ddof=1) / np.sqrt(len(values))


def test_the_risk_at_the_target_is_two_variances_in_three_dimensions():
    def loss(squares):
        return (ebshrink.james_stein([2 * squares**0.5, 0, 0], se=2, positive=False) ** 2).sum()

    # The loss has no variance here, so no simulation could tell; ‖z‖ is integrated over instead.
    risk = integrate.quad(lambda norm: loss(norm**2) * stats.chi.pdf(norm, 3), 0, 12)[0]
    assert risk == pytest.approx(2 * 2**2, rel=1e-8)


@pytest.mark.parametrize("groups", [10, 100])
def test_the_risk_at_the_target_is_two_variances(groups):
    draws = np.random.default_rng(groups).normal(5, 3, (2500, groups))
    losses = [((ebshrink.james_stein(x, se=3, target=5, positive=False) - 5) ** 2).sum() for x in draws]
    assert np.mean(losses) == pytest.approx(2 * 3**2, abs=3 * standard_error(losses))


@pytest.mark.parametrize("method", ["js", "js+", "hb"])
@pytest.mark.parametrize("sigma", [0.1, 1, 10])
@pytest.mark.parametrize("known", [True, False])
def test_shrinking_beats_raw_at_every_distance(method, sigma, known):
    """Each draw of the noise is used with both signs, which cancels most of the variance of the paired differences."""
    random, norms, pairs, groups = np.random.default_rng(0), np.array([0, 2, 5, 15]), 15, 20
    truth = np.multiply.outer(norms * sigma / 2, np.resize([1, -1], groups) / groups**0.5)[:, None, None]
    noise = random.normal(0, sigma / 2, (len(norms), pairs, 1, groups)) * [[1], [-1]]
    sd = sigma * np.sqrt(random.chisquare(3, noise.size) / 3)
    data = pd.DataFrame({"x": (truth + noise).ravel(), "s": sd, "size": 4, "draw": np.arange(noise.size) // groups})
    table = Table(data, ROLES["summaries"]).fit(method, by="draw", sigma=sigma if known else None).table
    errors = table["estimate"].to_numpy().reshape(noise.shape) - truth
    for gains in (noise**2 - errors**2).sum(axis=(2, 3)):
        assert gains.mean() > 3 * standard_error(gains)


@pytest.mark.parametrize("method", WITH_SURE)
@pytest.mark.parametrize("target", SURE_TARGETS)
@pytest.mark.parametrize(("kind", "spread"), [("estimates", 0), ("estimates", 1), ("summaries", 1)])
def test_df_is_the_numerical_divergence(method, target, kind, spread):
    sample, step = table_of(kind, groups=9, spread=spread), 1e-4
    result = sample.fit(method, **SURE_TARGETS[target])
    nudges = np.vstack([np.eye(9), -np.eye(9)]) * step
    nudged = sample.changed(
        lambda data: pd.concat([data.assign(x=data["x"] + nudge, copy=copy) for copy, nudge in enumerate(nudges)])
    )
    up, down = nudged.fit(method, by="copy", **SURE_TARGETS[target]).table["estimate"].to_numpy().reshape(2, 9, 9)
    divergence = np.trace(up - down) / (2 * step)
    assert result.summary["df"] == pytest.approx(divergence, abs=1e-4)
    if kind == "estimates":
        misfit = (((result.table["estimate"] - result.table["raw"]) / result.table["raw_se"]) ** 2).sum()
        assert result.summary["sure"] == pytest.approx(misfit + 2 * divergence - 9, abs=2e-4)


@pytest.mark.parametrize("method", WITH_SURE)
@pytest.mark.parametrize("target", SURE_TARGETS)
def test_the_mean_of_sure_is_the_mean_loss(method, target):
    draws, random = 100, np.random.default_rng(0)
    sample = table_of("estimates", groups=12).changed(
        lambda data: pd.concat([data] * draws).assign(
            x=lambda copies: random.normal(copies["truth"], copies["se"]), draw=np.repeat(range(draws), 12)
        )
    )
    result = sample.fit(method, by="draw", **SURE_TARGETS[target])
    errors = (result.table["estimate"].to_numpy() - sample.data["truth"].to_numpy()) / sample.data["se"].to_numpy()
    misses = [stratum["sure"] for stratum in result.summary["strata"]] - (errors.reshape(draws, 12) ** 2).sum(axis=1)
    assert abs(misses.mean()) < 3.5 * standard_error(misses)  # about a 1% chance that any of the 28 cases fails


def test_james_stein_with_an_estimated_variance_follows_its_formula():
    sample = table_of("rows", groups=10)
    groups = sample.data.groupby("id")["x"]
    means, n = groups.mean().to_numpy(), groups.size().to_numpy()
    nu, centre = (n - 1).sum(), np.average(means, weights=n)
    sigma2 = ((n - 1) * groups.var()).sum() / nu
    squares = (n * (means - centre) ** 2).sum() / sigma2
    zeta = 7 / squares * nu / (nu + 2)
    result = sample.fit("js")
    assert_allclose(result.table["estimate"], centre + (1 - zeta) * (means - centre))
    assert_allclose(result.table["z"], (means - centre) * np.sqrt(n / sigma2))
    assert [result.summary[key] for key in ("sigma2", "sure")] == pytest.approx([sigma2, 10 - 7 * zeta])


@pytest.mark.parametrize(("method", "scale"), [("js", 2), ("js", 0.5), ("js+", 0.5)])
def test_james_stein_intervals_follow_their_formula(method, scale):
    random = np.random.default_rng(0)
    se = random.uniform(0.5, 2, 9)
    x, leverage = random.normal(0, scale * se), se**-2 / (se**-2).sum()
    gaps = x - leverage @ x
    squares = ((gaps / se) ** 2).sum()
    total, first, second = (
        special.gammainc(3 + k, squares / 2) * special.gamma(3 + k) * (2 / squares) ** k for k in range(3)
    )
    mean, zeta = first / total, min(6 / squares, 1 if method == "js+" else np.inf)
    variance = se**2 * (1 - (1 - leverage) * mean) + (second / total - mean**2 + (zeta - mean) ** 2) * gaps**2
    table = estimates(x, se).fit(method).table
    assert_allclose(table["shrinkage"], zeta)
    assert_allclose(table["sd"], np.sqrt(variance))
    assert_allclose(table["upper"] - table["estimate"], stats.norm.ppf(0.975) * np.sqrt(variance), rtol=1e-6)


def test_the_linear_rules_follow_their_formulas():
    x, se = np.array([-3.0, 1, 4, 10]), np.array([1, 2, 1, 4.0])
    assert_allclose(
        estimates(x, se).fit("zeta", target=2).table["estimate"], 2 + (1 - METHODS["zeta"]["zeta"]) * (x - 2)
    )
    table, kept = estimates(x, se).fit("tau2", tau2=4, target=2).table, 4 / (4 + se**2)
    assert_allclose(table[["estimate", "sd", "shrinkage"]].T, [2 + kept * (x - 2), se * kept**0.5, 1 - kept])


def test_counts_are_shrunk_on_their_stabilised_scale():
    y, n = np.array([0, 3, 9, 20, 14]), np.array([10, 20, 25, 20, 60])
    angles = ebshrink.james_stein(np.arcsin(np.sqrt((y + 0.25) / (n + 0.5))), 0.5 / np.sqrt(n), "mean")
    assert_allclose(counts("proportions", y, n).fit("js+").table["estimate"], np.sin(angles) ** 2)
    roots = ebshrink.james_stein(np.sqrt((y + 0.25) / n), 0.5 / np.sqrt(n), "mean")
    assert_allclose(counts("rates", y, n).fit("js+").table["estimate"], roots**2)
