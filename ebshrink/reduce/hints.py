"""Commands to suggest when the header does not settle the roles. A column gets a role only on evidence."""

import shlex
from collections.abc import Iterator
from itertools import product

import numpy as np
from scipy.special import ndtri

from ebshrink.errors import InputError
from ebshrink.numerics.types import Array
from ebshrink.options import flag_of
from ebshrink.reduce import headers
from ebshrink.reduce.estimates import symmetric_only_in_logs
from ebshrink.reduce.headers import Reading, is_named
from ebshrink.reduce.profiles import Profiles, is_date
from ebshrink.tables.names import folded, present_columns

ANY = "COLUMN"
_MOST_COLUMNS = 30  # that are searched for limits
TWO_ARMS = [
    dict.fromkeys(("successes", "trials", "control_successes", "control_trials"), ANY),
    dict.fromkeys(("value", "sd", "n", "control_value", "control_sd", "control_n"), ANY),
]
_NOISE = {
    "se": headers.SES,
    "variance": f"{headers.VARIANCES} v",
    "moe": f"{headers.MARGINS} margin",
    "ci_lower": f"{headers.LOWER} low",
    "ci_upper": f"{headers.UPPER} high",
    "sd": headers.SDS,
}


def command(reading: Reading) -> str:
    """The options that give these roles, as they are typed."""
    words = [word for role, name in reading.items() for word in (flag_of(role), name) if word]
    return shlex.join(word if word.isprintable() else ascii(word) for word in words)


def undecided(problem: str, readings: list[Reading], columns: list[str]) -> InputError:
    """An error that lists the columns and offers these readings as commands."""
    return InputError(f"{problem}. {present_columns(columns)} Try {', or '.join(map(command, readings[:5]))}")


def likely(numbers: list[str], profiles: Profiles) -> list[Reading]:
    """Readings of these number columns, with a placeholder wherever a name would be a wild guess."""
    if len(periods := [name for name in numbers if is_date(name)]) > 1:
        counts = [{"wide": "", "time": "period", "events": "count"}] if _are_counts(periods, profiles) else []
        return [*counts, {"wide": ""}]
    if sum(headers.histogram_value(name) is not None for name in numbers) > 1:
        return [{"histogram": ""}]
    for found in of_ratios(numbers, numbers, profiles):
        value, lower, upper = (found[role] for role in ("value", "ci_lower", "ci_upper"))
        implied = np.log(profiles.first_numbers(upper) / profiles.first_numbers(lower)) / (2 * ndtri(0.975))
        # A standard error may be that of the ratio or of its logarithm, and only the second will do.
        ses = [x for x in numbers if np.isclose(profiles.first_numbers(x), implied, rtol=0.05).mean() > 0.5]
        return [*({"value": value, "se": name, "ratio": ""} for name in ses[:1]), found]
    noise = {role: name for role, words in _NOISE.items() for name in reversed(numbers) if _mentions(name, words)}
    others = [name for name in numbers if name not in noise.values()]
    known = [name for name in others if is_named(name, f"{headers.EFFECTS} {headers.MEANS} {headers.RATIOS} value")]
    value = next(iter(known or (others if len(others) == 1 else [])), ANY)
    ratio = {"ratio": ""} if is_named(value, headers.RATIOS) else {}
    if stated := [{"value": value} | form | ratio for form in _stated_noise(noise, value)]:
        return stated
    for role, words in (("frequency", "frequency freq count"), ("weight", "weight weights wt")):
        if len(numbers) == 2 and is_named(numbers[1], words):
            return [{"value": numbers[0], role: numbers[1]}, {"value": numbers[0]}]
    first = value if len(numbers) != 2 or known else numbers[0]
    values = [{"value": first}, {"value": first, "se": ANY}]
    if counts := _counts(numbers, profiles):
        return [*counts, *values]
    return [*values, {"successes": ANY, "trials": ANY}, {"events": ANY, "exposure": ANY}]


def of_ratios(values: list[str], limits: list[str], profiles: Profiles) -> Iterator[Reading]:
    """The readings in which one of `values` is a ratio: two of `limits` enclose it, evenly only in logarithms."""
    cells = {name: profiles.first_numbers(name) for name in (*values[:_MOST_COLUMNS], *limits[:_MOST_COLUMNS])}
    for value in values[:_MOST_COLUMNS]:
        others = [name for name in limits[:_MOST_COLUMNS] if name != value]
        below = [name for name in others if not (cells[name] > cells[value]).any()]
        above = [name for name in others if not (cells[name] < cells[value]).any()]
        for lower, upper in product(below, above):
            interval = cells[value], cells[lower], cells[upper]
            named = is_named(lower, headers.LOWER) and is_named(upper, headers.UPPER)
            if symmetric_only_in_logs(*interval) and (named or _centred_in_logs(*interval)):
                yield {"value": value, "ci_lower": lower, "ci_upper": upper, "ratio": ""}


def _centred_in_logs(value: Array, lower: Array, upper: Array) -> bool:
    """Columns of any name need more evidence: three rows or more, nearly all even to within rounding."""
    offsets = np.abs(np.log(lower * upper / value**2) / np.log(upper / lower))
    known = offsets[np.isfinite(offsets)]
    return len(known) > 2 and bool(np.median(known) < 0.02 and np.quantile(known, 0.9) < 0.1)


def _are_counts(names: list[str], profiles: Profiles) -> bool:
    cells = np.nan_to_num([profiles.first_numbers(name) for name in names], posinf=0, neginf=0)
    return not ((cells < 0) | (cells % 1 > 0)).any()


def _mentions(column: str, words: str) -> bool:
    return any(f"_{word}_" in f"_{folded(column)}_" for word in words.split())


def _stated_noise(noise: Reading, value: str) -> Iterator[Reading]:
    if "se" in noise:
        yield {"se": noise["se"]}
    if "variance" in noise and not is_named(value, headers.MEANS):
        yield {"variance": noise["variance"]}
    if "ci_lower" in noise and "ci_upper" in noise:
        yield {"ci_lower": noise["ci_lower"], "ci_upper": noise["ci_upper"]}
    if "moe" in noise:
        yield {"moe": noise["moe"], "input_level": "LEVEL"}
    if "sd" in noise:
        if not is_named(value, headers.MEANS):  # beside an estimate, "sd" often means its standard error
            yield {"se": noise["sd"]}
        yield {"sd": noise["sd"], "n": ANY}


def _counts(numbers: list[str], profiles: Profiles) -> list[Reading]:
    """The readings of two columns as counts that their cells allow."""
    if len(numbers) != 2:
        return []
    cells = {name: profiles.first_numbers(name) for name in numbers}
    whole = [name for name in numbers if _are_counts([name], profiles)]
    if not whole or any((column < 0).any() for column in cells.values()):
        return []
    smaller, larger = sorted(numbers, key=lambda name: (name in whole, np.nansum(cells[name])))
    if smaller in whole:
        shares = [] if (cells[smaller] > cells[larger]).any() else [{"successes": smaller, "trials": larger}]
        return [*shares, {"events": smaller, "exposure": larger}]
    if (cells[smaller] > 1).any() and not _mentions(smaller.replace("%", "_pct_"), "pct percent percentage"):
        return []
    return [{"value": smaller, "trials": larger} | ({"percent": ""} if (cells[smaller] > 1).any() else {})]
