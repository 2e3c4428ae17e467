"""Band power in the eight bands of Huang 2017 (section 2.2.2), and conversion to decibels."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import lru_cache

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import ArrayLike

from mienwave.errors import InputError
from mienwave.io.samples import Eeg
from mienwave.periodogram import build_fourier_matrix, compute_fourier_coefficients, make_taper
from mienwave.preprocessing.line_noise import as_frequencies, build_line_noise_projection
from mienwave.preprocessing.rejection import BandEdges as BandEdges
from mienwave.preprocessing.rejection import has_power, is_flat

_FLOOR_UV2 = 1e-12  # Far below amplifier noise; keeps the logarithm finite.


def to_decibels(power: ArrayLike) -> np.ndarray:
    """Convert µV² to dB re 1 µV². NaN stays NaN."""
    return 10 * np.log10(np.maximum(power, _FLOOR_UV2))


BANDS = {
    "delta": (1, 3),
    "theta": (4, 7),
    "alpha1": (8, 10),
    "alpha2": (11, 13),
    "beta1": (14, 20),
    "beta2": (21, 30),
    "gamma1": (31, 40),
    "gamma2": (41, 50),
}
DEFAULT_BAND_EDGES: BandEdges = tuple(BANDS.items())
NOTCH_HALF_WIDTH_HZ = 2.5
_MAX_MATRIX_BINS = 128  # Up to this many bins, a matrix product is faster than a full FFT.
#: Samples per batch, over all channels; small enough for the CPU cache.
CHUNK_SAMPLES = 1 << 20


@dataclass(frozen=True)
class BandPower:
    """Band power over time.

    Attributes
    ----------
    time : ndarray, shape (n_windows,)
        Each window's start, in seconds.
    power : ndarray of float32, shape (n_windows, n_channels, 8)
        µV², NaN where the window is unusable or the band exceeds the Nyquist frequency.
    frequencies : ndarray, shape (n_frequencies,)
    spectra : ndarray of complex64, shape (n_channels, n_windows, n_frequencies), or None
        Fourier coefficients, scaled so that their squared magnitude is power in µV².
    """

    time: np.ndarray
    power: np.ndarray
    frequencies: np.ndarray
    spectra: np.ndarray | None = None


def check_window_step(window: float, step: float | None) -> None:
    if not 0.5 <= window <= 600:
        raise InputError(f"window must be from 0.5 to 600 seconds, but is {window:g}.")
    if step is not None and not window / 100 <= step < np.inf:
        raise InputError(f"step must be at least window / 100, but is {step:g} s.")


def is_in_band(frequencies: np.ndarray, low: float, high: float) -> np.ndarray:
    """Return a mask of the frequencies that round to ``low`` to ``high`` Hz.

    With 1 s windows these are the paper's inclusive edges. With longer ones, no power is lost
    between two bands.
    """
    return (frequencies >= low - 0.5) & (frequencies < high + 0.5)


@lru_cache(maxsize=4)
def _build_transform(
    length: int, sfreq: float, taper_fraction: float, mains: tuple[float, ...], bin_count: int
) -> Callable[[np.ndarray], np.ndarray]:
    """Return ``mienwave.periodogram``'s transform for the lowest bins, after line noise removal."""
    taper = make_taper(length, taper_fraction)
    if mains:
        projection, basis = build_line_noise_projection(taper, sfreq, mains)

    def apply_fft(windows: np.ndarray) -> np.ndarray:
        if mains:
            windows = (windows - windows @ projection @ basis).astype(np.float32)
        coefficients = compute_fourier_coefficients(windows, taper, np.float32)
        return np.ascontiguousarray(coefficients[..., :bin_count])

    def apply_matrix(windows: np.ndarray) -> np.ndarray:
        components = windows.reshape(-1, length) @ matrix  # One BLAS call.
        return components.view(np.complex64).reshape(*windows.shape[:-1], -1)

    if bin_count > _MAX_MATRIX_BINS:
        return apply_fft
    matrix = build_fourier_matrix(taper, np.arange(bin_count))
    if mains:  # Both steps are linear, so one matrix applies them.
        matrix -= projection @ (basis @ matrix)
    matrix = matrix.astype(np.complex64).view(np.float32)
    return apply_matrix


