"""What counts as an image, and the error for what does not."""

from typing import Literal

import numpy as np

type Color = Literal["rgb", "bgr"]

MAX_PIXELS = 300_000_000
# Bicubic resizing leaves 0..1 by a little; mean-and-deviation normalising leaves it by far more.
_FLOAT_OVERSHOOT = 0.25


class ImageError(ValueError):
    """The input cannot be read as a picture. The message says why."""


def check_color(color: str) -> None:
    if color not in ("rgb", "bgr"):
        raise ValueError(f"color must be 'rgb' or 'bgr', got {color!r}")


def check_size(width: int, height: int) -> None:
    if width == 0 or height == 0:
        raise ImageError(f"the image is empty ({width}x{height} pixels)")
    if width * height > MAX_PIXELS:
        raise ImageError(
            f"{width}x{height} pixels is past the limit of {MAX_PIXELS // 10**6} megapixels"
        )


def check_float_range(low: float, high: float) -> None:
    if not np.isfinite([low, high]).all():
        raise ImageError("the image holds NaN or infinite values")
    if low < -_FLOAT_OVERSHOOT or high > 1 + _FLOAT_OVERSHOOT:
        raise ImageError(
            f"a float image runs from 0 to 1, got values from {low:g} to {high:g}; "
            "divide by 255, or undo the normalisation"
        )
