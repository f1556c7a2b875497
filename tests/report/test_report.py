import html
import re
import runpy
import shlex
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import ebshrink
from ebshrink.cli.main import run
from ebshrink.diagnostics import comparison
from ebshrink.examples import EXAMPLES
from ebshrink.report.report import recipe, write_report
from ebshrink.settings import METHOD_NAMES

pytestmark = pytest.mark.slow

ROOT = Path(__file__).parents[2]
ESTIMATES = {"group": "site", "value": "estimate", "se": "se"}


@pytest.fixture
def page(tmp_path):
    """A report without the comparison of methods, whose refits would take most of the time."""

    def write(fit, **options):
        write_report(fit, tmp_path / "report.html", **options)
        return (tmp_path / "report.html").read_text(encoding="utf-8")

    return write


def prose(page):
    return html.unescape(re.sub(r"<(style|script)\b.*?</\1>|<[^>]*>", " ", page, flags=re.DOTALL))


def table_rows(page):
    return len(re.findall("<tr[^>]*><td", page.split('<section id="groups"')[1]))


def assert_sound(page, groups):
    assert table_rows(page) == groups
    assert not re.search(r"\b(nan|inf|None)\b|<NA>", prose(page))
    ids = re.findall(r' id="([^"]+)"', page)
    assert len(ids) == len(set(ids))
    assert set(re.findall(r'(?:href="|url\()#([\w-]+)', page)) <= set(ids)


def test_a_report_has_every_part(tmp_path):
    data = ebshrink.example("eight_schools")
    ebshrink.fit(data, group="school", value="effect", se="se", method="hb").report(tmp_path / "report.html")
    written = (tmp_path / "report.html").read_text(encoding="utf-8")
    assert_sound(written, 8)
    assert written.count("<svg") == 7
    for part in ("School A", "Moved most by chance", "hb (used)", "found no misfit", "A new school"):
        assert part in written
    assert f"ebshrink {ebshrink.__version__}" in written
    assert "://" not in written


class TestEveryFit:
    @pytest.mark.parametrize("method", METHOD_NAMES)
    def test_methods_with_awkward_groups(self, page, estimates, method):
        data = estimates(18)
        data.loc[0, ["estimate", "se"]], data.loc[1, "se"], data.loc[2, "estimate"] = np.nan, 0, 1e4
        data.loc[3, "se"] = np.inf
        options = {"zeta": 0.5} if method == "linear" else {}
        fit = ebshrink.fit(data, **ESTIMATES, exact_zero_se=True, method=method, threshold=0, top=3, **options)
        assert_sound(page(fit), 18)

    @pytest.mark.parametrize("name", ["milk", "rat_tumours", "dyestuff2", "simulated_incidents", "simulated_ab_tests"])
    def test_kinds_of_data(self, page, name):
        words = EXAMPLES[name].options.split()
        options = {key[2:].replace("-", "_"): value for key, value in zip(words[::2], words[1::2], strict=True)}
        fit = ebshrink.fit(ebshrink.example(name), **options, method="eb")
        assert_sound(page(fit), len(fit.table))

    @pytest.mark.parametrize(
        ("groups", "scale", "shift"), [(1, 1, 0), (2, 1, 0), (5, 1e100, 0), (18, 1e-100, 0), (160, 1, 1e9), (9, 1, 0)]
    )
    def test_sizes_and_units(self, page, estimates, groups, scale, shift):
        data = estimates(groups, scale, shift)
        assert_sound(page(ebshrink.fit(data.assign(estimate=4.0) if groups == 9 else data)), groups)

    @pytest.mark.parametrize(("groups", "strata"), [(20, 3), (90, 3), (90, 30)])
    def test_strata_and_several_labels(self, page, estimates, groups, strata):
        data = estimates(groups).assign(region=np.arange(groups) % strata, year=2020)
        data.loc[0, "region"] = 99
        written = page(ebshrink.fit(data, **ESTIMATES | {"group": ["site", "year"]}, by="region", method="js+"))
        assert_sound(written, groups)
        assert "Each region, judged on its own" in written

    def test_no_group_with_data(self, page, estimates):
        assert_sound(page(ebshrink.fit(estimates(60).assign(se=np.inf))), 60)

    @pytest.mark.parametrize("successes", [0, 5])
    def test_counts_all_at_a_bound(self, page, successes):
        data = pd.DataFrame({"successes": [successes] * 11 + [0], "trials": [5] * 11 + [0]})
        assert_sound(page(ebshrink.fit(data)), 12)

    @pytest.mark.parametrize(("groups", "label"), [(100_000, "site "), (12_000, "<é>" * 200)])
    def test_a_big_report_stays_small(self, page, estimates, groups, label):
        data = estimates(groups).assign(site=lambda frame: label + frame.site)
        written = page(ebshrink.fit(data, method="eb"))
        assert len(written.encode()) < 5_000_000
        assert f"the first {table_rows(written):,} of {groups:,} rows" in written
        assert f"of {groups:,} groups are drawn" in written


def test_the_command_gives_the_same_report(estimates, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    estimates(12).rename(columns={"se": "it's; $se"}).to_csv("-my data.csv", sep=";", index=False)
    options = {"se": "it's; $se", "method": "hb", "target": -1.5, "level": 0.9, "top": 2, "lower_is_better": True}
    fit = ebshrink.fit(tmp_path / "-my data.csv", **ESTIMATES | options, delimiter=";", seed=3)
    looks = {"title": "Q3: it's <up>", "highlight": ["site 2", "site 7"]}
    fit.report("first.html", **looks)
    assert str(tmp_path) not in recipe(fit, **looks)
    assert run(shlex.split(recipe(fit, **looks))[1:]) == 0
    assert Path("report.html").read_bytes() == Path("first.html").read_bytes()


def test_the_python_call_gives_the_same_fit(estimates):
    data = estimates(12).assign(year=1)
    fit = ebshrink.fit(data, **ESTIMATES | {"group": ["site", "year"]}, method="linear", zeta=np.float64(0.25))
    call = recipe(fit).removesuffix('.report("report.html")')
    pd.testing.assert_frame_equal(eval(call, {"ebshrink": ebshrink, "data": data}).table, fit.table)


def test_the_examples_rebuild(tmp_path, monkeypatch):
    monkeypatch.setattr(comparison, "compare_quickly", lambda results: None)  # it takes most of the time
    runpy.run_path(str(ROOT / "reports" / "build.py"))["main"](tmp_path)
    built = {path.name: path.read_bytes() for path in tmp_path.iterdir()}
    assert set(built) == {path.name for path in (ROOT / "reports").iterdir() if path.suffix in (".html", ".png")}
    assert not any(str(ROOT).encode() in content for content in built.values())


def test_the_ab_tests_follow_their_recipe_and_have_true_winners():
    names, tests = {}, ebshrink.example("simulated_ab_tests")
    exec(re.search(r"```python\n(.*?)```", (ROOT / "data/README.md").read_text(encoding="utf-8"), re.DOTALL)[1], names)
    pd.testing.assert_frame_equal(names["tests"], tests, check_dtype=False)
    winners = tests.true_lift[ebshrink.fit(tests, effect="relative", fdr=0.05).table.verdict == "above"]
    assert len(winners) >= 5
    assert (winners > 0).all()
