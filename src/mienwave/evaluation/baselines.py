"""Baseline predictors that use only the study's design, without any signal."""

from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from mienwave.evaluation.splitters import Fold

_Columns = dict[str, np.ndarray]
#: Durations within this ratio differ by a frame or a sample, not by design.
_DURATION_RATIO_TOLERANCE = 1.02


def _compute_mean_or_mode(labels: Sequence[Any]) -> Any:
    if isinstance(labels[0], float):
        return float(np.mean(labels))
    counts = Counter(labels)
    return min(counts, key=lambda label: (-counts[label], label))


def _predict_majority(samples: _Columns, fold: Fold) -> list[Any]:
    return [_compute_mean_or_mode(samples["truth"][fold.train].tolist())] * len(fold.test)


def _predict_by_column(column: str, samples: _Columns, fold: Fold) -> list[Any]:
    """Predict the mean or mode of the training trials with the same value in ``column``."""
    training_labels = defaultdict(list)
    for name, label in zip(samples[column][fold.train], samples["truth"][fold.train], strict=True):
        training_labels[name].append(label)
    predictions = {k: _compute_mean_or_mode(labels) for k, labels in training_labels.items() if k}
    return [predictions.get(name) for name in samples[column][fold.test]]


def _predict_by_order(samples: _Columns, fold: Fold) -> list[Any]:
    """Predict from the nearest training positions in the same session, or else in any session."""
    sessions, position = samples["session"][fold.train], samples["position"][fold.train]
    y_true, predictions = samples["truth"][fold.train], {}
    training_sessions = set(sessions.tolist())
    pairs = zip(samples["session"][fold.test], samples["position"][fold.test], strict=True)
    keys = [(session if session in training_sessions else None, k) for session, k in pairs]
    for session, test_position in set(keys):
        rows = slice(None) if session is None else sessions == session
        distance = np.abs(position[rows] - test_position)
        nearest = y_true[rows][distance == distance.min()]
        predictions[session, test_position] = _compute_mean_or_mode(nearest.tolist())
    return [predictions[key] for key in keys]


def _predict_by_duration(samples: _Columns, fold: Fold) -> list[Any]:
    """Predict from log duration: by nearest class centroid, or for ratings by least squares."""
    y_true, durations = samples["truth"][fold.train], samples["durations"]
    x_train, x_test = durations[fold.train], durations[fold.test]
    if y_true.dtype.kind == "f":
        centre = x_train.mean(axis=0)
        slopes = np.linalg.lstsq(x_train - centre, y_true - y_true.mean(), rcond=1e-6)[0]
        return (y_true.mean() + (x_test - centre) @ slopes).tolist()
    classes = np.unique(y_true)
    centres = np.array([x_train[y_true == name].mean(axis=0) for name in classes])
    distances = np.linalg.norm(x_test[:, None] - centres, axis=2).round(9)
    return classes[distances.argmin(axis=1)].tolist()


_BASELINE_PREDICTORS: dict[str, Callable[[_Columns, Fold], list[Any]]] = {
    "majority": _predict_majority,
    "stimulus_only": partial(_predict_by_column, "stimulus"),
    "person_only": partial(_predict_by_column, "subject"),
    "order_only": _predict_by_order,
    "duration_only": _predict_by_duration,
}


def has_varying_durations(samples: pd.DataFrame) -> bool:
    durations = samples[["shortest", "longest"]]
    return bool((durations.max() > _DURATION_RATIO_TOLERANCE * durations.min()).any())


def predict_baseline(name: str, samples: pd.DataFrame, folds: list[Fold]) -> pd.DataFrame:
    """Return the predictions of the baseline ``name``, as rows of ``unit, repeat, predicted``."""
    columns = {key: samples[key].to_numpy() for key in ("truth", "stimulus", "subject", "position")}
    columns["session"] = samples.groupby(["subject", "session"]).ngroup().to_numpy()
    columns["durations"] = np.log(samples[["shortest", "longest"]].to_numpy().clip(min=1e-3))
    rows = [
        (sample, fold.repeat, label)
        for fold in folds
        for sample, label in zip(fold.test, _BASELINE_PREDICTORS[name](columns, fold), strict=True)
    ]
    return pd.DataFrame(rows, columns=["unit", "repeat", "predicted"])
