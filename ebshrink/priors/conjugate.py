"""The conjugate prior: normal, beta or gamma, with one spread about a regression target.

`TargetRegression` fits the target's coefficients at any spreads. `most_likely` takes the best spread, and `nodes`
averages over the spread's posterior by quadrature.
"""

from contextlib import suppress
from dataclasses import replace
from functools import cached_property
from typing import NamedTuple, TypeVar

import numpy as np

from ebshrink.likelihoods.sample import Sample
from ebshrink.numerics.blocks import in_blocks
from ebshrink.numerics.interpolation import linear_weights
from ebshrink.numerics.mixture_weights import normalise
from ebshrink.numerics.search import NotConvergedError, gauss_rule, peak, quadrature
from ebshrink.numerics.types import Array
from ebshrink.priors.mixture import Nodes, Prior

# Newton's method for the coefficients
_LONGEST_STEP = 2.0  # in the likelihood's `link_unit`
_LAST_STEP = 1e-5
_MOST_LOG_LEEWAY = 6.0
_LEAST_INFORMATION = 1e-14
_FAR_OUT = 10.0
_MOST_STEPS = 300
_HOPELESS = 100.0  # units of log-likelihood, beyond twice the best misfit
_CACHEFUL = 1 << 15

FLAT_VARIANCE, FLAT_SD = 1.0, 0.5  # the hyperprior is flat in this power of the spread (Gelman 2006)
VANISHING_PRIOR = 1e-8  # leaves the maximum likelihood where it is, but finite when there are no events
THIN_NODES = 5
_EVEN_DEPTH = 0.4  # the share of the depth that the hyperprior falls through before the steps lengthen
_LEFT_BY_SHARED_EFFECTS = 0.2  # of the typical sd of true values
_FEW_GROUPS = 50  # for which another round of spreads costs more than many more spreads in one round

AnyPrior = TypeVar("AnyPrior", bound=Prior)


class Regressions(NamedTuple):
    """The fit at each spread; every array has one row a spread."""

    coefficients: Array
    covariance: Array
    noise: Array  # σ² over the pooled σ²
    log_likelihood: Array  # at those coefficients, up to a constant
    log_det: Array  # of their information, XᵀWX
    shortfall: Array  # 0 at an optimum; otherwise what Newton's method still expected to gain when it gave up

    @property
    def restricted_log_likelihood(self) -> Array:
        """With the coefficients integrated out: ℓ − ½ log|XᵀWX|, which is REML for normal data (Harville 1977) and
        Laplace's approximation for others (Tierney and Kadane 1986)."""
        return self.log_likelihood - 0.5 * self.log_det


