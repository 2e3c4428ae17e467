"""Validate a study: time units, trigger pairing, overlaps, recordings and labels."""

import difflib
import json
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from functools import cache
from itertools import groupby, pairwise
from pathlib import Path
from statistics import median
from typing import Any, NamedTuple

from mienwave.io.tables.columns import format_row_numbers
from mienwave.issues import Issue, Severity
from mienwave.labels import EXPRESSIONS, normalize_label
from mienwave.study.events import normalize_event_name
from mienwave.study.metadata import TrialMetadata
from mienwave.study.reader import get_start_column
from mienwave.study.trials import Study, Trial

type Trials = Sequence[Trial]
type Metadata = Sequence[TrialMetadata]


class Span(NamedTuple):
    """A trial's interval in one recording, in seconds."""

    start: float
    stop: float
    trial_index: int


def iter_adjacent_spans(spans: Iterable[Span]) -> Iterator[tuple[Span, Span]]:
    """Pair each span, in time order, with the earlier span that stops last."""
    latest = None
    for span in sorted(spans):
        if latest is not None:
            yield latest, span
        if latest is None or span.stop >= latest.stop:
            latest = span


def compute_overlap(earlier: Span, later: Span) -> float:
    """Return the overlap in seconds of a pair from ``iter_adjacent_spans``; a gap is negative."""
    return min(earlier.stop, later.stop) - later.start


_TIME_TOLERANCE_S = 0.05
#: Trials may overlap by this fraction of the shorter one, to allow for trigger jitter.
_MAX_OVERLAP_FRACTION = 0.1
#: Half a second in milliseconds. Few trials last this many seconds.
_MILLISECONDS_THRESHOLD = 500
_TARGET_COLUMNS = ("emotion", "valence", "arousal")


def _check_pairing(trials: Trials, metadata: Metadata) -> list[Issue]:
    if issues := list(_check_time_units(trials, metadata)):
        return issues
    issues = list(_check_triggers(trials, metadata))
    return [*issues, *_check_overlaps(trials, metadata, _collect_excluded(issues))]


def _check_time_units(trials: Trials, metadata: Metadata) -> Iterator[Issue]:
    """Distinguish times in the wrong unit from a few truncated files."""
    durations = {i: t.signals.duration for i, t in enumerate(trials) if t.signals.duration}
    indices = [i for i, seconds in durations.items() if seconds >= _MILLISECONDS_THRESHOLD]
    indices = [i for i in indices if 0 < metadata[i].recorded_duration < durations[i] / 2]
    if indices and len(indices) <= len(durations) / 2:
        median_duration = median(durations.values())
        indices = [i for i in indices if durations[i] > 100 * median_duration]
    if indices:
        duration = durations[indices[0]]
        yield Issue("duration_exceeds_recording", "error", trial_indices=indices, duration=duration)
    out_of_range = [index for index, item in enumerate(metadata) if item.out_of_range]
    if len(out_of_range) > len(trials) / 2:
        reason = next(iter(metadata[out_of_range[0]].failures.values())).message
        yield Issue("most_trials_out_of_range", "error", trial_indices=out_of_range, reason=reason)


def _check_triggers(trials: Trials, metadata: Metadata) -> Iterator[Issue]:
    """Check the count and order of rows that are paired with triggers by order alone."""
    indices_by_event = defaultdict(list)
    for index, trial in enumerate(trials):
        source = trial.signals.streams.get("eeg")
        if source and source.onset.event_rows is not None and metadata[index].event_count:
            event = normalize_event_name(source.onset.event or "")
            indices_by_event[source.file, event].append(index)
    for (path, _), indices in indices_by_event.items():
        onset = trials[indices[0]].signals.streams["eeg"].onset
        if (event_count := metadata[indices[0]].event_count) != onset.event_rows:
            counts: dict[str, Any] = {"event_count": event_count, "row_count": onset.event_rows}
            issue = Issue("event_count_mismatch", path=path, event=onset.event, **counts)
            yield issue.with_trials(indices, severity="exclusion")
        elif _is_reordered([trials[index] for index in indices]):
            yield Issue("rows_out_of_order", "exclusion", trial_indices=indices, path=path)


