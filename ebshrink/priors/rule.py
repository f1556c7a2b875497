"""What every method returns: a fitted rule that scores each group on its own; and how it is applied to many groups.

Groups are scored a block at a time. Very many estimates under a flexible prior are instead read off a table, in which
each is known by its distance from its base and by its variance.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from ebshrink.likelihoods.sample import Sample
from ebshrink.numerics.blocks import in_blocks
from ebshrink.numerics.distributions import FINE, ORDINARY, Distribution, Precision
from ebshrink.numerics.interpolation import interpolate
from ebshrink.numerics.types import Array, Mask

_FEWEST_GROUPS = 20_000
_Z_STEP, _LOG_VARIANCE_STEP = 0.2, 0.3  # the longest that are worth trying
_EVEN_WITHIN = 2.0  # standard errors of the base; further out the steps widen in proportion

Work = Callable[[Sample], Sequence[Array]]  # columns of results for a block of groups


class Components(NamedTuple):
    """The posterior of each group of a block, as a mixture; every array is components × groups."""

    weights: Array
    means: Array
    variances: Array


class Point(NamedTuple):
    """What a rule reports for each group of a block."""

    target: Array
    shrinkage: Array
    estimate: Array
    log_density: Array  # of its data, under the prior behind the estimate; NaN where there is none


class Rule(ABC):
    """A fitted way to score groups. It holds no group's data, so it can be stored."""

    df: float | None  # of the t distributions that an estimated σ² leads to

    @property
    def width(self) -> int:
        """The number of components."""
        return 1

    @property
    def inflation(self) -> float:
        """What turns the components' variances into those that `sd` reports."""
        return 1.0

    @property
    def precision(self) -> Precision:
        """How exactly its intervals are worth finding."""
        return FINE

    def distribution(self, sample: Sample) -> Distribution:
        """The family of the components."""
        return sample.likelihood.distribution(self.df or np.inf)

    def extend(self, sample: Sample) -> Sample:
        """The sample with any columns that the rule derives from the groups' sizes and standard errors."""
        return sample

    @abstractmethod
    def apply(self, sample: Sample) -> tuple[Point, Components]:
        """Score an extended sample."""

    def point(self, sample: Sample) -> Point:
        """The first half of `apply`, which a rule may be able to find for less."""
        return self.apply(sample)[0]

    def before_data(self, sample: Sample) -> Components:
        """The prior behind the estimates of an extended sample, on the link scale, with its centres' variances."""
        return self.apply(replace(sample, likelihood=sample.likelihood.blank()))[1]


def exactly(work: Work, rule: Rule, sample: Sample) -> list[Array]:
    """The work's columns for all the groups, a block at a time."""
    return in_blocks(lambda rows: work(sample[rows]), len(sample), max(rule.width, 4))


def suits_table(rule: Rule, sample: Sample) -> bool:
    """Whether the prior is a flexible one, and the groups are many and differ in nothing that a table leaves out."""
    data = sample.likelihood
    if len(sample) < _FEWEST_GROUPS or rule.precision is not ORDINARY or not data.gaussian or data.weighted_by_average:
        return False
    complete = (
        sample.unplaced is None
        and sample.missing_variance is None
        and sample.confounded_variance is None
        and sample.informed is None
    )
    return sample.parameters <= 1 and complete and not np.ptp(np.nan_to_num(sample.size))


def tabulated(work: Work, rule: Rule, sample: Sample, tolerance: Callable[[Array], Array]) -> list[Array]:
    """As `exactly`, with each group moved to a base of 0. `tolerance` turns columns into their allowed errors."""
    sample = replace(sample, likelihood=replace(sample.normal, x=sample.normal.x - sample.base), base=0 * sample.base)
    usual = _has_usual_scale(sample)
    like = sample[usual.argmax(keepdims=True)]
    points = np.where(usual, _coordinates(sample), np.nan)
    taken, columns = interpolate(lambda at: exactly(work, rule, _groups_at(at, like)), points, tolerance)
    if not taken.any():
        return exactly(work, rule, sample)
    if (rest := np.flatnonzero(~taken)).size:
        for column, exact in zip(columns, exactly(work, rule, sample[rest]), strict=True):
            column[rest] = exact
    return columns


def _has_usual_scale(sample: Sample) -> Mask:
    """A table holds one scale of the spread. Where only a few levels have their own, most groups share the median."""
    scales = np.broadcast_to(sample.scales, len(sample))
    usual: Mask = scales == np.quantile(scales, 0.5, method="lower")
    return usual


def _coordinates(sample: Sample) -> Array:
    data = sample.normal
    variances = [data.variance] if sample.base_variance is None else [data.variance, sample.base_variance]
    distance = np.arcsinh(data.z(sample.base) / _EVEN_WITHIN) * _EVEN_WITHIN
    with np.errstate(divide="ignore"):
        return np.vstack([distance / _Z_STEP, np.log(variances) / _LOG_VARIANCE_STEP])


def _groups_at(coordinates: Array, like: Sample) -> Sample:
    """The inverse of `_coordinates`, for groups that are otherwise `like` this one."""
    alike = like[np.zeros(coordinates.shape[1], dtype=np.intp)]
    variance, *of_base = np.exp(coordinates[1:] * _LOG_VARIANCE_STEP)
    x = np.sinh(coordinates[0] * _Z_STEP / _EVEN_WITHIN) * _EVEN_WITHIN * np.sqrt(variance)
    data = replace(alike.normal, x=x, variance=variance)
    return replace(alike, likelihood=data, base_variance=of_base[0] if of_base else None)
