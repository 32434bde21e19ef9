import pytest
import torch
from torchvision.transforms.v2 import functional as reference

from workloads.training.augment import AUGMENTATIONS, crop, domainbed

IMAGES = torch.rand(200, 3, 12, 12, generator=torch.Generator().manual_seed(0))


def uniform(name):
    shape = (len(IMAGES), AUGMENTATIONS[name].draws)
    return torch.rand(shape, generator=torch.Generator().manual_seed(1))


def unchanging():
    """Draws with no jitter, grey or flip, and a crop of the whole image."""
    draws = torch.full_like(uniform("domainbed"), 0.5)
    draws[:, 8:18] = 1
    return draws


def test_crop_equals_padding_cropping_and_flipping_each_image():
    draws = uniform("crop")
    for image, cropped, (top, left, flip) in zip(IMAGES, crop(IMAGES, draws), draws, strict=True):
        expected = reference.crop(reference.pad(image, [4]), int(top * 9), int(left * 9), 12, 12)
        assert torch.equal(cropped, expected.flip(2) if flip < 0.5 else expected)


def test_colour_jitter_equals_torchvisions():
    draws = unchanging()
    draws[:, :5] = uniform("domainbed")[:, :5]
    for image, jittered, row in zip(IMAGES, domainbed(IMAGES, draws), draws, strict=True):
        brightness, contrast, saturation, hue = (0.6 * row[:4] - 0.3).tolist()
        image = reference.adjust_brightness(image, 1 + brightness)
        image = reference.adjust_contrast(image, 1 + contrast)
        image = reference.adjust_hue(reference.adjust_saturation(image, 1 + saturation), hue)
        if row[4] < 0.1:
            image = reference.rgb_to_grayscale(image, 3)
        torch.testing.assert_close(jittered, image, atol=1e-4, rtol=0)


def test_resized_crops_cover_most_of_the_area_and_half_are_flipped():
    ramp = (torch.arange(12) + 0.5) / 12
    places = torch.stack(torch.meshgrid(ramp, ramp, indexing="xy")).expand(200, 2, 12, 12)
    draws = uniform("domainbed")
    draws[:, :5] = 0.5
    seen = domainbed(places, draws)
    width = 12 * (seen[:, 0, 6, 6] - seen[:, 0, 6, 5])
    height = 12 * (seen[:, 1, 6, 6] - seen[:, 1, 5, 6])
    area, aspect = width.abs() * height, width.abs() / height
    assert 0.699 < area.min() < 0.72 and 0.95 < area.max() < 1.001
    assert 0.749 < aspect.min() < 0.8 and 1.25 < aspect.max() < 1.334
    assert 0.4 < (width < 0).float().mean() < 0.6


@pytest.mark.parametrize("name", AUGMENTATIONS)
@pytest.mark.parametrize("channels", [1, 2, 3])
def test_augmentation_keeps_the_shape_and_range(name, channels):
    result = AUGMENTATIONS[name].apply(IMAGES[:, :channels], uniform(name))
    assert result.shape == (200, channels, 12, 12)
    assert result.min() >= 0 and result.max() <= 1
