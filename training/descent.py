"""The training loop of both branches, with a checkpoint after every epoch."""

import time
from collections.abc import Callable
from pathlib import Path

import numpy as np
import torch

BATCH_SIZE = 256
BALANCING_POWER = 0.3  # A class is sampled in proportion to frequency ** (1 - BALANCING_POWER).


def compute_outputs(branch: torch.nn.Module, images: np.ndarray) -> list[np.ndarray]:
    """Return each of a branch's outputs for uint8 images of shape (n, 48, 48)."""
    with torch.no_grad(), torch.autocast("cpu", torch.bfloat16):
        batches = map(branch.eval(), torch.from_numpy(images)[:, None].float().split(BATCH_SIZE))
        return [torch.cat(parts).float().numpy() for parts in zip(*batches, strict=True)]


def compute_sampling_weights(fractions: torch.Tensor) -> torch.Tensor:
    """Return each face's sampling weight, which oversamples rare classes."""
    return fractions @ fractions.sum(dim=0) ** -BALANCING_POWER


class Muon(torch.optim.Optimizer):
    """Momentum descent whose steps are orthogonalised, for convolution kernels.

    ``torch.optim.Muon`` takes matrices only.
    """

    def __init__(self, kernels: list[torch.nn.Parameter], lr: float, decay: float) -> None:
        super().__init__(kernels, {"lr": lr, "decay": decay})

    @torch.no_grad()
    def step(self) -> None:
        (group,) = self.param_groups
        for kernel in group["params"]:
            momentum = self.state[kernel].setdefault("momentum", torch.zeros_like(kernel))
            momentum.lerp_(kernel.grad, 0.1)
            step = kernel.grad.lerp(momentum, 0.9).permute(0, 2, 3, 1).flatten(1)
            step = (step / (step.norm() + 1e-7)).bfloat16()
            for _ in range(4):  # Newton-Schulz: push every singular value towards one.
                gram = step @ step.T
                step = 3.4445 * step + (2.0315 * gram @ gram - 4.775 * gram) @ step
            kernel.mul_(1 - group["lr"] * group["decay"])
            view = kernel.permute(0, 2, 3, 1)
            view.add_(step.view(view.shape), alpha=-group["lr"])


def train_branch(
    branch: torch.nn.Module,
    compute_loss: Callable[[torch.Tensor], torch.Tensor],
    sampling_weights: torch.Tensor,
    format_validation: Callable[[], str],
    checkpoint: Path,
    *,
    epochs: int,
    rate_scale: float = 1.0,
    batch_size: int = BATCH_SIZE,
) -> None:
    """Minimise ``compute_loss(rows)`` on batches sampled with ``sampling_weights``.

    The learning rate warms up for 100 steps, holds for a fifth of the run, and decays to zero.
    """
    branch.to(memory_format=torch.channels_last)
    _, *kernels = (p for p in branch.parameters() if p.ndim == 4)
    others = [p for p in branch.parameters() if not any(p is kernel for kernel in kernels)]
    muon = Muon(kernels, 0.02 * rate_scale, 0.08)
    adam = torch.optim.AdamW(others, 3e-3 * rate_scale, weight_decay=0.02)
    components, first_epoch = {"branch": branch, "muon": muon, "adam": adam}, 0
    if checkpoint.exists():
        saved = torch.load(checkpoint, weights_only=True)
        first_epoch = saved["epoch"]
        for name, part in components.items():
            part.load_state_dict(saved[name])

    steps = len(sampling_weights) // BATCH_SIZE
    for epoch in range(first_epoch, epochs):
        torch.manual_seed(epoch)
        start_time, total = time.process_time(), 0.0
        branch.train()
        batches = torch.multinomial(sampling_weights, steps * batch_size, replacement=True).view(
            steps, batch_size
        )
        for step, rows in enumerate(batches, start=epoch * steps + 1):
            loss = compute_loss(rows)
            loss.backward()
            for optimiser in (muon, adam):
                rate_factor = min(step / 100, (1 - step / (epochs * steps)) / 0.8, 1)
                optimiser.param_groups[0]["lr"] = optimiser.defaults["lr"] * rate_factor
                optimiser.step()
                optimiser.zero_grad()
            total += loss.item()
        state = {name: part.state_dict() for name, part in components.items()}
        torch.save({**state, "epoch": epoch + 1}, checkpoint.with_suffix(".part"))
        checkpoint.with_suffix(".part").replace(checkpoint)
        scores, seconds = format_validation(), time.process_time() - start_time
        print(f"epoch {epoch + 1}  loss {total / steps:.3f}  {scores}  {seconds:.0f} s", flush=True)
