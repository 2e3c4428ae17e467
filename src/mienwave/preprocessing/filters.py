"""Filter and resample each window from its own samples only (Aguiñaga 2021, section 2.2).

A zero-phase filter over a whole recording leaks an expression's EMG burst into the preceding
window. These filters use the DCT, which reflects each window at its edges instead.
"""

from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike
from scipy import fft
from sklearn.base import BaseEstimator, TransformerMixin
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted, validate_data

RHYTHMS = {
    "delta": (0.2, 3.5),
    "theta": (3.5, 7.5),
    "alpha": (7.5, 13.0),
    "beta": (13.0, 28.0),
    "gamma": (28.0, 47.0),
}
FILTER_ORDER = 8


def apply_band_pass(
    windows: np.ndarray,
    sfreq: float,
    low: ArrayLike,
    high: ArrayLike,
    n_times: int | None = None,
    order: int = FILTER_ORDER,
) -> np.ndarray:
    """Band-pass the last axis to ``low``-``high`` Hz, and optionally resample to ``n_times``.

    The edges may be arrays that broadcast against ``windows``.
    """
    length = windows.shape[-1]
    spectra = fft.dct(windows, norm="forward")[..., :n_times]
    frequencies = np.arange(spectra.shape[-1]) * sfreq / (2 * length)
    # The gain of a Butterworth low-pass filter, run forwards and backwards, for each cutoff.
    upper, lower = (1 / (1 + (frequencies / np.asarray(hz)) ** (2 * order)) for hz in (high, low))
    return fft.idct(spectra * (upper - lower).astype(spectra.dtype), n=n_times, norm="forward")


class WindowTransformer(TransformerMixin, BaseEstimator):
    """A transformer of arrays shaped (n_windows, n_channels, n_times), with NaN where missing."""

    def fit(self, X: ArrayLike, y: Any = None) -> Self:
        self._validate_windows(X, reset=True)
        return self

    def _validate_windows(self, X: ArrayLike, *, reset: bool = False) -> np.ndarray:
        if not reset:
            check_is_fitted(self)
        dtypes = (np.float64, np.float32)
        return validate_data(
            self, X, reset=reset, allow_nd=True, dtype=dtypes, ensure_all_finite="allow-nan"
        )

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = tags.input_tags.three_d_array = True
        tags.transformer_tags.preserves_dtype = ["float64", "float32"]
        return tags


class BandPass(WindowTransformer):
    """A zero-phase band-pass filter, with optional resampling.

    Parameters
    ----------
    sfreq : float
        The sampling rate in Hz.
    low, high : float
        The cutoff frequencies in Hz.
    resample : float, optional
        The output sampling rate in Hz.

    Examples
    --------
    >>> windows = np.random.default_rng(0).normal(size=(10, 3, 1024))
    >>> BandPass(512, 1, 40, resample=128).fit_transform(windows).shape
    (10, 3, 256)
    """

    def __init__(
        self,
        sfreq: float = 128.0,
        low: float = 0.2,
        high: float = 47.0,
        resample: float | None = None,
    ) -> None:
        self.sfreq = sfreq
        self.low = low
        self.high = high
        self.resample = resample

    def transform(self, X: ArrayLike) -> np.ndarray:
        windows = self._validate_windows(X)
        n_times = round(windows.shape[-1] * (self.resample or self.sfreq) / self.sfreq)
        return apply_band_pass(windows, self.sfreq, self.low, self.high, n_times)


class Rhythms(WindowTransformer):
    """Split each channel into the five ``RHYTHMS``, which sum to its 0.2-47 Hz band.

    The result has five rows for each channel: the first channel's delta to gamma, and so on.

    Parameters
    ----------
    sfreq : float
        The sampling rate in Hz.
    edges_hz : tuple of (float, float)
        The passband of each rhythm.
    order : int
        The order of the Butterworth filters.

    Examples
    --------
    >>> windows = np.random.default_rng(0).normal(size=(10, 3, 256))
    >>> Rhythms(128).fit_transform(windows).shape
    (10, 15, 256)
    """

    def __init__(
        self,
        sfreq: float = 128.0,
        edges_hz: tuple[tuple[float, float], ...] = tuple(RHYTHMS.values()),
        order: int = FILTER_ORDER,
    ) -> None:
        self.sfreq = sfreq
        self.edges_hz = edges_hz
        self.order = order

    def transform(self, X: ArrayLike) -> np.ndarray:
        windows = self._validate_windows(X)
        low, high = np.array(self.edges_hz).T[..., None]
        rhythms = apply_band_pass(windows[..., None, :], self.sfreq, low, high, order=self.order)
        return rhythms.reshape(len(windows), -1, *windows.shape[2:])
