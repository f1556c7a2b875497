import logging
import subprocess
import sys
import warnings
from io import BytesIO
from itertools import pairwise

import matplotlib
import numpy as np
import pandas as pd
import pytest
from matplotlib import font_manager
from matplotlib.text import Text

import ebshrink
from ebshrink.report import KINDS
from ebshrink.report.figures.style import PLACEHOLDERS, literal
from ebshrink.report.plots import save_figure, view_figure
from ebshrink.report.view import View
from ebshrink.show.plots import comparison_figure, risk_figure

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def batters():
    return ebshrink.fit(ebshrink.example("batting_1970"), method="eb")


def marks(axes, label):
    return next(line for line in axes.lines if line.get_label() == label)


def words(figure):
    return [text.get_text() for text in figure.findobj(Text)]


def test_the_overview_draws_the_table(batters):
    left, right = batters.plot().axes
    table = batters.table.sort_values("rank", kind="stable")
    assert sorted(marks(left, "Raw").get_ydata()) == sorted(table.raw)
    assert sorted(marks(left, "Shrunk").get_ydata()) == sorted(table.estimate)
    assert marks(left, "Target").get_ydata()[0] == pytest.approx(table.target[0])
    np.testing.assert_allclose(marks(right, "Estimate").get_xdata(), table.estimate)
    np.testing.assert_allclose(right.lines[0].get_xdata().reshape(-1, 3)[:, :2], table[["lower", "upper"]])
    assert [text.get_text() for text in right.texts] == list(table.player)


def test_lower_is_better_turns_the_ranking_around(estimates):
    figure = ebshrink.fit(estimates(18), method="hb", lower_is_better=True).plot(kind="intervals")
    assert (np.diff(figure.captions[0].spots.x) > 0).all()
    assert "Ranked estimates, lowest first" in words(figure)


def test_the_prior_curve_is_the_fitted_density(estimates):
    fit = ebshrink.fit(estimates(160), method="linear", tau2=1.0, target="zero")
    x, y = marks(fit.plot(kind="prior").axes[0], "True values, as fitted").get_data()
    np.testing.assert_allclose(y / np.trapezoid(y, x), np.exp(-x * x / 2) / np.sqrt(2 * np.pi), atol=0.015)


@pytest.mark.parametrize("groups", [8, 160])
def test_a_far_outlier_does_not_flatten_the_rest(estimates, groups):
    data = estimates(groups)
    data.loc[0, "estimate"] = 1e6
    figure = ebshrink.fit(data, method="hb").plot()
    assert figure.axes[1].get_xlim()[1] < 100
    assert "1 group lies off the scale (arrowheads)." in figure.captions[1].notes


def test_a_cut_interval_has_arrowheads_and_a_footnote():
    data = pd.DataFrame({"estimate": [1, 2, 3, 4, 5, 6, np.nan], "se": [0.1] * 6 + [np.nan]})
    figure = ebshrink.fit(data, method="hb").plot(kind="intervals")
    (axes,) = figure.axes
    arrows = {line.get_marker(): line.get_xdata()[0] for line in axes.lines if line.get_marker() in ("<", ">")}
    assert (arrows["<"], arrows[">"]) == axes.get_xlim()
    assert "1 interval runs off the scale (arrowheads)." in figure.captions[0].notes


@pytest.mark.parametrize("groups", [4, 60])
@pytest.mark.parametrize("share", [0, 1])
def test_an_axis_of_proportions_stays_between_0_and_1(groups, share):
    trials = 20 + np.arange(groups)
    fit = ebshrink.fit(pd.DataFrame({"successes": share * trials, "trials": trials}), target="mean")
    left, right = fit.plot().axes
    for low, high in (left.get_ylim(), right.get_xlim(), fit.plot(kind="funnel").axes[0].get_ylim()):
        assert -1e-12 <= low < high <= 1 + 1e-12


@pytest.mark.parametrize("groups", [10, 60])
def test_two_arms_are_drawn_against_control(groups):
    data = pd.DataFrame({"successes": 530 + 2 * np.arange(groups), "control_successes": 500})
    left, right = ebshrink.fit(data.assign(trials=1000, control_trials=1000), method="eb").plot().axes
    assert left.get_ylim()[0] < marks(left, "Control").get_ydata()[0] == 0
    assert right.get_xlim()[0] < marks(right, "Control").get_xdata()[0] == 0


@pytest.mark.parametrize(("scale", "shift"), [(1e100, 0), (1e-100, 0), (1, 1e9)])
def test_ticks_are_whole_and_apart_in_any_units(estimates, scale, shift):
    figure = ebshrink.fit(estimates(60, scale, shift), method="eb").plot()
    for axes in figure.axes:
        ticks = axes.get_xticklabels()
        values = [float(tick.get_text().replace("−", "-").replace(",", "")) for tick in ticks]
        np.testing.assert_allclose(values, axes.get_xticks(), rtol=1e-12, atol=1e-9 * scale)
        assert not ticks[0].get_window_extent().overlaps(ticks[1].get_window_extent())


