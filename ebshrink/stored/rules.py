"""The stored form of each kind of rule."""

import math
from dataclasses import replace

import numpy as np

from ebshrink.methods.auto import AutoPrior
from ebshrink.methods.auto.size_trend import SPREAD_COLUMNS, PrecisionTrend
from ebshrink.methods.james_stein import Proportional, Unshrunk
from ebshrink.priors.mixture import Blend, Mixture, Nodes, Part, Prior
from ebshrink.priors.outliers import CountOutliers, SkewDiscountedOutliers
from ebshrink.priors.rule import Rule
from ebshrink.stored.guarded_net import GuardedNet
from ebshrink.stored.record import Json, Record, covariances, expect, triangles, without_defaults
from ebshrink.terms.size import TREND_COLUMNS, SizeRange

_UNEVEN = "its arrays do not match each other"


def write_rule(rule: Rule) -> Json:
    """A `kind`, and that kind's parameters."""
    if isinstance(rule, Prior):
        return _write_prior(rule)
    if isinstance(rule, Unshrunk):
        return without_defaults({"kind": "unshrunk", "coefficients": rule.coefficients, "df": rule.df})
    assert isinstance(rule, Proportional)
    zeta = {"zeta": rule.zeta, "zeta_mean": rule.zeta_mean, "zeta_variance": rule.zeta_variance}
    target = {"coefficients": rule.coefficients, "covariance": triangles(rule.covariance)}
    return without_defaults({"kind": "proportional", **zeta, "between": rule.between, **target, "df": rule.df})


def read_rule(record: Record, terms: int, *, identity_link: bool) -> Rule:
    """A rule for a target with this many terms."""
    kind, df = (
        record.text("kind", allowed=("prior", "proportional", "unshrunk")),
        record.number("df", None, positive=True),
    )
    if kind == "prior":
        return _read_prior(record, terms, df, identity_link)
    coefficients = record.array("coefficients")
    if kind == "unshrunk":
        expect(len(coefficients) in (0, terms), _UNEVEN)
        return Unshrunk(coefficients, df)
    expect(identity_link and len(coefficients) == terms, _UNEVEN)
    zeta, mean, variance, between = (
        record.number(key, 0.0, least=0) for key in ("zeta", "zeta_mean", "zeta_variance", "between")
    )
    expect(mean <= 1 + 1e-9, "'zeta_mean' is out of range")
    return Proportional(zeta, mean, variance, between, coefficients, covariances(record.array("covariance"), terms), df)


def _write_prior(prior: Prior) -> Json:
    """The two blends often hold the same components, so each set is written once and its parts refer to it."""
    sets: list[Json] = []

    def write(blend: Blend) -> list[Json]:
        parts = []
        for mixture, share in blend:
            if (components := _write_components(mixture)) not in sets:
                sets.append(components)
            parts.append({"components": sets.index(components), "share": share, "weights": mixture.weights.tolist()})
        return parts

    content: Json = {
        "kind": "prior",
        "belief": write(prior.for_intervals),
        "best": write(prior.for_estimates),
        "components": sets,
    }
    content |= {"df": prior.df, "unbounded": prior.unbounded}
    if isinstance(prior, AutoPrior):
        sizes = prior.trend.sizes
        content["sizes"] = sizes and {
            "middle": sizes.middle,
            "unit": sizes.unit,
            "lowest": sizes.lowest,
            "highest": sizes.highest,
        }
        content |= {"noisiest": prior.trend.noisiest, "benchmark_shift": prior.benchmark_shift}
    return without_defaults(content, best=[], unbounded=False, benchmark_shift=0)


def _read_prior(record: Record, terms: int, df: float | None, identity_link: bool) -> Prior:
    sizes = None
    if "sizes" in record:
        span = record.record("sizes")
        sizes = SizeRange(
            span.number("middle"), span.number("unit", positive=True), span.number("lowest"), span.number("highest")
        )
        expect(sizes.lowest < sizes.highest, "'sizes' is out of range")
    design, shift = (
        PrecisionTrend(sizes, record.number("noisiest", None, positive=True)),
        record.number("benchmark_shift", 0.0),
    )
    sets = [_read_components(each, terms, design) for each in record.records("components")]
    expect(
        identity_link or not (shift or design.noisiest or any(isinstance(each, GuardedNet) for each in sets)), _UNEVEN
    )
    mixtures: dict[tuple[float, ...], Mixture] = {}  # one that serves in both blends is worked out once

    def read(key: str) -> Blend:
        parts = []
        for part in record.records(key):
            at, weights = part.number("components", least=0), part.array("weights", positive=True)
            expect(at in range(len(sets)) and len(weights) == len(sets[int(at)].spreads), _UNEVEN)
            expect(math.isclose(weights.sum(), 1), "the weights do not sum to 1")
            mixture = mixtures.setdefault((at, *weights), replace(sets[int(at)], weights=weights))
            parts.append(Part(mixture, part.number("share", 1.0, positive=True)))
        expect(not parts or math.isclose(sum(part.share for part in parts), 1), "the shares do not sum to 1")
        return tuple(parts)

    prior = AutoPrior(read("belief"), read("best"), df, record.flag("unbounded"), design, shift)
    expect(prior.for_intervals, "a prior is empty")
    return prior


def _write_components(mixture: Mixture) -> Json:
    content = {
        "spreads": mixture.spreads,
        "coefficients": mixture.coefficients,
        "covariance": triangles(mixture.covariance),
        "spread_slopes": mixture.spread_slopes if mixture.spread_slopes.any() else None,
        "offsets": mixture.offsets,
        "offset_variances": mixture.offset_variances,
        "nodes": isinstance(mixture, Nodes),
        "noise": mixture.noise if isinstance(mixture, Nodes) and (mixture.noise != 1).any() else None,
        "wariness": mixture.discount if isinstance(mixture, SkewDiscountedOutliers) else None,
        "slight": mixture.least_chance if isinstance(mixture, CountOutliers) else None,
        "nearest": mixture.nearest if isinstance(mixture, GuardedNet) else None,
    }
    return without_defaults(content, offsets=[0], offset_variances=[0], nodes=False)


def _read_components(record: Record, terms: int, design: PrecisionTrend) -> Mixture:
    spreads, coefficients = record.array("spreads", least=0), record.array("coefficients", 2)
    slopes = record.array("spread_slopes", 2, [[0] * SPREAD_COLUMNS])
    offsets, variances = record.array("offsets", 1, [0]), record.array("offset_variances", 1, [0], least=0)
    noise, p = record.array("noise", 1, [1], positive=True), coefficients.shape[1]
    with_trend = terms + TREND_COLUMNS if design.sizes else terms
    expect(p in (terms, with_trend) and slopes.shape[1] == SPREAD_COLUMNS, _UNEVEN)
    covariance = covariances(record.array("covariance", 2), p)
    lengths = {len(each) for each in (coefficients, slopes, offsets, variances, noise)}
    expect(lengths <= {1, len(spreads)} and len(covariance) == len(coefficients), _UNEVEN)
    parts = np.ones(len(spreads)), spreads, coefficients, covariance, slopes, offsets, variances
    if record.flag("nodes"):
        return Nodes(*parts, noise)
    if "slight" in record:
        expect(record.number("slight", least=0) < 1, "'slight' is out of range")
        return CountOutliers(*parts, record.number("slight"))
    if "wariness" in record:
        return SkewDiscountedOutliers(*parts, record.number("wariness", least=0))
    return GuardedNet(*parts, record.number("nearest", positive=True)) if "nearest" in record else Mixture(*parts)
