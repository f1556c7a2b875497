"""Taking the mix of rows out of a stratum's groups, before any prior is fitted to them or applied."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from ebshrink.errors import InputError
from ebshrink.latent.rows import CaseRows
from ebshrink.likelihoods.groups import Groups, UnknownNoiseError
from ebshrink.likelihoods.normal import Measurements
from ebshrink.methods import METHODS
from ebshrink.notes import Note
from ebshrink.numerics.codes import renumbered
from ebshrink.numerics.types import Array, Rows
from ebshrink.pipeline.attributes import group_attributes, row_attributes
from ebshrink.pipeline.strata import describe_group, split
from ebshrink.pipeline.target import Target, lacking_covariates
from ebshrink.reduce.case_mix import Adjusted, CaseMix
from ebshrink.reduce.reduced import Reduced
from ebshrink.reduce.roles import Roles
from ebshrink.settings import Settings
from ebshrink.tables.aggregates import key_codes
from ebshrink.terms.base import Attributes
from ebshrink.wording.adjustment import refusal_of_adjuster

if TYPE_CHECKING:
    from ebshrink.models.adjustment import Adjustment
    from ebshrink.models.findings import AdjusterFindings
    from ebshrink.models.rows import RowTable


@dataclass(frozen=True)
class LearnedAdjustment:
    """A stratum's adjustment, and what there is to say about it."""

    adjustment: "Adjustment"
    findings: "AdjusterFindings"
    mean_scores: Array  # of each group's rows
    slope_errors: Array | None  # see `ScoredRows.slope_errors`
    notes: list[Note]


def learn_adjustment(part: Reduced, settings: Settings) -> tuple[Reduced, LearnedAdjustment | None]:
    """The groups at the stratum's own mix of rows, and the adjustment. Groups that need none come back as they are."""
    mix = part.case_mix
    rows = None if mix is None else _rows_with_data(part, mix)
    if mix is None or not rows:
        return apply_adjustment(None, part), None
    from ebshrink.models.case_mix import learn_case_mix
    from ebshrink.models.findings import find_adjusters, wild_values
    from ebshrink.models.incomplete_rows import IncompleteGaps, IncompleteRows
    from ebshrink.models.rows import NoResidualsError

    method, roles = METHODS[settings.method], part.roles
    whole = mix.whole
    present, mix = _without_gaps(replace(mix, rows=rows))
    labels = part.labels.take(present)
    table, notes = _usable_table(part.groups[present], mix, labels, roles, fixed_factors=method.textbook_rows)
    informs_target = method.adaptive and settings.target is None and roles.target_column is None
    groups = _describe_groups(part, present, fixed_factors=method.textbook_rows)
    try:
        learned = learn_case_mix(
            table, groups, textbook=method.textbook_rows, learns_noise=method.adaptive, informs_target=informs_target
        )
    except NoResidualsError as error:
        raise UnknownNoiseError(constant=True) if roles.by else error from None

    if not method.textbook_rows:
        for note in wild_values(table):
            group = describe_group(labels, note.values["group"])
            notes.append(Note(note.code, group=group, value=note.values["value"]))
    findings = find_adjusters(learned, mix.numeric)
    scored = learned.scored
    places = np.full(len(part.labels), -1)
    places[present] = np.arange(len(present))

    def of_all_groups(values: Array) -> Array:
        return np.where(places < 0, np.nan, values[places].T).T

    group_mix = None if learned.mix is None else _filled_mix(part, of_all_groups(learned.mix))
    adjusted = learned.groups[places].without_data(places < 0)
    adjustment = learned.adjustment
    if whole is not None and method.adaptive and not table.has_slopes:
        gaps = IncompleteGaps.of(whole, part.groups, adjustment.plain_sigma)
        if incomplete := IncompleteRows.learn(gaps, adjusted):
            adjustment = replace(adjustment, incomplete=incomplete)
            adjusted = incomplete.restored(gaps, adjusted, adjustment.noise**0.5)
            notes.append(Note("incomplete_rows_differ", selection=incomplete.selection))
    from_levels = None
    if method.adaptive and not table.has_slopes:
        from_levels = learned.fitted.confounded_variance()
        adjustment = replace(adjustment, confounded_levels=float(from_levels.mean()))
    final = replace(scored, adjustment=adjustment)
    confounded = final.confounded_variance(learned.groups, from_levels)
    if confounded is not None:
        confounded = _filled_mix(part, of_all_groups(confounded[:, None]))[:, 0]
    part = _adjusted(part, adjustment, adjusted, of_all_groups(scored.expected()), group_mix, confounded)
    mean_scores = of_all_groups(scored.rows.means(scored.adjusters_scores))
    errors = None if table.has_slopes else np.nan_to_num(of_all_groups(final.slope_errors))
    return part, LearnedAdjustment(adjustment, findings, mean_scores, errors, notes + findings.notes)


