"""What each part of the model's terms gains: `python -m benchmarks.ablation_of_terms [NAME ...]`.

Each is taken out in turn, and the default is scored on the structure league and on the kind of table that it is for.
"""

import sys
from functools import cache
from unittest.mock import patch

import numpy as np
import pandas as pd
from scipy.signal import lfilter

from benchmarks.accuracy.leagues import LEAGUES, score, score_draw
from benchmarks.accuracy.problem import Draw
from benchmarks.markdown import print_table
from ebshrink.latent import groups, process, skew, structural_forecast, tails, variances, varying
from ebshrink.latent.solution import Solution
from ebshrink.models import (
    adjuster_pairs,
    case_mix,
    covariates,
    edges,
    fans,
    few_rows,
    group_amounts,
    leakage,
    level_noise,
    level_spreads,
    pairs,
    rows,
    screening,
)
from ebshrink.numerics import graphs
from ebshrink.priors import relevance
from ebshrink.terms import builder, curve, drift, periods, ramp, response, size, slope_noise, usual_size

DRAWS = 30


def _rows(random, cells, each=5, **options):
    """Normal rows about each cell's `truth`, and its `score` if it has one."""
    data = cells.loc[cells.index.repeat(each)]
    data = data.assign(value=random.normal(data["truth"] + data.get("score", 0)))
    keys = [name for name in ("parent", "group", "period") if name in cells]
    truth = cells.groupby(keys, as_index=False)["truth"].first()
    if options.get("ahead"):
        last = truth["period"].max()
        data, truth = data[data["period"] < last], truth[truth["period"] == last]
    roles = {"group": "group", "value": "value"} | ({"within": "parent"} if "parent" in cells else {})
    return Draw(data.drop(columns=["truth", "score"], errors="ignore"), truth), roles | options


def _grid(**sizes):
    return pd.MultiIndex.from_product(map(range, sizes.values()), names=sizes).to_frame(index=False)


def _nested(random, parents, between, own=0.3):
    cells = _grid(parent=parents, group=6)
    return cells.assign(truth=random.normal(random.normal(0, between, parents)[cells["parent"]], own))


def idle_periods(random):
    """The true values lie in two clusters, and neither last nor follow the periods."""
    cells = _grid(group=30, period=10)
    return _rows(random, cells.assign(truth=random.choice([-1.0, 1.0], len(cells))), 4, time="period")


def large_children_do_better(random):
    cells, each = _nested(random, 20, 0.3), np.ceil(random.lognormal(1.2, 1, 120)).astype(int)
    return _rows(random, cells.assign(truth=cells["truth"] + 0.4 * np.log(each)), each)


def far_child(random):
    cells = _nested(random, 20, 0.5)
    return _rows(random, cells.assign(truth=cells["truth"] + 30 * (cells.index == 0)))


def one_varied_parent(random):
    cells = _grid(parent=5, group=40)
    own = random.normal(0, np.where(cells["parent"] == 0, 1.0, 0.25))
    return _rows(random, cells.assign(truth=random.normal(0, 0.5, 5)[cells["parent"]] + own))


def one_noisy_parent(random):
    """Its rows are three times as far from their groups' values, which are no more varied than the others'."""
    cells = _grid(parent=5, group=40)
    draw, roles = _rows(random, cells.assign(truth=random.normal(0, 0.5, len(cells))), 4)
    more = random.normal(0, 8**0.5 * (draw.data["parent"] == 0))
    return Draw(draw.data.assign(value=draw.data["value"] + more), draw.truth), roles


def parents_good_periods(random):
    cells = _grid(parent=8, group=6, period=7)
    truth = random.normal(0, 0.4, (8, 7)).cumsum(axis=1)[cells["parent"], cells["period"]]
    return _rows(random, cells.assign(truth=truth), 2, time="period", ahead=1)


