"""The containers that readers return: EEG segments and feature tables."""

import math
from dataclasses import dataclass, replace
from typing import Self

import numpy as np


@dataclass(frozen=True)
class Eeg:
    """Uniformly sampled EEG.

    Attributes
    ----------
    data : ndarray of float32, shape (n_channels, n_times)
        In µV, with NaN for lost or saturated samples. A non-voltage channel, such as GSR, is in
        its native unit.
    sfreq : float
        The sampling rate in Hz.
    channels : tuple of str
        Electrode names, in 10-20 spelling where they have one.
    start : float
        The first sample's time in seconds. On a trial's clock, a baseline lies before zero.
    unreferenced : bool
        Whether the amplifier stored them without a reference, as BioSemi's does. Such samples
        contain the common-mode voltage until they are re-referenced.
    """

    data: np.ndarray
    sfreq: float
    channels: tuple[str, ...]
    start: float = 0.0
    unreferenced: bool = False

    @property
    def stop(self) -> float:
        return self.start + self.data.shape[1] / self.sfreq

    def index(self, time: float) -> int:
        """Return the number of samples before ``time``."""
        count = math.ceil((time - self.start) * self.sfreq - 1e-3)
        return min(max(count, 0), self.data.shape[1])

    def crop(self, start: float, stop: float) -> Self:
        """Return a view of the samples from ``start`` (inclusive) to ``stop`` (exclusive)."""
        first, last = self.index(start), self.index(stop)
        return replace(self, data=self.data[:, first:last], start=self.start + first / self.sfreq)


@dataclass(frozen=True)
class FeatureTable:
    """A time series of features.

    Attributes
    ----------
    time : ndarray, shape (n_rows,)
    values : ndarray of float32, shape (n_rows, n_features)
        NaN where missing.
    names : tuple of str
    """

    time: np.ndarray
    values: np.ndarray
    names: tuple[str, ...]

    @property
    def usable(self) -> float:
        """The fraction of values that are not missing."""
        return float(np.isfinite(self.values).sum() / max(self.values.size, 1))
