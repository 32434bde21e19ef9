"""Brings a published dataset into the data folder. Each part is there whole or not at all."""

import hashlib
import shutil
from collections import deque
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from urllib.parse import unquote, urlsplit

from filelock import FileLock, Timeout

from workloads.datasets.fetching.download import Progress, Unavailable, download, unpack
from workloads.datasets.fetching.releases import Address, Layout, Release
from workloads.datasets.registry import find
from workloads.datasets.storage.listing import image_files, subfolders

SEARCH_DEPTH = 3
"""How many folders deep in an archive the dataset may begin."""

Item = Address | Path


class Incomplete(ValueError):
    """What was given is readable, and is not enough."""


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
            items = _expand(release, origins, _started(release, data), data)
            add = _add_each if release.piecewise else _add
            layout = add(release, data, items, work, progress)
            if not _lacking(layout, data):
                shutil.rmtree(work)
    except Timeout:
        raise OSError(f"another `orch data get` is already at work in {work}") from None
    lacking = _lacking(layout, data)
    rest = f" It still lacks {', '.join(lacking)}." if lacking else ""
    return f"Wrote {data / layout.folder}.{rest}"


def _add_each(
    release: Release, data: Path, items: Sequence[Item], work: Path, progress: Progress
) -> Layout:
    """One file at a time, so that a bad one costs no other, and the disk holds one archive."""
    layout, errors = None, []
    for item in items:
        try:
            layout = _add(release, data, [item], work, progress)
        except (ValueError, Unavailable) as error:
            # A folder may hold nothing but the published files, which are items of their own.
            if not (isinstance(error, Incomplete) and any(_lies_in(item, i) for i in items)):
                errors.append(error)
    if layout and not errors:
        return layout
    lines = [str(error) for error in errors]
    if layout:
        lines.append(f"The rest is in {data / layout.folder}, and will not be fetched again.")
    blamed = ValueError if any(isinstance(error, ValueError) for error in errors) else OSError
    raise blamed("\n".join(lines))


def _add(
    release: Release, data: Path, items: Sequence[Item], work: Path, progress: Progress
) -> Layout:
    """A download stays until its content is in place, unless it is itself at fault."""
    scratch = work / "unpacked"
    shutil.rmtree(scratch, ignore_errors=True)
    try:
        folders = [_open(item, work, scratch / str(n), progress) for n, item in enumerate(items)]
        if release.arrange:
            folders += release.arrange(folders, scratch / "arranged")
        layouts = [*_started(release, data), *release.layouts]
        try:
            layout, found = _recognise(release, layouts, folders, items)
        except Incomplete:
            # A half of a release that must be arranged has no entry, and may well be sound.
            for item, folder in zip(items, [] if release.arrange else folders, strict=False):
                if not any(_search(layout, folder) for layout in layouts):
                    _discard([item], work)
            raise
        staged = scratch / "data" / layout.folder
        with _blaming(items, work):
            _stage(found, staged, scratch)
            if not release.piecewise:
                _verify(release, scratch / "data")
        _publish(staged, layout, data)
    finally:
        shutil.rmtree(scratch, ignore_errors=True)
    _discard(items, work)
    return layout


def _started(release: Release, data: Path) -> list[Layout]:
    return [layout for layout in release.layouts if (data / layout.folder).is_dir()]


def _lies_in(folder: Item, item: Item) -> bool:
    return isinstance(item, Path) and item.parent == folder != item


def _expand(
    release: Release, origins: Sequence[str], started: Sequence[Layout], data: Path
) -> list[Item]:
    """The files and folders to read. A mirror stands for the published files' names on it."""

    def published() -> list[Address]:
        if not (release.piecewise and started):
            return list(release.addresses())
        lacking = _lacking(started[0], data)
        return [a for a in release.addresses() if a.name.removesuffix(".zip") in lacking]

    items: list[Item] = [] if origins else [*published()]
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


def _open(item: Item, work: Path, scratch: Path, progress: Progress) -> Path:
    """A folder with the item's content."""
    if isinstance(item, Path) and item.is_dir():
        return item
    file = item if isinstance(item, Path) else _download_place(item, work)
    if isinstance(item, Address):
        download(item.url, file, progress)
    with _blaming([item], work):
        if isinstance(item, Address):
            _check_sums(item, file)
        unpack(file, scratch, progress)
    return scratch


def _check_sums(address: Address, file: Path) -> None:
    for kind, published in (("md5", address.md5), ("sha256", address.sha256)):
        if published and _digest(file, kind) != published:
            raise ValueError(
                f"{address.url} does not have the published checksum. Run the command again, "
                "or name a copy that you trust with --from"
            )


def _digest(file: Path, kind: str) -> str:
    with file.open("rb") as stream:
        digest = hashlib.file_digest(stream, lambda: hashlib.new(kind, usedforsecurity=False))
    return digest.hexdigest()


def _download_place(address: Address, work: Path) -> Path:
    return work / hashlib.sha256(address.url.encode()).hexdigest()[:16] / address.name


@contextmanager
def _blaming(items: Sequence[Item], work: Path) -> Iterator[None]:
    """The next attempt must not resume from a download that is wrong."""
    try:
        yield
    except ValueError:
        _discard(items, work)
        raise


def _discard(items: Sequence[Item], work: Path) -> None:
    for item in items:
        if isinstance(item, Address):
            shutil.rmtree(_download_place(item, work).parent, ignore_errors=True)


def _recognise(
    release: Release, layouts: Sequence[Layout], folders: Sequence[Path], items: Sequence[Item]
) -> tuple[Layout, Mapping[str, Path]]:
    """The first layout that the folders can fill, and where each of its entries is."""
    lacks = []
    for layout in layouts:
        found = {k: v for folder in folders for k, v in _search(layout, folder).items()}
        lacks.append([entry for entry in layout.entries if entry not in found])
        if not lacks[-1] or (found and release.piecewise):
            return layout, found
    whole = layouts[0].folder.partition("/")[0]
    if release.piecewise:
        raise Incomplete(f"{items[0].name} holds no domain or list of {whole}")
    fewest = min(lacks, key=len)
    raise Incomplete(
        f"what was given is not all of {whole}: it lacks {', '.join(fewest)}. "
        "Repeat --from to give several files"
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
