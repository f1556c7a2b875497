"""A fit's summary in plain words."""

import math
import shlex
from collections.abc import Callable
from itertools import pairwise

from ebshrink.methods import METHODS
from ebshrink.report.numbers import Units, percent
from ebshrink.report.prior_sentences import Summary, figure, first_lines, prior_sentences, pulled_toward
from ebshrink.wording import adjustment
from ebshrink.wording.noise import noise_sentences
from ebshrink.wording.structure import learned_sentences
from ebshrink.wording.words import counted

_KINDS = {
    "rows": "observations",
    "binary": "yes/no outcomes",
    "estimates": "estimates with known standard errors",
    "summaries": "means, sds and sizes",
    "proportions": "successes out of trials",
    "rates": "events over an exposure",
    "ratios": "observed and expected events",
    "two-arm": "two arms",
    "wide": "replicates, with a column for each group",
}
_NOISE = {
    "normal": "normal noise",
    "binomial": "binomial noise",
    "poisson": "Poisson noise",
    "arcsine": "binomial noise, made normal by the arcsine transform",
    "root": "Poisson noise, made normal by the square root",
}
_LEARNED_NOISE = {
    "rows": "t noise whose spread is learned for each group",
    "standard errors": "t noise, since the standard errors are estimates too",
    "two arms": "binomial noise in each arm",
}
_MOST_NOTES = 24


def sentences(summary: Summary) -> list[str]:
    """What was read, what was assumed, how strongly it shrank, and the error that this should save."""
    learned = [*structure_sentences(summary), *adjustment_sentences(summary)]
    notes = [line if line.startswith(" ") else f"Note: {line}" for line in note_sentences(summary)]
    return [*method_sentences(summary), *learned, *_saving(summary), *_verdicts(summary), *notes]


def structure_sentences(summary: Summary) -> list[str]:
    """What was learned of parents, segments and time."""
    return _by_stratum(summary, learned_sentences)


def adjustment_sentences(summary: Summary) -> list[str]:
    """What was learned of the mix of rows."""

    def describe(part: Summary) -> list[str]:
        return adjustment.adjustment_sentences(part["adjustment"]) if part.get("adjustment") else []

    return _by_stratum(summary, describe)


def _by_stratum(summary: Summary, describe: Callable[[Summary], list[str]]) -> list[str]:
    if "strata" not in summary:
        return describe(summary)
    told = [(stratum, " ".join(describe(stratum))) for stratum in summary["strata"]]
    return first_lines([f"Where {_where(stratum)}: {words}" for stratum, words in told if words])


def note_sentences(summary: Summary) -> list[str]:
    """The notes, or the first of very many."""
    return first_lines(summary["notes"], _MOST_NOTES)


def method_sentences(summary: Summary) -> list[str]:
    """What was read and assumed, and what the groups were pulled toward."""
    strata = summary.get("strata")
    lines = [_read(summary), _assumed(summary, strata[0] if strata else summary)]
    lines += _by_stratum(summary, noise_sentences)
    if strata:
        lines += [
            f"Fitted {counted(len(strata), 'stratum', 'strata')} separately.",
            *first_lines([_stratum(s) for s in strata]),
        ]
    else:
        lines += [*_overall(summary), *prior_sentences(summary)]
    return lines


def _unit(summary: Summary) -> str:
    return "group-period" if "--time" in summary["options"] else "group"


def _read(summary: Summary) -> str:
    rows = counted(summary["rows"], "row")
    groups = counted(summary["groups"], _unit(summary))
    return f"Read {rows} as {groups} of {_KINDS[summary['kind']]}: {shlex.join(summary['options'])}"


def _assumed(summary: Summary, stratum: Summary) -> str:
    model = (stratum["noise"] or {}).get("model", "")
    noise, learned = _LEARNED_NOISE.get(model, _NOISE[stratum["likelihood"]]), model == "rows"
    if summary["sigma2"] is not None:
        noise += f"{', with a typical σ of' if learned else ' with σ ='} {figure(math.sqrt(summary['sigma2']))}"
    if stratum["sigma2_df"] is not None and not learned:
        noise += ", pooled within groups"
    return f"Method {summary['method']}: {METHODS[summary['method']].title}, assuming {noise}."


def _overall(summary: Summary) -> list[str]:
    overall = summary["overall"]
    if not overall or not overall["se"] or overall["lower"] is None or overall["upper"] is None:
        return []

    step, is_lift = overall["se"] / 5, ("--effect", "relative") in pairwise(summary["options"])
    units = Units(step, 100, "%", signed=True) if is_lift else Units(step)

    def written(key: str) -> str:
        return units(overall[key]).replace("−", "-")

    interval = f"{percent(summary['level'])} interval {written('lower')} to {written('upper')}"
    line = f"The true values average {written('estimate')} ({interval})"
    if overall["prediction_lower"] is not None and overall["prediction_upper"] is not None:
        line += f", and a new group's would lie from {written('prediction_lower')} to {written('prediction_upper')}"
    return [f"{line}." if overall["i2"] is None else f"{line}; I² is {overall['i2']:.0%}."]


def _stratum(stratum: Summary) -> str:
    moved = f"moved {stratum['pull']:.0%} of the way to {pulled_toward(stratum)}" if stratum["pull"] else "not shrunk"
    return f"  {_where(stratum)}: {counted(stratum['groups'])}, {moved}"


def _where(stratum: Summary) -> str:
    return ", ".join(f"{column} = {value}" for column, value in stratum["by"].items())


def _verdicts(summary: Summary) -> list[str]:
    if not (verdicts := summary["verdicts"]):
        return []
    kind, value = verdicts["reference_kind"], verdicts["reference"]
    mark = {"no effect": "control", "overall": "the average"}.get(kind) or (
        "target" if value is None else f"{value:.15g}"
    )
    unit = _unit(summary)
    above, below = counted(verdicts["above"], f"{unit} is", f"{unit}s are"), counted(verdicts["below"], "is", "are")
    return [f"At a false discovery rate of {percent(verdicts['fdr'])}, {above} above {mark} and {below} below."]


def _saving(summary: Summary) -> list[str]:
    saved = summary["error_saved"]
    if not saved:
        return []
    if saved < 0.005:
        change = "about the same as" if saved > -0.05 else f"{1 - saved:.1f} times"
        return [f"If the model is right, the squared error is {change} that of the raw estimates."]
    return [f"If the model is right, this saves about {min(saved, 0.99):.0%} of the raw estimates' squared error."]
