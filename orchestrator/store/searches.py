"""Each search of `orch tune` has a store of its own inside the user's, until it has ended.

Most of its results are cut short, so they must never serve a grid or be met by a glob.
"""

from __future__ import annotations

import hashlib
import re
from collections.abc import Sequence

from orchestrator.store.files import Files, file_name, open_files
from orchestrator.trial import Rule

TUNING = "tuning"
_LISTED = ".search"
_FOLDER = re.compile(rf"/{TUNING}/[^/]+@[0-9a-f]{{12}}$")


def search_store(
    files: Files, grid: str, rule: Rule, sets: Sequence[str], wheres: Sequence[str]
) -> Files:
    # Spelled out, since stored searches are found by this text.
    goal = (
        f"Rule(metric={rule.metric!r}, best={rule.best!r}, last_step={rule.last_step}, "
        "extra_runs=False)"
    )
    search = f"({goal}, {list(sets)!r}, {list(wheres)!r})"
    digest = hashlib.blake2b(search.encode(), digest_size=6).hexdigest()
    return open_files(f"{files.url}/{TUNING}/{file_name(grid)}@{digest}")


def outer_url(files: Files) -> str:
    """The store's address or, for a search's store, that of the user's."""
    return _FOLDER.sub("", files.url)


def is_search(files: Files) -> bool:
    return outer_url(files) != files.url


def resuming_command(files: Files, rerun: str | None = None) -> str:
    """What runs the rest of a grid in this store."""
    if is_search(files):
        return "`orch tune --rerun cancelled`" if rerun == "cancelled" else "`orch tune`"
    return f"`orch submit --rerun {rerun}`" if rerun else "`orch submit`"


def list_search(files: Files) -> None:
    """Lets `listed_searches` find it, since folders cannot be listed."""
    outer, folder = _place(files)
    outer.write(folder + _LISTED, b"")


def listed_searches(outer: Files) -> list[Files]:
    names = (name for name in outer.names(TUNING) if name.endswith(_LISTED))
    return [open_files(f"{outer.url}/{TUNING}/{name.removesuffix(_LISTED)}") for name in names]


def delete_search(files: Files) -> None:
    outer, folder = _place(files)
    outer.delete(folder + _LISTED)
    outer.delete_folder(folder)


def _place(files: Files) -> tuple[Files, str]:
    outer = outer_url(files)
    return open_files(outer), files.url.removeprefix(f"{outer}/")
