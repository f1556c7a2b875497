"""The migration from format version 2 to version 3, in which a structure and an adjustment are lists of terms.

Every mean carries over exactly. Version 2 kept each level's variance as if the levels above it were known, with no
covariances, so directions are made up that give a new row about the variance that those did.
"""

from collections.abc import Collection, Sequence

import numpy as np
from scipy.special import expit, logit

from ebshrink.latent.prediction import KeptEffects
from ebshrink.numerics.types import TINY, Array
from ebshrink.stored.record import Json, Record, covariances, expect, without_defaults
from ebshrink.stored.terms import write_fields

_SCORES = np.sinh(np.linspace(-3, 3, 81))  # knots, in log odds
_EXACT_MEANS = 1 - 1e-9  # a share of variance between groups, at which their means of a column are not shrunk


def migrate(model: Json) -> Json:
    """The same model in version 3."""
    roles = Record(model).record("roles")
    labels = len(roles.texts("within")) + len(roles.texts("group")) + ("arm" in roles)
    return model | {"strata": [_stratum(each, model["family"], labels) for each in Record(model).records("strata")]}


def _stratum(stratum: Record, family: str, labels: int) -> Json:
    """`labels` is the number of columns that name a group over time."""
    new = dict(stratum.content)
    if "structure" in stratum:
        new |= _structure(stratum.record("structure"), labels)
    if "adjustment" not in stratum:
        return new
    new["adjustment"] = adjustment = _adjustment(stratum.record("adjustment"))
    if "axes" in adjustment:  # what the mix added to a group's target is now a term of the groups
        slope = 1 / stratum.record("scale").number("unit", 1.0, positive=True)
        term = {"name": "mean row score", "kind": "mix"} | _mix_term(adjustment, family)
        target = stratum.record("target")
        columns = (
            1 + len([*target.records("slopes")]) + sum(len(x.texts("levels")) - 1 for x in target.records("factors"))
        )
        structure = new.get("structure") or {"terms": [], "rule_columns": columns}
        new["structure"] = structure | {"terms": [*structure["terms"], term | _effects(np.array([slope]))]}
    return new


def _effects(means: Array, moves: Sequence[Array] = (), first: int = 0) -> Json:
    """The `moves` are along the directions from the `first` on."""
    effects: Json = write_fields(KeptEffects(means, first + np.arange(len(moves)), np.array(moves)))
    return effects


def _labels(record: Record) -> list[list[str]]:
    return [list(each.texts("texts")) for each in record.records("labels")]


def _structure(old: Record, labels: int) -> Json:
    """The stratum's keys that take the place of its old `structure`."""
    coefficients, typical = old.array("coefficients", default=[]), old.array("typical_columns", default=[])
    covariance, count = covariances(old.array("covariance", default=[]), len(coefficients)), len(coefficients)
    timeline, listed = old.record("timeline"), list(old.records("terms"))
    variances, unseen, constant = _as_a_sum(listed, float(typical @ covariance @ typical))

    # The uncertainty at the typical columns is in that sum. What remains is in the slopes.
    moves = KeptEffects.with_covariance(coefficients, covariance).moves
    moves[:, :1] -= (moves @ typical)[:, None]
    if count and not listed:  # so no level can carry the intercept's
        moves = np.vstack([moves, np.sqrt(constant) * np.eye(1, count)])
    regression = {"type": "regression", "name": "regression", "kind": "fixed"}
    terms = [regression | _effects(coefficients, [*moves])]
    for at, each in enumerate(listed):
        variance, sd = unseen[at] + constant / len(listed), [np.sqrt(variances[at] + constant / len(listed))]
        term = _levels(each, timeline, labels) | {"variance": variance}
        terms.append(term | _effects(each.array("means"), sd, count + at))
    if "states" in timeline:
        levels = _with_states(terms[1:], listed, timeline, len(moves))
        known = {key: levels[-1][key] for key in ("keys", "labels")}
        error = terms[0] | known | {"type": "regression error"} | _effects(0 * coefficients, [*moves])
        terms = [regression | _effects(coefficients), *levels, error]
    if "size_curve" in old:
        terms.append(_size_trend(old.record("size_curve")))
    rule_columns = min(old.flag("intercept"), count)
    structure = {"terms": terms, "own": old.number("own"), "rule_columns": int(rule_columns)}
    calendar = {key: timeline.content[key] for key in ("unit", "step", "format", "pivot") if key in timeline}
    return {"structure": structure, "factors": list(old.texts("factors")), "calendar": calendar or None}