def apply_adjustment(adjustment: "Adjustment | None", part: Reduced) -> Reduced:
    """New groups at the fitted table's mix of rows."""
    if adjustment is None and part.roles.slope is not None and part.adjusted is None:
        return _without_slopes(part)
    mix = part.case_mix
    if adjustment is None or mix is None:  # such as counts against expected counts
        return part
    from ebshrink.models.adjustment import ScoredRows, link_name
    from ebshrink.models.incomplete_rows import IncompleteGaps

    mix = replace(mix, rows=_rows_with_data(part, mix))
    scored = ScoredRows(adjustment, part.groups, mix.rows, row_attributes(mix, part.labels))
    if link_name(scored.link) != adjustment.link:
        raise InputError("The model's adjustment holds only for the kind of rows that it was fitted to.")
    groups = scored.statistics()
    if adjustment.incomplete:
        gaps = IncompleteGaps.of(mix.whole, part.groups, adjustment.plain_sigma)
        groups = adjustment.incomplete.restored(gaps, groups, adjustment.noise**0.5)
    return _adjusted(part, adjustment, groups, scored.expected(), scored.mix, scored.confounded_variance(groups))


def adjusted_table(reduced: Reduced, settings: Settings) -> Reduced:
    """Every stratum adjusted once and for all, so that methods can be fitted to the groups again and again."""
    if reduced.case_mix is None:
        return reduced
    places, parts = [], []
    for _, rows, part in split(reduced):
        places.append(rows)
        with suppress(UnknownNoiseError):
            part = learn_adjustment(part, settings)[0]
        parts.append(part)
    order, groups = np.argsort(np.concatenate(places)), parts[0].groups

    def gathered(arrays: list[Any]) -> Any:
        return None if any(each is None for each in arrays) else np.concatenate(arrays)[order]

    names = [name for name, values in vars(groups).items() if isinstance(values, np.ndarray)]
    groups = replace(groups, **{name: gathered([getattr(part.groups, name) for part in parts]) for name in names})
    mixes = [part.mix for part in parts]
    mix = np.zeros((len(order), max(0 if each is None else each.shape[1] for each in mixes)))
    for rows, each in zip(places, mixes, strict=True):
        if each is not None:
            mix[rows, : each.shape[1]] = each
    unknown = np.full(len(order), np.nan)
    adjusted = Adjusted(_plain(reduced, groups), unknown, unknown, mix if mix.size else None)
    return replace(reduced, groups=groups, case_mix=None, adjusted=adjusted)


def _adjusted(
    part: Reduced,
    adjustment: "Adjustment",
    groups: Groups,
    expected: Array,
    mix: Array | None,
    confounded: Array | None,
) -> Reduced:
    plain = _plain(part, groups)
    extras = Adjusted(plain, plain.raw_se(adjustment.plain_sigma), expected, mix, confounded)
    return replace(part, groups=groups, case_mix=None, adjusted=extras)


def _without_slopes(part: Reduced) -> Reduced:
    """The groups with no data: where the rows could not be fitted, their means must not pass for their slopes."""
    unknown, none = np.full(len(part.labels), np.nan), np.zeros(len(part.labels))
    return replace(part, groups=Measurements(unknown, none + np.inf, part.groups.size, none, none, None), case_mix=None)


