"""Messages of acquisition, live recognition, the experiment and withdrawal."""

from mienwave.report.messages import Messages
from mienwave.text import format_list, format_method_name

MESSAGES: Messages = {
    # Sources.
    "board_montage_unknown": (
        "{source} does not report its montage, so its electrodes are numbered, as in its files. "
        "For the default wiring, add --rename {default_names}."
    ),
    "lsl_clock_mismatch": (
        "The timestamps of {source} are {offset_s:.3g} s away from LSL's clock, so its samples "
        "are timestamped on arrival instead."
    ),
    "device_library_unavailable": "{reason}",
    "page_unavailable": "Running without a page. {reason}",
    "signal_without_live_source": lambda signals: (
        f"No live source provides {format_list(map(format_method_name, signals))}, so the model "
        "predicts from its other signals."
    ),
    "source_unused_by_model": (
        "The model was trained without {kind}, so its predictions do not use that source."
    ),
    "simulated_source": (
        "A source is a file or a synthetic board, so trials are marked as simulated."
    ),
    # Plans.
    "synonymous_emotion_choices": lambda choices, label: (
        f"The choices {format_list(choices)} are shown separately, but all have the label {label}."
    ),
    "clip_omitted_from_plan": "Omitted from the plan: {reason}",
    # Sessions.
    "model_of_other_subject": lambda model_subject, subject, calibrated: (
        f"The model was {'calibrated to' if calibrated else 'trained on'} subject {model_subject} "
        f"only, but this is subject {subject}."
    ),
    "autoplay_blocked": (
        "The browser blocks autoplay of {file}. Allow autoplay with sound for the participant's "
        "page."
    ),
    "playback_failed": "The browser could not play the clip {file} ({cause}). {remedy}",
    "run_paused_for_clip": "Resume once the clip plays, or skip it.",
    "consent_blocked_by_clip": (
        "Or open the participant's link in another browser, or skip the unplayable clips."
    ),
    "online_prediction_failed": "The model made no prediction: {reason}",
    "take_signal_lost": lambda kind, lost_s, duration_s: (
        f"{lost_s:.1f} of {duration_s:.1f} s of {format_method_name(kind)} lost"
    ),
    "take_poor_contact": "good contact for only {fraction:.0%}",
    "session_file_locked": "{file} cannot be updated ({reason}); close it if it is open.",
    "session_log_unsaved": (
        "{file} cannot be updated ({reason}). Before resuming, rename {fallback_file} to "
        "session.json."
    ),
    "trial_table_unsaved": (
        "{file} cannot be updated ({reason}); close it if it is open. The trials are saved in "
        "session.json, and the next run into this study adds their rows. To do that now, repeat "
        "the command with --session {session}."
    ),
    "rejected_take_replaced": (
        "{file} listed a rejected take of subject {subject}, trial {trial}. The row of the take "
        "that replaced it was restored."
    ),
    # Withdrawal: why a path is not removed.
    "withdrawal_shared_file": "other subjects' trials use it too",
    "withdrawal_external_file": "it is outside the study's directory",
    "withdrawal_unverified_file": "only its name or directory suggests this subject",
    "withdrawal_anonymous_cache": (
        "features of MNE objects do not identify their subject (run `mienwave cache --clear`)"
    ),
}
