"""Whether the arms differ in an adjuster by more than random assignment explains, as they do if the test changed it."""

from typing import NamedTuple

import numpy as np
from scipy.special import chdtrc

from ebshrink.notes import Note
from ebshrink.numerics.codes import first_rows, outer_levels, sum_by
from ebshrink.numerics.types import Array, Mask, Rows
from ebshrink.reduce.experiment import Experiment
from ebshrink.reduce.repeats import SIGNIFICANCE_LEVEL
from ebshrink.tables.labels import as_text

_COMMONEST = 8  # the levels of a text column that are tested
_SHARING = 25  # so many groups may be the weeks or metrics of one test, and so repeat its luck


class _Imbalance(NamedTuple):
    """The p-values of one column's gaps."""

    if_independent: float  # were each test assigned afresh
    chance: float
    worst_arm: int


def notes_on_balance(experiment: Experiment, phases: list[str], numbers: list[str], texts: list[str]) -> list[Note]:
    """On adjusters that differ in their values, their gaps or a level. The `texts` are among the `phases`."""
    labels, entries, unit = experiment.roles.label_columns, experiment.entries, experiment.unit
    parts = entries.combined(entries.codes([*labels, *phases, *filter(None, [unit])]))
    arm, units = parts.codes(labels), parts.codes([*labels, *filter(None, [unit])])
    test, is_control = outer_levels(arm, parts.codes(experiment.test)), experiment.is_control(parts)[first_rows(arm)]
    named = parts.keys[unit].notna().to_numpy() if unit else np.zeros(len(parts), dtype=bool)
    sums, again = parts.sums, "weighted " if experiment.roles.weight else ""  # a precision enters a variance squared
    weight, square = sums["weight"], sums[f"{again}weight"]
    share = sum_by(arm, weight) / sum_by(test[arm], weight)[test]

    sets = min((int(parts.codes([name]).max()) + 1 for name in experiment.test), default=1)

    def chance(phase: Rows, total: Array, first: Array, second: Array, tested: Mask) -> _Imbalance:
        """From a column's weighted `total`, and its `first` and `second` powers under the weights' `square`."""
        whole = sum_by(phase, weight)
        mean = np.nan_to_num(sum_by(phase, total) / whole)[phase]
        # A phase's mean hides this much of its units' squares, and all of a lone one's.
        hidden = (sum_by(phase, np.where(named, weight**2, square)) / whole**2)[phase]
        gaps, scale = total - weight * mean, np.where(hidden < 1, 1 / (1 - hidden), 0)
        squares = sum_by(arm, ~named * scale * (second - 2 * mean * first + mean**2 * square))
        squares += sum_by(outer_levels(units, arm), sum_by(units, named * gaps * np.sqrt(scale)) ** 2)
        return _least_chance(sum_by(arm, gaps), squares * tested, share, test, is_control, sets)

    chances: dict[str, list[_Imbalance]] = {name: [] for name in (*numbers, *texts)}
    if ancova := experiment.ancova(experiment.pairs(phases)[0], phases):
        phase = parts.codes([*experiment.test, *phases])
        for at, used in enumerate(ancova.used.T):
            powers = sums[f"before {at}"], sums[f"{again}before {at}"], sums[f"{again}before {at} by {at}"]
            chances[numbers[at // 2]].append(chance(phase, *powers, used[test]))
    for name in texts:
        phase, level = parts.codes([*experiment.test, *(x for x in phases if x != name)]), parts.codes([name])
        for has in (level == each for each in np.argsort(-sum_by(level, weight))[:_COMMONEST]):
            chances[name].append(chance(phase, has * weight, has * square, has * square, share > 0))
    bar = SIGNIFICANCE_LEVEL / len(chances)
    found = {name: [x for x in each if x.if_independent < bar] for name, each in chances.items()}
    plain = {name: [x for x in each if x.chance < bar] for name, each in found.items()}
    found = plain if (is_plain := any(plain.values())) else found
    if not (columns := [name for name, each in found.items() if each]):
        return []
    worst = first_rows(arm)[min(found[columns[0]]).worst_arm]
    where = [as_text(parts.keys[name]).iloc[worst] for name in experiment.test if test.any()]
    return [Note("arms_unlike_before", columns=columns, where=where, is_plain=is_plain)]


def _least_chance(gaps: Array, squares: Array, share: Array, test: Rows, is_control: Mask, sets: int) -> _Imbalance:
    """The least p-value for a shift in one arm, for shifts in many, and for one that all the treated arms have.

    The variance of an arm's total gap is the greater of the pooled one and Welch's. With a long tail and an uneven
    split, the first is too small where the lesser arm drew a far unit, and the second where it drew none.

    Tests may share their users. So they count as no more than the `sets` that any one label column names, and as fewer
    if their gaps are more alike than independent ones would be.
    """
    whole = sum_by(test, squares)[test]
    pooled = share * (1 - share) * whole
    if not (known := pooled > 0).any():
        return _Imbalance(1.0, 1.0, 0)
    variance = np.maximum(pooled, (1 - share) ** 2 * squares + share**2 * (whole - squares))
    z2, df, controls = (gaps**2 / variance)[known], 1 - share[known], known & is_control
    z = (gaps / np.sqrt(pooled))[controls]
    common = z.sum() ** 2 / max(np.sum((variance / pooled)[controls]), 1)
    repeats = min(max(_SHARING, len(z) / sets, len(z) - np.sum((z - z.sum() / max(len(z), 1)) ** 2)), max(len(z), 1))

    def least(times: float) -> float:
        many = chdtrc(df.sum() / times, df @ z2 / times)
        return float(min(chdtrc(1, z2.max()) * len(z2), many, chdtrc(1, common / times)))

    return _Imbalance(least(1), least(repeats), int(np.flatnonzero(known)[z2.argmax()]))
