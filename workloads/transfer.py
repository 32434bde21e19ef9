"""Copies from the host to a device that do not wait for it."""

import numpy as np
import torch
from torch import Tensor


def send(array: np.ndarray, device: torch.device, dtype: torch.dtype | None = None) -> Tensor:
    tensor = torch.as_tensor(array, dtype=dtype)
    # From memory that is not pinned, a copy waits for the GPU.
    return (tensor.pin_memory() if device.type == "cuda" else tensor).to(device, non_blocking=True)
