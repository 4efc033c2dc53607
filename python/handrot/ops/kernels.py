"""Native kernels that serve handrot's own pipelines. Unlike the ops, they check no argument."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from handrot.ops._cuda import CudaUnavailableError, load_kernels
from handrot.ops._dispatch import _cpu, launch

Network: Any = getattr(_cpu, "Network", None)
"""The 8-bit engine of `cpp/engine`, or None on a CPU without AVX2."""


def fold_red_blue(pixels: np.ndarray) -> np.ndarray:
    """Contiguous (..., 3) RGB bytes as (max(R, B), G, min(R, B)), at the speed of a copy."""
    folded = np.empty_like(pixels)
    if pixels.size:
        launch("fold_red_blue", *(torch.from_numpy(x.reshape(-1)) for x in (pixels, folded)))
    return folded


def grey_level(grey: np.ndarray, factor: float, margin: int) -> np.ndarray:
    """(H, W) bytes with contiguous rows, resized, with their edges repeated `margin` times."""
    level = np.empty([round(side * factor) + 2 * margin for side in grey.shape], np.uint8)
    launch("grey_level", torch.from_numpy(grey), torch.from_numpy(level), factor, margin)
    return level


def score_survivors(
    features: Tensor,
    weights: Tensor,
    bias: Tensor,
    threshold: float,
    coarse_scores: Tensor,
    coarse_threshold: float,
) -> np.ndarray:
    """(N, 3) column, row and score of a template's peaks, where a coarser template passed."""
    rows, columns = features.shape[2:]
    peaks = torch.empty(rows * columns // 4, 3, dtype=torch.float32)
    stage = (weights, bias, coarse_scores, peaks)
    return peaks.numpy()[: launch("score_survivors", features, *stage, coarse_threshold, threshold)]


def resize_into(
    images: Tensor,
    canvases: Tensor,
    size: tuple[int, int],
    origin: tuple[int, int],
    oversampling: int,
    fill: int,
) -> None:
    """(N, 3, H, W) bytes at `size`, from `origin` on, into (N, h, w, 3) canvases.

    A CPU takes one image, channels-last.
    """
    launch("resize", images, canvases, *size, *origin, oversampling, fill)


def cut_into(
    images: Tensor, boxes: Tensor, image_index: Tensor | None, patches: Tensor, fill: float
) -> None:
    """CUDA only: `upright_patches` of bytes, for contiguous float32 boxes and int64 indices."""
    launch("upright_patches", images, boxes, image_index, patches, fill)


def depthwise(cells: Tensor, weight: Tensor, bias: Tensor, stride: int, rectified: bool) -> Tensor:
    """CUDA only: contiguous (N, H, W, C) maps, padded and convolved with (k, k, C) weights."""
    count, height, width, channels = cells.shape
    result = cells.new_empty((count, -(-height // stride), -(-width // stride), channels))
    launch("depthwise", cells, weight, bias, result, stride, rectified)
    return result


def cuda_device(name: str) -> torch.device:
    """The GPU that "cuda" or "cuda:N" means now, or an error that says what is missing."""
    load_kernels()
    index, count = torch.device(name).index, torch.cuda.device_count()
    if index is not None and index >= count:
        raise CudaUnavailableError(f"cannot use {name}: torch sees {count} GPU(s)")
    return torch.device("cuda", torch.cuda.current_device() if index is None else index)
