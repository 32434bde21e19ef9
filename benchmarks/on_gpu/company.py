"""Two experiments that give one GPU several small trials at once, neither part of the product.

They time recorded ERM steps alone, with no set-up or evaluation, so a whole trial would gain less.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from functools import partial

import torch
from torch import Tensor, nn
from torch.func import functional_call, stack_module_state, vmap
from torch.nn.functional import cross_entropy

from benchmarks.on_gpu.trials import Place, in_turns, report
from workloads.models import Shape
from workloads.training.network import build_model

TRIALS = {
    "wrn-10-2": ((3, 32, 32), 128),
    "mnist-cnn": ((2, 28, 28), 128),
    "wrn-16-4": ((3, 64, 64), 16),
}
"""An image's shape and the images of a step, as in the other parts."""
TOGETHER = (4, 8)
TIMED_STEPS = 100


def _step(forward: Callable[[Tensor], Tensor], weights: list[Tensor], x: Tensor) -> Callable:
    optimizer = torch.optim.SGD(weights, 1e-3, 0.9, nesterov=True, fused=True)
    y = torch.randint(2, x.shape[:-3], device=x.device)

    def step() -> None:
        optimizer.zero_grad()
        with torch.autocast(x.device.type, torch.bfloat16, cache_enabled=False):
            logits = forward(x)
        cross_entropy(logits.float().flatten(0, -2), y.flatten()).backward()
        optimizer.step()

    return step


def _alone(model: nn.Module, x: Tensor) -> Callable:
    model.to(memory_format=torch.channels_last)
    return _step(torch.compile(model) if x.is_cuda else model, list(model.parameters()), x)


def _stacked(models: list[nn.Module], x: Tensor) -> Callable:
    weights, buffers = stack_module_state(models)
    forward = vmap(lambda own, held, x: functional_call(models[0], (own, held), x))
    forward = torch.compile(forward) if x.is_cuda else forward
    return _step(partial(forward, weights, buffers), list(weights.values()), x)


def _on_own_stream(step: Callable, place: Place) -> Callable:
    if place.device != "cuda":
        return step
    stream, graph = torch.cuda.Stream(), torch.cuda.CUDAGraph()
    place.wait()
    with torch.cuda.stream(stream):
        for _ in range(3):
            step()
    with torch.cuda.graph(graph, stream=stream):
        step()

    # The step is an argument so that the tensors which the graph refers to stay alive.
    def replay(_: Callable = step) -> None:
        with torch.cuda.stream(stream):
            graph.replay()

    return replay


def _rates(way: str, name: str, counts: list[int], place: Place) -> Iterator[tuple | None]:
    """Steps a second, summed over the trials."""
    torch.backends.cudnn.benchmark = True
    shape: Shape = TRIALS[name][0]
    images = 2 if place.tiny else TRIALS[name][1]
    models = [build_model(name, shape, 2).to(place.device) for _ in range(max(counts))]
    x = torch.rand(len(models), images, *shape, device=place.device)
    stacks = way == "vmap"
    steps = [_stacked(models, x)] if stacks else list(map(_alone, models, x))
    replays = [_on_own_stream(step, place) for step in steps]
    yield None
    for count in counts:
        rounds, start = 1 if place.tiny else TIMED_STEPS, place.wait()
        for _ in range(rounds):
            for replay in replays[:count]:
                replay()
        yield count, rounds * count / (place.wait() - start)


def company(place: Place, deadline: float) -> bool:
    ways = [("streams", [1, *TOGETHER]), ("vmap", [max(TOGETHER)])]
    cases = [(way, name, counts) for name in TRIALS for way, counts in ways]
    cases = cases[:2] if place.tiny else cases
    print("Steps a second in bf16, compiled, over all the trials on the GPU")
    ran, alone = True, {}
    for index, result in in_turns([partial(_rates, *case, place) for case in cases], deadline):
        way, name, _ = cases[index]
        if isinstance(result, Exception):
            ran = report(f"{name}, {way}", result)
            continue
        count, rate = result
        gain = rate / alone.setdefault(name, rate)
        report(f"{name}, {count} by {way}", f"{rate:8,.0f}  {gain:5.2f}×")
    return ran
