"""The words for which covariates mattered."""

from typing import Any

from ebshrink.wording.words import counted, listed

_MOST_NAMED = 6


def attribute_sentences(summary: dict[str, Any]) -> list[str]:
    """From one stratum's summary. Factors alone are left to the sentence on where the variation lies."""
    attributes = summary.get("attributes") or []
    if not has_numbers(summary):
        return []
    mattered = [each for each in attributes if each["matters"]]
    used = {column for each in mattered for column in each["columns"]}
    idle = [str(each["columns"][0]) for each in attributes if each["kind"] != "pair" and each["columns"][0] not in used]
    if not mattered:
        return [f"No clear effect was found for {'any of the covariates' if idle[1:] else idle[0]}."]
    named = _first(list(map(_described, mattered)))
    share = min(sum(each["share"] for each in attributes), 0.99)
    explained = f"The covariates explain about {share:.0%} of the variation in true values, through {named}."
    return [explained, f"No clear effect was found for {_first(idle)}."] if idle else [explained]


def covariates_leak(columns: list[str]) -> str:
    return (
        f"Little or no weight went to {listed([*map(repr, columns)])}, which predicted the results more closely than "
        "their noise allows. A column that is measured on the same sample as the result predicts its luck too. Give "
        "an earlier period's values in its place, or give it as another outcome."
    )


def has_numbers(summary: dict[str, Any]) -> bool:
    """Whether any numeric covariate was given a curve."""
    return any(each["kind"] == "number" for each in summary.get("attributes") or [])


def _described(attribute: dict[str, Any]) -> str:
    details = filter(None, [f"{attribute['share']:.0%}", attribute["shape"]])
    return f"{' with '.join(map(str, attribute['columns']))} ({', '.join(details)})"


def _first(names: list[str]) -> str:
    if len(names) > _MOST_NAMED + 1:
        names = [*names[:_MOST_NAMED], counted(len(names) - _MOST_NAMED, "other")]
    return listed(names)
