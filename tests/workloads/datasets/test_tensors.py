import threading
from dataclasses import replace
from itertools import islice, repeat

import numpy as np
import pytest
import torch
from scipy import ndimage

from workloads.datasets import Sample, Selection, tensors
from workloads.datasets.on_disk import BATCHES_AHEAD
from workloads.datasets.storage.groups import Files
from workloads.datasets.tensors import Loader
from workloads.datasets.transforms import blur, rotate
from workloads.training.augment import AUGMENTATIONS
from workloads.training.batches import batches

KINDS = [
    Selection("rotated_digits", (0, 33.3, 70), N=60),
    Selection("rotated_mnist", E=3, N=60, size=15),
    Selection("colored_mnist", E=3, N=60),
    Selection("blurred_cifar10", (0, 0.7, 20), N=60),
    Selection("folder:mine", ("a", "b", "c"), N=60, size=8),
]
every_kind = pytest.mark.parametrize("selection", KINDS, ids=lambda s: s.dataset)
POSITIONS = np.random.default_rng(0).integers(20, size=(3, 7))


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
    [batch] = Loader(sample.train, "cpu").batches([POSITIONS])
    x, y = (each.unflatten(0, POSITIONS.shape) for each in batch)
    assert x.shape == (3, 7, sample.channels, sample.size, sample.size)
    assert 0 <= x.min() < x.max() <= 1
    for e, positions in enumerate(POSITIONS):
        assert x[e].equal(torch.stack([alone[e][i] for i in positions]))
        assert y[e].tolist() == sample.train[e].labels[positions].tolist()


@every_kind
def test_a_batch_needs_no_value_from_the_device(data, selection):
    loader = Loader(Sample(selection, data, 0).train, "meta")
    tensors = [*next(loader.batches([POSITIONS])), *next(loader.chunks(16))]
    assert {tensor.device.type for tensor in tensors} == {"meta"}


@pytest.fixture
def disk_loader(data, monkeypatch):
    def make(device="cpu"):
        monkeypatch.setattr(tensors, "RESIDENT_BYTES", 0)
        monkeypatch.setattr(tensors, "HOST_BYTES", 0)
        return Loader(Sample(KINDS[-1], data, 0).train, device)

    return make


def test_training_and_evaluation_see_the_same_images_from_disk(data, disk_loader):
    def seen(loader):
        cpu = torch.device("cpu")
        steps = batches(loader, 4, AUGMENTATIONS["domainbed"], seed=0, start=3, device=cpu)
        return [*islice(steps, 3 * BATCHES_AHEAD), *loader.chunks(7)]

    expected = seen(Loader(Sample(KINDS[-1], data, 0).train, "cpu"))
    torch.testing.assert_close(seen(disk_loader()), expected, rtol=0, atol=0)


def test_later_batches_are_read_from_disk_while_one_is_in_use(disk_loader, monkeypatch):
    reads = threading.Semaphore(0)
    monkeypatch.setattr(Files, "reader", lambda *_: lambda *_: reads.release())
    threads = threading.active_count()
    # A meta tensor has no values, so this also shows that the device is never waited for.
    stream = disk_loader("meta").batches(repeat(POSITIONS))
    next(stream)
    assert all(reads.acquire(timeout=60) for _ in range((1 + BATCHES_AHEAD) * POSITIONS.size))
    del stream
    assert threading.active_count() == threads and not reads.acquire(blocking=False)


def test_a_cache_file_that_is_cut_short_while_it_is_read_is_an_error(
    disk_loader, tmp_path, monkeypatch
):
    monkeypatch.setenv("ORCH_CACHE", str(tmp_path / "own cache"))
    loader = disk_loader()
    for file in (tmp_path / "own cache").rglob("*.npy"):
        file.write_bytes(file.read_bytes()[:200])
    with pytest.raises(OSError, match="is cut short"):
        list(loader.chunks(7))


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
