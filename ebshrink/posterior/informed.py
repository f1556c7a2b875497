"""An outcome's own prior, mixed with what each group's other outcomes say."""

from dataclasses import dataclass

import numpy as np

from ebshrink.likelihoods.sample import Sample
from ebshrink.methods.auto import with_own_noise
from ebshrink.numerics.distributions import ORDINARY, Precision
from ebshrink.numerics.mixture_weights import normalise
from ebshrink.numerics.types import TINY
from ebshrink.priors.rule import Components, Point, Rule


@dataclass(frozen=True)
class InformedRule(Rule):
    """For a sample that is `informed`. The target stays that of the outcome's own prior."""

    alone: Rule
    components: int
    df: float | None

    @property
    def width(self) -> int:
        return self.alone.width + self.components

    @property
    def inflation(self) -> float:
        return self.alone.inflation

    @property
    def precision(self) -> Precision:
        return ORDINARY

    def extend(self, sample: Sample) -> Sample:
        return self.alone.extend(sample)

    def apply(self, sample: Sample) -> tuple[Point, Components]:
        point, alone = self.alone.apply(sample)
        if (informed := sample.informed) is None:
            return point, alone
        data, (log_weights, centres, variances) = sample.likelihood, informed.mixture()
        spreads = data.spread_at(centres, variances)
        log_densities = np.vstack([data.log_marginal(centres, spreads), point.log_density])
        weights, log_density = normalise(log_weights + log_densities)
        means, variances, shrinkage, slopes = data.update(centres, spreads)
        variances = variances + (shrinkage * slopes) ** 2 * informed.centre_variance
        joint = Components(weights[:-1] / weights[:-1].sum(axis=0), means, variances)
        if data.weighted_by_average:
            joint = with_own_noise(joint, sample.normal)
        shrinkage, estimate = (
            np.einsum("kd,kd->d", weights, np.vstack(pair))
            for pair in ((shrinkage, point.shrinkage), (means, point.estimate))
        )
        mixed = _mixed(joint._replace(weights=weights[:-1]), alone._replace(weights=weights[-1] * alone.weights))
        return Point(point.target, shrinkage, estimate, log_density), mixed

    def before_data(self, sample: Sample) -> Components:
        alone = self.alone.before_data(sample)
        if (informed := sample.informed) is None:
            return alone
        log_weights, centres, variances = informed.mixture()
        weights = np.exp(log_weights)
        joint = Components(weights[:-1], centres, variances + informed.centre_variance)
        return _mixed(joint, alone._replace(weights=np.maximum(weights[-1] * alone.weights, TINY)))


def _mixed(first: Components, second: Components) -> Components:
    return Components(*(np.vstack(pair) for pair in zip(first, second, strict=True)))