@pytest.mark.parametrize("groups", [5, 45, 160])
def test_long_labels_stay_inside_the_figure(estimates, groups):
    data = estimates(groups).assign(site=lambda frame: "A very long name, " * 20 + frame.site)
    figure = ebshrink.fit(data, method="eb").plot()
    drawn = figure.get_tightbbox()
    assert (drawn.min >= 0).all()
    assert (drawn.max <= figure.get_size_inches()).all()
    assert len({text.get_text() for text in figure.axes[1].texts}) == (groups if groups <= 45 else 0)


@pytest.mark.parametrize("ending", ["png", "svg", "pdf"])
def test_labels_are_literal_and_silent_whatever_the_settings(hostile, ending, caplog):
    with matplotlib.rc_context({"text.usetex": True}), warnings.catch_warnings(action="error"):
        figure = hostile.plot()
        if PLACEHOLDERS not in font_manager.get_font_names():  # then matplotlib itself warns of each box that it draws
            warnings.filterwarnings("ignore", "Glyph .* missing|Matplotlib currently does not support")
        figure.savefig(BytesIO(), format=ending)
    assert r"$\frac{a}$ & $5" in words(figure)
    assert not [record for record in caplog.records if record.levelno >= logging.WARNING]


def test_a_script_gets_an_installed_font():
    if not any("CJK" in font.name for font in font_manager.fontManager.ttflist):
        pytest.skip("no CJK font is installed")
    family = literal("東京")["fontfamily"][-1]
    assert "Last Resort" not in family
    assert font_manager.get_font(font_manager.findfont(family)).get_char_index(ord("東"))


def test_plotting_leaves_matplotlib_as_it_was(tmp_path):
    script = (
        "import sys, matplotlib, ebshrink\n"
        "before = dict(dict.items(matplotlib.rcParams))\n"
        "fit = ebshrink.fit(ebshrink.example('batting_1970'), method='eb')\n"
        "assert fit.plot(sys.argv[1])._repr_png_().startswith(b'\\x89PNG')\n"
        "fit.plot(kind='calibration')\n"
        "assert dict(dict.items(matplotlib.rcParams)) == before and 'matplotlib.pyplot' not in sys.modules\n"
    )
    subprocess.run([sys.executable, "-c", script, tmp_path / "plot.png"], check=True)


@pytest.mark.parametrize(("name", "start"), [("a.PNG", b"\x89PNG"), ("a.svg", b"<?xml"), ("a.pdf", b"%PDF")])
def test_each_format_is_written_the_same_every_time(batters, tmp_path, name, start):
    written = []
    for _ in range(2):
        batters.plot(tmp_path / name, kind="funnel")
        written.append((tmp_path / name).read_bytes())
    assert written[0].startswith(start)
    assert written[0] == written[1]


def test_bad_requests_are_refused_and_leave_nothing(batters, tmp_path):
    with pytest.raises(ebshrink.InputError, match=f"{', '.join(KINDS)}.*Did you mean 'funnel'"):
        batters.plot(tmp_path / "a.png", kind="funel")
    with pytest.raises(ebshrink.InputError, match=r"\.png, \.svg, \.pdf"):
        batters.plot(tmp_path / "a.bmp")
    with pytest.raises(ebshrink.InputError, match="no folder"):
        batters.plot(tmp_path / "missing" / "a.png")
    assert not list(tmp_path.iterdir())


def test_the_comparison_runs_from_best_to_worst():
    frame = pd.DataFrame(
        {"method": ["raw", "js", "eb", "hb"], "risk": [1, 0.6, 0.4, np.nan], "risk_se": 0.1, "error": [1, 0.5, 0.45, 9]}
    )
    (axes,) = comparison_figure(frame).axes
    assert [text.get_text() for text in axes.texts] == ["eb", "js", "raw", "hb"]
    assert list(marks(axes, "Actual").get_xdata()) == [0.45, 0.5, 1]


def test_the_comparison_never_shows_a_negative_error():
    (axes,) = comparison_figure(pd.DataFrame({"method": ["raw", "eb"], "risk": [1, -0.3], "risk_se": [0, 0.4]})).axes
    assert axes.get_xlim()[0] == marks(axes, "Estimated").get_xdata()[0] == 0


@pytest.mark.parametrize("options", [{}, {"norms": [0]}, {"sigma": 1e-100}, {"norms": [3, 1], "assumed_sigma": 2}])
def test_risk_curves_draw_the_frame(options, tmp_path):
    frame = ebshrink.risk(**options)
    save_figure(figure := risk_figure(frame), tmp_path / "risk.png")
    assert list(marks(figure.axes[0], "James-Stein (js)").get_ydata()) == list(frame.sort_values("norm").js)
    assert any("wrongly" in text for text in words(figure)) == ("assumed_sigma" in options)


@pytest.mark.parametrize("narrow", [False, True])
def test_the_ticks_along_the_bottom_never_touch(narrow):
    view = View(ebshrink.fit(ebshrink.example("simulated_ab_tests"), effect="relative", method="eb"))
    for kind in ("funnel", "forest", "intervals"):
        (axes,) = view_figure(view, kind, narrow=narrow).axes
        low, high = axes.get_xlim()
        boxes = [tick.get_window_extent() for tick in axes.get_xticklabels() if low <= tick.get_position()[0] <= high]
        assert len(boxes) > 1
        assert all(left.x1 < right.x0 for left, right in pairwise(boxes))
