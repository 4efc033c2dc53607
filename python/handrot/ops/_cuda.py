"""Hands the ops' arguments to the CUDA kernels, on the tensors' device and the current stream."""

import importlib
from functools import cache, partial
from typing import Any

import torch

Tensor = torch.Tensor


class CudaUnavailableError(RuntimeError, OSError):
    """A RuntimeError as torch's would be, and an OSError because the system is what lacks."""


@cache
def load_kernels() -> Any:
    """The native module, or an error that names everything CUDA lacks here."""
    problems = []
    try:
        kernels = importlib.import_module("handrot._cuda")
    except ModuleNotFoundError:
        problems.append(
            "this handrot was built without its CUDA kernels (install the Linux x86-64 wheel, or"
            " build from source on Linux with nvcc on the PATH)"
        )
    else:
        driver, needed = kernels.driver_version() // 1000, kernels.toolkit_version // 1000
        if not driver:
            problems.append("no NVIDIA driver is installed")
        elif driver < needed:
            problems.append(
                f"the NVIDIA driver supports CUDA {driver}, but handrot's kernels were built with"
                f" CUDA {needed} (update the driver, or build handrot from source)"
            )
    if torch.version.cuda is None:
        problems.append(f"torch {torch.__version__} was built without CUDA")
    elif not problems and not torch.cuda.is_available():
        problems.append("the NVIDIA driver offers torch no GPU (see CUDA_VISIBLE_DEVICES)")
    if problems:
        raise CudaUnavailableError(f"cannot use CUDA: {'; '.join(problems)}")
    return kernels


def launch(kernel: str, first: Tensor, *arguments: Any) -> Any:
    """Run a kernel as `_dispatch.launch` does."""
    if kernel in _ADAPTERS:
        return _ADAPTERS[kernel](first, *arguments)
    return _enqueue(kernel, first, *arguments)


def _enqueue(kernel: str, first: Tensor, *arguments: Any) -> None:
    device = first.get_device()
    with torch.cuda.device(device):
        # A tenth of the cost of making a Stream object.
        stream = torch._C._cuda_getCurrentRawStream(device)
        getattr(load_kernels(), kernel)(device, stream, scratch_beside(first), first, *arguments)


def scratch_beside(tensor: Tensor) -> "partial[Tensor]":
    return partial(tensor.new_empty, dtype=torch.uint8)


def _score_windows(features: Tensor, *arguments: Tensor) -> None:
    _enqueue("score_windows", features.contiguous(), *arguments)


def _nms_padded(
    boxes: Tensor, scores: Tensor, groups: Tensor | None, kept: Tensor, iou_threshold: float
) -> Tensor:
    order = scores.argsort(dim=-1, descending=True, stable=True).contiguous()
    counts = kept.new_empty(kept.size(0))
    _enqueue("nms", boxes, scores, groups, order, kept, counts, iou_threshold)
    return counts


def _nms(
    boxes: Tensor, scores: Tensor, groups: Tensor | None, kept: Tensor, iou_threshold: float
) -> int:
    return int(_nms_padded(boxes[None], scores, groups, kept[None], iou_threshold))


_ADAPTERS: dict[str, Any] = {
    "score_windows": _score_windows,
    "nms": _nms,
    "nms_padded": _nms_padded,
}
