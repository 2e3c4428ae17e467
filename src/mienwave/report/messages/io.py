"""Messages about EEG files, feature tables and videos."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from mienwave.report.messages import Messages
from mienwave.text import format_count

_MAX_LISTED_GAPS = 3


def _format_rows(rows: Sequence[int], row_count: int) -> str:
    remainder = f" and {row_count - len(rows)} more" if row_count > len(rows) else ""
    return f"{'rows' if row_count > 1 else 'row'} {', '.join(map(str, rows))}{remainder}"


def _render_lost_samples(count: int, gap_count: int, longest_s: float, onset_s: float) -> str:
    return (
        f"{count} samples were lost in {format_count(gap_count, 'gap')}, the longest "
        f"{longest_s:.3g} s from {onset_s:.2f} s. The other samples keep their true times."
    )


def _render_flat_channels(channels: list[str], all_flat: bool) -> str:
    return (
        f"No signal on {'any electrode' if all_flat else ', '.join(channels)}: flat, saturated or "
        "missing in every sampled segment. Check the electrode contact."
    )


def _render_video_gaps(intervals: list[list[float]]) -> str:
    gaps = ", ".join(f"from {a:.1f} to {b:.1f} s" for a, b in intervals[:_MAX_LISTED_GAPS])
    omitted_count = len(intervals[_MAX_LISTED_GAPS:])
    remainder = f", and in {omitted_count} more gaps" if omitted_count else ""
    return f"The video has no frames {gaps}{remainder}. Later frames keep their timestamps."


def _render_truncation(duration_s: float, declared_s: float | None = None) -> str:
    total = f" of {round(declared_s, 2):g} s" if declared_s else ""
    return f"The file is truncated: only the first {round(duration_s, 2):g} s{total} can be read."


_TEMPLATES: Messages = {
    # Files
    "truncated_file": _render_truncation,
    "corrupt_xdf": "The file is truncated or corrupt. Its intact chunks are read.",
    "edf_longer_than_header": (
        "The file is longer than its header declares: {duration_s:g} s, not {declared_s:g} s. "
        "All records are read."
    ),
    "fdt_longer_than_header": (
        "{data_file} is longer than its header declares: only {declared_count} of its {count} "
        "samples are read. Check that the two files belong to one recording."
    ),
    "brainvision_data_renamed": "Its data file {declared} does not exist, so {actual} is read.",
    "brainvision_markers_renamed": (
        "Its marker file {declared} does not exist, so {actual} is read."
    ),
    "brainvision_markers_missing": "Its marker file {declared} does not exist: it has no markers.",
    "board_inferred": (
        "It is read as BrainFlow's {board}, whose column count and sampling rate it has. "
        "Set board to confirm."
    ),
    "ambiguous_eeg_stream": (
        "{count} of its streams have the type EEG; {stream!r} is read. Check that it is the "
        "intended stream."
    ),
    # Channels
    "bad_channels": "Channels marked as bad are excluded: {channels}.",
    "unknown_channels": (
        "Channels not identified as EEG are excluded: {channels}. To include any, set channels."
    ),
    "no_electrodes": (
        "It has no EEG electrode among its channels ({channels}). Check that it is the EEG "
        "export, or set channels."
    ),
    "incompatible_channels": (
        "Channels with a different sampling rate or no scale are excluded: {channels}."
    ),
    "inactive_projections": (
        "Its projections are not applied ({projections}). To apply them, call apply_proj in MNE."
    ),
    "unit_assumed": "It declares no unit, so microvolts are assumed. Set unit to confirm.",
    # Samples
    "bad_intervals": "{duration_s:.3g} s are marked as bad or interpolated, and are excluded.",
    "bad_sidecar_intervals": "{duration_s:.3g} s are marked as bad in {sidecar}, and are excluded.",
    "interpolated_samples": "{count} samples were interpolated, not received, and are excluded.",
    "invalid_samples": "{count} samples are flagged as invalid, and are excluded.",
    "no_contact_samples": "{count} samples were recorded without skin contact, and are excluded.",
    "no_skin_contact": "The sensor had no skin contact for {duration_s:.3g} s, which are excluded.",
    "saturated_samples": (
        "{count} values on {channels} are railed at the amplifier's limit, and are excluded."
    ),
    "checksum_failures": "{count} packets failed their checksum.",
    "flat_channels": _render_flat_channels,
    "line_noise": (
        "Line noise at {frequency_hz} Hz exceeds the EEG power on {channels}. Check the contact "
        "of those electrodes and of the reference."
    ),
    "implausible_amplitude": (
        "The amplitude, about {amplitude_uv:.3g} µV, is implausible for EEG (5 to 100 µV). If "
        "the file's unit is wrong, set unit to V, mV, uV or nV."
    ),
    # Timestamps
    "lost_samples": _render_lost_samples,
    "duplicate_samples": "{count} duplicate samples were dropped.",
    "reordered_samples": "Samples were out of order at {count} positions, and were sorted.",
    "invalid_timestamps": "{count} rows with a missing or impossible timestamp were dropped.",
    "coarse_timestamps": (
        "Its timestamps are too coarse to detect lost samples, as after rounding by a "
        "spreadsheet. Use the original export if it exists."
    ),
    "clock_reset": (
        "Its clock jumps back after {count} samples, so the {dropped_count} later samples have "
        "no known time and were dropped. Split the file there."
    ),
    "sfreq_mismatch": (
        "Its timestamps give a sampling rate of {measured_hz:.2f} Hz, not the nominal "
        "{nominal_hz:g} Hz. The measured rate is used."
    ),
    # Markers
    "analogue_trigger_channel": (
        "{channel!r} is not used for markers: it changes continuously, like an analogue signal."
    ),
    "unused_digital_input": "{channel!r} changes {count} times, but is not used for markers.",
    "unused_trigger_inputs": (
        "Inputs of {channel!r} that change independently, as response keys do, are not used for "
        "markers: {inputs}."
    ),
    "unused_marker_channels": (
        "Additional channels of the marker stream {stream!r} are not used: {channels}."
    ),
    "unused_stream": "The stream {stream!r} is not used for markers: its type is {stream_type!r}.",
    "markers_outside_recording": "{count} markers of {stream!r} outside the EEG are dropped.",
    "marker_clock_mismatch": (
        "The markers of {stream!r} span {start_s:.1f} to {stop_s:.1f} s, but the EEG spans "
        "{eeg_start_s:.1f} to {eeg_stop_s:.1f} s, so none is used. If their clocks differ, set "
        "event_offset to the seconds to add to the markers."
    ),
    # Tables
    "malformed_rows": "Rows with missing or extra cells are excluded: {rows}.",
    "non_numeric_samples": "Non-numeric cells are treated as missing: {rows}.",
    "non_numeric_features": "Non-numeric cells are treated as missing: {column}, {rows}.",
    "empty_rows": "Empty rows are treated as lost samples: {rows}.",
    "summary_row": "Row {row} is a summary of the other rows, and is excluded.",
    "duplicate_feature_columns": "Of its columns with the same name, the first is read.",
    "secondary_faces": "{count} rows of faces other than the primary face are excluded.",
    "multiple_recordings": (
        "It holds {count} recordings, such as {first!r} and {second!r}, each with its own times. "
        "For a trial, save one recording as a separate table."
    ),
    "milliseconds_inferred": (
        "Its time step of {step:.3g} is read as milliseconds. Name the column time_ms or time_s "
        "to confirm."
    ),
    "implausible_frame_rate": "Its times give {fps:.4g} frames per second. If wrong, set true_fps.",
    # Videos
    "video_gaps": _render_video_gaps,
    "video_clock_reset": "The video's clock jumps back. Its parts are timed consecutively.",
    "corrupt_video": (
        "The video is corrupt: of {count} frames, {dropped_count} could not be decoded and are "
        "excluded, and {corrupt_count} were decoded with errors."
    ),
}


def _render_message(template: str | Callable[..., str], file: str = "", **values: Any) -> str:
    """Render ``template`` after the file's name. String templates get their lists joined."""
    if "rows" in values:
        values["rows"] = _format_rows(values["rows"], values["row_count"])
    if callable(template):
        text = template(**values)
    else:
        lists = {key: value for key, value in values.items() if isinstance(value, list)}
        text = template.format_map(values | {k: ", ".join(map(str, v)) for k, v in lists.items()})
    return f"{file}: {text}" if file else text


MESSAGES: Messages = {code: partial(_render_message, text) for code, text in _TEMPLATES.items()}
