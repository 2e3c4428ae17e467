"""Detect faces with YuNet or a Haar cascade, and crop their bounding boxes."""

import functools
import math
import threading
from abc import ABC, abstractmethod
from pathlib import Path
from typing import NamedTuple

import cv2
import numpy as np

from mienwave.errors import InputError, check_choice, emit_warning
from mienwave.face import yunet_file
from mienwave.issues import Issue

DETECTORS = ("auto", "yunet", "haar")
#: The side of the region around a lost face that is searched first, in sides of that face.
LOCAL_SEARCH_SCALE = 4.0
_LOCAL_SEARCH_LEVEL = -1  # The value of ``level`` in that search.
_WARP_FLAGS = cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP


class Box(NamedTuple):
    """A square by its centre and side, in pixels."""

    x: float
    y: float
    side: float

    def compute_distance(self, other: Box) -> float:
        """Return the distance between the centres, in sides of the smaller box."""
        return math.hypot(self.x - other.x, self.y - other.y) / min(self.side, other.side)

    def is_near(self, other: Box, max_distance: float = 0.6) -> bool:
        """Return True if both boxes could be one face in nearby frames."""
        ratio = self.side / other.side
        return self.compute_distance(other) < max_distance and 0.6 < ratio < 1 / 0.6

    def is_close(self, other: Box) -> bool:
        """Return True if the boxes differ by no more than the detector's jitter."""
        return self.compute_distance(other) < 0.1 and 0.87 < self.side / other.side < 1 / 0.87

    def has_overlap(self, other: Box) -> bool:
        """Return True if the smaller box's centre is within half a side of the larger one's."""
        return math.dist(self[:2], other[:2]) <= max(self.side, other.side) / 2

    def to_xywh(self) -> tuple[float, float, float, float]:
        return self.x - self.side / 2, self.y - self.side / 2, self.side, self.side


def downsample_image(image: np.ndarray, halving_count: int) -> np.ndarray:
    """Average 2x2 pixels repeatedly: 20 times as fast as area resampling by other ratios."""
    for _ in range(halving_count):
        image = cv2.resize(image, None, None, 0.5, 0.5, cv2.INTER_AREA)
    return image


def count_halvings(ratio: float, shape: tuple[int, ...]) -> int:
    """Return the number of halvings after which bilinear resampling can complete ``ratio``."""
    return max(int(min(ratio / 1.15, *shape)).bit_length() - 1, 0)


