"""Lab Streaming Layer: receive EEG from a stream, and publish predictions as streams."""

import time
import uuid
from types import ModuleType
from typing import Any

import numpy as np

from mienwave.acquisition.source import CONNECT_TIMEOUT_S, Headset
from mienwave.errors import InputError, emit_warning, import_optional_module
from mienwave.io.eeg.channels import is_interpolation_flag, parse_channel_type
from mienwave.io.eeg.recording import get_microvolt_scale
from mienwave.issues import Issue

_RESOLVE_TIMEOUT_S = 1.0  # Every stream on a local network responds within this time.
_LATENCY_RANGE_S = (-0.25, 2.0)  # The plausible delay from a sample's timestamp to its arrival.
_CLOSE_DELAY_S = 1.0  # Lets inlets receive the last row: LSL drops in-flight data on close.
_NON_SCORE_COLUMNS = ("time", "emotion", "expression", "used")


def _import_pylsl() -> ModuleType:
    try:
        return import_optional_module("pylsl", extra="live", purpose="Lab Streaming Layer")
    except RuntimeError as error:  # pylsl is installed, but liblsl is not.
        raise InputError(f"Lab Streaming Layer is not available: {error}") from error


def _find_regular_streams() -> list[Any]:
    pylsl = _import_pylsl()
    streams = {s.uid(): s for s in pylsl.resolve_streams(_RESOLVE_TIMEOUT_S)}.values()
    return [s for s in streams if s.nominal_srate() > 0 and s.channel_format() != pylsl.cf_string]


def _describe_stream(stream: Any) -> str:
    return (
        f"{stream.type() or 'untyped'} stream, {stream.channel_count()} channels at "
        f"{stream.nominal_srate():g} Hz, from {stream.hostname()}"
    )


def _format_addresses(streams: list[Any]) -> list[str]:
    """Return ``lsl:NAME`` for each stream, or ``lsl:SOURCE_ID`` if its name is not unique."""
    names = [stream.name() for stream in streams]
    return [
        f"lsl:{name if names.count(name) == 1 else stream.source_id() or name}"
        for name, stream in zip(names, streams, strict=True)
    ]


def list_streams() -> list[tuple[str, str]]:
    streams = _find_regular_streams()
    return sorted(zip(_format_addresses(streams), map(_describe_stream, streams), strict=True))


