"""The EEG classifier of Huang 2017, section 2.2.2."""

from typing import Self

import numpy as np
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.preprocessing import StandardScaler
from sklearn.svm import LinearSVC
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted, validate_data


class WindowSvm(ClassifierMixin, BaseEstimator):
    """A linear one-against-rest SVM on standardised features, kept as plain arrays.

    A missing feature, such as a band above half the sampling rate, counts as its training mean.

    Parameters
    ----------
    C : float
        The inverse of the penalty.

    Examples
    --------
    >>> labels = np.repeat(["happiness", "sadness"], 20)
    >>> features = np.random.default_rng(0).normal(size=(40, 8))
    >>> features[labels == "sadness"] += 3
    >>> classifier = WindowSvm().fit(features[::2], labels[::2])
    >>> classifier.predict(features[[1, 39]]).tolist()
    ['happiness', 'sadness']
    """

    def __init__(self, C: float = 1.0) -> None:
        self.C = C

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True
        return tags

    def fit(self, X: np.ndarray, y: np.ndarray) -> Self:
        X, y = validate_data(self, X, y, ensure_all_finite="allow-nan")
        with np.errstate(invalid="ignore"):
            scaler = StandardScaler().fit(X)
        svm = LinearSVC(C=self.C, dual=False).fit(np.nan_to_num(scaler.transform(X)), y)
        self.classes_, self.mean_ = svm.classes_, scaler.mean_
        self.coef_, self.intercept_ = np.nan_to_num(svm.coef_ / scaler.scale_), svm.intercept_
        return self

    def class_scores(self, X: np.ndarray) -> np.ndarray:
        """Return the margin for each class, also when there are only two."""
        check_is_fitted(self)
        X = validate_data(self, X, reset=False, ensure_all_finite="allow-nan")
        margins = np.nan_to_num(X - self.mean_) @ self.coef_.T + self.intercept_
        return np.hstack([-margins, margins]) if len(self.classes_) == 2 else margins

    def predict(self, X: np.ndarray) -> np.ndarray:
        best = self.class_scores(X).argmax(axis=1)
        return self.classes_[best]
