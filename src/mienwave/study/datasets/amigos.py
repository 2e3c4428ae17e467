"""AMIGOS (Miranda-Correa et al. 2018), from its preprocessed MATLAB files.

A subject's file has 16 short and 4 long videos, from two sessions, in the order of the videos'
numbers. Only the workbook ``Experiment_Data`` stores the presentation order.
"""

import re
from pathlib import Path

import numpy as np

from mienwave.errors import InputError
from mienwave.io.eeg.mne_objects import wrap_read_errors
from mienwave.io.eeg.trial_arrays import AMIGOS_BASELINE_S, read_mat, unpack_cell_array
from mienwave.io.tables.cells import WORKBOOK_SUFFIXES, CellGrid, to_column_key
from mienwave.issues import Issue
from mienwave.study.datasets import make_empty_dataset_error
from mienwave.study.trials import Study, Trial, TrialStreams

NAME = "AMIGOS"
_RATING_NAMES = ("arousal", "valence", "dominance", "liking", "familiarity")
#: Binary self-reports.
_FELT_EMOTIONS = ("neutral", "disgust", "happiness", "surprise", "anger", "fear", "sadness")
_SHORT_VIDEO_COUNT = 16


def load_dataset(directory: Path, files: list[Path]) -> Study | None:
    matches = ((re.fullmatch(r"Data_Preprocessed_P(\d+)\.mat", f.name, re.I), f) for f in files)
    recordings = {int(match[1]): file for match, file in matches if match}
    if not recordings:
        return None
    issues: list[Issue] = []
    orders = _read_presentation_orders([*files, *directory.parent.glob("[Mm]etadata*/*")], issues)
    trials: list[Trial] = []
    unrated_subjects: list[str] = []
    unordered_subjects: set[str] = set()
    for subject_number, path in sorted(recordings.items()):
        subject = f"P{subject_number:02}"
        try:
            videos = _read_video_ratings(path)
        except InputError as error:
            issues.append(Issue("subject_unreadable", subject=subject, reason=str(error)))
            continue
        short = [number for number in videos if number <= _SHORT_VIDEO_COUNT]
        for session, numbers in (("short", short), ("long", sorted(videos.keys() - short))):
            presentation_order = orders.get((subject_number, session), [])
            if sorted(presentation_order) != numbers:
                presentation_order = numbers
                if any(videos[number][1] for number in numbers):
                    unordered_subjects.add(subject)
            for position, number in enumerate(presentation_order, 1):
                stimulus, columns = videos[number]
                if not columns:
                    unrated_subjects.append(subject)
                    continue
                event, baseline = f"trial {number}", AMIGOS_BASELINE_S
                signals = TrialStreams.from_columns(eeg=path, eeg_event=event, baseline=baseline)
                identifiers = (subject, session, str(position), stimulus)
                trials.append(Trial(*identifiers, len(trials) + 2, signals, columns))
    if not trials:
        raise make_empty_dataset_error(NAME, directory, issues)
    if unrated_subjects:
        count, subjects = len(unrated_subjects), list(dict.fromkeys(unrated_subjects))
        issues.append(Issue("amigos_unrated_trials", trial_count=count, subjects=subjects))
    if unordered_subjects:
        issues.append(Issue("amigos_order_unknown", subject_count=len(unordered_subjects)))
    return Study(NAME, tuple(trials), directory, tuple(issues), rating_scale=(1, 9))


def _read_video_ratings(path: Path) -> dict[int, tuple[str, dict[str, str]]]:
    """Return each video's name and ratings, by its number."""
    videos = {}
    with wrap_read_errors(path):
        variables = read_mat(path, "labels_selfassessment", "VideoIDs")
        labels = unpack_cell_array(variables["labels_selfassessment"].squeeze())
        ids = variables.get("VideoIDs")
        names = [] if ids is None else unpack_cell_array(ids.squeeze())
        for number, responses in enumerate(labels, 1):
            scores = responses.astype(float).ravel()
            values = dict(zip((*_RATING_NAMES, *_FELT_EMOTIONS), scores, strict=False))
            columns = {k: f"{values[k]:.10g}" for k in _RATING_NAMES if values.get(k, 0) > 0}
            if columns:
                felt = (key for key in _FELT_EMOTIONS if np.isfinite(values.get(key, np.nan)))
                columns |= {f"felt_{key}": "yes" if values[key] else "no" for key in felt}
            name = names[number - 1] if len(names) == len(labels) else np.empty(0)
            videos[number] = (str(name.item()).strip() if name.size == 1 else str(number), columns)
    return videos


def _read_presentation_orders(
    files: list[Path], issues: list[Issue]
) -> dict[tuple[int, str], list[int]]:
    """Read the video numbers in presentation order, by subject and session."""
    workbook_names = [f"experiment_data{suffix}" for suffix in WORKBOOK_SUFFIXES]
    path = next((file for file in files if file.name.lower() in workbook_names), None)
    orders: dict[tuple[int, str], list[int]] = {}
    for session in ("short", "long") if path else ():
        try:
            header, *rows = [*CellGrid(path, sheet=f"{session}_videos_order").iter_rows()] or [[]]
        except InputError as error:
            issues.append(Issue("unreadable_file", reason=str(error)))
            break
        keys = [to_column_key(name) for name in header]
        id_index = next((i for i, key in enumerate(keys) if key.startswith("userid")), None)
        for position, row in enumerate(rows, 1):
            cells = (cell for key, cell in zip(keys, row, strict=False) if "video_number" in key)
            # One column is duplicated, and subjects who watched together share a row.
            numbers = [int(cell) for cell in dict.fromkeys(cells) if cell.isdecimal()]
            user_ids = str(position) if id_index is None else "".join(row[id_index : id_index + 1])
            orders |= {(int(subject), session): numbers for subject in re.findall(r"\d+", user_ids)}
    return orders
