"""Split a text table or workbook into cells, locate its header, and parse numeric cells."""

import csv
import datetime
import io
import math
import os
import re
import unicodedata
from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Sequence
from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING

from mienwave import limits
from mienwave.errors import InputError
from mienwave.io.files import PathLike, check_input_file, escape_formula

if TYPE_CHECKING:
    from _csv import Reader

    import pandas as pd

MISSING_VALUES = frozenset({"", "na", "n/a", "#n/a", "nan", "null", "<na>", "-"})

_DIGIT_GROUP_SPACE = re.compile(r"(?<=\d)[ '’\u00a0\u202f](?=\d{3}(?!\d))")
_AMBIGUOUS_NUMBER = re.compile(r"[+-]?[1-9]\d{0,2}[.,]\d{3}")
_UNGROUPED_NUMBER = re.compile(r"[+-]?(\d+[.,]?\d*|[.,]\d+)([eE][+-]?\d+)?", re.ASCII)
_GROUPED_NUMBER = {
    ".": re.compile(r"[+-]?[1-9]\d{0,2}(,\d{3})+(\.\d*)?", re.ASCII),
    ",": re.compile(r"[+-]?[1-9]\d{0,2}(\.\d{3})+(,\d*)?", re.ASCII),
}


class AmbiguousNumberError(ValueError):
    """A number such as 1,234, in a table whose decimal mark cannot be determined."""


def detect_number_marks(cells: Iterable[str]) -> frozenset[str]:
    """Return the marks that ``cells`` prove: decimal ``.`` or ``,``, grouping ``g.`` or ``g,``."""
    marks = set()
    for cell in cells:
        if ("," not in cell and "." not in cell) or _AMBIGUOUS_NUMBER.fullmatch(cell):
            continue
        if _UNGROUPED_NUMBER.fullmatch(_DIGIT_GROUP_SPACE.sub("", cell)):
            marks.add("," if "," in cell else ".")
        for mark, group in (".,", ",."):
            if _GROUPED_NUMBER[mark].fullmatch(cell):
                marks |= {mark, f"g{group}"}
    return frozenset(marks)


def parse_number(cell: str, marks: frozenset[str]) -> float:
    """Parse a cell, given its table's ``detect_number_marks``. Raise ValueError if not numeric."""
    text = _DIGIT_GROUP_SPACE.sub("", unicodedata.normalize("NFKC", cell).strip()).replace("−", "-")
    if text.casefold() in MISSING_VALUES:
        return math.nan
    if negative := re.fullmatch(r"\(([\d.,]+)\)|([\d.,]+)-", text):  # Accounting notation.
        text = f"-{negative[1] or negative[2]}"
    if _AMBIGUOUS_NUMBER.fullmatch(text):
        mark, other = ",." if "," in text else ".,"
        if f"g{mark}" in marks and mark not in marks:
            return float(text.replace(mark, ""))
        if mark not in marks and (mark == "," or other in marks):
            raise AmbiguousNumberError(cell)
    if _UNGROUPED_NUMBER.fullmatch(text):
        number = float(text.replace(",", "."))
        if math.isfinite(number):
            return number
    for mark, group in (".,", ",."):
        if _GROUPED_NUMBER[mark].fullmatch(text):
            return float(text.replace(group, "").replace(",", "."))
    raise ValueError(cell)


WORKBOOK_SUFFIXES = (".xlsx", ".xlsm", ".xlsb", ".xls", ".ods")
TABLE_SUFFIXES = (".csv", ".tsv", ".txt", *WORKBOOK_SUFFIXES)
MAX_HEAD_ROWS = 100  # The header must lie within this many rows of the top.

_ENCODINGS = ["utf_8", "utf_16", "utf_32", "cp1252", "latin_1"]
#: UTF-32 comes first, since its little-endian BOM starts with that of UTF-16.
_WIDE_ENCODINGS = ("utf-32-le", "utf-32-be", "utf-16-le", "utf-16-be")
_NON_NUMERIC_LETTER = re.compile(r"[^\W\d_eE]")
_DIGITS_TO_ONE = str.maketrans("23456789", "1" * 8)
_INVISIBLE_CHARACTERS = str.maketrans("\u00a0", " ", "\ufeff\u200b\u200e\u200f")