def _as_a_sum(listed: list[Record], intercept: float) -> tuple[list[Array], list[float], float]:
    """The variance to give each term's known levels and its unseen ones, and a constant for every row.

    Version 2 multiplied a level's variance by the squared shrinkage of each of the row's levels within it. That product
    is expanded to first order about the average shrinkages, which makes it a sum over the terms.
    """
    own = [*(each.array("variances", least=0) for each in listed), np.array([intercept])]  # the intercept's is at −1
    priors = [each.number("variance", positive=True) for each in listed]
    above = [[-1, *map(int, each.array("within", default=[]))] for each in listed]
    expect(all(each.size for each in own), "a term has no levels")
    shrinkage = [(variance / prior) ** 2 for variance, prior in zip(own, priors, strict=False)]

    def reach(outer: int, without: Collection[int] = ()) -> float:
        inner = (at for at in range(len(listed)) if outer in above[at] and at not in without)
        return float(np.prod([shrinkage[at].mean() for at in inner]))

    variances, unseen, constant = [], [], intercept * reach(-1)
    for at, prior in enumerate(priors):
        from_above = sum(own[outer].mean() * reach(outer, [at]) for outer in above[at])
        known = own[at] * reach(at) + from_above * (shrinkage[at] - shrinkage[at].mean())
        # The levels within an unseen one are unseen too, and will add what they would have of a known one.
        within = [at, *(inner for inner in range(len(listed)) if at in above[inner])]
        new = prior - own[at].mean() * (1 - reach(at))
        new += sum(own[outer].mean() * reach(outer, within) for outer in above[at]) * (1 - shrinkage[at].mean())
        variances.append(known - known.min())
        unseen.append(max(float(new - known.min()), 0))
        constant += float(known.min())
    return variances, unseen, max(constant, 0)


def _levels(old: Record, timeline: Record, labels: int) -> Json:
    kind, keys = old.text("kind"), old.content["columns"]
    term = {"type": "levels", "name": old.text("name"), "kind": kind, "keys": keys, "labels": _labels(old)}
    if kind == "period":
        return term | {"type": "periods", "last": timeline.number("last"), "variogram": timeline.content["wandering"]}
    if kind == "pair" and timeline.content and keys[-1] >= labels:
        persistence = old.number("persistence", 0.0)
        return term | {"type": "parent periods", "last": timeline.number("last"), "persistence": persistence}
    return term


def _with_states(terms: list[Json], listed: list[Record], timeline: Record, direction: int) -> list[Json]:
    """The levels' means and the drift. A known group's state holds its variance, so the levels' serve only the others.

    A level that is unseen has its prior variance for every group. Version 2 gave a known group with no parent's label
    the variance of its state, though it kept no effect for that parent, and so its intervals were too narrow.
    """
    means = [
        each | {"variance": old.number("variance")} | _effects(old.array("means"))
        for each, old in zip(terms, listed, strict=True)
    ]
    # Whatever is new in a parent's period comes on top of the uncertainty in its last one.
    otherwise, counted = (
        [each | {"persistence": 1.0} if "persistence" in each else each for each in kind] for kind in (terms, means)
    )
    states = timeline.record("states")
    total, drift = (states.array(key, least=0) for key in ("variance", "drift_variance"))
    sd, with_total = np.sqrt(drift), states.array("covariance")
    along = np.divide(with_total - drift, sd, out=np.zeros(len(sd)), where=sd > 0)
    apart = np.sqrt(np.maximum(total - 2 * with_total + drift - along**2, 0))
    labels, places = _labels(states), states.content["places"]
    term = {"name": "drift", "kind": "drift", "keys": list(range(len(labels))), "labels": labels, "places": places}
    fading = {key: timeline.number(old) for key, old in (("variance", "drift"), ("lifetime", "lifetime"))}
    return [
        *means,
        term
        | {"type": "last states", "otherwise": otherwise, "counted": counted}
        | _effects(0 * sd, [along, apart], direction),
        term | {"type": "drift", **fading} | _effects(states.array("drift"), [sd], direction),
    ]


