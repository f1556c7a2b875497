"""Rows that lack an adjuster cannot be adjusted, but their outcomes show what leaving them out does to a group.

Such rows may do worse than a group's others for two reasons. Perhaps the outcome loses the record, as when the dead are
not asked their age. Leaving them out then flatters the groups that lose most. Or perhaps those rows were at more risk
all along, as emergencies are, and then leaving them out is fair. One group's rows look the same either way. But only
the right answer leaves the groups' values unrelated to how much they lose, so the two are weighed by that.
"""

from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np

from ebshrink.likelihoods.counts import Counts
from ebshrink.likelihoods.groups import Groups
from ebshrink.likelihoods.normal import Measurements
from ebshrink.numerics.interpolation import ramp
from ebshrink.numerics.mixture_weights import normalise
from ebshrink.numerics.types import TINY, Array
from ebshrink.terms.base import check

_PLAIN = (2.0, 3.5)  # a z, over which a gap fades in
_SHARES = np.linspace(0, 1, 11)  # of the gap that is selection
_SHARES_PRIOR = np.array([1 / 3, *[1 / 27] * 9, 1 / 3])


class IncompleteGaps(NamedTuple):
    """Each group's incomplete rows against its complete ones. All are 0 for a group that lacks either kind."""

    share: Array  # of the group that is incomplete
    gap: Array  # their mean less the others'
    precision: Array  # of the gap

    @classmethod
    def of(cls, whole: Groups | None, complete: Groups, sigma: float | None) -> Self:
        """From the groups' statistics over all their rows, if any is incomplete, and over the complete ones."""
        whole = complete if whole is None else whole
        kept, every = (_weight(each) for each in (complete, whole))
        share = np.where((kept > 0) & (kept < every * (1 - 1e-9)), 1 - kept / np.maximum(every, TINY), 0.0)
        gap = np.where(share > 0, whole.raw - complete.raw, 0.0) / np.maximum(share, TINY)
        return cls(share, gap, share / _noise(complete, sigma))


@dataclass(frozen=True)
class IncompleteRows:
    """What was learned of the gaps, in the units of the raw estimates."""

    gap: float  # their mean
    gap_variance: float  # from group to group
    shift: float  # of the whole table's mean, when the incomplete rows are put back
    selection: float  # the share of the gap that the outcome causes, and which is therefore the group's own
    selection_variance: float

    def __post_init__(self) -> None:
        check(min(self.gap_variance, self.selection_variance) >= 0, "a variance is negative")

    @classmethod
    def learn(cls, gaps: IncompleteGaps, adjusted: Groups) -> Self | None:
        """None where the incomplete rows do about as well as the others, so that leaving them out is harmless."""
        share, gap, precision = gaps
        if not precision.any():
            return None
        mean = float(precision @ gap / precision.sum())
        excess = precision * (gap - mean) ** 2 - (precision > 0) * (1 - precision / precision.sum())
        variance = float(excess.sum() / precision.sum()) * ramp(_z(excess), *_PLAIN)
        # One group's rows can show a gap, but not a gap that groups share.
        z = abs(precision @ gap) / np.sqrt(max(precision.sum(), np.sum((precision * (gap - mean)) ** 2)))
        found = cls(mean * ramp(z, *_PLAIN), max(variance, 0), 0.0, 0.0, 0.0)
        if not (found.gap or found.gap_variance):
            return None

        known = np.isfinite(noise := _noise(adjusted, adjusted.pooled_sigma()))
        losses, noise, sizes = found._losses(gaps)[known], noise[known], (_weight(adjusted) / (1 - share))[known]
        shift, rise = float(np.average(losses, weights=sizes)), precision @ gap / sizes.sum()
        scores = []
        for each in _SHARES:
            values = adjusted.raw[known] + each * losses
            weights = 1 / (noise + max(values.var() - noise.mean(), 0))
            values -= np.average(values, weights=weights)
            # Where the outcome loses records, worse groups lose more for that reason alone.
            habits = share[known] - np.average(share[known], weights=weights) - each * rise * values
            scores.append(-((weights * values @ habits) ** 2) / (weights @ habits**2 + TINY) / 2)
        chances = normalise(np.array(scores) + np.log(_SHARES_PRIOR))[0]
        selection = float(chances @ _SHARES)
        return replace(
            found, shift=shift, selection=selection, selection_variance=float(chances @ (_SHARES - selection) ** 2)
        )

    def restored(self, gaps: IncompleteGaps, adjusted: Groups, sigma: float | None) -> Groups:
        """The groups with the incomplete rows put back, and more noise for the uncertainty in how to do so."""
        losses = self._losses(gaps) - self.shift
        moved = adjusted.shifted(self.shift + self.selection * losses)
        growth = 1 + self.selection_variance * losses**2 / _noise(adjusted, sigma)
        if isinstance(moved, Measurements):
            return replace(moved, unit_se=moved.unit_se * np.sqrt(growth))
        assert isinstance(moved, Counts)
        fewer = replace(moved, count=moved.count / growth, size=moved.size / growth)
        if moved.count_squares is None or moved.size_squares is None:
            return fewer
        squares = moved.count_squares - (moved.count - fewer.count) * moved.count * moved.step
        return replace(fewer, count_squares=squares, size_squares=moved.size_squares / growth**2)

    def _losses(self, gaps: IncompleteGaps) -> Array:
        """What leaving its incomplete rows out took off each group's mean, luck aside."""
        own = self.gap_variance * gaps.precision / (1 + self.gap_variance * gaps.precision)
        return gaps.share * (self.gap + own * (gaps.gap - self.gap))


def _z(terms: Array) -> float:
    return float(terms.sum() / np.sqrt(terms @ terms + TINY))


def _weight(groups: Groups) -> Array:
    return groups.unit_se**-2 if isinstance(groups, Measurements) else groups.size


def _noise(groups: Groups, sigma: float | None) -> Array:
    """The variance of each raw estimate, for counts at the table's rate; infinite where there is none."""
    if isinstance(groups, Counts):
        rate = (groups.count.sum() + 0.5) / (groups.size.sum() + 1)
        noise = groups.likelihood(None).noise_variance(np.full(len(groups.size), rate))
    else:
        noise = groups.raw_se(sigma) ** 2
    return np.where(noise > 0, noise, np.inf)
