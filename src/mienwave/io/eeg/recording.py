"""The format-independent EEG recording: what each reader provides, and how it is read."""

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import pairwise
from typing import Any, NamedTuple, Self, cast

import numpy as np

from mienwave import limits
from mienwave.errors import InputError
from mienwave.io.eeg.channels import ChannelKind, ChannelSelection, classify_channels
from mienwave.io.eeg.signal_checks import find_signal_issues
from mienwave.io.eeg.timing import ClockMapping
from mienwave.io.eeg.triggers import TriggerChannel, find_triggers
from mienwave.io.file_issues import attach_file
from mienwave.io.samples import Eeg
from mienwave.issues import Issue

#: Maps channel indices, a start and a stop sample, and those channels' scales to a new float32
#: array of shape (n_channels, stop - start), in µV.
SampleLoader = Callable[[list[int], int, int, np.ndarray], np.ndarray]
Annotation = tuple[float, float, str]  # The onset and the duration in seconds, and the text.

MICROVOLTS_PER_UNIT = {"v": 1e6, "mv": 1e3, "uv": 1.0, "nv": 1e-3}
_BLOCK_VALUES = 2**17
_UNIT_ABBREVIATIONS = {"micro": "u", "milli": "m", "nano": "n", "μ": "u", "volts": "v", "volt": "v"}


def get_microvolt_scale(unit: str) -> float | None:
    """Return the number of microvolts in one ``unit``, or None if it is not a voltage."""
    text = unit.strip().casefold()
    for long_form, short_form in _UNIT_ABBREVIATIONS.items():
        text = text.replace(long_form, short_form)
    return MICROVOLTS_PER_UNIT.get(text)


def parse_units(units: list[str], kinds: list[ChannelKind]) -> tuple[list[float], dict[int, str]]:
    """Return ``RawRecording``'s ``scales`` and ``native_units``."""
    scales = list(map(get_microvolt_scale, units))
    native_rows = [row for row, scale in enumerate(scales) if not scale and kinds[row] == "other"]
    return [scale or 1.0 for scale in scales], {row: units[row] for row in native_rows}


def select_bad_intervals(annotations: Iterable[Annotation]) -> list[tuple[float, float]]:
    """Return the start and stop of the annotations that are named as bad, by MNE's convention."""
    bad = (annotation for annotation in annotations if annotation[2].lower().startswith("bad"))
    return [(onset, onset + duration) for onset, duration, _ in bad if onset + duration > onset]


class Event(NamedTuple):
    onset: float
    name: str


class ReaderOptions(NamedTuple):
    """The arguments of ``open_eeg`` that a format's reader may need."""

    sfreq: float | None
    board: str | None
    has_unit: bool
    event_offset: float


@dataclass(frozen=True)
class RawRecording:
    """The contents of a file, as its reader reports them. See also ``EegRecording``."""

    sfreq: float
    n_samples: int
    names: Sequence[str]
    kinds: Sequence[ChannelKind]
    scales: Sequence[float]  # Microvolts per stored unit, for each channel.
    load_samples: SampleLoader
    read_events: Callable[[], list[Event]] = list
    #: Each stored sample's index on the uniform grid, ascending from 0, if samples may be lost.
    positions: np.ndarray | None = None
    clock: ClockMapping | None = None  # From the file's timestamps to seconds on that grid.
    bad_intervals: Sequence[tuple[float, float]] = ()  # Marked as unusable, in seconds.
    segment_duration: float | Sequence[float] | None = None  # Of each epoch, in seconds.
    issues: Sequence[Issue] = ()
    tmin: float | None = None
    #: The units of non-voltage channels, by index. These channels are not scaled.
    native_units: Mapping[int, str] = field(default_factory=dict)
    unreferenced: bool = False
    start_timestamp: float | None = None
    read_trigger_channels: Callable[[], list[TriggerChannel]] = list

    @classmethod
    def from_array(cls, data: np.ndarray, sfreq: float, names: list[str], **fields: Any) -> Self:
        """Wrap ``data`` of shape (n_channels, n_samples), in µV."""
        kinds, scales = classify_channels(names), [1.0] * len(names)
        return cls(sfreq, data.shape[1], names, kinds, scales, make_array_loader(data), **fields)


def split_consecutive_runs(indices: Sequence[int], step: int = 1) -> list[slice]:
    """Return the slices of ``indices`` within which consecutive values differ by ``step``."""
    breaks = [i for i in range(1, len(indices)) if indices[i] != indices[i - 1] + step]
    return [slice(*bounds) for bounds in pairwise([0, *breaks, len(indices)])]


