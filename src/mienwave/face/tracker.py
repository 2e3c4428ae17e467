"""Track one face across frames by position alone, without face recognition.

``Template`` updates the box between detections. ``FaceTracker`` reruns the detector locally, at
intervals that shorten as the correlation drops. ``FaceSearch`` scans the frame after a loss.
"""

import math
from collections.abc import Callable
from typing import NamedTuple

import cv2
import numpy as np

from mienwave.face.detection import Box, Detector, crop_box
from mienwave.io.video.options import parse_person

TEMPLATE_SIZE = 24
_PIXEL_OFFSETS = np.arange(TEMPLATE_SIZE, dtype=np.float32) - (TEMPLATE_SIZE - 1) / 2

#: The seconds between failed searches at each pyramid level. Smaller faces cost more to detect.
SEARCH_INTERVALS_S = (0.2, 0.4, 1.0, 2.0)
SEARCH_BURST_S = 0.3  # The burst allowance of that rate limit, just after a face is lost.
STATIC_SCENE_TIMEOUT_S = 5.0  # The interval between searches of an unchanged scene.
SIZE_PRIOR_TIMEOUT_S = 2.0  # How long a lost face is assumed to keep about its size.
MIN_FACE_PIXELS = 24  # The smallest side at which a level detects a face reliably.

#: Pairs of a minimum template correlation and the seconds between detections above it.
DETECTION_INTERVALS = ((0.97, 1.0), (0.9, 0.5), (0.8, 0.25), (0.7, 0.1))
#: An undetected face, such as a tilted one, is tracked above this correlation for this long.
HOLD_CORRELATION, HOLD_S = 0.8, 2.0
#: A face becomes the anchor once its detections span this time, which false positives seldom do.
ESTABLISHED_S = 0.25
#: How long the anchor's position stays reserved while a face elsewhere is tracked.
ANCHOR_TIMEOUT_S = 5.0
#: Counting faces searches the whole frame, which costs as much as seconds of tracking.
COUNT_INTERVAL_S = 10.0

#: For each value of ``person``, the sort key of a box in a frame of that width. The lowest wins.
_SORT_KEYS: dict[str, Callable[[Box, int], float]] = {
    "largest": lambda box, width: -box.side,
    "left": lambda box, width: box.x,
    "right": lambda box, width: -box.x,
    "centre": lambda box, width: abs(box.x - width / 2),
}


def _resize_crop(image: np.ndarray) -> np.ndarray:
    resized = cv2.resize(image, (TEMPLATE_SIZE, TEMPLATE_SIZE), None, 0, 0, cv2.INTER_AREA)
    return resized.astype(np.float32)


class Template:
    """One step of inverse compositional alignment (Lucas-Kanade) in shift and scale."""

    def __init__(self, image: np.ndarray) -> None:
        pixels = _resize_crop(image)
        gradient_x, gradient_y = (
            cv2.Sobel(pixels, -1, *order, scale=1 / 8, borderType=cv2.BORDER_REPLICATE)
            for order in ((1, 0), (0, 1))
        )
        gradient_scale = gradient_x * _PIXEL_OFFSETS + gradient_y * _PIXEL_OFFSETS[:, None]
        basis = np.array([pixels, gradient_x, gradient_y, gradient_scale]).reshape(4, -1)
        basis -= basis.mean(axis=1, keepdims=True)
        gram = basis @ basis.T
        projection = np.linalg.inv(gram + np.eye(4, dtype=np.float32)) @ basis
        normalized = basis[0] / math.sqrt(gram[0, 0] + 1)
        self._weights = np.array([*projection, normalized, np.ones_like(normalized)])

    def match_crop(self, image: np.ndarray, box: Box) -> tuple[float, Box]:
        """Return the template's correlation with ``image``, cropped at ``box``, and a new box."""
        pixels = _resize_crop(image).ravel()
        gain, shift_x, shift_y, scale_change, dot_product, total = (self._weights @ pixels).tolist()
        sum_of_squares = float(pixels @ pixels) - total * total / TEMPLATE_SIZE**2
        if sum_of_squares < TEMPLATE_SIZE**2 or gain <= 0:
            return 0.0, box
        step = box.side / TEMPLATE_SIZE / gain
        x, y = box.x - shift_x * step, box.y - shift_y * step
        updated_box = Box(x, y, box.side * (1 - min(max(scale_change / gain, -0.1), 0.1)))
        shift = max(updated_box.compute_distance(box), abs(updated_box.side / box.side - 1) / 2)
        # A tiny step would only add jitter, and a large one exceeds the linear approximation.
        return dot_product / math.sqrt(sum_of_squares), updated_box if 0.004 < shift < 0.25 else box


class TrackedFace(NamedTuple):
    box: Box
    crop: np.ndarray


