"""Fitted hyperparameters against brute force, and regressions against independent fits."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose
from scipy import optimize, special, stats

import ebshrink
from ebshrink.numerics.search import peak, quadrature
from tests.methods.samples import counts, estimates, table_of


def restricted_likelihood(tau2, x, se):
    weights = 1 / np.add.outer(tau2, se**2)
    gaps = x - (weights @ x / weights.sum(axis=-1))[..., None]
    return (np.log(weights).sum(axis=-1) - np.log(weights.sum(axis=-1)) - (weights * gaps**2).sum(axis=-1)) / 2


def estimated_risk(tau2, x, se):
    weights = 1 / np.add.outer(tau2, se**2)
    shares, zeta = weights / weights.sum(axis=-1, keepdims=True), weights * se**2
    return ((zeta * (x - (shares @ x)[..., None])) ** 2 + se**2 * (1 - 2 * zeta * (1 - shares))).sum(axis=-1)


def hard_estimates(count):
    """Few groups, heavy tails and uneven errors: such likelihoods often have two peaks, and Fisher scoring cycles."""
    random = np.random.default_rng(0)
    for _ in range(count):
        se = 10 ** (random.choice([0.5, 2, 6]) * random.uniform(-1, 1, random.choice([3, 4, 6, 15])))
        truth = random.choice([0, 0.01, 1, 100]) * random.standard_t(2, len(se))
        yield truth + se * random.standard_t(3, len(se)), se


TAU2 = np.concatenate([[0], np.geomspace(1e-16, 1e16, 4000)])


def test_reml_finds_the_highest_peak():
    several = 0
    for x, se in hard_estimates(200):
        heights, tau2 = restricted_likelihood(TAU2, x, se), estimates(x, se).fit("eb").summary["tau2"]
        assert restricted_likelihood(tau2, x, se) > heights.max() - 1e-7
        slopes = np.diff(heights)
        several += np.count_nonzero(np.diff(np.sign(slopes[np.abs(slopes) > 1e-6]))) > 1
    assert several >= 10


def test_min_sure_finds_the_least_estimated_risk():
    for x, se in hard_estimates(100):
        tau2 = estimates(x, se).fit("min-sure").summary["tau2"]
        assert estimated_risk(tau2, x, se) < estimated_risk(TAU2, x, se).min() + 1e-5 * (se**2).sum()


@pytest.mark.parametrize("method", ["eb", "min-sure"])
@pytest.mark.parametrize("groups", [5, 2000])
@pytest.mark.parametrize("excess", [-0.5, -1e-6, 1e-6, 1e-3, 1, 1e12])
def test_equal_errors_give_the_excess_variance_however_small(method, groups, excess):
    x = stats.zscore(np.random.default_rng(0).normal(size=groups), ddof=1) * np.sqrt(1 + excess)
    assert estimates(x).fit(method).summary["tau2"] == pytest.approx(max(excess, 0), rel=1e-4, abs=0)


def count_likelihood(kind, y, size, centre, spread):
    if kind == "rates":
        return stats.nbinom.logpmf(y, 1 / spread, 1 / (1 + spread * size * np.exp(centre))).sum(axis=-1)
    return stats.betabinom.logpmf(y, size, special.expit(centre) / spread, special.expit(-centre) / spread).sum(axis=-1)


@pytest.mark.parametrize("kind", ["proportions", "rates"])
def test_count_priors_are_at_least_as_likely_as_any_on_a_grid(kind):
    random = np.random.default_rng(0)
    centre, spread = (axis.reshape(-1, 1) for axis in np.meshgrid(np.linspace(-8, 2, 80), np.geomspace(1e-6, 100, 50)))
    for _ in range(25):
        size = np.ceil(10 ** random.uniform(0.3, random.choice([1, 3, 5]), random.choice([3, 6, 12]))).astype(int)
        y = random.binomial(size, special.expit(random.normal(-2, random.choice([0, 0.1, 2]), len(size))))
        found = counts(kind, y, size).fit("eb").summary["log_likelihood"]
        assert found > count_likelihood(kind, y, size, centre, spread).max() - 1e-6


def regression(kind, method="eb"):
    sample = table_of(kind, groups=120, spread=0.8, slope=0.5).changed(
        lambda data: data.assign(dose=50 + 7 * data["dose"])
    )
    result = sample.fit(method, covariate="dose", factor="region")
    coefficients = pd.DataFrame(result.summary["coefficients"])
    assert list(coefficients["term"]) == ["intercept", "dose", "region = S", "region = W"]
    data = sample.data
    design = np.column_stack([np.ones(len(data)), data["dose"], data["region"] == "S", data["region"] == "W"])
    return data, design, result, coefficients


def test_a_regression_of_rates_equals_a_negative_binomial_fit():
    data, design, result, coefficients = regression("rates")
    expected = sm.NegativeBinomial(data["y"], design, exposure=data["size"]).fit(
        method="bfgs", maxiter=500, gtol=1e-9, disp=0
    )
    assert_allclose(coefficients["estimate"], expected.params[:4], rtol=1e-5)
    assert_allclose(coefficients["se"], expected.bse[:4], rtol=0.01)
    assert result.summary["log_likelihood"] == pytest.approx(expected.llf, abs=1e-7)
    shape, mean = 1 / expected.params["alpha"], np.exp(design @ expected.params[:4])
    assert_allclose(result.table["estimate"], (shape + data["y"]) / (shape / mean + data["size"]), rtol=1e-5)


def test_a_regression_of_proportions_maximises_the_literal_likelihood():
    data, design, result, coefficients = regression("proportions")
    y, n, (basis, triangle) = data["y"].to_numpy(), data["size"].to_numpy(), np.linalg.qr(design)

    def height(point):
        return count_likelihood("proportions", y, n, basis @ point[:4], np.exp(point[4]))

    best = optimize.minimize(lambda point: -height(point), np.zeros(5), method="BFGS", jac="3-point", tol=1e-7).x
    back = np.linalg.inv(triangle)
    covariance = back @ np.linalg.inv(-sm.tools.numdiff.approx_hess(best, height))[:4, :4] @ back.T
    assert_allclose(coefficients["estimate"], back @ best[:4], rtol=1e-4)
    assert_allclose(coefficients["se"], np.sqrt(covariance.diagonal()), rtol=0.01)
    assert result.summary["log_likelihood"] == pytest.approx(height(best), abs=1e-7)
    total, mean = np.exp(-best[4]), special.expit(basis @ best[:4])
    assert_allclose(result.table["estimate"], (total * mean + y) / (total + n), rtol=1e-5)


def test_a_regression_of_rows_equals_a_mixed_model():
    data, design, result, coefficients = regression("rows")
    expected = sm.MixedLM(data["x"].to_numpy(), design, data["id"].to_numpy()).fit(gtol=1e-9)
    assert_allclose(coefficients["estimate"], expected.fe_params, rtol=1e-5)
    assert_allclose(coefficients["se"], expected.bse_fe, rtol=0.01)
    assert [result.summary["tau2"], result.summary["sigma2"]] == pytest.approx(
        [expected.cov_re[0, 0], expected.scale], rel=1e-5
    )


def test_james_stein_shrinks_toward_weighted_least_squares():
    data, design, result, coefficients = regression("estimates", "js")
    expected = sm.WLS(data["x"], design, weights=data["se"] ** -2).fit()
    assert_allclose(coefficients["estimate"], expected.params)
    assert_allclose(result.table["estimate"], data["x"] - (120 - 4 - 2) / expected.ssr * expected.resid)


@pytest.mark.parametrize("kind", ["estimates", "proportions", "rates"])
def test_npmle_is_as_likely_as_a_long_run_of_em_on_a_fine_grid(kind):
    sample = table_of(kind, groups=60, spread=1)
    data, grid = sample.data, np.linspace(0, 1, 400)[:, None]
    densities = {
        "estimates": stats.norm.pdf(data["x"], 1.4 * grid - 0.2, data["se"]),
        "proportions": stats.binom.pmf(data["y"], data["size"], grid),
        "rates": stats.poisson.pmf(data["y"], 1.4 * grid * data["size"].to_numpy()),
    }[kind]
    weights = np.full(400, 1 / 400)
    for _ in range(5000):
        weights = np.maximum(weights * (densities @ (1 / (weights @ densities))) / 60, 1e-30)
    assert sample.fit("npmle").summary["log_likelihood"] == pytest.approx(np.log(weights @ densities).sum(), abs=0.1)


def test_a_search_that_fails_is_an_error():
    def broken(points):
        return np.where(points > 3, np.nan, points)

    for search in (lambda: peak(broken, 5, 0.5), lambda: quadrature(broken, 0, 9, 10, 0.5)):
        with pytest.raises(ebshrink.InputError, match="did not converge"):
            search()


def test_the_log_likelihood_is_that_of_the_fitted_parameters():
    result = ebshrink.fit(ebshrink.example("dyestuff2"), group="batch", value="yield", method="eb")
    table, summary = result.table, result.summary
    sd = np.sqrt(summary["tau2"] + summary["sigma2"] / table["n"])
    assert summary["log_likelihood"] == pytest.approx(stats.norm.logpdf(table["raw"], table["target"], sd).sum())


@pytest.mark.parametrize("shape", [1e3, 2e3, 3e4, 5e4, 1e6, 3e6])
def test_a_sharp_peak_takes_as_few_points_whatever_its_width(shape):
    """The logarithm of a gamma variable with a mean of 1."""
    points, heights = quadrature(lambda x: shape * (x - np.expm1(x)), -15, 7, 20, 0.5)
    assert len(points) < 29
    weights = np.exp(heights) / np.exp(heights).sum()
    assert weights @ np.expm1(points) ** 2 == pytest.approx(1 / shape, rel=1e-6)
