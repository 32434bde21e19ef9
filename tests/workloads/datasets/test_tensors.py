from dataclasses import replace

import numpy as np
import pytest
import torch
from scipy import ndimage

from workloads.datasets import Sample, Selection, tensors
from workloads.datasets.tensors import Loader
from workloads.datasets.transforms import blur, rotate

KINDS = [
    Selection("rotated_digits", (0, 33.3, 70), N=60),
    Selection("rotated_mnist", E=3, N=60, size=15),
    Selection("colored_mnist", E=3, N=60),
    Selection("blurred_cifar10", (0, 0.7, 20), N=60),
    Selection("folder:mine", ("a", "b", "c"), N=60, size=8),
]
every_kind = pytest.mark.parametrize("selection", KINDS, ids=lambda s: s.dataset)
POSITIONS = torch.randint(20, (3, 7), generator=torch.Generator().manual_seed(0))


def everything(*domains):
    images, labels = zip(*Loader(domains, "cpu").chunks(1000), strict=True)
    return torch.cat(images), torch.cat(labels)


@every_kind
@pytest.mark.parametrize(
    "room", ["PRERENDER_BYTES", "RESIDENT_BYTES", "RESIDENT_BYTES HOST_BYTES", ""]
)
def test_an_image_has_the_same_bits_in_any_batch(data, selection, room, monkeypatch):
    sample = Sample(selection, data, 0)
    alone = [[x[0] for x, _ in Loader([each], "cpu").chunks(1)] for each in sample.train]
    for limit in room.split():
        monkeypatch.setattr(tensors, limit, 0)
    x, y = Loader(sample.train, "cpu").batch(POSITIONS)
    assert x.shape == (3, 7, sample.channels, sample.size, sample.size)
    assert 0 <= x.min() < x.max() <= 1
    for e, positions in enumerate(POSITIONS):
        assert x[e].equal(torch.stack([alone[e][i] for i in positions]))
        assert y[e].tolist() == sample.train[e].labels[positions].tolist()


@every_kind
def test_a_batch_needs_no_value_from_the_device(data, selection):
    loader = Loader(Sample(selection, data, 0).train, "meta")
    tensors = [*loader.batch(POSITIONS.to("meta")), *next(loader.chunks(16))]
    assert {tensor.device.type for tensor in tensors} == {"meta"}


def test_all_domains_and_trials_share_one_copy_of_the_images(data, monkeypatch):
    monkeypatch.setattr(tensors, "_resident", type(tensors._resident)())
    for seed in (0, 1):
        sample = Sample(Selection("colored_mnist", E=192, split="domainbed"), data, seed)
        Loader(sample.train, "cpu")
        # As "cuda" and "cuda:0" are, these are two names of one device.
        Loader([sample.target(0.5)[0]], "cpu:0")
    assert [tensor.nbytes for tensor in tensors._resident.values()] == [700 * 28 * 28]


def test_what_stays_on_the_device_is_bounded(data, monkeypatch):
    monkeypatch.setattr(tensors, "_resident", type(tensors._resident)())
    monkeypatch.setattr(tensors, "RESIDENT_BYTES", 2 * 60 * 3 * 8 * 8)
    for domain in "abc":
        Loader(Sample(replace(KINDS[-1], sources=(domain,), N=9), data, 0).train, "cpu")
    assert len(tensors._resident) == 2


@pytest.mark.parametrize("angle", [0, 15, 90, -135])
def test_rotation_is_bilinear_and_anticlockwise_with_black_corners(angle):
    image = np.random.default_rng(0).random((28, 28), np.float32)
    expected = ndimage.rotate(image, angle, reshape=False, order=1, mode="grid-constant")
    rotated = rotate(torch.from_numpy(image)[None, None], torch.tensor([angle]))
    assert rotated[0, 0].numpy() == pytest.approx(expected, abs=1e-5)


@pytest.mark.parametrize("sigma", [0, 0.5, 3, 20])
def test_blur_is_gaussian_and_does_not_darken_the_edges(sigma):
    image = np.random.default_rng(0).random((32, 32), np.float32)
    total, weight = (
        ndimage.gaussian_filter(each, sigma, mode="constant", truncate=10)
        for each in (image, np.ones_like(image))
    )
    blurred = blur(torch.from_numpy(image)[None, None], torch.tensor([float(sigma)]))
    assert blurred[0, 0].numpy() == pytest.approx(total / weight, abs=1e-5)


def test_colored_mnist_flips_a_quarter_of_the_labels_and_colours_at_the_domains_rate(real_data):
    sample = Sample(Selection("colored_mnist", (0.1, 0.9), split="domainbed"), real_data, 0)
    for images in sample.train:
        x, y = everything(images)
        lit = x.sum((2, 3)) > 0
        assert lit.sum(1).eq(1).all()
        assert (lit[:, 1] != y).float().mean() == pytest.approx(images.domain, abs=0.015)
        clean = images.collection.labels[images.indices]
        assert np.mean(clean != y.numpy()) == pytest.approx(0.25, abs=0.02)
