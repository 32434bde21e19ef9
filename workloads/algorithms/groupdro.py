"""Group DRO (Sagawa et al., 2020): domains that keep a high loss weigh more and more."""

from __future__ import annotations

import math
from typing import Any, ClassVar

from torch import Tensor

from workloads.algorithms.base import Algorithm, Setup


class GroupDRO(Algorithm):
    defaults: ClassVar = {"groupdro_eta": 0.01}
    limits: ClassVar = {"groupdro_eta": (0, math.inf)}
    min_domains = 2
    capturable = True

    log_q: Tensor
    """The domains' weights, as logarithms: a weight that underflowed could never come back."""

    def __init__(self, setup: Setup, **hyper: Any) -> None:
        super().__init__(setup, **hyper)
        self.register_buffer("log_q", self.head.weight.new_zeros(setup.domains))

    def objective(self, x: Tensor, y: Tensor) -> Tensor:
        losses = self.losses(self.features(x), y)
        raised = self.log_q + self.hyper["groupdro_eta"] * losses.detach()
        self.log_q.copy_(raised.log_softmax(0))
        return self.log_q.exp() @ losses
