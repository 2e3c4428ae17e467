"""Augment FER+ crops to resemble a webcam's: affine jitter, low light, blur and occlusion."""

import math

import torch
from torch.nn import functional


def _draw_value(images: torch.Tensor, low: float, high: float) -> torch.Tensor:
    """Draw one number for each image, shaped to broadcast over it."""
    return torch.empty(len(images), 1, 1, 1).uniform_(low, high)


def _draw_mask(images: torch.Tensor, probability: float) -> torch.Tensor:
    return (_draw_value(images, 0, 1) < probability).float()


def _draw_affine(
    images: torch.Tensor, strength: torch.Tensor, mirrored: torch.Tensor
) -> torch.Tensor:
    """Draw matrices (n, 2, 3) that map coordinates in a new crop to those in the image."""
    angle = strength * _draw_value(images, -1, 1) * math.radians(22)
    zoom = (strength * _draw_value(images, -0.25, 0.2)).exp()
    # A 16:9 image stored as 4:3 has a log aspect ratio of 0.29. The reverse is rarer.
    log_aspect = strength * _draw_value(images, -0.1, 0.1)
    log_aspect += _draw_mask(images, 0.3) * _draw_value(images, -0.12, 0.33)
    scale_x = zoom * (0.7 * log_aspect).exp() * (1 - 2 * mirrored)
    scale_y = zoom * (-0.3 * log_aspect).exp()
    x, y = (strength * _draw_value(images, -0.22, 0.22) for _ in range(2))
    cos, sin = angle.cos(), angle.sin()
    matrix = torch.cat([scale_x * cos, -scale_y * sin, x, scale_x * sin, scale_y * cos, y], dim=1)
    return matrix.view(-1, 2, 3)


def _warp_images(images: torch.Tensor, matrix: torch.Tensor) -> torch.Tensor:
    grid = functional.affine_grid(matrix, list(images.shape), align_corners=False)
    return functional.grid_sample(images, grid, "bicubic", "border", align_corners=False)


def _blur_images(images: torch.Tensor) -> torch.Tensor:
    steps = torch.arange(images.shape[-1])
    sigma = 0.2 + _draw_mask(images, 0.25) * _draw_value(images, 0.2, 1.1)
    exponent = ((steps[:, None] - steps) / sigma).square() / -2
    weights = exponent.clamp(min=-20).softmax(dim=-1)
    return weights @ images @ weights.mT


def _perturb_lighting(images: torch.Tensor) -> torch.Tensor:
    ramp = torch.linspace(-1, 1, images.shape[-1])
    gradient = (
        1 + _draw_value(images, -0.25, 0.25) * ramp + _draw_value(images, -0.2, 0.2) * ramp[:, None]
    )
    gain = 1 - _draw_mask(images, 0.25) * _draw_value(images, 0, 0.8)
    lit = (
        255
        * (images.clamp(1, 255) / 255) ** _draw_value(images, -0.45, 0.45).exp()
        * gradient
        * gain
    )
    noise = _draw_mask(images, 0.25) * _draw_value(images, 0, 8) * gain.sqrt()
    return (lit + noise * torch.randn_like(lit)).clamp(0, 255).round()


