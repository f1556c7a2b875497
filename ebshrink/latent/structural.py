"""One series of levels, as noise, a random walk, a trend that may fade and a season (Harvey 1989).

Any period may also be far off by itself, or start a lasting jump. Each part is given by half the variance of its change
over a lag, so the series needs no start, and its periods may be uneven.
"""

from dataclasses import dataclass, replace
from enum import IntEnum
from functools import cached_property
from typing import Self

import numpy as np

from ebshrink.latent.blocks import BlockVariance, Correlated, Normals, Parameter
from ebshrink.latent.tails import widening
from ebshrink.numerics.types import TINY, Array, Rows

_SLOPE_LIFETIMES = (5.0, 200.0)  # periods
_SEASON_LIFETIME = 200.0  # cycles
_PART_POWER = 0.2  # times the usual, in the hyperprior of a part that the noise can stand in for
_VAGUE = 1e4  # times the levels' variance
_JITTER = 1e-9


class PathPart(IntEnum):
    """Each shape of season changes slowly, and is followed by one that is fixed."""

    NOISE, WALK, FADING_TREND, LASTING_TREND = range(4)
    ROUGH_SEASON, FIXED_ROUGH, JOINED_SEASON, FIXED_JOINED, SMOOTH_SEASON, FIXED_SMOOTH = range(4, 10)


def part_covariances(places: Array, cycle: float, origin: Array) -> Array:
    """For each part, the covariance of its distances from its mean with the weights `origin`."""
    lags = np.abs(places[:, None] - places)
    # A slope that is an Ornstein-Uhlenbeck process, summed (Taylor, Cumberland and Sy 1994).
    trends = [life * (lags + life * np.expm1(-lags / life)) for life in _SLOPE_LIFETIMES]
    turns = lags / (cycle or 1.0)
    # A season's phases are independent, or follow a periodic spline that is linear or cubic (Wahba 1990).
    apart = np.abs(turns - np.round(turns))
    shapes = np.minimum(apart * cycle, 1), 6 * apart * (1 - apart), 30 * (apart * (1 - apart)) ** 2
    seasons = [1 - (1 - shape) * kept for shape in shapes for kept in (np.exp(-turns / _SEASON_LIFETIME), 1)]
    halves = np.array([lags > 0, lags / 2, *trends, *seasons], dtype=np.float64)
    to_origin = halves @ origin
    covariances: Array = to_origin[:, :, None] + to_origin[:, None] - halves - (to_origin @ origin)[:, None, None]
    return covariances


