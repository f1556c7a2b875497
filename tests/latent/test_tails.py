"""Far effects: the algebra against dense matrices, and the shrinkage against the mixture that it stands for."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import stats

from ebshrink.latent import tails
from ebshrink.latent.blocks import Indexed, MixedModel, Observations, Parameters
from ebshrink.latent.solution import Solution
from ebshrink.terms.drift import Autoregression
from tests.latent import oracle

UNIT = np.arange(60) // 6
GAPS = np.where(np.arange(60) % 6, 1.0 + np.arange(60) % 2, np.inf)
DRIFT = Autoregression(UNIT, GAPS, np.isin(np.arange(60), [3, 13, 16, 59]) * 5.0, scales=0.5 + UNIT % 3)


def test_a_jump_adds_its_variance_to_every_later_period():
    covariance = np.linalg.inv(oracle.precision_matrix(DRIFT, np.array([0.7, 2.0])))
    so_far = DRIFT.jumps.reshape(-1, 6).cumsum(axis=1).ravel()
    assert_allclose(np.diagonal(covariance), 0.7 * DRIFT.scales + so_far)
    with_previous = np.where(np.isinf(GAPS), 0, 0.7 * DRIFT.scales * np.exp(-GAPS / 2) + np.roll(so_far, 1))
    assert_allclose(np.diagonal(covariance, -1), with_previous[1:], atol=1e-12)


def test_the_scores_are_the_slopes_of_the_restricted_likelihood():
    random = np.random.default_rng(0)
    levels = Indexed(UNIT, extra=np.eye(10)[2] * 4)
    model = MixedModel((oracle.flat(np.ones((60, 1))), levels, DRIFT), own=True)
    data = Observations(random.normal(0, 2, 60), random.uniform(1, 4, 60))
    parameters = Parameters((np.zeros(0), np.array([0.5]), np.array([0.7, 2.0])), 0.3)

    def likelihood(step):
        moved = model.unflatten(model.flatten(parameters) * np.exp(step), parameters)
        return oracle.restricted_likelihood(model, data, moved)

    slopes = [(likelihood(step) - likelihood(-step)) / 2e-5 for step in 1e-5 * np.eye(4)]
    assert_allclose(Solution(model, data, parameters).score_and_information()[0], slopes, atol=1e-6)


@pytest.mark.parametrize("at", [0, 1])
def test_the_drifts_variates_are_the_slopes_of_its_covariance(at):
    parameters, mean = np.array([0.7, 2.0]), np.random.default_rng(0).normal(size=60)
    above, below = (
        np.linalg.inv(oracle.precision_matrix(DRIFT, parameters * np.exp(step * np.eye(2)[at])))
        for step in (1e-6, -1e-6)
    )
    wanted = (above - below) / 2e-6 @ oracle.precision_matrix(DRIFT, parameters) @ mean
    assert_allclose(DRIFT.variates(parameters, mean)[at], wanted, atol=1e-6)


def test_the_shrinkage_is_tweedies_for_the_mixture(monkeypatch):
    monkeypatch.setattr(tails, "_SLIGHT_CHANCE", 0)
    z = np.linspace(0.5, 9, 18)

    def log_density(z):
        return np.log(0.97 * stats.norm.pdf(z) + 0.03 * stats.cauchy.pdf(z, scale=2))

    wanted = (log_density(z - 1e-6) - log_density(z + 1e-6)) / 2e-6 / z
    assert_allclose(tails.kept_shrinkage(z**2, tails.evidence_of_far(z**2), 0.03), wanted, rtol=1e-5)


def test_only_a_far_level_is_widened():
    random = np.random.default_rng(0)
    block, y = Indexed(np.arange(200)), np.append(15, random.normal(0, 2**0.5, 199))
    for _ in range(20):
        solution = Solution(MixedModel((block,)), Observations(y, np.ones(200)), Parameters((np.ones(1),)))
        block, _ = block.widened(np.ones(1), solution.means.blocks[0], solution.variances.blocks[0], 1.0)
    assert solution.means.fitted[0] > 14.5
    assert np.mean((solution.means.fitted - y / 2)[1:] ** 2) < 0.005


def test_scales_are_moderated_as_by_their_true_prior_and_not_at_all_when_they_are_equal():
    random, df = np.random.default_rng(0), np.full(4000, 6.0)
    squares = random.chisquare(df)
    assert (tails.moderated_scales(1.0, squares - df, df) == 1).all()
    squares *= 4 / random.chisquare(4, len(df))
    plausible = squares > 0.1 * df  # a lower score is read as this one
    found = tails.moderated_scales(1.0, squares - df, df)
    assert_allclose(found[plausible], ((4 + squares) / (4 + df))[plausible], rtol=0.15)
