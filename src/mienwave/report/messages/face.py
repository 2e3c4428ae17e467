"""Messages of face detection, of blink alignment and of the timing check."""

from mienwave.report.messages import Messages
from mienwave.text import format_list

_MAX_ITEMS = 5


def _format_truncated(items: list[str]) -> str:
    omitted_count = len(items[_MAX_ITEMS:])
    suffix = [f"{omitted_count} more"] if omitted_count else []
    return format_list(items[:_MAX_ITEMS] + suffix)


def _format_no_face(path: str, person: str) -> str:
    selection = "" if person == "largest" else f" for person={person!r}"
    return f"No face was detected in {path}{selection}."


def _format_offset_jumps(path: str, times_s: list[float], jumps_s: list[float]) -> str:
    jumps = [
        f"{jump:+.2f} s near {time:.0f} s" for time, jump in zip(times_s, jumps_s, strict=True)
    ]
    return (
        f"{path}: The video's offset jumps by {_format_truncated(jumps)}, as when a camera stalls "
        "or the EEG loses samples. Each segment is aligned by its own blinks."
    )


def _format_unaligned_intervals(path: str, intervals_s: list[list[float]]) -> str:
    intervals = [f"from {start:.1f} to {stop:.1f} s" for start, stop in intervals_s]
    return (
        f"{path}: The blinks do not align the video {_format_truncated(intervals)}. "
        "Those frames are not used."
    )


def _format_blink_lag(subject: str, lag_s: float, uncertainty_s: float) -> str:
    return (
        f"The blinks of subject {subject} occur {abs(lag_s):.2f} s (± {uncertainty_s:.2f}) "
        f"{'later' if lag_s > 0 else 'earlier'} in the video than in the EEG. Add "
        f"{lag_s:+.2f} to video_start, or {-lag_s:+.2f} to video_offset."
    )


MESSAGES: Messages = {
    "yunet_unavailable": "Faces are detected with Haar, since YuNet is unavailable: {reason}.",
    "no_face_in_source": _format_no_face,
    "unsupported_media_files": lambda names: (
        f"Skipped files with no supported video or image suffix: {_format_truncated(names)}."
    ),
    "media_file_skipped": "Skipped: {reason}",
    "video_offset_jumps": _format_offset_jumps,
    "unaligned_video_intervals": _format_unaligned_intervals,
    # Why an alignment fails.
    "too_few_blinks": (
        "There are too few blinks: {video_count} in {video_duration_s:.0f} s of face video, and "
        "{eeg_count} in {eeg_duration_s:.0f} s of EEG. About {min_count} must occur in both."
    ),
    "ambiguous_blink_offset": (
        "The blinks match at more than one offset, as regular or repeated blinks do: "
        "{match_count} at {offset_s:.2f} s, and {runner_up_count} at {runner_up_offset_s:.2f} s. "
        "Synchronise by an event that both signals recorded."
    ),
    "blinks_too_regular": (
        "The blinks are too regular: {match_count} match at an offset of {offset_s:.2f} s, but so "
        "might those of another recording. Synchronise by an event that both signals recorded."
    ),
    "unrelated_blinks": (
        "The blinks do not match: at no offset do the {video_count} in the video coincide with "
        "the {eeg_count} in the EEG significantly more often than by chance. The video may show "
        "another person or another session, or share fewer than {min_count} blinks with the EEG."
    ),
    # The probable cause of a failure, which follows it in the error message.
    "blink_face_rarely_detected": "A face was detected in {face_count} of {frame_count} frames.",
    "blink_frame_rate_too_low": "Blink detection requires 10 fps; the video has {fps:.3g} fps.",
    "blink_frame_rate_unverified": (
        "If the video's stored frame rate differs from its capture rate, set true_fps."
    ),
    "blinks_absent_from_eeg": "EEG shows blinks only at electrodes near the eyes, with eyes open.",
    "blinks_absent_from_video": "The eyes must be open, lit and facing the camera.",
    # The timing check.
    "blink_lag": _format_blink_lag,
    "blink_lag_not_found": (
        "The blinks of subject {subject} in the video ({video_count}) and in the EEG "
        "({eeg_count}) do not match at any lag up to {max_lag_s:g} s. Check that the files "
        "belong together and that their offsets are correct, or set sync = blinks."
    ),
    "trial_blinks_mismatch": (
        "The blinks do not match, although those in other trials of subject {subject} do. The "
        "video may belong to another trial or be misaligned, or the EEG may be too noisy."
    ),
}
