"""Draft a trial table from a directory's file names, pairing only unambiguous matches."""

import re
from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any

import pandas as pd

from mienwave.errors import InputError
from mienwave.io.eeg.mne_files import find_header_file
from mienwave.io.eeg.sample_tables import NotEegError, NoWaveformError
from mienwave.io.features.feature_formats import has_face_measures
from mienwave.io.tables.cells import TABLE_SUFFIXES
from mienwave.io.video.container import VIDEO_SUFFIXES
from mienwave.issues import Issue
from mienwave.recordings.eeg import EEG_SUFFIXES, open_eeg
from mienwave.recordings.feature_tables import FeatureFile
from mienwave.study.clocks import is_blink_sync
from mienwave.study.datasets.bids import build_bids_table, is_bids
from mienwave.study.events import EventSelection, format_event_counts
from mienwave.study.paths import list_files, pair_files, parse_path_entities, split_path_tokens
from mienwave.study.simulator.design import GROUND_TRUTH_DIRECTORY
from mienwave.study.stimulus_log import StimulusLog, read_stimulus_log
from mienwave.study.trial_table import FILE_COLUMNS
from mienwave.study.triggers import build_trigger_rows

_COLUMNS = ("subject", "session", "eeg", "eeg_table", "video", "face_table", "emotion")
_LEADING_COLUMNS = (
    *("subject", "session", "trial", "stimulus", "eeg", "eeg_event", "event_number", "duration"),
    *("video", "face_table", "sync", "emotion"),
)
_VIDEO_COLUMNS = ("video", "face_table")
_MIN_EEG_SFREQ = 20  # In Hz. A table with a lower rate may be a log.


def draft_table(
    directory: Path, relative_to: Path, selection: EventSelection
) -> tuple[pd.DataFrame, list[Issue]]:
    """Return a row per recording, pair of recordings or selected event, and the open issues."""
    if is_bids(directory):
        if selection.log is not None:
            raise InputError(f"{directory} is BIDS, whose logs are its events.tsv. Omit log.")
        return _draft_from_bids(directory, relative_to, selection)
    # A recording that consists of several files is listed once.
    all_files = dict.fromkeys(map(find_header_file, list_files(directory, 5)))
    files = [f for f in all_files if GROUND_TRUTH_DIRECTORY not in f.relative_to(directory).parts]
    if selection:
        table, issues = _draft_from_triggers(directory, files, relative_to, selection)
    else:
        table, issues = _draft_from_files(directory, files, relative_to)
    return table.assign(simulated="yes") if len(files) < len(all_files) else table, issues


def _draft_from_files(
    directory: Path, candidates: list[Path], relative_to: Path
) -> tuple[pd.DataFrame, list[Issue]]:
    issues: list[Issue] = []
    groups: defaultdict[tuple[str, ...], list[tuple[str, Path]]] = defaultdict(list)
    for file, column in _classify_files(candidates, issues).items():
        groups[split_path_tokens(file.relative_to(directory))].append((column, file))
    if not groups:
        message = f"{directory} holds no trials.csv, no known data set and no recording."
        raise InputError(f"{message} Check the path. {' '.join(map(str, issues[:3]))}", issues)
    rows = []
    for files in groups.values():
        is_eeg = [column.startswith("eeg") for column, _ in files]
        is_one_trial = len(set(is_eeg)) == len(is_eeg)
        if not is_one_trial:
            issues.append(Issue("draft_ambiguous_group", names=[file.name for _, file in files]))
        for members in [files] if is_one_trial else [[member] for member in files]:
            paths = {column: _format_relative_path(file, relative_to) for column, file in members}
            rows.append({**parse_path_entities(members[0][1].relative_to(directory)), **paths})
    table = pd.DataFrame(rows, columns=_COLUMNS, dtype=object).fillna("")
    table = table.loc[:, table.ne("").any() | table.columns.isin(["subject", "emotion"])]
    issues += _check_empty_cells(table, subject="file_names", emotion="file_names")
    has_eeg, has_face = (table.filter(regex=p).ne("").any(axis=1) for p in ("^eeg", "video|face"))
    if has_eeg.any() and has_face.any():
        if unpaired_count := (has_eeg != has_face).sum():
            issues.append(Issue("draft_unpaired_files", count=unpaired_count))
        issues.append(Issue("draft_common_start"))
    return table, issues


