"""The ``faces`` table: stream its rows from videos and images, and write them as CSV."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np

from mienwave.errors import InputError, emit_warning
from mienwave.face.baseline import apply_baseline
from mienwave.face.blinks import iter_blink_chunks
from mienwave.face.engine import CHUNK_SIZE, stream_video
from mienwave.face.expression import ExpressionModel
from mienwave.face.track import MOVEMENTS, FaceSettings, FaceTrack
from mienwave.io.files import PathLike, format_csv_header, format_csv_rows, write_atomically
from mienwave.io.video.container import IMAGE_SUFFIXES, VIDEO_SUFFIXES, read_frame_times
from mienwave.io.video.frames import select_frames
from mienwave.issues import Issue
from mienwave.progress import track_progress
from mienwave.study.paths import list_files

_MAX_DIRECTORY_DEPTH = 12
#: Files that commonly accompany videos, and are skipped without a warning.
_IGNORED_SUFFIXES = {".bdf", ".csv", ".db", ".edf", ".ini", ".json", ".md", ".tsv", ".txt", ".xlsx"}

_BOX_COLUMNS = ("x", "y", "width", "height")
#: The columns before the scores, and those after the scores and the optional ``file``.
LEADING_COLUMNS = ("frame", "time", "face", *_BOX_COLUMNS, "expression")
TRAILING_COLUMNS = (MOVEMENTS[0], "blink", *MOVEMENTS[1:], "mouth_covered", "cut")
RESERVED_COLUMNS = {*LEADING_COLUMNS, "file", *TRAILING_COLUMNS}
#: The decimal places in the CSV file; five for all other columns.
_DECIMALS = dict.fromkeys(_BOX_COLUMNS, 1) | dict.fromkeys(MOVEMENTS[6:], 2) | {"time": 6}


class TableChunk(NamedTuple):
    """Consecutive rows. ``files`` is None unless the source is a directory."""

    track: FaceTrack
    blink: np.ndarray
    files: list[str] | None

    def to_columns(self, classes: Sequence[str]) -> dict[str, np.ndarray]:
        arrays, has_face = self.track.to_dict(), self.track.found
        labels = np.array(classes, object)[arrays["scores"].argmax(axis=1)]
        labels[~has_face] = None
        values = [arrays["frame"], arrays["time"], has_face.astype(int), *arrays["boxes"].T, labels]
        columns = dict(zip(LEADING_COLUMNS, values, strict=True))
        columns.update(zip(classes, arrays["scores"].T, strict=True))
        if self.files is not None:
            columns["file"] = np.array(self.files, object)
        eye_open, *movements = arrays["movements"].T
        cut = np.where(has_face, arrays["cuts"], np.nan)
        values = [eye_open, self.blink, *movements, arrays["mouth_covered"], cut]
        return columns | dict(zip(TRAILING_COLUMNS, values, strict=True))

    @staticmethod
    def from_chunks(chunks: list[TableChunk]) -> TableChunk:
        tracks, blinks, files = zip(*chunks, strict=True)
        file_column = None if files[0] is None else [name for names in files for name in names]
        return TableChunk(FaceTrack.from_chunks(tracks), np.concatenate(blinks), file_column)


def list_media_files(directory: Path) -> list[Path]:
    """List the videos and images in ``directory``, and warn of files with unknown suffixes."""
    files, unsupported = [], []
    for file in list_files(directory, _MAX_DIRECTORY_DEPTH):
        if file.suffix.lower() in VIDEO_SUFFIXES | IMAGE_SUFFIXES:
            files.append(file)
        elif file.suffix.lower() not in _IGNORED_SUFFIXES:
            unsupported.append(file.relative_to(directory).as_posix())
    if unsupported:
        emit_warning(Issue("unsupported_media_files", names=unsupported))
    if not files:
        raise InputError(f"{directory} contains no video or image. Check the path.")
    return files


@dataclass(frozen=True)
class MediaReader:
    """Reads files as chunks of the ``faces`` table. ``model`` is None for the built-in network."""

    settings: FaceSettings
    model: ExpressionModel | None
    classes: Sequence[str]
    baseline_interval: tuple[float, float] | None
    threads: int | None

    def iter_chunks(self, source: Path, files: list[Path]) -> Iterator[TableChunk]:
        """Yield the chunks of ``source`` or of its ``files``, and warn if none has a face."""
        chunks = self._read_directory(source, files) if source.is_dir() else self._read_file(source)
        has_face = False
        for chunk in chunks:
            has_face = has_face or bool(chunk.track.found.any())
            yield chunk
        if not has_face:
            emit_warning(Issue("no_face_in_source", path=source, person=self.settings.person))

    def _read_file(self, file: Path, name: str | None = None) -> Iterator[TableChunk]:
        frame_count = len(select_frames(read_frame_times(file), fps=self.settings.fps))
        tracks = stream_video(file, self.settings, threads=self.threads, model=self.model)
        if name is None:
            tracks = track_progress(tracks, "Reading faces", frame_count // CHUNK_SIZE + 1)
        if self.baseline_interval:
            tracks = apply_baseline(tracks, self.baseline_interval, self.classes, file)
        for track, blink in iter_blink_chunks(tracks):
            yield TableChunk(track, blink, None if name is None else [name] * len(blink))

    def _read_directory(self, directory: Path, files: list[Path]) -> Iterator[TableChunk]:
        error_count = 0
        for file in track_progress(files, "Reading faces"):
            try:
                read_frame_times(file)
            except InputError as error:
                emit_warning(Issue("media_file_skipped", reason=str(error)))
                error_count += 1
                continue
            yield from self._read_file(file, file.relative_to(directory).as_posix())
        if error_count == len(files):
            raise InputError(f"No video or image in {directory} can be read. Copy them again.")


def write_chunks(
    chunks: Iterable[TableChunk], classes: Sequence[str], output: PathLike
) -> Iterator[TableChunk]:
    """Yield each chunk after appending it to a CSV file, which becomes ``output`` at the end.

    This avoids pandas, whose import takes longer than reading a short clip.
    """
    with write_atomically(output) as path, path.open("w", encoding="utf-8", newline="") as file:
        for index, chunk in enumerate(chunks):
            columns = chunk.to_columns(classes)
            if not index:
                file.write(format_csv_header(list(columns)))
            file.write(format_csv_rows([_round_column(*item) for item in columns.items()]))
            yield chunk


def _round_column(name: str, column: np.ndarray) -> np.ndarray:
    if name in ("blink", "cut"):
        return np.where(np.isnan(column), np.array(None), (column == 1).astype(int))
    if column.dtype.kind != "f":
        return column
    return column.astype(float).round(_DECIMALS.get(name, 5))
