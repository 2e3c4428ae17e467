"""Compute a ``FaceTrack`` from video frames: track the face, then score its crops in batches."""

from collections import deque
from collections.abc import Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import replace
from itertools import islice, starmap
from typing import NamedTuple

import cv2
import numpy as np

from mienwave.errors import InputError, check_choice
from mienwave.face.cuts import downsample_scene, find_cuts
from mienwave.face.detection import Box, load_detector
from mienwave.face.expression import ExpressionModel
from mienwave.face.track import FIRST_NETWORK, FaceSettings, FaceTrack
from mienwave.face.tracker import FaceTracker
from mienwave.io.files import PathLike
from mienwave.io.video.frames import read_frames
from mienwave.io.video.image import to_grey_image

CROP_SIZE = 48
CHUNK_SIZE = 32  # Frames per network call.
TRACK_ARRAYS = ("scores", "embedding", "movements", "crops", "cuts", "in_view")


class FaceDetection(NamedTuple):
    """A face in one frame. ``scene`` and ``face_count`` are set only if ``keep`` needs them."""

    time: float
    box: Box
    crop: np.ndarray
    scene: np.ndarray | None
    face_count: int


type FrameResult = tuple[int, float, FaceDetection | None]  # With the frame's index and time.


class FaceReader:
    """Track and score one person's face in frames that arrive in chronological order.

    Parameters
    ----------
    settings : FaceSettings
        Its ``fps`` is ignored: every frame passed in is processed.
    model : ExpressionModel, optional
        Computes the scores and the embedding instead of ``settings.network``.

    Examples
    --------
    >>> reader = FaceReader(FaceSettings("haar", keep=("scores", "movements")))
    >>> reader.read(np.zeros((240, 320), np.uint8), time=0.0, frame=0).found
    array([False])
    """

    def __init__(self, settings: FaceSettings, model: ExpressionModel | None = None) -> None:
        self._keep = {check_choice("array", name, TRACK_ARRAYS) for name in settings.keep}
        self._model = self._movement_model = None
        if self._keep & {"scores", "embedding"}:
            self._model = model or ExpressionModel(network=settings.network)
        if "movements" in self._keep:
            if settings.network == FIRST_NETWORK:
                raise InputError(f"network={FIRST_NETWORK!r} has no movements. Use a later one.")
            builtin_model = ExpressionModel(network=settings.network)
            self._movement_model = self._model if self._model and not model else builtin_model
        self._crop_size = self._model.size if self._model else CROP_SIZE
        detector = load_detector(settings.detector)
        self._tracker = FaceTracker(detector, self._crop_size, settings.person)
        self._last_detection: list[FaceDetection] = []

    def read(self, grey: np.ndarray, time: float, frame: int) -> FaceTrack:
        """Return a one-row track for ``grey``, whose buffer the caller must not overwrite."""
        return self._score_track(self._build_track([self._process_frame(frame, time, grey)]))

    def iter_tracks(
        self, frames: Iterable[tuple[int, float, np.ndarray]], *, overlap: bool = True
    ) -> Iterator[FaceTrack]:
        """Yield the track of (index, time, grey image) ``frames`` in one or more chunks.

        With ``overlap``, the network runs in a second thread, concurrently with decoding.
        """
        rows = starmap(self._process_frame, frames)
        with ThreadPoolExecutor(1) as pool:
            pending: deque[Future[FaceTrack]] = deque()
            while len(batch := list(islice(rows, CHUNK_SIZE))) == CHUNK_SIZE:
                if overlap:
                    pending.append(pool.submit(self._score_track, self._build_track(batch)))
                else:
                    yield self._score_track(self._build_track(batch))
                if len(pending) > 2:
                    yield pending.popleft().result()
            last_chunk = self._score_track(self._build_track(batch))
            yield from (future.result() for future in pending)
            yield last_chunk

    def _process_frame(self, frame: int, time: float, grey: np.ndarray) -> FrameResult:
        if (face := self._tracker.track_frame(grey, time)) is None:
            return frame, time, None
        scene = downsample_scene(grey) if "cuts" in self._keep else None
        count = self._tracker.count_faces(grey, face[0], time) if "in_view" in self._keep else 0
        return frame, time, FaceDetection(time, *face, scene, count)

    def _build_track(self, rows: list[FrameResult]) -> FaceTrack:
        """Build a track with the arrays that need no network."""
        has_face = np.array([face is not None for *_, face in rows], bool)
        faces = [face for *_, face in rows if face]
        boxes = np.array([face.box.to_xywh() for face in faces], np.float32).reshape(-1, 4)
        crops = np.array([face.crop for face in faces], np.uint8)
        arrays: dict[str, np.ndarray] = {"crops": crops.reshape(-1, *[self._crop_size] * 2)}
        if "in_view" in self._keep:
            arrays["in_view"] = np.array([face.face_count for face in faces], np.uint8)
        if "cuts" in self._keep:
            arrays["cuts"] = np.zeros(0, bool)
            if faces:
                *fields, _ = zip(*(self._last_detection or faces[:1]), *faces, strict=True)
                arrays["cuts"] = find_cuts(*map(np.array, fields))
                self._last_detection = faces[-1:]
        return FaceTrack(
            frame=np.array([frame for frame, *_ in rows], np.int64),
            time=np.array([time for _, time, _ in rows], np.float64),
            boxes=_expand_rows(boxes, has_face, np.nan),
            **{name: _expand_rows(values, has_face, 0) for name, values in arrays.items()},
        )

    def _score_track(self, chunk: FaceTrack) -> FaceTrack:
        assert chunk.crops is not None
        has_face = chunk.found
        crops = chunk.crops[has_face]
        # A duplicated frame gives an identical crop, so its outputs are reused.
        is_new = np.ones(len(crops), bool)
        is_new[1:] = (crops[1:] != crops[:-1]).any(axis=(1, 2))
        arrays = {}
        if self._model:
            outputs = self._model.run(crops[is_new])
            if "scores" in self._keep:
                arrays["scores"] = outputs[0].astype(np.float32)
            if "embedding" in self._keep:
                arrays["embedding"] = outputs[1].astype(np.float16)
        if self._movement_model:
            if self._movement_model is not self._model:
                outputs = self._movement_model.run_session(_resize_crops(crops[is_new]))
            arrays["movements"], arrays["mouth_covered"] = outputs[2:]
        rows = is_new.cumsum() - 1
        for name, array in arrays.items():
            arrays[name] = _expand_rows(array[rows], has_face, np.nan)
        return replace(chunk, crops=chunk.crops if "crops" in self._keep else None, **arrays)


