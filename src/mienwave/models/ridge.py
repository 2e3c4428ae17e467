"""Ridge regression with exact leave-one-group-out predictions at every penalty.

With hat matrix ``H`` and residuals ``e``, the held-out errors of group ``g`` are
``inv(I - H[g, g]) @ e[g]``. scikit-learn's ``RidgeCV`` has this shortcut only for single rows.
"""

from dataclasses import dataclass

import numpy as np
from scipy.linalg import eigh
from sklearn.utils import gen_batches

#: Penalties, as multiples of the features' mean variance.
PENALTIES = np.array([0.01, 0.05, 0.3, 1.0, 3.0, 10.0, 30.0])
_BATCH_VALUES = 1 << 21


@dataclass(frozen=True)
class RidgePath:
    """The fit at each of ``PENALTIES``.

    ``held_out`` is the prediction of a fit without the row's group, minus that fit's mean target.
    Keeping the mean would bias every prediction against the held-out class.
    """

    coefficients: np.ndarray  # Shape (n_penalties, n_features, n_outputs).
    held_out: np.ndarray  # Shape (n_penalties, n_rows, n_outputs).


def fit_ridge_path(
    X: np.ndarray, Y: np.ndarray, weights: np.ndarray, groups: np.ndarray
) -> RidgePath:
    """Fit with an intercept, by one eigendecomposition of the smaller of the two Gram matrices.

    ``X`` has shape (n_rows, n_features) and ``Y`` (n_rows, n_outputs). Both are centred under
    ``weights``, which sum to one. ``groups`` holds each row's group index from zero. With a single
    group, ``held_out`` is NaN.
    """
    root = np.sqrt(weights)[:, None]
    B, scale, wide = Y * root, root.astype(X.dtype), X.shape[1] > len(X)
    gram = _compute_gram(X, scale, wide)
    penalties = PENALTIES * max(float(np.trace(gram)) / X.shape[1], 1e-12)
    eigenvalues, vectors = eigh(gram.T, driver="evd", overwrite_a=True, check_finite=False)
    first = np.searchsorted(eigenvalues, max(eigenvalues[-1] * 1e-6, 1e-12), side="right")
    eigenvalues, vectors = eigenvalues[first:].astype(float), vectors[:, first:]
    # The intercept is one more direction of the hat matrix, and is never shrunk.
    shrinkage = np.ones((len(penalties), len(eigenvalues) + 1))
    shrinkage[:, :-1] = eigenvalues / (eigenvalues + penalties[:, None])
    if wide:
        fitted = (vectors.T @ B.astype(X.dtype)) * shrinkage[:, :-1, None]
        dual = _apply_matrix(vectors, fitted / eigenvalues[:, None])
        coefficients = _apply_matrix(X.T, dual * root)
        residuals = B - _apply_matrix(vectors, fitted)
    else:
        vectors /= np.sqrt(eigenvalues).astype(X.dtype)
        fitted = (vectors.T @ (X.T @ (B * root).astype(X.dtype))) * shrinkage[:, :-1, None]
        coefficients = _apply_matrix(vectors, fitted)
        residuals = B - _apply_matrix(X, coefficients) * root

    def get_basis(rows: np.ndarray) -> np.ndarray:
        """Return ``rows`` of the hat matrix's eigenvectors; all would be as large as ``X``."""
        flat = rows.ravel()
        directions = vectors[flat] if wide else (X[flat] * scale[flat]) @ vectors
        return np.hstack([directions, scale[flat]]).reshape(*rows.shape, -1)

    held_out = np.full((len(penalties), *Y.shape), np.nan)
    counts = np.bincount(groups)
    if np.count_nonzero(counts) < 2:
        return RidgePath(coefficients, held_out)
    order, ends = np.argsort(groups, kind="stable"), np.cumsum(counts)
    for count in set(counts.tolist()) - {0}:
        group_rows = order[ends[counts == count, None] - np.arange(count, 0, -1)]
        batch_size = max(_BATCH_VALUES // (shrinkage.size * count), 1)
        for batch in gen_batches(len(group_rows), int(batch_size)):
            rows = group_rows[batch]
            row_weights = weights[rows][..., None]
            train_mean = -(row_weights * Y[rows]).sum(axis=1) / (1 - row_weights.sum(axis=1))
            errors = _solve_held_out(get_basis(rows), shrinkage, residuals[:, rows])
            held_out[:, rows] = Y[rows] - errors / root[rows] - train_mean[:, None]
    return RidgePath(coefficients, held_out)


def _compute_gram(X: np.ndarray, scale: np.ndarray, wide: bool) -> np.ndarray:
    """Return the smaller Gram matrix of ``X * scale``, without copying a tall ``X`` whole."""
    if wide:
        scaled = X * scale
        return scaled @ scaled.T
    gram, batch_size = np.zeros((X.shape[1],) * 2, X.dtype), max(_BATCH_VALUES // X.shape[1], 1)
    for batch in gen_batches(len(X), batch_size):
        scaled = X[batch] * scale[batch]
        gram += scaled.T @ scaled
    return gram


def _apply_matrix(matrix: np.ndarray, by_penalty: np.ndarray) -> np.ndarray:
    """Multiply a large matrix with each penalty's few columns, in one pass over it."""
    columns = np.concatenate(by_penalty, axis=1, dtype=matrix.dtype)
    return (matrix @ columns).reshape(len(matrix), len(by_penalty), -1).swapaxes(0, 1)


def _solve_held_out(basis: np.ndarray, shrinkage: np.ndarray, residuals: np.ndarray) -> np.ndarray:
    """Solve ``(I - H) x = residuals`` for each penalty and group, on the smaller side.

    ``H`` is the group's block of the hat matrix, ``basis @ diag(shrinkage) @ basis.T``.
    """
    count, rank = basis.shape[1:]
    factor = basis * np.sqrt(shrinkage).astype(basis.dtype)[:, None, None]
    if count <= rank:
        return np.linalg.solve(np.eye(count) - factor @ factor.mT, residuals)
    inner = np.linalg.solve(np.eye(rank) - factor.mT @ factor, factor.mT @ residuals)
    return residuals + factor @ inner
