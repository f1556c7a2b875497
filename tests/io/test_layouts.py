"""Text files with more in them than a table, or laid out by other programs."""

import gzip
from pathlib import Path

import pandas as pd
import pytest

from ebshrink.errors import InputError
from ebshrink.io import delimited

EXPORTS = Path(__file__).parents[1] / "cases" / "exports"
CLEAN = "player,hits,at_bats\na,12,40\nb,7,35\nc,9,38\n"
HITS = [12, 7, 9]


def codes(found):
    return [note.code for note in found.notes]


def note(found, code):
    return found.notes[codes(found).index(code)].values


def export(text_file, name):
    return text_file((EXPORTS / name).read_bytes())


@pytest.mark.parametrize(
    "notes",
    [
        "Source: the league\n",
        "Source: the league,,\nand its clubs,,\n",
        "Source: Smith, Jones, 2024\n",
        "Data as of March 3, 2024\n",
        "* fewer than 40 at-bats,,\n",
        ",,\nProvisional,,\n,,\n",
        "(3 rows)\n",
        "Hits, walks, and errors were counted by the home team.\n",
        "Counted by the home team, which, as ever, may be biased, so take care\n",
        '\n"Notes:"\n"1. Two\nlines."\n',
        "\nDay,Users\n1,20\n2,30\n",
    ],
)
@pytest.mark.parametrize("encoding", ["utf-8", "utf-16"])
def test_notes_under_the_table_are_passed_over(read, text_file, notes, encoding):
    found = read(text_file((CLEAN + notes).encode(encoding)))
    assert (found.labels["player"].tolist(), found.groups.count.tolist()) == (["a", "b", "c"], HITS)
    assert note(found, "footnotes_passed_over")["place"] == f"line {5 + notes.startswith((',', chr(10)))}"


@pytest.mark.parametrize(
    "last", ["d,,", "St Mary's General Hospital,,", "d,NA,NA", "*d,1,5", "Source: ads,1,5", "\nd,1,5"]
)
def test_a_last_row_of_data_is_no_note(read, text_file, last):
    found = read(text_file(f"{CLEAN}{last}\n"))
    assert len(found.labels) == 4
    assert "footnotes_passed_over" not in codes(found)


@pytest.mark.parametrize("lines", ["d,1", "Source: the league\nd,1,5\n", "d,1\nSource: the league\n", "d,north"])
def test_a_short_line_of_the_table_is_an_error(read, text_file, lines):
    with pytest.raises(InputError, match=r"line 5: [12] cells?, but the header has 3"):
        read(text_file(CLEAN + lines))


def test_spaces_after_every_comma_do_not_make_a_row_prose(read, text_file):
    assert read(text_file((CLEAN + "Printed ads,1,5\n").replace(",", ", "))).groups.count.tolist() == [*HITS, 1]


def test_outcomes_in_words_are_data(read, text_file):
    found = read(text_file("ward,died,remark\na,yes,\n\nb,,\n*c,no,\n*c,yes,\n"), group="ward", value="died")
    assert found.groups.size.tolist() == [2, 1, 0]


@pytest.mark.parametrize("pack", [bytes, gzip.compress])
@pytest.mark.parametrize("notes", ["Source: tills,\n", "---\nExported 2024\n"])
def test_notes_under_a_long_table(read, stream_text, tmp_path, notes, pack):
    (path := tmp_path / "long.csv").write_bytes(pack(("store,sales\n" + '"a\nb",1\nc,3\n' * 20_000 + notes).encode()))
    found = read(path)
    assert (found.groups.size.tolist(), found.groups.mean.tolist()) == ([20_000, 20_000], [1, 3])
    assert note(found, "footnotes_passed_over")["place"] == "line 60002"


def test_a_government_table_with_a_total_and_notes(read, text_file):
    found = read(export(text_file, "trailing_notes.txt"))
    assert found.labels["County"].tolist() == ["Aa", "Bb", "Cc", "Dd", "Ee"]
    assert note(found, "footnotes_passed_over") == {"place": "line 8", "text": "'---'"}


def test_r_leaves_out_the_first_name(read, text_file):
    found = read(export(text_file, "r_write_table.tsv"), value="log2FoldChange", se="lfcSE")
    assert found.labels.iloc[:, 0].tolist() == ["gA", "gB", "gC", "gD", "gE", "gF"]
    assert (found.groups.mean[0], found.groups.unit_se[0]) == (-1.21, 0.3)
    assert "header_one_cell_short" in codes(found)


