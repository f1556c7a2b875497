"""A prior is a blend of mixtures, and its posterior is one mixture of all their components."""

from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np

from ebshrink.likelihoods.base import Update
from ebshrink.likelihoods.sample import Sample
from ebshrink.numerics.distributions import StudentT
from ebshrink.numerics.mixture_weights import normalise
from ebshrink.numerics.quantiles import FINE, ORDINARY, Precision
from ebshrink.numerics.types import Array
from ebshrink.priors.mixture import Mixture, Nodes, Weighed
from ebshrink.priors.rule import Components, Point, Rule


class Part(NamedTuple):
    """A mixture, and its share of a blend."""

    mixture: Mixture
    share: float = 1.0


Blend = tuple[Part, ...]


@dataclass(frozen=True)
class Prior(Rule):
    """`belief` gives intervals and tail chances. It gives the estimates too, unless there is a `best` fit for them."""

    belief: Blend
    best: Blend = ()
    df: float | None = None
    unbounded: bool = False  # so few groups that the prior has no finite variance

    @property
    def width(self) -> int:
        return sum(len(mixture.weights) for mixture, _ in self.belief)

    @property
    def inflation(self) -> float:
        return StudentT(self.df or np.inf).inflation

    @property
    def precision(self) -> Precision:
        return FINE if all(isinstance(mixture, Nodes) for mixture, _ in self.belief) else ORDINARY

    def apply(self, sample: Sample) -> tuple[Point, Components]:
        best = self.best or self.belief
        updated = {id(mixture): _update(mixture, sample, competes=True) for mixture, _ in best}
        for mixture, _ in self.belief:
            if id(mixture) not in updated:  # some serve in both
                updated[id(mixture)] = _update(mixture, sample, competes=len(self.belief) > 1)
        for_estimates = _blended(best, updated, sample)

        target, shrinkage, estimate = np.zeros((3, len(sample)))
        for (mixture, share), (weights, update) in zip(best, for_estimates, strict=True):
            targets = sample.likelihood.mean_at(sample.centres(mixture.coefficients))
            target += share * (mixture.weights @ targets if len(targets) > 1 else targets[0])
            shrinkage += np.einsum("kd,kd->d", weights, update.shrinkage)
            estimate += np.einsum("kd,kd->d", weights, update.mean)
        log_densities = [np.log(share) + updated[id(mixture)].weighed.log_density for mixture, share in best]
        point = Point(target, np.minimum(shrinkage, 1), estimate, normalise(np.array(log_densities))[1])

        for_intervals = _blended(self.belief, updated, sample) if self.best else for_estimates
        parts = [
            (weights, update.mean, mixture.posterior_variances(sample, *update[1:]))
            for (mixture, _), (weights, update) in zip(self.belief, for_intervals, strict=True)
        ]
        return point, Components(*map(_joined, zip(*parts, strict=True)))

    def before_data(self, sample: Sample) -> Components:
        parts, ones = [], np.ones(len(sample))
        for mixture, share in self.best or self.belief:
            _, centres, spreads = mixture.place(sample)
            variances = spreads / sample.likelihood.spread_at(centres, np.ones(()))
            variances = variances + sample.centre_variances(mixture.covariance) + mixture.offset_variances[:, None]
            parts.append(np.broadcast_arrays(share * mixture.weights[:, None] * ones, centres, variances))
        return Components(*map(_joined, zip(*parts, strict=True)))

    def mean_target_variance(self, sample: Sample) -> float:
        """The variance on the link scale of the groups' average target, within each part of the blend."""
        typical, variance = self.extend(sample).columns.mean(axis=0), 0.0
        for mixture, share in self.best or self.belief:
            (weights, covariances), row = mixture.coefficient_posterior(), typical[: mixture.coefficients.shape[1]]
            targets = mixture.coefficients @ row
            variance += share * float(weights @ (covariances @ row @ row + (targets - weights @ targets) ** 2))
        return variance

    def with_part(self, part: Part) -> Self:
        """The prior with one more mixture, which takes its share from the others."""
        belief, best = (
            (*(Part(mixture, share * (1 - part.share)) for mixture, share in blend), part)
            for blend in (self.belief, self.best)
        )
        return replace(self, belief=belief, best=best)


def pooled_coefficients(*blend: Part, terms: int | None = None) -> tuple[Array, Array]:
    """The mean and covariance of the target's first coefficients, by the law of total variance."""
    rows = [mixture.coefficient_posterior() for mixture, _ in blend]
    weights = np.concatenate([part.share * weights for part, (weights, _) in zip(blend, rows, strict=True)])
    coefficients = np.concatenate([mixture.coefficients[:, :terms] for mixture, _ in blend])
    covariances = np.concatenate([covariance[:, :terms, :terms] for _, covariance in rows])
    mean = weights @ coefficients
    gaps = coefficients - mean
    return mean, covariances.T @ weights + (gaps.T * weights) @ gaps


class _Updated(NamedTuple):
    weighed: Weighed
    components: Update


def _update(mixture: Mixture, sample: Sample, *, competes: bool) -> _Updated:
    """Nodes keep their weights, so their densities are spared unless they compete for the groups."""
    placed = mixture.place(sample)
    if isinstance(mixture, Nodes) and not competes:
        weighed = Weighed(mixture.weights[:, None], np.full(len(sample), np.nan), np.zeros(len(sample)))
    else:
        weighed = mixture.weighed(sample, placed)
    return _Updated(weighed, sample.likelihood.update(placed.centres, placed.spreads))


def _blended(blend: Blend, updated: dict[int, _Updated], sample: Sample) -> list[tuple[Array, Update]]:
    """Each mixture's posterior weights, which include its share, and its components' posteriors."""
    parts = [updated[id(mixture)] for mixture, _ in blend]
    shares = normalise(np.log([[share] for _, share in blend]) + [part.weighed.log_credit for part in parts])[0]
    shares = np.array([mixture.heeded(sample, share) for (mixture, _), share in zip(blend, shares, strict=True)])
    shares /= shares.sum(axis=0)
    return [(part.weighed.weights * share, part.components) for part, share in zip(parts, shares, strict=True)]


def _joined(arrays: tuple[Array, ...]) -> Array:
    return np.concatenate(arrays) if len(arrays) > 1 else arrays[0]
