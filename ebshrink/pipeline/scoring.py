"""A stratum's columns of the table, in the units of the groups' statistics."""

from dataclasses import replace

import numpy as np
from scipy.special import ndtri

from ebshrink.errors import InputError
from ebshrink.likelihoods.scale import TRANSFORMS
from ebshrink.numerics.types import Array, Index, Rows
from ebshrink.pipeline.stratum import Placement
from ebshrink.pipeline.structure.forecast import cohorts
from ebshrink.posterior.ranks import Ranks, independent_ranks, joint_ranks
from ebshrink.priors.mixture import Prior
from ebshrink.settings import Settings

Scores = dict[str, Array]


def score(placement: Placement, settings: Settings) -> Scores:
    """The estimates with their intervals, and the chances and ranks that the settings ask for."""
    scores = _estimates(placement, settings)
    if settings.threshold is not None:
        scores["p_below"], scores["p_above"] = tails(placement, scores, transformed_threshold(placement, settings))
    return scores | _ranks(placement, scores, settings)


def _estimates(placement: Placement, settings: Settings) -> Scores:
    stratum, groups, likelihood = placement.stratum, placement.part.groups, placement.sample.likelihood
    scale, rule, blank = stratum.scale, stratum.rule, ~likelihood.informative
    target, shrinkage, estimate, log_density, sd, lower, upper = placement.posterior.summary(settings.level)
    overshoot = scale.overshoot(estimate)
    if isinstance(rule, Prior) and rule.unbounded:
        # Such a prior has no variance. Hierarchical Bayes says so; the others give the sd that the interval implies.
        implied = (upper - lower) / (2 * ndtri((1 + settings.level) / 2))
        sd = np.where(blank, np.inf if settings.method == "hb" else implied, sd)
    as_named = stratum.target.is_named and not stratum.structure
    scores = {
        "n": groups.size,
        "raw": groups.raw,
        "raw_se": placement.raw_se,
        "target": stratum.target.named_values(placement.part) if as_named else scale.value(target),
        "z": np.where(blank, np.nan, likelihood.z(target)),
        "log_density": np.where(blank, np.nan, log_density - np.log(scale.unit)),
        "shrinkage": shrinkage,
        "estimate": placement.clipped(scale.value(estimate)),
        "sd": scale.sd(estimate - overshoot, sd),
        "lower": placement.clipped(scale.value(lower - overshoot)),
        "upper": placement.clipped(scale.value(upper - overshoot)),
    }
    if not placement.unshrunk.any():
        return scores
    as_given: dict[str, Array | float] = {"shrinkage": 0.0, "estimate": groups.raw}
    as_given["sd"] = np.where(blank & ~groups.exact, np.nan, placement.raw_se)
    for end in ("lower", "upper"):
        as_given[end] = np.where(groups.exact, groups.raw, np.where(blank, np.nan, scores[end]))
    return scores | {name: np.where(placement.unshrunk, value, scores[name]) for name, value in as_given.items()}


def transformed_threshold(placement: Placement, settings: Settings) -> float:
    """The user's threshold, which must be a possible value, in the units of the groups' statistics."""
    assert settings.threshold is not None
    transform = TRANSFORMS[placement.part.groups.transform]
    low, high = transform.inverse(np.array(placement.observed.support))
    if not low <= settings.threshold <= high:
        allowed = "from 0 to 1" if high == 1 else f"{low:g} or more"
        raise InputError(f"threshold must be {allowed} for these data; got {settings.threshold:g}.")
    return float(transform.forward(np.array(settings.threshold)))


def tails(placement: Placement, scores: Scores, value: Array | float) -> tuple[Array, Array]:
    """The chances that the true values lie below and above a value, or one for each."""
    below, above = placement.posterior.tails(placement.stratum.scale.working(np.asarray(value)))
    exact, unknown = scores["sd"] == 0, np.where(np.isnan(scores["sd"]), np.nan, 0)
    return (
        np.where(exact, scores["raw"] < value, below) + unknown,
        np.where(exact, scores["raw"] > value, above) + unknown,
    )


def _ranks(placement: Placement, scores: Scores, settings: Settings) -> Scores:
    sign = -1 if settings.lower_is_better else 1
    estimate, known = scores["estimate"], np.flatnonzero(~np.isnan(scores["sd"]))
    columns, cohort = {"rank": np.empty(len(estimate))}, np.empty(len(estimate), dtype=np.intp)
    for number, rows in enumerate(cohorts(placement.part)):
        columns["rank"][rows], cohort[rows] = _rank(-sign * estimate[rows], scores["sd"][rows]), number
    if settings.top is None:
        return columns
    columns |= {name: np.full(len(estimate), np.nan) for name in ("p_top", "rank_lower", "rank_upper")}
    if not known.size:
        return columns
    # Random numbers are dealt in the order of the results, so that the order of the rows does not matter.
    order = known[np.lexsort((scores["raw_se"][known], scores["raw"][known], columns["rank"][known], cohort[known]))]
    ranks = _simulated_ranks(placement, scores, settings, order, np.bincount(cohort[known]).tolist())
    columns["p_top"][order] = ranks.p_top
    columns["rank_lower"][order] = np.minimum(ranks.lower, columns["rank"][order])
    columns["rank_upper"][order] = np.maximum(ranks.upper, columns["rank"][order])
    return columns


def _simulated_ranks(placement: Placement, scores: Scores, settings: Settings, order: Rows, sizes: list[int]) -> Ranks:
    assert settings.top is not None
    sign, posterior, working = (
        -1 if settings.lower_is_better else 1,
        placement.posterior,
        placement.stratum.scale.working,
    )

    def draw(chosen: Index, count: int, batch: int) -> Array:
        rows, seed = order[chosen], (settings.seed, batch)
        values = replace(posterior, sample=placement.sample[rows]).draws(count, seed)
        if placement.learned:
            values = placement.learned.couple(values, rows, seed)
        exact = scores["sd"][rows] == 0
        values[exact] = working(scores["estimate"][rows][exact, None])
        values *= sign
        return values

    if placement.learned or len(sizes) > 1:
        return joint_ranks(draw, sizes, settings.top, settings.level)
    lower, upper = np.sort([sign * working(scores[end][order]) for end in ("lower", "upper")], axis=0)
    return independent_ranks(draw, lower, upper, settings.top, settings.level)


def _rank(values: Array, sd: Array) -> Array:
    """1 for the lowest. Values that differ only by rounding, a ten-billionth of their sd, are tied."""
    order = np.argsort(values)
    slack = 1e-10 * np.where(np.isfinite(sd), sd, 0)[order]
    places, ranks = np.arange(1, len(values) + 1), np.empty(len(values))
    places[1:] *= np.diff(values[order]) > np.minimum(slack[1:], slack[:-1])
    ranks[order] = np.maximum.accumulate(places)
    return np.where(np.isnan(values), np.nan, ranks)
