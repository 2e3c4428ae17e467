"""Read EDF and BDF files (edfplus.info/specs).

This reader exists because MNE's expands samples to float64 and is slow to import, and because
gaps in discontinuous EDF+ files must keep their duration. It converts memory-mapped records
directly to float32, and recovers files with a wrong record count. Tests compare it with MNE.
"""

import math
import re
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime
from itertools import compress
from pathlib import Path
from statistics import mode

import numpy as np

from mienwave import limits
from mienwave.errors import InputError
from mienwave.io.eeg import recording
from mienwave.io.eeg.channels import ChannelKind, classify_channels, is_interpolation_flag
from mienwave.io.eeg.recording import Event, RawRecording, ReaderOptions, get_microvolt_scale
from mienwave.io.eeg.timing import describe_gaps
from mienwave.io.eeg.triggers import TriggerChannel, is_trigger_candidate
from mienwave.issues import Issue

SUFFIXES = (".edf", ".bdf")
_FIELD_WIDTHS = (16, 80, 8, 8, 8, 8, 8, 80, 8, 32)
_BLOCK_BYTES = 16 * 2**20
_ANNOTATION = re.compile(rb"([+-]\d+\.?\d*)(?:\x15(\d+\.?\d*))?\x14([^\0]*)\0")


@dataclass(frozen=True)
class _SignalHeader:
    label: str
    transducer: str
    unit: str
    gain: float  # A value in ``unit`` is ``gain * digital + shift``.
    shift: float
    samples_per_record: int
    offset: int  # In bytes, within a record.

    @property
    def is_text(self) -> bool:
        return self.label in ("EDF Annotations", "BDF Annotations")


