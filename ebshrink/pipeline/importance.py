"""What the covariates explained, under their columns' names and in the data's own units."""

from typing import TYPE_CHECKING, Any, NamedTuple

from scipy.special import ndtri

from ebshrink.numerics.types import Array
from ebshrink.pipeline.fitting import StratumFit

if TYPE_CHECKING:
    from ebshrink.models.shared_effects import SharedEffects


class CurveBand(NamedTuple):
    """A numeric covariate's effect on the link scale, with its limits at each value."""

    x: Array
    effect: Array
    lower: Array
    upper: Array


def attribute_entries(fit: StratumFit) -> list[dict[str, Any]]:
    """The summary's `attributes`."""
    if not (shared := _leading(fit)):
        return []
    from ebshrink.models.importance import importances, profiles

    found = importances(shared)
    names = fit.stratum.target.numeric_columns
    alone = [each.numbers[0] for each in found if each.matters and len(each.numbers) == 1 and not each.factors]
    shapes = {at: profile.shape for at, profile in zip(alone, profiles(shared, alone), strict=True)}
    entries: list[dict[str, Any]] = []
    for numbers, factors, share, matters in found:
        columns = [*factors, *(names[at] for at in numbers)]
        kind = "pair" if len(columns) > 1 else "factor" if factors else "number"
        shape = shapes.get(numbers[0]) if kind == "number" else None
        entries.append({"columns": columns, "kind": kind, "share": share, "matters": matters, "shape": shape})
    leaking = set(shared.leaking(names))
    return [each for each in entries if each["matters"] or leaking.isdisjoint(each["columns"])]


def curve_bands(fit: StratumFit, columns: list[str], level: float) -> dict[str, CurveBand]:
    """The band of each of these columns that has a curve in this stratum."""
    shared, slopes = _leading(fit), fit.stratum.target.slopes
    if not shared or shared.groups.covariates is None:
        return {}
    numbers = [at for at, slope in enumerate(slopes) if slope.column in columns]
    bands = {}
    unit = fit.stratum.scale.unit if shared.fit.sites.likelihood.identity_link else 1.0
    from ebshrink.models.importance import profiles

    for at, (x, effect, sd) in zip(numbers, profiles(shared, numbers, with_sds=True), strict=True):
        assert sd is not None
        reach = ndtri((1 + level) / 2) * sd
        effects = (unit * each for each in (effect, effect - reach, effect + reach))
        bands[slopes[at].column] = CurveBand(slopes[at].middle + slopes[at].unit * x, *effects)
    return bands


def effects_scale(fit: StratumFit) -> str:
    """The link that the curves are on."""
    shared = _leading(fit)
    return shared.fit.sites.likelihood.link if shared and fit.groups.transform == "identity" else "log"


def _leading(fit: StratumFit) -> "SharedEffects | None":
    """The fitted terms. Amounts have a second model, with a log link, which is taken if it has the greater weight."""
    if not (learned := fit.learned):
        return None
    return learned.logs if learned.amounts and learned.amounts.share > 0.5 else learned.shared
