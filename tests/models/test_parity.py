"""`eb` with adjusters is lme4's joint fit."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy.optimize import minimize

import ebshrink
from tests.models.case_mix_tables import patients

ROOT = Path(__file__).parents[2]


def fitted(name, **options):
    reference = json.loads((ROOT / "tests" / "reference" / f"{name}_lme4.json").read_text())
    fit = ebshrink.fit(ROOT / "data" / f"{name}.csv", method="eb", **options)
    expected = fit.table[options["group"]].astype(str).map(reference["estimates"])
    slopes = [each["estimate"] for each in fit.summary["adjustment"]["coefficients"]]
    return fit, reference, expected, slopes


def test_london_exams():
    fit, reference, expected, slopes = fitted(
        "london_exams", group="school", value="score", adjust=["intake_score", "sex"]
    )
    np.testing.assert_allclose(fit.table["estimate"], expected, atol=1e-5)
    np.testing.assert_allclose(slopes, list(reference["coefficients"].values())[1:], atol=1e-5)
    assert fit.summary["tau2"] == pytest.approx(reference["variances"]["school"], abs=1e-5)
    assert fit.summary["sigma2"] == pytest.approx(reference["variances"]["Residual"], abs=1e-5)


def test_simulated_judges():
    fit, reference, expected, _ = fitted("simulated_judges", group="entry", value="mark", adjust="judge")
    np.testing.assert_allclose(fit.table["estimate"], expected, atol=1e-5)
    variances = {each["term"]: each["variance"] for each in fit.summary["components"]}
    assert variances | {"Residual": fit.summary["sigma2"]} == pytest.approx(reference["variances"], abs=1e-4)


def test_contraception():
    fit, reference, expected, slopes = fitted("contraception", group="district", value="use", adjust=["age", "urban"])
    np.testing.assert_allclose(fit.table["estimate"], expected, atol=0.01)
    np.testing.assert_allclose(slopes, list(reference["coefficients"].values())[1:], rtol=0.02)


def dense_reml(y, fixed, terms):
    """The textbook formulas on whole matrices: the coefficients, and each term's effect on each row."""
    kernels = [np.equal.outer(codes, codes) * 1.0 for codes in terms]

    def solved(log_ratios):
        covariance = np.eye(len(y)) + np.tensordot(np.exp(log_ratios), kernels, 1)
        precision = np.linalg.inv(covariance)
        information = fixed.T @ precision @ fixed
        coefficients = np.linalg.solve(information, fixed.T @ precision @ y)
        pulled = precision @ (y - fixed @ coefficients)
        deviance = np.linalg.slogdet(covariance)[1] + np.linalg.slogdet(information)[1]
        return deviance + (len(y) - fixed.shape[1]) * np.log(y @ pulled), coefficients, pulled

    best = minimize(lambda at: solved(at)[0], np.full(len(terms), -1.0), tol=1e-7).x
    _, coefficients, pulled = solved(best)
    return coefficients, [np.exp(ratio) * kernel @ pulled for ratio, kernel in zip(best, kernels, strict=True)]


@pytest.mark.parametrize("extra", ["covariate", "classes", "within"])
def test_with_other_terms_it_matches_a_dense_oracle(extra):
    frame, _ = patients(seed=3, groups=24, size=8)
    random, g = np.random.default_rng(0), frame["g"].to_numpy()
    frame = frame.assign(dose=random.normal(size=24)[g], parent=g // 4, room=2 * g + random.integers(0, 2, len(g)))
    frame["y"] += random.normal(0, 0.8, 6)[frame["parent"]] + random.normal(0, 0.6, 48)[frame["room"]]
    fixed, terms, options = [np.ones(len(g)), frame["x"] - frame["x"].mean()], [g], {}
    if extra == "covariate":
        fixed, options = [*fixed, frame["dose"]], {"covariate": "dose"}
    else:
        terms.append(frame["room" if extra == "classes" else "parent"].to_numpy())
        options = {"adjust_factor": "room"} if extra == "classes" else {"within": "parent"}
    fixed = np.column_stack(fixed)
    coefficients, effects = dense_reml(frame["y"].to_numpy(), fixed, terms)
    value = fixed @ coefficients - fixed[:, 1] * coefficients[1] + effects[0]
    value += 0 if extra == "covariate" else effects[1].mean() if extra == "classes" else effects[1]

    fit = ebshrink.fit(frame, group="g", value="y", adjust="x", method="eb", **options)
    assert fit.summary["adjustment"]["coefficients"][0]["estimate"] == pytest.approx(coefficients[1], abs=1e-4)
    tolerance = 2e-3 if extra == "within" else 1e-4  # the parents' variance is learned again, from the groups
    np.testing.assert_allclose(fit.table["estimate"], pd.Series(value).groupby(g).mean(), atol=tolerance)
