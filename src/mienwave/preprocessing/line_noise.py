"""Measure line noise, and subtract it from each window independently by least squares."""

import math
from collections.abc import Sequence
from functools import lru_cache

import numpy as np

from mienwave.io.samples import Eeg
from mienwave.periodogram import build_fourier_matrix, make_taper

LINE_FREQUENCIES = (50.0, 60.0)
#: In windows too long for this many polynomial terms, the taper alone suppresses the leakage.
_MAX_TERMS = 12
#: EEG and EMG spectra are smooth: no bin has this many times the power of the bin 4 Hz below.
_MIN_PEAK_RATIO = 5


def as_frequencies(mains: float | Sequence[float] | None) -> tuple[float, ...]:
    """Convert the option ``mains`` (None, one frequency or several) to a tuple."""
    if mains is None:
        return ()
    return tuple(map(float, mains)) if isinstance(mains, Sequence) else (float(mains),)


def build_line_noise_projection(
    weights: np.ndarray, sfreq: float, mains: Sequence[float]
) -> tuple[np.ndarray, np.ndarray]:
    """Return ``projection`` and ``basis``: a window's line noise is ``x @ projection @ basis``.

    The model is a sine and a cosine with Legendre polynomial envelopes, which covers a frequency
    error of 0.5 Hz and a changing impedance. ``weights`` are the least-squares sample weights.
    """
    length = len(weights)
    term_count = min(3 + math.ceil(2 * length / sfreq), _MAX_TERMS)
    envelopes = np.polynomial.legendre.legvander(np.linspace(-1, 1, length), term_count - 1).T
    phases = 2 * np.pi * np.arange(length) / sfreq
    frequencies = [hz for hz in mains if hz <= sfreq / 2]
    carriers = [wave(hz * phases) for hz in frequencies for wave in (np.cos, np.sin)]
    basis = (np.reshape(carriers, (-1, 1, length)) * envelopes).reshape(-1, length)
    # Offset and drift are nuisance regressors: fitted, but not subtracted.
    design = np.vstack([basis, envelopes[:2]])
    projection = np.linalg.pinv(design * weights, rcond=1e-6) * weights[:, None]
    return projection[:, : len(basis)], basis


@lru_cache(maxsize=4)
def _build_unweighted_projection(
    length: int, sfreq: float, mains: tuple[float, ...]
) -> tuple[np.ndarray, np.ndarray]:
    return build_line_noise_projection(np.ones(length), sfreq, mains)


def remove_line_noise(windows: np.ndarray, sfreq: float, mains: Sequence[float]) -> np.ndarray:
    """Subtract line noise along the last axis. A window with any NaN becomes all NaN."""
    if not mains:
        return windows
    projection, basis = _build_unweighted_projection(windows.shape[-1], sfreq, tuple(mains))
    return windows - (windows @ projection.astype(windows.dtype)) @ basis.astype(windows.dtype)


def measure_line_noise(eeg: Eeg) -> np.ndarray:
    """Return each channel's amplitude at 50 or 60 Hz in µV; zero without a spectral peak."""
    length = round(eeg.sfreq)
    window_count = eeg.data.shape[1] // length
    windows = eeg.data[:, : window_count * length].reshape(len(eeg.data), window_count, length)
    with np.errstate(invalid="ignore", over="ignore"):
        squares = np.square(windows @ _build_probe_matrix(length, eeg.sfreq))
        finite = np.isfinite(squares)
        squares = np.where(finite, squares, 0).sum(axis=1) / np.maximum(finite.sum(axis=1), 1)
    power = squares[:, 0::2] + squares[:, 1::2]
    line_power, neighbor_power = power[:, 1::2], power[:, 0::2]
    peak_power = np.where(line_power > _MIN_PEAK_RATIO * neighbor_power, line_power, 0)
    # A sine of amplitude A has power A² / 2, and the Hann taper's noise bandwidth is 1.5 bins.
    return np.sqrt(3 * peak_power.max(axis=1, initial=0))


@lru_cache(maxsize=4)
def _build_probe_matrix(length: int, sfreq: float) -> np.ndarray:
    """Build the real Fourier matrix for 4 Hz below each line frequency, and that frequency."""
    frequencies = np.ravel([(hz - 4, hz) for hz in LINE_FREQUENCIES if hz < sfreq / 2])
    matrix = build_fourier_matrix(make_taper(length), frequencies * length / sfreq)
    return matrix.astype(np.complex64).view(np.float32)
