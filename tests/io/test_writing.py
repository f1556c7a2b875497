import csv
import zipfile
from datetime import date
from decimal import Decimal

import numpy as np
import pandas as pd
import pytest
from python_calamine import CalamineWorkbook

from ebshrink import InputError
from ebshrink.io import writing
from ebshrink.io.workbooks import MAX_ROWS
from ebshrink.io.writing import write_table

LABELS = [
    "=1+1",
    "'=1",
    "-5",
    "007",
    "NA",
    'O\'Neil, "Jr"',
    "a\rb",
    "Zoë 東京",
    "<r><t>x</t></r>",
    "{=A1}",
    "_x0041_",
]
HEADER = '=a"; DROP TABLE frame; --'
TABLE = pd.DataFrame({HEADER: LABELS, "estimate": np.random.default_rng(0).normal(size=11) * np.logspace(-99, 99, 11)})


@pytest.fixture(params=["few rows", "many rows"])
def either_writer(request, monkeypatch):
    if request.param == "many rows":
        monkeypatch.setattr(writing, "_FEW_ROWS", 0)


def csv_rows(path):
    with path.open(newline="", encoding="utf-8") as file:
        return list(csv.reader(file))


def sheet_rows(path):
    return CalamineWorkbook.from_path(path).get_sheet_by_index(0, load_merged_cells=False).to_python()


@pytest.mark.usefixtures("either_writer")
def test_csv_guards_formulas_and_says_so(tmp_path):
    (note,) = write_table(TABLE, tmp_path / "t.csv")
    assert [row[0] for row in csv_rows(tmp_path / "t.csv")] == [f"'{HEADER}", "'=1+1", "''=1", *LABELS[2:]]
    assert note.values == {"cells": 3}


@pytest.mark.parametrize("name", ["t.csv", "T.CSV", "t.tsv", "t.csv.gz", "t.tsv.gz", "a=b/[1]*'s.csv"])
@pytest.mark.usefixtures("either_writer")
def test_verbatim_text_files_are_exact(tmp_path, name):
    path = tmp_path / name
    path.parent.mkdir(exist_ok=True)
    assert write_table(TABLE, path, verbatim_labels=True) == []
    read = pd.read_csv(path, sep="\t" if "tsv" in name else ",", keep_default_na=False, converters={"estimate": float})
    pd.testing.assert_frame_equal(read, TABLE, check_exact=True)


def test_parquet_is_exact(tmp_path):
    table = TABLE.assign(rank=range(11))
    assert write_table(table, tmp_path / "t.parquet") == []
    pd.testing.assert_frame_equal(pd.read_parquet(tmp_path / "t.parquet"), table, check_exact=True)


def test_a_workbook_holds_text_and_no_formula(tmp_path):
    write_table(TABLE, tmp_path / "t.xlsx")
    labels, estimates = zip(*sheet_rows(tmp_path / "t.xlsx"), strict=True)
    assert list(labels) == [HEADER, *LABELS]
    np.testing.assert_allclose(estimates[1:], TABLE["estimate"], rtol=1e-15)
    with zipfile.ZipFile(tmp_path / "t.xlsx") as workbook:
        assert b"<f" not in workbook.read("xl/worksheets/sheet1.xml")
    assert [path.name for path in tmp_path.iterdir()] == ["t.xlsx"]


@pytest.mark.usefixtures("either_writer")
def test_gaps_infinities_and_label_types(tmp_path):
    table = pd.DataFrame(
        {
            "Rank": pd.Categorical(["=a", None]),
            "rank": pd.array([2**60, None], dtype="Int64"),
            "day": [date(2020, 2, 29), None],
            "sd": [np.inf, np.nan],
            "note": ["", "x"],
        }
    )
    write_table(table, tmp_path / "t.csv")
    write_table(table, tmp_path / "t.xlsx")
    assert (tmp_path / "t.csv").read_text() == f"Rank,rank,day,sd,note\n'=a,{2**60},2020-02-29,inf,\n,,,,x\n"
    assert sheet_rows(tmp_path / "t.xlsx")[1:] == [["=a", str(2**60), date(2020, 2, 29), "inf", ""], [""] * 4 + ["x"]]


def test_a_workbook_holds_a_long_decimal_as_text(tmp_path):
    write_table(pd.DataFrame({"sum": [Decimal("1.500"), Decimal("12345678901234.5678")]}), tmp_path / "t.xlsx")
    assert sheet_rows(tmp_path / "t.xlsx")[1:] == [[1.5], ["12345678901234.5678"]]


def test_an_empty_table_keeps_its_header(tmp_path):
    write_table(pd.DataFrame({"a": [], "b": []}), tmp_path / "t.csv")
    assert (tmp_path / "t.csv").read_text() == "a,b\n"


def test_a_long_table_keeps_its_order(tmp_path):
    table = pd.DataFrame({"row": np.arange(300_000), "note": [*[np.nan] * 299_999, "rare"]})
    write_table(table, tmp_path / "t.csv")
    pd.testing.assert_frame_equal(pd.read_csv(tmp_path / "t.csv", low_memory=False), table)


@pytest.mark.parametrize(
    ("columns", "name", "cause"),
    [
        ({"a": [1]}, "t.xls", "must end in"),
        ({"a": np.zeros(MAX_ROWS + 1)}, "t.xlsx", "1,048,575 rows"),
        ({"a": ["x" * 40_000]}, "t.xlsx", "row 2, column 1"),
        ({"Rank": [1], "rank": [1]}, "t.parquet", "letter case"),
    ],
)
def test_what_a_format_cannot_hold_is_refused(tmp_path, columns, name, cause):
    with pytest.raises(InputError, match=cause):
        write_table(pd.DataFrame(columns), tmp_path / name)
    assert not list(tmp_path.iterdir())
