"""Whether torch can compute on the GPU that a worker was given.

A script's own Python runs this file too, so it imports nothing of orch.
"""

from __future__ import annotations

import importlib
import json
import subprocess
import warnings
from pathlib import Path
from typing import Any

UNKNOWN_GPU = ("gpu", 0)
INSTALL = "pip install --force-reinstall torch torchvision --index-url"
OLDER_CUDA = f"`{INSTALL} https://download.pytorch.org/whl/cu126`"


def examine(torch: Any) -> tuple[str, int] | str:
    """The GPU's name and memory, or else why torch cannot use it and what to do."""
    build = torch.version.cuda or torch.version.hip
    if build is None:
        return f"torch {torch.__version__} is built without CUDA. Install one with it: {OLDER_CUDA}"
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            # `is_available` is true even of a GPU that this build has no kernels for.
            (torch.ones(1, device="cuda") + 1).item()
        properties = torch.cuda.get_device_properties(0)
    except RuntimeError as error:
        cause = str(error).strip().partition("\n")[0][:300].rstrip(".")
        if "out of memory" in cause or "busy" in cause:
            return f"{cause}. See in `nvidia-smi` what else is using it"
        return (
            f"{cause}. torch {torch.__version__} needs a driver and a GPU for CUDA {build} (see "
            f"`nvidia-smi`). Update the driver, or install an older build: {OLDER_CUDA}"
        )
    return properties.name, properties.total_memory


def examine_with(python: str | Path) -> tuple[str, int] | str:
    """In a process of its own, which then gives the GPU's memory back for the script."""
    source = __spec__.loader.get_data(__file__)  # type: ignore[union-attr]
    try:
        said = subprocess.run([python, "-"], input=source, capture_output=True, check=True)
        found = json.loads(said.stdout.splitlines()[-1])
    except (OSError, subprocess.CalledProcessError):
        # Whatever is wrong, the script will say it better.
        return UNKNOWN_GPU
    return found if isinstance(found, str) else (found[0], found[1])


if __name__ == "__main__":
    print(json.dumps(examine(importlib.import_module("torch"))))
