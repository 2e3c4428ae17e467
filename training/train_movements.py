"""Train the movement branch on FER+ with the labels of ``mesh.py``. Rerun it to resume."""

import argparse
from pathlib import Path

import ferplus
import geometry
import numpy as np
import torch
from augment import augment_with_points
from descent import BATCH_SIZE, compute_outputs, compute_sampling_weights, train_branch
from network import MovementBranch
from sklearn.linear_model import LogisticRegression, Ridge
from torch.nn import functional
from unfold import unfold_batch_norms

N_MOVEMENTS = 9
YAW, ROLL = 6, 8
#: Auxiliary targets for each landmark pair: its position in the head's frame (3 values) and in
#: the crop (4). They are not exported, but they teach the branch to localise.
N_AUXILIARY = 7 * len(geometry.PAIRS)
N_MEASURES = N_MOVEMENTS + N_AUXILIARY + 1  # The last is the logit of a covered mouth.
LIPS = np.isin(geometry.PAIRS.ravel(), (61, 291, 40, 270, 91, 321, 0, 13, 14, 17))
COVERED_FRACTION = 0.3  # The occluded fraction of lip landmarks at which the mouth is covered.
#: Photographs seldom show a blink, so closed eyes are oversampled.
MAX_CLOSED_OPENNESS, CLOSED_WEIGHT = 0.17, 3.0
#: With ``--polish``, the penalty on each movement's difference between two views. Within a
#: person, the brows and the yaw have the lowest signal-to-noise ratio.
CONSISTENCY_WEIGHTS = torch.tensor([0.6, 1.2, 0.6, 0.4, 0.4, 0.6, 2.0, 0.8, 0.4])
POLISH_RATE_SCALE = 0.12  # Relative to the learning rate for a random initialisation.
POSITION_STD = 0.12  # A landmark's approximate std between crops, which span -1 to 1.


class Labels:
    """The regression targets from the mesh; NaN for faces that it did not detect."""

    def __init__(self, points: np.ndarray) -> None:
        movements = geometry.compute_movements(points)
        self.names = list(movements)
        self.movements = np.stack(list(movements.values()), axis=1)
        pairs = geometry.to_head_frame(points)[:, geometry.PAIRS]
        pairs[:, :, 0, 0] *= -1
        shapes = pairs.mean(axis=2).reshape(len(points), -1)  # The same for a mirror image.
        self.mean = np.nanmean(self.movements, axis=0)
        self.mean[[YAW, ROLL]] = 0
        self.std = np.nanstd(self.movements, axis=0)
        self._movements = torch.tensor((self.movements - self.mean) / self.std)
        self._shapes = torch.tensor(
            (shapes - np.nanmean(shapes, 0)) / (np.nanstd(shapes, 0) + 5e-3)
        )
        self._positions = torch.tensor(points[:, geometry.PAIRS.ravel(), :2] / 24 - 1)
        self._mean_positions = self._positions.nanmean(dim=0)

    def make_views(
        self, images: torch.Tensor, rows: torch.Tensor
    ) -> tuple[torch.Tensor, torch.Tensor]:
        """Return augmented images for ``rows``, and their standardised targets."""
        views, positions, occlusion, mirrored = augment_with_points(
            images[rows].float(), self._positions[rows]
        )
        pairs = positions.unflatten(1, (-1, 2))
        positions = torch.where(mirrored[:, None, None, None], pairs.flip(2), pairs).flatten(1, 2)
        movements = self._movements[rows]
        movements[mirrored, YAW] *= -1
        x, y = (positions[:, 1] - positions[:, 0]).T  # The first pair is the eyes' outer corners.
        movements[:, ROLL] = y.atan2(x).rad2deg() / float(self.std[ROLL])
        positions = (positions - self._mean_positions).flatten(1) / POSITION_STD
        covered = (occlusion[:, LIPS].mean(dim=1, keepdim=True) / COVERED_FRACTION).clamp(max=1)
        return views, torch.cat([movements, self._shapes[rows], positions, covered], dim=1)


def load_labelled_split(
    data: Path, mesh: Path, split: str, *, scored: bool
) -> tuple[ferplus.Split, Labels]:
    faces = ferplus.load_split(data, split, scored=scored)
    return faces, Labels(np.load(mesh / f"{split}.npy")[faces.rows])


