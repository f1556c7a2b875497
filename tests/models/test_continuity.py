"""Under every structure, a small change in the data makes a small change in the answers.

Each path moves a table from having none of some feature to having plenty. A search then follows the part of the path
where the answers move most, until a step is too short to move a continuous fit, so that what is left is a jump.
"""

from itertools import pairwise

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit

import ebshrink

pytestmark = pytest.mark.slow

LARGEST_JUMP = 0.1  # sds; the fits stop within about 0.05 of their optimum


def move(one, other):
    """The largest, of any estimate or limit, in its sds."""
    columns = ["estimate", "lower", "upper"]
    return float((one[columns] - other[columns]).abs().max(axis=1).div(one["sd"]).max())


def largest_jump(fit, end):
    """A jump need not lie where the path is steepest, so the search goes by the distance from a straight line."""
    tables = {value: fit(value) for value in np.linspace(0, end, 13)}

    def bend(low, high):
        middle = (low + high) / 2
        tables[middle] = fit(middle)
        straight = (tables[low].select_dtypes("number") + tables[high].select_dtypes("number")) / 2
        return move(tables[middle], straight)

    low, high = max(pairwise(sorted(tables)), key=lambda pair: bend(*pair))
    while high - low > 1e-4 * end:
        middle = (low + high) / 2
        low, high = max((low, middle), (middle, high), key=lambda pair: bend(*pair))
    return move(tables[low], tables[high])


def rows(random, groups, levels, each):
    g, level = np.divmod(np.arange(groups * levels * each) // each, levels)
    return pd.DataFrame({"g": g, "level": level, "y": random.normal(random.normal(0, 0.3, groups)[g])})


def classes(random):
    """Thirty schools whose four classes come to differ."""
    frame = rows(random, 30, 4, 10)
    effects = random.normal(size=120)[4 * frame["g"] + frame["level"]]
    return frame, effects, {"group": "g", "value": "y", "adjust_factor": "level"}, 0.8


def days(random):
    frame = rows(random, 12, 25, 4)
    effects = random.normal(size=300)[25 * frame["g"] + frame["level"]]
    return frame, effects, {"group": "g", "value": "y", "adjust_factor": "level"}, 0.6


def sorting(random):
    """The groups' levels come to follow their mix."""
    frame, usual = rows(random, 30, 1, 12), random.normal(size=30)
    frame["x"] = random.normal(usual[frame["g"]], 0.5)
    return frame, usual[frame["g"]], {"group": "g", "value": "y", "adjust": "x"}, 0.8


def curve(random):
    frame, _, options, _ = sorting(random)
    return frame, frame["x"] ** 2, options, 0.6


def amounts(random):
    """Values with even noise come to be costs that multiply."""
    frame, usual, options, _ = sorting(random)
    costs = np.exp(0.7 * frame["x"] + 0.3 * usual) * random.gamma(3, 1, len(frame))
    return frame.eval("y = y + 5"), costs, options, 1.5


def raters(random):
    frame = rows(random, 30, 1, 15).assign(level=lambda frame: random.integers(40, size=len(frame)))
    return frame, random.normal(size=40)[frame["level"]], {"group": "g", "value": "y", "adjust_factor": "level"}, 0.8


def parents(random):
    frame = rows(random, 10, 6, 4)
    return frame, random.normal(size=10)[frame["g"]], {"within": "g", "group": "level", "value": "y"}, 1.0


def far_child(random):
    frame, _, options, _ = parents(random)
    return frame, (frame.index < 4) * 1.0, options, 8.0


def far_parent(random):
    frame, _, options, _ = parents(random)
    return frame, (frame["g"] == 0) * 1.0, options, 4.0


def lasting_change(random):
    frame, _, options, _ = drift(random)
    return frame, ((frame["g"] == 0) & (frame["level"] > 2)) * 1.0, options, 6.0


def drift(random):
    frame = rows(random, 15, 6, 4)
    paths = random.normal(size=(15, 6)).cumsum(axis=1)[frame["g"], frame["level"]]
    return frame, paths, {"group": "g", "time": "level", "value": "y", "ahead": 1}, 0.5


def takings(random):
    """Skewed rows, whose parents come to differ."""
    frame, effects, options, _ = parents(random)
    frame["y"] = random.gamma(4, 1, len(frame))
    return frame, frame["y"] * np.expm1(np.abs(effects)), options, 1.5


def everything(random):
    frame = rows(random, 12, 4, 6).assign(parent=lambda d: d["g"] // 4, x=lambda d: random.normal(size=len(d)))
    effects = random.normal(size=(3, 4))[frame["parent"], frame["level"]] + frame["x"]
    return frame, effects, {"within": "parent", "group": "g", "time": "level", "value": "y", "adjust": "x"}, 0.6


OF_ROWS = [classes, days, sorting, curve, amounts, raters]
OF_GROUPS = [parents, far_child, far_parent, drift, lasting_change, takings]


@pytest.mark.parametrize("path", [*OF_ROWS, *OF_GROUPS, everything])
@pytest.mark.parametrize("seed", range(2))
def test_measurements_do_not_jump(path, seed):
    frame, effects, options, end = path(np.random.default_rng(seed))

    def fit(strength):
        return ebshrink.fit(frame.assign(y=frame["y"] + strength * effects), **options).table

    assert largest_jump(fit, end) < LARGEST_JUMP


@pytest.mark.parametrize("path", [classes, parents, drift])
def test_rates_do_not_jump(path):
    """Counts cannot move by a little, so the exposures do."""
    random = np.random.default_rng(0)
    frame, effects, options, end = path(random)
    frame["events"] = random.poisson(6 * expit(0.2 * frame["y"]))
    options = options | {"value": None, "events": "events", "exposure": "exposure"}

    def fit(strength):
        return ebshrink.fit(frame.assign(exposure=np.exp(strength * effects / 2)), **options).table

    assert largest_jump(fit, end) < LARGEST_JUMP


@pytest.mark.parametrize("binary", [False, True])
def test_one_row_of_a_twenty_first_level_changes_little(binary):
    random = np.random.default_rng(0)
    frame = rows(random, 30, 1, 10).assign(level=random.integers(20, size=300))
    frame["y"] += random.normal(0, 0.2, 20)[frame["level"]]
    frame["y"] = (frame["y"] > 0) * 1 if binary else frame["y"]
    before, after = (
        ebshrink.fit(each, group="g", value="y", adjust_factor="level").table.iloc[1:]
        for each in (frame, frame.assign(level=frame["level"].mask(frame.index == 0, 20)))
    )
    assert move(before, after) < 2 * LARGEST_JUMP
