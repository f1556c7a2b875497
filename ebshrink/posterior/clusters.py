"""Errors that a survey's groups share because their rows come from the same clusters, as age groups' do.

The fit takes the groups' noises to be independent. What their likeness adds to each error is worked out afterward.
"""

from dataclasses import replace

import numpy as np

from ebshrink.likelihoods.sample import Sample
from ebshrink.likelihoods.weighted import Weighted
from ebshrink.noise.weighted import WeightedNoise
from ebshrink.numerics.types import TINY, Array, Factors
from ebshrink.posterior.groups import GroupPosteriors

_PATTERNS = 256  # of random signs, that stand for independent noise


def widened_by_clusters(groups: GroupPosteriors) -> Sample:
    """The sample, with the variance of the clusters' noise that has passed for effects that the groups share."""
    noise = _shared_noise(groups) if groups.learned else None
    if noise is None:
        return groups.sample
    signs = np.random.default_rng(0).choice([-1.0, 1.0], (len(noise), _PATTERNS))
    independent = signs * np.linalg.norm(noise, axis=1, keepdims=True)
    sd = groups.posterior.summary(0.95).sd
    moves, kept = _moves(groups, noise, sd)
    moves_if_independent, _ = _moves(groups, independent, sd)
    added = np.sum(moves**2, axis=1) - np.mean(moves_if_independent**2, axis=1)
    # That noise is missing from the residuals, so the groups' own spread was underestimated by up to as much.
    # Half is taken, since a spread that was put at 0 may truly be 0.
    left = np.mean((independent - moves_if_independent) ** 2, axis=1) - np.sum((noise - moves) ** 2, axis=1)
    hidden = max(float(left @ kept**2), 0) / (np.sum((kept * (1 - kept)) ** 2) + TINY) / 2
    return replace(groups.sample, confounded_variance=np.maximum(added, 0) + (1 - kept) ** 2 * hidden)


def sd_without_clusters(groups: GroupPosteriors, sd: Array) -> Array:
    """Each posterior sd as it was before `widened_by_clusters`."""
    added = groups.sample.confounded_variance
    if not isinstance(groups.groups, Weighted) or added is None:
        return sd
    return np.sqrt(np.maximum(sd**2 - added, 0))


def with_clusters(loadings: Factors, groups: GroupPosteriors, sd: Array) -> Factors:
    """Loadings that were found at `sd_without_clusters`, at the whole `sd` and with factors for the clusters."""
    if (noise := _shared_noise(groups)) is None:
        return loadings
    before = sd_without_clusters(groups, sd)
    parts = np.hstack([loadings * before[:, None], _moves(groups, noise, before)[0]])
    whole = (parts / np.where(sd > 0, sd, np.inf)[:, None]).astype(np.float32)
    whole /= np.maximum(np.linalg.norm(whole, axis=1, keepdims=True), 1)
    return whole


def cluster_factors(groups: GroupPosteriors) -> int:
    """How many factors `with_clusters` adds. They come last, and are the same ones in every stratum."""
    noise = _shared_noise(groups)
    return 0 if noise is None else int(noise.shape[1])


def _shared_noise(groups: GroupPosteriors) -> Array | None:
    """The noise that clusters make the groups share, as groups × factors in working units."""
    design, noise, data = groups.groups, groups.stratum.noise, groups.sample.likelihood
    if not (isinstance(design, Weighted) and isinstance(noise, WeightedNoise) and design.cluster_loadings.any()):
        return None
    of_a_row = np.where(data.informative, data.raw_se(), 0) / np.sqrt(noise.parts.mean_variances(design))
    return np.nan_to_num(design.cluster_loadings) * of_a_row[:, None] if of_a_row.any() else None


def _moves(groups: GroupPosteriors, noise: Array, sd: Array) -> tuple[Array, Array]:
    """How this noise moves each estimate, and the share of its own noise that each keeps.

    That share is its posterior variance over its noise variance (Tweedie; Efron 2011). For the rest, an estimate
    follows the noise in its target.
    """
    data = groups.sample.likelihood
    kept = np.where(groups.unshrunk, 1, np.minimum(sd / data.raw_se(), 1) ** 2)
    kept = np.where(data.informative, kept, 0)
    in_targets = np.tile(np.average(noise, axis=0, weights=kept), (len(sd), 1))
    if learned := groups.learned:
        solution, rows = learned.shared.fit.solution, learned.rows
        in_targets[rows] = solution.solver.solve(noise[rows].T).fitted.T
        kept[rows] = solution.own * solution.weights  # the fitted effects follow its own noise too
    return in_targets + kept[:, None] * (noise - in_targets), kept
