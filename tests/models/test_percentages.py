"""Differences of amounts that are a percentage of each test's level."""

import numpy as np
import pandas as pd

import ebshrink


def test_a_common_lift_is_found_where_the_levels_differ_only_moderately():
    """Told the lift of 8%, one would miss by its sd of 4% of the level. The noise is 7% of the level."""
    random = np.random.default_rng(0)
    level, users = random.lognormal(3, 0.4, 300), 400
    means = level * np.array([np.ones(300), 1 + random.normal(0.08, 0.04, 300)])
    rows = random.exponential(means, (users, 2, 300))
    (control, treated), (control_sd, sd) = rows.mean(axis=0), rows.std(axis=0, ddof=1)
    columns = {"value": treated, "sd": sd, "control_value": control, "control_sd": control_sd}
    data = pd.DataFrame(columns).assign(n=users, control_n=users)
    table, truth = ebshrink.fit(data, **{name: name for name in data}).table, means[1] - means[0]
    best = np.mean(level**2) / (0.04**-2 + users / (1 + 1.08**2))
    assert ((table.estimate - truth) ** 2).mean() < 1.25 * best
    assert (table.lower.le(truth) & table.upper.ge(truth)).mean() > 0.91
