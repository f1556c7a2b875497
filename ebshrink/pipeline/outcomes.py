"""Several outcomes of the same groups. Each is a stratum, named by the last `by` column, and they inform each other."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from itertools import product
from typing import Any, NamedTuple, Self, TypeVar

import numpy as np
import pandas as pd

from ebshrink.errors import InputError
from ebshrink.likelihoods.two_arm import Contrasts
from ebshrink.models.outcome_data import Outcome, OutcomeData
from ebshrink.models.outcomes import JointPrior
from ebshrink.noise.arms import WidenedNoise
from ebshrink.notes import Note
from ebshrink.numerics.blocks import serial_blas
from ebshrink.numerics.codes import renumbered
from ebshrink.numerics.types import Array, Factors, Rows
from ebshrink.pipeline.fitting import StratumFit
from ebshrink.pipeline.strata import StratumKey, select, split
from ebshrink.pipeline.stratum import Placement, Stratum
from ebshrink.priors.mixture import Prior
from ebshrink.processes import run_all
from ebshrink.reduce.outcomes import stacked
from ebshrink.reduce.reduced import Reduced
from ebshrink.settings import Settings
from ebshrink.tables.aggregates import key_codes
from ebshrink.tables.labels import as_text
from ebshrink.tables.table import listing

Placed = TypeVar("Placed", bound=Placement)


def each_outcome(change: Callable[[Reduced], Reduced], reduced: Reduced) -> Reduced:
    """The table after a change to its groups, which outcomes that lay side by side each take on their own."""
    return stacked(reduced.roles, [*map(change, reduced.outcomes)]) if reduced.outcomes else change(reduced)


def families(keys: Sequence[StratumKey]) -> dict[StratumKey, list[int]]:
    """The places of the strata that are outcomes of the same groups, under the rest of their key."""
    found: dict[StratumKey, list[int]] = {}
    for at, key in enumerate(keys):
        found.setdefault(key[:-1], []).append(at)
    return found


def completed(reduced: Reduced, fitted: Sequence[StratumKey] = ()) -> Reduced:
    """A table with one row an outcome, given a row of no data for each outcome that a group lacks.

    The outcomes are those of its stratum, and any `fitted` ones.
    """
    roles, labels = reduced.roles, reduced.labels
    if roles.outcome is None or reduced.outcomes:
        return reduced
    group = _group_codes(labels, roles.outcome)
    parts = split(reduced)
    shared = _shared({**reduced.numbers, **reduced.levels}, group)
    if roles.target_column is not None and roles.target_column not in shared:  # such a row would have no target
        return reduced
    sources, added = [], []
    for family, members in families([each.key for each in parts]).items():
        rows = np.concatenate([parts[at].rows for at in members])
        firsts = rows[np.unique(group[rows], return_index=True)[1]]
        present = {key[-1]: (key[-1], rows[:0]) for key in fitted if key[:-1] == family}
        for at in members:
            key, own, _ = parts[at]
            present[key[-1]] = labels[roles.outcome].iloc[own[0]], own
        for label, own in present.values():
            sources.append(firsts[~np.isin(group[firsts], group[own])])
            added += [label] * len(sources[-1])
    if not added:
        return reduced
    longer = select(reduced, np.concatenate([np.arange(len(labels)), *sources]))
    new = np.arange(len(longer.labels)) >= len(labels)
    labels = longer.labels.copy()
    labels[roles.outcome] = pd.concat([reduced.labels[roles.outcome], pd.Series(added)], ignore_index=True)
    return replace(
        longer,
        labels=labels,
        groups=longer.groups.without_data(new),
        numbers={name: x if name in shared else np.where(new, np.nan, x) for name, x in longer.numbers.items()},
        levels={name: x if name in shared else x.mask(new, "") for name, x in longer.levels.items()},
        remarks=longer.remarks_with_only("no usable data", new),
    )


def _shared(columns: Mapping[str, Array | pd.Series], group: Rows) -> list[str]:
    """The columns that are the same for all of a group's outcomes."""
    return [name for name, x in columns.items() if key_codes([pd.Series(group), pd.Series(x)]).max() == group.max()]


def _group_codes(labels: pd.DataFrame, outcome: str) -> Rows:
    return key_codes([labels[name] for name in labels if name != outcome])


