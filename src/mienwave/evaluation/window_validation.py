"""Cross-validate a model as it will be used: on short windows of held-out trials."""

import math
from collections import defaultdict
from collections.abc import Callable, Iterator
from itertools import chain
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import stdtrit

from mienwave.errors import InputError
from mienwave.evaluation import metrics
from mienwave.evaluation.cross_validation import SampleLoader
from mienwave.evaluation.splitters import assign_folds
from mienwave.extraction.base import Inputs
from mienwave.extraction.feature_set import extract_features
from mienwave.extraction.segments import WindowSegmenter
from mienwave.models.inference import SPAN_S, get_prediction_times
from mienwave.models.recipe import Example, Recipe, get_groups
from mienwave.models.temperature import fit_inverse_temperature, fit_rating_slope

#: Fits a recipe to examples, keyed by sample index, and their labels.
FitFunction = Callable[[dict[int, Example], np.ndarray], Recipe]

#: Holding out costs a small study most, so it gets more folds. A slow recipe gets fewer.
_SMALL_STUDY_FOLDS, _LARGE_STUDY_FOLDS, _SLOW_RECIPE_FOLDS = 10, 5, 3
#: No further fold is fitted once this many trials, of this many groups, were tested.
_TEST_TRIAL_QUOTA, _TEST_GROUP_QUOTA = 250, 12
_WINDOW_BUDGET = 1500


def _sample_windows(
    recipe: Recipe, inputs: Inputs, loader: SampleLoader, sample: int, example: Example, count: int
) -> list[Example]:
    """Return a trial's markers, or ``count`` of the windows that ``predict`` would use."""
    if not np.isnan(loader.table.at[sample, "onset"]):
        return [example]
    if (marked := recipe.split_by_marker(example)) is not None:
        return [window.example for window in marked]
    source = loader.open_source(sample).load_segment(inputs)
    seconds = get_prediction_times(max(source.duration_s, 1.0))
    stops = np.sort(np.random.default_rng(sample).permutation(seconds)[:count]).tolist()
    windows = extract_features(source, WindowSegmenter(SPAN_S, stops), inputs)
    return [recipe.make_example(features) for features in windows]


