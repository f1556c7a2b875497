"""What each of the default's heuristics gains: `python -m benchmarks.ablation [NAME ...]`.

Each is taken out in turn, and the default is scored on the one-level league and on the kind of table that it is for.
"""

import sys
from dataclasses import replace
from functools import cache
from unittest.mock import patch

import numpy as np
import pandas as pd

from benchmarks.accuracy.leagues import LEAGUES, score
from benchmarks.accuracy.scenarios import SCENARIOS
from benchmarks.accuracy.simulation import figures
from benchmarks.accuracy.special_cases import SPECIAL_CASES
from benchmarks.markdown import print_table
from ebshrink import noise
from ebshrink.likelihoods import student
from ebshrink.methods import auto
from ebshrink.methods.auto import shapes, size_trend
from ebshrink.noise import arms, counts, measurements, stated, truncation, variances
from ebshrink.numerics import log_variance
from ebshrink.posterior import summaries
from ebshrink.priors import outliers
from ebshrink.priors.flexible import NO_WEIGHT
from ebshrink.reduce import phases, units
from ebshrink.terms import size

LEAST_DRAWS, LEAST_GROUPS = 30, 2000  # in all the draws of a table
TABLES = SCENARIOS | SPECIAL_CASES
NEVER, ALWAYS = (1e18, 2e18), (-2, -1)  # as the ends of a ramp


def _without_kind(*kinds):
    return np.where(np.isin(range(4), kinds), -1e9, counts._LOG_CHANCES)


def _any_row_size(groups, learn=counts.CountNoise.learn):
    return replace(learn(groups), largest_row=np.inf)


def _without_flat(blend, _, *rest, stack=shapes.stack):
    return stack(blend, None, *rest)


