"""What trials' folders hold, with each symbolic link as the files that it stands for.

S3 and zips have no links, and one from a stranger's store could lead anywhere. So a link is only
looked up among the files of its own trial's folder, and nothing is read through it.
"""

from __future__ import annotations

import os
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from orchestrator.store.files import Files, FolderFiles, inside


class Stored(NamedTuple):
    name: str
    """Of the plain file that has the content."""
    size: int


Contents = dict[str, Stored | None]
"""By the path in a trial's folder. None is a link to nothing in that folder."""


def folder_contents(files: Files, folder: str) -> Contents:
    plain = {path: Stored(f"{folder}/{path}", e.size) for path, e in files.walk(folder).items()}
    # The folder's own name is enough, since an absolute link outlasts a move of the store.
    home = f"/{Path(folder).name}/"
    links = {path: target.rpartition(home) for path, target in links_in(files, folder)}
    targets = {path: target for path, (_, is_home, target) in links.items() if is_home}
    known = plain | {path: plain[target] for path, target in targets.items() if target in plain}
    contents: Contents = dict(known)
    for path in sorted(links.keys() - known.keys()):
        below = f"{targets[path]}/" if path in targets else "/"
        found = {f"{path}/{n.removeprefix(below)}": known[n] for n in known if n.startswith(below)}
        contents.update(found or [(path, None)])
    return contents


def links_in(files: Files, folder: str) -> Iterator[tuple[str, str]]:
    """Each link's path from the folder, and the absolute path at which it ends."""
    if isinstance(files, FolderFiles):
        top = files.root / inside(folder)
        for parent, folders, names in os.walk(top):
            for path in filter(Path.is_symlink, (Path(parent, n) for n in [*folders, *names])):
                yield str(path.relative_to(top)), os.path.realpath(path)
