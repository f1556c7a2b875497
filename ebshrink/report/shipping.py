"""The report's decision on a set of experiments: which arms to ship, and what they should bring.

Of several outcomes the first decides, and the others guard against harm.
"""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple, Self

import numpy as np

from ebshrink.likelihoods.two_arm import Contrasts
from ebshrink.numerics.types import Mask, Rows
from ebshrink.pipeline.answers import Answers
from ebshrink.pipeline.fitting import StratumFit
from ebshrink.report import findings
from ebshrink.report.listings import Column, Listing, estimates, truncation_note
from ebshrink.report.view import JOINT, View
from ebshrink.wording import experiments as say
from ebshrink.wording.findings import SIDES
from ebshrink.wording.names import capital, shortened, words_of
from ebshrink.wording.numbers import chance

_MOST_LISTED, _MOST_STRATA = 20, 8


class Shipping(NamedTuple):
    """The decision in one stratum, which has a name if there are several."""

    name: str
    sentences: list[str]
    listing: Listing | None
    held: Listing | None  # the winners that harmed another outcome


def shipping(view: View, others: Sequence[View] = ()) -> list[Shipping]:
    """Nothing for one arm, or for the studies of a meta-analysis. The `others` are outcomes that must not be harmed."""
    if not view.roles.is_two_arm or findings.pooled(view):
        return []
    guards = [_Guard(other, view.partners_in(other), Answers(other.results)) for other in others]
    harms, answers = _harms(guards), Answers(view.results)
    decisions = [_decision(view, answers, fit, harms, guards) for fit in view.results.fits[:_MOST_STRATA]]
    if more := len(view.results.fits) - len(decisions):
        decisions.append(Shipping("The rest", [say.left_out(more)], None, None))
    return decisions


def _harmed(view: View) -> Mask:
    """The rows that are clearly worse than their control. To fall short of a threshold is no harm."""
    results = view.results
    if results.settings.threshold is not None:
        scored = [
            each._replace(scores={k: v for k, v in each.scores.items() if k != "verdict"}) for each in results.scored
        ]
        view = View(replace(results, settings=replace(results.settings, threshold=None), tabled=scored))
    return np.asarray(view.side == -view.sign)


class _Guard(NamedTuple):
    """Another outcome, and where it has each row of the deciding one."""

    view: View
    partners: Rows
    answers: Answers

    def side_effect(self, shipped: Rows) -> list[str]:
        view, rows = self.view, self.partners[shipped]
        if not len(rows) or (rows < 0).any() or not np.isfinite(view["sd"][rows]).all():
            return []
        return [say.side_effect(shortened(str(view.outcome), 60), view.units, view.level, self.answers.total(rows))]


def _harms(guards: list[_Guard]) -> dict[int, str]:
    """For each row of the deciding outcome that harmed any other, those outcomes and its effects on them."""
    harms = defaultdict(list)
    for view, partners, _ in guards:
        for row in np.flatnonzero((partners >= 0) & _harmed(view)[partners]).tolist():
            harms[row].append(f"{shortened(str(view.outcome), 40)} ({view.units(view.estimate[partners[row]])})")
    return {row: ", ".join(names) for row, names in harms.items()}


class _Choice(NamedTuple):
    """One stratum's arms, as rows from the best down."""

    tests: int
    has_variants: bool  # whether any test has several arms beside its control
    shipped: Rows  # each test's best winner that did no harm
    held: Rows  # the winners that did
    leaning: Rows  # the best harmless arm of each other test, if it is on the right side

    @classmethod
    def of(cls, view: View, fit: StratumFit, harmful: list[int]) -> Self:
        groups, rows, wins = fit.part.groups, view.ranked[np.isin(view.ranked, fit.rows)], view.side == view.sign
        assert isinstance(groups, Contrasts)
        tests = rows if groups.control is None else groups.control[np.searchsorted(fit.rows, rows)]
        harmless, count = ~np.isin(rows, harmful), len(np.unique(tests))
        winners_first = np.flatnonzero(harmless)[np.argsort(~wins[rows[harmless]], kind="stable")]
        leaders = rows[np.sort(winners_first[np.unique(tests[winners_first], return_index=True)[1]])]
        leans = ~wins[leaders] & (view.sign * (view.estimate[leaders] - (view.reference or 0)) > view.units.step)
        return cls(count, count < len(rows), leaders[wins[leaders]], rows[~harmless & wins[rows]], leaders[leans])


def _decision(view: View, answers: Answers, fit: StratumFit, harms: dict[int, str], guards: list[_Guard]) -> Shipping:
    tests, has_variants, shipped, held, leaning = _Choice.of(view, fit, list(harms))
    goal = say.goal(SIDES[view.sign], view.reference_name("its"), view.when, shortened(view.outcome or "", 60))
    sentences = [say.what_to_ship(len(shipped), tests, goal, variants=has_variants)]
    if len(shipped):
        raw = view.raw[shipped].sum()
        sentences.append(say.total_lift(view.units, view.level, raw, answers.total(shipped), len(shipped)))
    sentences += [sentence for guard in guards for sentence in guard.side_effect(shipped)]
    if view.shrunk and len(leaning):
        sentences.append(say.undecided(len(leaning), view.units, view.level, answers.total(leaning)))

    table, listed, risks = view.results.table, shipped[:_MOST_LISTED], []
    if "p_best" in table and has_variants:
        risks.append(Column("Chance it is best", list(map(chance, view["p_best"][listed]))))
    if "expected_loss" in table:
        risks.append(Column("Expected loss", list(map(view.loss_units, view["expected_loss"][listed]))))
    worse = Column("Clearly worse on", [harms[row] for row in held[:_MOST_LISTED].tolist()], numeric=False)
    labels = zip(view.roles.by, fit.stratum.key, strict=False)
    name = shortened(JOINT.join(f"{capital(words_of(column))} {value}" for column, value in labels), 80)
    return Shipping(
        name, sentences, _listing(view, "To ship", shipped, risks), _listing(view, "Held back", held, [worse])
    )


def _listing(view: View, title: str, rows: Rows, more: list[Column]) -> Listing | None:
    shown = rows[:_MOST_LISTED]
    columns = [*estimates(view, title, shown).columns, *more]
    return Listing(title, columns, truncation_note(shown, rows)) if len(rows) else None
