"""What all algorithms share: the step, optimizers, chunked features and checkpoints."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple, TypeVar

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.functional import cross_entropy
from torch.nn.modules.batchnorm import _BatchNorm
from torch.optim import Optimizer
from torch.utils.checkpoint import checkpoint

from orchestrator.trial import ParameterError
from workloads.refusals import Limits, beyond, refuse
from workloads.streams import stream
from workloads.transfer import send

M = TypeVar("M", bound=nn.Module)
DeviceStep = Callable[[Tensor, Tensor, dict[str, Tensor]], Tensor]
ValidationLoss = Callable[[Callable[[Tensor], Tensor]], float]
"""Takes a model from images to logits, and gives its mean loss on the sources' holdouts."""


class Unsaveable(Exception):
    """An algorithm's state cannot be written, so the trial goes on without."""


@dataclass(frozen=True)
class Setup:
    """What the training loop gives an algorithm."""

    model: nn.Module
    """Has `features`, a module from images to [n, d], and `head`, an `nn.Linear`."""
    optimizer: Callable[[list[nn.Parameter]], Optimizer]
    domains: int
    classes: int
    steps_per_epoch: int = 1
    seed: int = 0
    bf16: bool = False
    """Covers the features. The head, the penalties and the backward pass stay outside autocast."""
    chunk: int | None = None
    """The most images in one pass through the features. Batch norm sees one chunk at a time."""


class Effort(NamedTuple):
    """Where a step costs much more or less than ERM's. It only orders trials and estimates time."""

    passes: float = 1
    """Forward and backward passes of each image."""
    by_domain: bool = False
    """Each domain passes through the network alone."""
    pair: float = 0
    """Microseconds of one core for each pair of images."""


