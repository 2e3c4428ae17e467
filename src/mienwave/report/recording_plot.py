"""Plot a recording's electrodes over time, with gaps and events, beside their PSDs."""

from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

from mienwave.eeg.spectrum import to_decibels
from mienwave.errors import check_choice
from mienwave.io.eeg.recording import EegRecording
from mienwave.io.files import write_atomically
from mienwave.periodogram import compute_periodogram

_MAX_TRACES = 32
_N_TIME_BINS = 1500
_TRACE_COLOR, _EVENT_COLOR = "#27496d", "#c2571a"


def plot_recording(recording: EegRecording, path: Path) -> None:
    check_choice("plot format", path.suffix.lower(), (".png", ".svg", ".pdf"))
    n_channels = len(recording.channels)
    picks = np.unique(np.linspace(0, n_channels - 1, min(n_channels, _MAX_TRACES)).astype(int))
    names = [recording.channels[pick] for pick in picks]
    time, low, high, frequency, power = _compute_envelope_and_psd(recording, names)

    figure = Figure(figsize=(12, 2.6 + 0.25 * len(names)), layout="constrained")
    traces, spectra = figure.subplots(1, 2, width_ratios=(3, 1))
    amplitudes = np.maximum(-low, high)
    spacing = 2.5 * float(np.nanquantile(amplitudes, 0.9)) if np.isfinite(amplitudes).any() else 0
    spacing = float(f"{spacing:.1g}") or 1.0
    for row in range(len(names)):
        edges = np.column_stack([low[row], high[row]]).ravel() / spacing
        traces.plot(time.repeat(2), edges.clip(-1.5, 1.5) - row, color=_TRACE_COLOR, linewidth=0.5)
    onsets = [event.onset for event in recording.events]
    traces.plot(onsets, np.ones(len(onsets)), "|", color=_EVENT_COLOR)
    traces.set_yticks(1 - np.arange(len(names) + 1), ["events", *names], parse_math=False)
    traces.set(xlim=(0, recording.duration), ylim=(-len(names), 1.5))
    traces.set_xlabel(f"Seconds. Rows are {spacing:g} µV apart; gaps are missing data.")
    in_range = (frequency > 0) & (frequency <= 70)
    power_db = to_decibels(np.where(power > 0, power, np.nan))[:, in_range].T
    spectra.plot(frequency[in_range], power_db, color=_TRACE_COLOR, linewidth=0.6, alpha=0.6)
    spectra.set(xlabel="Hz", ylabel="dB re 1 µV²/Hz")
    electrodes = f"{len(names)} of {n_channels} electrodes"
    title = f"{Path(recording.name).name}: {electrodes}, {recording.sfreq:g} Hz"
    figure.suptitle(title, parse_math=False)
    with write_atomically(path) as temporary_path:
        figure.savefig(temporary_path, dpi=120)


def _compute_envelope_and_psd(recording: EegRecording, names: list[str]) -> tuple[np.ndarray, ...]:
    """Return bin times, each bin's minimum and maximum in µV, frequencies, and the PSD in µV²/Hz.

    The recording is read in chunks. The PSD is the mean over non-overlapping 1 s Hann windows.
    """
    sfreq = recording.sfreq
    bin_size = -(-recording.n_times // _N_TIME_BINS)
    n_fft = max(min(round(sfreq), recording.n_times), 1)
    chunk_size = bin_size * -(-4 * n_fft // bin_size)
    taper = np.hanning(n_fft + 2)[1:-1]
    lows, highs = [], []
    power, window_counts = np.zeros((len(names), n_fft // 2 + 1)), np.zeros((len(names), 1))
    for start in range(0, recording.n_times, chunk_size):
        data = recording.read(start / sfreq, (start + chunk_size) / sfreq, names).data.astype(float)
        finite = np.isfinite(data)
        data -= data.sum(axis=1, where=finite)[:, None] / finite.sum(axis=1).clip(1)[:, None]
        edges = np.arange(0, data.shape[1], bin_size)
        lows.append(np.fmin.reduceat(data, edges, axis=1))
        highs.append(np.fmax.reduceat(data, edges, axis=1))
        segments = data[:, : data.shape[1] // n_fft * n_fft].reshape(len(names), -1, n_fft)
        periodograms = compute_periodogram(segments, taper)
        power += np.nansum(periodograms, axis=1)
        window_counts += np.isfinite(periodograms[:, :, :1]).sum(axis=1)
    low, high = np.hstack(lows), np.hstack(highs)
    psd = power / window_counts.clip(1) / (sfreq / n_fft)
    time = np.arange(low.shape[1]) * bin_size / sfreq
    return time, low, high, np.fft.rfftfreq(n_fft, 1 / sfreq), psd
