"""Messages of the built-in extractors, and of ``bands``, ``markers`` and ``features``."""

from mienwave.report.messages import Messages


def _format_counts(counts: dict[str, int]) -> str:
    return ", ".join(f"{reason}: {count}" for reason, count in counts.items())


MESSAGES: Messages = {
    "no_usable_eeg": "No EEG window was usable.",
    "eeg_shorter_than_window": (
        "The EEG lasts {duration_s:.3g} s, less than one window of {window_s:g} s. Shorten the "
        "window."
    ),
    "eeg_windows_rejected": (
        "{count} of {total} EEG windows (counted by channel) were rejected for a gap, a flat line "
        "or clipping."
    ),
    "no_face_detected": "No face was found.",
    "table_holds_only_target": "The {column} holds only columns that restate the target.",
    "no_eeg_for_markers": "No EEG recording to cut at the markers.",
    "no_video_for_markers": "No face video to take markers from.",
    "no_expression_marker": "No expression marker.",
    "no_usable_marker_window": "No expression marker with a usable EEG window before it.",
    "signal_without_features": "A signal has no features in {trial}: {reason}",
    "empty_band_rows": "{count} of {total} rows are empty for a gap, a flat line or clipping.",
    "repeated_start_event": "Of {count} events {event!r}, the first, at {onset_s:g} s, is used.",
    "unaligned_markers": "{count} markers are dropped: they lie where the video is not aligned.",
    "no_markers_found": lambda face_count, frame_count, epochs: (
        f"No marker: a face was detected in {face_count} of {frame_count} frames."
        + (f" {epochs} is not written." if epochs else "")
    ),
    "markers_without_epoch": lambda counts, total: (
        f"{sum(counts.values())} of {total} markers have no epoch ({_format_counts(counts)})."
    ),
    "epoch_channels_dropped": lambda channels: (
        f"Dropped for lost samples in every epoch: {', '.join(channels)}."
    ),
}