# For each heuristic: what is replaced, by what, and the table that the heuristic is for.
OF_THE_NOISE = {
    "own variances": (variances, "_PRIOR_DFS", np.full(12, 1e6), "few_unequal_rows"),
    "outlying variances": (variances, "_OUTLYING_ODDS", 1e-300, "quiet_giant"),
    "t tails": (student, "_NEARLY_NORMAL", 1e-9, "single_unequal_rows"),
    "no t tails under skew": (student, "_TOO_SKEWED_FOR_TAILS", np.inf, "single_skewed_rows"),
    "floor for tied rows": (measurements.GroupVariances, "squares_floor", lambda _: 0.0, "coarse_scale"),
    "variance curve": (measurements, "_NO_CHANCE", 2, "sparse_revenue"),
    "concave test of the curve": (measurements, "_CONCAVE", np.eye(3), "single_heavy_tailed_rows"),
    "trimmed test of the curve": (measurements, "_TRIMMED", 0, "single_skewed_rows"),
    "penalty on the curve": (measurements, "_CURVE_PENALTY", 0, "unequal_spreads"),
    "fewer df under skew": (measurements, "_KURTOSIS_PER_SKEWNESS", 0, "sparse_revenue"),
    "average without extreme variances": (measurements, "_EXTREME_VARIANCE", np.inf, "typo_in_prices"),
    "average without far groups": (measurements, "_OUTLYING_DISTANCE", np.inf, "typo_in_prices"),
    "less noise where the curve is low": (measurements, "_PLAUSIBLE", 1e9, "cheap_and_dear"),
    "noise limited by own rows": (
        measurements.GroupVariances,
        "most_noise",
        lambda _: np.inf,
        "outlier_among_skewed_rows",
    ),
    "more noise for a wild row": (measurements, "_LEAST_NOISE_DIVISOR", np.inf, "sparse_revenue"),
    "curve read without a wild row": (measurements, "_WILD_VARIANCE", np.inf, "typo_in_costs"),
    "intervals at own noise": (auto, "with_own_noise", lambda components, _: components, "prices"),
    "ends of the scale": (noise, "scale_limits", lambda _: (-np.inf, np.inf), "star_ratings"),
    "extra variation in counts": (counts, "_LOG_CHANCES", _without_kind(1, 2, 3), "daily_conversions"),
    "clustered events": (counts, "_LOG_CHANCES", _without_kind(1), "clustered_events"),
    "beta-binomial rows": (counts, "_LOG_CHANCES", _without_kind(2), "beta_binomial_days"),
    "rates that vary by a percentage": (counts, "_LOG_CHANCES", _without_kind(3), "percentage_events"),
    "design effect at a shrunken rate": (counts, "rough_spread", lambda *_: 0.0, "percentage_events"),
    "namesakes among totals": (counts, "_REPEATED_AS_A_RULE", ALWAYS, "namesakes"),
    "totals among days": (counts.CountNoise, "learn", _any_row_size, "totals_among_days"),
    "arms' shrunken rates": (arms, "BORROWED_EVENTS", 0.5, "rare_arms_difference"),
    "false precision of skewed rows": (student.Student, "_false_precision", 1.0, "shifted_skewed_rows"),
    "skewed intervals": (summaries, "skewed", lambda components, _: components, "prices"),
    "a test keeps its own variance": (arms, "_KEPT_SHARE", 0, "revenue_tests"),
    "more noise for a ratio of amounts": (phases, "_SHORTFALL", 0, "relative_revenue_tests"),
    "users with several rows": (units, "_FEWEST_UNITS", np.inf, "returning_users"),
    "errors that follow estimates": (stated, "_PLAIN_CORRELATION", NEVER, "errors_from_estimates"),
    "only where like skewed means": (stated, "_TOO_CROWDED", ALWAYS, "published_studies"),
    "small counts left out": (truncation, "_MISSED_ROWS", NEVER, "sellers_with_orders"),
    "only where counts rise with size": (truncation, "_rise", lambda *_: np.inf, "planned_visits"),
    "a floor against truncation": (truncation, "_evidence", lambda cause, *_: 99 * (cause == "truncated"), "own_votes"),
}
OF_THE_PRIOR = {
    "size trend": (size, "_FREEDOM_FOR_TREND", NEVER, "size_matters_with_a_covariate"),
    "waves in the trend": (size, "_POLYNOMIALS", size._POLYNOMIALS * 1e-3, "size_matters_with_a_covariate"),
    "no trend in few groups": (size, "_FREEDOM_FOR_TREND", ALWAYS, "ten_studies"),
    "spread's slope in size": (log_variance, "_STEEPEST_SLOPE", 0, "small_groups_differ"),
    "usual slope": (size_trend, "USUAL_SLOPE", 0, "small_groups_differ"),
    "uncertainty in that slope": (shapes, "with_uncertain_slope", lambda nodes, _: nodes, "single_heavy_tailed_rows"),
    "limit on that slope": (size_trend, "_limited", lambda learned, *_: learned, "few_skewed_rows"),
    "no limit on a plain slope": (size_trend, "_PLAIN_SLOPE", 1e9, "small_skewed_groups_differ"),
    "wider prior for that slope": (size_trend, "_WIDER_FOR_INTERVALS", 1, "small_groups_differ"),
    "that slope for all intervals": (auto, "with_slope", lambda nodes, _: nodes, "small_groups_differ"),
    "prior without the trend": (shapes, "stack", _without_flat, "rare_arms"),
    "flexible shapes": (shapes, "HEAD_START", 1e9, "two_clusters"),
    "clusters without the trend": (shapes, "with_untrended_clusters", lambda blend, *_: blend, "clusters_of_all_sizes"),
    "wider prior for intervals": (shapes.Shape, "for_intervals", lambda shape: shape.for_estimates, "normal_values"),
    "head start": (shapes, "HEAD_START", 0, "normal_values"),
    "head start in small tables": (shapes, "SMALL_SAMPLE_HEAD_START", 0, "ten_studies"),
    "tempering": (shapes, "_UNTEMPERED_GROUPS", np.inf, "unequal_spreads"),
    "target left out": (shapes, "_owed_to_target", lambda *_: 0.0, "many_covariates"),
    "no flexible shapes under skew": (student, "_TOO_SKEWED_FOR_SHAPES", np.inf, "few_skewed_rows"),
    "none under unseen variances": (student, "_MOST_HIDDEN_DISPERSION", np.inf, "single_heavy_tailed_rows"),
    "widening shape": (shapes, "NOISE_POWERS", (), "effects_grow_with_noise"),
    "penalty on widening": (shapes, "_WIDENING_PENALTY", 0, "ten_studies"),
    "limit on widening": (size_trend, "_EXTREME_VARIANCE", np.inf, "typo_in_a_pair"),
    "robust weights": (auto, "robust_weights", lambda sample: np.ones(len(sample)), "far_outlier"),
    "outliers judged by own noise": (outliers, "_largest_noise", lambda sample: sample.linked.variance, "prices"),
    "outliers further under skew": (outliers, "_FURTHER_WHEN_SKEWED", 1, "prices"),
    "learned share of outliers": (
        shapes,
        "_outlier_share",
        lambda _, sample: NO_WEIGHT / sample.groups,
        "a_few_real_among_rare",
    ),
    "skew discount on outliers": (outliers, "_SKEWED_REACH", 0, "single_skewed_rows"),
    "benchmarking": (auto, "benchmark_shift", lambda *_: 0.0, "sparse_revenue"),
    "total of rare amounts": (auto, "_SKEWNESS_FOR_TOTAL", NEVER, "rare_claims"),
}
ABLATIONS = OF_THE_NOISE | OF_THE_PRIOR


def league_errors():
    league = LEAGUES["one_level"]
    return pd.Series({name: score(league, name).error for name in league.problems})


def scores(table):
    groups = len(TABLES[table](np.random.default_rng(0)).truth)
    return figures(TABLES[table], max(LEAST_DRAWS, LEAST_GROUPS // groups))


def lines(names):
    whole, whole_default = league_errors(), cache(scores)
    for name in names:
        *removal, table = ABLATIONS[name]
        error, *coverages = whole_default(table)
        with patch.object(*removal):
            ratios, (error_without, *without) = league_errors() / whole, scores(table)
        worst = f"{ratios.max():.3f} on `{ratios.idxmax()}`"
        changes = (f"{one:.2f} → {other:.2f}" if one > 0 else "" for one, other in zip(coverages, without, strict=True))
        yield name, float(np.exp(np.log(ratios).mean())), worst, f"`{table}`", error_without / error, *changes


if __name__ == "__main__":
    header = "Without", "League error", "At worst", "Its table", "Error", "Coverage", "Top tenth", "Smallest tenth"
    print_table("Errors as ratios to those of the whole default", header, lines(sys.argv[1:] or ABLATIONS))
