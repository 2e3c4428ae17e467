"""Pair a recording's triggers with the rows of its stimulus log, and build trial rows.

One missing trigger would shift every later label, so rows are paired by time if the log has
times, and by order only where counts and codes agree.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from mienwave.errors import InputError
from mienwave.io.eeg.recording import EegRecording
from mienwave.io.tables.columns import format_row_numbers
from mienwave.issues import Issue
from mienwave.labels import normalize_label
from mienwave.study.events import (
    EventSelection,
    find_event_onsets,
    format_event_counts,
    parse_event_code,
)
from mienwave.study.stimulus_log import StimulusLog, is_onset_column

#: A trigger matches a row within this tolerance, plus the relative drift between two clocks.
_TOLERANCE_S, _MAX_DRIFT = 0.15, 300e-6
_TIME_UNITS_S = (1.0, 0.001)
#: At least one of this many evenly spaced triggers is assumed to have a row.
_ANCHOR_COUNT = 8
_MIN_PAIRS = 3
_STIMULUS_WORDS = ("stim", "movie", "video", "clip", "film", "image")
#: A pairing with both unpaired triggers and unpaired rows must pair this fraction,
_MIN_PAIRED_FRACTION = 0.7
#: and have this many more pairs than any other.
_MIN_PAIR_MARGIN = 3


class Trigger(NamedTuple):
    """One occurrence of a selected event. ``number`` counts those of its ``event`` from 1."""

    onset: float
    event: str
    number: int
    emotion: str


@dataclass(frozen=True)
class LogPairing:
    """The row index for each paired trigger index, and the indices of all candidate rows.

    ``column`` holds the times, in units of ``unit_s`` seconds; it is None for a pairing by order.
    """

    rows: dict[int, int]
    trial_rows: np.ndarray
    column: str | None = None
    unit_s: float = 1.0
    mean_residual: float = 0.0


def pair_log(triggers: Sequence[Trigger], log: StimulusLog, label: str | None) -> LogPairing:
    """Pair by timing, or else by order. ``label`` is the log's column of the emotion, if any."""
    allowed, has_codes = _build_candidate_mask(triggers, log, label)
    times = np.array([trigger.onset for trigger in triggers])
    pairings = sorted(_iter_timed_pairings(times, log, allowed), key=_rank_pairing)
    if pairings:
        best = pairings[0]
        runner_up = next((pairing for pairing in pairings if _has_conflict(best, pairing)), None)
        margin = len(best.rows) - (len(runner_up.rows) if runner_up else 0)
        max_pairs = min(len(times), len(best.trial_rows))
        if len(best.rows) >= _MIN_PAIRED_FRACTION * max_pairs:
            if margin >= (1 if len(best.rows) == max_pairs else _MIN_PAIR_MARGIN):
                return best
            raise InputError(
                f"its {len(best.trial_rows)} trials and the {len(times)} triggers fit in more "
                "than one way, as evenly spaced ones do when the first or last is missing"
            )
    if len(times) >= _MIN_PAIRS and (column := next(filter(is_onset_column, log.onsets), None)):
        compared = "times and codes" if has_codes else "times"
        raise InputError(f"its {compared}, such as those in {column}, do not match the triggers")
    rows = np.flatnonzero(allowed.any(axis=0))
    if len(rows) != len(times):
        raise InputError(
            f"it has {len(rows)} trials for {len(times)} triggers, and no times to pair them by"
        )
    if not (consistent := allowed[np.arange(len(rows)), rows]).all():
        index = int(consistent.argmin())
        row, event = log.table.index[rows[index]], triggers[index].event
        raise InputError(f"its row {row} does not match the trigger at that position, {event}")
    return LogPairing(dict(enumerate(rows.tolist())), rows)


def _rank_pairing(pairing: LogPairing) -> tuple[int, bool, float]:
    """Sort by pair count, then prefer a column named after the stimulus, then by residual."""
    is_stimulus_column = any(word in (pairing.column or "") for word in _STIMULUS_WORDS)
    return -len(pairing.rows), not is_stimulus_column, pairing.mean_residual


def _has_conflict(first: LogPairing, second: LogPairing) -> bool:
    return any(first.rows.get(trigger, row) != row for trigger, row in second.rows.items())


def _build_candidate_mask(
    triggers: Sequence[Trigger], log: StimulusLog, label: str | None
) -> tuple[np.ndarray, bool]:
    """Return allowed pairs, shape (n_triggers, n_rows), and whether codes or labels apply."""
    description = label or log.column_mapping.get("stimulus")
    filled = log.table[[description] if description else []].ne("").all(axis=1).to_numpy()
    allowed, has_codes = np.tile(filled, (len(triggers), 1)), False
    codes = np.array([parse_event_code(trigger.event) for trigger in triggers])
    for column in log.code_columns:
        logged = np.array([parse_event_code(cell) for cell in log.table[column]])
        if np.isin(codes, logged).mean() > 0.5:
            allowed, has_codes = allowed & (codes[:, None] == logged), True
            break
    if label:
        emotions = np.array([normalize_label(item.emotion).casefold() for item in triggers])
        logged = np.array([normalize_label(cell).casefold() for cell in log.table[label]])
        # A log may use other label names, so only names that occur in both can conflict.
        known = np.isin(emotions, logged[filled])[:, None]
        allowed = allowed & (~known | (emotions[:, None] == logged))
        has_codes |= bool(known.any())
    return allowed, has_codes


