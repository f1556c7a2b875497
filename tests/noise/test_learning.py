"""What is learned of the noise, against what was simulated and against closed forms."""

import numpy as np
import pytest
from scipy import stats

from ebshrink.likelihoods.binomial import Proportions
from ebshrink.likelihoods.normal import Measurements
from ebshrink.likelihoods.poisson import Rates
from ebshrink.noise import learn_noise
from ebshrink.noise.variances import log_kernel, log_normaliser, moderate


def measurements(rows):
    """One row of the array for each group."""
    n = np.full(len(rows), float(rows.shape[1]))
    return Measurements(rows.mean(axis=1), n**-0.5, n, rows.var(axis=1) * n, n - 1, None)


def repeated(family, count, size):
    sums = (values.sum(axis=1) * 1.0 for values in (count, size, np.ones_like(size), count**2 / size, size**2))
    return family(*sums)


def test_sample_variances_have_the_f_density():
    ratio, df = np.array([0.01, 1, 30]), np.array([1, 4, 25])
    shared = stats.chi2.logpdf(ratio * df, df) + np.log(df) + ratio * df / 2
    assert log_normaliser(df, 6) + log_kernel(ratio, df, 6) + shared == pytest.approx(stats.f.logpdf(ratio, df, 6))


def test_an_ordinary_variance_is_moderated_as_by_smyth_and_a_freak_keeps_its_own():
    factor, df, outlying = moderate(np.array([2, 1e4, 1e-2]), np.array([6, 20, 5000]), 30)
    assert factor == pytest.approx([(30 + 6 * 2) / 36, 1e4, 1e-2], rel=0.03)
    assert df == pytest.approx([36, 20, 5000], rel=0.06)
    assert outlying == pytest.approx([0, 1, 1], abs=0.02)


@pytest.mark.parametrize("groups", [500, 5000])
def test_the_prior_of_unequal_variances_is_recovered(groups):
    random = np.random.default_rng(0)
    sd = 3 * np.sqrt(5 / random.chisquare(5, (groups, 1)))
    noise = learn_noise(measurements(random.normal(random.normal(0, 2, (groups, 1)), sd, (groups, 10))))
    assert (noise.prior_df, noise.sigma) == pytest.approx((5, 3), rel=0.15)


def test_equal_variances_are_pooled():
    random = np.random.default_rng(0)
    groups = measurements(random.normal(random.normal(size=(300, 1)), 2, (300, 10)))
    likelihood = learn_noise(groups).likelihood(groups)
    assert np.median(likelihood.raw_se()) == pytest.approx(groups.pooled_sigma() / 10**0.5, rel=0.01)
    assert likelihood.normality == pytest.approx(1, abs=0.01)


def test_noisy_groups_that_lie_far_out_make_no_curve():
    random = np.random.default_rng(0)
    tables = [random.normal(0, random.lognormal(0, 1, (300, 1)), (300, 5)) for _ in range(5)]
    assert [learn_noise(measurements(rows)).skewness for rows in tables] == [0] * 5


CURVES = {
    "gamma": lambda random, means: (random.gamma(3, means / 3), means**2 / 3),
    "gamma, below 0 and skewed left": lambda random, means: (-5 - random.gamma(3, means / 3), means**2 / 3),
    "poisson": lambda random, means: (random.poisson(means), means),
    "binomial": lambda random, means: (random.binomial(10, means / 10), means * (1 - means / 10)),
}


@pytest.mark.parametrize("family", CURVES)
def test_the_variance_function_of_a_family_is_recovered(family):
    random = np.random.default_rng(0)
    rows, variances = CURVES[family](random, np.linspace(1, 9, 400)[:, None] * np.ones(30))
    groups = measurements(rows)
    likelihood = learn_noise(groups).likelihood(groups)
    truth = np.polyval(np.polyfit(np.arange(400), groups.mean, 1), np.arange(400))
    assert np.median(np.abs(30 * likelihood.noise_variance(truth) / variances[:, 0] - 1)) < 0.06


def test_stated_standard_errors_stand_where_they_have_no_degrees_of_freedom():
    random, nothing = np.random.default_rng(0), np.zeros(40)
    se, df = np.sqrt(random.chisquare(2, 40) / 2), np.append(np.inf, np.full(39, 2.0))
    groups = Measurements(random.normal(size=40), se, nothing + np.nan, nothing, nothing, 1.0, df)
    learned = learn_noise(groups).likelihood(groups).raw_se()
    assert learned[0] == pytest.approx(se[0])
    assert learned[1:].std() < se[1:].std() / 3


def test_the_design_effect_of_beta_binomial_rows_is_williamss():
    random = np.random.default_rng(0)
    size = random.integers(20, 400, (300, 12))
    groups = repeated(Proportions, random.binomial(size, random.beta(9.9, 89.1, size.shape)), size)
    expected = 1 + 0.01 * (groups.size_squares / groups.size - 1)
    assert np.median(groups.size / learn_noise(groups).likelihood(groups).size / expected) == pytest.approx(1, abs=0.08)


def test_extra_variation_by_a_percentage_grows_with_the_rate():
    random = np.random.default_rng(0)
    rate, size = np.geomspace(0.3, 30, 300), np.full((300, 12), 20)
    groups = repeated(Rates, random.poisson(size * rate[:, None] * random.gamma(10, 0.1, size.shape)), size)
    ratios = groups.size / learn_noise(groups).likelihood(groups).size / (1 + 20 * rate / 10)
    assert np.median(ratios.reshape(3, -1), axis=1) == pytest.approx(1, abs=0.1)


def test_rows_that_differ_only_by_chance_keep_their_counts():
    random = np.random.default_rng(0)
    size = random.integers(1, 100, (200, 10))
    groups = repeated(Proportions, random.binomial(size, random.beta(5, 20, (200, 1))), size)
    assert np.median(learn_noise(groups).likelihood(groups).size / groups.size) > 0.98
