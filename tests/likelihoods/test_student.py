"""The t likelihood, against numerical integration."""

from dataclasses import replace

import numpy as np
import pytest
from scipy import integrate, stats

from ebshrink.likelihoods.normal import Normal
from ebshrink.likelihoods.student import Student, t_inflation


def student(x, df, variance=1.0, **curve):
    x = np.array(x, dtype=float)
    variance, zeros = variance + 0 * x, 0 * x
    return replace(Student(x, variance, df + zeros, variance, zeros, zeros, zeros), **curve)


def posterior_by_integration(x, df, spread):
    applied = 1 / (1 / df - 0.01)
    noise, prior = stats.t(applied, x, t_inflation(applied) ** -0.5), stats.norm(0, spread**0.5)
    grid = np.linspace(*prior.ppf([1e-15, 1 - 1e-15]), 20_001)
    joint = noise.pdf(grid) * prior.pdf(grid)
    mass, first, second = (integrate.trapezoid(joint * grid**power, grid) for power in range(3))
    return np.log(mass), first / mass, second / mass - (first / mass) ** 2


@pytest.mark.parametrize("df", [3, 8, 40])
@pytest.mark.parametrize("spread", [0.1, 1.0, 9.0])
@pytest.mark.parametrize("x", [0.3, -2.0, 4.0])
def test_a_component_matches_numerical_integration(x, df, spread):
    log_marginal, mean, variance = posterior_by_integration(x, df, spread)
    data, component = student([x], df), (np.zeros(1), np.array([spread]))
    update = data.update(*component)
    assert data.log_marginal(*component)[0] == pytest.approx(log_marginal, abs=0.05)
    assert update.mean[0] == pytest.approx(mean, abs=0.05 * variance**0.5)
    assert update.variance[0] == pytest.approx(variance, rel=0.1)


def test_the_slopes_are_those_of_the_marginal():
    data, spread, step = student([0.5, 3, -8, 2], np.array([2, 5, 12, 500])), np.array([[0.2], [4]]), 1e-4
    below, at, above = (data.log_marginal(np.array([[shift]]), spread) for shift in (-step, 0, step))
    value, score, curvature = data.expansion(np.zeros((1, 1)), spread)
    assert value == pytest.approx(at, rel=1e-12)
    assert score == pytest.approx((above - below) / (2 * step), rel=1e-5)
    assert curvature == pytest.approx((2 * at - above - below) / step**2, rel=1e-4)


@pytest.mark.parametrize("df", [99.99, 100.01])
def test_the_tails_fade_into_the_normal_without_a_jump(df):
    data, component = student([0.5, 4], df), (np.zeros(1), np.ones(1))
    normal = Normal(data.x, data.variance)
    assert data.log_marginal(*component) == pytest.approx(normal.log_marginal(*component), abs=0.01)
    assert data.update(*component).mean == pytest.approx(normal.update(*component).mean, abs=0.01)


def test_a_group_with_no_data_keeps_the_prior():
    update = student([1, 2], 3).blank().update(np.array([5.0]), np.array([2.0]))
    assert (*update.mean, *update.variance) == pytest.approx((5, 5, 2, 2))


def test_replicates_have_the_gamma_noise_of_a_quadratic_curve():
    """The variance is θ²/4, as for a gamma distribution of shape 4."""
    data = student([2], Student.KNOWN, slope=np.ones(1), bend=np.full(1, 0.25))
    replicates = data.simulate(np.random.default_rng(0), np.full((1, 5000), 6.0))[1][0]
    assert stats.kstest(replicates, stats.gamma(4, scale=1.5).cdf).pvalue > 0.01


def test_the_noise_changes_with_the_units():
    data = student([2, 3], 5, slope=np.ones(2), bend=np.full(2, 0.25))
    assert data.rescaled(1, 10).noise_variance(np.array(0.5)) == pytest.approx(data.noise_variance(np.array(6)) / 100)


def test_many_groups_get_what_a_few_of_them_get_alone():
    random = np.random.default_rng(0)
    data = student(random.normal(0, 3, 5000), random.choice([3, 10, 500], 5000))
    component = np.array([[0.0], [1.0]]), np.array([[0.2], [4.0]])

    def results(part):
        return np.array([part.log_marginal(*component), *part.expansion(*component), *part.update(*component)[:3]])

    np.testing.assert_allclose(results(data)[..., :20], results(data[:20]), rtol=1e-10)