def _iter_timed_pairings(
    times: np.ndarray, log: StimulusLog, allowed: np.ndarray
) -> Iterator[LogPairing]:
    """Align each anchor trigger with each row in turn, and yield the three best pairings."""
    anchors = np.unique(np.linspace(0, len(times) - 1, _ANCHOR_COUNT).astype(int))
    trigger_indices = np.arange(len(times))
    for column, values in log.onsets.items():
        rows = np.flatnonzero(np.isfinite(values) & allowed.any(axis=0))
        for unit_s in _TIME_UNITS_S if len(rows) >= _MIN_PAIRS else ():
            onsets = values[rows] * unit_s
            if np.median(np.diff(onsets)) < 2 * _TOLERANCE_S:
                continue
            midpoints = (onsets[1:] + onsets[:-1]) / 2
            for anchor in anchors:
                elapsed = times - times[anchor]
                predicted = onsets[allowed[anchor, rows], None] + elapsed
                nearest = np.searchsorted(midpoints, predicted)
                residuals = np.abs(onsets[nearest] - predicted)
                matched = residuals <= _TOLERANCE_S + _MAX_DRIFT * np.abs(elapsed)
                matched &= allowed[trigger_indices, rows[nearest]]
                matched[:, 1:] &= ~(matched[:, :-1] & (np.diff(nearest) == 0))  # Trigger bounce.
                for fit in np.argsort(-matched.sum(axis=1), kind="stable")[:3]:
                    if (paired := np.flatnonzero(matched[fit])).size >= _MIN_PAIRS:
                        matched_rows = rows[nearest[fit, paired]].tolist()
                        pairs = dict(zip(paired.tolist(), matched_rows, strict=True))
                        yield LogPairing(pairs, rows, column, unit_s, residuals[fit, paired].mean())


def build_trigger_rows(
    recording: EegRecording, log: StimulusLog | None, selection: EventSelection, issues: list[Issue]
) -> list[dict[str, Any]]:
    """Return a row for each selected trigger, in time order, and append to ``issues``."""
    triggers = sorted(
        Trigger(onset, event, number, emotion)
        for event, emotion in selection.events.items()
        for number, onset in enumerate(find_event_onsets(recording, event), 1)
    )
    name, detected = recording.name, {trigger.event for trigger in triggers}
    if missing := [event for event in selection.events if event not in detected]:
        values: dict[str, Any] = {"recording": name, "available": format_event_counts(recording)}
        if not triggers:
            issues.append(Issue("no_selected_events", **values))
            return []
        issues.append(Issue("selected_events_missing", events=missing, **values))
    rows: list[dict[str, Any]] = []
    for _, event, number, emotion in triggers:
        # Without a log, the event's name is the label, unless it is a code.
        emotion = emotion or ("" if log or event[-1].isdigit() else event)
        cells = {"eeg_event": event, "event_number": number, "duration": selection.duration}
        rows.append(cells | {"emotion": emotion})
    if log is None:
        return rows
    label = log.find_label_column(selection.label)
    try:
        pairing = pair_log(triggers, log, label)
    except InputError as error:
        issues.append(Issue("log_pairing_failed", log=log.path, recording=name, reason=str(error)))
        return rows
    issues += _check_unpaired(pairing, triggers, name, log)
    durations = log.compute_durations(pairing.column, pairing.unit_s)
    joined = []
    for index, row in pairing.rows.items():
        cells = rows[index] | {key: column[row] for key, column in log.mapped_cells.items()}
        if label and (selection.label or not cells["emotion"]):
            cells["emotion"] = log.table[label].iloc[row]
        if cells["duration"] is None and durations[row] > 0:
            cells["duration"] = round(float(durations[row]), 3)
        joined.append(cells)
    if selection.duration is None and np.isfinite(durations).any():
        issues.append(Issue("log_durations_used", column=pairing.column))
    return joined


def _check_unpaired(
    pairing: LogPairing, triggers: list[Trigger], recording: str, log: StimulusLog
) -> Iterator[Issue]:
    if pairing.column is None:
        yield Issue("log_paired_by_order", log=log.path)
        return
    if indices := sorted(set(pairing.trial_rows.tolist()) - set(pairing.rows.values())):
        rows = format_row_numbers(log.table.index[indices].tolist())
        yield Issue("log_rows_unpaired", log=log.path, rows=rows, recording=recording)
    if onsets := [trigger.onset for i, trigger in enumerate(triggers) if i not in pairing.rows]:
        values: dict[str, Any] = {"count": len(onsets), "first_onset": onsets[0]}
        yield Issue("triggers_unpaired", recording=recording, log=log.path.name, **values)
