"""Detect blinks in EEG from any montage. The method is not from a publication.

Eyelid closure causes a positive frontal deflection of 50-500 µV for a few tenths of a second. Its
channels and polarity depend on the reference, so both are estimated from the samples.
"""

import math
import re
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy import ndimage, signal

from mienwave.io.eeg.recording import EegRecording, to_intervals

#: The sampling rate of a trace in Hz. A blink has little power above 10 Hz.
TRACE_SFREQ = 50.0
#: The minimum peak height, in standard deviations of the background.
MIN_HEIGHT = 4.0
#: The minimum fraction of the subject's median blink amplitude; excludes saccades and rhythms.
MIN_AMPLITUDE_FRACTION = 0.35
#: The range of the full width at half maximum. Shorter peaks are spikes, and longer ones saccades.
WIDTH_S = (0.04, 0.5)

_SMOOTHING_S = 0.02  # The standard deviation of a Gaussian with gain 0.5 at 10 Hz.
_ALPHA_SMOOTHING_S = 0.04  # The same, with gain 0.05 at the alpha rhythm.
_MIN_LOBE_FRACTION = 0.1  # The first lobe's minimum fraction of a blink's height and slope.
_DETREND_S = 1.5  # A running median of this length tracks drift but not a blink.
_MAX_RISE_S = 0.4  # The maximum rise time, and fall time.
_RINGING_S = 0.7  # An amplifier's high-pass filter rings for this long after a blink.
_PROBE_COUNT, _PROBE_S = 10, 30.0  # The segments on which the channels are selected.
_CHUNK_VALUES = 2**22
_MAX_CHANNELS = 4
#: 10-05 rows near the eyes. A Muse's TP9 and TP10 record blinks through its frontal reference.
_PERIOCULAR_SITE = re.compile("AF|F(?![CT])|TP9|TP10")
#: At these sites, 80% of the weighted events must disagree to invert the expected polarity.
_POLARITY_PRIORS = {"Fp1": 0.6, "Fpz": 0.6, "Fp2": 0.6, "TP9": -0.6, "TP10": -0.6}


@dataclass(frozen=True)
class EegBlinks:
    """The blinks of one recording. Times are seconds from its first sample.

    ``trace`` is the channels' weighted mean in µV, at ``TRACE_SFREQ`` from ``start``. Its blinks
    are positive, and its gaps NaN.
    """

    time: np.ndarray  # Each blink's peak, ascending.
    valid_intervals: np.ndarray  # The start and end of each interval with a signal, shape (n, 2).
    weights: dict[str, float]  # By channel; negative where blinks have negative polarity.
    trace: np.ndarray
    start: float = 0.0

    @property
    def trace_time(self) -> np.ndarray:
        return self.start + np.arange(len(self.trace)) / TRACE_SFREQ


def detect_eeg_blinks(
    recording: EegRecording, start: float = 0.0, stop: float | None = None
) -> EegBlinks:
    """Select the electrodes and EOG channels with the clearest blinks, and detect blinks in them.

    ``start`` and ``stop`` are seconds from the first sample. The recording is read in chunks.

    >>> from mienwave.recordings.eeg import open_eeg
    >>> list(detect_eeg_blinks(open_eeg("anna.edf")).weights)
    ['Fp1']
    """
    start = max(start, 0.0)
    stop = recording.duration if stop is None else min(stop, recording.duration)
    names = _list_candidate_channels(recording)
    if not names or stop - start < _DETREND_S:
        return EegBlinks(np.zeros(0), np.zeros((0, 2)), {}, np.zeros(0, np.float32), start)
    is_short = stop - start <= _PROBE_COUNT * _PROBE_S
    if is_short:
        probe = _read_traces(recording, names, start, stop)
    else:
        probe_starts = np.linspace(start, stop - _PROBE_S, _PROBE_COUNT)
        probe = np.hstack([_read_traces(recording, names, t, t + _PROBE_S) for t in probe_starts])
    weights = _choose_channel_weights(probe, names)
    rows = np.flatnonzero(weights)
    selected = [names[row] for row in rows]
    traces = probe[rows] if is_short else _read_traces(recording, selected, start, stop)
    trace = _smooth_weak_trace(_combine_traces(traces, weights[rows]))
    intervals = np.reshape(to_intervals(np.isfinite(trace), TRACE_SFREQ), (-1, 2))
    time = start + _refine_peak_positions(trace, _find_blink_peaks(trace)) / TRACE_SFREQ
    channel_weights = dict(zip(selected, weights[rows].round(3).tolist(), strict=True))
    return EegBlinks(time, start + intervals, channel_weights, trace, start)


