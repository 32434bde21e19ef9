"""Keeps a trial from taking itself for one of the tasks of the Slurm job that it runs in.

Given these variables, Lightning starts no process for a second GPU and saves nothing unless the
rank is 0, and scripts that descend from torchvision's references wait for their other ranks.
"""

from __future__ import annotations

import os
from collections.abc import Sequence
from pathlib import Path

_OF_A_TASK = ("PROCID", "LOCALID", "NODEID", "NTASKS", "NPROCS", "NTASKS_PER_NODE")


def hide_slurm_task(command: Sequence[str] | None) -> None:
    """A command that starts tasks of its own needs to know how many the job has."""
    if command is None or Path(command[0]).name != "srun":
        for name in _OF_A_TASK:
            os.environ.pop(f"SLURM_{name}", None)
