"""A stratum's columns of the table, as the settings ask for them, in the units of the groups' statistics."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from ebshrink.errors import InputError
from ebshrink.likelihoods.scale import TRANSFORMS
from ebshrink.methods import METHODS
from ebshrink.numerics.types import Array
from ebshrink.pipeline.forecast import cohorts
from ebshrink.pipeline.stratum import Placement, gathered
from ebshrink.posterior.groups import Scores
from ebshrink.posterior.ranks import rank_columns
from ebshrink.posterior.verdicts import Reference, verdicts
from ebshrink.settings import Settings

DEFAULT_FDR = 0.05


def score(placement: Placement, settings: Settings) -> Scores:
    """The estimates with their intervals, and any chances and ranks."""
    scores = placement.columns(settings.level, admit_infinite_sd=METHODS[settings.method].admits_infinite_sd)
    if settings.threshold is not None:
        scores["p_below"], scores["p_above"] = placement.tails(scores, _threshold(placement, settings.threshold))
    return scores | rank_columns(placement, scores, cohorts(placement.part), settings)


def decide(placement: Placement, scores: Scores, settings: Settings) -> Scores:
    """The columns of the verdicts."""
    return verdicts(placement, scores, reference(placement, settings), settings.fdr or DEFAULT_FDR)


def reference(placement: Placement, settings: Settings) -> Reference:
    """The threshold, else no effect for two arms, else a named target, else the overall mean."""
    ones = np.ones(len(placement.rows))
    if settings.threshold is not None:
        return Reference("threshold", _threshold(placement, settings.threshold) * ones)
    if placement.part.kind == "two-arm":
        return Reference("no effect", 0 * ones)
    if placement.named_target is not None:
        return Reference("target", placement.named_target)
    mean, se = placement.stratum.overall or (np.nan, 0.0)
    return Reference("overall", mean * ones, se)


def describe_references(placements: Sequence[Placement], settings: Settings) -> tuple[dict[str, Any], Array]:
    """The rule behind the verdicts, with the reference if all groups share one; and each one's, in the user's units."""
    references = [reference(each, settings) for each in placements]
    inverse = TRANSFORMS[placements[0].groups.transform].inverse
    values = inverse(gathered(placements, [each.values for each in references]))
    shared = float(values[0]) if (values == values[0]).all() else None
    return {"fdr": settings.fdr or DEFAULT_FDR, "reference": shared, "reference_kind": references[0].kind}, values


def _threshold(placement: Placement, threshold: float) -> float:
    """The user's threshold, which must be a possible value, in the units of the groups' statistics."""
    transform = TRANSFORMS[placement.groups.transform]
    low, high = transform.inverse(np.array(placement.observed.support))
    if not low <= threshold <= high:
        allowed = "from 0 to 1" if high == 1 else f"{low:g} or more"
        raise InputError(f"threshold must be {allowed} for these data; got {threshold:g}.")
    return float(transform.forward(np.array(threshold)))
