"""The report's first screen: the answer, in the reader's own words and with one rule for who differs."""

import numpy as np

from ebshrink.report.cards import all_tied
from ebshrink.report.names import capital
from ebshrink.report.numbers import RATIO, as_ratios, percent
from ebshrink.report.view import SIDES, View
from ebshrink.wording.words import counted, listed

_STUDIES = ("study", "trial", "paper", "author", "cohort")


def headline(view: View) -> str:
    """How many groups are clearly above, and how many below."""
    if not len(view.ranked):
        return f"No {view.noun.one} has any usable data."
    counts = {side: len(view.with_verdict(side)) for side in (view.sign, -view.sign)}
    opening = capital(f"{view.when}, ".lstrip()) if view.when else ""
    if not (tested := int(view.tested[view.current].sum())):
        return capital(f"{opening}no {view.noun.one} could be tested.")
    if not any(counts.values()):
        which = " that was tested" * (tested < len(view.current))
        return capital(f"{opening}no {view.noun.one}{which} is clearly above or below {view.mark('its')}.")
    first, second = sorted(counts, key=lambda side: not counts[side])
    among = f"{counts[first]:,} of {view.noun.counted(tested)} {'is' if counts[first] == 1 else 'are'}"
    rest = counted(counts[second], "is", "are") if counts[second] else "none is"
    own = "its" if counts[first] == 1 else "their"
    return f"{opening}{among} clearly {SIDES[first]} {view.mark(own)}, and {rest} clearly {SIDES[second]}."


def pooled(view: View) -> str:
    """What a handful of studies say together, which is their reader's first question."""
    estimate, lower, upper = (view.overalls[0][key] for key in ("estimate", "lower", "upper"))
    roles = view.roles
    pools = view.noun.one.split()[-1] in _STUDIES or roles.ratio or roles.variance
    if not (view.are_studies and pools) or roles.by or len(view.ranked) < 2 or not lower < upper:
        return ""
    units, what = view.units, "an average"
    if view.subject.is_log_ratio or view.results.is_ratio:
        what = "a ratio"
    if view.subject.is_log_ratio:
        units, (estimate, lower, upper) = RATIO, as_ratios(estimate, lower, upper)
    interval = f"{view.level} interval {units.between(lower, upper)}"
    return f"Together, the {view.noun.many} give {what} of {units(estimate)} ({interval})."


def rule(view: View) -> str:
    """What "clearly" means."""
    rate = percent(view.decisions.attrs["fdr"])
    return f"“Clearly” follows one rule: of all such verdicts, no more than {rate} are expected to be wrong."


def _rule_against_intervals(view: View) -> str:
    reference = view.decisions["reference"].to_numpy(float)
    by_interval = (view.lower > reference).astype(int) - (view.upper < reference)
    if ((by_interval == view.side) | ~view.tested)[view.current].all():
        return ""
    return f"A verdict weighs all the {view.noun.many} together, so it can differ from what one interval suggests."


def findings(view: View, gain: str) -> list[str]:
    """What else a reader should know before acting."""
    if not len(view.ranked):
        return []
    blank = len(view.current) - len(view.ranked)
    sentences = [
        f"No {view.noun.one} can be ranked above another." if len(view.ranked) > 1 and all_tied(view) else "",
        _forecast(view),
        _adjusted(view),
        _variation(view),
        f"{spread} {gain}".strip() if (spread := _range(view)) else "",
        _rule_against_intervals(view),
        f"{view.noun.counted(blank)} {'has' if blank == 1 else 'have'} no usable data{view.when}." if blank else "",
    ]
    return [sentence for sentence in sentences if sentence]


def _forecast(view: View) -> str:
    rows = view.order[(view.period[view.order] == 1) & np.isfinite(view.estimate[view.order])][:: view.sign]
    if len(rows) < 2:
        return ""
    high, low = (f"{view.units(view.estimate[row])} ({view.name(row)})" for row in rows[[0, -1]])
    return f"The forecasts for {view.labels.period_name(rows[0])} run from {low} to {high}."


def forecast_scope(view: View) -> str:
    """What a forecast's interval covers."""
    return (
        f"A forecast's {view.level} interval is for the true value in that period. "
        "The result that is then recorded will vary more, by chance. Forecasts get no verdict."
    )


def _adjusted(view: View) -> str:
    if not view.adjusted:
        return ""
    columns = listed(view.subject.adjusters)
    return f"Every {view.noun.one} is judged as if it had the same mix of {columns}."


def _variation(view: View) -> str:
    """I² (Higgins and Thompson 2002) in words. A few real differences can hide in a small I²."""
    real, many = view.overalls[0]["i2"], view.noun.many
    if view.roles.by or view.roles.time or np.isnan(real) or len(view.ranked) < 2:
        return ""
    if view.overalls[0]["q_p"] > 0.05:
        which = "most" if len(np.unique(view.side[view.ranked])) > 1 else "all"
        return f"Chance alone could explain {which} of the differences between these {many}."
    share = "Over 99%" if real > 0.99 else f"About {max(real, 0.01):.0%}"
    unplaced = view.decisions.attrs["reference_kind"] == "overall" and not view.side[view.ranked].any()
    which = f" The data are too few to say which {many} differ." * unplaced
    return f"{share} of the variation between these {many} is real, and the rest is chance.{which}"


def _range(view: View) -> str:
    if len(view.ranked) < 2:
        return ""
    raw, shrunk = (values[view.ranked] for values in (view.raw, view.estimate))

    def ends(low: str, high: str) -> str:
        return f"are all {low}" if low == high else f"run from {low} to {high}"

    before, after = (ends(view.units(values.min()), view.units(values.max())) for values in (raw, shrunk))
    if not view.shrunk:
        return f"The raw results {before}. They were not shrunk, so chance may exaggerate the extremes."
    allowing = "the mix and for chance" if view.adjusted else "chance"
    return f"The raw results {before}. Allowing for {allowing}, the estimates {after}."
