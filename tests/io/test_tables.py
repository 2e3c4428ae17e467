import csv
import io

import numpy as np
import openpyxl
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from mienwave.errors import InputError
from mienwave.io.files import write_csv
from mienwave.io.tables.reader import parse_column, read_table

CLEAN = "subject,name,score\n01,José,1.5\n02,Zoë,-0.25\n"
VARIANTS = {
    "semicolons": CLEAN.replace(",", ";").replace(".", ",").encode(),
    "tabs in UTF-16": CLEAN.replace(",", "\t").encode("utf-16"),
    "byte-order mark": CLEAN.encode("utf-8-sig"),
    "Windows": CLEAN.replace("\n", "\r\n").encode("cp1252"),
    "old Mac": CLEAN.replace("\n", "\r").encode(),
    "title": f"My study, spring\n\n{CLEAN}".encode(),
    "separator line": f"sep=,\n{CLEAN}".encode(),
    "empty rows": CLEAN.replace("\n", "\n,,\n\n").encode(),
    "empty columns": CLEAN.replace("\n", ",,\n").encode(),
    "spaces and case": CLEAN.replace(",", " , ").replace("subject", "Subject").encode(),
    "quoted decimals": CLEAN.replace("1.5", '"1,5"').replace("-0.25", '"-0,25"').encode(),
    "header twice": CLEAN.replace("02,", "subject,name,score\n02,").encode(),
    "comment": f"{CLEAN}# checked\n".encode(),
}


@pytest.mark.parametrize("variant", VARIANTS)
@pytest.mark.parametrize("expected_columns", [(), ("subject",)])
def test_table_is_invariant_to_file_format(tmp_path, variant, expected_columns):
    (tmp_path / "t.csv").write_bytes(VARIANTS[variant])
    table = read_table(tmp_path / "t.csv", expected_columns=expected_columns, normalize_names=True)
    assert table.iloc[:, :2].to_dict("list") == {"subject": ["01", "02"], "name": ["José", "Zoë"]}
    assert parse_column(table, "score").tolist() == [1.5, -0.25]


@pytest.mark.parametrize("word", ["سعيد", "高兴", "€", "ÉÈ"])
def test_short_utf8_is_not_misdetected(tmp_path, word):
    (tmp_path / "t.csv").write_bytes(f"a;b\n{word};{word}_{word}\n".encode())
    assert read_table(tmp_path / "t.csv")["a"].tolist() == [word]


@given(
    st.text("aéÉüßµ€“”’–", min_size=1, max_size=6),
    st.sampled_from(["utf-8", "utf-8-sig", "utf-16", "cp1252"]),
)
def test_text_round_trips_in_each_encoding(tmp_path_factory, word, encoding):
    path = tmp_path_factory.getbasetemp() / "encoded.csv"
    path.write_bytes(f"{word}x;b\n{word}x;é\n".encode(encoding))
    assert read_table(path).to_dict("list") == {f"{word}x": [f"{word}x"], "b": ["é"]}


def test_workbook_preserves_text_and_row_numbers(tmp_path):
    workbook = openpyxl.Workbook()
    workbook.active.append(["Notes on the study"])
    sheet = workbook.create_sheet()
    for row in (["Title"], [], [None, "Subject", "Trial", "Score"], [None, "01", 3, 1.234]):
        sheet.append(row)
    workbook.save(tmp_path / "t.xlsx")
    table = read_table(tmp_path / "t.xlsx", expected_columns=("subject",), normalize_names=True)
    assert table.to_dict("index") == {4: {"subject": "01", "trial": "3", "score": "1.234"}}


@pytest.mark.parametrize(
    ("cells", "expected"),
    [
        (["1,234", "0,5"], [1.234, 0.5]),
        (["1.234", "2.5"], [1.234, 2.5]),
        (["1,234", "2,345.5"], [1234, 2345.5]),
        (["1.234", "2.345,5"], [1234, 2345.5]),
        (["1 234,5", "−2"], [1234.5, -2]),
        (["(1.5)", "2-"], [-1.5, -2]),
        (["1,5E-3", "n/a"], [0.0015, np.nan]),
    ],
)
def test_number_marks_are_inferred_from_column(cells, expected):
    np.testing.assert_array_equal(
        parse_column(read_table(pd.DataFrame({"x": cells})), "x"), expected
    )


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("a\tx\nk\t1,234\n", "row 2: x '1,234' may have decimals or thousands"),
        ("a;x\nk;1.234\nl;0,5\n", "row 2: x '1.234' may have decimals or thousands"),
        ("a,x\n\nk,soon\n", "row 3: x 'soon' is not a number"),
        ("a,x\nk,1\nl,2\nm,1,5\n", "row 4 has 3 cells"),
        ("a,x,X\nk,1,2\n", "2 columns named 'x'"),
        ('a,x\n"k,1\nl,2\nm,3\n', "quotation mark"),
        ("a,b\n1,2\n", "no column 'x'"),
    ],
)
def test_ambiguous_or_invalid_table_raises(tmp_path, text, message):
    (tmp_path / "t.csv").write_text(text)
    with pytest.raises(InputError, match=message):
        parse_column(read_table(tmp_path / "t.csv", expected_columns=("a",)), "x")


def test_escaped_formulas_round_trip(tmp_path):
    cells = ["=1+1", "@home", "-x", "'tis", "-1.5"]
    write_csv(pd.DataFrame({"=a": cells, "b": 1}), tmp_path / "t.csv")
    assert read_table(tmp_path / "t.csv")["=a"].tolist() == cells


CELL = (
    st.text("abé01 ,;.\"'-", min_size=1, max_size=8)
    .map(str.strip)
    .filter(lambda s: s[:1].isalnum())
)


@given(st.lists(st.tuples(CELL, CELL, CELL), min_size=1, max_size=6), st.sampled_from(",;\t"))
def test_any_written_table_round_trips(tmp_path_factory, rows, separator):
    text = io.StringIO()
    csv.writer(text, delimiter=separator).writerows([("subject", "x", "y"), *rows])
    path = tmp_path_factory.getbasetemp() / "written.csv"
    path.write_bytes(text.getvalue().encode())
    assert (
        list(read_table(path, expected_columns=("subject",)).itertuples(index=False, name=None))
        == rows
    )
