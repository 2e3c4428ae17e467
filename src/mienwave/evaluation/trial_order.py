"""Infer the order in which each session's trials were recorded, independently of the row order."""

import re
from collections import Counter, defaultdict
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd

from mienwave.study.trials import Study, Trial

#: The values of ``order_from`` that are assumptions, since a table may have been sorted.
UNVERIFIED_ORDER_SOURCES = ("names", "rows")

#: The columns whose file names are searched for a sequence number, by precedence.
_ORDERED_FILE_COLUMNS = ("eeg", "video", "eeg_table", "face_table")
_TRIAL_NUMBER = re.compile(r"(?<![a-z])(?:trial|run|block)[-_ ]?\d+")
_STIMULUS_NUMBER = re.compile(r"(clip|stim|stimulus|video|movie|film|item|game|song|image)[-_ ]?$")


class TrialExtent(NamedTuple):
    """A trial's (digest, start, stop) in each recording, its duration, and its Unix start time."""

    spans: list[tuple[str, float, float]]
    duration: float = np.nan
    timestamp: float = np.nan


def _get_file_stem(trial: Trial) -> str:
    files = map(trial.signals.recordings.get, _ORDERED_FILE_COLUMNS)
    file = next((file for file in files if isinstance(file, Path)), None)
    return file.stem.casefold() if file else ""


def _parse_sequence_numbers(names: Sequence[str]) -> tuple[list[int], str] | None:
    """If ``names`` differ in exactly one number, return it for each, and its prefix."""
    parts = [re.split(r"(\d+)", name.casefold()) for name in names]
    if len({tuple(tokens[::2]) for tokens in parts}) > 1:
        return None
    differing = [k for k in range(1, len(parts[0]), 2) if len({tokens[k] for tokens in parts}) > 1]
    if len(differing) != 1 or len(set(names)) < len(names):
        return None
    return [int(tokens[differing[0]]) for tokens in parts], parts[0][differing[0] - 1]


def _infer_file_order(
    trials: Sequence[Trial], extents: Sequence[TrialExtent], rows: Sequence[int]
) -> tuple[Sequence[float], str]:
    """Return a sort key per file and its source. ``rows`` numbers trials within their subject."""
    if len(trials) == 1:
        return [0], "recording"
    # Converted and generated files have overlapping timestamps, which carry no order.
    starts = np.array([extent.timestamp for extent in extents])
    order = np.argsort(starts)
    if np.all(np.diff(starts[order]) >= np.array([f.duration for f in extents])[order][:-1]):
        return starts.tolist(), "recording"
    # A trial without a name is numbered by its row, so that number is no evidence.
    numbered = _parse_sequence_numbers([trial.name for trial in trials])
    if numbered and numbered[0] != list(rows):
        return numbered[0], "numbers"
    names = [_get_file_stem(trial) for trial in trials]
    trial_tokens = [" ".join(_TRIAL_NUMBER.findall(name)) for name in names]
    if numbered := _parse_sequence_numbers(trial_tokens):
        return numbered[0], "numbers"
    if (numbered := _parse_sequence_numbers(names)) and not _STIMULUS_NUMBER.search(numbered[1]):
        return numbered[0], "names"
    return rows, "rows"


def infer_recording_order(study: Study, extents: list[TrialExtent]) -> pd.DataFrame:
    """Return a row for each trial, with its ``position`` in its session, counted from 1.

    ``order_from`` is the source of that order. ``file`` is the one of the trial's recordings that
    holds the most trials, with its ``start`` and ``stop`` there.
    """
    trials_per_file = Counter(span[0] for extent in extents for span in extent.spans)
    main_spans = [
        max(extent.spans, key=lambda span: trials_per_file[span[0]], default=(str(index), 0.0, 0.0))
        for index, extent in enumerate(extents)
    ]
    keys = pd.DataFrame([(trial.subject, trial.session) for trial in study.trials])
    table = pd.DataFrame(main_spans, columns=["file", "start", "stop"])
    if study.path and study.path.is_dir():
        # A data set's loader lists trials in presentation order, which DEAP's files do not keep.
        return table.assign(position=keys.groupby([0, 1]).cumcount() + 1, order_from="data set")
    sessions: dict[tuple[str, str], dict[str, list[int]]] = defaultdict(lambda: defaultdict(list))
    for index, trial in enumerate(study.trials):
        if extents[index].spans:
            sessions[trial.subject, trial.session][main_spans[index][0]].append(index)
    rows = (keys.groupby(0).cumcount() + 1).tolist()
    position, source = [0] * len(study), ["rows"] * len(study)
    for files in sessions.values():
        members = [sorted(indices, key=lambda i: main_spans[i][1]) for indices in files.values()]
        first_trials = [(study.trials[i], extents[i], rows[i]) for i, *_ in members]
        sort_keys, origin = _infer_file_order(*zip(*first_trials, strict=True))
        ordered = [index for k in np.argsort(sort_keys, kind="stable") for index in members[k]]
        for rank, index in enumerate(ordered, start=1):
            position[index], source[index] = rank, origin
    return table.assign(position=position, order_from=source)
