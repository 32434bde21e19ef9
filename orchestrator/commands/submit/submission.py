"""What a submit was asked for. Each of its stages has a copy with its own grid and options."""

from __future__ import annotations

from pathlib import Path
from typing import NamedTuple

from orchestrator.grid.file.spec import Grid
from orchestrator.request import RunOptions
from orchestrator.scheduler.stop_signals import StopSignals
from orchestrator.store.files import Files
from orchestrator.store.runs.claims import claim_name


class Submission(NamedTuple):
    files: Files
    grid: Grid
    data: Path
    options: RunOptions
    signals: StopSignals

    @property
    def holder(self) -> str:
        """What this run's own files are named for: the grid, or one shard of it."""
        return claim_name(self.grid.name, self.options.shard)
