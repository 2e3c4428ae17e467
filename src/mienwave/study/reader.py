"""Read one trial's streams on the trial's clock."""

import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from functools import cache, cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from mienwave.errors import InputError
from mienwave.io.eeg.timing import ClockMapping
from mienwave.io.file_cache import FileCache
from mienwave.io.samples import Eeg, FeatureTable
from mienwave.issues import Issue
from mienwave.recordings.eeg import EegRecording, list_eeg_files, open_eeg
from mienwave.study import clocks
from mienwave.study.clocks import IDENTITY_CLOCK, VideoSync
from mienwave.study.events import get_event_onset
from mienwave.study.trials import (
    TABLE_COLUMN_SUFFIX,
    InMemoryRecording,
    Onset,
    StreamSource,
    Study,
    TrialStreams,
    get_signal_name,
)

if TYPE_CHECKING:
    from mienwave.io.video.container import VideoInfo

#: A stream may cover this many seconds less than its trial without an issue.
_COVERAGE_TOLERANCE_S = 0.25
#: The keywords of ``open_eeg`` that differ from the trial table's columns.
_EEG_KEYWORDS = {"channels": "rename", "electrodes": "channels"}

_recording_cache: FileCache[EegRecording] = FileCache()
_table_cache: FileCache[tuple[FeatureTable, tuple[Issue, ...]]] = FileCache(8)
_video_cache: FileCache[VideoInfo] = FileCache()
_sync_cache: FileCache[tuple[VideoSync, list[Issue]]] = FileCache()


class TrialOutOfRangeError(InputError):
    """A trial starts after the end of its recording."""


def list_input_files(
    signals: TrialStreams, column: str, list_parts: Callable[[Path], list[Path]] = list_eeg_files
) -> list[Path | InMemoryRecording]:
    """List the files that determine the stream ``column``. ``list_parts`` may be memoised."""
    if (source := signals.streams.get(column)) is None:
        return []
    files: list[Path | InMemoryRecording | None] = [source.file]
    if source.sync:
        files += [signals.video, source.sync.path]
    # The EEG's events and timestamps determine the onset of every stream on its clock.
    if column == "eeg" or source.is_synced_to_eeg or source.onset.event:
        files += list_parts(signals.eeg) if isinstance(signals.eeg, Path) else [signals.eeg]
    return [file for file in dict.fromkeys(files) if file is not None]


def collect_input_files(trials: Iterable[TrialStreams]) -> set[Path | InMemoryRecording]:
    """Return the union of ``list_input_files`` over all streams of ``trials``."""
    list_parts = cache(list_eeg_files)
    streams = ((signals, column) for signals in trials for column in signals.streams)
    return {file for stream in streams for file in list_input_files(*stream, list_parts)}


def collect_study_files(study: Study) -> set[object]:
    """Return the paths that an output must not overwrite."""
    return {study.path, *collect_input_files([trial.signals for trial in study.trials])}


def estimate_end_time(time: np.ndarray) -> float:
    """Return the last of ``time`` plus the median step, in seconds."""
    steps = np.diff(np.unique(time))
    return float(time[-1] + (np.median(steps) if len(steps) else 1.0))


def get_start_column(signals: TrialStreams, column: str) -> str:
    """Return the trial table's column that sets the onset of the stream ``column``."""
    source, signal = signals.streams[column], get_signal_name(column)
    if signal == "eeg" or source.is_synced_to_eeg:
        return "eeg_start or eeg_event"
    return "video_start" if source.sync else f"{signal}_start"


