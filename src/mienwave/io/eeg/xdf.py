"""Read EEG, markers and camera frame numbers from XDF, the file format of Lab Streaming Layer."""

import io
import logging
import re
from dataclasses import dataclass
from functools import cached_property
from itertools import compress
from pathlib import Path
from typing import Any

import numpy as np

from mienwave import limits
from mienwave.errors import InputError
from mienwave.io.eeg import recording, triggers
from mienwave.io.eeg.channels import classify_channels, is_interpolation_flag, parse_channel_type
from mienwave.io.eeg.mne_objects import wrap_read_errors
from mienwave.io.eeg.recording import Event, RawRecording, ReaderOptions
from mienwave.io.eeg.timing import MAX_DELAY_S, ClockMapping, SampleGrid, align_samples
from mienwave.io.eeg.triggers import TriggerChannel, is_trigger_candidate, is_trigger_label
from mienwave.io.file_cache import FileCache
from mienwave.io.files import check_input_file
from mienwave.issues import Issue

SUFFIXES = (".xdf",)

# Corruption, which pyxdf logs, is reported as an issue instead.
logging.getLogger("pyxdf").addHandler(logging.NullHandler())

_SAMPLES_TAG = b"\x03\x00"
_BOUNDARY = bytes.fromhex("43a546dccbf5410fb30ed5467383cbe4")
#: A marker up to this long before the first sample is moved to that sample.
_ONSET_TOLERANCE_S = 0.002
_CAMERA_NAME = re.compile(r"frame|video|cam", re.I)
_MARKER_NAME = re.compile(r"mark|trig|event|stim|annot", re.I)


@dataclass(frozen=True)
class _Stream:
    name: str
    type: str
    nominal_sfreq: float
    timestamps: np.ndarray
    values: Any
    channels: list[dict[str, str]]

    @property
    def is_numeric(self) -> bool:
        return isinstance(self.values, np.ndarray)

    def get_field(self, key: str) -> list[str]:
        """Return each channel's label, type or unit, or "" if the stream does not declare it."""
        count = len(self.values[0])
        channels = self.channels if len(self.channels) == count else [{}] * count
        return [channel.get(key, "") for channel in channels]

    @cached_property
    def effective_sfreq(self) -> float:
        """The measured rate of a regular stream, else 0. Marker streams often misdeclare it."""
        span = float(self.timestamps[-1]) - float(self.timestamps[0])
        rate = (len(self.timestamps) - 1) / span if span > 1e-6 else 0.0
        is_regular = 0 < self.nominal_sfreq < 2 * rate or (rate > 10 and len(self.timestamps) > 50)
        return rate if is_regular else 0.0

    @property
    def is_marker(self) -> bool:
        """Whether the stream is textual, is named as markers, or is untyped and irregular."""
        has_marker_name = self.type != "eeg" and _MARKER_NAME.search(f"{self.name} {self.type}")
        is_described = self.type or self.effective_sfreq
        return bool(not self.is_numeric or has_marker_name or not is_described)

    @cached_property
    def is_counter(self) -> bool:
        """Whether the stream sends consecutive integers, at a higher rate than markers have."""
        digits = self.is_numeric or all(re.fullmatch("[0-9]{1,15}", str(v[0])) for v in self.values)
        if self.type == "eeg" or len(self.timestamps) < 2 or not digits:
            return False
        steps = np.diff(self.counter_values)
        return bool((steps == 1).mean() > 0.5 and np.median(np.diff(self.timestamps)) < 0.9)

    @property
    def is_camera(self) -> bool:
        labels = [channel.get("label", "") for channel in self.channels[:1]]
        description = " ".join([self.name, self.type, *labels])
        return bool(_CAMERA_NAME.search(description)) and self.is_counter

    @property
    def counter_values(self) -> np.ndarray:
        return np.asarray(self.values)[:, 0].astype(float)


_stream_cache: FileCache[tuple[list[_Stream], bool]] = FileCache(1)


def _get_child(node: Any, key: str) -> Any:
    return (node.get(key) or [None])[0] if isinstance(node, dict) else None


