"""Recycles the memory of large CPU outputs.

The C allocator gives such blocks back to the system when they are freed, and faulting one in again
takes several times as long as the kernel that fills it.
"""

import weakref
from collections import deque
from contextlib import suppress

import numpy as np
import torch

SMALLEST_BLOCK = 2 << 20
MOST_IDLE_BYTES = 256 << 20
_ALIGNMENT = 64

# A block can come back on any thread, even during `_take`, so no lock guards this:
# whoever pops a block owns it.
_idle: deque[np.ndarray] = deque(maxlen=8)


def recycled(output: torch.Tensor) -> torch.Tensor:
    """A fresh, dense, uninitialised tensor, on memory that is already mapped if it is large."""
    size = output.nbytes
    if size < SMALLEST_BLOCK or not output.is_cpu:
        return output
    block = _take(size + _ALIGNMENT)
    start = -block.ctypes.data % _ALIGNMENT
    lease = block[start : start + size]
    weakref.finalize(lease, _give_back, block).atexit = False
    return output.set_(torch.from_numpy(lease).untyped_storage(), 0, output.shape, output.stride())


def _take(size: int) -> np.ndarray:
    with suppress(IndexError):
        for _ in range(len(_idle)):
            block = _idle.pop()
            if size <= block.size <= 2 * size:
                return block
            _idle.appendleft(block)
    return np.empty(size, np.uint8)


def _give_back(block: np.ndarray) -> None:
    if block.size > MOST_IDLE_BYTES:
        return
    _idle.append(block)
    with suppress(IndexError):
        while sum(idle.size for idle in _idle.copy()) > MOST_IDLE_BYTES:
            _idle.popleft()
