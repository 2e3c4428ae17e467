"""The intervals of recordings that a model was trained on, identified by content digest."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

#: A trial's label, and for each of its recordings the digest, and the start and stop in seconds.
TrialIntervals = tuple[object, Sequence[tuple[str, float, float]]]

_TOLERANCE_S = 0.02


def _find_single_label_recordings(trials: Sequence[TrialIntervals]) -> set[str]:
    labels = defaultdict(set)
    for label, intervals in trials:
        for digest, _, _ in intervals:
            labels[digest].add(label)
    return {digest for digest, values in labels.items() if len(values) == 1}


@dataclass(frozen=True, eq=False)
class TrainingProvenance:
    """A row for each recording of each training trial. It holds no name, path or label."""

    digests: np.ndarray
    intervals: np.ndarray  # Shape (n_rows, 2), in seconds.
    single_label: np.ndarray  # Whether all trials from that recording had the same label.
    is_calibration: np.ndarray  # Whether the trial was used to calibrate the model to a subject.

    @classmethod
    def from_trials(cls, trials: Sequence[TrialIntervals]) -> Self:
        rows = [interval for _, intervals in trials for interval in intervals]
        single = _find_single_label_recordings(trials)
        digests = np.array([digest for digest, _, _ in rows], dtype=str)
        intervals = np.array([edges for _, *edges in rows], dtype=float).reshape(-1, 2)
        single_label = np.array([digest in single for digest, _, _ in rows], dtype=bool)
        return cls(digests, intervals, single_label, np.zeros(len(rows), dtype=bool))

    def drop_calibration(self) -> Self:
        """Return a copy without the calibration trials."""
        return type(self)(*(column[~self.is_calibration] for column in vars(self).values()))

    def with_calibration(self, calibration: Self) -> Self:
        calibration = replace(calibration, is_calibration=np.ones_like(calibration.is_calibration))
        parts = zip(vars(self.drop_calibration()).values(), vars(calibration).values(), strict=True)
        return type(self)(*map(np.concatenate, parts))

    def compare_trials(self, trials: Sequence[TrialIntervals]) -> list[tuple[bool, bool]]:
        """Return, by trial, whether it leaks from training and whether it shares a recording.

        It leaks if it overlaps a training trial, or if their recording has a single label, which a
        model can predict by recognising the recording.
        """
        indices, single = defaultdict(list), _find_single_label_recordings(trials)
        for row, digest in enumerate(self.digests.tolist()):
            indices[digest].append(row)
        overlaps = []
        for _, intervals in trials:
            shared = [interval for interval in intervals if interval[0] in indices]
            trained = False
            for digest, start, stop in shared:
                starts, stops = self.intervals[rows := indices[digest]].T
                overlap = np.minimum(stops, stop) - np.maximum(starts, start)
                trained |= bool(overlap.max() > _TOLERANCE_S)
                trained |= digest in single and bool(self.single_label[rows].all())
            overlaps.append((trained, bool(shared)))
        return overlaps
