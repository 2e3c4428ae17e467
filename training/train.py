"""Fine-tune the expression branch of the first network on FER+. Rerun it to resume."""

import argparse
from pathlib import Path

import ferplus
import numpy as np
import torch
from augment import augment_images, make_view_pairs
from descent import BATCH_SIZE, compute_outputs, compute_sampling_weights, train_branch
from network import ExpressionBranch
from scipy.special import log_softmax
from torch import nn
from torch.nn import functional
from torch.optim.swa_utils import update_bn
from unfold import unfold_batch_norms

from mienwave.face.track import FIRST_NETWORK, get_network_path

CONSISTENCY_WEIGHT = 0.55  # The weight of the other view's prediction in a view's target.
RATE_SCALE = 0.12  # Relative to the learning rate for a random initialisation.


def update_batch_statistics(branch: nn.Module, images: torch.Tensor) -> None:
    """Recompute the batch norm statistics on augmented views."""
    torch.manual_seed(0)
    sampled = images[torch.randperm(len(images))[: 10 * BATCH_SIZE]]
    update_bn((make_view_pairs(batch.float()) for batch in sampled.split(BATCH_SIZE // 2)), branch)


def load_first_network(images: torch.Tensor) -> ExpressionBranch:
    """Rebuild the first built-in network in floating point, with unfolded batch norms."""
    branch = ExpressionBranch()
    torch.manual_seed(0)
    initializers = unfold_batch_norms(
        branch, get_network_path(FIRST_NETWORK), augment_images(images[: 4 * BATCH_SIZE].float())
    )
    branch.head.load_state_dict({name: initializers[name] for name in ("weight", "bias")})
    update_batch_statistics(branch, images)
    return branch


def average_with_first(branch: ExpressionBranch, images: torch.Tensor) -> None:
    """Average the trained and the initial weights, which outperforms both on ``valid``."""

    def normalise_kernel(weight: torch.Tensor) -> torch.Tensor:
        """A batch norm follows each kernel, so its scale is irrelevant."""
        return functional.normalize(weight, dim=(1, 2, 3)) if weight.ndim == 4 else weight

    for parameter, initial in zip(
        branch.parameters(), load_first_network(images).parameters(), strict=True
    ):
        parameter.data = (normalise_kernel(parameter.data) + normalise_kernel(initial.data)) / 2
    update_batch_statistics(branch, images)


def train_expressions(data: Path, checkpoint: Path, epochs: int) -> None:
    faces = ferplus.load_split(data, "train", scored=False)
    valid = ferplus.load_split(data, "valid", scored=True)
    images, fractions = (torch.from_numpy(faces.images)[:, None], torch.from_numpy(faces.fractions))
    branch = load_first_network(images)

    def compute_loss(rows: torch.Tensor) -> torch.Tensor:
        """Return the cross-entropy of two views against the votes and each other's prediction."""
        views = make_view_pairs(images[rows].float())
        with torch.autocast("cpu", torch.bfloat16):
            logits = branch(views)[0].float()
        other_view = logits.detach().roll(len(rows), 0).softmax(1)
        return functional.cross_entropy(
            logits, fractions[rows].repeat(2, 1).lerp(other_view, CONSISTENCY_WEIGHT)
        )

    def format_validation() -> str:
        logits = compute_outputs(branch, valid.images)[0]
        loss = -np.mean((valid.fractions * log_softmax(logits, axis=1)).sum(axis=1))
        return "valid " + " ".join(
            f"{x:.4f}" for x in (*ferplus.compute_accuracies(logits, valid.labels), loss)
        )

    print("start", format_validation(), flush=True)
    sampling_weights = compute_sampling_weights(fractions)
    train_branch(
        branch,
        compute_loss,
        sampling_weights,
        format_validation,
        checkpoint,
        epochs=epochs,
        rate_scale=RATE_SCALE,
        batch_size=BATCH_SIZE // 2,
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="directory with train.npz and valid.npz")
    parser.add_argument("checkpoint", type=Path)
    parser.add_argument("--epochs", type=int, default=28)
    train_expressions(**vars(parser.parse_args()))