class TrialReader:
    """One trial's streams, with time zero at its onset. Unreadable input raises InputError."""

    def __init__(self, signals: TrialStreams):
        self.signals = signals
        self._issues: dict[Issue, None] = {}
        self._onset_times: dict[Onset, float] = {}
        self._max_duration = signals.duration or math.inf

    @property
    def issues(self) -> list[Issue]:
        """The distinct issues of the files and intervals that have been read."""
        return list(self._issues)

    def _add_issues(self, *issues: Issue) -> None:
        self._issues.update(dict.fromkeys(issues))

    @cached_property
    def recorded_duration(self) -> float:
        """Seconds to the trial's end, or to that of its longest readable stream if earlier."""
        ends, errors = [], []
        for column in self.signals.streams:
            try:
                ends.append(self.get_coverage(column)[1])
            except InputError as error:
                errors.append(error)
        if not ends:
            raise errors[0] if errors else InputError("The trial names no recording. Add one.")
        return max(ends)

    @property
    def duration(self) -> float:
        """The declared duration in seconds, or else ``recorded_duration``."""
        return self.signals.duration or self.recorded_duration

    @cached_property
    def recording(self) -> EegRecording:
        """The whole EEG recording that contains the trial."""
        if (source := self.signals.streams.get("eeg")) is None:
            raise InputError("The trial names no EEG recording. Add one in the column eeg.")
        file = source.file
        options = {_EEG_KEYWORDS.get(key, key): value for key, value in source.options.items()}
        files, eeg = (list_eeg_files(file), file) if isinstance(file, Path) else ([], file.data)
        key = (file, *options.items())
        return _recording_cache.get_or_load(files, key, lambda: open_eeg(eeg, **options))

    def _get_onset_time(self, onset: Onset) -> float:
        if onset.event is None or self.signals.eeg is None:
            return onset.start
        if onset not in self._onset_times:
            event_time = get_event_onset(self.recording, onset.event, onset.occurrence)
            self._onset_times[onset] = onset.start + event_time
        return self._onset_times[onset]

    def _get_clock(self, column: str) -> ClockMapping:
        """Return the mapping from the clock of the stream's file to the trial's."""
        source = self.signals.streams[column]
        if source.sync is None:
            return ClockMapping(np.array([self._get_onset_time(source.onset)]), np.zeros(1))
        if column == "video" or (rate_clock := self._rate_clock) is IDENTITY_CLOCK:
            return self._sync.clock
        # A table's rows are already timed at the true frame rate.
        return ClockMapping(rate_clock.target, self._sync.clock(rate_clock.source))

    def get_span(self, column: str) -> tuple[float, float]:
        """Return the trial's start and stop on the clock of the stream's file, without baseline."""
        first, last = self._get_clock(column).invert_mapping()(np.array(self.get_coverage(column)))
        return max(float(first), 0.0), float(last)

    def to_trial_time(self, video_times: np.ndarray) -> np.ndarray:
        return self._sync.clock(np.asarray(video_times, dtype=float))

    def is_aligned(self, times: np.ndarray) -> np.ndarray:
        """Return a mask of the trial ``times`` at which the video's clock mapping is valid."""
        return self._sync.is_aligned(self._sync.clock.invert_mapping()(times))

    def read_eeg(self, channels: Sequence[str] | None = None) -> Eeg | None:
        """Read ``channels``, by default the electrodes, over the baseline and the trial."""
        if self.signals.eeg is None:
            return None
        return self._electrodes if channels is None else self._read_channels(channels)

    @property
    def is_eeg_loaded(self) -> bool:
        return "_electrodes" in vars(self)

    @cached_property
    def _electrodes(self) -> Eeg:
        return self._read_channels(None)

    def _read_channels(self, channels: Sequence[str] | None) -> Eeg:
        start, stop = self.get_coverage("eeg", -self.signals.baseline)
        onset = self._get_onset_time(self.signals.streams["eeg"].onset)
        eeg = self.recording.read(onset + start, onset + stop, channels)
        self._add_issues(*self.recording.issues)
        # Time zero is the trial's first sample, so that windows start on whole samples.
        onset_sample = math.ceil(onset * eeg.sfreq - 1e-3)
        return replace(eeg, start=(round(eeg.start * eeg.sfreq) - onset_sample) / eeg.sfreq)

    def read_table(self, signal: str, extra_columns: tuple[str, ...] = ()) -> FeatureTable | None:
        """Read ``<signal>_table``, with ``extra_columns``. Only the face omits the baseline."""
        column = signal + TABLE_COLUMN_SUFFIX
        if column not in self.signals.streams:
            return None
        table = self._read_full_table(column, extra_columns)
        self.get_coverage(column)
        time = self._get_clock(column)(table.time)
        start = 0.0 if signal == "face" else -self.signals.baseline
        rows = (time >= start - 1e-9) & (time < self._max_duration - 1e-9)
        if self.signals.streams[column].sync:
            rows &= self.is_aligned(time)
        return FeatureTable(time[rows], table.values[rows], table.names)

    def _read_full_table(self, column: str, extra_columns: tuple[str, ...] = ()) -> FeatureTable:
        from mienwave.recordings.feature_tables import FeatureFile

        path, fps = self.signals.streams[column].file, self._table_fps
        assert isinstance(path, Path)

        def read_table() -> tuple[FeatureTable, tuple[Issue, ...]]:
            file = FeatureFile(path, extra_columns)
            return file.build_single_table(fps), file.issues

        table, issues = _table_cache.get_or_load([path], (path, fps, extra_columns), read_table)
        self._add_issues(*issues)
        return table

    @property
    def _table_fps(self) -> float | None:
        """The rate that converts frame numbers to times. With ``frame_times`` it is arbitrary."""
        is_arbitrary = self.signals.video_sync.method == "frame_times" and not self.signals.video
        return self.signals.get_option("true_fps") or (30.0 if is_arbitrary else None)

    def _get_duration(self, column: str) -> float:
        if column == "eeg":
            return self.recording.duration
        if column != "video":
            return estimate_end_time(self._read_full_table(column).time)
        if (path := self.signals.video) is None:
            raise InputError("The trial names no video. Add one in the column video.")
        from mienwave.io.video.container import probe_video

        info = _video_cache.get_or_load([path], path, lambda: probe_video(path))
        self._add_issues(*info.issues)
        return info.duration

    @cached_property
    def _sync(self) -> VideoSync:
        """The mapping to the trial's clock from that of the video and of its face table."""
        source, sync = self.signals.video_source, self.signals.video_sync
        assert source is not None
        if sync.method == "blinks":
            clock, valid_intervals = self._sync_from_blinks(source.file)
        elif sync.path:
            clock, valid_intervals = self._sync_from_file(sync.path, source)
        else:
            clock, valid_intervals = self._rate_clock, None
        target = clock.target + sync.offset - self._get_onset_time(source.onset)
        return VideoSync(ClockMapping(clock.source, target), valid_intervals)

    @cached_property
    def _rate_clock(self) -> ClockMapping:
        """The mapping from the video's timestamps to true seconds since its first frame."""
        if not (self.signals.video and (fps := self.signals.get_option("true_fps"))):
            return IDENTITY_CLOCK
        video_times = self._read_frame_times()
        return ClockMapping(video_times, np.arange(len(video_times)) / fps)

    def _read_frame_times(self) -> np.ndarray:
        if self.signals.video is None:
            fps = self._table_fps or 1
            return np.arange(round(self._read_full_table("face_table").time[-1] * fps) + 1) / fps
        from mienwave.io.video.container import read_frame_times

        return read_frame_times(self.signals.video)

    def _sync_from_blinks(self, file: object) -> VideoSync:
        if (mapping := self.signals.clock_mapping) is None:
            raise InputError(f"{file} is not aligned yet. Validating the study aligns it.")
        if mapping.error_message:
            raise InputError(
                f"{file} cannot be aligned with {self.signals.eeg}, so it is not used. "
                f"{mapping.error_message} Check that the files match, or set video_offset."
            )
        self._add_issues(*mapping.issues)
        return clocks.build_piecewise_sync(mapping.segments)

    def _sync_from_file(self, path: Path, source: StreamSource) -> VideoSync:
        signals, method, file = self.signals, self.signals.video_sync.method, source.file

        def read_sync() -> tuple[VideoSync, list[Issue]]:
            issues: list[Issue] = []
            if method == "sync":
                return clocks.fit_event_sync(path, issues, self._rate_clock), issues
            clock = clocks.read_frame_clock(path, self._read_frame_times(), issues)
            return VideoSync(clock), issues

        assert isinstance(file, Path)
        key = (method, path, file, signals.get_option("true_fps"))
        sync, issues = _sync_cache.get_or_load([path, file], key, read_sync)
        self._add_issues(*issues)
        if signals.eeg is not None and sync.valid_intervals is None:
            duration = self._get_duration("video" if signals.video else "face_table")
            clock = clocks.map_to_recording_clock(sync.clock, duration, self.recording, path)
            return VideoSync(clock)
        has_eeg = "eeg" in map(get_signal_name, signals.streams)
        if not has_eeg and sync.clock(0.0) > source.onset.start + 86400:
            raise InputError(f"{path} has timestamps, but the trial has no EEG. Use video_start.")
        return sync

    def _get_extent(self, column: str) -> tuple[float, float]:
        """Return the start and stop of the stream's file on the trial's clock."""
        duration, source = self._get_duration(column), self.signals.streams[column]
        first, last = self._get_clock(column)(np.array([0.0, duration])).tolist()
        if column == "eeg" and (epoch := self.recording.find_segment(-first)):
            first, last = first + epoch[0], first + epoch[1]  # Adjacent epochs are other trials.
        if source.sync and self._sync.valid_intervals is not None:
            intervals = self._sync.clock(self._sync.valid_intervals).clip(first, last)
            intervals = intervals[(intervals[:, 1] > 0) & (intervals[:, 0] < self._max_duration)]
            if not len(intervals):
                raise InputError(
                    f"No frame of {source.file} is aligned within the trial: the camera was not "
                    "running, or the blinks do not determine the alignment of that segment."
                )
            first, last = intervals[0, 0], intervals[-1, 1]
        if last <= 0 or first >= self._max_duration:
            raise TrialOutOfRangeError(
                f"{source.file} lasts {duration:g} s, but the trial starts at {-first:g} s of it. "
                f"Check {get_start_column(self.signals, column)}, and whether it is truncated."
            )
        return first, last

    def get_coverage(self, column: str, start: float = 0.0) -> tuple[float, float]:
        """Intersect the trial, from ``start``, with the stream. Partial coverage is an issue."""
        first, last = self._get_extent(column)
        low, high = max(start, first), min(self._max_duration, last)
        stop = self.signals.duration or high
        if low > start + _COVERAGE_TOLERANCE_S or high < stop - _COVERAGE_TOLERANCE_S:
            # Rounding lets trials with the same coverage share one issue.
            values: dict[str, Any] = {"path": self.signals.streams[column].file, "stop": stop}
            values |= {"first": float(f"{low + 0.0:.4g}"), "last": float(f"{high:.4g}")}
            self._add_issues(Issue("partial_coverage", start=start + 0.0, **values))
        return low, high