class TargetRegression:
    """Fits the coefficients at any spreads. `factors` multiply each group's spread; `ridge` is a prior precision.

    For counts, each coefficient has a prior worth `prior_weight` times half an event, which keeps it finite when a
    factor level has no events at all. Newton's method begins at any `start`. The log determinant and the gain in
    log-likelihood are taken before its last step, and at the likeliest spreads may err by about `slack`.
    """

    def __init__(
        self,
        sample: Sample,
        factors: Array | float = 1.0,
        prior_weight: float = 1.0,
        ridge: Array | float = 0.0,
        *,
        slack: float = 0.0,
        start: Array | None = None,
    ) -> None:
        self.sample, self._factors, self._first_guess = sample, factors, start
        self._slack, self._ridge = slack, ridge + np.zeros(sample.parameters)
        self._prior_weight = prior_weight * sample.parameters / sample.groups / 2
        self._tried: list[Array] = []
        self._found: list[Regressions] = []

    def __call__(self, spreads: Array) -> Regressions:
        sample = self.sample

        def solve(rows: slice) -> Regressions:
            if sample.likelihood.gaussian:
                return self._least_squares(spreads[rows, None])
            return self._newton(sample.widened(spreads[rows, None] * self._factors), self._start(spreads[rows]))

        found = Regressions(*in_blocks(solve, len(spreads), len(sample) * max(sample.parameters, 1)))
        self._tried.append(spreads)
        self._found.append(found)
        # At a spread far too narrow for the counts the target can run off without end. Such a spread has no chance.
        if found.shortfall.any():
            best = max(each.log_likelihood.max() for each in self._found)
            if found.log_likelihood[found.shortfall != 0].max() > 2 * best - _HOPELESS:
                raise NotConvergedError("the target")
        return found

    def recall(self, spreads: Array) -> Regressions:
        """The fits at the nearest spreads that have been tried."""
        rows = np.abs(np.log(np.concatenate(self._tried)) - np.log(spreads)[:, None]).argmin(axis=1)
        return Regressions(*(np.concatenate(column)[rows] for column in zip(*self._found, strict=True)))

    def _least_squares(self, spreads: Array) -> Regressions:
        """By QR, which survives standard errors that span many orders of magnitude, a cacheful of groups at a time."""
        sample, p, (system, factors) = self.sample, self.sample.parameters, self._system
        triangle, log_variances = np.diag(np.sqrt([*self._ridge, 0])), np.zeros(len(spreads))
        for start in range(0, len(sample), _CACHEFUL):
            rows = slice(start, start + _CACHEFUL)
            variance = sample.linked.variance[rows] + spreads * factors[rows]
            weighted = np.empty((len(spreads), p + 1, variance.shape[1] + p + 1))
            np.multiply(system[:, rows], 1 / np.sqrt(variance)[:, None], out=weighted[..., : -p - 1])
            weighted[..., -p - 1 :] = triangle.mT
            triangle = np.asarray(np.linalg.qr(weighted.mT, mode="r"))
            log_variances += np.log(variance) @ sample.frequency[rows]
        root = np.linalg.inv(triangle[:, :p, :p])
        squares = triangle[:, p, p] ** 2
        if np.isinf(sample.df):
            noise, misfit = np.ones_like(squares), squares
        else:  # σ² is integrated out under the prior 1/σ², which gives the same curve as REML's profile
            noise = (sample.df + squares) / (sample.df + sample.freedom)
            misfit = (sample.df + sample.freedom) * np.log1p(squares / sample.df)
        log_det = -2 * np.log(np.abs(root.diagonal(axis1=1, axis2=2))).sum(axis=1)
        coefficients = (root @ triangle[:, :p, p:])[..., 0]
        log_likelihood = -0.5 * (log_variances + misfit)
        return Regressions(coefficients, root @ root.mT, noise, log_likelihood, log_det, np.zeros_like(squares))

    @cached_property
    def _system(self) -> tuple[Array, Array]:
        """The columns and then the data, as rows that allow for the frequencies; and each group's factor."""
        sample = self.sample
        system = np.vstack([sample.columns.T, sample.linked.x - sample.base]) * np.sqrt(sample.frequency)
        return system, np.broadcast_to(self._factors, len(sample))

    def _start(self, spreads: Array) -> Array:
        """Between the nearest solutions so far, or else at `start`, the normal approximation or the pooled rate."""
        sample = self.sample
        if self._tried:
            tried, first = np.unique(np.concatenate(self._tried), return_index=True)
            return linear_weights(spreads, tried) @ np.concatenate([each.coefficients for each in self._found])[first]
        start = np.zeros((len(spreads), sample.parameters))
        if self._first_guess is not None:
            start[:] = self._first_guess
        elif sample.likelihood.identity_link:
            return self._least_squares(spreads[:, None]).coefficients
        elif not sample.has_base:
            start[:, :1] = sample.pooled_centre
        return start

    def _newton(self, spreads: Array, coefficients: Array) -> Regressions:
        """Newton's method with step halving, at all the spreads together."""
        (count, p), data = coefficients.shape, self.sample.likelihood
        found = Regressions(np.empty((count, p)), np.empty((count, p, p)), np.ones(count), *np.empty((3, count)))
        open_rows, step, floor = np.arange(count), np.zeros((count, p)), np.full(count, -np.inf)
        roundoff = data.roundoff(self.sample.frequency)
        best = max((each.restricted_log_likelihood.max() for each in self._found), default=-np.inf)
        for steps_left in reversed(range(_MOST_STEPS)):
            trial = coefficients + step
            centres = self.sample.centres(trial)
            log_posterior, gradient, information = self._expand(centres, spreads, trial)
            covariance, log_det = _inverse(information)
            newton = (covariance @ gradient[..., None])[..., 0]
            gain, reach = np.vecdot(newton, gradient) / 2, self._reach(centres, newton)
            # A spread that is far less likely than the best needs less care.
            restricted = log_posterior - log_det / 2
            best = max(best, restricted.max())
            leeway = np.exp(np.minimum(np.maximum((best - restricted) / 2 - gain, 0), _MOST_LOG_LEEWAY))
            done = (reach * (p + gain) < self._slack * leeway) | (reach < _LAST_STEP) | (gain < 1e-14)
            if done.any() or not steps_left:
                found.coefficients[open_rows], found.covariance[open_rows] = trial + newton * done[:, None], covariance
                found.log_likelihood[open_rows], found.log_det[open_rows] = log_posterior + gain * done, log_det
                found.shortfall[open_rows] = gain * ~done
                if done.all():
                    break
            newton /= np.maximum(reach / (_LONGEST_STEP * data.link_unit), 1)[:, None]
            if (worse := ~(log_posterior >= floor - roundoff)).any():
                trial[worse], newton[worse], log_posterior[worse] = coefficients[worse], step[worse] / 2, floor[worse]
            rest = (~done).nonzero()[0]
            coefficients, step, floor = trial[rest], newton[rest], log_posterior[rest]
            spreads, open_rows = spreads[rest], open_rows[rest]
        return found

    def _reach(self, centres: Array, step: Array) -> Array:
        """The longest move of a target. One that an extreme covariate has already carried far out may move faster."""
        sample = self.sample
        distance = np.abs(centres - sample.pooled_centre)
        moves = step if sample.parameters == 1 else step @ sample.columns.T
        reach: Array = (np.abs(moves) / np.maximum(distance / _FAR_OUT, 1)).max(axis=1)
        return reach

    def _expand(self, centres: Array, spreads: Array, coefficients: Array) -> tuple[Array, Array, Array]:
        """The log posterior of the coefficients, its gradient and its negative Hessian."""
        sample, data = self.sample, self.sample.likelihood
        terms = zip(data.expansion(centres, spreads), data.weak_prior(centres, sample.pooled_centre), strict=True)
        value, score, curvature = (own + self._prior_weight * weak for own, weak in terms)
        information = (self._counted.T * curvature[:, None]) @ sample.columns + self._ridge_matrix
        pull = coefficients * self._ridge
        return value @ sample.frequency - np.vecdot(pull, coefficients) / 2, score @ self._counted - pull, information

    @cached_property
    def _counted(self) -> Array:
        """The columns, each row times its frequency."""
        return np.asfortranarray(self.sample.columns * self.sample.frequency[:, None])

    @cached_property
    def _ridge_matrix(self) -> Array:
        return np.diag(self._ridge)


