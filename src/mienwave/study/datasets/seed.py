"""SEED (Zheng and Lu 2015) and SEED-IV (Zheng et al. 2019): a file for each subject and session.

Trials are numbered in presentation order, and a label is its clip's target emotion. SEED shows the
same 15 clips in all three sessions; SEED-IV has 24 new clips in each.
"""

import re
from collections import Counter
from pathlib import Path

from mienwave.errors import InputError
from mienwave.io.eeg.trial_arrays import SEED_SFREQ, find_seed_trials, read_array, read_mat_shapes
from mienwave.issues import Issue
from mienwave.study.trials import Study, Trial, TrialStreams

NAME = "SEED, SEED-IV"
_VALENCES = {-1: "negative", 0: "neutral", 1: "positive"}
_SEED_LABELS = (1, 0, -1, -1, 0, 1, -1, 0, 1, 1, 0, -1, 0, 1, -1)
_EMOTIONS = ("neutral", "sadness", "fear", "happiness")
#: SEED-IV's labels as indices into ``_EMOTIONS``, by session directory.
_SEED_IV_LABELS = {
    "1": "123020010121112322330303",
    "2": "213002023323201121030131",
    "3": "122133311210233023002010",
}


def load_dataset(directory: Path, files: list[Path]) -> Study | None:
    issues: list[Issue] = []
    # The downloads of precomputed features have the same names, and other variables.
    candidates = [file for file in files if re.fullmatch(r"\d{1,2}_\d{8}\.mat", file.name, re.I)]
    durations = {}
    for file in candidates:
        try:
            shapes = read_mat_shapes(file)
        except InputError as error:
            issues.append(Issue("seed_session_unreadable", reason=str(error)))
            continue
        if variables := find_seed_trials(shapes):
            durations[file] = {n: shapes[name][-1] / SEED_SFREQ for n, name in variables.items()}
    if not durations:
        return None
    seed_iv_flags = {_is_seed_iv(file, max(seconds)) for file, seconds in durations.items()}
    if len(seed_iv_flags) > 1 or len({file.name.lower() for file in durations}) < len(durations):
        raise InputError(f"{directory} holds both SEED and SEED-IV, or a file twice. Keep one.")
    name = "SEED-IV" if True in seed_iv_flags else "SEED"

    trials: list[Trial] = []
    session_counts: Counter[str] = Counter()
    parents = {file.parent for file in durations}
    # A damaged file keeps its session number. Names sort by subject, then by date.
    for file in sorted((f for f in candidates if f.parent in parents), key=_parse_subject_and_date):
        subject = f"{_parse_subject_and_date(file)[0]:02}"
        session_counts[subject] += 1
        if file not in durations:
            continue
        session = file.parent.name if name == "SEED-IV" else str(session_counts[subject])
        labels = _get_seed_iv_labels(file) if name == "SEED-IV" else _read_seed_labels(file)
        if durations[file].keys() != set(range(1, len(labels) + 1)):
            count = len(durations[file])
            issue = Issue("seed_trial_count", path=file, trial_count=count, label_count=len(labels))
            issues.append(issue)
        for number, seconds in durations[file].items():
            event = f"trial {number}"
            signals = TrialStreams.from_columns(eeg=file, eeg_event=event, duration=seconds or None)
            clip = f"{session}-{number}" if name == "SEED-IV" else str(number)
            columns = {"emotion": labels[number - 1]} if number <= len(labels) else {}
            row = len(trials) + 2
            trials.append(Trial(subject, session, str(number), clip, row, signals, columns))
    issues.insert(0, Issue("seed_stimulus_confound", name=name))
    return Study(name, tuple(trials), directory, tuple(issues))


def _parse_subject_and_date(file: Path) -> tuple[int, int]:
    subject, date = file.stem.split("_")
    return int(subject), int(date)


def _find_label_file(file: Path) -> Path | None:
    candidates = (directory / "label.mat" for directory in file.parents[:2])
    return next((path for path in candidates if path.is_file()), None)


def _is_seed_iv(file: Path, last_trial: int) -> bool:
    """Decide by the trial count first, since SEED may also be sorted into session directories."""
    if last_trial >= len(_SEED_LABELS):
        return last_trial > len(_SEED_LABELS)
    return file.parent.name in _SEED_IV_LABELS and _find_label_file(file) is None


def _read_seed_labels(file: Path) -> list[str]:
    path = _find_label_file(file)
    codes = _SEED_LABELS if path is None else read_array(path, "label")[1].ravel().tolist()
    if not set(codes) <= _VALENCES.keys():
        raise InputError(f"{path} holds other labels than -1, 0 and 1. Use the original file.")
    return [_VALENCES[code] for code in codes]


def _get_seed_iv_labels(file: Path) -> list[str]:
    if file.parent.name not in _SEED_IV_LABELS:
        raise InputError(
            f"{file}: SEED-IV's labels differ by session. Keep it in directory 1, 2 or 3."
        )
    return [_EMOTIONS[int(digit)] for digit in _SEED_IV_LABELS[file.parent.name]]
