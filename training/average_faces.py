"""Build the simulator's faces, each the mean of 100 FER+ training images and so anonymous.

A simulated subject is a cluster of images with similar shading, regardless of expression.
"""

import argparse
from pathlib import Path

import cv2
import ferplus
import numpy as np
from sklearn.cluster import KMeans

from mienwave.face import ExpressionModel

OUTPUT = Path(__file__).parents[1] / "src/mienwave/study/simulator/faces.npz"
EXPRESSIONS = ferplus.CLASSES[:6]  # Disgust and contempt have too few clear images.
N_SUBJECTS = 8
N_AVERAGED = 100
N_CANDIDATES = 1400
INNER = np.s_[..., 8:46, 8:40]  # Eyes, nose and mouth, without hair and background.


def standardise_images(images: np.ndarray) -> np.ndarray:
    centred = images - images[INNER].mean(axis=(-2, -1), keepdims=True)
    return (centred / (centred[INNER].std(axis=(-2, -1), keepdims=True) + 1)).astype(np.float32)


def align_image(image: np.ndarray, template: np.ndarray) -> tuple[float, np.ndarray]:
    """Warp a face onto ``template``. Return their correlation and the warped image."""
    warp = np.array([[1, 0, 8], [0, 1, 8]], np.float32)
    criteria = (cv2.TERM_CRITERIA_COUNT | cv2.TERM_CRITERIA_EPS, 15, 1e-3)
    try:
        correlation, warp = cv2.findTransformECC(
            template[INNER].copy(), image, warp, cv2.MOTION_AFFINE, criteria, None, 3
        )
    except cv2.error:  # No convergence: a profile, or a covered face.
        return 0.0, image
    if np.abs(warp[:, :2] - np.eye(2)).max() > 0.3:
        return 0.0, image
    warp[:, 2] -= warp[:, :2] @ (8, 8)
    flags = cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP
    return correlation, cv2.warpAffine(
        image, warp, (48, 48), flags=flags, borderMode=cv2.BORDER_REPLICATE
    )


def drop_duplicates(images: np.ndarray) -> np.ndarray:
    """Drop near duplicates. Some images recur dozens of times, and would dominate a mean."""
    detail = np.array([image - cv2.GaussianBlur(image, (0, 0), 3) for image in images])
    correlations = np.corrcoef((detail - detail.mean(axis=0))[INNER].reshape(len(images), -1))
    return images[np.tril(correlations, -1).max(axis=1) < 0.55]


def select_images(faces: ferplus.Split, label: int) -> np.ndarray:
    """Return the aligned images of one expression with the most votes and most frontal pose."""
    images = standardise_images(
        faces.images[np.argsort(-faces.fractions[:, label], kind="stable")[:N_CANDIDATES]]
    )
    template = images.mean(axis=0)
    for _ in range(2):
        correlations, warped = zip(*(align_image(image, template) for image in images), strict=True)
        best = drop_duplicates(
            np.array(warped)[np.argsort(correlations)[::-1][: N_CANDIDATES // 2]]
        )
        template = best.mean(axis=0)
    return best


def compute_shading(images: np.ndarray) -> np.ndarray:
    """Return each image's downsampled, symmetrised difference from the mean of ``images``."""
    coarse = (images - images.mean(axis=0)).reshape(-1, 8, 6, 8, 6).mean(axis=(2, 4))
    return (coarse + coarse[:, :, ::-1]).reshape(len(images), -1)


def to_grey_images(means: np.ndarray) -> np.ndarray:
    """Convert standardised means to uint8 images, with unsharp masking."""
    sharp = np.array([2 * mean - cv2.GaussianBlur(mean, (0, 0), 2) for mean in means])
    return np.clip(140 + 44 * sharp, 0, 255).round().astype(np.uint8)


def build_recognisable_mean(pool: np.ndarray, selected: np.ndarray, label: int) -> np.ndarray:
    """Swap ``selected`` images until the network classifies their jittered mean as ``label``.

    This matters most for fear, whose plain mean is classified as surprise.
    """
    network, rng = ExpressionModel(), np.random.default_rng(0)

    def score_means(means: np.ndarray) -> np.ndarray:
        warp = cv2.getRotationMatrix2D((24, 24), rng.uniform(-4, 4), rng.uniform(0.92, 1.15))
        warp[:, 2] += rng.uniform(-1.5, 1.5, 2)
        warped = [
            cv2.warpAffine(image, warp, (48, 48), borderMode=cv2.BORDER_REPLICATE)
            for image in to_grey_images(means)
        ]
        return network.predict_proba(np.array(warped))[:, label]

    for _ in range(16):
        mean = pool[selected].mean(axis=0)
        if np.mean([score_means(mean[None]) for _ in range(8)]) > 0.9:
            break
        gain = score_means(0.85 * mean + 0.15 * pool)
        others = np.setdiff1d(np.arange(len(pool)), selected)
        selected = np.r_[
            selected[np.argsort(gain[selected])[10:]], others[np.argsort(gain[others])[-10:]]
        ]
    return to_grey_images(pool[selected].mean(axis=0)[None])[0]


def build_faces(data: Path) -> None:
    faces = ferplus.load_split(data, "train", scored=False)
    pools = [select_images(faces, label) for label in range(len(EXPRESSIONS))]
    clusters = KMeans(N_SUBJECTS, n_init=3, random_state=0).fit(
        np.vstack([compute_shading(p) for p in pools])
    )
    images = np.empty((N_SUBJECTS, len(EXPRESSIONS), 48, 48), np.uint8)
    for label, pool in enumerate(pools):
        if len(pool) < 2 * N_AVERAGED:
            raise SystemExit(f"Only {len(pool)} clear images show {EXPRESSIONS[label]}.")
        nearest = np.argsort(clusters.transform(compute_shading(pool)), axis=0)[:N_AVERAGED]
        images[:, label] = [
            build_recognisable_mean(pool, selected, label) for selected in nearest.T
        ]
    np.savez_compressed(OUTPUT, images=images, expressions=EXPRESSIONS)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="directory with train.npz")
    build_faces(parser.parse_args().data)
