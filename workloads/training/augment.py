"""Augmentation of a whole batch on its device.

Each function is a pure one of the images, [n, channels, height, width] in [0, 1], and of uniform
numbers, [n, draws]. So several steps' images can be augmented at once.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

PADDING = 4
SMALLEST_AREA = 0.7
WIDEST_ASPECT = 4 / 3
CROP_ATTEMPTS = 10
JITTER = 0.3
GREY_SHARE = 0.1


def crop(images: Tensor, uniform: Tensor) -> Tensor:
    """Pads with black, crops back to size, and flips half of the images."""
    count, _, height, width = images.shape
    top, left = (uniform[:, :2, None] * (2 * PADDING + 1)).long().unbind(1)
    rows = top + torch.arange(height, device=images.device)
    columns = left + torch.arange(width, device=images.device)
    columns = torch.where(uniform[:, 2:] < 0.5, columns.flip(1), columns)
    padded = F.pad(images, (PADDING,) * 4).permute(0, 2, 3, 1)
    each = torch.arange(count, device=images.device)
    return padded[each[:, None, None], rows[:, :, None], columns[:, None, :]].permute(0, 3, 1, 2)


def domainbed(images: Tensor, uniform: Tensor) -> Tensor:
    """A resized crop, a flip, colour jitter and sometimes grey.

    The four jitters come in a fixed order, where torchvision shuffles them: an order for each
    image would take four times the work. Only RGB images have a saturation and a hue.
    """
    images = _resized_crop(images, uniform[:, 5:])
    change = JITTER * (2 * uniform[:, :4, None, None, None] - 1)
    brightness, contrast, saturation, hue = change.unbind(1)
    images = (images * (1 + brightness)).clamp(0, 1)
    images = _push_from(_grey(images).mean((2, 3), keepdim=True), images, contrast)
    if images.shape[1] != 3:
        return images
    images = _turn_hue(_push_from(_grey(images), images, saturation), hue)
    return torch.where(uniform[:, 4, None, None, None] < GREY_SHARE, _grey(images), images)


def _resized_crop(images: Tensor, uniform: Tensor) -> Tensor:
    """Takes the first attempt that fits in the image, and the whole image if none does."""
    place, flip, area, aspect = uniform.split([2, 1, CROP_ATTEMPTS, CROP_ATTEMPTS], dim=1)
    area = SMALLEST_AREA + (1 - SMALLEST_AREA) * area
    aspect = torch.exp((2 * aspect - 1) * math.log(WIDEST_ASPECT))
    attempts = torch.stack([area * aspect, area / aspect], dim=2).sqrt()
    attempts = F.pad(attempts, (0, 0, 0, 1), value=1.0)
    first = (attempts <= 1).all(2).byte().argmax(1)
    sides = attempts.gather(1, first[:, None, None].expand(-1, 1, 2))[:, 0]
    # From here on, the image spans [-1, 1] in both directions.
    x, y = ((2 * place - 1) * (1 - sides)).split(1, dim=1)
    width, height = sides.split(1, dim=1)
    across = x + torch.where(flip < 0.5, -width, width) * _pixel_centres(images, dim=3)
    down = y + height * _pixel_centres(images, dim=2)
    grid = torch.stack(torch.broadcast_tensors(across[:, None, :], down[:, :, None]), dim=3)
    return F.grid_sample(images, grid, padding_mode="border", align_corners=False)


def _pixel_centres(images: Tensor, dim: int) -> Tensor:
    side = images.shape[dim]
    return torch.linspace(1 / side - 1, 1 - 1 / side, side, device=images.device)


def _grey(images: Tensor) -> Tensor:
    if images.shape[1] != 3:
        return images.mean(1, keepdim=True)
    red, green, blue = images.split(1, dim=1)
    grey: Tensor = 0.2989 * red + 0.587 * green + 0.114 * blue
    return grey


def _push_from(origin: Tensor, images: Tensor, change: Tensor) -> Tensor:
    return (images + change * (images - origin)).clamp(0, 1)


def _turn_hue(images: Tensor, turns: Tensor) -> Tensor:
    """Goes to HSV and back. The hue is in sixths of a turn."""
    red, green, blue = images.split(1, dim=1)
    value = images.amax(1, keepdim=True)
    chroma = value - images.amin(1, keepdim=True)
    hue = torch.where(
        value == red,
        green - blue,
        torch.where(value == green, blue - red + 2 * chroma, red - green + 4 * chroma),
    ) / chroma.clamp_min(1e-12)
    offsets = torch.arange(5, 0, -2, device=images.device)[:, None, None]
    sector = (hue + 6 * turns + offsets) % 6
    return value - chroma * torch.minimum(sector, 4 - sector).clamp(0, 1)


class Augmentation(NamedTuple):
    apply: Callable[[Tensor, Tensor], Tensor]
    draws: int
    """Uniform numbers for each image."""


AUGMENTATIONS = {
    "none": Augmentation(lambda images, _: images, 0),
    "crop": Augmentation(crop, 3),
    "domainbed": Augmentation(domainbed, 8 + 2 * CROP_ATTEMPTS),
}