@lru_cache(maxsize=8)
def _build_band_matrix(
    length: int, sfreq: float, mains: tuple[float, ...], bands: BandEdges, notch_hz: float
) -> tuple[np.ndarray, np.ndarray]:
    """Return the bin frequencies, and the matrix that sums squared components by band and in total.

    The matrix has two rows per bin, for its real and imaginary parts.
    """
    frequencies = np.fft.rfftfreq(length, 1 / sfreq)
    frequencies = frequencies[frequencies < max(high for _, (_, high) in bands) + 0.5]
    matrix = np.array([is_in_band(frequencies, *edges) for _, edges in bands], dtype=np.float32)
    matrix[:, np.isclose(frequencies, sfreq / 2)] /= 2  # Nyquist has no negative counterpart.
    for frequency in mains:
        matrix[:, np.abs(frequencies - frequency) < notch_hz] = 0
    matrix = np.vstack([matrix, matrix.sum(axis=0)])
    matrix[:-1][[high > sfreq / 2 for _, (_, high) in bands]] = np.nan
    return frequencies, np.repeat(matrix.T, 2, axis=0)


def compute_window_starts(
    n_times: int, sfreq: float, window: float, step: float | None
) -> tuple[int, np.ndarray]:
    """Return the window length and each window's start index, in samples."""
    check_window_step(window, step)
    length = max(round(window * sfreq), 2)
    starts = np.arange(0, max(n_times - length + 0.5, 0), (step or window) * sfreq)
    return length, np.round(starts).astype(int)


def band_power(
    eeg: Eeg,
    window: float = 1.0,
    step: float | None = None,
    *,
    mains: float | Sequence[float] | None = None,
    subtract_hum: bool = False,
    spectra: bool = False,
    taper_share: float = 1.0,
    bands: BandEdges = DEFAULT_BAND_EDGES,
    notch_half_width_hz: float = NOTCH_HALF_WIDTH_HZ,
    starts: np.ndarray | None = None,
) -> BandPower:
    """Compute band power in Hann windows of ``window`` seconds, one every ``step`` seconds.

    The values equal SciPy's ``spectrogram`` with a Hann window, integrated over each band.

    Parameters
    ----------
    eeg : Eeg
    window, step : float
        ``step`` defaults to ``window``.
    mains : float or sequence of float, optional
        The line noise frequencies, which are excluded from the bands.
    subtract_hum : bool
        Whether to fit and subtract line noise first, which prevents its spectral leakage.
    spectra : bool
        Whether to keep the Fourier coefficients.
    taper_share : float
        The tapered fraction of a Tukey window; 1 is the Hann window.
    bands : tuple of (str, (float, float))
        Each band's name and edges in Hz. The default is ``BANDS``.
    notch_half_width_hz : float
        Frequency bins closer than this to one of ``mains`` are excluded from the bands.
    starts : ndarray of int, optional
        Each window's first sample, in place of a regular ``step``.

    Returns
    -------
    BandPower

    Examples
    --------
    >>> from mienwave.recordings.eeg import open_eeg
    >>> eeg = open_eeg("anna.edf").read(0, 10, ["O1", "O2"])
    >>> band_power(eeg, window=2).power[..., list(BANDS).index("alpha1")].shape
    (5, 2)
    """
    (n_channels, n_times), sfreq = eeg.data.shape, eeg.sfreq
    length, regular_starts = compute_window_starts(n_times, sfreq, window, step)
    starts = regular_starts if starts is None else starts
    mains = as_frequencies(mains)
    frequencies, band_matrix = _build_band_matrix(length, sfreq, mains, bands, notch_half_width_hz)
    subtracted = mains if subtract_hum else ()
    transform = _build_transform(length, sfreq, taper_share, subtracted, len(frequencies))
    power = np.empty((len(starts), n_channels, len(bands)), dtype=np.float32)
    shape = (n_channels, len(starts), len(frequencies))
    all_coefficients = np.empty(shape, dtype=np.complex64) if spectra else None

    batch_size = max(CHUNK_SAMPLES // (length * n_channels), 1)
    for first in range(0, len(starts), batch_size):
        rows = slice(first, first + batch_size)
        view, batch_starts = sliding_window_view(eeg.data, length, axis=1), starts[rows]
        hops = set(np.diff(batch_starts).tolist()) or {1}
        if len(hops) == 1 and 0 not in hops:  # A constant hop needs no copy.
            windows = view[:, batch_starts[0] : batch_starts[-1] + 1 : hops.pop()]
        else:
            windows = view[:, batch_starts]
        with np.errstate(invalid="ignore", over="ignore"):
            coefficients = transform(windows)
            if all_coefficients is not None:
                all_coefficients[:, rows] = coefficients
            components = coefficients.view(np.float32)
            totals = np.square(components, out=components) @ band_matrix
        totals[~has_power(totals[..., -1]) | is_flat(windows)] = np.nan
        power[rows] = totals[..., :-1].swapaxes(0, 1)
    return BandPower(eeg.start + starts / sfreq, power, frequencies.copy(), all_coefficients)
