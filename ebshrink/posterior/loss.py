"""What a choice risks: each group's expected loss, and each arm's chance of being the best of its test."""

from dataclasses import replace

import numpy as np
from scipy.special import ndtr

from ebshrink.likelihoods.scale import TRANSFORMS
from ebshrink.models.controls import Controls
from ebshrink.numerics.codes import first_rows
from ebshrink.numerics.distributions import moments
from ebshrink.numerics.search import normal_rule
from ebshrink.numerics.types import TINY, Array, Rows
from ebshrink.posterior.groups import GroupPosteriors, Scores
from ebshrink.posterior.joint import Joint, Sampler
from ebshrink.priors.rule import Components
from ebshrink.settings import Settings

_NODES, _WEIGHTS = normal_rule(11)
_REACH = 8.0  # sds; the mean of a ratio is otherwise ruled by a tail that the data say nothing about
_MOST_DRAWS, _FEWEST_DRAWS = 8000, 500
_TOTAL_CELLS, _BATCH_CELLS = 20_000_000, 2_000_000
_MOST_FACTORS, _FEWEST_FACTORS, _FACTOR_CELLS = 500, 100, 2_000_000


def expected_loss(groups: GroupPosteriors, scores: Scores, reference: Array, sign: int) -> Array:
    """E max(sign·(reference − θ), 0), in the table's units. The reference is in those of the groups' statistics."""
    posterior, scale = groups.posterior, groups.stratum.scale
    distribution = posterior.distribution
    shown = TRANSFORMS[groups.groups.transform].inverse
    side = 0 if sign > 0 else 1  # a loss lies below the reference, or above it

    def integrate(components: Components, values: Array) -> list[Array]:
        weights, means, variances = components
        working = scale.working(values)
        parameters = distribution.parameters(means, variances)
        if groups.groups.transform == scale.stabiliser == "identity":
            losses = scale.unit * distribution.shortfalls(working, *parameters)[side]
        else:  # over the quantiles of the losing tail
            tail = distribution.tails(working, *parameters)[side]
            mean, within, between = moments(*components)
            losses = np.zeros(means.shape)
            reach = _REACH * np.sqrt(within + between)
            for share, weight in zip(ndtr(_NODES), _WEIGHTS, strict=True):
                gaps = sign * (distribution.quantile(np.maximum(tail * share, TINY), *parameters) - means)
                truths = shown(scale.value(np.clip(means + gaps, mean - reach, mean + reach)))
                losses += weight * tail * np.maximum(sign * (shown(values) - truths), 0)
        return [np.maximum(np.einsum("kd,kd->d", weights, losses), 0)]

    losses = posterior.about(reference, integrate)[0]
    exact = np.maximum(sign * (shown(reference) - shown(scores["raw"])), 0)
    return np.where(scores["sd"] == 0, exact, np.where(np.isnan(scores["sd"]), np.nan, losses))


def p_best(groups: GroupPosteriors, scores: Scores, tests: Rows, settings: Settings, *, fitted: bool) -> Array:
    """Each arm's chance of beating both its control and the other arms of its test.

    An arm with no posterior is left out. The groups are `fitted` if their prior was learned from them.
    """
    below, above = groups.tails(scores, 0.0)
    sign, chances = (-1, below) if settings.lower_is_better else (1, above)
    known = ~np.isnan(scores["sd"])
    rivalled = known & (np.bincount(tests, known)[tests] > 1)
    if not rivalled.any():
        return chances
    # Random numbers are dealt in the order of the results, so that the order of the rows does not matter.
    order = np.lexsort((scores["raw_se"], scores["raw"], scores["estimate"]))
    rows = order[rivalled[order]]
    rows = rows[np.argsort(first_rows(tests[rows])[tests[rows]], kind="stable")]
    factors = int(np.clip(_FACTOR_CELLS // len(order), _FEWEST_FACTORS, _MOST_FACTORS))
    joint = Joint(groups, scores, settings.level, fitted=fitted, factors=factors, seed=settings.seed, order=order)
    sampler = joint.sampler(rows)
    controls = None if groups.controls else Controls.of(groups.groups)
    if controls:  # the method took the arms for independent
        sampler = _with_luck(sampler, (controls.share * (1 - scores["shrinkage"]).clip(0, 1))[rows])

    first = np.append(True, np.diff(tests[rows]) != 0)
    starts = np.flatnonzero(first)
    test = np.cumsum(first) - 1
    control = groups.stratum.scale.working(np.zeros(()))
    total = int(np.clip(_TOTAL_CELLS // len(rows), _FEWEST_DRAWS, _MOST_DRAWS))
    batch = _BATCH_CELLS // len(rows) + 2
    wins = np.zeros(len(rows))
    for done in range(0, total, batch):
        gains = sign * (sampler.draws(min(batch, total - done), (settings.seed, done), mirrored=True) - control)
        wins += ((gains == np.maximum.reduceat(gains, starts)[test]) & (gains > 0)).sum(axis=1)
    chances[rows] = np.minimum(wins / total, chances[rows])
    return chances


def _with_luck(sampler: Sampler, share: Array) -> Sampler:
    """The sampler, with this share of each arm's own variance owed to its control.

    Only the arms of one test are compared, so one factor serves for all the controls.
    """
    luck = sampler.own * np.sqrt(share, dtype=np.float32)
    return replace(sampler, loadings=np.column_stack([sampler.loadings, luck]), own=np.sqrt(sampler.own**2 - luck**2))
