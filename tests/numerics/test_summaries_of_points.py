import numpy as np
import pytest

from ebshrink.numerics.interpolation import linear_weights
from ebshrink.numerics.ordering import match, median, quantile, weighted_quantile
from ebshrink.numerics.search import gauss_rule, normal_rule


@pytest.mark.parametrize("count", [1, 2, 5, 20, 101])
def test_quantiles_are_numpys(count):
    random, chances = np.random.default_rng(count), [0.02, 0.1, 0.5, 0.75, 1]
    values, frequency = random.normal(size=count).round(1), random.integers(1, 4, count) * 1.0
    assert median(values) == np.median(values)
    assert quantile(values, *chances) == pytest.approx(np.quantile(values, chances))
    expected = np.quantile(values, chances, weights=frequency, method="inverted_cdf")
    assert [weighted_quantile(values, chance, frequency) for chance in chances] == list(expected)


@pytest.mark.parametrize("unit", [1e-6, 1, 1e3])
@pytest.mark.parametrize("count", [1, 3, 5, 30])
@pytest.mark.parametrize("repeats", [1, 3])
def test_a_gauss_rule_keeps_nine_moments(count, unit, repeats):
    random = np.random.default_rng(count)
    points = np.repeat(np.sort(random.random(count)), repeats)
    weights = random.dirichlet(np.ones(len(points)))
    nodes, shares = gauss_rule(unit * points, weights, 5)
    assert len(nodes) == min(count, 5)
    assert shares @ np.vander(nodes / unit, 10) == pytest.approx(weights @ np.vander(points, 10), rel=1e-8)


def test_linear_weights_interpolate():
    points, at = np.array([0, 1, 1.5, 7]), np.linspace(-1, 8, 37)
    assert linear_weights(at, points) @ np.sin(points) == pytest.approx(np.interp(at, points, np.sin(points)))


def test_the_normal_rule_has_the_normal_moments():
    nodes, weights = normal_rule(4)
    assert [weights @ nodes**power for power in range(8)] == pytest.approx([1, 0, 1, 0, 3, 0, 15, 0])


@pytest.mark.parametrize("first", [[3, -2, 0], [0.5, 1, 2], [1e17, 1e17 + 16, 0], [np.inf, -np.inf, 1]])
def test_matched_rows_are_numpys_whether_or_not_the_keys_are_whole(first):
    random = np.random.default_rng(0)
    keys = [random.choice(first, 200).astype(float), random.integers(-3, 3, 200) * 1.0, random.normal(size=200).round()]
    _, firsts, places = np.unique(np.column_stack(keys), axis=0, return_index=True, return_inverse=True)
    for found, expected in zip(match(keys), (firsts, places.ravel()), strict=True):
        np.testing.assert_array_equal(found, expected)
