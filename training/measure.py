"""Print the model card's tables for the built-in network. Tune on ``--split valid`` only."""

import argparse
import tempfile
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path

import av
import cv2
import ferplus
import numpy as np

from mienwave.face import ExpressionModel, FaceSettings, track_video

Perturbation = Callable[[np.ndarray, np.random.Generator], np.ndarray]
WIDTH, HEIGHT = 320, 240


def make_warp(shift: float = 0, zoom: float = 1, tilt: float = 0) -> Perturbation:
    """Shift by a fraction of the side and rotate by ``tilt`` degrees, with random signs."""

    def perturb_image(image: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        signs = rng.choice([-1, 1], 3)
        matrix = cv2.getRotationMatrix2D((23.5, 23.5), float(tilt * signs[0]), zoom)
        matrix[:, 2] += 48 * shift * signs[1:]
        return cv2.warpAffine(image, matrix, (48, 48), None, cv2.INTER_CUBIC, cv2.BORDER_REPLICATE)

    return perturb_image


def reduce_light(image: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    return (image / 4 + rng.normal(0, 2, image.shape)).round().clip(0, 255).astype(np.uint8)


def compress_jpeg(image: np.ndarray, _: np.random.Generator) -> np.ndarray:
    _, file = cv2.imencode(".jpg", image, (cv2.IMWRITE_JPEG_QUALITY, 30))
    return cv2.imdecode(file, cv2.IMREAD_GRAYSCALE)


PERTURBATIONS: dict[str, Perturbation] = {
    "Shifted 10% across and down": make_warp(shift=0.1),
    "Face 15% smaller": make_warp(zoom=0.85),
    "Face 15% larger": make_warp(zoom=1.15),
    "Tilted 15°": make_warp(tilt=15),
    "A quarter of the light, with noise": reduce_light,
    "Blurred (Gaussian, 1 of 48 pixels)": lambda image, _: cv2.GaussianBlur(image, (0, 0), 1),
    "JPEG at quality 30": compress_jpeg,
}


def compute_calibration_error(scores: np.ndarray, labels: np.ndarray, n_bins: int = 15) -> float:
    """Return the expected calibration error over equal-width confidence bins."""
    confidence, is_correct = scores.max(axis=1), scores.argmax(axis=1) == labels
    bins = np.minimum((confidence * n_bins).astype(int), n_bins - 1)
    return float(abs(np.bincount(bins, is_correct - confidence)).sum() / len(labels))


def write_test_video(path: Path, images: np.ndarray) -> None:
    """Write one frame per face at 1 fps, at a random position and size on uniform grey."""
    rng = np.random.default_rng(0)
    with av.open(str(path), "w") as container:
        options = {"preset": "veryfast", "crf": "23", "threads": "1"}
        stream = container.add_stream("libx264", 1, options, width=WIDTH, height=HEIGHT)
        for image in images:
            side = int(rng.integers(72, 145))
            x, y = (int(rng.integers(20, extent - side - 20)) for extent in (WIDTH, HEIGHT))
            frame = np.full((HEIGHT, WIDTH), 128, np.uint8)
            face = cv2.resize(image, (side, side), interpolation=cv2.INTER_CUBIC)
            frame[y : y + side, x : x + side] = face
            container.mux(stream.encode(av.VideoFrame.from_ndarray(frame, "gray")))
        container.mux(stream.encode())


def print_table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    for row in (header, ["---"] * len(header), *rows):
        print("|", " | ".join(f"{c:.1%}" if isinstance(c, float) else str(c) for c in row), "|")
    print(flush=True)


def print_results(data: Path, split: str, detectors: list[str]) -> None:
    faces = ferplus.load_split(data, split, scored=True)
    labels, model = faces.labels, ExpressionModel()
    scores = model.predict_proba(faces.images)
    is_correct = scores.argmax(axis=1) == labels
    accuracy, balanced = ferplus.compute_accuracies(scores, labels)
    margin = 196 * (accuracy * (1 - accuracy) / len(labels)) ** 0.5
    print_table(
        [f"FER+ `{split}`, {len(labels):,} images", "Result"],
        [
            ["Accuracy, with its 95% interval", f"{accuracy:.1%} ± {margin:.1f}"],
            ["Balanced accuracy among the five core classes", balanced],
            ["Expected calibration error, 15 bins", compute_calibration_error(scores, labels)],
            ["File size", f"{model.path.stat().st_size / 1e6:.2f} MB"],
        ],
    )
    recalls = ferplus.compute_recalls(labels, scores.argmax(axis=1))
    print_table(
        ["Class", "Images", "Recall"],
        zip(ferplus.CLASSES, np.bincount(labels), recalls, strict=True),
    )

    rows = []
    for name, perturb_image in PERTURBATIONS.items():
        rng = np.random.default_rng(0)
        perturbed_scores = model.predict_proba(
            np.array([perturb_image(image, rng) for image in faces.images])
        )
        rows.append([name, *ferplus.compute_accuracies(perturbed_scores, labels)])
    print_table(["Change to the crop", "Accuracy", "Balanced, five classes"], rows)

    rows = []
    with tempfile.TemporaryDirectory() as directory:
        write_test_video(video := Path(directory) / "pasted.mp4", faces.images)
        for detector in detectors:
            track = track_video(video, FaceSettings(detector), threads=1)
            crop_accuracy = is_correct[track.found].mean()
            video_accuracy = (track.scores.argmax(axis=1) == labels)[track.found].mean()
            difference = f"{100 * (crop_accuracy - video_accuracy):.1f}"
            rows.append(
                [f"`{detector}`", track.found.mean(), crop_accuracy, video_accuracy, difference]
            )
    print_table(["Detector", "Found", "Those as clean crops", "Through video", "Points lost"], rows)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="directory with valid.npz and test.npz")
    parser.add_argument("--split", choices=["valid", "test"], default="test")
    parser.add_argument("--detectors", nargs="+", default=["yunet", "haar"])
    print_results(**vars(parser.parse_args()))
