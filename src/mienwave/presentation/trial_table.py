"""Synchronise ``trials.csv`` with the session logs, tolerating edits by a spreadsheet."""

import re
from collections.abc import Collection, Iterable
from contextlib import suppress
from pathlib import Path

import pandas as pd

from mienwave.errors import InputError, emit_warning
from mienwave.io.files import format_csv_header, write_text
from mienwave.io.tables.cells import CellGrid, to_column_key
from mienwave.io.tables.reader import parse_cell, read_table
from mienwave.issues import Issue
from mienwave.presentation.session_log import Row, SessionLog, get_take, read_log
from mienwave.study.validation import SESSION_LOG_NAME

TABLE_FILENAME = "trials.csv"
_NUMERIC_COLUMNS = ("eeg_start", "video_start", "duration", "baseline", "eeg_lost", "video_lost")
_RECORDING_PATH = re.compile(
    r"sub-(?P<subject>[^/\\]+)[/\\]ses-(?P<session>[^/\\]+)[/\\]run-\d+\.\w+"
)
# IDs that spreadsheets convert to dates, such as 1-2 or MAR01, and the converted forms.
_MONTH = "(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*"
_DATE_LIKE_NAME = re.compile(rf"\d+([-.]\d+)+|{_MONTH}-?\d+|\d+-?{_MONTH}", re.I)
_SPREADSHEET_DATE = re.compile(r"\d+[-. ]+[^\W\d]{3}|[^\W\d]{3}[-. ]+\d+|\d+[-./]\d+[-./]\d+")


def is_spreadsheet_variant(name: str, cell: str) -> bool:
    """Return True if a spreadsheet may have converted ``name`` to ``cell``, as ``05`` to ``5``."""
    with suppress(ValueError):
        return float(name) == float(cell.replace(",", "."))
    return bool(_DATE_LIKE_NAME.fullmatch(name) and _SPREADSHEET_DATE.fullmatch(cell))


def parse_recording_ids(row: Row) -> dict[str, str]:
    """Return the subject and session IDs in the path of the recording of ``row``, if any."""
    paths = (_RECORDING_PATH.fullmatch(str(row.get(column, ""))) for column in ("eeg", "video"))
    return next((path.groupdict() for path in paths if path), {})


class TrialTableFile:
    """A study's trial table, with subject and session IDs restored to their recorded spelling.

    ``rows`` are keyed by ``to_column_key``. The header's original spelling is preserved on writing.
    """

    def __init__(self, study: Path) -> None:
        self.study, self.file = study, study / TABLE_FILENAME
        self.rows: list[Row] = []
        self._header: dict[str, str] = {}
        self._title: list[list[str]] = []
        self._comments: list[list[str]] = []
        self._changed = False
        if not self.file.exists():
            return
        table = read_table(self.file, expected_columns=("subject",))
        self._store_non_data_rows(table)
        self._header = {to_column_key(name): name for name in table.columns}
        table.columns = pd.Index(self._header)
        if "subject" not in table:
            raise InputError(f"{self.file} has no column subject. Record to another directory.")
        for index, row in table.to_dict("index").items():
            for column in (name for name in _NUMERIC_COLUMNS if "," in row.get(name, "")):
                # New rows use decimal points, so decimal commas are converted.
                row[column] = parse_cell(table, index, column, row[column])
            for column, name in parse_recording_ids(row).items():
                if row.get(column, name) != name and is_spreadsheet_variant(name, row[column]):
                    row[column], self._changed = name, True
            self.rows.append(row)

    def _store_non_data_rows(self, table: pd.DataFrame) -> None:
        """Store the title lines above the header and the comment lines below it."""
        lines = self._title
        for line_number, cells in enumerate(CellGrid(self.file, ("subject",)).iter_rows(), 1):
            non_empty = [cell for cell in cells if cell]
            if "subject" in map(to_column_key, non_empty) and set(non_empty) <= set(table.columns):
                lines = self._comments
            elif non_empty and line_number not in table.index:
                lines.append(non_empty)

    def sync_with_logs(self, current_log: SessionLog, required_trials: Collection[int]) -> None:
        """Merge all session logs into the table, and write it if it changed.

        Rows that the user deleted are not restored, except ``required_trials`` of ``current_log``.
        """
        for log in [*self._iter_other_logs(current_log), current_log]:
            self._merge_log(log, required_trials if log is current_log else ())
        if self._changed:
            keys = dict.fromkeys([*self._header, *(key for row in self.rows for key in row)])
            header = [self._header.get(key, key) for key in keys]
            rows = ([row.get(key) for key in keys] for row in self.rows)
            lines: list[Iterable[object]] = [*self._title, header, *rows, *self._comments]
            write_text("".join(map(format_csv_header, lines)), self.file)

    def _iter_other_logs(self, current_log: SessionLog) -> Iterable[SessionLog]:
        for file in sorted(self.study.glob(f"sub-*/ses-*/{SESSION_LOG_NAME}")):
            with suppress(InputError, OSError):  # Reported when that session is opened.
                log = read_log(file)
                if _get_ids(log) != _get_ids(current_log):
                    yield log

    def _merge_log(self, log: SessionLog, required_trials: Collection[int]) -> None:
        ids = _get_ids(log)
        table_rows = {
            str(row.get("trial")).removesuffix(".0"): row
            for row in self.rows
            if ids.items() <= (parse_recording_ids(row) or row).items()
        }
        # If the user changed the session's IDs in the table, new rows get the changed IDs.
        current_ids = {key: row[key] for row in table_rows.values() for key in ids if row.get(key)}
        builtin_columns = {name for take in log["takes"] for name in take.get("replaced", ())}
        outdated = False
        for row in log["trials"]:
            is_new = get_take(log, row).get("listed") is False
            existing = table_rows.get(str(row["trial"]))
            if existing is None:
                if not (is_new or outdated or row["trial"] in required_trials):
                    continue
            else:
                take = str(existing.get("take", "")).removesuffix(".0")
                if take == str(row["take"]) or not (take or is_new):
                    continue
                if not is_new:  # A stale copy overwrote the table, so later rows are missing too.
                    outdated = True
                    values = {"file": self.file, "subject": log["subject"], "trial": row["trial"]}
                    emit_warning(Issue("rejected_take_replaced", **values))
                self.rows = [other for other in self.rows if other is not existing]
            user_cells = {k: v for k, v in (existing or {}).items() if k not in builtin_columns}
            self.rows.append(user_cells | row | current_ids)
            self._changed = True


def _get_ids(log: SessionLog) -> dict[str, str]:
    return {"subject": log["subject"], "session": log["session"]}
