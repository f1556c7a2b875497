"""The headline numbers: the best, the worst, and all together."""

from typing import NamedTuple

import numpy as np

from ebshrink.numerics.types import Rows
from ebshrink.report.numbers import RATIO, as_ratios, chance
from ebshrink.report.view import SIDES, View
from ebshrink.wording.words import listed

_MOST_TIES_NAMED = 3


class Card(NamedTuple):
    """One headline number."""

    heading: str
    name: str
    value: str
    details: list[str]
    side: int = 0  # 1 for a verdict on the better side, and −1 on the worse


def cards(view: View) -> list[Card]:
    """The best, the worst, and all together."""
    ends = [_end(view, view.sign), _end(view, -view.sign)] if len(view.ranked) > 1 and not all_tied(view) else []
    return [*_overall(view), *ends]


def all_tied(view: View) -> bool:
    """Whether every group has the same estimate."""
    return len(_tied(view, view.ranked)) == len(view.ranked)


def _tied(view: View, rows: Rows) -> Rows:
    """Those whose estimate equals the first one's."""
    return np.compress(np.abs(view.estimate[rows] - view.estimate[rows[0]]) <= 1e-6 * view.units.step, rows)


def _end(view: View, direction: int) -> Card:
    tied = _tied(view, view.ranked[:: direction * view.sign])
    row, heading, top = int(tied[0]), "Highest" if direction > 0 else "Lowest", view.settings.top
    if view.settings.lower_is_better:
        heading = "Best (lowest)" if direction < 0 else "Worst (highest)"
    if len(tied) > 1:
        who = listed([view.name(each) for each in tied]) if len(tied) <= _MOST_TIES_NAMED else ""
        return Card(heading, who or f"{view.noun.counted(len(tied))}, tied", view.units(view.estimate[row]), [])
    side = int(view.side[row])
    details = _details(view, view.estimate[row], view.lower[row], view.upper[row])
    standing = f"Clearly {SIDES[side]}" if side else "Not clearly different from"
    details.append(f"{standing} {view.mark('its')}" if view.tested[row] else "Not tested")
    if top and direction == view.sign and np.isfinite(likely := view["p_top"][row]):
        place = "the best" if top == 1 else f"among the best {top:,}"
        where = f" in its {view.subject.stratum.one}" if view.roles.by else ""
        details.append(f"{chance(likely)} chance that it is truly {place}{where}")
    return Card(heading, view.name(row), view.units(view.estimate[row]), details, side * view.sign)


def _details(view: View, value: float, low: float, high: float) -> list[str]:
    details = [f"{view.level} interval {view.units.between(low, high)}"] if low < high else []
    if view.subject.is_log_ratio:
        value, low, high = as_ratios(value, low, high)
        details.append(f"As a ratio, {RATIO(value)}" + f" ({RATIO.between(low, high)})" * bool(low < high))
    return details


def _overall(view: View) -> list[Card]:
    overall = view.overalls[0]
    if view.roles.by or np.isnan(overall["estimate"]) or not len(view.ranked):
        return []
    details = _details(view, overall["estimate"], overall["lower"], overall["upper"])
    if new := view.units.between(overall["prediction_lower"], overall["prediction_upper"]):
        details.append(f"A new {view.noun.one}: probably {new}")
    who = f"All {view.noun.many} and periods" if view.roles.time else f"All {view.noun.counted(len(view.ranked))}"
    return [
        Card(
            "Average",
            who.replace("All 2 ", "Both ").replace("All 1 ", "The one "),
            view.units(overall["estimate"]),
            details,
        )
    ]