def _draw_patch(images: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
    """Draw a grey rectangle for each image. Return its intensity and its mask."""
    steps = torch.arange(images.shape[-1])
    in_columns = (steps - _draw_value(images, 0, 48)).abs() < _draw_value(images, 4, 13)
    in_rows = (steps[:, None] - _draw_value(images, 0, 48)).abs() < _draw_value(images, 4, 13)
    grey = images.mean(dim=(2, 3), keepdim=True) * _draw_value(images, 0.4, 1.4)
    return grey, (in_columns * in_rows).float()


def _draw_hand(images: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
    """Draw fingers from below or the side, at the face's brightness. Sizes are in pixels."""
    steps = torch.arange(48.0)
    x, y = steps - _draw_value(images, 10, 38), steps[:, None] - _draw_value(images, 24, 42)
    angle = _draw_value(images, -1.8, 1.8)
    along = y * angle.cos() + x * angle.sin()  # From the fingertips towards the wrist.
    across = x * angle.cos() - y * angle.sin() + _draw_value(images, -0.012, 0.012) * along**2
    width = _draw_value(images, 3.2, 6) * (1 + _draw_value(images, -0.008, 0.012) * along).clamp(
        min=0.5
    )
    count = _draw_value(images, 2, 7).floor()
    finger_position = across / width + count / 2
    finger, side = finger_position.floor(), 2 * finger_position.remainder(1) - 1
    variation = (finger * _draw_value(images, 1, 5) + _draw_value(images, 0, 6)).sin()
    tip = _draw_value(images, 0, 5) * variation + 2 * side**2 - 4
    mask = (along - tip).clamp(0, 1) * (
        finger_position.minimum(count - finger_position) * width
    ).clamp(0, 1)
    crease_fade = (along / _draw_value(images, 12, 45)).clamp(
        0, 1
    )  # Creases fade into the hand's back.
    crease = (
        _draw_value(images, 0.1, 0.7) * side.abs() ** _draw_value(images, 2, 5) * (1 - crease_fade)
    )
    texture = functional.interpolate(torch.randn(len(images), 1, 7, 7), 48, mode="bilinear")
    skin = images[:, :, 22:30, 12:36].mean(dim=(2, 3), keepdim=True) * _draw_value(
        images, 0.75, 1.25
    )
    return skin * (1 - crease + 0.08 * texture + 0.05 * variation), mask


def _occlude_images(
    images: torch.Tensor, patch_probability: float, hand_probability: float
) -> tuple[torch.Tensor, torch.Tensor]:
    """Occlude random images with a patch or a hand. Also return the occlusion mask."""
    images, occlusion = images.clone(), torch.zeros_like(images)
    for draw, probability in ((_draw_patch, patch_probability), (_draw_hand, hand_probability)):
        rows = torch.rand(len(images)) < probability
        intensity, mask = draw(images[rows])
        shadow = functional.avg_pool2d(mask, 3, 1, 1) * _draw_value(mask, 0, 0.9)
        images[rows] = torch.lerp(images[rows] * (1 - shadow), intensity, mask)
        occlusion[rows] = occlusion[rows].maximum(mask)
    return images, occlusion


def _distort_images(images: torch.Tensor, mirrored: torch.Tensor) -> torch.Tensor:
    matrix = _draw_affine(images, _draw_value(images, 0.3, 1), mirrored)
    return _perturb_lighting(
        _blur_images(_occlude_images(_warp_images(images, matrix), 0.4, 0.12)[0])
    )


def augment_images(images: torch.Tensor) -> torch.Tensor:
    """Distort float images of shape (n, 1, 48, 48), with values from 0 to 255."""
    return _distort_images(images, _draw_mask(images, 0.5))


def make_view_pairs(images: torch.Tensor) -> torch.Tensor:
    """Return mildly warped images, followed by their fully distorted mirror images."""
    mirrored = _draw_mask(images, 0.5)
    mild = _warp_images(images, _draw_affine(images, _draw_value(images, 0, 0.6), mirrored))
    return torch.cat([mild, _distort_images(images, 1 - mirrored)])


def augment_with_points(
    images: torch.Tensor, points: torch.Tensor
) -> tuple[torch.Tensor, torch.Tensor, torch.Tensor, torch.Tensor]:
    """Distort images and their landmarks ``points`` (n, k, 2), in coordinates from -1 to 1.

    Also return each landmark's occlusion, and which images were mirrored.
    """
    mirrored = _draw_mask(images, 0.5)
    matrix = _draw_affine(images, _draw_value(images, 0.2, 1), mirrored)
    warped_points = (points - matrix[:, None, :, 2]) @ matrix[:, :, :2].inverse().mT
    occluded, occlusion = _occlude_images(_warp_images(images, matrix), 0.1, 0.18)
    occlusion = functional.grid_sample(
        occlusion, warped_points[:, None].nan_to_num(), align_corners=False
    )
    return (
        _perturb_lighting(_blur_images(occluded)),
        warped_points,
        occlusion[:, 0, 0],
        mirrored.flatten().bool(),
    )