def _is_reordered(trials: list[Trial]) -> bool:
    """Return True if the rows contradict the video's order, or are sorted against trial numbers."""
    for a, b in pairwise(trial.signals.video_source for trial in trials):
        if (
            a
            and b
            and a.file == b.file
            and not a.is_synced_to_eeg
            and b.onset.start < a.onset.start
        ):
            return True
    if not all(trial.name.isdecimal() for trial in trials):
        return False
    if all(int(a.name) < int(b.name) or a.session != b.session for a, b in pairwise(trials)):
        return False
    cells = [[trial.columns.get(key) for trial in trials] for key in trials[0].columns]
    is_grouped = any(1 < len(list(groupby(c))) == len(set(c)) <= len(c) / 2 for c in cells)
    stimuli = [trial.stimulus.rjust(20) for trial in trials]
    return is_grouped or (len(set(stimuli)) > 2 and stimuli == sorted(stimuli))


def _get_trial_labels(trials: Sequence[Trial]) -> list[tuple[str, ...]]:
    """Return each trial's cells that could be a target, excluding columns that number the rows."""
    value_counts = Counter(key for key, _ in {cell for t in trials for cell in t.columns.items()})
    categorical = [key for key, count in value_counts.items() if count <= max(len(trials) / 2, 2)]
    keys = [key for key in value_counts if key in _TARGET_COLUMNS] or categorical
    return [tuple(normalize_label(t.columns.get(key, "")) for key in keys) for t in trials]


def _check_overlaps(trials: Trials, metadata: Metadata, skipped: set[int]) -> Iterator[Issue]:
    spans = defaultdict(list)
    for index, trial in enumerate(trials):
        for column, span in metadata[index].spans.items() if index not in skipped else ():
            spans[column, trial.signals.streams[column].file].append(Span(*span, index))
    labels = _get_trial_labels(trials)
    indices_by_issue: defaultdict[Issue, set[int]] = defaultdict(set)
    for (column, file), members in spans.items():
        for a, b in iter_adjacent_spans(members):
            if (overlap := compute_overlap(a, b)) <= _TIME_TOLERANCE_S:
                continue
            signals = trials[a.trial_index].signals
            labels_differ = labels[a.trial_index] != labels[b.trial_index]
            same_start = b.start - a.start <= _TIME_TOLERANCE_S
            is_minor = overlap <= _MAX_OVERLAP_FRACTION * min(a.stop - a.start, b.stop - b.start)
            if same_start and labels_differ:
                is_unsynced = column == "video" and not signals.streams[column].is_synced_to_eeg
                hints: dict[str, Any] = {"suggests_blinks": is_unsynced and bool(signals.eeg)}
                hints["start_column"] = get_start_column(signals, column)
                issue = Issue("trials_share_start", "error", column=column, **hints)
            elif not same_start and not is_minor and signals.duration is None:
                issue = Issue("overlap_without_duration", "error", column=column)
            elif labels_differ and not is_minor:
                issue = Issue("overlap_across_labels", "exclusion", path=file)
            else:
                issue = Issue("trials_overlap", path=file)
            indices_by_issue[issue] |= {a.trial_index, b.trial_index}
    issues = [issue.with_trials(indices) for issue, indices in indices_by_issue.items()]
    # If most trials conflict, the table is wrong, and the other rows cannot be trusted.
    is_fatal = len(_collect_excluded(issues)) > len(trials) / 2
    for issue in issues:
        is_error = is_fatal and issue.severity == "exclusion"
        yield issue.with_trials(issue.trial_indices, severity="error") if is_error else issue


def _collect_excluded(issues: Iterable[Issue]) -> set[int]:
    return {i for issue in issues if issue.severity == "exclusion" for i in issue.trial_indices}


#: The log that ``experiment`` writes beside each session's recordings.
SESSION_LOG_NAME = "session.json"


def _check_rejected_takes(trials: Trials) -> Iterator[Issue]:
    """Find rows of rejected takes, which a spreadsheet restores if it saves an older copy."""
    read_rejected = cache(_read_rejected_takes)
    for index, trial in enumerate(trials):
        file = trial.signals.eeg or trial.signals.video
        take = trial.name, trial.columns.get("take", "").removesuffix(".0")
        log_path = file.with_name(SESSION_LOG_NAME) if take[1] and isinstance(file, Path) else None
        if log_path and take in read_rejected(log_path):
            yield Issue("rejected_take", "exclusion", trial_indices=[index])