def restore_branch(
    branch: MovementBranch,
    file: Path,
    images: torch.Tensor,
    fractions: torch.Tensor,
    labels: Labels,
) -> None:
    """Load an exported branch, and refit the heads that the export merged or dropped."""
    rows = torch.randperm(len(images))[: 48 * BATCH_SIZE]
    views, targets = labels.make_views(images, rows)
    initializers = unfold_batch_norms(branch, file, views[: 4 * BATCH_SIZE], "movement_body")
    with torch.no_grad():
        embedding = torch.cat([branch(batch)[1] for batch in views.split(BATCH_SIZE)])
    has_mesh = targets[:, 0].isfinite()
    classifier = LogisticRegression(alpha=10, max_iter=500).fit(
        embedding, fractions[rows].argmax(dim=1)
    )
    regressor = Ridge().fit(embedding[has_mesh], targets[has_mesh])
    for layer, fitted in ((branch.head, classifier), (branch.measures, regressor)):
        layer.weight.data = torch.tensor(fitted.coef_).float()
        layer.bias.data = torch.tensor(fitted.intercept_).float()
    branch.measures.weight.data[-1] = initializers["covered.weight"][0]
    branch.measures.bias.data[-1] = initializers["covered.bias"][0]


def train_movements(
    data: Path, mesh: Path, checkpoint: Path, epochs: int, polish: Path | None
) -> None:
    faces, labels = load_labelled_split(data, mesh, "train", scored=False)
    valid, valid_labels = load_labelled_split(data, mesh, "valid", scored=True)
    images, fractions = (torch.from_numpy(faces.images)[:, None], torch.from_numpy(faces.fractions))
    closed = torch.from_numpy(labels.movements[:, 0] < MAX_CLOSED_OPENNESS)
    sampling_weights = compute_sampling_weights(fractions) * torch.where(closed, CLOSED_WEIGHT, 1)
    # The eyes have double weight, for blinks. The auxiliary targets weigh as much as the movements.
    weights = torch.full((N_MEASURES - 1,), 0.5 * N_MOVEMENTS / N_AUXILIARY)
    weights[:N_MOVEMENTS] = torch.tensor([1.0, *[0.5] * (N_MOVEMENTS - 1)])
    torch.manual_seed(0)
    branch = MovementBranch(N_MEASURES)
    if polish:
        restore_branch(branch, polish, images, fractions, labels)
        weights[:N_MOVEMENTS] += CONSISTENCY_WEIGHTS

    def compute_loss(rows: torch.Tensor) -> torch.Tensor:
        rows = rows.repeat(2) if polish else rows
        views, targets = labels.make_views(images, rows)
        with torch.autocast("cpu", torch.bfloat16):
            logits, _, measures = branch(views)
        has_mesh = targets[:, 0].isfinite()
        measures, targets = measures[has_mesh], targets[has_mesh]
        errors = functional.smooth_l1_loss(
            measures[:, :-1], targets[:, :-1], reduction="none", beta=0.3
        )
        # Some faces without a synthetic occlusion have a real hand over them. Their false positive
        # loss is bounded, or the branch would learn to separate real hands from synthetic ones.
        logit, covered = measures[:, -1], targets[:, -1]
        occlusion_loss = covered * functional.softplus(-logit) + (1 - covered) * logit.sigmoid()
        expression_loss = functional.cross_entropy(logits, fractions[rows])
        loss = 1.5 * expression_loss + (errors @ weights + occlusion_loss).mean()
        if polish:  # Two views must have equal errors, in which the mesh's error cancels.
            first, second = (measures - targets)[:, :N_MOVEMENTS].chunk(2)
            loss += ((first - second).abs() @ CONSISTENCY_WEIGHTS).mean()
        return loss

    def format_validation() -> str:
        logits, _, measures = compute_outputs(branch, valid.images)
        has_mesh = np.isfinite(valid_labels.movements[:, 0])
        pairs = zip(measures[has_mesh].T, valid_labels.movements[has_mesh].T, strict=False)
        scores = (
            *ferplus.compute_accuracies(logits, valid.labels),
            *(np.corrcoef(p)[0, 1] for p in pairs),
        )
        return "valid " + " ".join(f"{score:.3f}" for score in scores)

    options = {"rate_scale": POLISH_RATE_SCALE, "batch_size": BATCH_SIZE // 2} if polish else {}
    train_branch(
        branch,
        compute_loss,
        sampling_weights,
        format_validation,
        checkpoint,
        epochs=epochs,
        **options,
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="directory with train.npz and valid.npz")
    parser.add_argument("mesh", type=Path, help="directory with train.npy and valid.npy")
    parser.add_argument("checkpoint", type=Path)
    parser.add_argument("--epochs", type=int, default=80)
    parser.add_argument("--polish", type=Path, help="go on from this ONNX file, on pairs of views")
    train_movements(**vars(parser.parse_args()))
