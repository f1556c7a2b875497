"""Joint draws of the errors in the groups' shared effects, forecasts included.

They are kept as groups × draws, and serve as the loadings of so many factors.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np

from ebshrink.latent.blocks import Observations
from ebshrink.latent.solution import Solution
from ebshrink.latent.variances import FOR_INTERVALS
from ebshrink.models.groups import LearnedStructure
from ebshrink.models.shared_effects import SharedEffects
from ebshrink.numerics.types import Array, Factors, Rows
from ebshrink.terms.base import Attributes, Term
from ebshrink.terms.builder import fitting_order
from ebshrink.terms.controls import PerControl
from ebshrink.terms.levels import LabelledTerm
from ebshrink.terms.periods import Periods

_CELLS = 1 << 19
_WIDENING = 0.5  # a group's sd is fixed, so what its family's total gains, a contrast with its sibling loses

Errors = Callable[[Rows, int, np.random.Generator], Array]  # as `Solution.shared_errors`


def simulate(errors: Errors, rows: Rows, order: Rows, seed: int, into: Factors) -> Factors:
    """Fill these `rows` of groups × draws with their observations' errors, over the root of the number of draws.

    Random numbers are dealt to the groups in `order`.
    """
    random, dealt = np.random.default_rng(seed), np.argsort(np.argsort(order)[rows])
    count, step = into.shape[1], max(_CELLS // len(rows), 4)
    for done in range(0, count, step):
        into[rows, done : done + step] = errors(dealt, min(step, count - done), random).T / np.sqrt(count)
    return into


@dataclass(frozen=True, eq=False)
class BaseErrors:
    """The errors in the groups' bases, from a fit under the hyperprior for intervals.

    The estimates' variances are shrunk toward 0 where the evidence is weak. That costs one group little, but it adds
    up over those that share an effect.
    """

    learned: LearnedStructure

    def of_wider_prior(self) -> tuple[Array, Array]:
        """How far that hyperprior moves each estimate, and what it adds to each base's variance, on the link scale."""
        rows, usual, wider = self.learned.rows, self.learned.shared.fit.solution, self._wider
        moves, widening = np.zeros((2, len(self.learned.groups)))
        moves[rows] = (1 - wider.own * wider.weights) * (wider.means.fitted - usual.means.fitted)
        widening[rows] = _WIDENING * np.maximum(wider.left_out[1] - usual.left_out[1], 0)
        additive = 1 - self._share_of_logs
        return additive * moves, additive * widening

    def simulate(self, lengths: Array, order: Rows, seed: int, into: Factors) -> None:
        """Fill an array of zeros with rows of these `lengths`, whose directions give the errors' correlations."""
        learned, share = self.learned, self._share_of_logs
        simulate(*_with_forecasts(learned.shared, self._wider, learned), order, seed, into)
        if logs := learned.logs:
            of_logs = simulate(*_with_forecasts(logs, logs.fit.solution, learned), order, seed, np.zeros_like(into))
            np.add(_scaled(into, 1 - share), _scaled(of_logs, share), out=into)
        _scaled(into, lengths)

    @property
    def _share_of_logs(self) -> float:
        return self.learned.amounts.share if self.learned.logs and self.learned.amounts else 0.0

    @cached_property
    def _wider(self) -> Solution:
        fit = self.learned.shared.fit
        return fit.refit(fit.solution.model, FOR_INTERVALS).solution


def shared_base_variance(learned: LearnedStructure) -> Array:
    """The bases' variance where amounts multiply, less the part that the groups' own percentages add to it."""
    sample, amounts = learned.sample, learned.amounts
    assert amounts and learned.logs and sample.base_variance is not None
    scale = learned.logs.structure.spread_scale(learned.groups)
    of_logs = learned.logs.own * (1.0 if scale is None else scale)
    own = amounts.share * (sample.base - amounts.zero) ** 2 * np.expm1(of_logs)
    shared: Array = np.maximum(sample.base_variance - own, 0)
    return shared


def _scaled(rows: Factors, lengths: Array | float) -> Factors:
    rows *= (lengths / (np.sqrt(np.einsum("gk,gk->g", rows, rows)) + 1e-30)).astype(np.float32)[:, None]
    return rows


