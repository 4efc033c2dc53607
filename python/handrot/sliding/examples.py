"""The pictures that a detector learns from: objects, and scenes without them."""

from dataclasses import dataclass

import numpy as np

from handrot._opencv import cv2

# Objects and scenes are shrunk to these sizes as they are read, which bounds memory and time.
LARGEST_OBJECT_SIDE = 192
LARGEST_SCENE_PIXELS = 1_000_000
CONTEXT = 0.5


@dataclass(frozen=True, eq=False)
class Positive:
    """Grey pixels, and the centre and size of the object in them."""

    pixels: np.ndarray
    center: np.ndarray
    size: np.ndarray


def shrink(pixels: np.ndarray, factor: float) -> np.ndarray:
    """A smaller copy without aliasing, or the same pixels if `factor` is 1 or more."""
    if factor >= 1:
        return pixels
    size = [max(1, round(side * factor)) for side in pixels.shape[1::-1]]
    return cv2.resize(pixels, size, interpolation=cv2.INTER_AREA)


def cut_out(grey: np.ndarray, xyxy: np.ndarray) -> Positive | None:
    center, size = (xyxy[:2] + xyxy[2:]) / 2, xyxy[2:] - xyxy[:2]
    if size.min() <= 0 or center.min() < 0 or (center >= grey.shape[::-1]).any():
        return None
    low = np.floor(center - size * (0.5 + CONTEXT)).astype(int).clip(0)
    high = np.ceil(center + size * (0.5 + CONTEXT)).astype(int)
    around = grey[low[1] : high[1], low[0] : high[0]].copy()
    pixels = shrink(around, LARGEST_OBJECT_SIDE / size.max())
    factor = np.divide(pixels.shape, around.shape)[::-1]
    return Positive(pixels, (center - low) * factor, size * factor)
