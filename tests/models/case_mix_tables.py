"""Tables with a known truth, for the tests of adjustment."""

import numpy as np
import pandas as pd
from scipy.special import expit

OPTIONS = {"group": "g", "value": "y", "adjust": ["x", "kind"]}


def patients(seed=0, groups=40, size=20, sorting=1.0, binary=False, sd=0.5):
    """Rows of y = level + 0.8 x + 0.5 [kind = b], in which groups with a high level get high x; and the truths."""
    random = np.random.default_rng(seed)
    level = random.normal(0, sd, groups)
    g = np.repeat(np.arange(groups), random.integers(size // 2, size * 3 // 2 + 1, groups))
    x = random.normal((sorting * level + random.normal(0, 0.3, groups))[g], 1)
    kind = random.choice(["a", "b", "c"], len(g))
    score = 0.8 * x + 0.5 * (kind == "b") - 1
    if binary:
        y, truth = (random.random(len(g)) < expit(level[g] + score)) * 1, expit(level[:, None] + score).mean(axis=1)
    else:
        y, truth = random.normal(level[g] + score), level + score.mean()
    return pd.DataFrame({"g": g, "x": x, "kind": kind, "y": y}), truth


def ratings(seed=0, groups=60, raters=80, rows=900):
    """Rows of y = level + the rater's effect; and the truths."""
    random = np.random.default_rng(seed)
    level, effect = random.normal(0, 0.6, groups), random.normal(0, 0.8, raters)
    g, rater = np.arange(rows) % groups, random.integers(0, raters, rows)
    frame = pd.DataFrame({"g": g, "rater": [f"r{at}" for at in rater], "y": random.normal(level[g] + effect[rater])})
    return frame, level + effect[rater].mean()


def slope(fit, term):
    """A coefficient's estimate and standard error."""
    (found,) = (each for each in fit.summary["adjustment"]["coefficients"] if each["term"] == term)
    return found["estimate"], found["se"]


def coverage(table, truth):
    return np.mean((table["lower"] <= truth) & (truth <= table["upper"]))
