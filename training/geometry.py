"""Define each movement on the landmarks of MediaPipe's face mesh (x right, y down, z away)."""

import numpy as np

#: Symmetric landmarks: eye corners and lids, brows, nostrils, cheeks, lips and jaw.
#: A landmark on the midline is paired with itself.
PAIRS = np.array(
    [
        *((33, 263), (133, 362), (159, 386), (145, 374)),
        *((107, 336), (55, 285), (105, 334), (70, 300)),
        *((129, 358), (50, 280), (206, 426), (61, 291), (40, 270), (91, 321), (172, 397)),
        *((middle, middle) for middle in (1, 0, 13, 14, 17, 152)),
    ]
)


def _normalise_vectors(vectors: np.ndarray) -> np.ndarray:
    return vectors / np.linalg.norm(vectors, axis=-1, keepdims=True)


def compute_head_axes(points: np.ndarray) -> np.ndarray:
    """Return the head's axes as rows (n, 3, 3): across the eyes, down the face, into the head."""
    x_axis = _normalise_vectors(points[:, 263] - points[:, 33])
    z_axis = _normalise_vectors(np.cross(x_axis, points[:, 152] - points[:, 10]))
    return np.stack([x_axis, np.cross(z_axis, x_axis), z_axis], axis=1)


def to_head_frame(points: np.ndarray) -> np.ndarray:
    """Return landmarks in the head's frame, in units of the outer eye corners' distance."""
    span = np.linalg.norm(points[:, 263] - points[:, 33], axis=1)
    centred = points - points[:, [33, 263]].mean(axis=1, keepdims=True)
    return centred @ compute_head_axes(points).transpose(0, 2, 1) / span[:, None, None]


def compute_movements(points: np.ndarray) -> dict[str, np.ndarray]:
    """Measure every movement on points of shape (n, 468, 3). The docs give the units and signs."""
    face = to_head_frame(points)
    x_axis, y_axis, _ = compute_head_axes(points).transpose(1, 2, 0)

    def measure_distance(first: int, second: int) -> np.ndarray:
        return np.linalg.norm(face[:, first] - face[:, second], axis=1)

    def measure_height(upper: list[int], lower: list[int]) -> np.ndarray:
        return face[:, lower, 1].mean(axis=1) - face[:, upper, 1].mean(axis=1)

    eyes = (
        measure_distance(159, 145) / measure_distance(33, 133),
        measure_distance(386, 374) / measure_distance(263, 362),
    )
    return {
        "eye_open": np.mean(eyes, axis=0),
        "brow_inner": measure_height([107, 336], [133, 362]),
        "brow_outer": measure_height([70, 300], [33, 263]),
        "mouth_width": measure_distance(61, 291),
        "lip_corner": measure_height([61, 291], [13]),
        "mouth_open": measure_distance(13, 14),
        "yaw": np.degrees(np.arcsin(x_axis[2])),
        "pitch": np.degrees(np.arcsin(-y_axis[2] / np.hypot(x_axis[0], x_axis[1]))),
        "roll": np.degrees(np.arctan2(x_axis[1], x_axis[0])),
    }
