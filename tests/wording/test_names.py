import pytest
from rich.cells import cell_len

from ebshrink.wording.names import distinct, noun, shortened


def test_shortening_keeps_both_ends_and_spells_out_controls():
    assert shortened("Northern General Hospital, ward 17", 22) == "Northern Gener…ward 17"
    assert shortened("a\x1b\nb", 20) == r"a\x1b\nb"


@pytest.mark.parametrize(
    "names",
    [
        [f"University Hospitals of {town} NHS Foundation Trust" for town in ("Leicester", "Leeds", "Derby", "Dorset")],
        [f"https://shop.example/catalogue/{number}/reviews/most-recent" for number in range(200)],
        ["x" * 40 + f"{a}" + "y" * 40 + f"{b}" + "z" * 40 for a in range(3) for b in range(3)],
        ["a" * length for length in range(30, 40)],
        ["東京" * 20 + letter + "東京" * 20 for letter in "甲乙丙"],
    ],
)
def test_long_names_stay_distinct(names):
    short = distinct([*names, names[0]], 22)
    assert len(set(short)) == len(names)
    assert short[0] == short[-1]
    assert max(map(cell_len, short)) <= 23


def test_names_that_clash_show_where_they_differ():
    names = [f"University Hospitals of {town} NHS Foundation Trust" for town in ("Leicester", "Leeds")]
    assert distinct(names, 26) == ["Unive…Leicester…", "Unive…Leeds…"]


@pytest.mark.parametrize(
    ("column", "one", "many"),
    [
        ("player", "player", "players"),
        ("Hospital Name", "hospital", "hospitals"),
        ("SmallAreaID", "small area", "small areas"),
        ("county_code", "county", "counties"),
        ("class", "class", "classes"),
        ("branches", "branch", "branches"),
        ("SKU", "SKU", "SKUs"),
        ("species", "species", "species"),
        *[(column, "group", "groups") for column in ("id", "g", "x1", 7, "Unnamed: 0", "店舗", "row")],
    ],
)
def test_a_column_gives_its_noun(column, one, many):
    assert noun(column) == (one, many)
