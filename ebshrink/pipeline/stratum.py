"""One fitted prior, with all that it takes to apply it to groups in the data's own units."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Literal, Self

import numpy as np

from ebshrink.likelihoods.base import Likelihood
from ebshrink.likelihoods.groups import Groups, NoiseModel
from ebshrink.likelihoods.sample import Sample
from ebshrink.likelihoods.scale import Scale
from ebshrink.methods.james_stein import Unshrunk
from ebshrink.numerics.blocks import serial_blas
from ebshrink.numerics.types import Array, Mask, Rows
from ebshrink.pipeline.adjustment import NamedAdjustment
from ebshrink.pipeline.strata import Key
from ebshrink.pipeline.structure.learning import LearnedStructure
from ebshrink.pipeline.structure.state import Structure
from ebshrink.pipeline.target import Target, lacking_covariates
from ebshrink.posterior.summaries import Posterior
from ebshrink.priors.rule import Rule
from ebshrink.reduce.reduced import Reduced
from ebshrink.reduce.roles import Kind, Roles
from ebshrink.settings import Settings

Obstacle = Literal["too few groups", "its noise is unknown"]


@dataclass(frozen=True)
class Stratum:
    """What is learned from one stratum's groups, without them."""

    key: Key
    noise: NoiseModel
    scale: Scale
    target: Target
    rule: Rule
    obstacle: Obstacle | None = None  # why it is not shrunk, though that was asked for
    overall: tuple[float, float] | None = None  # the mean of the true values, and its standard error
    structure: Structure | None = None
    adjustment: NamedAdjustment | None = None
    untrended_rule: Rule | None = None  # for new groups, where `rule` has a trend in size

    def place(self, rows: Rows, part: Reduced, *, size_trend: bool = False) -> "Placement":
        """Ready new groups to be scored. Their sizes may say only how long they have been watched."""
        part = self.adjustment.apply(part) if self.adjustment else part
        observed = self.noise.likelihood(part.groups)
        sample = to_sample(part, observed, self.noise, self.scale, self.target)
        if self.structure:
            sample = self.structure.place(part, sample, size_trend=size_trend)
        stratum = self if size_trend or not self.untrended_rule else replace(self, rule=self.untrended_rule)
        return Placement(stratum, rows, part, observed, sample)


@dataclass(frozen=True)
class FittedModel:
    """All that is stored."""

    kind: Kind
    family: str
    roles: Roles
    settings: Settings
    strata: tuple[Stratum, ...]


@dataclass(frozen=True)
class Placement:
    """A stratum's groups under its prior."""

    stratum: Stratum
    rows: Rows  # in the table
    part: Reduced
    observed: Likelihood  # in the units of the groups' statistics
    sample: Sample  # in working units
    learned: LearnedStructure | None = field(default=None, kw_only=True)  # from these very groups

    @property
    def posterior(self) -> Posterior:
        """In working units."""
        limits = np.array(self.stratum.noise.limits)
        if not (self.has_prior and 0 < np.ptp(limits) < np.inf) or self._beyond_limits.any():
            return Posterior(self.stratum.rule, self.sample)
        low, high = self.stratum.scale.working(limits)
        return Posterior(self.stratum.rule, self.sample, limits=(low, high))

    @property
    def has_prior(self) -> bool:
        return not isinstance(self.stratum.rule, Unshrunk)

    @cached_property
    def unshrunk(self) -> Mask:
        """The groups whose raw estimates stand."""
        unplaced = False if self.sample.unplaced is None else self.sample.unplaced
        return self.part.groups.exact | (not self.has_prior) | unplaced

    @cached_property
    def raw_se(self) -> Array:
        """By the noise that was fitted; 0, infinite or NaN for a group that has no noisy data."""
        return np.where(self.observed.informative, self.observed.raw_se(), self.part.groups.raw_se(None))

    @property
    def support(self) -> tuple[float, float]:
        """The range of the true values."""
        (low, high), (lowest, highest) = self.observed.support, self.stratum.noise.limits
        return max(low, lowest), min(high, highest)

    def clipped(self, values: Array) -> Array:
        """Each group's value within that range."""
        return np.where(self._beyond_limits, values, np.clip(values, *self.support))

    @cached_property
    def _beyond_limits(self) -> Mask:
        """A new group that lies beyond a learned limit shows that it was none."""
        raw = (self.part.adjusted.plain if self.part.adjusted else self.part.groups).raw
        beyond: Mask = np.abs(raw - np.clip(raw, *self.stratum.noise.limits)) > 1e-9 * np.abs(raw)
        return beyond

    def estimates(self) -> Array:
        """The estimates alone, which cost far less than the table."""
        shrunk = self.clipped(self.stratum.scale.value(self.posterior.estimates()))
        return np.where(self.unshrunk, self.part.groups.raw, shrunk)

    def prior_draws(self, chosen: Rows, count: int, seed: tuple[int, ...]) -> Array:
        """`count` true values from the prior of each of these groups; NaN where there is none."""
        draws = replace(self.posterior, sample=self.sample[chosen], blind=True).draws(count, seed)
        unplaced = self.unshrunk & ~self.part.groups.exact
        return np.where(unplaced[chosen, None], np.nan, self.stratum.scale.value(draws))

    def with_groups(self, groups: Groups) -> Self:
        """Other data for the same groups, with their priors held still."""
        observed = self.stratum.noise.likelihood(groups)
        sample = replace(self.sample, likelihood=self.stratum.scale.likelihood(groups, observed))
        return replace(self, part=replace(self.part, groups=groups), observed=observed, sample=sample)


def gathered(placements: Sequence[Placement], parts: Sequence[Array]) -> Array:
    """One array for each stratum, as one in the order of the table."""
    if len(parts) == 1:
        return parts[0]
    whole = np.empty(sum(map(len, parts)))
    whole[np.concatenate([each.rows for each in placements])] = np.concatenate(parts)
    return whole


@serial_blas()
def estimates(placements: Sequence[Placement], groups: Groups | None = None) -> Array:
    """Every group's estimate from its own data or, with the priors held still, from these."""
    if groups is not None:
        placements = [each.with_groups(groups[each.rows]) for each in placements]
    return gathered(placements, [each.estimates() for each in placements])


def to_sample(part: Reduced, observed: Likelihood, noise: NoiseModel, scale: Scale, target: Target) -> Sample:
    """The groups in working units, with the design of their target."""
    groups, likelihood = part.groups, scale.likelihood(part.groups, observed)
    if target.is_named:
        base, columns = target.centres(part, observed, likelihood, scale), np.empty((len(groups.size), 0))
    else:
        base, columns = np.zeros(len(groups.size)), target.design(part)
    if part.adjusted:
        base = base + part.adjusted.offset / scale.unit
    unplaced = lacking_covariates(part, target.columns)
    size = (part.adjusted.plain if part.adjusted else groups).size
    if part.kind == "ratios":  # which are already adjusted for size, and so get no trend in it
        size = np.full(len(size), np.nan)
    return Sample(
        likelihood,
        base,
        columns,
        size,
        frequency=np.ones(len(base)),
        unplaced=unplaced if unplaced.any() else None,
        df=noise.df(groups),
    )
