"""Confidence intervals, p-values and paired tests for dependent predictions.

In cross-validation each trial is tested by a model of the others, so a chance similarity of two
trials counts twice. That can double the variance of a score under the null hypothesis. Tests and
intervals over trials are inflated accordingly wherever folds train on each other's test trials.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
from scipy import special

from mienwave.evaluation import metrics
from mienwave.evaluation.summary import PairedTest, Scores
from mienwave.stats.permutation import compute_p_values, iter_permutations, iter_sign_flips

N_PERMUTATIONS = 1999
#: A sign-flip test over fewer subjects cannot reach p < 0.05, so trials are flipped instead.
MIN_SUBJECTS = 6


@dataclass(frozen=True)
class DependenceStructure:
    """The dependence between predictions."""

    crossed: bool = True  # Whether folds train on each other's test trials.
    #: Whether stimuli are held out. Predictions then depend on ``clip`` as well as on ``group``.
    by_stimulus: bool = False
    seed: int = 0
    across_subjects: bool = False  # Whether the null also permutes labels between subjects.

    @property
    def variance_inflation(self) -> float:
        return 2.0 if self.crossed else 1.0


def _encode_values(values: Any) -> np.ndarray:
    return pd.factorize(np.asarray(values))[0]


def has_continuous_target(rows: pd.DataFrame) -> bool:
    return pd.api.types.is_float_dtype(rows["truth"])


def _encode_labels(rows: pd.DataFrame) -> tuple[np.ndarray, np.ndarray]:
    both = np.concatenate([rows["truth"].to_numpy(), rows["predicted"].to_numpy()])
    is_rating = has_continuous_target(rows)
    numbers = both.astype(float) if is_rating else _encode_values(both).astype(np.int8)
    return numbers[: len(rows)], numbers[len(rows) :]


def _get_main_metric(rows: pd.DataFrame) -> Callable[[np.ndarray, np.ndarray], np.ndarray]:
    is_rating = has_continuous_target(rows)
    return metrics.compute_concordance if is_rating else metrics.compute_balanced_accuracy


def compute_main_score(rows: pd.DataFrame) -> float:
    """Return the balanced accuracy of classes, or the concordance of ratings."""
    return float(_get_main_metric(rows)(*_encode_labels(rows)))


class LabelPermuter:
    """Label permutations that preserve a study's design.

    The exchangeable units are a group's trials with one label, or its ratings on one side of the
    subject's mean, within their subject. They are subjects if every subject has a single label,
    and stimuli if stimuli are held out.
    """

    def __init__(self, rows: pd.DataFrame, dependence: DependenceStructure) -> None:
        y_true, group, subject = (_encode_values(rows[n]) for n in ("truth", "group", "subject"))
        if dependence.by_stimulus:
            group, subject = _encode_values(rows["clip"]), np.zeros_like(subject)
        elif len(np.unique(subject * len(rows) + y_true)) == subject.max() + 1:
            group, subject = subject, np.zeros_like(subject)
        elif dependence.across_subjects:
            subject = np.zeros_like(subject)
        if has_continuous_target(rows):
            ratings = rows["truth"].to_numpy()
            y_true = ratings > (np.bincount(subject, ratings) / np.bincount(subject))[subject]
        self.strata, self.seed = subject, dependence.seed
        keys = np.column_stack([subject, group, y_true])
        _, self.first_rows, self.cells = np.unique(
            keys, axis=0, return_index=True, return_inverse=True
        )

    def iter_permutations(self, n_permutations: int) -> Iterator[np.ndarray]:
        """Yield batches of row indices, of shape (batch_size, n_rows), without the identity."""
        blocks = self.strata[self.first_rows]
        batches = iter_permutations(blocks, n_permutations + 1, self.seed, len(self.strata))
        next(batches)  # The identity is a batch of its own.
        return (self.first_rows[batch][:, self.cells] for batch in batches)


def run_chance_test(rows: pd.DataFrame, dependence: DependenceStructure) -> tuple[float, float]:
    """Return the chance level of the main score, and the p-value of the observed score.

    Permuting stimuli ignores that subjects and blocks differ, and permuting within subjects ignores
    that they share stimuli. If stimuli are held out, the larger values of both tests are returned.
    """
    variants = {dependence, replace(dependence, by_stimulus=False)}
    chances, p_values = zip(*(_test_by_permutation(rows, item) for item in variants), strict=True)
    return max(chances), max(p_values)


def _test_by_permutation(
    rows: pd.DataFrame, dependence: DependenceStructure
) -> tuple[float, float]:
    (y_true, y_pred), metric = _encode_labels(rows), _get_main_metric(rows)
    permuter = LabelPermuter(rows, dependence)
    batches = permuter.iter_permutations(N_PERMUTATIONS)
    null = np.concatenate([metric(y_true[indices], y_pred) for indices in batches])
    chance = float(null.mean())
    if not has_continuous_target(rows):
        # The exact expectation: how often each row's class is predicted in its stratum.
        counts = np.zeros((permuter.strata.max() + 1, max(y_true.max(), y_pred.max()) + 1))
        np.add.at(counts, (permuter.strata, y_pred), 1)
        fractions = (counts / counts.sum(axis=1, keepdims=True))[permuter.strata, y_true]
        chance = float(metrics.compute_balanced_weights(y_true) @ fractions)
    if not len(steps := np.diff(np.unique(null.round(10)))):
        return chance, 1.0
    # Scores are discrete. Without a continuity correction, inflating the null could have no effect.
    gain = metric(y_true, y_pred) - chance - steps.min() / 2
    inflated = (null - null.mean()) * np.sqrt(dependence.variance_inflation)
    return chance, float(compute_p_values(np.r_[gain, inflated], gain))


def _compute_wilson_interval(proportion: float, n: float, z: float) -> np.ndarray:
    half_width = z * np.sqrt(proportion * (1 - proportion) * n + z**2 / 4)
    return (n * proportion + z**2 / 2 + np.array([-half_width, half_width])) / (n + z**2)


def _compute_accuracy_intervals(
    rows: pd.DataFrame, clusters: list[np.ndarray], inflation: float
) -> list:
    """Return Wilson intervals whose effective sample size reflects each clustering."""
    y_true, y_pred = _encode_labels(rows)
    weights, correct = metrics.compute_balanced_weights(y_true), y_true == y_pred
    score = float(weights @ correct)
    # A group's trials of one class count as one trial, regardless of repeats.
    cells = _encode_values(clusters[0] * 128 + y_true)
    effective_n = 1 / np.sum(np.bincount(cells, weights) ** 2) / np.sqrt(inflation)
    bounds = [_compute_wilson_interval(score, effective_n, special.ndtri(0.975))]
    recalls = np.bincount(y_true, correct) / np.maximum(np.bincount(y_true), 1)
    for cluster in clusters[1:]:
        sums = np.bincount(cluster, weights * (correct - recalls[y_true]))
        if (variance := np.sum(sums**2) * len(sums) / (len(sums) - 1)) > 1e-12:
            quantile = special.stdtrit(len(sums) - 1, 0.975)
            bounds.append(_compute_wilson_interval(score, score * (1 - score) / variance, quantile))
    return bounds


def _compute_concordance_intervals(
    rows: pd.DataFrame, clusters: list[np.ndarray], inflation: float
) -> list:
    """Return leave-one-cluster-out jackknife intervals, on Fisher's z scale."""
    moments, bounds = metrics.compute_moments(*_encode_labels(rows)), []
    total = moments.sum(axis=1, keepdims=True)
    for cluster, factor in zip(clusters, (np.sqrt(inflation), 1), strict=False):
        if (n_clusters := cluster.max() + 1) < 3:
            return [(-1.0, 1.0)]
        jackknife_sums = total - np.array([np.bincount(cluster, moment) for moment in moments])
        centre, jackknife = (
            np.arctanh(metrics.compute_concordance_from_moments(sums).clip(-0.999, 0.999))
            for sums in (total, jackknife_sums)
        )
        variance = factor * (n_clusters - 1) * jackknife.var()
        half_width = special.stdtrit(n_clusters - 1, 0.975) * np.sqrt(variance)
        bounds.append(np.tanh(centre + np.array([-half_width, half_width])))
    return bounds


