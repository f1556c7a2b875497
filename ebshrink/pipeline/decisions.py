"""Verdicts: which groups lie above or below a reference, at a chosen false discovery rate."""

from collections.abc import Sequence
from typing import Any, Literal, NamedTuple

import numpy as np

from ebshrink.likelihoods.scale import TRANSFORMS
from ebshrink.numerics.types import Array
from ebshrink.pipeline.scoring import Scores, tails, transformed_threshold
from ebshrink.pipeline.stratum import Placement, gathered
from ebshrink.posterior.decisions import adjusted_p_values, null_chances, q_values
from ebshrink.settings import Settings

DEFAULT_FDR = 0.05
_FARTHEST = 700.0  # logits or log rates, for a reference at the very end of the range


class Reference(NamedTuple):
    """What each group is compared with, in the units of the groups' statistics."""

    kind: Literal["threshold", "no effect", "target", "overall"]
    values: Array
    se: float = 0.0


def reference(placement: Placement, settings: Settings) -> Reference:
    """The threshold, else no effect for two arms, else a named target, else the overall mean."""
    stratum, ones = placement.stratum, np.ones(len(placement.rows))
    if settings.threshold is not None:
        return Reference("threshold", transformed_threshold(placement, settings) * ones)
    if placement.part.kind == "two-arm":
        return Reference("no effect", 0 * ones)
    if stratum.target.is_named:
        return Reference("target", stratum.target.named_values(placement.part))
    mean, se = stratum.overall or (np.nan, 0.0)
    return Reference("overall", mean * ones, se)


def describe_references(placements: Sequence[Placement], settings: Settings) -> tuple[dict[str, Any], Array]:
    """The rule behind the verdicts, with the reference if all groups share one; and each one's, in the user's units."""
    references = [reference(each, settings) for each in placements]
    inverse = TRANSFORMS[placements[0].part.groups.transform].inverse
    values = inverse(gathered(placements, [each.values for each in references]))
    shared = float(values[0]) if (values == values[0]).all() else None
    return {"fdr": settings.fdr or DEFAULT_FDR, "reference": shared, "reference_kind": references[0].kind}, values


def decide(placement: Placement, scores: Scores, settings: Settings) -> Scores:
    """`lfsr`, `q`, and a `verdict` of 1, −1 or 0."""
    compared = reference(placement, settings)
    below, above = tails(placement, scores, compared.values)
    wrong, side = np.where(below + above > 0, np.minimum(below, above), 1 + 0 * below), np.sign(above - below)
    noisy = placement.observed.informative
    if placement.has_prior and not np.isnan(compared.values).any():
        # A group with no prior of its own is judged as if half of its kind were null, by the least Bayes factor.
        null = np.where(placement.unshrunk, np.sqrt(2 * wrong) * noisy, _null_chances(placement, compared))
        lfsr = np.minimum(np.maximum(wrong, null), 1)
        q = q_values(np.where(noisy | placement.part.groups.exact, lfsr, np.nan))
    else:
        q = lfsr = adjusted_p_values(2 * wrong)
    verdict = np.where(q <= (settings.fdr or DEFAULT_FDR), side, 0)
    verdict *= (lfsr < 0.5) & (side == np.sign(scores["estimate"] - compared.values))
    return {"lfsr": lfsr, "q": q, "verdict": verdict}


def _null_chances(placement: Placement, compared: Reference) -> Array:
    scale, data = placement.stratum.scale, placement.sample.likelihood
    low, high = placement.observed.support

    def centre(values: Array) -> Array:
        with np.errstate(divide="ignore"):
            centres = data.centre_at(scale.working(np.clip(values, low, high)))
        return np.nan_to_num(centres, posinf=_FARTHEST, neginf=-_FARTHEST)

    # The link is steep toward the end of the range, so the se is carried over by its shorter side.
    middle = centre(compared.values)
    se = np.minimum(centre(compared.values + compared.se) - middle, middle - centre(compared.values - compared.se))
    return null_chances(placement.stratum.rule, placement.sample, middle, se**2)
