"""Align a video with an EEG recording, decoding only the intervals that this requires."""

from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np

from mienwave.alignment.matching import (
    MIN_CONCLUSIVE_BLINKS,
    AlignmentError,
    BlinkMatch,
    match_blinks,
)
from mienwave.errors import InputError
from mienwave.face.blinks import MAX_FRAME_INTERVAL_S, BlinkTimes, detect_blinks
from mienwave.face.track import FaceSettings
from mienwave.io.files import PathLike, check_input_file
from mienwave.io.samples import FeatureTable
from mienwave.io.tables.cells import TABLE_SUFFIXES
from mienwave.issues import Issue
from mienwave.progress import track_progress
from mienwave.study.reader import estimate_end_time
from mienwave.study.trials import BlinkAlignment

type Interval = tuple[float, float]

#: A long video is sampled first: ``_SAMPLE_S`` in every ``_PERIOD_S``, including both ends.
_SAMPLE_S, _PERIOD_S = 40.0, 200.0
#: Above this uncertainty after sampling, every frame that overlaps the EEG is decoded.
_MAX_SAMPLED_UNCERTAINTY_S = 0.02
#: At each end of a segment, every frame is decoded up to this many matched blinks.
_END_PAIRS = 3


class EyeSignal:
    """The eye openness over time, decoded on demand from a video or loaded from a face table.

    ``time`` and ``eye_open`` (NaN without a face) hold the frames decoded so far. ``time`` and
    ``duration`` are on the video's clock, and ``time_scale`` converts them to true seconds.
    """

    def __init__(
        self,
        path: PathLike,
        settings: FaceSettings,
        *,
        true_fps: float | None = None,
        threads: int | None = None,
        table: FeatureTable | None = None,
    ) -> None:
        """``table`` is the face table at ``path``, if the caller has already loaded it."""
        self.path, self._settings, self._threads = path, settings, threads
        self.time, self.eye_open, self._cuts = np.zeros(0), np.zeros(0), np.zeros(0, bool)
        self.time_scale, self.unread_intervals = 1.0, list[Interval]()
        if table is None and Path(path).suffix.lower() in TABLE_SUFFIXES:
            from mienwave.recordings.feature_tables import read_features

            table, _ = read_features(check_input_file(path), true_fps)
        if table is not None:
            self._load_table(table)
            return
        from mienwave.io.video.container import probe_video

        info = probe_video(path)
        self._settings = make_eye_settings(settings.detector, settings.person)
        self.duration, self.unread_intervals = info.duration, [(0.0, info.duration)]
        if true_fps is not None:
            self.time_scale = info.fps / true_fps

    def _load_table(self, table: FeatureTable) -> None:
        columns = dict(zip(table.names, table.values.T, strict=True))
        if "eye_open" not in columns:
            raise InputError(
                f"{self.path} has no column eye_open, which blink detection requires. Pass the "
                "video, or its table from 'mienwave faces'."
            )
        self.time, self.eye_open = table.time, columns["eye_open"]
        self._cuts = columns.get("cut", np.zeros(len(self.time))) == 1
        self.duration = estimate_end_time(self.time)

    def read_intervals(self, intervals: list[Interval]) -> bool:
        """Decode the unread parts of ``intervals``. Return False if there are none."""
        from mienwave.face.engine import stream_video

        requested = []
        for start, stop in intervals:
            unread = self.unread_intervals
            requested += [(max(a, start), min(b, stop)) for a, b in unread]
            remainders = [((a, min(b, start)), (max(a, stop), b)) for a, b in unread]
            self.unread_intervals = [(a, b) for sides in remainders for a, b in sides if a < b]
        if not (requested := [(start, stop) for start, stop in requested if start < stop]):
            return False
        stream = partial(stream_video, self.path, self._settings, threads=self._threads)
        chunks = (chunk for start, stop in requested for chunk in stream(start=start, stop=stop))
        columns = [(self.time, self.eye_open, self._cuts)]
        for chunk in track_progress(chunks, "Reading eyes"):
            assert chunk.cuts is not None
            columns.append((chunk.time, chunk.movement("eye_open").copy(), chunk.cuts))
        time, eye_open, cuts = map(np.concatenate, zip(*columns, strict=True))
        order = np.argsort(time, kind="stable")
        self.time, self.eye_open, self._cuts = time[order], eye_open[order], cuts[order]
        return True

    def find_blinks(self) -> BlinkTimes:
        """Detect blinks in the decoded frames, in true seconds from the first frame."""
        return detect_blinks(self.time * self.time_scale, self.eye_open, self._cuts)


def make_eye_settings(detector: str = "auto", person: str = "largest") -> FaceSettings:
    """Return the settings for blink detection: every frame, since a blink spans only a few."""
    from mienwave.face.detection import resolve_detector

    return FaceSettings(resolve_detector(detector), keep=("movements", "cuts"), person=person)


