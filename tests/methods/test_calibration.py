"""Small runs of the simulations in benchmarks/calibration.py, each judged by its own standard error."""

import pytest

from benchmarks import calibration
from benchmarks.calibration import CHANCES, HARD_CASES, METHODS

pytestmark = pytest.mark.slow


@pytest.mark.parametrize(("method", "least"), [("js+", 0.93), ("hb", 0.93), ("hb, flat-sd", 0.91)])
@pytest.mark.parametrize("groups", [6, 20, 200])
@pytest.mark.parametrize("ratio", [0, 0.1, 0.25, 1, 4])
def test_intervals_cover_under_a_normal_prior(method, least, groups, ratio):
    covered = calibration.equal_se_coverage(groups, ratio, 30, METHODS[method])
    assert covered.mean >= least - 2 * covered.se


@pytest.mark.parametrize("method", ["eb", "hb", "auto"])
@pytest.mark.parametrize("model", ["unequal_se", "rows", "binomial", "poisson"])
@pytest.mark.parametrize(("groups", "draws"), [(8, 20), (30, 10), (300, 4)])
def test_intervals_cover_for_each_likelihood(method, model, groups, draws):
    covered = calibration.coverage(getattr(calibration, model), groups, 1, draws, METHODS[method])
    assert covered.mean >= 0.93 - 2 * covered.se


@pytest.mark.parametrize("case", HARD_CASES)
@pytest.mark.parametrize(("groups", "draws"), [(4, 25), (30, 15), (1000, 5)])
def test_the_default_does_no_harm(case, groups, draws):
    model, ratio = HARD_CASES[case]
    error = calibration.error_ratio(model, groups, ratio, draws)
    assert error.mean <= 1.02 + 2 * error.se


@pytest.mark.parametrize("method", ["hb", "auto"])
@pytest.mark.parametrize("model", [calibration.unequal_se, calibration.binomial])
def test_top_chances_are_calibrated_and_rank_intervals_cover(method, model):
    ranks = calibration.ranked(model, 50, 1, 25, METHODS[method])
    covered = calibration.average(ranks.groupby("draw")["covered"].mean())
    assert covered.mean >= 0.95 - 3 * covered.se
    for low, high in CHANCES:
        surprise = calibration.top_surprise(ranks, low, high)
        assert abs(surprise.mean) < 3 * surprise.se
