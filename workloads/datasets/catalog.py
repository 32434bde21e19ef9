"""What `orch data` calls, through the entry point group `orch.data`.

A wrong name, file or dataset raises `ValueError` or `FileNotFoundError`. Any other `OSError` means
that the command could not go on.
"""

from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

from workloads.datasets.fetching.download import Progress
from workloads.datasets.fetching.install import install
from workloads.datasets.fetching.releases import RELEASES
from workloads.datasets.registry import DATASETS, find
from workloads.datasets.storage.decoding import UnreadableImage
from workloads.datasets.storage.groups import Files
from workloads.names import folded, unknown


@dataclass(frozen=True)
class Inventory:
    classes: Sequence[str]
    counts: Mapping[str, Sequence[int]]
    """For each domain, its images of each class. Numeric domains share one entry."""
    problems: Sequence[str]
    """One sentence for each unreadable file or domain."""


def get(name: str, data: Path, origins: Sequence[str], progress: Progress) -> str:
    """Fetches a dataset from `origins`, or from where it is published. Says what happened."""
    name = folded(name)
    if name.startswith("folder:"):
        root = data / name.removeprefix("folder:")
        raise ValueError(
            f"{name} is a dataset of your own: unpack or link it so that its images are at "
            f"{root}/DOMAIN/CLASS/, then run `orch data check {name}`"
        )
    for key, release in RELEASES.items():
        if name == key or name in release.datasets:
            return install(release, data, origins, progress)
    if name in DATASETS:
        return f"{name} needs no download."
    raise unknown("dataset", "dataset to get", name, list(RELEASES | DATASETS))


def check(name: str, data: Path, progress: Progress) -> Inventory:
    """Counts a dataset's images and decodes every one. Writes nothing."""
    if folded(name) in RELEASES | DATASETS:
        name = folded(name)
    elif name and ":" not in name and (data / name).is_dir():
        raise ValueError(f'unknown dataset "{name}"; did you mean "folder:{name}"?')
    dataset = find(RELEASES[name].datasets[0] if name in RELEASES else name)
    classes = dataset.classes(data)
    counts, problems = {}, []
    paths: list[tuple[Files, str | Path]] = []
    failure = None
    for domain in [""] if dataset.quantity else dataset.domain_names(data):
        try:
            groups = [dataset.images(data, domain, each) for each in classes]
        except OSError as error:
            failure = error
            problems.append(str(error))
            continue
        counts[domain or "images"] = [len(group) for group in groups]
        paths += [(g, path) for g in groups if isinstance(g, Files) for path in g.paths]
    if not any(map(any, counts.values())):
        raise ValueError(failure or f"{name} has no images in {data}")
    with ThreadPoolExecutor() as threads:
        for start in range(0, len(paths), 1024):
            problems += filter(None, threads.map(_problem, paths[start : start + 1024]))
            progress("Reading images", min(start + 1024, len(paths)), len(paths))
    return Inventory(classes, counts, problems)


def _problem(image: tuple[Files, str | Path]) -> str | None:
    group, path = image
    try:
        group.decode(path)
    except UnreadableImage as error:
        return str(error)
    return None
