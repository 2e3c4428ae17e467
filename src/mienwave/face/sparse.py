"""Extreme sparse learning (Aguiñaga 2021, equations 1-3), and the built-in classifier head."""

from functools import cache
from pathlib import Path
from typing import Any, Self

import numpy as np
from numpy.random import RandomState
from numpy.typing import ArrayLike
from scipy import linalg
from scipy.optimize import minimize_scalar
from scipy.special import log_softmax, softmax
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.utils import check_random_state, gen_batches
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_is_fitted, validate_data

from mienwave.face.track import CURRENT_NETWORK, get_network_path
from mienwave.labels import EXPRESSIONS

_BATCH_SIZE = 1024
_REFINING_STEPS = 3


def compute_sparse_codes(X: np.ndarray, dictionary: np.ndarray, n_nonzero: int) -> np.ndarray:
    """Encode ``X`` (n_samples, n_features) by batched orthogonal matching pursuit.

    ``dictionary`` (n_atoms, n_features) has rows of unit norm. The codes (n_samples, n_atoms) have
    at most ``n_nonzero`` non-zero entries per row.
    """
    gram = dictionary @ dictionary.T
    gram[np.diag_indices_from(gram)] += 10 * np.finfo(gram.dtype).eps  # Atoms may repeat.
    codes = np.zeros((len(X), len(dictionary)), gram.dtype)
    for batch in gen_batches(len(X), _BATCH_SIZE):
        products, batch_codes = X[batch] @ dictionary.T, codes[batch]
        rows = np.arange(len(batch_codes))[:, None]
        support = np.empty((len(batch_codes), 0), int)
        for _ in range(min(n_nonzero, *dictionary.shape)):
            residual_products = np.abs(products - batch_codes @ gram)
            residual_products[rows, support] = -1
            support = np.column_stack([support, residual_products.argmax(axis=1)])
            support_gram = gram[support[:, :, None], support[:, None, :]]
            support_products = products[rows, support][..., None]
            batch_codes[rows, support] = np.linalg.solve(support_gram, support_products)[..., 0]
    return codes


def _solve_ridge(inputs: np.ndarray, targets: np.ndarray, penalty: float) -> np.ndarray:
    gram = (inputs.T @ inputs).astype(float) + penalty * np.eye(inputs.shape[1])
    return linalg.cho_solve(linalg.cho_factor(gram), inputs.T @ targets).astype(inputs.dtype)


def _normalize_rows(rows: np.ndarray) -> np.ndarray:
    return rows / np.maximum(np.linalg.norm(rows, axis=1, keepdims=True), 1e-12)


class ExtremeLearningClassifier(ClassifierMixin, BaseEstimator):
    """An extreme learning machine: a random hidden layer H, and output weights β by ridge.

    It minimises ``|H(X)β - Z|² + alpha |β|²`` for one-hot targets Z. Probabilities are a softmax
    of the outputs, at the temperature that fits the training labels best.

    Parameters
    ----------
    n_hidden : int
        The number of tanh units.
    alpha : float
        The ridge penalty.
    random_state : int, optional

    Examples
    --------
    >>> labels = np.repeat(["happiness", "sadness"], 20)
    >>> embeddings = np.random.default_rng(0).normal(size=(40, 16))
    >>> embeddings[labels == "sadness"] += 3
    >>> classifier = ExtremeLearningClassifier(random_state=0).fit(embeddings[::2], labels[::2])
    >>> classifier.predict(embeddings[[1, 39]]).tolist()
    ['happiness', 'sadness']
    """

    def __init__(self, n_hidden: int = 256, alpha: float = 1.0, random_state: Any = None) -> None:
        self.n_hidden = n_hidden
        self.alpha = alpha
        self.random_state = random_state

    def fit(self, X: ArrayLike, y: ArrayLike) -> Self:
        samples, labels = validate_data(self, X, y, dtype=(np.float64, np.float32))
        check_classification_targets(labels)
        self.classes_, labels = np.unique(labels, return_inverse=True)
        self.mean_ = samples.mean(axis=0)
        self.scale_ = float(np.sqrt(samples.var(axis=0).sum())) or 1.0
        samples = (samples - self.mean_) / self.scale_
        targets = np.eye(len(self.classes_), dtype=samples.dtype)[labels]

        self._fit_encoder(samples, targets, check_random_state(self.random_state))
        hidden = self._compute_hidden(self._encode_samples(samples))
        self.output_weights_ = _solve_ridge(hidden, targets, self.alpha)
        outputs = hidden @ self.output_weights_
        self.temperature_ = minimize_scalar(
            lambda temperature: -np.sum(targets * log_softmax(outputs / temperature, axis=1)),
            bounds=(0.05, 2),
        ).x
        return self

    def predict_proba(self, X: ArrayLike) -> np.ndarray:
        check_is_fitted(self)
        samples = validate_data(self, X, reset=False, dtype=(np.float64, np.float32))
        hidden = self._compute_hidden(self._encode_samples((samples - self.mean_) / self.scale_))
        return softmax(hidden @ self.output_weights_ / self.temperature_, axis=1)

    def predict(self, X: ArrayLike) -> np.ndarray:
        best = self.predict_proba(X).argmax(axis=1)
        return self.classes_[best]

    def _initialize_hidden(self, n_inputs: int, dtype: np.dtype, rng: RandomState) -> None:
        self.hidden_weights_ = rng.normal(0, 1, (n_inputs, self.n_hidden)).astype(dtype)
        self.hidden_bias_ = rng.normal(0, 1, self.n_hidden).astype(dtype)

    def _compute_hidden(self, inputs: np.ndarray) -> np.ndarray:
        return np.tanh(inputs @ self.hidden_weights_ + self.hidden_bias_)

    def _fit_encoder(self, X: np.ndarray, targets: np.ndarray, rng: RandomState) -> None:
        self._initialize_hidden(X.shape[1], X.dtype, rng)

    def _encode_samples(self, X: np.ndarray) -> np.ndarray:
        return X