class LslStream(Headset):
    """The stream whose name or source ID is ``query``; if empty, the only stream of type EEG."""

    def __init__(self, query: str) -> None:
        self._pylsl = _import_pylsl()
        self.name, self._query = f"lsl:{query}".rstrip(":"), query
        self._identity: tuple[str, ...] = ()
        self._inlet: Any = None
        self._use_arrival_time = False

    def _is_requested_stream(self, stream: Any) -> bool:
        if self._identity:  # Reconnect only to the same device, never to another of that name.
            return self._identity == (stream.name(), stream.source_id(), stream.hostname())
        if self._query:
            return self._query in (stream.name(), stream.source_id())
        return stream.type().lower() == "eeg"

    def _resolve_stream(self) -> Any:
        deadline = time.perf_counter() + CONNECT_TIMEOUT_S
        while True:
            streams = _find_regular_streams()
            matching = list(filter(self._is_requested_stream, streams))
            if len(matching) == 1:
                return matching[0]
            if matching:
                addresses = " and ".join(_format_addresses(matching))
                raise InputError(f"{self.name} is ambiguous: {addresses}. Specify one of them.")
            if time.perf_counter() > deadline:
                raise InputError(
                    f"{self.name} is not among the streams with a regular rate "
                    f"({', '.join(_format_addresses(streams)) or 'none found'}). Start the "
                    "program that sends it, and check the firewall."
                )

    def open(self) -> None:
        stream = self._resolve_stream()
        self.name, self.device = f"lsl:{self._query or stream.name()}", stream.source_id()
        self._inlet = self._pylsl.StreamInlet(stream, max_buflen=60, recover=False)
        try:
            self._configure_stream_channels(self._inlet.info(CONNECT_TIMEOUT_S))
            self._inlet.time_correction(CONNECT_TIMEOUT_S)
            self._check_clock()
        except RuntimeError as error:
            raise InputError(
                f"{self.name} was found, but does not respond ({error}). Check the firewall."
            ) from error
        self._identity = (stream.name(), stream.source_id(), stream.hostname())

    def _configure_stream_channels(self, info: Any) -> None:
        count = info.channel_count()
        metadata = info.get_channel_labels(), info.get_channel_types(), info.get_channel_units()
        labels, kinds, units = (
            [value or "" for value in values] if values and len(values) == count else [""] * count
            for values in metadata
        )
        names = tuple(label or f"EEG {number}" for number, label in enumerate(labels, 1))
        # Emotiv interpolates lost samples, and flags them in a dedicated channel.
        self._flag_rows = [row for row, name in enumerate(names) if is_interpolation_flag(name)]
        scales = [get_microvolt_scale(unit) or 1.0 for unit in units]
        channel_kinds = list(map(parse_channel_type, kinds))
        self.configure_channels(info.nominal_srate(), names, channel_kinds, scales)

    def _check_clock(self) -> None:
        """Use the sender's timestamps only if they are on LSL's clock; some send Unix time."""
        latencies: list[float] = []
        deadline = time.perf_counter() + CONNECT_TIMEOUT_S
        while len(latencies) < 3 and time.perf_counter() < deadline:
            _, timestamps = self._receive_chunk()
            if len(timestamps):
                latencies.append(time.perf_counter() - timestamps[-1])
        if not latencies:
            raise InputError(f"{self.name} sends no samples. Start streaming in its program.")
        self._use_arrival_time = not _LATENCY_RANGE_S[0] < min(latencies) < _LATENCY_RANGE_S[1]
        # Timestamps reveal the loss of a single packet; arrival times do not.
        self.tolerance = Headset.tolerance if self._use_arrival_time else 0.04
        if self._use_arrival_time:
            offset_s = abs(min(latencies))
            emit_warning(Issue("lsl_clock_mismatch", source=self.name, offset_s=offset_s))

    def _receive_chunk(self) -> tuple[np.ndarray, np.ndarray]:
        samples, timestamps = self._inlet.pull_chunk(0.04, max_samples=4096, as_numpy=True)
        if not len(timestamps):
            return np.empty((len(self._device_channels), 0)), timestamps
        offset = self._inlet.time_correction(CONNECT_TIMEOUT_S) + _measure_clock_offset(self._pylsl)
        is_interpolated = (samples.T[self._flag_rows] != 0).any(axis=0)
        return np.where(is_interpolated, np.nan, samples.T), timestamps + offset

    def pull_chunk(self) -> tuple[np.ndarray, np.ndarray]:
        data, timestamps = self._receive_chunk()
        now = time.perf_counter()
        if self._use_arrival_time:
            return data, np.full(len(timestamps), now)
        if (timestamps > now + 1).any():
            raise ConnectionError("timestamps are more than 1 s in the future")
        return data, timestamps

    def close(self) -> None:
        self._inlet = None


def _measure_clock_offset(pylsl: ModuleType) -> float:
    """Return ``perf_counter() - local_clock()``, as the least delayed of three readings."""
    return -max(pylsl.local_clock() - time.perf_counter() for _ in range(3))


class LslPublisher:
    """Publishes each row's scores as the stream ``mienwave``, its label as ``mienwave-label``."""

    def __init__(self) -> None:
        self._pylsl = _import_pylsl()
        self._outlets: dict[str, Any] = {}
        self._id = uuid.uuid4().hex

    def publish_row(self, row: dict[str, Any], timestamp: float) -> None:
        lsl_time = timestamp - _measure_clock_offset(self._pylsl)
        label = row.get("emotion", row.get("expression"))
        scores = {name: value for name, value in row.items() if name not in _NON_SCORE_COLUMNS}
        rating = {"rating": np.nan if label is None else label}  # A regression model has no scores.
        self._push_sample("mienwave", "Emotion", "float32", scores or rating, lsl_time)
        text = {"label": "" if label is None else str(label)}
        self._push_sample("mienwave-label", "Markers", "string", text, lsl_time)

    def close(self) -> None:
        if any(outlet.have_consumers() for outlet in self._outlets.values()):
            time.sleep(_CLOSE_DELAY_S)
        self._outlets.clear()

    def _push_sample(
        self, name: str, stream_type: str, dtype: str, values: dict[str, Any], lsl_time: float
    ) -> None:
        if name not in self._outlets:
            source_id = f"{name}-{self._id}"
            info = self._pylsl.StreamInfo(name, stream_type, len(values), 0, dtype, source_id)
            info.set_channel_labels(list(values))
            self._outlets[name] = self._pylsl.StreamOutlet(info)
        self._outlets[name].push_sample(list(values.values()), lsl_time)