def easy_rows(random):
    cells, level = _grid(group=100, row=4), random.normal(0, 0.5, 100)
    x = random.normal(2 * level[cells["group"]])
    return _rows(random, cells.assign(truth=level[cells["group"]], x=x, score=x - x.mean()), 1, adjust="x")


def lenient_raters(random):
    cells, level, effect = _grid(group=200, row=8), random.normal(0, 0.6, 200), np.sort(random.normal(0, 0.8, 150))
    rater = np.searchsorted(effect, random.normal(level[cells["group"]], 0.6)).clip(max=149)
    cells = cells.assign(truth=level[cells["group"]], rater=rater, score=effect[rater] - effect[rater].mean())
    return _rows(random, cells, 1, adjust_factor="rater")


def classes(random):
    cells = _grid(group=30, room=4)
    cells = cells.assign(truth=random.normal(0, 0.2, 30)[cells["group"]], score=random.normal(0, 0.7, 120))
    return _rows(random, cells, 10, adjust_factor="room")


def a_few_move(random):
    cells = _grid(group=60, period=10)
    moved = (cells["group"] < 3) & (cells["period"] > 6)
    return _rows(random, cells.assign(truth=random.normal(0, 0.5, 60)[cells["group"]] + 3 * moved), 4, time="period")


def _series(random, paths, ahead=6, each=8, **options):
    """Each row of `paths` is a group's, less its lasting level. The forecast is scored at its furthest."""
    cells = _grid(group=len(paths), period=paths.shape[1])
    cells = cells.assign(truth=(paths + random.normal(0, 0.5, (len(paths), 1))).ravel())
    (data, truth), options = _rows(random, cells, each, time="period", ahead=ahead, **options)
    return Draw(data[data["period"] < paths.shape[1] - ahead], truth), options


def own_seasons(random):
    return _series(random, np.tile(random.normal(0, 0.4, (30, 4)), 5), season=4)


def shared_wandering(random):
    return _series(random, np.tile(random.normal(0, 0.2, 24).cumsum(), (20, 1)), ahead=12)


def own_slopes(random):
    return _series(random, random.normal(0, 0.06, (40, 1)) * np.arange(16))


def one_strong_season(random):
    return _series(
        random, np.tile(random.normal(0, 0.1, (30, 4)) * np.where(np.arange(30), 1, 15)[:, None], 5), season=4
    )


def moving_apart(random):
    return _series(random, random.normal(0, 0.2, (50, 18)).cumsum(axis=1), ahead=12)


def unequal_volatility(random):
    return _series(random, (random.normal(0, 0.15, (50, 24)) * random.lognormal(0, 0.7, (50, 1))).cumsum(axis=1), 1)


def jumps_to_come(random):
    return _series(random, (random.normal(0, 2, (50, 24)) * (random.random((50, 24)) < 0.02)).cumsum(axis=1), 12, 30)


def partial_last_period(random):
    return _series(random, np.tile(-3.0 * (np.arange(13) == 11), (30, 1)), ahead=1)


def skewed_levels(random):
    cells = _grid(group=600, period=3)
    return _rows(random, cells.assign(truth=-random.gamma(2, 0.7, 600)[cells["group"]]), 2, time="period", ahead=1)


def small_groups_stay_weak(random):
    cells, each = _grid(group=150, period=3), np.ceil(random.lognormal(1, 1, 150)).astype(int).repeat(3)
    truth = random.normal(0, 0.2, 150)[cells["group"]] + 0.4 * np.log(each)
    return _rows(random, cells.assign(truth=truth), each, time="period", ahead=1)


def late_openings(random):
    cells, opening = _grid(group=60, period=12), random.integers(-12, 12, 60)
    age = cells["period"] - opening[cells["group"]]
    truth = random.normal(0, 0.5, 60)[cells["group"]] - 1.5 * (age <= cells["period"]) * np.exp(-age / 1.5)
    return _rows(random, cells.assign(truth=truth)[age >= 0], 4, time="period")


