"""The page and the figures of several outcomes."""

import numpy as np
import pandas as pd
import pytest

import ebshrink
from ebshrink.report import KINDS
from ebshrink.report.outcomes import outcome_values
from ebshrink.report.view import View

NAMES = ["<b>basket</b>", "bought"]


@pytest.fixture(scope="module")
def fit():
    rng = np.random.default_rng(0)
    store = np.repeat(np.arange(30), 60)
    level = rng.normal(size=30)[store]
    rows = pd.DataFrame({"store": [f"<S{each}>" for each in store], "zone": np.where(store % 2, "north", "south")})
    rows[NAMES[0]] = 500 + 40 * level + rng.normal(0, 100, len(store))
    rows["bought"] = (level / 2 + rng.normal(size=len(store)) > 0).astype(int)
    return ebshrink.fit(rows, group="store", value=NAMES, by="zone", lower_is_better_for="bought")


def test_each_outcome_has_its_own_units_and_direction(fit):
    views = View.of_outcomes(fit)
    listing = outcome_values(views, fit.summary["outcomes"])["side_by_side"]
    best = fit.table[fit.table["outcome"] == NAMES[0]].nlargest(1, "estimate").iloc[0]
    bought = fit.table.query("outcome == 'bought'").set_index("store")
    assert listing.rows[0][0] == f"{best['zone']} · {best['store']}"
    assert views[1].units(bought["estimate"][best["store"]]) in listing.rows[0][2]
    assert ["%" in cell for cell in listing.rows[0][1:]] == [False, True]
    assert bought["rank"][bought["estimate"].idxmin()] == 1


@pytest.mark.slow
def test_the_page_keeps_names_as_text(fit, tmp_path):
    fit.report(tmp_path / "page.html", highlight=["<S3>"])
    page = (tmp_path / "page.html").read_text(encoding="utf-8")
    assert all(f'<section id="{name}">' in page for name in ("together", "estimates", "side-by-side", "how"))
    assert "&lt;b&gt;basket" in page
    assert "<b>basket" not in page
    assert "<S3>" not in page


@pytest.mark.slow
@pytest.mark.parametrize("kind", [kind for kind in KINDS if kind != "map"])
def test_every_figure_has_panels_for_each_outcome(fit, kind):
    titles = [caption.title for caption in fit.plot(kind=kind).captions]
    assert kind == "comparison" or all(any(name in title for title in titles) for name in NAMES)
