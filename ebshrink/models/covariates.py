"""The default's fit of the covariates: each number's line and curve, and the pairs that interact.

There are too many candidates to carry through every step of the mixed model. So their prior variances are learned from
their scores and information beside the other terms, in turn with the model. A candidate that the data do not bear out
fades to a variance of 0, and only then is it left out, so the fit is continuous in its data.
"""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from ebshrink.latent.blocks import Dense, Fixed, Known, MixedModel, Parameters
from ebshrink.latent.groups import GroupFit, Sites
from ebshrink.latent.variances import FOR_ESTIMATES
from ebshrink.models.pairs import Category, Number, find_pairs
from ebshrink.numerics.blocks import LONG_BLOCKS, in_blocks, on_threads
from ebshrink.numerics.interpolation import ramp
from ebshrink.numerics.types import TINY, Array
from ebshrink.priors.relevance import LIKELY, POSSIBLE, UNLIKELY, ColumnEvidence, ColumnSet, learn_relevance, relevance
from ebshrink.terms.base import Attributes, Term
from ebshrink.terms.curve import Basis, CovariateShapes, Curve
from ebshrink.terms.interactions import Surface
from ebshrink.terms.levels import Levels
from ebshrink.terms.ramp import Ramp
from ebshrink.terms.regression import Regression
from ebshrink.terms.response import Response
from ebshrink.terms.size import SizeTrend

_LINES, _BENDS, _CODES, _SURFACES = range(4)  # families; each surface has one to itself
_START = 0.01  # what any but a line is first taken to explain
_LEAST_GAIN = 0.02  # of a prior variance times its information; so much is taken off each, and the rest fade to 0
_MANY_GROUPS = 20_000  # among which the first search is as good as a second
_FACTORS_FADING, _PLAIN_EFFECTS = (0.0, 0.7), (4.0, 10.0)  # chances; and standard errors of a χ²
_WEAK = 1000.0  # times the variance of the data, for what a line explains
_END_STEEPNESS = 16.0  # a parabola's squared slope 3 sds out, over its variance, is 18


class TermsFit(NamedTuple):
    """The first term is the regression, and any trend in size is the last."""

    terms: list[Term]
    fit: GroupFit

    @property
    def unexplained(self) -> float:
        """The variance that a candidate is weighed against. One far under the noise could not be told from 0."""
        solution, sites = self.fit.solution, self.fit.sites
        blocks = zip(solution.model.blocks, solution.parameters.blocks, strict=True)
        shared = sum(parameters[:1].sum() for block, parameters in blocks if not isinstance(block, Dense))
        noise = min(sites.seen.sum() / solution.data.weights.sum(), sites.likelihood.link_unit**2)
        return float(solution.parameters.own + shared + noise / 4)

    def refitted(self, groups: Attributes, found: list[Term], *, afresh: bool = False) -> "TermsFit":
        """The fit with the `found` terms for the searched ones. Only if `afresh` are far levels looked for again."""
        terms = [found[0], *(term for term in self.terms if not _is_searched(term)), *found[1:]]
        terms.sort(key=lambda term: isinstance(term, SizeTrend))
        reported = self.fit.fit.reported
        before = zip(self.terms, self.fit.solution.model.blocks, reported.blocks, strict=True)
        known = {id(term): (block, parameters) for term, block, parameters in before if not afresh}
        parts = on_threads(lambda term: known.get(id(term)) or (term.block(groups), np.zeros(0)), terms, len(groups))
        blocks, start = zip(*parts, strict=True)
        warm = None if afresh else Parameters(start, reported.own)
        return TermsFit(terms, GroupFit.of(MixedModel(blocks, own=True), replace(self.fit.sites), FOR_ESTIMATES, warm))

    def evidence(self, columns: Callable[[slice], Array]) -> ColumnEvidence:
        """The evidence on some columns, beside the intercept and the other terms at their present variances."""
        whole = self.fit.solution
        kept = [at for at, term in enumerate(self.terms) if not _is_searched(term)]
        regression = whole.model.blocks[0]
        weights, y, seen = whole.weights, whole.data.y, self.fit.sites.seen
        assert isinstance(regression, Fixed)
        intercept = Fixed(regression.columns[:, :1].copy(), regression.known_precision[:1, :1])
        model = replace(whole.model, blocks=(intercept, *(whole.model.blocks[at] for at in kept)))
        parameters = whole.parameters._replace(blocks=tuple(whole.parameters.blocks[at] for at in (0, *kept)))
        others = replace(whole, model=model, parameters=parameters)
        sums = others.information(lambda rows: np.vstack([columns(rows), y[rows]]))  # y's row holds the scores
        noise_share = float(np.mean(weights[seen] / whole.data.weights[seen]))
        return ColumnEvidence(sums[-1, :-1], sums[:-1, :-1], float(sums[-1, -1]), int(seen.sum()) - 1, noise_share)


