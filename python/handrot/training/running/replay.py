"""A training step is thousands of small kernels, which run faster than Python can start them."""

import gc
from collections.abc import Callable

import torch
from torch import Tensor

from handrot.pipeline.cuda import graphs

# These compile, plan convolutions and make the optimiser's state, which a capture forbids.
EAGER_CALLS = 2

Step = Callable[..., Tensor]


def replayed(function: Step, device: torch.device) -> Step:
    """`function`, as a CUDA graph on a GPU. Its inputs must keep their shapes."""
    return Replay(function, device) if device.type == "cuda" else function


class Replay:
    def __init__(self, function: Step, device: torch.device) -> None:
        self._function, self._calls = function, 0
        self._streams = torch.get_device_module(device)
        self._stream = self._streams.Stream(device)

    def __call__(self, *inputs: Tensor) -> Tensor:
        self._calls += 1
        if self._calls <= EAGER_CALLS:
            self._streams.synchronize()
            with self._streams.stream(self._stream):
                self._output = self._function(*inputs)
            self._streams.synchronize()
            return self._output.clone()
        if self._calls == EAGER_CALLS + 1:
            self._inputs = slots = [torch.empty_like(tensor) for tensor in inputs]
            gc.collect()  # freeing an old graph would abort the capture
            function, output = self._function, self._output
            with self._streams.stream(self._stream):
                self._replay, _ = graphs.capture(lambda: output.copy_(function(*slots)), None)
        for slot, tensor in zip(self._inputs, inputs, strict=True):
            slot.copy_(tensor)
        self._replay()
        return self._output.clone()
