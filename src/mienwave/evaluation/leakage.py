"""Detect target leakage: columns of feature tables that encode the target.

This reads every trial's label, but it only removes features, so it cannot inflate a score.
"""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from mienwave.io.tables.cells import to_column_key
from mienwave.study.metadata import TrialMetadata
from mienwave.study.targets import Target
from mienwave.study.trials import Study

#: A recoding has at most this fraction of the modal prediction's errors, allowing for typos.
_MAX_ERROR_RATIO = 0.1
_MIN_BASELINE_ERRORS = 2
_MIN_RANKED_TRIALS = 8
_MIN_RANK_CORRELATION = 0.995


def _count_modal_errors(values: np.ndarray, groups: np.ndarray) -> int:
    """Count the values that differ from their group's mode. A mode must occur at least twice."""
    pairs, counts = np.unique(np.column_stack([groups, values]), axis=0, return_counts=True)
    mode_counts = np.zeros(groups.max() + 1, dtype=int)
    np.maximum.at(mode_counts, pairs[:, 0], np.where(counts > 1, counts, 0))
    return len(values) - mode_counts.sum()


def _encode_keys(*keys: np.ndarray) -> np.ndarray:
    codes = np.column_stack([pd.factorize(key)[0] for key in keys])
    return np.unique(codes, axis=0, return_inverse=True)[1].ravel()


def _can_predict(predictor: np.ndarray, response: np.ndarray, strata: np.ndarray) -> bool:
    """Return True if ``predictor`` determines ``response`` by stratum (Goodman-Kruskal lambda)."""
    groups = _encode_keys(strata, predictor)
    repeated = np.bincount(groups)[groups] > 1
    if repeated.mean() < 0.5:
        return False
    values = _encode_keys(response[repeated])
    baseline_errors = _count_modal_errors(values, _encode_keys(strata[repeated]))
    return (
        baseline_errors >= _MIN_BASELINE_ERRORS
        and _count_modal_errors(values, groups[repeated]) <= _MAX_ERROR_RATIO * baseline_errors
    )


def _is_monotonic(values: np.ndarray, ratings: np.ndarray, strata: np.ndarray) -> bool:
    """Return True if ``values`` are a monotonic function of ``ratings``, by Spearman's rho."""
    table = pd.DataFrame({"value": values, "rating": pd.to_numeric(ratings, errors="coerce")})
    ranks = table.groupby(strata).rank(pct=True)
    if len(ranks.dropna()) < _MIN_RANKED_TRIALS or (ranks.nunique() < 3).any():
        return False
    return abs(ranks["value"].corr(ranks["rating"])) >= _MIN_RANK_CORRELATION


def _is_target_recoding(values: np.ndarray, labels: np.ndarray, subjects: np.ndarray) -> bool:
    present = pd.notna(values) & pd.notna(labels)
    if present.sum() < len(values) / 2:
        return False
    values, labels, subjects = values[present], labels[present], subjects[present]
    # A code may be common to all subjects, or specific to each.
    return any(
        _can_predict(labels, values, strata)
        or _can_predict(values, labels, strata)
        or _is_monotonic(values, labels, strata)
        for strata in (np.zeros(len(subjects), dtype=int), subjects)
    )


def find_leaking_columns(
    study: Study, metadata: Sequence[TrialMetadata], target: Target
) -> dict[str, tuple[str, ...]]:
    """Return, for each ``<name>_table``, the features that are the target or a recoding of it.

    A recoding is constant within each trial, and it determines the label or is determined by it.
    A measured feature that is constant within trials does neither.
    """
    sources = list(target.thresholds) or [target.name]
    cells = [[trial.columns.get(column) for trial in study.trials] for column in sources]
    encodings = [np.array(item, dtype=object) for item in (target.values, *cells)]
    subjects = pd.factorize(np.array([trial.subject for trial in study.trials]))[0]
    leaking = {}
    for column in dict.fromkeys(column for item in metadata for column in item.constants):
        rows = [index for index, item in enumerate(metadata) if column in item.names]
        names = dict.fromkeys(name for index in rows for name in metadata[index].names[column])
        constants = pd.DataFrame([metadata[index].constants.get(column, {}) for index in rows])
        recodings = {
            name
            for name in constants
            for labels in encodings
            if _is_target_recoding(constants[name].to_numpy(), labels[rows], subjects[rows])
        }
        leaking[column] = tuple(n for n in names if n in recodings or to_column_key(n) in sources)
    return {column: names for column, names in leaking.items() if names}
