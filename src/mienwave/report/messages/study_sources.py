"""Messages about public data sets, BIDS events and drafted trial tables."""

from mienwave.report.messages import Messages
from mienwave.text import format_count, format_list

_PAIRING_HINT = "Give both files the same name or subject, or a directory of their own."
_EMPTY_CELL_HINTS = {
    "file_names": "their file names do not contain it",
    "emotion": "or give it in --events, or name the logs' column with --label",
    "duration": "or give --duration",
}


def format_truncated_list(names: list[str], max_count: int = 5) -> str:
    remainder = f" and {len(names) - max_count} more" if len(names) > max_count else ""
    return ", ".join(names[:max_count]) + remainder


def format_event_summary(counts: list[tuple[str, list[tuple[str, int]]]]) -> str:
    """Format each column's values and their counts."""
    parts = [
        f"{column}: {format_truncated_list([f'{name} ({n})' for name, n in values], 12)}"
        for column, values in counts
    ]
    return f"The events have {'; '.join(parts)}." if parts else "The events have no names."


def _format_selection_hint(
    path: str, example: str, counts: list[tuple[str, list[tuple[str, int]]]]
) -> str:
    return (
        "Select the events that are trials, and use the drafted table as the study: mienwave "
        f"inspect {path} --draft trials.csv --events '{example}=happiness,...' --duration SECONDS. "
        "Instead of the names after '=', --label reads them from a column. "
        f"{format_event_summary(counts)}"
    )


