"""Reads images that do not fit on the device, a few batches before they are needed."""

from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor

import numpy as np
import torch
from torch import Tensor

from workloads.datasets.collection import Collection
from workloads.datasets.dataset import Indices
from workloads.datasets.storage.decoding import Pixels

BATCHES_AHEAD = 4
"""Each is read by a thread of its own, so that a slow disk gets several requests at once."""


class DiskImages:
    """A sample's pixels in the image cache. `rows` numbers them in the joined collections."""

    def __init__(
        self, collections: Sequence[Collection], rows: Indices, device: torch.device
    ) -> None:
        size, channels = collections[0].size, collections[0].dataset.stored_channels
        self._shape = (channels, size, size)
        self._device = device
        groups = [group for collection in collections for group in collection.groups]
        firsts = np.cumsum([0, *map(len, groups)])
        self._group = np.searchsorted(firsts, rows, side="right") - 1
        self._index_in_group = rows - firsts[self._group]
        self._readers = {
            index: groups[index].reader(size, channels) for index in np.unique(self._group)
        }

    def select(self, batches: Iterable[Indices]) -> Iterator[Tensor]:
        """For each array of positions in the sample, the pixels [n, C, H, W] on the device."""
        pending: deque[tuple[Tensor, Future[None]]] = deque()
        with ThreadPoolExecutor(BATCHES_AHEAD, "image-reader") as threads:
            for positions in batches:
                # The threads make no call to CUDA, since this one may be recording a graph.
                pinned = self._device.type == "cuda"
                shape = (len(positions), *self._shape)
                pixels = torch.empty(shape, dtype=torch.uint8, pin_memory=pinned)
                pending.append((pixels, threads.submit(self._read, positions, pixels.numpy())))
                if len(pending) > BATCHES_AHEAD:
                    yield self._send(*pending.popleft())
            while pending:
                yield self._send(*pending.popleft())

    def _read(self, positions: Indices, pixels: Pixels) -> None:
        groups, indices = self._group[positions].tolist(), self._index_in_group[positions].tolist()
        for group, index, image in zip(groups, indices, pixels, strict=True):
            self._readers[group](index, image)

    def _send(self, pixels: Tensor, reading: Future[None]) -> Tensor:
        reading.result()
        # torch reuses a pinned buffer only after the copies from it have ended.
        return pixels.to(self._device, non_blocking=True)
