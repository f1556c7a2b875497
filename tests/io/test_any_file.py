"""Seeded properties of the reader."""

import csv
import gzip
import io
import re
from pathlib import Path

import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from ebshrink.errors import InputError
from ebshrink.io import sources
from ebshrink.reduce.reduced import Reduced
from ebshrink.tables.formulas import NEEDS_GUARD

pytestmark = pytest.mark.slow

SEEDED = settings(derandomize=True, database=None, deadline=None)
CASES = sorted(path.read_bytes() for path in (Path(__file__).parents[1] / "cases").glob("*.csv"))

labels = st.text("abN07 ,;\t|\"'\\\n=-.%éß€", min_size=1, max_size=6).filter(lambda label: label == label.strip())
amounts = st.decimals(-99_999, 99_999, places=2)
tables = st.lists(
    st.tuples(labels, amounts, st.decimals("0.1", 9, places=1)), min_size=1, max_size=8, unique_by=lambda row: row[0]
)
dialects = st.fixed_dictionaries(
    {
        "delimiter": st.sampled_from(",;\t|"),
        "lineterminator": st.sampled_from(["\n", "\r\n"]),
        "quoting": st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]),
    }
)
marks = st.sampled_from([(".", ""), (".", ","), (",", ""), (",", "."), (",", "\u00a0")])


def read_as(read, path, streamed):
    with pytest.MonkeyPatch.context() as patch:
        if streamed:
            patch.setattr(sources, "SMALL_FILE", 0)
        return read(path)


@settings(SEEDED, max_examples=80)
@given(
    tables,
    dialects,
    marks,
    st.sampled_from(["utf-8", "utf-8-sig", "utf-16", "cp1252"]),
    st.tuples(*[st.booleans()] * 3),
)
def test_any_table_in_any_dialect_reads_back(read, assert_same, tmp_path_factory, rows, dialect, marks, encoding, ways):
    titled, zipped, streamed = ways

    def written(number):
        return f"{number:,}".translate({ord("."): marks[0], ord(","): marks[1]})

    text = io.StringIO()
    writer = csv.writer(text, **dialect)
    writer.writerows([["Results"], []] if titled else [])
    writer.writerow(["id", "estimate", "se"])
    writer.writerows(
        ["'" * bool(re.fullmatch(NEEDS_GUARD, label)) + label, written(x), written(se)] for label, x, se in rows
    )
    content = text.getvalue().encode(encoding)
    (path := tmp_path_factory.getbasetemp() / "dialect.csv").write_bytes(gzip.compress(content) if zipped else content)
    frame = pd.DataFrame(rows, columns=["id", "estimate", "se"]).astype({"estimate": float, "se": float})
    assert_same(read_as(read, path, streamed), read(frame), rtol=0)


@st.composite
def damaged_files(draw):
    content = bytearray(draw(st.sampled_from(CASES)))
    for _ in range(draw(st.integers(1, 4))):
        at = draw(st.integers(0, len(content)))
        content[at : at + draw(st.integers(0, 3))] = draw(
            st.binary(max_size=2) | st.text(',;"\r\n .-e%0', max_size=3).map(str.encode)
        )
    return bytes(content)


signed = st.builds(
    bytes.__add__, st.sampled_from([b"", b"PK\x03\x04", b"\x1f\x8b", b"\xff\xfe", b"\xd0\xcf\x11\xe0"]), st.binary()
)


@settings(SEEDED, max_examples=300)
@given(signed | damaged_files(), st.sampled_from([False] * 4 + [True]))
def test_any_bytes_give_a_result_or_one_line(read, tmp_path_factory, content, streamed):
    (path := tmp_path_factory.getbasetemp() / "bytes.csv").write_bytes(content)
    try:
        assert isinstance(read_as(read, path, streamed), Reduced)
    except InputError as error:
        assert str(error).isprintable()
