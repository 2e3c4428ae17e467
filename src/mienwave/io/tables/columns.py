"""Read the numeric columns of a long table, such as a headset's export, with pandas' C parser."""

import csv
import io
import re
import warnings
from collections.abc import Collection, Sequence
from contextlib import suppress

import numpy as np

from mienwave.errors import InputError
from mienwave.io.tables.cells import (
    AmbiguousNumberError,
    CellGrid,
    find_header_row,
    parse_number,
    to_column_key,
)

TIME_COLUMNS = ("time", "timestamp", "timestamps", "time_stamp", "time_s", "seconds", "times", "t")
MILLISECOND_COLUMNS = tuple(
    template.format(name, unit)
    for name in ("time", "timestamp", "timestamps", "t", "elapsed", "elapsed_time", "video_time")
    for unit in ("ms", "msec", "millis", "milliseconds")
    for template in ("{}_{}", "{}{}", "{}_({})", "{}({})", "{}_[{}]", "{}[{}]", "{1}")
)

_BLOCK_BYTES = 2**20


class ColumnReader:
    """The rows below a table's header, ``names``, whose cells are empty if the table has none.

    ``preamble`` is the text above the header, and ``head`` the first non-empty rows below it.
    ``load_columns`` sets each non-empty row's ``row_numbers`` in the file and its ``row_widths``.
    """

    def __init__(self, cells: CellGrid, expected_columns: Collection[str] = ()):
        self.path, self._cells = cells.path, cells
        header_index = find_header_row(cells.head, expected_columns)
        if header_index is None:
            raise InputError(f"{self.path} holds no table. Export it again.")
        self.names = list(cells.head[header_index])
        self._first_data_row = header_index + 1
        if 2 * sum(map(self.is_number, self.names)) > sum(map(bool, self.names)):
            width = max(index for index, cell in enumerate(self.names, 1) if cell)
            self.names, self._first_data_row = [""] * width, header_index
        self.keys = [to_column_key(name) for name in self.names]
        self.preamble = "\n".join(",".join(row) for row in cells.head[:header_index])
        self.head = [row for row in cells.head[self._first_data_row :] if any(row)]

    def is_number(self, cell: str) -> bool:
        return bool(re.fullmatch(r"[+\-−(]?\.?\d[\d.,\s']*([eE][+-]?\d+|[-)])?", cell))

    def find_column(self, *keys: str) -> int | None:
        """Return the index of the first of ``keys`` that the table has, or None."""
        return next((self.keys.index(key) for key in keys if key in self.keys), None)

    def load_columns(self, indices: Collection[int], na_values: Collection[str] = ()) -> None:
        """Parse the columns at ``indices``. The strings in ``na_values`` are missing values."""
        import pandas as pd  # Slow, and every EEG reader is imported to open any one format.

        text, separator = self._cells.text, self._cells.separator
        if b'"' in text:
            with suppress(InputError):  # An unbalanced quotation mark invalidates only its row.
                cells = self._cells.iter_rows()
                rows = ("\t".join(" ".join(cell.split()) for cell in row) for row in cells)
                text, separator = "\n".join([*rows, ""]).encode(), "\t"
        start = 0
        for _ in range(self._first_data_row):
            start = text.find(b"\n", start) + 1 or len(text)
        self.non_numeric: dict[int, np.ndarray] = {}
        columns = sorted(set(indices))
        final_newline = b"" if text.endswith(b"\n") else b"\n"
        delimiter, width = separator.encode(), max(max(indices) + 1, len(self.names))
        # A padding row gives the parser the full width, whatever the file's first row has.
        parts = delimiter * (width - 1), b" \n", memoryview(text)[start:], final_newline
        body = b"".join(parts).replace(b"\0", b"?")
        widths, lengths = (sizes[1:] for sizes in _measure_lines(body, ord(delimiter)))
        with warnings.catch_warnings(action="ignore", category=pd.errors.DtypeWarning):
            frame = pd.read_csv(
                io.BytesIO(body),
                sep=separator,
                header=None,
                names=range(width),
                usecols=columns,
                index_col=False,
                decimal="," if "," in self._cells.number_marks and separator != "," else ".",
                na_values=list(na_values),
                quoting=csv.QUOTE_NONE,
                skipinitialspace=True,
                skip_blank_lines=False,
            ).iloc[1:]
        # An interior row of NaN may represent a lost sample; a blank line does not.
        has_data = frame.notna().any(axis=1).to_numpy(copy=True)
        if has_data.any():
            interior = slice(has_data.argmax(), len(has_data) - has_data[::-1].argmax())
            has_data[interior] |= ((widths > 1) | (lengths > 3))[interior]
        retained = slice(None) if has_data.all() else has_data
        self._loaded = {column: frame[column].to_numpy()[retained] for column in columns}
        self.row_numbers = np.flatnonzero(has_data) + self._first_data_row + 1
        self.row_widths = widths[has_data]
        if not len(self.row_numbers):
            raise InputError(f"{self.path} has a header but no rows. Export it again.")

    def find_ragged_rows(self, max_missing: int = 0, max_extra: int = 0) -> np.ndarray:
        """Return a mask of the rows with too few or too many cells to assign them to columns."""
        extra = self.row_widths - len(self.names)
        if not extra.any():
            return extra != 0
        modal_width = np.bincount(self.row_widths).argmax()
        return ((extra < -max_missing) | (extra > max_extra)) & (self.row_widths != modal_width)

    def get_strings(self, column: int) -> list[str]:
        import pandas as pd

        cells = self._loaded[column]
        pairs = zip(cells.tolist(), pd.isna(cells).tolist(), strict=True)
        return ["" if is_missing else str(cell).strip() for cell, is_missing in pairs]

    def parse_numbers(self, column: int) -> np.ndarray:
        """Return a column as floats, with NaN for empty cells and for those in ``non_numeric``."""
        import pandas as pd

        cells = self._loaded[column]
        if cells.dtype.kind in "fiu":
            values = cells.astype(float)
            values[np.isinf(values)] = np.nan
            return values
        codes, unique_cells = pd.factorize(cells)
        parsed = np.full(len(unique_cells) + 1, np.nan)
        is_invalid = np.zeros(len(parsed), dtype=bool)
        marks = self._cells.number_marks
        for index, cell in enumerate(unique_cells):
            try:
                parsed[index] = parse_number(cell, marks) if type(cell) is str else cell
            except AmbiguousNumberError:
                row = self.row_numbers[codes == index][0]
                raise InputError(
                    f"{self.path}, row {row}: {cell!r} may have decimals or thousands. Save the "
                    "table without thousands separators."
                ) from None
            except ValueError, OverflowError:
                is_invalid[index] = True
        parsed[np.isinf(parsed)] = np.nan
        self.non_numeric[column] = is_invalid[codes]
        return parsed[codes]

    def has_clock_times(self, column: int) -> bool:
        """Return True if a column is formatted as ``h:mm:ss``, with or without a date."""
        import pandas as pd

        cells = self._loaded[column]
        if cells.dtype.kind in "fiu":
            return False
        return bool(2 * sum(":" in str(cell) for cell in cells.tolist()) > pd.notna(cells).sum())

    def parse_seconds(self, column: int, *, milliseconds: bool = False) -> np.ndarray:
        """Parse seconds, milliseconds (by name or flag), Unix times or clock text to seconds."""
        if self.has_clock_times(column):
            return _parse_clock_times(self.get_strings(column))
        values = self.parse_numbers(column)
        if milliseconds or self.keys[column] in MILLISECOND_COLUMNS:
            return values / 1e3
        # Unix time passed 1e9 s in 2001, so its magnitude determines the unit: s, ms, µs or ns.
        sample = values[:: len(values) // 1000 + 1]
        sample = sample if np.isfinite(sample).any() else values
        magnitude = np.nanmedian(sample) if np.isfinite(sample).any() else 0
        return values / next((unit for unit in (1e9, 1e6, 1e3) if magnitude > 1e8 * unit), 1)


def _measure_lines(body: bytes, separator: int) -> tuple[np.ndarray, np.ndarray]:
    """Count the cells and the bytes of each line."""
    content = np.frombuffer(body, np.uint8)
    ends, counts, delimiter_count = [np.array([-1])], [np.array([0])], 0
    for start in range(0, len(content), _BLOCK_BYTES):
        block = content[start : start + _BLOCK_BYTES]
        delimiters = np.flatnonzero((block == separator) | (block == ord("\n")))
        newlines = np.flatnonzero(block[delimiters] != separator)
        ends.append(start + delimiters[newlines])
        counts.append(delimiter_count + newlines + 1)
        delimiter_count += len(delimiters)
    return np.diff(np.concatenate(counts)), np.diff(np.concatenate(ends))


_CLOCK_TIME = re.compile(r"(?:(\d{1,2}):)?(\d{1,3}):(\d\d(?:[.,]\d+)?)\s*([ap]m)?", re.I | re.ASCII)


def _parse_clock_times(cells: Sequence[str]) -> np.ndarray:
    """Parse times of day and unwrap them at midnight, so that the date format is irrelevant."""
    seconds = np.full(len(cells), np.nan)
    has_date, period = False, 3600
    for index, cell in enumerate(cells):
        if match := _CLOCK_TIME.search(cell):
            hour, minute, second, am_pm = match.groups()
            # After a date, 22:31 is not minutes and seconds.
            if hour is None and match.start() > 0:
                hour, minute, second = minute, second[:2], "0"
            hours = int(hour or 0) % 12 + 12 * (am_pm.lower() == "pm") if am_pm else int(hour or 0)
            seconds[index] = hours * 3600 + int(minute) * 60 + float(second.replace(",", "."))
            has_date, period = has_date or match.start() > 0, 3600 if hour is None else 86400
    is_valid = np.isfinite(seconds)
    if not is_valid.any():
        return seconds
    seconds[is_valid] = np.unwrap(seconds[is_valid], period=period)
    return seconds - seconds[is_valid][0] if has_date else seconds


def format_row_numbers(rows: Sequence[int] | np.ndarray, max_count: int = 5) -> str:
    """Format the first ``max_count`` rows: ``rows 3, 9, 12 and 40 more``."""
    listing = ", ".join(str(row) for row in rows[:max_count])
    remainder = f" and {len(rows) - max_count} more" if len(rows) > max_count else ""
    return f"{'rows' if len(rows) > 1 else 'row'} {listing}{remainder}"
