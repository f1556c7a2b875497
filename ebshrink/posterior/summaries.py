"""What is believed about each group after seeing its data: a finite mixture, summarised a block at a time."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from ebshrink.likelihoods.normal import Normal
from ebshrink.likelihoods.sample import Sample
from ebshrink.numerics.blocks import in_blocks
from ebshrink.numerics.distributions import Distribution, Precision, ScaledBeta, moments, quantiles
from ebshrink.numerics.types import Array, Rows
from ebshrink.priors.rule import Components, Point, Rule, exactly, suits_table, tabulated

_ROUGH = Precision(negligible=1e-2, last_step=0.4)
_MOST_SHIFT, _MOST_IMBALANCE, _MOST_SKEWNESS = 0.5, 0.8, 0.9  # see `skewed`


class Summary(NamedTuple):
    """The table's columns and each group's term in the log-likelihood, in working units."""

    target: Array
    shrinkage: Array
    estimate: Array
    log_density: Array
    sd: Array
    lower: Array
    upper: Array

    def moved(self, shift: Array) -> "Summary":
        """The summary of true values that are this much higher."""
        return self._replace(**{name: getattr(self, name) + shift for name in ("target", "estimate", "lower", "upper")})


def _tolerance(columns: Array) -> Array:
    """Interpolation may err by this much. The limits are found less exactly in any case."""
    sd, ones = Summary(*columns).sd, np.ones(columns.shape[1:])
    return 2e-4 * np.array(Summary(sd, ones, sd, ones / 2, sd, 5 * sd, 5 * sd))


def skewed(components: Components, data: Normal) -> Components:
    """Each normal component as two halves that keep its mean and variance, and lean as far as the noise calls for."""
    mean, within, between = moments(*components)
    skewness = data.posterior_skewness(mean, within + between)
    if not skewness.any():
        return components
    # Halves at ±a, with the variances (1 − a²)(1 ± b), have the skewness 3ab(1 − a²).
    weights, means, variances = components
    strength = np.sqrt(np.minimum(np.abs(skewness) / _MOST_SKEWNESS, 1))
    shift = np.copysign(_MOST_SHIFT * strength, skewness)
    imbalance = _MOST_IMBALANCE * strength
    move = shift * np.sqrt(variances)
    rest = (1 - shift**2) * variances
    return Components(
        np.vstack([weights, weights]) / 2,
        np.vstack([means - move, means + move]),
        np.vstack([rest * (1 - imbalance), rest * (1 + imbalance)]),
    )


@dataclass(frozen=True)
class Posterior:
    """A rule applied to a sample. When `blind`, the groups keep their sizes and errors but their data go unseen."""

    rule: Rule
    sample: Sample
    blind: bool = False
    limits: tuple[float, float] | None = None  # of a rating scale, which normal components would spill over

    def estimates(self) -> Array:
        """The estimates alone, which cost far less than the summary, as if every group had a prior."""
        sample, place = self.sample.distinct
        rule = self.rule
        return exactly(lambda block: [rule.point(rule.extend(block)).estimate], rule, sample)[0][place]

    def summary(self, level: float) -> Summary:
        """The table's columns. `sd` is the root mean squared distance from the estimate, which the interval holds."""
        sample, place = self.sample.distinct
        distribution = self.distribution
        tail = (1 - level) / 2
        chances = np.array([tail, 1 - tail])

        def summarise(block: Sample) -> Summary:
            point, components = self._apply(block)
            mean, within, between = overall = moments(*components)
            sd = np.sqrt(within * self.rule.inflation + between + (mean - point.estimate) ** 2)
            lower, upper = quantiles(distribution, components, overall, chances, self.rule.precision)
            return Summary(*point, sd, np.minimum(lower, point.estimate), np.maximum(upper, point.estimate))

        if suits_table(self.rule, sample) and not (self.blind or self.limits):
            return Summary(*tabulated(summarise, self.rule, sample, _tolerance)).moved(sample.base)
        return Summary(*(column[place] for column in exactly(summarise, self.rule, sample)))

    def quantiles(self, chances: Array) -> Array:
        """The quantiles, as groups × `chances`, to about a fiftieth of an sd."""
        sample, place = self.sample.distinct
        distribution = self.distribution

        def search(block: Sample) -> list[Array]:
            components = self._apply(block)[1]
            overall = moments(*components)
            return [quantiles(distribution, components, overall, each, _ROUGH)[0] for each in chances[:, None]]

        if suits_table(self.rule, sample) and not self.limits:
            found = tabulated(search, self.rule, sample, lambda table: 0 * table + np.ptp(table, axis=0) / 200)
            return np.column_stack(found) + sample.base[:, None]
        return np.column_stack(exactly(search, self.rule, sample))[place]

    def tails(self, values: Array) -> list[Array]:
        """The chances of lying below and above one value, or one for each group.

        Each is summed from its own side, so that tiny ones keep their digits.
        """
        distribution = self.distribution

        def sum_tails(components: Components, at: Array) -> list[Array]:
            sides = distribution.tails(at, *distribution.parameters(components.means, components.variances))
            return [np.clip(np.einsum("kd,kd->d", components.weights, side), 0, 1) for side in sides]

        return self.about(values, sum_tails)

    def about(self, values: Array, work: Callable[[Components, Array], list[Array]]) -> list[Array]:
        """The columns that `work` makes of the groups' mixtures and of one value, or one for each group."""
        sample, values, place = self.sample.distinct_about(values)
        columns = in_blocks(lambda rows: work(self._apply(sample[rows])[1], values[rows]), len(sample), self._cells)
        return [column[place] for column in columns]

    def draws(self, count: int, seed: tuple[int, ...]) -> Array:
        """Groups × `count` random values."""
        distribution = self.distribution

        def draw(rows: slice) -> list[Array]:
            random = np.random.default_rng([*seed, rows.start or 0])
            block, place = self.sample[rows].distinct
            weights, means, variances = (each.T[place] for each in self._apply(block)[1])
            counts = random.multinomial(count, weights / weights.sum(axis=1, keepdims=True))
            drawn = counts > 0
            parameters = (
                each.repeat(counts[drawn]) for each in distribution.parameters(means[drawn], variances[drawn])
            )
            return [random.permuted(distribution.draw(random, *parameters).reshape(-1, count), axis=1)]

        return in_blocks(draw, len(self.sample), max(self._cells, count))[0]

    def components(self, rows: Rows) -> Components:
        """The mixtures of these groups."""
        return self._apply(self.sample[rows])[1]

    def _apply(self, block: Sample) -> tuple[Point, Components]:
        block = self.rule.extend(block)
        point, components = self.rule.apply(
            replace(block, likelihood=block.likelihood.blank()) if self.blind else block
        )
        if block.confounded_variance is not None and not self.blind:
            components = components._replace(variances=components.variances + block.confounded_variance)
        if block.likelihood.weighted_by_average and not self.blind:
            components = skewed(components, block.normal)
        if block.unplaced is None:
            return point, components
        estimate, mean, variance = block.likelihood.unshrunk()
        means = np.where(block.unplaced, mean, components.means)
        variances = np.where(block.unplaced, variance, components.variances)
        alone = Point(np.nan * estimate, 0 * estimate, estimate, np.nan * estimate)
        point = Point(*(np.where(block.unplaced, *pair) for pair in zip(alone, point, strict=True)))
        return point, Components(components.weights, means, variances)

    @property
    def distribution(self) -> Distribution:
        """The family of the components."""
        return ScaledBeta(*self.limits) if self.limits else self.rule.distribution(self.sample)

    @property
    def _cells(self) -> int:
        return max(self.rule.width, 4)
