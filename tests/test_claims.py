"""The default's claims, for every kind of data under every structure: no worse than raw, and intervals that cover."""

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit

import ebshrink

pytestmark = pytest.mark.slow

DRAWS = 5


def measurements(random, link):
    return link, {"y": random.normal(link)}, {"value": "y"}


def amounts(random, link):
    mean = 50 * np.exp(link)
    return mean, {"y": random.binomial(1, 0.5, len(link)) * random.gamma(2, mean)}, {"value": "y"}


def outcomes(random, link):
    return expit(link - 0.5), {"y": random.binomial(1, expit(link - 0.5))}, {"value": "y"}


def proportions(random, link):
    return expit(link - 2), {"k": random.binomial(30, expit(link - 2)), "n": 30}, {"successes": "k", "trials": "n"}


def rates(random, link):
    return np.exp(link), {"k": random.poisson(2 * np.exp(link)), "n": 2}, {"events": "k", "exposure": "n"}


def cells(random, spread):
    """Twenty units by eight levels, with heavy-tailed effects of the units and small ones of the cells."""
    frame = pd.DataFrame({"unit": np.arange(160) // 8, "level": np.arange(160) % 8})
    return frame.assign(link=spread * (random.standard_t(5, 20)[frame["unit"]] + random.normal(0, 0.3, 160)))


def nested(random, spread):
    return cells(random, spread), {"within": "unit", "group": "level"}


def crossed(random, spread):
    frame = cells(random, spread)
    frame["link"] += random.normal(0, spread / 2, 8)[frame["level"]]
    return frame.sample(frac=0.7, random_state=random).sort_index(), {"group": ["unit", "level"]}


def with_a_jump(random, spread):
    frame = cells(random, spread)
    frame["link"] += 0.05 * frame["level"] + 1.2 * ((frame["unit"] == 0) & (frame["level"] > 4))
    return frame, {"group": "unit", "time": "level"}


def with_gaps_in_a_covariate(random, spread):
    frame, x = cells(random, spread), random.normal(size=160)
    frame = frame.assign(link=frame["link"] + 0.3 * x, x=np.where(random.random(160) < 0.15, np.nan, x))
    return frame.assign(unit=frame.index).drop(columns="level"), {"group": "unit", "covariate": "x"}


@pytest.mark.parametrize("spread", [0.05, 0.7])
@pytest.mark.parametrize("structure", [nested, crossed, with_a_jump, with_gaps_in_a_covariate])
@pytest.mark.parametrize("kind", [measurements, amounts, outcomes, proportions, rates])
def test_the_claims_hold(kind, structure, spread):
    random, figures = np.random.default_rng(0), []
    for _ in range(DRAWS):
        frame, options = structure(random, spread)
        rows = frame.loc[frame.index.repeat(1 + random.poisson(random.lognormal(1.5, 0.6, len(frame))))]
        means, columns, roles = kind(random, rows["link"].to_numpy())
        keys = [name for name in ("unit", "level") if name in frame]
        table = ebshrink.fit(rows.drop(columns="link").assign(**columns), **options, **roles).table
        table = table.merge(rows[keys].assign(truth=means).drop_duplicates(keys))
        covered = table["truth"].between(table["lower"], table["upper"])
        errors = table[["estimate", "raw"]].sub(table["truth"], axis=0).pow(2).sum()
        figures.append(
            (covered.mean(), covered[table["estimate"].nlargest(15).index].mean(), errors.iloc[0] / errors.iloc[1])
        )
    means, margins = np.mean(figures, axis=0), 2 * np.std(figures, axis=0, ddof=1) / np.sqrt(DRAWS)
    assert means[0] + margins[0] > 0.9
    assert means[1] + margins[1] > 0.8
    assert means[2] - margins[2] < 1.05