def to_column_key(name: object) -> str:
    """Return the canonical key of a column name: ``EEG start (s)`` is ``eeg_start``."""
    stripped = re.sub(r"[(\[](s|secs?|seconds)[)\]]$", "", str(name).casefold().strip())
    return "_".join(re.split(r"[\s_-]+", stripped.strip(" #%:*"))).strip("_")


def to_cell_text(value: object) -> str:
    """Return a cell's displayed text, without the apostrophe that escapes a formula."""
    if isinstance(value, float) and value.is_integer():
        return str(int(value))
    if isinstance(value, datetime.timedelta):
        return str(value.total_seconds())
    text = str(value)
    if not text.isascii():
        text = unicodedata.normalize("NFC", text.translate(_INVISIBLE_CHARACTERS))
    if text.startswith("'") and escape_formula(text[1:]) == text:
        text = text[1:]
    return text.strip()


class CellGrid:
    """A table's content as UTF-8 text with LF line endings.

    In a workbook, the sheet is selected by ``sheet`` (a key from ``to_column_key``), or else by
    ``expected_columns``. ``path`` names the table in messages. ``head`` holds the first rows,
    including empty ones, and ``number_marks`` their result of ``detect_number_marks``.
    """

    def __init__(
        self,
        source: PathLike | pd.DataFrame,
        expected_columns: Collection[str] = (),
        max_bytes: int = limits.MAX_FILE_BYTES,
        sheet: str | None = None,
    ):
        self.path: Path | str = "The table"
        self.separator = "\t"
        if isinstance(source, str | os.PathLike):
            self.path = check_input_file(source)
            is_workbook = self.path.suffix.lower() in WORKBOOK_SUFFIXES
            max_bytes = limits.MAX_SHEET_BYTES if is_workbook else max_bytes
            limits.check_limit(source, self.path.stat().st_size, max_bytes, "bytes", "Split it.")
            if is_workbook:
                self.text = _read_workbook(self.path, expected_columns, sheet)
            else:
                self.text = _read_as_utf8(self.path)
                self.separator = max("\t;,|", key=self._score_separator)
        else:
            has_named_index = any(source.index.names)
            self.text = source.to_csv(sep="\t", index=has_named_index, lineterminator="\n").encode()
        self.head = list(islice(self.iter_rows(), MAX_HEAD_ROWS))
        width = max(map(len, self.head), default=0)
        hint = "Put each record in a row."
        limits.check_limit(self.path, width, limits.MAX_COLUMNS, "columns", hint)
        # Marks depend only on a number's digit pattern, and a table has few distinct patterns.
        shapes = "\n".join("\n".join(row[:64]) for row in self.head).translate(_DIGITS_TO_ONE)
        self.number_marks = detect_number_marks(set(shapes.split("\n")))
        if self.separator == ";" and not self.number_marks and re.search(rb"\d,\d", self.text):
            self.number_marks = frozenset(",")  # Locales with decimal commas use semicolons.

    def _make_reader(self, separator: str) -> Reader:
        lines = map(bytes.decode, io.BytesIO(self.text))
        return csv.reader(lines, delimiter=separator, skipinitialspace=True)

    def _score_separator(self, separator: str) -> int:
        """Count the first rows that this separator splits into the same number of cells."""
        if separator.encode() not in self.text:
            return 0
        try:
            widths = Counter(map(len, islice(self._make_reader(separator), MAX_HEAD_ROWS)))
        except csv.Error:
            return -1
        return max((count for width, count in widths.items() if width > 1), default=0)

    def iter_rows(self) -> Iterator[list[str]]:
        row_number = 0
        try:
            for row in self._make_reader(self.separator):
                row_number += 1
                line = "".join(row)
                if line.isascii() and "\n" not in line and "'" not in line:
                    yield list(map(str.strip, row))
                    continue
                if any(self._has_unclosed_quote(cell, len(row)) for cell in row if "\n" in cell):
                    raise csv.Error("a quotation mark is not closed")
                yield [to_cell_text(cell) for cell in row]
        except csv.Error as error:
            raise InputError(
                f"{self.path}, near row {max(row_number, 1)}: {error}. Check its quotation marks."
            ) from error

    def encode_without_rows(self, row_numbers: Collection[int]) -> bytes:
        """Return the bytes of a text table's file, without the 1-based rows ``row_numbers``."""
        content = Path(self.path).read_bytes()
        # Latin-1 round-trips every byte, and the other narrow encodings share its line endings.
        encodings = (name for name in _WIDE_ENCODINGS if content.startswith("\ufeff".encode(name)))
        encoding = next(encodings, "latin-1")
        lines = io.StringIO(content.decode(encoding), newline="").readlines()
        reader, start = self._make_reader(self.separator), 0
        for row_number, _ in enumerate(reader, 1):
            if row_number in row_numbers:
                lines[start : reader.line_num] = [""] * (reader.line_num - start)
            start = reader.line_num
        return "".join(lines).encode(encoding)

    def _has_unclosed_quote(self, cell: str, width: int) -> bool:
        """Return True if a multi-line ``cell`` contains the following rows, not free text."""
        lines = cell.split("\n")[1:]
        full_row_count = sum(line.count(self.separator) >= max(width - 1, 1) for line in lines)
        return full_row_count > 0 and (
            self.text.count(b'"') % 2 == 1 or full_row_count >= max(len(lines) - 1, 2)
        )