def _size_trend(old: Record) -> Json:
    """The curve's intercept becomes the centres of its columns."""
    intercept, slopes = old.array("slopes")[0], old.array("slopes")[1:]
    sizes = {key: old.number(key) for key in ("middle", "unit", "lowest", "highest")}
    centres = -intercept * slopes / (slopes @ slopes or 1)
    term = {"type": "size trend", "name": "size", "kind": "size", "sizes": sizes, "centres": centres.tolist()}
    return term | {"explained": old.number("explained")} | _effects(slopes)


def _adjustment(old: Record) -> Json:
    numbers, factors = list(old.records("numbers")), list(old.records("factors"))
    clusters, coefficients = [*map(int, old.array("clusters", default=[]))], old.array("coefficients")
    named = factors[: len(factors) - len(clusters)]
    adjusters = {
        "type": "adjusters",
        "name": "adjusters",
        "kind": "adjuster",
        "centres": [each.number("centre") for each in numbers],
        "units": [each.number("unit") for each in numbers],
        "labels": [[*each.texts("labels")] if each.array("shares").size else [] for each in named],
        "shares": [each.content["shares"] for each in named],
        "left_out": old.content.get("left_out", []),
    }
    covariance = covariances(old.array("covariance"), len(coefficients))
    terms = [adjusters | write_fields(KeptEffects.with_covariance(coefficients, covariance))]
    averages = []
    for each, keys in zip(
        factors, [*([at] for at in range(len(named))), *([len(named), at] for at in clusters)], strict=True
    ):
        # The last entry served the unseen levels, whose effect was 0 before the average was taken off.
        means, variances, labels = each.array("means"), each.array("variances", least=0), [*each.texts("labels")]
        term = {"type": "levels", "name": each.text("column"), "kind": "adjuster", "keys": keys}
        term |= {"labels": [labels] if labels else [], "variance": float(variances[-1])}
        terms.append(term | _effects(means[:-1] - means[-1], [np.sqrt(variances[:-1])]))
        averages.append(-float(means[-1]))
    kept = ("link", "pivot", "centre", "spread", "noise", "squares_share", "df_share", "plain_sigma")
    new = {"factors": [each.text("column") for each in named], "terms": terms, "average": sum(averages, 0.0)}
    new |= {"distribution": old.content.get("mix"), "axes": _axes(old, len(coefficients), averages)}
    new["mix_slope"] = 1.0 if new["axes"] else None
    return without_defaults(new | {key: old.content.get(key) for key in kept})


def _axes(old: Record, columns: int, averages: list[float]) -> Json | None:
    """The regression on the columns' lasting means, and the slopes on the levels' plain means, as one direction."""
    if "sorting" not in old and "partner_slopes" not in old:
        return None
    sorting, axes = old.record("sorting"), np.eye(columns + len(averages))
    if "sorting" in old:
        axes[:columns, :columns] = sorting.array("axes", 2)
    between, slopes = (sorting.array(key, default=[0] * columns) for key in ("between", "slopes"))
    return {
        "centres": [0] * columns + averages,
        "axes": axes.ravel().tolist(),
        "between": between.tolist() + [_EXACT_MEANS] * len(averages),
        "score": slopes.tolist() + old.array("partner_slopes", default=[0] * len(averages)).tolist(),
    }


def _mix_term(adjustment: Json, family: str) -> Json:
    """What a group's level adds to its value, on the link scale. An average of chances moves less than log odds do."""
    if adjustment["link"] != "logit":
        return {"type": "mundlak means", "start": 0, "stop": 1}
    distribution = Record(adjustment["distribution"])
    levels = Record(adjustment).number("centre") + _SCORES[:, None]
    values = expit(levels + distribution.array("scores")) @ distribution.array("shares")
    values = np.maximum(values, TINY)
    heights = logit(np.minimum(values, 1 - 1e-15)) if family == "binomial" else np.log(values)
    return {"type": "mix curve", "scores": _SCORES.tolist(), "heights": (heights - heights[len(heights) // 2]).tolist()}
