"""Convert a decoded frame to an upright image."""

import struct

import av
import numpy as np
from av.sidedata.sidedata import SideDataContainer

# Pixel formats whose first plane is 8-bit luma.
_LUMA_PLANE_FORMATS = frozenset(
    ["gray", "nv12", "nv21", "nv16", "nv24", "yuva420p"]
    + [f"yuv{full}{layout}p" for full in ("", "j") for layout in (410, 411, 420, 422, 440, 444)]
)


def apply_display_matrix(image: np.ndarray, frame: av.VideoFrame) -> np.ndarray:
    """Return a view of ``image``, rotated and mirrored by the display matrix of ``frame``."""
    # frame.side_data creates a reference cycle, and frame.rotation reports a mirror as a rotation.
    side_data = SideDataContainer(frame)  # type: ignore[call-arg]
    matrix = side_data.get("DISPLAYMATRIX") if len(side_data) else None  # A failed look-up is slow.
    if matrix is None:
        return image
    a, b, _, c, d = struct.unpack_from("5i", bytes(matrix))
    if abs(b) > abs(a):
        image, a, d = image.swapaxes(0, 1), c, b
    return image[:: -1 if d < 0 else 1, :: -1 if a < 0 else 1]


def to_grey_image(frame: av.VideoFrame) -> np.ndarray:
    """Return the upright luma as uint8, of shape (height, width).

    For 8-bit video this is a view of the decoder's buffer: do not write to it. Levels stay as
    stored (16-235 or 0-255), since the detectors and the network normalise contrast.
    """
    pixel_format = frame.format
    if pixel_format.name in _LUMA_PLANE_FORMATS:
        plane = frame.planes[0]
        if plane.line_size > 0:
            shape, strides = (frame.height, frame.width), (plane.line_size, 1)
            return apply_display_matrix(np.ndarray(shape, np.uint8, plane, strides=strides), frame)
    return apply_display_matrix(frame.to_ndarray(format="gray"), frame)


def to_bgr_image(frame: av.VideoFrame) -> np.ndarray:
    """Return an upright copy in BGR order, of shape (height, width, 3)."""
    return apply_display_matrix(frame.to_ndarray(format="bgr24"), frame).copy()