def _list_candidate_channels(recording: EegRecording) -> list[str]:
    """List the EOG channels and the electrodes near the eyes; all, if positions are unknown."""
    eog = [name for name in recording.peripheral if "emg" not in name.casefold()]
    frontal = [name for name in recording.sites if _PERIOCULAR_SITE.match(name)]
    has_montage = frontal and 2 * len(recording.sites) >= len(recording.channels)
    return [*(frontal if has_montage else recording.channels), *eog]


def _read_traces(
    recording: EegRecording, names: Sequence[str], start: float, stop: float
) -> np.ndarray:
    """Read channels at ``TRACE_SFREQ``, smoothed and detrended."""
    reference = recording.channels if recording.unreferenced and len(recording.channels) > 2 else ()
    channels = list(dict.fromkeys([*names, *reference]))
    times = start + np.arange(math.floor((stop - start) * TRACE_SFREQ)) / TRACE_SFREQ
    step = max(int(_CHUNK_VALUES / len(channels) * TRACE_SFREQ / recording.sfreq), 1)
    traces = np.empty((len(names), len(times)), np.float32)
    for first in range(0, len(times), step):
        chunk = times[first : first + step]
        eeg = recording.read(chunk[0] - 0.2, chunk[-1] + 0.2, channels)
        resampled = _resample_rows(eeg.data, eeg.sfreq, chunk - eeg.start)
        if reference:
            reference_data = resampled[[channels.index(name) for name in reference]]
            counts = np.isfinite(reference_data).sum(axis=1)
            resampled -= reference_data[counts == counts.max()].mean(axis=0)
        traces[:, first : first + step] = resampled[: len(names)]
    for trace in traces:
        _remove_drift(trace)
    return traces


