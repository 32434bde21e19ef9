"""Rotation and blur with a value for each image. No image's result depends on the others."""

import torch
import torch.nn.functional as F
from torch import Tensor


def rotate(images: Tensor, degrees: Tensor) -> Tensor:
    """Anticlockwise and bilinear, with black corners."""
    size = images.shape[-1]
    radians = torch.deg2rad(degrees.double())[:, None, None]
    cos, sin = radians.cos().float(), radians.sin().float()
    centres = (torch.arange(1, 2 * size, 2, device=images.device) / size - 1)[:, None]
    # Element-wise, since `affine_grid` is a matrix product, whose rounding varies with the batch.
    across = centres * torch.cat([cos, sin], 2)  # [n, W, 2]
    down = centres * torch.cat([-sin, cos], 2)  # [n, H, 2]
    grid = across.flatten(1)[:, None] + down.repeat(1, 1, size)  # [n, H, 2 W]
    rotated = F.grid_sample(images, grid.view(-1, size, size, 2), align_corners=False)
    return rotated.clamp_(0, 1)


def blur(images: Tensor, sigma: Tensor) -> Tensor:
    """A Gaussian over the whole image, renormalised at the edges so that they do not darken."""
    place = torch.arange(images.shape[-1], device=images.device)
    distance = (place[:, None] - place) / sigma.clamp(min=1e-3)[:, None, None]
    exponent = -0.5 * distance.square()
    # Far weights would be subnormal numbers, which a CPU multiplies very slowly.
    kernel = exponent.masked_fill(exponent < -20, -torch.inf).softmax(2)[:, None]  # [n, 1, H, H]
    return (kernel @ images @ kernel.mT).clamp_(0, 1)
