"""The names that people give their columns, and the readings of a header that those allow."""

import re
from collections.abc import Iterator, Mapping, Sequence
from itertools import islice, product

from ebshrink.tables.notation import fits
from ebshrink.tables.table import as_typed, folded

Reading = dict[str, str]  # role → column
Vocabulary = Mapping[str, str]  # role → its names, with spaces between

SUCCESSES = "successes hits h conversions clicks wins made"
TRIALS = "trials at_bats atbats ab visitors impressions attempts games sessions users"
RATES = "rate avg average ba proportion conversion_rate ctr"
MEANS = "mean avg average"
EFFECTS = "estimate effect effect_size lift beta coef coefficient yi te log2foldchange"
RATIOS = "or odds_ratio rr risk_ratio relative_risk hr hazard_ratio irr rate_ratio"
SES = "se sei sem stderr std_err std_error standard_error sete lfcse"
VARIANCES = "vi var variance sampling_variance"
LOWER = "lower ci_lower lower_ci ci_low conf_low ci_lb lcl lower_cl lower_95"
UPPER = "upper ci_upper upper_ci ci_high conf_high ci_ub ucl upper_cl upper_95"
MARGINS = "moe margin_of_error"
SDS = "sd std stdev std_dev standard_deviation"
SIZES = "n count size sample_size"
EVENTS = "events cases deaths failures claims"
EXPOSURES = "exposure person_years population"

TREATMENT = "treatment treated variant intervention experimental test e t"
CONTROL = "control ctrl placebo c"
LABEL_NAMES = "id group label name"
REMARK_NAMES = "note notes comment comments remark remarks description"
PERIOD_NAMES = "phase period stage wave cohort date day week month quarter year season"

_VALUES = f"{EFFECTS} value {MEANS}"
_ONE_ARM: tuple[Vocabulary, ...] = (
    {"successes": SUCCESSES, "trials": f"{TRIALS} n"},
    {"value": RATES, "trials": TRIALS},
    {"value": _VALUES, "se": SES},
    {"value": MEANS, "sd": SDS, "n": SIZES},
    {"events": EVENTS, "exposure": EXPOSURES},
    {"events": "observed events cases deaths", "expected": "expected"},
)
_TWO_ARMS: tuple[Vocabulary, ...] = (
    {"successes": f"{SUCCESSES} event {EVENTS}", "trials": f"{TRIALS} n total"},
    {"value": f"{MEANS} value", "sd": SDS, "n": f"{SIZES} total users visitors"},
)
# Tables often give these beside something more direct, so each is tried only if nothing before it fits.
_FALLBACKS: tuple[Vocabulary, ...] = (
    {"value": EFFECTS, "variance": VARIANCES},  # beside a mean, a variance is more often that of the observations
    {"value": _VALUES, "ci_lower": LOWER, "ci_upper": UPPER},
    {"value": _VALUES, "moe": MARGINS},
    {"successes": "ai", "trials": "n1i", "control_successes": "ci", "control_trials": "n2i"},
    {"value": "m1i", "sd": "sd1i", "n": "n1i", "control_value": "m2i", "control_sd": "sd2i", "control_n": "n2i"},
)
_OF_RATIOS: tuple[Vocabulary, ...] = (
    {"value": RATIOS, "se": SES},
    {"value": RATIOS, "ci_lower": LOWER, "ci_upper": UPPER},
)
MEASUREMENT_NAMES = frozenset(
    name for known in (*_ONE_ARM, *_TWO_ARMS) for words in known.values() for name in words.split()
)


def is_named(column: str, words: str) -> bool:
    """Whether a column's whole name is one of these."""
    return folded(column) in words.split()


def is_identifier(name: str) -> bool:
    """Whether a name ends in "id" or "code"."""
    return re.search(r"(?i:(?:^|[ _.-])(?:id|code))$|[a-z]I[Dd]$", name) is not None


def is_unnamed(name: str) -> bool:
    """An index that was saved with the data."""
    return fits("column [0-9]+|Unnamed: [0-9]+|__index_level_0__", name)


def named_readings(columns: Sequence[str], *, ratio: bool = False) -> list[Reading]:
    """Every way in which known names describe the data. With `ratio`, the names of ratios count too."""
    names = {column: folded(column) for column in columns}
    readings = [reading for known in _ONE_ARM for reading in _matches(known, names)] + list(_two_arm_readings(names))
    for known in (*(_OF_RATIOS if ratio else ()), *_FALLBACKS):
        readings = readings or _matches(known, names)
    return readings


def _matches(known: Vocabulary, names: Mapping[str, str]) -> list[Reading]:
    choices = [[column for column, name in names.items() if name in words.split()] for words in known.values()]
    return [dict(zip(known, chosen, strict=True)) for chosen in islice(product(*choices), 10)]


def without_arm(name: str, arms: str) -> str:
    """A folded name without the arm that it starts or ends with: "mean" for "mean_c"."""
    words = arms.replace(" ", "|")
    return re.sub(f"^(?:{words})_|_(?:{words})$", "", name, count=1)


def _two_arm_readings(names: Mapping[str, str]) -> Iterator[Reading]:
    """Each column of the control has its like for the treatment, which need not say so."""
    controls = {stem: column for column, name in names.items() if (stem := without_arm(name, CONTROL)) != name}
    stems = {column: without_arm(name, TREATMENT) for column, name in names.items()} if controls else {}
    for known in _TWO_ARMS:
        for reading in _matches(known, {column: stem for column, stem in stems.items() if stem in controls}):
            control = {f"control_{role}": controls[stems[column]] for role, column in reading.items()}
            if all(as_typed(column) == column for column in control.values()):
                yield reading | control


def histogram_value(name: str) -> float | None:
    """The value whose occurrences a column counts: 4 for "4" or "4 stars"."""
    found = re.fullmatch(
        r"([-+]?[0-9]{1,15}(?:[.,][0-9]+)?(?:[eE][-+]?[0-9]{1,2})?)[ _-]?(?i:stars?|★)?", as_typed(name).strip()
    )
    return float(found[1].replace(",", ".")) if found else None
