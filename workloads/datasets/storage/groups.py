"""The images of one class in one domain: the unit of listing, hashing and caching."""

from __future__ import annotations

import hashlib
import os
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import cached_property, partial
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from workloads.datasets.storage import cache
from workloads.datasets.storage.decoding import ENDINGS, VERSION, Pixels, decode, scale

Flags = Sequence[bool] | NDArray[np.bool_]
ImageReader = Callable[[int, Pixels], None]
"""Copies the image of that index into an array [channels, size, size]. Any thread may call it."""


@dataclass(frozen=True, eq=False)
class Files:
    """Image files, in an order that does not depend on the machine."""

    paths: Sequence[str | Path]
    test: Flags | None = None
    """Which of them the official split tests on. Default: a fixed fifth."""
    truncated: bool = False
    """Whether to accept JPEG files that are cut short."""

    def __len__(self) -> int:
        return len(self.paths)

    def decode(self, path: str | Path, size: int = 1, channels: int = 3) -> Pixels:
        return decode(path, size, channels, self.truncated)

    @cached_property
    def digest(self) -> str:
        """A hash of the files' content, which is read again only when one of them was touched."""
        stamps = [
            (str(path), stat.st_ino, stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns)
            for path, stat in zip(self.paths, map(os.stat, self.paths), strict=True)
        ]
        key = hashlib.sha256(ascii(stamps).encode()).hexdigest()
        return cache.entry(f"digests/{key}", self._write_digest).read_text()

    def pixels(self, size: int, channels: int) -> np.memmap:
        """[n, channels, size, size], mapped from the cache."""
        name = f"images-{VERSION}/{self.digest}-{channels}x{size}.npy"
        file = cache.entry(name, partial(self._write_pixels, size, channels))
        pixels: np.memmap = np.load(file, mmap_mode="r")
        return pixels

    def reader(self, size: int, channels: int) -> ImageReader:
        """Reads single images from the cache, whose file it finds and parses only now.

        It keeps no memory map open. Each would hold a file descriptor, and DomainNet has 2,070
        groups; and every page that was read would count as the worker's memory.
        """
        mapped = self.pixels(size, channels)
        file, start = str(mapped.filename), mapped.offset

        def read(index: int, image: Pixels) -> None:
            descriptor = os.open(file, os.O_RDONLY)
            try:
                count = os.preadv(descriptor, [image.data], start + index * image.nbytes)
            finally:
                os.close(descriptor)
            if count != image.nbytes:
                raise OSError(f"{file} is cut short. Delete it, and it will be written again")

        return read

    def _write_digest(self, file: Path) -> None:
        digest = hashlib.sha256()
        for path in self.paths:
            content = Path(path).read_bytes()
            if not content.endswith(ENDINGS):
                # It may be cut short. Decoding every image would take a plan many times as long.
                self.decode(path)
            digest.update(hashlib.sha256(content).digest())
        file.write_text(digest.hexdigest())

    def _write_pixels(self, size: int, channels: int, file: Path) -> None:
        # Plain writes: through a memory map, a full disk would kill the process with no message.
        shape = (len(self), channels, size, size)
        with file.open("wb") as stream, ThreadPoolExecutor(min(8, os.cpu_count() or 1)) as threads:
            header = {"descr": "|u1", "fortran_order": False, "shape": shape}
            np.lib.format.write_array_header_1_0(stream, header)
            scaled = partial(self.decode, size=size, channels=channels)
            for image in threads.map(scaled, self.paths):
                stream.write(image.tobytes())


@dataclass(frozen=True, eq=False)
class Arrays:
    """Images in memory: uint8, [n, H, W] or [n, H, W, 3]."""

    images: Pixels
    test: Flags | None = None
    """Which of them the official split tests on. Default: a fixed fifth."""

    def __post_init__(self) -> None:
        shape, dtype = self.images.shape, self.images.dtype
        if dtype != np.uint8 or len(shape) < 3 or shape[3:] not in ((), (3,)):
            raise ValueError(
                "Arrays takes a uint8 numpy array of shape [n, H, W] or [n, H, W, 3], "
                f"not {dtype} of shape {list(shape)}"
            )

    def __len__(self) -> int:
        return len(self.images)

    @cached_property
    def digest(self) -> str:
        return hashlib.sha256(repr(self.images.shape).encode() + self.images.tobytes()).hexdigest()

    def pixels(self, size: int, channels: int) -> Pixels:
        """[n, channels, size, size]."""
        images = np.moveaxis(self.images.reshape(*self.images.shape[:3], -1), 3, 1)
        if images.shape[1:] == (channels, size, size):
            return images
        return np.stack([scale(Image.fromarray(image), size, channels) for image in self.images])

    def reader(self, size: int, channels: int) -> ImageReader:
        """Scales each image when it is read."""

        def read(index: int, image: Pixels) -> None:
            image[:] = Arrays(self.images[index : index + 1]).pixels(size, channels)[0]

        return read


Group = Files | Arrays
