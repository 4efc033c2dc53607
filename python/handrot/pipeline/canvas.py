"""A picture, resized and padded as the feature pyramid takes it.

Arguments of type `Any` are numbers, or tensors in the ONNX export.
"""

from collections.abc import Iterator
from typing import Any

import numpy as np
import torch

from handrot.images import as_tensor
from handrot.networks.layers import GREY_BYTE
from handrot.networks.proposer import STRIDES
from handrot.ops import kernels

TILE = 2048
TILE_MARGIN = 128


def scaled_size(height: int, width: int, scale: float) -> tuple[int, int]:
    return max(1, round(height * scale)), max(1, round(width * scale))


def padded_length(length: Any) -> Any:
    return length + -length % STRIDES[-1]


def oversampling(scale: Any) -> Any:
    """How many bilinear samples, along each axis, make one pixel of a canvas."""
    return 1 + (scale < 0.4) + 2 * (scale < 1 / 8)


def scaled_canvas(rgb: np.ndarray, scale: float) -> np.ndarray:
    """The resized picture at the top left of a grey canvas whose sides are multiples of 32."""
    height, width = scaled_size(rgb.shape[0], rgb.shape[1], scale)
    canvas = np.empty((padded_length(height), padded_length(width), 3), np.uint8)
    image, target = as_tensor(np.ascontiguousarray(rgb))[None], torch.from_numpy(canvas[None])
    kernels.resize_into(image, target, (height, width), (0, 0), oversampling(scale), GREY_BYTE)
    return canvas


def tile_spans(length: int) -> Iterator[tuple[slice, slice]]:
    """Overlapping parts of one axis, which bound memory, each with the part that it answers for."""
    step = length if length <= TILE else TILE - 2 * TILE_MARGIN
    for start in range(0, length, step):
        stop = min(length, start + step)
        yield (
            slice(max(0, start - TILE_MARGIN), min(length, stop + TILE_MARGIN)),
            slice(start, stop),
        )
