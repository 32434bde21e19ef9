"""Records work on a GPU as CUDA graphs."""

from __future__ import annotations

import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache
from typing import ClassVar, TypeVar

import torch

T = TypeVar("T")


class Recorder:
    """Its graphs share their scratch memory, so read one's results before replaying another."""

    has_failed: ClassVar[bool] = False
    """A capture broke off in this process. It can leave memory and streams in a state that torch
    has no way to reset, so the worker is replaced after the trial."""

    def __init__(self) -> None:
        self._pool = torch.cuda.graph_pool_handle()
        self._graphs: list[torch.cuda.CUDAGraph] = []

    def record(self, work: Callable[[], T]) -> tuple[Callable[[], None], T]:
        """Returns the replay, and the result whose tensors it fills. It also does the work."""
        stream = _stream(torch.cuda.current_device())
        stream.wait_stream(torch.cuda.current_stream())
        # Freed memory serves only the stream that had it, and a graph takes memory of its own.
        torch.cuda.empty_cache()
        try:
            with torch.cuda.stream(stream):
                # Libraries choose their kernels and make their workspaces at the first call.
                work()
                with _waiting_forbidden():
                    work()
                torch.cuda.empty_cache()
                return self._capture(work)
        finally:
            torch.cuda.current_stream().wait_stream(stream)

    def close(self) -> None:
        """Ends its graphs now, whoever still refers to them.

        A graph's end frees the cuBLAS workspace of its stream. Left to the garbage collector, it
        could take that memory from under a graph that was recorded later.
        """
        while self._graphs:
            self._graphs.pop().reset()

    def _capture(self, work: Callable[[], T]) -> tuple[Callable[[], None], T]:
        graph = torch.cuda.CUDAGraph()
        self._graphs.append(graph)
        graph.capture_begin(self._pool, capture_error_mode="thread_local")
        try:
            try:
                result = work()
            finally:
                graph.capture_end()
        except Exception:
            Recorder.has_failed = True
            _reset_generator()
            raise
        return graph.replay, result


def _reset_generator() -> None:
    """Makes an empty capture. After a failed one, the device's generator refuses to draw."""
    graph = torch.cuda.CUDAGraph()
    graph.capture_begin(capture_error_mode="thread_local")
    torch.zeros(1, device="cuda")
    graph.capture_end()


@cache
def _stream(device: int) -> torch.cuda.Stream:
    """One for the process, since cuBLAS keeps a workspace for each stream that it has seen."""
    return torch.cuda.Stream(device)


@contextmanager
def _waiting_forbidden() -> Iterator[None]:
    """Finds most of what would spoil a capture, with a clear message and no harm done."""
    before = torch.cuda.get_sync_debug_mode()
    with warnings.catch_warnings(action="ignore"):
        torch.cuda.set_sync_debug_mode("error")
    try:
        yield
    finally:
        torch.cuda.set_sync_debug_mode(before)
