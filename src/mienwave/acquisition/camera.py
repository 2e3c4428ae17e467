"""A webcam, through OpenCV."""

import sys
import time
from pathlib import Path

import av
import cv2

from mienwave.acquisition.clock import AcquisitionClock
from mienwave.acquisition.source import Frame, Source
from mienwave.errors import InputError

_WIDTH, _HEIGHT, _FPS = 800, 600, 25  # As in Huang 2017. A camera uses its nearest mode.
_BACKEND = {"win32": cv2.CAP_DSHOW, "darwin": cv2.CAP_AVFOUNDATION}.get(sys.platform, cv2.CAP_V4L2)
_LINUX_CAMERAS = Path("/sys/class/video4linux")


def list_cameras() -> dict[int, str]:
    """Return the camera names by index, without opening any camera."""
    if sys.platform not in ("win32", "darwin"):
        # A camera also has metadata nodes, whose index attribute is nonzero.
        nodes = [n for n in _LINUX_CAMERAS.glob("video*") if int((n / "index").read_text()) == 0]
        return dict(sorted((int(n.name[5:]), (n / "name").read_text().strip()) for n in nodes))
    try:
        devices = av.enumerate_input_devices("dshow" if sys.platform == "win32" else "avfoundation")
    except ValueError, av.FFmpegError:
        return {}
    names = [device.description for device in devices if "video" in device.media_types]
    return dict(enumerate(name for name in names if not name.startswith("Capture screen")))


class Camera(Source[Frame]):
    """A camera whose frames are timestamped on arrival."""

    def __init__(self, index: int) -> None:
        self.name, self._index = f"camera:{index}", index
        self._capture: cv2.VideoCapture | None = None
        self._cameras: dict[int, str] | None = None
        self._shape: tuple[int, ...] = ()

    def open(self) -> None:
        # Indices shift when a camera is unplugged, so this index may now be another camera.
        cameras = list_cameras()
        if self._cameras is not None and cameras != self._cameras:
            raise InputError("the set of connected cameras has changed since the start")
        capture = self._capture = cv2.VideoCapture(self._index, _BACKEND)
        capture.set(cv2.CAP_PROP_FRAME_WIDTH, _WIDTH)
        capture.set(cv2.CAP_PROP_FRAME_HEIGHT, _HEIGHT)
        capture.set(cv2.CAP_PROP_FPS, _FPS)
        capture.set(cv2.CAP_PROP_FOURCC, cv2.VideoWriter.fourcc(*"MJPG"))  # Raw is too slow on USB.
        success, image = capture.read()
        if not success:
            raise InputError(
                f"{self.name} returns no frame. See `mienwave devices`, close other programs that "
                "use it, and allow this terminal to use the camera in the system's settings."
            )
        if self._shape not in ((), image.shape):
            raise InputError(f"the frame shape changed from {self._shape} to {image.shape}")
        self._cameras, self._shape = cameras, image.shape
        self.device = cameras.get(self._index, "")

    def read(self, clock: AcquisitionClock) -> list[Frame]:
        assert self._capture
        grabbed = self._capture.grab()
        timestamp = time.perf_counter()
        success, image = self._capture.retrieve()
        if _BACKEND == cv2.CAP_DSHOW:  # DirectShow blocks in retrieve, not in grab.
            timestamp = time.perf_counter()
        if not (grabbed and success):
            raise ConnectionError("no frame was received")
        grey = cv2.cvtColor(image, cv2.COLOR_BGR2GRAY)
        return [Frame(clock.from_timestamp(timestamp), image, grey)]

    def close(self) -> None:
        if self._capture:
            self._capture.release()
