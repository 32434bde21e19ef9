"""Images as tensors: uint8 on the device, with each domain a view of them."""

from collections import OrderedDict
from collections.abc import Hashable, Iterator, Sequence
from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from workloads.datasets.collection import Collection
from workloads.datasets.dataset import Indices
from workloads.datasets.decoding import Pixels
from workloads.datasets.sampling import Images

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
        self._dataset, self._side = domains[0].collection.dataset, domains[0].collection.size
        collections = list(dict.fromkeys(images.collection for images in domains))
        firsts = dict(zip(collections, np.cumsum([0, *map(len, collections)]), strict=False))
        rows = np.concatenate([images.indices + firsts[images.collection] for images in domains])
        # A tensor has one name for a device, where "cuda" and "cuda:0" would each get a copy.
        device = torch.empty(0, device=device).device
        self._pixels, rows = _place(collections, rows, device)
        self._rows, self._labels, self._values, self._starts = (
            torch.from_numpy(array).to(device)
            for array in (
                rows,
                np.concatenate([images.labels for images in domains], dtype=np.int64),
                np.concatenate([images.values for images in domains], dtype=np.float32),
                np.cumsum([0, *self.sizes[:-1]])[:, None],
            )
        )

    def batch(self, positions: Tensor) -> tuple[Tensor, Tensor]:
        """Images [E, batch, C, H, W] in [0, 1] and labels [E, batch], as new tensors.

        `positions` [E, batch] is on the device, and its row e lies in [0, sizes[e]).
        """
        chosen = (positions + self._starts).flatten()
        if self._prerendered is not None:
            images = self._prerendered.index_select(0, chosen)
        else:
            images = self._render(self._rows[chosen], self._values[chosen])
        return images.unflatten(0, positions.shape), self._labels[chosen].view(positions.shape)

    def chunks(self, size: int) -> Iterator[tuple[Tensor, Tensor]]:
        """All images in order: [n, C, H, W], and their labels [n]."""
        for start in range(0, len(self._rows), size):
            part = slice(start, start + size)
            yield self._render(self._rows[part], self._values[part]), self._labels[part]

    def _render(self, rows: Tensor, values: Tensor) -> Tensor:
        return self._dataset.render(self._pixels.index_select(0, rows), values)

    @cached_property
    def _prerendered(self) -> Tensor | None:
        dataset = self._dataset
        shape = torch.Size((len(self._rows), dataset.channels, self._side, self._side))
        if not (dataset.quantity and dataset.prerender) or 4 * shape.numel() > PRERENDER_BYTES:
            return None
        rendered = torch.empty(shape, device=self._pixels.device)
        for part, (images, _) in zip(rendered.split(512), self.chunks(512), strict=True):
            part.copy_(images)
        return rendered


class _OnDisk:
    """Stands in for a tensor of all the collections' pixels."""

    def __init__(self, collections: Sequence[Collection], device: torch.device) -> None:
        self._collections = collections
        self.device = device

    def index_select(self, dim: int, rows: Tensor) -> Tensor:
        wanted, order = np.unique(rows.cpu().numpy(), return_inverse=True)
        return torch.from_numpy(_gather(self._collections, wanted)[order]).to(self.device)


def _place(
    collections: Sequence[Collection], rows: Indices, device: torch.device
) -> tuple[Tensor | _OnDisk, Indices]:
    """Pixels on the device, and where in them the `rows` of the joined collections are."""
    size, channels = collections[0].size, collections[0].dataset.stored_channels
    total = sum(map(len, collections))
    needed = total * channels * size * size
    if needed > RESIDENT_BYTES:
        wanted, places = np.unique(rows, return_inverse=True)
        if len(wanted) * channels * size * size > _room(device):
            return _OnDisk(collections, device), rows
        return torch.from_numpy(_gather(collections, wanted)).to(device), places
    key = (device, size, channels, *(collection.digests for collection in collections))
    if key not in _resident:
        while needed + sum(tensor.nbytes for tensor in _resident.values()) > RESIDENT_BYTES:
            _resident.popitem(last=False)
        _resident[key] = torch.from_numpy(_gather(collections, np.arange(total))).to(device)
    _resident.move_to_end(key)
    return _resident[key], rows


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
