"""Train the extreme sparse learning head on the built-in network, and compare it on FER+.

Run it again whenever the network changes. All hyperparameters are selected on the validation split.
"""

import argparse
import hashlib
from pathlib import Path

import ferplus
import numpy as np
from sklearn.base import BaseEstimator

from mienwave.face import ExpressionModel
from mienwave.face.sparse import (
    ExtremeLearningClassifier,
    ExtremeSparseClassifier,
    get_head_path,
    load_sparse_head,
)
from mienwave.face.track import CURRENT_NETWORK

N_SAMPLES = 20_000
BALANCING_POWER = 0.5  # Without oversampling, fear would almost never yield a marker.
SPARSE_GRID = [{"n_nonzero": count, "gamma": gamma} for count in (4, 10) for gamma in (0.5, 4.0)]
PLAIN_GRID = [{"alpha": alpha} for alpha in (0.1, 1.0, 10.0, 100.0)]


def corrupt_images(images: np.ndarray) -> dict[str, np.ndarray]:
    """Return the images unchanged, with Gaussian noise, and with a random square greyed out."""
    rng = np.random.default_rng(0)
    versions = {"Clean": images}
    for std in (10, 25):
        noisy = images + rng.normal(0, std, images.shape)
        versions[f"Noise, SD {std} of 255"] = noisy.clip(0, 255).round().astype(np.uint8)
    occluded = images.copy()
    for image, (x, y) in zip(occluded, rng.integers(0, 33, (len(images), 2)), strict=True):
        image[y : y + 16, x : x + 16] = 128
    return versions | {"16 x 16 pixels covered": occluded}


def train_head(data: Path, split: str) -> None:
    network = ExpressionModel()
    training, valid, test = (
        ferplus.load_split(data, name, scored=True) for name in ("train", "valid", split)
    )
    sampling_weights = np.bincount(training.labels)[training.labels] ** -BALANCING_POWER
    sampled = np.random.default_rng(0).choice(
        len(sampling_weights), N_SAMPLES, p=sampling_weights / sampling_weights.sum()
    )
    rows, inverse = np.unique(sampled, return_inverse=True)
    X_train = network.embed(training.images[rows]).astype(np.float32)[inverse]
    X_valid = network.embed(valid.images).astype(np.float32)

    def select_head(estimator_class: type, grid: list[dict]) -> BaseEstimator:
        fitted = [
            estimator_class(**options, random_state=0).fit(X_train, training.labels[sampled])
            for options in grid
        ]
        return max(
            fitted,
            key=lambda head: sum(
                ferplus.compute_accuracies(head.predict_proba(X_valid), valid.labels)
            ),
        )

    sparse, plain = (
        select_head(ExtremeSparseClassifier, SPARSE_GRID),
        select_head(ExtremeLearningClassifier, PLAIN_GRID),
    )
    np.savez_compressed(
        get_head_path(CURRENT_NETWORK),
        network=hashlib.sha256(network.path.read_bytes()).hexdigest(),
        n_nonzero=sparse.n_nonzero,
        **{name: value for name, value in vars(sparse).items() if name.endswith("_")},
    )

    print(f"ESL: n_nonzero={sparse.n_nonzero}, gamma={sparse.gamma}. ELM: alpha={plain.alpha}.\n")
    print(f"| FER+ {split} ({len(test.labels):,} images), % | ESL | ELM | Softmax |")
    print("|---|---|---|---|")
    for name, images in corrupt_images(test.images).items():
        embedding = network.embed(images).astype(np.float32)
        scores = [head.predict_proba(embedding) for head in (load_sparse_head(), plain)]
        scores.append(network.predict_proba(images))
        cells = [
            f"{100 * ferplus.compute_accuracies(score, test.labels)[0]:.1f}" for score in scores
        ]
        print(f"| {name} | {' | '.join(cells)} |")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="directory with train.npz, valid.npz and test.npz")
    parser.add_argument("--split", choices=["valid", "test"], default="test", help="to compare on")
    train_head(**vars(parser.parse_args()))
