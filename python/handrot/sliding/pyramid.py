"""Image pyramids, and the HOG of their levels."""

import math
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import torch

from handrot import ops
from handrot._opencv import cv2
from handrot.images import Color, ImageLike, to_rgb


@dataclass(frozen=True)
class Level:
    """The image at `scale` times its size, with `margin` pixels added on every side."""

    pixels: np.ndarray
    scale: float
    margin: int

    def to_image(self, points: np.ndarray) -> np.ndarray:
        return (points - self.margin) / self.scale


def pyramid(
    image: np.ndarray, first_scale: float, steps: int, smallest: tuple[int, int], margin: int
) -> Iterator[Level]:
    """Levels of (H, W) or (H, W, C) pixels, `steps` to an octave, largest first.

    It ends when a level, margin included, would not hold `smallest` (width, height).
    """
    height, width = image.shape[:2]
    least = max(max(smallest[0] - 2 * margin, 2) / width, max(smallest[1] - 2 * margin, 2) / height)
    count = math.floor(steps * math.log2(first_scale / least) + 1e-9) + 1
    source, source_scale = image, 1.0
    last_octave: dict[int, np.ndarray] = {}
    for index in range(count):
        scale = first_scale * 2 ** (-index / steps)
        if scale <= 0.5 and index >= steps:
            pixels = _resize(last_octave[index % steps], 0.5)
        else:
            # Bilinear sampling aliases when it shrinks by more than half.
            while scale < source_scale / 2:
                source, source_scale = _resize(source, 0.5), source_scale / 2
            pixels = _resize(source, scale / source_scale)
        last_octave[index % steps] = pixels
        padded = cv2.copyMakeBorder(pixels, margin, margin, margin, margin, cv2.BORDER_REPLICATE)
        yield Level(padded, scale, margin)


def _resize(image: np.ndarray, factor: float) -> np.ndarray:
    return image if factor == 1 else cv2.resize(image, None, fx=factor, fy=factor)


def to_grey(image: ImageLike, color: Color = "rgb") -> np.ndarray:
    return cv2.cvtColor(to_rgb(image, color), cv2.COLOR_RGB2GRAY)


def grey_hog(pixels: np.ndarray, cell_size: int) -> torch.Tensor:
    """(N, 31, h, w) features of one (H, W) image or a batch (N, H, W)."""
    return ops.hog(torch.from_numpy(pixels.reshape(-1, 1, *pixels.shape[-2:])), cell_size)


def cut_windows(
    values: np.ndarray, rows: np.ndarray, columns: np.ndarray, shape: tuple[int, ...]
) -> np.ndarray:
    """Copies (N, ..., h, w) of the windows of `values` (..., H, W) with these top left corners."""
    *outer, height, width = values.shape
    corners = (height - shape[-2] + 1, width - shape[-1] + 1)
    strides = values.strides[-2:] + values.strides
    every = np.ndarray((*corners, *outer, *shape[-2:]), values.dtype, values, 0, strides)
    return every[rows, columns]
