"""Compute the times of a feature table's rows from seconds, milliseconds, clock text or frames."""

import re
from functools import cached_property

import numpy as np

from mienwave import limits
from mienwave.errors import InputError
from mienwave.io.features.feature_formats import FRAME_KEYS, TIME_KEYS, FeatureFormat
from mienwave.io.tables.columns import ColumnReader, format_row_numbers
from mienwave.issues import Issue

#: A time of at least a day is absolute; clock text of at least an hour is a time of day.
_DAY_S, _HOUR_S = 86400, 3600
_MIN_UNIX_TIME = 1e9  # The magnitude of a Unix time determines its unit.
#: The frame rates of ordinary cameras, and an upper bound for videos of participants.
_TYPICAL_FPS_RANGE, _MAX_FPS = (8, 130), 500
_MAX_FRAMES = limits.MAX_DURATION_S * _MAX_FPS
#: Pairs of minimum row step and minimum duration. Times above both are rare as seconds (hours of
#: rows, or half an hour of long windows), but ordinary as milliseconds at up to 1 kHz.
_AMBIGUITY_THRESHOLDS = ((0.95, 4 * _HOUR_S), (7, _HOUR_S / 2))
_UNITLESS_NAME = re.compile(r"t|times?|time[ _]?stamps?|elapsed([ _]time)?", re.I)


class MissingFrameRateError(InputError):
    """A table has frame numbers, but neither times nor a frame rate."""


