"""Seeded data with known true values, shared by ebshrink and its peers."""

from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy.special import expit


class Problem(NamedTuple):
    """A table, its groups' true values in the order of their labels, and the options that read it."""

    data: pd.DataFrame
    truth: np.ndarray
    roles: dict


def _measured(labels, truth, random, se_range=(0.5, 1.5), **roles):
    se = random.uniform(*se_range, len(truth))
    data = pd.DataFrame(labels | {"value": random.normal(truth, se), "se": se})
    return Problem(data, truth, {"value": "value", "se": "se", **roles})


def estimates(count):
    """Mostly null effects with heavy tails, and unequal standard errors."""
    random = np.random.default_rng(1)
    return _measured({}, np.where(random.random(count) < 0.7, 0, 1.5 * random.standard_t(4, count)), random, (0.5, 2))


def rows(count, groups=10_000):
    random = np.random.default_rng(2)
    truth = random.normal(10, 0.3, groups)
    group = random.integers(groups, size=count)
    data = pd.DataFrame({"group": group, "value": random.normal(truth[group], 3)})
    return Problem(data, truth, {"group": "group", "value": "value"})


def proportions(count, trials=lambda random, count: np.ceil(random.lognormal(4, 1, count)).astype(int)):
    random = np.random.default_rng(3)
    truth, sizes = random.beta(8, 24, count), trials(random, count)
    data = pd.DataFrame({"successes": random.binomial(sizes, truth), "trials": sizes})
    return Problem(data, truth, {"successes": "successes", "trials": "trials"})


def strata(count):
    """Proportions of 10 to 500 trials, 20 to a stratum."""
    return _in_strata(proportions(count, lambda random, count: random.integers(10, 500, count)))


def strata_with_repeats(count):
    """With fewer trials most groups repeat another's counts, which speeds a plain fit but not that of a stratum."""
    return _in_strata(proportions(count))


def _in_strata(problem):
    return problem._replace(data=problem.data.assign(stratum=problem.data.index // 20))


def kinds(count):
    """Estimates of 290 kinds."""
    random = np.random.default_rng(4)
    kind = random.integers(290, size=count)
    truth = random.normal(size=290)[kind] + random.normal(0, 0.7, count)
    return _measured({"id": np.arange(count), "kind": kind}, truth, random, group="id")


def classes(count):
    """Pupils in 50,000 classes, 2,000 schools and 100 districts."""
    random = np.random.default_rng(5)
    labels = pd.DataFrame(
        {name: np.arange(50_000) // size for name, size in [("district", 500), ("school", 25), ("class", 1)]}
    )
    truth = sum(random.normal(0, sd, 50_000)[labels[name]] for name, sd in zip(labels, (0.3, 0.3, 0.4), strict=True))
    data = labels.take(random.integers(50_000, size=count))
    data = data.assign(score=random.normal(truth[data["class"]]))
    return Problem(data, truth, {"group": "class", "within": ["district", "school"], "value": "score"})


def panel(groups):
    """Ten periods of each group, with a lasting level and a drift that fades."""
    random = np.random.default_rng(6)
    drift = random.normal(size=(groups, 10))
    for period in range(1, 10):
        drift[:, period] = 0.7 * drift[:, period - 1] + 0.51**0.5 * drift[:, period]
    truth = drift + random.normal(0, 0.7, (groups, 1)) + random.normal(0, 0.3, 10) + random.normal(0, 0.3, drift.shape)
    unit, period = np.divmod(np.arange(truth.size), 10)
    return _measured({"unit": unit, "period": period}, truth.ravel(), random, group="unit", time="period")


def segments(count):
    """Three crossed columns, of which the last two have 50 and 20 levels."""
    random, first = np.random.default_rng(7), count // 1000
    shapes = [(first, 1, 1), (50, 1), (20,), (first, 50, 1), (50, 20), (first, 50, 20)]
    truth = sum(random.normal(0, 0.5, shape) for shape in shapes)
    labels = dict(zip("abc", np.indices(truth.shape).reshape(3, -1), strict=True))
    return _measured(labels, truth.ravel(), random, group=list(labels))


def ratings(count):
    """Ratings of 20,000 items by 50,000 raters."""
    random = np.random.default_rng(8)
    item, rater = random.integers(20_000, size=count), random.integers(50_000, size=count)
    truth, leniency = random.normal(3, 0.5, 20_000), random.normal(0, 0.4, 50_000)[rater]
    data = pd.DataFrame({"item": item, "rater": rater, "stars": random.normal(truth[item] + leniency)})
    return Problem(data, truth + leniency.mean(), {"group": "item", "value": "stars", "adjust_factor": ["rater"]})


def outcomes(count):
    """Outcomes of 0 or 1 in 2,000 groups, with 10 adjusters."""
    random = np.random.default_rng(9)
    group, numbers = random.integers(2_000, size=count), pd.DataFrame(random.normal(size=(count, 10))).add_prefix("x")
    effects, scores = random.normal(-1.5, 0.4, 2_000), numbers.to_numpy() @ np.linspace(-0.4, 0.4, 10)
    data = numbers.assign(group=group, outcome=(random.random(count) < expit(effects[group] + scores)).astype(int))
    return Problem(
        data, at_the_whole_mix(effects, scores), {"group": "group", "value": "outcome", "adjust": [*numbers]}
    )


def at_the_whole_mix(effects, scores):
    """Each group's rate, had it had every row."""
    return expit(effects[:, None] + np.quantile(scores, np.arange(0.0025, 1, 0.005))).mean(axis=1)


def uniform(key):
    """SQL for a number from 0 to 1."""
    return f"(hash({key}) % 1000003 / 1000003)"


def store_rows(count, spread):
    """SQL for rows of 100,000 stores, which need not fit in memory. A store's mean is 10 + spread · uniform(k)."""
    value = f"{spread} * {uniform('k')} + 10 * ({uniform('i, 1')} + {uniform('i, 2')})"
    source = f"SELECT range AS i, (hash(range) % 100000)::BIGINT AS k FROM range({count})"
    return f"SELECT 'store' || k AS store, round({value}, 3) AS basket FROM ({source})"
