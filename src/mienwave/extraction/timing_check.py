"""Verify a study's timing by comparing each subject's video and EEG blinks."""

from collections import defaultdict
from collections.abc import Sequence
from functools import partial
from itertools import batched, chain
from typing import Any, TypedDict, cast

import numpy as np

from mienwave.alignment.lag import MAX_LAG_S, LagEstimate, Verdict, measure_lag
from mienwave.alignment.video import EyeSignal
from mienwave.errors import InputError
from mienwave.extraction.base import Extractor, VideoStream
from mienwave.extraction.cache import FeatureCache
from mienwave.extraction.sources import TrialSource
from mienwave.extraction.video_alignment import load_eeg_blinks, resolve_eye_settings
from mienwave.face.blinks import BlinkTimes, find_blinks
from mienwave.face.track import FaceSettings, FaceTrack
from mienwave.issues import Issue
from mienwave.study.trials import Study, TrialStreams
from mienwave.study.validation import locate_issue
from mienwave.workers import WorkerPool

_TRIALS_PER_TASK = 8


class SubjectTiming(TypedDict):
    """A subject's ``LagEstimate`` as in ``results.json``, with trial names in ``misfits``."""

    subject: str
    verdict: Verdict
    n_video: int
    n_eeg: int
    matched: int
    lag: float | None
    uncertainty: float | None
    misfits: list[str]


type BlinkTiming = list[SubjectTiming]


def check_blink_timing(
    study: Study, workers: WorkerPool, extractors: Sequence[Extractor] = ()
) -> tuple[BlinkTiming, list[Issue]]:
    """Decode every frame of every trial, and estimate each subject's lag from the blinks."""
    signals = {
        index: streams
        for index, streams in enumerate(trial.signals for trial in study.trials)
        if streams.eeg and (streams.video or streams.face_table)
    }
    if not signals:
        raise InputError(
            f"{study.path or study.name}: --check-timing requires trials with both EEG and video, "
            "and there is none. Omit --check-timing."
        )
    tasks = list(batched(signals.values(), _TRIALS_PER_TASK, strict=False))
    detect = partial(_detect_trial_blinks, resolve_eye_settings(study, extractors))
    blinks = chain.from_iterable(workers.map_tasks(detect, tasks, "Checking the timing"))
    by_subject: defaultdict[str, dict[int, tuple[BlinkTimes, BlinkTimes]]] = defaultdict(dict)
    for index, pair in zip(signals, blinks, strict=True):
        by_subject[study.trials[index].subject][index] = pair

    timing, issues = [], []
    for subject, trial_blinks in by_subject.items():
        estimate, indices = measure_lag(list(trial_blinks.values())), list(trial_blinks)
        mismatched = [indices[position] for position in estimate.misfits]
        names = [study.trials[index].name for index in mismatched]
        timing.append(cast(SubjectTiming, {"subject": subject, **vars(estimate), "misfits": names}))
        if issue := _get_lag_issue(subject, estimate):
            issues.append(locate_issue(study, issue, indices))
        if mismatched:
            issue = Issue("trial_blinks_mismatch", subject=subject)
            issues.append(locate_issue(study, issue, mismatched))
    return timing, issues


def _get_lag_issue(subject: str, lag: LagEstimate) -> Issue | None:
    if lag.verdict == "lags":
        return Issue("blink_lag", subject=subject, lag_s=lag.lag, uncertainty_s=lag.uncertainty)
    if lag.verdict == "unrelated":
        counts: dict[str, Any] = {"video_count": lag.n_video, "eeg_count": lag.n_eeg}
        return Issue("blink_lag_not_found", subject=subject, max_lag_s=MAX_LAG_S, **counts)
    return None


def _detect_trial_blinks(
    settings: FaceSettings, trials: Sequence[TrialStreams]
) -> list[tuple[BlinkTimes, BlinkTimes]]:
    cache, blinks = FeatureCache(), []
    empty = BlinkTimes(np.zeros(0), np.zeros((0, 2)))
    for signals in trials:
        source = TrialSource(signals, cache)
        try:
            blinks.append((_detect_face_blinks(source, settings), _crop_eeg_blinks(source)))
        except InputError, OSError:  # Study validation reports the error.
            blinks.append((empty, empty))
    return blinks


def _detect_face_blinks(source: TrialSource, settings: FaceSettings) -> BlinkTimes:
    if isinstance(track := source.read(VideoStream(settings)), FaceTrack):
        return find_blinks(track)
    table = source.reader.read_table("face")
    if table is None or not len(table.time):
        raise InputError("The face table has no row within the trial.")
    return EyeSignal("The face table", settings, table=table).find_blinks()


def _crop_eeg_blinks(source: TrialSource) -> BlinkTimes:
    blinks = load_eeg_blinks(source.signals, source.cache)
    first, last = source.reader.get_coverage("eeg")
    offset = source.reader.get_span("eeg")[0] - first
    low, high = first - MAX_LAG_S, last + MAX_LAG_S
    time, intervals = blinks.time - offset, (blinks.valid_intervals - offset).clip(low, high)
    is_inside, is_nonempty = (time > low) & (time < high), intervals[:, 0] < intervals[:, 1]
    return BlinkTimes(time[is_inside], intervals[is_nonempty])
