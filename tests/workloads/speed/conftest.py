from functools import partial

import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map

from workloads.algorithms import mmd
from workloads.speed import compiling, graphs, self_check, speedups


class Tape(TorchDispatchMode):
    """A CUDA graph for a CPU: the same operations on the same memory, and no Python."""

    def __init__(self):
        super().__init__()
        self.calls = []

    def __torch_dispatch__(self, operation, types, args=(), kwargs=None):
        if operation in (
            torch.ops.aten._local_scalar_dense.default,
            torch.ops.aten.nonzero.default,
        ):
            raise RuntimeError("a recorded step cannot read the device")
        result = operation(*args, **(kwargs or {}))
        if operation.namespace == "aten" and not (
            operation.is_view or torch.Tag.inplace_view in operation.tags
        ):
            self.calls.append((operation, *tree_map(_memory, (args, kwargs or {}, result))))
        return result

    def replay(self):
        assert self.calls, "this graph has been ended"
        with torch.no_grad():
            for operation, args, kwargs, result in self.calls:
                again = operation(*args, **kwargs)
                for place, value in zip(tree_leaves(result), tree_leaves(again), strict=True):
                    if isinstance(place, torch.Tensor) and place.data_ptr() != value.data_ptr():
                        place.copy_(value)


def _memory(value):
    """A tensor that goes on pointing here, whatever becomes of the original."""
    return value.data if isinstance(value, torch.Tensor) else value


@pytest.fixture(autouse=True)
def _new_worker(monkeypatch):
    monkeypatch.setattr(self_check, "_verdicts", {})
    monkeypatch.setattr(self_check, "_warned_about", set())
    monkeypatch.setattr(graphs, "_latest", {})
    self_check._new_warnings.clear()
    speedups._seconds_by_shape.clear()


@pytest.fixture
def tapes(monkeypatch):
    """Puts tapes in the place of CUDA graphs, and lists those that are recorded."""
    recorded = []

    class Recorder:
        def __init__(self):
            self.own = []

        def close(self):
            for tape in self.own:
                tape.calls.clear()

        def record(self, work):
            work()
            with Tape() as tape:
                result = work()
            recorded.append(tape)
            self.own.append(tape)
            return tape.replay, result

    monkeypatch.setattr(graphs, "Recorder", Recorder)
    monkeypatch.setattr(mmd, "LOOKING_DEVICES", ())
    return recorded


@pytest.fixture
def compile_with(monkeypatch):
    """Takes a back end for `torch.compile`, since the real one needs many seconds."""
    real, limit = torch.compile, torch._dynamo.config.recompile_limit

    def compile(function, *, options, backend, **arguments):
        return real(function, backend=backend, **arguments)

    def use(backend):
        monkeypatch.setattr(torch, "compile", partial(compile, backend=backend))
        compiling.compiler.cache_clear()

    yield use
    compiling.compiler.cache_clear()
    torch.compiler.reset()
    torch._dynamo.config.recompile_limit = limit
