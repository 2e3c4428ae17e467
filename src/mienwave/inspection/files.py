"""Describe one EEG recording, video, feature table or model."""

import os
from pathlib import Path
from typing import Any

from mienwave.errors import InputError
from mienwave.inspection.summary import Summary, build_summary
from mienwave.io.eeg.sample_tables import NoWaveformError
from mienwave.io.features.row_times import MissingFrameRateError
from mienwave.io.files import PathLike, check_output
from mienwave.io.video.container import probe_video
from mienwave.issues import Issue
from mienwave.recordings.eeg import list_source_files, open_eeg
from mienwave.recordings.feature_tables import FeatureFile


def inspect_model(source: Any) -> Summary:
    from mienwave.models.description import describe_model
    from mienwave.models.inference import as_model

    return build_summary((), **describe_model(as_model(source)))


def inspect_video(path: Path) -> Summary:
    video = probe_video(path)
    properties = {key: value for key, value in vars(video).items() if key != "issues"}
    return build_summary(video.issues, kind="video", **properties, fps=video.fps)


def inspect_recording(
    source: Any, true_fps: float | None, plot: PathLike | None = None, **options: Any
) -> Summary:
    """Describe EEG, or a table without a waveform as features. ``options`` go to ``open_eeg``."""
    try:
        recording = open_eeg(source, **options)
    except NoWaveformError as error:
        if not isinstance(source, str | os.PathLike) or plot is not None:
            raise
        try:
            return _inspect_feature_table(Path(source), true_fps, error)
        except InputError as table_error:
            raise InputError(f"{error}\nAs a table of features: {table_error}") from None
    if plot is not None:
        from mienwave.report.recording_plot import plot_recording

        recording.check_electrodes()
        plot_recording(recording, check_output(plot, list_source_files(source), kind="plot"))
    return build_summary(
        recording.issues,
        kind="eeg",
        sfreq=recording.sfreq,
        duration=recording.duration,
        channels=list(recording.channels),
        peripheral=list(recording.peripheral),
        ignored=list(recording.ignored),
        epochs=len(recording.segments) if recording.find_segment(0) else 0,
        unreferenced=recording.unreferenced,
        events=[event._asdict() for event in recording.events],
    )


def _inspect_feature_table(path: Path, true_fps: float | None, error: NoWaveformError) -> Summary:
    file = FeatureFile(path)
    # A table that no known tool wrote may be EEG with incorrect times.
    issues = [] if file.format.is_video else [Issue("table_without_waveform", reason=str(error))]
    properties: dict[str, Any] = {"kind": "features", "tool": file.format.name or None}
    if len(file.recordings) > 1:
        properties["recordings"] = list(file.recordings)
        issues.append(file.multiple_recordings_issue)
    try:
        tables = [file.build_table(name, true_fps) for name in file.recordings]
        row_count, names = sum(len(table.time) for table in tables), tables[0].names
        duration = sum(float(table.time[-1]) for table in tables)
    except MissingFrameRateError as rate_error:
        row_count, names, duration = sum(map(len, file.recordings.values())), file.names, None
        issues.append(Issue("table_without_frame_rate", reason=str(rate_error)))
    properties |= {"rows": row_count, "duration": duration, "features": list(names)}
    return build_summary([*issues, *file.issues], **properties, ignored=list(file.ignored))
