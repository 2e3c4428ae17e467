"""Messages about trial tables, trials and their recordings."""

from mienwave.report.messages import Messages

_SECONDS_HINT = "Times are in seconds: divide milliseconds by 1000."
_EVENT_NUMBER_HINT = (
    "so labels could be shifted. Add the column event_number, with the 1-based occurrence that "
    "starts each row."
)


def _format_same_start(column: str, start_column: str, suggests_blinks: bool) -> str:
    return (
        f"Trials with different labels start at the same time in their {column}. Give each its "
        f"own file, or its {start_column}."
    ) + (" If it was recorded alongside the EEG, set sync to blinks." if suggests_blinks else "")


def _format_layout(column: str, missing: list[str], extra: list[str]) -> str:
    return (
        f"The {column} differs from that of most trials (missing: {', '.join(missing) or 'none'}; "
        f"extra: {', '.join(extra) or 'none'}). Channels and features are matched by name."
    )


def _format_rare_label(label: str, suggestion: str | None) -> str:
    hint = f" Did you mean {suggestion!r}?" if suggestion else ""
    return f"The emotion {label!r} occurs once, too rarely for cross-validation.{hint}"


MESSAGES: Messages = {
    # Trial tables
    "misspelled_timing_column": "The column {column!r} is unknown, so trials would be timed "
    "without it. If it means {suggestion!r}, rename it, with times in seconds. If it is only a "
    "label, give it a name such as 'note_about_{column}'.",
    "misspelled_column": "The column {column!r} is unknown, and is used only as a label. If it "
    "means {suggestion!r}, rename it; times are in seconds.",
    "ambiguous_subjects": "The subjects {first} and {second} may be one person. If so, spell them "
    "identically, or that person leaks across folds. If not, use distinct names, such as pilot1 "
    "and main1.",
    "names_merged": lambda column, names: (
        f"{' and '.join(names)} are treated as one {column}. If they are not, give them names that "
        "differ in more than leading zeros."
    ),
    "comment_row": "The row names no recording, so it is treated as a comment, not a trial.",
    "subject_missing": "The row has no subject. Fill it in on every row.",
    "duplicate_trial": "The row repeats subject {subject}, trial {trial} of row {first_row}. Give "
    "each trial its own name or session, or remove the copy.",
    "invalid_cell": "{reason}",
    "cell_not_number": "{column} {value!r} is not a number. Correct it, or leave the cell empty.",
    "cell_ambiguous_number": "{column} {value!r} may have decimals or thousands. Write it without "
    "a thousands separator, and with the table's decimal mark.",
    "mne_object_outside_eeg": "{column} must name a file. An MNE object belongs in eeg.",
    "cell_not_positive": "{column} is {value}, but must be above zero, or empty.",
    "event_number_not_integer": "event_number is {value}. Count occurrences from 1.",
    "conflicting_sync_columns": "The row has both {first} and {second}. Keep one of them.",
    "blinks_without_eeg": "sync is blinks, but the row has no eeg to find them in. Add it.",
    "event_without_eeg": "The row has an eeg_event, but an eeg_table has no events. Use eeg_start.",
    "event_number_without_event": "The row has an event_number, but no eeg_event. Add the event.",
    "event_number_missing": "The row has no event_number, though other rows with its file and "
    "event do. Fill it in on all of them.",
    "face_baseline_without_video": "face_baseline applies to a video, not a face_table. Empty it.",
    # Feature tables
    "table_without_waveform": "{reason}",
    "table_without_frame_rate": "{reason}",
    # Clocks
    "frame_times_count": "{path} has {time_count} times for a video of {frame_count} frames. The "
    "times of the other frames are interpolated.",
    "sync_row_incomplete": "{path}, row {row} has only one time, and is not used.",
    "sync_residual": "{path}, row {row} deviates from a linear drift by {residual:.3g} s. Check "
    "its times.",
    # Validation of trials against their recordings
    "duration_exceeds_recording": "The duration, such as {duration:g}, is far longer than the "
    f"recording. {_SECONDS_HINT}",
    "most_trials_out_of_range": f"Most trials lie outside a recording. {{reason}} {_SECONDS_HINT}",
    "event_count_mismatch": "{path} has the event {event!r} {event_count} times, for {row_count} "
    f"rows, {_EVENT_NUMBER_HINT}",
    "rows_out_of_order": "The rows of {path} appear not to be in recording order, "
    f"{_EVENT_NUMBER_HINT}",
    "trials_share_start": _format_same_start,
    "overlap_without_duration": "Trials extend through later trials, to the end of their "
    "{column}. Add the column duration.",
    "overlap_across_labels": "Trials with different labels overlap in {path}. Check their starts "
    f"and durations. {_SECONDS_HINT}",
    "trials_overlap": "Trials overlap in {path}, so cross-validation keeps them in one fold.",
    "rejected_take": "This take was rejected and recorded again, so the table is an old copy. "
    "Launching the experiment on this study repairs it. To use the take anyway, empty its cell in "
    "the column take.",
    "row_without_recording": "The row names no recording.",
    "inconsistent_sfreq": "The sampling rate is {sfreq:g} Hz, but {modal_sfreq:g} Hz in most "
    "trials.",
    "inconsistent_layout": _format_layout,
    "study_without_labels": "No trial has a label. Add emotion, or valence and arousal.",
    "empty_emotion": "The emotion is empty, so the trial cannot be scored.",
    "singleton_emotion": _format_rare_label,
    "trial_eeg_missing": "{path}: {fraction:.0%} of the {part}'s EEG is missing.",
    "table_empty_in_trial": "The {column} has no value within the trial. Check its times.",
    "trial_duration_short": "The trial lasts only {duration:.3g} s. Check that its times are "
    "seconds.",
    "stream_durations_differ": "The {shortest} is less than half as long as the {longest}. Each "
    "is used to its own end; set duration to crop both.",
    "partial_coverage": "{path} covers only {first:.4g} to {last:.4g} s of a trial that runs from "
    "{start:g} to {stop:g} s.",
}