@dataclass(frozen=True, eq=False, kw_only=True)
class StructuralSeries(Correlated):
    """Its parameters are the variances of the noise, the walk, the trend, any season, and any earlier periods.

    Only the recent periods, at `places`, are correlated. Earlier ones are independent, which keeps a long series quick.
    """

    places: Array
    cycle: float = 0.0
    centred: bool = True  # whether an intercept has the periods' mean
    jumps: Array | float = 0.0  # the variance of one at each recent period but the first two and the last

    @property
    def count(self) -> int:
        return len(self.places)

    @property
    def repeats(self) -> bool:
        """Whether some phase has been seen twice. Until then the fit has no season, though a forecast may."""
        return bool(0 < self.cycle <= np.ptp(self.places))

    def parameters(self, variance: Parameter) -> list[Parameter]:
        part = variance._replace(prior_power=_PART_POWER * variance.prior_power)
        recent = [variance] + [part] * (len(self._parts) - 1)
        return [*recent, variance] if self._earlier else recent

    def typical_variance(self, parameters: Array) -> float:
        jumps = np.mean(self.jumps * self._steps.T**2, axis=0).sum()
        return float(parameters[: len(self._parts)].sum() + jumps)

    def precision(self, parameters: Array) -> Array:
        return np.append(super().precision(parameters[-1:])[: self._earlier], self._inverse(parameters).diagonal())

    def coupling(self, parameters: Array) -> Array:
        return self._inverse(parameters) * (1 - np.eye(self.count))

    def scores(self, parameters: Array, mean: Array, variance: BlockVariance, noise: float) -> tuple[Array, Array]:
        pull, information = self._pull_and_information(parameters, mean, variance)
        squares = self._parts @ pull @ pull / noise
        df = np.tensordot(self._parts, information)
        if earlier := self._earlier:
            precision = self.precision(parameters)[:earlier]
            squares = np.append(squares, np.sum((precision * mean[:earlier]) ** 2) / noise)
            df = np.append(df, precision @ (1 - precision * variance.diagonal[:earlier]))
        return parameters * (squares - df) / 2, squares / np.maximum(df, TINY)

    def variates(self, parameters: Array, mean: Array) -> list[Array]:
        parts = np.zeros((len(parameters), self.size))
        earlier = self._earlier
        parts[: len(self._parts), earlier:] = self.decomposed(parameters, mean)
        parts[-1, :earlier] = parameters[-1] * (self.precision(parameters) * mean)[:earlier]
        return list(self.expand(parts))

    def decomposed(self, parameters: Array, mean: Array) -> Array:
        """The recent periods' noise, walk, trend and any season, from the posterior mean of their sum."""
        pull = self._inverse(parameters) @ mean[self._earlier :]
        parts: Array = parameters[: len(self._parts), None] * (self._parts @ pull)
        return parts

    def widened(self, parameters: Array, mean: Array, variance: BlockVariance, symmetry: float) -> tuple[Self, float]:
        """Each recent period, and each jump, is weighed as an effect. Its z does not depend on the prior given it."""
        pull, information = self._pull_and_information(parameters, mean, variance)
        contrasts = np.vstack([np.eye(self.count), self._steps])
        earlier = self._earlier
        extra = np.append(self.extra + np.zeros(self.size), self.jumps + np.zeros(len(self._steps)))
        prior = extra + np.where(np.arange(len(extra)) < earlier, parameters[-1], parameters.sum())
        learned = prior[earlier:] * np.vecdot(contrasts @ information, contrasts)
        means = np.append(mean[:earlier], prior[earlier:] * (contrasts @ pull))
        variances = np.append(variance.diagonal[:earlier], prior[earlier:] * (1 - learned))
        extra, moved = widening(means, variances, prior, extra, symmetry)
        return replace(self, extra=extra[: self.size], jumps=extra[self.size :]), moved

    def narrowed(self, share: float) -> Self:
        return replace(self, extra=share * self.extra, jumps=share * self.jumps)

    def simulate(self, parameters: Array, normals: Normals) -> Array:
        effects = normals.of_size(self.size)
        earlier = self._earlier
        effects[:, :earlier] /= np.sqrt(self.precision(parameters)[:earlier])
        effects[:, earlier:] = effects[:, earlier:] @ np.linalg.cholesky(self.ordinary(parameters) + self.far).T
        return self.expand(effects)

    def ordinary(self, parameters: Array) -> Array:
        """The prior covariance of the recent periods, but for what is `far`."""
        jitter = _JITTER * (parameters.sum() + np.max(self.far)) * np.eye(self.count)
        return np.tensordot(parameters[: len(self._parts)], self._parts, 1) + jitter

    @cached_property
    def far(self) -> Array:
        """The covariance that far periods and jumps add."""
        far: Array = self.jumps * self._steps.T @ self._steps
        return far + np.diag((self.extra + np.zeros(self.size))[self._earlier :])

    def unshrunk(self, parameters: Array, mean: Array, variance: BlockVariance) -> tuple[Array, Array]:
        """What the data alone say of the recent periods, from their posterior: estimates, and their covariance."""
        assert variance.correlated is not None
        prior, recent = self._inverse(parameters), mean[self._earlier :]
        information, axes = np.linalg.eigh(np.linalg.inv(variance.correlated) - prior)
        least = 1 / (_VAGUE * (parameters.sum() + np.max(self.far) + 1 / max(information.max(), TINY)) * self.count)
        noise = axes / np.maximum(information, least) @ axes.T
        return recent + noise @ (prior @ recent), noise

    def latest(self, parameters: Array, seen: Rows, noise: Array) -> Array:
        """The weights of the `seen` periods in the best estimate of the last level, without its noise and season."""
        covariance = (self.ordinary(parameters) + self.far)[np.ix_(seen, seen)] + noise
        lasting = parameters[1:3] @ self._parts[1:3, -1] + self.jumps * self._steps[:, -1] @ self._steps
        given, flat = np.linalg.solve(covariance, np.column_stack([lasting[seen], np.ones(len(seen))])).T
        weights: Array = given + flat * (1 - given.sum()) / flat.sum()
        return weights

    @property
    def _earlier(self) -> int:
        return self.size - self.count

    @cached_property
    def _parts(self) -> Array:
        """Each one's covariance, with a mean variance of 1 about its mean."""
        chosen = [PathPart.NOISE, PathPart.WALK, PathPart.LASTING_TREND, *[PathPart.JOINED_SEASON] * self.repeats]
        parts = part_covariances(self.places, self.cycle, np.full(self.count, 1 / self.count))[chosen]
        parts /= np.maximum(np.trace(parts, axis1=1, axis2=2) / self.count, TINY)[:, None, None]
        parts[0] = np.eye(self.count)
        parts[1:] += bool(self._earlier) or not self.centred
        return parts

    @cached_property
    def _steps(self) -> Array:
        steps = np.tri(self.count).T[2:-1]
        return steps - self.centred * steps.mean(axis=1, keepdims=True)

    def _inverse(self, parameters: Array) -> Array:
        return np.linalg.inv(self.ordinary(parameters) + self.far)

    def _pull_and_information(self, parameters: Array, mean: Array, variance: BlockVariance) -> tuple[Array, Array]:
        """ZᵀPy and ZᵀPZ for the recent periods."""
        assert variance.correlated is not None
        inverse = self._inverse(parameters)
        return inverse @ mean[self._earlier :], inverse - inverse @ variance.correlated @ inverse
