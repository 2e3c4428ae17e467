"""Combine the two branches into the built-in network, calibrate on ``valid``, and quantise."""

import argparse
import tempfile
from pathlib import Path

import ferplus
import numpy as np
import onnx
import torch
import train_movements
from descent import compute_outputs
from network import EMBEDDING_SIZE, ExpressionBranch, MovementBranch, standardise_images
from onnxruntime import quantization
from scipy.optimize import minimize_scalar
from scipy.special import log_softmax
from torch import nn
from train import average_with_first
from train_movements import N_MEASURES, N_MOVEMENTS, Labels

from mienwave.face.expression import ExpressionModel
from mienwave.face.track import CURRENT_NETWORK, MOVEMENTS, get_network_path
from mienwave.io.files import write_atomically

#: Accuracy, and balanced accuracy among the core classes: what ``ferplus-1`` scores on ``valid``.
TARGETS = np.array([0.880, 0.869])
N_CALIBRATION = 1024
N_PCA_SAMPLES = 8192


def choose_bias(logits: np.ndarray, labels: np.ndarray, prior: np.ndarray) -> np.ndarray:
    """Favour rare classes by the power of their frequency that best meets both targets.

    Scores are averaged over neighbouring powers, since a few rare faces decide each one.
    """
    powers = np.linspace(-0.4, 0.8, 61)
    scores = np.array(
        [ferplus.compute_accuracies(logits - power * np.log(prior), labels) for power in powers]
    )
    smooth = np.lib.stride_tricks.sliding_window_view(scores, 7, axis=0).mean(axis=2)
    power = powers[3:-3][(smooth - TARGETS).min(axis=1).argmax()]
    print(f"bias: class frequency to the power {-power:.2f}")
    return -power * np.log(prior)


def compute_log_loss(logits: np.ndarray, labels: np.ndarray) -> float:
    return -log_softmax(logits, axis=1)[np.arange(len(labels)), labels].mean()


def choose_temperature(logits: np.ndarray, labels: np.ndarray) -> float:
    return float(
        minimize_scalar(
            lambda temperature: compute_log_loss(logits / temperature, labels), bounds=(0.1, 5)
        ).x
    )


def choose_blend_weight(first: np.ndarray, second: np.ndarray, labels: np.ndarray) -> float:
    """Return the second branch's weight that minimises the temperature-scaled log loss."""

    def compute_loss(blend: float) -> float:
        logits = (1 - blend) * first + blend * second
        return compute_log_loss(logits / choose_temperature(logits, labels), labels)

    return float(minimize_scalar(compute_loss, bounds=(0, 1)).x)


