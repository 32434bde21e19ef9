"""How many images go through a network at once."""

from __future__ import annotations

from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.nn.modules.batchnorm import _BatchNorm
from torch.overrides import TorchFunctionMode

from workloads.models import Shape

CPU_STEP_BYTES = 2 << 30
"""The most activations that a step keeps on a CPU."""
CPU_CHUNK_BYTES = 32 << 20
"""A CPU is fastest while a pass stays near its cache."""
GPU_STEP_SHARE = 0.4
GPU_EVALUATION_SHARE = 0.1
GPU_EVALUATION_BYTES = 2 << 30
"""Larger passes would only add padding to a small test set, and crowd trials that share a GPU."""
LIVE_TENSORS = 4
"""Without gradients, a pass holds about this many of its largest tensor at once."""
EVALUATION_LIMITS = (16, 2048)


class Chunks(NamedTuple):
    train: int | None
    evaluate: int


def choose_chunks(network: nn.Module, shape: Shape, per_step: int, *, free: bool) -> Chunks:
    """`free`: the algorithm needs no second forward pass to work in chunks.

    The choice never reads how much memory is unused, so it is the same in every attempt.
    """
    device = next(network.parameters()).device
    per_image = _activation_bytes(network, shape, device)
    if device.type == "cuda":
        memory = torch.cuda.get_device_properties(device).total_memory
        most = train = int(GPU_STEP_SHARE * memory / per_image)
        evaluate = gpu_evaluation_chunk(network, shape, memory)
    else:
        # Every chunk reads all the weights, so a large model needs large chunks to pay for that.
        weights = sum(weight.nbytes for weight in network.parameters())
        train = evaluate = (CPU_CHUNK_BYTES + 4 * weights) // per_image
        most = train if free else CPU_STEP_BYTES // per_image
    # Batch norm over a chunk would be another model, so such a network is never split.
    couples = any(isinstance(layer, _BatchNorm) and layer.training for layer in network.modules())
    low, high = EVALUATION_LIMITS
    return Chunks(
        train=None if couples or per_step <= most else max(train, 1),
        evaluate=min(max(evaluate, low), high),
    )


def gpu_evaluation_chunk(network: nn.Module, shape: Shape, memory: int) -> int:
    """How many images to evaluate at once on a GPU of `memory` bytes.

    Evaluation frees each layer's result as it goes, so it needs far less than a training step.
    """
    device = next(network.parameters()).device
    network.eval()
    with torch.no_grad(), _LargestResult() as largest:
        network(torch.zeros(1, *shape, device=device))
    network.train()
    budget = min(GPU_EVALUATION_SHARE * memory, GPU_EVALUATION_BYTES)
    return int(budget / (LIVE_TENSORS * largest.nbytes))


class _LargestResult(TorchFunctionMode):
    """Finds the size of the largest tensor that any torch function returns."""

    nbytes = 1

    def __torch_function__(
        self, function: Any, types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        result = function(*args, **(kwargs or {}))
        if isinstance(result, Tensor):
            self.nbytes = max(self.nbytes, result.nbytes)
        return result


def _activation_bytes(network: nn.Module, shape: Shape, device: torch.device) -> int:
    """What the backward pass needs of one image."""
    weights = {id(weight.untyped_storage()): weight for weight in network.parameters()}
    saved: dict[int, torch.UntypedStorage] = {}

    def count(tensor: Tensor) -> Tensor:
        storage = tensor.untyped_storage()
        if id(storage) not in weights:
            saved[id(storage)] = storage
        return tensor.detach()

    network.eval()
    with torch.autograd.graph.saved_tensors_hooks(count, lambda tensor: tensor):
        network(torch.zeros(1, *shape, device=device))
    network.train()
    return max(1, sum(storage.nbytes() for storage in saved.values()))