def _expand_rows(values: np.ndarray, has_face: np.ndarray, fill_value: float) -> np.ndarray:
    """Scatter ``values`` to the rows where ``has_face``, and fill the others."""
    rows = np.full((len(has_face), *values.shape[1:]), fill_value, values.dtype)
    rows[has_face] = values
    return rows


def _resize_crops(crops: np.ndarray) -> np.ndarray:
    """Resize the crops of a custom network to the built-in network's input size."""
    size = (CROP_SIZE, CROP_SIZE)
    if crops.shape[1:] == size:
        return crops
    resized = [cv2.resize(crop, size, interpolation=cv2.INTER_AREA) for crop in crops]
    return np.array(resized, np.uint8).reshape(-1, *size)


def stream_video(
    path: PathLike,
    settings: FaceSettings,
    *,
    start: float = 0.0,
    stop: float | None = None,
    threads: int | None = None,
    model: ExpressionModel | None = None,
) -> Iterator[FaceTrack]:
    """Yield the result of ``track_video`` in chunks, in constant memory."""
    frames = read_frames(path, start=start, stop=stop, fps=settings.fps, threads=threads)
    images = ((number, time, to_grey_image(frame)) for number, time, frame in frames)
    return FaceReader(settings, model).iter_tracks(images, overlap=threads != 1)


def track_video(
    path: PathLike,
    settings: FaceSettings,
    *,
    start: float = 0.0,
    stop: float | None = None,
    threads: int | None = None,
) -> FaceTrack:
    """Track and score one person's face in the half-open interval [``start``, ``stop``).

    Parameters
    ----------
    path : path
        A video or an image.
    settings : FaceSettings
    start, stop : float, optional
        Seconds after the video's first frame, as are the track's times.
    threads : int, optional
        The number of decoding threads; all cores by default. The result does not depend on it.

    Returns
    -------
    FaceTrack

    Examples
    --------
    >>> track = track_video("anna.mp4", FaceSettings("haar", keep=("movements",)), stop=2)
    >>> track.movement("yaw").shape
    (20,)
    """
    chunks = stream_video(path, settings, start=start, stop=stop, threads=threads)
    return FaceTrack.from_chunks(list(chunks))
