"""Detect implausible units, flat channels and line noise in a few seconds of EEG."""

from collections.abc import Sequence

import numpy as np

from mienwave.io.samples import Eeg
from mienwave.issues import Issue
from mienwave.periodogram import compute_periodogram

#: The range of scalp EEG's standard deviation in µV, allowing for blinks and poor contact.
PLAUSIBLE_STD_UV = (0.2, 3000.0)
#: Line noise is reported above this amplitude in µV, if it also exceeds half the total power.
LINE_NOISE_THRESHOLD_UV = 10.0


def find_signal_issues(segments: Sequence[Eeg]) -> list[Issue]:
    """Check short segments of equal length, sampled throughout one recording."""
    length = min(segment.data.shape[1] for segment in segments)
    if length < 8:
        return []
    names, sfreq = np.array(segments[0].channels), segments[0].sfreq
    data = np.stack([segment.data[:, :length] for segment in segments])
    is_finite = np.isfinite(data)
    data = np.where(is_finite, data, 0).astype(float)
    data -= data.sum(axis=2, keepdims=True) / np.maximum(is_finite.sum(axis=2, keepdims=True), 1)
    data[~is_finite] = 0
    is_flat = np.ptp(data, axis=2).max(axis=0) == 0
    issues = []
    if is_flat.any():
        issues.append(Issue("flat_channels", channels=names[is_flat], all_flat=is_flat.all()))
    if is_flat.all():
        return issues

    # Unreferenced amplifiers drift by millivolts, so only power above 2 Hz is evaluated.
    power = compute_periodogram(data[:, ~is_flat], np.hanning(length))
    if not power.any():
        return issues
    frequencies = np.fft.rfftfreq(length, 1 / sfreq)
    power = np.median(power[power.any(axis=(1, 2))], axis=0) * (frequencies >= min(2, sfreq / 8))
    total_power = power.sum(axis=1)
    residual_power = total_power
    for line_frequency in (50, 60):
        line_power = power[:, np.abs(frequencies - line_frequency) <= 1.5].sum(axis=1)
        residual_power = residual_power - line_power
        is_noisy = (line_power > total_power / 2) & (line_power > LINE_NOISE_THRESHOLD_UV**2 / 2)
        if is_noisy.any():
            channels = names[~is_flat][is_noisy]
            issues.append(Issue("line_noise", frequency_hz=line_frequency, channels=channels))
    amplitude = float(np.sqrt(np.median(residual_power.clip(0))))
    if not PLAUSIBLE_STD_UV[0] <= amplitude <= PLAUSIBLE_STD_UV[1]:
        issues.append(Issue("implausible_amplitude", amplitude_uv=amplitude))
    return issues
