"""What the driver tells the workers of a grid before they start."""

from __future__ import annotations

import contextlib
import pickle
import sys
import tempfile
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple, Self

from orchestrator.errors import OrchError
from orchestrator.grid.file.spec import Grid
from orchestrator.grid.workload.loading import Workload
from orchestrator.store.files import Files, open_files

if TYPE_CHECKING:
    from orchestrator.grid.cells.expansion import Expansion

DATA_SAMPLE = 200


class StoreAddress(NamedTuple):
    """Where the store is, and how a worker tells that it sees the same one as the driver."""

    url: str
    file: str
    text: str
    """What `file` holds only in the driver's store, and not in a node's folder of that name."""

    def reach(self) -> Files | None:
        with contextlib.suppress(OSError, OrchError):
            files = open_files(self.url)
            if self.text.encode() in (files.read(self.file) or b""):
                return files
        return None


@dataclass(frozen=True)
class WorkerConfig:
    grid: Grid
    home: Path
    """The grid's folder for the user. A job's grid lies in a copy."""
    data: Path
    store: StoreAddress
    folder: Path = field(default_factory=Path.cwd)
    """The driver's working folder."""
    environment: dict[str, str] = field(default_factory=dict)
    python_path: list[str] = field(default_factory=list)
    data_sample: bytes | None = None
    """A pickled `Expansion` with a cell for each data fingerprint, where nodes may differ."""

    def for_this_machine(self) -> Self:
        # The embedded cluster's daemons were given another folder in place of the user's own.
        return replace(self, environment={"TMPDIR": tempfile.gettempdir()}, python_path=sys.path)

    def for_other_machines(self, expansion: Expansion) -> Self:
        cells = expansion.cells.unique("data", keep="first").head(DATA_SAMPLE)
        return replace(self, data_sample=pickle.dumps(replace(expansion, cells=cells)))

    def check_data(self, grid: Grid, workload: Workload) -> None:
        """Raises if this node's data differs from the plan's. `grid` is as this node sees it."""
        contract = workload.contract
        if self.data_sample is None or not (contract.check or contract.data_fingerprint):
            return
        from orchestrator.grid.cells.checks.data_checks import inspect_cells

        sample = pickle.loads(self.data_sample)
        here, _ = inspect_cells(sample, grid, workload, self.data)
        if here.cells["data"].to_list() != sample.cells["data"].to_list():
            raise OrchError(f"its data in {self.data} differs from what the plan saw")
