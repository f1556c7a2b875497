"""What a fit learned, as a JSON-ready dict in the data's own units."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from ebshrink.likelihoods.scale import TRANSFORMS
from ebshrink.methods import METHODS
from ebshrink.noise import contradictions
from ebshrink.notes import Note
from ebshrink.numerics.ordering import median
from ebshrink.numerics.types import Array
from ebshrink.pipeline.case_mix import LearnedAdjustment
from ebshrink.pipeline.fitting import StratumFit
from ebshrink.pipeline.importance import attribute_entries
from ebshrink.pipeline.outcomes import summarise_outcomes
from ebshrink.pipeline.pooling import Scored, pooled_entries, subgroups_of_strata
from ebshrink.pipeline.scoring import describe_references
from ebshrink.pipeline.strata import describe, describe_group
from ebshrink.pipeline.table import in_user_units, mix_columns
from ebshrink.posterior.overall import gain, size_trend
from ebshrink.reduce.reduced import Reduced
from ebshrink.settings import Settings
from ebshrink.wording.sentence import sentence

Summary = dict[str, Any]

_ADJUSTERS_SCALES = {"value": "value", "logit": "log-odds", "log": "log-rate"}


def summarise(scored: Sequence[Scored], reduced: Reduced, settings: Settings) -> Summary:
    """The fit's summary. With `by`, each stratum has one of its own, and only totals stay at the top."""
    roles = reduced.roles
    strata = [_stratum(each, settings) for each in scored]
    summary: Summary = {
        "kind": reduced.kind,
        "method": settings.method,
        "rows": reduced.rows,
        "options": roles.as_options(),
        "level": float(settings.level),
    }
    read = _worded(reduced.notes)
    if not roles.by:
        return summary | strata[0] | {key: read[key] + strata[0][key] for key in read}
    keys = [each.fit.stratum.key for each in scored]
    for key, stratum in zip(keys, strata, strict=True):
        read["notes"] += [f"Where {describe(roles.by, key)}: {note}" for note in stratum["notes"]]
        read["note_codes"] += stratum["note_codes"]
    strata = [{"by": dict(zip(roles.by, key, strict=True))} | each for key, each in zip(keys, strata, strict=True)]
    totals: Summary = {key: _total(strata, key) for key in ("groups", "log_likelihood", "sure", "df")}
    totals |= {"verdicts": _verdicts(scored, settings), **_gain(scored)}
    if roles.outcome is None:
        totals["subgroups"] = _finite(subgroups_of_strata(scored, settings))
    else:  # an outcome's density is given the others', so they do not add up
        totals |= {"outcomes": summarise_outcomes([x.fit for x in scored]), "subgroups": [], "log_likelihood": None}
        totals["error_saved"] = float(np.mean([each["error_saved"] or 0 for each in strata]))  # their units differ
    return summary | totals | {"sigma2": None, "tau2": None, "overall": None, **read, "strata": strata}


def _worded(notes: Sequence[Note]) -> dict[str, list[str]]:
    return {"notes": [sentence(note) for note in notes], "note_codes": [note.code for note in notes]}


def _total(strata: list[Summary], key: str) -> float | None:
    values = [stratum[key] for stratum in strata]
    return None if None in values else sum(values)


def _stratum(scored: Scored, settings: Settings) -> Summary:
    fit, result, groups = scored.fit, scored.fit.result, scored.fit.part.groups
    scale, noise = fit.stratum.scale, fit.stratum.noise
    shown = in_user_units(scored.scores | mix_columns(fit.part), groups.transform)
    has_sigma = fit.part.roles.sigma is not None or np.isfinite(groups.sigma_df)
    typical_sd = _median(shown["sd"])
    adjusted, log_densities = fit.adjustment, shown["log_density"][~np.isnan(shown["log_density"])]
    return {
        "groups": len(fit.rows),
        "likelihood": groups.family if scale.stabiliser == "identity" else scale.stabiliser,
        "sigma2": noise.sigma**2 * result.noise if noise.sigma and has_sigma else None,
        "sigma2_df": _number(groups.sigma_df),
        "noise": noise.summary(groups),
        "tau2": scored.tau2,
        "prior": scored.prior,
        **_finite(pooled_entries(scored, settings)),
        "log_likelihood": float(log_densities.sum()) if log_densities.size else None,
        "sure": result.sure,
        "df": result.df,
        "target": _target(fit, shown["target"]),
        "coefficients": _coefficients(fit),
        "shapes": result.shapes,
        "typical_sd": typical_sd,
        "size_trend": size_trend(shown, typical_sd or 0) if result.size_trend else None,
        "attributes": attribute_entries(fit),
        "components": _components(fit),
        "structure": _structure(fit),
        "map": _map(fit),
        "adjustment": _adjustment(fit, adjusted, settings) if adjusted and _adjusters(fit) else None,
        "verdicts": _verdicts([scored], settings),
        **_gain([scored]),
        **_worded(
            [
                *(adjusted.notes if adjusted else ()),
                *groups.notes(),
                *_noise_notes(fit, settings),
                *result.notes,
                *_dominant_notes(scored),
            ]
        ),
    }


def _verdicts(scored: Sequence[Scored], settings: Settings) -> Summary | None:
    if not settings.fdr:
        return None
    verdicts = np.concatenate([each.scores["verdict"] for each in scored])
    counts = {"above": int((verdicts > 0).sum()), "below": int((verdicts < 0).sum())}
    return describe_references([each.fit for each in scored], settings)[0] | counts


def _dominant_notes(scored: Scored) -> list[Note]:
    rows = scored.overall.dominant if scored.overall else ()
    if not rows:
        return []
    return [Note("dominant_group", group=describe_group(scored.fit.part.labels, rows[0]), others=len(rows) - 1)]


