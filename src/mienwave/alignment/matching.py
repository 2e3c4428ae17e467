"""Estimate a video's offset, drift and stalls from the blink times of the video and the EEG."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from mienwave.alignment.likelihood import MATCH_TOLERANCE_S, BlinkLikelihood
from mienwave.alignment.piecewise import PiecewiseFit, fit_piecewise
from mienwave.alignment.search import BlinkRun, RunSearch
from mienwave.errors import InputError
from mienwave.face.blinks import BlinkTimes
from mienwave.issues import Issue

#: The minimum odds of the best fit against chance.
MIN_ODDS = 1000
#: Its minimum odds against the runner-up, whose log odds it must also double.
MIN_ODDS_OVER_RUNNER_UP = 100
MIN_BLINKS = 6
#: With fewer blinks in either signal, a failure is no evidence that the files are unrelated.
MIN_CONCLUSIVE_BLINKS = 10
#: The maximum standard deviation of the offset at an aligned frame.
MAX_OFFSET_STD_S = 0.06
#: Across a larger jump, the frames between the adjacent matched blinks stay unaligned.
MAX_BRIDGED_JUMP_S = 0.1

#: The drift limit of the first search, and of the second if the first leaves gaps.
_DRIFT_LIMITS = (0.0012, 0.03)
#: The number of pairs next to a stall that may be coincidental.
_TRIMMED_PAIRS = 2
#: Log likelihood ratios at which the blinks beyond a run's end reject its extrapolation: about
#: four unmatched blinks, or two that both match after a stall.
_MISMATCH_LOG_RATIO, _STALL_LOG_RATIO = -5.0, 8.0


class AlignmentError(InputError):
    """The blinks determine no offset. ``issues`` holds the failure, then any probable cause."""

    @classmethod
    def from_issues(cls, *issues: Issue) -> Self:
        return cls(" ".join(issue.message for issue in issues), issues)

    @property
    def is_ambiguous(self) -> bool:
        return self.issues[0].code in ("ambiguous_blink_offset", "blinks_too_regular")


@dataclass(frozen=True)
class BlinkMatch:
    """A piecewise linear clock mapping. Times are seconds from the first frame or first sample.

    Attributes
    ----------
    offset : float
        The EEG time of the video's first frame; negative if the video started first.
    drift : float
        The relative rate difference of the EEG's clock: 200e-6 gains 0.72 s per hour.
    uncertainty, drift_uncertainty : float
        Half-widths of 95% intervals: of the least certain frame that has EEG, and of the drift.
    segments : ndarray, shape (n_segments, 4)
        Video start, video stop, EEG start and EEG stop. Each stall begins a new segment.
    pairs : ndarray, shape (n_pairs, 2)
        The video time and the EEG time of each matched blink.
    unaligned_intervals : ndarray, shape (n_intervals, 2)
        The video intervals that may overlap the EEG but lie in no segment.
    n_video, n_eeg : int
        The number of blinks in each signal, where both signals are valid.
    log_odds : float
        The natural logarithm of the fit's odds against chance.
    """

    offset: float
    drift: float
    uncertainty: float
    drift_uncertainty: float
    segments: np.ndarray
    pairs: np.ndarray
    unaligned_intervals: np.ndarray
    n_video: int
    n_eeg: int
    log_odds: float

    @property
    def jumps(self) -> np.ndarray:
        """The seconds that the video lost between consecutive segments."""
        gaps = self.segments[1:, ::2] - self.segments[:-1, 1::2]
        return gaps[:, 1] - gaps[:, 0] * (1 + self.drift)

    def eeg_time(self, video_time: np.ndarray) -> np.ndarray:
        """Convert video times to EEG times, which are NaN outside ``segments``."""
        segment_index = (np.searchsorted(self.segments[:, 0], video_time, "right") - 1).clip(0)
        start, stop, eeg_start, _ = self.segments[segment_index].T
        inside = (video_time >= start) & (video_time <= stop)
        return np.where(inside, eeg_start + (video_time - start) * (1 + self.drift), np.nan)


def match_blinks(video: BlinkTimes, eeg: BlinkTimes, duration: float) -> BlinkMatch:
    """Estimate the offset, drift and stalls of a video that lasts ``duration`` seconds.

    Raises ``AlignmentError`` if the blinks are too few, or match at several offsets or at none.

    Examples
    --------
    >>> times = np.cumsum(np.random.default_rng(0).exponential(4, 20) + 0.5)
    >>> video = BlinkTimes(times, np.array([[0, 120]]))
    >>> eeg = BlinkTimes(times + 31.5, np.array([[0, 200]]))
    >>> round(match_blinks(video, eeg, 120).offset, 3)
    31.5
    """
    if min(len(video.time), len(eeg.time)) < MIN_BLINKS:
        raise AlignmentError.from_issues(_explain_no_match(video, eeg))
    likelihood = BlinkLikelihood(video, eeg)
    matches, errors = list[BlinkMatch](), list[AlignmentError]()
    for max_drift in _DRIFT_LIMITS:
        try:
            runs = _select_runs(RunSearch(likelihood, max_drift))
        except AlignmentError as error:
            if error.is_ambiguous and not matches:
                raise
            errors.append(error)
            continue
        matches.append(_build_match(runs, likelihood, duration))
        if len(matches[-1].segments) == 1 and not len(matches[-1].unaligned_intervals):
            break
    if not matches:
        raise errors[0]
    return max(matches, key=lambda match: match.log_odds)


def _select_runs(search: RunSearch) -> list[BlinkRun]:
    """Select the best run, then recursively the best in each gap, while they are conclusive."""
    candidates = search.find_runs(None, None)
    if not _is_conclusive(candidates):
        raise AlignmentError.from_issues(_explain_failure(candidates, search.likelihood))
    runs = candidates[:1]
    gaps: list[tuple[BlinkRun | None, BlinkRun | None]] = [(None, runs[0]), (runs[0], None)]
    while gaps:
        before, after = gaps.pop()
        if _is_conclusive(candidates := search.find_runs(before, after)):
            runs.append(candidates[0])
            gaps += [(before, candidates[0]), (candidates[0], after)]
    return sorted(runs, key=lambda run: run.video[0])


def _is_conclusive(candidates: list[BlinkRun]) -> bool:
    """Return True if the first run exceeds both chance and every conflicting run."""
    if not candidates or (best := candidates[0]).log_odds < np.log(MIN_ODDS):
        return False
    min_log_odds = min(best.log_odds - np.log(MIN_ODDS_OVER_RUNNER_UP), best.log_odds / 2)
    return not any(run.log_odds > min_log_odds and best.has_conflict(run) for run in candidates[1:])


def _explain_no_match(video: BlinkTimes, eeg: BlinkTimes) -> Issue:
    values: dict[str, Any] = {"video_count": len(video.time), "eeg_count": len(eeg.time)}
    if min(values.values()) >= MIN_CONCLUSIVE_BLINKS:
        return Issue("unrelated_blinks", min_count=MIN_CONCLUSIVE_BLINKS, **values)
    values |= {"video_duration_s": video.valid_duration_s, "eeg_duration_s": eeg.valid_duration_s}
    return Issue("too_few_blinks", min_count=MIN_CONCLUSIVE_BLINKS, **values)


def _explain_failure(candidates: list[BlinkRun], likelihood: BlinkLikelihood) -> Issue:
    """Return the reason why the best of ``candidates`` is inconclusive."""

    def compute_raw_log_odds(run: BlinkRun) -> float:
        return run.log_odds + likelihood.regularity_penalty * (len(run.video) - 1)

    best = max(candidates, key=compute_raw_log_odds, default=None)
    if best and compute_raw_log_odds(best) >= np.log(MIN_ODDS):
        values: dict[str, Any] = {"match_count": len(best.video)}
        values["offset_s"] = best.predict_offset(0)
        conflicts = filter(best.has_conflict, candidates)
        runner_up = max(conflicts, key=compute_raw_log_odds, default=None)
        if runner_up and compute_raw_log_odds(runner_up) > compute_raw_log_odds(best) / 2:
            values["runner_up_count"] = len(runner_up.video)
            values["runner_up_offset_s"] = runner_up.predict_offset(0)
            return Issue("ambiguous_blink_offset", **values)
        if likelihood.regularity_penalty > 1:
            return Issue("blinks_too_regular", **values)
    return _explain_no_match(likelihood.video, likelihood.eeg)


def _build_match(runs: list[BlinkRun], likelihood: BlinkLikelihood, duration: float) -> BlinkMatch:
    video, eeg = likelihood.video, likelihood.eeg
    times = video.time[np.concatenate([run.video for run in runs])]
    eeg_times = eeg.time[np.concatenate([run.eeg for run in runs])]
    breakpoints = np.cumsum([len(run.video) for run in runs[:-1]], dtype=int).tolist()
    fit = fit_piecewise(times, eeg_times - times, breakpoints)
    spans = _compute_aligned_spans(fit, times, likelihood, duration)
    eeg_spans = spans + [fit.predict_offset(group, span) for group, span in enumerate(spans)]

    # The video times at which the EEG starts and stops.
    ends = [0, -1], [0, 1]
    eeg_margins = (eeg.valid_intervals[ends] - eeg_spans[ends]) / (1 + fit.drift)
    start, stop = np.clip(spans[ends] + eeg_margins, 0, duration)
    gaps = np.concatenate([[start], spans.ravel(), [stop]]).reshape(-1, 2)
    endpoints = np.ndenumerate(spans.clip(start, stop))
    stds = [fit.compute_offset_std(group, float(time)) for (group, _), time in endpoints]
    video_count = eeg_count = 0
    for span, (first, last) in zip(spans, eeg_spans, strict=True):
        video_blinks = video.time[(video.time >= span[0]) & (video.time <= span[1])]
        eeg_blinks = eeg.time[(eeg.time >= first) & (eeg.time <= last)]
        video_count += int(eeg.is_valid(np.interp(video_blinks, span, (first, last))).sum())
        eeg_count += int(video.is_valid(np.interp(eeg_blinks, (first, last), span)).sum())
    return BlinkMatch(
        offset=float(fit.predict_offset(0, 0.0)),
        drift=fit.drift,
        uncertainty=2 * max(stds),
        drift_uncertainty=2 * fit.drift_std,
        segments=np.hstack([spans, eeg_spans]),
        pairs=np.column_stack([times, eeg_times]),
        unaligned_intervals=gaps[gaps[:, 1] - gaps[:, 0] > 1e-6],
        n_video=max(video_count, len(times)),
        n_eeg=max(eeg_count, len(times)),
        log_odds=sum(run.log_odds for run in runs),
    )


def _compute_aligned_spans(
    fit: PiecewiseFit, paired: np.ndarray, likelihood: BlinkLikelihood, duration: float
) -> np.ndarray:
    """Return the video interval that each group of pairs aligns, shape (n_groups, 2)."""
    last, blinks = len(fit.centres) - 1, likelihood.video.time
    spans = np.empty((last + 1, 2))
    for group, group_times in enumerate(np.split(paired, fit.edges[1:-1])):
        trim_count = min(_TRIMMED_PAIRS, (len(group_times) - 2) // 2)
        start, stop = group_times[trim_count], group_times[-1 - trim_count]
        if group == 0:
            head = blinks[blinks < group_times[0]]
            if not _should_truncate(head + fit.predict_offset(0, head), likelihood):
                start = 0.0
        elif abs(fit.compute_jump(group)) <= MAX_BRIDGED_JUMP_S:
            start = (paired[fit.edges[group] - 1] + group_times[0]) / 2
        else:
            start = max(start, _find_stall(fit, group, likelihood)[1])
        if group == last:
            tail = blinks[blinks > group_times[-1]]
            if not _should_truncate(tail + fit.predict_offset(last, tail), likelihood):
                stop = duration
        elif abs(fit.compute_jump(group + 1)) <= MAX_BRIDGED_JUMP_S:
            stop = (group_times[-1] + paired[fit.edges[group + 1]]) / 2
        else:
            stop = min(stop, _find_stall(fit, group + 1, likelihood)[0])
        centre, radius = fit.centres[group], fit.compute_valid_radius(group, MAX_OFFSET_STD_S)
        spans[group, 0] = max(start, min(centre - radius, group_times[0]))
        spans[group, 1] = min(stop, max(centre + radius, group_times[-1]))
    return spans


def _find_stall(fit: PiecewiseFit, group: int, likelihood: BlinkLikelihood) -> tuple[float, float]:
    """Return lower and upper bounds on the video time of the stall before ``group``.

    Blinks whose spacing is close to the jump fit both lines, which widens the bounds.
    """
    (first, last), blinks = fit.centres[group - 1 : group + 1], likelihood.video.time
    times_between = blinks[(blinks > first) & (blinks < last)]
    before = likelihood(times_between + fit.predict_offset(group - 1, times_between))
    after = likelihood(times_between + fit.predict_offset(group, times_between))
    scores = np.append(0, np.cumsum(before - after))  # One for a stall before each blink.
    plausible = np.flatnonzero(scores > scores.max() - np.log(MIN_ODDS))
    times = np.concatenate([[first], times_between, [last]])
    return float(times[plausible[0]]), float(times[plausible[-1] + 1])


def _should_truncate(predicted: np.ndarray, likelihood: BlinkLikelihood) -> bool:
    """Return True if the ``predicted`` EEG times of the outer blinks reject the extrapolation."""
    predicted = predicted[likelihood.eeg.is_valid(predicted)]
    score = likelihood(predicted).sum()
    if score < _MISMATCH_LOG_RATIO or len(predicted) < 2:
        return bool(score < _MISMATCH_LOG_RATIO)
    shifts = np.arange(-10, 10, MATCH_TOLERANCE_S / 4)
    shifted_scores = likelihood(predicted + shifts[:, None]).sum(axis=1)
    return bool(shifted_scores.max() - score > _STALL_LOG_RATIO)
