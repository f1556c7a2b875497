"""What the report shows of parents, periods and case mix."""

import numpy as np
import pandas as pd
import pytest

import ebshrink
from ebshrink.report import findings, listings
from ebshrink.report.report import write_report
from ebshrink.report.terminal import text_table
from ebshrink.report.view import View

MONTHS = ["Nov 2023", "Dec 2023", "Jan 2024", "Mar 2024"]  # not in the order of the alphabet, and with a gap


@pytest.fixture(scope="module")
def panel():
    random = np.random.default_rng(0)
    data = pd.MultiIndex.from_product([[f"Store {i}" for i in range(12)], MONTHS], names=["store", "month"]).to_frame()
    sales = np.repeat(np.arange(12.0), 4) + random.normal(0, 0.5, 48)
    data = data.assign(sales=sales, se=0.5).reset_index(drop=True).sample(frac=1, random_state=0)
    return ebshrink.fit(data, group="store", time="month", value="sales", se="se", ahead=2, method="eb")


@pytest.fixture(scope="module")
def pastes():
    return ebshrink.fit(ebshrink.example("pastes"), within="batch", group="cask", value="strength", method="eb")


@pytest.fixture(scope="module")
def stays():
    data, adjust = ebshrink.example("simulated_hospitals"), ["age", "severity", "admission"]
    return ebshrink.fit(data, group="hospital", value="died", adjust=adjust, method="eb")


def written(fit, folder):
    write_report(fit, folder / "report.html")
    return (folder / "report.html").read_text(encoding="utf-8")


def test_a_path_follows_the_calendar_into_its_forecast(panel):
    (axes,) = panel.plot(kind="paths", highlight="Store 4").axes
    past, ahead = (line for line in axes.lines if line.get_linewidth() == 2)
    estimates = panel.table[panel.table.store == "Store 4"].set_index("month").estimate
    np.testing.assert_allclose(past.get_ydata(), estimates[MONTHS])
    np.testing.assert_allclose(ahead.get_ydata(), estimates[["Mar 2024", "Apr 2024", "May 2024"]])
    assert list(np.diff(past.get_xdata())) == [1, 1, 2]
    assert [text.get_text() for text in axes.texts] == ["Store 4"]


def test_with_periods_the_answer_is_about_the_latest(panel, tmp_path):
    view = View(panel)
    above = ((panel.table.month == "Mar 2024") & (panel.decisions().verdict == "above")).sum()
    assert findings.headline(view).startswith(f"In Mar 2024, {above} of 12 stores are clearly above")
    forecasts = listings.forecasts(view)
    assert (forecasts.title, forecasts.rows[0][0]) == ("Forecasts for Apr 2024 to May 2024", "Store 11")
    assert "The forecasts for Apr 2024 run from" in written(panel, tmp_path)


def test_the_terminal_says_that_a_forecast_was_not_tested():
    data, roles = ebshrink.example("simulated_seasons"), {"successes": "hits", "trials": "at_bats", "time": "season"}
    table = ebshrink.fit(data, group="player", **roles, ahead=1, method="eb", fdr=0.05).table.query("player == 'P096'")
    lines = text_table(table).splitlines()
    assert [line.split()[1] for line in lines if "not tested" in line] == ["2025"]


def test_a_lone_group_is_not_said_to_be_like_the_average(estimates):
    assert findings.headline(View(ebshrink.fit(estimates(1)))) == "No site could be tested."


def test_groups_stand_under_their_parents(pastes, tmp_path):
    figure = pastes.plot(kind="parents")
    spots, parents = figure.captions[0].spots, [text.get_text() for text in figure.axes[0].texts]
    assert parents == list(pastes.table.groupby("batch").estimate.mean().sort_values(ascending=False).index)
    assert [parents[round(y) - 1] for y in spots.y] == list(pastes.table.batch[spots.rows])
    np.testing.assert_allclose(spots.x, pastes.table.estimate[spots.rows])
    page = written(pastes, tmp_path)
    assert all(f"</span>{part['share']:.0%}</dd>" in page for part in pastes.summary["components"])


def test_the_effects_are_drawn_in_order(pastes):
    (axes,) = pastes.plot(kind="effects").axes
    effects = pastes.effects.sort_values("estimate", ascending=False)
    assert [text.get_text() for text in axes.texts] == ["batch", *effects.level]
    drawn = next(line for line in axes.lines if line.get_label() == "Estimate")
    np.testing.assert_allclose(drawn.get_xdata(), effects.estimate)


def test_the_two_moves_lead_from_raw_to_the_estimate(stays):
    figure = stays.plot(kind="mix")
    rows = stays.table.iloc[figure.captions[0].spots.rows]
    moves = {line.get_label(): line.get_xdata() for line in figure.axes[0].lines}
    np.testing.assert_allclose(moves["Mix"].reshape(-1, 3)[:, :2], rows[["raw", "adjusted"]])
    np.testing.assert_allclose(moves["Chance"].reshape(-1, 3)[:, :2], rows[["adjusted", "estimate"]])
    for before, after in (("raw", "adjusted"), ("adjusted", "estimate")):
        assert (stays.table[after] - stays.table[before]).abs().idxmax() in rows.index


def test_an_adjusted_report_gives_the_coefficients_and_a_fair_funnel(stays, tmp_path):
    page, severity = written(stays, tmp_path), stays.summary["adjustment"]["coefficients"][1]
    assert "the same mix of age, severity and admission" in page
    assert f">severity</td><td>{severity['estimate']:.3f}</td>" in page
    assert f"<td>{np.exp(severity['estimate']):.2f}</td>" in page
    spots = stays.plot(kind="funnel").captions[0].spots
    np.testing.assert_allclose(spots.y, stays.table.adjusted[spots.rows])


def test_the_raters_are_shown_with_the_mix(tmp_path):
    fit = ebshrink.fit(ebshrink.example("simulated_judges"), group="entry", value="mark", adjust="judge", method="eb")
    mix = written(fit, tmp_path).split('<section id="mix">')[1].split("</section>")[0]
    assert f">{fit.effects.level[fit.effects.estimate.idxmax()]}</text>" in mix