def mostly_zero(random):
    cells = _grid(group=30, period=6)
    return _rows(random, cells.assign(truth=(random.random(180) < 0.1) * random.normal(0, 1.5, 180)), time="period")


def takings(random):
    cells = _nested(random, 40, 1.5, 0.15).assign(truth=lambda cells: np.exp(cells["truth"]))
    (data, truth), options = _rows(random, cells, 8)
    return Draw(data.assign(value=random.gamma(4, cells["truth"].repeat(8) / 4)), truth), options


def one_typo(random):
    (data, truth), options = easy_rows(random)
    data.loc[0, "value"] = 9999
    return Draw(data, truth.iloc[1:]), options


def interacting_adjusters(random):
    cells, level = _grid(group=60, row=60), random.normal(0, 0.2, 60)
    x, w = random.normal(random.normal(0, 0.6, (2, 60))[:, cells["group"]])
    score = x + w + 0.5 * x * w
    cells = cells.assign(truth=level[cells["group"]], x=x, w=w, score=score - score.mean())
    return _rows(random, cells, 1, adjust=["x", "w"])


def _lines(random, slopes, rest):
    """Each group has a slope on 20 steps, and its row of `rest` is added to that line."""
    cells = _grid(group=len(slopes), x=20).assign(truth=slopes.repeat(20))
    return _rows(random, cells.assign(score=cells["truth"] * (cells["x"] - 1) + rest.ravel()), 1, slope="x")


def wandering_rows(random):
    return _lines(random, random.normal(0, 0.05, 100), lfilter([1], [1, -0.6], random.normal(0, 2, (100, 20))))


def shared_season(random):
    return _lines(random, random.normal(0, 0.05, 100), np.tile(3 * np.cos((np.arange(20) - 9.5) * np.pi / 2), (100, 1)))


def _described(random, effect, groups=300, numbers=2):
    """Groups with numbers x0, x1, ..., and a truth that is some `effect` of those and a part of its own."""
    x, names = random.normal(size=(numbers, groups)), [f"x{at}" for at in range(numbers)]
    cells = _grid(group=groups).assign(**dict(zip(names, x, strict=True)), truth=random.normal(effect(*x), 0.3))
    return _rows(random, cells, 3, covariate=names)


def curved(random):
    return _described(random, lambda x, _: 0.4 * x**2)


def fanning(random):
    return _described(random, lambda x, _: random.normal(0, 0.3 * np.exp(0.8 * x.clip(-2, 2))))


def own_lifts(random):
    cells = _grid(group=40, period=12).assign(offer=1.0 * (random.random(480) < 0.3))
    levels, lifts = random.normal(0.5, 1, (2, 40))[:, cells["group"]]
    return _rows(random, cells.assign(truth=levels + lifts * cells["offer"]), time="period", covariate="offer")


def interacting(random):
    return _described(random, lambda x, w: 0.5 * x * w)


def mostly_useless(random):
    return _described(random, lambda x, *_: x, groups=60, numbers=21)


def useless_factors(random):
    cells = _grid(group=200).assign(**{f"f{at}": random.integers(6, size=200) for at in range(12)})
    cells = cells.assign(truth=random.normal(random.normal(size=6)[cells["f0"]], 0.3))
    return _rows(random, cells, 3, factor=[f"f{at}" for at in range(12)])


def coded(random):
    (data, truth), options = _described(random, lambda x, _: x)
    return Draw(data.assign(x0=data["x0"].mask(data["group"] % 5 == 0, -999)), truth), options


def _placed(random, power=1.0, reach=0.2, groups=250):
    """Groups at random places, whose truth is a Gaussian process."""
    points = random.random((groups, 2))
    covariance = np.exp(-((np.hypot(*(points[:, None] - points).T) / reach) ** power)) + 0.02 * np.eye(groups)
    truth = np.linalg.cholesky(covariance) @ random.normal(size=groups)
    return _grid(group=groups).assign(lat=points[:, 0], lon=points[:, 1], truth=truth)


