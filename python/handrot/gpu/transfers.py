"""Copies between host and device that do not wait for the device's other work."""

import numpy as np
import torch
from torch import Tensor


def upload(values: Tensor | np.ndarray, device: torch.device) -> Tensor:
    """A copy on the device, with the same strides if they are dense. The source is free at once."""
    values = torch.as_tensor(values, device="cpu")
    staged = torch.empty_like(values, pin_memory=device.type == "cuda").copy_(values)
    return staged.to(device, non_blocking=True)


class Download:
    """Tensors on their way to the host, behind the work now on the current stream."""

    def __init__(self, *tensors: Tensor) -> None:
        self._copies = [
            torch.empty_like(tensor, device="cpu", pin_memory=tensor.is_cuda) for tensor in tensors
        ]
        for copy, tensor in zip(self._copies, tensors, strict=True):
            copy.copy_(tensor, non_blocking=True)
        device = tensors[0].device
        streams = torch.get_device_module(device)
        self._arrived = streams.Event()
        self._arrived.record(streams.current_stream(device))

    def wait(self) -> list[np.ndarray]:
        self._arrived.synchronize()
        return [copy.numpy() for copy in self._copies]