def _resample_rows(data: np.ndarray, sfreq: float, times: np.ndarray) -> np.ndarray:
    """Smooth each row, and sample it at ``times``. Short gaps are interpolated."""
    block = max(int(sfreq / (4 * TRACE_SFREQ)), 1)  # Decimation makes the smoothing cheap.
    if block > 1:
        data = data[:, : data.shape[1] // block * block].reshape(len(data), -1, block).mean(axis=2)
    block_times = (np.arange(data.shape[1]) * block + (block - 1) / 2) / sfreq
    resampled = np.full((len(data), len(times)), np.nan, np.float32)
    for row, values in zip(resampled, data, strict=True):
        finite = np.isfinite(values)
        if finite.sum() < 2:
            continue
        if not finite.all():
            values = np.interp(block_times, block_times[finite], values[finite])
        smoothed = ndimage.gaussian_filter1d(values - values[0], _SMOOTHING_S * sfreq / block)
        row[:] = np.interp(times, block_times, smoothed) + values[0]
        if not finite.all():
            covered = ndimage.maximum_filter1d(finite, 2 * round(0.04 * sfreq / block) + 1)
            row[np.interp(times, block_times, covered) < 1] = np.nan
    return resampled


def _remove_drift(trace: np.ndarray) -> None:
    """Subtract the running median in place. Constant intervals become NaN."""
    finite = np.isfinite(trace)
    if not finite.any():
        return
    rows = np.arange(len(trace))
    filled = np.interp(rows, rows[finite], trace[finite])
    size = round(_DETREND_S * TRACE_SFREQ) | 1
    local_range = ndimage.maximum_filter1d(filled, size) - ndimage.minimum_filter1d(filled, size)
    trace -= ndimage.median_filter(filled, size, mode="reflect")
    trace[local_range <= 1e-6 * np.abs(filled)] = np.nan


def _estimate_noise_std(trace: np.ndarray) -> float:
    """Estimate the background's standard deviation from the MAD, which is robust to blinks."""
    magnitudes = np.abs(trace[np.isfinite(trace)])
    return 1.4826 * float(np.median(magnitudes)) if len(magnitudes) else 0.0


def _extract_windows(
    trace: np.ndarray, peaks: np.ndarray, before_s: float, after_s: float
) -> np.ndarray:
    """Extract a window around each peak, along a new last axis."""
    offsets = np.arange(-round(before_s * TRACE_SFREQ), round(after_s * TRACE_SFREQ) + 1)
    return np.nan_to_num(trace[..., (peaks[:, None] + offsets).clip(0, trace.shape[-1] - 1)])


def _infer_polarities(traces: np.ndarray, names: Sequence[str]) -> np.ndarray:
    """Return each channel's blink polarity, 1 or -1.

    A steep high-pass filter gives a blink three lobes. Eyelid closure is the first lobe after a
    causal filter (NeuroSky), and the largest after a zero-phase one (DEAP). The sites with a
    polarity prior identify the filter type.
    """
    first, largest = np.array([_estimate_lobe_signs(trace) for trace in traces]).T
    prior = np.array([_POLARITY_PRIORS.get(name, 0) for name in names])
    largest_is_blink = largest @ np.sign(prior) > np.count_nonzero(prior) / 2
    return np.where((largest if largest_is_blink else first) + prior >= 0, 1, -1)


def _estimate_lobe_signs(trace: np.ndarray) -> tuple[float, float]:
    """Return the mean sign of large events' first steep lobe, and that of their largest."""
    threshold, values = MIN_HEIGHT * _estimate_noise_std(trace), np.nan_to_num(trace)
    events, _ = signal.find_peaks(np.abs(values), threshold, distance=_RINGING_S * TRACE_SFREQ)
    if not len(events) or not threshold:
        return 0.0, 0.0
    amplitudes, windows = np.abs(values[events]), _extract_windows(values, events, _MAX_RISE_S, 0)
    slopes = np.diff(windows, prepend=windows[:, :1]) * np.sign(windows)
    steep = slopes >= _MIN_LOBE_FRACTION * np.abs(slopes).max(axis=1, keepdims=True)
    steep &= np.abs(windows) >= np.maximum(_MIN_LOBE_FRACTION * amplitudes, threshold)[:, None]
    steep[:, -1] = True
    first_lobes = windows[np.arange(len(events)), steep.argmax(axis=1)]
    # Weights grow with amplitude, but are clipped so that a few large artifacts cannot dominate.
    weights = np.log(amplitudes / threshold).clip(0.01, 1.5)
    first, largest = np.average(np.sign([first_lobes, values[events]]), axis=1, weights=weights)
    return float(first), float(largest)


def _find_blink_peaks(trace: np.ndarray) -> np.ndarray:
    """Return the indices of the blink peaks in a trace with positive polarity."""
    threshold, values = MIN_HEIGHT * _estimate_noise_std(trace), np.nan_to_num(trace)
    if not threshold:
        return np.zeros(0, int)
    peaks, _ = signal.find_peaks(values, threshold, distance=0.2 * TRACE_SFREQ)
    before = _extract_windows(values, peaks, _MAX_RISE_S, 0)
    after = _extract_windows(values, peaks, 0, _MAX_RISE_S)
    heights = values[peaks]
    rises = heights - np.maximum(before.min(axis=1), after.min(axis=1))
    half = (heights - np.minimum(rises, heights) / 2)[:, None]
    sample_counts = (before[:, ::-1] < half).argmax(axis=1) + (after < half).argmax(axis=1) - 1
    widths = sample_counts / TRACE_SFREQ
    valid = (rises >= heights / 2) & (heights >= 0.3 * rises)
    valid &= (widths >= WIDTH_S[0]) & (widths <= WIDTH_S[1])
    valid &= ~ndimage.maximum_filter1d(np.isnan(trace), round(0.3 * TRACE_SFREQ))[peaks]
    # A peak that rises from the previous peak's undershoot is filter ringing.
    in_ringing = np.diff(peaks, prepend=-np.inf) <= _RINGING_S * TRACE_SFREQ
    valid &= ~(in_ringing & (-before.min(axis=1) >= 0.8 * heights))
    if not valid.any():
        return peaks[valid]
    amplitudes = (heights - after.min(axis=1))[valid]
    ordered = np.sort(amplitudes)  # The median is weighted by the squared log ratio to threshold.
    cumulative = np.cumsum(np.log(ordered / threshold).clip(0.01, 1.5) ** 2)
    median = float(ordered[np.searchsorted(cumulative, cumulative[-1] / 2)])
    return peaks[valid][amplitudes >= MIN_AMPLITUDE_FRACTION * median]


def _refine_peak_positions(trace: np.ndarray, peaks: np.ndarray) -> np.ndarray:
    """Return fractional peak indices: the centroid of each peak's top third."""
    windows = _extract_windows(trace, peaks, 0.2, 0.2)
    center = windows.shape[1] // 2
    top = (windows - windows[:, center : center + 1] * 2 / 3).clip(0)
    top[:, center:] *= np.logical_and.accumulate(top[:, center:] > 0, axis=1)
    top[:, center::-1] *= np.logical_and.accumulate(top[:, center::-1] > 0, axis=1)
    return peaks + top @ (np.arange(top.shape[1]) - center) / top.sum(axis=1)


def _score_trace(trace: np.ndarray) -> float:
    """Score a trace by the count, height and shape consistency of its peaks."""
    if len(peaks := _find_blink_peaks(trace)) < 2:
        return 0.0
    shapes = _extract_windows(trace, peaks, 0.3, 0.4)
    shapes /= np.linalg.norm(shapes, axis=1, keepdims=True)
    template = np.median(shapes, axis=0)
    similarity = (shapes @ template / np.linalg.norm(template)).clip(0)
    heights = np.log(trace[peaks] / (MIN_HEIGHT * _estimate_noise_std(trace))).clip(0, 2)
    return float(heights @ similarity**4)


def _choose_channel_weights(traces: np.ndarray, names: Sequence[str]) -> np.ndarray:
    """Return weights for the best channel, and for those others that raise its score."""
    signs = _infer_polarities(traces, names)
    scores = [_score_trace(sign * trace) for sign, trace in zip(signs, traces, strict=True)]
    best = int(np.argmax(scores))
    candidates = [np.eye(len(traces))[best] * signs[best]]
    if scores[best]:
        noise = np.array([_estimate_noise_std(trace) or np.inf for trace in traces])
        peaks = _find_blink_peaks(signs[best] * traces[best])
        heights = np.median(np.nan_to_num(traces[:, peaks]), axis=1) / noise
        order = np.argsort(-np.abs(heights))[:_MAX_CHANNELS]
        order = order[np.abs(heights[order]) >= np.abs(heights[best]) / 2]
        for size in range(2, len(order) + 1):
            weights = np.where(np.isin(np.arange(len(traces)), order[:size]), heights / noise, 0)
            candidates.append(weights / np.abs(weights).sum())
    return max(candidates, key=lambda weights: _score_trace(_combine_traces(traces, weights)))


def _smooth_weak_trace(trace: np.ndarray) -> np.ndarray:
    """Low-pass filter the alpha rhythm, if that raises the score of low-amplitude blinks."""
    smoothed = ndimage.gaussian_filter1d(trace, _ALPHA_SMOOTHING_S * TRACE_SFREQ)
    peaks, threshold = _find_blink_peaks(trace), MIN_HEIGHT * _estimate_noise_std(trace)
    is_weak = not len(peaks) or np.median(trace[peaks]) < 2 * threshold
    return smoothed if is_weak and _score_trace(smoothed) > _score_trace(trace) else trace


def _combine_traces(traces: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Return the weighted mean of the channels that are finite at each sample."""
    total = np.abs(weights) @ np.isfinite(traces)
    mixed = weights @ np.nan_to_num(traces) / np.where(total > 0, total, np.nan)
    return mixed.astype(np.float32)
