"""Load FER+ and score a classifier on it by one fixed rule."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np

CLASSES = ("neutral", "happiness", "sadness", "fear", "anger", "surprise", "disgust", "contempt")
N_CORE = 5  # The first five classes are the ones that the two papers use.


@dataclass(frozen=True)
class Split:
    """Grey 48x48 faces, with their fractions of the votes for each of ``CLASSES``."""

    images: np.ndarray
    fractions: np.ndarray
    rows: np.ndarray  # Each face's index in its split's file.

    @property
    def labels(self) -> np.ndarray:
        return self.fractions.argmax(axis=1)


def load_split(directory: Path, split: str, *, scored: bool) -> Split:
    """Read one split, discarding single votes as Barsoum et al. (2016) do.

    With ``scored``, keep the images that count towards a FER+ score: one expression has a strict
    majority of the votes, and the image duplicates no training image. Otherwise keep every
    image to which most annotators assigned an expression, even if they disagree on which.
    """
    with np.load(directory / f"{split}.npz") as file:
        names = [str(name) for name in file["vote_names"]]
        images, votes = file["images"], file["votes"].astype(np.float32)
        is_duplicate = file.get("near_duplicate_of_train", np.zeros(len(images), dtype=bool))
    votes[votes == 1] = 0
    expressions = votes[:, [names.index(name) for name in CLASSES]]
    half = votes.sum(axis=1) / 2
    keep = (
        (expressions.max(axis=1) > half) & ~is_duplicate
        if scored
        else expressions.sum(axis=1) > half
    )
    fractions = expressions[keep] / expressions[keep].sum(axis=1, keepdims=True)
    return Split(images[keep], fractions, np.flatnonzero(keep))


def compute_recalls(labels: np.ndarray, predicted: np.ndarray) -> np.ndarray:
    return np.array([np.mean(predicted[labels == label] == label) for label in np.unique(labels)])


def compute_accuracies(scores: np.ndarray, labels: np.ndarray) -> tuple[float, float]:
    """Return accuracy over eight classes, and balanced accuracy among the five core ones."""
    core = labels < N_CORE
    balanced = compute_recalls(labels[core], scores[core, :N_CORE].argmax(axis=1)).mean()
    return float(np.mean(scores.argmax(axis=1) == labels)), float(balanced)
