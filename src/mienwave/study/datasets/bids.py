"""BIDS: selected rows of events.tsv are trials. Unlike ``load_dataset``, it takes a selection."""

import re
from collections import Counter
from dataclasses import replace
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from mienwave.errors import InputError, check_choice
from mienwave.io.eeg.bids import find_sidecar, parse_entities
from mienwave.io.tables.cells import MISSING_VALUES, to_column_key
from mienwave.io.tables.reader import parse_column, read_table
from mienwave.issues import Issue
from mienwave.report.messages.study_sources import format_event_summary
from mienwave.study.events import EventSelection, normalize_event_name
from mienwave.study.paths import get_natural_sort_key, list_files
from mienwave.study.trial_table import TRIAL_COLUMNS, parse_trial_table
from mienwave.study.trials import Study

_TARGET_COLUMNS = ("emotion", "valence", "arousal")
#: The columns that are searched first for an event's name.
_EVENT_NAME_COLUMNS = ("trial_type", "value")
_TIMING_COLUMNS = ("onset", "duration", "sample", "response_time")
_TRIGGER_CODE_PATTERN = r"(?i)(.*/)?(s|r|din|trigger)?[ _]*-?\d+(\.0*)?"
#: Events are not trials if a larger fraction overlaps, or if codes have a shorter median duration.
_MAX_OVERLAP_FRACTION, _MIN_DURATION_S = 0.1, 1.0


class AmbiguousEventsError(InputError):
    """It cannot be determined which events are trials."""


def select_trial_events(
    directory: Path, events: pd.DataFrame, selection: EventSelection, issues: list[Issue]
) -> pd.DataFrame:
    """Select the rows of ``read_events`` that are trials, each with its duration and label."""
    trials = _select_events(directory, events, selection, issues)
    if selection.duration is not None:
        trials = trials.assign(duration=selection.duration)
    has_duration = trials["duration"] > 0
    trials = trials.assign(duration=trials["duration"].where(has_duration, trials["_until_next"]))
    if not has_duration.all():
        issues.append(Issue("bids_durations_missing", path=directory, count=(~has_duration).sum()))
    if trials.columns.isin(_TARGET_COLUMNS).any():
        return trials
    if not selection:
        issues += _check_default_events(directory, events, trials, has_duration.all())
    return trials.assign(emotion=trials["trial_type"]) if "trial_type" in trials else trials


def read_events(recordings: list[Path], issues: list[Issue]) -> pd.DataFrame:
    """Concatenate the recordings' events, each in time order. Missing text is an empty string."""
    tables, missing_sidecars = [], []
    for index, recording in enumerate(recordings):
        if (path := find_sidecar(recording, "events")) is None:
            missing_sidecars.append(recording.name)
            continue
        try:
            table = read_table(path, expected_columns=("onset", "duration"), normalize_names=True)
            onsets = parse_column(table, "onset")
            durations = parse_column(table, "duration") if "duration" in table else np.nan
        except InputError as error:
            issues.append(Issue("bids_events_unreadable", path=recording, reason=str(error)))
            continue
        if missing_onset_count := np.isnan(onsets).sum():
            issues.append(Issue("bids_onsets_missing", path=path, count=missing_onset_count))
        table = table.map(lambda cell: "" if cell.casefold() in MISSING_VALUES else cell)
        next_onsets = np.append(np.unique(onsets[~np.isnan(onsets)]), np.nan)
        until_next = next_onsets[np.searchsorted(next_onsets[:-1], onsets, "right")] - onsets
        table = table.assign(onset=onsets, duration=durations)
        table = table.assign(_until_next=until_next, _recording=index)
        table.attrs.clear()
        tables.append(table.dropna(subset="onset").sort_values("onset", kind="stable"))
    if missing_sidecars:
        issues.append(Issue("bids_events_missing", names=missing_sidecars))
    if not tables:
        return pd.DataFrame()
    events = pd.concat(tables, ignore_index=True)
    text = list_text_columns(events)
    events[text] = events[text].fillna("")
    return events


def list_text_columns(events: pd.DataFrame) -> list[str]:
    """List the columns that may name an event, the usual ones first."""
    others = [key for key in events if key not in (*_EVENT_NAME_COLUMNS, *_TIMING_COLUMNS)]
    return [key for key in (*_EVENT_NAME_COLUMNS, *others) if key in events and key[:1] != "_"]


