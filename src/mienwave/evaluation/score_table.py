"""Read a table of subjects by methods in a paper's layout, with summary rows and extra columns."""

import re
from decimal import Decimal
from typing import NamedTuple

import numpy as np
import pandas as pd

from mienwave.errors import InputError
from mienwave.io.files import PathLike
from mienwave.io.tables.cells import MISSING_VALUES, to_column_key
from mienwave.io.tables.reader import parse_column, read_table

MAX_METHODS = 100
_SUBJECT_WORDS = "subject|subj|sub|participant|ppt|person|people|patient|user|case|name|fold"
_ID_WORDS = "id|no|nr|num|number|code|index"
_SUBJECT_COLUMN = re.compile(
    rf"({_SUBJECT_WORDS})s?(_?({_ID_WORDS}))?|[psu]_?id|{_ID_WORDS}|pp|vp|.+_id"
)
_NON_METHOD_COLUMN = re.compile(r"age.*|sex|gender|group|session|n|(n_)?trials")
_SUMMARY_LABEL = re.compile(
    r"((grand|group|overall)_)?(averages?|avg|means?|median|sd|std|stdev|total|overall|standard|sem"
    r"|variance|minimum|maximum|range|iqr|count|(\d+%_)?ci|chance|p_value)([^a-z].*)?"
)
#: These denote either a summary statistic or a subject.
_AMBIGUOUS_LABEL = re.compile(r"(m|md|mdn|se|min|max|n|var|sum|all|)(_?[(±].*)?")
_STATISTICS = ["mean", "median", "std", "sem", "var", "min", "max", "sum", "count"]
# This many distinct integers are in increasing order by chance with probability below 1%.
_MIN_MONOTONIC_ROWS = 5


class ScoreTable(NamedTuple):
    """The table's name for messages, its scores, and the ``rows`` and ``columns`` ignored."""

    source: str
    scores: pd.DataFrame
    ignored: dict[str, list[str]]


def _find_subject_columns(table: pd.DataFrame) -> list[str]:
    keys = {name: to_column_key(name).rstrip(".") for name in table}
    if matches := [name for name, key in keys.items() if _SUBJECT_COLUMN.fullmatch(key)]:
        return matches
    first = table.columns[0]
    filled = table[first][table[first] != ""].map(to_column_key)
    is_textual = filled.str.contains("[a-z]").all() and len(filled) > len(table) / 2
    has_summary = filled.str.fullmatch(_SUMMARY_LABEL).any()
    return [first] if first == "column 1" or is_textual or has_summary else []


def _parse_scores(table: pd.DataFrame, methods: list[str]) -> pd.DataFrame:
    cells = table.assign(**{m: table[m].str.removesuffix("%").str.strip() for m in methods})
    return pd.DataFrame({name: parse_column(cells, name) for name in methods}, table.index)


def _is_statistic(row: pd.Series, others: pd.DataFrame, statistics: list[str]) -> bool:
    """Return True if ``row`` equals one of ``statistics`` of ``others``, up to rounding."""
    if others.empty or row.isna().any():
        return False
    decimals = max(-int(Decimal(repr(value)).normalize().as_tuple().exponent) for value in row)
    # The statistic may precede the rounding of the scores, so allow one unit in the last digit.
    close = (others.agg(statistics) - row).abs() < 10.0 ** -max(decimals, 0)
    return bool(close.all(axis=1).any())


def _find_summary_rows(table: pd.DataFrame, names: pd.Series, methods: list[str]) -> list[int]:
    """Return the summary rows. An ambiguous name, such as ``Max``, needs further evidence."""
    keys = names.map(to_column_key)
    certain, ambiguous = keys.str.fullmatch(_SUMMARY_LABEL), keys.str.fullmatch(_AMBIGUOUS_LABEL)
    has_number = names.str.contains(r"\d")
    numbered = has_number[~certain & ~ambiguous & ~certain.cummax()].all()
    if numbered:  # Then any row without a number below a summary is a summary, in any language.
        certain |= certain.cummax() & ~has_number
        ambiguous &= ~certain
    last_subject_row = max(table.index[~certain & ~ambiguous], default=0)
    summary_rows = table.index[certain].tolist()

    def is_summary(row: int) -> bool:
        if keys[row] and numbered:
            return True
        if row <= last_subject_row:
            return False
        if any(last_subject_row < earlier < row for earlier in summary_rows):
            return True
        scores = _parse_scores(table.drop(index=summary_rows).loc[:row], methods)
        return _is_statistic(scores.iloc[-1], scores.iloc[:-1], _STATISTICS)

    for row in table.index[ambiguous]:
        if is_summary(row):
            summary_rows.append(row)
        elif not keys[row]:
            raise InputError(
                f"{table.attrs['source']}, row {row} has no {names.name}. Name its subject, or if "
                "it is a summary, write 'mean' there."
            )
    return sorted(summary_rows)


