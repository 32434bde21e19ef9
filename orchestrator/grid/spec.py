"""A grid file once it is read and checked."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Literal


@dataclass(frozen=True)
class Resources:
    """What one trial asks for."""

    cpu: float = 1
    gpu: float | Literal["auto"] | None = None
    """None: a whole GPU where there are any. "auto": as many trials on a GPU as pay."""
    memory: int = 0
    """Bytes. 0 reserves none."""


@dataclass(frozen=True)
class Execution:
    """The grid keys that say how trials run, and never what they compute."""

    resources: Resources = Resources()
    timeout: float | None = None
    """Seconds for each attempt."""
    retries: int = 0
    fresh: bool = False
    """`isolation: fresh`."""
    keep_models: bool = False
    checkpoint_every: float = 300
    """Seconds."""
