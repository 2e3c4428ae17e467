"""Parse and validate a trial table, collecting every error in it."""

import math
import os
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

import pandas as pd

from mienwave import limits
from mienwave.errors import InputError
from mienwave.io.tables.cells import MISSING_VALUES, AmbiguousNumberError, parse_number
from mienwave.io.tables.reader import parse_column, read_table
from mienwave.io.video.options import parse_interval, parse_person
from mienwave.issues import Issue
from mienwave.study.clocks import is_blink_sync
from mienwave.study.column_names import check_column_names, check_subject_names, merge_spellings
from mienwave.study.epochs import EPOCHS_NAME_PATTERN, expand_epoch_rows
from mienwave.study.events import normalize_event_name
from mienwave.study.trials import (
    InMemoryRecording,
    Study,
    Trial,
    TrialStreams,
    get_signal_name,
    is_recording_column,
)

ID_COLUMNS = ("subject", "session", "trial", "stimulus")
SIGNAL_COLUMNS = ("eeg", "video", "eeg_table", "face_table")
FILE_COLUMNS = (*SIGNAL_COLUMNS, "frame_times", "sync")
_TEXT_COLUMNS = ("eeg_event", "unit", "board", "channels", "electrodes", "peripheral")
_NUMERIC_COLUMNS = (
    *("eeg_start", "video_start", "face_start", "duration", "baseline", "event_number"),
    *("sfreq", "event_offset", "true_fps", "video_offset"),
)
TRIAL_COLUMNS = (*ID_COLUMNS, *FILE_COLUMNS, *_TEXT_COLUMNS, *_NUMERIC_COLUMNS, "face_baseline")
#: Labels that ``experiment`` writes. They and its ``online_*`` columns are never misspellings.
_EXPERIMENT_COLUMNS = (
    *("valence", "arousal", "intensity", "intended", "take", "eeg_lost", "video_lost"),
    *("full_screen", "simulated"),
)
_SUMMARY_ROW_NAMES = ("", "total", "sum", "mean", "average")
_SYNC_COLUMNS: tuple[str, ...] = ("frame_times", "sync", "video_offset")
_POSITIVE_COLUMNS = ("duration", "sfreq", "true_fps", "event_number")
#: A method is named after its signal, and these are the names of fusions and of abstention.
_RESERVED_SIGNAL_NAMES = ("fused", "sum", "rules", "both", "none", "video", "")

SourceResolver = Callable[[str], Path | InMemoryRecording]


class EmptyTableError(InputError):
    """A trial table has a header but no trials."""


def parse_trial_table(
    table: pd.DataFrame,
    directory: Path,
    name: str,
    path: Path | None,
    objects: Mapping[str, InMemoryRecording] | None = None,
) -> tuple[Study, list[Issue]]:
    """Return the study and the errors of a ``read_table``. Cells may name MNE ``objects``."""

    def resolve_file(cell: str) -> Path | InMemoryRecording:
        return (objects or {}).get(cell) or _resolve_path(directory, cell)

    source, column_list = table.attrs["source"], ", ".join(table.columns)
    if "subject" not in table:
        raise InputError(f"{source} has no column 'subject' among: {column_list}. Add one.")
    table, origins = _expand_epochs(table, resolve_file)
    if not any(map(is_recording_column, table)):
        raise InputError(
            f"{source} has no column that names recordings among: {column_list}. "
            f"Add one of: {', '.join(SIGNAL_COLUMNS)}, or another <name>_table."
        )
    limits.check_limit(source, len(table), limits.MAX_TRIALS, "rows", "Give each trial one row.")
    known_columns = _list_known_columns(table)
    checked = [c for c in table if c not in _EXPERIMENT_COLUMNS and not c.startswith("online_")]
    issues = list(check_column_names(checked, (*known_columns, "emotion")))
    label_columns = [column for column in table if column not in known_columns]

    rows: dict[int, dict[str, str]] = {}
    fields: dict[int, dict[str, Any]] = {}
    counts: Counter[str] = Counter()
    first_rows: dict[tuple[str, str, str], int] = {}
    for row, record in _normalize_cells(table, label_columns, issues).to_dict("index").items():
        cells = {key: cell for key, cell in record.items() if _is_filled(key, cell)}
        subject = cells.get("subject", "")
        is_comment = len(cells) <= 1 or subject.casefold() in _SUMMARY_ROW_NAMES
        if is_comment and not any(map(is_recording_column, cells)):
            issues.append(Issue("comment_row", location=f"row {row}"))
            continue
        counts[subject] += 1
        trial = cells.setdefault("trial", str(counts[subject]))
        first_row = first_rows.setdefault((subject, cells.get("session", ""), trial), row)
        errors = [] if subject else [Issue("subject_missing")]
        if subject and first_row != row:
            issue = Issue("duplicate_trial", subject=subject, trial=trial, first_row=first_row)
            errors.append(issue)
        stream_cells = {k: cells[k] for k in known_columns if k in cells and k not in ID_COLUMNS}
        rows[row] = cells
        fields[row] = _parse_stream_cells(stream_cells, table.attrs["marks"], resolve_file, errors)
        errors += _check_combinations(fields[row])
        issues += (error.with_trials((), f"row {row}", "error") for error in errors)
    if not rows:
        raise EmptyTableError(f"{source} has a header but no trials. Add a row for each.")
    issues += _assign_occurrences(fields)
    trials = []
    for row, cells in rows.items():
        subject, session, trial, stimulus = (cells.get(key, "") for key in ID_COLUMNS)
        signals = TrialStreams.from_columns(**fields[row], origin=origins.get(row))
        labels = {key: cells[key] for key in label_columns if key in cells}
        trials.append(Trial(subject, session, trial, stimulus, row, signals, labels))
    issues += check_subject_names([trial.subject for trial in trials])
    warnings = tuple(issue for issue in issues if issue.severity != "error")
    simulated = any(is_simulated(trial.columns) for trial in trials)
    study = Study(name, tuple(trials), path, warnings, simulated=simulated)
    return study, [issue for issue in issues if issue.severity == "error"]


