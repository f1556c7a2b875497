"""What the user says about the input: which column is what."""

from collections.abc import Callable, Hashable
from dataclasses import dataclass, fields, replace
from functools import cached_property
from typing import Any, Literal

from ebshrink.errors import InputError
from ebshrink.settings import is_number, require_flags

Kind = Literal["rows", "binary", "estimates", "summaries", "proportions", "rates", "ratios", "two-arm", "wide"]
EFFECTS = ("difference", "relative", "log-ratio", "log-odds")

LISTS = ("group", "within", "by", "covariate", "factor", "adjust", "adjust_factor", "phase", "ignore")
LABELS = ("by", "within", "group", "arm", "time")
ERRORS = ("se", "variance", "ci_lower", "ci_upper", "moe")
MEASURES = (
    *("value", *ERRORS, "df", "sd", "n", "weight", "frequency", "successes", "trials", "control_successes"),
    *("control_trials", "control_value", "control_sd", "control_n", "events", "exposure", "expected"),
)
COLUMN_ROLES = ("group", *MEASURES, "arm", *LISTS[1:], "time", "target_column", "truth")
_SETTINGS = ("sigma", "input_level", "effect", "control", "date_format")
_FLAGS = ("wide", "histogram", "percent", "ratio", "exact_zero_se")

# Every way to describe a row: its kind, the options it needs, and those it may also have.
_FORMS: tuple[tuple[Kind, str, str], ...] = (
    ("rows", "value", "sigma weight arm"),
    ("rows", "value", "sigma frequency arm"),
    ("estimates", "value se", "n df exact_zero_se ratio"),
    ("estimates", "value variance", "n df exact_zero_se ratio"),
    ("estimates", "value ci_lower ci_upper", "n df exact_zero_se ratio input_level"),
    ("estimates", "value moe input_level", "n df exact_zero_se arm"),
    ("estimates", "value se", "n df arm"),
    ("estimates", "value variance", "n df arm"),
    ("estimates", "value ci_lower ci_upper", "n df arm input_level"),
    ("summaries", "value sd n", "sigma arm"),
    ("estimates", "value sigma n", "arm"),
    ("proportions", "successes trials", "arm"),
    ("proportions", "value trials", "percent arm"),
    ("rates", "events exposure", ""),
    ("ratios", "events expected", ""),
    ("ratios", "value expected", ""),
    ("two-arm", "successes trials control_successes control_trials", "effect"),
    ("two-arm", "value sd n control_value control_sd control_n", "effect"),
    ("rows", "histogram", "sigma arm"),
    ("wide", "wide", "sigma"),
    ("rows", "wide value", "sigma"),
    ("rates", "wide events", ""),
)


def option(field: str) -> str:
    return "--" + field.replace("_", "-")


def _listed(names: set[str]) -> str:
    return " and ".join(option(field.name) for field in fields(Roles) if field.name in names)


