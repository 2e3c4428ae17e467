"""Base estimators, each over one feature table per trial.

After ``fit``, ``held_out_`` holds each training trial's scores from a fit without its group.
``predict_scores`` scores new trials. Both have shape (n_trials, n_outputs), with a row of NaN for a
trial that lacks the table.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import numpy as np
from sklearn.base import BaseEstimator, clone

from mienwave.extraction.tables import average_rows
from mienwave.io.samples import FeatureTable
from mienwave.labels import EXPRESSIONS
from mienwave.models.design_matrix import TableStacker
from mienwave.models.on_windows import WindowStacker
from mienwave.models.ridge import fit_ridge_path

#: One table of each trial, or None where the trial lacks it.
TrialTables = Sequence[FeatureTable | None]

#: The trials of a small study are split into rows, up to this total. Twice as many take three
#: times as long to fit, and scored no better.
TARGET_ROW_COUNT = 100
_CUSTOM_TARGET_ROW_COUNT = 2000
_INNER_FOLDS = 5
_MIN_SCALE = 1e-9
#: Added before the logarithm, so that one window with probability 0 cannot dominate a trial.
_PROBABILITY_OFFSET = 0.01


@dataclass(frozen=True)
class Labels:
    """The targets and cross-validation groups of the training trials."""

    targets: np.ndarray  # Shape (n_trials, n_outputs): one-hot classes, or a column of ratings.
    groups: np.ndarray  # Shape (n_trials,), integers.

    @property
    def is_rating(self) -> bool:
        return self.targets.shape[1] == 1

    def select_rows(self, rows: np.ndarray) -> Labels:
        return Labels(self.targets[rows], self.groups[rows])

    @cached_property
    def sample_weight(self) -> np.ndarray:
        """Class-balanced trial weights with a mean of one."""
        if self.is_rating:
            return np.ones(len(self.targets))
        weights = 1 / (self.targets @ self.targets.sum(axis=0))
        return weights / weights.mean()

    def find_testable(self) -> np.ndarray:
        """Return a mask of the trials whose class remains in training when their group is out."""
        if self.is_rating:
            return np.full(len(self.groups), len(set(self.groups)) > 1)
        multi_group = [len(set(self.groups[column > 0].tolist())) > 1 for column in self.targets.T]
        return self.targets @ np.array(multi_group) > 0


def _drop_missing(tables: TrialTables) -> tuple[np.ndarray, list[FeatureTable]]:
    return np.array([t is not None for t in tables]), [t for t in tables if t is not None]


def _expand_rows(values: np.ndarray, present: np.ndarray) -> np.ndarray:
    full = np.full((len(present), values.shape[1]), np.nan)
    full[present] = values
    return full


def _average_by_trial(values: np.ndarray, trial: np.ndarray) -> np.ndarray:
    """Average ``values`` of shape (..., n_rows, n_columns) by each row's ``trial`` index."""
    rows = np.moveaxis(values, -2, 0)
    if len(rows) == trial[-1] + 1:
        return values
    means = average_rows(rows.reshape(len(rows), -1), np.flatnonzero(np.diff(trial, prepend=-1)))
    return np.moveaxis(means.reshape(-1, *rows.shape[1:]), 0, -2)


def _combine_penalties(weights: np.ndarray, by_penalty: np.ndarray) -> np.ndarray:
    return (weights @ by_penalty.reshape(len(weights), -1)).reshape(by_penalty.shape[1:])


def _compute_rms(scores: np.ndarray) -> float:
    finite = scores[np.isfinite(scores)]
    return max(float(np.sqrt(np.mean(finite**2))), _MIN_SCALE) if finite.size else 1.0


