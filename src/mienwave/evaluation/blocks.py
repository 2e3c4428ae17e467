"""Infer cross-validation groups from the design: files, sessions and runs that predict the label.

Trials from one file or time interval are similar regardless of their label. If they also share a
label more often than under random ordering, a model trained on one of them can identify the
others. Such trials form a *block*, which no split divides. With randomised labels that similarity
is uninformative, and every trial is its own block.

Only labels and positions are read, never a signal, so the grouping cannot be tuned to a score.
"""

from collections.abc import Callable, Iterator
from functools import partial
from itertools import pairwise

import numpy as np
import pandas as pd

from mienwave.evaluation.trial_order import UNVERIFIED_ORDER_SOURCES
from mienwave.stats.permutation import compute_p_values

#: Trials of one recording that are at most this many seconds apart are contiguous.
MAX_CONTIGUOUS_GAP_S = 1.0
#: The significance level at which a label pattern is attributed to the design.
_PATTERN_ALPHA = 0.01
#: A few trials cannot reach ``_PATTERN_ALPHA``, so a perfect pattern has a laxer level.
_PERFECT_PATTERN_ALPHA = 0.1
_N_PERMUTATIONS = 1000  # Including the identity.
_BATCH_VALUES = 1 << 20
#: The fraction of label variance from which the subject is considered to determine the label.
_MIN_SUBJECT_R2 = 0.5

#: Maps label orders, of shape (n_permutations, n_trials), to the strength of a pattern in each.
type _Statistic = Callable[[np.ndarray], np.ndarray]
#: Two trial indices, and the rule that joins them.
type Link = tuple[int, int, str]


