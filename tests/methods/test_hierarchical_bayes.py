"""Hierarchical Bayes against its closed form, and against sums over fine grids of every hyperparameter."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import linalg, special, stats

from tests.methods.samples import counts, estimates, table_of

pytestmark = pytest.mark.slow


def mean_zeta(m, squares):
    return (m - 2) / squares * special.gammainc(m / 2, squares / 2) / special.gammainc(m / 2 - 1, squares / 2)


@pytest.mark.parametrize(
    ("groups", "variance"),
    [(d, variance) for d in (4, 5, 10, 100, 10_000) for variance in (0.9, 1, 1.1, 5, 1e6)] + [(1_000_000, 1.001)],
)
@pytest.mark.parametrize("target", ["mean", "zero"])
def test_the_quadrature_equals_the_closed_form(groups, variance, target):
    x = stats.zscore(np.random.default_rng(groups).normal(size=groups)) * variance**0.5 + 0.01
    centre, m = (x.mean(), groups - 1) if target == "mean" else (0, groups)
    zeta = mean_zeta(m, ((x - centre) ** 2).sum())
    table = estimates(x).fit("hb", target=target).table
    assert_allclose(table["shrinkage"], zeta, rtol=1e-6, atol=1e-9)
    assert_allclose(table["estimate"], centre + (1 - zeta) * (x - centre), rtol=0, atol=1e-6)


@pytest.mark.parametrize("groups", [4, 50, 100_000])
def test_identical_estimates_have_the_limiting_shrinkage(groups):
    table = estimates(np.full(groups, 7.0)).fit("hb").table
    assert_allclose(table["shrinkage"], (groups - 3) / (groups - 1), rtol=1e-7)


def assert_matches_mixture(table, weights, laws, within):
    """`laws` has one row for each weight and one column a group."""
    mean = weights @ laws.mean()
    sd = np.sqrt(weights @ (laws.var() + (laws.mean() - mean) ** 2))
    assert_allclose((table["estimate"] - mean) / sd, 0, atol=within)
    assert_allclose(table["sd"], sd, rtol=within)
    for column, chance in (("lower", 0.025), ("upper", 0.975)):
        limits = table[column].to_numpy()
        assert (weights @ laws.cdf(limits - 3 * within * sd) < chance).all()
        assert (weights @ laws.cdf(limits + 3 * within * sd) > chance).all()


@pytest.mark.parametrize(("method", "power"), [("hb", 1), ("flat-sd", 0.5)])
@pytest.mark.parametrize("covariates", [[], ["dose"]])
def test_an_estimated_variance_matches_the_model_of_the_rows(method, power, covariates):
    sample = table_of("rows", groups=8)
    y = sample.data["x"].to_numpy()
    member = np.equal.outer(sample.data["id"].to_numpy(), np.unique(sample.data["id"])).astype(float)
    design = sample.data.groupby("id")[covariates].first().assign(one=1.0).to_numpy()
    sigma2 = np.geomspace(0.01, 0.5, 80)
    log_weights, means, variances = [], [], []
    for ratio in np.exp(np.arange(-30, 14, 0.25)):
        # With the coefficients integrated out, this is a square root of the precision of the true values, times σ².
        root = np.linalg.qr(np.vstack([member, linalg.null_space(design.T).T / ratio**0.5]), mode="r")
        mean = np.linalg.solve(root, np.linalg.solve(root.T, member.T @ y))
        free, misfit = len(y) - design.shape[1], y @ y - y @ member @ mean
        log_volume = (8 - design.shape[1]) * np.log(ratio) + 2 * np.log(np.abs(root.diagonal())).sum()
        log_weights += [power * np.log(ratio) - (log_volume + free * np.log(sigma2) + misfit / sigma2) / 2]
        means += [np.tile(mean, (80, 1))]
        variances += [np.outer(sigma2, (np.linalg.inv(root) ** 2).sum(axis=1))]
    laws = stats.norm(np.vstack(means), np.sqrt(np.vstack(variances)))
    table = sample.fit(method, covariate=covariates).table
    assert_matches_mixture(table, special.softmax(np.concatenate(log_weights)), laws, within=1e-4)


def hyperparameter_grid(middle):
    """Centres on the link scale and v, the link-scale variance, whose hyperprior is 1/(1 + v)²."""
    centre, v = (
        axis.reshape(-1, 1) for axis in np.meshgrid(middle + np.linspace(-3, 3, 121), np.geomspace(1e-5, 300, 70))
    )
    return centre, v, np.log(v / (1 + v) ** 2)


@pytest.mark.parametrize(("groups", "spread"), [(8, 0), (8, 0.8), (30, 0.4)])
def test_proportions_are_close_to_full_bayes(groups, spread):
    data = table_of("proportions", groups, spread=spread).data
    y, n = data["y"].to_numpy(), data["size"].to_numpy()
    pooled = (y.sum() + 0.5) / (n.sum() + 1)
    centre, v, log_prior = hyperparameter_grid(special.logit(pooled))
    a, b = (special.expit(side) / (v * pooled * (1 - pooled)) for side in (centre, -centre))
    log_prior += (special.log_expit(centre) + (1 / pooled - 1) * special.log_expit(-centre)) / 2
    weights = special.softmax(log_prior[:, 0] + stats.betabinom.logpmf(y, n, a, b).sum(axis=1))
    table = counts("proportions", y, n).fit("hb").table
    assert_matches_mixture(table, weights, stats.beta(a + y, b + n - y), within=0.03)


@pytest.mark.parametrize(("groups", "spread"), [(8, 0), (8, 0.8), (30, 0.4)])
def test_rates_are_close_to_full_bayes(groups, spread):
    data = table_of("rates", groups, spread=spread).data
    y, exposure = data["y"].to_numpy(), data["size"].to_numpy()
    pooled = np.log((y.sum() + 0.5) / exposure.sum())
    centre, v, log_prior = hyperparameter_grid(pooled)
    shape, rate = 1 / v, np.exp(-centre) / v
    log_prior += (centre - np.exp(centre - pooled)) / 2
    weights = special.softmax(log_prior[:, 0] + stats.nbinom.logpmf(y, shape, rate / (rate + exposure)).sum(axis=1))
    table = counts("rates", y, exposure).fit("hb").table
    assert_matches_mixture(table, weights, stats.gamma(shape + y, scale=1 / (rate + exposure)), within=0.03)


@pytest.mark.parametrize(("method", "most"), [("hb", 5), ("flat-sd", 4)])
def test_a_group_with_no_data_has_no_finite_sd_beside_few_others(method, most):
    for groups in (most, most + 1):
        blank = estimates([np.nan, *range(0, 3 * groups, 3)]).fit(method).table.iloc[0]
        assert np.isinf(blank["sd"]) == (groups == most)
        assert -np.inf < blank["lower"] < blank["estimate"] < blank["upper"] < np.inf


@pytest.mark.parametrize(("groups", "seed"), [(30, 3), (100, 10), (300, 0), (300, 5)])
def test_groups_that_barely_differ_get_the_limits_and_median_of_a_fine_grid(groups, seed):
    """The posterior of the spread is then at its most skewed. `eb`'s limits average over the same posterior."""
    random = np.random.default_rng(seed)
    se = np.exp(random.normal(0, 0.5, groups))
    x, tau2 = se * random.normal(size=groups), np.geomspace(1e-8, 30, 4000)[:, None]
    precisions = 1 / (se**2 + tau2)
    total = precisions.sum(axis=1, keepdims=True)
    centre, zeta = (precisions * x).sum(axis=1, keepdims=True) / total, precisions * se**2
    log_posterior = (np.log(precisions) - precisions * (x - centre) ** 2).sum(axis=1) / 2 + np.log(tau2 / total**0.5)[
        :, 0
    ]
    weights = special.softmax(log_posterior)
    posterior = stats.norm(x - zeta * (x - centre), np.sqrt(zeta * tau2 + zeta**2 / total))
    hb, eb = (estimates(x, se).fit(method) for method in ("hb", "eb"))
    assert_matches_mixture(hb.table, weights, posterior, within=1e-3)
    assert hb.summary["tau2"] == pytest.approx(np.interp(0.5, weights.cumsum() - weights / 2, tau2[:, 0]), rel=0.01)
    for end in ("lower", "upper"):
        assert_allclose((eb.table[end] - hb.table[end]) / hb.table["sd"], 0, atol=0.01)
