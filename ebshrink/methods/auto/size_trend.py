"""Learning how the prior's centre and spread vary with group size, each only as far as the data bear out."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from ebshrink.likelihoods.sample import Sample
from ebshrink.methods.auto.design import TREND_COLUMNS, size_position, slopes, takes_curve
from ebshrink.numerics.mixture_weights import normalise
from ebshrink.numerics.ordering import median
from ebshrink.numerics.types import Array
from ebshrink.priors.conjugate import ROUGH, nodes
from ebshrink.priors.mixture import Nodes
from ebshrink.priors.profile import Profile

_PRIOR_VARIANCES = np.geomspace(0.03, 1e7, 60)  # of the curve's coefficients, in units of the slope's sampling variance
# Small groups usually differ more among themselves than large ones do. Over 25 public data sets, the slope of log
# spread in standardised log size had about this mean and sd.
USUAL_TILT, TILT_SD = -0.25, 0.5
_STEEPEST_TILT = 3.0
_DIFFERENCE = 0.01
_STENCIL = _DIFFERENCE * np.array([[-1], [0], [1]])
_MOST_STEPS = 30
_SLACK = 0.5  # for fits that only set the ridge and start the others


class Tilt(NamedTuple):
    """The slope of log spread in standardised log size."""

    slope: float
    sd: float
    pivot: float = 0.0  # the size at which the spread is known independently of the slope


def trending_nodes(extended: Sample, spread: float, strength: float) -> tuple[Nodes, Tilt]:
    """The conjugate prior with a trend, starting from its spread without one. `strength` scales the trend's priors.

    Under noise that is not normal, one wild row in a small group would pass for a wider spread among small groups. So
    there the tilt is believed only up to half the usual.
    """
    usual, trust = Tilt(USUAL_TILT * strength, TILT_SD * strength), extended.likelihood.normality
    ridge, coefficients = _choose_ridge(extended, spread, usual.slope, strength)
    tilt = _learn_tilt(extended, extended.centres(coefficients), spread, usual)
    tilt = tilt._replace(slope=trust * tilt.slope + (1 - trust) * max(tilt.slope, usual.slope / 2))
    return nodes(extended, care=ROUGH, ridge=ridge, spread_slopes=slopes(tilt.slope), start=coefficients), tilt


def with_doubtful_tilt(posterior: Nodes, tilt: Tilt) -> Nodes:
    """Each node twice, with the slope one sd either way: the two-point Gauss-Hermite rule."""
    twice = posterior.taken(np.repeat(np.arange(len(posterior.weights)), 2))
    moves = np.resize([-tilt.sd, tilt.sd], len(twice.weights))
    spread_slopes = twice.spread_slopes + np.outer(moves, slopes(1.0))
    return replace(twice, spreads=twice.spreads * np.exp(-moves * tilt.pivot), spread_slopes=spread_slopes)


def _choose_ridge(sample: Sample, spread: float, tilt: float, strength: float) -> tuple[Array, Array]:
    """The prior precision of each coefficient, by empirical Bayes on the unpenalised curve; and the shrunken curve.

    The prior variance is the posterior mean of its logarithm, which unlike the plain maximum does not hug 0 or jump.
    """
    if not takes_curve(sample):
        return np.zeros(sample.parameters), Profile(sample, slack=_SLACK)(np.array([spread])).coefficients[0]
    curve = slice(-TREND_COLUMNS, None)
    penalised = np.arange(sample.parameters) >= sample.parameters - TREND_COLUMNS
    faint = 1e-3 * penalised / (spread + median(sample.linked.variance))
    profile = Profile(sample, sample.spread_factors(slopes(tilt)), ridge=faint, slack=_SLACK)
    (free,), (covariance,), *_ = profile(np.array([spread]))
    variances, axes = np.linalg.eigh(covariance[curve, curve])
    squares = (free[curve] @ axes) ** 2 / variances
    unit = 1 / (axes[0] ** 2 @ (1 / variances))
    ratios = _PRIOR_VARIANCES[:, None] * (unit / np.abs(variances))
    deviance = (np.log1p(ratios) - squares * ratios / (1 + ratios)).sum(axis=1) + np.log1p(1 / _PRIOR_VARIANCES)
    ridge = penalised / (strength**2 * unit * np.exp(normalise(-deviance / 2)[0] @ np.log(_PRIOR_VARIANCES)))
    return ridge, np.linalg.solve(np.eye(len(ridge)) + covariance * ridge, free)


def _learn_tilt(sample: Sample, centres: Array, spread: float, usual: Tilt) -> Tilt:
    """The posterior mode. The centres are held still, since they hardly depend on the spreads."""
    basis = np.array([np.ones(len(sample)), size_position(sample)])
    estimate, weighted = np.array([np.log(spread), usual.slope]), basis * sample.frequency
    precision = np.diag([0.5, usual.sd**-2])  # the first only steadies the steps in the level, whose prior is flat-sd
    for _ in range(_MOST_STEPS):
        spreads = sample.widened(np.exp(estimate @ basis + _STENCIL))
        below, at, above = sample.likelihood.log_marginal(centres, spreads)
        scores, curvatures = (above - below) / (2 * _DIFFERENCE), (2 * at - above - below) / _DIFFERENCE**2
        gradient = weighted @ scores + precision @ [1, usual.slope - estimate[1]]
        outer, observed = (weighted * scores**2) @ basis.T + precision, (weighted * curvatures) @ basis.T + precision
        # The outer product of the scores (Berndt, Hall, Hall and Hausman 1974) is never negative, but it is far too
        # small for clustered values, where its steps would overshoot without end. So the firmer of the two is used.
        least_outer, least_observed = np.linalg.eigvalsh([outer, observed])[:, 0]
        step = np.linalg.solve(outer if least_outer >= least_observed else observed, gradient)
        estimate = estimate + step / max(np.abs(step).max(), 1)
        if step @ gradient < 0.01:
            break
    slope, sd = np.clip(estimate[1], -_STEEPEST_TILT, _STEEPEST_TILT), np.sqrt(np.linalg.inv(outer)[1, 1])
    return Tilt(float(slope), float(sd), outer[0, 1] / outer[0, 0])
