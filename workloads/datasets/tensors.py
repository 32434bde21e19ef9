"""Images as tensors: uint8 on the device, with each domain a view of them."""

from collections import OrderedDict
from collections.abc import Hashable, Iterable, Iterator, Sequence
from functools import cached_property
from itertools import tee

import numpy as np
import torch
from torch import Tensor

from workloads.datasets.collection import Collection
from workloads.datasets.dataset import Indices
from workloads.datasets.on_disk import DiskImages
from workloads.datasets.sampling import Images
from workloads.datasets.storage.decoding import Pixels
from workloads.transfer import send

RESIDENT_BYTES = 1 << 30
"""How much a process keeps on its devices between trials."""
HOST_BYTES = 16 << 30
GPU_SHARE = 0.25
"""A larger sample is read from the cache a batch at a time: DomainNet at 224 pixels is 88 GB."""
PRERENDER_BYTES = 1 << 28
"""The largest training sample that is transformed once and kept as floats."""

_resident: OrderedDict[Hashable, Tensor] = OrderedDict()


class Loader:
    """The images of one or more domains. Call it outside `torch.autocast`."""

    def __init__(
        self, domains: Sequence[Images], device: str | torch.device, *, pooled: bool = False
    ) -> None:
        """With `pooled`, the images of all the domains count as those of one."""
        sizes = [len(images) for images in domains]
        self.sizes = [sum(sizes)] if pooled else sizes
        self._dataset, side = domains[0].collection.dataset, domains[0].collection.size
        self.image_shape = torch.Size((self._dataset.channels, side, side))
        collections = list(dict.fromkeys(images.collection for images in domains))
        firsts = dict(zip(collections, np.cumsum([0, *map(len, collections)]), strict=False))
        rows = np.concatenate([images.indices + firsts[images.collection] for images in domains])
        # A tensor has one name for a device, where "cuda" and "cuda:0" would each get a copy.
        self._device = torch.empty(0, device=device).device
        self._pixels = _place(collections, rows, self._device)
        labels = np.concatenate([images.labels for images in domains], dtype=np.int64)
        values = np.concatenate([images.values for images in domains], dtype=np.float32)
        self._labels = torch.from_numpy(labels).to(self._device)
        self._values = torch.from_numpy(values).to(self._device)
        self._starts = np.cumsum([0, *self.sizes[:-1]])[:, None]

    def batches(self, positions: Iterable[Indices]) -> Iterator[tuple[Tensor, Tensor]]:
        """New tensors of images [n, C, H, W] in [0, 1] and labels [n], for each of `positions`.

        Each of those is [..., E, batch], and its row e lies in [0, sizes[e]). The images come in
        its flattened order. Where they are on disk, `positions` is read a few items ahead.
        """
        batches = ((each + self._starts).ravel() for each in positions)
        if self._prerendered is None:
            yield from self._render(batches)
            return
        for batch in batches:
            chosen = send(batch, self._device)
            yield self._prerendered.index_select(0, chosen), self._labels[chosen]

    def chunks(self, size: int) -> Iterator[tuple[Tensor, Tensor]]:
        """All images in order: [n, C, H, W], and their labels [n]."""
        count = len(self._labels)
        return self._render(np.split(np.arange(count), range(size, count, size)))

    def _render(self, batches: Iterable[Indices]) -> Iterator[tuple[Tensor, Tensor]]:
        ahead, current = tee(batches)
        for pixels, batch in zip(self._pixels.select(ahead), current, strict=True):
            chosen = send(batch, self._device)
            yield self._dataset.render(pixels, self._values[chosen]), self._labels[chosen]

    @cached_property
    def _prerendered(self) -> Tensor | None:
        dataset = self._dataset
        shape = torch.Size((len(self._labels), *self.image_shape))
        if not (dataset.quantity and dataset.prerender) or 4 * shape.numel() > PRERENDER_BYTES:
            return None
        rendered = torch.empty(shape, device=self._device)
        for part, (images, _) in zip(rendered.split(512), self.chunks(512), strict=True):
            part.copy_(images)
        return rendered


class _DeviceImages:
    """A sample's pixels on the device: the `rows` of a tensor that other samples may share."""

    def __init__(self, pixels: Tensor, rows: Indices) -> None:
        self._pixels = pixels
        self._rows = rows

    def select(self, batches: Iterable[Indices]) -> Iterator[Tensor]:
        """For each array of positions in the sample, the pixels [n, C, H, W]."""
        for positions in batches:
            yield self._pixels.index_select(0, send(self._rows[positions], self._pixels.device))


def _place(
    collections: Sequence[Collection], rows: Indices, device: torch.device
) -> _DeviceImages | DiskImages:
    """Puts the `rows` of the joined collections on the device, if they fit."""
    size, channels = collections[0].size, collections[0].dataset.stored_channels
    total = sum(map(len, collections))
    needed = total * channels * size * size
    if needed > RESIDENT_BYTES:
        wanted, places = np.unique(rows, return_inverse=True)
        if len(wanted) * channels * size * size > _room(device):
            return DiskImages(collections, rows, device)
        return _DeviceImages(torch.from_numpy(_gather(collections, wanted)).to(device), places)
    key = (device, size, channels, *(collection.digests for collection in collections))
    if key not in _resident:
        while needed + sum(tensor.nbytes for tensor in _resident.values()) > RESIDENT_BYTES:
            _resident.popitem(last=False)
        _resident[key] = torch.from_numpy(_gather(collections, np.arange(total))).to(device)
    _resident.move_to_end(key)
    return _DeviceImages(_resident[key], rows)


def _room(device: torch.device) -> float:
    if device.type != "cuda":
        return HOST_BYTES
    return min(HOST_BYTES, GPU_SHARE * torch.cuda.get_device_properties(device).total_memory)


def _gather(collections: Sequence[Collection], rows: Indices) -> Pixels:
    """The sorted `rows` of the joined collections."""
    size, channels = collections[0].size, collections[0].dataset.stored_channels
    pixels = np.empty((len(rows), channels, size, size), np.uint8)
    groups = [group for collection in collections for group in collection.groups]
    firsts = np.cumsum([0, *map(len, groups)])
    cuts = np.searchsorted(rows, firsts)
    for index in np.flatnonzero(np.diff(cuts)):
        part = slice(cuts[index], cuts[index + 1])
        pixels[part] = groups[index].pixels(size, channels)[rows[part] - firsts[index]]
    return pixels
