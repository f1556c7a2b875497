"""The forecast of a structural series.

One series says little about so many variances, so the forecast does not rest on their mode: it is averaged over a grid
of them, each weighted by its evidence. The series has no start, so all is worked out from its steps.
"""

from collections.abc import Iterable
from itertools import product
from typing import NamedTuple

import numpy as np
import scipy  # it loads linalg on first use, which a plain fit is spared
from scipy.special import gammaln, stdtrit

from ebshrink.latent.structural import PathPart, part_covariances
from ebshrink.numerics.blocks import in_blocks
from ebshrink.numerics.mixture_weights import normalise
from ebshrink.numerics.types import Array

# Each part's variance as a multiple of the noise's. Then a walk's prior chance, or the odds on the part against none.
_WALKS = {0.0: 0.1, 0.3: 0.2, 3.0: 0.3, 100.0: 0.4}
_TRENDS = dict.fromkeys((0.03, 0.3, 3.0, 30.0, 1000.0), 0.1)  # for each lifetime
_SEASONS = dict.fromkeys((2.0, 20.0, 200.0, 1e4), 0.04)  # for each shape
_CAUTION = 0.3  # times the odds on a trend, or on a season that has yet to repeat; for the mean, but not the variance
_MOST_CHANGING = 200.0  # of a season's variance; any more is fixed
_FAR_LAST, _FAR_SCALE = 0.02, 5.0  # the chance that the last period is far off; and its Cauchy scale, in sds
_REACH = 1.8  # sds, at which a forecast has a far last period
_WIDEST_T = 4.0  # how far a t's wider interval may inflate a variance
_UNSEEN_WALK = 10.0  # over the square of the periods, as a multiple of their noise
_ROUNDOFF = 1e-13  # of the levels' errors, which share a large part that their steps lose
_SCALINGS, _LEAST_SCALING = 2, 1e-3


class PastLevels(NamedTuple):
    """Estimates of the shared level, the last of them at place 0."""

    places: Array
    levels: Array
    noise: Array  # the covariance of their errors
    far: Array  # what far periods and jumps add to that of the true levels
    step: float  # about the variance of an ordinary change from one to the next


class _Models(NamedTuple):
    """Each model of the grid, with its steps whitened: each is made independent of those before, and has an sd of 1."""

    variances: Array  # models × parts
    steps: Array  # models × steps
    sds: Array  # what those were divided by
    with_future: Array  # models × steps × periods ahead: their covariances with the level then


class _Forecasts(NamedTuple):
    """Each model's forecast, from its first few steps."""

    evidence: Array
    means: Array  # models × periods ahead
    scales: Array  # what multiplies its variances, under Jeffreys' prior
    widening: Array  # the same, for intervals as wide as Student's t
    reach: Array  # a variance that is added to every period's

    @classmethod
    def of(cls, models: _Models, used: int) -> "_Forecasts":
        steps = models.steps[:, :used]
        scales = np.maximum(np.mean(steps**2, axis=1), _LEAST_SCALING)
        evidence = gammaln(used / 2) - used * np.log(np.pi * used * scales) / 2 - np.log(models.sds[:, :used]).sum(1)
        evidence[0] -= used * (scales[0] - 1 - np.log(scales[0])) / 2  # the still level has no scale to learn
        means = np.einsum("kph,kp->kh", models.with_future[:, :used], steps)
        widening = scales * min((stdtrit(used, 0.975) / 1.96) ** 2, _WIDEST_T)
        return cls(evidence, means, scales, widening, reach=np.zeros(len(scales)))

    @classmethod
    def without_last(cls, models: _Models, weight: float) -> "_Forecasts":
        """The forecasts if the last period is far off by itself. It has this `weight` in the level they start from."""
        before = cls.of(models, models.steps.shape[1] - 1)
        sds = models.sds[:, -1]
        gap = models.steps[:, -1] * sds
        width = _FAR_SCALE * np.sqrt(before.scales) * sds
        evidence = before.evidence + np.log(_FAR_LAST * width / (np.pi * (width**2 + gap**2)))
        return before._replace(evidence=evidence, means=before.means - weight * gap[:, None], reach=(gap / _REACH) ** 2)


def forecast(past: PastLevels, cycle: float, anchor: Array, horizon: int) -> tuple[Array, Array]:
    """The mean and covariance of the level 0, 1, 2, … periods ahead, less the `anchor` times the true past levels.

    The last period may be far off by itself, as a partial month is. The data cannot tell that from a lasting change, so
    forecasts then pass over it, but their intervals reach it. Likewise a trend needs more evidence to move the mean
    than to widen the intervals.
    """
    count = len(past.places)
    repeats = cycle <= -past.places[0]
    places = np.append(past.places, np.arange(1.0, horizon + 1))
    origin = np.append(anchor, np.zeros(horizon))
    grid, prior = _grid(cycle, repeats=repeats)
    parts = part_covariances(places, cycle, origin)
    # Jumps last, so the future has them all, as does the last period. It has no other period's far part.
    with_far = past.far[-1] - past.far @ anchor
    models = _whitened_models(past, grid, parts, with_far)
    cases = [_Forecasts.of(models, count - 1)]
    if count > 2:
        cases.append(_Forecasts.without_last(models, anchor[-1]))
    evidence, means, _, widening, reach = map(np.concatenate, zip(*cases, strict=True))
    evidence += np.tile(np.log(prior), len(cases))
    doubtful = grid[:, PathPart.FADING_TREND : PathPart.ROUGH_SEASON if repeats else None].any(axis=1)
    penalties = np.where(doubtful, np.log(_CAUTION), 0.0)
    mean = normalise(evidence + np.tile(penalties, len(cases)))[0] @ means

    weights = normalise(evidence)[0]
    gaps = means - mean
    by_case = (weights * widening).reshape(len(cases), -1)
    shares = by_case.sum(axis=0)
    by_step = np.column_stack([np.tile(shares[:, None], count - 2), by_case[0]])  # a far last step explains nothing
    explained = (models.with_future * np.sqrt(by_step)[..., None]).reshape(-1, horizon)
    covariance = np.tensordot(shares @ models.variances, parts[:, count:, count:], 1) - explained.T @ explained
    covariance += shares.sum() * (with_far[-1] - with_far @ anchor) + weights @ reach + (gaps.T * weights) @ gaps
    np.fill_diagonal(covariance, np.maximum(covariance.diagonal(), 0))
    return np.pad(mean, (1, 0)), np.pad(covariance, (1, 0))