class Algorithm(nn.Module):
    """Subclass this and write `objective`.

    Modules and buffers that a subclass holds, optimizers from `add_optimizer` and the stream `rng`
    go into checkpoints by themselves.
    """

    defaults: ClassVar[Mapping[str, Any]] = {}
    """The hyper-parameters. Their values are in `self.hyper`."""
    limits: ClassVar[Limits] = {}
    min_domains: ClassVar[int] = 1
    min_batch: ClassVar[int] = 1
    effort: ClassVar[Effort] = Effort()
    capturable: ClassVar[bool] = False
    """The steps of one `step_phase` launch the same kernels, and change nothing on the host.

    It is not inherited, since a subclass may add what a recorded step would freeze.
    """

    def __init_subclass__(cls, **arguments: Any) -> None:
        super().__init_subclass__(**arguments)
        cls.capturable = vars(cls).get("capturable", False) and cls.update is Algorithm.update

    def __init__(self, setup: Setup, **hyper: Any) -> None:
        super().__init__()
        self.setup = setup
        self.hyper = {**self.defaults, **hyper}
        self.body = setup.model.get_submodule("features")
        head = setup.model.get_submodule("head")
        if not isinstance(head, nn.Linear):
            raise TypeError(f"a model's head must be an nn.Linear, not {type(head).__name__}")
        self.head = head
        self.rng = stream(setup.seed, "algorithm")
        self.updates = 0
        """How many updates are done."""
        self.metrics: dict[str, Tensor] = {}
        """What the latest update has to report."""
        self.device_draws: dict[str, Tensor] = {}
        """The `step_draws` of the step that is being taken."""
        self.optimizers: list[Optimizer] = []
        self.optimizer = self.add_optimizer(setup.model.parameters())
        self._trainable = [weight for weight in self.body.parameters() if weight.requires_grad]
        self._frozen = False
        self.evaluated: nn.Module | None = None
        """A model from images to logits that is scored and kept in place of the one that trains."""

    def objective(self, x: Tensor, y: Tensor) -> Tensor:
        """The number to minimise."""
        raise NotImplementedError

    def backward(self, x: Tensor, y: Tensor) -> Tensor:
        """Leaves the gradients on the weights that are to move, and returns the objective."""
        objective = self.objective(x, y)
        objective.backward()
        return objective

    def update(self, x: Tensor, y: Tensor) -> Tensor:
        """Takes one step, and returns the objective as it was before the step."""
        return self.update_through(self.device_step, x, y)

    def update_through(self, step: DeviceStep, x: Tensor, y: Tensor) -> Tensor:
        """The host's part of an update, around `device_step` or a recording of it."""
        self.metrics = {}
        self.before_update()
        objective = step(x, y, self.send_draws(y))
        self.updates += 1
        self.after_update()
        return objective

    def device_step(self, x: Tensor, y: Tensor, draws: dict[str, Tensor]) -> Tensor:
        self.device_draws = draws
        for optimizer in self.optimizers:
            optimizer.zero_grad()
        objective = self.backward(x, y)
        for optimizer in self.optimizers:
            optimizer.step()
        return objective.detach()

    def step_draws(self, domains: int, batch: int) -> dict[str, np.ndarray]:
        """What the next step needs from `rng`. The step finds it in `device_draws`."""
        return {}

    def send_draws(self, y: Tensor) -> dict[str, Tensor]:
        return {name: self.to_device(draws) for name, draws in self.step_draws(*y.shape).items()}

    def step_phase(self) -> Hashable:
        """All that the next step's code takes from `updates`. Each value has its own check."""
        return None

    def before_update(self) -> None:
        """Is never recorded, so it may do what only some steps need. Change tensors in place."""

    def after_update(self) -> None:
        """Like `before_update`. `updates` already counts the step."""

    def before_evaluation(self, validation_loss: ValidationLoss) -> None:
        """The place to read the validation loss, and to bring `evaluated` up to date."""

    def logits(self, images: Tensor) -> Tensor:
        """What is scored: [n, ...] -> [n, classes]."""
        own = self.evaluated
        logits: Tensor = self.head(self.encode(images)) if own is None else own(images)
        return logits

    def model_tensors(self) -> dict[str, Tensor]:
        """All that `logits` reads, for averaging in place."""
        model = self.setup.model if self.evaluated is None else self.evaluated
        return dict([*model.named_parameters(), *model.named_buffers()])

    def model_state(self) -> dict[str, dict[str, Any]]:
        """What `load_model` needs to give the same `logits`. It is no copy."""
        return {name: part.state_dict() for name, part in self._model_parts().items()}

    def load_model(self, state: Mapping[str, Mapping[str, Any]]) -> None:
        for name, part in self._model_parts().items():
            part.load_state_dict(state[name])

    def _model_parts(self) -> dict[str, nn.Module]:
        if self.evaluated is not None:
            return {"evaluated": self.evaluated}
        # Without what a cell's parameters put around the features.
        return {"features": getattr(self.body, "body", self.body), "head": self.head}

    def kept(self, features: Tensor) -> Tensor | None:
        """The rows of features [n, d] that it would train on. None: it does not select."""
        return None

    @classmethod
    def check(cls, domains: int, batch: int, **hyper: Any) -> None:
        """Refuses what the algorithm cannot train on."""
        name = cls.__name__
        if domains < cls.min_domains:
            raise ParameterError(
                "algorithm",
                f"{name} compares domains, so it needs at least {cls.min_domains} sources and has "
                f"{domains}; add sources, or exclude this combination",
            )
        if batch < cls.min_batch:
            raise ParameterError(
                "batch", f"{name} needs a batch of at least {cls.min_batch} a domain, not {batch}"
            )
        refuse(beyond(cls.limits, hyper))

    def features(self, x: Tensor) -> Tensor:
        """[E, batch, ...] -> [E, batch, d], in the head's precision.

        Chunks keep no activations, and are computed again in the backward pass.
        """
        images = x.flatten(0, 1)
        chunks = images.split(self.setup.chunk or len(images))
        if len(chunks) == 1:
            return torch.unflatten(self.encode(images), 0, x.shape[:2])
        parts = [
            checkpoint(
                self.encode,
                chunk,
                use_reentrant=False,
                context_fn=lambda: (nullcontext(), running_statistics_held(self.body)),
            )
            for chunk in chunks
        ]
        return torch.unflatten(torch.cat(parts), 0, x.shape[:2])

    def encode(self, images: Tensor) -> Tensor:
        """[n, ...] -> [n, d], in one pass."""
        # A CUDA graph cannot be captured with autocast's cache on.
        with (
            torch.autocast(images.device.type, torch.bfloat16, cache_enabled=False)
            if self.setup.bf16
            else nullcontext()
        ):
            features: Tensor = self.body(images)
        return features.to(self.head.weight.dtype)

    def losses(self, features: Tensor, y: Tensor) -> Tensor:
        """Each domain's mean cross-entropy, [E]."""
        logits = self.head(features.flatten(0, 1))
        return cross_entropy(logits, y.flatten(), reduction="none").view(y.shape).mean(1)

    def add_optimizer(self, weights: Iterable[nn.Parameter]) -> Optimizer:
        """An optimizer of the trial's kind, which `update` steps and `set_lr` schedules."""
        self.optimizers.append(self.setup.optimizer(list(weights)))
        return self.optimizers[-1]

    def build(self, make: Callable[[], M]) -> M:
        """Makes a module beside the model, with initial weights that depend on the seed alone."""
        with torch.random.fork_rng(devices=[]):
            torch.default_generator.manual_seed(int(self.rng.integers(2**63)))
            return make().to(self.head.weight)

    def to_device(self, draws: np.ndarray) -> Tensor:
        """Sends draws from `rng` to the model's device without waiting for it."""
        dtype = self.head.weight.dtype if draws.dtype.kind == "f" else None
        return send(draws, self.head.weight.device, dtype)

    def set_lr(self, lr: float) -> None:
        for optimizer in self.optimizers:
            for group in optimizer.param_groups:
                if isinstance(group["lr"], Tensor):
                    # A CUDA graph reads the rate from this tensor's address.
                    group["lr"].fill_(lr)
                else:
                    group["lr"] = lr

    @property
    def features_are_frozen(self) -> bool:
        return self._frozen

    def freeze_features(self, frozen: bool) -> None:
        if frozen != self._frozen:
            self._frozen = frozen
            for weight in self._trainable:
                weight.requires_grad_(not frozen)

    def get_extra_state(self) -> dict[str, Any]:
        device = self.head.weight.device
        return {
            "updates": self.updates,
            "optimizers": [optimizer.state_dict() for optimizer in self.optimizers],
            "rng": self.rng.bit_generator.state,
            "cpu_rng": torch.get_rng_state(),
            "cuda_rng": torch.cuda.get_rng_state(device) if device.type == "cuda" else None,
        }

    def set_extra_state(self, state: dict[str, Any]) -> None:
        self.updates = state["updates"]
        for optimizer, saved in zip(self.optimizers, state["optimizers"], strict=True):
            _restore(optimizer, saved)
        self.rng.bit_generator.state = state["rng"]
        torch.set_rng_state(state["cpu_rng"])
        if state["cuda_rng"] is not None and self.head.weight.is_cuda:
            torch.cuda.set_rng_state(state["cuda_rng"], self.head.weight.device)


