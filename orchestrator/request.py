"""The arguments that most commands share."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

DEFAULT_STORE = "results"
DEFAULT_DATA = "data"

Rerun = Literal["stale", "all"]


@dataclass(frozen=True)
class Request:
    grid: str | None
    """A path, the name of a grid in the store, or None for the last one submitted."""
    store: str = DEFAULT_STORE
    data_folder: str = DEFAULT_DATA
    sets: Sequence[str] = ()
    wheres: Sequence[str] = ()

    @property
    def data(self) -> Path:
        return Path(self.data_folder).expanduser().absolute()

    @property
    def path(self) -> Path | None:
        if self.grid is None:
            return None
        path = Path(self.grid).expanduser()
        return path if path.suffix in (".yaml", ".yml") or path.is_file() else None


@dataclass(frozen=True)
class RunOptions:
    """The flags of `submit` alone."""

    address: str | None = None
    workers: int | None = None
    rerun: Rerun | None = None
    accept_stale: bool = False
    detach: bool = False

    def __post_init__(self) -> None:
        # Ray's own word for a new cluster on this machine.
        if self.address in ("", "local"):
            object.__setattr__(self, "address", None)
