"""What every method returns: a fitted way to score groups, each on its own."""

from abc import ABC, abstractmethod
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from ebshrink.likelihoods.sample import Sample
from ebshrink.numerics.distributions import Distribution
from ebshrink.numerics.quantiles import FINE, Precision
from ebshrink.numerics.types import Array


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
    """It holds no group's data, so it can be stored."""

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

    def before_data(self, sample: Sample) -> Components:
        """The prior behind the estimates of an extended sample, on the link scale, with its centres' variances."""
        return self.apply(replace(sample, likelihood=sample.likelihood.blank()))[1]
