"""How much the pooled value owes to any one group: the whole fit again, without each."""

from dataclasses import replace

import numpy as np
import pandas as pd

from ebshrink.errors import InputError
from ebshrink.numerics.blocks import serial_blas
from ebshrink.pipeline.fitting import fit_stratum
from ebshrink.pipeline.pooling import Scored, pool, pooled_value
from ebshrink.pipeline.strata import Subtable, split
from ebshrink.processes import run_all
from ebshrink.reduce.reduced import Reduced
from ebshrink.settings import Settings

MOST_GROUPS = 2000  # in a stratum, since the work grows as their square
_COLUMNS = ["estimate", "lower", "upper"]


def leave_one_out(reduced: Reduced, settings: Settings) -> pd.DataFrame:
    """For each row of the table, its stratum's overall mean without it. It is empty where the rest cannot be fitted."""
    if reduced.roles.has_outcomes:
        raise InputError("Leaving each group out takes one outcome at a time.")
    strata = split(reduced)
    largest = max(len(stratum.rows) for stratum in strata)
    if largest > MOST_GROUPS:
        raise InputError(
            f"Leaving each group out takes a fit for each, so it allows {MOST_GROUPS:,} groups, not {largest:,}."
        )
    tasks = [(stratum, group) for stratum in strata for group in range(len(stratum.rows))]
    found = run_all(lambda task: _without(*task, settings), tasks, "Leaving each group out")
    rows = np.concatenate([stratum.rows for stratum in strata])
    return pd.DataFrame(found, index=rows, columns=_COLUMNS, dtype=np.float64).sort_index().reset_index(drop=True)


@serial_blas()
def _without(stratum: Subtable, group: int, settings: Settings) -> list[float]:
    _, rows, part = stratum
    rest = replace(part, groups=part.groups.without_data(np.arange(len(rows)) == group))
    try:
        fit = fit_stratum(stratum._replace(part=rest), settings)
    except InputError:  # too few groups are left, or a covariate no longer varies
        return [np.nan] * len(_COLUMNS)
    pooled = pool(Scored(fit, fit.columns(settings.level, admit_infinite_sd=False)), settings).overall
    if pooled is None:
        return [np.nan] * len(_COLUMNS)
    value = pooled_value(fit, pooled.estimate, pooled.se, pooled.limits)
    return [value[name] for name in _COLUMNS]
