"""Functions of batches, replayed as CUDA graphs of a few fixed shapes."""

import math
import threading
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

MOST_GRAPHS = 128
_ALIGNMENT = 512

# A capture begins by synchronising the device, which would abort one in another thread.
_capturing = threading.Lock()


def bucket(size: int, buckets: Sequence[int]) -> int:
    """The smallest of the rising `buckets` that holds `size`."""
    return next(limit for limit in buckets if limit >= size)


def capture(body: Callable[[], Any], pool: Any) -> tuple[Callable[[], None], Any]:
    """Wait for the device; return what replays `body`, and the pool for later graphs to share."""
    graph, stream = torch.cuda.CUDAGraph(), torch.cuda.current_stream()
    with _capturing, torch.cuda.graph(graph, pool, stream, capture_error_mode="thread_local"):
        body()
    return graph.replay, graph.pool()


class _Graph(NamedTuple):
    inputs: list[Tensor]
    output: Tensor
    replay: Callable[[], None]


class Graphs:
    """Runs functions whose tensors hold independent rows along their first axis.

    All graphs share one buffer for their inputs and output and one pool for the rest, so memory
    follows the largest graph and not their number. They must therefore run one at a time, on one
    stream. No graph is ever dropped: shapes that come after `MOST_GRAPHS` others run eagerly.
    """

    def __init__(self, device: torch.device, buffer_bytes: int) -> None:
        self._buffer = torch.zeros(buffer_bytes, dtype=torch.uint8, device=device)
        self._graphs: dict[tuple[Any, ...], _Graph] = {}
        self._pool: Any = None
        self._streams = torch.get_device_module(device)
        # Not the stream that does the work: freeing pinned memory records an event on that one,
        # from any thread, and an event must not fall into a capture.
        self._capture_stream = self._streams.Stream(device)

    def run(self, function: Callable[..., Tensor], rows: int, *inputs: Tensor) -> Tensor:
        """`function(*inputs)`, by the graph for `rows` rows. Spare rows hold arbitrary bytes."""
        # By name: holding a method would keep its owner, and so the GPU's memory, in a cycle.
        key = function.__name__, rows, *(tensor.shape[1:] for tensor in inputs)
        if key not in self._graphs:
            if len(self._graphs) >= MOST_GRAPHS:
                return function(*inputs)
            self._graphs[key] = self._record(function, rows, inputs)
        graph, count = self._graphs[key], len(inputs[0])
        for slot, tensor in zip(graph.inputs, inputs, strict=True):
            slot[:count].copy_(tensor)
        graph.replay()
        return graph.output[:count].clone()

    def _record(
        self, function: Callable[..., Tensor], rows: int, examples: Sequence[Tensor]
    ) -> _Graph:
        inputs = self._slots(rows, examples)
        self._capture_stream.wait_stream(self._streams.current_stream())
        with self._streams.stream(self._capture_stream):
            # The first call loads kernels and plans convolutions, which a capture forbids.
            (output,) = self._slots(rows, [function(*inputs)])
            replay, self._pool = capture(lambda: output.copy_(function(*inputs)), self._pool)
        return _Graph(inputs, output, replay)

    def _slots(self, rows: int, examples: Sequence[Tensor]) -> list[Tensor]:
        """Places for `rows` rows like each example's, from the start of the buffer."""
        slots, start = [], 0
        for example in examples:
            shape = (rows, *example.shape[1:])
            size = math.prod(shape) * example.element_size()
            slots.append(self._buffer[start : start + size].view(example.dtype).view(shape))
            start += size + -size % _ALIGNMENT
        return slots