def _whitened_models(past: PastLevels, grid: Array, parts: Array, with_far: Array) -> _Models:
    """The grid's models, whitened a few at a time, since each has a matrix of the steps' covariances."""
    count = len(past.places)
    steps = np.diff(past.levels)
    known = of_steps(past.noise + past.far) + _ROUNDOFF * past.noise.max() * np.eye(count - 1)
    among_steps = of_steps(parts[:, :count, :count])
    with_future = np.diff(parts[:, :count, count:], axis=1)

    def whitened(some: slice) -> _Models:
        shapes = np.tensordot(grid[some], among_steps, 1)
        scales = _scales(steps, known, shapes, past.step)
        variances = scales[:, None] * grid[some]
        roots = np.linalg.cholesky(known + scales[:, None, None] * shapes)
        given = np.tensordot(variances, with_future, 1) + np.diff(with_far)[:, None]
        sds = roots.diagonal(axis1=1, axis2=2).copy()
        return _Models(variances, _whitened(roots, [steps] * len(roots)), sds, _whitened(roots, given))

    return _Models(*in_blocks(whitened, len(grid), count**2 // 4))


def unseen_changes(past: PastLevels, count: int) -> Array:
    """The covariance of changes of the level that are too small for its noise to have shown.

    One group's forecast can do without them, but not a total of many. Each part is about as large as the standard
    error of its variance.
    """
    noise = of_steps(past.noise).diagonal().mean() / 2
    periods = len(past.places)
    ahead = np.arange(count)
    walk = _UNSEEN_WALK / periods**2 * np.minimum.outer(ahead, ahead)
    white = np.diag(ahead > 0) * np.sqrt(2 / periods)
    unseen: Array = noise * (walk + white)
    return unseen


def _grid(cycle: float, *, repeats: bool) -> tuple[Array, Array]:
    """A row of the parts' variances for each model, and each one's prior weight.

    The first is a still level. It has the weight of all the others for each e-fold of their scale. Until some phase
    has been seen twice, only a smooth season can be told from noise or a walk.
    """
    shapes = (
        [PathPart.ROUGH_SEASON, PathPart.JOINED_SEASON, PathPart.SMOOTH_SEASON] if repeats else [PathPart.SMOOTH_SEASON]
    )
    part = np.eye(len(PathPart))
    none = (np.zeros(len(PathPart)), 1.0)
    walks = [(part[PathPart.NOISE] + size * part[PathPart.WALK], chance) for size, chance in _WALKS.items()]
    trends = [
        (size * part[at], odds)
        for at in (PathPart.FADING_TREND, PathPart.LASTING_TREND)
        for size, odds in _TRENDS.items()
    ]
    seasons = [
        (size * part[at + 1] + min(size, _MOST_CHANGING) * (part[at] - part[at + 1]), odds)
        for at in (shapes if cycle else [])
        for size, odds in _SEASONS.items()
    ]
    models = list(product(walks, [none, *trends], [none, *seasons]))
    sizes = [sum(variances for variances, _ in model) for model in models]
    prior = np.prod([[odds for _, odds in model] for model in models], axis=1)
    return np.array([none[0], *sizes]), np.append(1, prior / prior.sum())


def _scales(steps: Array, known: Array, shapes: Array, step: float) -> Array:
    """Roughly what must multiply each of the `shapes`, for the steps to have it and the `known` covariance."""
    if len(steps) > 2:  # the last may be far
        steps, known, shapes = steps[:-1], known[:-1, :-1], shapes[:, :-1, :-1]
    scales: Array = step / np.maximum(shapes.diagonal(axis1=1, axis2=2).mean(axis=1), 1)  # the still level has none
    for _ in range(_SCALINGS):
        roots = np.linalg.cholesky(known + scales[:, None, None] * shapes)
        scales *= np.maximum(np.mean(_whitened(roots, [steps] * len(roots)) ** 2, axis=1), _LEAST_SCALING)
    return scales


def of_steps(covariances: Array) -> Array:
    """The covariance of the changes between some levels, from that of the levels."""
    return np.diff(np.diff(covariances, axis=-2))


def _whitened(roots: Array, values: Iterable[Array]) -> Array:
    solve = scipy.linalg.lapack.dtrtrs  # as it is, since the matrices are many and small
    return np.array([solve(root.T, each, trans=1)[0] for root, each in zip(roots, values, strict=True)])
