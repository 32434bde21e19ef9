"""What every stage of one submit works with."""

from __future__ import annotations

from pathlib import Path
from typing import NamedTuple

from orchestrator.grid.file.spec import Grid
from orchestrator.request import RunOptions
from orchestrator.scheduler.stop_signals import StopSignals
from orchestrator.store.files import Files


class Submission(NamedTuple):
    files: Files
    grid: Grid
    data: Path
    options: RunOptions
    signals: StopSignals
