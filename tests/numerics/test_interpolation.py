import numpy as np
import pytest

from ebshrink.numerics.interpolation import interpolate


def within(error):
    return lambda values: np.full_like(values, error)


def test_cubics_are_read_off_exactly():
    def cubics(at):
        return [at[0] ** 3 - at[0] * at[1] ** 2, at[1] ** 3 * at[2]]

    points = np.random.default_rng(0).uniform(-2, 3, (3, 30_000))
    taken, values = interpolate(cubics, points, within(1e-9))
    assert taken.mean() > 0.97
    assert np.array(values)[:, taken] == pytest.approx(np.array(cubics(points[:, taken])), abs=1e-10)


@pytest.mark.parametrize("rough", [np.abs, np.sign], ids=["kink", "jump"])
def test_points_near_a_rough_place_are_left_out(rough):
    def function(at):
        return [np.sin(at[0]) + rough(at[0] - at[1] / 3)]

    points = np.random.default_rng(1).uniform(-5, 5, (2, 100_000))
    taken, values = interpolate(function, points, within(1e-4))
    assert 0.8 < taken.mean() < 0.99
    assert values[0][taken] == pytest.approx(function(points[:, taken])[0], abs=1e-4)


def test_no_grid_is_built_where_it_would_save_nothing():
    points = np.random.default_rng(2).uniform(0, 1000, (2, 10_000))
    assert not interpolate(pytest.fail, points, within(1))[0].any()
    assert not interpolate(pytest.fail, points * np.inf, within(1))[0].any()
