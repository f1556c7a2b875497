"""What a test's own rows show of its noise: how its effect differs between phases, and its rows within an arm.

Each is measured against the textbook noise, from sums. `noise/` pools these measurements over the tests.
"""

from collections.abc import Mapping

import numpy as np

from ebshrink.likelihoods.counts import Scatter
from ebshrink.numerics.types import Array, Rows
from ebshrink.tables.aggregates import Cells, Column

PREFIXES = ("between ", "within ")  # of the sums here, which need no others


def scatters(sums: Mapping[str, Array]) -> tuple[Scatter, Scatter | None]:
    """Each test's scatter between phases and, for counts, within its arms."""
    between, within = (
        {name.removeprefix(prefix): values for name, values in sums.items() if name.startswith(prefix)}
        for prefix in PREFIXES
    )
    phases = _between_phases(between)
    return phases, _within_arms(within, phases) if "null variance" in between else None


# Between phases. Only the contrast of the arms counts, so a day that moves both alike adds nothing.


def between_contributions(phase: Mapping[str, Column], cells: Cells) -> dict[str, Column]:
    """What each phase adds to the sums that `scatters` takes, from its `phase_contributions`.

    A phase here may also be the sum of several, as a day is of its segments.
    """
    weight = phase["phase weight"]
    if "null variance" in phase:
        ahead, behind, variance = phase["treated only"], phase["control only"], phase["null variance"]
        tells = variance > 0
        terms = {
            "ahead": ahead,
            "behind": behind,
            "null variance": variance,
            "kurtosis": 1 / variance,  # at most; a lone event in a small arm makes a huge square
            "ahead squares": ahead * ahead / variance,
            "cross products": ahead * behind / variance,
            "behind squares": behind * behind / variance,
        }
    else:
        tells = (phase["treated known"] > 0) & (phase["control known"] > 0)
        treated, control = (
            phase[f"{arm} variance"] * phase[f"{arm} unit variance"] / phase[f"{arm} known"]
            for arm in ("treated", "control")
        )
        difference, level = phase["treated mean"] - phase["control mean"], phase["control mean"] + phase["treated mean"]
        terms = {
            "telling weight": weight,
            "df": phase["treated squares df"] + phase["control squares df"],
            "difference": difference,
            "difference squares": difference * difference / weight,
            "level": level / 2,
            "level squares": level * level / weight / 4,
            "cross products": difference * level / weight / 2,
            "variance": treated + control,
            "unit variance": (treated + control) / weight,
        }
    sums = {name: cells.where(tells, term, 0.0) for name, term in ({"telling": 1.0} | terms).items()}
    sums |= {"phases": cells.where(weight > 0, 1.0, 0.0), "weight": weight, "weight squares": weight * weight}
    return {f"between {name}": values for name, values in sums.items()}


def _between_phases(sums: Mapping[str, Array]) -> Scatter:
    """Each test's χ² of homogeneity. A phase's size is its weight."""
    dispersion, rough_df, unit_variance = (_odds_ratios if "null variance" in sums else _means)(sums)
    tells = (sums["telling"] > 1) & np.isfinite(dispersion)
    weight, size = sums["weight"], sums["weight squares"] / sums["weight"]
    return _finite(
        np.where(tells, np.maximum(dispersion, 0), 0),
        np.where(tells, 1 / (1 / (sums["telling"] - 1) + 1 / rough_df), 0),
        np.where(tells, (weight - size) / (sums["phases"] - 1), size),
        unit_variance,
        size,
        sums["phases"],
    )


def _odds_ratios(sums: Mapping[str, Array]) -> tuple[Array, Array, Array]:
    """The dispersion, the most degrees of freedom that so few events allow, and p(1 − p).

    Under a common odds ratio ψ, a phase's Mantel-Haenszel terms have R − ψS about 0, with ψ times the null variance.
    """
    ratio = sums["ahead"] / sums["behind"]
    squares = sums["ahead squares"] / ratio - 2 * sums["cross products"] + sums["behind squares"] * ratio
    df = 2 * sums["telling"] ** 2 / sums["kurtosis"]
    return squares / (sums["telling"] - 1), df, sums["null variance"] / sums["weight"]


