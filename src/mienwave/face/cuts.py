"""Detect cuts to another scene or person by comparing consecutive frames.

The thresholds lie between the values measured on concatenated clips of different people and those
of a face that starts to smile within one frame. No face is identified.
"""

import cv2
import numpy as np

#: A cut exceeds both this displacement, in box sides, and this speed, in box sides per second.
MAX_DISPLACEMENT, MAX_SPEED = 0.2, 4.0
#: The minimum correlation with the previous frame: of the face above the mouth, and of the scene.
MIN_FACE_CORRELATION, MIN_SCENE_CORRELATION = 0.6, 0.7
_NOISE_STD = 3.0  # Grey levels. Two images with less variation count as correlated.
_SCENE_SIZE = (24, 18)


def downsample_scene(grey: np.ndarray) -> np.ndarray:
    """Sample a coarse grid of a frame's pixels."""
    return cv2.resize(grey, _SCENE_SIZE, None, 0, 0, cv2.INTER_NEAREST)


def _correlate_consecutive(images: np.ndarray) -> np.ndarray:
    """Return each image's correlation with the previous one, which is invariant to brightness."""
    pixels = images.reshape(len(images), -1).astype(np.float32)
    pixels -= pixels.mean(axis=1, keepdims=True)
    noise_floor = _NOISE_STD**2 * pixels.shape[1]
    power = np.einsum("ij,ij->i", pixels, pixels) + noise_floor
    cross_power = np.einsum("ij,ij->i", pixels[1:], pixels[:-1]) + noise_floor
    return cross_power / np.sqrt(power[1:] * power[:-1])


def find_cuts(
    times: np.ndarray, boxes: np.ndarray, crops: np.ndarray, scenes: np.ndarray
) -> np.ndarray:
    """Return whether a cut precedes each detection after the first, shape (n - 1,).

    The rows of ``boxes`` begin with x, y and side; ``scenes`` come from ``downsample_scene``.
    """
    displacement = np.hypot(*np.diff(boxes[:, :2], axis=0).T) / boxes[1:, 2]
    jumped = displacement > np.maximum(MAX_DISPLACEMENT, MAX_SPEED * np.diff(times))
    upper_faces = crops[:, : round(0.58 * crops.shape[1])]
    face_changed = _correlate_consecutive(upper_faces) < MIN_FACE_CORRELATION
    return jumped | face_changed | (_correlate_consecutive(scenes) < MIN_SCENE_CORRELATION)
