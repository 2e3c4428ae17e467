"""The band power of a whole recording, read in chunks so that its samples never fill memory."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from mienwave.eeg.spectrum import BANDS, CHUNK_SAMPLES, band_power, compute_window_starts
from mienwave.errors import InputError, emit_warning
from mienwave.extraction.base import BaseExtractor, ElectrodeStream, Extracted, Features, Inputs
from mienwave.extraction.feature_set import extract_features
from mienwave.extraction.segments import IntervalSegmenter, StreamProvider
from mienwave.extraction.sources import RecordingSource
from mienwave.io.eeg.recording import EegRecording
from mienwave.io.samples import Eeg
from mienwave.issues import Issue


class _ChunkSegmenter(IntervalSegmenter):
    """Intervals that keep the recording's clock, so that all chunks share one grid of windows."""

    def iter_features(self, source: StreamProvider, inputs: Inputs) -> Iterator[Features]:
        for start_s, stop_s, _ in self.locate_segments(source).tolist():
            chunk = source.load_segment(inputs, start_s, stop_s)
            yield replace(chunk, start_s=0.0).extract_all(inputs)


@dataclass(frozen=True, eq=False)
class _ChunkPowerExtractor(BaseExtractor):
    """The arrays ``rows`` (the indices of the ``starts`` within a chunk) and their ``power``."""

    starts: np.ndarray
    length: int
    window: float
    mains: float | None

    @property
    def reads(self) -> tuple[ElectrodeStream]:
        return (ElectrodeStream(),)

    def __call__(self, eeg: Eeg) -> Extracted:
        first = round(eeg.start * eeg.sfreq)
        last = first + eeg.data.shape[1] - self.length
        rows = np.arange(*np.searchsorted(self.starts, [first, last + 1]))
        bands = band_power(eeg, self.window, mains=self.mains, starts=self.starts[rows] - first)
        return Extracted(arrays={"rows": rows, "power": bands.power})


def _locate_windows(recording: EegRecording, window: float, step: float) -> tuple[int, np.ndarray]:
    """Return the window length and start indices. No window spans two of its ``segments``."""
    sfreq, offsets = recording.sfreq, []
    for first, last in np.rint(recording.segments * sfreq).astype(int):
        length, starts = compute_window_starts(last - first, sfreq, window, step)
        offsets.append(first + starts)
    if not len(starts := np.concatenate(offsets)):
        raise InputError(
            f"{recording.name} lasts {np.ptp(recording.segments, axis=1).max():g} s without a "
            f"break, less than window={window:g} s. Shorten the window, or use a longer recording."
        )
    return length, starts


def tabulate_band_power(
    recording: EegRecording, window: float, step: float, mains: float | None
) -> pd.DataFrame:
    """Return the table that ``mienwave.bands`` documents, and warn of the recording's issues."""
    for issue in recording.issues:
        emit_warning(issue)
    channels, sfreq = recording.channels, recording.sfreq
    length, starts = _locate_windows(recording, window, step)
    chunk_size = max(CHUNK_SAMPLES // (len(channels) * max(length, round(step * sfreq))), 1)
    firsts = np.arange(0, len(starts), chunk_size)
    lasts = np.minimum(firsts + chunk_size, len(starts)) - 1
    segmenter = _ChunkSegmenter(starts[firsts] / sfreq, (starts[lasts] + length) / sfreq)
    extractors = {"eeg": _ChunkPowerExtractor(starts, length, window, mains)}
    power = np.empty((len(starts), len(channels), len(BANDS)), dtype=np.float32)
    for features in extract_features(RecordingSource(recording), segmenter, extractors):
        power[features["eeg"].arrays["rows"]] = features["eeg"].arrays["power"]
    codes = np.tile(np.arange(len(channels), dtype=np.int16), len(starts))
    columns = {
        "time": np.repeat(starts / sfreq, len(channels)),
        "channel": pd.Categorical.from_codes(codes, channels, validate=False),
    }
    columns |= zip(BANDS, power.reshape(-1, len(BANDS)).T, strict=True)
    if empty_count := np.count_nonzero(np.isnan(power[..., 0])):
        emit_warning(Issue("empty_band_rows", count=empty_count, total=len(codes)))
    return pd.DataFrame(columns, copy=False)
