"""Detect blinks in the eye openness, with sub-frame timing. The method is specific to mienwave.

A blink is a local minimum whose depth is relative to the openness just before and after it. Narrow
eyes, glasses and smiles therefore need no threshold, and a sustained downward gaze is no blink.
"""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass

import numpy as np

from mienwave.face.track import FaceTrack
from mienwave.io.eeg.timing import is_in_intervals

#: About the duration of a closure, so a longer interval between frames can miss a blink.
MAX_FRAME_INTERVAL_S = 0.11
#: The eyes must be open within this time on each side of the minimum.
SEARCH_RADIUS_S = 0.7
#: The minimum depth as a fraction of the baseline. A blink is 0.5 deep in the face mesh that
#: supervised the network, and slightly shallower in the network's output.
MIN_RELATIVE_DEPTH = 0.38
#: The minimum depth in units of ``eye_open``: several times the noise of a still face.
MIN_ABSOLUTE_DEPTH = 0.06
#: The maximum width at half depth. A longer closure is not a blink.
MAX_BLINK_DURATION_S = 0.7
#: Whether a frame belongs to a blink depends only on the frames within this radius.
CONTEXT_S = 4 * SEARCH_RADIUS_S


@dataclass(frozen=True)
class BlinkTimes:
    """The blinks of a video or an EEG, in seconds on its clock. The shapes are as in ``Blinks``."""

    time: np.ndarray
    valid_intervals: np.ndarray

    @property
    def valid_duration_s(self) -> float:
        """The total duration in which blinks are detectable."""
        return float(np.diff(self.valid_intervals).sum())

    def is_valid(self, times: np.ndarray) -> np.ndarray:
        return is_in_intervals(times, *self.valid_intervals.T)


@dataclass(frozen=True)
class Blinks(BlinkTimes):
    """The blinks of one track. Times are seconds on the track's clock.

    Attributes
    ----------
    time : ndarray, shape (n_blinks,)
        The centroid of each closure, in ascending order.
    start, stop : ndarray, shape (n_blinks,)
        The times at which the eyelids cross half of the depth, closing and opening.
    depth : ndarray, shape (n_blinks,)
        The fractional decrease in eye openness, from 0.38 to 1.
    valid_intervals : ndarray, shape (n_intervals, 2)
        The start and stop of each interval in which the face is sampled densely enough.
    """

    start: np.ndarray
    stop: np.ndarray
    depth: np.ndarray

    @property
    def per_minute(self) -> float:
        """The blink rate over ``valid_intervals``; NaN if they total less than 1 s."""
        return 60 * len(self.time) / self.valid_duration_s if self.valid_duration_s >= 1 else np.nan

    def mark_frames(self, time: np.ndarray) -> np.ndarray:
        """Return 1 for each time within a blink, NaN outside ``valid_intervals``, and else 0."""
        inside = is_in_intervals(time, self.start, self.stop)
        return np.where(self.is_valid(time), inside, np.nan).astype(np.float32)


def find_blinks(track: FaceTrack) -> Blinks:
    """Detect the blinks in a track.

    Parameters
    ----------
    track : FaceTrack
        Tracked with ``keep=("movements",)`` at 10 fps or more. If it also has ``"cuts"``, no
        blink spans a cut.

    Returns
    -------
    Blinks

    Examples
    --------
    >>> from mienwave.face import FaceSettings, track_video
    >>> track = track_video("anna.mp4", FaceSettings("haar", keep=("movements",)))
    >>> len(find_blinks(track).time)
    9
    """
    return detect_blinks(track.time, track.movement("eye_open"), track.cuts)


def split_valid_rows(
    time: np.ndarray, is_valid: np.ndarray, max_step_s: float, cuts: np.ndarray | None
) -> list[np.ndarray]:
    """Split the indices of the valid rows at cuts, and at steps longer than ``max_step_s``."""
    rows = np.flatnonzero(is_valid)
    breaks = np.diff(time[rows]) > max_step_s
    if cuts is not None:
        breaks |= cuts[rows[1:]]
    return np.split(rows, np.flatnonzero(breaks) + 1)


