"""Files as people really save them."""

import gzip
import io
import sys
from pathlib import Path

import pandas as pd
import pytest
from numpy import inf, nan
from numpy.testing import assert_array_equal

from ebshrink.errors import InputError
from tests.engines import group_notes

pytestmark = pytest.mark.slow

CASES = Path(__file__).parents[1] / "cases"
CLEAN = "player,hits,at_bats\nZoë,1200,4017\nb,7,35\nc,9,38\nd,20,61\ne,5,33\n"
SAVED = {
    "semicolons": CLEAN.replace(",", ";"),
    "tabs": CLEAN.replace(",", "\t"),
    "pipes": CLEAN.replace(",", "|"),
    "Windows line ends": CLEAN.replace("\n", "\r\n"),
    "old Mac line ends": CLEAN.replace("\n", "\r"),
    "mixed line ends": CLEAN.replace("\n", "\r\n", 3),
    "no last line end": CLEAN.strip(),
    "byte-order mark": CLEAN.encode("utf-8-sig"),
    "UTF-16": CLEAN.replace(",", "\t").encode("utf-16"),
    "UTF-16 with no mark": CLEAN.encode("utf-16-le"),
    "cp1252": CLEAN.encode("cp1252"),
    "gzip": gzip.compress(CLEAN.encode()),
    "separate accents": CLEAN.replace("ë", "e\u0308"),
    "title": "Batting, 1970\n\n" + CLEAN,
    "export details": "Exported,2024-05-01\nRows,5\n,,\n" + CLEAN,
    "separator line": "sep=;\n" + CLEAN.replace(",", ";"),
    "names above the header": "Who,What,How often\n" + CLEAN,
    "blank rows": "\n" + CLEAN.replace("\nd,", "\n,,\n   \n\nd,") + ",,\n,,\n",
    "empty columns": "".join(f",{line},\n" for line in CLEAN.splitlines()),
    "rows end in a delimiter": CLEAN.replace("\n", ",\n").replace(",\n", "\n", 1),
    "spaces after delimiters": CLEAN.replace(",", ", "),
    "spaces before quotes": "".join('"' + line.replace(",", '", "') + '"\n' for line in CLEAN.splitlines()),
    "header in words": CLEAN.replace("hits,at_bats", " HITS ,At Bats"),
    "thousands commas": CLEAN.replace("1200,4017", '"1,200","4,017"'),
    "thousands points": CLEAN.replace(",", ";").replace("1200;4017", "1.200;4.017"),
    "thousands spaces": CLEAN.replace("1200,4017", "1 200,4\u00a0017"),
    "whole numbers with a point": CLEAN.replace(",7,35", ",7.0,35.00"),
}


@pytest.mark.parametrize("way", SAVED)
def test_the_same_result_as_from_a_clean_file(read, text_file, way):
    found = read(text_file(SAVED[way]))
    assert found.labels.to_dict("list") == {"player": ["Zoë", "b", "c", "d", "e"]}
    assert_array_equal([found.groups.count, found.groups.size], [[1200, 7, 9, 20, 5], [4017, 35, 38, 61, 33]])


@pytest.mark.parametrize(
    ("cells", "numbers"),
    [
        ([".312", "1.", "+2", "−3", "1e-3", "1,23,456.5"], [0.312, 1, 2, -3, 0.001, 123456.5]),
        (["$1,234.50", "-$2", "$-3", "($4.25)", "£ 5", "1'000.5"], [1234.5, -2, -3, -4.25, 5, 1000.5]),
        (["1.234,5 €", "0,5", "1.017", "2,5E-1", "1\u202f000", "-7"], [1234.5, 0.5, 1017, 0.25, 1000, -7]),
        (["12.5%", "34.6 %", "0", "-1%", "100%", "(2%)"], [0.125, 0.346, 0, -0.01, 1, -0.02]),
        (["1.5", "", "NA", " n/a ", "#DIV/0!", "NaN"], [1.5, nan, nan, nan, nan, nan]),
    ],
)
def test_numbers_as_people_write_them(read, source, cells, numbers):
    found = read(source({"id": list("abcdef"), "x": cells}), value="x", sigma=1)
    assert_array_equal(found.groups.mean, numbers)
    assert ("%" in cells[0]) == any(note.code == "percent_signs" for note in found.notes)