def _with_forecasts(shared: SharedEffects, solution: Solution, learned: LearnedStructure) -> tuple[Errors, Rows]:
    """The errors of every group, and the group that each is. Where the last level has an intercept, its is left out."""
    rows, continued = learned.rows, None
    if len(rows) < len(learned.groups):
        continued = _Continued.of(shared, solution, learned.groups, rows)
        solution, rows = continued.solution, continued.rows

    def errors(order: Rows, count: int, random: np.random.Generator) -> Array:
        found = continued.errors(order, count, random) if continued else solution.shared_errors(order, count, random)
        if shared.rule_columns:
            found -= np.average(found, axis=1, weights=solution.weights, keepdims=True)
        return found

    return errors, rows


@dataclass(frozen=True, eq=False)
class _Continued:
    """The model with the forecasts as observations of no weight, which share the last period's overall level."""

    solution: Solution
    rows: Rows  # the group that each observation is
    groups: Attributes  # of the observations
    terms: list[Term]  # as they were learned, one for each block

    @classmethod
    def of(cls, shared: SharedEffects, solution: Solution, groups: Attributes, fitted: Rows) -> Self:
        rows = fitting_order(replace(groups, has_data=np.ones(len(groups), dtype=bool)))
        weights, last = np.zeros(len(groups)), shared.groups.periods.max()
        own_scale = np.ones(len(groups))
        weights[fitted], own_scale[fitted], groups = solution.data.weights, solution.data.own_scale, groups.take(rows)
        *others, period = groups.keys
        codes = np.where(groups.periods > last, period.codes[np.argmax(groups.periods == last)], period.codes)
        held = replace(groups, keys=(*others, period._replace(codes=codes)), places=np.minimum(groups.periods, last))
        kept = {at: term for at, term in enumerate(shared.terms) if not isinstance(term, PerControl)}
        blocks = tuple(term.block(held if isinstance(term, Periods) else groups) for term in kept.values())
        parameters = solution.parameters._replace(blocks=tuple(solution.parameters.blocks[at] for at in kept))
        model = replace(solution.model, blocks=blocks)
        data = Observations(0 * weights, weights[rows], own_scale=own_scale[rows])
        terms = [shared.structure.terms[at].term for at in kept]
        return cls(replace(solution, model=model, data=data, parameters=parameters), rows, groups, terms)

    def errors(self, order: Rows, count: int, random: np.random.Generator) -> Array:
        """Draws of the errors, with the change of the overall level and whatever else widens a forecast."""
        parts, fit = self.solution.refitted(order, count, random)
        errors: Array = sum(parts, -fit.fitted)
        for at, term in enumerate(self.terms):
            if isinstance(term, Periods):
                recent = self._recent[-len(term.starting_weights) :]
                period, root = term.changes(self.groups)
                levels = (parts[at] - self.solution.model.blocks[at].expand(fit.blocks[at]))[:, recent]
                changes = random.standard_normal((count, len(root))) @ root.T
                changes[:, 1:] += (levels @ term.starting_weights - levels[:, -1])[:, None]
                errors += changes.take(period, axis=1)
        for codes, sd in self._widenings:
            errors += sd * random.standard_normal((count, codes.max() + 1)).take(codes, axis=1)
        return errors

    @cached_property
    def _recent(self) -> Rows:
        """An observation of each period that has data, in order."""
        seen = np.flatnonzero(self.groups.has_data)
        return seen[np.unique(self.groups.periods[seen], return_index=True)[1]]

    @cached_property
    def _widenings(self) -> list[tuple[Rows, Array]]:
        """For each term but the overall level's: the levels within which its widening is one error, and its sd."""
        future = self.groups.periods > self.groups.periods[self._recent[-1]]
        labelled = [term for term in self.terms if isinstance(term, LabelledTerm) and not isinstance(term, Periods)]
        found = [(term.keys, np.sqrt(future * term.design(self.groups).widening)) for term in labelled]
        return [(self.groups.codes(keys), sd) for keys, sd in found if sd.any()]
