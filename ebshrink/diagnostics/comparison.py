"""Every method that applies, side by side, with its estimated squared error as a ratio to that of the raw estimates."""

import numpy as np
import pandas as pd

from ebshrink.diagnostics.trials import Effort, Trial, try_methods
from ebshrink.diagnostics.unbiased import Noise, Response, measure_noise
from ebshrink.likelihoods.scale import TRANSFORMS
from ebshrink.numerics.types import Array, Mask
from ebshrink.pipeline.adjustment import adjusted_table
from ebshrink.reduce.reduced import Reduced
from ebshrink.settings import Settings
from ebshrink.wording.sentence import sentence
from ebshrink.wording.words import counted, listed

CLEAR_GAP = 2.5  # standard errors; more than the usual 2, because the best is picked from several
_FEW = 15  # groups of equal noise
_ROUNDOFF = 1e-6  # risks this close are equal, and the method listed first comes first


def compare_methods(reduced: Reduced, settings: Settings, effort: Effort | None = None) -> pd.DataFrame:
    """The columns are `method`, `risk`, `risk_se`, `df` and, given the truth, `error`.

    `.attrs["notes"]` holds sentences, and `.attrs["best"]` the method that looks best followed by those tied with it.
    Every method takes the target and the seed of `settings`. The method that it names keeps its own options too.
    """
    reduced = adjusted_table(reduced, Settings(target=settings.target))
    trials, se, remarks = try_methods(reduced, settings, effort or Effort())
    raw, pilot = trials["raw"].estimate, next(trial for name, trial in trials.items() if name != "raw")
    noise = measure_noise(reduced.groups, se, pilot.estimate, _respond(pilot, raw))
    responses = {name: noise.restrict(_respond(trial, raw)) for name, trial in trials.items()}
    risks = {name: noise.risk(response) for name, response in responses.items()} | {"raw": 1.0}
    doubts = {name: noise.standard_error(each, responses["raw"]) for name, each in responses.items()} | {"raw": 0.0}
    df = [_df(trial, noise, se > 0) for trial in trials.values()]
    table = pd.DataFrame({"method": list(trials), "risk": risks.values(), "risk_se": doubts.values(), "df": df})

    best = _leaders(noise, responses, risks)
    notes = _left_out(noise.scored, se > 0)
    if best and noise.effective_groups < _FEW:
        notes.append("Most of the raw error lies in a few groups, so the risks and their standard errors are rough.")
    if reduced.roles.truth:
        table["error"], gaps = _actual_errors(
            trials, TRANSFORMS[reduced.groups.transform].forward(reduced.numbers[reduced.roles.truth].to_numpy())
        )
        notes += gaps
    caveats = [*notes, *remarks]
    told = [*_verdict(best, risks), *caveats, *map(sentence, reduced.notes)]
    table.attrs = {"notes": told, "caveats": caveats, "best": best}
    return table


def _respond(trial: Trial, raw: Array) -> Response:
    return Response(trial.estimate - raw, trial.direct + trial.indirect - 1, trial.sway)


def _df(trial: Trial, noise: Noise, noisy: Mask) -> float:
    if trial.df is not None:
        return trial.df
    return float(trial.direct[noisy].sum() + trial.indirect[noise.scored] @ noise.representation)


def _leaders(noise: Noise, responses: dict[str, Response], risks: dict[str, float]) -> list[str]:
    """The method with the least risk, then those that a paired difference cannot tell from it."""
    if np.isnan(list(risks.values())).any():
        return []
    best, *rest = sorted(risks, key=lambda name: round(risks[name] / _ROUNDOFF))
    margins = {name: CLEAR_GAP * noise.standard_error(responses[name], responses[best]) for name in rest}
    return [best, *(name for name in rest if risks[name] - risks[best] <= margins[name] + _ROUNDOFF)]


def _verdict(leaders: list[str], risks: dict[str, float]) -> list[str]:
    if not leaders:
        return ["No group shows noise that can be measured, so the methods' errors cannot be estimated."]
    best, *tied = leaders
    size = f", with an estimated {risks[best]:.2f} times the squared error of the raw estimates"
    notes = [f"{best} looks best{size if best != 'raw' and risks[best] > 0 else ''}."]
    if len(leaders) == len(risks):
        notes.append("These data cannot tell it from any other method, so all are tied with it.")
    elif tied:
        notes.append(f"{listed(tied)} {'are' if tied[1:] else 'is'} tied with it: the gap could be chance.")
    else:
        notes.append("Every other method is behind it by more than chance would explain.")
    if "auto" in tied:
        notes.append("These figures give no reason to leave the default, auto.")
    if risks[best] < 0:
        notes.append("A risk below 0 is noise in the estimate of a small error; read it as close to 0.")
    return notes


def _left_out(scored: Mask, noisy: Mask) -> list[str]:
    counts = {
        "no data, an exact value or unknown noise": (~noisy).sum(),
        "a single trial, which cannot show its own noise": (noisy & ~scored).sum(),
    }
    return [f"The risks leave out {counted(int(count))} with {reason}." for reason, count in counts.items() if count]


def _actual_errors(trials: dict[str, Trial], truth: Array) -> tuple[list[float], list[str]]:
    misses = trials["raw"].estimate - truth
    known = np.isfinite(misses)
    unit = np.abs(misses[known]).max(initial=0)
    if not unit:
        return [np.nan] * len(trials), ["No raw estimate differs from a true value, so the actual errors are empty."]
    totals = {name: np.sum(((trial.estimate - truth)[known] / unit) ** 2) for name, trial in trials.items()}
    part = f"The actual errors cover the {known.sum():,} of {len(known):,} groups that have both data and a true value."
    return [float(total / totals["raw"]) for total in totals.values()], [] if known.all() else [part]
