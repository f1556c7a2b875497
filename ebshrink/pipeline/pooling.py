"""What a stratum's groups say together, as a meta-analysis reports it: the pooled value, and that of subgroups."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from ebshrink.likelihoods.scale import TRANSFORMS
from ebshrink.likelihoods.two_arm import TwoArms
from ebshrink.methods import METHODS
from ebshrink.numerics.types import Array, Rows
from ebshrink.pipeline.fitting import StratumFit
from ebshrink.pipeline.scoring import periods_of, tests_of
from ebshrink.posterior.groups import Scores
from ebshrink.posterior.overall import Overall, about_targets, interval, overall, prior_variance
from ebshrink.posterior.studies import MOST_STUDIES, MOST_SUBGROUPS, Asymmetry, Studies, Subgroups, tau2_limits
from ebshrink.settings import Settings

_ASYMMETRIC = 0.05

Entries = dict[str, Any]  # of the summary, in the user's units, with NaN for what is unknown


class Scored(NamedTuple):
    """A stratum's fit, with what was worked out from it, in the units of the groups' statistics."""

    fit: StratumFit
    scores: Scores
    tau2: float | None = None  # these three come from `pool`
    prior: dict[str, float] | None = None
    overall: Overall | None = None


def pool(scored: Scored, settings: Settings) -> Scored:
    """The fit with the spread and the mean of its true values, unless it has them already."""
    if scored.overall:
        return scored
    fit, scores = scored.fit, scored.scores
    tau2, prior = prior_variance(fit, fit.result, scores)
    tests = tests_of(fit.part)
    calendar, places = periods_of(fit)
    adaptive = METHODS[settings.method].adaptive
    pooled = overall(fit, fit.result, scores, tau2, settings.level, tests=tests, places=places, t_intervals=adaptive)
    if pooled and fit.observed.informative.sum() > 1:  # a lone group's own value may not be stored
        stratum = replace(fit.stratum, overall=(pooled.estimate, pooled.se))
        if pooled.periods:
            stratum = replace(stratum, period_means=pooled.periods, calendar=calendar)
        fit = replace(fit, stratum=stratum)
    return Scored(fit, scores, tau2, prior, pooled)


def pooled_value(fit: StratumFit, estimate: float, se: float, limits: tuple[float, float]) -> Entries:
    """A mean with its standard error and interval."""
    estimate_shown, lower, upper = _shown(fit, estimate, *limits)
    se_shown = TRANSFORMS[fit.groups.transform].sd(np.array(estimate), np.array(se))
    return {"estimate": estimate_shown, "se": se_shown, "lower": lower, "upper": upper}


def pooled_entries(scored: Scored, settings: Settings) -> Entries:
    """The summary's `overall` and `subgroups`."""
    studies = Studies.of(scored.fit) if _are_independent(scored.fit) else None
    return {
        "overall": _overall(scored, studies, settings),
        "subgroups": _subgroups_of_covariates(scored.fit, studies, settings) if studies else [],
    }


def _overall(scored: Scored, studies: Studies | None, settings: Settings) -> Entries | None:
    fit, pooled = scored.fit, scored.overall
    if pooled is None:
        return None
    asymmetry = Asymmetry.of(studies) if studies else None
    sign_of_bias = asymmetry if _could_be_picked(fit) else None
    prediction = pooled.prediction
    if sign_of_bias and prediction and METHODS[settings.method].adaptive:
        prediction = sign_of_bias.allowed_for(prediction, settings.level)
    prediction_lower, prediction_upper = _shown(fit, *(prediction or (np.nan, np.nan)))
    q, q_p, i2 = pooled.heterogeneity or (np.nan, np.nan, np.nan)
    tau2_lower = tau2_upper = np.nan
    gaps = about_targets(fit, scored.scores) if _are_independent(fit) and pooled.heterogeneity else None
    if gaps:
        tau2_lower, tau2_upper = np.array(tau2_limits(*gaps, settings.level)) * fit.stratum.scale.unit**2
    return {
        **pooled_value(fit, pooled.estimate, pooled.se, pooled.limits),
        "prediction_lower": prediction_lower,
        "prediction_upper": prediction_upper,
        "q": q,
        "q_p": q_p,
        "i2": i2,
        "tau2_lower": tau2_lower,
        "tau2_upper": tau2_upper,
        "asymmetry_z": asymmetry.z if asymmetry else np.nan,
        "asymmetry_p": asymmetry.p if asymmetry else np.nan,
        "asymmetric": bool(sign_of_bias and sign_of_bias.p < _ASYMMETRIC),
    }


def _could_be_picked(fit: StratumFit) -> bool:
    """Whether an asymmetry would suggest that results were picked.

    A difference in rates and its standard error both follow the base rate, and so make one by themselves.
    """
    follows_rate = isinstance(fit.groups, TwoArms) and fit.groups.effect == "difference"
    return fit.part.roles.states_errors and not follows_rate


def _subgroups_of_covariates(fit: StratumFit, studies: Studies, settings: Settings) -> list[Entries]:
    """Among results with standard errors, the subgroups of each categorical covariate, taken one at a time."""
    if not fit.part.roles.states_errors:
        return []
    found = []
    adaptive = METHODS[settings.method].adaptive
    for name in (name for name in fit.part.roles.columns("covariate", "factor") if name in fit.part.levels):
        labels = fit.part.levels[name].to_numpy()[studies.rows]
        labelled = labels != ""
        levels, codes = np.unique(labels[labelled], return_inverse=True)
        if 2 <= len(levels) <= min(MOST_SUBGROUPS, len(codes) - 1):
            subgroups = Subgroups.together(studies.among(labelled), codes, t_intervals=adaptive)
            means = zip(subgroups.means, subgroups.variances, subgroups.df, strict=True)
            ends = [interval(fit.observed, *mean, settings.level) for mean in means]
            found.append(_subgroups(fit, name, levels, np.bincount(codes), subgroups, ends))
    return found


def subgroups_of_strata(strata: Sequence[Scored], settings: Settings) -> list[Entries]:
    """The strata of `by` as subgroups."""
    pooled = [(each.fit, each.overall) for each in strata if each.overall and each.overall.se > 0]
    roles = strata[0].fit.part.roles
    counts = np.array([np.sum(each.weights > 0) for _, each in pooled])
    are_studies = roles.states_errors and not roles.has_outcomes and counts.sum() <= MOST_STUDIES
    if not (are_studies and 2 <= len(pooled) <= MOST_SUBGROUPS):
        return []
    subgroups = Subgroups.apart(*np.transpose([(each.estimate, each.se**2, each.df) for _, each in pooled]))
    levels = [", ".join(fit.stratum.key) for fit, _ in pooled]
    ends = [each.limits for _, each in pooled]
    return [_subgroups(pooled[0][0], ", ".join(map(str, roles.by)), levels, counts, subgroups, ends)]


def _subgroups(
    fit: StratumFit, column: str, levels: Any, counts: Rows, found: Subgroups, ends: list[tuple[float, float]]
) -> Entries:
    means = [
        {"level": level, "groups": int(count), **pooled_value(fit, mean, variance**0.5, limits)}
        for level, count, mean, variance, limits in zip(levels, counts, found.means, found.variances, ends, strict=True)
    ]
    return {"column": column, "means": means, "q": found.q, "p": found.p}


def _are_independent(fit: StratumFit) -> bool:
    return not fit.part.roles.within and fit.part.roles.time is None


def _shown(fit: StratumFit, *values: float) -> Array:
    return TRANSFORMS[fit.groups.transform].inverse(np.clip(values, *fit.support))