@pytest.mark.parametrize(
    "content",
    [
        '"hits" "at_bats"\n"a a" 12 40\n"b" 7 35\n"c" 9 38\n',
        '"hits","at_bats"\n"a",12,40\n"b",7,35\n"c",9,38\n',
        '"player" "hits" "at_bats"\n"1" "a" 12 40\n"2" "b" 7 35\n"3" "c" 9 38\n',
        "hits\tat_bats\na\t12\t40\nb\t7\t35\nc\t9\t38\nSource: the league\n",
        pd.DataFrame({"hits": HITS, "at_bats": [40, 35, 38]}, index=list("abc")).to_string(),
    ],
)
def test_row_names_in_any_dialect(read, text_file, content):
    found = read(text_file(content))
    assert (found.groups.count.tolist(), found.groups.size.tolist()) == (HITS, [40, 35, 38])


@pytest.mark.parametrize("rows", ["a,1,5\nb,2,25\nc,3,5\n", "a,$1,200.50\nb,$2,250.00\n", "a,x,1\na,y,2\n"])
def test_an_extra_cell_that_may_be_something_else_is_an_error(read, text_file, rows):
    with pytest.raises(InputError, match="line 2: 3 cells, but the header has 2"):
        read(text_file("store,sales\n" + rows))


def test_columns_aligned_with_spaces(read, text_file):
    found = read(export(text_file, "aligned_spaces.txt"))
    assert found.labels["SNP"].tolist() == ["rs1", "rs22", "rs333", "rs4", "rs55"]
    assert found.groups.mean.tolist() == [0.048, -0.003, 0.012, 0.071, -0.02]


@pytest.mark.parametrize(
    ("content", "first"),
    [
        ("  player hits at_bats \r\n       a   12      40 \r\n       b    7   1,035 \r\n", "a"),
        ("Batting, 1970\n\nplayer hits at_bats\na 12 40\nb 7 1035\n", "a"),
        ("player     hits  at_bats\nAl Oak       12       40\nBo Elm        7    1,035\n", "Al Oak"),
        ("player       hits  at_bats\nAl van Oak     12       40\nBo              7     1035\n", "Al van Oak"),
    ],
)
def test_other_ways_to_align(read, text_file, content, first):
    found = read(text_file(content))
    assert (found.labels["player"][0], found.groups.size.tolist()) == (first, [40, 1035])


def test_spaces_inside_labels_split_nothing(read, text_file):
    found = read(text_file("store,sales\nStore 1,5\nStore 1,7\nStore 2,3\n"))
    assert found.labels["store"].tolist() == ["Store 1", "Store 2"]


def test_the_header_row_is_a_line_of_the_file(read, text_file):
    path = text_file('"A stray quote; and | marks\n\n' + "player,hits,at_bats\nz,1,2\n" * 150 + CLEAN)
    assert read(path, header_row=303).groups.count.tolist() == HITS
    for line, problem in ((2, "is blank"), (400, "is past the end")):
        with pytest.raises(InputError, match=f"line {line} {problem}"):
            read(path, header_row=line)
    with pytest.raises(InputError, match=r"line 4.*'oops'"):
        read(text_file("Title\nstore,sales\na,1\na,oops\nb,2\n"), header_row=2)


@pytest.mark.parametrize("line", [0, -1, 1.5, "2"])
def test_a_header_row_that_is_no_line_number(read, line):
    with pytest.raises(InputError, match="--header-row"):
        read("-", header_row=line)


def test_a_web_page_is_called_one(read):
    with pytest.raises(InputError, match="web page"):
        read(EXPORTS / "html_named_xls.xls")


@pytest.mark.parametrize("sample", [1 << 16, delimited._ENCODING_SAMPLE])
def test_utf8_whose_first_accent_lies_across_a_block(read, text_file, monkeypatch, sample):
    monkeypatch.setattr(delimited, "_ENCODING_SAMPLE", sample)
    start = "store,sales\n" + "a,1\n" * 16_380
    found = read(text_file(start + "K" * ((1 << 16) - 1 - len(start)) + "öln,2\n"))
    assert found.labels["store"][0] == "KKKöln"


@pytest.mark.parametrize("rows", ["", CLEAN])
def test_endless_blank_lines_are_refused_early(read, text_file, monkeypatch, rows):
    monkeypatch.setattr(delimited, "_MOST_BLANK_LINES", 1000)
    with pytest.raises(InputError, match="nearly all blank lines"):
        read(text_file(gzip.compress(rows.encode() + b"\n" * 2000 + b'"never reached')))


def test_a_path_may_start_at_home(read, text_file, tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    text_file(CLEAN)
    assert read("~/data.csv").groups.count.tolist() == read(Path("~/data.csv")).groups.count.tolist() == HITS
