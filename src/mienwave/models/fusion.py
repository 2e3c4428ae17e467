"""Weight several sources of evidence by their performance on held-out trials."""

import numpy as np
from scipy.optimize import minimize, nnls
from scipy.special import expit, softmax

from mienwave.models.base_estimators import Labels

#: Every weight is positive, so that a source still decides when the others are missing.
MIN_WEIGHT = 0.01
#: The precision of a Gaussian prior on a calibrated signal's weight (mean 1, SD 0.25).
_PRIOR_PRECISION = 16.0
#: The precision of the prior on each weight, in the calibration to a subject.
SUBJECT_PRIOR_PRECISION = 2.0


def combine_scores(scores: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Sum evidence of shape (n_sources, n_trials, n_outputs), in which NaN means missing.

    A trial for which every source is missing stays NaN.
    """
    total = np.tensordot(weights, np.nan_to_num(scores), axes=1)
    total[np.isnan(scores).all(axis=0)] = np.nan
    return total


def fit_logit_weights(
    logits: np.ndarray,
    y_true: np.ndarray,
    sample_weight: np.ndarray,
    *,
    l1: float = 0.0,
    prior_mean: float | np.ndarray = 0.0,
    l2: float = 0.0,
) -> np.ndarray:
    """Return the positive MAP weights of ``softmax(weights @ logits)``, which also calibrate it.

    ``logits`` has shape (n_sources, n_trials, n_classes), and ``y_true`` is one-hot. The penalty on
    each weight ``w`` is ``l1 * w + l2 * (w - prior_mean) ** 2 / 2``.
    """
    logits = np.nan_to_num(logits)
    flat = logits.reshape(len(logits), -1)
    linear_term = flat @ (y_true * sample_weight[:, None]).ravel() - l1

    def compute_loss(weights: np.ndarray) -> tuple[float, np.ndarray]:
        total = (weights @ flat).reshape(y_true.shape)
        maximum = total.max(axis=1)
        exponentials = np.exp(total - maximum[:, None])
        sums = exponentials.sum(axis=1)
        deviation = weights - prior_mean
        loss = sample_weight @ (maximum + np.log(sums)) - linear_term @ weights
        gradient = flat @ (exponentials * (sample_weight / sums)[:, None]).ravel() - linear_term
        return loss + l2 * deviation @ deviation / 2, gradient + l2 * deviation

    start, bounds = np.full(len(logits), 0.5), [(MIN_WEIGHT, None)] * len(logits)
    return minimize(compute_loss, start, jac=True, method="L-BFGS-B", bounds=bounds, tol=1e-6).x


def fit_signal_weights(logits: np.ndarray, labels: Labels) -> np.ndarray:
    """Return weights for calibrated ``logits`` of shape (n_signals, n_trials, n_classes).

    The optimal weight of independent signals is 1, which is the prior mean. Each weight is then
    scaled by the posterior probability that its signal is informative: even prior odds, times its
    likelihood ratio over chance, in square root as cross-validation counts each pair twice.
    """
    y_true, sample_weight = labels.targets, labels.sample_weight
    weights = fit_logit_weights(logits, y_true, sample_weight, prior_mean=1, l2=_PRIOR_PRECISION)
    likelihoods = (softmax(np.nan_to_num(logits), axis=-1) * y_true).sum(axis=-1)
    gains = np.log(np.maximum(likelihoods, 1e-6) * y_true.shape[1]) @ sample_weight
    posterior = expit(np.maximum(gains, 0) / 2)
    return weights * posterior / posterior.max()


def fit_rating_weights(
    estimates: np.ndarray, labels: Labels, prior: np.ndarray | None = None
) -> np.ndarray:
    """Return non-negative least-squares weights from centred estimates to centred ratings."""
    X, y = np.nan_to_num(estimates[..., 0]).T, labels.targets[:, 0]
    if prior is not None:  # It enters as pseudo-observations.
        scales = np.sqrt(SUBJECT_PRIOR_PRECISION * np.maximum(np.square(X).mean(axis=0), 1e-9))
        X, y = np.vstack([X, np.diag(scales)]), np.append(y, scales * prior)
    return np.maximum(nnls(X, y)[0], MIN_WEIGHT)
