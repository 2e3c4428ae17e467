"""Estimate the residual lag between a subject's video and EEG blinks across trials."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import chain
from typing import Literal

import numpy as np
from scipy.special import logsumexp

from mienwave.alignment.likelihood import JITTER_S, MATCH_TOLERANCE_S, BlinkLikelihood
from mienwave.alignment.matching import MIN_BLINKS, MIN_ODDS, MIN_ODDS_OVER_RUNNER_UP
from mienwave.face.blinks import BlinkTimes

#: The search range is from ``-MAX_LAG_S`` to ``MAX_LAG_S``.
MAX_LAG_S = 10.0
#: A lag significantly above this exceeds the physiological delay between eyelid and EEG.
LAG_TOLERANCE_S = 0.1

_STEP_S = 0.01
#: With this many blinks in each signal, the search finds any lag that exists.
_MIN_CONCLUSIVE_BLINKS = 20
#: The log likelihood ratio of a trial with about seven unmatched blinks.
_MISMATCH_LOG_RATIO = -9.0

type Verdict = Literal["agrees", "lags", "unrelated", "unsettled"]


@dataclass(frozen=True)
class LagEstimate:
    """One subject's lag. "unsettled" means that the blinks are too few or too regular."""

    verdict: Verdict
    n_video: int
    n_eeg: int
    matched: int = 0
    lag: float | None = None  # The delay of the video's blinks, in seconds.
    uncertainty: float | None = None  # The half-width of its 95% interval.
    misfits: tuple[int, ...] = ()  # The indices of the trials that do not match at that lag.


def measure_lag(trials: Sequence[tuple[BlinkTimes, BlinkTimes]]) -> LagEstimate:
    """Estimate the lag common to all ``trials`` by a grid search of the likelihood.

    Each trial is its (video, EEG) blinks on the trial's clock. The EEG's may extend ``MAX_LAG_S``
    beyond the trial.
    """
    # The trials are concatenated with gaps that no lag bridges.
    max_time = max(np.abs(blinks.valid_intervals).max(initial=0) for blinks in chain(*trials))
    starts = np.arange(len(trials)) * 2 * (max_time + MAX_LAG_S)
    video, eeg = (_concatenate_blinks(signal, starts) for signal in zip(*trials, strict=True))
    counts = len(video.time), int(video.is_valid(eeg.time).sum())
    if min(len(video.time), len(eeg.time)) < MIN_BLINKS:
        return LagEstimate("unsettled", *counts)
    likelihood = BlinkLikelihood(video, eeg)
    lags = np.arange(-MAX_LAG_S, MAX_LAG_S, _STEP_S)
    scores = np.array([likelihood(video.time - lag).sum() for lag in lags])
    best = lags[scores.argmax()]
    distances = video.time - eeg.time[likelihood.find_nearest(video.time - best)]
    paired = np.abs(distances - best) < MATCH_TOLERANCE_S

    raw_log_odds = logsumexp(scores) - np.log(len(lags))
    log_odds = raw_log_odds - likelihood.regularity_penalty * paired.sum()
    margin = scores.max() - scores[np.abs(lags - best) > 3 * MATCH_TOLERANCE_S].max()
    if log_odds < np.log(MIN_ODDS) or margin < np.log(MIN_ODDS_OVER_RUNNER_UP):
        unrelated = raw_log_odds < 0 and min(counts) >= _MIN_CONCLUSIVE_BLINKS
        return LagEstimate("unrelated" if unrelated else "unsettled", *counts)
    lag = float(distances[paired].mean())
    uncertainty = float(2 * max(distances[paired].std(), JITTER_S / 2) / np.sqrt(paired.sum()))
    trial_indices = np.repeat(np.arange(len(trials)), [len(blinks.time) for blinks, _ in trials])
    trial_scores = np.bincount(trial_indices, likelihood(video.time - lag))
    return LagEstimate(
        "lags" if abs(lag) - uncertainty > LAG_TOLERANCE_S else "agrees",
        n_video=counts[0],
        n_eeg=max(counts[1], int(paired.sum())),  # A match may lie outside its trial.
        matched=int(paired.sum()),
        lag=round(lag, 3),
        uncertainty=round(uncertainty, 3),
        misfits=tuple(np.flatnonzero(trial_scores < _MISMATCH_LOG_RATIO).tolist()),
    )


def _concatenate_blinks(trials: Sequence[BlinkTimes], starts: np.ndarray) -> BlinkTimes:
    pairs = list(zip(trials, starts, strict=True))
    intervals = np.concatenate([blinks.valid_intervals + start for blinks, start in pairs])
    return BlinkTimes(np.concatenate([blinks.time + start for blinks, start in pairs]), intervals)
