"""Brings a published dataset into the data folder, whole or not at all."""

import hashlib
import shutil
from collections import deque
from collections.abc import Mapping, Sequence
from pathlib import Path
from urllib.parse import unquote, urlsplit

from filelock import FileLock, Timeout

from workloads.datasets.download import Progress, download, unpack
from workloads.datasets.listing import image_files, subfolders
from workloads.datasets.registry import find
from workloads.datasets.releases import Address, Layout, Release

SEARCH_DEPTH = 3
"""How many folders deep in an archive the dataset may begin."""


def install(release: Release, data: Path, origins: Sequence[str], progress: Progress) -> str:
    """Adds what `data` lacks of a release, and returns a sentence that says what happened."""
    for layout in release.layouts:
        if not _lacking(layout, data):
            return f"{data / layout.folder} is already there. Remove it to get it again."
    for origin in origins:
        if not _is_url(origin) and not Path(origin).exists():
            raise ValueError(f"--from {origin} is neither a file, a folder nor an http(s) address")
    # Inside the data folder, so that putting the result in place is a rename.
    work = data / ".downloads" / release.datasets[0]
    work.mkdir(parents=True, exist_ok=True)
    try:
        with FileLock(f"{work}.lock", timeout=0):
            layout = _install(release, data, origins, work, progress)
    except Timeout:
        raise OSError(f"another `orch data get` is already at work in {work}") from None
    lacking = _lacking(layout, data)
    rest = f" It still lacks {', '.join(lacking)}." if lacking else ""
    return f"Wrote {data / layout.folder}.{rest}"


def _install(
    release: Release, data: Path, origins: Sequence[str], work: Path, progress: Progress
) -> Layout:
    scratch = work / "unpacked"
    shutil.rmtree(scratch, ignore_errors=True)
    started = [layout for layout in release.layouts if (data / layout.folder).is_dir()]
    try:
        folders = []
        for number, item in enumerate(_expand(release, origins, started, data)):
            path = _fetch(item, work, progress) if isinstance(item, Address) else item
            if path.is_file():
                unpack(path, scratch / str(number), progress)
            folders.append(path if path.is_dir() else scratch / str(number))
        layout, found = _recognise(release, [*started, *release.layouts], folders)
        staged = scratch / "data" / layout.folder
        _stage(found, staged, scratch)
        if not release.piecewise:
            _verify(release, scratch / "data")
    except ValueError:
        # What was downloaded is wrong, so the next attempt must not resume from it.
        shutil.rmtree(work)
        raise
    else:
        _publish(staged, layout, data)
    finally:
        shutil.rmtree(scratch, ignore_errors=True)
    shutil.rmtree(work)
    return layout


def _expand(
    release: Release, origins: Sequence[str], started: Sequence[Layout], data: Path
) -> list[Address | Path]:
    """The files and folders to read. A mirror stands for the published files' names on it."""

    def published() -> list[Address]:
        if not (release.piecewise and started):
            return list(release.addresses())
        lacking = _lacking(started[0], data)
        return [a for a in release.addresses() if a.name.removesuffix(".zip") in lacking]

    items: list[Address | Path] = [] if origins else [*published()]
    for origin in origins:
        if _is_url(origin) and origin.endswith("/"):
            items += [Address(origin + address.name, address.name) for address in published()]
        elif _is_url(origin):
            items.append(Address(origin, Path(unquote(urlsplit(origin).path)).name or "archive"))
        elif Path(origin).is_dir():
            files = [Path(origin, address.name) for address in published()]
            items += [Path(origin), *filter(Path.is_file, files)]
        else:
            items.append(Path(origin))
    return items


def _fetch(address: Address, work: Path, progress: Progress) -> Path:
    file = work / hashlib.sha256(address.url.encode()).hexdigest()[:16] / address.name
    download(address.url, file, progress)
    if address.md5:
        with file.open("rb") as stream:
            digest = hashlib.file_digest(stream, lambda: hashlib.md5(usedforsecurity=False))
        if digest.hexdigest() != address.md5:
            raise ValueError(f"{address.url} does not have the published checksum")
    return file


def _recognise(
    release: Release, layouts: Sequence[Layout], folders: Sequence[Path]
) -> tuple[Layout, Mapping[str, Path]]:
    """The first layout that the folders can fill, and where each of its entries is."""
    lacks = []
    for layout in layouts:
        found = {k: v for folder in folders for k, v in _search(layout, folder).items()}
        lacks.append([entry for entry in layout.entries if entry not in found])
        if not lacks[-1] or (found and release.piecewise):
            return layout, found
    fewest = min(lacks, key=len)
    raise ValueError(
        f"what was given is not all of {layouts[0].folder.partition('/')[0]}: "
        f"it lacks {', '.join(fewest)}. Repeat --from to give several files"
    )


def _search(layout: Layout, top: Path) -> dict[str, Path]:
    """The entries in the highest folder that has any, since archives differ in their top folder."""
    queue = deque([(top / layout.folder if (top / layout.folder).is_dir() else top, 0)])
    while queue:
        folder, depth = queue.popleft()
        if found := _entries(layout, folder):
            return found
        if depth < SEARCH_DEPTH:
            queue.extend((below, depth + 1) for below in subfolders(folder).values())
    return {}


def _stage(found: Mapping[str, Path], staged: Path, scratch: Path) -> None:
    staged.mkdir(parents=True)
    for path in found.values():
        if path.is_dir() and not any(map(image_files, subfolders(path).values())):
            raise ValueError(f'"{path.name}" has no images in folders by class')
        if path.is_relative_to(scratch):
            path.rename(staged / path.name)
        elif path.is_file():
            shutil.copyfile(path, staged / path.name)
        else:
            # Not `copytree`, which would hand on a read-only original's permissions.
            for image in image_files(path):
                copy = staged / Path(image).relative_to(path.parent)
                copy.parent.mkdir(parents=True, exist_ok=True)
                shutil.copyfile(image, copy)


def _verify(release: Release, data: Path) -> None:
    """Reads the files that hold many images, so that a damaged one never gets in place."""
    dataset = find(release.datasets[0])
    try:
        for name in dataset.classes(data):
            dataset.images(data, next(iter(dataset.domains), ""), name)
    except OSError as error:
        raise ValueError(f"what was given is damaged: {error.__cause__ or error}") from error


def _publish(staged: Path, layout: Layout, data: Path) -> None:
    place = data / layout.folder
    if not place.exists():
        place.parent.mkdir(parents=True, exist_ok=True)
        staged.rename(place)
        return
    lacking = _lacking(layout, data)
    for entry, path in _entries(layout, staged).items():
        if entry in lacking:
            path.rename(place / path.name)


def _entries(layout: Layout, folder: Path) -> dict[str, Path]:
    paths = ((entry, folder / (entry + end)) for entry in layout.entries for end in (".gz", ""))
    return {entry: path for entry, path in paths if path.exists()}


def _lacking(layout: Layout, data: Path) -> list[str]:
    present = _entries(layout, data / layout.folder)
    return [entry for entry in layout.entries if entry not in present]


def _is_url(origin: str) -> bool:
    return origin.startswith(("http://", "https://"))
