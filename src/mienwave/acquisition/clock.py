"""The common clock of all samples, frames and events.

A headset's oscillator and the computer's differ by up to a few parts per thousand. Dropping or
inserting samples would distort the EEG, so the clock tracks the headset instead: sample ``i`` is
at exactly ``i / sfreq``, and frames and events are timestamped to match.
"""

import time
from collections import deque

import numpy as np

from mienwave.io.samples import Eeg

#: The maximum relative rate difference between headset and computer that the clock tracks.
MAX_DRIFT = 0.01
#: How long late samples are buffered to distinguish a delayed burst from a gap.
MAX_HOLD_S = 1.0
#: The drift correction uses the minimum latency within this window.
_DRIFT_WINDOW_S = 2.0


class AcquisitionClock:
    """Converts ``time.perf_counter`` timestamps to seconds since the start."""

    def __init__(self) -> None:
        self.origin = time.perf_counter()

    def now(self) -> float:
        return self.from_timestamp(time.perf_counter())

    def from_timestamp(self, timestamp: float) -> float:
        return timestamp - self.origin

    def to_timestamp(self, time_s: float) -> float:
        return time_s + self.origin


class SampleGrid:
    """Aligns a device's samples to a uniform grid, with gaps for lost samples.

    Timestamps may be late, as when a radio link delivers bursts, but not early. Samples more than
    ``tolerance`` seconds late are buffered. If an on-time sample follows within ``MAX_HOLD_S``,
    they were a burst; otherwise samples were lost before them.
    """

    def __init__(self, clock: AcquisitionClock, sfreq: float, channels: tuple[str, ...]) -> None:
        self.clock, self.sfreq, self.channels = clock, sfreq, channels
        self.tolerance = 0.0
        self._next_index = 0
        self._anchored = False
        self._pending = np.empty((len(channels), 0), np.float32)
        self._timestamps = np.empty(0)
        self._origins: deque[tuple[float, float]] = deque()

    def align_samples(self, data: np.ndarray, timestamps: np.ndarray) -> list[Eeg]:
        """Buffer ``data``, shape (n_channels, n_samples), and return the aligned chunks."""
        self._pending = np.concatenate([self._pending, data], axis=1, dtype=np.float32)
        self._timestamps = np.concatenate([self._timestamps, timestamps])
        chunks = self._emit_chunks()
        while len(self._timestamps) and np.ptp(self._timestamps) >= MAX_HOLD_S:
            self._align_pending()
            chunks += self._emit_chunks()
        return chunks

    def flush_pending(self) -> list[Eeg]:
        """Align the buffered samples after a disconnect. The next sample re-anchors the grid."""
        chunks = []
        while len(self._timestamps):
            self._align_pending()
            chunks += self._emit_chunks()
        self._anchored = False
        return chunks

    def _compute_lags(self) -> np.ndarray:
        grid_times = (self._next_index + np.arange(len(self._timestamps))) / self.sfreq
        return self._timestamps - self.clock.origin - grid_times

    def _align_pending(self) -> None:
        """Shift the buffered samples so that their minimum lag is zero."""
        shift = round(self._compute_lags().min() * self.sfreq)
        self._next_index += max(shift, 0)
        self._discard_pending(max(-shift, 0))  # From before the start, or already delivered.
        self._anchored = True

    def _discard_pending(self, count: int) -> None:
        self._pending, self._timestamps = self._pending[:, count:], self._timestamps[count:]

    def _emit_chunks(self) -> list[Eeg]:
        lags = self._compute_lags()
        on_time_indices = np.flatnonzero(lags <= max(self.tolerance, 1 / self.sfreq))
        if not self._anchored or not len(on_time_indices):
            return []
        count = int(on_time_indices[-1]) + 1
        if lags[:count].min() < -MAX_HOLD_S:
            self._discard_pending(len(lags))
            raise ConnectionError(f"samples arrive faster than the nominal {self.sfreq:g} Hz")
        start = self._next_index / self.sfreq
        eeg = Eeg(self._pending[:, :count], self.sfreq, self.channels, start)
        self._discard_pending(count)
        self._next_index += count
        self._correct_drift(float(lags[:count].min()), count / self.sfreq)
        return [eeg]

    def _correct_drift(self, lag: float, duration_s: float) -> None:
        position = self._next_index / self.sfreq
        self._origins.append((position, self.clock.origin + lag))
        while self._origins[0][0] < position - _DRIFT_WINDOW_S:
            self._origins.popleft()
        error = min(origin for _, origin in self._origins) - self.clock.origin
        max_correction = MAX_DRIFT * min(duration_s, MAX_HOLD_S)
        self.clock.origin += min(max(error, -max_correction), max_correction)
