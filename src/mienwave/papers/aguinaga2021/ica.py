"""Restrict EEG to the 15 electrodes of Aguiñaga 2021 (section 2.2), and to their ICA sources."""

import warnings
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.decomposition import FastICA
from sklearn.exceptions import ConvergenceWarning

from mienwave.errors import InputError
from mienwave.io.eeg.channels import normalize_electrode_name
from mienwave.preprocessing.filters import WindowTransformer

_LEFT_ELECTRODES = ("F7", "FC5", "T7", "CP5", "P7", "P3", "O1")
_RIGHT_ELECTRODES = ("P4", "P8", "O2", "CP6", "T8", "FC6", "F8")
PAPER_ELECTRODES = (*_LEFT_ELECTRODES, "Pz", *_RIGHT_ELECTRODES)
_MAX_SAMPLES = 20_000


def _find_channel_indices(
    channels: Sequence[str] | None, keep: Sequence[str], n_channels: int
) -> np.ndarray:
    """Return the indices of ``keep`` in ``channels``, or all indices if none is present."""
    if channels is not None and len(channels) != n_channels:
        raise InputError(f"channels has {len(channels)} names, but X has {n_channels} channels.")
    names = [] if channels is None else [normalize_electrode_name(name) for name in channels]
    indices = [names.index(name) for name in map(normalize_electrode_name, keep) if name in names]
    return np.array(indices or range(n_channels))


@dataclass(eq=False, repr=False)
class ElectrodeSelector(WindowTransformer):
    """Select the electrodes of ``keep`` from ``channels``, or all if none of them is present.

    Parameters
    ----------
    channels : sequence of str
        The names of the data's channels.
    keep : sequence of str
        By default the marker paper's electrodes.

    Attributes
    ----------
    rows_ : ndarray of int
        The indices of the selected channels, in the order of ``keep``.

    Examples
    --------
    >>> windows = np.random.default_rng(0).normal(size=(10, 3, 256))
    >>> ElectrodeSelector(["Fz", "T7", "T8"], keep=["T7", "T8"]).fit_transform(windows).shape
    (10, 2, 256)
    """

    channels: Sequence[str] | None = None
    keep: Sequence[str] = PAPER_ELECTRODES

    def fit(self, X: ArrayLike, y: Any = None) -> Self:
        n_channels = self._validate_windows(X, reset=True).shape[1]
        self.rows_ = _find_channel_indices(self.channels, self.keep, n_channels)
        return self

    def transform(self, X: ArrayLike) -> np.ndarray:
        return self._validate_windows(X)[:, self.rows_]


@dataclass(eq=False, repr=False)
class SourceFilter(WindowTransformer):
    """Subtract the independent components that lie mostly outside the electrodes of ``keep``.

    This does not remove muscle artifacts, whose sources lie under those electrodes. Samples with a
    missing channel cannot be unmixed: ``fit`` skips them, and ``transform`` does not change them.

    Parameters
    ----------
    channels : sequence of str
        The names of the data's channels.
    ratio : float
        A component is removed if its mean power at the other electrodes is more than ``ratio``
        times that at the electrodes of ``keep``.
    keep : sequence of str
        By default the marker paper's electrodes.
    random_state : int, optional

    Attributes
    ----------
    patterns_ : ndarray, shape (n_channels, n_removed)
    filters_ : ndarray, shape (n_removed, n_channels)

    Examples
    --------
    >>> windows = np.random.default_rng(0).laplace(size=(10, 3, 256))
    >>> source_filter = SourceFilter(["Fz", "T7", "T8"], keep=["T7", "T8"], random_state=0)
    >>> source_filter.fit(windows[:8]).transform(windows[8:]).shape
    (2, 3, 256)
    """

    channels: Sequence[str] | None = None
    keep: Sequence[str] = PAPER_ELECTRODES
    ratio: float = 2.0
    random_state: Any = None

    def fit(self, X: ArrayLike, y: Any = None) -> Self:
        windows = self._validate_windows(X, reset=True)
        n_channels = windows.shape[1]
        indices = _find_channel_indices(self.channels, self.keep, n_channels)
        inside = np.isin(np.arange(n_channels), indices)
        self.patterns_, self.filters_ = np.empty((n_channels, 0)), np.empty((0, n_channels))
        if inside.all():
            return self
        samples = np.moveaxis(windows, 1, -1).reshape(-1, n_channels)
        samples = samples[~np.isnan(samples).any(axis=1)]
        if len(samples) > n_channels:
            patterns, filters = self._fit_ica(samples[:: -(-len(samples) // _MAX_SAMPLES)])
            power = patterns**2
            outside = power[~inside].mean(axis=0) > self.ratio * power[inside].mean(axis=0)
            self.patterns_, self.filters_ = patterns[:, outside], filters[outside]
        return self

    def _fit_ica(self, samples: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        variances, axes = np.linalg.eigh(np.cov(samples.T))
        nonzero = variances > 1e-7 * variances[-1]  # An average reference lowers the rank.
        whitening = (axes[:, nonzero] / np.sqrt(variances[nonzero])).T
        whitened = ((samples - samples.mean(axis=0)) @ whitening.T).astype(np.float32)
        ica = FastICA(whiten=False, max_iter=100, tol=1e-3, random_state=self.random_state)
        # Nearly Gaussian sources never converge, and any rotation of them is equivalent.
        with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
            filters = ica.fit(whitened).components_ @ whitening
        return np.linalg.pinv(filters), filters

    def transform(self, X: ArrayLike) -> np.ndarray:
        windows = self._validate_windows(X)
        samples = np.moveaxis(windows, 1, -1)
        sources = np.nan_to_num(samples @ self.filters_.T.astype(windows.dtype))
        return windows - np.moveaxis(sources @ self.patterns_.T.astype(windows.dtype), -1, 1)
