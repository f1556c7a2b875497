"""What a model keeps of its structure, and how that places groups which it has not seen."""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
import pandas as pd

from ebshrink.effects.borrowing import as_prior
from ebshrink.errors import InputError
from ebshrink.likelihoods.sample import Sample
from ebshrink.methods.auto.size_trend import SizeRange
from ebshrink.numerics.types import Array, Mask, Rows
from ebshrink.pipeline.structure.terms import Key, Keys, Term, own_columns
from ebshrink.reduce.periods import Calendar
from ebshrink.reduce.reduced import Reduced


class TermEffects(NamedTuple):
    """A term's named levels."""

    term: Term
    variance: float
    within: tuple[int, ...]  # the terms that it lies within
    labels: list[Array]  # one array for each of its columns
    means: Array
    variances: Array  # were the effects of the terms that it lies within known
    persistence: float = 0.0  # of a parent's period: the share of its effect that carries over to the next


class States(NamedTuple):
    """Each group at the last period in which it had data."""

    labels: list[Array]
    places: Array
    drift: Array
    variance: Array  # of all that it shared then
    drift_variance: Array
    covariance: Array  # of those two


class SizeCurve(NamedTuple):
    """What a group's size adds to its base."""

    sizes: SizeRange
    slopes: Array  # of an intercept and the range's columns
    explained: float  # the part of the groups' own variance that their prior leaves to this curve


class Timeline(NamedTuple):
    """The periods, and how values move between them."""

    calendar: Calendar
    last: float  # the place of the last period with data
    wandering: Array  # the variance of the overall level's change over 0, 1, 2, … periods
    drift: float = 0.0
    lifetime: float = 1.0
    states: States | None = None

    def wandered(self, ahead: Array) -> Array:
        """The variance of the overall level's change over so many periods after the last.

        Beyond the lags that were seen, it grows by the power of the lag that it did over those: no slower than a random
        walk's and no faster than a steady trend's. A single change cannot rule the trend out.
        """
        longest, power = len(self.wandering) - 1, 2.0
        if longest > 1 and self.wandering[1] > 0:
            power = np.log(np.clip(self.wandering[-1] / self.wandering[1], longest, longest**2)) / np.log(longest)
        beyond = np.maximum(ahead / max(longest, 1), 1)
        variance: Array = np.interp(ahead, np.arange(longest + 1), self.wandering) * beyond**power
        return variance


@dataclass(frozen=True)
class Structure:
    """On the link scale and in working units. Its effects were fitted with no trend in size."""

    factors: tuple[str, ...]
    shape: tuple[int, int]  # how many columns name the parents, and the group
    coefficients: Array
    covariance: Array
    typical_columns: Array
    own: float
    rule_columns: int  # 1 if the groups' prior has a level of its own, as a free-form one must; otherwise 0
    terms: tuple[TermEffects, ...]
    timeline: Timeline | None = None
    size_curve: SizeCurve | None = None

    def place(self, part: Reduced, sample: Sample, *, size_trend: bool = False) -> Sample:
        """The sample, with each group's base taken from the stored effects. An unseen level gets its term's prior."""
        roles, timeline = part.roles, self.timeline
        if (len(roles.within), len(own_columns(roles))) != self.shape or (roles.time is None) != (timeline is None):
            raise InputError(
                "The model has effects for the labels that it was fitted to, so these data need as many --within, "
                "--group and --time columns as those had."
            )
        return self.place_keys(
            Keys.of(part, self.factors, timeline and timeline.calendar), sample, size_trend=size_trend
        )

    def place_keys(self, keys: Keys, sample: Sample, *, size_trend: bool = False) -> Sample:
        """`place`, for labels that have been read."""
        timeline = self.timeline
        ahead = wandering = np.zeros(len(sample))
        if timeline and keys.places is not None:
            ahead = np.maximum(keys.places - timeline.last, 0)
            wandering = timeline.wandered(ahead)
            keys = by_place(keys, timeline.last)
        mean, variance, fresh = self._from_levels(keys, sample, ahead)
        if timeline and timeline.states:
            drift, variance = _from_states(timeline, timeline.states, keys, sample.likelihood.informative, variance)
            mean += drift
        curve, unexplained = self.size_curve, 0.0
        if curve and size_trend:
            mean += curve.slopes[0] + curve.sizes.columns(sample.size) @ curve.slopes[1:]
        elif curve:
            unexplained = curve.explained
        base, variance = as_prior(sample.likelihood, mean, variance + fresh, self.own)
        return replace(
            sample,
            base=base,
            base_variance=variance + wandering + unexplained,
            columns=sample.columns[:, : self.rule_columns],
        )

    def _from_levels(self, keys: Keys, sample: Sample, ahead: Array) -> tuple[Array, Array, Array]:
        """The sum of the levels' effects, its variance, and that of what is new in the parents' periods to come.

        Doubt about a level reaches a group only as far as the levels within it are shrunk, as in a tree.
        """
        mean, (variance, fresh) = sample.base + sample.columns @ self.coefficients, np.zeros((2, len(sample)))
        reach = np.ones((len(self.terms) + 1, len(sample)))
        doubts = []
        for each in self.terms:
            found = _look_up(each.labels, keys.labels(each.term.columns, np.arange(len(keys))))
            kept = each.persistence**ahead if keys.is_parents_period(each.term) else 1.0
            mean += kept * np.append(each.means, 0)[found]
            fresh += (1 - kept**2) * each.variance
            doubts.append(np.append(each.variances, each.variance)[found])
            reach[[*each.within, -1]] *= doubts[-1] / each.variance
        doubts.append(np.full(len(sample), self.typical_columns @ self.covariance @ self.typical_columns))
        unusual = sample.columns - self.typical_columns
        variance += np.einsum("dp,dp->d", unusual @ self.covariance, unusual)
        return mean, variance + (reach**2 * doubts).sum(axis=0), fresh


def _from_states(line: Timeline, states: States, keys: Keys, has_data: Mask, variance: Array) -> tuple[Array, Array]:
    """Each group's last drift, faded to its period, and the variance of all that it then shares."""
    assert keys.places is not None
    found = _look_up(states.labels, keys.labels(keys.group, np.arange(len(keys))))
    elapsed = keys.places - states.places[found]
    # A drift that was learned from this very period's data would count them twice.
    known = (found >= 0) & ((elapsed > 0) | ~has_data)
    kept = np.exp(-np.abs(elapsed) / line.lifetime) * known
    carried = states.variance[found] - 2 * (1 - kept) * states.covariance[found]
    carried += (1 - kept) ** 2 * states.drift_variance[found]
    return kept * states.drift[found], np.where(known, carried, variance) + line.drift * (1 - kept**2)


def _look_up(known: list[Array], labels: list[Array]) -> Rows:
    """Each row's place among the known labels, or −1."""
    return np.asarray(pd.MultiIndex.from_arrays(known).get_indexer(pd.MultiIndex.from_arrays(labels)))


def by_place(keys: Keys, last: float) -> Keys:
    """The keys with periods named by their places, however they are written. Those to come share the last's."""
    assert keys.places is not None
    codes, places = pd.factorize(np.minimum(keys.places, last))
    period = Key(keys.columns[-1].name, codes, np.array([repr(float(place)) for place in places], dtype=object))
    return replace(keys, columns=[*keys.columns[:-1], period])
