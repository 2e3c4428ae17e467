"""Restore a trainable branch from an export, whose batch norms are folded into int8 kernels."""

from pathlib import Path

import onnx
import torch
from onnx.numpy_helper import to_array
from torch import nn
from torch.nn import functional


def unfold_batch_norms(
    branch: nn.Module, file: Path, views: torch.Tensor, prefix: str = ""
) -> dict[str, torch.Tensor]:
    """Load the kernels whose names start with ``prefix``, and return all of the file's tensors.

    The batch norms are set from the statistics of ``views``. The branch's heads are unchanged.
    """
    graph = onnx.load(file).graph
    initializers = {tensor.name: torch.tensor(to_array(tensor)) for tensor in graph.initializer}
    layers = [n.input for n in graph.node if n.op_type == "QLinearConv"]
    layers = [names for names in layers if names[3].startswith(prefix)]
    kernels = [module for module in branch.modules() if isinstance(module, nn.Conv2d)]
    norms = [module for module in branch.modules() if isinstance(module, nn.BatchNorm2d)]
    hooks = []
    for kernel, norm, names in zip(kernels, norms, layers, strict=True):
        input_scale, weight, scale, bias = (initializers[names[i]] for i in (1, 3, 4, 8))
        weight = weight * scale[:, None, None, None]
        if weight.shape != kernel.weight.shape:  # The export rewrote it for blocks of pixels.
            weight = functional.pixel_shuffle(weight, 2)
        kernel_norm = weight.flatten(1).norm(dim=1) + 1e-8
        kernel.weight.data = weight / kernel_norm[:, None, None, None]

        def initialise_norm(norm, inputs, kernel_norm=kernel_norm, bias=bias * scale * input_scale):
            """Set the affine parameters to reproduce the folded layer on this batch."""
            variance, mean = torch.var_mean(inputs[0], dim=(0, 2, 3))
            norm.weight.data = (variance + norm.eps).sqrt() * kernel_norm
            norm.bias.data = mean * kernel_norm + bias

        hooks.append(norm.register_forward_pre_hook(initialise_norm))
    with torch.no_grad():
        branch.train()(views)
    for hook in hooks:
        hook.remove()
    return initializers