def crop_box(grey: np.ndarray, box: Box, size: int) -> np.ndarray:
    """Resample ``box`` to ``size`` x ``size`` pixels, replicating the image's border."""
    x, y, side, _ = box.to_xywh()
    halvings = count_halvings(side / size, grey.shape)
    stride = 1 << halvings
    # The patch is aligned to ``stride``, so that its downsampled pixels do not move with the box.
    top = min(max(int(y) // stride - 1, 0), grey.shape[0] // stride - 1) * stride
    left = min(max(int(x) // stride - 1, 0), grey.shape[1] // stride - 1) * stride
    span = (int(side) // stride + 4) * stride
    patch = downsample_image(grey[top : top + span, left : left + span], halvings)
    step = side / size / stride
    offset = (step - 1) / 2
    shift_x, shift_y = (x - left) / stride + offset, (y - top) / stride + offset
    matrix = np.array(((step, 0, shift_x), (0, step, shift_y)))
    return cv2.warpAffine(patch, matrix, (size, size), None, _WARP_FLAGS, cv2.BORDER_REPLICATE)


class Detector(ABC):
    """Detects faces in a whole frame, or in a region around a previous box."""

    #: The image's longer side at each pyramid level, from large faces to small.
    levels: tuple[int, ...]
    #: The patch around a tracked face: its side in pixels, and in sides of that face.
    patch: tuple[int, float]
    #: The side in pixels of the search around a lost face.
    local_search_size: int
    #: The downward shift and the scale from a detection to a crop, tuned on FER+ ``valid``.
    box_adjustment: tuple[float, float]

    def __init__(self) -> None:
        self._lock = threading.Lock()
        cv2.setNumThreads(1)  # On images this small, OpenCV's threads only busy-wait.

    @abstractmethod
    def _run_detector(self, image: np.ndarray, level: int | None) -> list[Box]:
        """Detect faces at a pyramid ``level``, or in a patch if it is None."""

    def _detect_boxes(
        self, image: np.ndarray, level: int | None, scale: float, left: float = 0, top: float = 0
    ) -> list[Box]:
        y_shift, size_factor = self.box_adjustment
        # Haar misses low-contrast faces, as in a dim room or against a window.
        image = cv2.normalize(image, np.empty_like(image), 0, 255, cv2.NORM_MINMAX)
        if level is not None:
            image = cv2.createCLAHE(4, (3, 3)).apply(image)
        with self._lock:
            boxes = self._run_detector(image, level)
        return [
            Box(left + x * scale, top + (y + y_shift * side) * scale, side * size_factor * scale)
            for x, y, side in boxes
        ]

    def _detect_around(
        self, grey: np.ndarray, box: Box, level: int | None, size: int, scale: float
    ) -> list[Box]:
        region = box._replace(side=box.side * scale)
        left, top, side, _ = region.to_xywh()
        return self._detect_boxes(crop_box(grey, region, size), level, side / size, left, top)

    def _detect_in_patch(self, grey: np.ndarray, box: Box) -> Box | None:
        boxes = self._detect_around(grey, box, None, *self.patch)
        return min(filter(box.is_near, boxes), key=box.compute_distance, default=None)

    def refine_box(self, grey: np.ndarray, box: Box) -> Box | None:
        """Return the face at about the position and size of ``box``, or None."""
        refined = self._detect_in_patch(grey, box)
        if refined is None or refined.is_close(box):
            return refined
        # The first patch may have truncated the face.
        return self._detect_in_patch(grey, refined) or refined

    def search_region(self, grey: np.ndarray, box: Box) -> list[Box]:
        """Search around ``box`` for faces of about its size, at a fraction of a level's cost."""
        size = self.local_search_size
        boxes = self._detect_around(grey, box, _LOCAL_SEARCH_LEVEL, size, LOCAL_SEARCH_SCALE)
        return [face for candidate in boxes if (face := self.refine_box(grey, candidate))]

    def search_frame(self, grey: np.ndarray, level: int) -> list[Box]:
        """Return the faces at one pyramid ``level`` that ``refine_box`` confirms."""
        max_side = max(grey.shape)
        if level and self.levels[level - 1] >= max_side:
            return []
        scale = max_side / self.levels[level]
        image = downsample_image(grey, count_halvings(scale, grey.shape))
        height, width = (max(round(side / scale), 1) for side in grey.shape)
        boxes = self._detect_boxes(cv2.resize(image, (width, height)), level, scale)
        return [face for box in boxes if (face := self.refine_box(grey, box))]


class HaarDetector(Detector):
    levels = (120, 240, 480, 960)
    patch = (40, 1.5)
    local_search_size = 104
    box_adjustment = (-0.02, 0.98)

    def __init__(self) -> None:
        super().__init__()
        # OpenCV cannot open every path on Windows, so Python reads the file.
        file = Path(cv2.data.haarcascades) / "haarcascade_frontalface_alt2.xml"  # type: ignore[attr-defined]
        storage = cv2.FileStorage(file.read_text("utf-8"), cv2.FILE_STORAGE_MEMORY)
        self._cascade = cv2.CascadeClassifier()
        self._cascade.read(storage.getFirstTopLevelNode())

    def _run_detector(self, image: np.ndarray, level: int | None) -> list[Box]:
        if level is None:
            scale, neighbors, min_size, max_size = 1.07, 2, (22, 22), (38, 38)
        else:
            scale, neighbors, min_size, max_size = 1.15, 1, (0, 0), (48, 48) if level else (0, 0)
        size = width, height = image.shape[::-1]
        # The cascade detects only upright faces, so small images are also tried rotated.
        for degrees in (0,) if level else (0, 22, -22):
            rotation = cv2.getRotationMatrix2D((width / 2, height / 2), degrees, 1)
            rotated = cv2.warpAffine(image, rotation, size, borderMode=cv2.BORDER_REPLICATE)
            boxes = self._cascade.detectMultiScale(rotated, scale, neighbors, 0, min_size, max_size)
            if len(boxes):
                inverse = cv2.invertAffineTransform(rotation)
                centres = [(inverse @ (x + w / 2, y + w / 2, 1), w) for x, y, w, _ in boxes]
                return [Box(float(x), float(y), float(side)) for (x, y), side in centres]
        return []


class YuNetDetector(Detector):
    levels = (160, 320, 640, 1280)
    patch = (64, 1.35)
    local_search_size = 128
    box_adjustment = (-0.05, 1.07)

    def __init__(self, weights: bytes) -> None:
        super().__init__()
        self._weights = np.frombuffer(weights, np.uint8)
        self._networks: dict[int | None, cv2.FaceDetectorYN] = {}  # Resizing one is slow.

    def _run_detector(self, image: np.ndarray, level: int | None) -> list[Box]:
        size = image.shape[::-1]
        if level not in self._networks:
            config = np.empty(0, np.uint8)
            # OpenCV 5 logs a warning about the default DNN target, which its own constructor sets.
            log_level = cv2.utils.logging.setLogLevel(cv2.utils.logging.LOG_LEVEL_ERROR)
            self._networks[level] = cv2.FaceDetectorYN.create("onnx", self._weights, config, size)
            cv2.utils.logging.setLogLevel(log_level)
            self._networks[level].setScoreThreshold(0.6 if level is None else 0.3)
        self._networks[level].setInputSize(size)
        _, detections = self._networks[level].detect(cv2.cvtColor(image, cv2.COLOR_GRAY2BGR))
        rows = [] if detections is None else detections[:, :4].tolist()
        return [Box(x + w / 2, y + h / 2, (w * h) ** 0.5) for x, y, w, h in rows if min(w, h) > 0]


def _require_yunet_weights() -> bytes:
    try:
        return yunet_file.load_yunet_weights(force_retry=True)
    except yunet_file.WeightsUnavailableError as cause:
        raise InputError(
            f"The detector YuNet is unavailable: {cause}. Save {yunet_file.FILE_NAME} (from "
            f"{yunet_file.REPOSITORY} on Hugging Face) in a directory and set MIENWAVE_MODELS to "
            "it, or use --detector haar."
        ) from cause


def resolve_detector(name: str) -> str:
    """Return ``"yunet"`` or ``"haar"``, warning if ``"auto"`` has to fall back."""
    if check_choice("detector", name, DETECTORS) == "yunet":
        _require_yunet_weights()
    if name != "auto":
        return name
    try:
        yunet_file.load_yunet_weights()
    except yunet_file.WeightsUnavailableError as cause:
        emit_warning(Issue("yunet_unavailable", reason=str(cause)))
        return "haar"
    return "yunet"


@functools.cache
def _build_detector(weights: bytes | None) -> Detector:
    return HaarDetector() if weights is None else YuNetDetector(weights)


def load_detector(name: str) -> Detector:
    """Return the process-wide detector ``name``, which has no state between images."""
    return _build_detector(None if resolve_detector(name) == "haar" else _require_yunet_weights())
