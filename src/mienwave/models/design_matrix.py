"""Stack trials' feature tables into a standardised design matrix, and impute missing values.

A linear model often contrasts correlated features, such as neighbouring electrodes. Imputing one by
its training mean would turn their shared variance into false evidence, so missing features are
estimated from the observed ones.
"""

from collections import defaultdict
from functools import lru_cache
from itertools import chain

import numpy as np
from sklearn.base import BaseEstimator

from mienwave.extraction.tables import align_columns, average_in_parts
from mienwave.io.samples import FeatureTable
from mienwave.models.requirements import ColumnRanges

_MAX_Z_SCORE = 6.0  # Clipping keeps one outlier from dominating the other features.
_BATCH_TRIALS = 256
_SKETCH_ROWS = 64
_FACTOR_COUNT = 16
#: The floor on the noise variance of probabilistic PCA, as a fraction of the total variance.
_MIN_NOISE_FRACTION = 0.05


@lru_cache(maxsize=16)
def _draw_signs(count: int) -> np.ndarray:
    return np.random.default_rng(0).integers(2, size=count) * 2 - 1


def compute_sketch(X: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Return a count sketch ``S`` of centred ``X`` (n_rows, n_features), of at most 64 rows.

    The expectation of ``S.T @ S`` is the weighted covariance ``X.T @ diag(weights) @ X``.
    """
    factors = (_draw_signs(len(X)) * np.sqrt(weights)).astype(X.dtype)[:, None]
    sums = X[:_SKETCH_ROWS] * factors[:_SKETCH_ROWS]
    for first in range(_SKETCH_ROWS, len(X), _SKETCH_ROWS):
        rows = slice(first, first + _SKETCH_ROWS)
        sums[: len(X) - first] += X[rows] * factors[rows]
    return sums


def impute_missing(X: np.ndarray, missing: np.ndarray, sketch_rows: np.ndarray) -> None:
    """Replace the ``missing`` entries of ``X``, which are zero, by their conditional expectation.

    The model is probabilistic PCA (Tipping and Bishop 1999) of the covariance of ``sketch_rows``.
    """
    if not len(rows := np.flatnonzero(missing.any(axis=1) & ~missing.all(axis=1))):
        return
    eigenvalues, eigenvectors = np.linalg.eigh(sketch_rows @ sketch_rows.T)
    loadings = eigenvectors[:, -_FACTOR_COUNT:].T @ sketch_rows
    noise = max(eigenvalues[:-_FACTOR_COUNT].sum(), _MIN_NOISE_FRACTION * eigenvalues.sum(), 1e-9)
    noise /= X.shape[1]
    patterns = defaultdict(list)
    for row in rows.tolist():
        patterns[missing[row].tobytes()].append(row)
    gram = (loadings @ loadings.T).astype(float) + noise * np.eye(len(loadings))
    for group in patterns.values():
        columns = np.flatnonzero(missing[group[0]])
        missing_loadings = loadings[:, columns]
        observed_gram = gram - missing_loadings @ missing_loadings.T
        factors = np.linalg.solve(observed_gram, loadings @ X[group].T)
        X[np.array(group)[:, None], columns] = factors.T @ missing_loadings


class TableStacker(BaseEstimator):
    """Align trials' tables to common columns, standardise them, and impute missing values.

    With ``mixed_units``, the features may differ in unit, as external ones do. Those distributed
    like raw powers (positive and right-skewed) are then log-transformed.
    """

    #: None in a model of format 1, which imputes a missing feature by its training mean.
    sketch_: np.ndarray | None = None

    def __init__(self, mixed_units: bool = False) -> None:
        self.mixed_units = mixed_units

    def fit_transform(
        self, tables: list[FeatureTable], sample_weight: np.ndarray, max_rows: int
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Return up to ``max_rows`` rows of each trial, their trial's index and their weights."""
        layouts = {id(table.names): table.names for table in tables}
        self.max_z_score_ = _MAX_Z_SCORE
        self.names_ = tables[0].names
        if len(layouts) > 1 and any(names != self.names_ for names in layouts.values()):
            self.names_ = tuple(dict.fromkeys(chain.from_iterable(layouts.values())))
        self.floor_ = np.zeros(len(self.names_), dtype=np.float32)
        if self.mixed_units:
            values = np.vstack([align_columns(table, self.names_) for table in tables])
            self.floor_ = self._compute_log_floors(values)
        X, trial = self._stack_tables(tables, max_rows)
        weights = (sample_weight / np.bincount(trial))[trial]
        weights /= weights.sum()
        fractions = weights.astype(np.float32)
        self.mean_, coverage, missing = fractions @ X, 1.0, None
        if np.isnan(self.mean_).any():
            missing = np.isnan(X)
            X[missing], coverage = 0, np.maximum(fractions @ ~missing, 1e-9)
            self.mean_ = fractions @ X / coverage
            np.copyto(X, self.mean_, where=missing)
        X -= self.mean_
        variance = np.einsum("r,rf,rf->f", fractions, X, X) / coverage
        varies = variance > (1e-6 * self.mean_) ** 2
        # Features in one unit pool their variance, so that a nearly constant one stays small.
        pooled_variance = 0 if self.mixed_units else variance.mean()
        std = np.sqrt(variance + pooled_variance)
        self.gain_ = np.divide(1, std, where=varies, out=0 * variance)
        self.sketch_ = compute_sketch(self._scale_and_clip(X), weights)
        if missing is not None:
            impute_missing(X, missing, self.sketch_)
        self.offset_ = fractions @ X
        X -= self.offset_
        return X, trial, weights

    def transform(self, tables: list[FeatureTable], max_rows: int) -> tuple[np.ndarray, np.ndarray]:
        """Return rows and their trial's index. A row with no known feature is NaN."""
        X, trial = self._stack_tables(tables, max_rows)
        missing = np.isnan(X)
        X -= self.mean_
        self._scale_and_clip(X)
        if missing.any():
            X[missing] = 0
            if self.sketch_ is not None:
                impute_missing(X, missing, self.sketch_)
            X[missing.all(axis=1)] = np.nan
        X -= self.offset_
        return X, trial

    def get_column_ranges(self) -> ColumnRanges:
        """Return the limits at which each column is clipped, in the table's units."""
        std = np.divide(1, self.gain_, where=self.gain_ > 0, out=np.zeros(len(self.gain_)))
        limits = self.mean_ + np.outer([-self.max_z_score_, self.max_z_score_, 0], std)
        logged = self.floor_ > 0
        limits[:, logged] = np.exp(limits[:, logged])
        limits[2, ~logged] = np.hypot(self.mean_, std)[~logged]
        return ColumnRanges(self.names_, *limits)

    @staticmethod
    def _compute_log_floors(values: np.ndarray) -> np.ndarray:
        ordered = np.sort(values, axis=0)
        last = np.maximum(np.isfinite(values).sum(axis=0) - 1, 0)
        quantile_rows = np.outer([0, 0.05, 0.5, 0.95], last).astype(int)
        minimum, low, median, high = np.take_along_axis(ordered, quantile_rows, axis=0)
        skewed = (minimum >= 0) & (low > 0) & (high - median > 1.5 * (median - low))
        return np.where(skewed, low / 100, 0).astype(np.float32)

    def _stack_tables(self, tables: list[FeatureTable], max_rows: int) -> tuple[np.ndarray, ...]:
        """Log-transform and pool the rows of ``tables``, in batches of equal length."""
        batches, logged = defaultdict(list), np.flatnonzero(self.floor_)
        # Comparing thousands of names takes longer than a trial's arithmetic, so do it once.
        layouts = {id(table.names): table.names for table in tables}
        columns = {key: n if n == self.names_ else self.names_ for key, n in layouts.items()}
        for index, table in enumerate(tables):
            batches[len(table.values), index // _BATCH_TRIALS].append(index)
        counts = np.minimum([len(table.values) for table in tables], max_rows)
        offsets = np.cumsum(counts) - counts
        X = np.empty((counts.sum(), len(self.names_)), dtype=np.float32)
        for (length, _), indices in batches.items():
            batch = [tables[index] for index in indices]
            values = np.array([align_columns(table, columns[id(table.names)]) for table in batch])
            if len(logged):
                values[..., logged] = np.log(np.maximum(values[..., logged], self.floor_[logged]))
            rows = offsets[indices, None] + np.arange(min(length, max_rows))
            X[rows] = average_in_parts(values, max_rows)
        return X, np.repeat(np.arange(len(tables)), counts)

    def _scale_and_clip(self, centred: np.ndarray) -> np.ndarray:
        centred *= self.gain_
        return centred.clip(-self.max_z_score_, self.max_z_score_, out=centred)
