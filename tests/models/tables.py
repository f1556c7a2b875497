"""Tables simulated from the model, with their true values."""

import itertools

import numpy as np
import pandas as pd

MEASURED = {"value": "value", "se": "se"}
NESTED = {"group": "child", "within": "parent", **MEASURED}
PANEL = {"group": "unit", "time": "period", **MEASURED}
CROSSED = {"group": ["a", "b", "c"], **MEASURED}


def measured(frame, random):
    se = random.uniform(0.5, 1.5, len(frame))
    return frame.assign(value=random.normal(frame["truth"], se), se=se)


def nested(seed=0, parents=12, children=6, between=1.0, own=0.6):
    random = np.random.default_rng(seed)
    parent, child = np.divmod(np.arange(parents * children), children)
    effect = random.normal(0, between, parents)[parent]
    truth = 5 + effect + random.normal(0, own, len(parent))
    return measured(pd.DataFrame({"parent": parent, "child": child, "effect": effect, "truth": truth}), random)


def panel(seed=0, units=60, periods=6, persistence=0.7):
    random = np.random.default_rng(seed)
    drift = random.normal(size=(units, periods))
    for period in range(1, periods):
        drift[:, period] = persistence * drift[:, period - 1] + (1 - persistence**2) ** 0.5 * drift[:, period]
    truth = drift + random.normal(0, 0.7, (units, 1)) + random.normal(0, 0.3, drift.shape)
    unit, period = np.divmod(np.arange(truth.size), periods)
    return measured(pd.DataFrame({"unit": unit, "period": 2000 + period, "truth": truth.ravel()}), random)


def crossed(seed=0):
    random = np.random.default_rng(seed)
    truth = random.normal(size=(8, 1, 1)) + random.normal(size=(4, 1)) + random.normal(0, 0.7, (8, 1, 5))
    frame = pd.DataFrame(list(itertools.product(range(8), "wxyz", range(5))), columns=["a", "b", "c"])
    return measured(frame.assign(truth=(truth + random.normal(0, 0.2, (8, 4, 5))).ravel()), random)


def error(fit, frame):
    """For a frame whose rows are in the table's order."""
    return float(np.mean((fit.table["estimate"].to_numpy() - frame["truth"].to_numpy()) ** 2))
