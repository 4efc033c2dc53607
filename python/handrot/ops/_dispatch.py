"""The one place that picks the native kernels for a device.

The CPU and CUDA kernels take the same arguments: validated tensors that are not empty, outputs last
among them, then the options. `cpp/kernels.h` lists them.
"""

import importlib
from operator import attrgetter
from typing import Any

import torch

_cpu = importlib.import_module("handrot._cpu")

# Tests replace this, to send CPU tensors through the CUDA sources built for the host.
_uses_cpu = attrgetter("is_cpu")


def uses_cuda(tensor: torch.Tensor) -> bool:
    return not _uses_cpu(tensor)


def launch(kernel: str, first: torch.Tensor, *arguments: Any) -> Any:
    """Run `kernel` on the device that holds its first argument."""
    if _uses_cpu(first):
        return getattr(_cpu, kernel)(first, *arguments, torch.get_num_threads())
    return importlib.import_module("handrot.ops._cuda").launch(kernel, first, *arguments)


def instruction_set() -> str:
    """The CPU kernels in use: "base", "avx2" or "avx512". `HANDROT_ISA` caps the choice."""
    return _cpu.instruction_set()
