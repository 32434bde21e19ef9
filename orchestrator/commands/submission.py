"""What every stage of one submit works with."""

from __future__ import annotations

from pathlib import Path
from typing import NamedTuple

from orchestrator.commands.request import RunOptions
from orchestrator.commands.signals import StopSignals
from orchestrator.grid.spec import Grid
from orchestrator.store.files import Files


class Submission(NamedTuple):
    files: Files
    grid: Grid
    data: Path
    options: RunOptions
    signals: StopSignals
