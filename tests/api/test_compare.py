"""Tables of scores as papers print them. The statistics are tested with those of evaluation."""

import numpy as np
import pandas as pd
import pytest

import mienwave
from mienwave import InputError

SCORES = pd.DataFrame(
    {"face": [92.5, 57.5, 50, 62.5, 60, 87.5], "eeg": [67.5, 70, 72.5, 75, 60, 55]}
)
NUMBERS = [3, 7, 12, 101, 15, 8]
STATISTICS = {"M": "mean", "SEM": "sem", "Min": "min", "Standard deviation": "std", "": "mean"}


def table_of(names, *summaries, column="Subject"):
    rows = [SCORES.agg(STATISTICS.get(name, "mean")).round(2) for name in summaries]
    table = pd.concat([SCORES, pd.DataFrame(rows, columns=SCORES.columns)], ignore_index=True)
    table.insert(0, column, [*names, *summaries])
    return table


def check(table):
    result = mienwave.compare(table)
    assert {k: (m["n"], m["mean"]) for k, m in result["methods"].items()} == {
        name: (6, pytest.approx(column.mean())) for name, column in SCORES.items()
    }
    return result["ignored"]


@pytest.mark.parametrize("names", [NUMBERS, ["Ann", "Max", "Cy", "N", "Bo", "Meana"]])
@pytest.mark.parametrize("summaries", [[name] for name in STATISTICS] + [list(STATISTICS)])
def test_summary_rows_are_ignored_and_short_subject_names_retained(names, summaries):
    assert len(check(table_of(names, *summaries))["rows"]) == len(summaries)


def test_unnumbered_row_below_summary_is_summary():
    assert check(table_of(NUMBERS, "M", "SEM", "Spannweite"))["rows"] == ["M", "SEM", "Spannweite"]


def test_last_subject_named_max_is_retained():
    assert check(table_of(["Ann", "Bo", "Cy", "Di", "Ed", "Max"]))["rows"] == []


@pytest.mark.parametrize("column", ["PID", "No.", "SubjID", "participant code", "Prolific ID"])
def test_subject_number_column_is_not_a_method(column):
    check(table_of(NUMBERS, column=column))
    check(table_of(NUMBERS, column=column).iloc[:, [1, 0, 2]])


def test_ignored_rows_and_columns_are_reported(cli, tmp_path):
    table_of(NUMBERS, "M", "SEM", column="Proband").assign(Age=24).to_csv(
        tmp_path / "table.csv", index=False
    )
    assert (
        "Ignored rows: M, SEM\nIgnored columns: Age\n" in cli("compare", tmp_path / "table.csv").out
    )


@pytest.mark.parametrize(
    ("table", "message"),
    [
        (table_of(NUMBERS, "Gemiddelde"), "row 8 is the mean of the rows above"),
        (table_of(NUMBERS, "M").iloc[:, 1:], "row 8 is the mean of the rows above"),
        (table_of(NUMBERS)[:0], "has no rows"),
        (table_of([1, 2, "", 4, 5, 6]), "row 4 has no Subject"),
        (table_of(NUMBERS, column="Proband"), "'Proband' looks like the subjects' numbers"),
        (table_of(range(55, 85, 5), column="Proband"), "'Proband' looks like the subjects'"),
        (table_of(NUMBERS).assign(badge=np.arange(1001, 1007)), "'badge' is on another scale"),
    ],
)
def test_ambiguous_table_is_rejected(table, message):
    with pytest.raises(InputError, match=message):
        mienwave.compare(table)


def test_integer_scores_without_subject_column_are_methods():
    table = pd.DataFrame({"a": [90, 55, 70, 65, 85], "b": [60, 75, 80, 50, 70], "c": [95] * 5})
    assert list(mienwave.compare(table)["methods"]) == ["a", "b", "c"]
