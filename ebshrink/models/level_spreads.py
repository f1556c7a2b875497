"""The groups of one parent, category, period or series may differ more among themselves than those of another do.

So each level has a scale, which multiplies the variance of its groups' own parts. The levels' spreads come from one
prior, under which they may all be equal. That prior and the spreads are averaged over on a grid, as are the tails of
the own parts, since a few far groups would otherwise pass for a varied level. A level's spread may also follow its
noise, as if its units were larger.
"""

from dataclasses import replace

import numpy as np

from ebshrink.latent.groups import as_prior
from ebshrink.likelihoods.base import Likelihood
from ebshrink.likelihoods.sample import Sample
from ebshrink.models.fans import find_fans
from ebshrink.models.shared_effects import SharedEffects
from ebshrink.numerics.blocks import in_blocks
from ebshrink.numerics.codes import first_rows, renumbered, sum_by
from ebshrink.numerics.mixture_weights import normalise
from ebshrink.numerics.ordering import median
from ebshrink.numerics.types import TINY, Array, Index, Rows
from ebshrink.terms.levels import SCALED_KINDS, ScaledTerm, coarsest_first
from ebshrink.terms.regression import Regression

_STEP = np.log(2)
_GRID = _STEP * np.arange(-6, 8)  # log spreads, about the mixed model's
_LEAST_CENTRE = 0.05  # of a typical noise variance, so that the grid reaches spreads that the data can show
# The share of the levels that depart from the common log spread, and the sd of their departures.
_DEPARTURES = ((1.0, 0.5), (1.0, 1.0), (1.0, 2.0), (0.3, 2.5), (0.1, 2.5), (0.02, 2.5))
_CHANCE_OF_UNEQUAL = 0.25  # shared among the terms, so that each of many needs more evidence (Scott and Berger 2010)
# The sd of log spread within a level, and a share of the groups that may have any spread.
_TAILS = ((0.0, 0.01), (1.0, 0.01), (2.0, 0.01), (0.0, 0.3))
_MOST_GROUPS = 200  # no level counts for more, so that its posterior is no finer than the grid
_NEGLIGIBLE = (0.2, 0.6)  # log scales, over which one fades in, so that a table of like levels is left as it is


def with_level_spreads(shared: SharedEffects, sample: Sample) -> SharedEffects:
    """The terms of levels get their `scales`, each given those of the coarser ones before it. Any fans come last."""
    groups, data, terms = shared.groups, sample.likelihood, list(shared.terms)
    found = []
    for at, term in enumerate(terms):
        if isinstance(term, ScaledTerm) and term.kind in SCALED_KINDS:
            codes, named = term.codes(groups)
            found.append((at, term, codes, np.flatnonzero(groups.has_data & named)))
    if not found and groups.covariates is None:
        return shared
    base, base_variance = as_prior(data, *shared.left_out(), shared.fit.solution.own)
    sample = replace(sample, base=base, base_variance=base_variance)
    noise = min(median(shared.fit.sites.variance), data.link_unit**2)
    centre = shared.own + _LEAST_CENTRE * noise  # of the grid, as a variance on the link scale
    as_spread = data.spread_at(np.array(median(base[groups.has_data])), np.array(centre))
    scales = np.ones(len(sample))
    misses = (sample.linked.x - base) / np.sqrt(sample.linked.variance + shared.own)
    found.sort(key=lambda each: coarsest_first(each[2][each[3]], np.abs(misses[each[3]])))
    for at, term, codes, rows in found:
        if not rows.size:
            continue
        rows = rows[np.argsort(codes[rows], kind="stable")]
        present, levels = renumbered(codes[rows])
        part = replace(sample, spread_scale=as_spread * scales)[rows]
        log_likelihoods, expected = _log_likelihoods(part, levels), [np.zeros(len(present))]
        if term.kind == "lasting":  # one series' noise is too roughly known for its spread to follow
            log_likelihoods *= _independent_share(misses[rows], levels)
        elif data.identity_link:  # counts have no units
            expected.append(_noisiness(part, levels))
        others = np.exp(sum_by(levels, np.log(part.linked.variance / (centre * scales[rows]))) / np.bincount(levels))
        logs = _log_spreads(log_likelihoods, others, expected, _CHANCE_OF_UNEQUAL / len(found))
        logs -= median(logs[levels])
        logs *= term.trust * np.interp(np.abs(logs), _NEGLIGIBLE, (0, 1))
        # Noise that a level's groups share would pass for their spread, as would noise that a factor was cut from.
        logs *= (1 - shared.fit.fit.sharing) * min(groups.trust[key] if groups.trust else 1 for key in term.keys)
        if logs.any():  # the groups' mean scale is 1, which then suits a level with no name or no data
            of_levels = np.ones(codes.max() + 1)
            of_levels[present] = np.exp(logs) / np.average(np.exp(logs)[levels], weights=scales[rows])
            terms[at] = replace(term, scales=of_levels)
            scales *= of_levels[codes]
    if groups.covariates is not None:
        assert isinstance(terms[0], Regression)
        seen: Index = slice(None) if groups.has_data.all() else np.flatnonzero(groups.has_data)  # spares a copy
        part = replace(sample, spread_scale=scales)[seen]
        counted = part.frequency * part.likelihood.shows_spread * _credence(data)
        scores_at = part.spread_scores(part.base, float(as_spread))
        terms[0] = replace(terms[0], fans=find_fans(groups.take(seen), scores_at, counted, 1 - shared.fit.fit.sharing))
    return replace(shared, terms=terms)