def _drop_corrupt_chunks(content: bytes) -> bytes:
    """Drop chunks whose declared size is too large, for which pyxdf allocates without bound."""
    chunks, offset, view = [], 4, memoryview(content)
    while offset < len(content):
        body = offset + 1 + content[offset]
        end = body + int.from_bytes(content[offset + 1 : body], "little")
        is_valid = content[offset] in (1, 4, 8) and body + 2 <= end <= len(content)
        if is_valid and content[body : body + 2] == _SAMPLES_TAG:
            field = content[body + 6 : body + 15]
            count = int.from_bytes(field[1 : 1 + field[0]], "little") if field else end
            is_valid = count < end - body
        if is_valid:
            chunks.append(view[offset:end])
            offset = end
        else:  # Recorders write a boundary chunk every few seconds, at which parsing resumes.
            boundary = content.find(_BOUNDARY, offset)
            offset = boundary + len(_BOUNDARY) if boundary >= 0 else len(content)
    return content if 4 + sum(map(len, chunks)) == len(content) else b"".join([view[:4], *chunks])


def _load_streams(path: Path) -> tuple[list[_Stream], bool]:
    """Return the non-empty streams, and whether the file is intact."""
    import pyxdf

    size = check_input_file(path).stat().st_size
    limits.check_limit(path, size, limits.MAX_FILE_BYTES, "bytes", "Record shorter blocks.")
    streams = []
    with wrap_read_errors(path):
        content = _drop_corrupt_chunks(path.read_bytes())
        # Dejittering would spread a dropout over the neighbouring timestamps.
        records, _ = pyxdf.load_xdf(io.BytesIO(content), dejitter_timestamps=False)
        for record in (record for record in records if len(record["time_stamps"])):
            info = record["info"]
            channels = (_get_child(_get_child(info, "desc"), "channels") or {}).get("channel", [])
            fields = [{key: str(_get_child(ch, key) or "") for key in ch or ()} for ch in channels]
            name, kind = _get_child(info, "name") or "", (_get_child(info, "type") or "").lower()
            sfreq, timestamps = float(_get_child(info, "nominal_srate")), record["time_stamps"]
            streams.append(_Stream(name, kind, sfreq, timestamps, record["time_series"], fields))
    return streams, len(content) == size and all("footer" in record for record in records)


def open_recording(path: Path, options: ReaderOptions) -> RawRecording:
    streams, is_complete = _stream_cache.get_or_load([path], path, lambda: _load_streams(path))
    issues = [] if is_complete else [Issue("corrupt_xdf")]
    eeg = _select_eeg_stream(path, streams, issues)
    data = eeg.values.T
    names = [label or f"EEG {number}" for number, label in enumerate(eeg.get_field("label"), 1)]
    types = list(map(parse_channel_type, eeg.get_field("type")))
    kinds = classify_channels(names, types if eeg.type == "eeg" else None)
    counter = next((data[row] for row, name in enumerate(names) if name.lower() == "counter"), None)
    nominal_sfreq = eeg.nominal_sfreq if eeg.nominal_sfreq > 0 else None
    grid = align_samples(str(path), data, eeg.timestamps, nominal_sfreq, counter)
    if not np.array_equal(grid.rows, np.arange(data.shape[1])):
        data = data[:, grid.rows]
    clock = grid.clock or ClockMapping(eeg.timestamps[grid.rows[:1]], np.zeros(1))

    interpolated = np.zeros(data.shape[1], dtype=bool)
    for row in (row for row, name in enumerate(names) if is_interpolation_flag(name)):
        interpolated |= data[row] > 0
    if interpolated.any():
        issues.append(Issue("interpolated_samples", count=interpolated.sum()))
    trigger_channels = [
        TriggerChannel(name, data[row], grid.sfreq)
        for row, (name, kind) in enumerate(zip(names, eeg.get_field("type"), strict=True))
        if kinds[row] != "electrode" and (is_trigger_candidate(name) or is_trigger_label(kind))
    ]

    events, auxiliary = [], []
    for stream in (other for other in streams if other is not eeg and not other.is_camera):
        if stream.is_marker:
            events += _read_events(stream, options.event_offset, clock, grid, issues)
        elif stream.effective_sfreq:
            auxiliary += [(stream, column) for column in range(stream.values.shape[1])]
        else:
            issues.append(Issue("unused_stream", stream=stream.name, stream_type=stream.type))
    units = eeg.get_field("unit")
    for stream, column in auxiliary:
        label = stream.get_field("label")[column]
        default_name = stream.name if stream.values.shape[1] == 1 else f"{stream.name} {column + 1}"
        names.append(f"{stream.name} {label}" if label in names else label or default_name)
        units.append(stream.get_field("unit")[column])
        kinds.append("other")
    scales, native_units = recording.parse_units(units, kinds)

    def read_auxiliary_channel(index: int, first: int, last: int) -> np.ndarray:
        times = clock.invert_mapping()(grid.positions[first:last] / grid.sfreq)
        return _interpolate_channel(*auxiliary[index], times)

    load_channels = recording.make_array_loader(data, read_auxiliary_channel)

    def load_samples(rows: list[int], first: int, last: int, scales: np.ndarray) -> np.ndarray:
        out = load_channels(rows, first, last, scales)
        out[np.ix_(np.array(rows) < len(data), interpolated[first:last])] = np.nan
        return out

    return RawRecording(
        grid.sfreq,
        data.shape[1],
        names,
        kinds,
        scales,
        load_samples,
        events.copy,
        grid.positions,
        grid.clock,
        issues=issues + grid.issues,
        native_units=native_units,
        read_trigger_channels=trigger_channels.copy,
    )


