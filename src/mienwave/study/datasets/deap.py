"""DEAP (Koelstra et al. 2012), from its BDF, Python or MATLAB format.

The preprocessed arrays are in the order of the stimuli, while videos and triggers are in the order
of presentation, which differs for each participant. Only the ratings table joins the two.
"""

import re
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from mienwave.errors import InputError
from mienwave.io.eeg.trial_arrays import DEAP_BASELINE_S, read_array, read_deap_duration
from mienwave.io.tables.cells import TABLE_SUFFIXES
from mienwave.io.tables.reader import parse_column, read_table
from mienwave.issues import Issue
from mienwave.recordings.eeg import open_eeg
from mienwave.study.datasets import make_empty_dataset_error
from mienwave.study.events import find_event_onsets
from mienwave.study.paths import list_files
from mienwave.study.trials import Study, Trial, TrialStreams

NAME = "DEAP with its ratings"
_FORMATS = (".dat", ".mat", ".bdf")
_RATING_NAMES = ("valence", "arousal", "dominance", "liking")
_KEY_COLUMNS = ("participant_id", "trial", "experiment_id")
_STIMULUS_DURATION_S = 60.0
_ONSET_TRIGGER, _END_TRIGGER = "4", "5"


class _Presentation(NamedTuple):
    """One row of the ratings."""

    order: int
    stimulus: int
    ratings: dict[str, float]


#: Each trial's ratings and streams, and whether its video may be paired.
type _Located = list[tuple[_Presentation, TrialStreams, bool]]


def load_dataset(directory: Path, files: list[Path]) -> Study | None:
    files_by_format = {key: _index_by_subject(files, rf"s(\d\d)\{key}") for key in _FORMATS}
    if not any(files_by_format.values()) and not _find_videos(files):
        return None
    # Each download unpacks into its own directory, so the others may be siblings.
    if re.match(r"data_(original|preprocessed)|face_video", directory.name, re.I):
        for sibling in sorted(directory.parent.iterdir()):
            if re.match("metadata|face_video|participant_ratings", sibling.name, re.I):
                files = [*files, *(list_files(sibling, 2) if sibling.is_dir() else [sibling])]
    videos = _find_videos(files)
    table_names = [f"participant_ratings{suffix}" for suffix in TABLE_SUFFIXES]
    tables = [file for name in table_names for file in files if file.name.lower() == name]
    file_format = max(_FORMATS, key=lambda candidate: len(files_by_format[candidate]))
    recordings = files_by_format[file_format]
    if not tables and (file_format == ".bdf" or not recordings):
        return None

    issues = []
    if sum(map(bool, files_by_format.values())) > 1:
        issues.append(Issue("deap_multiple_formats", suffix=file_format))
    if not tables:
        issues.append(Issue("deap_ratings_missing"))
    presentations = _read_presentations(tables[0]) if tables else {}
    trials: list[Trial] = []
    video_subjects = {subject for subject, _ in videos}
    for number in sorted(recordings.keys() | (video_subjects & presentations.keys())):
        subject, rows = f"s{number:02}", presentations.get(number, [])
        if tables and not rows:
            issues.append(Issue("deap_subject_unrated", path=tables[0], subject=subject))
        for row, signals, paired in _locate_trials(recordings.get(number), rows, issues):
            video = videos.get((number, row.order)) if paired else None
            identifiers = (subject, "", str(row.order), str(row.stimulus or ""))
            columns = {key: f"{value:.10g}" for key, value in row.ratings.items() if value > 0}
            trial = Trial(*identifiers, len(trials) + 2, signals.with_columns(video=video), columns)
            trials.append(trial)
            if number in video_subjects and paired and video is None:
                issue = Issue("deap_video_missing", trial=str(trial), stimulus=trial.stimulus)
                issues.append(issue)
    if not trials:
        raise make_empty_dataset_error("DEAP", directory, issues)
    return Study("DEAP", tuple(trials), directory, tuple(issues), rating_scale=(1, 9))


def _index_by_subject(files: list[Path], pattern: str) -> dict[int, Path]:
    return {int(m[1]): file for file in files if (m := re.fullmatch(pattern, file.name, re.I))}


def _find_videos(files: list[Path]) -> dict[tuple[int, int], Path]:
    pattern = r"s(\d\d)_trial(\d\d)\.(avi|mp4|mkv|mov)"
    matches = ((re.fullmatch(pattern, file.name, re.I), file) for file in files)
    return {(int(match[1]), int(match[2])): file for match, file in matches if match}


