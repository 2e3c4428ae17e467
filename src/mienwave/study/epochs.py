"""Convert each epoch of ``mne.Epochs``, in memory or in a file, to a trial."""

import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from mienwave.errors import InputError
from mienwave.io.tables.cells import to_cell_text, to_column_key
from mienwave.recordings.eeg import open_eeg
from mienwave.study.trials import InMemoryRecording

#: Matches cells that may name epochs: a file suffix, or a name from ``extract_mne_objects``.
EPOCHS_NAME_PATTERN = r"epo\.fif(?:\.gz)?$|\.set$|^Epochs \d+$"
#: A row with any of these columns specifies its own onset.
_ONSET_COLUMNS = ("eeg_start", "eeg_event", "event_number")
#: Metadata with these names describe the continuous recording, not the epochs.
_IGNORED_METADATA = ("subject", "eeg", "baseline", "duration", "sfreq", "unit", "channels")


def is_mne_object(value: object) -> bool:
    return hasattr(value, "info") and hasattr(value, "get_data")


def build_epochs_table(epochs_by_subject: Mapping[Any, Any]) -> pd.DataFrame:
    """Convert ``{subject: Epochs}`` to a trial table. A list of Epochs is a subject's sessions."""
    rows = []
    for subject, value in epochs_by_subject.items():
        sessions = enumerate(value, 1) if isinstance(value, list | tuple) else [("", value)]
        for session, epochs in sessions:
            if not hasattr(epochs, "event_id") and not isinstance(epochs, str | Path):
                raise InputError(
                    f"Subject {subject} has a {type(epochs).__name__}, but a study as a dictionary "
                    "holds mne.Epochs. Epoch it, or put the Raw in a trial table's column eeg."
                )
            rows.append({"subject": subject, "session": session, "eeg": epochs})
    if not rows:
        raise InputError("The study is empty. Give it as {subject: epochs}.")
    return pd.DataFrame(rows, dtype=object)


def extract_mne_objects(frame: pd.DataFrame) -> tuple[pd.DataFrame, dict[str, InMemoryRecording]]:
    """Replace each MNE object in ``frame`` by a name, and return the objects by name."""
    objects: dict[int, InMemoryRecording] = {}

    def register_object(cell: Any) -> Any:
        if not is_mne_object(cell):
            return cell
        kind = "Epochs" if hasattr(cell, "event_id") else "Raw"
        recording = InMemoryRecording(cell, f"{kind} {len(objects) + 1}")
        return objects.setdefault(id(cell), recording).name

    renamed = frame.copy()
    for index in np.flatnonzero(frame.dtypes == np.dtype(object)):
        cells = map(register_object, frame.iloc[:, index])
        renamed.isetitem(index, pd.Series(cells, frame.index, object))
    return renamed, {recording.name: recording for recording in objects.values()}


def expand_epoch_rows(
    source: Path | InMemoryRecording, cells: Mapping[str, str]
) -> list[dict[str, Any]] | None:
    """Return a row per epoch, with its ``origin``, if ``cells`` name epochs and set no onset."""
    if not re.search(EPOCHS_NAME_PATTERN, source.name, re.I) or cells.keys() & _ONSET_COLUMNS:
        return None
    try:
        recording = open_eeg(source.data if isinstance(source, InMemoryRecording) else source)
    except InputError:
        return None  # Validation reports the error.
    if recording.tmin is None or recording.segment_duration is None:
        return None
    epoch_duration = recording.segment_duration
    baseline = -recording.tmin if -epoch_duration < recording.tmin < 0 else 0.0
    # MNE's epochs include their last sample, which is the next trial's first.
    duration = epoch_duration - baseline
    duration -= round(duration * recording.sfreq) % 2 / recording.sfreq
    metadata, origins = _read_epoch_metadata(source, epoch_duration)
    rows = []
    events = zip(recording.events, recording.segments[:, 0], strict=True)
    for index, (event, start) in enumerate(events):
        labels = {"emotion": event.name} | (metadata[index] if metadata else {})
        timing = {"eeg_start": start + baseline, "baseline": baseline, "duration": duration}
        trial_name = {"trial": f"{cells['trial']}.{index + 1}"} if "trial" in cells else {}
        origin = origins and origins[index]
        rows.append({**labels, **timing, **cells, **trial_name, "origin": origin})
    return rows


def _read_epoch_metadata(
    source: Path | InMemoryRecording, epoch_duration: float
) -> tuple[list[dict], list[float] | None]:
    """Return each epoch's metadata, and its start in seconds unless the events are synthetic."""
    if isinstance(source, InMemoryRecording):
        epochs = source.data
    elif source.suffix.lower() == ".set":
        return [], None
    else:
        import mne

        epochs = mne.read_epochs(source, preload=False, verbose="error")
    metadata = []
    for record in [] if epochs.metadata is None else epochs.metadata.to_dict("records"):
        cells = {"emotion": ""} if "emotion" in map(to_column_key, map(str, record)) else {}
        for name, value in record.items():
            key = to_column_key(str(name))
            if pd.notna(value) is True and key not in (*_IGNORED_METADATA, *_ONSET_COLUMNS):
                cells[key] = to_cell_text(value)
        metadata.append(cells)
    samples = epochs.events[:, 0]
    order = np.argsort(samples)
    intervals = np.diff(samples[order])
    if len(intervals) and intervals.min() < round(epoch_duration * epochs.info["sfreq"]) - 8:
        # Such close events imply shared samples. If the samples differ, the times are synthetic.
        first, second = epochs.get_data(item=order[intervals.argmin() :][:2], verbose="error")
        tail = np.diff(first[:, intervals.min() :])
        head = np.diff(second[:, : second.shape[1] - intervals.min()])
        if not np.allclose(tail, head, atol=0.01 * np.nanstd(tail), equal_nan=True):
            return metadata, None
    return metadata, ((samples - samples.min()) / epochs.info["sfreq"]).tolist()
