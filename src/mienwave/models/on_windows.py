"""A custom estimator on windows of EEG samples."""

from collections import Counter
from itertools import compress
from typing import Any

import numpy as np
from sklearn.base import BaseEstimator

from mienwave.extraction.tables import align_columns
from mienwave.io.samples import FeatureTable

#: A channel is used if its count of usable trials reaches this fraction of the largest count.
_MIN_CHANNEL_FRACTION = 0.75


class OnWindows(BaseEstimator):
    """Fit a scikit-learn estimator to clean EEG windows, as ``Default(eeg=OnWindows(...))``.

    Parameters
    ----------
    estimator : scikit-learn estimator
        It receives float32 µV, shaped (windows, channels, samples), and class indices.
    seconds : float
        Each window's length.

    Examples
    --------
    >>> from pyriemann.classification import MDM
    >>> from pyriemann.estimation import Covariances
    >>> from sklearn.pipeline import make_pipeline
    >>> from mienwave.recipes import Default
    >>> recipe = Default(eeg=OnWindows(make_pipeline(Covariances("oas"), MDM()), seconds=2))
    >>> mienwave.evaluate("my-study", recipe=recipe, controls=False)["methods"]["eeg"]["n_trials"]
    24
    """

    def __init__(self, estimator: Any, seconds: float = 2.0) -> None:
        self.estimator = estimator
        self.seconds = seconds


def unwrap_estimator(model: Any) -> tuple[Any, float | None]:
    """Return the estimator in ``model``, and its window length in seconds if it takes samples."""
    return (model.estimator, model.seconds) if isinstance(model, OnWindows) else (model, None)


def select_common_channels(tables: list[FeatureTable]) -> tuple[str, ...]:
    """Return the channels present in most ``tables`` of shape (windows, channels, samples)."""
    counts = Counter[str]()
    for table in tables:
        counts.update(compress(table.names, ~np.isnan(table.values[0, :, 0])))
    min_count = _MIN_CHANNEL_FRACTION * max(counts.values(), default=0)
    return tuple(name for name, count in counts.items() if count >= min_count)


class WindowStacker(BaseEstimator):
    """Stack trials' windows on the channels and at the rate that most training trials have.

    A missing channel is imputed by the mean of the others, because estimators reject NaN.
    """

    def fit_transform(
        self, tables: list[FeatureTable], sample_weight: np.ndarray, max_rows: int
    ) -> tuple[np.ndarray, np.ndarray, None]:
        self.names_ = select_common_channels(tables)
        self.n_times_ = Counter(table.values.shape[-1] for table in tables).most_common(1)[0][0]
        X, trial = self.transform(tables, max_rows)
        return np.nan_to_num(X), trial, None

    def transform(self, tables: list[FeatureTable], max_rows: int) -> tuple[np.ndarray, np.ndarray]:
        """Return all windows and their trial's index. A window with no known channel is NaN."""
        parts = []
        for table in tables:
            windows = align_columns(table, self.names_)
            missing = np.isnan(windows[0, :, 0])
            if missing.any() and not missing.all():
                channel_mean = windows[:, ~missing].mean(axis=1, keepdims=True)
                windows = np.where(missing[:, None], channel_mean, windows)
            if windows.shape[-1] != self.n_times_:
                from scipy.signal import resample  # Slow to import, and seldom needed.

                windows = resample(windows, self.n_times_, axis=-1)
            parts.append(windows)
        trial = np.repeat(np.arange(len(parts)), [len(part) for part in parts])
        return np.concatenate(parts, dtype=np.float32), trial
