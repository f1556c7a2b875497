"""The groups of one parent, category, period or series may differ more among themselves than those of another do.

So each level has a scale, which multiplies the variance of its groups' own parts. The levels' spreads come from one
prior, under which they may all be equal. That prior and the spreads are averaged over on a grid, as are the tails of
the own parts, since a few far groups would otherwise pass for a varied level.
"""

from dataclasses import replace

import numpy as np

from ebshrink.latent.groups import as_prior
from ebshrink.likelihoods.sample import Sample
from ebshrink.models.shared_effects import SharedEffects
from ebshrink.numerics.blocks import in_blocks
from ebshrink.numerics.codes import renumbered, sum_by
from ebshrink.numerics.mixture_weights import normalise
from ebshrink.numerics.ordering import median
from ebshrink.numerics.types import TINY, Array, Rows
from ebshrink.terms.levels import SCALED_KINDS, Levels

_GRID = np.log(2) * np.arange(-6, 8)  # log spreads, about the mixed model's
_LEAST_CENTRE = 0.05  # of a typical noise variance, so that the grid reaches spreads that the data can show
# The share of the levels that depart from the common log spread, and the sd of their departures.
_DEPARTURES = ((1.0, 0.5), (1.0, 1.0), (1.0, 2.0), (0.3, 2.5), (0.1, 2.5), (0.02, 2.5))
_CHANCE_OF_UNEQUAL = 0.5  # shared among the terms, so that each of many needs more evidence (Scott and Berger 2010)
_TAILS, _OUTLIERS = (0.0, 1.0, 2.0), 0.01  # sds of log spread within a level; and a share that may have any spread
_POWERS = (0.0, 1.0)  # of a level's noise variance, which its spread may follow as if its units were larger
_MOST_GROUPS = 200  # no level counts for more, so that its posterior is no finer than the grid
_NEGLIGIBLE = (0.1, 0.4)  # log scales, over which one fades in, so that a table of like levels is left as it is


def with_level_spreads(shared: SharedEffects, sample: Sample) -> SharedEffects:
    """The terms of levels get their `scales`, each given those of the coarser ones before it."""
    groups, data, terms = shared.groups, sample.likelihood, list(shared.terms)
    found = [
        (at, x, *x.codes(groups)) for at, x in enumerate(terms) if isinstance(x, Levels) and x.kind in SCALED_KINDS
    ]
    if not found:
        return shared
    base, base_variance = as_prior(data, *shared.left_out(), shared.fit.solution.own)
    sample = replace(sample, base=base, base_variance=base_variance)
    noise = min(median(shared.fit.sites.variance), data.link_unit**2)
    centre = data.spread_at(np.array(median(base[groups.has_data])), np.array(shared.own + _LEAST_CENTRE * noise))
    scales = np.ones(len(sample))
    for at, term, codes, named in sorted(found, key=lambda each: each[2].max()):
        rows = np.flatnonzero(groups.has_data & named)
        if not rows.size:
            continue
        rows = rows[np.argsort(codes[rows])]
        present, levels = renumbered(codes[rows])
        log_likelihoods = _log_likelihoods(replace(sample, spread_scale=centre * scales)[rows], levels)
        noisiness = _noisiness(sample[rows], levels, scales[rows])
        powers = _POWERS[:1] if term.kind == "lasting" else _POWERS  # one series' noise is too roughly known to follow
        fits = [_log_spreads(log_likelihoods, power * noisiness, _CHANCE_OF_UNEQUAL / len(found)) for power in powers]
        logs = normalise(np.array([evidence for _, evidence in fits]))[0] @ [means for means, _ in fits]
        logs -= median(logs[levels])
        logs *= np.interp(np.abs(logs), _NEGLIGIBLE, (0, 1))
        # Noise that a level's groups share would pass for their spread, as would noise that a factor was cut from.
        logs *= (1 - shared.fit.fit.sharing) * min(groups.trust[key] if groups.trust else 1 for key in term.keys)
        if logs.any():  # the groups' mean scale is 1, which then suits a level with no name or no data
            of_levels = np.ones(codes.max() + 1)
            of_levels[present] = np.exp(logs) / np.average(np.exp(logs)[levels], weights=scales[rows])
            terms[at] = replace(term, scales=of_levels)
            scales *= of_levels[codes]
    return replace(shared, terms=terms)