class RowTimes:
    """The time and frame columns of a table, usable after ``table.load_columns``.

    ``is_video`` is True if the rows are video frames, to which ``true_fps`` applies.
    """

    def __init__(self, table: ColumnReader, table_format: FeatureFormat, is_video: bool):
        self._table, self._format, self._is_video = table, table_format, is_video
        self.time_column = table.find_column(*TIME_KEYS)
        self.frame_column = table.find_column(*FRAME_KEYS)
        self._time_name = "" if self.time_column is None else table.names[self.time_column]

    @cached_property
    def timestamps(self) -> np.ndarray | None:
        """Each row's time in seconds as stored, or None if the table has no times."""
        if self.time_column is None:
            return None
        milliseconds = self._format.milliseconds
        seconds = self._table.parse_seconds(self.time_column, milliseconds=milliseconds)
        return seconds if np.isfinite(seconds).any() else None

    @cached_property
    def frames(self) -> np.ndarray | None:
        """Each row's frame number, if the table has frame numbers or declares a frame rate."""
        if self.frame_column is not None and (self._is_video or self.timestamps is None):
            return self._table.parse_numbers(self.frame_column)
        rate = re.search(r"(?im)^frame rate,(\d{1,4}([.,]\d+)?)", self._table.preamble)
        if rate and self.timestamps is not None:
            return np.round(self.timestamps * float(rate[1].replace(",", ".")))
        return None

    @cached_property
    def sort_keys(self) -> np.ndarray:
        """A key for each row that increases with time; NaN if the row's time is unknown."""
        keys = self.frames if self.timestamps is None else self.timestamps
        return np.arange(len(self._table.row_numbers), dtype=float) if keys is None else keys

    def compute_times(
        self, rows: np.ndarray, true_fps: float | None, issues: list[Issue]
    ) -> np.ndarray:
        """Return the times in seconds of ``rows``, which belong to one recording."""
        frames = None if self.frames is None else self.frames[rows]
        if frames is not None and not (np.abs(frames) < _MAX_FRAMES).all():
            frames = None
        if frames is None and self._is_video and (true_fps or self.timestamps is None):
            frames = np.arange(len(rows), dtype=float)
        if frames is not None and true_fps is not None:
            # OpenFace's frames are 1-based. A generic table's are only if they start at 1.
            first = frames.min()
            is_one_based = {"OpenFace": first >= 1, "": first == 1}.get(self._format.name, False)
            return self._check_time_range(rows, (frames - int(is_one_based)) / true_fps)
        if self.timestamps is None:
            reason = "has no column 'time'"
            if self.time_column is not None:
                reason = f"has no plain number or clock time in {self._time_name!r}"
            self._check_single_frame(rows, frames, reason)
            return np.zeros(len(rows))
        assert self.time_column is not None
        time = self._check_time_range(rows, self.timestamps[rows])
        if (key := self._table.keys[self.time_column]) == "approx_time":
            frames = np.arange(len(rows)) if frames is None else frames
            return _interpolate_frame_times(time, frames)
        is_unitless = not self._format.milliseconds and _UNITLESS_NAME.fullmatch(self._time_name)
        if frames is not None and not np.ptp(time):
            self._check_single_frame(rows, frames, "gives every frame the same time")
        elif self._table.has_clock_times(self.time_column):
            is_time_of_day = time.min() >= _HOUR_S and key != "video_time"
            return time - time.min() if is_time_of_day else time
        elif is_unitless and time.min() < _MIN_UNIX_TIME and np.ptp(time):
            time = self._convert_to_seconds(time, frames, issues)
        return time - time.min() if time.min() >= _DAY_S else time

    def _convert_to_seconds(
        self, time: np.ndarray, frames: np.ndarray | None, issues: list[Issue]
    ) -> np.ndarray:
        """Infer whether a unitless time column is in milliseconds. Raise if that is ambiguous."""
        duration, step = np.ptp(time), float(np.median(np.diff(np.unique(time))))
        if self._is_video:
            fps = 1 / step if frames is None else np.ptp(frames) / duration
            # Without frame numbers, few rows could equally be summaries of long windows.
            has_frame_rate = frames is not None or duration > 4 * _HOUR_S
            if has_frame_rate and _TYPICAL_FPS_RANGE[0] <= 1000 * fps <= _TYPICAL_FPS_RANGE[1]:
                issues.append(Issue("milliseconds_inferred", step=1 / fps))
                return time / 1000
            if fps > _MAX_FPS:
                issues.append(Issue("implausible_frame_rate", fps=fps))
        is_ambiguous = any(step > low and duration > span for low, span in _AMBIGUITY_THRESHOLDS)
        if is_ambiguous and not self._format.name:
            name = self._time_name
            raise InputError(
                f"{self._table.path}: the column {name} has no unit, and a step of {step:.4g}. "
                f"As seconds it spans {duration / 60:,.0f} minutes, and as milliseconds "
                f"{duration / 1000:,.1f} s. Name it time_s or time_ms."
            )
        return time

    def _check_single_frame(self, rows: np.ndarray, frames: np.ndarray | None, reason: str) -> None:
        """Raise an error unless ``rows`` are a single time point, which needs no time."""
        path = self._table.path
        if frames is None and len(rows) > 1:
            raise InputError(f"{path} {reason}. Add a header with a time column in seconds.")
        if frames is not None and frames.max() > frames.min():
            raise MissingFrameRateError(
                f"{path} {reason}. Set true_fps to the video's frame rate, or add a time column."
            )

    def _check_time_range(self, rows: np.ndarray, time: np.ndarray) -> np.ndarray:
        """Reject times beyond the maximum duration, before per-second arrays are allocated."""
        median = np.sort(time)[(len(time) - 1) // 2]
        limit = limits.MAX_DURATION_S
        with np.errstate(over="ignore", invalid="ignore"):
            outliers = ~(np.abs(time - median) <= limit) | (time < -limit)
        if outliers.any():
            location = format_row_numbers(self._table.row_numbers[rows][outliers])
            raise InputError(
                f"{self._table.path}, {location}: the time {time[outliers][0]:.10g} s is over "
                f"{limit // _DAY_S} days from the rest. Use one clock for all rows, and name a "
                "column of milliseconds time_ms."
            )
        return time


def _interpolate_frame_times(seconds: np.ndarray, frames: np.ndarray) -> np.ndarray:
    """Refine py-feat's whole ``seconds`` with the highest frame rate consistent with them."""
    if not (seconds % 60).any():
        seconds = seconds / 60  # A spreadsheet read mm:ss as hh:mm.
    is_positive = seconds > 0
    if is_positive.any():  # No frame precedes its whole second, which bounds the rate.
        fps = (frames[is_positive] / seconds[is_positive]).min()
    else:
        steps = np.diff(np.unique(frames))
        fps = frames.max() + (steps.min() if len(steps) else 1)
    return np.clip(frames / fps, seconds, seconds + 0.999) if fps > 0 else seconds
