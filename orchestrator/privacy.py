"""The one rule for which of the user's files may be copied to a cluster, the store or a bundle."""

from __future__ import annotations

import functools
import os
import subprocess
import tempfile
from collections import defaultdict
from collections.abc import Iterable
from pathlib import Path

SOURCE = {
    *(".py", ".pyi", ".pyx", ".sh", ".bash", ".zsh", ".sbatch", ".slurm"),
    *(".c", ".cc", ".cpp", ".cu", ".cuh", ".h", ".hpp", ".jl", ".lua", ".r"),
}
CONFIGURATION = {".yaml", ".yml", ".toml", ".json", ".jsonnet", ".gin", ".ini", ".cfg", ".conf"}
LARGEST_BYTES = 1 << 20

HIDDEN = "hidden"
IGNORED = "ignored by git"
UNCHECKED = "perhaps ignored, since git could not be asked"
OTHER_KIND = "neither source nor configuration"
TOO_LARGE = "over 1 MiB"
OUTSIDE = "configuration outside the project"


def shareable(files: Iterable[Path], folder: Path) -> list[Path]:
    """Those of the files that may be copied. The arguments are those of `withheld`."""
    files = list(files)
    reasons = withheld(files, folder)
    return [file for file in files if file not in reasons]


def withheld(files: Iterable[Path], folder: Path) -> dict[Path, str]:
    """The files that must not be copied, each with the reason. `folder` is the grid's.

    Paths are absolute and need not exist. Pass many at once, since each call runs git.
    """
    files = list(files)
    reasons = {}
    for file in files:
        reason = _unfit(file, folder)
        if reason is not None:
            reasons[file] = reason
    return reasons | private([file for file in files if file not in reasons], folder)


def private(files: Iterable[Path], folder: Path) -> dict[Path, str]:
    """The hidden and the ignored among files of any kind. A link is as private as its target."""
    places = {file: {file.parent.resolve() / file.name, file.resolve()} for file in files}
    ignored = _ignored({place for both in places.values() for place in both})
    reasons = {}
    for file, both in places.items():
        if any(is_hidden(os.path.relpath(place, folder.resolve())) for place in both):
            reasons[file] = HIDDEN
        elif not both.isdisjoint(ignored):
            reasons[file] = next(ignored[place] for place in both if place in ignored)
    return reasons


def is_hidden(relative: str) -> bool:
    return any(part.startswith(".") and part != ".." for part in Path(relative).parts)


def _unfit(file: Path, folder: Path) -> str | None:
    target = file.resolve()
    is_source = target.suffix.lower() in SOURCE or _is_script(target)
    if is_hidden(os.path.relpath(target, folder.resolve())):
        return HIDDEN
    if not is_source and target.suffix.lower() not in CONFIGURATION:
        return OTHER_KIND
    if _is_readable(target) and target.stat().st_size > LARGEST_BYTES:
        return TOO_LARGE
    # No .gitignore guards a key file elsewhere, such as ~/keys/account.json.
    if not is_source and not _is_in_project(target, folder.resolve()):
        return OUTSIDE
    return None


def _is_readable(file: Path) -> bool:
    return os.access(file, os.R_OK) and file.is_file()


def _is_script(file: Path) -> bool:
    if file.suffix or not _is_readable(file):
        return False
    with file.open("rb") as opened:
        return opened.read(2) == b"#!"


def _is_in_project(file: Path, folder: Path) -> bool:
    """A project is the grid's folder, a git checkout, or a working folder that holds the grid."""
    tops = [_checkout(file.parent), Path.cwd() if Path.cwd() in folder.parents else None]
    projects = [top for top in tops if top is not None and not Path.home().is_relative_to(top)]
    return any(file.is_relative_to(top) for top in (folder, *projects))


def _checkout(folder: Path) -> Path | None:
    """The top of the git checkout. A copy without `.git` still has its `.gitignore` files."""
    above = [folder, *folder.parents]
    repositories = [each for each in above if os.path.lexists(each / ".git")]
    copies = [each for each in reversed(above) if os.path.lexists(each / ".gitignore")]
    return next(iter(repositories + copies), None)


def _ignored(files: Iterable[Path]) -> dict[Path, str]:
    checkout_of = functools.cache(_checkout)
    by_checkout = defaultdict(list)
    for file in files:
        by_checkout[checkout_of(file.parent)].append(file)
    reasons: dict[Path, str] = {}
    for top, own in by_checkout.items():
        if top is not None:
            try:
                reasons |= dict.fromkeys(_ask_git(top, own), IGNORED)
            except (OSError, subprocess.CalledProcessError):
                reasons |= dict.fromkeys(own, UNCHECKED)
    return reasons


def _ask_git(top: Path, files: list[Path]) -> list[Path]:
    names = b"\0".join(os.fsencode(f"./{file.relative_to(top)}") for file in files)
    check = ["check-ignore", "-z", "--stdin"]
    try:
        found = _git(top, check, names)
    except subprocess.CalledProcessError:
        # There is no repository, or git refuses another user's. An empty one reads .gitignore too.
        with tempfile.TemporaryDirectory() as empty:
            _git(top, ["init", "--quiet", "--bare", empty])
            found = _git(top, [f"--git-dir={empty}", "--work-tree=.", *check], names)
    return [top / os.fsdecode(name) for name in found.split(b"\0") if name]


def _git(folder: Path, words: list[str], text: bytes = b"") -> bytes:
    done = subprocess.run(["git", *words], cwd=folder, input=text, capture_output=True, check=False)
    # check-ignore exits with 1 when nothing is ignored.
    if done.returncode != 1:
        done.check_returncode()
    return done.stdout