def _read_presentations(path: Path) -> dict[int, list[_Presentation]]:
    table = read_table(path, expected_columns=_KEY_COLUMNS, normalize_names=True)
    keys = np.column_stack([parse_column(table, key) for key in _KEY_COLUMNS])
    optional_names = [key for key in (*_RATING_NAMES[2:], "familiarity") if key in table]
    rating_names = [*_RATING_NAMES[:2], *optional_names]
    ratings = np.column_stack([parse_column(table, key) for key in rating_names])
    presentations: dict[int, list[_Presentation]] = {}
    for row, key_values, values in zip(table.index, keys, ratings.tolist(), strict=True):
        valid = ((key_values >= 1) & (key_values % 1 == 0)).all()
        subject, order, stimulus = map(int, key_values) if valid else (0, 0, 0)
        rows = presentations.setdefault(subject, [])
        if not valid or any(order == other.order or stimulus == other.stimulus for other in rows):
            raise InputError(
                f"{path}, row {row}: Participant_id, Trial and Experiment_id must be integers, "
                "unique within each participant. Use the original table."
            )
        rows.append(_Presentation(order, stimulus, dict(zip(rating_names, values, strict=True))))
    return {key: sorted(rows, key=lambda row: row.order) for key, rows in presentations.items()}


def _locate_trials(path: Path | None, rows: list[_Presentation], issues: list[Issue]) -> _Located:
    """Locate one subject's trials in the EEG file ``path``."""
    try:
        if path is not None:
            locate = _locate_bdf_trials if path.suffix.lower() == ".bdf" else _locate_array_trials
            return locate(path, rows, issues)
    except InputError as error:
        issues.append(Issue("unreadable_file", reason=str(error)))
    # The trials of a damaged file stay in the study, so that validation reports each.
    return _to_array_trials(rows, True, eeg=path)


def _locate_array_trials(path: Path, rows: list[_Presentation], issues: list[Issue]) -> _Located:
    labels, duration = np.array(read_array(path, "labels")[1]), read_deap_duration(path)
    if labels.ndim != 2 or labels.shape[1] != len(_RATING_NAMES):
        raise InputError(f"{path} has labels of shape {labels.shape}, not DEAP's 40 by 4.")
    joined = [row for row in rows if row.stimulus <= len(labels)]
    table = np.array([[row.ratings.get(key, np.nan) for key in _RATING_NAMES] for row in joined])
    differs = np.abs(labels[[row.stimulus - 1 for row in joined]] - table.reshape(-1, 4)) > 0.011
    # Copies with mirrored valence and arousal exist. If the other ratings differ, the order does.
    paired = bool(rows) and 2 * differs[:, 2:].all(axis=1).sum() <= len(joined)
    if rows and not paired:
        issues.append(Issue("deap_order_mismatch", path=path))
    elif mismatch_count := differs.any(axis=1).sum():
        issues.append(Issue("deap_label_mismatch", path=path, trial_count=mismatch_count))
    if paired and (unrated_count := len(labels) - len(joined)) > 0:
        issues.append(Issue("deap_unrated_trials", path=path, trial_count=unrated_count))
    if not paired:
        rows = [
            _Presentation(n, 0 if rows else n, dict(zip(_RATING_NAMES, values, strict=True)))
            for n, values in enumerate(labels.tolist(), 1)
        ]
    return _to_array_trials(rows, paired, eeg=path, duration=duration, baseline=DEAP_BASELINE_S)


def _to_array_trials(rows: list[_Presentation], paired: bool, **columns: Any) -> _Located:
    events = (f"trial {row.stimulus or row.order}" for row in rows)
    streams = (TrialStreams.from_columns(eeg_event=event, **columns) for event in events)
    return [(row, signals, paired) for row, signals in zip(rows, streams, strict=True)]


def _locate_bdf_trials(path: Path, rows: list[_Presentation], issues: list[Issue]) -> _Located:
    recording = open_eeg(path)
    onsets = find_event_onsets(recording, _ONSET_TRIGGER)
    ends = np.array(find_event_onsets(recording, _END_TRIGGER))
    expected_count = rows[-1].order if rows else 40
    paired = bool(rows) and len(onsets) == expected_count
    if len(onsets) != expected_count:
        counts: dict[str, Any] = {"count": len(onsets), "expected_count": expected_count}
        issues.append(Issue("deap_trigger_count", path=path, trigger=_ONSET_TRIGGER, **counts))
    if not paired:
        rows = [_Presentation(order, 0, {}) for order in range(1, len(onsets) + 1)]
    # DEAP has EOG and EMG on these inputs. In other BioSemi files they may hold anything.
    external = [n for n in (*recording.peripheral, *recording.ignored) if n.startswith("EXG")]
    options = {"baseline": DEAP_BASELINE_S, "peripheral": ",".join(external)}
    signals = TrialStreams.from_columns(eeg=path, eeg_event=_ONSET_TRIGGER, **options)
    located = []
    for row in rows:
        onset = onsets[row.order - 1]
        duration = float((ends[ends > onset] - onset).min(initial=_STIMULUS_DURATION_S))
        duration = _STIMULUS_DURATION_S if duration > _STIMULUS_DURATION_S - 1 else duration
        streams = signals.with_columns(occurrence=row.order - 1, duration=duration)
        located.append((row, streams, paired))
    return located
