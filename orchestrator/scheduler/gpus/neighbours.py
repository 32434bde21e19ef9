"""Who else is on a GPU: other users, as the driver lists them, and other runs of orch."""

from __future__ import annotations

import contextlib
import os
import socket
from pathlib import Path

import psutil

from orchestrator.scheduler.gpus.nvml import Gpu

OTHER_RUN = "another run of orch"
_HOST_PID_NAMESPACE = 0xEFFFFFFC


def lock(gpu: Gpu) -> socket.socket | None:
    """Holds a GPU for this run until the socket is closed. None if another run holds it.

    An abstract socket's name is seen by all users, needs no file that they could all write, and
    comes free when its process dies.
    """
    held = socket.socket(socket.AF_UNIX)
    try:
        held.bind(f"\0orch/{gpu.uuid}")
    except OSError:
        held.close()
        return None
    return held


def other_users(gpu: Gpu, *, has_our_workers: bool) -> list[str]:
    """The other users who compute on a GPU, each with a process, as in `USER (process ID)`."""
    processes = sorted(gpu.processes())
    if _in_container():
        # The ids are the host's, so nothing tells this run's own processes from others.
        return [] if has_our_workers else [f"process {pid}" for pid in processes[:1]]
    users: dict[str, int] = {}
    for pid in processes:
        user = _other_user(pid)
        if user is not None:
            users.setdefault(user, pid)
    return [f"{user} (process {pid})" for user, pid in users.items()]


def _other_user(pid: int) -> str | None:
    """None if the process is this user's own, or has ended."""
    try:
        process = psutil.Process(pid)
        return None if process.uids().real == os.getuid() else process.username()
    except psutil.Error:
        # With `hidepid`, other users' processes exist but cannot be read.
        return "another user" if _refuses_signals(pid) else None


def _refuses_signals(pid: int) -> bool:
    try:
        os.kill(pid, 0)
    except OSError as error:
        return isinstance(error, PermissionError)
    return False


def _in_container() -> bool:
    with contextlib.suppress(OSError):
        return Path("/proc/self/ns/pid").stat().st_ino != _HOST_PID_NAMESPACE
    return False
