"""The tapered Fourier transform behind every spectrum in the package.

For a window ``x`` of ``N`` samples and a taper ``w``, the coefficient at ``k`` cycles per window is
``X[k] = sqrt(2 / (N sum(w²))) sum(w[n] (x[n] - mean(x)) exp(-2πi k n / N))``, so ``|X[k]|²`` is the
one-sided power in that bin, in the squared unit of ``x``.
"""

import numpy as np


def make_taper(length: int, fraction: float = 1.0) -> np.ndarray:
    """Return a periodic Tukey taper; ``fraction=1`` is Hann's. scipy.signal is slow to import."""
    phases = 2 * np.pi * np.arange(length) / length
    edge_distance = np.minimum(phases, 2 * np.pi - phases)
    return 0.5 - 0.5 * np.cos(np.minimum(edge_distance / fraction, np.pi))


def _normalize_taper(taper: np.ndarray, dtype: type) -> np.ndarray:
    return (taper * np.sqrt(2 / (len(taper) * np.sum(taper**2)))).astype(dtype)


def compute_fourier_coefficients(windows: np.ndarray, taper: np.ndarray, dtype: type) -> np.ndarray:
    """Return ``X`` along the last axis, with the taper in ``dtype``, at ``np.fft.rfftfreq``."""
    centered = windows - windows.mean(axis=-1, keepdims=True)
    return np.fft.rfft(centered * _normalize_taper(taper, dtype))


def compute_periodogram(windows: np.ndarray, taper: np.ndarray) -> np.ndarray:
    """Return ``|X|²`` along the last axis. Divide by the bin width in Hz for a density."""
    return np.abs(compute_fourier_coefficients(windows, taper, np.float64)) ** 2


def build_fourier_matrix(taper: np.ndarray, cycles: np.ndarray) -> np.ndarray:
    """Return ``M``, shape (N, len(cycles)), such that ``x @ M`` is ``X`` at ``cycles`` only."""
    phases = 2 * np.pi * np.arange(len(taper)) / len(taper)
    matrix = np.exp(-1j * np.outer(phases, cycles)) * _normalize_taper(taper, np.float32)[:, None]
    return matrix - matrix.mean(axis=0)
