"""Calibrate scores for windows of a few seconds, which are noisier than the trials of training.

Each method has one factor: on its log scores (an inverse temperature), or on a rating's distance
from the training mean. It never changes the predicted class.
"""

from collections.abc import Mapping

import numpy as np
from scipy.special import softmax

from mienwave.models.fusion import fit_logit_weights
from mienwave.models.recipe import Decision, Recipe

#: The precision of the prior on the factor, whose mean is 1. It is worth about one trial.
_PRIOR_PRECISION = 0.5
_MIN_SCORE = 1e-30


def _to_logits(scores: np.ndarray) -> np.ndarray:
    return np.log(np.maximum(scores, _MIN_SCORE))


def fit_inverse_temperature(
    scores: np.ndarray, y_true: np.ndarray, sample_weight: np.ndarray
) -> float:
    """Return the MAP factor on the log of held-out ``scores``, given one-hot ``y_true``."""
    logits = _to_logits(scores)[None]
    weights = fit_logit_weights(logits, y_true, sample_weight, prior_mean=1, l2=_PRIOR_PRECISION)
    return float(weights[0])


def fit_rating_slope(estimates: np.ndarray, y_true: np.ndarray, sample_weight: np.ndarray) -> float:
    """Return the slope of ``y_true`` on held-out ``estimates``, both minus the training mean."""
    energy = float(sample_weight @ estimates**2)
    prior = _PRIOR_PRECISION * energy / sample_weight.sum() + _MIN_SCORE
    slope = (sample_weight @ (estimates * y_true) + prior) / (energy + prior)
    return float(np.clip(slope, 0.01, 1))


def rescale_decisions(
    recipe: Recipe, decisions: dict[str, Decision], factors: Mapping[str, float]
) -> dict[str, Decision]:
    """Apply each method's factor. Where only one signal predicts, the fusion takes its scores."""
    if not factors:
        return decisions
    result = {}
    for name, decision in decisions.items():
        factor = factors.get(name, 1.0)
        if len(recipe.classes_):
            scores = softmax(factor * _to_logits(decision.scores), axis=1)
            result[name] = Decision(scores, decision.predicted.copy())
        else:
            ratings = recipe.mean_ + factor * (decision.predicted - recipe.mean_)
            result[name] = Decision(decision.scores, ratings)
    signals = [single for name, single in result.items() if name != recipe.main_method]
    one_signal = sum(single.has_prediction for single in signals) == 1
    fused = result[recipe.main_method]
    for single in signals:
        rows = one_signal & single.has_prediction
        fused.scores[rows], fused.predicted[rows] = single.scores[rows], single.predicted[rows]
    return result
