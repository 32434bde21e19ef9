"""Tells a Hydra config group from a plain value, since a group's choice has to be text."""

from __future__ import annotations

import re
from collections.abc import Sequence
from itertools import pairwise
from pathlib import Path

_CONFIG_PATH = re.compile(rb"""config_path\s*=\s*["']([^"']+)""")
_FOLDER_FLAGS = ("--config-path", "-cp", "--config-dir", "-cd")
_USUAL_FOLDERS = ("conf", "config", "configs")


def is_group_choice(name: str, choice: str, template: Sequence[str], here: Path) -> bool:
    """Whether the script's configs have a file such as `depth/18.yaml`, or it stores that group."""
    group = name.lstrip("+~").partition("@")[0]
    words = [part for word in template for part in word.replace("{here}", str(here)).split("=", 1)]
    folders = [value for flag, value in pairwise(words) if flag in _FOLDER_FLAGS]
    bases = [here]
    for script in (here / word for word in words if word.endswith(".py")):
        source = script.read_bytes() if script.is_file() else b""
        if re.search(rb"""group\s*=\s*["']%b["']""" % re.escape(group.encode()), source):
            return True
        bases.append(script.parent)
        folders += [path.decode(errors="replace") for path in _CONFIG_PATH.findall(source)]
    return any(
        (base / folder / group / f"{choice}.yaml").is_file()
        for base in bases
        for folder in folders or _USUAL_FOLDERS
    )
