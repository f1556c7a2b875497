"""The HTML report of a fit."""

from collections.abc import Sequence
from os import PathLike, fspath
from typing import Any

from ebshrink.diagnostics.quick_comparison import Comparison
from ebshrink.io.atomic import check_writable
from ebshrink.pipeline.results import Results
from ebshrink.report import findings, listings, sentences, trust
from ebshrink.report.cards import cards
from ebshrink.report.figures.canvas import Chart
from ebshrink.report.figures.structure import parent_columns
from ebshrink.report.full_table import MOST_IN_FULL, FullTable
from ebshrink.report.names import words_of
from ebshrink.report.pages import inline_svg, write_page
from ebshrink.report.plots import comparison_chart, view_figure
from ebshrink.report.recipe import recipe
from ebshrink.report.terminal import printable
from ebshrink.report.view import View
from ebshrink.settings import require

_TERMS = {"lasting": "{}, lasting", "drift": "a drift that fades", "own": "each one's own part"}


def write_report(
    results: Results,
    path: str | PathLike[str],
    comparison: Comparison | None = None,
    *,
    title: str | None = None,
    highlight: Sequence[object] = (),
) -> None:
    """Write one file that needs no network: the answer, the figures, the checks, the table and the command."""
    require(title is None or isinstance(title, str), "title", title, "text")
    check_writable(fspath(path))
    view, (compared, comparison_notes) = View(results, highlight), comparison or (None, [])
    charts, table = _charts(view), FullTable(view)
    narrow = {kind: view_figure(view, kind, narrow=True) for kind in charts}
    if compared is not None:
        charts["comparison"] = comparison_chart(compared, view.settings.method)
        narrow["comparison"] = comparison_chart(compared, view.settings.method, narrow=True)
    write_page(
        "report.html",
        path,
        view=view,
        title=printable(title or "").strip() or view.subject.title,
        figures={kind: inline_svg(chart, kind) for kind, chart in charts.items()},
        **_opening(view, trust.against_raw(view, compared)),
        **_learned(view),
        check_verdict=trust.check_verdict(view.check),
        check_scope=trust.check_scope(view.check),
        comparison_verdict=trust.comparison_verdict(view, compared),
        comparison_notes=list(map(printable, comparison_notes)),
        fields=table.fields(),
        footnotes=table.footnotes,
        packed=table.packed(charts, narrow),
        rounded=len(view) > MOST_IN_FULL,
        details=list(map(printable, sentences.method_sentences(results.summary))),
        notes=list(map(printable, sentences.note_sentences(results.summary))),
        recipe=recipe(results, title, highlight),
    )


def _charts(view: View) -> dict[str, Chart]:
    """The figures that suit this fit, and have something to show."""
    wanted = {
        "forest" if view.are_studies else "intervals": True,
        "funnel": True,
        "paths": view.roles.time,
        "parents": parent_columns(view),
        "effects": not view.results.effects.empty,
        "mix": view.adjusted,
        "shrinkage": view.shrunk and not view.adjusted,
        "prior": not view.adjusted,
        "calibration": len(view.check.rows),
        "size": view.check.sizes_differ,
    }
    charts = {kind: view_figure(view, kind) for kind, suits in wanted.items() if suits}
    return {kind: chart for kind, chart in charts.items() if chart.axes[0].axison}


def _opening(view: View, against_raw: str) -> dict[str, Any]:
    return {
        "headline": findings.headline(view),
        "pooled": findings.pooled(view),
        "rule": findings.rule(view),
        "mark": view.mark("its"),
        "cards": cards(view),
        "findings": findings.findings(view, trust.gain(view, against_raw)),
        "verdicts": listings.verdicts(view),
        "highlighted": listings.highlighted(view),
        "ends": listings.ends(view),
        "strata": listings.strata(view),
    }


def _learned(view: View) -> dict[str, Any]:
    """The parts on structure, time, case mix and chance."""
    summary, adjusted = view.results.summary, view.results.adjusted_raw
    adjustment, components = summary.get("adjustment") or {}, summary.get("components") or []
    start = "Adjusted" if view.adjusted else "Raw"
    return {
        "structure": list(map(printable, sentences.structure_sentences(summary))),
        "shares": [
            (_TERMS.get(part["kind"], "{}").format(words_of(part["term"])), part["share"])
            for part in components
            if part["share"] is not None
        ],
        "forecasts": listings.forecasts(view),
        "forecast_scope": findings.forecast_scope(view),
        "adjustment": list(map(printable, sentences.adjustment_sentences(summary))),
        "coefficients": listings.coefficients(
            "What was adjusted for", adjustment.get("coefficients", []), adjustment.get("scale", "")
        ),
        "moved_by_mix": listings.movers(view, "Moved most by their mix", view.raw, adjusted, ("Raw", "Adjusted")),
        "moved_by_chance": listings.movers(view, "Moved most by chance", adjusted, view.estimate, (start, "Estimate")),
    }