def fit_together(fits: Sequence[StratumFit]) -> list[StratumFit]:
    """The outcomes' fits once they inform each other. The first of each family keeps their joint prior."""
    members = list(families([fit.stratum.key for fit in fits]).values())
    results = run_all(_fit_family, [[fits[at] for at in family] for family in members], "Joining the outcomes")
    together = {
        at: fit for family, found in zip(members, results, strict=True) for at, fit in zip(family, found, strict=True)
    }
    return [together[at] for at in range(len(fits))]


@serial_blas()
def _fit_family(fits: list[StratumFit]) -> list[StratumFit]:
    if sum(isinstance(fit.stratum.rule, Prior) for fit in fits) < 2:
        return fits
    data = _outcome_data(fits, rematches=True)
    named = np.array([fit.stratum.target.is_named for fit in fits])
    joint = JointPrior.learn(data, _row_correlation(fits), named)
    first, *others = fits
    if joint is None:
        notes = (*first.result.notes, Note("outcomes_apart"))
        return [replace(first, result=replace(first.result, notes=notes)), *others]
    return _informed([replace(first, stratum=replace(first.stratum, joint=joint)), *others], joint, data)


def place_together(placements: Sequence[Placement], strata: Sequence[Stratum]) -> list[Placement]:
    """New groups, informed by their other outcomes under the joint priors of the stored `strata`."""
    by_key = {each.stratum.key: each for each in placements}
    for members in families([stratum.key for stratum in strata]).values():
        keys = [strata[at].key for at in members]
        joint = strata[members[0]].joint
        if joint and any(key in by_key for key in keys):
            family = [by_key.get(key) for key in keys]
            data = _outcome_data(family, rematches=joint.rematches)
            by_key |= {each.stratum.key: each for each in _informed(family, joint, data)}
    return list(by_key.values())


def _outcome_data(family: Sequence[Placement | None], *, rematches: bool) -> OutcomeData:
    given = [each for each in family if each]
    places = _places(given)
    names = [each.stratum.key[-1] if each else "" for each in family]
    groups = int(np.concatenate(places).max()) + 1
    paired = given[0].part.overlap is not None
    matrices = np.zeros((2, len(family), len(family), groups if paired else 0))
    outcomes: list[Outcome | None] = [None] * len(family)
    for at, each in enumerate(family):
        if each:
            rule, own = each.stratum.rule, places.pop(0)
            outcomes[at] = Outcome(rule, each.sample, own) if isinstance(rule, Prior) else None
            for matrix, frame in zip(matrices, (each.part.overlap, each.part.own_correlation), strict=True):
                if frame is not None:
                    matrix[at][:, own] = frame.reindex(columns=names, fill_value=0.0).to_numpy().T
    return OutcomeData.of(outcomes, groups, matrices if paired else None, rematches=rematches)


def _places(family: Sequence[Placement]) -> list[Rows]:
    """The places of each outcome's groups among the groups of them all."""
    labels = pd.concat([each.part.labels for each in family], ignore_index=True)
    ends = np.cumsum([len(each.rows) for each in family])
    return np.split(_group_codes(labels, family[0].part.roles.by[-1]), ends[:-1])


def _row_correlation(fits: Sequence[StratumFit]) -> Array | None:
    names = [fit.stratum.key[-1] for fit in fits]
    rows = [fit.part.row_correlation[names].iloc[0] for fit in fits if fit.part.row_correlation is not None]
    if not rows or np.isnan(rows).any():
        return None
    sds = np.sqrt(list(map(_share_of_rows, fits)))
    return np.asarray(np.outer(sds, sds) * rows)


def _share_of_rows(fit: StratumFit) -> float:
    """The rows' share of an outcome's noise. The rest is the periods' luck, which may correlate differently."""
    noise, groups = fit.stratum.noise, fit.part.groups
    if not (isinstance(noise, WidenedNoise) and isinstance(groups, Contrasts) and fit.observed.informative.any()):
        return 1.0
    effects = noise.design_effects.of(groups)[fit.observed.informative]
    return float(np.mean(np.minimum(effects, 1 / effects)))


def _informed(family: Sequence[Placed | None], joint: JointPrior, data: OutcomeData) -> list[Placed]:
    pairs = zip(family, joint.informed(data), strict=True)
    return [replace(each, sample=replace(each.sample, informed=informed)) for each, informed in pairs if each]


