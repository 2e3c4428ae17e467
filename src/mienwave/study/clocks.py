"""Map a video's clock to the EEG's, from frame times or from shared events."""

from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from mienwave.errors import InputError
from mienwave.io.eeg import xdf
from mienwave.io.eeg.recording import EegRecording
from mienwave.io.eeg.timing import ClockMapping, is_in_intervals
from mienwave.io.files import PathLike, check_input_file
from mienwave.issues import Issue

#: The largest relative difference in clock rate that is accepted without a third event.
MAX_DRIFT = 0.02
#: The residuals of the linear fit, in seconds, above which it is a warning and an error.
RESIDUAL_WARNING_S, RESIDUAL_ERROR_S = 0.05, 0.5
#: The clock of a video that was stored at its true rate.
IDENTITY_CLOCK = ClockMapping(np.zeros(1), np.zeros(1))
_TRANSITION_S = 0.2


def read_frame_clock(path: Path, video_times: np.ndarray, issues: list[Issue]) -> ClockMapping:
    """Map ``video_times``, one per frame, to the frames' timestamps in ``path``."""
    is_xdf = path.name.lower().endswith(xdf.SUFFIXES)
    frame_numbers, timestamps = (xdf.read_frame_timestamps if is_xdf else _read_frame_table)(path)
    time_count, frame_count = len(timestamps), len(video_times)
    if frame_numbers is None or len(frame_numbers) == frame_count <= np.ptp(frame_numbers):
        # A camera's counter also counts dropped frames.
        frames = np.arange(len(timestamps), dtype=float)
    else:
        first, last = np.nanmin(frame_numbers, initial=np.inf), np.nanmax(frame_numbers, initial=0)
        is_one_based = first == 1 or (first > 0 and last == frame_count)
        is_contiguous = first > 1 and np.ptp(frame_numbers) == frame_count - 1
        frames = frame_numbers - (first if is_contiguous else is_one_based)
    valid = np.isfinite(timestamps) & (frames >= 0) & (frames < frame_count)
    frame_indices, rows = np.unique(frames[valid].astype(int), return_index=True)
    if len(frame_indices) < min(2, frame_count) or not len(frame_indices):
        raise InputError(f"{path} has no time for the {frame_count} video frames. Check the file.")
    times = timestamps[valid][rows]
    monotonic_times = np.maximum.accumulate(times)
    if (monotonic_times - times).max() > RESIDUAL_ERROR_S:
        frame = frame_indices[(monotonic_times - times > RESIDUAL_ERROR_S).argmax()]
        raise InputError(f"{path}: time runs backwards at frame {frame}. Correct that row.")
    # The longest steps may be dropouts, so they are excluded from the unit check.
    steps, video_steps = np.diff(monotonic_times), np.diff(video_times[frame_indices])
    regular = steps <= np.quantile(steps, 0.99) if len(steps) else steps > 0
    slope = steps[regular].sum() / max(video_steps[regular].sum(), 1e-9) if len(steps) else 1.0
    if not 0.1 < slope < 10:
        raise InputError(
            f"{path} spans {np.ptp(times):g} for {np.ptp(video_times[frame_indices]):g} s of "
            "video. Give its times in seconds, and check that it belongs to this video."
        )
    if len(frame_indices) < frame_count or time_count > frame_count:
        is_irregular = np.ptp(times - video_times[frame_indices]) > RESIDUAL_WARNING_S * 2
        if frame_numbers is None and abs(time_count - frame_count) > 2 and is_irregular:
            raise InputError(
                f"{path} has {time_count} times for a video of {frame_count} frames, so they "
                "cannot be paired. Add a column 'frame'."
            )
        counts: dict[str, Any] = {"time_count": time_count, "frame_count": frame_count}
        issues.append(Issue("frame_times_count", path=path, **counts))
    return ClockMapping(video_times[frame_indices], monotonic_times)


