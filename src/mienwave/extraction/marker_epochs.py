"""Cut a recording's unfiltered samples at each marker into MNE epochs."""

from collections import Counter
from dataclasses import dataclass
from itertools import compress
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from mienwave.errors import InputError, emit_warning
from mienwave.extraction.base import BaseExtractor, ElectrodeStream, Extracted
from mienwave.extraction.feature_set import extract_features
from mienwave.extraction.segments import IntervalSegmenter
from mienwave.extraction.sources import RecordingSource
from mienwave.face.markers import MARKER_EVENTS
from mienwave.io.eeg.recording import EegRecording
from mienwave.io.samples import Eeg
from mienwave.issues import Issue
from mienwave.labels import EXPRESSIONS

if TYPE_CHECKING:
    import mne

_EVENT_NAMES = (*EXPRESSIONS, *MARKER_EVENTS[1:])  # An event's code is its index here.


@dataclass(frozen=True)
class _SampleExtractor(BaseExtractor):
    """The array ``samples``: the electrodes, then ``extra_channels``, as recorded."""

    extra_channels: tuple[str, ...]

    @property
    def reads(self) -> tuple[ElectrodeStream]:
        return (ElectrodeStream(self.extra_channels),)

    def __call__(self, eeg: Eeg) -> Extracted:
        return Extracted(arrays={"samples": eeg.data})


def _read_windows(recording: EegRecording, starts: np.ndarray, length: int) -> np.ndarray:
    """Return ``length`` samples from each index, shape (len(starts), n_channels, length)."""
    segmenter = IntervalSegmenter(starts / recording.sfreq, (starts + length) / recording.sfreq)
    extractors = {"eeg": _SampleExtractor(recording.peripheral)}
    feature_set = extract_features(RecordingSource(recording), segmenter, extractors)
    windows = np.empty((len(starts), len(recording.channels + recording.peripheral), length))
    for row, features in enumerate(feature_set):
        windows[row] = features["eeg"].arrays["samples"]
    return windows


def extract_marker_epochs(
    recording: EegRecording,
    table: pd.DataFrame,
    onsets: np.ndarray,
    window: float,
    gap: float,
    after: float,
) -> mne.Epochs:
    """Return an epoch per row of ``table``, with time zero at ``onsets`` (on the EEG's clock)."""
    import mne

    sfreq, names = recording.sfreq, recording.channels + recording.peripheral
    pre_onset_count = round(window * sfreq) + round(gap * sfreq)
    length = pre_onset_count + round(after * sfreq) + 1 if after else round(window * sfreq)
    samples = np.ceil(onsets * sfreq - 1e-3).astype(int)
    starts = samples - pre_onset_count
    in_range = np.flatnonzero((starts >= 0) & (starts + length <= recording.n_times))
    windows = _read_windows(recording, starts[in_range], length)
    has_gap = np.isnan(windows.sum(axis=2))
    is_valid = has_gap.sum(axis=0) < len(in_range)
    is_complete = ~has_gap[:, is_valid].any(axis=1) & is_valid.any()
    retained = in_range[is_complete]
    drop_log = tuple(
        () if row in retained else ("lost samples" if row in in_range else "outside the recording",)
        for row in range(len(table))
    )
    counts = Counter(reason for reasons in drop_log for reason in reasons)
    issue = Issue("markers_without_epoch", counts=counts, total=len(table))
    if not len(retained):
        raise InputError(
            f"{issue.message} They lie from {onsets[0]:g} to {onsets[-1]:g} s of {recording.name}, "
            f"which lasts {recording.duration:g} s. Check --offset.",
            [issue],
        )
    if counts:
        emit_warning(issue)
    if not is_valid.all():
        emit_warning(Issue("epoch_channels_dropped", channels=[*compress(names, ~is_valid)]))

    kinds = ["eeg"] * len(recording.channels) + [
        next((kind for kind in ("eog", "emg") if kind in name.casefold()), "misc")
        for name in recording.peripheral
    ]
    previous_ends = (table["onset"] + table["duration"]).cummax().shift()
    overlaps = table["onset"] - gap - window < previous_ends
    codes = table["expression"].map(_EVENT_NAMES.index).to_numpy(int)
    return mne.EpochsArray(
        windows[is_complete][:, is_valid] * 1e-6,
        mne.create_info([*compress(names, is_valid)], sfreq, [*compress(kinds, is_valid)]),
        np.column_stack([samples, 0 * samples, codes])[retained],
        tmin=-pre_onset_count / sfreq,
        event_id={_EVENT_NAMES[code]: code for code in np.unique(codes[retained]).tolist()},
        metadata=table.assign(eeg_onset=onsets, overlaps_previous=overlaps).iloc[retained],
        selection=retained,
        drop_log=drop_log,
        verbose="error",
    )
