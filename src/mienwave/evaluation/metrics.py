"""Metrics of predictions. Those that permutation tests use are vectorised over leading axes."""

from collections.abc import Sequence

import numpy as np

from mienwave.evaluation.summary import Scores


def compute_balanced_accuracy(y_true: np.ndarray, y_pred: np.ndarray) -> np.ndarray:
    """Average the recall of each class that occurs in ``y_true``."""
    recalls = []
    for name in np.unique(y_true[0] if y_true.ndim > 1 else y_true):
        in_class = y_true == name
        with np.errstate(invalid="ignore"):
            recalls.append((in_class & (y_pred == name)).sum(axis=-1) / in_class.sum(axis=-1))
    return np.nanmean(recalls, axis=0)


def compute_balanced_weights(y_true: np.ndarray) -> np.ndarray:
    """Return the weights under which the sum of correct predictions is the balanced accuracy."""
    _, inverse, counts = np.unique(y_true, return_inverse=True, return_counts=True)
    return 1 / (len(counts) * counts[inverse])


def compute_moments(y_true: np.ndarray, y_pred: np.ndarray) -> np.ndarray:
    """Return 1, x, y, xy and x² + y² of each pair, stacked along a new first axis."""
    y_true, y_pred = np.broadcast_arrays(y_true, y_pred)
    return np.array([np.ones_like(y_true), y_true, y_pred, y_true * y_pred, y_true**2 + y_pred**2])


def compute_concordance_from_moments(sums: np.ndarray) -> np.ndarray:
    """Return 2 cov(x, y) / (var x + var y + (mean x - mean y)²) (Lin 1989) from summed moments."""
    x, y, product, squares = sums[1:] / sums[0]
    return 2 * (product - x * y) / np.maximum(squares - 2 * x * y, 1e-12)


def compute_concordance(y_true: np.ndarray, y_pred: np.ndarray) -> np.ndarray:
    return compute_concordance_from_moments(compute_moments(y_true, y_pred).sum(axis=-1))


def compute_classification_metrics(
    y_true: np.ndarray, y_pred: np.ndarray, scores: np.ndarray, classes: Sequence[str]
) -> Scores:
    """Return macro F1, Cohen's kappa and the mean one-vs-rest AUC; None where undefined.

    ``scores`` has shape (n_predictions, n_classes). The AUC omits classes absent from ``y_true``.
    """
    from sklearn.metrics import cohen_kappa_score, f1_score, roc_auc_score

    areas = [
        roc_auc_score(is_positive, column)
        for name, column in zip(classes, scores.T, strict=True)
        if 0 < (is_positive := y_true == name).sum() < len(y_true)
    ]
    has_two_labels = len(np.union1d(y_true, y_pred)) > 1
    return {
        "macro_f1": float(f1_score(y_true, y_pred, average="macro")),
        "kappa": float(cohen_kappa_score(y_true, y_pred)) if has_two_labels else None,
        "auc": float(np.mean(areas)) if areas else None,
    }