def _log_likelihoods(sample: Sample, codes: Rows) -> Array:
    """Levels × tails × grid, from each group's density about what the others say of it. The `codes` are sorted."""
    tails = np.vstack([(1 - _OUTLIERS) * _scattered(sd) + _OUTLIERS / len(_GRID) for sd in _TAILS])
    shows_spread = sample.likelihood.shows_spread * np.ones(len(sample))

    def summed(rows: slice) -> list[Array]:
        block = sample[rows]
        spreads = block.widened(np.exp(_GRID)[:, None] * block.scales)
        logs = np.log(tails @ normalise(block.likelihood.log_marginal(block.base, spreads))[0])
        logs *= shows_spread[rows]
        starts = np.flatnonzero(np.diff(codes[rows], prepend=-1))
        return [codes[rows][starts], np.add.reduceat(logs, starts, axis=1).T]

    levels, parts = in_blocks(summed, len(sample), len(tails))
    sums = sum_by(levels.astype(np.intp), parts)
    # One group of each level goes to place it. Skewed noise can fake a spread, and so counts for half.
    counts = np.bincount(codes)
    weights = (1 - 1 / counts) / (1 + counts / _MOST_GROUPS) * (1 + sample.likelihood.symmetry) / 2
    return (sums * weights[:, None]).reshape(len(counts), len(_TAILS), len(_GRID))


def _noisiness(sample: Sample, codes: Rows, scales: Array) -> Array:
    """Each level's log noise variance for a row, beyond what its `scales` allow for, less what chance explains."""
    logs = np.log(sample.link_noise * np.nan_to_num(sample.size, nan=1.0) / scales)
    counts = np.bincount(codes)
    means = sum_by(codes, logs - logs.mean()) / counts
    chance = np.var(logs - means[codes]) * len(logs) / max(len(logs) - len(counts), 1) / counts
    real = max(float(np.mean(means**2 - chance)), 0)
    return means * real / (real + chance + TINY)


def _log_spreads(log_likelihoods: Array, expected: Array, unequal: float) -> tuple[Array, float]:
    """Each level's posterior mean, averaged over the tails, the common spread and how the levels depart from it.

    `unequal` is the prior chance that they do at all, by other than is `expected`. The log evidence comes too.
    """
    places = np.clip(np.arange(len(_GRID)) + expected[:, None, None] / np.log(2), 0, len(_GRID) - 1)
    below, above = (np.take_along_axis(log_likelihoods, x(places).astype(np.intp), 2) for x in (np.floor, np.ceil))
    log_likelihoods = below + (above - below) * (places % 1)
    equal = np.eye(len(_GRID))
    priors = np.vstack([equal, *((1 - share) * equal + share * _scattered(sd) for share, sd in _DEPARTURES)])
    chances = [1 - unequal, *[unequal / len(_DEPARTURES)] * len(_DEPARTURES)]
    hyperprior = np.add.outer(np.log(chances), np.minimum(_GRID, 0) / 2).ravel()  # flat in a small common sd
    likelihoods, log_totals = (each.T for each in normalise(log_likelihoods.T))  # levels × tails × grid
    count, width = len(likelihoods), len(_TAILS) * len(priors)

    def evidence(rows: slice) -> list[Array]:
        return [np.log(likelihoods[rows] @ priors.T).sum(axis=0, keepdims=True)]

    log_posterior = in_blocks(evidence, count, width)[0].sum(axis=0) + log_totals.sum(axis=0)[:, None] + hyperprior
    posterior, log_evidence = normalise(log_posterior.ravel())

    def means(rows: slice) -> list[Array]:
        given_prior = (likelihoods[rows] * _GRID) @ priors.T / (likelihoods[rows] @ priors.T)
        return [given_prior.reshape(-1, width) @ posterior]

    return expected + in_blocks(means, count, width)[0], float(log_evidence)


def _scattered(sd: float) -> Array:
    """Each row is a normal distribution on the grid, about one of its points."""
    return normalise(-((np.subtract.outer(_GRID, _GRID) / sd) ** 2) / 2)[0].T if sd else np.eye(len(_GRID))
