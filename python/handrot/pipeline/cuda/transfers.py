"""Copies between host and device that do not wait for the device's other work."""

import numpy as np
import torch
from torch import Tensor


def upload(values: Tensor | np.ndarray, device: torch.device) -> Tensor:
    """A copy on the device, with the same strides if they are dense. The source is free at once."""
    return _staged(values, device).to(device, non_blocking=True, copy=True)


def upload_into(target: Tensor, values: np.ndarray) -> None:
    target.copy_(_staged(values, target.device), non_blocking=True)


def _staged(values: Tensor | np.ndarray, device: torch.device) -> Tensor:
    """A pinned copy, which torch does not reuse until the device has read it."""
    values = torch.as_tensor(values, device="cpu")
    return torch.empty_like(values, pin_memory=device.type == "cuda").copy_(values)


class Download:
    """A tensor on its way to the host, behind the work now on the current stream."""

    def __init__(self, tensor: Tensor) -> None:
        self._copy = torch.empty_like(tensor, device="cpu", pin_memory=tensor.is_cuda)
        self._copy.copy_(tensor, non_blocking=True)
        streams = torch.get_device_module(tensor.device)
        self._arrived = streams.Event()
        self._arrived.record(streams.current_stream(tensor.device))

    def wait(self) -> np.ndarray:
        self._arrived.synchronize()
        return self._copy.numpy()