class RidgeEstimator(BaseEstimator):
    """A regularised linear discriminant, or ridge regression, averaged over penalties.

    Each penalty is weighted by the likelihood of its held-out scores.
    """

    def __init__(self, mixed_units: bool = False) -> None:
        self.mixed_units = mixed_units

    def fit(self, tables: TrialTables, labels: Labels) -> Self:
        present, available = _drop_missing(tables)
        labels = labels.select_rows(present)
        sample_weight, testable = labels.sample_weight, labels.find_testable()
        self.transformer_ = TableStacker(self.mixed_units)
        max_rows = max(TARGET_ROW_COUNT // len(available), 1)
        X, trial, weights = self.transformer_.fit_transform(available, sample_weight, max_rows)
        targets = labels.targets - weights @ labels.targets[trial]
        groups = np.unique(labels.groups, return_inverse=True)[1]
        path = fit_ridge_path(X, targets[trial], weights, groups[trial])

        held_out = _average_by_trial(path.held_out, trial)
        held_out[:, ~testable] = np.nan
        in_sample = held_out if testable.all() else _average_by_trial(X, trial) @ path.coefficients
        scores = np.where(testable[:, None], held_out, in_sample)
        mixture = _fit_mixture(held_out[:, testable], targets[testable], sample_weight[testable])
        mixture /= np.maximum(np.sqrt(np.square(scores).mean(axis=(1, 2))), _MIN_SCALE)
        mixture /= _compute_rms(_combine_penalties(mixture, scores))
        self.coefficients_ = _combine_penalties(mixture, path.coefficients)
        self.intercept_ = np.zeros(targets.shape[1])
        if not labels.is_rating:
            # Subtracting half of each class's mean score turns regression into a discriminant,
            # which does not mask a class that lies between two others.
            class_sums = (_combine_penalties(mixture, scores) * labels.targets).sum(axis=0)
            half = np.maximum(class_sums / np.maximum(labels.targets.sum(axis=0), 1), 0) / 2
            self.intercept_ = half.mean() - half
        held_out = _combine_penalties(mixture, held_out) + self.intercept_
        self.held_out_ = _expand_rows(held_out, present)
        return self

    def predict_scores(self, tables: TrialTables) -> np.ndarray:
        present, available = _drop_missing(tables)
        X, _ = self.transformer_.transform(available, 1)
        return _expand_rows(X @ self.coefficients_ + self.intercept_, present)


def _fit_mixture(held_out: np.ndarray, targets: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Weight each penalty by the likelihood of a linear fit of targets on held-out scores.

    With ``n`` trials and a correlation ``r``, that is ``(1 - r²) ** (-n / 2)``.
    """
    weighted = held_out * weights[:, None]
    norms = (weighted * held_out).sum(axis=(1, 2)) * (weights @ targets**2).sum()
    correlation = (weighted * targets).sum(axis=(1, 2)) / np.sqrt(np.maximum(norms, 1e-30))
    log_likelihood = -len(targets) / 2 * np.log1p(-(np.clip(correlation, 0, 0.999) ** 2))
    return np.exp(log_likelihood - log_likelihood.max())


class ExpressionScoreEstimator(BaseEstimator):
    """The expression network's scores, used directly where the classes are expressions.

    It fits only each expression's mean logit, which corrects for the resting face.
    """

    def __init__(self, classes: tuple[str, ...] = ()) -> None:
        self.classes = classes

    def _compute_logits(self, tables: list[FeatureTable]) -> np.ndarray:
        columns = [EXPRESSIONS.index(name) for name in self.classes]
        logits = np.log(np.array([table.values.mean(axis=0)[columns] for table in tables]) + 1e-3)
        return logits - logits.mean(axis=1, keepdims=True)

    def fit(self, tables: TrialTables, labels: Labels) -> Self:
        present, available = _drop_missing(tables)
        logits = self._compute_logits(available)
        self.mean_ = np.average(logits, axis=0, weights=labels.select_rows(present).sample_weight)
        self.scale_ = _compute_rms(logits - self.mean_)
        self.held_out_ = self.predict_scores(tables)
        return self

    def predict_scores(self, tables: TrialTables) -> np.ndarray:
        present, available = _drop_missing(tables)
        return _expand_rows((self._compute_logits(available) - self.mean_) / self.scale_, present)


class CustomEstimator(BaseEstimator):
    """Any scikit-learn estimator, fitted on standardised rows or windows, averaged by trial."""

    def __init__(self, estimator: Any = None, mixed_units: bool = False) -> None:
        self.estimator = estimator
        self.mixed_units = mixed_units

    def fit(self, tables: TrialTables, labels: Labels) -> Self:
        present, available = _drop_missing(tables)
        labels = labels.select_rows(present)
        self.n_outputs_ = labels.targets.shape[1]
        self.n_rows_ = max(_CUSTOM_TARGET_ROW_COUNT // len(available), 1)
        is_raw = available[0].values.ndim == 3
        self.transformer_ = WindowStacker() if is_raw else TableStacker(self.mixed_units)
        X, trial, _ = self.transformer_.fit_transform(available, labels.sample_weight, self.n_rows_)
        y = labels.targets[:, 0] if labels.is_rating else labels.targets.argmax(axis=1)
        self.estimator_ = clone(self.estimator).fit(X, y[trial])

        _, first, groups = np.unique(labels.groups, return_index=True, return_inverse=True)
        folds = (np.argsort(np.argsort(y[first], kind="stable")) % _INNER_FOLDS)[groups][trial]
        held_out = np.full((len(X), self.n_outputs_), np.nan)
        for fold in np.unique(folds):
            test, y_train = folds == fold, y[trial][folds != fold]
            if len(set(y_train)) > 1 and (labels.is_rating or set(y_train) == set(y)):
                fitted = clone(self.estimator).fit(X[~test], y_train)
                held_out[test] = self._predict_raw(fitted, X[test])
        held_out = self._center_scores(_average_by_trial(held_out, trial))
        self.scale_ = _compute_rms(held_out)
        self.held_out_ = _expand_rows(held_out / self.scale_, present)
        return self

    def _predict_raw(self, fitted: Any, X: np.ndarray) -> np.ndarray:
        if self.n_outputs_ == 1:
            return fitted.predict(X).reshape(-1, 1)
        if hasattr(fitted, "predict_proba"):
            scores = np.log(fitted.predict_proba(X) + _PROBABILITY_OFFSET)
        elif hasattr(fitted, "decision_function"):
            margins = fitted.decision_function(X)
            scores = np.column_stack([-margins, margins]) if margins.ndim == 1 else margins
        else:
            scores = (fitted.predict(X)[:, None] == fitted.classes_).astype(float)
        full = np.repeat(scores.min(axis=1, keepdims=True), self.n_outputs_, axis=1)
        full[:, getattr(fitted, "classes_", range(scores.shape[1]))] = scores
        return full

    def _center_scores(self, scores: np.ndarray) -> np.ndarray:
        return scores if self.n_outputs_ == 1 else scores - scores.mean(axis=1, keepdims=True)

    def predict_scores(self, tables: TrialTables) -> np.ndarray:
        present, available = _drop_missing(tables)
        X, trial = self.transformer_.transform(available, self.n_rows_)
        raw = self._predict_raw(self.estimator_, np.nan_to_num(X))
        raw[np.isnan(X.reshape(len(X), -1)[:, 0])] = np.nan
        scores = self._center_scores(_average_by_trial(raw, trial))
        return _expand_rows(scores / self.scale_, present)
