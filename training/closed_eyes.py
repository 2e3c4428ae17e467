"""Add eyelids to the simulator's faces: the anonymous mean of 100 FER+ faces with closed eyes.

Run it after ``average_faces.py``, and after ``mesh.py`` has computed the landmarks of those faces.
"""

import argparse
from pathlib import Path

import cv2
import geometry
import numpy as np
from average_faces import OUTPUT, drop_duplicates, standardise_images, to_grey_images

from mienwave.face import ExpressionModel

N_AVERAGED = 100
EYES = ((33, 133), (362, 263))  # Each eye's corners.
LID_RADII = (6.0, 4.5)  # Half the width and height in pixels of the oval that is replaced.
LASH_SHIFT = 0.8  # Pixels by which the lashes are lowered, so that they meet the lower lid.


def align_eyes(image: np.ndarray, points: np.ndarray, target: np.ndarray) -> np.ndarray:
    """Warp an image so that its eye corners in ``points`` match those in ``target``."""
    corners = np.ravel(EYES)
    # The mesh's origin is the first pixel's corner, and OpenCV's is its centre.
    source_corners, target_corners = (
        landmarks[corners, :2] - 0.5 for landmarks in (points, target)
    )
    warp, _ = cv2.estimateAffinePartial2D(source_corners, target_corners, ransacReprojThreshold=10)
    return cv2.warpAffine(image, warp, (48, 48), None, cv2.INTER_CUBIC, cv2.BORDER_REPLICATE)


def blend_eyelids(face: np.ndarray, closed: np.ndarray, points: np.ndarray) -> np.ndarray:
    """Blend closed eyes into ``face``, matching the brightness of the surrounding skin."""
    y, x = np.mgrid[:48, :48] + 0.5
    result = face.astype(float)
    for corners in EYES:
        centre_x, centre_y = points[list(corners), :2].mean(axis=0)
        radius = np.hypot((x - centre_x) / LID_RADII[0], (y - centre_y) / LID_RADII[1])
        ring = (radius > 1) & (radius < 1.5)
        lid = closed + face[ring].mean() - closed[ring].mean()
        result += (lid - result) * np.interp(radius, (0.8, 1.25), (1, 0))
    return result.clip(0, 255).round()


def build_eyelids(data: Path, mesh: Path) -> None:
    images, points = np.load(data / "train.npz")["images"], np.load(mesh / "train.npy")
    with np.load(OUTPUT) as file:
        arrays = dict(file)
    faces, face_points = arrays["images"].reshape(-1, 48, 48), np.load(mesh / "faces.npy")
    mean_points = face_points.mean(axis=0)

    movements = geometry.compute_movements(points)
    is_relaxed = (abs(movements["yaw"]) < 15) & (movements["mouth_open"] < 0.06)  # No grimace.
    rows = np.argsort(np.where(is_relaxed, movements["eye_open"], np.inf))[: 4 * N_AVERAGED]
    # The mesh mistakes some downward gazes for closed eyes, so rank by the network's ``eye_open``.
    rows = rows[np.argsort(ExpressionModel().run(images[rows])[2][:, 0])]
    aligned = standardise_images(
        np.array([align_eyes(images[row], points[row], mean_points) for row in rows])
    )
    selected = drop_duplicates(aligned)[:N_AVERAGED]
    assert len(selected) == N_AVERAGED
    mean = to_grey_images(selected.mean(axis=0)[None])[0].astype(np.float32)

    closed = [
        blend_eyelids(
            face, align_eyes(mean, mean_points, landmarks + np.array([0, LASH_SHIFT, 0])), landmarks
        )
        for face, landmarks in zip(faces, face_points, strict=True)
    ]
    lids = (np.array(closed) - faces).astype(np.int16).reshape(arrays["images"].shape)
    np.savez_compressed(OUTPUT, **arrays | {"lids": lids})


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="directory with train.npz")
    parser.add_argument("mesh", type=Path, help="directory with train.npy and faces.npy")
    build_eyelids(**vars(parser.parse_args()))
