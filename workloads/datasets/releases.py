"""Where each public dataset is published, and which files and folders make it up."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from workloads.datasets.cifar import BATCHES
from workloads.datasets.digits import MNIST_FILES
from workloads.datasets.trees import DomainNet, Pacs


class Address(NamedTuple):
    url: str
    name: str
    """The file's name, which is also its name on a mirror."""
    md5: str | None = None


@dataclass(frozen=True)
class Layout:
    """A folder under the data folder, and its entries. A file may also end in `.gz`."""

    folder: str
    entries: Sequence[str]


@dataclass(frozen=True)
class Release:
    datasets: Sequence[str]
    """Those that read it. The first shows all of its images."""
    layouts: Sequence[Layout]
    addresses: Callable[[], Sequence[Address]]
    piecewise: bool = False
    """Each entry is published as a file of its own, and is of use without the others."""


def _mnist() -> list[Address]:
    from torchvision.datasets import MNIST

    return [Address(MNIST.mirrors[0] + name, name, md5) for name, md5 in MNIST.resources]


def _cifar10() -> list[Address]:
    from torchvision.datasets import CIFAR10

    return [Address(CIFAR10.url, CIFAR10.filename, CIFAR10.tgz_md5)]


def _cinic10() -> list[Address]:
    name = "CINIC-10.tar.gz"
    return [Address(f"https://datashare.is.ed.ac.uk/bitstream/handle/10283/3192/{name}", name)]


def _pacs() -> list[Address]:
    query = "id=1JFr8f805nMUelQWWmfnJR3y4_SYoN5Pd&export=download&confirm=t"
    return [Address(f"https://drive.usercontent.google.com/download?{query}", "PACS.zip")]


_LISTS = [f"{domain}_{split}.txt" for domain in DomainNet.domains for split in ("train", "test")]


def _domainnet() -> list[Address]:
    site = "http://csr.bu.edu/ftp/visda/2019/multi-source/"
    cleaned = {"clipart": "groundtruth/", "painting": "groundtruth/"}
    return [
        *(Address(f"{site}domainnet/txt/{name}", name) for name in _LISTS),
        *(Address(f"{site}{cleaned.get(d, '')}{d}.zip", f"{d}.zip") for d in DomainNet.domains),
    ]


RELEASES = {
    "mnist": Release(
        ("rotated_mnist", "colored_mnist"), [Layout("MNIST/raw", MNIST_FILES)], _mnist
    ),
    "cifar10": Release(
        ("rotated_cifar10", "blurred_cifar10", "split_cifar10"),
        [Layout("cifar-10-batches-py", BATCHES), Layout("cifar10", ("train", "test"))],
        _cifar10,
    ),
    "cinic10": Release(("cinic10",), [Layout("CINIC-10", ("train", "valid", "test"))], _cinic10),
    "pacs": Release(("pacs",), [Layout("PACS", Pacs.domains)], _pacs),
    "domainnet": Release(
        ("domainnet",),
        [Layout(name, (*_LISTS, *DomainNet.domains)) for name in ("domain_net", "domainnet")],
        _domainnet,
        piecewise=True,
    ),
}
