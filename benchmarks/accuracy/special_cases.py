"""Ordinary tables that the leagues lack, each of which needs one part of the default. The ablation scores them."""

from collections.abc import Callable
from functools import partial

import numpy as np
import pandas as pd
from numpy.random import Generator
from scipy.special import expit

from benchmarks.accuracy.problem import ESTIMATE, PROPORTION, RATE, VALUE
from benchmarks.accuracy.scenarios import Scenario, Table, one_row_each, prices, rows, sizes


def _estimates(random: Generator, truth: np.ndarray, se: np.ndarray | float, n: np.ndarray | float = 100) -> Table:
    return Table(one_row_each(value=random.normal(truth, se), se=se, n=n), ESTIMATE | {"n": "n"}, truth)


def far_outlier(random: Generator) -> Table:
    """It would drag the regression on a covariate."""
    dose = random.normal(size=30)
    table = _estimates(random, np.append(random.normal(dose[:-1], 0.5), 100), 1.0)
    return Table(table.data.assign(dose=dose), table.options | {"covariate": "dose"}, table.truth)


def normal_values(random: Generator) -> Table:
    return _estimates(random, random.normal(0, 1, 30), 1.0)


def two_clusters(random: Generator) -> Table:
    return _estimates(random, 5.0 * (random.random(200) < 0.4), 1.0)


def ten_studies(random: Generator) -> Table:
    """Their sizes differ widely, and say nothing of their values."""
    n = sizes(random, 10, 100, 1.2, 10)
    return _estimates(random, random.normal(0, 0.1, 10), n**-0.5, n)


def many_covariates(random: Generator) -> Table:
    doses, se = random.normal(size=(5, 25)), random.lognormal(0, 0.5, 25)
    data, options, truth = _estimates(random, random.normal(doses[0], 0.7), se)
    columns = dict(zip("abcde", doses, strict=True))
    return Table(data.assign(**columns), options | {"covariate": list(columns)}, truth)


def effects_grow_with_noise(random: Generator) -> Table:
    se = random.lognormal(0, 0.8, 300)
    return _estimates(random, random.normal(0, 1.5 * se), se)


def errors_from_estimates(random: Generator) -> Table:
    truth, n = random.beta(4, 60, 500), random.integers(30, 150, 500)
    rate = random.binomial(n, truth) / n
    return Table(one_row_each(value=rate, se=np.sqrt(np.maximum(rate, 0.5 / n) * (1 - rate) / n)), ESTIMATE, truth)


def published_studies(random: Generator) -> Table:
    """Those that were significant, and a tenth of the others."""
    truth, se = random.normal(0.2, 0.1, 200), random.lognormal(-1.6, 0.6, 200)
    effect = random.normal(truth, se)
    kept = (effect > 1.96 * se) | (random.random(200) < 0.1)
    return Table(one_row_each(value=effect[kept], se=se[kept]), ESTIMATE, truth[kept])


def mostly_single_rows(random: Generator, noise: Callable[[Generator, np.ndarray], np.ndarray]) -> Table:
    truth = random.normal(0, 0.3, 1000)
    return Table(rows(random.zipf(2, 1000).clip(1, 100), lambda g: truth[g] + noise(random, g)), VALUE, truth)


def _skewed(random: Generator, group: np.ndarray) -> np.ndarray:
    return random.lognormal(-0.5, 1, len(group)) - 1


def _heavy_tailed(random: Generator, group: np.ndarray) -> np.ndarray:
    return random.standard_t(3, len(group))


def _unequal(random: Generator, group: np.ndarray) -> np.ndarray:
    return random.normal(0, random.lognormal(0, 0.7, group.max() + 1)[group])


def few_rows(random: Generator, noise: Callable[[Generator, np.ndarray], np.ndarray], farthest: float = 0) -> Table:
    """The first group's true value is `farthest`."""
    truth = np.append(farthest, random.normal(0, 0.3, 149))
    return Table(rows(sizes(random, 150, 5, 0.6, 2), lambda g: truth[g] + noise(random, g)), VALUE, truth)


def coarse_scale(random: Generator) -> Table:
    """Whole numbers, so that a group's rows often tie."""
    truth = random.normal(3, 0.3, 120)

    def rounded(g: np.ndarray) -> np.ndarray:
        return np.floor(random.normal(truth[g], 0.3) + random.random(len(g)))

    return Table(rows(random.integers(2, 7, 120), rounded), VALUE, truth)


def star_ratings(random: Generator) -> Table:
    """Most items are near the top of the scale, and one is bad."""
    share = np.append(0.3, random.beta(18, 2, 199))
    return Table(rows(sizes(random, 200, 8, 0.9), lambda g: 1 + random.binomial(4, share[g])), VALUE, 1 + 4 * share)


