"""Notes on adjusting for case mix."""

import math
from collections.abc import Mapping
from typing import Any

from ebshrink.wording.words import counted, listed

_MOST_COEFFICIENTS = 4
_CLEAR_SORTING = 0.15  # a slope of the target in the mean row score


def rows_lack_adjusters(rows: int, columns: list[str]) -> str:
    return f"Left out {counted(rows, 'row')} with no value to adjust for in {listed(list(map(repr, columns)))}."


def incomplete_rows_differ(selection: float) -> str:
    return (
        "The rows with no value to adjust for have other outcomes than the rest, so the estimates allow for them. "
        f"About {selection:.0%} of that difference is counted as their groups' own, and the rest as case mix."
    )


def numbers_taken_for_labels(column: str) -> str:
    return f"Took the numbers in {column!r} for labels, not amounts: each has its own effect, and there is no slope."


def too_many_rows_for_curves(most: int) -> str:
    return (
        f"With over {most:,} rows, and this many groups and adjusters, each number is adjusted for by a straight "
        "line. For a curve, add a column."
    )


def adjuster_left_out(column: str, reason: str, others: list[str]) -> str:
    return f"Did not adjust for {column!r}, which {_flaw(reason, others)}."


def levels_are_clusters(column: str) -> str:
    return (
        f"A group's rows with the same {column!r} are more alike than that level explains, so they count as a cluster, "
        "which widens the intervals."
    )


def effects_multiply() -> str:
    return (
        "The noise grows with the values, so the adjusters' effects were taken out as multiples. The effects that are "
        "listed are averages over the groups, in the values' own units."
    )


def adjusters_interact(pairs: list[list[str]]) -> str:
    named = listed([f"{first!r} with {second!r}" for first, second in pairs])
    return f"Allowed for the interaction of {named}. The effects that are listed are those on an average row."


def adjuster_separates(column: str) -> str:
    return f"Column {column!r} all but decides the outcome of some rows; check that it was known before the outcome."


def refusal_of_adjuster(column: str, reason: str, others: list[str]) -> str:
    advice = {
        "constant": "A column that describes whole groups belongs under --covariate.",
        "collinear": "Leave one of them out.",
        "unique": "Leave it out.",
    }
    return f"Cannot adjust for column {column!r}, which {_flaw(reason, others)}. {advice[reason]}"


def _flaw(reason: str, others: list[str]) -> str:
    if reason == "collinear":
        return f"is collinear with {listed(list(map(repr, others))) if others else 'the other columns'}"
    return "is constant within every group" if reason == "constant" else "has a different level in every row"


def unconnected_sets(column: str, sets: int, largest: int, groups: int) -> str:
    return (
        f"The groups and the levels of {column!r} fall into {sets:,} unconnected sets, the largest with {largest:,} of "
        f"the {counted(groups)}. Comparisons between sets assume that their levels are alike on average."
    )


def adjustment_sentences(adjustment: Mapping[str, Any]) -> list[str]:
    """The summary's `adjustment` in plain words."""
    columns, coefficients = listed(adjustment["columns"]), adjustment["coefficients"]
    sentences = [
        f"Each estimate is what the group would average with the whole table's mix of {columns}. That moved the raw "
        f"results by about {adjustment['mix_sd']:.2g}."
    ]
    clear = [each for each in coefficients if abs(each["estimate"]) > 2 * each["se"]]
    clear = sorted(clear, key=lambda each: -abs(each["estimate"]) / (each["se"] or 1))[:_MOST_COEFFICIENTS]
    if clear:
        what = {"value": "a row's value", "log-odds": "a row's odds", "log-rate": "a row's rate"}[adjustment["scale"]]
        effects = "; ".join(_effect(each, adjustment) for each in clear)
        sentences.append(f"The {'clearest ' * (len(clear) < len(coefficients))}effects on {what}: {effects}.")
    elif coefficients:
        sentences.append("No column that was adjusted for has a clear effect.")
    scale = "" if adjustment["scale"] == "value" else f" on the {adjustment['scale']} scale"
    for term in adjustment["shrunken"]:
        use = "which widens the intervals" if term["within_groups"] else "and each one's effect is taken out"
        sentences.append(
            f"The {term['levels']:,} levels of {term['term']} differ with an sd of {term['sd']:.2g}{scale}, {use}."
        )
    if abs(slope := adjustment["mix_slope"] or 0) > _CLEAR_SORTING:
        sentences.append(
            f"Even after adjusting, groups whose rows would score high anywhere tend to be "
            f"{'higher' if slope > 0 else 'lower'} themselves, and the targets allow for that."
        )
    return sentences


def _effect(coefficient: Mapping[str, Any], adjustment: Mapping[str, Any]) -> str:
    term, estimate = coefficient["term"], coefficient["estimate"]
    baseline = next((level for name, level in adjustment["baselines"].items() if term.startswith(f"{name} = ")), None)
    cause = f"each unit of {term}" if baseline is None else f"{term}, against {baseline}"
    if adjustment["scale"] == "value":
        return f"{estimate:+.3g} for {cause}"
    return f"{100 * math.expm1(min(estimate, 700)):+.3g}% for {cause}"
