"""Effects that were worked out from a treatment arm and a control arm."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from scipy.special import expit, logit

from ebshrink.likelihoods.normal import Measurements
from ebshrink.numerics.types import Array, Mask

BORROWED_EVENTS = 20.0  # of the rarer outcome; an arm with many more than this has its own rate's variance
_BORROWED_FOR_RATIOS = 4.0  # fewer, since a logarithm is linear only near the rate


@dataclass(frozen=True, kw_only=True)
class Contrasts(Measurements):
    """Effects with their textbook standard errors, and what each test's rows show of any further noise."""

    # Each has a row for each test, with the fields of `counts.Scatter` as its columns.
    phase_scatter: Array | None = None  # of the effect between phases
    row_scatter: Array | None = None  # of counts within an arm and phase
    # For means: whether both arms' rows could all be 0 or more, and the squared skewness if so.
    could_be_amounts: Array | None = None
    squared_skewness: Array | None = None
    level: Array | None = None  # the mean of both arms' rows
    steadying: Array | None = None  # what multiplies the variance, to correct it for resting on a few sales
    # Where arms share controls: a number for each one's, and how its control's noise correlates with the other arms'.
    control: Array | None = None
    overlap: Array | None = None
    control_part: Array | None = None  # for means, of each effect's variance

    def shared_variance(self) -> Array:
        """The share of each effect's variance that the other arms of its control have too."""
        assert self.overlap is not None and self.control_part is not None
        return self.overlap * self.control_part

    def widened(self, design_effects: Array) -> Self:
        """The same effects, with their variances multiplied by these."""
        return replace(self, unit_se=self.unit_se * np.sqrt(design_effects))

    def without_data(self, rows: Mask) -> Self:
        scatters = (self.phase_scatter, self.row_scatter)
        phases, within = (None if each is None else each * ~rows[:, None] for each in scatters)
        emptied = Measurements.without_data(replace(self, phase_scatter=None, row_scatter=None), rows)
        return replace(emptied, level=self.level, phase_scatter=phases, row_scatter=within)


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

    def shared_variance(self) -> Array:
        assert self.overlap is not None
        variances = self.each_arm(0.0)[1]
        share: Array = self.overlap * variances[1] / variances.sum(axis=0)
        return share

    def each_arm(self, log_odds_ratio: float) -> tuple[Array, Array]:
        """The two arms' estimates on the effect's scale, and their variances, where arms share controls.

        Each is linear in its count (the working response of a GLM), about a rate that is steadied by the whole test's
        and this common effect. So an empty cell needs nothing added, and a control is treated as any other arm is.
        """
        assert self.control is not None
        usable, test = np.isfinite(self.mean), np.unique(np.nan_to_num(self.control), return_inverse=True)[1]
        counts = np.where(usable, [self.successes, self.control_successes], 0)
        trials = np.where(usable, [self.trials, self.control_trials], 0)
        arms = np.maximum(np.bincount(test, usable), 1)
        events, sizes = (np.array([np.bincount(test, x[0]), np.bincount(test, x[1]) / arms]) for x in (counts, trials))
        pooled = (events.sum(axis=0) + 0.5) / (sizes.sum(axis=0) + 1)
        sides = np.array([sizes[1], -sizes[0]]) / np.maximum(sizes.sum(axis=0), 1)
        likely, trials = expit(logit(pooled) + log_odds_ratio * sides)[:, test], np.where(usable, trials, 1)
        borrowed = (BORROWED_EVENTS if self.effect == "difference" else _BORROWED_FOR_RATIOS) / (likely * (1 - likely))
        rates = (counts + borrowed * likely) / (trials + borrowed)
        if self.effect == "difference":
            link, slope = rates, np.ones(())
        elif self.effect == "log-odds":
            link, slope = logit(rates), rates * (1 - rates)
        else:
            link, slope = np.log(rates), rates
        return link + (counts / trials - rates) / slope, rates * (1 - rates) / trials / slope**2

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
        return cls(
            mean=np.where(usable, scores[0] - scores[1], np.nan),
            unit_se=np.where(usable, np.sqrt(variances.sum(axis=0)), np.inf),
            size=size,
            squares=nothing,
            squares_df=nothing,
            sigma=1.0,
            transform="log1p" if effect == "relative" else "identity",
            successes=successes,
            trials=trials,
            control_successes=control_successes,
            control_trials=control_trials,
            effect=effect,
            shift=nothing,
        )
