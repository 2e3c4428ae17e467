"""Data classes of a study: trials, their streams and their clock mappings."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any, Literal, Self

import numpy as np
import xxhash

from mienwave.issues import Issue

TABLE_COLUMN_SUFFIX = "_table"
#: The trial table's columns that are reader options, by the column of the stream.
_OPTION_COLUMNS = {
    "video": ("true_fps", "person", "face_baseline"),
    "face_table": ("true_fps", "person", "face_baseline"),
    "eeg": ("sfreq", "unit", "board", "channels", "event_offset", "electrodes", "peripheral"),
    "eeg_table": ("true_fps",),
}
_KNOWN_COLUMNS = {
    *("duration", "baseline", "eeg_event", "occurrence", "event_rows", "origin"),
    *("frame_times", "sync", "video_offset", "blinks", "clock_mapping"),
}.union(*_OPTION_COLUMNS.values())


class InMemoryRecording:
    """An MNE ``Raw`` or ``Epochs``, with a ``name`` for messages. Equality is by content."""

    def __init__(self, data: Any, name: str) -> None:
        if hasattr(data, "event_id") and not data.preload:
            import mne

            with mne.use_log_level("error"):  # Loading drops the rejected epochs, in place.
                data = data.copy().load_data()
        self.data, self.name = data, name

    @cached_property
    def digest(self) -> str:
        """A hash of the samples, channel properties and events."""
        data, info = self.data, self.data.info
        digest = xxhash.xxh3_128(np.ascontiguousarray(data.get_data(verbose="error")).data)
        properties = [data.ch_names, data.get_channel_types(), info["sfreq"], info["bads"]]
        if hasattr(data, "event_id"):
            properties += [data.events.tolist(), data.event_id, float(data.tmin)]
        else:
            keys = ("onset", "duration", "description")
            properties += [getattr(data.annotations, key).tolist() for key in keys]
        digest.update(repr(properties).encode())
        return digest.hexdigest()

    def __eq__(self, other: object) -> bool:
        return isinstance(other, InMemoryRecording) and self.digest == other.digest

    def __hash__(self) -> int:
        return hash(self.digest)

    def __repr__(self) -> str:
        return self.name


def get_signal_name(column: str) -> str:
    """Return the signal of a trial table column, such as ``gsr`` for ``gsr_table``."""
    return "face" if column == "video" else column.removesuffix(TABLE_COLUMN_SUFFIX)


def is_recording_column(column: str) -> bool:
    return column in ("eeg", "video") or column.endswith(TABLE_COLUMN_SUFFIX)


@dataclass(frozen=True)
class BlinkAlignment:
    """The blink alignment of a video to the EEG, or the ``error_message`` of a failed one."""

    #: Each aligned segment's start and stop in the video, then in the EEG, in seconds.
    segments: tuple[tuple[float, ...], ...] = ()
    match_count: int = 0
    #: The largest half-width of a frame's 95% confidence interval, in seconds.
    uncertainty: float = 0.0
    issues: tuple[Issue, ...] = ()
    error_message: str = ""


@dataclass(frozen=True)
class Onset:
    """A trial's start on a stream's clock: ``start`` seconds after ``event``, or after zero."""

    #: The trial table's column that holds ``start``.
    column: str
    start: float = 0.0
    #: An event of the trial's EEG recording. ``occurrence`` is its 0-based index.
    event: str | None = None
    occurrence: int = 0
    #: The number of rows paired with ``event`` by order alone, without ``event_number``.
    event_rows: int | None = None
    #: For an epoch: its start in the continuous recording, in seconds.
    origin: float | None = None


@dataclass(frozen=True)
class Sync:
    """The mapping from video time to the clock of the stream's ``Onset``.

    ``method`` is the column that declares it. That clock is the video's for ``video_start``, and
    otherwise the EEG's. For ``blinks``, validation fills in ``clock_mapping``.
    """

    method: Literal["video_start", "video_offset", "frame_times", "sync", "blinks"] = "video_start"
    path: Path | None = None
    offset: float = 0.0
    clock_mapping: BlinkAlignment | None = None


@dataclass(frozen=True)
class StreamSource:
    """One recording or feature table of a trial."""

    file: Path | InMemoryRecording
    #: The non-empty reader options, by their columns in the trial table.
    options: dict[str, Any] = field(hash=False)
    onset: Onset
    #: None unless the file is timed by the video's clock.
    sync: Sync | None = None

    @property
    def is_synced_to_eeg(self) -> bool:
        return self.sync is not None and self.sync.method != "video_start"

    def to_columns(self) -> dict[str, Any]:
        """Return the options and the clock as arguments of ``TrialStreams.from_columns``."""
        onset, sync = self.onset, self.sync or Sync()
        columns = self.options | {onset.column: onset.start}
        if onset.column == "eeg_start":
            columns |= {"eeg_event": onset.event, "occurrence": onset.occurrence}
            columns |= {"event_rows": onset.event_rows, "origin": onset.origin}
        if sync.method == "blinks":
            columns |= {"blinks": True, "clock_mapping": sync.clock_mapping}
        elif self.is_synced_to_eeg:
            columns[sync.method] = sync.path or sync.offset
        return {key: value for key, value in columns.items() if value is not None}


def _build_sync(cells: Mapping[str, Any]) -> Sync:
    if cells.get("blinks"):
        return Sync("blinks", clock_mapping=cells.get("clock_mapping"))
    if "frame_times" in cells:
        return Sync("frame_times", cells["frame_times"])
    if "sync" in cells:
        return Sync("sync", cells["sync"])
    return Sync("video_offset", offset=cells["video_offset"]) if "video_offset" in cells else Sync()


def _build_source(column: str, cells: Mapping[str, Any]) -> StreamSource:
    """Time a table by its ``<signal>_start``, else a face by the video, else by the EEG."""
    keys = _OPTION_COLUMNS.get(column, _OPTION_COLUMNS["eeg_table"])
    file, options = cells[column], {key: cells[key] for key in keys if cells.get(key)}
    signal = get_signal_name(column)
    start_column = f"{signal}_start"
    if signal != "eeg" and column != "video" and start_column in cells:
        return StreamSource(file, options, Onset(start_column, cells[start_column]))
    sync = _build_sync(cells) if signal == "face" else None
    if sync and sync.method == "video_start":
        onset = Onset("video_start", cells.get("video_start", 0.0))
    else:
        event = cells.get("eeg_event"), cells.get("occurrence", 0), cells.get("event_rows")
        onset = Onset("eeg_start", cells.get("eeg_start", 0.0), *event, cells.get("origin"))
    return StreamSource(file, options, onset, sync)


@dataclass(frozen=True)
class TrialStreams:
    """One trial's streams, by their columns. It holds no label, so extraction cannot see one."""

    streams: dict[str, StreamSource] = field(default_factory=dict)
    #: Seconds; if None, each stream runs to its own end.
    duration: float | None = None
    #: Seconds before the onset that are read too.
    baseline: float = 0.0

    @classmethod
    def from_columns(cls, **columns: Any) -> Self:
        """Build the streams from parsed cells of a trial table. None is an empty cell.

        ``blinks=True`` stands for ``sync`` = ``blinks``. ``occurrence``, ``event_rows``, ``origin``
        and ``clock_mapping`` are the fields of ``Onset`` and ``Sync``.
        """
        for key in columns.keys() - _KNOWN_COLUMNS:
            if not (is_recording_column(key) or key.endswith("_start")):
                raise TypeError(f"{key!r} is not a column of a trial's streams.")
        cells = {key: value for key, value in columns.items() if value is not None}
        names = dict.fromkeys([*_OPTION_COLUMNS, *filter(is_recording_column, cells)])
        streams = {name: _build_source(name, cells) for name in names if name in cells}
        return cls(streams, cells.get("duration"), cells.get("baseline", 0.0))

    def to_columns(self) -> dict[str, Any]:
        """Return the arguments of ``from_columns`` that rebuild these streams."""
        columns: dict[str, Any] = {"duration": self.duration, "baseline": self.baseline}
        for column, source in self.streams.items():
            columns |= {column: source.file} | source.to_columns()
        return columns

    def with_columns(self, **columns: Any) -> Self:
        return self.from_columns(**self.to_columns() | columns)

    def get_option(self, name: str) -> Any:
        """Return the reader option ``name`` of the streams that take it, or None."""
        return next((s.options[name] for s in self.streams.values() if name in s.options), None)

    def __hash__(self) -> int:
        return hash((frozenset(self.streams.items()), self.duration, self.baseline))

    @property
    def cache_key(self) -> str:
        """Every field except the paths, since the cache identifies a file by its content."""
        sources = [
            (column, source.options, source.onset, source.sync and replace(source.sync, path=None))
            for column, source in self.streams.items()
        ]
        return repr((sources, self.duration, self.baseline))

    @property
    def recordings(self) -> dict[str, Path | InMemoryRecording]:
        """Each stream's file, by its column."""
        return {column: source.file for column, source in self.streams.items()}

    def _get_file(self, column: str) -> Any:
        return source.file if (source := self.streams.get(column)) else None

    @property
    def eeg(self) -> Path | InMemoryRecording | None:
        return self._get_file("eeg")

    @property
    def video(self) -> Path | None:
        return self._get_file("video")

    @property
    def face_table(self) -> Path | None:
        return self._get_file("face_table")

    @property
    def eeg_start(self) -> float:
        return self.to_columns().get("eeg_start", 0.0)

    @property
    def video_source(self) -> StreamSource | None:
        """The video, or else the face table if it is timed by the video's clock."""
        return next((source for source in self.streams.values() if source.sync), None)

    @property
    def video_sync(self) -> Sync:
        return next((source.sync for source in self.streams.values() if source.sync), Sync())

    @property
    def blinks(self) -> bool:
        return self.video_sync.method == "blinks"

    @property
    def clock_mapping(self) -> BlinkAlignment | None:
        return self.video_sync.clock_mapping


