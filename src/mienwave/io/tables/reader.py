"""Read a small table with any separator, with title rows above its header, or from a workbook."""

from collections import Counter
from collections.abc import Collection
from itertools import islice
from pathlib import Path

import numpy as np
import pandas as pd

from mienwave import limits
from mienwave.errors import InputError
from mienwave.io.files import PathLike
from mienwave.io.tables.cells import (
    AmbiguousNumberError,
    CellGrid,
    detect_number_marks,
    find_header_row,
    parse_number,
    to_cell_text,
    to_column_key,
)


def read_table(
    source: PathLike | pd.DataFrame,
    *,
    expected_columns: Collection[str] = (),
    normalize_names: bool = False,
) -> pd.DataFrame:
    """Read every cell as text, so that ``01`` stays ``01``.

    ``expected_columns`` are optional keys from ``to_column_key`` that identify the header row, and
    ``normalize_names`` converts the column names to such keys. Cells are stripped, and empty ones
    are ``""``. The index holds row numbers as a spreadsheet shows them. An unnamed, non-empty
    column is named like ``column 3``. ``attrs["source"]`` names the table for messages.
    """
    if isinstance(source, pd.DataFrame):
        name, marks = "The table", frozenset[str]()
        frame = source.reset_index() if any(source.index.names) else source
        header = [to_cell_text(column) for column in frame.columns]
        values = frame.astype(object).where(frame.notna(), "").to_numpy()
        rows = [list(map(to_cell_text, cells)) for cells in values]
        first_row = 2
    else:
        cells = CellGrid(Path(source), expected_columns, limits.MAX_SHEET_BYTES)
        name, marks = str(source), cells.number_marks
        header_index = find_header_row(cells.head, expected_columns)
        if header_index is None:
            raise InputError(f"{name} holds no table. It needs a header, and rows below that.")
        header = cells.head[header_index]
        cell_count = len(header) * cells.text.count(b"\n")
        limits.check_limit(name, cell_count, limits.MAX_CELLS, "cells", "Split it.")
        rows = list(islice(cells.iter_rows(), header_index + 1, None))
        first_row = header_index + 2

    body = {i: row for i, row in enumerate(rows, first_row) if row != header and _has_content(row)}
    width = len(header)
    for row, record in body.items():
        if any(record[width:]):
            raise InputError(
                f"{name}, row {row} has {len(record)} cells, but the header has {width}. "
                "Put quotation marks around a cell that holds the separator."
            )
        body[row] = record[:width] + [""] * (width - len(record))
    retained = [i for i in range(width) if header[i] or any(record[i] for record in body.values())]
    names = [header[i] or f"column {i + 1}" for i in retained]
    for key, count in Counter(map(to_column_key, names)).items():
        if count > 1:
            raise InputError(f"{name} has {count} columns named {key!r}. Rename or remove one.")
    table = pd.DataFrame(
        [[record[i] for i in retained] for record in body.values()],
        index=list(body),
        columns=list(map(to_column_key, names)) if normalize_names else names,
        dtype=object,
    )
    body_marks = detect_number_marks(cell for record in body.values() for cell in record)
    table.attrs.update(source=name, marks=body_marks or marks)
    return table


def _has_content(row: list[str]) -> bool:
    """Return False for an empty row or a comment."""
    return any(row[1:]) or (any(row) and not row[0].startswith("#"))


def parse_column(table: pd.DataFrame, column: str) -> np.ndarray:
    """Parse a column of a ``read_table`` result as floats. Non-numeric text is an error."""
    if column not in table:
        raise InputError(
            f"{table.attrs['source']} has no column {column!r}. Its columns are: "
            f"{', '.join(table.columns)}. Add it, or correct the header."
        )
    cells = table[column].tolist()
    marks = detect_number_marks(cells) or table.attrs["marks"]
    rows = zip(table.index, cells, strict=True)
    return np.array([parse_cell(table, row, column, cell, marks) for row, cell in rows], float)


def parse_cell(
    table: pd.DataFrame, row: int, column: str, cell: str, marks: frozenset[str] | None = None
) -> float:
    """Parse a cell of a ``read_table`` result; NaN if empty. ``marks`` overrides the table's."""
    try:
        return parse_number(cell, marks or table.attrs["marks"])
    except ValueError as error:
        cause = "is not a number. Correct it, or leave the cell empty."
        if isinstance(error, AmbiguousNumberError):
            cause = "may have decimals or thousands. Write it without a thousands separator, and "
            cause += "with the table's decimal mark."
        raise InputError(f"{table.attrs['source']}, row {row}: {column} {cell!r} {cause}") from None
