"""Effects that were worked out from a treatment arm and a control arm."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from ebshrink.likelihoods.normal import Measurements
from ebshrink.numerics.types import Array, Mask


@dataclass(frozen=True, kw_only=True)
class Contrasts(Measurements):
    """Effects with their textbook standard errors, and what each test's rows show of any further noise."""

    # Each has a row for each test, with the fields of `noise.counts.Scatter` as its columns.
    phase_scatter: Array | None = None  # of the effect between phases
    row_scatter: Array | None = None  # of counts within an arm and phase
    # For a difference of means: whether both arms' rows could all be 0 or more, and the squared skewness if so.
    could_be_amounts: Array | None = None
    squared_skewness: Array | None = None

    def widened(self, design_effects: Array) -> Self:
        """The same effects, with their variances multiplied by these."""
        return replace(self, unit_se=self.unit_se * np.sqrt(design_effects))

    def without_data(self, rows: Mask) -> Self:
        scatters = (self.phase_scatter, self.row_scatter)
        phases, within = (None if each is None else each * ~rows[:, None] for each in scatters)
        emptied = Measurements.without_data(replace(self, phase_scatter=None, row_scatter=None), rows)
        return replace(emptied, phase_scatter=phases, row_scatter=within)


@dataclass(frozen=True, kw_only=True)
class TwoArms(Contrasts):
    """The usual large-sample effects, with the counts behind them. Those may be fractions."""

    successes: Array
    trials: Array
    control_successes: Array
    control_trials: Array
    effect: str
    shift: Array  # what has been added to `mean` since it was worked out from the counts

    def shifted(self, shift: Array) -> Self:
        return replace(super().shifted(shift), shift=self.shift + shift)

    def widened(self, design_effects: Array) -> Self:
        """The counts become effective ones (Rao and Scott 1992)."""
        return replace(
            super().widened(design_effects),
            successes=self.successes / design_effects,
            trials=self.trials / design_effects,
            control_successes=self.control_successes / design_effects,
            control_trials=self.control_trials / design_effects,
        )

    def sort_keys(self) -> list[Array]:
        return [*super().sort_keys(), self.successes, self.control_successes]

    def without_data(self, rows: Mask) -> Self:
        return replace(super().without_data(rows), shift=self.shift)

    @classmethod
    def compare(
        cls, successes: Array, trials: Array, control_successes: Array, control_trials: Array, size: Array, effect: str
    ) -> "TwoArms":
        """A table with an empty cell gets ½ added to every cell (Haldane 1956; Anscombe 1956)."""
        counts, sizes = np.array([successes, control_successes]), np.array([trials, control_trials])
        half = 0.5 * ((counts == 0) | (counts == sizes)).any(axis=0)
        yes, no = counts + half, sizes - counts + half
        if effect == "difference":
            # A difference needs no correction itself; only its variance would vanish.
            scores, variances = counts / sizes, yes * no / (yes + no) ** 3
        elif effect == "log-odds":
            scores, variances = np.log(yes / no), 1 / yes + 1 / no
        else:
            scores, variances = np.log(yes / (yes + no)), no / (yes * (yes + no))
        usable, nothing = sizes.min(axis=0) > 0, np.zeros(len(size))
        mean, se = (
            np.where(usable, scores[0] - scores[1], np.nan),
            np.where(usable, np.sqrt(variances.sum(axis=0)), np.inf),
        )
        return cls(
            mean,
            se,
            size,
            nothing,
            nothing,
            1.0,
            transform="log1p" if effect == "relative" else "identity",
            successes=successes,
            trials=trials,
            control_successes=control_successes,
            control_trials=control_trials,
            effect=effect,
            shift=nothing,
        )