class ExtremeSparseClassifier(ExtremeLearningClassifier):
    """A dictionary D and an extreme learning machine on its sparse codes C, learned together.

    It minimises ``|X - CD|² + gamma (|H(C)β - Z|² + alpha |β|²)`` with at most ``n_nonzero``
    entries in each code. Each round computes C by matching pursuit and β by ridge regression,
    takes gradient steps on the non-zero entries of C, and fits D to the updated C.

    Parameters
    ----------
    n_atoms : int
        The dictionary's size; at most the number of training samples, which initialise it.
    n_nonzero : int
        The paper's N0.
    gamma : float
        The weight of classification against reconstruction. At 0, D ignores the labels.
    n_rounds : int
        The number of alternating updates.
    n_hidden, alpha, random_state
        As for ``ExtremeLearningClassifier``.

    Examples
    --------
    >>> labels = np.repeat(["happiness", "sadness"], 20)
    >>> embeddings = np.random.default_rng(0).normal(size=(40, 16))
    >>> embeddings[labels == "sadness"] += 3
    >>> classifier = ExtremeSparseClassifier(random_state=0).fit(embeddings[::2], labels[::2])
    >>> classifier.predict(embeddings[[1, 39]]).tolist()
    ['happiness', 'sadness']
    """

    def __init__(
        self,
        n_atoms: int = 64,
        n_nonzero: int = 4,
        n_hidden: int = 256,
        alpha: float = 1.0,
        gamma: float = 0.5,
        n_rounds: int = 8,
        random_state: Any = None,
    ) -> None:
        super().__init__(n_hidden, alpha, random_state)
        self.n_atoms = n_atoms
        self.n_nonzero = n_nonzero
        self.gamma = gamma
        self.n_rounds = n_rounds

    def _encode_samples(self, X: np.ndarray) -> np.ndarray:
        return compute_sparse_codes(X, self.dictionary_, self.n_nonzero)

    def _fit_encoder(self, X: np.ndarray, targets: np.ndarray, rng: RandomState) -> None:
        self.dictionary_ = _normalize_rows(X[rng.permutation(len(X))[: self.n_atoms]])
        self._initialize_hidden(len(self.dictionary_), X.dtype, rng)
        step = 1 / (self.n_nonzero * (1 + self.gamma))
        for _ in range(self.n_rounds):
            codes = self._encode_samples(X)
            weights = _solve_ridge(self._compute_hidden(codes), targets, self.alpha)
            support = codes != 0
            for _ in range(_REFINING_STEPS):
                hidden = self._compute_hidden(codes)
                errors = (hidden @ weights - targets) @ weights.T * (1 - hidden**2)
                gradient = (codes @ self.dictionary_ - X) @ self.dictionary_.T
                gradient += self.gamma * errors @ self.hidden_weights_.T
                codes = codes - step * support * gradient
            # Solving for the update leaves unused atoms unchanged.
            change = _solve_ridge(codes, X - codes @ self.dictionary_, 1e-3)
            self.dictionary_ = _normalize_rows(self.dictionary_ + change)


def get_head_path(network: str) -> Path:
    return get_network_path(network).with_suffix(".head.npz")


@cache
def load_sparse_head(network: str = CURRENT_NETWORK) -> ExtremeSparseClassifier:
    """Load the classifier that ``training/sparse_head.py`` fitted to a network's embedding."""
    with np.load(get_head_path(network)) as file:
        head = ExtremeSparseClassifier(n_nonzero=int(file["n_nonzero"]))
        for name in file:
            if name.endswith("_"):
                setattr(head, name, file[name][()])
    return head


def predict_sparse_scores(embedding: np.ndarray, network: str = CURRENT_NETWORK) -> np.ndarray:
    """Score ``EXPRESSIONS`` from each row of the embedding of ``network``. NaN rows stay NaN."""
    scores = np.full((len(embedding), len(EXPRESSIONS)), np.nan, np.float32)
    valid = ~np.isnan(embedding[:, 0])
    if valid.any():
        scores[valid] = load_sparse_head(network).predict_proba(embedding[valid].astype(np.float32))
    return scores
