"""What a fit learned about time, for the summary. Everything is on the link scale, and counted in periods."""

from typing import NamedTuple

import numpy as np

from ebshrink.latent.groups import GroupFit
from ebshrink.latent.structural import StructuralSeries
from ebshrink.terms.base import Attributes, Term
from ebshrink.terms.drift import Drift
from ebshrink.terms.levels import Levels
from ebshrink.terms.periods import ParentPeriods
from ebshrink.terms.ramp import Ramp
from ebshrink.terms.season import Season
from ebshrink.terms.trend import Trend

_CLEAR = 0.6  # of a part's prior variance that its estimate has; less is mostly noise


class TimeFindings(NamedTuple):
    """Each is None where the fit has no such part, or the data do not show it."""

    half_life: float | None = None  # of the drift
    persistence: float | None = None  # the share of a group's distance from the overall level that lasts a period
    trend: float | None = None  # the shared level's mean change in a period
    season: float | None = None  # the shared season's highest less its lowest, in the last cycle
    peak: str | None = None  # the period of that highest
    season_sd: float | None = None  # of a group's own season
    slope_sd: float | None = None  # among the groups' own slopes
    slope_half_life: float | None = None
    start: float | None = None  # a late group's first period, less its eventual level


def find_over_time(groups: Attributes, terms: list[Term], fit: GroupFit, unit: float) -> TimeFindings:
    """Levels are multiplied by `unit`."""
    found, solution, reported = TimeFindings(), fit.solution, fit.fit.reported
    for at, (term, block, parameters) in enumerate(zip(terms, solution.model.blocks, reported.blocks, strict=True)):
        if isinstance(term, Drift):
            drift, lifetime = block.typical_variance(parameters), parameters[1]
            pairs = zip(terms, reported.blocks, strict=True)
            levels = [(other, each[0]) for other, each in pairs if isinstance(other, Levels) and other.kind != "period"]
            total = reported.own + drift + sum(variance for _, variance in levels)
            lost = reported.own - drift * np.expm1(-1 / lifetime)
            lost += sum(variance for other, variance in levels if isinstance(other, ParentPeriods))
            half_life = float(lifetime * np.log(2)) if drift else None
            found = found._replace(half_life=half_life, persistence=float(1 - lost / total) if total else None)
        elif isinstance(term, Season) and term.keys == groups.group:
            found = found._replace(season_sd=float(np.hypot(found.season_sd or 0, unit * parameters[0] ** 0.5)))
        elif isinstance(term, Trend) and term.keys == groups.group:
            sd, lifetime = term.slopes(*parameters)
            found = found._replace(slope_sd=unit * sd, slope_half_life=float(lifetime * np.log(2)))
        elif isinstance(term, Ramp) and term.trust > _CLEAR:
            found = found._replace(start=unit * float(solution.means.blocks[at].sum()))
        elif isinstance(block, StructuralSeries):
            variances = solution.parameters.blocks[at]
            parts = block.decomposed(variances, solution.means.blocks[at])
            clear = parts.var(axis=1) > _CLEAR * variances[: len(parts)]
            if clear[2]:
                found = found._replace(trend=unit * float(np.polyfit(block.places, parts[1] + parts[2], 1)[0]))
            if block.repeats and clear[3]:
                season, period = parts[3][block.places > -block.cycle], groups.keys[-1]
                row = np.argmax(block.codes == block.size - len(season) + season.argmax())
                found = found._replace(season=unit * float(np.ptp(season)), peak=period.texts[period.codes[row]])
    return found