def _interpolate_channel(stream: _Stream, column: int, times: np.ndarray) -> np.ndarray:
    """Interpolate an auxiliary stream's channel at ``times``, with NaN in that stream's gaps."""
    order = np.argsort(stream.timestamps, kind="stable")
    timestamps = stream.timestamps[order]
    values = np.interp(times, timestamps, stream.values[order, column], np.nan, np.nan)
    after = np.searchsorted(timestamps, times).clip(1, len(timestamps) - 1)
    gap = timestamps[after] - timestamps[after - 1] > max(MAX_DELAY_S, 2 / stream.effective_sfreq)
    return np.where(gap, np.nan, values)


def _read_events(
    stream: _Stream, offset: float, clock: ClockMapping, grid: SampleGrid, issues: list[Issue]
) -> list[Event]:
    samples = np.asarray(stream.values, dtype=None if stream.is_numeric else object)
    rate = stream.effective_sfreq
    if rate and not (stream.nominal_sfreq > 0 and stream.is_numeric):
        # Rapid markers, as in a speller, differ from a trigger channel, which repeats or idles.
        repeated = (samples[1:] == samples[:-1]).all(axis=1).mean() > 0.75
        is_idle = np.isin(samples.astype(str), ("", "0", "0.0", "-1")).any(axis=1).mean() > 0.5
        rate = rate if is_idle or (repeated and stream.nominal_sfreq > 0) else 0
    labels = stream.get_field("label")
    markers, stream_issues = triggers.find_stream_triggers(stream.name, labels, samples, rate)
    issues += stream_issues
    timestamps = stream.timestamps[[marker.sample for marker in markers]] + offset
    onsets, end = clock(timestamps), (grid.positions[-1] + 1) / grid.sfreq
    inside = (onsets > -_ONSET_TOLERANCE_S) & (onsets <= end + 1e-3)
    if markers and not inside.any():
        first, last = clock.invert_mapping()(np.array([0, end]))
        spans = {"start_s": timestamps[0], "stop_s": timestamps[-1]}
        spans |= {"eeg_start_s": first, "eeg_stop_s": last}
        issues.append(Issue("marker_clock_mismatch", stream=stream.name, **spans))
    elif not inside.all():
        issues.append(Issue("markers_outside_recording", stream=stream.name, count=(~inside).sum()))
    names = [marker.name for marker in markers]
    return list(compress(map(Event, onsets.clip(0).tolist(), names, strict=True), inside))


def _select_eeg_stream(path: Path, streams: list[_Stream], issues: list[Issue]) -> _Stream:
    numeric = [stream for stream in streams if stream.is_numeric and not stream.is_camera]
    eeg_streams = [stream for stream in numeric if stream.type == "eeg"]
    candidates = eeg_streams or [s for s in numeric if s.nominal_sfreq > 0 and not s.is_marker]
    if not candidates:
        stream_names = ", ".join(repr(stream.name) for stream in streams) or "none"
        raise InputError(
            f"{path} has no EEG stream with samples (streams: {stream_names}). Record again."
        )
    selected = max(candidates, key=lambda s: ("eeg" in s.name.lower(), s.values.size))
    if len(eeg_streams) != 1:
        issues.append(Issue("ambiguous_eeg_stream", count=len(eeg_streams), stream=selected.name))
    return selected


def read_frame_timestamps(path: Path) -> tuple[np.ndarray, np.ndarray]:
    """Return the frame numbers that a camera sent, and their timestamps."""
    streams, _ = _stream_cache.get_or_load([path], path, lambda: _load_streams(path))
    cameras = [s for s in streams if s.is_camera] or [s for s in streams if s.is_counter]
    if len(cameras) != 1:
        raise InputError(
            f"{path} has {len(cameras)} streams of frame numbers among "
            f"{', '.join(repr(stream.name) for stream in streams)}, but one is needed. Give "
            "frame_times as a table with the columns frame and time."
        )
    return cameras[0].counter_values, cameras[0].timestamps