def fit_with_covariates(groups: Attributes, terms: list[Term], sites: Sites) -> TermsFit:
    """The fit of the `terms`, with curves and pairs added. The first is the regression, whose lines are shrunk."""
    search = _Search(groups)
    variances = groups.covariate_strengths * sites.total_variance / max(len(search.shapes), 1)
    terms = [search.with_lines(terms[0], variances), *terms[1:]]
    model = MixedModel(tuple(term.block(groups) for term in terms), own=True)
    fitted = TermsFit(terms, GroupFit.of(model, sites, FOR_ESTIMATES))
    if start := Ramp.called_for(groups, fitted.fit):
        fitted = fitted.refitted(groups, [terms[0], start], afresh=True)
    fitted, factors = _with_ceilings(fitted)
    found = search.shrunken(fitted, [])
    if search.shapes or len(factors) > 1:
        fitted, factors = _with_ceilings(fitted.refitted(groups, found.terms))

    pairs = find_pairs(groups, found.numbers, factors, fitted.fit.solution, fitted.unexplained)
    levels = [term for term, _ in pairs if isinstance(term, Levels)]
    has_levels = bool(levels) or len(model.nesting.dense) < len(terms)
    if pairs or len(factors) > 1 or (search.shapes and (has_levels or len(groups) < _MANY_GROUPS)):
        found = search.shrunken(fitted, [(term, strength) for term, strength in pairs if isinstance(term, Surface)])
        fitted = fitted.refitted(groups, [found.terms[0], *levels, *found.terms[1:]], afresh=has_levels)

    fit = replace(
        fitted.fit, selection_variance=found.selection_variance, unweighed=fitted.fit.fit if factors else None
    )
    fitted = fitted._replace(fit=fit.weighed())
    return fitted._replace(terms=[search.with_scatter(term, fitted) for term in fitted.terms])


def _with_ceilings(fitted: TermsFit) -> tuple[TermsFit, list[Category]]:
    """The terms with a ceiling on the variance of each factor that has little evidence; and each factor's chance.

    The model alone never puts a variance at 0. Two factors that nearly coincide each look needless beside the other,
    so one whose effects are plain is spared.
    """
    solution = fitted.fit.solution
    terms = [*fitted.terms]
    found = []
    factors = {at: x for at, x in enumerate(fitted.terms) if isinstance(x, Levels) and x.kind == "factor"}
    if len(factors) < 2:  # the evidence for any structure is then much the same as that for the factor
        return fitted, [Category(term, 1.0) for term in factors.values()]
    scores, information = np.hstack([solution.evidence_about_mean(at) for at in factors])
    sets = np.repeat(np.arange(len(factors)), [solution.model.blocks[at].size for at in factors])
    variances, chances, _ = relevance(scores, information, sets, fitted.unexplained, LIKELY.among(len(factors)))
    for (at, term), variance, chance in zip(factors.items(), variances, chances.tolist(), strict=True):
        block = solution.model.blocks[at]
        squares = solution.weights @ block.expand(solution.means.blocks[at]) ** 2
        df = max(block.size - 1, 1)
        strength = max(ramp(chance, *_FACTORS_FADING), ramp((squares - df) / np.sqrt(2 * df), *_PLAIN_EFFECTS))
        terms[at] = held = replace(term, ceiling=float(variance / (1 - strength)) if strength < 1 else np.inf)
        found.append(Category(held, chance))
    return fitted._replace(terms=terms), found


