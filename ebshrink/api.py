"""The functions that users call. They wire the steps together and do nothing else."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from os import PathLike, fspath
from typing import Any, NamedTuple

import pandas as pd

from ebshrink.io.file_format import FileFormat
from ebshrink.model import Model
from ebshrink.options import given, names, takes
from ebshrink.pipeline.fitting import check_target
from ebshrink.processes import sharing
from ebshrink.progress import showing_progress
from ebshrink.reduce.periods import check_date_format, text_format
from ebshrink.reduce.reading import reduce_table
from ebshrink.reduce.reduced import Reduced
from ebshrink.reduce.roles import Roles
from ebshrink.result import Fit
from ebshrink.settings import MethodName, Settings

Columns = str | Sequence[str] | None


def fit(
    data: object,
    *,
    group: Columns = None,
    within: Columns = None,
    time: str | None = None,
    date_format: str | None = None,
    ahead: int = 0,
    adjust: Columns = None,
    adjust_factor: Columns = None,
    value: str | None = None,
    se: str | None = None,
    variance: str | None = None,
    ci_lower: str | None = None,
    ci_upper: str | None = None,
    moe: str | None = None,
    input_level: float | None = None,
    df: str | None = None,
    ratio: bool = False,
    sigma: float | None = None,
    sd: str | None = None,
    n: str | None = None,
    weight: str | None = None,
    frequency: str | None = None,
    successes: str | None = None,
    trials: str | None = None,
    control_successes: str | None = None,
    control_trials: str | None = None,
    control_value: str | None = None,
    control_sd: str | None = None,
    control_n: str | None = None,
    arm: str | None = None,
    control: object = None,
    phase: Columns = None,
    ignore: Columns = None,
    effect: str | None = None,
    events: str | None = None,
    exposure: str | None = None,
    expected: str | None = None,
    wide: bool = False,
    histogram: bool = False,
    percent: bool = False,
    exact_zero_se: bool = False,
    method: MethodName = "auto",
    zeta: float | None = None,
    tau2: float | None = None,
    hyperprior: str | None = None,
    target: str | float | None = None,
    target_column: str | None = None,
    covariate: Columns = None,
    factor: Columns = None,
    by: Columns = None,
    level: float = 0.95,
    threshold: float | None = None,
    fdr: float | None = None,
    top: int | None = None,
    lower_is_better: bool = False,
    seed: int = 0,
    sheet: str | None = None,
    decimal: str | None = None,
    delimiter: str | None = None,
    encoding: str | None = None,
    missing: Columns = None,
    header_row: int | None = None,
    jobs: int | None = None,
    progress: bool = False,
) -> Fit:
    """Shrink a table of noisy group results.

    Args:
        data: A path, or a pandas, Polars or PySpark frame, or a DuckDB relation. It is never changed.
        group: The column or columns that name a group. The other roles are read from the header when none is given.
        value: Observations, or one estimate a group with `se`, with `sigma`, or with `sd` and `n`.
        within: The groups' parents, outermost first.
        time: The column of periods: whole numbers or dates. `ahead` adds that many periods as forecasts.
        date_format: How the periods are written, in `strptime`'s codes, where they can be read in two ways.
        adjust, adjust_factor: Columns that vary by row, whose effect is taken out. The second is always categorical.
        se: The standard error of each estimate.
        variance, ci_lower, ci_upper, moe: In place of `se`. `input_level` is the coverage of limits or margins.
        df: The degrees of freedom of each standard error.
        ratio: The values are ratios, to be shrunk as logarithms.
        sigma: The known sd of one observation.
        sd: The sd of the observations behind each mean.
        n: The number of observations behind each estimate.
        weight: A row's variance is σ²/weight.
        frequency: How many identical rows a row stands for.
        successes, trials: Proportions. With `control_successes` and `control_trials`, two arms, compared by `effect`:
            "difference", "relative", "log-ratio" or "log-odds".
        control_value, control_sd, control_n: The control arm, beside `value`, `sd` and `n`.
        arm, control: With one row an arm, the column that names it and the control's label.
        phase: Columns within which the arms are compared, such as the dates of a test whose split changed.
        ignore: Columns that have no bearing, so that rows which differ in them are combined.
        events: Counts, over an `exposure` or against `expected` counts.
        wide: Each column is a group, and each row a replicate. With `group`, each row is a group and each column a
            period; `time`, and `value` or `events`, then give those and the cells a name.
        histogram: Columns named by numbers hold how often each value occurred.
        percent: Rates are written from 0 to 100.
        exact_zero_se: Accept a standard error of 0 as an exact value.
        method: "auto", "raw", "linear" (with `zeta` or `tau2`), "js", "js+", "hb" (with `hyperprior`, "flat-variance"
            or "flat-sd"), "eb", "min-sure", "sparse" or "npmle".
        target: "mean", "zero" or a number; or give `target_column`, or a regression on `covariate` and `factor`.
        by: Columns whose every combination is fitted on its own.
        level: The coverage of the intervals.
        threshold: Adds the chances that the true value is above and below this.
        fdr: Adds `lfsr`, `q` and a `verdict` on who is above or below, at this false discovery rate.
        top: Adds the chance of being among this many best, and intervals for ranks, simulated from `seed`.
        lower_is_better: Rank the lowest estimate first.
        sheet, decimal, delimiter, encoding, header_row: Settle a file that could be read in two ways.
        missing: Text that means no data.
        jobs: How many processes may share many strata, here and when the fit is saved. -1 is one a core, as in
            scikit-learn's `n_jobs`. By default none is started.
        progress: Show progress bars during long work.

    Raises:
        InputError: The data or the options cannot be used; the message says why.
    """
    options = locals()
    with showing_progress(progress), sharing(jobs):
        return replace(Fit.of(*prepare(data, options)), jobs=jobs)


class Job(NamedTuple):
    """A table that has been read and reduced, and what to do with it."""

    reduced: Reduced
    settings: Settings
    file_format: FileFormat
    source: str | None


def prepare(data: object, options: Mapping[str, Any]) -> Job:
    """Check `fit`'s options, and read the data."""
    roles, settings = Roles(**given(Roles, options)), Settings(**given(Settings, options))
    file_format = FileFormat(**given(FileFormat, options))
    check_target(roles, settings)
    check_date_format(roles)
    reduced = reduce_table(data, roles, file_format)
    if (roles := reduced.roles).time and roles.by and not roles.date_format:
        # One stratum's periods may leave open what the whole table's settle.
        date_format = text_format(reduced.labels[roles.time], settings.ahead)
        reduced = replace(reduced, roles=replace(roles, date_format=date_format))
    return Job(reduced, settings, file_format, fspath(data) if isinstance(data, str | PathLike) else None)


@takes([*names(Roles), *names(FileFormat), "target", "seed"])
def compare(data: object, *, jobs: int | None = None, progress: bool = False, **options: Any) -> pd.DataFrame:
    """Every method that applies, with its estimated squared error as a ratio to that of the raw estimates.

    It takes `fit`'s options for the data, the target, `seed` and `jobs`. `truth` names a column of true values, and
    adds each method's actual error.
    """
    from ebshrink.diagnostics.comparison import compare_methods

    with showing_progress(progress), sharing(jobs):
        job = prepare(data, options)
        return compare_methods(job.reduced, job.settings)


def load(path: str | PathLike[str]) -> Model:
    """Open a model that `Fit.save` or `--save` stored. The file is plain data, and none of it is run."""
    from ebshrink.stored.files import load_model

    return Model(**vars(load_model(path)))
