"""The depthwise and pointwise network of Aguiñaga 2021 (section 2.3).

PyTorch trains it. The weights are plain arrays, and one forward pass serves both libraries, so a
fitted network predicts with NumPy alone.
"""

from dataclasses import dataclass
from functools import partial
from types import ModuleType
from typing import Any, Self

import numpy as np
from numpy.random import RandomState
from numpy.typing import ArrayLike
from scipy.special import softmax
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.utils import Tags, check_random_state
from sklearn.utils.class_weight import compute_sample_weight
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_is_fitted, validate_data

from mienwave.errors import import_optional_module

N_BLOCKS = 4
_KERNEL_SIZE, _STRIDE = 3, 2
_BATCH_SIZE = 32
_FLOAT_TYPES = (np.float64, np.float32)
_ARRAY_OPTIONS = {"allow_nd": True, "dtype": _FLOAT_TYPES, "ensure_all_finite": "allow-nan"}
_MIN_LOSS_DECREASE = 1e-3  # A smaller decrease in the validation loss is no improvement.


def require_torch() -> ModuleType:
    return import_optional_module("torch", extra="torch", purpose="Training aguinaga2021's network")


def compute_logits(weights: dict[str, Any], series: Any, summaries: Any) -> Any:
    """Return logits from series (n, n_times, n_rows) and summaries (n, n_summaries)."""
    for block in range(N_BLOCKS):
        taps = weights[f"depthwise{block}"]
        span = series.shape[1] - len(taps) + 1
        series = sum(series[:, k : k + span : _STRIDE] * taps[k] for k in range(len(taps)))
        series = (series @ weights[f"pointwise{block}"] + weights[f"bias{block}"]).clip(min=0)
    return series.mean(1) @ weights["output"] + summaries @ weights["summary"] + weights["bias"]


def select_validation_rows(labels: np.ndarray, groups: np.ndarray, rng: RandomState) -> np.ndarray:
    """Return a mask of a quarter of the groups, stratified, that leaves each class in training."""
    group_ids, first = np.unique(groups, return_index=True)
    order = rng.permutation(len(group_ids))
    order = order[np.argsort(labels[first][order], kind="stable")]
    mask = np.zeros(len(labels), bool)
    for group_id in group_ids[order[3::4]]:
        candidate = mask | (groups == group_id)
        if np.isin(labels[groups == group_id], labels[~candidate]).all():
            mask = candidate
    return mask


def _fit_scaling(values: np.ndarray, axes: tuple[int, ...]) -> tuple[np.ndarray, np.ndarray]:
    """Return the mean and 1 / SD over ``axes``; the latter is 0 for a constant or NaN feature."""
    count = np.maximum(np.sum(~np.isnan(values), axis=axes), 1).astype(values.dtype)
    mean = np.nansum(values, axis=axes) / count
    std = np.sqrt(np.nansum((values - mean) ** 2, axis=axes) / count)
    return mean, np.divide(1, std, where=std > 1e-5 * abs(mean), out=np.zeros_like(std))


