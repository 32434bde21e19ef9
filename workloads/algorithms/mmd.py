"""Maximum mean discrepancy between domains (Li et al., 2018), under seven Gaussian kernels.

Half of the Gram matrix is computed in tiles, with the gradient in the same pass. So time is
quadratic in a step's images, and memory is linear.

As in DomainBed, the estimate includes each image's kernel with itself. So even two batches of one
domain pay 2/batch for each kernel that is narrower than the features' spread: 0.25 in all for ERM's
features in the grid `domains-cpu`. Learning the digits there gains at most 0.13 of cross-entropy,
so the features shrink instead, and accuracy at E=4 is 0.503. Without those terms it is 0.644.
"""

from __future__ import annotations

import math
from itertools import combinations_with_replacement

import torch
from torch import Tensor

from workloads.algorithms.alignment import Alignment
from workloads.algorithms.base import Effort

RATES = (0.001, 0.01, 0.1, 1.0, 10.0, 100.0, 1000.0)
"""The kernel is the sum of exp(−rate · squared distance)."""

CUTOFF = 60.0
"""2⁻⁶⁰ is lost beside the kernel's diagonal even in float64, and far above the denormals."""

LOOKING_DEVICES = ("cpu",)
"""Where reading a value neither waits nor spoils a recorded step."""

CPU_TILE = 384
GPU_TILE = 4096
"""The side of a tile of the Gram matrix: a CPU wants it in cache, and a GPU wants few launches."""


class MMD(Alignment):
    effort = Effort(pair=0.017)
    capturable = True

    @staticmethod
    def penalty(features: Tensor) -> Tensor:
        """It can be differentiated once."""
        value, gradient = _value_and_gradient(features.detach())
        # The second term is zero, and hands autograd the gradient without any tile being kept.
        return value + ((features - features.detach()) * gradient).sum()


def _value_and_gradient(features: Tensor) -> tuple[Tensor, Tensor]:
    """The penalty is a weighted sum of the Gram matrix: E − 1 within a domain, and −1 across."""
    domains, batch, _ = features.shape
    whole = features.flatten(0, 1)
    # This penalty shrinks the features and kills most ReLUs within a hundred steps. A CPU can look
    # at the values for free, and so skips the dead columns and most of the exponentials.
    looks = whole.device.type in LOOKING_DEVICES
    live = whole.ne(0).any(0) if looks else slice(None)
    # Distances come from inner products, which lose fewer digits near the origin.
    z = (whole - whole.mean(0))[:, live]
    norms = z.square().sum(1, keepdim=True)
    farthest = 4 * norms.max().item() if looks else math.inf
    ones = torch.ones_like(norms)
    left = torch.cat([z, norms, ones], 1)
    right = torch.cat([-2 * z, ones, norms], 1)
    domain = torch.arange(len(z), device=z.device) // batch

    side = CPU_TILE if z.is_cpu else GPU_TILE
    sums = []
    pulls = torch.zeros_like(left)
    for i, j in combinations_with_replacement(range(0, len(z), side), 2):
        rows, columns = slice(i, i + side), slice(j, j + side)
        distances = left[rows] @ right[columns].T
        if i == j:
            distances.fill_diagonal_(0)
        kernel, slope = _kernel_and_slope(distances, farthest)
        if (i + side - 1) // batch >= j // batch:
            weight = 1 - domains * (domain[rows, None] == domain[columns]).to(z.dtype)
            kernel *= weight
            slope *= weight
        if i == j:
            # An image does not pull on itself, and its large slope would only add rounding.
            slope.fill_diagonal_(0)
        else:
            pulls[columns].addmm_(slope.T, left[rows])
        pulls[rows].addmm_(slope, left[columns])
        sums.append(kernel.sum() * (1 if i == j else 2))

    scale = -2 / (domains * (domains - 1) * batch * batch)
    value = scale * torch.stack(sums).sum(dtype=torch.float64)
    # Σ slope · (z′ − z): the column of ones has collected the slopes' sum.
    gradient = torch.zeros_like(whole)
    gradient[:, live] = 4 * scale * (pulls[:, :-2] - pulls[:, -1:] * z)
    return value.to(z.dtype), gradient.view(features.shape)


def _kernel_and_slope(distances: Tensor, farthest: float) -> tuple[Tensor, Tensor]:
    """The kernel less a constant, which the weights cancel, and minus its derivative."""
    # Up to here exp(−t) and 1 − t + t²/2 differ by less than rounding, and parabolas add up.
    reach = (3 * torch.finfo(distances.dtype).eps) ** (1 / 3)
    slow = [rate for rate in RATES if rate * farthest < reach]
    if slow:
        first, second, third = (sum(rate**power for rate in slow) for power in (1, 2, 3))
        kernel = (distances * (second / 2)).sub_(first).mul_(distances)
        slope = (distances * (third / 2)).sub_(second).mul_(distances).add_(first)
    else:
        kernel, slope = torch.zeros_like(distances), torch.zeros_like(distances)
    term = torch.empty_like(distances)
    for rate in RATES[len(slow) :]:
        # In base 2, which takes a CPU half the time.
        torch.mul(distances, -rate / math.log(2), out=term).clamp_(-CUTOFF, 0).exp2_()
        kernel.add_(term)
        slope.add_(term, alpha=rate)
    return kernel, slope