def _log_likelihoods(sample: Sample, codes: Rows) -> Array:
    """Levels × tails × grid, from each group's density about what the others say of it. The `codes` are sorted."""
    tails = np.vstack([(1 - share) * _scattered(sd) + share / len(_GRID) for sd, share in _TAILS])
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
    # One group of each level goes to place it.
    counts = np.bincount(codes)
    weights = (1 - 1 / counts) / (1 + counts / _MOST_GROUPS) * _credence(sample.likelihood)
    # Groups that all have one value, such as no events, cannot tell their spread from their level.
    raw = sample.likelihood.unshrunk()[0]
    weights *= sum_by(codes, np.abs(raw - raw[first_rows(codes)][codes])) > 0
    return (sums * weights[:, None]).reshape(len(counts), len(_TAILS), len(_GRID))


def _credence(data: Likelihood) -> float:
    """Skewed noise can fake a spread, and so counts for half."""
    return (1 + data.symmetry) / 2


def _independent_share(misses: Array, series: Rows) -> float:
    """Neighbouring periods predict each other, so their misses have a correlation ρ, and the squares of those ρ²."""
    correlation = (misses[1:] * misses[:-1]) @ (np.diff(series) == 0) / (misses @ misses + TINY)
    return float(1 / (1 + 2 * correlation**2))


def _noisiness(sample: Sample, codes: Rows) -> Array:
    """Each level's log noise variance for a row, less the mean, any earlier scales, and what chance explains."""
    logs = np.log(sample.link_noise * np.nan_to_num(sample.size, nan=1.0) / sample.scales)
    counts = np.bincount(codes)
    means = sum_by(codes, logs - logs.mean()) / counts
    chance = np.var(logs - means[codes]) * len(logs) / max(len(logs) - len(counts), 1) / counts
    real = max(float(np.mean(means**2 - chance)), 0)
    return means * real / (real + chance + TINY)


def _log_spreads(log_likelihoods: Array, others: Array, expected: list[Array], unequal: float) -> Array:
    """Each level's, averaged over what may be `expected` of them. They depart from that with the chance `unequal`.

    What is averaged is the log of the groups' whole variance, of which `others` is not their own parts'. A noisy level
    then gets its mean spread, to which its estimates are in proportion, and a precise one its mean log spread.
    """
    means, log_evidence = [], []
    for shift in expected:
        values = np.log1p(np.exp(_GRID + shift[:, None]) / others[:, None])
        mean, evidence = _posterior_means(_shifted(log_likelihoods, shift), values, unequal)
        means.append(mean)
        log_evidence.append(evidence)
    logs: Array = np.log(others * np.expm1(normalise(np.array(log_evidence))[0] @ means))
    return logs


def _shifted(log_likelihoods: Array, shift: Array) -> Array:
    """Each level's, at the grid plus its shift."""
    places = np.clip(np.arange(len(_GRID)) + shift[:, None, None] / _STEP, 0, len(_GRID) - 1)
    below, above = (np.take_along_axis(log_likelihoods, x(places).astype(np.intp), 2) for x in (np.floor, np.ceil))
    shifted: Array = below + (above - below) * (places % 1)
    return shifted


def _posterior_means(log_likelihoods: Array, values: Array, unequal: float) -> tuple[Array, float]:
    """Of each level's `values` on the grid, over the tails, the common spread and the departures; and log evidence."""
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
        given_prior = (likelihoods[rows] * values[rows, None]) @ priors.T / (likelihoods[rows] @ priors.T)
        return [given_prior.reshape(-1, width) @ posterior]

    return in_blocks(means, count, width)[0], float(log_evidence)


def _scattered(sd: float) -> Array:
    """Each row is a normal distribution on the grid, about one of its points."""
    return normalise(-((np.subtract.outer(_GRID, _GRID) / sd) ** 2) / 2)[0].T if sd else np.eye(len(_GRID))
