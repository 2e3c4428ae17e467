"""EAV (Lee et al. 2024): EEG and video of cued conversations, listening and speaking in turn."""

import re
from collections import Counter
from itertools import groupby
from pathlib import Path

from mienwave.errors import InputError
from mienwave.io.eeg.trial_arrays import read_array
from mienwave.issues import Issue
from mienwave.labels import normalize_label
from mienwave.study.datasets import make_empty_dataset_error
from mienwave.study.trials import Study, Trial, TrialStreams

NAME = "EAV"
_EMOTIONS = ("neutral", "sadness", "anger", "happiness", "calmness")
_TASKS = ("listening", "speaking")
_VIDEO_PATTERN = re.compile(r"(\d+)_Trial_\d+_(Listening|Speaking)_([a-z]+).*\.mp4", re.I)


def load_dataset(directory: Path, files: list[Path]) -> Study | None:
    files = [file for file in files if re.fullmatch(r"subject\d+_eeg\.mat", file.name, re.I)]
    if not files:
        return None
    trials: list[Trial] = []
    issues: list[Issue] = []
    for eeg in files:
        subject = eeg.stem[:-4].lower()
        try:
            rows = _read_label_rows(eeg.with_stem(f"{eeg.stem}_label"))
        except InputError as error:
            issues.append(Issue("subject_unreadable", subject=subject, reason=str(error)))
            continue
        video_files = sorted(eeg.parent.parent.glob("Video/*"))
        matches = (_VIDEO_PATTERN.fullmatch(file.name) for file in video_files)
        videos = {int(match[1]): match for match in matches if match}
        conversations = _label_conversations(rows)
        for number, row in enumerate(rows, 1):
            columns, video = {}, None
            if row is not None:
                columns = {"emotion": _EMOTIONS[row // 2], "task": _TASKS[row % 2]}
            if match := videos.get(number):
                video = eeg.parent.parent / "Video" / match[0]
                if columns.get("emotion", "").startswith(normalize_label(match[3]).lower()[:4]):
                    columns["task"] = match[2].lower()
                else:
                    issues.append(Issue("eav_label_mismatch", path=video))
                    video = None
            signals = TrialStreams.from_columns(eeg=eeg, video=video, eeg_event=f"trial {number}")
            identifiers = (subject, "", str(number), conversations[number - 1])
            trials.append(Trial(*identifiers, len(trials) + 2, signals, columns))
    if not trials:
        raise make_empty_dataset_error(NAME, directory, issues)
    return Study(NAME, tuple(trials), directory, tuple(issues))


def _label_conversations(rows: list[int | None]) -> list[str]:
    """Name each run of trials with one emotion as a stimulus, so that it stays in one fold."""
    counts: Counter[int] = Counter()
    names = []
    for emotion, run in groupby(None if row is None else row // 2 for row in rows):
        if emotion is not None:
            counts[emotion] += 1
        names += ["" if emotion is None else f"{_EMOTIONS[emotion]} {counts[emotion]}" for _ in run]
    return names


def _read_label_rows(path: Path) -> list[int | None]:
    """Return each trial's one-hot index, or None if its column is not one-hot."""
    label = read_array(path, "label")[1]
    if label.ndim != 2 or 2 * len(_EMOTIONS) not in label.shape:
        raise InputError(f"{path} has labels of shape {label.shape}, not EAV's 10 by 200.")
    trials = label.T if len(label) == 2 * len(_EMOTIONS) else label
    return [int(one_hot.argmax()) if (one_hot != 0).sum() == 1 else None for one_hot in trials]