@dataclass(frozen=True)
class Roles:
    """The part that each column plays."""

    group: tuple[str, ...] = ()
    within: tuple[str, ...] = ()
    time: str | None = None
    date_format: str | None = None  # how the `time` column is written
    by: tuple[str, ...] = ()
    covariate: tuple[str, ...] = ()
    factor: tuple[str, ...] = ()
    adjust: tuple[str, ...] = ()
    adjust_factor: tuple[str, ...] = ()
    phase: tuple[str, ...] = ()
    ignore: tuple[str, ...] = ()
    target_column: str | None = None
    truth: str | None = None
    value: str | None = None
    se: str | None = None
    variance: str | None = None
    ci_lower: str | None = None
    ci_upper: str | None = None
    moe: str | None = None
    df: str | None = None
    sd: str | None = None
    n: str | None = None
    weight: str | None = None
    frequency: str | None = None
    successes: str | None = None
    trials: str | None = None
    control_successes: str | None = None
    control_trials: str | None = None
    control_value: str | None = None
    control_sd: str | None = None
    control_n: str | None = None
    arm: str | None = None
    control: str | None = None  # a label in the `arm` column, as text
    events: str | None = None
    exposure: str | None = None
    expected: str | None = None
    sigma: float | None = None
    input_level: float | None = None
    effect: str | None = None
    wide: bool = False
    histogram: bool = False
    percent: bool = False
    ratio: bool = False
    exact_zero_se: bool = False

    def __post_init__(self) -> None:
        for role in COLUMN_ROLES:
            for name in self.columns(role):
                if not isinstance(name, Hashable):
                    raise InputError(f"{role} must be a column's name; got a {type(name).__name__}.")
        require_flags(self, *_FLAGS)
        if self.sigma is not None and not (is_number(self.sigma) and self.sigma > 0):
            raise InputError(f"--sigma must be a positive number, not {self.sigma!r}; for a column, use --se.")
        if self.input_level is not None and not (is_number(self.input_level) and 0 < self.input_level < 1):
            raise InputError(f"--input-level must be between 0 and 1, such as 0.9, not {self.input_level!r}.")
        if self.moe and self.input_level is None:
            raise InputError(
                f"Column {self.moe!r} is a margin of error, so give its coverage as --input-level: 0.9 for the "
                "US Census Bureau's tables, and 0.95 for most polls."
            )
        if self.control is not None:
            if not self.arm:
                raise InputError("--control is a label in the column that names the arms, so also give --arm.")
            object.__setattr__(self, "control", str(self.control))
        if self.effect not in (None, *EFFECTS):
            raise InputError(f"--effect must be one of {', '.join(EFFECTS)}, not {self.effect!r}.")
        if self.wide:
            self._check_wide()
        if self.phase and not self.arm and self.kind not in (None, "two-arm"):
            raise InputError("--phase is for comparing two arms; to combine rows across a column, give --ignore.")
        self._refuse_shared_column(*LABELS, *MEASURES, "adjust", "adjust_factor", "phase", "ignore")
        self._refuse_shared_column("covariate", "factor", "adjust", "adjust_factor")
        if (self.is_two_arm or self.histogram) and (self.adjust or self.adjust_factor):
            raise InputError("--adjust needs the rows behind each group, so it cannot take two arms or a histogram.")

    def _check_wide(self) -> None:
        given = {role for role in COLUMN_ROLES if self.columns(role)}
        if given and not self.group:
            raise InputError(f"--wide makes every column a group, so it cannot be used with {_listed(given)}.")
        if len(self.group) > 1 or given - {"group", "time", "value", "events", "ignore"}:
            raise InputError("--wide with one --group takes only --time, --ignore, and --value or --events.")

    def _refuse_shared_column(self, *roles: str) -> None:
        seen: dict[str, str] = {}
        for role in roles:
            for name in self.columns(role):
                if name in seen:
                    raise InputError(f"Column {name!r} is given twice, as {option(seen[name])} and {option(role)}.")
                seen[name] = role

    def columns(self, *roles: str) -> list[str]:
        """The columns named for these roles."""
        names: list[str] = []
        for role in roles:
            if (given := getattr(self, role)) is not None:
                names += given if role in LISTS else [given]
        return names

    @property
    def label_columns(self) -> list[str]:
        """The columns that together name a row of the result, in the order in which it shows them."""
        return self.columns(*LABELS)

    def renamed(self, rename: Callable[[str], str]) -> "Roles":
        names = {role: tuple(map(rename, self.columns(role))) for role in COLUMN_ROLES}
        changes: dict[str, Any] = {role: new if role in LISTS else new[0] for role, new in names.items() if new}
        return self if all(getattr(self, role) == new for role, new in changes.items()) else replace(self, **changes)

    @property
    def kind(self) -> Kind | None:
        """The kind of data that the options describe, or None when the header has to tell."""
        return "two-arm" if self.arm and self.row_kind else self.row_kind

    @property
    def is_two_arm(self) -> bool:
        """Whether each result compares an arm with its control."""
        return self.kind == "two-arm"

    @property
    def states_errors(self) -> bool:
        """Whether each result comes with a standard error of its own, so that there is no σ."""
        return self.is_two_arm or bool(self.columns(*ERRORS))

    @property
    def holds_observations(self) -> bool:
        """Whether a row is one observation, and not a summary of several."""
        return self.value is not None and self.row_kind in ("rows", "ratios")

    @cached_property
    def row_kind(self) -> Kind | None:
        """What one row holds. It differs from `kind` when each arm has rows of its own."""
        if not (self.wide or self.histogram or self.columns(*MEASURES)):
            return None
        given = {role for role in (*MEASURES, "arm") if self.columns(role)}
        given |= {name for name in ("sigma", "input_level", *_FLAGS) if getattr(self, name)}
        given |= {"effect"} if self.effect and not self.arm else set()
        forms = [(kind, set(needs.split()), set(f"{needs} {extras}".split())) for kind, needs, extras in _FORMS]
        forms = [form for form in forms if self.wide or "wide" not in form[1]]
        fitting = [(kind, needs - given) for kind, needs, allowed in forms if given <= allowed]
        if not fitting:
            nearest = max((allowed for _, _, allowed in forms), key=lambda form: len(form & given))
            raise InputError(f"{_listed(given - nearest)} cannot be used with {_listed(given & nearest)}.")
        kind, fewest = min(fitting, key=lambda form: len(form[1]))
        if fewest:
            choices = dict.fromkeys(_listed(lacking) for _, lacking in fitting if len(lacking) == len(fewest))
            arms = ", or --arm if each arm has its own rows" if "effect" in given else ""
            raise InputError(f"With {_listed(given)}, also give {' or '.join(choices)}{arms}.")
        return kind

    def as_options(self) -> list[str]:
        """The words of a command line that give these roles."""
        words = [word for role in COLUMN_ROLES for name in self.columns(role) for word in (option(role), name)]
        for name in _SETTINGS:
            if (given := getattr(self, name)) is not None:
                words += [option(name), given if isinstance(given, str) else repr(float(given)).removesuffix(".0")]
        return words + [option(flag) for flag in _FLAGS if getattr(self, flag)]
