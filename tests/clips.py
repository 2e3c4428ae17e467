"""Build small videos with known content, from the simulator's averaged faces."""

from fractions import Fraction
from functools import cache
from importlib.resources import files

import av
import cv2
import numpy as np

BACKGROUND_LEVEL = 110
FAST_CODEC_OPTIONS = {
    "libx264": {"preset": "veryfast"},
    "libx265": {"preset": "ultrafast", "x265-params": "log-level=none:pools=none"},
    "libvpx": {"deadline": "realtime", "b": "1M"},
}


@cache
def load_portrait(expression, person, closed=0):
    with np.load(files("mienwave.study.simulator") / "faces.npz") as file:
        index = person, file["expressions"].tolist().index(expression)
        return (file["images"][index] + closed * file["lids"][index]).astype(np.uint8)


def draw_scene(*faces, size=(320, 240), closed=0, person=0):
    """Draw faces, each (x, y, side) or (x, y, side, expression), with lids ``closed`` 0 to 1."""
    image = np.full(size[::-1], BACKGROUND_LEVEL, np.float32)
    taper = np.interp(np.abs(np.arange(64) - 31.5), (24, 31.5), (1, 0)).astype(np.float32)
    for x, y, side, *expression in faces:
        face = np.pad(load_portrait(*expression or ["neutral"], person, closed), 8, "edge").astype(
            np.float32
        )
        scale = side / 48
        transform = np.array(
            [[scale, 0, x - 0.5 - 31.5 * scale], [0, scale, y - 0.5 - 31.5 * scale]]
        )
        alpha = cv2.warpAffine(np.outer(taper, taper), transform, size)
        image += (cv2.warpAffine(face, transform, size, flags=cv2.INTER_CUBIC) - image) * alpha
    return image.clip(0, 255).astype(np.uint8)


def write_clip(
    path,
    images,
    *,
    fps=10,
    times=None,
    codec="libx264",
    pixels="yuv420p",
    options=None,
    muxer=None,
    turn=None,
):
    """Encode grey images at ``fps``, or at ``times``. ``turn`` is (degrees, mirrored)."""
    rate = fps if times is None else 1000
    with av.open(str(path), "w", options=muxer or {}) as container:
        stream = container.add_stream(
            codec, rate, {**FAST_CODEC_OPTIONS.get(codec, {}), **(options or {})}
        )
        stream.codec_context.height, stream.codec_context.width = images[0].shape
        stream.codec_context.pix_fmt, stream.codec_context.thread_count = pixels, 1
        if turn:
            stream.set_display_rotation(turn[0], hflip=turn[1])
        for index, image in enumerate(images):
            frame = av.VideoFrame.from_ndarray(cv2.cvtColor(image, cv2.COLOR_GRAY2RGB), "rgb24")
            frame.pts = index if times is None else round(times[index] * 1000)
            frame.time_base = Fraction(1, rate)
            container.mux(stream.encode(frame))
        container.mux(stream.encode())
    return path
