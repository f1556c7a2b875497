"""How often verdicts are wrong, and how many are found: `python -m benchmarks.verdicts [DRAWS]`.

True effects are exactly null or drawn from a bell curve. The oracle knows that prior, and takes the same rule.
"""

import sys
from itertools import product

import numpy as np
import pandas as pd
from scipy import special, stats

import ebshrink
from ebshrink.posterior.verdicts import q_values

GRID = np.linspace(-5, 5, 200)  # effects, in sds of the bell curve; 0 is not among them
BASE_RATE = 0.1


def estimates(random, effects):
    se = random.uniform(0.6, 1.6, len(effects))
    x = random.normal(3 * effects, se)
    options = {"value": "x", "se": "se"}
    return pd.DataFrame({"x": x, "se": se}), options, 0.0, lambda effect: stats.norm.logpdf(x, 3 * effect, se)


def _rates(effects):
    return special.expit(special.logit(BASE_RATE) + 0.6 * effects)


def proportions(random, effects):
    n = random.integers(100, 800, len(effects))
    y = random.binomial(n, _rates(effects))
    options = {"successes": "y", "trials": "n"}
    return pd.DataFrame({"y": y, "n": n}), options, BASE_RATE, lambda effect: stats.binom.logpmf(y, n, _rates(effect))


def two_arms(random, effects):
    """The oracle does not know each test's baseline either, so it takes the log odds ratio as normal."""
    n, baseline = random.integers(300, 2000, len(effects)), random.normal(-2.5, 0.5, len(effects))
    y, y0 = random.binomial(n, special.expit([baseline + 0.6 * effects, baseline]))
    cells = np.array([y, n - y, y0, n - y0]) + 0.5
    x, se = np.log(cells).T @ [1, -1, -1, 1], np.sqrt((1 / cells).sum(axis=0))
    options = {"successes": "y", "trials": "n", "control_successes": "y0", "control_trials": "n0"}
    data = pd.DataFrame({"y": y, "n": n, "y0": y0, "n0": n})
    return data, options, None, lambda effect: stats.norm.logpdf(x, 0.6 * effect, se)


def oracle_count(log_likelihood, nulls, fdr):
    weights = np.append((1 - nulls) * stats.norm.pdf(GRID) * (GRID[1] - GRID[0]), nulls)
    posterior = special.softmax(log_likelihood(np.append(GRID, 0)[:, None]), axis=0) * weights[:, None]
    sides = np.array([posterior[:-1][GRID < 0].sum(axis=0), posterior[:-1][GRID > 0].sum(axis=0)])
    return int((q_values(1 - sides.max(axis=0) / posterior.sum(axis=0)) <= fdr).sum())


def simulate(kind, groups, nulls, draws, fdr=0.05, *, against_overall=False, **options):
    """For each table: the verdicts given, the wrong ones among them, and the oracle's."""
    counts = []
    for draw in range(draws):
        random = np.random.default_rng([groups, draw])
        effects = random.standard_normal(groups) * (random.random(groups) >= nulls)
        data, roles, null, log_likelihood = kind(random, effects)
        verdict = ebshrink.fit(data, **roles, threshold=None if against_overall else null, fdr=fdr, **options).table[
            "verdict"
        ]
        side = (verdict == "above").to_numpy().astype(int) - (verdict == "below").to_numpy()
        counts.append(
            [
                np.abs(side).sum(),
                (side * (side != np.sign(effects)) != 0).sum(),
                oracle_count(log_likelihood, nulls, fdr),
            ]
        )
    return pd.DataFrame(counts, columns=["given", "wrong", "oracle"])


def rates(counts):
    """The mean share of wrong verdicts, which with no true effects is the share of tables with any; and the yield."""
    shares = counts["wrong"] / counts["given"].clip(lower=1)
    return shares.mean(), shares.sem(), counts["given"].sum() / max(counts["oracle"].sum(), 1)


if __name__ == "__main__":
    draws = int(sys.argv[1]) if sys.argv[1:] else 100
    print("| data | groups | nulls | wrong verdicts at fdr 0.05 | found, over the oracle |\n|---|--:|--:|--:|--:|")
    for kind, groups, nulls in product((estimates, proportions, two_arms), (50, 1000), (0.5, 0.9, 1)):
        wrong, se, found = rates(simulate(kind, groups, nulls, draws))
        print(
            f"| {kind.__name__} | {groups} | {nulls:.0%} | {wrong:.3f} ± {se:.3f} | {f'{found:.2f}' * (nulls < 1)} |",
            flush=True,
        )