def _check_empty_cells(table: pd.DataFrame, **hints: str) -> Iterator[Issue]:
    for column, hint in hints.items():
        if row_count := table[column].eq("").sum():
            yield Issue("draft_empty_cells", column=column, row_count=row_count, hint=hint)


def _draft_from_triggers(
    directory: Path, files: list[Path], relative_to: Path, selection: EventSelection
) -> tuple[pd.DataFrame, list[Issue]]:
    """Build a row for each selected trigger, with the video and the log of its recording."""
    issues: list[Issue] = []
    logs = _read_logs(directory, files, selection, issues)
    files_by_column: defaultdict[str, list[Path]] = defaultdict(list)
    for file, column in _classify_files([f for f in files if f not in logs], issues).items():
        files_by_column[column].append(file)
    if not (recordings := files_by_column["eeg"]):
        raise InputError(f"{directory} holds no EEG recording, so no triggers. Check the path.")
    if not selection.events:
        raise InputError(
            "Select the triggers that start a trial, as in --events 11=happiness,13=sadness. "
            f"{recordings[0]} has: {format_event_counts(open_eeg(recordings[0]))}."
        )
    videos = {c: pair_files(recordings, files_by_column[c], directory) for c in _VIDEO_COLUMNS}
    log_subjects = {file: log.participant for file, log in logs.items()}
    log_paths = pair_files(recordings, list(logs), directory, log_subjects)

    rows: list[dict[str, Any]] = []
    for file in recordings:
        log = logs[log_paths[file]] if file in log_paths else None
        try:
            recording = open_eeg(file)
        except InputError as error:
            issues.append(Issue("draft_file_skipped", reason=str(error)))
            continue
        cells = parse_path_entities(file.relative_to(directory))
        cells["eeg"] = _format_relative_path(file, relative_to)
        cells["subject"] = cells["subject"] or (log.participant if log else "")
        for column in (column for column in _VIDEO_COLUMNS if file in videos[column]):
            cells[column] = _format_relative_path(videos[column][file], relative_to)
            cells["sync"] = "blinks"
        for row in build_trigger_rows(recording, log, selection, issues):
            rows.append(cells | row | {"emotion": row["emotion"] or cells["emotion"]})
    if not rows:
        raise InputError(f"No trial is left to draft. {' '.join(map(str, issues[-3:]))}", issues)
    issues += _check_unpaired("video", recordings, files_by_column["video"], videos["video"])
    issues += _check_unpaired("log", recordings, list(logs), log_paths)

    table = pd.DataFrame(rows, dtype=object).fillna("")
    other_columns = [column for column in table if column not in _LEADING_COLUMNS]
    table = table.reindex(columns=[*_LEADING_COLUMNS, *other_columns], fill_value="")
    table["trial"] = table.groupby(["subject", "session"]).cumcount() + 1
    hints = {"subject": "file_names", "emotion": "emotion", "duration": "duration"}
    issues += _check_empty_cells(table, **hints)
    return table.loc[:, table.ne("").any() | table.columns.isin(hints)], list(dict.fromkeys(issues))