def _inverse(information: Array) -> tuple[Array, Array]:
    """The inverses and their log determinants. Where a likelihood is not concave, signs are dropped."""
    with suppress(np.linalg.LinAlgError):
        pivots = np.linalg.cholesky(information).diagonal(axis1=1, axis2=2)
        if pivots.min(initial=1) ** 2 > _LEAST_INFORMATION:
            return np.linalg.inv(information), 2 * np.log(pivots).sum(axis=1)
    sizes, axes = np.linalg.eigh(information)
    sizes = np.maximum(np.abs(sizes), _LEAST_INFORMATION)
    return axes / sizes[:, None] @ axes.mT, np.log(sizes).sum(axis=1)


class Care(NamedTuple):
    """How closely nodes follow the posterior of the spread; see `quadrature` and `TargetRegression`."""

    depth: float
    fineness: float
    slack: float


# For a posterior's estimates and limits; for its limits alone; and for nodes that will be averaged or thinned.
EXACT, CLOSE, ROUGH = Care(20.0, 0.5, 0.0), Care(10.0, 0.7, 0.01), Care(10.0, 1.4, 0.1)


def at_spread(sample: Sample, spread: float, prior_weight: float = 1.0) -> Nodes:
    """One component with this spread about the fitted target."""
    spreads = np.array([spread])
    fit = TargetRegression(sample, prior_weight=prior_weight)(spreads)
    return Nodes(np.ones(1), spreads, fit.coefficients, fit.covariance, noise=fit.noise)


def most_likely(sample: Sample) -> Nodes:
    """The likeliest prior: by REML for normal data (Patterson and Thompson 1971), or else by maximum likelihood."""
    regression, reml = TargetRegression(sample, prior_weight=VANISHING_PRIOR), sample.likelihood.identity_link
    narrow, wide = sample.spread_range

    # On the scale log(1 + spread/narrow) the boundary is an ordinary point, and tiny spreads are resolved.
    def criterion(positions: Array) -> Array:
        fits = regression(narrow * np.expm1(positions))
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
    regression = TargetRegression(sample, factors, ridge=ridge, slack=care.slack, start=start)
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
        return regression(np.exp(log_spreads)).restricted_log_likelihood + log_prior

    ends = low - np.log(depth / power), min(wide, high + np.log(max(wide - high, 1)))
    first_step = 0.5 if len(sample) < _FEW_GROUPS else 2.0
    positions, log_densities = quadrature(log_density, *ends, depth, care.fineness, first_step)
    spreads = np.exp(stretched(positions)[0])
    fits, weights = regression.recall(spreads), normalise(log_densities)[0]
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
    """The log spread at which the hyperprior turns down, and so is proper.

    What shared effects leave is usually little. That matters only where the data cannot show it.
    """
    data, sd = sample.likelihood, sample.likelihood.typical_sd
    if sample.base_variance is not None:
        sd *= _LEFT_BY_SHARED_EFFECTS ** (1 - sample.spread_shown)
    return float(np.log(data.spread_at(np.array(sample.pooled_centre), np.array(sd**2))))


def with_estimated_noise(prior: AnyPrior, sample: Sample, power: float) -> AnyPrior:
    """For normal data, nodes lead to t posteriors when σ² is estimated, and have no variance when groups are few."""
    if np.isfinite(sample.likelihood.typical_sd):
        return prior
    df = sample.df + sample.freedom if sample.student_df else None
    return replace(prior, df=df, unbounded=sample.freedom / 2 <= power + 1)
