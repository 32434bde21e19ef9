"""Keeps a Python observed when a shell script replaces PYTHONPATH, which is what loads the hook."""

from __future__ import annotations

import shlex
from pathlib import Path

LAUNCHERS = ("python", "python3", "torchrun", "accelerate", "deepspeed")

_SHIM = """#!/bin/sh
case ":$PYTHONPATH:" in
    *:{hook}:*) ;;
    *) export PYTHONPATH={hook}"${{PYTHONPATH:+:$PYTHONPATH}}" ;;
esac
IFS=:
for folder in $PATH; do
    if [ "$folder" != {shims} ] && [ -f "$folder/{name}" ] && [ -x "$folder/{name}" ]; then
        exec "$folder/{name}" "$@"
    fi
done
echo "{name}: command not found" >&2
exit 127
"""


def write_shims(hook: Path) -> Path:
    """Returns a folder to put first in PATH. `hook` is the folder with our `sitecustomize`."""
    shims = hook / "bin"
    shims.mkdir(exist_ok=True)
    quoted = {"hook": shlex.quote(str(hook)), "shims": shlex.quote(str(shims))}
    for name in LAUNCHERS:
        (shims / name).write_text(_SHIM.format(name=name, **quoted))
        (shims / name).chmod(0o700)
    return shims