def _check_no_unnamed_mean(source: str, scores: pd.DataFrame, names: pd.Series | None) -> None:
    """Raise if one of the last rows has no subject number and is the mean of those above."""
    for index in range(max(len(scores) - len(_STATISTICS), 3), len(scores)):
        row, above = scores.iloc[index], scores.iloc[:index]
        is_subject = names is not None and re.search(r"\d", names.iloc[index])
        if not is_subject and _is_statistic(row, above, ["mean"]) and above.std().min() > 0:
            raise InputError(
                f"{source}, row {row.name} is the mean of the rows above it. Remove it and any "
                "other summary. If it is a subject, number the rows in a column 'subject'."
            )


def _check_no_numbering(source: str, scores: pd.DataFrame, has_subject_column: bool) -> None:
    """Raise if an integer column looks like subject numbers rather than scores."""
    for name, column in scores.items():
        others = scores.drop(columns=name)
        if (column % 1 != 0).any():
            continue
        lowest, highest = others.min(axis=None), others.max(axis=None)
        if others.shape[1] > 1 and any(highest <= top < column.min() for top in (1, 100)):
            raise InputError(
                f"{source}: the column {name!r} is on another scale than the methods. If it "
                "numbers the subjects, name it 'subject'. Otherwise remove it."
            )
        if has_subject_column or name != scores.columns[0] or not column.is_unique:
            continue
        is_consecutive = np.ptp(column) == len(column) - 1
        is_increasing = len(column) >= _MIN_MONOTONIC_ROWS and column.is_monotonic_increasing
        is_outlying = others.shape[1] > 1 and not lowest <= column.median() <= highest
        if is_consecutive or is_increasing or is_outlying:
            raise InputError(
                f"{source}: the column {name!r} looks like the subjects' numbers. If so, name it "
                "'subject'. If it is a method, add a column 'subject'."
            )


def read_score_table(source: PathLike | pd.DataFrame) -> ScoreTable:
    """Select the subject rows and method columns, or raise ``InputError`` if they are ambiguous."""
    raw_table = read_table(source)
    name = raw_table.attrs["source"]
    if raw_table.empty:
        raise InputError(f"{name} has no rows. Give one for each subject.")
    subject_columns = _find_subject_columns(raw_table)
    names = raw_table[subject_columns[0]] if subject_columns else None
    methods = [
        column
        for column in raw_table
        if column not in subject_columns
        and not _NON_METHOD_COLUMN.fullmatch(to_column_key(column))
        and raw_table[column].str.contains(r"\d").any()
    ]
    summaries = [] if names is None else _find_summary_rows(raw_table, names, methods)
    table = raw_table.drop(index=summaries)
    if subject_columns and (repeated := table.duplicated(subject_columns)).any():
        row = repeated.idxmax()
        raise InputError(
            f"{name}, row {row}: {table.loc[row, subject_columns[0]]!r} occurs twice. Give one "
            "row for each subject, and a column for each method."
        )
    methods = [column for column in methods if table[column].str.contains(r"\d").any()]
    if not 2 <= len(methods) <= MAX_METHODS or len(table) < 2:
        raise InputError(
            f"{name} has {len(table)} subjects and {len(methods)} methods. Give at least two rows "
            f"of subjects, and 2 to {MAX_METHODS} columns of methods."
        )
    cells = table[methods].to_numpy().ravel()
    if len({cell.endswith("%") for cell in cells if cell.casefold() not in MISSING_VALUES}) > 1:
        raise InputError(f"{name} has % in only some cells. Write all scores in one way.")
    scores = _parse_scores(table, methods)
    _check_no_unnamed_mean(name, scores, None if names is None else names[table.index])
    _check_no_numbering(name, scores, bool(subject_columns))
    rows = [raw_table.at[row, subject_columns[0]] or f"row {row}" for row in summaries]
    columns = [column for column in raw_table if column not in (*subject_columns, *methods)]
    return ScoreTable(name, scores, {"rows": rows, "columns": columns})
