"""The conjugate prior: at its best spread, or as nodes that average over the spread."""

from dataclasses import replace
from typing import NamedTuple, TypeVar

import numpy as np

from ebshrink.likelihoods.sample import Sample
from ebshrink.numerics.gauss import gauss_rule
from ebshrink.numerics.interpolation import linear_weights
from ebshrink.numerics.mixture_weights import normalise
from ebshrink.numerics.search import peak, quadrature
from ebshrink.numerics.types import Array
from ebshrink.priors.mixture import Nodes
from ebshrink.priors.prior import Prior
from ebshrink.priors.profile import Profile

FLAT_VARIANCE, FLAT_SD = 1.0, 0.5  # the hyperprior is flat in this power of the spread (Gelman 2006)
VANISHING_PRIOR = 1e-8  # leaves the maximum likelihood where it is, but finite when there are no events
THIN_NODES = 5
_EVEN_DEPTH = 0.4  # the share of the depth that the hyperprior falls through before the steps lengthen
_FEW_GROUPS = 50  # for which another round of spreads costs more than many more spreads in one round

AnyPrior = TypeVar("AnyPrior", bound=Prior)


class Care(NamedTuple):
    """How closely nodes follow the posterior of the spread; see `quadrature` and `Profile`."""

    depth: float
    fineness: float
    slack: float


# For a posterior's estimates and limits; for its limits alone; and for nodes that will be averaged or thinned.
EXACT, CLOSE, ROUGH = Care(20.0, 0.5, 0.0), Care(10.0, 0.7, 0.01), Care(10.0, 1.4, 0.1)


def at_spread(sample: Sample, spread: float, prior_weight: float = 1.0) -> Nodes:
    """One component with this spread about the fitted target."""
    spreads = np.array([spread])
    fit = Profile(sample, prior_weight=prior_weight)(spreads)
    return Nodes(np.ones(1), spreads, fit.coefficients, fit.covariance, noise=fit.noise)


def most_likely(sample: Sample) -> Nodes:
    """By REML for normal data (Patterson and Thompson 1971), and by maximum likelihood for counts."""
    profile, reml = Profile(sample, prior_weight=VANISHING_PRIOR), sample.likelihood.identity_link
    narrow, wide = sample.spread_range

    # On the scale log(1 + spread/narrow) the boundary is an ordinary point, and tiny spreads are resolved.
    def criterion(positions: Array) -> Array:
        fits = profile(narrow * np.expm1(positions))
        return fits.restricted_log_likelihood if reml else fits.log_likelihood

    position = peak(criterion, np.log1p(wide / narrow), step=0.7 if reml else 1.5)
    return at_spread(sample, narrow * np.expm1(position), VANISHING_PRIOR)


def nodes(
    sample: Sample,
    power: float = FLAT_VARIANCE,
    *,
    care: Care = EXACT,
    ridge: Array | float = 0.0,
    spread_slopes: Array | None = None,
    start: Array | None = None,
) -> Nodes:
    """The posterior of the spread, as weighted nodes."""
    slopes = np.zeros(0) if spread_slopes is None else spread_slopes
    factors = sample.spread_factors(slopes)
    profile = Profile(sample, factors, ridge=ridge, slack=care.slack, start=start)
    narrow, wide = np.log(sample.spread_range)
    depth, knee = care.depth, _knee(sample)
    if np.isinf(knee):
        wide -= np.log(np.min(factors))
        wide += depth / max(sample.freedom / 2 - power, 0.5)  # the rate at which the tail in log spread falls
    # Below `low` no group can tell the spread from 0, and above `high` the hyperprior has all but ended. Out there,
    # the steps may lengthen exponentially (Takahasi and Mori 1974).
    low = min(narrow - np.log(np.max(factors, initial=1)), knee) - np.log(sample.groups)
    high = knee + _EVEN_DEPTH * depth / power

    def stretched(positions: Array) -> tuple[Array, Array]:
        """Log spreads, and their slopes."""
        down, up = np.exp(low - positions), np.exp(positions - high)
        return positions - down + up, 1 + down + up

    def log_density(positions: Array) -> Array:
        log_spreads, jacobian = stretched(positions)
        log_prior = _log_hyperprior(log_spreads, power, knee) + np.log(jacobian)
        return profile(np.exp(log_spreads)).restricted_log_likelihood + log_prior

    ends = low - np.log(depth / power), min(wide, high + np.log(max(wide - high, 1)))
    first_step = 0.5 if len(sample) < _FEW_GROUPS else 2.0
    positions, log_densities = quadrature(log_density, *ends, depth, care.fineness, first_step)
    spreads = np.exp(stretched(positions)[0])
    fits, weights = profile.recall(spreads), normalise(log_densities)[0]
    return Nodes(weights, spreads, fits.coefficients, fits.covariance, slopes[None], noise=fits.noise)


def under_flat_sd(posterior: Nodes, sample: Sample) -> Nodes:
    """Flat-variance nodes, reweighted to the flat-sd hyperprior, which shrinks a little more."""
    change = _log_hyperprior(np.log(posterior.spreads), FLAT_SD - FLAT_VARIANCE, _knee(sample))
    return replace(posterior, weights=normalise(np.log(posterior.weights) + change)[0])


def thinned(posterior: Nodes, sample: Sample) -> Nodes:
    """A few Gauss nodes in place of many, on a scale that is linear where the spread is too small to matter."""
    floor = sample.spread_range[0]
    positions = np.log1p(posterior.spreads / floor)
    chosen, weights = gauss_rule(positions, posterior.weights, THIN_NODES)
    between = linear_weights(chosen, positions)
    coefficients, covariance = between @ posterior.coefficients, (posterior.covariance.T @ between.T).T
    noise = between @ posterior.noise if sample.student_df else np.ones(1)
    return Nodes(weights, floor * np.expm1(chosen), coefficients, covariance, posterior.spread_slopes, noise=noise)


def _log_hyperprior(log_spreads: Array, power: float, knee: float) -> Array:
    """The density of log spread. With v = spread/e^knee, that of v is 1/(1 + v)², or half-Cauchy in √v."""
    log_density: Array = power * (log_spreads - 2 * np.logaddexp(0, log_spreads - knee))
    return log_density


def _knee(sample: Sample) -> float:
    """The log spread at which the hyperprior turns down, and so is proper."""
    data = sample.likelihood
    return float(np.log(data.spread_at(np.array(sample.pooled_centre), np.array(data.typical_sd**2))))


def with_estimated_noise(prior: AnyPrior, sample: Sample, power: float) -> AnyPrior:
    """For normal data, nodes lead to t posteriors when σ² is estimated, and have no variance when groups are few."""
    if np.isfinite(sample.likelihood.typical_sd):
        return prior
    df = sample.df + sample.freedom if sample.student_df else None
    return replace(prior, df=df, unbounded=sample.freedom / 2 <= power + 1)