def detect_blinks(time: np.ndarray, eye_open: np.ndarray, cuts: np.ndarray | None = None) -> Blinks:
    """Detect blinks from arrays of shape (n_frames,). ``eye_open`` is NaN without a face."""
    blinks, valid_intervals = [], []
    for rows in split_valid_rows(time, np.isfinite(eye_open), MAX_FRAME_INTERVAL_S, cuts):
        if len(rows) >= 3:
            valid_intervals.append(time[rows[[0, -1]]])
            blinks += _find_closures(time[rows], eye_open[rows].astype(float))
    centre, start, stop, depth = np.reshape(blinks, (-1, 4)).T
    return Blinks(centre, np.reshape(valid_intervals, (-1, 2)), start, stop, depth)


def _find_closures(time: np.ndarray, eye_open: np.ndarray) -> list[tuple[float, ...]]:
    """Return the time, start, stop and depth of each blink in one valid interval."""
    rows = np.arange(len(time))
    first = np.searchsorted(time, time - SEARCH_RADIUS_S)
    last = np.searchsorted(time, time + SEARCH_RADIUS_S, "right")
    maxima_before = _compute_range_maxima(eye_open, first, rows + 1)
    baseline = np.minimum(maxima_before, _compute_range_maxima(eye_open, rows, last))
    drop = baseline - eye_open
    is_candidate = (drop >= MIN_ABSOLUTE_DEPTH) & (drop >= MIN_RELATIVE_DEPTH * baseline)
    is_candidate[1:-1] &= (eye_open[1:-1] < eye_open[:-2]) & (eye_open[1:-1] <= eye_open[2:])
    blinks: list[tuple[float, ...]] = []
    for row in np.flatnonzero(is_candidate).tolist():
        # The closure beyond half depth, which is negative somewhere on each side of the minimum.
        window = slice(first[row], last[row])
        excess, peak_index = baseline[row] - drop[row] / 2 - eye_open[window], row - first[row]
        left = np.flatnonzero(excess[:peak_index] < 0)[-1]
        right = peak_index + np.flatnonzero(excess[peak_index:] < 0)[0]
        times, excess = time[window][left : right + 1].copy(), excess[left : right + 1]
        if left + excess.argmax() != peak_index:  # A deeper minimum represents this closure.
            continue
        times[0] = np.interp(0, excess[:2], times[:2])
        times[-1] = np.interp(0, excess[:-3:-1], times[:-3:-1])
        if 0 < times[-1] - times[0] <= MAX_BLINK_DURATION_S:
            grid = np.linspace(times[0], times[-1], 33)
            centre = np.average(grid, weights=np.interp(grid, times, excess.clip(0)))
            blinks.append((float(centre), times[0], times[-1], min(drop[row] / baseline[row], 1.0)))
    return blinks


def _compute_range_maxima(values: np.ndarray, starts: np.ndarray, stops: np.ndarray) -> np.ndarray:
    """Return the maximum of each ``values[start:stop]``."""
    edges = np.column_stack([starts, stops]).ravel()
    return np.maximum.reduceat(np.pad(values, (0, 1)), edges)[::2]


def iter_blink_chunks(chunks: Iterable[FaceTrack]) -> Iterator[tuple[FaceTrack, np.ndarray]]:
    """Yield a streamed track in new chunks, each with ``Blinks.mark_frames`` of its rows.

    Rows are buffered until ``CONTEXT_S`` of later frames has arrived.
    """
    buffer: list[FaceTrack] = []
    emitted_count = 0  # The leading rows of the buffer that remain only as context.
    for chunk in chunks:
        buffer.append(chunk)
        if len(chunk.time) and chunk.time[-1] - buffer[0].time[0] > 10 * CONTEXT_S:
            track = FaceTrack.from_chunks(buffer)
            final_count = int(np.searchsorted(track.time, track.time[-1] - CONTEXT_S))
            final_count = max(final_count, emitted_count)
            yield _mark_blink_rows(track, slice(emitted_count, final_count))
            context = int(np.searchsorted(track.time, track.time[final_count] - CONTEXT_S))
            buffer, emitted_count = [track.select_rows(slice(context, None))], final_count - context
    yield _mark_blink_rows(FaceTrack.from_chunks(buffer), slice(emitted_count, None))


def _mark_blink_rows(track: FaceTrack, rows: slice) -> tuple[FaceTrack, np.ndarray]:
    chunk = track.select_rows(rows)
    return chunk, np.where(chunk.found, find_blinks(track).mark_frames(chunk.time), np.nan)