def _read_frame_table(path: Path) -> tuple[np.ndarray | None, np.ndarray]:
    from mienwave.io.tables.cells import CellGrid
    from mienwave.io.tables.columns import MILLISECOND_COLUMNS, TIME_COLUMNS, ColumnReader

    time_columns = ("eeg_time", "frame_time", "frame_times", *TIME_COLUMNS, *MILLISECOND_COLUMNS)
    table = ColumnReader(CellGrid(path, time_columns), time_columns)
    time_index = 0 if len(table.names) == 1 else table.find_column(*time_columns)
    frame_index = table.find_column("frame", "frame_number", "frame_index")
    if time_index is None or time_index == frame_index:
        raise InputError(f"{path} has no column 'time'. It needs that, and may have 'frame'.")
    table.load_columns([time_index] if frame_index is None else [time_index, frame_index])
    if len(table.names) == 1 and (table.row_widths > 1).any():
        raise InputError(f"{path} has more cells in a row than in its header. Use decimal points.")
    timestamps = np.where(table.find_ragged_rows(), np.nan, table.parse_seconds(time_index))
    return None if frame_index is None else table.parse_numbers(frame_index), timestamps


class VideoSync(NamedTuple):
    """The mapping from video time to EEG time."""

    clock: ClockMapping
    #: Shape (n, 2). If set, ``clock`` holds only there, and maps to seconds from the EEG's start.
    valid_intervals: np.ndarray | None = None

    def is_aligned(self, times: np.ndarray) -> np.ndarray:
        """Return a mask of the video ``times`` at which the mapping is valid."""
        if self.valid_intervals is None:
            return np.ones(len(times), bool)
        return is_in_intervals(times, *self.valid_intervals.T)


def is_blink_sync(sync: object) -> bool:
    """Return True if ``sync`` requests blink alignment, rather than naming a table."""
    return str(sync).casefold() in ("blinks", "blink")


def resolve_sync_path(sync: PathLike) -> Path:
    if not Path(sync).exists():
        raise InputError(
            f"{sync} does not exist. sync must be a table of video_time and eeg_time, "
            "or the word blinks."
        )
    return check_input_file(sync)


def build_piecewise_sync(segments: ArrayLike) -> VideoSync:
    """Join ``segments``, shape (n, 4): start and stop in the video, then in the EEG."""
    video, eeg = np.array(segments, dtype=float).reshape(-1, 2, 2).transpose(1, 0, 2)
    # Adjacent segments are joined by a linear transition, ``_TRANSITION_S`` on each side.
    adjacent = np.isclose(video[1:, 0], video[:-1, 1], rtol=0, atol=1e-3)
    slopes = np.diff(eeg) / np.diff(video)
    directions = np.column_stack([np.append(False, adjacent), -1 * np.append(adjacent, False)])
    margins = _TRANSITION_S * directions
    clock = ClockMapping((video + margins).ravel(), (eeg + slopes * margins).ravel())
    return VideoSync(clock, video.ravel()[margins.ravel() == 0].reshape(-1, 2))


