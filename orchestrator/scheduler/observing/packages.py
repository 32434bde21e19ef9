"""The versions of the installed packages that a trial imported."""

from __future__ import annotations

import contextlib
import functools
import re
from importlib import metadata
from pathlib import Path


def versions_of(folder: str, module: str) -> dict[str, str]:
    """The distributions in a folder of installed packages that provide a top-level module."""
    try:
        changed = Path(folder).stat().st_mtime_ns
    except OSError:
        return {}
    by_name = _by_name(folder, changed)
    if _normalized(module) in by_name:
        return {_normalized(module): by_name[_normalized(module)]}
    return _by_module(folder, changed).get(module, {})


def _normalized(name: str) -> str:
    return re.sub(r"[-_.]+", "-", name).lower()


@functools.lru_cache(maxsize=16)
def _by_name(folder: str, _changed: int) -> dict[str, str]:
    """Most modules have the name of their distribution, and this reads no file."""
    return dict(map(_name_and_version, Path(folder).glob("*-*.dist-info")))


@functools.lru_cache(maxsize=16)
def _by_module(folder: str, _changed: int) -> dict[str, dict[str, str]]:
    modules: dict[str, dict[str, str]] = {}
    for info in [*Path(folder).glob("*-*.dist-info"), *Path(folder).glob("*-*.egg-info")]:
        name, version = _name_and_version(info)
        distribution = metadata.PathDistribution(info)
        with contextlib.suppress(OSError, ValueError):
            listing = distribution.read_text("top_level.txt") or distribution.read_text("RECORD")
            for module in set(re.findall(r"^\w+", listing or "", re.MULTILINE)):
                modules.setdefault(module, {})[name] = version
    return modules


def _name_and_version(info: Path) -> tuple[str, str]:
    name, version, *_ = info.stem.split("-")
    return _normalized(name), version