def _iter_folds(
    groups: np.ndarray, y_true: np.ndarray, max_folds: int, seed: int
) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Yield the training and test indices of each fold whose training set has every class."""
    is_rating, rng = y_true.dtype.kind == "f", np.random.default_rng(seed)
    n_folds = min(max_folds, groups.max() + 1)
    strata = np.full(len(y_true), "") if is_rating else y_true
    fold_indices = assign_folds(groups, strata, n_folds, rng)
    tested: list[int] = []
    for test_mask in fold_indices == np.arange(n_folds)[:, None]:
        if len(tested) >= _TEST_TRIAL_QUOTA and len(set(groups[tested])) >= _TEST_GROUP_QUOTA:
            return
        if len(set(y_true[~test_mask])) >= (2 if is_rating else len(set(y_true))):
            folds_needed = math.ceil(min(_TEST_GROUP_QUOTA / len(set(groups[test_mask])), n_folds))
            test_count = math.ceil(_TEST_TRIAL_QUOTA / folds_needed)
            test = rng.permutation(np.flatnonzero(test_mask))[:test_count]
            tested += test.tolist()
            yield np.flatnonzero(~test_mask), np.sort(test)


def validate_on_windows(
    fit: FitFunction,
    loader: SampleLoader,
    inputs: Inputs,
    examples: dict[int, Example],
    y_true: np.ndarray,
    seed: int,
    *,
    slow: bool,
) -> tuple[dict[str, float], dict[str, dict[str, Any]]]:
    """Return each method's inverse temperature, and its scores if every class can be held out."""
    samples = list(examples)
    groups = np.unique(get_groups(list(examples.values())), return_inverse=True)[1]
    max_folds = _SMALL_STUDY_FOLDS if len(samples) <= _TEST_TRIAL_QUOTA else _LARGE_STUDY_FOLDS
    folds = list(_iter_folds(groups, y_true, _SLOW_RECIPE_FOLDS if slow else max_folds, seed))
    n_windows = max(_WINDOW_BUDGET // max(sum(len(test) for _, test in folds), 1), 1)
    predictions, probabilities = defaultdict(list), True
    for train, test in folds:
        try:
            recipe = fit({samples[i]: examples[samples[i]] for i in train}, y_true[train])
        except InputError:
            continue  # The training set is too small for this recipe.
        probabilities = recipe.predicts_probabilities
        windows = [
            _sample_windows(recipe, inputs, loader, samples[i], examples[samples[i]], n_windows)
            for i in test
        ]
        indices = np.repeat(test, [len(trial_windows) for trial_windows in windows])
        decisions = recipe.predict_methods(list(chain.from_iterable(windows)))
        for method, decision in decisions.items():
            table = pd.DataFrame(decision.scores, columns=range(decision.scores.shape[1])).assign(
                trial=loader.table.loc[np.take(samples, indices), "index"].to_numpy(),
                group=groups[indices],
                y_true=y_true[indices],
                predicted=decision.predicted,
                centre=recipe.mean_,
            )
            predictions[method].append(table[decision.has_prediction])
    factors, scores = {}, {}
    scorer = _score_regression if y_true.dtype.kind == "f" else _score_classification
    for method, tables in predictions.items():
        if len(rows := pd.concat(tables, ignore_index=True)):
            factors[method], values = scorer(rows, np.unique(y_true))
            counts = {"n_trials": rows["trial"].nunique(), "n_windows": len(rows)}
            if values:
                scores[method] = values | counts
    return factors if probabilities else {}, scores


def _compute_trial_weights(rows: pd.DataFrame) -> np.ndarray:
    """Return weights that sum to one within each trial, whose windows are correlated."""
    return 1 / rows.groupby("trial")["trial"].transform("size").to_numpy()


def _compute_margin(values: np.ndarray, weights: np.ndarray, rows: pd.DataFrame) -> float:
    """Return the half-width of a weighted mean's cluster-robust 95% confidence interval."""
    group_indices = np.unique(rows["group"].to_numpy(), return_inverse=True)[1]
    sums = np.bincount(group_indices, weights * (values - weights @ values))
    if (df := len(sums) - 1) < 1:
        return math.nan
    return float(stdtrit(df, 0.975) * np.sqrt(sums @ sums * len(sums) / df))


def _score_classification(rows: pd.DataFrame, classes: np.ndarray) -> tuple[float, dict[str, Any]]:
    y_true, trial_weights = rows["y_true"].to_numpy(dtype=str), _compute_trial_weights(rows)
    targets = (y_true[:, None] == classes).astype(float)
    importance = trial_weights / (targets @ (trial_weights @ targets))
    importance *= trial_weights.sum() / importance.sum()
    scores = rows[list(range(len(classes)))].to_numpy()
    factor = fit_inverse_temperature(scores, targets, importance)
    if not targets.any(axis=0).all():
        return factor, {}
    correct = y_true == rows["predicted"].to_numpy(dtype=str)
    weights = metrics.compute_balanced_weights(y_true)
    # If every prediction is correct the variance is zero, but Wilson's interval has this width.
    min_margin = 1.96**2 / (rows["trial"].nunique() + 1.96**2)
    return factor, {
        "balanced_accuracy": min(float(weights @ correct), 1.0),
        "margin": max(min_margin, _compute_margin(correct, weights, rows)),
        "chance": 1 / len(classes),
    }


def _score_regression(rows: pd.DataFrame, _: np.ndarray) -> tuple[float, dict[str, Any]]:
    y_true, y_pred, centre = rows[["y_true", "predicted", "centre"]].to_numpy(dtype=float).T
    factor = fit_rating_slope(y_pred - centre, y_true - centre, _compute_trial_weights(rows))
    y_pred = centre + factor * (y_pred - centre)
    errors = np.abs(y_pred - y_true)
    return factor, {
        "concordance": float(metrics.compute_concordance(y_true, y_pred)),
        "mae": float(errors.mean()),
        "margin": _compute_margin(errors, np.full(len(rows), 1 / len(rows)), rows),
        "mae_of_mean": float(np.abs(centre - y_true).mean()),
    }
