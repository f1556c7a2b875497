"""A stratum's overall mean, and the variance of its true values, in the units of the groups' statistics."""

from typing import NamedTuple

import numpy as np

from ebshrink.pipeline.fitting import StratumFit
from ebshrink.pipeline.scoring import Scores
from ebshrink.posterior.overall import Heterogeneity, heterogeneity, interval, paule_mandel
from ebshrink.priors.mixture import Prior
from ebshrink.settings import Settings
from ebshrink.tables.tally import key_codes


class Overall(NamedTuple):
    """The mean of the true values, and where a new group's would lie."""

    estimate: float
    se: float
    limits: tuple[float, float]
    prediction: tuple[float, float] | None
    heterogeneity: Heterogeneity | None


def prior_variance(fit: StratumFit, scores: Scores) -> tuple[float | None, dict[str, float] | None]:
    """τ² about the target, and a count prior's usual parameters. For transformed counts it is on their scale.

    A conjugate prior has its own, for counts at the average target. Any other has the moment estimate.
    """
    data, unit, spread = fit.sample.likelihood, fit.stratum.scale.unit, fit.result.spread
    if spread is not None:
        variance, parameters = data.describe_prior(float(np.nanmean(scores["target"])), spread)
        return variance * fit.result.noise * unit**2, parameters
    used = ~data.flat & ~fit.unshrunk
    if not used.any():
        return None, None
    data, target = data[used], fit.stratum.scale.working(scores["target"][used])
    raw, noise = data.linearised(target)
    return paule_mandel(raw - target, noise, fit.sample.columns[used]) * unit**2, None


def overall(fit: StratumFit, scores: Scores, tau2: float | None, settings: Settings) -> Overall | None:
    """The random-effects summary (DerSimonian and Laird 1986); None when no group has noisy data.

    About a fitted target the estimate is the mean of the groups' estimates. Under `eb` that is the inverse-variance
    mean, and under `auto` it stays right when size predicts the value. `auto` takes t intervals (Higgins, Thompson and
    Spiegelhalter 2009), and a named method the textbook's normal ones.
    """
    used = ~fit.observed.flat
    if not used.any():
        return None
    data, count = fit.observed[used], int(used.sum())
    pooled = data.mean_at(np.array(data.pooled_centre(np.ones(count))))
    raw, noise = data.linearised(pooled)
    own_scale = fit.has_prior and not fit.stratum.target.is_named and fit.stratum.scale.stabiliser == "identity"
    targets = scores["target"][used & ~np.isnan(scores["target"])]
    between_targets = float(targets.var()) if own_scale else 0.0
    if own_scale and tau2 is not None:
        total = tau2 + between_targets
    else:
        total = paule_mandel(raw - pooled, noise, np.ones((count, 1)))
    variances = noise * fit.result.noise + total
    weights = variances.min() / variances
    mean = float(scores["estimate"][used].mean() if own_scale else np.average(raw, weights=weights))
    variance = float(variances.min() / weights.sum()) * _shared_control(
        fit, float(weights @ (noise / variances) / weights.sum())
    )
    if own_scale and not fit.learned:
        variance = max(variance, _extrapolation(fit, mean) + between_targets / count)
    df = count - 1 if settings.method == "auto" and count > 1 else np.inf
    if fit.learned:  # groups that share effects are not independent
        mean, variance, df = fit.learned.overall(mean, variance, df, fit.stratum.scale)
    if mean in data.support:  # no events at all, which no distribution of rates has as its mean
        mean = float(pooled)
    limits = interval(data, mean, variance, df, settings.level)
    if count == 1:
        return Overall(mean, variance**0.5, limits, None, None)
    prediction = interval(data, mean, variance + total, max(df - 1, 1), settings.level)
    return Overall(mean, variance**0.5, limits, prediction, heterogeneity(raw, noise, total))


def _extrapolation(fit: StratumFit, mean: float) -> float:
    """The variance of the average target, which is large when a trend is carried from precise groups to noisy ones."""
    rule, scale, data = fit.stratum.rule, fit.stratum.scale, fit.sample.likelihood
    if not isinstance(rule, Prior) or not (fit.result.size_trend or fit.sample.parameters > 1):
        return 0.0
    sd = np.sqrt(rule.mean_target_variance(fit.sample[fit.observed.informative & ~fit.unshrunk]))
    low, high = scale.value(data.mean_at(data.centre_at(scale.working(np.array(mean))) + sd * np.array([-0.5, 0.5])))
    return float(high - low) ** 2


def _shared_control(fit: StratumFit, noise_share: float) -> float:
    """The design effect of arms that share a control of about their size, so that their noises correlate by ½."""
    roles, labels = fit.part.roles, fit.part.labels
    if roles.arm is None:
        return 1.0
    tests = [labels[name] for name in labels if name != roles.arm]
    arms = np.bincount(key_codes(tests)) if tests else np.array([len(labels)])
    return float(1 + (arms @ arms / arms.sum() - 1) / 2 * noise_share)