def _read_rejected_takes(log_path: Path) -> set[tuple[str, str]]:
    try:
        rows = [take.get("replaced") for take in json.loads(log_path.read_bytes())["takes"]]
        return {(str(row["trial"]), str(row["take"])) for row in rows if row}
    except OSError, ValueError, LookupError, TypeError, AttributeError, RecursionError:
        return set()  # There is no log, or ``experiment`` reports its damage.


def find_study_issues(study: Study, metadata: Sequence[TrialMetadata]) -> list[Issue]:
    """Return each distinct issue once, with all of its trials, in row order."""
    pairing_issues = [*_check_pairing(study.trials, metadata), *_check_rejected_takes(study.trials)]
    indices_by_issue: defaultdict[Issue, set[int]] = defaultdict(set)
    for issue in (
        *pairing_issues,
        *_check_recordings(metadata, _collect_excluded(pairing_issues)),
        *_check_consistency(metadata),
        *_check_labels(study),
    ):
        indices_by_issue[issue.with_trials(())].update(issue.trial_indices)
    issues = [locate_issue(study, *item) for item in indices_by_issue.items()]
    return [*study.issues, *sorted(issues, key=lambda issue: issue.trial_indices[:1])]


def locate_issue(
    study: Study, issue: Issue, trial_indices: Iterable[int], severity: Severity | None = None
) -> Issue:
    """Return ``issue`` for the given trials, labelled by their rows if the study has a table."""
    indices = sorted(trial_indices)
    if not indices:
        location = ""
    elif study.has_trial_table:
        location = format_row_numbers([study.trials[i].row for i in indices], max_count=20)
    else:
        others = f" and {len(indices) - 1} more" if len(indices) > 1 else ""
        location = f"{study.trials[indices[0]]}{others}"
    return issue.with_trials(indices, location, severity)


def _check_recordings(metadata: Metadata, excluded: set[int]) -> Iterator[Issue]:
    for index, item in enumerate(metadata):
        for failure in item.failures.values() if index not in excluded else ():
            yield failure.with_trials([index], severity="warning" if item.spans else "exclusion")
        if not item.spans and not item.failures:
            yield Issue("row_without_recording", "exclusion", trial_indices=[index])
        yield from (issue.with_trials([index]) for issue in item.issues)


def _check_consistency(metadata: Metadata) -> Iterator[Issue]:
    """Report sampling rates, electrodes and features that differ from those of most trials."""
    rates = {index: round(item.sfreq, 1) for index, item in enumerate(metadata) if item.sfreq}
    for modal_rate, _ in Counter(rates.values()).most_common(1):
        for index, rate in rates.items():
            if rate != modal_rate:
                issue = Issue("inconsistent_sfreq", sfreq=rate, modal_sfreq=modal_rate)
                yield issue.with_trials([index])
    layouts: dict[str, dict[tuple[str, ...], list[int]]] = defaultdict(lambda: defaultdict(list))
    for index, trial_metadata in enumerate(metadata):
        for column, column_names in trial_metadata.names.items():
            layouts[column][tuple(column_names)].append(index)
    for column, groups in layouts.items():
        modal_names = max(groups, key=lambda names: len(groups[names]))
        for names, indices in groups.items():
            missing = [name for name in modal_names if name not in names]
            extra = [name for name in names if name not in modal_names]
            if missing or extra:
                issue = Issue("inconsistent_layout", column=column, missing=missing, extra=extra)
                yield issue.with_trials(indices)


def _check_labels(study: Study) -> Iterator[Issue]:
    if not any(trial.columns.keys() - {"simulated"} for trial in study.trials):
        yield Issue("study_without_labels")
    counts = count_classes(study)
    raw_labels = {trial.columns.get("emotion", "") for trial in study.trials}
    common = sorted(raw_label for raw_label in raw_labels if counts[normalize_label(raw_label)] > 1)
    for index, trial in enumerate(study.trials if counts else ()):
        label = normalize_label(trial.columns.get("emotion", ""))
        if not label:
            yield Issue("empty_emotion", trial_indices=[index])
        elif counts[label] == 1:
            matches = difflib.get_close_matches(label, common, n=1)
            suggestion = matches[0] if matches and label not in EXPRESSIONS else None
            issue = Issue("singleton_emotion", label=label, suggestion=suggestion)
            yield issue.with_trials([index])


def count_classes(study: Study) -> Counter[str]:
    labels = (trial.columns.get("emotion") for trial in study.trials)
    return Counter(normalize_label(label) for label in labels if label)
