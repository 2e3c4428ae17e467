"""Compute MediaPipe face mesh landmarks on FER+ or videos: the labels and reference of movements.

Run it in a separate environment with ``mediapipe==0.10.21``; later wheels contain no models.
"""

import argparse
from collections.abc import Iterable, Iterator
from pathlib import Path

import cv2
import numpy as np
from mediapipe.python.solutions.face_mesh import FaceMesh

N_POINTS = 468
SCALE, MARGIN = 3, 40  # The mesh's detector requires a larger face than FER+'s, and a margin.


def detect_landmarks(mesh: FaceMesh, images: Iterable[np.ndarray]) -> np.ndarray:
    """Return the points (n, 468, 3) in pixels of each RGB image, or NaN where it has no face."""
    landmarks = []
    for image in images:
        height, width = image.shape[:2]
        faces = mesh.process(image).multi_face_landmarks
        points = [(p.x, p.y, p.z) for p in faces[0].landmark[:N_POINTS]] if faces else np.nan
        landmarks.append(
            np.full((N_POINTS, 3), points, np.float32) * np.float32([width, height, width])
        )
    return np.array(landmarks)


def upscale_image(image: np.ndarray) -> np.ndarray:
    large = cv2.resize(image, None, None, SCALE, SCALE, cv2.INTER_CUBIC)
    return cv2.cvtColor(np.pad(large, MARGIN, "edge"), cv2.COLOR_GRAY2RGB)


def iter_frames(video: Path) -> Iterator[np.ndarray]:
    capture = cv2.VideoCapture(str(video))
    while (frame := capture.read()[1]) is not None:
        yield cv2.cvtColor(frame, cv2.COLOR_BGR2RGB)


def write_landmarks(output: Path, sources: list[Path]) -> None:
    output.mkdir(parents=True, exist_ok=True)
    for source in sources:
        is_image_set = source.suffix == ".npz"
        with FaceMesh(static_image_mode=is_image_set, refine_landmarks=True) as mesh:
            if is_image_set:
                points = detect_landmarks(
                    mesh, map(upscale_image, np.load(source)["images"].reshape(-1, 48, 48))
                )
                points = (points - np.float32([MARGIN, MARGIN, 0])) / SCALE
            else:
                points = detect_landmarks(mesh, iter_frames(source))
        np.save(output / f"{source.stem}.npy", points)
        print(f"{source.name}: a face in {np.isfinite(points[:, 0, 0]).mean():.1%}", flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("output", type=Path, help="directory for each source's .npy file")
    parser.add_argument(
        "sources", type=Path, nargs="+", help=".npz files of 48x48 images, or videos"
    )
    write_landmarks(**vars(parser.parse_args()))