def unshrunk_slopes(fit: GroupFit, means: Array, covariance: Array) -> tuple[Array, Array]:
    """The regression's posterior with its slopes' priors made very weak, so that they read as in any regression.

    Its covariance is widened as Student's t is, since the variances were learned from the same groups.
    """
    block, seen = fit.solution.model.blocks[0], fit.sites.seen
    if not isinstance(block, Known):
        return means, covariance
    weak = np.array([column[seen].var() for column in block.columns.T]) / (_WEAK * fit.sites.total_variance)
    removed = np.maximum(np.diagonal(block.known_precision) - weak, 0) * (np.arange(block.size) > 0)
    df = max(int(seen.sum()) - block.size, 3)
    sd = np.sqrt(np.diagonal(covariance))  # the columns' scales may be far apart
    change = sd[:, None] * np.linalg.inv(np.eye(block.size) - covariance * removed * sd / sd[:, None]) / sd
    return change @ means, change @ covariance * df / (df - 2)


def nonlinear_variances(groups: Attributes, terms: list[Term], fit: GroupFit) -> Array:
    """For each number, the variance of what its curve and its pairs add, which a group that lacks it must bear."""
    assert groups.covariates is not None
    solution = fit.solution
    known = groups.has_data[:, None] & ~np.isnan(groups.covariates)
    variances = np.zeros(known.shape[1])
    for at, term in enumerate(terms):
        for number in numbers_of(term):
            variances[number] += solution.model.blocks[at].expand(solution.means.blocks[at])[known[:, number]].var()
    return variances


def numbers_of(term: Term) -> list[int]:
    """The numeric covariates of a curve, a pair or a response."""
    if isinstance(term, Response):
        return [term.column - 1]
    return [each.column for each in vars(term).values() if isinstance(each, Basis)]


def _is_searched(term: Term) -> bool:
    return isinstance(term, Regression | Curve | Surface)


class _Found(NamedTuple):
    """The regression, curves and surfaces that a search settled on."""

    terms: list[Term]
    numbers: Sequence[Number] = ()
    selection_variance: Array | float = 0.0  # see `GroupFit`