def _restore(optimizer: Optimizer, saved: dict[str, Any]) -> None:
    """The checkpoint may be from another device, or from an attempt with other speed-ups."""
    groups = [
        theirs | {name: ours[name] for name in ("lr", "fused", "capturable") if name in ours}
        for ours, theirs in zip(optimizer.param_groups, saved["param_groups"], strict=True)
    ]
    optimizer.load_state_dict(saved | {"param_groups": groups})
    match_state_layout(optimizer)


def match_state_layout(optimizer: Optimizer) -> None:
    """Lays each moment out like its weight, since a fused step pairs them in memory order."""
    for weight, state in optimizer.state.items():
        moments = [name for name, value in state.items() if value.dim() > 1]
        state.update({name: torch.empty_like(weight).copy_(state[name]) for name in moments})


@contextmanager
def running_statistics_held(module: nn.Module) -> Iterator[None]:
    """Batch norm still normalises by the batch, but does not learn from it.

    Frozen layers learn nothing anyway. Changing their momentum would only make `torch.compile`
    compile them again, in the middle of a chunked step's backward pass.
    """
    layers = [m for m in module.modules() if isinstance(m, _BatchNorm) and m.training]
    momenta = [layer.momentum for layer in layers]
    for layer in layers:
        layer.momentum = 0.0
    try:
        yield
    finally:
        for layer, momentum in zip(layers, momenta, strict=True):
            layer.momentum = momentum