def _select_default_events(events: pd.DataFrame) -> pd.DataFrame:
    """Select the labelled events; else, per recording, those with a duration; else all."""
    labelled = events.loc[:, events.columns.isin(_TARGET_COLUMNS)].ne("").any(axis=1)
    if labelled.any():
        return events[labelled]
    has_duration = events["duration"] > 0
    selected = has_duration | ~has_duration.groupby(events["_recording"]).transform("any")
    return events.loc[selected, ~events.columns.isin(_TARGET_COLUMNS)]


def _check_default_events(
    directory: Path, events: pd.DataFrame, trials: pd.DataFrame, has_durations: bool
) -> list[Issue]:
    """Raise AmbiguousEventsError if ``trials`` appear to be triggers or key presses."""
    filled = (key for key in _EVENT_NAME_COLUMNS if key in trials and trials[key].ne("").any())
    column = next(filled, None)
    names = trials[column][trials[column] != ""] if column else pd.Series(dtype=object)
    are_codes = len(names) > 0 and names.str.fullmatch(_TRIGGER_CODE_PATTERN).all()
    ends = (trials["onset"] + trials["duration"]).groupby(trials["_recording"]).cummax()
    # Times are rounded, so a trial may appear to end just after the next begins.
    overlap_fraction = (trials["onset"] < ends.groupby(trials["_recording"]).shift() - 0.05).mean()
    are_short = not has_durations or trials["duration"].median() < _MIN_DURATION_S
    if overlap_fraction <= _MAX_OVERLAP_FRACTION and not are_codes:
        return []
    example = names.iloc[0] if len(names) else "NAME"
    counts = _count_event_values(events)
    values: dict[str, Any] = {"path": directory, "example": example, "counts": counts}
    if overlap_fraction > _MAX_OVERLAP_FRACTION:
        values["fraction"], code = overlap_fraction, "bids_events_overlap"
    elif are_short:
        code = "bids_events_are_codes"
    else:
        return [Issue("bids_codes_as_classes", column=column, **values)]
    issue = Issue(code, "error", event_count=len(trials), **values)
    raise AmbiguousEventsError(issue.message, [issue])


def _count_event_values(events: pd.DataFrame) -> list[tuple[str, list[tuple[str, int]]]]:
    """Return the first text columns with their value counts, most frequent first."""
    counts = {key: Counter(filter(None, events[key])) for key in list_text_columns(events)[:8]}
    return [(key, counter.most_common()) for key, counter in counts.items() if counter]


def _select_events(
    directory: Path, events: pd.DataFrame, selection: EventSelection, issues: list[Issue]
) -> pd.DataFrame:
    """Select and label the events as ``selection`` specifies."""
    labels = None
    if selection.label is not None:
        name, key = f"label column of {directory}:", to_column_key(selection.label)
        labels = events[check_choice(name, key, list_text_columns(events))]
    if not selection.events:
        if labels is None:
            return _select_default_events(events)
        return events.assign(emotion=labels)[labels != ""]
    column, label_by_value = _find_event_column(directory, events, selection.events)
    if column != "trial_type":
        issues.append(Issue("bids_event_column", path=directory, column=column))
    selected = events[column].isin(label_by_value)
    requested_labels = events[column].map(label_by_value).fillna("")
    has_targets = events.columns.isin(_TARGET_COLUMNS).any()
    if labels is None and has_targets and not requested_labels.ne("").any():
        return events[selected]
    labels = events[column] if labels is None else labels
    return events.assign(emotion=requested_labels.where(requested_labels != "", labels))[selected]


def _find_event_column(
    directory: Path, events: pd.DataFrame, requested: dict[str, str]
) -> tuple[str, dict[str, str]]:
    """Return the first column with all ``requested`` events, and each matching value's label."""
    columns, names = list_text_columns(events), list(requested)
    prefix, colon, rest = names[0].partition(":")
    if colon and to_column_key(prefix) in columns:
        columns, names[0] = [to_column_key(prefix)], rest
    best_missing = names
    for column in columns:
        values = {value: normalize_event_name(value) for value in events[column].unique() if value}
        matches = [
            [value for value, key in values.items() if key == pattern or fnmatchcase(key, pattern)]
            for pattern in map(normalize_event_name, names)
        ]
        if all(matches):
            pairs = reversed([*zip(matches, requested.values(), strict=True)])
            return column, {value: label for matched, label in pairs for value in matched}
        missing = [name for name, matched in zip(names, matches, strict=True) if not matched]
        best_missing = min(best_missing, missing, key=len)
    raise InputError(
        f"{directory} has no event {', '.join(map(repr, best_missing))} in one column with the "
        f"others. {format_event_summary(_count_event_values(events))}"
    )