class _EdfFile:
    """The parsed header, and access to the records that the file actually contains."""

    def __init__(self, path: Path):
        self.path = path
        with path.open("rb") as file:
            head = file.read(256)
            self.sample_bytes = 3 if head[:1] == b"\xff" else 2
            self.start_timestamp = _parse_start_time(head[168:184])
            self.discontinuous = head[192:197] in (b"EDF+D", b"BDF+D")
            self.declared_count = int(_parse_number(head[236:244]))
            self.record_duration = _parse_number(head[244:252])
            n_signals = int(_parse_number(head[252:256]))
            table = file.read(256 * max(n_signals, 0))
        if n_signals < 1 or len(table) < 256 * n_signals or self.record_duration <= 0:
            raise ValueError("it is truncated, or describes no signal")
        starts = np.cumsum([0, *_FIELD_WIDTHS[:-1]]) * n_signals
        self.signals: list[_SignalHeader] = []
        self.record_bytes = 0
        for index in range(n_signals):
            label, transducer, unit, *ranges, _, count, _ = (
                table[start + index * width :][:width]
                for start, width in zip(starts, _FIELD_WIDTHS, strict=True)
            )
            low, high, digital_low, digital_high = map(_parse_number, ranges)
            gain = (high - low) / (digital_high - digital_low or math.nan)
            samples = int(_parse_number(count))
            if samples < 0:
                raise ValueError(f"signal {index + 1} has a negative length")
            shift = low - gain * digital_low
            texts = _decode_field(label), _decode_field(transducer), _decode_field(unit)
            self.signals.append(_SignalHeader(*texts, gain, shift, samples, self.record_bytes))
            self.record_bytes += samples * self.sample_bytes
        self.data_signals = [s for s in self.signals if s.samples_per_record and not s.is_text]
        self.header_bytes = 256 * (n_signals + 1)
        # A recorder that crashes leaves too low a count. All-zero records are only padding.
        self.record_count = (path.stat().st_size - self.header_bytes) // max(self.record_bytes, 1)
        while (
            self.record_count > self.declared_count > 0
            and not self._map_records(self.record_count - 1, 1)[1:].any()
        ):
            self.record_count -= 1

    def _map_records(self, first: int, count: int) -> np.ndarray:
        """Map records and one preceding byte, as a 24-bit sample is read as the top of 32 bits."""
        offset = self.header_bytes + first * self.record_bytes - 1
        try:
            return np.memmap(self.path, np.uint8, "r", offset, (count * self.record_bytes + 1,))
        except (OSError, ValueError) as error:
            raise InputError(f"{self.path} changed while it was open. Try again.") from error

    def read(
        self, signals: list[_SignalHeader], first: int, last: int, scales: np.ndarray | None = None
    ) -> np.ndarray:
        """Read signals of one sampling rate: as scaled float32, or as int32 without ``scales``."""
        per_record = signals[0].samples_per_record
        low, high = first // per_record, -(-last // per_record)
        shape = (len(signals), high - low, per_record)
        out: np.ndarray = np.empty(shape, np.int32 if scales is None else np.float32)
        dtype, padding = ("<i4", 0) if self.sample_bytes == 3 else ("<i2", 1)
        strides = (per_record * self.sample_bytes, self.record_bytes, self.sample_bytes)
        # Signals that are adjacent in a record are converted together.
        runs = recording.split_consecutive_runs([signal.offset for signal in signals], strides[0])
        step = max(_BLOCK_BYTES // self.record_bytes, 1)
        for begin in range(low, high, step):
            count = min(step, high - begin)
            block = self._map_records(begin, count)
            for rows in runs:
                target = out[rows, begin - low : begin - low + count]
                offset = signals[rows.start].offset + padding
                digital: np.ndarray = np.ndarray(target.shape, dtype, block, offset, strides)
                if self.sample_bytes == 3:
                    np.right_shift(digital, 8, out=target, casting="unsafe")
                else:
                    target[...] = digital
        if scales is not None:
            with np.errstate(over="ignore", invalid="ignore"):
                ranges = np.array([(signal.gain, signal.shift) for signal in signals]).T
                gains, shifts = (ranges * scales).astype(np.float32)[:, :, None, None]
                out *= gains
                out += shifts
        return out.reshape(len(signals), -1)[:, first - low * per_record : last - low * per_record]

    def read_resampled(
        self, signal: _SignalHeader, per_record: int, first: int, last: int
    ) -> np.ndarray:
        """Resample to ``per_record`` samples per record, by the mean over each sample's span."""
        count = signal.samples_per_record
        edges = np.arange(first, last + 1) * count / per_record
        low, high = int(edges[0]), min(math.ceil(edges[-1]), self.record_count * count)
        integral = np.cumsum(np.r_[0, self.read([signal], low, high, np.ones(1))[0]], dtype=float)
        return np.diff(np.interp(edges, np.arange(low, high + 1), integral)) * per_record / count

    def read_signal(self, signal: _SignalHeader, *, digital: bool = False) -> np.ndarray:
        sample_count = self.record_count * signal.samples_per_record
        return self.read([signal], 0, sample_count, None if digital else np.ones(1))[0]

    def read_annotations(self) -> tuple[np.ndarray, list[recording.Annotation]]:
        """Return each record's start, and the onset, duration and text of each annotation."""
        starts = np.full(self.record_count, np.nan)
        annotations = []
        with self.path.open("rb", buffering=0) as file:
            for signal in (signal for signal in self.signals if signal.is_text):
                for record in range(self.record_count):
                    file.seek(self.header_bytes + record * self.record_bytes + signal.offset)
                    content = file.read(signal.samples_per_record * self.sample_bytes)
                    matches = _ANNOTATION.findall(content + b"\0")
                    if matches and np.isnan(starts[record]) and matches[0][2].startswith(b"\x14"):
                        starts[record] = float(matches[0][0])
                    annotations += [
                        (float(onset), float(duration or 0), _decode_annotation(text))
                        for onset, duration, texts in matches
                        for text in texts.split(b"\x14")
                        if text
                    ]
        origin = float(np.nan_to_num(starts[0]))
        return starts - origin, [(t - origin, length, text) for t, length, text in annotations]


def _decode_field(field: bytes) -> str:
    return field.replace(b"\xc2\xb5", b"u").decode("latin-1").strip(" \0")


def _decode_annotation(text: bytes) -> str:
    """The standard specifies UTF-8, but some European recorders write Latin-1."""
    try:
        return text.decode()
    except UnicodeDecodeError:
        return text.decode("latin-1")


def _parse_start_time(field: bytes) -> float | None:
    """Parse ``dd.mm.yyhh.mm.ss`` to Unix time. Two-digit years start at 1985."""
    with suppress(ValueError):
        day, month, year, hour, minute, second = map(int, re.findall(rb"\d\d", field))
        year += 1900 if year >= 85 else 2000
        return datetime(year, month, day, hour, minute, second, tzinfo=UTC).timestamp()
    return None


def _parse_number(field: bytes) -> float:
    value = float(_decode_field(field).replace(",", "."))
    if not abs(value) < 1e30:
        raise ValueError(f"{value} is out of range")
    return value


def _is_biosemi(edf: _EdfFile) -> bool:
    """Distinguish BioSemi's files from those of other programs that copy its status channel."""
    signals = edf.data_signals
    if edf.sample_bytes != 3 or not signals or signals[-1].label.lower() not in ("status", ""):
        return False
    # Its smallest cap has 16 electrodes. Its amplifier reports its state in the top byte.
    active = any("active" in signal.transducer.lower() for signal in signals)
    return len(signals) > 16 or active or bool(edf.read(signals[-1:], 0, 1)[0, 0] >> 16)


def is_unreferenced(path: Path) -> bool:
    """Return True if ``path`` is readable and contains BioSemi's unreferenced samples."""
    with suppress(OSError, ValueError):
        return _is_biosemi(_EdfFile(path))
    return False


def matches_file(path: Path, head: bytes) -> bool:
    """Claim EDF's legacy suffix, which is too ambiguous for directory scans by ``SUFFIXES``."""
    return path.suffix.lower() == ".rec"


def open_recording(path: Path, options: ReaderOptions) -> RawRecording:
    try:
        edf = _EdfFile(path)
    except ValueError as error:
        raise InputError(
            f"{path} has no valid EDF or BDF header ({error}). Copy or export it again."
        ) from error
    signals = edf.data_signals
    if not signals or edf.record_count < 1:
        raise InputError(f"{path} holds no complete record of samples. Copy or export it again.")
    issues = []
    duration_s = edf.record_count * edf.record_duration
    declared_s = edf.declared_count * edf.record_duration
    if edf.record_count != edf.declared_count > 0:
        code = "truncated_file" if duration_s < declared_s else "edf_longer_than_header"
        issues.append(Issue(code, duration_s=duration_s, declared_s=declared_s))
    kinds, per_record = _classify_signals(signals, issues)
    sfreq, n_samples = per_record / edf.record_duration, per_record * edf.record_count
    limits.check_limit(path, sfreq, limits.MAX_SFREQ, "samples a second", "Resample it.")
    starts, annotations = edf.read_annotations()
    positions = _compute_sample_positions(edf, starts, per_record) if edf.discontinuous else None
    if positions is not None:
        issues += describe_gaps(positions, sfreq)

    bad_intervals = recording.select_bad_intervals(annotations)
    for signal in signals:
        if is_interpolation_flag(signal.label):
            flag_sfreq = signal.samples_per_record / edf.record_duration
            bad_intervals += recording.to_intervals(edf.read_signal(signal) > 0.5, flag_sfreq)
    if bad_duration := sum(stop - start for start, stop in bad_intervals):
        issues.append(Issue("bad_intervals", duration_s=bad_duration))

    def load_samples(rows: list[int], first: int, last: int, scales: np.ndarray) -> np.ndarray:
        selected = [signals[row] for row in rows]
        if all(signal.samples_per_record == per_record for signal in selected):
            return edf.read(selected, first, last, scales)
        values = [edf.read_resampled(signal, per_record, first, last) for signal in selected]
        return (np.array(values) * scales[:, None]).astype(np.float32)

    scales, native_units = recording.parse_units([signal.unit for signal in signals], kinds)
    return RawRecording(
        sfreq,
        n_samples,
        [signal.label for signal in signals],
        kinds,
        scales,
        load_samples,
        lambda: [Event(onset, text) for onset, _, text in annotations],
        positions,
        bad_intervals=bad_intervals,
        issues=issues,
        native_units=native_units,
        read_trigger_channels=lambda: _read_trigger_channels(edf, signals),
        start_timestamp=edf.start_timestamp,
        unreferenced=_is_biosemi(edf),
    )


def _classify_signals(
    signals: list[_SignalHeader], issues: list[Issue]
) -> tuple[list[ChannelKind], int]:
    """Return the channel kinds and the electrodes' most common sample count per record."""
    labels = [signal.label for signal in signals]
    kinds = classify_channels(labels)
    has_voltage = [get_microvolt_scale(signal.unit) is not None for signal in signals]
    if "electrode" in compress(kinds, has_voltage):
        kinds = classify_channels(labels, [None if flag else "other" for flag in has_voltage])
    elif "electrode" in kinds:
        issues.append(Issue("unit_assumed"))
    electrodes = [row for row, kind in enumerate(kinds) if kind == "electrode"]
    per_record = mode(signals[row].samples_per_record for row in electrodes or [0])
    is_incompatible = [s.samples_per_record != per_record or math.isnan(s.gain) for s in signals]
    signal_rows = [row for row, kind in enumerate(kinds) if kind in ("electrode", "peripheral")]
    invalid_rows = [row for row in signal_rows if is_incompatible[row]]
    if invalid_rows:
        issues.append(Issue("incompatible_channels", channels=[labels[i] for i in invalid_rows]))
    return ["other" if row in invalid_rows else kind for row, kind in enumerate(kinds)], per_record


def _compute_sample_positions(edf: _EdfFile, starts: np.ndarray, per_record: int) -> np.ndarray:
    """Return the grid index of each sample of a discontinuous recording."""
    first_samples = np.rint(starts * per_record / edf.record_duration)
    is_ordered = (np.diff(first_samples) >= per_record).all()
    if not (is_ordered and 0 <= starts[-1] <= limits.MAX_DURATION_S):
        raise InputError(
            f"{edf.path} is a discontinuous recording whose records overlap or lack a valid "
            "time. Export it again as a continuous one."
        )
    return (first_samples.astype(np.int64)[:, None] + np.arange(per_record)).ravel()


def _read_trigger_channels(edf: _EdfFile, signals: list[_SignalHeader]) -> list[TriggerChannel]:
    channels = []
    for signal in signals:
        # Some of DEAP's files leave the status channel's label blank; it is always the last.
        blank = not signal.label and signal is signals[-1]
        if edf.sample_bytes == 3 and (blank or signal.label.lower() == "status"):
            values = edf.read_signal(signal, digital=True)
        elif is_trigger_candidate(signal.label):
            # Scaled codes are slightly off integers. Rounding all would mask an analogue signal.
            values = edf.read_signal(signal).astype(float)
            is_near_integer = np.abs(values - np.rint(values)) <= abs(signal.gain) + 1e-3
            values = np.where(is_near_integer, np.rint(values), values)
        else:
            continue
        sfreq = signal.samples_per_record / edf.record_duration
        channels.append(TriggerChannel(signal.label, values, sfreq))
    return channels