def smooth_map(random):
    return _rows(random, _placed(random, 2.0, 0.3), 2, latitude="lat", longitude="lon")


def single_rows_on_a_map(random):
    """Where a place's rows vary more, it also differs more from those around it."""
    cells, scale = _placed(random), random.lognormal(-0.7, 0.6, 250)
    cells, each = cells.assign(truth=random.normal(cells["truth"], scale)), 1 + random.poisson(0.7, 250)
    (data, truth), options = _rows(random, cells, each, latitude="lat", longitude="lon")
    return Draw(data.assign(value=random.normal(cells["truth"].repeat(each), scale.repeat(each))), truth), options


def cliff(random):
    cells = _placed(random)
    truth = random.normal(3 * (cells["lat"] > cells["lon"]), 0.2)
    return _rows(random, cells.assign(truth=truth), 4, latitude="lat", longitude="lon")


def adjoining(random):
    cells = _placed(random, 2.0, 0.3)
    points = cells[["lat", "lon"]].to_numpy()
    nearest = np.hypot(*(points[:, None] - points).T).argsort()[:, 1:6]
    return _rows(random, cells, 2, neighbours=pd.DataFrame({"a": cells["group"].repeat(5), "b": nearest.ravel()}))


def revenue_beside_orders(random):
    cells = _grid(group=300).assign(truth=random.beta(10, 70, 300), n=random.integers(20, 200, 300))
    orders = random.binomial(cells["n"], cells["truth"])
    data = cells[["group", "n"]].assign(k=orders, revenue=orders / cells["n"] * random.lognormal(3, 0.2, 300))
    roles = {"group": "group", "successes": "k", "trials": "n", "covariate": "revenue"}
    return Draw(data, cells[["group", "truth"]]), roles


def rolling_totals(random):
    rates = random.lognormal(0, 0.25, (100, 1))
    totals = lfilter(np.ones(5), 1, random.poisson(rates, (100, 14)))[:, 4:]
    cells = _grid(group=100, period=10)
    roles = {"group": "group", "time": "period", "events": "k", "exposure": "years"}
    return Draw(cells.assign(k=totals.ravel(), years=5), cells.assign(truth=rates.repeat(10))), roles


_ROUGH = process._SMOOTHNESS._replace(lowest=0.999, highest=1.001)  # the exponential covariance
_ALWAYS = relevance.SlabPrior((1e-99,) * 5 + (1,), (1e-99,) * 3 + (1,))  # nearly every line has a wide prior

