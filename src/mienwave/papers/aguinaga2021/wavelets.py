"""Wavelet coefficients and the variance of each scale (Aguiñaga 2021, equation 6)."""

import numpy as np
import pywt
from numpy.typing import ArrayLike

from mienwave.preprocessing.filters import WindowTransformer


class Wavelets(WindowTransformer):
    """Replace each row's samples by its periodised wavelet coefficients and scale variances.

    Along the last axis come the coefficients, in the order of ``pywt.wavedec`` (the approximation,
    then the details from coarse to fine), and then the ``level + 1`` variances in the same order.

    Parameters
    ----------
    wavelet : str
        A name that PyWavelets knows.
    level : int

    Examples
    --------
    >>> windows = np.random.default_rng(0).normal(size=(10, 3, 256))
    >>> Wavelets("db4", level=4).fit_transform(windows).shape
    (10, 3, 261)
    """

    def __init__(self, wavelet: str = "db4", level: int = 4) -> None:
        self.wavelet = wavelet
        self.level = level

    def transform(self, X: ArrayLike) -> np.ndarray:
        approximation = self._validate_windows(X)
        scales: list[np.ndarray] = []
        for _ in range(self.level):
            approximation, detail = pywt.dwt(approximation, self.wavelet, "periodization")
            scales.insert(0, detail)
        scales.insert(0, approximation)
        variances = [scale.var(axis=-1, keepdims=True) for scale in scales]
        return np.concatenate(scales + variances, axis=-1)