class Anchor(NamedTuple):
    """The participant's last established box, with its frame and time."""

    box: Box
    grey: np.ndarray
    time: float


def _make_thumbnail(grey: np.ndarray) -> np.ndarray:
    stride = max(min(grey.shape) // 96, 1)
    sampled = cv2.resize(grey[::stride, ::stride], (128, 96))
    return cv2.resize(sampled, (64, 48), None, 0, 0, cv2.INTER_AREA)


def _compute_changed_fraction(first: np.ndarray, second: np.ndarray) -> float:
    """Return the fraction of pixels that differ by more than camera noise."""
    return np.count_nonzero(cv2.absdiff(first, second) > 8) / first.size


class FaceSearch:
    """A rate-limited search. It is scheduled in video time, so results do not depend on speed."""

    def __init__(self, detector: Detector, person: str) -> None:
        self._detector = detector
        self._person = parse_person(person)
        self._next_search_times = [-math.inf] * len(detector.levels)
        self._failed_searches: dict[int, tuple[np.ndarray, float]] = {}
        self._bystanders: list[tuple[Box, float]] = []

    def find_face(
        self, grey: np.ndarray, time: float, last_box: Box | None, anchor: Anchor | None
    ) -> Box | None:
        """Return the participant's box or None, given the last tracked box and the anchor."""
        thumbnail = _make_thumbnail(grey)
        levels = range(len(self._next_search_times))
        expected_level = self._get_expected_level(last_box, grey) if last_box else 0
        if anchor and time - anchor.time < SIZE_PRIOR_TIMEOUT_S:
            is_cut = _compute_changed_fraction(thumbnail, _make_thumbnail(anchor.grey)) > 0.6
            levels = levels if is_cut else levels[: expected_level + 1]
            if self._is_due(0, thumbnail, time):
                faces = self._detector.search_region(grey, anchor.box)
                if face := self._select_face(faces, time, anchor, grey.shape[1]):
                    self._reset_schedule(0)
                    return face
        for level in levels:
            if not self._is_due(level, thumbnail, time):
                continue
            faces = self._detector.search_frame(grey, level)
            if faces and self._person != "largest" and level + 1 in levels:
                faces += self._detector.search_frame(grey, level + 1)
            if face := self._select_face(faces, time, anchor, grey.shape[1]):
                self._reset_schedule(level)
                return face
            period = SEARCH_INTERVALS_S[level if level > expected_level else 0]
            due_time = max(self._next_search_times[level], time - SEARCH_BURST_S)
            self._next_search_times[level] = due_time + period
            self._failed_searches[level] = thumbnail, time
        return None

    def _select_face(
        self, faces: list[Box], time: float, anchor: Anchor | None, width: int
    ) -> Box | None:
        candidates = [face for face in faces if self._is_candidate(face, time, anchor)]
        target = anchor.box[:2] if anchor else self._person
        if isinstance(target, str):
            return min(candidates, key=lambda box: _SORT_KEYS[target](box, width), default=None)
        return min(candidates, key=lambda box: math.dist(target, box[:2]), default=None)

    def _reset_schedule(self, level: int) -> None:
        """Clear the rate limits up to ``level``, for the next time that the face is lost."""
        self._failed_searches.clear()
        self._next_search_times[: level + 1] = [-math.inf] * (level + 1)

    def count_faces(self, grey: np.ndarray, participant: Box) -> int:
        """Count the participant's face, and the others of at least about half its size."""
        faces = [participant]
        half_box = participant._replace(side=participant.side / 2)
        level_count = min(self._get_expected_level(half_box, grey) + 1, len(self._detector.levels))
        for level in range(level_count):
            for face in self._detector.search_frame(grey, level):
                if not any(face.has_overlap(counted) for counted in faces):
                    faces.append(face)
        return len(faces)

    def _get_expected_level(self, box: Box, grey: np.ndarray) -> int:
        required_size = MIN_FACE_PIXELS * max(grey.shape) / box.side
        return sum(size < required_size for size in self._detector.levels)

    def _is_due(self, level: int, thumbnail: np.ndarray, time: float) -> bool:
        if time < self._next_search_times[level]:
            return False
        last_thumbnail, last_time = self._failed_searches.get(level, (thumbnail, -math.inf))
        has_timed_out = time - last_time >= STATIC_SCENE_TIMEOUT_S
        return has_timed_out or _compute_changed_fraction(thumbnail, last_thumbnail) > 0

    def _is_candidate(self, face: Box, time: float, anchor: Anchor | None) -> bool:
        """Reject a face that was visible with the participant, or is not at pixel ``person``."""
        if anchor and anchor.box.is_near(face):
            return True
        recent = [item for item in self._bystanders if time - item[1] <= 2 * STATIC_SCENE_TIMEOUT_S]
        self._bystanders = [item for item in recent if not item[0].is_near(face, 1.5)]
        if anchor:
            anchor_frame_face = self._detector.refine_box(anchor.grey, face)
            is_bystander = anchor_frame_face and not anchor_frame_face.has_overlap(anchor.box)
            if is_bystander or len(self._bystanders) < len(recent):
                self._bystanders.append((face, time))
                return False
        if isinstance(self._person, str) or (anchor and anchor.box.is_near(face, 1.5)):
            return True
        return math.dist(self._person, face[:2]) < 0.75 * face.side


class FaceTracker:
    """Track one person through a video's frames, and crop the face to ``size`` pixels a side."""

    def __init__(self, detector: Detector, size: int, person: str) -> None:
        self._detector, self._size = detector, size
        self._search = FaceSearch(detector, person)
        self._box: Box | None = None
        self._template: Template | None = None
        self._anchor: Anchor | None = None
        # The times of this face's first and last detection, and of the last detector call.
        self._first_detection_time = self._last_detection_time = self._last_attempt_time = -math.inf
        self._last_count_time = -math.inf

    @property
    def _track_age(self) -> float:
        return self._last_detection_time - self._first_detection_time

    def track_frame(self, grey: np.ndarray, time: float) -> TrackedFace | None:
        """Return the face's box and crop in the next frame, or None."""
        face = self._locate_face(grey, time)
        if face is None:
            self._template = None
        elif self._track_age >= ESTABLISHED_S and not self._get_reserved_box(face.box, time):
            self._anchor = Anchor(face.box, grey, time)
        return face

    def count_faces(self, grey: np.ndarray, box: Box, time: float) -> int:
        """Count the faces in the frame, including ``box``; return 0 between scheduled counts."""
        if 0 <= time - self._last_count_time < COUNT_INTERVAL_S:
            return 0
        self._last_count_time = time
        return self._search.count_faces(grey, box)

    def _get_reserved_box(self, box: Box, time: float) -> Box | None:
        """Return the anchor's box if it has not timed out and ``box`` is elsewhere."""
        anchor = self._anchor
        if anchor and time - anchor.time < ANCHOR_TIMEOUT_S and not anchor.box.is_near(box, 1.0):
            return anchor.box
        return None

    def _locate_face(self, grey: np.ndarray, time: float) -> TrackedFace | None:
        if self._box is None:
            return self._start_track(self._search.find_face(grey, time, None, None), grey, time)
        correlation, tracked = self._track_template(self._box, grey)
        reserved_box = self._get_reserved_box(self._box, time)
        interval = next((s for minimum, s in DETECTION_INTERVALS if correlation > minimum), 0.0)
        interval = min(interval, 0.15 if reserved_box else self._track_age + 0.1)
        hold_s = min(HOLD_S, 2 * self._track_age + 0.2)
        can_hold = correlation > HOLD_CORRELATION and time - self._last_detection_time < hold_s
        was_detected = self._last_attempt_time == self._last_detection_time
        if 0 <= time - self._last_attempt_time < interval and (can_hold or was_detected):
            return tracked

        self._last_attempt_time = time
        if reserved_box and (recovered := self._detector.refine_box(grey, reserved_box)):
            return self._start_track(recovered, grey, time)
        if detected := self._detector.refine_box(grey, self._box):
            if self._template is None:
                return self._start_track(detected, grey, time)
            if detected.is_close(self._box):  # Detections jitter, and the template drifts.
                detected = Box(*((a + b) / 2 for a, b in zip(detected, self._box, strict=True)))
            return self._confirm_detection(detected, grey, time)
        if can_hold:
            return tracked
        box = self._search.find_face(grey, time, self._box, self._anchor)
        return self._start_track(box, grey, time)

    def _track_template(self, box: Box, grey: np.ndarray) -> tuple[float, TrackedFace | None]:
        """Update the box by template matching; return the correlation and the tracked face."""
        if self._template is None:
            return 0.0, None
        for _ in range(3):
            face = TrackedFace(box, crop_box(grey, box, self._size))
            correlation, box = self._template.match_crop(face.crop, box)
            if box.compute_distance(face.box) < 0.03:
                break
        if correlation > 0.5:
            self._box = box
        return correlation, face

    def _start_track(self, box: Box | None, grey: np.ndarray, time: float) -> TrackedFace | None:
        if box is None:
            return None
        if not (self._anchor and self._anchor.box.is_near(box)):
            self._first_detection_time = time
        return self._confirm_detection(box, grey, time)

    def _confirm_detection(self, box: Box, grey: np.ndarray, time: float) -> TrackedFace:
        image = crop_box(grey, box, self._size)
        self._box, self._template = box, Template(image)
        self._last_detection_time = self._last_attempt_time = time
        return TrackedFace(box, image)
