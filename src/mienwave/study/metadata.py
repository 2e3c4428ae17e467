"""Summarise one trial's streams for validation, without reading labels or decoding video."""

import math
from dataclasses import dataclass, field, replace
from typing import Any, Self

import numpy as np

from mienwave.errors import InputError
from mienwave.issues import Issue
from mienwave.study.events import find_event_onsets
from mienwave.study.reader import TrialOutOfRangeError, TrialReader
from mienwave.study.trials import get_signal_name

#: A larger fraction of missing EEG samples in a trial is an issue.
_MAX_MISSING_FRACTION = 0.1
_MIN_DURATION_S = 1.0
#: The year 2001. Smaller timestamps are relative to an origin that files do not share.
_MIN_UNIX_TIME = 1e9
#: A feature is constant if this fraction of a trial's rows agree; others may be adjacent trials'.
_CONSTANT_FRACTION = 0.6


@dataclass
class TrialMetadata:
    """The properties of a trial that validation needs. Dictionary keys are stream columns."""

    #: Seconds to the end of the longest stream; 0 if none is readable.
    recorded_duration: float = 0.0
    #: The trial's start and stop in each readable file, in seconds.
    spans: dict[str, tuple[float, float]] = field(default_factory=dict)
    failures: dict[str, Issue] = field(default_factory=dict)
    #: Whether the trial starts after the end of a recording.
    out_of_range: bool = False
    issues: list[Issue] = field(default_factory=list)
    #: The electrode or feature names.
    names: dict[str, list[str]] = field(default_factory=dict)
    #: The value of each feature that is constant within the trial.
    constants: dict[str, dict[str, float]] = field(default_factory=dict)
    #: The number of occurrences of ``eeg_event`` in the recording.
    event_count: int | None = None
    #: The trial's start in Unix time, if the recording has timestamps.
    timestamp: float | None = None
    sfreq: float | None = None
    unreferenced: bool = False
    has_peripheral: bool = False

    def to_dict(self) -> dict[str, Any]:
        """Return the JSON form, for the cache."""
        failures = {column: issue.to_dict() for column, issue in self.failures.items()}
        issues = [issue.to_dict() for issue in self.issues]
        return vars(self) | {"failures": failures, "issues": issues}

    @classmethod
    def from_dict(cls, record: dict[str, Any]) -> Self:
        failures = {column: Issue.from_dict(item) for column, item in record["failures"].items()}
        issues = [Issue.from_dict(item) for item in record["issues"]]
        return replace(cls(**record), failures=failures, issues=issues)


def read_trial_metadata(reader: TrialReader) -> TrialMetadata:
    metadata, signals = TrialMetadata(), reader.signals
    for column in signals.streams:
        try:
            if column == "eeg":
                _inspect_eeg(reader, metadata)
            elif column != "video":
                _inspect_table(reader, column, metadata)
            metadata.spans[column] = reader.get_span(column)
        except (InputError, OSError) as error:
            metadata.failures[column] = Issue("unreadable_file", reason=str(error))
            metadata.out_of_range |= isinstance(error, TrialOutOfRangeError)
    if "eeg" in metadata.spans and (origin := signals.streams["eeg"].onset.origin) is not None:
        metadata.spans["eeg"] = origin, origin + float(np.ptp(metadata.spans["eeg"]))
    if metadata.spans:
        metadata.recorded_duration = reader.recorded_duration
        metadata.issues += _check_durations(reader, list(metadata.spans))
    metadata.issues += reader.issues
    return metadata


def _inspect_eeg(reader: TrialReader, metadata: TrialMetadata) -> None:
    source = reader.signals.streams["eeg"]
    if source.onset.event is not None:
        metadata.event_count = len(find_event_onsets(reader.recording, source.onset.event))
    eeg = reader.read_eeg()
    assert eeg is not None
    metadata.sfreq, metadata.names["eeg"] = eeg.sfreq, list(eeg.channels)
    metadata.unreferenced = eeg.unreferenced
    metadata.has_peripheral = bool(reader.recording.peripheral)
    if (clock := reader.recording.clock) is not None:
        start_time = float(clock.invert_mapping()(reader.get_span("eeg")[0]))
        metadata.timestamp = start_time if start_time > _MIN_UNIX_TIME else None
    elif (start_time := reader.recording.start_timestamp or 0.0) > _MIN_UNIX_TIME:
        metadata.timestamp = start_time + reader.get_span("eeg")[0]
    for part, interval in (("trial", (0, eeg.stop)), ("baseline", (eeg.start, 0))):
        samples = eeg.crop(*interval).data
        fraction = np.count_nonzero(np.isnan(samples)) / max(samples.size, 1)
        if fraction > _MAX_MISSING_FRACTION:
            fraction = round(fraction, 2)
            issue = Issue("trial_eeg_missing", path=source.file, fraction=fraction, part=part)
            metadata.issues.append(issue)


def _inspect_table(reader: TrialReader, column: str, metadata: TrialMetadata) -> None:
    table = reader.read_table(get_signal_name(column))
    assert table is not None
    metadata.names[column] = list(table.names)
    values = np.sort(table.values[table.time >= -1e-6], axis=0)  # NaN sorts last.
    valid_counts = np.isfinite(values).sum(axis=0)
    if not valid_counts.any():
        metadata.issues.append(Issue("table_empty_in_trial", column=column))
        return
    medians = values[valid_counts // 2, np.arange(len(valid_counts))]
    is_constant = (values == medians).sum(axis=0) >= _CONSTANT_FRACTION * valid_counts
    indices = np.flatnonzero((valid_counts > 0) & is_constant)
    metadata.constants[column] = {table.names[i]: float(medians[i]) for i in indices}


def _check_durations(reader: TrialReader, columns: list[str]) -> list[Issue]:
    if reader.duration < _MIN_DURATION_S:
        return [Issue("trial_duration_short", duration=reader.duration)]
    ends = {column: reader.get_coverage(column)[1] for column in columns}
    shortest, longest = min(ends, key=lambda c: ends[c]), max(ends, key=lambda c: ends[c])
    is_similar = math.isclose(ends[shortest], ends[longest], rel_tol=0.5)
    if reader.signals.duration is None and not is_similar:
        return [Issue("stream_durations_differ", shortest=shortest, longest=longest)]
    return []
