"""From the tally of each group to its sufficient statistics."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from ebshrink.likelihoods.binomial import Proportions
from ebshrink.likelihoods.groups import Groups
from ebshrink.likelihoods.normal import Measurements
from ebshrink.likelihoods.poisson import Rates
from ebshrink.numerics.types import Array
from ebshrink.reduce.estimates import stated_estimates
from ebshrink.reduce.phases import compare_phases, snapped
from ebshrink.reduce.roles import Kind, Roles
from ebshrink.tables.tally import Tally


def sufficient_statistics(kind: Kind, roles: Roles, tally: Tally) -> Groups:
    """One group for each entry of the tally."""
    sums = tally.sums
    if kind == "two-arm":
        return compare_phases(sums, roles.effect or "difference")
    if kind == "proportions":
        successes = _counts_behind_rates(sums["successes"], sums["trials"]) if roles.value else sums["successes"]
        return Proportions(snapped(successes), sums["trials"].round(), **_repeated_rows(sums))
    if kind in ("rates", "ratios"):
        size = sums["expected" if roles.expected else "exposure"].copy()
        return Rates(snapped(sums["events"]), size, **({} if roles.value else _repeated_rows(sums)))
    if tally.mean is None:
        return stated_estimates(roles, tally)
    if kind == "binary":
        return Proportions((tally.mean * sums["weight"]).round(), sums["weight"])
    groups = _means(kind, roles, tally.mean, sums)
    if kind != "rows":
        return groups
    lowest, highest = (np.where(sums["weight"] > 0, ends["value"], np.nan) for ends in (tally.least, tally.most))
    return replace(groups, lowest=lowest, highest=highest)


def as_observations(tally: Tally, bins: Mapping[str, float]) -> Tally:
    """A histogram's tally, as that of the rows behind it."""
    counts, values = np.column_stack([tally.sums[f"bin {name}"] for name in bins]), np.array([*bins.values()])
    weight, lowest = counts.sum(axis=1), np.where(counts > 0, values, np.inf).min(axis=1)
    highest = np.where(counts > 0, values, -np.inf).max(axis=1)
    mean = np.where(lowest == highest, lowest, counts @ values / np.maximum(weight, 1))
    squares = (counts * (values - mean[:, None]) ** 2).sum(axis=1)
    return replace(
        tally,
        sums=tally.sums | {"weight": weight, "squares": squares},
        least=tally.least | {"value": lowest},
        most=tally.most | {"value": highest},
        mean=mean,
    )


def _repeated_rows(sums: dict[str, Array]) -> dict[str, Array]:
    """What shows how much a group's rows of counts differ, if any group has several."""
    if not (sums["sized rows"] > 1).any():
        return {}
    return {"rows": sums["sized rows"], "count_squares": sums["count squares"], "size_squares": sums["size squares"]}


def _means(kind: Kind, roles: Roles, mean: Array, sums: dict[str, Array]) -> Measurements:
    weight, squares = sums["weight"], sums.get("squares", np.zeros(len(mean)))
    size = sums["used"] if roles.weight else weight
    # Means with sds bring their own degrees of freedom, and combining k of them adds k − 1.
    df = sums["df"] + np.maximum(sums["used"] - 1, 0) if roles.sd else np.maximum(size - 1, 0)
    if kind == "estimates":
        squares = df = np.zeros(len(mean))
        size = size if roles.n else np.where(sums["rows"] > 1, size, np.nan)
    sigma = None if roles.sigma is None else float(roles.sigma)
    return Measurements(np.where(weight > 0, mean, np.nan), 1 / np.sqrt(weight), size, squares * (df > 0), df, sigma)


def _counts_behind_rates(successes: Array, trials: Array) -> Array:
    """The whole count that a printed rate was rounded from (.378 in 45 is 17), where there is one."""
    whole = successes.round()
    rate, exact = successes / trials, whole / trials
    rounded_from = np.zeros(len(whole), dtype=bool)
    for digits in range(2, 9):
        printed = np.abs(rate - rate.round(digits)) < 1e-12
        rounded_from |= printed & (np.abs(exact - rate) <= 0.5 * 10.0**-digits + 1e-12)
    return np.where(rounded_from, whole, successes)
