"""The iterative solver against the exact one."""

from functools import partial
from itertools import product

import numpy as np
import pytest
from scipy import sparse
from scipy.sparse.linalg import spsolve

from ebshrink import InputError
from ebshrink.effects import iterative
from ebshrink.effects.design import Design, Observations, Variances
from ebshrink.effects.direct import DirectSolver
from ebshrink.effects.iterative import IterativeSolver, solver_for
from ebshrink.effects.iterative_variances import Propagation
from ebshrink.effects.solution import Solution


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
    design = Design(np.column_stack([np.ones(size), random.normal(size=size)]), terms)
    weights = random.uniform(0.5, 2, size) * (np.arange(size) > 2)
    data = Observations(random.normal(3, 1, size), weights, scatter=np.eye(3) + 0.5)
    variances = Variances(np.linspace(0.2, 0.5, len(terms)))
    exact = Solution(design, data, variances)
    found = Solution(design, data, variances, partial(IterativeSolver, propagation=Propagation(design)))

    np.testing.assert_allclose(found.effects.coefficients, exact.effects.coefficients, atol=1e-7)
    np.testing.assert_allclose(found.effects.fitted, exact.effects.fitted, atol=1e-7)
    np.testing.assert_allclose(np.hstack(found.effects.levels), np.hstack(exact.effects.levels), atol=1e-7)
    ours, theirs = found.effect_variances, exact.effect_variances
    np.testing.assert_allclose(ours.covariance, theirs.covariance, atol=1e-8)
    for approximate, true in zip([*ours.levels, ours.fitted], [*theirs.levels, theirs.fitted], strict=True):
        assert np.mean(approximate / true) == pytest.approx(1, abs=tolerance)


def test_a_drift_is_solved_with_the_crossed_terms():
    random = np.random.default_rng(1)
    unit, period = np.array(list(product(range(40), range(30)))).T
    design = Design(np.ones((1200, 1)), (unit, period), gaps=np.where(period == 0, np.inf, 1.0))
    data = Observations(random.normal(size=1200), np.ones(1200))
    variances = Variances(np.array([0.5, 0.3]), drift=0.4, lifetime=3.0)
    exact = Solution(design, data, variances)
    found = Solution(design, data, variances, partial(IterativeSolver, propagation=Propagation(design)))
    np.testing.assert_allclose(found.effects.drift, exact.effects.drift, atol=1e-7)
    np.testing.assert_allclose(found.effect_variances.fitted, exact.effect_variances.fitted, rtol=0.05)


def test_only_large_crossed_terms_are_solved_iteratively():
    rows = np.arange(100_000)
    assert solver_for(Design(np.ones((len(rows), 1)), (rows // 5, rows // 50, rows % 30))) is DirectSolver
    assert solver_for(Design(np.ones((len(rows), 1)), (rows // 5, rows % 3001))) is not DirectSolver


def raters_in_a_chain(links):
    """Each group shares a rater with the next, so news takes a step of conjugate gradients for every link."""
    group = np.arange(2 * links) // 2
    design = Design(np.empty((2 * links, 0)), (group + np.arange(2 * links) % 2, group))
    data = Observations(np.random.default_rng(0).normal(size=2 * links), np.ones(2 * links))
    solver = partial(IterativeSolver, propagation=Propagation(design))
    return Solution(design, data, Variances(np.array([1e7, 1e7])), solver)


def test_conjugate_gradients_go_on_for_as_long_as_they_need():
    solution = raters_in_a_chain(2500)
    z = sparse.hstack([sparse.eye_array(codes.max() + 1, format="csr")[codes] for codes in solution.design.terms])
    exact = spsolve((z.T @ z + sparse.eye_array(z.shape[1]) / 1e7).tocsc(), z.T @ solution.data.y)
    np.testing.assert_allclose(solution.effects.fitted, z @ exact, atol=1e-5)


def test_conjugate_gradients_that_do_not_converge_give_no_answer(monkeypatch):
    monkeypatch.setattr(iterative, "_STEPS_PER_LEVEL", 0)
    with pytest.raises(InputError, match="crossed effects did not converge"):
        _ = raters_in_a_chain(20).effects
