"""The migration from format version 1 to version 2."""

import numpy as np

from ebshrink.stored.record import Json, expect, triangles

_FORMS = {
    "normal": ("normal", "identity"),
    "binomial": ("binomial", "identity"),
    "poisson": ("poisson", "identity"),
    "arcsine": ("binomial", "arcsine"),
    "root": ("poisson", "root"),
}


def migrate(model: Json) -> Json:
    """The same model in version 2."""
    expect(model["strata"], "it has no prior")
    family, _ = _FORMS[model["strata"][0]["scale"]["form"]]
    return model | {"family": family, "strata": [*map(_stratum, model["strata"])]}


def _stratum(stratum: Json) -> Json:
    scale = stratum["scale"]
    return {
        "key": stratum["key"],
        "sigma": scale["sigma"],
        "scale": {"stabiliser": _FORMS[scale["form"]][1], "shift": scale["shift"], "unit": scale["unit"]},
        "target": stratum["target"],
        "rule": _rule(stratum["rule"]),
        "obstacle": stratum["note"].removeprefix("not shrunk: ") or None,
    }


def _rule(rule: Json) -> Json:
    if "belief" not in rule:
        return _with_lists(rule) | {"kind": "proportional" if "zeta" in rule else "unshrunk"}
    mixtures = [_with_lists(each) for each in rule["belief"] + rule["best"]]
    for each in mixtures:
        each["offset_variances"], each["nearest"] = each["offset_doubts"], each["nearest"] or None
        each["spread_slopes"] = [[each["tilt"], each["widening"]["power"] if each["widening"] else 0]]
    parts = [{"components": at, "share": each["share"], "weights": each["weights"]} for at, each in enumerate(mixtures)]
    return {
        "kind": "prior",
        "components": mixtures,
        "belief": parts[: len(rule["belief"])],
        "best": parts[len(rule["belief"]) :],
        "df": rule["df"],
        "unbounded": rule["unbounded"],
        "sizes": rule["trend"],
        "noisiest": next((each["widening"]["noisiest"] for each in mixtures if each["widening"]), None),
        "benchmark_shift": rule["drift"],
    }


def _with_lists(record: Json) -> Json:
    """Version 1 held an array as its shape and its flat values, and a covariance whole."""
    lists = {}
    for key, value in record.items():
        if isinstance(value, dict) and "shape" in value:
            array = np.array(value["values"], dtype=np.float64).reshape(value["shape"])
            lists[key] = (triangles(array) if key == "covariance" else array).tolist()
    return record | lists