def _compute_null(labels: np.ndarray, statistic: _Statistic, seed: int = 0) -> np.ndarray:
    """Return ``statistic`` of ``labels``, followed by that of their random permutations."""
    # These draws determine the folds, so they depend on neither the run's seed nor the row order,
    # and must not change between releases.
    rng, sorted_labels = np.random.default_rng(seed), np.sort(labels)
    null, batch_size = [statistic(labels[None])], max(_BATCH_VALUES // len(labels), 1)
    for start in range(1, _N_PERMUTATIONS, batch_size):
        batch = np.tile(sorted_labels, (min(batch_size, _N_PERMUTATIONS - start), 1))
        null.append(statistic(rng.permuted(batch, axis=1)))
    return np.concatenate(null)


def _compute_p_value(nulls: list[np.ndarray]) -> float:
    """Return the p-value of the sum of independent statistics."""
    null = sum(nulls, np.zeros(_N_PERMUTATIONS))
    return float(compute_p_values(null, null[0]))


def _mark_significant(nulls: list[np.ndarray]) -> list[bool]:
    """Mark the tests that are significant alone (Bonferroni), or all if the others are jointly."""
    alpha = max(_PATTERN_ALPHA / max(len(nulls), 1), 1 / _N_PERMUTATIONS)
    significant = [_compute_p_value([null]) <= alpha for null in nulls]
    remaining = [null for null, marked in zip(nulls, significant, strict=True) if not marked]
    return [True] * len(nulls) if _compute_p_value(remaining) < _PATTERN_ALPHA else significant


def _encode_labels(labels: pd.Series) -> np.ndarray:
    """Return ratings unchanged, and classes as integer codes."""
    if pd.api.types.is_float_dtype(labels):
        return labels.to_numpy()
    return pd.factorize(labels, sort=True)[0].astype(np.int8)


def _sum_between_squares(parts: np.ndarray, permutations: np.ndarray) -> np.ndarray:
    """Return the ANOVA sum of squares between ``parts``, of ratings or of class indicators."""
    sort_order = np.argsort(parts, kind="stable")
    _, starts, sizes = np.unique(parts[sort_order], return_index=True, return_counts=True)
    total, labels = np.zeros(len(permutations)), permutations[:, sort_order]
    is_rating = labels.dtype.kind == "f"
    for column in [labels] if is_rating else (labels == name for name in np.unique(labels[0])):
        sums = np.add.reduceat(column - column[0].mean(), starts, axis=1)
        total += (sums**2 / sizes).sum(axis=1)
    return total


def _count_equal_neighbors(permutations: np.ndarray) -> np.ndarray:
    """Return the statistic of the Wald-Wolfowitz runs test: n_trials minus the number of runs."""
    return (permutations[:, 1:] == permutations[:, :-1]).sum(axis=1)


def _count_trials_in_runs(permutations: np.ndarray) -> np.ndarray:
    """Count the trials with an equally labelled neighbour; more powerful for short blocks."""
    equal = np.pad(permutations[:, 1:] == permutations[:, :-1], ((0, 0), (1, 1)))
    return (equal[:, 1:] | equal[:, :-1]).sum(axis=1)


def _iter_partition_links(trials: pd.DataFrame, column: str) -> Iterator[Link]:
    """Link each single-label part, and every part of a subject whose parts predict the label."""
    subject_members, nulls = [], list[np.ndarray]()
    for _, subject_rows in trials[trials[column] != ""].groupby("subject"):
        parts, labels = pd.factorize(subject_rows[column])[0], _encode_labels(subject_rows["label"])
        if parts.max() + 1 == len(subject_rows):
            continue
        members = list(subject_rows.groupby(parts).groups.values())
        pure = pd.Series(labels).groupby(parts).nunique().to_numpy() == 1
        for part in np.flatnonzero(pure):
            yield from ((a, b, column) for a, b in pairwise(members[part]))
        if len(members) > 1 and not pure.all():
            subject_members.append(members)
            nulls.append(_compute_null(labels, partial(_sum_between_squares, parts), len(nulls)))
    for members, is_confounded in zip(subject_members, _mark_significant(nulls), strict=True):
        if is_confounded:
            yield from ((a, b, column) for part in members for a, b in pairwise(part))


def _label_contiguous_segments(trials: pd.DataFrame) -> pd.Series:
    """Number the segments of each file that consist of contiguous trials."""
    ordered = trials.sort_values(["subject", "file", "start"])
    max_stop = ordered.groupby(["subject", "file"])["stop"].cummax()
    previous_stop = max_stop.groupby([ordered["subject"], ordered["file"]]).shift()
    return (~(ordered["start"] <= previous_stop + MAX_CONTIGUOUS_GAP_S)).cumsum()


def find_partition_links(trials: pd.DataFrame) -> list[Link]:
    """Link the trials of files, sessions, named blocks and segments that predict the label.

    ``trials`` has the columns ``subject``, ``session``, ``label``, ``block``, ``files`` (all of a
    trial's recordings), and those of ``infer_recording_order``.
    """
    links: list[Link] = []
    for signal in range(trials["files"].map(len).max()):
        files = [names[signal] if signal < len(names) else "" for names in trials["files"]]
        links += _iter_partition_links(trials.assign(file=files), "file")
    block_names = (trials["session"] + "/" + trials["block"]).where(trials["block"] != "", "")
    links += _iter_partition_links(trials, "session")
    links += _iter_partition_links(trials.assign(block=block_names), "block")
    segments = _label_contiguous_segments(trials)
    return [*links, *_iter_partition_links(trials.assign(stretch=segments), "stretch")]


def _split_runs(labels: np.ndarray) -> list[np.ndarray]:
    """Split a sequence into runs of one label. A single deviating trial does not end a run."""
    runs = np.split(np.arange(len(labels)), np.flatnonzero(labels[1:] != labels[:-1]) + 1)
    merged: list[np.ndarray] = []
    for run in runs:
        resumes = len(merged) > 1 and labels[merged[-2][0]] == labels[run[0]]
        if resumes and len(merged[-1]) == 1 and len(merged[-2]) + len(run) > 2:
            merged[-2:] = [np.concatenate([*merged[-2:], run])]
        else:
            merged.append(run)
    return merged


def find_run_links(trials: pd.DataFrame, blocks: np.ndarray) -> list[Link]:
    """Link successive trials with one label, in the sessions with a blocked design.

    ``blocks`` numbers the trials that are already linked, which count once. Ratings are
    dichotomised at their session's mean.
    """
    sessions, sequences = [], []
    ordered = trials.assign(joined=blocks[trials.index]).sort_values("position")
    for _, session_rows in ordered.groupby(["subject", "session"]):
        session_rows = session_rows.drop_duplicates("joined")
        labels = _encode_labels(session_rows["label"])
        if labels.dtype.kind == "f":
            labels = (labels > labels.mean()).astype(np.int8)
        n_classes = len(np.unique(labels))
        is_sorted = _count_equal_neighbors(labels[None])[0] == len(labels) - n_classes
        # A table that is sorted by class is no evidence of the order of separate files.
        is_assumed = session_rows["order_from"].iloc[0] in UNVERIFIED_ORDER_SOURCES
        if 1 < n_classes < len(labels) and not (is_sorted and is_assumed):
            sessions.append(session_rows.index)
            sequences.append(labels)
    neighbor_nulls, run_nulls = (
        [_compute_null(labels, statistic, seed) for seed, labels in enumerate(sequences)]
        for statistic in (_count_equal_neighbors, _count_trials_in_runs)
    )
    is_perfect = sum(null[0] for null in run_nulls) == sum(map(len, sequences))
    blocked = np.logical_or(_mark_significant(neighbor_nulls), _mark_significant(run_nulls))
    blocked |= is_perfect and _compute_p_value(run_nulls) < _PERFECT_PATTERN_ALPHA
    return [
        (a, b, "run")
        for session in np.flatnonzero(blocked)
        for run in _split_runs(sequences[session])
        for a, b in pairwise(sessions[session][run])
    ]


def has_subject_effect(samples: pd.DataFrame) -> bool:
    """Return True if the labels differ significantly between subjects."""
    trials = samples.drop_duplicates("index")
    statistic = partial(_sum_between_squares, pd.factorize(trials["subject"])[0])
    null = _compute_null(_encode_labels(trials["truth"]), statistic)
    return _compute_p_value([null]) < _PATTERN_ALPHA


def is_label_subject_confounded(samples: pd.DataFrame) -> bool:
    """Return True if every subject has one label, or the subject explains most label variance."""
    trials = samples.drop_duplicates("index")
    subjects, labels = pd.factorize(trials["subject"])[0], _encode_labels(trials["truth"])[None]
    total = _sum_between_squares(np.arange(len(subjects)), labels)[0]
    within = total - _sum_between_squares(subjects, labels)[0]
    n_subjects = subjects.max() + 1
    if n_subjects == 1 or within <= 1e-9 * total:
        return bool(n_subjects > 1)
    # Adjusted R squared is near zero for random labels, even with few trials per subject.
    adjusted_r2 = 1 - (within / (len(subjects) - n_subjects)) / (total / (len(subjects) - 1))
    return bool(adjusted_r2 >= _MIN_SUBJECT_R2 and has_subject_effect(samples))