def _means(sums: Mapping[str, Array]) -> tuple[Array, Array, Array]:
    """The dispersion, the degrees of freedom of the variances, and the squared mean over a row's variance.

    A steady effect may be a difference or, where the means keep clear of 0, a percentage. The closer fit counts.
    """
    weight = sums["telling weight"]
    additive = sums["difference squares"] - sums["difference"] ** 2 / weight
    proportional = sums["difference squares"] - sums["cross products"] ** 2 / sums["level squares"]
    steadiness = sums["level"] ** 2 / (weight * sums["level squares"])  # 1/(1 + CV²) of the phases' means
    gain = np.nan_to_num(np.maximum(additive - proportional, 0) * np.clip(4 * steadiness - 2, 0, 1))
    dispersion = (additive - gain) / (sums["unit variance"] - sums["variance"] / weight)
    return dispersion, sums["df"], (sums["level"] / weight) ** 2 * sums["telling"] / sums["unit variance"]


# Within an arm and phase, where counts come as a row for each user or shop


def row_powers(successes: Column, trials: Column) -> dict[str, Column]:
    """What a row of counts adds, beyond the sums of one arm."""
    return {
        "successes squared": successes * successes,
        "successes by trials": successes * trials,
        "size cubes": trials * trials * trials,
    }


def within_contributions(cell: Mapping[str, Array], partner: Rows) -> dict[str, Array]:
    """What an arm's rows in one phase, and its control's, add to the sums that `scatters` takes.

    The variance of a rate is the cluster-robust one, Σ(k − pm)²/(Σm)² over rows of k in m. Each arm counts by its part
    in the variance of the effect.
    """
    count, size, size_squares = cell["successes"], cell["trials"], cell["size squares"]
    rate, mean_size = count / size, size_squares / size
    unit_variance, several = rate * (1 - rate) * size / (size - 1), cell["sized rows"] > 1
    squares = cell["successes squared"] - rate * (2 * cell["successes by trials"] - rate * size_squares)
    # What the squares are expected to be, for a variance of m and of m² in a row
    linear, quadratic = size - mean_size, size_squares - 2 * cell["size cubes"] / size + mean_size**2
    df = 1 / (1 / np.maximum(size / mean_size - 1, 1) + 1 / np.minimum(count, size - count))
    chance = np.where(several, unit_variance, 0)
    terms = {
        "parts": np.ones(len(size)),
        "chance": chance,
        "squares": np.where(several, np.maximum(squares, 0) / linear, 0),
        "reflected size": chance * quadratic / linear,
        "size": mean_size,
        "rows": cell["sized rows"],
    }
    weight = np.where(partner >= 0, size * size[partner] / (size + size[partner]), 0)
    arms = (slice(None), partner)
    sums = {name: sum(np.nan_to_num(weight**2 * (term / size)[arm]) for arm in arms) for name, term in terms.items()}
    sums["df"] = sum(np.nan_to_num(weight**4 * ((chance / size) ** 2 / df)[arm]) for arm in arms)
    return {f"within {name}": np.asarray(values) for name, values in sums.items()}


def _within_arms(sums: Mapping[str, Array], phases: Scatter) -> Scatter:
    """Each test's design effect, with Satterthwaite's degrees of freedom."""
    if not sums:  # side by side, an arm has one row a phase, of about twice its weight
        nothing, size = 0 * phases.df, 2 * phases.weighted_size
        return Scatter(nothing, nothing, size, phases.unit_variance, size, nothing + 1)
    chance, size = sums["chance"], sums["size"] / sums["parts"]
    reflected = np.where(chance > 0, sums["reflected size"] / chance, size)
    # Rows of one trial each have no room for extra variation, and so say nothing of it.
    df = np.where(reflected > 1 + 1e-6, chance**2 / sums["df"], 0)
    rows = (sums["rows"] / sums["parts"]).round(6)
    return _finite(sums["squares"] / chance, df, reflected, phases.unit_variance, size, rows)


def _finite(*values: Array) -> Scatter:
    """A test with no data has 0 for everything."""
    return Scatter(*(np.nan_to_num(each, posinf=0) for each in values))
