"""CIFAR-10, as torchvision's batches or as image folders, and CINIC-10."""

import pickle
from collections.abc import Sequence
from functools import lru_cache
from pathlib import Path
from typing import Any

import numpy as np

from workloads.datasets.builtin.views import Blurred, Rotated
from workloads.datasets.dataset import Dataset, missing
from workloads.datasets.storage.groups import Arrays, Files, Group
from workloads.datasets.storage.listing import image_files, stem, subfolders

CLASSES = ("airplane", "automobile", "bird", "cat", "deer", "dog", "frog", "horse", "ship", "truck")
BATCHES = (*(f"data_batch_{number}" for number in range(1, 6)), "test_batch")


class Cifar10(Dataset):
    size = 32

    def classes(self, data: Path) -> Sequence[str]:
        return CLASSES

    def images(self, data: Path, domain: str, name: str) -> Group:
        batches, tree = data / "cifar-10-batches-py", data / "cifar10"
        if batches.is_dir():
            stamps = tuple((batches / batch).stat().st_ctime_ns for batch in BATCHES)
            return _read_batches(batches, stamps)[CLASSES.index(name)]
        if (tree / "train").is_dir() and (tree / "test").is_dir():
            return _joined(_class_in(tree / "train", name), _class_in(tree / "test", name))
        raise missing("CIFAR-10", "cifar10", batches, tree / "{train,test}")


class RotatedCifar10(Rotated, Cifar10):
    pass


class BlurredCifar10(Blurred, Cifar10):
    pass


class SplitCifar10(Cifar10):
    """Five tasks, each of two neighbours in CIFAR-10's list of classes."""

    domains = ("T1", "T2", "T3", "T4", "T5")

    def classes(self, data: Path) -> Sequence[str]:
        return ("0", "1")

    def images(self, data: Path, domain: str, name: str) -> Group:
        return super().images(data, "", CLASSES[2 * self.domains.index(domain) + int(name)])


class Cinic10(Dataset):
    size = 32
    domains = ("cifar", "imagenet")

    def classes(self, data: Path) -> Sequence[str]:
        return CLASSES

    def images(self, data: Path, domain: str, name: str) -> Files:
        def half(split: str) -> list[str]:
            folder = data / "CINIC-10" / split
            if not folder.is_dir():
                raise missing("CINIC-10", "cinic10", folder)
            wanted = domain == "cifar"
            return [f for f in _class_in(folder, name) if stem(f).startswith("cifar") == wanted]

        return _joined(half("train") + half("valid"), half("test"))


def _class_in(folder: Path, name: str) -> Sequence[str]:
    return image_files(subfolders(folder).get(name))


def _joined(train: Sequence[str], test: Sequence[str]) -> Files:
    return Files([*train, *test], np.arange(len(train) + len(test)) >= len(train))


class _BatchUnpickler(pickle.Unpickler):
    """Builds arrays and nothing else: a pickle from a mirror could otherwise run any code."""

    def find_class(self, module: str, name: str) -> Any:
        module = module.replace("numpy.core", "numpy._core")
        if (module, name) not in {
            ("numpy", "ndarray"),
            ("numpy", "dtype"),
            ("numpy._core.multiarray", "_reconstruct"),
            ("numpy._core.numeric", "_frombuffer"),
            ("_codecs", "encode"),
        }:
            raise pickle.UnpicklingError(f"it calls {module}.{name}")
        return super().find_class(module, name)


@lru_cache(maxsize=1)
def _read_batches(folder: Path, stamps: tuple[int, ...]) -> list[Arrays]:
    images, labels = [], []
    for name in BATCHES:
        try:
            with (folder / name).open("rb") as stream:
                loaded = _BatchUnpickler(stream, encoding="latin1").load()
            batch = {k.decode() if isinstance(k, bytes) else k: v for k, v in loaded.items()}
            labels.append(np.array(batch["labels"]))
            images.append(batch["data"].reshape(len(labels[-1]), 3, 32, 32).transpose(0, 2, 3, 1))
        except (pickle.UnpicklingError, EOFError, KeyError, ValueError) as error:
            raise OSError(
                f"cannot read {folder / name} as a batch of CIFAR-10: {error}. "
                "Remove its folder and run `orch data get cifar10`"
            ) from error
    pixels, label = np.concatenate(images), np.concatenate(labels)
    tested = np.arange(len(label)) >= len(label) - len(labels[-1])
    return [Arrays(pixels[label == each], tested[label == each]) for each in range(len(CLASSES))]