def compute_confidence_interval(rows: pd.DataFrame, dependence: DependenceStructure) -> list[float]:
    """Return a 95% interval of the main score: the widest over groups, stimuli and subjects."""
    subjects = _encode_values(rows["subject"])
    is_rating, intervals = has_continuous_target(rows), []
    compute_intervals = _compute_concordance_intervals if is_rating else _compute_accuracy_intervals
    for name in ("group", "clip") if dependence.by_stimulus else ("group",):
        clusters = [_encode_values(rows[name]), *([subjects] if subjects.any() else [])]
        intervals += compute_intervals(rows, clusters, dependence.variance_inflation)
    bounds = np.array(intervals)
    return [max(float(bounds[:, 0].min()), -1.0), min(float(bounds[:, 1].max()), 1.0)]


def compute_scores(rows: pd.DataFrame, dependence: DependenceStructure) -> Scores:
    """Score rows of ``truth, predicted, subject, group, index``, without a test."""
    y_true, y_pred = _encode_labels(rows)
    if has_continuous_target(rows):
        errors = y_pred - y_true
        scores: Scores = {
            "concordance": compute_main_score(rows),
            "mae": float(np.abs(errors).mean()),
            "rmse": float(np.sqrt(np.mean(errors**2))),
        }
    else:
        accuracy = float(np.mean(y_true == y_pred))
        scores = {"accuracy": accuracy, "balanced_accuracy": compute_main_score(rows)}
    scores["interval"] = compute_confidence_interval(rows, dependence)
    return scores | {"n_trials": rows["index"].nunique()}


