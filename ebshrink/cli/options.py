"""The options that commands share. Each has the name of the Python keyword that it sets."""

from collections.abc import Callable
from itertools import groupby
from typing import Any

import click
from click.core import ParameterSource

from ebshrink.reduce.roles import EFFECTS
from ebshrink.settings import HYPERPRIORS, METHOD_NAMES


class Option(click.Option):
    """An option that knows its heading in the help."""

    heading = "Options"


class Command(click.Command):
    """A command whose help lists the options under their headings."""

    def format_options(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        options = [option for option in self.params if isinstance(option, Option)]
        for heading, members in groupby(options, key=lambda option: option.heading):
            with formatter.section(heading):
                records = [record for option in members if (record := option.get_help_record(ctx))]
                formatter.write_dl(records, col_max=26)


def section(heading: str, *options: Option) -> list[Option]:
    """Put the options under a heading."""
    for option in options:
        option.heading = heading
    return list(options)


def option(names: str, metavar: str | None, about: str, **settings: Any) -> Option:
    """An option with a value or, with no metavar, a flag. Defaults are left to the library."""
    is_flag = True if metavar is None else None  # False would make the value optional, and -2 an option
    return Option(names.split(), metavar=metavar, help=about, is_flag=is_flag, **settings)


def command(*parameters: click.Parameter) -> Callable[[Callable[..., None]], click.Command]:
    """Make a command of a function."""
    return click.command(cls=Command, params=list(parameters))


def given(options: dict[str, Any]) -> dict[str, Any]:
    """Only the options that the user typed."""
    source = click.get_current_context().get_parameter_source
    return {name: value for name, value in options.items() if source(name) is ParameterSource.COMMANDLINE}


def _number_or_word(text: str) -> float | str:
    try:
        return float(text)
    except ValueError:
        return text


COLUMNS = section(
    "Columns",
    option("--group", "COLUMN", "The groups' labels. Repeat it for a label of several columns.", multiple=True),
    option("--value", "COLUMN", "Observations, estimates, means or rates."),
    option("--se", "COLUMN", "Each estimate's standard error."),
    option("--variance", "COLUMN", "Each estimate's variance, in place of --se."),
    option("--ci-lower", "COLUMN", "The lower confidence limit, with --ci-upper, in place of --se."),
    option("--ci-upper", "COLUMN", "The upper confidence limit."),
    option("--moe", "COLUMN", "A margin of error, with --input-level, in place of --se."),
    option("--input-level", "NUMBER", "The coverage of those limits (0.95 by default) or margins.", type=float),
    option("--df", "COLUMN", "The degrees of freedom of each standard error."),
    option("--ratio", None, "The values are ratios, to be shrunk as logarithms. An --se is that of the logarithm."),
    option("--sd", "COLUMN", "Each group's standard deviation, beside its mean and --n."),
    option("--n", "COLUMN", "Each group's number of observations."),
    option("--sigma", "NUMBER", "The known standard deviation of one observation.", type=float),
    option("--weight", "COLUMN", "Precision weights: a row's variance is σ²/weight."),
    option("--frequency", "COLUMN", "How many identical observations each row stands for."),
    option("--successes", "COLUMN", "Counts of successes, out of --trials."),
    option("--trials", "COLUMN", "Counts of trials."),
    option("--control-successes", "COLUMN", "Successes in the control arm of an A/B test or a trial."),
    option("--control-trials", "COLUMN", "Trials in the control arm."),
    option("--control-value", "COLUMN", "The control arm's mean."),
    option("--control-sd", "COLUMN", "The control arm's standard deviation."),
    option("--control-n", "COLUMN", "The control arm's number of observations."),
    option("--arm", "COLUMN", "With one row an arm, the column that names it."),
    option("--control", "LABEL", "The control's label in that column."),
    option("--phase", "COLUMN", "Compare the arms within each level, as when the split changed.", multiple=True),
    option("--ignore", "COLUMN", "A column with no bearing: rows that differ in it are combined.", multiple=True),
    option("--effect", "NAME", "How two arms are compared: difference (the default), relative, log-ratio or log-odds.",
           type=click.Choice(EFFECTS)),
    option("--events", "COLUMN", "Counts of events, with --exposure or --expected."),
    option("--exposure", "COLUMN", "The time or population at risk, for rates."),
    option("--expected", "COLUMN", "Expected counts, for ratios of observed to expected."),
    option("--wide", None, "Each column is a group, and each row a replicate. With --group, each column is a period."),
    option("--histogram", None, "Columns named by numbers hold how often each value occurred."),
    option("--percent", None, "Rates are written from 0 to 100."),
    option("--exact-zero-se", None, "Take an estimate with a standard error of 0 as exact."),
)  # fmt: skip


def date_format() -> Option:
    """A new option each time, since `fit` and `predict` list it under different headings."""
    return option("--date-format", "FORMAT", "How the periods are written, in strptime's codes, such as %d/%m/%Y.")


STRUCTURE = section(
    "Structure and case mix",
    option("--within", "COLUMN", "The groups' parents, outermost first. Repeats.", multiple=True),
    option("--time", "COLUMN", "Periods: whole numbers or dates."),
    date_format(),
    option("--adjust", "COLUMN", "A column that varies by row, whose effect is taken out. Repeats.", multiple=True),
    option("--adjust-factor", "COLUMN", "The same, but always categorical. Repeats.", multiple=True),
)
AHEAD = option("--ahead", "COUNT", "Forecast this many periods after the last.", type=int)

TARGET = section(
    "What to shrink toward",
    option("--target", "TARGET", "mean, zero or a number.", type=_number_or_word),
    option("--target-column", "COLUMN", "Each group's own target."),
    option("--covariate", "COLUMN", "A regression on this column, categorical if it is text. Repeats.", multiple=True),
    option("--factor", "COLUMN", "The same, but always categorical. Repeats.", multiple=True),
    option("--by", "COLUMN", "Treat each stratum of this column on its own. Repeats.", multiple=True),
)

METHOD = section(
    "Method",
    option("--method", "NAME", f"One of {', '.join(METHOD_NAMES)}. The default is auto.",
           type=click.Choice(METHOD_NAMES)),
    option("--zeta", "NUMBER", "For linear: the weight on the target, from 0 to 1.", type=float),
    option("--tau2", "NUMBER", "For linear: the known variance of the true values.", type=float),
    option("--hyperprior", "NAME", "For hb: flat-variance (the default) or flat-sd.", type=click.Choice(HYPERPRIORS)),
)  # fmt: skip

DECISIONS = section(
    "Intervals, verdicts and ranks",
    option("--level", "NUMBER", "The intervals' coverage. The default is 0.95.", type=float),
    option(
        "--threshold",
        "NUMBER",
        "Add p_above and p_below, the chances of lying on each side of it.",
        type=float,
    ),
    option(
        "--fdr",
        "NUMBER",
        "Add lfsr, q and a verdict on who is above or below, at this false discovery rate.",
        type=float,
    ),
    option("--top", "COUNT", "Add p_top, the chance of being among this many best, and rank intervals.", type=int),
    option("--lower-is-better", None, "Give rank 1 to the lowest estimate."),
    option("--seed", "INTEGER", "The seed of the draws behind --top. The default is 0.", type=int),
)

FILE_FORMAT = section(
    "Reading the file (needed only when it can be read in two ways)",
    option("--sheet", "NAME", "The workbook's sheet."),
    option("--delimiter", "CHARACTER", "What separates the columns."),
    option("--decimal", "CHARACTER", "The decimal mark: a point or a comma."),
    option("--encoding", "NAME", "The text's encoding, such as cp1250."),
    option("--header-row", "LINE", "The line or row that holds the header, from 1.", type=int),
    option("--missing", "TEXT", "Text that means no data. Repeats.", multiple=True),
)

OUTPUT = option("-o --output", "FILE", "Write the table to a .csv, .tsv, .xlsx or .parquet file.")
PLOT = option("--plot", "FILE", "Draw the result in a .png, .svg or .pdf file.")
VERBATIM = option("--verbatim-labels", None, "Put no apostrophe before CSV text that a spreadsheet would run.")
JOBS = option("--jobs", "COUNT", "How many processes may share many strata. The default, -1, is one a core.",
              type=int, default=-1)  # fmt: skip
QUIET = option("-q --quiet", None, "Print no summary, notes or progress.")