MESSAGES: Messages = {
    # Data sets
    "subject_unreadable": "{subject} is excluded. {reason}",
    "amigos_unrated_trials": lambda trial_count, subjects: (
        f"AMIGOS: {trial_count} trials of {', '.join(subjects)} have no ratings, and are excluded."
    ),
    "amigos_order_unknown": "AMIGOS: the presentation order is unknown for {subject_count} "
    "subjects, so drift over time cannot be tested for them. Put Experiment_Data.xlsx into the "
    "directory.",
    "deap_multiple_formats": "DEAP is present in several formats, and its {suffix} files are "
    "used. For another format, give that format's directory.",
    "deap_ratings_missing": "DEAP's participant_ratings table was not found. Without it, face "
    "videos cannot be paired with EEG, so fusion is refused and only EEG is used, and the order of "
    "the trials is unknown. Put metadata_csv into the directory.",
    "deap_subject_unrated": "{path} has no rows for {subject}, so no video is paired.",
    "deap_video_missing": "DEAP: {trial} (stimulus {stimulus}) has no video.",
    "deap_order_mismatch": "{path} is not in the order that participant_ratings gives, so its own "
    "labels are used and no video is paired. Use the data set's original files.",
    "deap_label_mismatch": "{path}: the labels of {trial_count} trials do not match "
    "participant_ratings, whose values are used. Check the source of this copy.",
    "deap_unrated_trials": "{path}: {trial_count} trials without ratings are excluded.",
    "deap_trigger_count": "{path}: {count} of {expected_count} trials were found (trigger "
    "{trigger}), so none can be joined to its ratings or video. Use the preprocessed format for "
    "this subject.",
    "dreamer_order_unknown": "DREAMER's file does not store the presentation order, so the order "
    "of the clip numbers is assumed.",
    "eav_label_mismatch": "{path} names another emotion than its EEG's label, so it is not paired.",
    "mahnob_session_unreadable": "{path} is damaged ({reason}), so its trial is excluded.",
    "mahnob_subject_missing": "{path} names no subject, so its trial is excluded.",
    "mahnob_eeg_missing": "{path} has no BDF file, whose triggers separate the stimulus from the "
    "self-report, so its video is not used either.",
    "mahnob_pulse_count": "{path} has {count} pulses instead of the two around the stimulus, which "
    "is assumed to lie {margin_s:g} s from either end.",
    "seed_stimulus_confound": "In {name} a label belongs to the clip, and all subjects saw the "
    "clips in one order. A cross-subject model can score by recognising the clips, unless the "
    "split is subject-stimulus.",
    "seed_session_unreadable": "The trials of one session are excluded. {reason}",
    "seed_trial_count": "{path} has {trial_count} trials for {label_count} labels.",
    # BIDS
    "bids_durations_missing": "{path}: {count} events have no duration, and are assumed to last "
    "until the next event.",
    "bids_events_unreadable": "{path} has no labels. {reason}",
    "bids_onsets_missing": "{path}: {count} events without an onset are excluded.",
    "bids_events_missing": lambda names: (
        f"No events.tsv belongs to {format_truncated_list(names)}, so they have no labels."
    ),
    "bids_events_overlap": lambda path, event_count, fraction, **hint: (
        f"{path}: its {event_count} events cannot all be trials, as {fraction:.0%} overlap. "
        + _format_selection_hint(path, **hint)
    ),
    "bids_events_are_codes": lambda path, event_count, **hint: (
        f"{path}: its {event_count} events cannot all be trials, as they are trigger codes. "
        + _format_selection_hint(path, **hint)
    ),
    "bids_codes_as_classes": lambda path, column, **hint: (
        f"{path}: every code in {column} is treated as a class of trial. "
        + _format_selection_hint(path, **hint)
    ),
    "bids_event_column": "{path}: the events were found in the column {column}.",
    "bids_recordings_unselected": lambda names: (
        f"Excluded for having none of the selected events: {format_truncated_list(names)}."
    ),
    "bids_duplicate_formats": lambda names: (
        f"Excluded as a second format of one recording: {format_truncated_list(names)}."
    ),
    "bids_broken_links": lambda names: (
        f"These are links whose content was not downloaded: {format_truncated_list(names)}. Fetch "
        "them, with `datalad get` if DataLad created the directory."
    ),
    # Drafts
    "draft_not_written": "Nothing is written. To save these rows, add --draft {path}",
    "trial_table_missing": "{directory} has no trial table. Draft one with --draft {path}",
    "draft_ambiguous_group": lambda names: (
        f"These files may be one trial, but each has its own row: {', '.join(names)}."
    ),
    "draft_empty_cells": lambda column, row_count, hint: (
        f"Fill in the {column} of {row_count} rows; {_EMPTY_CELL_HINTS[hint]}."
    ),
    "draft_unpaired_files": "{count} files have no counterpart of the same name, and have their "
    "own rows.",
    "draft_common_start": "EEG and video in a row are assumed to start together. If they do not, "
    "add video_offset, or a column sync with the value blinks. For one row per trigger, give "
    "--events.",
    "draft_file_skipped": "Not in the draft: {reason}",
    "draft_event_tables_skipped": lambda count, example: (
        f"Not in the draft: {format_count(count, 'table')} of events or trials, such as {example}. "
        "To join stimulus logs to triggers, give --events and --log PATTERN."
    ),
    "draft_log_unreadable": "Not used as a log: {reason}",
    "draft_unpaired_recordings": lambda kind, paths: (
        f"No {kind} unambiguously matches: {format_truncated_list(paths, 10)}. {_PAIRING_HINT}"
    ),
    "draft_unpaired_candidates": lambda kind, paths: (
        f"No recording unambiguously matches the {kind}: {format_truncated_list(paths, 10)}. "
        + _PAIRING_HINT
    ),
    "no_selected_events": "{recording} is excluded: it has none of the selected events. Its events "
    "are: {available}.",
    "selected_events_missing": lambda recording, events, available: (
        f"{recording} has no event {format_list(events, 'or')}. Its events are: {available}."
    ),
    "log_pairing_failed": "{log} cannot be paired with {recording}: {reason}. Its cells are "
    "omitted. Check that the files belong together, or fill in the rows manually.",
    "log_durations_used": "Durations run from the logs' {column} to its end. If that is not the "
    "stimulus, give --duration.",
    "log_paired_by_order": "{log} has no times, so its rows are paired with the triggers by their "
    "order. A missing trigger and a spurious one in the same recording would be undetected.",
    "log_rows_unpaired": "{log}, {rows}: omitted, as {recording} has no selected trigger at that "
    "time. The other rows are paired by their times.",
    "triggers_unpaired": lambda recording, count, first_onset, log: (
        f"{recording}: {format_count(count, 'trigger')} omitted, the first at {first_onset:.1f} s, "
        f"as {log} has no trial at that time."
    ),
}