def _read_logs(
    directory: Path, files: list[Path], selection: EventSelection, issues: list[Issue]
) -> dict[Path, StimulusLog]:
    """Read the tables whose path suffix matches ``selection.log``, case-insensitively."""
    if selection.log is None:
        if selection.label is not None:
            raise InputError("label names a column of the logs. Give those too, as --log '*.csv'.")
        return {}
    pattern = selection.log.replace("\\", "/").removeprefix("./").casefold()
    pattern = re.sub(r"\{\w*\}", "*", pattern)
    logs = {}
    for file in files:
        path = file.absolute().as_posix().casefold()
        matches = fnmatchcase(path, pattern) or fnmatchcase(path, f"*/{pattern}")
        if matches and path.endswith(TABLE_SUFFIXES) and not _is_signal_table(file):
            try:
                logs[file] = read_stimulus_log(file)
            except InputError as error:
                issues.append(Issue("draft_log_unreadable", reason=str(error)))
    if not logs:
        raise InputError(
            f"No log in {directory} matches {selection.log!r}. Give a quoted pattern for its "
            f"tables, such as 'logs/*.csv'. {' '.join(map(str, issues[:3]))}"
        )
    return logs


def _is_signal_table(file: Path) -> bool:
    """Return True for tables other than logs that a pattern such as ``*.csv`` also matches."""
    with suppress(InputError):
        if FeatureFile(file).format.is_video:
            return True
    with suppress(InputError):
        recording = open_eeg(file)
        return recording.sfreq >= _MIN_EEG_SFREQ and bool(recording.channels)
    return file.stem.lower() == "trials"


def _check_unpaired(
    kind: str, recordings: list[Path], candidates: list[Path], paired: dict[Path, Path]
) -> Iterator[Issue]:
    if paths := [file for file in recordings if candidates and file not in paired]:
        yield Issue("draft_unpaired_recordings", kind=kind, paths=paths)
    if paths := [file for file in candidates if file not in paired.values()]:
        yield Issue("draft_unpaired_candidates", kind=kind, paths=paths)


def _draft_from_bids(
    directory: Path, relative_to: Path, selection: EventSelection
) -> tuple[pd.DataFrame, list[Issue]]:
    table, issues = build_bids_table(directory.absolute(), selection)
    table = table.fillna("")
    for column in table.columns.intersection(FILE_COLUMNS):
        for row, cell in table[column].items():
            if cell and not is_blink_sync(cell):
                table.loc[row, column] = _format_relative_path(directory / cell, relative_to)
    return table.loc[:, table.ne("").any()], issues


def _classify_files(files: list[Path], issues: list[Issue]) -> dict[Path, str]:
    """Map each file that is a recording to its column in the trial table."""
    columns, logs = {}, []
    for file in files:
        try:
            if column := _classify_file(file, issues):
                columns[file] = column
        except NotEegError:
            logs.append(file)
        except InputError as error:
            issues.append(Issue("draft_file_skipped", reason=str(error)))
    if logs:
        issues.append(Issue("draft_event_tables_skipped", count=len(logs), example=logs[0]))
    return columns


def _classify_file(file: Path, issues: list[Issue]) -> str | None:
    name = file.name.lower()
    if file.suffix.lower() in VIDEO_SUFFIXES:
        return "video"
    if not name.endswith(EEG_SUFFIXES) or file.stem.lower() == "trials":
        return None
    if not name.endswith(TABLE_SUFFIXES):
        return "eeg"
    features = None
    with suppress(InputError):
        features = FeatureFile(file)
    if features and (features.format.is_video or has_face_measures(features.names)):
        if len(features.recordings) > 1:
            raise InputError(features.multiple_recordings_issue.message)
        try:
            features.build_table("", None)
        except InputError as error:
            issues.append(Issue("unreadable_file", reason=str(error)))
        return "face_table"
    try:
        open_eeg(file)
    except NoWaveformError:
        if features is None:
            raise
        features.build_single_table()
        return "eeg_table"
    return "eeg"


def _format_relative_path(file: Path, directory: Path) -> str:
    file, directory = file.absolute(), directory.absolute()
    return (file.relative_to(directory) if file.is_relative_to(directory) else file).as_posix()