class OutcomeErrors(NamedTuple):
    """How the errors in one group's outcomes correlate, for each row of the table."""

    group: Rows  # over all the strata
    roots: Factors  # rows × outcomes: for a group's rows together, a square root of their correlation

    @classmethod
    def of(cls, fits: Sequence[StratumFit]) -> Self:
        sets = families([fit.stratum.key for fit in fits]).values()
        rows = sum(len(fit.rows) for fit in fits)
        group = np.zeros(rows, dtype=np.intp)
        roots = np.zeros((rows, max(map(len, sets))), dtype=np.float32)
        for members in sets:
            family = [fits[at] for at in members]
            first = group.max() + 1
            places = _places(family)
            if joint := family[0].stratum.joint:
                gaps = joint.gaps(_outcome_data(family, rematches=joint.rematches))
                values, vectors = np.linalg.eigh(joint.mixture.posterior_correlations(gaps))
                vectors *= np.sqrt(np.maximum(values, 0))[:, None]
            for at, (fit, own) in enumerate(zip(family, places, strict=True)):
                group[fit.rows] = first + own
                roots[fit.rows, : len(family)] = vectors[own, at] if joint else np.arange(len(family)) == at
        return cls(group, roots)

    def normals(self, rows: Rows, count: int, seed: int) -> Factors:
        """2 × these rows × `count` standard normals, which correlate within each group."""
        random = np.random.default_rng(seed)
        group = renumbered(self.group[rows])[1]
        found = np.zeros((2, len(rows), count), dtype=np.float32)
        for each, root in product(found, self.roots[rows].T):
            each += root[:, None] * random.standard_normal((group.max() + 1, count), dtype=np.float32)[group]
        return found


def check_directions(reduced: Reduced, settings: Settings) -> None:
    """Refuse a name in `lower_is_better_for` that is no outcome's."""
    outcome = reduced.roles.outcome
    for name in map(str, settings.lower_is_better_for):
        if outcome is None:
            raise InputError("--lower-is-better-for names one of several outcomes; with one, give --lower-is-better.")
        names = as_text(reduced.labels[outcome].drop_duplicates()).tolist()
        if name not in names:
            raise InputError(f"--lower-is-better-for names {name!r}, but the outcomes are {listing(names)}.")


def without_outcome(reduced: Reduced) -> Reduced:
    """The groups of one outcome, as if there were no other."""
    (part,) = reduced.outcomes or [reduced]
    *by, label = part.roles.by
    return replace(part, roles=replace(part.roles, by=tuple(by), outcome=None), labels=part.labels.drop(columns=label))


def as_only_outcome(fit: StratumFit, rows: Rows) -> StratumFit:
    """The fit of one outcome, in a table of just these rows."""
    stratum = replace(fit.stratum, key=fit.stratum.key[:-1], joint=None)
    return replace(fit, stratum=stratum, rows=np.searchsorted(rows, fit.rows), part=without_outcome(fit.part))


def summarise_outcomes(fits: Sequence[StratumFit]) -> dict[str, Any]:
    """The outcomes' names and correlations. With `by`, those are each stratum's, and their average."""
    names = list(dict.fromkeys(fit.stratum.key[-1] for fit in fits))
    by = fits[0].part.roles.by[:-1]
    found, sizes = {}, []
    for key, members in families([fit.stratum.key for fit in fits]).items():
        own = [names.index(fits[at].stratum.key[-1]) for at in members]
        found[key] = matrices = np.where(np.eye(len(names)), 1, np.full((2, len(names), len(names)), np.nan))
        sizes.append(len(fits[members[0]].rows))
        if joint := fits[members[0]].stratum.joint:
            matrices[np.ix_([0, 1], own, own)] = joint.correlation, joint.mixture.noise_correlation()
            apart = [place for place, at in zip(own, members, strict=True) if not fits[at].has_prior]
            matrices[:, apart] = matrices[:, :, apart] = np.nan
    average = np.ma.filled(np.ma.average(np.ma.masked_invalid([*found.values()]), axis=0, weights=sizes), np.nan)
    measured = _row_correlation([fits[at] for at in members]) is not None
    summary = {"names": names, **_correlations(average), "noise_from": "rows" if measured else "table"}
    strata = [{"by": dict(zip(by, key, strict=True)), **_correlations(each)} for key, each in found.items()]
    return summary | {"strata": strata} if by else summary


def _correlations(matrices: Array) -> Mapping[str, Any]:
    cells = np.where(np.isnan(matrices), np.array(None), matrices)
    return {"correlation": cells[0].tolist(), "noise_correlation": cells[1].tolist()}
