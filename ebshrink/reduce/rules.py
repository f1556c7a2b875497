"""What no row may do, for every kind of data and every engine."""

from collections.abc import Iterator, Sequence

import numpy as np

from ebshrink.reduce.roles import MEASURES, Roles
from ebshrink.tables.limits import MAGNITUDE
from ebshrink.tables.table import Cells, Column
from ebshrink.tables.tally import Rule

NOT_A_NUMBER = "which is not a number"
# The tally records these too, though they are faults only in some tables.
NOT_AN_OUTCOME = "but the model was fitted to outcomes of 0 or 1"
FRACTIONAL = "but a count must be a whole number; for a rate, give --value with --trials"
ABOVE_ONE = "which is above 1"

COUNTS = ("successes", "control_successes", "events")  # which may be fractions, as when credit is shared
_SIGNED = ("value", "control_value", "ci_lower", "ci_upper")
_UNBOUNDED = ("se", "variance", "moe", "ci_upper", "df")
_ZERO_SE = (
    "and a standard error of zero is nearly always an artefact (one rating, or 3 hits in 3); give --sd with --n, "
    "or --successes with --trials, or --exact-zero-se if the value really is exact"
)


def broken_rules(
    roles: Roles, constants: Sequence[str], bins: Sequence[str], cells: Cells
) -> Iterator[tuple[Rule, Column]]:
    """Each rule, with the rows that break it."""
    for name in dict.fromkeys([*roles.columns(*MEASURES), *bins, *constants]):
        numbers = cells[name]
        large = (
            (numbers > MAGNITUDE) & (numbers < np.inf) if name in roles.columns(*_UNBOUNDED) else numbers > MAGNITUDE
        )
        yield Rule((name,), NOT_A_NUMBER), (numbers < -MAGNITUDE) | large
    for name in [*roles.columns(*(role for role in MEASURES if role not in _SIGNED)), *bins]:
        yield Rule((name,), "but it cannot be negative"), cells[name] < 0
    sizes = ("n", "control_n") if roles.sd else ()  # otherwise `n` may be an effective size
    for name in [*roles.columns("frequency", "trials", "control_trials", *sizes), *bins]:
        yield Rule((name,), "but a count must be a whole number"), _fractional(cells[name])
    for name in roles.columns(*COUNTS):
        yield Rule((name,), FRACTIONAL), _fractional(cells[name])
        yield Rule((name,), ABOVE_ONE), cells[name] > 1
    for name in roles.columns("target_column"):
        yield Rule((name,), "but a target cannot be missing"), ~cells.present(cells[name])
    given = {role: cells[name] for role in MEASURES for name in roles.columns(role)}
    for rows, complaint, quoted in (*_of_counts(roles, given), *_of_estimates(roles, given)):
        yield Rule(tuple(roles.columns(*quoted.split())), complaint), rows


def _fractional(numbers: Column) -> Column:
    fraction = numbers - numbers.round()
    return fraction * fraction > 1e-12


def _of_counts(roles: Roles, given: dict[str, Column]) -> Iterator[tuple[Column, str, str]]:
    for count, size in (("successes", "trials"), ("control_successes", "control_trials")):
        if count in given:
            yield given[count] > given[size], "but there cannot be more successes than trials", f"{count} {size}"
    if "events" in given and not roles.wide:
        size = "exposure" if roles.exposure else "expected"
        yield (given["events"] > 0) & (given[size] == 0), "but events need some exposure", f"events {size}"
    if "value" not in given:
        return
    value = given["value"]
    if "trials" in given:
        allowed = "0 and 100%" if roles.percent else "0 and 1; for rates from 0 to 100, give --percent"
        yield (value < 0) | (value > 1), f"but a rate lies between {allowed}", "value"
    if roles.holds_observations and roles.sigma is None:
        complaint = "but with --expected it must be an outcome of 0 or 1; for counts, give --events"
        other = (value < 0) | (value > 1) | ((value > 0) & (value < 1))
        yield other, complaint if roles.expected else NOT_AN_OUTCOME, "value"
    if roles.expected:
        yield given["expected"] > 1, "but a chance cannot exceed 1", "expected"
        yield (value > 0) & (given["expected"] == 0), "but what happened must have had some chance", "value expected"


def _of_estimates(roles: Roles, given: dict[str, Column]) -> Iterator[tuple[Column, str, str]]:
    widths: dict[str, Column] = {role: given[role] for role in ("se", "variance", "moe") if role in given}
    if roles.ci_lower:
        value, lower, upper = given["value"], given["ci_lower"], given["ci_upper"]
        yield (value < lower) | (value > upper), "but a value lies between its limits", "value ci_lower ci_upper"
        widths["ci_lower ci_upper"] = upper - lower
    for quoted, width in widths.items():
        if not roles.exact_zero_se:
            yield width == 0, _ZERO_SE, quoted
        least = MAGNITUDE ** (-2 if roles.variance else -1)
        yield (width > 0) & (width < least), f"which is below the limit of {least:g}", quoted
    if roles.ratio:
        yield (
            given["value"] <= 0,
            "but a ratio must be positive; if it is a logarithm already, leave out --ratio",
            "value",
        )
        if roles.ci_lower:
            yield given["ci_lower"] < 0, "but a ratio's limit cannot be negative", "ci_lower"
    if roles.df:
        yield given["df"] == 0, "but degrees of freedom must be positive", "df"