# For each part: what is replaced, by what, and the table that the part is for.
ABLATIONS = {
    "evidence for any structure": (groups, "shrink_variances_by_loo_evidence", lambda fit, _: fit, idle_periods),
    "robust weights on groups": (groups, "_FAR", 1e9, far_child),
    "heavy tails on the terms": (tails, "_LEAST_SQUARE", np.inf, a_few_move),
    "each level's own spread": (level_spreads, "SCALED_KINDS", (), one_varied_parent),
    "each level's own noise": (level_noise, "SCALED_KINDS", (), one_noisy_parent),
    "amounts multiply": (group_amounts, "_SKEWNESS", (1e9, 2e9), takings),
    "trend in size": (size.SizeTrend, "over", lambda *_: None, large_children_do_better),
    "covariates' curves": (curve, "_MOST_SHAPES", 0, curved),
    "fans along covariates": (fans, "_NEGLIGIBLE", 1e9, fanning),
    "pairs of covariates": (pairs, "_FADING", (2, 3), interacting),
    "shrinking useless lines": (covariates, "LIKELY", _ALWAYS, mostly_useless),
    "ceilings on doubtful factors": (covariates, "_FACTORS_FADING", (-2, -1), useless_factors),
    "the scatter of a code": (covariates._Search, "with_scatter", lambda _, term, __: term, coded),
    "fading covariates that leak": (leakage, "_LIKELY", (1 - 1e-9, 2e9), revenue_beside_orders),
    "noticing shared noise": (variances, "_LARGE_SHORTFALL", (2, 3), rolling_totals),
    "a map's learned smoothness": (process, "_SMOOTHNESS", _ROUGH, smooth_map),
    "a map's edges": (edges, "_NEGLIGIBLE", 1, cliff),
    "hedging single rows on a map": (few_rows, "_MAPPED_SHARE", (2, 3), single_rows_on_a_map),
    "smoothing the drawing of neighbours": (graphs, "_SMOOTHINGS", 0, adjoining),
    "parents' periods carry over": (periods, "_persistence", lambda *_: 0.0, parents_good_periods),
    "own responses": (response.Response, "candidates", lambda *_: [], own_lifts),
    "own seasons": (screening._ScoreTest, "ceiling", 0.0, own_seasons),
    "own slopes": (screening._ScoreTest, "ceiling", 0.0, own_slopes),
    "heavy tails on seasons and slopes": (varying, "_TAIL_DF", 1e9, one_strong_season),
    "a drift may fade more slowly": (Solution, "likely_change", lambda *_: (0.0, 0.0), moving_apart),
    "each series' own scale": (tails, "_SLIGHT_DISPERSION", 1, unequal_volatility),
    "the ramp of late groups": (ramp, "_FEWEST_NEW", np.inf, late_openings),
    "jumps to come": (drift, "_LIKELY_JUMP", (1e9, 2e9), jumps_to_come),
    "caution over a shared trend": (structural_forecast, "_CAUTION", 1.0, shared_wandering),
    "a far last period": (structural_forecast, "_FAR_LAST", 1e-100, partial_last_period),
    "skewed lasting levels": (skew, "_SKEWNESS_SD", 1e-9, skewed_levels),
    "usual size in forecasts": (usual_size, "_STEADY", (2, 3), small_groups_stay_weak),
    "sparse own parts in the evidence": (variances, "_OWN_SCALES", np.zeros(0), mostly_zero),
    "Mundlak's means among rows": (rows.RowTable, "mix_of_columns", lambda _: None, easy_rows),
    "Mundlak's means among groups": (case_mix, "_FEWEST_FOR_MIX", np.inf, easy_rows),
    "slopes on partners": (rows, "with_partners", lambda fit, _: (fit, []), lenient_raters),
    "clusters": (builder, "_LEAST_EXCESS", np.inf, classes),
    "robust weights on rows": (rows, "_WILD", 1e100, one_typo),
    "pairs of adjusters": (adjuster_pairs, "_PLAIN", (1e9, 2e9), interacting_adjusters),
    "slopes' learned noise": (slope_noise, "_learn_function", lambda *_: None, wandering_rows),
    "a curve that slopes share": (slope_noise, "_without_shared_curve", lambda lines: lines, shared_season),
}


def league_errors():
    league = LEAGUES["structure"]
    return pd.Series({name: score(league, name).error for name in league.problems})


def figures(table):
    return np.mean([score_draw(*table(np.random.default_rng(seed))) for seed in range(DRAWS)], axis=0)


def lines(names):
    whole, whole_default = league_errors(), cache(figures)
    for name in names:
        *removal, table = ABLATIONS[name]
        error, coverage = whole_default(table)
        with patch.object(*removal):
            ratios, without = league_errors() / whole, figures(table)
        league = float(np.exp(np.log(ratios).mean())), f"{ratios.max():.3f} on `{ratios.idxmax()}`"
        yield name, *league, f"`{table.__name__}`", without[0] / error, f"{coverage:.2f} → {without[1]:.2f}"


if __name__ == "__main__":
    header = "Without", "League error", "At worst", "Its table", "Error", "Coverage"
    print_table("Errors as ratios to those of the whole default", header, lines(sys.argv[1:] or ABLATIONS))