@dataclass(frozen=True)
class Trial:
    """One row of a study.

    Attributes
    ----------
    subject, session, name : str
        Together they identify the trial. ``session`` is empty where the study names none.
    stimulus : str
        Empty where unknown.
    row : int
        The 1-based row in the trial table, where the header is row 1.
    columns : mapping of str to str
        The other non-empty cells, by lower-case column name.
    """

    subject: str
    session: str
    name: str
    stimulus: str
    row: int
    signals: TrialStreams
    columns: Mapping[str, str] = field(default_factory=dict)

    def __str__(self) -> str:
        session = f", session {self.session}" if self.session else ""
        return f"subject {self.subject}{session}, trial {self.name}"


@dataclass(frozen=True)
class Study:
    """Trials in recording order, where that order is known.

    Attributes
    ----------
    path : Path or None
        The trial table or data set directory, or None for a table given in memory.
    issues : tuple of Issue
        Warnings that concern the whole study.
    rating_scale : (float, float) or None
        The lowest and highest possible rating, where the data set defines them.
    simulated : bool
        Whether the simulator wrote it (the trial table then has a column ``simulated``).
    """

    name: str
    trials: tuple[Trial, ...]
    path: Path | None = None
    issues: tuple[Issue, ...] = ()
    rating_scale: tuple[float, float] | None = None
    simulated: bool = False

    def __len__(self) -> int:
        return len(self.trials)

    @cached_property
    def recording_columns(self) -> tuple[str, ...]:
        """The columns in which any trial names a recording or a feature table."""
        return tuple(dict.fromkeys(c for trial in self.trials for c in trial.signals.streams))

    @property
    def requires_blink_alignment(self) -> bool:
        """Whether a video has yet to be aligned by blinks."""
        return any(t.signals.blinks and t.signals.clock_mapping is None for t in self.trials)

    @property
    def has_trial_table(self) -> bool:
        """Whether row numbers refer to a user's table. A data set directory has none."""
        return self.path is None or not self.path.is_dir()
