"""Image pyramids, and the HOG of their levels."""

import math
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import torch
from numpy.lib.stride_tricks import as_strided

from handrot import ops
from handrot._opencv import cv2
from handrot.images import Color, ImageLike, to_rgb
from handrot.ops import kernels

_NEIGHBOURS = np.ones((3, 3), np.uint8)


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
            larger = last_octave[index % steps]
            inner = larger[margin : larger.shape[0] - margin, margin : larger.shape[1] - margin]
            pixels = resample(inner, 0.5, margin)
        else:
            while scale < source_scale / 2:
                source, source_scale = resample(source, 0.5), source_scale / 2
            pixels = resample(source, scale / source_scale, margin)
        last_octave[index % steps] = pixels
        yield Level(pixels, scale, margin)


def resample(image: np.ndarray, factor: float, margin: int = 0) -> np.ndarray:
    """Bilinear, which would alias under a factor of one half. The margin repeats the edges."""
    if factor < 0.5:
        raise ValueError(f"the factor is 0.5 or more, got {factor}")
    if image.ndim == 3:
        # On Arm, cv2.resize scales by the ratio of the rounded sizes, and not by the given factor.
        return cv2.merge([resample(plane, factor, margin) for plane in cv2.split(image)])
    if image.dtype != np.uint8 or image.strides[1] != 1 or image.strides[0] < 0:
        image = np.ascontiguousarray(image, np.uint8)
    return kernels.grey_level(image, factor, margin)


def to_grey(image: ImageLike, color: Color = "rgb") -> np.ndarray:
    return cv2.cvtColor(to_rgb(image, color), cv2.COLOR_RGB2GRAY)


def grey_hog(pixels: np.ndarray, cell_size: int) -> torch.Tensor:
    """(N, 31, h, w) features of one (H, W) image or a batch (N, H, W)."""
    return ops.hog(torch.from_numpy(pixels.reshape(-1, 1, *pixels.shape[-2:])), cell_size)


def find_peaks(scores: np.ndarray, floor: float) -> tuple[np.ndarray, ...]:
    """Rows and columns of the scores over `floor` that no neighbour beats."""
    indices = np.flatnonzero(scores > floor)
    if len(indices):
        indices = indices[scores.take(indices) >= cv2.dilate(scores, _NEIGHBOURS).take(indices)]
    return np.divmod(indices, scores.shape[1])


def cut_windows(
    values: np.ndarray, rows: np.ndarray, columns: np.ndarray, shape: tuple[int, ...]
) -> np.ndarray:
    """Copies (N, ..., h, w) of the windows of `values` (..., H, W) with these top left corners."""
    *outer, height, width = values.shape
    corners = (height - shape[-2] + 1, width - shape[-1] + 1)
    every = as_strided(
        values, (*corners, *outer, *shape[-2:]), values.strides[-2:] + values.strides
    )
    return every[rows, columns]