def _noise_notes(fit: StratumFit, settings: Settings) -> list[Note]:
    groups, labels = fit.part.groups, fit.part.labels
    if not METHODS[settings.method].adaptive:
        return contradictions(groups)

    def in_users_terms(note: Note) -> Note:
        value = TRANSFORMS[groups.transform].inverse(np.array(note.values["value"]))
        return Note(note.code, group=describe_group(labels, note.values["group"]), value=float(value))

    return [in_users_terms(note) if "group" in note.values else note for note in fit.stratum.noise.notes(groups)]


def _finite(entries: Any) -> Any:
    """The entries with plain floats, and None for any that is not finite."""
    if isinstance(entries, dict):
        return {key: _finite(value) for key, value in entries.items()}
    if isinstance(entries, list):
        return list(map(_finite, entries))
    return _number(float(entries)) if isinstance(entries, float | np.ndarray) else entries


def _target(fit: StratumFit, values: Array) -> Summary:
    target, values = fit.stratum.target, values[~np.isnan(values)]
    kind = "column" if target.column else "value" if target.is_named else "regression" if target.columns else "mean"
    mean, lowest, highest = map(_number, (values.mean(), values.min(), values.max()) if values.size else (np.nan,) * 3)
    return {"kind": kind, "columns": target.columns, "mean": mean, "lowest": lowest, "highest": highest}


def _coefficients(fit: StratumFit) -> list[Summary]:
    result, scale, target = fit.result, fit.stratum.scale, fit.stratum.target
    if result.coefficients is None or result.covariance is None or target.is_named:
        return []
    matrix = target.unstandardise()
    values = scale.unit * (matrix @ result.coefficients)
    values[0] += scale.shift
    errors = scale.unit * np.sqrt(np.einsum("ij,ij->i", matrix @ result.covariance, matrix))
    link = fit.sample.likelihood.link if fit.part.groups.transform == "identity" else "log"
    link = link if scale.stabiliser == "identity" else scale.stabiliser
    return [
        {"term": term, "estimate": float(value), "se": float(error), "scale": link}
        for term, value, error in zip(target.terms, values, errors, strict=True)
    ]


def _components(fit: StratumFit) -> list[Summary]:
    """The sources of the variation in true values, and then the shrunken adjusters, which have no share in it."""
    parts = fit.learned.shared.components() if fit.learned else []
    total, unit = sum(part.variance for part in parts) or 1, fit.stratum.scale.unit
    found = [
        {"term": term, "kind": kind, "variance": variance * unit**2, "share": variance / total}
        for term, kind, variance in parts
    ]
    if not (fit.adjustment and _adjusters(fit)):
        return found
    name, spread = ":".join(map(str, fit.part.roles.group)), fit.adjustment.adjustment.spread
    return (found or [{"term": name, "kind": "own", "variance": spread, "share": 1.0}]) + [
        {"term": each.effects.term, "kind": "adjuster", "variance": each.variance, "share": None}
        for each in fit.adjustment.findings.shrunken
    ]


def _structure(fit: StratumFit) -> Summary | None:
    if not (fit.learned and fit.learned.shared.components()):
        return None
    from ebshrink.models.over_time import find_over_time

    shared, calendar = fit.learned.shared, fit.stratum.calendar
    found = find_over_time(shared.groups, shared.terms, shared.fit, fit.stratum.scale.unit)
    scale = fit.sample.likelihood.link if fit.groups.transform == "identity" else "log"
    return {"scale": scale, "period": calendar and calendar.period, **found._asdict()}


def _map(fit: StratumFit) -> Summary | None:
    found = fit.learned.shared.map() if fit.learned else None
    if not (fit.learned and found):
        return None
    shared, unit = fit.learned.shared, "steps" if fit.part.graph else "km"
    reach = {"half_distance": found.half_distance, "unit": unit}
    return {"share": shared.mapped_share(), "clear": shared.map_is_clear()} | reach


def _adjusters(fit: StratumFit) -> list[str]:
    """The columns that the estimates are adjusted for. A slope is the same at any mix, so it has none."""
    return fit.part.roles.columns("adjust", "adjust_factor") if fit.part.roles.slope is None else []


def _adjustment(fit: StratumFit, learned: LearnedAdjustment, settings: Settings) -> Summary:
    coefficients, baselines, shrunken, mix_sd, _ = learned.findings
    slope = fit.learned and fit.learned.shared.slope_of("mix", learned.mean_scores[fit.learned.rows])
    return {
        "scale": _ADJUSTERS_SCALES[learned.adjustment.link],
        "columns": _adjusters(fit),
        "slopes": "joint" if METHODS[settings.method].textbook_rows else "within",
        "coefficients": [
            {"term": column if level is None else f"{column} = {level}", "estimate": estimate, "se": se}
            for column, level, estimate, se in coefficients
        ],
        "baselines": baselines,
        "shrunken": [
            {"term": effects.term, "levels": len(effects.labels), "sd": variance**0.5, "within_groups": within_groups}
            for effects, variance, within_groups in shrunken
        ],
        "mix_sd": mix_sd,
        "mix_slope": slope and slope * fit.stratum.scale.unit,
    }


def _gain(scored: Sequence[Scored]) -> Summary:
    pull, error_saved = gain(
        (adjusted.plain.raw if (adjusted := each.fit.part.adjusted) else each.scores["raw"], each.scores)
        for each in scored
    )
    return {"pull": float(pull), "error_saved": _number(error_saved)}


def _median(values: Array) -> float | None:
    known = values[~np.isnan(values)]
    return _number(median(known)) if known.size else None


def _number(value: float) -> float | None:
    return float(value) if math.isfinite(value) else None
