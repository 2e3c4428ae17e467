"""Find the markers of a video or a face table, and map them to an EEG recording's clock."""

from dataclasses import astuple, dataclass, fields
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from mienwave.alignment.recording import align_recording
from mienwave.alignment.video import EyeSignal
from mienwave.errors import InputError, emit_warning
from mienwave.face.markers import Marker, MarkerRule, find_table_markers
from mienwave.face.track import MOVEMENTS, FaceSettings, FaceTrack
from mienwave.io.eeg.recording import EegRecording
from mienwave.io.eeg.timing import ClockMapping
from mienwave.io.files import PathLike, check_input_file
from mienwave.io.outputs import make_annotation_extras
from mienwave.io.samples import FeatureTable
from mienwave.io.tables.cells import TABLE_SUFFIXES
from mienwave.issues import Issue
from mienwave.labels import EXPRESSIONS
from mienwave.progress import track_progress
from mienwave.recordings.feature_tables import read_feature_files
from mienwave.study.clocks import (
    VideoSync,
    build_piecewise_sync,
    fit_event_sync,
    is_blink_sync,
    map_to_recording_clock,
)
from mienwave.study.events import find_event_onsets

if TYPE_CHECKING:
    import mne


@dataclass(frozen=True)
class MarkerSet:
    """Markers, and the EEG at them.

    Attributes
    ----------
    table : DataFrame
        ``onset, duration, expression, confidence``, in seconds from the video's first frame. The
        table of a directory of videos also gives ``file``.
    offset : float
        The time of that frame, in seconds from the EEG's first sample.
    epochs : mne.Epochs or None
        None without EEG, or without a marker to cut at.
    clock : ClockMapping or None
        With ``sync``, the mapping from the video's clock to the EEG's.
    """

    table: pd.DataFrame
    offset: float = 0.0
    epochs: mne.Epochs | None = None
    clock: ClockMapping | None = None

    @property
    def eeg_onsets(self) -> np.ndarray:
        """Each marker's time in seconds from the EEG's first sample."""
        onsets = self.table["onset"].to_numpy()
        return onsets + self.offset if self.clock is None else self.clock(onsets)

    @property
    def events(self) -> pd.DataFrame:
        """The markers as a BIDS events table, on the EEG's clock."""
        shifted = self.table.assign(onset=self.eeg_onsets.round(6))
        return shifted.rename(columns={"expression": "trial_type"})

    @property
    def annotations(self) -> mne.Annotations:
        """The markers on the EEG's clock, for ``raw.set_annotations``."""
        from mne import Annotations

        onsets, durations = self.events["onset"].tolist(), self.table["duration"].tolist()
        names = self.table["expression"].tolist()
        return Annotations(onsets, durations, names, extras=make_annotation_extras(names))


def read_face_tables(
    video: PathLike | pd.DataFrame, head: str, detector: str, person: str, true_fps: float | None
) -> dict[str, FeatureTable]:
    """Return the columns of ``faces`` by file name, which is empty for a single video."""
    if not isinstance(video, pd.DataFrame) and Path(video).suffix.lower() not in TABLE_SUFFIXES:
        if true_fps is not None:
            raise InputError("--true-fps applies to a table of frame numbers, not to a video.")
        return {"": _read_video(video, head, detector, person)}
    if head != "softmax":
        raise InputError(f"head={head!r} needs the video itself, not a table of scores.")
    tables, issues = read_feature_files(video, true_fps, extra_columns=("cut",))
    for issue in issues:
        emit_warning(issue)
    return tables


def _read_video(video: PathLike, head: str, detector: str, person: str) -> FeatureTable:
    """Return the columns of the ``faces`` table that marker detection reads."""
    from mienwave.face.detection import resolve_detector
    from mienwave.face.engine import stream_video

    keep = ("embedding" if head == "sparse" else "scores", "movements", "cuts")
    settings = FaceSettings(resolve_detector(detector), keep=keep, person=person)
    chunks = stream_video(check_input_file(video), settings)
    track = FaceTrack.from_chunks(list(track_progress(chunks, "Reading faces"))).to_dict()
    if head == "sparse":
        from mienwave.face.sparse import predict_sparse_scores  # It imports scikit-learn.

        track["scores"] = predict_sparse_scores(track["embedding"])
    columns = [track[name] for name in ("scores", "movements", "mouth_covered")]
    columns.append(np.where(np.isnan(track["boxes"][:, 0]), np.nan, track["cuts"]))
    names = (*EXPRESSIONS, *MOVEMENTS, "mouth_covered", "cut")
    return FeatureTable(track["time"], np.column_stack(columns), names)


def build_marker_table(videos: dict[str, FeatureTable], rule: MarkerRule, on: str) -> pd.DataFrame:
    """Return ``MarkerSet.table`` for the result of ``read_face_tables``."""
    tables = []
    for name, faces in videos.items():
        rows = [astuple(marker) for marker in find_table_markers(faces, rule, on)]
        table = pd.DataFrame(rows, columns=[field.name for field in fields(Marker)])
        table = table.astype({"onset": float, "duration": float, "confidence": float}).round(6)
        tables.append(table.assign(file=name) if name else table)
    return pd.concat([table for table in tables if len(table)] or tables[:1], ignore_index=True)


def warn_no_markers(videos: dict[str, FeatureTable], epochs: PathLike | None) -> None:
    has_face = np.concatenate([np.isfinite(faces.values).any(axis=1) for faces in videos.values()])
    found, total = has_face.sum(), len(has_face)
    emit_warning(Issue("no_markers_found", epochs=epochs, face_count=found, frame_count=total))


def find_event_time(recording: EegRecording, event: str) -> float:
    """Return the time in seconds of the first occurrence of ``event``."""
    if not (onsets := find_event_onsets(recording, event)):
        names = ", ".join(sorted({candidate.name for candidate in recording.events})[:20]) or "none"
        raise InputError(f"{recording.name} has no event {event!r}. Its events are: {names}.")
    if len(onsets) > 1:
        issue = Issue("repeated_start_event", count=len(onsets), event=event, onset_s=onsets[0])
        emit_warning(issue)
    return onsets[0]


def synchronize_markers(
    table: pd.DataFrame,
    sync: PathLike,
    recording: EegRecording,
    video: PathLike | pd.DataFrame,
    faces: FeatureTable,
) -> MarkerSet:
    """Align by a table of events or by the blinks in ``faces``, and drop unaligned markers."""
    if is_blink_sync(sync):
        name = "The table" if isinstance(video, pd.DataFrame) else video
        eyes = EyeSignal(name, FaceSettings(), table=faces)
        video_sync = build_piecewise_sync(align_recording(recording, eyes).segments)
    else:
        issues: list[Issue] = []
        video_sync = fit_event_sync(Path(sync), issues)
        for issue in issues:
            emit_warning(issue)
        if video_sync.valid_intervals is None:
            clock = map_to_recording_clock(video_sync.clock, faces.time[-1], recording, Path(sync))
            video_sync = VideoSync(clock)
    is_aligned, clock = video_sync.is_aligned(table["onset"].to_numpy()), video_sync.clock
    if not is_aligned.all():
        emit_warning(Issue("unaligned_markers", count=np.count_nonzero(~is_aligned)))
    return MarkerSet(table[is_aligned].reset_index(drop=True), float(clock(0.0)), clock=clock)
