"""The network's two branches: small residual CNNs with most weights at low resolution."""

import torch
from ferplus import CLASSES
from torch import nn

EMBEDDING_SIZE = 128


def build_convolution(n_in: int, n_out: int, *, kernel: int = 3, stride: int = 1) -> nn.Sequential:
    return nn.Sequential(
        nn.Conv2d(n_in, n_out, kernel, stride, (kernel - 1) // 2, bias=False),
        nn.BatchNorm2d(n_out),
        nn.ReLU(inplace=True),
    )


class Residual(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.branch = nn.Sequential(
            build_convolution(width, width), build_convolution(width, width)
        )

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return x + self.branch(x)


def standardise_images(images: torch.Tensor) -> torch.Tensor:
    """Scale each grey image (0-255) to zero mean and about unit variance, removing brightness."""
    centred = images - images.mean(dim=(2, 3), keepdim=True)
    return centred / ((centred * centred).mean(dim=(2, 3), keepdim=True).sqrt() + 2.0)


class ExpressionBranch(nn.Module):
    """Map images of shape (n, 1, 48, 48) to logits and an embedding."""

    def __init__(self) -> None:
        super().__init__()
        self.body = nn.Sequential(
            build_convolution(1, 32, kernel=4, stride=2),
            build_convolution(32, 64),
            nn.MaxPool2d(2),
            Residual(64),
            build_convolution(64, 128),
            nn.MaxPool2d(2),
            Residual(128),
            build_convolution(128, 192, stride=2),
            build_convolution(192, EMBEDDING_SIZE),
            nn.AdaptiveAvgPool2d(1),
            nn.Flatten(),
        )
        self.head = nn.Linear(EMBEDDING_SIZE, len(CLASSES))

    def forward(self, images: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        embedding = self.body(
            standardise_images(images).contiguous(memory_format=torch.channels_last)
        )
        return self.head(embedding), embedding


class MovementBranch(nn.Module):
    """Map images of shape (n, 1, 48, 48) to logits, an embedding and ``n_measures`` numbers.

    It has no pooling, since the measures depend on exact positions.
    """

    def __init__(self, n_measures: int) -> None:
        super().__init__()
        self.body = nn.Sequential(
            build_convolution(1, 32, kernel=4, stride=2),
            build_convolution(32, 64, stride=2),
            Residual(64),
            build_convolution(64, 96, stride=2),
            Residual(96),
            build_convolution(96, 128, stride=2),
            nn.Sequential(
                nn.Conv2d(128, EMBEDDING_SIZE, 3, bias=False),
                nn.BatchNorm2d(EMBEDDING_SIZE),
                nn.ReLU(),
            ),
            nn.Flatten(),
        )
        self.head = nn.Linear(EMBEDDING_SIZE, len(CLASSES))
        self.measures = nn.Linear(EMBEDDING_SIZE, n_measures)

    def forward(self, images: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor, torch.Tensor]:
        embedding = self.body(
            standardise_images(images).contiguous(memory_format=torch.channels_last)
        )
        with torch.autocast(images.device.type, enabled=False):  # bfloat16 is too coarse here.
            embedding = embedding.float()
            return self.head(embedding), embedding, self.measures(embedding)