def test_an_ambiguous_mark_is_settled_by_the_option_or_by_another_column(read, text_file):
    ambiguous = "id;estimate;se\na;1.017;2\nb;2.250;2\nc;3;2\nd;4;2\n"
    assert read(text_file(ambiguous), decimal=",").groups.mean[0] == 1017
    assert read(text_file(ambiguous), decimal=".").groups.mean[0] == 1.017
    assert read(text_file(ambiguous.replace(";2\n", ";0,5\n"))).groups.mean[0] == 1017
    assert read(text_file(ambiguous.replace(";2\n", ";0.5\n"))).groups.mean[0] == 1.017
    assert read(text_file(ambiguous.replace(";", ","))).groups.mean[0] == 1.017


def test_the_first_accent_may_come_late(read, text_file):
    found = read(text_file(("store,sales\n" + "a,1.5\n" * 50_000 + "Köln,2\n").encode("cp1252")))
    assert found.labels["store"].tolist() == ["Köln", "a"]
    assert found.notes[0].values == {"encoding": "cp1252"}


def test_an_escape_code_does_not_make_a_file_binary(read, text_file):
    assert read(text_file("id,estimate,se\n\x1b[31ma\x1b[0m,1,2\n")).labels["id"][0] == "\x1b[31ma\x1b[0m"


@pytest.mark.parametrize("save", ["to_csv", "to_parquet"])
def test_a_very_broad_file(read, tmp_path, save):
    getattr(pd.DataFrame([range(1200), range(2, 1202)]).add_prefix("g"), save)(tmp_path / "data")
    found = read(tmp_path / "data", wide=True)
    assert_array_equal(found.groups.mean, found.labels["group"].str[1:].astype(int) + 1)


def test_options_for_other_encodings_and_delimiters(read, text_file):
    path = text_file("id:estimate:se\nМосква:1:2\nb:2:2\nc:3:2\nd:4:2\n".encode("cp1251"))
    assert read(path, encoding="cp1251", delimiter=":").labels["id"][0] == "Москва"
    with pytest.raises(InputError, match="--encoding"):
        read(path, encoding="utf-8")


def test_labels_that_look_the_same_are_one_group(read, text_file):
    found = read(text_file("store,sales\nSão Paulo,1\n Sa\u0303o\u00a0Paulo ,3\n'=1+1,5\n=1+1,7\n'a,2\n"))
    assert found.labels["store"].tolist() == ["'a", "=1+1", "São Paulo"]
    assert_array_equal([found.groups.mean, found.groups.squares], [[2, 6, 2], [0, 2, 2]])


@pytest.mark.parametrize("header", ["store,sales", "store,sales,till"])
@pytest.mark.parametrize(
    "above", ["Sales\n", "Report,weekly\nMade by,tills\n\n", "Year,2024\n\n", "Year,2024\nWeek,7\n\n"]
)
def test_a_header_of_unknown_names_is_found_below_other_lines(read, text_file, above, header):
    ending = ",x\n" if "till" in header else "\n"
    found = read(text_file(f"{above}{header}\n" + ending.join(["a,1", "a,3", "b,4", "b,8", ""])))
    assert_array_equal(found.groups.mean, [2, 6])


def test_a_bad_first_row_is_never_taken_for_the_header(read, text_file):
    with pytest.raises(InputError, match=r"line 2.*'oops'"):
        read(text_file("store,sales\na,oops\na,3\nb,4\nb,8\nb,9\n"))


