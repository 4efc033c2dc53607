"""A picture, resized and padded as the feature pyramid takes it.

Arguments of type `Any` are numbers, or tensors in the ONNX export.
"""

from collections.abc import Iterator
from typing import Any

import numpy as np

from handrot._opencv import cv2
from handrot.networks.layers import GREY_BYTE
from handrot.networks.proposer import STRIDES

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
    # Bilinear sampling to a multiple of the size, then exact halvings, keeps aliasing low at a
    # cost that does not grow with the photo; INTER_AREA at an odd ratio is ten times slower.
    for multiple in (4, 2):
        if multiple <= oversampling(scale):
            rgb = cv2.resize(rgb, (width * multiple, height * multiple))
    canvas = np.empty((padded_length(height), padded_length(width), 3), np.uint8)
    canvas[height:], canvas[:height, width:] = GREY_BYTE, GREY_BYTE
    cv2.resize(rgb, (width, height), canvas[:height, :width])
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
