import datetime
import zipfile
from pathlib import Path

import pytest
import xlsxwriter

from ebshrink.errors import InputError
from ebshrink.notes import Note
from ebshrink.tables import limits

TABLE = [["player", "hits", "at_bats"], ["a", 1, 10], [7, 2, 20], [datetime.date(2024, 5, 1), "3", "1,030"]]
NOTES = [["About this file"], ["Season", 1970]]


@pytest.fixture
def workbook(tmp_path):
    def save(sheets, finish=lambda sheet, book: None):
        with xlsxwriter.Workbook(tmp_path / "book.xlsx", {"default_date_format": "yyyy-mm-dd"}) as book:
            for name, rows in sheets.items():
                sheet = book.add_worksheet(name)
                for number, row in enumerate(rows):
                    sheet.write_row(number, 0, row)
            finish(sheet, book)
        return tmp_path / "book.xlsx"

    return save


def test_the_sheet_that_holds_the_table_is_read_wherever_the_table_sits(read, workbook):
    found = read(workbook({"Notes": NOTES, "Data": [[], [None, "Batting"], [], *([None, *row] for row in TABLE)]}))
    assert found.labels["player"].tolist() == ["a", "7", "2024-05-01"]
    assert found.groups.size.tolist() == [10, 20, 1030]
    assert found.notes[0] == Note("sheet_read", sheet="Data")


def test_two_tables_need_the_option(read, workbook):
    path = workbook({"Spring": TABLE, "Autumn": TABLE[:3]})
    assert read(path, sheet="autumn").rows == 2
    with pytest.raises(InputError, match="'Spring', 'Autumn'; give --sheet"):
        read(path)
    with pytest.raises(InputError, match="Did you mean 'Spring'"):
        read(path, sheet="Sprung")


def test_a_merged_label_covers_its_rows(read, workbook):
    rows = [["store", "sales"], [None, 1], [None, 3], ["b", 5], ["b", 7]]
    assert read(workbook({"Data": rows}, lambda sheet, book: sheet.merge_range("A2:A3", "a"))).groups.mean.tolist() == [
        2,
        6,
    ]


def merge(*ranges):
    def finish(sheet, book):
        for cells, value in ranges:
            sheet.merge_range(cells, "")
            sheet.write(cells.partition(":")[0], value)

    return finish


def test_a_merged_number_covers_its_rows(read, workbook):
    rows = [["year", "sales"], [None, 1], [None, 3], [2024, 5], [2024, 7]]
    found = read(workbook({"Data": rows}, merge(("A2:A3", 2023))), group="year", value="sales")
    assert (found.labels["year"].tolist(), found.groups.mean.tolist()) == (["2023", "2024"], [2, 6])


def test_a_row_that_is_merely_tall_counts_once(read, workbook):
    rows = [["player", "hits", "at_bats", "note"], [None, None, None, "one"], [None, None, None, "two"], ["b", 2, 20]]
    found = read(workbook({"Data": rows}, merge(("A2:A3", "a"), ("B2:B3", 1), ("C2:C3", 10))))
    assert found.groups.size.tolist() == [10, 20]


@pytest.mark.parametrize(
    ("shown", "labels"),
    [("00000", ["02139", "123456"]), ("000\\-00", ["021-39", "1234-56"]), ("0.00", ["2139", "123456"])],
)
def test_a_code_keeps_the_zeros_that_it_is_shown_with(read, workbook, shown, labels):
    def finish(sheet, book):
        sheet.write_column("A2", [2139, 123456], book.add_format({"num_format": shown}))

    path = workbook({"Notes": NOTES, "Q&A": [["id", "hits", "at_bats"], [None, 1, 10], [None, 2, 20]]}, finish)
    assert read(path).labels["id"].tolist() == labels


def test_hidden_rows_are_read_with_a_note(read, workbook):
    def finish(sheet, book):
        for row in (2, 3, 9):
            sheet.set_row(row, options={"hidden": True})

    found = read(workbook({"Notes": NOTES, "Data": TABLE}, finish))
    assert found.rows == 3
    assert Note("hidden_rows_read", rows=2) in found.notes


