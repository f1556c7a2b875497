"""Learning the variances, against the restricted likelihood written out densely."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.integrate import quad

from ebshrink.latent.blocks import Dense, Fixed, Indexed, MixedModel, Observations, Parameters
from ebshrink.latent.variances import FOR_ESTIMATES, fit_mixed
from ebshrink.priors.ridge import ridge_variance
from ebshrink.terms.drift import Autoregression
from tests.latent import oracle

pytestmark = pytest.mark.slow

SHAPES = ("nested", "crossed", "time", "slopes", "everything")


def problem(shape, *, estimate_noise):
    random, n = np.random.default_rng(SHAPES.index(shape)), 150
    unit = np.arange(n) // 6
    period = np.concatenate([np.sort(random.choice(9, 6, replace=False)) for _ in range(n // 6)])
    drift = Autoregression(unit, np.where(np.arange(n) % 6, np.diff(period, prepend=0), np.inf))
    parents, units, periods, other = map(Indexed, (unit // 4, unit, period, random.integers(7, size=n)))
    blocks = {
        "nested": (parents, units),
        "crossed": (other, units, periods),
        "time": (periods, units, drift),
        "slopes": (units, Indexed(unit, random.normal(size=n))),
        "everything": (parents, other, periods, units, drift),
    }[shape]
    model = MixedModel((oracle.flat(np.column_stack([np.ones(n), random.normal(size=n)])), *blocks), own=True)
    each = [np.array([2.0, 2.5] if block is drift else [1 + at / 3]) for at, block in enumerate(blocks)]
    parameters, weights = Parameters((np.zeros(0), *each), 0.6), random.uniform(1, 8, n)
    covariance = oracle.shared_covariance(model, parameters) + np.diag(parameters.own + 1 / weights)
    y = 3 + np.linalg.cholesky(covariance) @ random.normal(size=n)
    return model, Observations(2 * y, weights, 40, 180.0) if estimate_noise else Observations(y, weights), parameters


@pytest.mark.parametrize("estimate_noise", [False, True])
@pytest.mark.parametrize("shape", SHAPES)
def test_the_variances_maximise_the_restricted_likelihood(shape, estimate_noise):
    model, data, parameters = problem(shape, estimate_noise=estimate_noise)
    fit, best = fit_mixed(model, data), oracle.best_parameters(model, data, parameters)
    assert fit.converged
    assert_allclose(model.flatten(fit.reported), model.flatten(best), rtol=1e-4, atol=1e-4)


def test_a_variance_that_reml_puts_at_zero_is_kept_off_it_by_the_hyperprior():
    parents = np.arange(40) // 8
    model = MixedModel((oracle.flat(np.ones((40, 1))), Indexed(parents)), own=True)
    data = Observations(np.tile(np.arange(8.0), 5) + 0.01 * parents, np.ones(40))
    assert fit_mixed(model, data).reported.blocks[1] == 0
    assert fit_mixed(model, data, power=FOR_ESTIMATES).reported.blocks[1] > 0.05


def test_a_ceiling_holds_a_variance_down():
    model, data, _ = problem("nested", estimate_noise=False)
    capped = MixedModel((*model.blocks[:2], Indexed(model.blocks[2].codes, ceiling=0.01)), own=True)
    assert fit_mixed(capped, data).reported.blocks[2] == pytest.approx(0.01)


def test_scatter_stands_for_the_rows_within_observations():
    random, group = np.random.default_rng(0), np.arange(120) // 4
    x = np.column_stack([np.ones(120), random.normal(size=120)])
    y = x @ [1, 2] + random.normal(size=30)[group] + random.normal(size=120)
    rows = fit_mixed(MixedModel((oracle.flat(x), Indexed(group))), Observations(y, np.ones(120), df=0)).solution
    both = np.column_stack([x, y])
    means = both.reshape(30, 4, 3).mean(axis=1)
    scatter = (both - means[group]).T @ (both - means[group])
    model = MixedModel((Fixed(means[:, :2], scatter[:2, :2], scatter[:2, 2]),), own=True)
    pooled = fit_mixed(model, Observations(means[:, 2], np.full(30, 4.0), 90, scatter[2, 2])).solution
    assert_allclose(pooled.means.blocks[0], rows.means.blocks[0], rtol=1e-5)
    assert_allclose([pooled.noise, pooled.parameters.own], [rows.noise, *rows.parameters.blocks[1]], rtol=1e-5)


@pytest.mark.parametrize("z", [0, 2, 5])
def test_a_ridge_shrinks_one_coefficient_as_the_half_cauchy_prior_does(z):
    """The coefficient has a standard error of 1, and the prior of its sd has the scale 0.2 √unit = 1."""

    def weight(sd):
        return np.exp(-(z**2) / (2 * (1 + sd**2))) / np.sqrt(1 + sd**2) / (1 + sd**2)

    shrinkage = quad(lambda sd: weight(sd) / (1 + sd**2), 0, np.inf)[0] / quad(weight, 0, np.inf)[0]
    assert 1 / (1 + ridge_variance(np.array([z]), np.ones(1), unit=25)) == pytest.approx(shrinkage, abs=0.01)


@pytest.mark.parametrize(("slope", "kept"), [(0, (0, 0.7)), (1, (0.98, 1))])
def test_dense_columns_are_shrunk_as_far_as_they_are_useless(slope, kept):
    random = np.random.default_rng(0)
    x = random.normal(size=(400, 4))
    y = slope * x.sum(axis=1) + random.normal(size=400)
    model = MixedModel((oracle.flat(np.ones((400, 1))), Dense(x)), own=True)
    fit = fit_mixed(model, Observations(y, np.full(400, 2.0)), power=FOR_ESTIMATES, tolerance=1e-3)
    plain = np.linalg.lstsq(x - x.mean(axis=0), y)[0]
    assert fit.converged
    assert kept[0] < fit.solution.means.blocks[1] @ plain / (plain @ plain) < kept[1]
