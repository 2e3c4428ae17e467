import csv

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from mienwave.io import files


@pytest.fixture(autouse=True, scope="module", params=[0, 10**9], ids=["polars", "csv"])
def select_csv_writer(request):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(files, "_MIN_POLARS_CELL_COUNT", request.param)
        yield


@pytest.mark.parametrize("sep", ",\t")
@pytest.mark.parametrize("rows", [0, 1, 7])
def test_written_table_matches_pandas(sep, rows, tmp_path):
    values = np.random.default_rng(0).lognormal(0, 20, (7, 3))
    values[::2, 1] = np.nan
    names = ["a,b", 'say "hi"', None, "two\nlines", "é", "01", "-3"]
    table = pd.DataFrame({"time": np.float32(0.1), "name": names, "n": range(7)})
    table = table.join(pd.DataFrame(values, columns=list("xyz")))[:rows]
    files.write_csv(table, tmp_path / "ours.csv", sep)
    table.to_csv(tmp_path / "theirs.csv", sep=sep, index=False)
    actual, expected = (
        pd.read_csv(tmp_path / name, sep=sep) for name in ("ours.csv", "theirs.csv")
    )
    pd.testing.assert_frame_equal(actual, expected, rtol=1e-12, atol=0)


@given(st.text(" \t\r\n=+-@,\"1a'", min_size=1, max_size=6))
def test_formulas_are_escaped(tmp_path_factory, text):
    path = tmp_path_factory.getbasetemp() / "text.csv"
    files.write_csv(pd.DataFrame({text: [text], "score": [-0.5]}), path)
    with path.open(encoding="utf-8", newline="") as file:
        (name, _), (cell, score) = csv.reader(file)
    assert (name, score) == (cell, "-0.5")
    assert cell in (text, f"'{text}")
    assert cell.strip()[:1] not in tuple("=+-@") or cell.strip("+-").strip().isdigit()


def test_interrupted_write_preserves_existing_file(tmp_path):
    def write_interrupted():
        with files.write_atomically(tmp_path / "out.txt") as temporary_path:
            temporary_path.write_text("half")
            raise KeyboardInterrupt

    files.write_text("whole", tmp_path / "out.txt")
    with pytest.raises(KeyboardInterrupt):
        write_interrupted()
    assert [file.read_text() for file in tmp_path.iterdir()] == ["whole"]


def test_all_dtypes_are_formatted_like_pandas(tmp_path):
    table = pd.DataFrame(
        {
            "flag": [True, False],
            "kind": pd.Categorical(["a", None]),
            "count": pd.array([1, None], dtype="Int64"),
            "mixed": [-1e-05, "x"],
            "small": np.array([3, 4], np.uint8),
        }
    )
    for part in (table, table[["kind"]]):
        files.write_csv(part, tmp_path / "out.csv")
        assert (tmp_path / "out.csv").read_text() == part.to_csv(index=False, lineterminator="\n")
