"""Write a copy of a video with an overlay of the face's box, expression and movements."""

from collections.abc import Sequence
from fractions import Fraction

import av
import cv2
import numpy as np

from mienwave.face.table import TableChunk
from mienwave.face.track import MOVEMENT_STDS, MOVEMENTS
from mienwave.io.files import PathLike, write_atomically
from mienwave.io.outputs import VIDEO_COMMENT
from mienwave.io.video.container import probe_video
from mienwave.io.video.frames import read_frames
from mienwave.io.video.image import to_bgr_image

ANNOTATION_SUFFIXES = (".mp4", ".mov", ".mkv")
_TIME_BASE = Fraction(1, 90_000)
_BLACK, _YELLOW = (0, 0, 0), (66, 228, 240)
_BAR_MOVEMENTS = MOVEMENTS[:6]
_BAR_RANGE_STDS = 2.0  # The deviation from the person's median at which a bar is full.


def _draw_text(image: np.ndarray, text: str, origin: tuple[int, int], font_scale: float) -> None:
    line_width = max(round(2 * font_scale), 1)
    font = cv2.FONT_HERSHEY_SIMPLEX
    for colour, thickness in ((_BLACK, line_width + 2), (_YELLOW, line_width)):
        cv2.putText(image, text, origin, font, font_scale, colour, thickness, cv2.LINE_AA)


def _draw_head(image: np.ndarray, box: np.ndarray, degrees: np.ndarray, line_width: int) -> None:
    """Draw the head's direction, and a short line that shows its roll."""
    yaw, pitch, roll = np.radians(degrees)
    centre, side = box[:2] + box[2:] / 2, box[2]
    x_axis, y_axis = np.array([[np.cos(roll), np.sin(roll)], [np.sin(roll), -np.cos(roll)]])
    direction = np.sin(yaw) * np.cos(pitch) * x_axis + np.sin(pitch) * y_axis
    offsets = np.array([[0 * direction, 0.8 * direction], [-0.08 * x_axis, 0.08 * x_axis]])
    lines = (centre + side * offsets).round().astype(np.int32)
    cv2.polylines(image, list(lines), False, _YELLOW, line_width, cv2.LINE_AA)


def _draw_bars(image: np.ndarray, lengths: np.ndarray, font_scale: float) -> None:
    """Draw a labelled bar from -1 to 1 for each movement, in the lower left corner."""
    step = round(36 * font_scale)
    zero_x, radius = 9 * step, 2 * step
    for index, (name, length) in enumerate(zip(_BAR_MOVEMENTS, lengths, strict=True)):
        y = len(image) - (len(_BAR_MOVEMENTS) - index) * step
        bottom = y + step // 2
        _draw_text(image, name, (step // 2, bottom), font_scale)
        cv2.rectangle(image, (zero_x - radius, y), (zero_x + radius, bottom), _BLACK, -1)
        cv2.rectangle(image, (zero_x, y), (zero_x + round(radius * length), bottom), _YELLOW, -1)


def _draw_overlay(
    image: np.ndarray, face: dict[str, np.ndarray], classes: Sequence[str], medians: np.ndarray
) -> None:
    """Draw one row of a track's arrays, and its ``blink`` flag, on ``image``."""
    line_width = max(round(max(image.shape) / 500), 1)
    x, y, caption = 4 * line_width, 0, "no face"
    if not np.isnan(face["boxes"][0]):
        x, y, width, height = face["boxes"].round().astype(int).tolist()
        cv2.rectangle(image, (x, y, width, height), _YELLOW, line_width)
        _draw_head(image, face["boxes"], face["movements"][len(_BAR_MOVEMENTS) :], line_width)
        stds = [MOVEMENT_STDS[name] for name in _BAR_MOVEMENTS]
        lengths = (face["movements"] - medians)[: len(stds)] / stds
        _draw_bars(image, (lengths / _BAR_RANGE_STDS).clip(-1, 1), max(len(image) / 1100, 0.25))
        caption = f"{classes[int(face['scores'].argmax())]} {face['scores'].max():.2f}"
        caption += ", blink" if face["blink"] == 1 else ""
    origin = max(x, 0), max(y - 5 * line_width, 16 * line_width)
    _draw_text(image, caption, origin, line_width / 2)


def annotate_video(
    video: PathLike, rows: TableChunk, classes: Sequence[str], output: PathLike, fps: float | None
) -> None:
    """Write the frames tracked at ``fps``, upright, with their timestamps and without audio."""
    track, arrays = rows.track, rows.track.to_dict() | {"blink": rows.blink}
    movements = arrays["movements"][track.found]
    medians = np.median(movements, axis=0) if len(movements) else np.zeros(len(MOVEMENTS))
    info = probe_video(video)
    rate = Fraction(min(fps or info.fps, info.fps)).limit_denominator(1001)
    with write_atomically(output) as path, av.open(str(path.absolute()), "w") as container:
        container.metadata["comment"] = VIDEO_COMMENT
        stream = container.add_stream("h264", rate=rate or 1, options={"preset": "veryfast"})
        encoder = stream.codec_context
        encoder.width, encoder.height = (side + side % 2 for side in (info.width, info.height))
        encoder.pix_fmt = "yuv420p"
        stream.time_base = stream.codec_context.time_base = _TIME_BASE
        pts = -1
        for number, time, frame in read_frames(video, fps=fps):
            image, row = to_bgr_image(frame), np.searchsorted(track.frame, number)
            if row < len(track.frame) and track.frame[row] == number:
                face = {name: array[row] for name, array in arrays.items()}
                _draw_overlay(image, face, classes, medians)
            output_frame = av.VideoFrame.from_ndarray(image, format="bgr24")
            pts = max(round(time / _TIME_BASE), pts + 1)
            output_frame.pts, output_frame.time_base = pts, _TIME_BASE
            container.mux(stream.encode(output_frame))
        container.mux(stream.encode())
