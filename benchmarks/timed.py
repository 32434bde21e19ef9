"""Running `orch` as a user does, with its time and its own process's peak memory."""

from __future__ import annotations

import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import NamedTuple


class Cost(NamedTuple):
    seconds: float
    megabytes: float

    def __str__(self) -> str:
        return f"{self.seconds:.2f} s, {self.megabytes:,.0f} MB"


def orch(folder: Path, *words: str, python: str = sys.executable) -> Cost:
    settings = {k: v for k, v in os.environ.items() if k not in ("RAY_ADDRESS", "ORCH_STORE")}
    with tempfile.TemporaryFile("w+") as output:
        start = time.perf_counter()
        process = subprocess.Popen(
            [python, "-m", "orchestrator", *words],
            cwd=folder,
            env=settings,
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=output,
        )
        # The peak of the process or of any one child, whichever is larger.
        _, status, usage = os.wait4(process.pid, 0)
        seconds = time.perf_counter() - start
        if status:
            output.seek(0)
            raise RuntimeError(f"orch {' '.join(words)} failed:\n{output.read()}")
    return Cost(seconds, usage.ru_maxrss * 1024 / 1e6)


def verdict(met: bool, target: str) -> str:
    return f"[target {target}: {'met' if met else 'MISSED'}]"