@dataclass(eq=False, repr=False)
class SeparableNetwork(ClassifierMixin, BaseEstimator):
    """Four blocks of depthwise convolution, pointwise convolution and ReLU, then a softmax.

    It takes (n_windows, n_rows, n_times); NaN counts as the training mean. A quarter of the
    training groups is held out, and the weights of the epoch with the least loss on them are kept.

    Parameters
    ----------
    n_variances : int
        This many values at the end of each row are variances, as ``Wavelets`` appends them. Their
        logarithms join the last block's output ahead of the softmax.
    width : int
        Channels in each block.
    alpha : float
        The L2 penalty.
    patience : int
        Stop after this many epochs without a better validation loss.
    learning_rate : float
    max_epochs : int
    random_state : int, optional

    Attributes
    ----------
    weights_ : dict of str to ndarray
    curves_ : dict of str to ndarray
        The ``training`` and ``validation`` loss by epoch.

    Examples
    --------
    >>> windows = np.random.default_rng(0).normal(size=(40, 3, 64))
    >>> labels, trials = np.repeat(["happiness", "sadness"], 20), np.arange(40) // 2
    >>> network = SeparableNetwork(max_epochs=5, random_state=0).fit(windows, labels, trials)
    >>> network.predict_proba(windows[:3]).shape
    (3, 2)
    """

    n_variances: int = 0
    width: int = 16
    alpha: float = 2e-4
    learning_rate: float = 3e-3
    max_epochs: int = 200
    patience: int = 20
    random_state: Any = None

    def fit(self, X: ArrayLike, y: ArrayLike, groups: ArrayLike | None = None) -> Self:
        """Fit the network. The validation split never divides an entry of ``groups``."""
        torch = require_torch()
        windows, labels = validate_data(self, X, y, **_ARRAY_OPTIONS)
        check_classification_targets(labels)
        self.classes_, labels = np.unique(labels, return_inverse=True)
        rng = check_random_state(self.random_state)
        group_ids = np.arange(len(labels)) if groups is None else np.asarray(groups)
        is_validation = select_validation_rows(labels, group_ids, rng)

        series, summaries = self._split_features(windows[~is_validation])
        self.scaling_ = [_fit_scaling(series, (0, 1)), _fit_scaling(summaries, (0,))]
        _, n_times, n_rows = series.shape
        self.weights_ = self._initialize_weights(n_times, n_rows, summaries.shape[1], rng)
        inputs = self._standardize_inputs(windows)
        thread_count = torch.get_num_threads()
        torch.set_num_threads(1)  # The batches are too small for threads; folds run in parallel.
        try:
            self._train_weights(inputs, labels, is_validation, rng)
        finally:
            torch.set_num_threads(thread_count)
        return self

    def predict_proba(self, X: ArrayLike) -> np.ndarray:
        check_is_fitted(self)
        windows = validate_data(self, X, reset=False, **_ARRAY_OPTIONS)
        logits = compute_logits(self.weights_, *self._standardize_inputs(windows))
        return softmax(logits.astype(float), axis=1)

    def predict(self, X: ArrayLike) -> np.ndarray:
        best = self.predict_proba(X).argmax(axis=1)
        return self.classes_[best]

    def _split_features(self, windows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        rows = np.atleast_3d(windows)
        series, variances = np.split(rows, [rows.shape[-1] - self.n_variances], axis=-1)
        return series.swapaxes(1, 2), np.log(np.maximum(variances, 1e-12)).reshape(len(rows), -1)

    def _standardize_inputs(self, windows: np.ndarray) -> list[np.ndarray]:
        return [
            np.nan_to_num(np.ascontiguousarray((part - mean) * gain), copy=False)
            for part, (mean, gain) in zip(self._split_features(windows), self.scaling_, strict=True)
        ]

    def _initialize_weights(
        self, n_times: int, n_rows: int, n_summaries: int, rng: RandomState
    ) -> dict[str, np.ndarray]:
        weights = {}
        for block in range(N_BLOCKS):
            kernel = min(_KERNEL_SIZE, n_times)
            weights[f"depthwise{block}"] = rng.normal(1, 0.5, (kernel, n_rows)) / kernel
            weights[f"pointwise{block}"] = rng.normal(0, (2 / n_rows) ** 0.5, (n_rows, self.width))
            weights[f"bias{block}"] = np.zeros(self.width)
            n_times, n_rows = (n_times - kernel) // _STRIDE + 1, self.width
        n_classes = len(self.classes_)
        weights["output"] = rng.normal(0, 0.1, (self.width, n_classes))
        weights["summary"] = np.zeros((n_summaries, n_classes))
        weights["bias"] = np.zeros(n_classes)
        return weights

    def _train_weights(
        self, inputs: list[np.ndarray], labels: np.ndarray, held_out: np.ndarray, rng: RandomState
    ) -> None:
        torch = require_torch()
        to_tensor = partial(torch.as_tensor, dtype=torch.float32)
        training, validation = np.flatnonzero(~held_out), np.flatnonzero(held_out)
        sample_weight = np.empty(len(labels))
        for rows in filter(len, (training, validation)):
            sample_weight[rows] = compute_sample_weight("balanced", labels[rows])
        targets = to_tensor(np.eye(len(self.classes_))[labels] * sample_weight[:, None])
        series, summaries = map(to_tensor, inputs)
        weights = {name: to_tensor(array).requires_grad_() for name, array in self.weights_.items()}
        optimiser = torch.optim.Adam(
            weights.values(), self.learning_rate, weight_decay=self.alpha, fused=True
        )

        def run_epoch(rows: np.ndarray, *, train: bool) -> float:
            total = 0.0
            for batch in torch.as_tensor(rows).split(_BATCH_SIZE):
                with torch.set_grad_enabled(train):
                    logits = compute_logits(weights, series[batch], summaries[batch])
                    loss = -(targets[batch] * logits.log_softmax(1)).sum()
                if train:
                    optimiser.zero_grad()
                    (loss / _BATCH_SIZE).backward()
                    optimiser.step()
                total += loss.item()
            return total / len(rows)

        losses, best_loss, best_epoch = [], np.inf, 0
        for epoch in range(self.max_epochs):
            train_loss = run_epoch(rng.permutation(training), train=True)
            validation_loss = run_epoch(validation, train=False) if len(validation) else np.nan
            losses.append((train_loss, validation_loss))
            loss = validation_loss if len(validation) else train_loss
            if loss < best_loss - _MIN_LOSS_DECREASE:
                best_loss, best_epoch = loss, epoch
                self.weights_ = {k: w.detach().numpy().copy() for k, w in weights.items()}
            elif epoch - best_epoch >= self.patience:
                break
        self.curves_ = dict(zip(("training", "validation"), np.transpose(losses), strict=True))

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = tags.input_tags.three_d_array = True
        return tags