def fit_event_sync(
    path: Path, issues: list[Issue], rate_clock: ClockMapping = IDENTITY_CLOCK
) -> VideoSync:
    """Fit offset and drift to events that were timed on both clocks.

    One event determines only the offset of ``rate_clock``, which maps video time to true seconds.
    In a table that ``align`` wrote, each ``part`` is fitted separately.
    """
    from mienwave.io.tables.reader import parse_column, read_table

    columns = ("video_time", "eeg_time")
    table = read_table(resolve_sync_path(path), expected_columns=columns, normalize_names=True)
    video, eeg = (parse_column(table, column) for column in columns)
    valid = np.isfinite(video) & np.isfinite(eeg)
    if (incomplete := np.isfinite(video) != np.isfinite(eeg)).any():
        issues.append(Issue("sync_row_incomplete", path=path, row=table.index[incomplete][0]))
    video, eeg, _ = events = np.array([video, eeg, table.index])[:, valid]
    if not len(video):
        raise InputError(f"{path} has no event with both video_time and eeg_time. Add one.")
    if not np.ptp(video) and np.ptp(eeg) <= RESIDUAL_WARNING_S:
        target = rate_clock.target + eeg.mean() - rate_clock(video[0])
        return VideoSync(ClockMapping(rate_clock.source, target))
    if not {"part", "eeg_blink"} <= set(table):
        endpoints = np.array([min(video.min(), 0.0), video.max() + 86400])
        target = _fit_linear_clock(path, events, endpoints, issues)
        return VideoSync(ClockMapping(endpoints, target))
    segments = []
    names = table["part"].to_numpy()[valid]
    for mask in (names == name for name in set(names)):
        endpoints = np.array([video[mask].min(), video[mask].max()])
        segments.append([*endpoints, *_fit_linear_clock(path, events[:, mask], endpoints, issues)])
    sync = build_piecewise_sync(sorted(segments))
    if min(np.diff(sync.clock.source).min(), np.diff(sync.clock.target).min()) <= 0:
        raise InputError(f"{path}: its parts overlap. Correct them, or remove the column part.")
    return sync


def _fit_linear_clock(
    path: Path, events: np.ndarray, endpoints: np.ndarray, issues: list[Issue]
) -> np.ndarray:
    """Return the EEG's time at the video's ``endpoints``, by least squares."""
    video, eeg, rows = events
    with np.errstate(all="ignore"):
        centred = video - video.mean()
        slope = centred @ (eeg - eeg.mean()) / (centred @ centred)
        residuals = np.abs(eeg - eeg.mean() - slope * centred)
    row, residual = int(rows[residuals.argmax()]), residuals.max()
    confirmed = len(np.unique(video)) > 2 and residual < RESIDUAL_WARNING_S and 0.4 < slope < 2.5
    if not (abs(slope - 1) <= MAX_DRIFT or confirmed):
        raise InputError(
            f"{path}: its events span {np.ptp(video):g} s of video but {np.ptp(eeg):g} s of EEG, "
            "so the clocks cannot belong together. Check that each row is one event, in seconds."
        )
    if residual > RESIDUAL_ERROR_S:
        raise InputError(
            f"{path}, row {row} deviates from a linear drift by {residual:.3g} s. Correct it or, "
            "if the camera dropped frames, use frame_times."
        )
    if residual > RESIDUAL_WARNING_S:
        issues.append(Issue("sync_residual", path=path, row=row, residual=residual))
    return eeg.mean() + slope * (endpoints - video.mean())


def map_to_recording_clock(
    clock: ClockMapping, duration: float, recording: EegRecording, path: Path
) -> ClockMapping:
    """Convert ``clock``'s target to seconds into ``recording``, if it holds timestamps."""
    first, last = clock(np.array([0.0, duration]))
    span = f"0.0 to {recording.duration:.1f} s"
    if recording.clock is not None:
        begin, end = recording.clock.invert_mapping()(np.array([0.0, recording.duration]))
        timestamp_overlap = min(last, end) - max(first, begin)
        relative_overlap = min(last, recording.duration) - max(first, 0)
        from_xdf = path.name.lower().endswith(xdf.SUFFIXES)
        if timestamp_overlap >= 0 and (from_xdf or timestamp_overlap >= relative_overlap - 1):
            knots = np.union1d(clock.source, clock.invert_mapping()(recording.clock.source))
            return ClockMapping(knots, recording.clock(clock(knots)))
        span = f"{begin:.1f} to {end:.1f} s"
        first = np.inf if from_xdf else first
    if first > recording.duration or last < 0:
        raise InputError(
            f"{path} maps the video to {clock(0.0):.1f} to {last:.1f} s, but {recording.name} "
            f"runs from {span}, so the clocks cannot belong together. Give times on the EEG's "
            "clock, or two shared events as sync."
        )
    return clock
