"""Datasets that are laid out as `domain/class/image`: a user's own, and DomainBed's five."""

from collections.abc import Sequence
from dataclasses import replace
from functools import lru_cache
from pathlib import Path

from workloads.datasets.dataset import Dataset, missing
from workloads.datasets.storage.groups import Files
from workloads.datasets.storage.listing import image_files, stem, subfolders

DUPLICATES = "domain_net_duplicates.txt"
"""DomainBed's list of the images that its download deletes."""


class Tree(Dataset):
    def __init__(self, folder: str) -> None:
        self.folder = folder

    def root(self, data: Path) -> Path:
        root = data / self.folder
        if not root.is_dir():
            raise FileNotFoundError(
                f"there is no folder {root}. Put the images at {root}/DOMAIN/CLASS/, "
                "or name the folder that holds it with --data"
            )
        return root

    def domain_names(self, data: Path) -> Sequence[str]:
        if self.domains:
            return self.domains
        root = self.root(data)
        names = [
            name
            for name, domain in subfolders(root).items()
            if any(map(image_files, subfolders(domain).values()))
        ]
        if not names:
            raise FileNotFoundError(f"{root} has no images at {root}/DOMAIN/CLASS/IMAGE")
        return names

    def classes(self, data: Path) -> Sequence[str]:
        folders = subfolders(self.root(data))
        found: set[str] = set()
        for domain in folders.keys() & self.domain_names(data):
            for name, folder in subfolders(folders[domain]).items():
                if name not in found and image_files(folder):
                    found.add(name)
        return sorted(found)

    def images(self, data: Path, domain: str, name: str) -> Files:
        root = self.root(data)
        folder = subfolders(root).get(domain)
        if folder is None:
            raise FileNotFoundError(
                f'{root} lacks the domain "{domain}". `orch data get` adds what is missing'
            )
        return Files(image_files(subfolders(folder).get(name)))


class Published(Tree):
    name: str
    """What `orch data get` calls it."""

    def root(self, data: Path) -> Path:
        if not (data / self.folder).is_dir():
            raise missing(self.folder, self.name, data / self.folder)
        return data / self.folder


class Pacs(Published):
    name = "pacs"
    domains = ("art_painting", "cartoon", "photo", "sketch")


class Vlcs(Published):
    name = "vlcs"
    domains = ("Caltech101", "LabelMe", "SUN09", "VOC2007")

    def images(self, data: Path, domain: str, name: str) -> Files:
        # DomainBed reads truncated files as far as they go, so its copies of VLCS may hold some.
        return replace(super().images(data, domain, name), truncated=True)


class OfficeHome(Published):
    name = "office_home"
    domains = ("Art", "Clipart", "Product", "Real World")


class TerraIncognita(Published):
    name = "terra_incognita"
    domains = ("location_100", "location_38", "location_43", "location_46")


class DomainNet(Tree):
    domains = ("clipart", "infograph", "painting", "quickdraw", "real", "sketch")

    def root(self, data: Path) -> Path:
        places = (data / self.folder, data / "domainnet")
        for place in places:
            if place.is_dir():
                return place
        raise missing("DomainNet", "domainnet", *places)

    def images(self, data: Path, domain: str, name: str) -> Files:
        files = super().images(data, domain, name)
        lists = [self.root(data) / f"{domain}_{split}.txt" for split in ("train", "test")]
        if not any(file.exists() for file in lists):
            return files
        for file in lists:
            if not file.exists():
                raise FileNotFoundError(f"{file} is missing; an official split needs both lists")
        train, test = (_read_list(file, file.stat().st_ctime_ns).get(name, ()) for file in lists)
        # The lists may name more than there is: DomainBed's download deletes duplicate images.
        named = ((path, stem(str(path))) for path in files.paths)
        listed = {path: key in test for path, key in named if key in train or key in test}
        return Files(list(listed), list(listed.values()))

    def images_without_pool(self, data: Path, domain: str, name: str) -> Files:
        file = self.root(data) / DUPLICATES
        if not file.exists():
            return self.images(data, domain, name)
        duplicates = _read_list(file, file.stat().st_ctime_ns).get(name, ())
        paths = super().images(data, domain, name).paths
        return Files([path for path in paths if stem(str(path)) not in duplicates])

    def warnings(self, data: Path, split: str) -> list[str]:
        if split == "pool" or (self.root(data) / DUPLICATES).exists():
            return []
        return [
            f"without {DUPLICATES}, the duplicates that DomainBed removes are used if they are "
            "there; `orch data get domainnet` adds the list"
        ]


@lru_cache(maxsize=12)
def _read_list(file: Path, stamp: int) -> dict[str, set[str]]:
    """The images' stems by class; a stem starts with its domain.

    The labels are ignored, as their order is not the folders'.
    """
    stems: dict[str, set[str]] = {}
    for number, line in enumerate(file.read_text(encoding="utf-8-sig").splitlines(), 1):
        if not line.strip():
            continue
        parts = line.rsplit(maxsplit=1)[0].split("/")
        if len(parts) != 3:
            raise ValueError(f'{file}:{number}: expected "DOMAIN/CLASS/IMAGE LABEL"')
        stems.setdefault(parts[1], set()).add(stem(parts[2]))
    return stems
