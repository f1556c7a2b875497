"""What the user says about the input: which column is what."""

from collections.abc import Callable, Hashable, Iterator
from dataclasses import dataclass, fields, replace
from functools import cached_property
from os import PathLike, fspath
from typing import Any, Literal

from ebshrink.errors import InputError
from ebshrink.options import EVERY_COMMAND, FIT_ALONE, FITTING, Section, declared, flag_of, option
from ebshrink.settings import is_number, require_flags

Kind = Literal["rows", "binary", "estimates", "summaries", "proportions", "rates", "ratios", "two-arm", "wide"]
EFFECTS = ("difference", "relative", "log-ratio", "log-odds", "smd")
MOST_OUTCOMES = 50

LABELS = ("by", "within", "group", "arm", "time")
SURVEY = ("survey_weight", "psu", "survey_stratum")
ERRORS = ("se", "variance", "ci_lower", "ci_upper", "moe")
MEASURES = (
    *("value", *ERRORS, "df", "sd", "n", "weight", "frequency", "successes", "trials", "control_successes"),
    *("control_trials", "control_value", "control_sd", "control_n", "events", "exposure", "expected"),
    "survey_weight",
)

# Every way to describe a row: its kind, the options it needs, and those it may also have.
_FORMS: tuple[tuple[Kind, str, str], ...] = (
    ("rows", "value", "sigma weight arm"),
    ("rows", "value", "sigma frequency arm"),
    ("rows", "value", "survey_weight"),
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


def _column(about: str, section: Section, commands: tuple[str, ...] = EVERY_COMMAND) -> Any:
    return option(None, "COLUMN", about, section, commands)


def _of_outcome(about: str, section: Section, commands: tuple[str, ...] = EVERY_COMMAND) -> Any:
    """A column that several outcomes share, or a tuple with each one's, until `Roles.each_outcome` parts them."""
    return option(None, "COLUMN", about, section, commands, per_outcome=True)


def _fixed_columns(about: str, section: Section) -> Any:
    """Columns that a model keeps for new data."""
    return option((), "COLUMN", about, section, FITTING)


def _switch(about: str, section: Section) -> Any:
    return option(False, None, about, section)


def _listed(names: set[str]) -> str:
    return " and ".join(flag_of(field.name) for field in fields(Roles) if field.name in names)


@dataclass(frozen=True)
class Roles:
    """The part that each column plays."""

    group: tuple[str, ...] = option((), "COLUMN", "What you want an estimate for, such as the store.", Section.COMMON)
    value: str | None = _of_outcome(
        "What was measured: observations, means, estimates or rates. Repeat it for several outcomes.", Section.COMMON
    )
    se: str | None = _of_outcome("The standard error of each --value, if those are estimates.", Section.COMMON)
    variance: str | None = _of_outcome("Each estimate's variance, in place of --se.", Section.ESTIMATES)
    ci_lower: str | None = _of_outcome(
        "The lower confidence limit, with --ci-upper, in place of --se.", Section.ESTIMATES
    )
    ci_upper: str | None = _of_outcome("The upper confidence limit.", Section.ESTIMATES)
    moe: str | None = _of_outcome("A margin of error, with --input-level, in place of --se.", Section.ESTIMATES)
    df: str | None = _of_outcome("The degrees of freedom of each standard error.", Section.ESTIMATES)
    sd: str | None = _of_outcome("Each group's standard deviation, beside its mean and --n.", Section.ESTIMATES)
    n: str | None = _of_outcome("Each group's number of observations.", Section.ESTIMATES)
    weight: str | None = _column("Precision weights: a row's variance is σ²/weight.", Section.ROWS)
    frequency: str | None = _column("How many identical observations each row stands for.", Section.ROWS)
    survey_weight: str | None = _column("Sampling weights: how many people each row stands for.", Section.ROWS, FITTING)
    psu: str | None = _column(
        "A survey's primary sampling units or, with --arm, what was assigned to an arm, such as the user.",
        Section.ROWS,
        FITTING,
    )
    survey_stratum: str | None = _column("The strata within which those units were drawn.", Section.ROWS, FITTING)
    successes: str | None = _of_outcome(
        "Counts of successes, such as orders. Repeat it for several outcomes.", Section.COMMON
    )
    trials: str | None = _of_outcome("What those successes are out of, such as visits.", Section.COMMON)
    control_successes: str | None = _of_outcome("With both arms in one row: the control's successes.", Section.ARMS)
    control_trials: str | None = _of_outcome("The control's trials.", Section.ARMS)
    control_value: str | None = _of_outcome("The control's mean.", Section.ARMS)
    control_sd: str | None = _of_outcome("The control's standard deviation.", Section.ARMS)
    control_n: str | None = _of_outcome("The control's number of observations.", Section.ARMS)
    events: str | None = _of_outcome(
        "Counts of events, with --exposure or --expected. Repeat it for several outcomes.", Section.RATES
    )
    exposure: str | None = _of_outcome("The time or population at risk, for rates.", Section.RATES)
    expected: str | None = _of_outcome("Expected counts, for ratios of observed to expected.", Section.RATES)
    arm: str | None = _column("With each arm in rows of its own: the arm's label.", Section.ARMS)
    outcome: str | None = _column(
        "With each outcome in rows of its own: the outcome's name.", Section.LAYOUT, FIT_ALONE
    )
    within: tuple[str, ...] = _fixed_columns(
        "What each group belongs to, such as its region; outermost first.", Section.COMMON
    )
    by: tuple[str, ...] = _fixed_columns(
        "Split the table by this column, and fit each part on its own.", Section.TARGET
    )
    covariate: tuple[str, ...] = _fixed_columns(
        "A number or category that describes each group. Similar groups inform each other.", Section.COMMON
    )
    factor: tuple[str, ...] = _fixed_columns("As --covariate, but always a category.", Section.TARGET)
    adjust: tuple[str, ...] = _fixed_columns(
        "Take this column's effect out of each row, as for a patient's age. With --arm, it reduces noise (CUPED).",
        Section.COMMON,
    )
    adjust_factor: tuple[str, ...] = _fixed_columns("As --adjust, but always a category.", Section.CASE_MIX)
    slope: str | None = _column("Estimate each group's slope on this column of its rows.", Section.CASE_MIX, FITTING)
    phase: tuple[str, ...] = option(
        (), "COLUMN", "Compare the arms within each level of this column, as when the split changed.", Section.ARMS
    )
    ignore: tuple[str, ...] = option(
        (), "COLUMN", "Combine a group's rows even if they differ in this column.", Section.LAYOUT
    )
    time: str | None = _column(
        "Each row's period, as a date or a whole number. Add --ahead to forecast.", Section.COMMON, FITTING
    )
    latitude: str | None = _column(
        "Each group's place in degrees north. Near groups inform each other.", Section.PLACES
    )
    longitude: str | None = _column("Each group's place in degrees east.", Section.PLACES)
    target_column: str | None = _of_outcome("Each group's own target.", Section.TARGET, FITTING)
    truth: str | None = _column(
        "The true values, where they are known. Adds the actual error.", Section.EVIDENCE, ("compare",)
    )
    sigma: float | None = option(
        None, "NUMBER", "The known standard deviation of one observation.", Section.ESTIMATES, parse=float
    )
    per: float | None = option(
        None, "NUMBER", "Give rates for so many units of --exposure, such as 100000.", Section.RATES, FITTING, float
    )
    input_level: float | None = option(
        None,
        "NUMBER",
        "The coverage of confidence limits (0.95 by default) or of margins.",
        Section.ESTIMATES,
        parse=float,
    )
    effect: str | None = option(
        None,
        "NAME",
        "How two arms are compared: difference (the default), relative, log-ratio, log-odds or smd (Hedges' g).",
        Section.ARMS,
        parse=EFFECTS,
    )
    control: str | None = option(
        None, "LABEL", "The control's label under --arm. The default is control.", Section.ARMS
    )
    date_format: str | None = option(
        None, "FORMAT", "How the periods are written, in strptime's codes, such as %d/%m/%Y.", Section.TIME
    )
    wide: bool = _switch(
        "Each column is a group. With --group, each column is a period instead; --time then makes up a name for the "
        "periods, and --value or --events one for the cells.",
        Section.LAYOUT,
    )
    histogram: bool = _switch("Columns named by numbers hold how often each value occurred.", Section.LAYOUT)
    percent: bool = _switch("The --value beside --trials is a rate from 0 to 100.", Section.RATES)
    ratio: bool = _switch(
        "The values are ratios, to be shrunk as logarithms. An --se is that of the logarithm.", Section.ESTIMATES
    )
    exact_zero_se: bool = _switch("Take an estimate with a standard error of 0 as exact.", Section.ESTIMATES)

    def __post_init__(self) -> None:
        for role in COLUMN_ROLES:
            for name in self.columns(role):
                if not isinstance(name, Hashable):
                    raise InputError(f"{role} must be a column's name; got a {type(name).__name__}.")
        require_flags(self, *_FLAGS)
        self._check_outcomes()
        if self.sigma is not None and not (is_number(self.sigma) and self.sigma > 0):
            raise InputError(f"--sigma must be a positive number, not {self.sigma!r}; for a column, use --se.")
        if self.per is not None:
            if not (is_number(self.per) and 1e-12 <= self.per <= 1e12):
                raise InputError(f"--per must be a positive number up to 1e12, such as 100000, not {self.per!r}.")
            object.__setattr__(self, "per", float(self.per))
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
        if self.effect == "smd" and self.columns(*ERRORS) and not self.n:
            raise InputError("--effect smd is in units of one observation's sd, so a standard error needs its --n.")
        if (self.latitude is None) != (self.longitude is None):
            raise InputError("A place needs both --latitude and --longitude.")
        self._refuse_shared_column("latitude", "longitude", *MEASURES)
        if self.wide:
            self._check_wide()
        if self.is_survey:
            self._check_survey()
        kind = self.kind  # which refuses columns that cannot go together
        if self.psu and self.arm and not (self.holds_observations or self.successes):
            raise InputError("With --arm, --psu needs single observations as --value, or counts as --successes.")
        if self.phase and not self.arm and kind not in (None, "two-arm"):
            raise InputError("--phase is for comparing two arms; to combine rows across a column, give --ignore.")
        self._refuse_shared_column(*LABELS, *MEASURES, "slope", "adjust", "adjust_factor", "phase", "ignore")
        if self.arm:
            self._refuse_shared_column("psu", *LABELS, *MEASURES, "adjust", "adjust_factor", "phase", "ignore")
        self._refuse_shared_column("covariate", "factor", "slope", "adjust", "adjust_factor")
        if self.columns("adjust", "adjust_factor"):
            if self.histogram:
                raise InputError("--adjust needs the rows behind each group, so it cannot take a histogram.")
            if self.is_two_arm and not self.holds_observations:
                raise InputError(
                    "With two arms, --adjust needs a row for each user: give --arm, and the measurement or the outcome "
                    "of 0 or 1 as --value. For a column that describes a whole test, give --covariate."
                )
        if self.slope is not None and not (self.group and self.kind == "rows" and not self.histogram):
            raise InputError("--slope needs rows of measurements, or of outcomes of 0 or 1: give --group and --value.")

    def _check_survey(self) -> None:
        design = _listed({role for role in SURVEY if self.columns(role)})
        others = {role for role in (*MEASURES, "arm", "slope", "adjust", "adjust_factor") if self.columns(role)}
        others |= {name for name in ("sigma", "wide", "histogram") if getattr(self, name)}
        if others := others - {"value", "survey_weight"}:
            raise InputError(f"{_listed(others)} cannot be used with a survey's {design}.")
        if not (self.group and self.value):
            raise InputError(f"With {design}, also give the areas as --group, and each respondent's answer as --value.")

    def _check_outcomes(self) -> None:
        names = self.outcome_names
        for role in _PER_OUTCOME:
            if isinstance(getattr(self, role), tuple) and (count := len(self.columns(role))) != len(names):
                raise InputError(
                    f"{flag_of(role)} names {count} columns, but --value, --successes or --events names "
                    f"{len(names)}. Give one for each outcome, or one for all."
                )
        if len(set(names)) < len(names):
            raise InputError(f"Column {max(names, key=names.count)!r} is given twice as an outcome.")
        if len(names) > MOST_OUTCOMES:
            raise InputError(f"There are {len(names):,} outcomes, and the most is {MOST_OUTCOMES}.")
        if len(names) > 1 and self.outcome not in (None, *self.by[-1:]):
            raise InputError("--outcome is for one row an outcome, so it cannot take outcomes side by side as well.")
        if self.has_outcomes and (self.wide or self.histogram):
            raise InputError(f"{'--wide' if self.wide else '--histogram'} cannot take several outcomes.")
        if self.outcome not in (None, *self.by[-1:]):
            self._refuse_shared_column("outcome", *LABELS, *MEASURES)

    def _check_wide(self) -> None:
        given = {role for role in COLUMN_ROLES if self.columns(role)}
        if given and not self.group:
            raise InputError(f"--wide makes every column a group, so it cannot be used with {_listed(given)}.")
        if len(self.group) > 1 or given - {"group", "time", "value", "events", "ignore"}:
            raise InputError("--wide with one --group takes only --time, --ignore, and --value or --events.")

    def _refuse_shared_column(self, *roles: str) -> None:
        """One outcome's successes may be the next one's trials, as in a funnel. Each is checked again on its own."""
        seen: dict[str, str] = {}
        several = [role for role in _PER_OUTCOME if len(self.columns(role)) > 1]
        for role in roles:
            for name in self.columns(role):
                if name in seen and not (role in several and seen[name] in several):
                    raise InputError(f"Column {name!r} is given twice, as {flag_of(seen[name])} and {flag_of(role)}.")
                seen[name] = role

    def columns(self, *roles: str) -> list[str]:
        """The columns named for these roles."""
        names: list[str] = []
        for role in roles:
            if (given := getattr(self, role)) is not None:
                names += given if role in LISTS or (role in _PER_OUTCOME and isinstance(given, tuple)) else [given]
        return names

    @property
    def outcome_names(self) -> list[str]:
        """The columns that hold what was measured."""
        return self.columns("value") or self.columns("successes") or self.columns("events")

    @property
    def has_outcomes(self) -> bool:
        """Whether there are several outcomes, side by side or one to a row."""
        return self.outcome is not None or len(self.outcome_names) > 1

    def each_outcome(self) -> Iterator["Roles"]:
        """The roles of each of several outcomes that lie side by side. It ignores the others' columns."""
        several = {role: self.columns(role) for role in _PER_OUTCOME if len(self.columns(role)) > 1}
        for columns in zip(*several.values(), strict=True):
            own: dict[str, Any] = dict(zip(several, columns, strict=True))
            others = dict.fromkeys(name for name in self.columns(*several) if name not in columns)
            yield replace(self, ignore=(*self.ignore, *others), **own)

    def as_given(self) -> "Roles":
        """Once a table is read, its outcomes are strata, and their label is the last `by`. This undoes that."""
        if self.outcome is None or self.by[-1:] != (self.outcome,):
            return self
        return replace(self, by=self.by[:-1], outcome=None if len(self.outcome_names) > 1 else self.outcome)

    @property
    def label_columns(self) -> list[str]:
        """The columns that together name a row of the result, in the order in which it shows them."""
        return self.columns(*LABELS)

    def renamed(self, rename: Callable[[str], str]) -> "Roles":
        names = {role: tuple(map(rename, self.columns(role))) for role in COLUMN_ROLES}
        changes: dict[str, Any] = {
            role: new if role in LISTS or new[1:] else new[0] for role, new in names.items() if new
        }
        return self if all(getattr(self, role) == new for role, new in changes.items()) else replace(self, **changes)

    @property
    def kind(self) -> Kind | None:
        """The kind of data that the options describe, or None when the header has to tell."""
        return "two-arm" if self.arm and self.row_kind else self.row_kind

    @property
    def is_survey(self) -> bool:
        """Whether the rows were sampled with weights, in clusters or in strata."""
        return bool(self.columns("survey_weight", "survey_stratum") or (self.psu and not self.arm))

    @property
    def is_two_arm(self) -> bool:
        """Whether each result compares an arm with its control."""
        return self.kind == "two-arm"

    @property
    def case_mix(self) -> list[str]:
        """The columns that a model of the rows adjusts for. Between arms they only reduce the noise."""
        return [] if self.arm else self.columns("adjust", "adjust_factor")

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
        roles = self.as_given()
        words = [word for role in COLUMN_ROLES for name in roles.columns(role) for word in (flag_of(role), name)]
        for name in _SETTINGS:
            if (given := getattr(self, name)) is not None:
                words += [flag_of(name), given if isinstance(given, str) else repr(float(given)).removesuffix(".0")]
        return words + [flag_of(flag) for flag in _FLAGS if getattr(self, flag)]


@dataclass(frozen=True, eq=False)
class Geography:
    """What other files say of the groups' places."""

    neighbours: object = option(
        None,
        "FILE",
        "In place of degrees: a table whose two columns pair the labels of adjoining groups.",
        Section.PLACES,
    )
    boundaries: object = option(
        None, "FILE", "GeoJSON for the map figure, in which any property holds the labels.", Section.PLACES, FIT_ALONE
    )

    @property
    def files(self) -> dict[str, str]:
        """The paths among them, by their flags."""
        given = vars(self).items()
        return {flag_of(name): fspath(value) for name, value in given if isinstance(value, str | PathLike)}


COLUMN_ROLES = tuple(each.name for each in declared(Roles) if each.metavar == "COLUMN")
LISTS = tuple(each.name for each in declared(Roles) if each.repeats)
_PER_OUTCOME = tuple(each.name for each in declared(Roles) if each.per_outcome)
_SETTINGS = tuple(each.name for each in declared(Roles) if each.metavar not in ("COLUMN", None))
_FLAGS = tuple(each.name for each in declared(Roles) if each.metavar is None)