@pytest.mark.parametrize("name", ["data[1].csv", "da*.csv", "hits=9/data.csv", "it's.csv", "data.csv.gz"])
def test_a_path_means_just_that_file(read, text_file, name):
    text_file(CLEAN.replace("1200", "1"), "data1.csv")
    assert read(text_file(CLEAN, name)).groups.count.tolist() == [1200, 7, 9, 20, 5]


def test_a_parquet_path_means_just_that_file(read, tmp_path):
    (folder := tmp_path / "hits=9").mkdir()
    for name, hits in (("a[1].parquet", 1), ("a1.parquet", 2)):
        with (folder / name).open("wb") as stream:
            pd.DataFrame({"hits": [hits], "at_bats": [10]}).to_parquet(stream)
    assert read(folder / "a[1].parquet").groups.count.tolist() == [1]


def test_an_interrupted_query_is_a_keyboard_interrupt(read, stream_text, monkeypatch):
    def interrupted(*_, **__):
        raise RuntimeError("Query interrupted")

    monkeypatch.setattr("duckdb.DuckDBPyRelation.df", interrupted)
    with pytest.raises(KeyboardInterrupt):
        read(CASES / "base.csv")


def test_standard_input(read, monkeypatch):
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(SAVED["gzip"])))
    assert read("-").groups.count.tolist() == [1200, 7, 9, 20, 5]


@pytest.mark.parametrize(
    ("name", "labels", "means", "errors"),
    [
        ("base.csv", list("abcde"), [2, 4, 6, 8, 10], [2] * 5),
        ("excel_unicode.txt", list("abcde"), [2, 4, 6, 8, 10], [2] * 5),
        ("text_labels.csv", ["007", "7", "NA", "null", "1e3"], [2, 4, 6, 8, 10], [2] * 5),
        (
            "hostile_labels.csv",
            ["=1+1", "<script>alert(1)</script>", "$\\frac{a$", 'O\'Neil, "Jr"', "[red]Zoë 東京[/x]"],
            [2, 4, 6, 8, 10],
            [2] * 5,
        ),
        ("german_excel.csv", ["Köln", "München", "Gießen", "Zürich", "Lübeck"], [2.5, 4.5, 6.5, 8.5, 10.5], [2] * 5),
        ("infinite_se.csv", list("abcdef"), [2, 4, 6, 8, 10, 99], [2] * 5 + [inf]),
        ("missing_value.csv", list("abxcde"), [2, 4, nan, 6, 8, 10], [2, 2, inf, 2, 2, 2]),
        ("zero_se.csv", list("abcdef"), [2, 4, 6, 8, 10, 7], [2] * 5 + [0]),
    ],
)
def test_hard_cases_of_estimates(read, text_file, name, labels, means, errors):
    found = read(text_file((CASES / name).read_bytes()), exact_zero_se=True)
    assert found.labels.iloc[:, 0].tolist() == labels
    assert_array_equal([found.groups.mean, found.groups.unit_se], [means, errors])
    assert (group_notes(found) != "").tolist() == [error != 2 for error in errors]


def test_hard_cases_of_counts(read, text_file):
    total = read(text_file((CASES / "total_row.csv").read_bytes()))
    assert (total.labels["player"].tolist(), total.groups.count.tolist()) == (list("abcde"), [12, 7, 9, 20, 5])
    assert total.notes[0].code == "totals_left_out"
    assert group_notes(read(text_file((CASES / "zero_trials.csv").read_bytes())))[1] == "no usable data"


@pytest.mark.parametrize(
    ("name", "complaint"),
    [
        ("zero_se.csv", "group 'f'.*artefact"),
        ("impossible_count.csv", "line 3.*'hits' is '45'.*'at_bats' is '40'"),
        ("repeated_estimate.csv", "group 'c'"),
        ("stray_comma.csv", "line 3"),
    ],
)
def test_hard_cases_that_are_errors(read, text_file, name, complaint):
    with pytest.raises(InputError, match=complaint):
        read(text_file((CASES / name).read_bytes()))