def cheap_and_dear(random: Generator) -> Table:
    """The cheaper half are scored."""
    truth = np.geomspace(2, 2000, 30)
    data = rows(np.full(30, 10), lambda g: random.gamma(3, truth[g] / 3))
    return Table(data, VALUE, np.where(truth < 60, truth, np.nan))


def typo_in_prices(random: Generator) -> Table:
    """Only the other groups are scored."""
    data, options, truth = prices(random)
    data.loc[0, "value"], truth[0] = 99_999, np.nan
    return Table(data, options, truth)


def typo_in_a_pair(random: Generator) -> Table:
    """Every group has two rows."""
    truth = random.normal(50, 5, 30)
    data = rows(np.full(30, 2), lambda g: random.normal(truth[g], 6))
    data.loc[0, "value"] = 9999
    return Table(data, VALUE, truth)


def typo_in_costs(random: Generator, typo: float = 1e5) -> Table:
    """The groups are identical."""
    data = rows(sizes(random, 60, 20, 0.8, 2), lambda g: 100 * random.lognormal(-0.32, 0.8, len(g)))
    data.loc[0, "value"] = typo
    return Table(data, VALUE, np.full(60, 100.0))


def rare_claims(random: Generator) -> Table:
    """One row in 20 has a claim, whose logarithm has an sd of 1.5."""
    truth = 100 * random.lognormal(0, 0.3, 100)

    def claimed(g: np.ndarray) -> np.ndarray:
        return 20 * truth[g] * (random.random(len(g)) < 0.05) * random.lognormal(-1.125, 1.5, len(g))

    return Table(rows(sizes(random, 100, 20, 1, 2), claimed), VALUE, truth)


def clusters_of_all_sizes(random: Generator) -> Table:
    n = sizes(random, 500, 20, 1)
    return _estimates(random, 1.5 * (random.random(500) < 0.1), n**-0.5, n)


def ten_real_among_rare(random: Generator) -> Table:
    trials, truth = random.integers(5, 400, 3000), np.append(np.full(10, 0.1), random.beta(2, 2000, 2990))
    return Table(one_row_each(successes=random.binomial(trials, truth), trials=trials), PROPORTION, truth)


def nearly_empty_groups(random: Generator) -> Table:
    truth, exposure = 0.01 * random.lognormal(0, 0.5, 300), np.append([0.001, 0.05], random.lognormal(5, 2, 298))
    return Table(one_row_each(events=random.poisson(truth * exposure), exposure=exposure), RATE, truth)


def small_skewed_groups_differ(random: Generator) -> Table:
    n = sizes(random, 120, 9, 0.8, 2)
    sd = 0.22 * (n / 9) ** -0.6
    truth = 10 * random.lognormal(-(sd**2) / 2, sd)
    return Table(rows(n, lambda g: random.gamma(2, truth[g] / 2)), VALUE, truth)


def clustered_events(random: Generator) -> Table:
    """Events come in bursts, and groups' exposures differ widely."""
    truth, group = random.gamma(20, 1 / 20, 100), np.repeat(np.arange(100), random.integers(3, 12, 100))
    exposure = sizes(random, 100, 30, 1.5)[group]
    events = random.poisson(4 * random.poisson(exposure * truth[group] / 4))
    return Table(pd.DataFrame({"group": group, "events": events, "exposure": exposure}), RATE, truth)


def percentage_events(random: Generator) -> Table:
    """Rates differ widely, and each varies by 40% from row to row."""
    truth, group = random.lognormal(0, 1, 100), np.repeat(np.arange(100), random.integers(3, 12, 100))
    exposure = sizes(random, 100, 30, 1)[group]
    events = random.poisson(exposure * truth[group] * random.gamma(6, 1 / 6, len(group)))
    return Table(pd.DataFrame({"group": group, "events": events, "exposure": exposure}), RATE, truth)


def beta_binomial_days(random: Generator, totals: int = 0) -> Table:
    """Rates and sizes differ widely. So many of the groups give only the total of their 20 days."""
    truth, group = expit(random.normal(-3, 1.2, 100)), np.repeat(np.arange(100), 20)
    trials = sizes(random, 100, 100, 1.3)[group]
    successes = random.binomial(trials, random.beta(60 * truth[group], 60 * (1 - truth[group])))
    days = pd.DataFrame({"group": group, "successes": successes, "trials": trials})
    summed = days[group < totals].groupby("group", as_index=False).sum()
    return Table(pd.concat([summed, days[group >= totals]]), PROPORTION, truth)


def namesakes(random: Generator) -> Table:
    """Each row is a total, but a few labels occur twice. Those are not scored."""
    truth = random.beta(9, 30, 208)
    data = pd.DataFrame({"group": np.arange(208) % 200, "successes": random.binomial(2000, truth), "trials": 2000})
    return Table(data, PROPORTION, np.where(np.arange(200) < 8, np.nan, truth[:200]))