def _plain(part: Reduced, adjusted: Groups) -> Groups:
    """The groups as they stand. Slopes have no plainer form."""
    return part.groups if part.roles.slope is None else adjusted


def _rows_with_data(part: Reduced, mix: CaseMix) -> CaseRows:
    """The rows of the groups with data. A forecast is a copy of a group without its data, so it has no rows."""
    has_data = part.groups.size > 0
    return mix.rows if has_data.all() else mix.rows[has_data[mix.rows.group]]


def _without_gaps(mix: CaseMix) -> tuple[Rows, CaseMix]:
    """The groups that have rows, and the rows with only the groups and levels that occur."""
    rows = mix.rows
    present, group = renumbered(rows.group)
    numbered = [renumbered(codes) for codes in rows.codes.T]
    codes = np.array([codes for _, codes in numbered], dtype=np.intp).reshape(-1, len(rows)).T
    levels = {name: each[seen] for (name, each), (seen, _) in zip(mix.levels.items(), numbered, strict=True)}
    return present, CaseMix(replace(rows, groups=len(present), group=group, codes=codes), mix.numeric, levels)


def _usable_table(
    plain: Groups, mix: CaseMix, labels: pd.DataFrame, roles: Roles, *, fixed_factors: bool
) -> "tuple[RowTable, list[Note]]":
    """The table of rows, and a note on each adjuster that is left out of it.

    An adjuster that a whole table cannot use is a mistake. One stratum of several may lack the variety by chance.
    """
    from ebshrink.models.rows import RowTable
    from ebshrink.terms.adjusters import Adjusters

    attributes = row_attributes(mix, labels)
    adjusters = Adjusters.over(mix.rows, attributes, fixed_factors=fixed_factors)
    table = RowTable(plain, mix.rows, attributes, adjusters, has_slopes=roles.slope is not None)
    if not (flaws := table.flaws()):
        return table, []
    names = [*mix.numeric, *mix.levels]

    def described() -> Iterator[dict[str, Any]]:
        for adjuster, reason, partners in flaws:
            yield {"column": names[adjuster], "reason": reason, "others": [names[at] for at in partners]}

    if table.has_slopes and flaws[0].adjuster == 0:
        raise InputError(f"Column {roles.slope!r} does not vary within any group, so no group has a slope on it.")
    if not roles.by:
        raise InputError(refusal_of_adjuster(**next(described())))
    adjusters = replace(adjusters, left_out=tuple(flaw.adjuster for flaw in flaws))
    return replace(table, adjusters=adjusters), [Note("adjuster_left_out", **each) for each in described()]


def _describe_groups(part: Reduced, present: Rows, *, fixed_factors: bool) -> Attributes:
    """The attributes of the groups that have rows, with their covariates standardised."""
    covariates = part.roles.columns("covariate", "factor")
    usable = (part.groups.size > 0) & ~lacking_covariates(part, covariates)
    design = Target.learn(part, None, covariates if fixed_factors else [], usable).design(part)
    factors = () if fixed_factors else tuple(part.levels)
    groups, _ = group_attributes(part, factors, design, part.groups.size > 0)
    groups = groups.take(present)
    varying = groups.numbers[:, np.ptp(groups.numbers, axis=0) > 0]
    standardised = (varying - varying.mean(axis=0)) / varying.std(axis=0)
    return replace(groups, numbers=np.column_stack([groups.numbers[:, 0], standardised]))


def _filled_mix(part: Reduced, mix: Array) -> Array:
    """A group with no rows, such as a forecast, is taken to have the mix of its latest period or of its siblings."""
    if not np.isnan(mix).any():
        return mix
    roles, filled = part.roles, pd.DataFrame(mix)
    if roles.time is not None:
        series = key_codes([part.labels[name] for name in roles.columns("within", "group")])
        filled = filled.groupby(series).ffill().groupby(series).bfill()
    for depth in range(len(roles.within), 0, -1):
        parents = key_codes([part.labels[name] for name in roles.within[:depth]])
        filled = filled.fillna(filled.groupby(parents).transform("mean"))
    return np.array(filled.fillna(0), dtype=np.float64)
