"""Find runs of blinks that the video and the EEG share, without a prior estimate of the offset.

Windows of video blinks are scored on a grid of offsets. The best candidates are extended in both
directions while one line keeps matching blinks. A camera stall ends one run and starts another.
"""

from dataclasses import dataclass

import numpy as np

from mienwave.alignment.likelihood import (
    JITTER_S,
    MATCH_TOLERANCE_S,
    BlinkLikelihood,
    estimate_drift,
)

_STEP_S = 0.02  # The resolution of the offset grid.
_WINDOW_SIZE, _HOP_SIZE = 12, 4  # In blinks.
_MAX_WINDOWS = 32  # A run that no window overlaps is found later, in the gaps between runs.
_CANDIDATES_PER_WINDOW = 3  # More than one, so that the runner-up is among them.
_MIN_PAIRS = 3
_STALL_COST = 3.0  # -log(1 / 20): the prior assumes that one video in twenty stalls.
_JUMP_RANGE_S = 0.1, 1000.0  # The support of the log-uniform prior on a stall's duration.


@dataclass(frozen=True)
class BlinkRun:
    """Blinks that one linear clock mapping matches."""

    video: np.ndarray  # (n_pairs,): the indices of the matched blinks, as is ``eeg``.
    eeg: np.ndarray
    centre: float
    offset: float  # EEG time minus video time, at the video time ``centre``.
    drift: float
    #: Against chance; penalised for the free offset, drift and endpoints, and for regular blinks.
    log_odds: float

    def predict_offset(self, times: np.ndarray | float) -> np.ndarray | float:
        return self.offset + self.drift * (times - self.centre)

    def has_conflict(self, other: BlinkRun) -> bool:
        """Return True if ``other`` matches mostly the same blinks to different partners."""
        _, indices, other_indices = np.intersect1d(self.video, other.video, return_indices=True)
        if (self.eeg[indices] == other.eeg[other_indices]).sum() > 0.2 * len(other.video):
            return False
        return _has_overlap(self.video, other.video) or _has_overlap(self.eeg, other.eeg)


def _has_overlap(first: np.ndarray, second: np.ndarray) -> bool:
    overlap = min(first[-1], second[-1]) - max(first[0], second[0])
    return bool(2 * overlap > min(np.ptp(first), np.ptp(second)))