def shifted_skewed_rows(random: Generator) -> Table:
    truth = random.lognormal(0, 0.5, 200)
    return Table(rows(random.integers(5, 30, 200), lambda g: truth[g] + _skewed(random, g)), VALUE, truth)


def bursty_days(random: Generator) -> Table:
    truth, group = 2 * random.lognormal(0, 0.4, 200), np.repeat(np.arange(200), random.integers(5, 30, 200))
    events = random.poisson(truth[group] * random.lognormal(-0.5, 1, len(group)))
    return Table(pd.DataFrame({"group": group, "events": events, "exposure": 1}), RATE, truth)


def _in_arms(data: pd.DataFrame, treated: np.ndarray, truth: np.ndarray, **options: str) -> Table:
    arms = {"arm": "arm", "control": "control"}
    return Table(data.assign(arm=np.where(treated, "treated", "control")), VALUE | arms | options, truth)


def revenue_tests(random: Generator, effect: str = "difference") -> Table:
    """A user spends 1 on average, and one in 20 buys. A fifth of the tests have an effect."""
    lift, group = np.expm1(random.normal(0, 0.3, 100)) * (random.random(100) < 0.2), np.repeat(np.arange(100), 1000)
    treated = random.random(len(group)) < 0.3
    buys = random.random(len(group)) < 0.05 * (1 + lift[group] * treated)
    data = pd.DataFrame({"group": group, "value": 20 * buys * random.lognormal(-0.845, 1.3, len(group))})
    return _in_arms(data, treated, lift, effect=effect)


def returning_users(random: Generator) -> Table:
    """Each test has 100 users, who have five rows each."""
    truth, user = random.normal(0, 0.15, 50), np.repeat(np.arange(5000), 5)
    group, treated = user // 100, user % 2
    value = random.normal(random.normal(size=5000)[user] + truth[group] * treated)
    return _in_arms(pd.DataFrame({"group": group, "user_id": user, "value": value}), treated, truth)


def sellers_with_orders(random: Generator) -> Table:
    truth, trials = 0.02 * random.lognormal(0, 0.3, 600), sizes(random, 600, 50, 1)
    listed = (successes := random.binomial(trials, truth)) > 0
    return Table(one_row_each(successes=successes[listed], trials=trials[listed]), PROPORTION, truth[listed])


def own_votes(random: Generator) -> Table:
    """Every post starts with its author's vote."""
    rate, views = 0.03 * random.lognormal(0, 0.3, 600), sizes(random, 600, 30, 1)
    return Table(one_row_each(events=1 + random.poisson(rate * views), exposure=views), RATE, rate + 1 / views)


def planned_visits(random: Generator) -> Table:
    """Each patient has three to five in about a year, whatever its exact length."""
    months = random.uniform(11, 13, 300)
    return Table(one_row_each(events=3 + random.binomial(2, 0.5, 300), exposure=months), RATE, 4 / months)


SPECIAL_CASES: dict[str, Scenario] = {
    "far_outlier": far_outlier,
    "normal_values": normal_values,
    "two_clusters": two_clusters,
    "ten_studies": ten_studies,
    "many_covariates": many_covariates,
    "effects_grow_with_noise": effects_grow_with_noise,
    "errors_from_estimates": errors_from_estimates,
    "published_studies": published_studies,
    "single_skewed_rows": partial(mostly_single_rows, noise=_skewed),
    "single_heavy_tailed_rows": partial(mostly_single_rows, noise=_heavy_tailed),
    "single_unequal_rows": partial(mostly_single_rows, noise=_unequal),
    "few_skewed_rows": partial(few_rows, noise=_skewed),
    "few_unequal_rows": partial(few_rows, noise=_unequal),
    "outlier_among_skewed_rows": partial(few_rows, noise=_skewed, farthest=30),
    "coarse_scale": coarse_scale,
    "star_ratings": star_ratings,
    "cheap_and_dear": cheap_and_dear,
    "typo_in_prices": typo_in_prices,
    "typo_in_a_pair": typo_in_a_pair,
    "typo_in_costs": typo_in_costs,
    "rare_claims": rare_claims,
    "clusters_of_all_sizes": clusters_of_all_sizes,
    "ten_real_among_rare": ten_real_among_rare,
    "small_skewed_groups_differ": small_skewed_groups_differ,
    "clustered_events": clustered_events,
    "percentage_events": percentage_events,
    "beta_binomial_days": beta_binomial_days,
    "totals_among_days": partial(beta_binomial_days, totals=30),
    "namesakes": namesakes,
    "shifted_skewed_rows": shifted_skewed_rows,
    "bursty_days": bursty_days,
    "revenue_tests": revenue_tests,
    "relative_revenue_tests": partial(revenue_tests, effect="relative"),
    "returning_users": returning_users,
    "sellers_with_orders": sellers_with_orders,
    "own_votes": own_votes,
    "planned_visits": planned_visits,
}