def copy_scaled(data: np.ndarray, rows: list[int], scales: np.ndarray, out: np.ndarray) -> None:
    """Write ``data[rows] * scales`` to ``out``, in blocks that fit in the CPU cache."""
    factors = scales.astype(np.float32)[:, None]
    step = max(_BLOCK_VALUES // len(rows), 8192)
    with np.errstate(over="ignore", invalid="ignore"):
        for target in split_consecutive_runs(rows):
            source = slice(rows[target.start], rows[target.stop - 1] + 1)
            for first in range(0, data.shape[1], step):
                block = out[target, first : first + step]
                block[...] = data[source, first : first + step]
                if (factors[target] != 1).any():
                    block *= factors[target]


def make_array_loader(
    data: np.ndarray, read_extra_channel: Callable[[int, int, int], np.ndarray] | None = None
) -> SampleLoader:
    """Return a loader for ``data`` of shape (n_channels, n_samples), and any channels after it.

    ``read_extra_channel`` takes the index among those channels, a start and a stop sample.
    """

    def load_samples(rows: list[int], first: int, last: int, scales: np.ndarray) -> np.ndarray:
        out, count = np.empty((len(rows), last - first), dtype=np.float32), len(data)
        if read_extra_channel is None or max(rows) < count:
            copy_scaled(data[:, first:last], rows, scales, out)
            return out
        channels = [
            data[row, first:last] if row < count else read_extra_channel(row - count, first, last)
            for row in rows
        ]
        return np.multiply(channels, scales[:, None], out, casting="same_kind")

    return load_samples


def make_epochs_loader(get_array: Callable[[], np.ndarray]) -> SampleLoader:
    """Return a loader that concatenates an array of shape (n_epochs, n_channels, n_samples)."""

    def load_samples(rows: list[int], first: int, last: int, scales: np.ndarray) -> np.ndarray:
        data, out = get_array(), np.empty((len(rows), last - first), dtype=np.float32)
        length = data.shape[2]
        for epoch in range(first // length, -(-last // length)):
            low, high = max(first, epoch * length), min(last, (epoch + 1) * length)
            source = data[epoch, :, low - epoch * length : high - epoch * length]
            copy_scaled(source, rows, scales, out[:, low - first : high - first])
        return out

    return load_samples


def to_intervals(mask: np.ndarray, sfreq: float) -> list[tuple[float, float]]:
    """Return the start and stop, in seconds, of each run of True in ``mask``."""
    edges = np.flatnonzero(np.diff(mask, prepend=False, append=False)) / sfreq
    return list(zip(edges[::2].tolist(), edges[1::2].tolist(), strict=True))


class EegRecording:
    """A recording, with time in seconds from its first sample. Returned by ``open_eeg``.

    Attributes
    ----------
    name : str
        The file's name, for messages.
    channels, peripheral, ignored : tuple of str
        The electrodes; the EMG and EOG channels; and all others. ``read`` accepts any of them.
    sites : tuple of str
        The electrodes that have a position in the 10-05 montage.
    units : dict of str to str
        The unit in which ``read`` returns each channel: ``µV``, or the file's unit (possibly "").
    unreferenced : bool
        Whether the amplifier stored its samples without a reference.
    start_timestamp : float or None
        The Unix time of the first sample, if the header has a date, which is assumed to be UTC.
    segment_duration, tmin : float or None
        For concatenated epochs: their duration, if uniform, and the time of each first sample
        from its event, in seconds. See ``find_segment``.
    """

    def __init__(
        self, name: str, raw: RawRecording, unit_scale: float | None = None, **selection: Any
    ):
        if not raw.sfreq > 0:
            raise InputError(f"{name} has an invalid sampling rate ({raw.sfreq}). Export it again.")
        if raw.n_samples < 1:
            raise InputError(f"{name} holds no samples. Copy or export it again.")
        self.name, self.sfreq, self._raw = name, float(raw.sfreq), raw
        self.clock, self.tmin, self.unreferenced = raw.clock, raw.tmin, raw.unreferenced
        self.start_timestamp = raw.start_timestamp
        is_uniform = isinstance(raw.segment_duration, int | float)
        self.segment_duration = cast(float, raw.segment_duration) if is_uniform else None
        self.n_times = int(raw.n_samples if raw.positions is None else raw.positions[-1] + 1)
        self.duration = self.n_times / self.sfreq
        limits.check_limit(name, self.sfreq, limits.MAX_SFREQ, "samples a second", "Resample it.")
        remedy = "Check its sampling rate and timestamps."
        limits.check_limit(name, self.duration, limits.MAX_DURATION_S, "seconds", remedy)
        is_native = np.array([row in raw.native_units for row in range(len(raw.names))])
        self._scales = np.where(is_native, 1.0, raw.scales if unit_scale is None else unit_scale)

        self._selection = selected = ChannelSelection(name, raw.names, raw.kinds, **selection)
        self.channels, self.peripheral = selected.electrodes, selected.peripheral
        self.ignored, self.sites = selected.ignored, selected.sites
        self.units = {key: raw.native_units.get(row, "µV") for key, row in selected.rows.items()}
        count = len(self.channels)
        limits.check_limit(name, count, limits.MAX_CHANNELS, "electrodes", "Export fewer.")

    def check_electrodes(self) -> None:
        """Raise ``InputError`` if the recording has no electrode."""
        if not self.channels:
            issues = attach_file(self._selection.issues[-1:], self.name)
            raise InputError(issues[0].message, issues)

    def __repr__(self) -> str:
        size = f"{len(self.channels)} electrodes, {self.sfreq:g} Hz, {self.duration:g} s"
        return f"<EegRecording {self.name}: {size}>"

    @cached_property
    def segments(self) -> np.ndarray:
        """The start and stop, in seconds, of each epoch. A continuous recording has one row."""
        lengths = self._raw.segment_duration or [self.duration]
        if isinstance(lengths, int | float):
            lengths = [lengths] * max(round(self.duration / lengths), 1)
        edges = np.rint(np.cumsum([0, *lengths]) * self.sfreq) / self.sfreq
        return np.column_stack([edges[:-1], edges[1:]])

    def find_segment(self, time: float) -> tuple[float, float] | None:
        """Return the start and stop of the epoch that contains ``time``; None if not epoched."""
        if self._raw.segment_duration is None or not 0 <= time < self.duration:
            return None
        start, stop = self.segments[np.searchsorted(self.segments[:, 0], time + 1e-6) - 1].tolist()
        return start, stop

    @cached_property
    def _triggers(self) -> tuple[list[Event], list[Issue]]:
        events, issues, positions = [], [], self._raw.positions
        for channel in self._raw.read_trigger_channels():
            triggers, channel_issues = find_triggers(channel)
            issues += channel_issues
            for sample, name in triggers:
                position = sample * self.sfreq / channel.sfreq
                lost = 0 if positions is None else positions[int(position)] - int(position)
                events.append(Event(float((position + lost) / self.sfreq), name))
        return events, issues

    @cached_property
    def events(self) -> tuple[Event, ...]:
        """Triggers, markers and annotations, sorted by onset."""
        events = list(self._raw.read_events())
        # Converters write a trigger both as an annotation and in a channel, or in two channels.
        event_keys = {(round(onset * self.sfreq), name) for onset, name in events}
        for onset, name in self._triggers[0]:
            sample = round(onset * self.sfreq)
            if event_keys.isdisjoint((sample + shift, name) for shift in (-1, 0, 1)):
                event_keys.add((sample, name))
                events.append(Event(onset, name))
        return tuple(sorted(events, key=lambda event: event.onset))

    @property
    def file_issues(self) -> tuple[Issue, ...]:
        """The issues found without reading the EEG samples."""
        issues = [*self._raw.issues, *self._triggers[1], *self._selection.issues]
        return attach_file(issues, self.name)

    @cached_property
    def issues(self) -> tuple[Issue, ...]:
        """``file_issues``, and the issues of up to eight evenly spaced 2 s segments."""
        if not self.channels:
            return self.file_issues
        positions, sample_count = self._raw.positions, self._raw.n_samples
        length = min(max(round(2 * self.sfreq), 2), sample_count)
        segment_count = min(sample_count // length, 8)
        first_samples = np.linspace(0, sample_count - length, segment_count).astype(int)
        starts = (first_samples if positions is None else positions[first_samples]) / self.sfreq
        segments = [self.read(start, start + length / self.sfreq) for start in starts]
        return self.file_issues + attach_file(find_signal_issues(segments), self.name)

    def _to_sample_index(self, time: float) -> int:
        return math.ceil(min(max(time * self.sfreq, 0), self.n_times) - 1e-3)

    def read(
        self, start: float = 0.0, stop: float | None = None, channels: Sequence[str] | None = None
    ) -> Eeg:
        """Read the part of an interval that lies within the recording.

        Parameters
        ----------
        start, stop : float, optional
            Seconds from the first sample. ``stop`` is exclusive.
        channels : sequence of str, optional
            Any recorded channels, including ignored ones. The default is the electrodes.

        Returns
        -------
        Eeg
            In the ``units`` of these channels, at the electrodes' sampling rate.

        Examples
        --------
        >>> from mienwave.recordings.eeg import open_eeg
        >>> open_eeg("anna.edf").read(10, 40, ["Fp1"]).channels
        ('Fp1',)
        """
        if not channels:
            self.check_electrodes()
        names = self.channels if channels is None else self._selection.resolve_names(channels)
        rows = [self._selection.rows[name] for name in names]
        first = self._to_sample_index(start)
        last = self.n_times if stop is None else max(self._to_sample_index(stop), first)
        subject, value_count = f"The segment of {self.name}", len(rows) * (last - first)
        remedy = "Split it into trials with eeg_start and duration."
        limits.check_limit(subject, value_count, limits.MAX_VALUES, "values", remedy)
        raw, low, high = self._raw, first, last
        if raw.positions is not None:
            low, high = np.searchsorted(raw.positions, [first, last]).tolist()
        if rows and high > low:
            with np.errstate(over="ignore", invalid="ignore"):  # Corrupt values may overflow.
                data = raw.load_samples(rows, low, high, self._scales[rows])
        else:
            data = np.empty((len(rows), high - low), dtype=np.float32)
        if raw.positions is not None and high - low < last - first:
            received, data = data, np.full((len(rows), last - first), np.nan, dtype=np.float32)
            data[:, raw.positions[low:high] - first] = received
        eeg = Eeg(data, self.sfreq, names, first / self.sfreq, self.unreferenced)
        for begin, end in raw.bad_intervals:
            if end > eeg.start and begin < eeg.stop:
                data[:, eeg.index(begin) : eeg.index(end)] = np.nan
        return eeg
