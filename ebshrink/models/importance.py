"""Which covariates mattered, and each number's whole effect, on the link scale and in working units."""

from typing import NamedTuple

import numpy as np

from ebshrink.latent.blocks import Known
from ebshrink.latent.solution import Solution
from ebshrink.models.covariates import numbers_of
from ebshrink.models.shared_effects import SharedEffects
from ebshrink.numerics.types import Array
from ebshrink.terms.bend import fences
from ebshrink.terms.curve import Curve
from ebshrink.terms.levels import Levels
from ebshrink.terms.response import Response

_CLEAR_EVIDENCE = 2.0  # a log Bayes factor
_LEAST_SHARE = 0.005
_PLAIN_SHARE = 0.15  # of two covariates that nearly coincide, neither has clear evidence beside the other
_FEW_VALUES = 12
_POINTS, _TRIMMED = 121, 0.01
_TURN = 0.2  # of a curve's range; a smaller move against its trend is not remarked


class Importance(NamedTuple):
    """How much one covariate, or a pair, explains."""

    numbers: tuple[int, ...]  # the places of the numeric ones
    factors: tuple[str, ...]
    share: float  # of the variance of the true values
    matters: bool


def importances(shared: SharedEffects) -> list[Importance]:
    """The largest first. What covariates explain together is split in proportion to their own variances."""
    solution, seen = shared.fit.solution, shared.groups.has_data
    chosen = [at for at, term in enumerate(shared.terms) if term.kind in ("curve", "factor", "interaction", "response")]
    if not chosen:
        return []
    parts, evidence = zip(*(_part_and_evidence(shared, at) for at in chosen), strict=True)
    total = solution.means.fitted[seen].var() + solution.variances.fitted[seen].mean() + solution.parameters.own
    variances = np.array([part.var() for part in parts])
    shares = variances / (variances.sum() or 1) * min(np.var(sum(parts)) / total, 1)
    found = []
    for at, share, log_bayes_factor in zip(chosen, shares.tolist(), evidence, strict=True):
        term = shared.terms[at]
        factors = tuple(shared.groups.keys[key].name for key in term.keys) if isinstance(term, Levels) else ()
        factors = (term.name,) if isinstance(term, Response) else factors
        matters = share > _PLAIN_SHARE or (share > _LEAST_SHARE and log_bayes_factor > _CLEAR_EVIDENCE)
        found.append(Importance(tuple(numbers_of(term)), factors, share, matters))
    return sorted(found, key=lambda each: -each.share)


def _part_and_evidence(shared: SharedEffects, at: int) -> tuple[Array, float]:
    """What a term adds to each group with data, and its log Bayes factor. A curve counts with its line."""
    solution, term = shared.fit.solution, shared.terms[at]
    part = solution.model.blocks[at].expand(solution.means.blocks[at])
    evidence = np.inf if isinstance(term, Response) else _evidence(solution, at)  # it has been screened
    if isinstance(term, Curve):
        line = 1 + term.basis.column
        part = part + shared.groups.numbers[:, line] * solution.means.blocks[0][line]
        evidence = max(evidence, 0) + _evidence(solution, 0, slice(line, line + 1))
    return part[shared.groups.has_data], evidence


def _evidence(solution: Solution, at: int, effects: slice = slice(None)) -> float:
    """The log Bayes factor for some effects: their prior's density at 0 over their posterior's (Dickey 1971)."""
    block, means = solution.model.blocks[at], solution.means.blocks[at][effects]
    if isinstance(block, Known):
        sd = np.diagonal(block.known_precision)[effects] ** -0.5
        covariance = solution.variances.covariances[at][effects, effects] / np.outer(sd, sd)
        return float(means / sd @ np.linalg.solve(covariance, means / sd) + np.linalg.slogdet(covariance)[1]) / 2
    free, variances = 1 - 1 / block.size, solution.variances_about_mean(at)
    priors = free / block.precision(solution.parameters.blocks[at])
    return float(free * np.sum(means**2 / variances + np.log(variances / priors))) / 2


class Profile(NamedTuple):
    """A number's line and curve together, less their mean over the groups, at its ordinary values."""

    x: Array
    effect: Array
    sd: Array | None

    @property
    def shape(self) -> str:
        """The profile's shape, in a word."""
        effect, turn = self.effect, _TURN * np.ptp(self.effect)

        def rises(values: Array) -> bool:
            return bool((np.maximum.accumulate(values) - values).max() <= turn)

        for sign, word in ((1, "rising"), (-1, "falling")):
            if rises(sign * effect):
                return word
        for sign, word in ((1, "peaked"), (-1, "U-shaped")):
            top = int(np.argmax(sign * effect))
            if rises(sign * effect[: top + 1]) and rises(-sign * effect[top:]):
                return word
        return "wavy"


def profiles(shared: SharedEffects, numbers: list[int], *, with_sds: bool = False) -> list[Profile]:
    """The profile of each of these numeric covariates."""
    groups = shared.groups
    solution = shared.fit.solution
    found = []
    curves = {term.basis.column: (at, term) for at, term in enumerate(shared.terms) if isinstance(term, Curve)}
    kept = [np.arange(block.size if isinstance(block, Known) else 0) for block in solution.model.blocks]
    moves = solution.directions(kept).shared if with_sds and numbers else None
    for number in numbers:
        at, curve = curves[number]
        line = 1 + number
        values = curve.basis.values(groups)[groups.has_data]
        values = np.unique(values[~np.isnan(values)])
        low, high = fences(values)
        values = np.setdiff1d(values, [code for code in curve.codes if low <= code <= high], assume_unique=True)
        if len(values) > _FEW_VALUES:  # a far code is one value among many, so it is trimmed however common it is
            trimmed = int(np.ceil(_TRIMMED * len(values)))
            x = np.unique(np.quantile(values[trimmed:-trimmed], np.linspace(0, 1, _POINTS), method="nearest"))
        else:
            x = values[(values >= low) & (values <= high)]
        straight = np.clip(x, low, high) - groups.numbers[groups.has_data, line].mean()
        bent = curve.basis.at(x)
        effect = straight * solution.means.blocks[0][line] + bent @ solution.means.blocks[at]
        sd = np.linalg.norm(np.outer(straight, moves[0][:, line]) + bent @ moves[at].T, axis=1) if moves else None
        found.append(Profile(x, effect, sd))
    return found
