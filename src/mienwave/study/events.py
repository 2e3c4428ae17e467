"""Select the events that start trials, and find their onsets in a recording."""

import math
import re
from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Self

from mienwave.errors import InputError
from mienwave.io.eeg.recording import EegRecording
from mienwave.io.file_issues import MARKER_ISSUE_CODES


def normalize_event_name(name: str) -> str:
    """Casefold ``name``, remove its spaces, and convert ``4.0`` to ``4``."""
    return re.sub(r"^(-?\d+)\.0*$", r"\1", "".join(name.casefold().split()))


def _strip_event_type(key: str) -> str:
    return key.rpartition("/")[2]


def parse_event_code(name: str) -> str:
    """Return ``12`` for each of ``Stimulus/S 12``, ``S12`` and ``12.0``."""
    return _extract_code(normalize_event_name(name))


def _extract_code(key: str) -> str:
    return re.sub(r"^s?0*(?=\d+$)", "", _strip_event_type(key))


def format_event_counts(recording: EegRecording) -> str:
    """Format the ten most frequent events with their counts."""
    counts = Counter(event.name for event in recording.events).most_common(10)
    return ", ".join(f"{name!r} ({count})" for name, count in counts) or "none"


def find_event_onsets(recording: EegRecording, name: str) -> list[float]:
    """Return onsets in seconds. If no name is equal, ``S12`` or ``12`` match ``Stimulus/S 12``."""
    requested_key = normalize_event_name(name)
    keys = {name: normalize_event_name(name) for name in {e.name for e in recording.events}}
    for normalize in (str, _strip_event_type, _extract_code):
        if matches := {name for name, key in keys.items() if normalize(key) == requested_key}:
            return [event.onset for event in recording.events if event.name in matches]
    return []


def get_event_onset(recording: EegRecording, name: str, occurrence: int) -> float:
    onsets = find_event_onsets(recording, name)
    if occurrence < len(onsets):
        return onsets[occurrence]
    if onsets:
        raise InputError(
            f"{recording.name} has the event {name!r} {len(onsets)} times, but the trial is to "
            f"start at number {occurrence + 1}. Check its event_number."
        )
    causes = [str(issue) for issue in recording.file_issues if issue.code in MARKER_ISSUE_CODES]
    counts, hint = format_event_counts(recording), " ".join(causes) or "Correct eeg_event."
    raise InputError(f"{recording.name} has no event {name!r}. Its events are: {counts}. {hint}")


EventSpec = str | Mapping[object, str] | Iterable[object]


@dataclass(frozen=True)
class EventSelection:
    """The options of ``inspect`` that select trials among events. It is false if none is set."""

    #: Each event's name or code, with its emotion, or ``""``.
    events: dict[str, str] = field(default_factory=dict)
    label: str | None = None
    duration: float | None = None
    log: str | None = None

    def __bool__(self) -> bool:
        return bool(self.events) or (self.label, self.duration, self.log) != (None, None, None)

    @classmethod
    def from_options(
        cls,
        events: EventSpec | None,
        label: str | None,
        duration: float | None,
        log: str | None = None,
    ) -> Self:
        """Parse ``events`` from ``"11=fear,13=anger"``, ``"happy,sad"``, a list or a mapping."""
        if duration is not None and not 0 < duration < math.inf:
            raise InputError(f"duration is {duration:g}. Give the seconds that a trial lasts.")
        pairs: list[tuple[object, object]]
        if isinstance(events, Mapping):
            pairs = list(events.items())
        elif isinstance(events, str):
            pairs = [item.partition("=")[::2] for item in events.split(",") if item.strip()]
        else:
            pairs = [(name, "") for name in events or ()]
        labels = {str(name).strip(): str(emotion).strip() for name, emotion in pairs}
        if "" in labels or len(labels) < len(pairs) or (events is not None and not labels):
            raise InputError(
                f"events is {events!r}. Name each event once, as in 11=happiness,13=sadness."
            )
        return cls(labels, label, duration, log)
