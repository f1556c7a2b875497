"""What each of the default's heuristics gains: `python -m benchmarks.ablation [NAME ...]`.

Each is taken out in turn, and the default is scored on the one-level league and on the kind of table that it is for.
"""

import sys
from unittest.mock import patch

import numpy as np
import pandas as pd

from benchmarks.accuracy.leagues import LEAGUES, score
from benchmarks.accuracy.scenarios import SCENARIOS, Table
from benchmarks.accuracy.simulation import figures
from benchmarks.markdown import print_table
from ebshrink.methods import auto
from ebshrink.methods.auto import shapes
from ebshrink.priors.flexible import NO_WEIGHT

DRAWS = 20


def _estimates(random, truth, se, n=100):
    data = pd.DataFrame({"group": range(len(truth)), "value": random.normal(truth, se), "se": se, "n": n})
    return Table(data, {"value": "value", "se": "se", "n": "n"}, truth)


def far_outlier(random):
    """It would drag the regression on a covariate."""
    dose = random.normal(size=30)
    table = _estimates(random, np.append(random.normal(dose[:-1], 0.5), 100), 1.0)
    return Table(table.data.assign(dose=dose), table.options | {"covariate": "dose"}, table.truth)


def plain_bell_curve(random):
    return _estimates(random, random.normal(0, 1, 30), 1.0)


def two_clusters(random):
    return _estimates(random, 5.0 * (random.random(200) < 0.4), 1.0)


def effects_grow_with_noise(random):
    se = random.lognormal(0, 0.8, 300)
    return _estimates(random, random.normal(0, 1.5 * se), se)


def newcomers(random):
    """Size predicts the value, but a fifth of the groups are small only because they are new."""
    n = random.lognormal(4, 1.2, 500)
    truth, n = random.normal(0.4 * np.log(n), 0.15), np.where(random.random(500) < 0.2, random.uniform(5, 20, 500), n)
    return _estimates(random, truth, n**-0.5, n)


def errors_from_estimates(random):
    truth, n = random.beta(4, 60, 500), random.integers(30, 150, 500)
    rate = random.binomial(n, truth) / n
    table = _estimates(random, truth, np.sqrt(np.maximum(rate, 0.5 / n) * (1 - rate) / n))
    return table._replace(data=table.data.assign(value=rate))


ABLATIONS = {
    "size trend": (patch.object(auto, "FREEDOM_FOR_TREND", (1e18, 2e18)), SCENARIOS["size_matters_with_a_covariate"]),
    "doubt in the tilt": (
        patch.object(shapes, "with_uncertain_slope", lambda nodes, _: nodes),
        SCENARIOS["small_groups_differ"],
    ),
    "exceptions to the trend": (patch.object(shapes, "with_exceptions", lambda blend, *_: blend), newcomers),
    "flexible shapes": (patch.object(shapes, "HEAD_START", 1e9), two_clusters),
    "head start": (patch.multiple(shapes, HEAD_START=0, SMALL_SAMPLE_HEAD_START=0), plain_bell_curve),
    "widening shape": (patch.object(shapes, "NOISE_POWERS", ()), effects_grow_with_noise),
    "fading outliers": (patch.object(auto, "robust_weights", lambda sample: np.ones(len(sample))), far_outlier),
    "learned safety net": (
        patch.object(shapes, "outlier_share", lambda *given: NO_WEIGHT / given[-1].groups),
        SCENARIOS["a_few_real_among_rare"],
    ),
    "benchmarking": (patch.object(auto, "benchmark_shift", lambda *_: 0.0), errors_from_estimates),
}


def league_errors():
    league = LEAGUES["one_level"]
    return pd.Series({name: score(league, name).error for name in league.problems})


def lines(names):
    whole = league_errors()
    for name in names:
        removal, scenario = ABLATIONS[name]
        error, coverage, _, smallest = figures(scenario, DRAWS)
        with removal:
            ratios, without = league_errors() / whole, figures(scenario, DRAWS)
        worst = f"{ratios.max():.3f} on `{ratios.idxmax()}`"
        changes = (f"{one:.3f} → {other:.3f}" for one, other in ((coverage, without[1]), (smallest, without[3])))
        yield name, float(np.exp(np.log(ratios).mean())), worst, without[0] / error, *changes


if __name__ == "__main__":
    header = "Without", "League error", "At worst", "Error on its own tables", "Their coverage", "in the smallest tenth"
    print_table("Errors as ratios to those of the whole default", header, lines(sys.argv[1:] or ABLATIONS))
