"""Functions of tensors, replayed as CUDA graphs of a few fixed shapes."""

import gc
import math
import threading
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from handrot.pipeline.canvas import TILE

MOST_GRAPHS = 128
MOST_PIXELS = 3 * TILE * TILE  # in a graph's inputs
_BUFFER_BYTES = 3 * MOST_PIXELS + 2**13  # with a few numbers about each canvas
_ALIGNMENT = 512

type Layout = tuple[tuple[int, ...], torch.dtype]

# A capture begins by synchronising the device, which would abort one in another thread.
_capturing = threading.Lock()


def bucket(size: int, buckets: Sequence[int]) -> int:
    """The smallest of the rising `buckets` that holds `size`."""
    return next(limit for limit in buckets if limit >= size)


def largest_bucket(pixels: int, buckets: Sequence[int]) -> int:
    """The largest count at which a graph has room for pictures of so many pixels."""
    return max(count for count in buckets if count * pixels <= MOST_PIXELS)


def capture(body: Callable[[], Any], pool: Any) -> tuple[Callable[[], None], Any]:
    """Wait for the device; return what replays `body`, and the pool for later graphs to share."""
    graph, stream = torch.cuda.CUDAGraph(), torch.cuda.current_stream()
    with _capturing:
        # The collector might destroy some other graph, which would abort this capture.
        was_collecting = gc.isenabled()
        gc.disable()
        try:
            with torch.cuda.graph(graph, pool, stream, capture_error_mode="thread_local"):
                body()
        finally:
            if was_collecting:
                gc.enable()
    return graph.replay, graph.pool()


class _Graph(NamedTuple):
    inputs: Sequence[Tensor]
    output: Tensor
    replay: Callable[[], None]


class Graphs:
    """Runs functions whose inputs keep their place in memory: `slots`, or results of `run`.

    All graphs share one buffer for their slots and one pool for their work, so memory follows the
    largest graph and not their number. They must therefore run one at a time, on one stream. No
    graph is ever dropped: shapes that come after `MOST_GRAPHS` others run eagerly.
    """

    def __init__(self, device: torch.device) -> None:
        self._buffer = torch.zeros(_BUFFER_BYTES, dtype=torch.uint8, device=device)
        self._slots: dict[tuple[Layout, ...], list[Tensor]] = {}
        self._outputs: dict[tuple[Any, ...], Tensor] = {}
        self._graphs: dict[tuple[Any, ...], _Graph] = {}
        self._pool: Any = None
        self._streams = torch.get_device_module(device)
        # Not the stream that does the work: freeing pinned memory records an event on that one,
        # from any thread, and an event must not fall into a capture.
        self._capture_stream = self._streams.Stream(device)

    def slots(self, *layouts: Layout) -> list[Tensor]:
        """Places to write one graph's inputs. They hold arbitrary bytes from other graphs'."""
        if layouts not in self._slots:
            slots, start = [], 0
            for shape, dtype in layouts:
                size = math.prod(shape) * dtype.itemsize
                slots.append(self._buffer[start : start + size].view(dtype).view(shape))
                start += size + -size % _ALIGNMENT
            self._slots[layouts] = slots
        return self._slots[layouts]

    def run(self, function: Callable[..., Tensor], *inputs: Tensor) -> Tensor:
        """`function(*inputs)` in contiguous float32, which its next run may overwrite."""
        key = _unbound(function), *((tensor.data_ptr(), tensor.shape) for tensor in inputs)
        if key not in self._graphs:
            if len(self._graphs) >= MOST_GRAPHS:
                return self._call(function, inputs)
            self._graphs[key] = self._record(function, inputs)
        graph = self._graphs[key]
        graph.replay()
        return graph.output

    def _record(self, function: Callable[..., Tensor], inputs: Sequence[Tensor]) -> _Graph:
        self._capture_stream.wait_stream(self._streams.current_stream())
        with self._streams.stream(self._capture_stream):
            # The first call loads kernels and plans convolutions, which a capture forbids.
            output = self._call(function, inputs)
            replay, self._pool = capture(lambda: output.copy_(function(*inputs)), self._pool)
        return _Graph(inputs, output, replay)

    def _call(self, function: Callable[..., Tensor], inputs: Sequence[Tensor]) -> Tensor:
        """A function's graphs share their output, so that one later graph can follow them all."""
        result = function(*inputs)
        key = _unbound(function), result.shape
        if key not in self._outputs:
            self._outputs[key] = result.new_empty(result.shape, dtype=torch.float32)
        return self._outputs[key].copy_(result)


def _unbound(function: Callable[..., Tensor]) -> Any:
    """Holding a method would keep its owner, and so the GPU's memory, in a cycle."""
    return getattr(function, "__func__", function)
