"""Where each public dataset is published, and which files and folders make it up."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from workloads.datasets.builtin.cifar import BATCHES
from workloads.datasets.builtin.digits import MNIST_FILES
from workloads.datasets.builtin.trees import (
    DUPLICATES,
    DomainNet,
    OfficeHome,
    Pacs,
    TerraIncognita,
    Vlcs,
)
from workloads.datasets.fetching.camera_traps import sort_by_location
from workloads.datasets.fetching.checksums import SHA256


class Address(NamedTuple):
    url: str
    name: str
    """The file's name, which is also its name on a mirror."""
    md5: str | None = None
    sha256: str | None = None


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
    arrange: Callable[[Sequence[Path], Path], list[Path]] | None = None
    """Builds the layout from the unpacked files, in the given folder, and returns what it made."""


def _at(url: str) -> Address:
    name = url.rpartition("/")[2]
    return Address(url, name, sha256=SHA256.get(name))


def _on_drive(key: str, name: str) -> list[Address]:
    query = f"id={key}&export=download&confirm=t"
    return [Address(f"https://drive.usercontent.google.com/download?{query}", name)]


def _mnist() -> list[Address]:
    from torchvision.datasets import MNIST

    return [Address(MNIST.mirrors[0] + name, name, md5) for name, md5 in MNIST.resources]


def _cifar10() -> list[Address]:
    from torchvision.datasets import CIFAR10

    return [Address(CIFAR10.url, CIFAR10.filename, CIFAR10.tgz_md5)]


def _cinic10() -> list[Address]:
    return [_at("https://datashare.is.ed.ac.uk/bitstream/handle/10283/3192/CINIC-10.tar.gz")]


def _terra_incognita() -> list[Address]:
    site = "https://storage.googleapis.com/public-datasets-lila/caltechcameratraps/"
    return [_at(f"{site}eccv_18_{part}.tar.gz") for part in ("annotations", "all_images_sm")]


_LISTS = [f"{domain}_{split}.txt" for domain in DomainNet.domains for split in ("train", "test")]


def _domainnet() -> list[Address]:
    site = "http://csr.bu.edu/ftp/visda/2019/multi-source/"
    cleaned = {"clipart": "groundtruth/", "painting": "groundtruth/"}
    domainbed = "facebookresearch/DomainBed/b93c22a1cfc3b2428398272c1a116c8de1f4139e"
    return [
        *(_at(f"{site}domainnet/txt/{name}") for name in _LISTS),
        *(_at(f"{site}{cleaned.get(domain, '')}{domain}.zip") for domain in DomainNet.domains),
        _at(f"https://raw.githubusercontent.com/{domainbed}/domainbed/misc/{DUPLICATES}"),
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
    "pacs": Release(
        ("pacs",),
        [Layout("PACS", Pacs.domains)],
        lambda: _on_drive("1JFr8f805nMUelQWWmfnJR3y4_SYoN5Pd", "PACS.zip"),
    ),
    "vlcs": Release(
        ("vlcs",),
        [Layout("VLCS", Vlcs.domains)],
        lambda: _on_drive("1skwblH1_okBwxWxmRsp9_qi15hyPpxg8", "VLCS.tar.gz"),
    ),
    "office_home": Release(
        ("office_home",),
        [Layout("office_home", OfficeHome.domains)],
        lambda: _on_drive("1uY0pj7oFsjMxRwaD3Sxy0jgel0fsYXLC", "office_home.zip"),
    ),
    "terra_incognita": Release(
        ("terra_incognita",),
        [Layout("terra_incognita", TerraIncognita.domains)],
        _terra_incognita,
        arrange=sort_by_location,
    ),
    "domainnet": Release(
        ("domainnet",),
        [
            Layout(name, (*_LISTS, *DomainNet.domains, DUPLICATES))
            for name in ("domain_net", "domainnet")
        ],
        _domainnet,
        piecewise=True,
    ),
}
