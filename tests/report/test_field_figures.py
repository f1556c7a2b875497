"""The forest, the funnel, and the marking of chosen groups."""

import numpy as np
import pytest
from scipy import stats

import ebshrink
from ebshrink.report import KINDS


def drawn(figure, label):
    (axes,) = figure.axes
    return next(artist for artist in axes.get_children() if artist.get_label() == label)


def texts(figure):
    return [text.get_text() for text in figure.axes[0].texts if text.get_text()]


@pytest.fixture(scope="module")
def trials():
    return ebshrink.example("bcg").assign(risk_ratio=lambda frame: np.exp(frame.log_rr))


def test_a_forest_of_ratios_has_a_log_axis_and_the_pooled_effect(trials):
    figure = ebshrink.fit(trials, group="trial", value="risk_ratio", se="se", ratio=True, method="eb").plot(
        kind="forest"
    )
    (axes,) = figure.axes
    assert axes.get_xscale() == "log"
    np.testing.assert_allclose(drawn(figure, "Own result").get_offsets()[:, 0], trials.risk_ratio)
    assert drawn(figure, "No effect").get_xdata()[0] == 1
    assert axes.patches[0].get_xy()[1, 0] == pytest.approx(np.exp(-0.7145), abs=1e-3)  # metafor's pooled effect
    assert texts(figure)[:13] == list(map(str, trials.trial))
    assert {"Overall", "A new trial"} <= set(texts(figure))


def test_a_forest_of_log_ratios_is_drawn_as_ratios(trials):
    arms = {"successes": "vaccinated_cases", "trials": "vaccinated_total"}
    control = {"control_successes": "control_cases", "control_trials": "control_total"}
    fit = ebshrink.fit(trials, group="trial", **arms, **control, effect="log-ratio", method="eb")
    figure = fit.plot(kind="forest")
    assert figure.axes[0].get_xscale() == "log"
    np.testing.assert_allclose(figure.captions[0].spots.x, np.exp(fit.table.estimate))


def test_a_forest_pools_each_stratum(trials):
    fit = ebshrink.fit(trials, group="trial", value="log_rr", se="se", by="allocation", method="eb")
    diamonds = [patch.get_xy()[1, 0] for patch in fit.plot(kind="forest").axes[0].patches]
    assert diamonds == pytest.approx([each["overall"]["estimate"] for each in fit.summary["strata"]])


def test_the_funnel_has_size_along_the_bottom_and_names_its_outliers(deaths, hospitals):
    figure = deaths.plot(kind="funnel")
    spots, rate = figure.captions[0].spots, deaths.summary["overall"]["estimate"]
    np.testing.assert_allclose(spots.x, hospitals.patients[spots.rows])
    np.testing.assert_allclose(spots.y, (hospitals.deaths / hospitals.patients)[spots.rows])
    assert figure.axes[0].get_xlabel() == "Patients"
    assert set(texts(figure)) == set(hospitals.hospital_name[:5])
    for label, tail in {"95% limits": 0.025, "99.8%": 0.001}.items():
        size, limit = drawn(figure, label).get_paths()[0].vertices.T
        size, limit = size[size > 1000], limit[size > 1000]
        exact = stats.binom.ppf(np.where(limit > rate, 1 - tail, tail), size.round(), rate)
        np.testing.assert_allclose(limit * size, exact, atol=1.1)  # the limits are interpolated between whole counts


def test_names_in_a_crowded_funnel_do_not_overlap(estimates):
    (axes,) = ebshrink.fit(estimates(1500), method="eb").plot(kind="funnel").axes
    boxes = [text.get_window_extent() for text in axes.texts if text.get_text()]
    assert len(boxes) >= 5
    assert all(box.count_overlaps(boxes) == 1 for box in boxes)


@pytest.mark.parametrize("kind", ["intervals", "funnel", "shrinkage", "forest"])
def test_a_highlight_is_ringed_and_named_even_in_a_crowd(estimates, kind):
    fit = ebshrink.fit(estimates(700), method="eb")
    figure, row = fit.plot(kind=kind, highlight="site 123"), fit.table.iloc[123]
    x, y = drawn(figure, "Highlighted").get_data()
    assert list(y if kind in ("funnel", "shrinkage") else x) == [row.raw if kind == "funnel" else row.estimate]
    assert "site 123" in texts(figure)


def test_a_highlight_can_be_a_number_a_parent_or_several_labels(estimates):
    data = estimates(12).assign(site=list(range(6)) * 2, region=["North"] * 6 + ["South"] * 6)
    fit = ebshrink.fit(data, group="site", value="estimate", se="se", by="region", method="eb")
    for highlight, count in [(3, 2), ("North", 6), ([("South", 3)], 1), (["South · 3", "North · 0"], 2)]:
        assert len(drawn(fit.plot(kind="intervals", highlight=highlight), "Highlighted").get_xdata()) == count


def test_a_highlight_that_matches_nothing_is_refused(deaths, tmp_path):
    with pytest.raises(ebshrink.InputError, match=r"'Ashfrod'.*Did you mean 'Ashford'"):
        deaths.report(tmp_path / "report.html", highlight=["Dunmore", "Ashfrod"])
    assert not list(tmp_path.iterdir())


def test_a_map_without_places_is_refused(estimates, tmp_path):
    with pytest.raises(ebshrink.InputError, match="A map needs places"):
        ebshrink.fit(estimates(9)).plot(tmp_path / "map.png", kind="map")
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("kind", [kind for kind in KINDS if kind != "map"])
def test_every_kind_draws_or_says_why_not(estimates, kind):
    (axes, *_) = ebshrink.fit(estimates(9), method="eb").plot(kind=kind).axes
    assert axes.has_data() == (kind not in ("parents", "effects", "curves", "paths", "mix", "outcomes"))
    assert axes.has_data() or axes.texts[0].get_text()