def align_pair(eye_signal: EyeSignal, eeg: BlinkTimes) -> BlinkMatch:
    """Match the video's blinks to the EEG's. Video times in the result are on the video's clock.

    A stall shifts all later blinks, so samples on one line exclude a stall between them.
    """
    if eye_signal.unread_intervals and eye_signal.duration >= 3 * _PERIOD_S:
        sample_count = round(eye_signal.duration / _PERIOD_S) + 1
        starts = np.linspace(0, eye_signal.duration - _SAMPLE_S, sample_count).tolist()
        eye_signal.read_intervals([(start, start + _SAMPLE_S) for start in starts])
        with suppress(AlignmentError):
            match = _match_eye_signal(eye_signal, eeg)
            while eye_signal.read_intervals(_find_unverified_intervals(match, eeg)):
                match = _match_eye_signal(eye_signal, eeg)
            return match
    eye_signal.read_intervals([(0.0, eye_signal.duration)])
    try:
        return _match_eye_signal(eye_signal, eeg)
    except AlignmentError as error:
        if error.is_ambiguous:
            raise
        cause = _infer_failure_cause(error, eye_signal, eeg)
        raise AlignmentError.from_issues(*error.issues, cause) from None


def _infer_failure_cause(error: AlignmentError, eye_signal: EyeSignal, eeg: BlinkTimes) -> Issue:
    face_count, frame_count = np.isfinite(eye_signal.eye_open).sum(), len(eye_signal.time)
    if face_count < frame_count / 2:
        return Issue("blink_face_rarely_detected", face_count=face_count, frame_count=frame_count)
    steps = np.diff(eye_signal.time) * eye_signal.time_scale
    if len(steps) and (step := np.median(steps)) > MAX_FRAME_INTERVAL_S:
        return Issue("blink_frame_rate_too_low", fps=1 / step)
    if error.issues[0].code == "unrelated_blinks":
        return Issue("blink_frame_rate_unverified")
    if len(eeg.time) < MIN_CONCLUSIVE_BLINKS:
        return Issue("blinks_absent_from_eeg")
    return Issue("blinks_absent_from_video")


def _find_unverified_intervals(match: BlinkMatch, eeg: BlinkTimes) -> list[Interval]:
    """Return the video intervals that overlap the EEG but lie outside each segment's matches."""
    first, last = match.segments[0], match.segments[-1]
    edges = [np.floor(first[0] + (eeg.valid_intervals[0, 0] - first[2]) / (1 + match.drift))]
    paired = match.pairs[:, 0]
    is_precise = match.uncertainty <= _MAX_SAMPLED_UNCERTAINTY_S
    for start, stop, *_ in match.segments if is_precise else ():
        segment_times = paired[(paired >= start) & (paired <= stop)]
        if len(segment_times) >= 2 * _END_PAIRS:
            edges += [np.ceil(segment_times[_END_PAIRS - 1]), np.floor(segment_times[-_END_PAIRS])]
    edges.append(np.ceil(last[1] + (eeg.valid_intervals[-1, 1] - last[3]) / (1 + match.drift)))
    return list(zip(edges[::2], edges[1::2], strict=True))


def _match_eye_signal(eye_signal: EyeSignal, eeg: BlinkTimes) -> BlinkMatch:
    time_scale = eye_signal.time_scale
    match = match_blinks(eye_signal.find_blinks(), eeg, eye_signal.duration * time_scale)
    return replace(
        match,
        drift=(1 + match.drift) * time_scale - 1,
        segments=match.segments / (time_scale, time_scale, 1, 1),
        pairs=match.pairs / (time_scale, 1),
        unaligned_intervals=match.unaligned_intervals / time_scale,
    )


def to_clock_mapping(match: BlinkMatch, path: PathLike) -> BlinkAlignment:
    """Reduce the match of the video at ``path`` to the hashable fields that a trial stores."""
    segments = tuple(map(tuple, match.segments.round(6).tolist()))
    issues = tuple(list_alignment_issues(match, path))
    return BlinkAlignment(segments, len(match.pairs), round(match.uncertainty, 4), issues)


def list_alignment_issues(match: BlinkMatch, path: PathLike) -> list[Issue]:
    """Return the offset jumps and the unaligned intervals of the video at ``path``."""
    issues = []
    if len(match.jumps):
        times = (match.segments[:-1, 1] + match.segments[1:, 0]) / 2
        issues.append(Issue("video_offset_jumps", path=path, times_s=times, jumps_s=match.jumps))
    if len(intervals := match.unaligned_intervals):
        issues.append(Issue("unaligned_video_intervals", path=path, intervals_s=intervals))
    return issues
