"""Inter-channel covariance in each band, as tangent-space vectors (Barachant et al. 2012)."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache

import numpy as np
from numpy.polynomial import chebyshev

from mienwave.eeg.spectrum import DEFAULT_BAND_EDGES, BandEdges, BandPower, is_in_band

_COVARIANCE_BANDS = (("theta", (4, 7)), ("alpha", (8, 13)), ("beta", (14, 30)), ("gamma", (31, 45)))
#: Chebyshev polynomials are formed up to this degree; higher ones are products of them.
_BLOCK_DEGREE = 8
_BATCH_VALUES = 20 * 1024  # Small enough for all polynomials to fit in the CPU cache.
_get_pair_indices = lru_cache(maxsize=8)(np.triu_indices)


@dataclass(frozen=True)
class SpectralSettings:
    """The frequency bands of the power and covariance features, and the covariance estimator."""

    power_bands: BandEdges = DEFAULT_BAND_EDGES
    covariance_bands: BandEdges = _COVARIANCE_BANDS
    covariance_shrinkage: float = 0.1  # The weight of the identity in each correlation matrix.
    max_covariance_channel_count: int = 64  # The pair count is quadratic in it.

    def supports_covariance(self, channels: Sequence[str]) -> bool:
        return 1 < len(channels) <= self.max_covariance_channel_count

    def get_bands(self, table_name: str) -> BandEdges:
        return self.covariance_bands if table_name == "coupling" else self.power_bands


DEFAULT_SPECTRAL_SETTINGS = SpectralSettings()


@lru_cache(maxsize=8)
def _fit_log_coefficients(low: float, high: float) -> np.ndarray:
    """Fit the logarithm on ``low`` to ``high`` as the sum of ``c[k, j] T_k(T_8(x)) T_j(x)``.

    The error falls by e with each ``sqrt(high / low) / 2`` degrees, to about 1e-5 here.
    """
    block_count = max(math.ceil(5 * math.sqrt(high / low) / _BLOCK_DEGREE), 2)
    x = chebyshev.chebpts1(4 * block_count * _BLOCK_DEGREE)
    outer = np.cos(_BLOCK_DEGREE * np.arccos(x))
    terms = chebyshev.chebvander2d(outer, x, (block_count - 1, _BLOCK_DEGREE - 1))
    target = np.log(low + (x + 1) / 2 * (high - low))
    return np.linalg.lstsq(terms, target)[0].reshape(block_count, _BLOCK_DEGREE).astype(np.float32)


def to_tangent_vectors(matrices: np.ndarray, low: float, high: float) -> np.ndarray:
    """Map matrices with eigenvalues from ``low`` to ``high`` to the tangent space at the identity.

    Returns the strict upper triangle of the matrix logarithm, shape (..., n_pairs). The tangent
    point is fixed, so nothing is fitted and the vectors can be cached. A Chebyshev polynomial needs
    only a few matrix products, several times faster than an eigendecomposition.
    """
    size = matrices.shape[-1]
    flat, step = matrices.reshape(-1, size, size), max(_BATCH_VALUES // size**2, 1)
    rows, columns = _get_pair_indices(size, k=1)
    logs = [_compute_matrix_log(flat[i : i + step], low, high) for i in range(0, len(flat), step)]
    return np.concatenate(logs)[:, rows, columns].reshape(*matrices.shape[:-2], -1)


def _compute_matrix_log(matrices: np.ndarray, low: float, high: float) -> np.ndarray:
    identity = np.eye(matrices.shape[-1], dtype=np.float32)
    polynomials = np.empty((_BLOCK_DEGREE + 1, *matrices.shape), dtype=np.float32)
    polynomials[0] = identity
    polynomials[1] = (2 * matrices - (high + low) * identity) / (high - low)
    doubled = 2 * polynomials[1]
    for degree in range(2, _BLOCK_DEGREE + 1):
        np.matmul(doubled, polynomials[degree - 1], out=polynomials[degree])
        polynomials[degree] -= polynomials[degree - 2]
    coefficients = _fit_log_coefficients(low, high)
    first, *blocks = np.tensordot(coefficients, polynomials[:_BLOCK_DEGREE], axes=1)
    doubled, last, previous = 2 * polynomials[_BLOCK_DEGREE], blocks.pop(), 0
    for block in reversed(blocks):  # Clenshaw's recurrence.
        block += doubled @ last
        block -= previous
        last, previous = block, last
    return first + polynomials[_BLOCK_DEGREE] @ last - previous


def compute_tangent_covariance(
    power: BandPower, weights: np.ndarray, segments: list[slice], settings: SpectralSettings
) -> np.ndarray:
    """Return each segment's shrunk correlation matrix in tangent space, for each band.

    ``power`` holds spectra. ``weights`` has shape (n_windows, n_channels), with 0 where unusable,
    and ``segments`` select the windows to pool. The result has shape (n_segments, n_bands,
    n_pairs), with NaN for pairs with a channel that has no usable window in the segment.
    """
    assert power.spectra is not None
    spectra, frequencies, bands = power.spectra, power.frequencies, settings.covariance_bands
    n_channels = len(spectra)
    weighted = spectra.view(np.float32) * np.sqrt(weights.T, dtype=np.float32)[..., None]
    weighted[weights.T == 0] = 0
    matrices = np.empty((len(segments), len(bands), n_channels, n_channels), dtype=np.float32)
    for column, (_, edges) in enumerate(bands):
        band_spectra = weighted.compress(is_in_band(frequencies, *edges).repeat(2), axis=-1)
        for row, segment in enumerate(segments):
            samples = band_spectra[:, segment].reshape(n_channels, -1)
            matrices[row, column] = samples @ samples.T
    return _shrink_and_project(matrices, settings.covariance_shrinkage)


def compute_sliding_covariance(
    power: BandPower, weights: np.ndarray, window_indices: np.ndarray, settings: SpectralSettings
) -> np.ndarray:
    """Return ``compute_tangent_covariance`` for overlapping segments with separate weights.

    ``window_indices`` has shape (windows per segment, n_segments), and ``weights`` has the channels
    as a further axis.
    """
    assert power.spectra is not None
    spectra, frequencies, bands = power.spectra, power.frequencies, settings.covariance_bands
    n_channels, n_windows = spectra.shape[:2]
    values = spectra.view(np.float32).swapaxes(0, 1)
    per_window = np.empty((n_windows, len(bands), n_channels, n_channels), dtype=np.float32)
    for column, (_, edges) in enumerate(bands):
        samples = values.compress(is_in_band(frequencies, *edges).repeat(2), axis=-1)
        samples[~np.isfinite(samples)] = 0
        np.matmul(samples, samples.mT.copy(), out=per_window[:, column])
    matrices = np.zeros((window_indices.shape[1], *per_window.shape[1:]), dtype=np.float32)
    for windows, roots in zip(window_indices, np.sqrt(weights, dtype=np.float32), strict=True):
        weighted = per_window[windows]
        weighted *= (roots[:, :, None] * roots[:, None, :])[:, None]
        matrices += weighted
    return _shrink_and_project(matrices, settings.covariance_shrinkage)


def _shrink_and_project(matrices: np.ndarray, shrinkage: float) -> np.ndarray:
    n_channels = matrices.shape[-1]
    std = np.sqrt(np.diagonal(matrices, axis1=-2, axis2=-1))
    flat = std == 0
    std[flat] = 1
    matrices *= (1 - shrinkage) / (std[..., :, None] * std[..., None, :])
    matrices[..., np.arange(n_channels), np.arange(n_channels)] = 1
    # A correlation matrix has eigenvalues from 0 to n_channels, and shrinkage narrows that range.
    vectors = to_tangent_vectors(matrices, shrinkage, shrinkage + (1 - shrinkage) * n_channels)
    if flat.any():
        rows, columns = _get_pair_indices(n_channels, k=1)
        vectors[flat[..., rows] | flat[..., columns]] = np.nan
    return vectors
