"""The face classifier of Huang 2017, section 2.2.1: PCA into one layer of sigmoid units."""

import warnings
from typing import Self

import numpy as np
from scipy.special import expit, softmax
from sklearn.base import BaseEstimator, ClassifierMixin, clone
from sklearn.decomposition import PCA
from sklearn.exceptions import ConvergenceWarning
from sklearn.model_selection import ParameterGrid
from sklearn.neural_network import MLPClassifier
from sklearn.utils.validation import check_is_fitted, validate_data

#: The paper's grid is not available; this one surrounds the values that it selected.
PARAMETER_GRID = {
    "n_components": (121, 169, 225),
    "n_units": (100, 200, 300),
    "rate": (0.01, 0.1, 0.5),
}

_BATCH_SIZE = 64
_GRADIENT_STEPS = 1000  # Rounded to whole epochs, so small data sets get more epochs.
_MIN_EPOCHS = 10


class EigenfaceNetwork(ClassifierMixin, BaseEstimator):
    """PCA and a perceptron with one hidden layer, trained by SGD without momentum.

    Parameters
    ----------
    n_components : int
        Limited to the rank of the data.
    n_units : int
        The number of hidden units.
    rate : float
        The learning rate.
    random_state : int

    Examples
    --------
    >>> crops = np.random.default_rng(0).random((20, 48 * 48))
    >>> labels = np.repeat(["happiness", "sadness"], 10)
    >>> EigenfaceNetwork().fit(crops, labels).predict_proba(crops[:3]).shape
    (3, 2)
    """

    def __init__(
        self, n_components: int = 169, n_units: int = 200, rate: float = 0.1, random_state: int = 0
    ) -> None:
        self.n_components = n_components
        self.n_units = n_units
        self.rate = rate
        self.random_state = random_state

    def fit(self, X: np.ndarray, y: np.ndarray) -> Self:
        X, y = validate_data(self, X, y, dtype=np.float32, ensure_min_samples=2)
        rank = min(self.n_components, len(X) - 1, X.shape[1])
        pca = PCA(rank, svd_solver="randomized", iterated_power=2, random_state=self.random_state)
        with np.errstate(invalid="ignore"):
            reduced = pca.fit_transform(X)
        # A common scale avoids saturating the sigmoids and preserves the components' order.
        scale = max(float(reduced.std()), 1e-6)
        self.mean_, self.projection_ = pca.mean_, pca.components_.T / scale
        batch_size = min(_BATCH_SIZE, len(X))
        epoch_count = max(_GRADIENT_STEPS * batch_size // len(X), _MIN_EPOCHS)
        network = MLPClassifier(
            (self.n_units,),
            "logistic",
            solver="sgd",
            alpha=0,
            momentum=0,
            batch_size=batch_size,
            learning_rate_init=self.rate,
            max_iter=epoch_count,
            random_state=self.random_state,
        )
        with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
            network.fit(reduced / scale, y)
        self.classes_ = network.classes_
        self.weights_, self.biases_ = network.coefs_, network.intercepts_
        return self

    def predict_proba(self, X: np.ndarray) -> np.ndarray:
        check_is_fitted(self)
        reduced = (validate_data(self, X, reset=False) - self.mean_) @ self.projection_
        logits = expit(reduced @ self.weights_[0] + self.biases_[0]) @ self.weights_[1]
        logits += self.biases_[1]
        if len(self.classes_) == 2:
            logits = np.hstack([np.zeros_like(logits), logits])
        return softmax(logits, axis=1)

    class_scores = predict_proba

    def predict(self, X: np.ndarray) -> np.ndarray:
        best = self.predict_proba(X).argmax(axis=1)
        return self.classes_[best]


def search_grid(
    network: EigenfaceNetwork, X: np.ndarray, y: np.ndarray, trials: np.ndarray, groups: np.ndarray
) -> EigenfaceNetwork:
    """Return ``network`` with the ``PARAMETER_GRID`` entry of best held-out trial accuracy.

    A quarter of each class's ``groups`` is held out. The mean probability of the true class breaks
    ties. With too few groups for a validation set, ``network`` is returned unchanged.
    """
    rng = np.random.default_rng(network.random_state)
    held_out = np.zeros(len(y), dtype=bool)
    for label in np.unique(y):
        class_groups = np.unique(groups[y == label])
        held_out |= np.isin(groups, rng.permutation(class_groups)[: (len(class_groups) + 2) // 4])
    if not held_out.any() or set(y[~held_out]) != set(y):
        return network
    _, first, trial = np.unique(trials[held_out], return_index=True, return_inverse=True)

    def score_parameters(parameters: dict[str, float]) -> tuple[float, float]:
        fitted = clone(network).set_params(**parameters).fit(X[~held_out], y[~held_out])
        scores = np.zeros((len(first), len(fitted.classes_)))
        frame_scores = fitted.predict_proba(X[held_out])
        np.add.at(scores, trial, frame_scores / np.bincount(trial)[trial, None])
        y_true = np.searchsorted(fitted.classes_, y[held_out][first])
        true_scores = scores[np.arange(len(y_true)), y_true]
        return np.mean(scores.argmax(axis=1) == y_true), true_scores.mean()

    return clone(network).set_params(**max(ParameterGrid(PARAMETER_GRID), key=score_parameters))