class RunSearch:
    """Searches the video's blinks for runs with a drift of at most ``max_drift``."""

    def __init__(self, likelihood: BlinkLikelihood, max_drift: float) -> None:
        self.times, self.likelihood, self.max_drift = likelihood.video.time, likelihood, max_drift
        self._start, stop = likelihood.eeg.valid_intervals[[0, -1], [0, 1]]
        self._score_grid = likelihood(np.arange(self._start, stop, _STEP_S)).astype(np.float32)

    def find_runs(self, before: BlinkRun | None, after: BlinkRun | None) -> list[BlinkRun]:
        """Return the runs between ``before`` and ``after``, by descending log odds."""
        video_start, eeg_start = (before.video[-1] + 1, before.eeg[-1] + 1) if before else (0, 0)
        video_rows = range(video_start, after.video[0] if after else len(self.times))
        eeg_rows = range(eeg_start, after.eeg[0] if after else len(self.likelihood.eeg.time))
        if min(len(video_rows), len(eeg_rows)) < _MIN_PAIRS:
            return []
        gap = _Gap(video_rows, eeg_rows, [run for run in (before, after) if run])
        size = min(_WINDOW_SIZE, len(video_rows))
        n_windows = min(-(-(len(video_rows) - size) // _HOP_SIZE) + 1, _MAX_WINDOWS)
        runs: list[BlinkRun] = []
        starts = np.linspace(video_rows.start, video_rows.stop - size, n_windows)
        for first in starts.round().astype(int):
            window = self.times[first : first + size]
            centre = float(window[size // 2])
            for offset, drift in self._find_candidates(window, centre, gap):
                if not any(self._is_on_run(run, centre, offset) for run in runs):
                    new_run = self._extend_run(first, size, offset, drift, gap)
                    runs += [new_run] if new_run else []
        return sorted(runs, key=lambda run: -run.log_odds)

    def _is_on_run(self, run: BlinkRun, time: float, offset: float) -> bool:
        inside = self.times[run.video[0]] <= time <= self.times[run.video[-1]]
        return bool(inside and abs(run.predict_offset(time) - offset) < 2 * JITTER_S)

    def _find_candidates(
        self, window: np.ndarray, centre: float, gap: _Gap
    ) -> list[tuple[float, float]]:
        """Return the best (offset at ``centre``, drift) pairs for a ``window`` of blink times."""
        span = max(float(np.ptp(window)), 1.0)
        steps = min(round(self.max_drift * span / MATCH_TOLERANCE_S), 20)
        drifts = np.linspace(-1, 1, 2 * steps + 1) * self.max_drift if steps else np.zeros(1)
        margin = int(span * (1 + self.max_drift) / _STEP_S) + 2
        padded = np.pad(self._score_grid, 2 * margin)
        length = len(self._score_grid) + 2 * margin
        best, drift_indices = np.full(length, -np.inf, np.float32), np.zeros(length, np.int8)
        for index, drift in enumerate(drifts):
            scores = np.zeros(length, np.float32)
            for shift in np.rint((window - centre) * (1 + drift) / _STEP_S).astype(int) + margin:
                scores += padded[shift : shift + length]
            drift_indices[scores > best] = index
            np.maximum(best, scores, out=best)
        first = self._start - margin * _STEP_S - centre
        if gap.neighbours:
            best -= gap.compute_offset_cost(centre, first + np.arange(length) * _STEP_S)
        candidates, min_separation = [], round(2 * MATCH_TOLERANCE_S / _STEP_S)
        for _ in range(_CANDIDATES_PER_WINDOW):
            peak = int(best.argmax())
            candidates.append((first + peak * _STEP_S, float(drifts[drift_indices[peak]])))
            best[max(peak - min_separation, 0) : peak + min_separation + 1] = -np.inf
        return candidates

    def _extend_run(
        self, first: int, size: int, offset: float, drift: float, gap: _Gap
    ) -> BlinkRun | None:
        """Alternately refit the line and widen its window, until the inliers converge."""
        start = gap.video_rows.start
        times, eeg = self.times[start : gap.video_rows.stop], self.likelihood.eeg.time
        low, high = first - start, first - start + size
        centre, paired = float(times[low + size // 2]), np.zeros(0, int)
        radius, drift_cost = 0, 0.0
        for _ in range(20):
            window = slice(max(low - radius, 0), min(high + radius, len(times)))
            predicted = times[window] + offset + drift * (times[window] - centre)
            best = _find_max_subarray(self.likelihood(predicted))
            low, high = window.start + best.start, window.start + best.stop
            predicted = predicted[best]
            eeg_indices = self.likelihood.find_nearest(predicted)
            residuals = np.abs(eeg[eeg_indices] - predicted)
            inliers = (residuals < MATCH_TOLERANCE_S) & (eeg_indices >= gap.eeg_rows.start)
            inliers &= (eeg_indices < gap.eeg_rows.stop) & (np.diff(eeg_indices, prepend=-1) > 0)
            if inliers.sum() < _MIN_PAIRS:
                return None
            previous, paired = paired, low + np.flatnonzero(inliers)
            eeg_indices = eeg_indices[inliers]
            weights = 1 / (1 + (residuals[inliers] / (2 * JITTER_S)) ** 2)
            offsets = eeg[eeg_indices] - times[paired]
            centre = float(np.average(times[paired], weights=weights))
            offset = float(np.average(offsets, weights=weights))
            centred = times[paired] - centre
            sxy, sxx = weights * centred @ (offsets - offset), weights @ centred**2
            drift, _, drift_cost = estimate_drift(sxy, sxx, JITTER_S)
            if radius and np.array_equal(previous, paired):
                break
            radius = max(high - low, _WINDOW_SIZE)

        scores = self.likelihood(times + offset + drift * (times - centre))
        stall_cost = _STALL_COST + np.log(len(times))
        log_odds = scores[paired[0] : paired[-1] + 1].sum() - drift_cost
        head, tail = scores[: paired[0]].sum(), scores[paired[-1] + 1 :].sum()
        log_odds += max(head, -stall_cost) + max(tail, -stall_cost)
        log_odds -= self.likelihood.regularity_penalty * (len(paired) - 1)
        # The Occam factor: the prior density of the offset times the width of its posterior.
        log_odds += np.log(JITTER_S * np.sqrt(2 * np.pi / len(paired)))
        if gap.neighbours:
            log_odds -= gap.compute_offset_cost(centre, np.array(offset))
        else:
            log_odds -= np.log(len(self._score_grid) * _STEP_S + np.ptp(times))
        return BlinkRun(paired + start, eeg_indices, centre, offset, drift, float(log_odds))


@dataclass(frozen=True)
class _Gap:
    """The indices of the unmatched blinks between two runs, and those runs."""

    video_rows: range
    eeg_rows: range
    neighbours: list[BlinkRun]

    def compute_offset_cost(self, time: float, offsets: np.ndarray) -> np.ndarray:
        """Return the negative log prior density of ``offsets``, given the neighbours' offsets."""
        jumps = np.min([abs(offsets - run.predict_offset(time)) for run in self.neighbours], axis=0)
        min_jump, max_jump = _JUMP_RANGE_S
        return np.log(2 * np.log(max_jump / min_jump) * jumps.clip(min_jump))


def _find_max_subarray(scores: np.ndarray) -> slice:
    """Return the contiguous slice of ``scores`` with the largest sum."""
    sums = np.concatenate([[0], np.cumsum(scores)])
    stop = int((sums - np.minimum.accumulate(sums)).argmax())
    return slice(int(sums[: stop + 1].argmin()), stop)
