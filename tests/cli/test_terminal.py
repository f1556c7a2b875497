import numpy as np
import pandas as pd
import pytest
from rich.cells import cell_len

import ebshrink
from ebshrink.report.terminal import text_table
from ebshrink.wording.words import printable


def fitted(values, se=1.0):
    frame = pd.DataFrame({"id": [f"g{row}" for row in range(len(values))], "estimate": values, "se": se})
    return ebshrink.fit(frame, method="raw").table


def test_printable_spells_out_only_what_a_terminal_would_act_on():
    assert printable("\x1b[31m\x9b\r\n\u202e\udcff") == r"\x1b[31m\x9b\r\n\u202e\udcff"
    for text in ["[red]Zoë 東京[/x]", "1\u00a0000", "می\u200cشود", "a\\b"]:
        assert printable(text) == text


def test_columns_line_up_with_wide_characters_and_gaps():
    frame = pd.DataFrame({"city\n": ["東京", None, "Zoë"], "n": [5.0, 120.0, np.nan], "x": [-0.0001, 0.25, 12.5]})
    assert text_table(frame, 10).splitlines() == [
        r"city\n    n       x",
        "──────  ───  ──────",
        "東京      5   0.000",
        "        120   0.250",
        "Zoë          12.500",
    ]


def test_a_long_table_shows_its_ends():
    lines = text_table(pd.DataFrame({"x": range(2000)}), 3).splitlines()
    assert [line.strip() for line in lines[2:]] == ["0", "1", "…", "1999", "The first 2 and last 1, of 2,000 rows."]


def test_a_long_fit_shows_its_best_and_worst():
    lines = text_table(fitted([3, 9, 1, 5, 7, 4]), 4).splitlines()
    assert [line.split()[0] for line in lines[2:7]] == ["g1", "g4", "…", "g0", "g2"]


@pytest.mark.parametrize(
    ("values", "se", "shown"),
    [([1e9 + 0.5, 1e9], 1, "1000000000.5"), ([0.31234, 0.2], 0.05, "0.312"), ([2e-100, 1e-100], 1e-100, "2.000e-100")],
)
def test_the_uncertainty_sets_the_rounding(values, se, shown):
    assert text_table(fitted(values, se), 10).splitlines()[2].split()[1] == shown


def test_a_narrow_terminal_keeps_the_answer_and_names_what_went():
    *lines, footnote = text_table(fitted([1, 2, 3]), 10, width=50).splitlines()
    assert max(map(len, lines)) <= 50
    assert {"id", "raw", "estimate", "lower", "upper", "rank"} <= set(lines[0].split())
    assert footnote.startswith("No room for z, raw_se")


@pytest.mark.parametrize("options", [{"top": 3}, {"top": 3, "threshold": 0.3}])
@pytest.mark.parametrize("prefix", ["", "A very long name, " * 5, "東京" * 20])
def test_every_line_fits_80_columns(options, prefix):
    data = ebshrink.example("batting_1970").assign(player=lambda frame: prefix + frame.player)
    lines = text_table(ebshrink.fit(data, method="eb", **options).table, 40, width=80).splitlines()
    assert max(map(cell_len, lines)) <= 80
    assert {"player", "estimate", "lower", "upper", "p_top"} <= set(lines[0].split())


def test_notes_stand_once_under_the_table():
    lines = text_table(fitted([1, 2, 3]).assign(note=["No data.", "", "No data."]), 10).splitlines()
    assert [line.endswith("[1]") for line in lines[2:5]] == [True, False, True]
    assert lines[5:] == ["[1] No data."]