def find_header_row(
    head: Sequence[Sequence[str]], expected_columns: Collection[str] = ()
) -> int | None:
    """Return the row with the most ``expected_columns``, or else the first of the modal width."""
    cell_counts = [sum(map(bool, row)) for row in head]
    expected, has_letter = set(expected_columns), _NON_NUMERIC_LETTER.search
    text_cells = (filter(has_letter, row) if has_letter("".join(row)) else () for row in head)
    match_counts = [len(expected.intersection(map(to_column_key, cells))) for cells in text_cells]
    if any(match_counts):
        return max(range(len(head)), key=lambda row: (match_counts[row], cell_counts[row], -row))
    widths = Counter(count for count in cell_counts if count)
    if not widths:
        return None
    modal_width = max(widths, key=lambda width: (widths[width], width))
    # A header may leave the first column unnamed. A title fills one cell, or two as "Date:, ...".
    for index, (row, count) in enumerate(zip(head, cell_counts, strict=True)):
        if count >= modal_width or (count == modal_width - 1 and count > 0 and not row[0]):
            return index
    return None


def _read_as_utf8(path: Path) -> bytes:
    content = path.read_bytes()
    if not content.isascii():  # ASCII is valid UTF-8, and needs no import.
        from charset_normalizer import from_bytes

        # A sample of one character disables the language statistics, which misread short tables.
        matches = from_bytes(content, steps=1, chunk_size=1, threshold=99, cp_isolation=_ENCODINGS)
        content = str(matches.best()).encode()
    if b"\r" in content:
        content = content.replace(b"\r\n", b"\n").replace(b"\r", b"\n")
    return content.rstrip(b"\0\x1a")


def _read_workbook(path: Path, expected_columns: Collection[str], sheet_key: str | None) -> bytes:
    """Convert the first sheet with an expected column, or else the first non-empty one, to TSV."""
    from python_calamine import CalamineError, CalamineWorkbook

    selected_rows: list = []
    try:
        with CalamineWorkbook.from_path(path) as workbook:
            for name in workbook.sheet_names:
                if sheet_key is not None and to_column_key(name) != sheet_key:
                    continue
                sheet = workbook.get_sheet_by_name(name, load_merged_cells=False)
                last_row, last_column = sheet.end or (0, 0)
                cell_count = (last_row + 1) * (last_column + 1)
                limits.check_limit(path, cell_count, limits.MAX_CELLS, "cells", "Save it as CSV.")
                rows = sheet.to_python(skip_empty_area=False) if sheet.end else []
                head_cells = (cell for row in rows[:MAX_HEAD_ROWS] for cell in row)
                if any(to_column_key(cell) in expected_columns for cell in head_cells):
                    selected_rows = rows
                    break
                selected_rows = selected_rows or rows
    except CalamineError as error:
        raise InputError(f"{path} is not a readable workbook ({error}). Save it again.") from error
    text = io.StringIO()
    csv.writer(text, delimiter="\t", lineterminator="\n").writerows(
        [" ".join(to_cell_text(cell).splitlines()) for cell in row] for row in selected_rows
    )
    return text.getvalue().encode()