_RECORDING_PATTERN = re.compile(r"sub-.+_eeg\.(edf|bdf|vhdr|set|fif|gdf|cnt)", re.I)
#: The columns of a trial table that events.tsv may have too. BIDS itself specifies no video.
_PASSTHROUGH_COLUMNS = (
    *("stimulus", "baseline", "video", "video_start", "face_table", "frame_times", "sync"),
    *("video_offset", "true_fps"),
)


def is_bids(directory: Path) -> bool:
    return (directory / "dataset_description.json").is_file()


def scan_bids(directory: Path, selection: EventSelection) -> tuple[Study, list[Issue]]:
    """Return the study and its errors."""
    try:
        rows, issues = build_bids_table(directory, selection)
        errors = []
    except AmbiguousEventsError as error:
        # With one row per recording, `inspect` can still describe the data set.
        rows = _build_table(_find_recordings(directory, []), None)
        issues, errors = [], list(error.issues)
    table = read_table(rows, normalize_names=True)
    table.attrs["source"] = f"The trials of {directory}"
    study, table_errors = parse_trial_table(table, directory, directory.name, directory)
    return replace(study, issues=tuple(issues)), errors + table_errors


def build_bids_table(
    directory: Path, selection: EventSelection
) -> tuple[pd.DataFrame, list[Issue]]:
    """Return the trial table of the selected events, and its warnings."""
    issues: list[Issue] = []
    recordings = _find_recordings(directory, issues)
    events = read_events(recordings, issues)
    if events.empty:
        if selection:
            causes = " ".join(map(str, issues[:3]))
            raise InputError(f"{directory} has no events to select from. {causes}", issues)
        return _build_table(recordings, None), issues
    trials = select_trial_events(directory, events, selection, issues)
    if selection.events or selection.label:
        used_indices = trials["_recording"].unique()
        if names := [path.name for i, path in enumerate(recordings) if i not in used_indices]:
            issues.append(Issue("bids_recordings_unselected", names=names))
        return _build_table(recordings, trials, keep_empty=False), issues
    return _build_table(recordings, trials), issues


def _find_recordings(directory: Path, issues: list[Issue]) -> list[Path]:
    subject_directories = sorted(directory.glob("[Ss]ub-*/"), key=get_natural_sort_key)
    candidates = (file for path in subject_directories for file in list_files(path, 2))
    files = [file for file in candidates if _RECORDING_PATTERN.fullmatch(file.name)]
    if not files:
        raise InputError(f"{directory} is a BIDS data set without EEG. Check the path.")
    recordings = list({file.with_suffix(""): file for file in reversed(files)}.values())[::-1]
    if len(recordings) < len(files):
        duplicates = [file.name for file in files if file not in recordings]
        issues.append(Issue("bids_duplicate_formats", names=duplicates))
    if broken_links := [file.name for file in recordings if not file.exists()]:
        issues.append(Issue("bids_broken_links", names=broken_links))
    return recordings


def _build_table(
    recordings: list[Path], trials: pd.DataFrame | None, *, keep_empty: bool = True
) -> pd.DataFrame:
    """Build a row for each trial and, with ``keep_empty``, for each recording that has none."""
    by_recording: dict[Any, list[dict[Any, Any]]] = {}
    if trials is not None:
        text_columns = list_text_columns(trials)
        columns = [k for k in text_columns if k in _PASSTHROUGH_COLUMNS or k not in TRIAL_COLUMNS]
        columns += trials.columns.intersection(["response_time"]).tolist()
        durations = trials["duration"].round(6)
        cells = trials[columns].assign(eeg_start=trials["onset"], duration=durations)
        if "stim_file" in cells and "stimulus" not in cells:
            cells["stimulus"] = cells["stim_file"]
        for key, group in cells.groupby(trials["_recording"]):
            by_recording[key] = group.to_dict("records")
    rows: list[dict[Any, Any]] = []
    counts: Counter[tuple[str, str]] = Counter()
    for index, path in enumerate(recordings):
        entities = parse_entities(path)
        parent_entities = dict(part.name.lower().partition("-")[::2] for part in path.parents[:3])
        subject, session = entities["sub"], entities.get("ses", parent_entities.get("ses", ""))
        task_and_run = {key: entities[key] for key in ("task", "run") if key in entities}
        for trial in by_recording.get(index, [{}] if keep_empty else []):
            counts[subject, session] += 1
            row = {"subject": subject, "session": session, "trial": counts[subject, session]}
            rows.append({**row, "eeg": path, **trial, **task_and_run})
    return pd.DataFrame(rows, dtype=object)