@pytest.mark.parametrize("notes", [[["Source: the league"]], [[], ["Provisional"], ["*", "too few"]]])
def test_notes_under_the_table(read, workbook, notes):
    found = read(workbook({"Data": TABLE + notes}))
    assert (len(found.labels), found.notes[0].code) == (3, "footnotes_passed_over")


def test_the_header_row_is_the_sheets_own_number(read, workbook):
    path = workbook({"Data": [[], *TABLE, *TABLE[:2]]})
    assert read(path, header_row=6).rows == 1
    with pytest.raises(InputError, match="line 9 is past the end"):
        read(path, header_row=9)


def test_a_date_is_not_a_number(read, workbook):
    with pytest.raises(InputError, match=r"line 3 of sheet 'Data'.*'hits' is 2024-01-02, which is not a number"):
        read(workbook({"Data": [*TABLE[:2], ["b", datetime.date(2024, 1, 2), 9]]}))


def test_limits(read, workbook, monkeypatch):
    with pytest.raises(InputError, match="1,048,576 rows and 16,384 columns"):
        read(workbook({"Data": TABLE}, lambda sheet, book: sheet.write("XFD1048576", 1)))
    monkeypatch.setattr(limits, "WORKBOOK_BYTES", 1000)
    with pytest.raises(InputError, match="unpacks to"):
        read(workbook({"Data": TABLE}))


def save_ods(path, rows):
    spaces = " ".join(
        f'xmlns:{name}="urn:oasis:names:tc:opendocument:xmlns:{name}:1.0"' for name in ("office", "table", "text")
    )
    table = f'<table:table table:name="Data">{rows}</table:table>'
    body = f"<office:body><office:spreadsheet>{table}</office:spreadsheet></office:body>"
    with zipfile.ZipFile(path, "w") as archive:
        archive.writestr("mimetype", "application/vnd.oasis.opendocument.spreadsheet")
        archive.writestr("META-INF/manifest.xml", "<manifest/>")
        archive.writestr("content.xml", f"<office:document-content {spaces}>{body}</office:document-content>")
    return path


def ods_row(*cells, repeated=1):
    text = '<table:table-cell office:value-type="string"><text:p>{}</text:p></table:table-cell>'
    number = '<table:table-cell office:value-type="float" office:value="{}"/>'
    written = "".join((text if isinstance(cell, str) else number).format(cell) for cell in cells)
    return f'<table:table-row table:number-rows-repeated="{repeated}">{written}</table:table-row>'


def test_ods(read, tmp_path):
    rows = ods_row("store", "sales") + ods_row("a", 1.5, repeated=2) + ods_row("b", 4) + ods_row(repeated=1_000_000)
    found = read(save_ods(tmp_path / "book.ods", rows))
    assert (found.groups.mean.tolist(), found.groups.size.tolist()) == ([1.5, 4], [2, 1])


def test_an_ods_with_a_merged_code_and_a_filtered_row(read, tmp_path):
    sales = '<table:table-cell office:value-type="float" office:value="{}"/>'
    code = 'table:number-rows-spanned="2" office:value-type="float" office:value="2139"><text:p>02139</text:p>'
    rows = (
        f"{ods_row('zip', 'sales')}<table:table-row><table:table-cell {code}</table:table-cell>{sales.format(1)}"
        f'</table:table-row><table:table-row table:visibility="filter"><table:covered-table-cell/>{sales.format(3)}'
        "</table:table-row>"
    )
    found = read(save_ods(tmp_path / "book.ods", rows), group="zip", value="sales")
    assert (found.labels["zip"].tolist(), found.groups.mean.tolist()) == (["02139"], [2])
    assert Note("hidden_rows_read", rows=1) in found.notes


def test_an_ods_that_repeats_a_row_endlessly(read, tmp_path):
    with pytest.raises(InputError, match="90,000,001 rows"):
        read(save_ods(tmp_path / "book.ods", ods_row("store", "sales") + ods_row("a", 1, repeated=90_000_000)))


def test_xls(read, assert_same):
    cases = Path(__file__).parents[1] / "cases"
    assert_same(read(cases / "base.xls"), read(cases / "base.csv"))