class _Search:
    """The candidates among a table's numbers, of which there may be none."""

    def __init__(self, groups: Attributes) -> None:
        numbers = [] if groups.covariates is None else list(groups.covariates.T)
        seen = groups.has_data

        def shapes(at: int) -> CovariateShapes:
            known = seen & ~np.isnan(numbers[at])
            return CovariateShapes.of(numbers[at] if known.all() else numbers[at][known], at)

        self.shapes = on_threads(shapes, range(len(numbers)), len(groups))
        self._groups = groups
        self._units = np.array([each.unit for each in self.shapes])
        self._centres = seen @ groups.numbers[:, 1:] / seen.sum()

    def with_lines(self, regression: Term, variances: Array | float) -> Term:
        """The regression, with these prior variances for what its lines explain."""
        assert isinstance(regression, Regression)
        return replace(regression, slope_variances=variances / self._units**2) if self.shapes else regression

    def shrunken(self, fitted: TermsFit, surfaces: Sequence[tuple[Surface, float]]) -> _Found:
        """The regression, the curves and these surfaces, with the variances that suit them beside the other terms."""
        count = len(self.shapes)
        if not count:
            return _Found(fitted.terms[:1])
        columns = partial(self._columns, [surface for surface, _ in surfaces])
        weights = fitted.fit.solution.weights
        evidence = fitted.evidence(columns)
        priors = learn_relevance(evidence, self._sets(surfaces), fitted.unexplained)
        information = np.maximum(np.diagonal(evidence.information), TINY)
        kept = np.maximum(priors.variance - _LEAST_GAIN / information, 0)

        sizes = [*(each.curve.size for each in self.shapes), *(len(each.centres) for each, _ in surfaces)]
        places = [slice(*ends) for ends in pairwise(np.cumsum([count, *sizes]))]
        terms = [self.with_lines(fitted.terms[0], priors.variance[:count])]
        numbers = []
        for at, (each, own) in enumerate(zip(self.shapes, places[:count], strict=True)):
            bends = slice(own.start, own.start + each.bends)
            is_kept = kept[own] > 0
            steepness = float(priors.square[at] + _END_STEEPNESS * priors.square[bends] @ each.bend_variances)
            terms.append(Curve("curve", "curve", each.curve.only(is_kept), each.unit, steepness, kept[own][is_kept]))
            chance = priors.chance[bends].max(initial=priors.chance[at])
            numbers.append(Number(each, chance, information[at] / (self._line(at, slice(None)) ** 2 @ weights)))
        for (surface, _), own in zip(surfaces, places[count:], strict=True):
            if kept[own].any():
                terms.append(surface.keeping(kept[own]))

        def selection_variance(rows: slice) -> list[Array]:
            return [priors.selection_variance @ columns(rows) ** 2]

        return _Found(terms, numbers, in_blocks(selection_variance, len(weights), LONG_BLOCKS)[0])

    def with_scatter(self, term: Term, fitted: TermsFit) -> Term:
        """A curve with the extra variance of the groups that have each of its codes. Any other term is unchanged.

        A code hides a group's real value, so the groups that have it may differ by as much as the number explains.
        Whether they do is seen in their residuals, under a normal prior about half of that.
        """
        if not isinstance(term, Curve):
            return term
        codes = self.shapes[term.basis.column].codes
        if not codes.size:
            return term
        solution = fitted.fit.solution
        at = term.basis.column
        x = term.basis.values(self._groups)
        mean, variance = solution.left_out
        weights = solution.weights / (1 + solution.weights * variance)
        half = ((solution.means.blocks[0][1 + at] * term.unit) ** 2 + term.variances[:1].sum()) / 2
        having = np.equal.outer(codes, x)
        score = having @ ((weights * (solution.data.y - mean)) ** 2 - weights)
        information = having @ weights**2
        scatters = np.clip(half * (half * score + 2) / (half**2 * information + 2), 0, 4 * half)
        return replace(term, codes=tuple(codes.tolist()), scatters=tuple(scatters.tolist()))

    def _line(self, at: int, rows: slice) -> Array:
        line: Array = (self._groups.numbers[rows, 1 + at] - self._centres[at]) / self._units[at]
        return line

    def _columns(self, surfaces: Sequence[Surface], rows: slice) -> Array:
        """Candidates × groups: the lines, the curves and then the surfaces."""
        lines = (self._line(at, rows) for at in range(len(self.shapes)))
        curves = (each.curve.at(each.curve.values(self._groups)[rows]).T for each in self.shapes)
        return np.vstack([*lines, *curves, *(each.columns(self._groups, rows).T for each in surfaces)])

    def _sets(self, surfaces: Sequence[tuple[Surface, float]]) -> list[ColumnSet]:
        """The candidates' sets. A possible code gets at least the variance of the error that it makes in the line."""
        count, strengths = len(self.shapes), self._groups.covariate_strengths
        sets = [ColumnSet(1, _LINES, LIKELY.among(count), 1 / count, strength=each) for each in strengths]
        for at, (each, strength) in enumerate(zip(self.shapes, strengths, strict=True)):
            if each.bends:
                sets.append(ColumnSet(each.bends, _BENDS, POSSIBLE, _START, at, strength=strength))
            sets += [ColumnSet(1, _CODES, UNLIKELY, _START, at, error, strength) for error in each.line_errors]
        for family, (surface, strength) in enumerate(surfaces, start=_SURFACES):
            product = ColumnSet(1, family, POSSIBLE, _START, strength=strength)
            twists = product._replace(size=len(surface.centres) - 1, after=len(sets))
            sets += [product, twists] if twists.size else [product]
        return sets
