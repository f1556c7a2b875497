"""The iterative solver against the exact one."""

from itertools import product

import numpy as np
import pytest
from scipy import sparse
from scipy.sparse.linalg import spsolve

from ebshrink import InputError
from ebshrink.latent import iterative
from ebshrink.latent.blocks import Dense, Fixed, Indexed, MixedModel, Observations, Parameters
from ebshrink.latent.direct import DirectSolver
from ebshrink.latent.iterative import iterative_solver, solver_for
from ebshrink.latent.prediction import NewRows, keep_effects, predict_rows
from ebshrink.latent.solution import Solution
from ebshrink.terms.drift import Autoregression
from tests.latent.oracle import flat


def both_solutions(blocks, data, *parameters):
    model, parameters = MixedModel(blocks), Parameters(tuple(np.array(each, ndmin=1) for each in parameters))
    return Solution(model, data, parameters), Solution(model, data, parameters, iterative_solver(model))


def codes(*keys):
    return np.unique(np.column_stack(keys), axis=0, return_inverse=True)[1].ravel()


def ratings(random):
    return codes(random.integers(0, 150, 1500)), codes(random.integers(0, 250, 1500))


def classes_and_raters(random):
    pupils_class = random.integers(0, 300, 1500)
    return codes(pupils_class // 5), codes(pupils_class), codes(random.integers(0, 150, 1500))


def machines_and_days(random):
    plant, machine, day = np.array(list(product(range(50), range(3), range(6)))).T
    return plant, codes(plant, machine), codes(plant, day)


def margins_and_pairs(random):
    a, b, c = np.array(list(product(range(12), range(10), range(10)))).T[:, random.random(1200) < 0.7]
    return a, b, c, codes(a, b), codes(a, c), codes(b, c)


@pytest.mark.parametrize(
    ("layout", "tolerance"),
    [(ratings, 0.01), (classes_and_raters, 0.04), (machines_and_days, 0.1), (margins_and_pairs, 0.2)],
)
def test_means_are_exact_and_variances_close(layout, tolerance):
    random = np.random.default_rng(0)
    terms = layout(random)
    size = len(terms[0])
    fixed = Fixed(np.column_stack([np.ones(size), random.normal(size=size)]), np.eye(2) + 0.5, np.full(2, 0.5))
    blocks = fixed, Dense(random.normal(size=(size, 2))), *map(Indexed, terms)
    data = Observations(random.normal(3, 1, size), random.uniform(0.5, 2, size) * (np.arange(size) > 2))
    exact, found = both_solutions(blocks, data, [], 0.1, *np.linspace(0.2, 0.5, len(terms)))

    np.testing.assert_allclose(found.means.fitted, exact.means.fitted, atol=1e-7)
    assert np.mean(found.variances.fitted / exact.variances.fitted) == pytest.approx(1, abs=tolerance)
    for at in range(len(blocks)):
        np.testing.assert_allclose(found.means.blocks[at], exact.means.blocks[at], atol=1e-7)
        ratios = found.variances.blocks[at].diagonal / exact.variances.blocks[at].diagonal
        assert ratios.mean() == pytest.approx(1, abs=tolerance if at > 1 else 1e-7)
    np.testing.assert_allclose(found.variances.covariances[0], exact.variances.covariances[0], atol=1e-8)


def test_new_pairs_of_groups_and_raters_get_about_their_exact_variance():
    random = np.random.default_rng(0)
    terms, data = ratings(random), Observations(random.normal(size=1500), np.ones(1500))
    blocks = flat(np.ones((1500, 1))), *map(Indexed, terms)
    new = [NewRows(Dense(np.ones((200, 1)))), *(NewRows(Indexed(random.choice(each, 200))) for each in terms)]
    exact, found = (
        predict_rows(zip(new, keep_effects(solution, [np.arange(x.size) for x in blocks]), strict=True), 200)
        for solution in both_solutions(blocks, data, [], 0.3, 0.5)
    )
    np.testing.assert_allclose(found.mean, exact.mean, atol=1e-7)
    assert np.mean(np.abs(found.variance / exact.variance - 1)) < 0.03


def test_a_drift_and_slopes_are_solved_with_the_crossed_blocks():
    random = np.random.default_rng(1)
    unit, period = np.array(list(product(range(40), range(30)))).T
    drift, loading = Autoregression(unit, np.where(period == 0, np.inf, 1.0)), random.normal(size=1200)
    slopes = Indexed(unit, loading), Indexed(period, loading)
    blocks = flat(np.ones((1200, 1))), drift, Indexed(unit), Indexed(period), *slopes
    data = Observations(random.normal(size=1200), np.ones(1200))
    exact, found = both_solutions(blocks, data, [], [0.4, 3.0], 0.5, 0.3, 0.2, 0.2)
    np.testing.assert_allclose(found.means.blocks[1], exact.means.blocks[1], atol=1e-7)
    assert np.mean(np.abs(found.variances.fitted / exact.variances.fitted - 1)) < 0.05


def test_only_large_crossed_blocks_are_solved_iteratively():
    rows = np.arange(100_000)
    few, many = (MixedModel((Indexed(rows // 5), Indexed(rows // 50), Indexed(rows % size))) for size in (30, 3001))
    assert solver_for(few, len(rows)) is DirectSolver
    assert solver_for(many, len(rows)) is not DirectSolver


def raters_in_a_chain(links):
    """Each group shares a rater with the next, so news takes a step of conjugate gradients for every link."""
    group = np.arange(2 * links) // 2
    data = Observations(np.random.default_rng(0).normal(size=2 * links), np.ones(2 * links))
    return both_solutions((Indexed(group + np.arange(2 * links) % 2), Indexed(group)), data, 1e7, 1e7)[1]


def test_conjugate_gradients_go_on_for_as_long_as_they_need():
    solution = raters_in_a_chain(2500)
    z = sparse.hstack([sparse.eye_array(block.size, format="csr")[block.codes] for block in solution.model.blocks])
    exact = spsolve((z.T @ z + sparse.eye_array(z.shape[1]) / 1e7).tocsc(), z.T @ solution.data.y)
    np.testing.assert_allclose(solution.means.fitted, z @ exact, atol=1e-5)


def test_conjugate_gradients_that_do_not_converge_give_no_answer(monkeypatch):
    monkeypatch.setattr(iterative, "_STEPS_PER_LEVEL", 0)
    with pytest.raises(InputError, match="crossed effects did not converge"):
        _ = raters_in_a_chain(20).means