def summarize_predictions(rows: pd.DataFrame, dependence: DependenceStructure) -> Scores:
    chance, p_value = run_chance_test(rows, dependence)
    return compute_scores(rows, dependence) | {"chance": chance, "p_value": p_value}


def run_paired_test(
    first: pd.DataFrame, second: pd.DataFrame, dependence: DependenceStructure
) -> PairedTest | None:
    """Run a two-sided sign-flip test on the samples that both methods predicted, if there are any.

    The difference is in balanced accuracy, or for ratings the reduction of the mean absolute error.
    """
    merged = first.merge(second[["unit", "repeat", "predicted"]], on=["unit", "repeat"])
    if merged.empty:
        return None
    a, b = (_encode_labels(merged.assign(predicted=merged[f"predicted_{side}"])) for side in "xy")
    if has_continuous_target(merged):
        gains = (np.abs(b[1] - b[0]) - np.abs(a[1] - a[0])) / len(merged)
    else:
        gains = metrics.compute_balanced_weights(a[0]) * (1.0 * (a[0] == a[1]) - (b[0] == b[1]))
    over_subjects = merged["subject"].nunique() >= MIN_SUBJECTS
    cluster = "subject" if over_subjects else "clip" if dependence.by_stimulus else "group"
    sums = np.bincount(_encode_values(merged[cluster]), gains)
    sums = sums[np.abs(sums) > 1e-12]
    batches = iter_sign_flips(len(sums), N_PERMUTATIONS + 1, dependence.seed)
    null = np.concatenate([np.abs(signs @ sums) for signs in batches])
    return {
        "difference": float(gains.sum()),
        "p_value": float(compute_p_values(null, null[0])),
        "over": "people" if over_subjects else "trials",
    }


def correct_holm(p_values: list[float]) -> list[float]:
    """Adjust the i-th smallest of n p-values to the maximum of (n - j) p_j for j <= i (Holm 1979).

    statsmodels' import and its ``gc.collect()`` would take a quarter of a small cached run.
    """
    order = np.argsort(p_values)
    adjusted = np.maximum.accumulate(np.sort(p_values) * np.arange(len(order), 0, -1))
    return adjusted.clip(max=1)[np.argsort(order)].tolist()