def map_table_rows(path: Path) -> dict[int, int]:
    """Map each ``Trial.row`` to its row in ``path``. They differ if a row expands to epochs."""
    table = read_table(path, expected_columns=TRIAL_COLUMNS, normalize_names=True)
    expanded = _expand_rows(table, partial(_resolve_path, path.parent))
    if not expanded:
        return {row: row for row in table.index}
    return dict(enumerate((row for row, _ in expanded), 2))


def _is_filled(column: str, cell: str) -> bool:
    return bool(cell) if column in ID_COLUMNS else cell.casefold() not in MISSING_VALUES


def is_simulated(row: Mapping[str, str]) -> bool:
    return row.get("simulated", "").lower() not in ("", "no", "false", "0")


def _expand_rows(table: pd.DataFrame, resolve: SourceResolver) -> list[tuple[Any, dict[Any, Any]]]:
    """Return each trial's row number and cells, or an empty list if no row names epochs."""
    if "eeg" not in table or not table["eeg"].str.contains(EPOCHS_NAME_PATTERN, case=False).any():
        return []
    rows = []
    for row, cells in table.to_dict("index").items():
        filled = {key: cell for key, cell in cells.items() if cell}
        epoch_rows = expand_epoch_rows(resolve(cells["eeg"]), filled)
        rows += [(row, trial_cells) for trial_cells in epoch_rows or [cells]]
    return rows if any("origin" in cells for _, cells in rows) else []


def _expand_epochs(table: pd.DataFrame, resolve: SourceResolver) -> tuple[pd.DataFrame, dict]:
    """Expand each row of epochs to one row per epoch. Also return ``Onset.origin`` by row."""
    if not (rows := [cells for _, cells in _expand_rows(table, resolve)]):
        return table, {}
    origins = {number: row.pop("origin", None) for number, row in enumerate(rows, 2)}
    expanded = read_table(pd.DataFrame(rows, dtype=object), normalize_names=True)
    expanded.attrs = table.attrs | {"marks": expanded.attrs["marks"]}
    return expanded, origins


def _list_known_columns(table: pd.DataFrame) -> tuple[str, ...]:
    """List the columns that are not labels, with each further ``<name>_table`` and its start."""
    tables = [name for name in table if is_recording_column(name) and name not in SIGNAL_COLUMNS]
    for column in tables:
        if (signal := get_signal_name(column)) in _RESERVED_SIGNAL_NAMES:
            source = table.attrs["source"]
            raise InputError(f"{source}: a signal cannot be called {signal!r}. Rename {column}.")
    starts = [f"{get_signal_name(column)}_start" for column in tables]
    return (*TRIAL_COLUMNS, *tables, *starts, *(["person"] if _has_face_selector(table) else []))


def _normalize_cells(
    table: pd.DataFrame, label_columns: list[str], issues: list[Issue]
) -> pd.DataFrame:
    """Convert decimal commas in labels, and unify names that differ in case or zero padding."""
    normalized = table.copy()
    for column in table.columns.intersection(ID_COLUMNS):
        if table[column].str.fullmatch(r"(\d+\.0)?").all():  # Integers that pandas wrote as floats.
            normalized[column] = table[column].str.removesuffix(".0")
    for column in table.columns.intersection(["subject", "session", "stimulus"]):
        normalized[column], merged = merge_spellings(normalized[column].tolist())
        issues += [Issue("names_merged", column=column, names=names) for names in merged]
    for column in label_columns:
        cells = normalized[column].tolist()
        with suppress(InputError):
            if any("," in cell for cell in cells):
                cells = [f"{value:.15g}" for value in parse_column(table, column)]
        spellings: dict[str, str] = {}
        normalized[column] = [spellings.setdefault(cell.casefold(), cell) for cell in cells]
    return normalized