def compute_principal_axes(embedding: np.ndarray) -> np.ndarray:
    """Return the leading half of the principal axes, scaled to a mean variance of one."""
    variances, axes = np.linalg.eigh(np.cov(embedding.T))
    retained = slice(-1, -1 - EMBEDDING_SIZE // 2, -1)
    return axes[:, retained].T / np.sqrt(variances[retained].mean())


class Linear(nn.Module):
    """A linear layer whose rounding, unlike a matrix product's, is independent of batch size."""

    def __init__(self, weight: np.ndarray, bias: np.ndarray) -> None:
        super().__init__()
        self.weight, self.bias = (
            torch.tensor(array.astype(np.float32)) for array in (weight, bias)
        )

    def forward(self, features: torch.Tensor) -> torch.Tensor:
        return (features[:, None] * self.weight).sum(dim=2) + self.bias


def get_parameters(layer: nn.Linear) -> tuple[np.ndarray, np.ndarray]:
    return layer.weight.detach().numpy(), layer.bias.detach().numpy()


def to_block_input(body: nn.Sequential) -> nn.Sequential:
    """Rewrite the first 4x4, stride-2 convolution as a 2x2 one on pixel-unshuffled input.

    The result is identical. ONNX Runtime's fast integer kernels require four input channels.
    """
    first, *after_first = body[0]
    blocks = nn.Conv2d(4, first.out_channels, 2, bias=False)
    blocks.weight.data = nn.functional.pixel_unshuffle(first.weight.data, 2)
    return nn.Sequential(blocks, *after_first, *body[1:])


class CombinedNetwork(nn.Module):
    """Map uint8 images (n, 48, 48) to probabilities, embedding, movements and mouth_covered."""

    def __init__(
        self,
        branches: tuple[ExpressionBranch, MovementBranch],
        train: ferplus.Split,
        labels: Labels,
        valid: ferplus.Split,
    ) -> None:
        super().__init__()
        self.expression_body = to_block_input(branches[0].body[:-2])
        self.movement_body = to_block_input(branches[1].body)

        first, second = (compute_outputs(branch, valid.images)[0] for branch in branches)
        blend = choose_blend_weight(first, second, valid.labels)
        logits = (1 - blend) * first + blend * second
        bias = choose_bias(logits, valid.labels, train.fractions.mean(axis=0))
        temperature = choose_temperature(logits + bias, valid.labels)
        print(f"movement branch's weight {blend:.2f}, temperature {temperature:.3f}")
        for name, scores in {"expression": first, "movement": second, "both": logits}.items():
            print(f"valid, {name}: {np.round(ferplus.compute_accuracies(scores, valid.labels), 4)}")
        (weight, offset), (other_weight, other_offset) = (
            get_parameters(branch.head) for branch in branches
        )
        self.logits = Linear(
            np.hstack([(1 - blend) * weight, blend * other_weight]) / temperature,
            ((1 - blend) * offset + blend * other_offset + bias) / temperature,
        )

        self.embeddings = nn.ModuleList()
        for branch in branches:
            embedding = compute_outputs(branch, train.images[:N_PCA_SAMPLES])[1]
            axes = compute_principal_axes(embedding)
            self.embeddings.append(Linear(axes, -axes @ embedding.mean(axis=0)))

        assert labels.names == list(MOVEMENTS)
        weight, offset = get_parameters(branches[1].measures)
        self.movements = Linear(
            weight[:N_MOVEMENTS] * labels.std[:, None],
            offset[:N_MOVEMENTS] * labels.std + labels.mean,
        )
        self.covered = Linear(weight[-1:], offset[-1:])

    def forward(self, images: torch.Tensor) -> tuple[torch.Tensor, ...]:
        standardised = standardise_images(images[:, None].float())
        blocks = nn.functional.pixel_unshuffle(nn.functional.pad(standardised, (1, 1, 1, 1)), 2)
        appearance, shape = (
            self.expression_body(blocks).mean(dim=(2, 3)),
            self.movement_body(blocks),
        )
        return (
            self.logits(torch.cat([appearance, shape], dim=1)).softmax(dim=1),
            torch.cat([self.embeddings[0](appearance), self.embeddings[1](shape)], dim=1),
            self.movements(shape),
            self.covered(shape)[:, 0].sigmoid(),
        )


def list_convolutional_nodes(graph: onnx.GraphProto) -> list[str]:
    """List the convolutions, and the nodes whose inputs are all their feature maps."""
    maps, names = set(), []
    for node in graph.node:
        on_maps = node.op_type in ("Relu", "MaxPool", "Add") and maps.issuperset(node.input)
        if node.op_type == "Conv" or on_maps:
            maps.update(node.output)
            names.append(node.name)
    return names


def quantise_network(source: Path, target: Path, images: np.ndarray) -> None:
    batches = iter(np.array_split(images, len(images) // 32))

    class CalibrationReader(quantization.CalibrationDataReader):
        def get_next(self) -> dict[str, np.ndarray] | None:
            return next(({"images": batch} for batch in batches), None)

    quantization.quantize_static(
        source,
        target,
        CalibrationReader(),
        quant_format=quantization.QuantFormat.QOperator,
        activation_type=quantization.QuantType.QUInt8,
        weight_type=quantization.QuantType.QInt8,
        per_channel=True,
        reduce_range=True,  # 7-bit weights, since 8 bits overflow on AVX2 processors without VNNI.
        nodes_to_quantize=list_convolutional_nodes(onnx.load(source).graph),
    )
    model = onnx.load(target)
    for node in model.graph.node:  # The exporter records source paths there.
        del node.metadata_props[:]
    onnx.helper.set_model_props(model, {"classes": ",".join(ferplus.CLASSES)})
    onnx.save(model, target)


def export_network(data: Path, mesh: Path, expression: Path, movement: Path, output: Path) -> None:
    train, labels = train_movements.load_labelled_split(data, mesh, "train", scored=False)
    valid = ferplus.load_split(data, "valid", scored=True)
    branches = ExpressionBranch(), MovementBranch(N_MEASURES)
    for branch, checkpoint in zip(branches, (expression, movement), strict=True):
        branch.load_state_dict(torch.load(checkpoint, weights_only=True)["branch"])
    average_with_first(branches[0], torch.from_numpy(train.images)[:, None])
    network = CombinedNetwork(branches, train, labels, valid).eval()

    with tempfile.TemporaryDirectory() as directory, write_atomically(output) as temporary_path:
        float_path = Path(directory) / "float.onnx"
        torch.onnx.export(
            network,
            (torch.from_numpy(valid.images[:2]),),
            float_path,
            input_names=["images"],
            output_names=["probabilities", "embedding", "movements", "mouth_covered"],
            dynamic_shapes=({0: torch.export.Dim("n")},),
            opset_version=18,
            external_data=False,
            verbose=False,
        )
        sample = np.random.default_rng(0).choice(train.images, N_CALIBRATION, replace=False)
        quantise_network(float_path, temporary_path, sample)

    final = ExpressionModel(output).predict_proba(valid.images)
    print(f"valid, int8: {np.round(ferplus.compute_accuracies(final, valid.labels), 4)}")
    print(f"wrote {output} ({output.stat().st_size / 1e6:.2f} MB)")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="directory with train.npz and valid.npz")
    parser.add_argument("mesh", type=Path, help="directory with train.npy")
    parser.add_argument("expression", type=Path, help="the checkpoint of train.py")
    parser.add_argument("movement", type=Path, help="the checkpoint of train_movements.py")
    parser.add_argument("--output", type=Path, default=get_network_path(CURRENT_NETWORK))
    export_network(**vars(parser.parse_args()))