def _parse_stream_cells(
    cells: dict[str, str], marks: frozenset[str], resolve: SourceResolver, errors: list[Issue]
) -> dict[str, Any]:
    """Return the arguments of ``TrialStreams.from_columns``, and append to ``errors``."""
    fields: dict[str, Any] = {}
    for key, cell in cells.items():
        if key in _TEXT_COLUMNS:
            fields[key] = cell
        elif key == "sync" and is_blink_sync(cell):
            fields["blinks"] = True
        elif key in FILE_COLUMNS or is_recording_column(key):
            if cell.casefold() != "none":
                fields[key] = resolve(cell)
            if key != "eeg" and isinstance(fields.get(key), InMemoryRecording):
                errors.append(Issue("mne_object_outside_eeg", column=key))
        elif key in ("person", "face_baseline"):
            try:
                if key == "person":
                    parse_person(cell)
                fields[key] = cell if key == "person" else parse_interval(cell)
            except InputError as error:
                errors.append(Issue("invalid_cell", reason=str(error)))
        else:
            try:
                value = parse_number(cell, marks)
            except ValueError as error:
                is_ambiguous = isinstance(error, AmbiguousNumberError)
                code = "cell_ambiguous_number" if is_ambiguous else "cell_not_number"
                errors.append(Issue(code, column=key, value=cell))
                continue
            if (key in _POSITIVE_COLUMNS and value <= 0) or (key == "baseline" and value < 0):
                errors.append(Issue("cell_not_positive", column=key, value=cell))
            elif key == "event_number" and value % 1 > 0:
                errors.append(Issue("event_number_not_integer", value=cell))
            elif not math.isnan(value):
                fields[key] = value
    return fields


def _check_combinations(fields: dict[str, Any]) -> Iterator[Issue]:
    """Yield the conflicts between the parsed cells of one row."""
    uses_blinks = "blinks" in fields
    sync_columns = [key for key in _SYNC_COLUMNS if key in fields]
    sync_columns += ["sync"] if uses_blinks else []
    if fields.get("video_start") and (uses_blinks or "video_offset" in fields):
        sync_columns.append("video_start")
    if len(sync_columns) > 1:
        yield Issue("conflicting_sync_columns", first=sync_columns[0], second=sync_columns[1])
    if uses_blinks and fields.keys() & {"video", "face_table"} and "eeg" not in fields:
        yield Issue("blinks_without_eeg")
    if "eeg_event" in fields and "eeg_table" in fields and "eeg" not in fields:
        yield Issue("event_without_eeg")
    if "event_number" in fields and "eeg_event" not in fields:
        yield Issue("event_number_without_event")
    if "face_baseline" in fields and "face_table" in fields and "video" not in fields:
        yield Issue("face_baseline_without_video")


def _has_face_selector(table: pd.DataFrame) -> bool:
    """Return True if the column ``person`` selects a face, rather than holding names."""
    for cell in set(table.get("person", ())) if "video" in table else ():
        with suppress(InputError):
            return bool(parse_person(cell))
    return False


def _assign_occurrences(rows: dict[int, dict[str, Any]]) -> list[Issue]:
    """Replace ``event_number`` by ``occurrence`` in place. Without it, row order gives it."""
    rows_by_event, errors = defaultdict(list), []
    for row, fields in rows.items():
        if (event_number := fields.pop("event_number", None)) is not None:
            fields["occurrence"] = int(event_number) - 1
        if "eeg_event" in fields:
            rows_by_event[fields.get("eeg"), normalize_event_name(fields["eeg_event"])].append(row)
    for event_rows in rows_by_event.values():
        unnumbered = [row for row in event_rows if "occurrence" not in rows[row]]
        if 0 < len(unnumbered) < len(event_rows):
            errors.append(Issue("event_number_missing", "error", location=f"row {unnumbered[0]}"))
        for occurrence, row in enumerate(unnumbered):
            rows[row] |= {"occurrence": occurrence, "event_rows": len(unnumbered)}
    return errors


def _resolve_path(directory: Path, cell: str) -> Path:
    """Resolve a path as Windows would: with backslashes, and case-insensitively."""
    text = cell.strip('"').replace("\\", "/").replace("\0", "?")
    path = Path(os.path.abspath(directory / os.path.expanduser(text)))  # noqa: PTH100, PTH111
    with suppress(OSError):
        match = path if path.exists() else _match_path_case(path)
        if match is path or match.exists():
            # Only directory links are resolved, since DataLad's file links point to hashed names.
            return match.parent.resolve() / match.name
    return path


def _match_path_case(path: Path) -> Path:
    matched = Path(path.anchor)
    for part in path.parts[1:]:
        if not (matched / part).exists():
            key = _normalize_file_name(part)
            names = [f.name for f in matched.iterdir() if _normalize_file_name(f.name) == key]
            part = names[0] if len(names) == 1 else part
        matched /= part
    return matched


def _normalize_file_name(name: str) -> str:
    return unicodedata.normalize("NFC", name).casefold()
