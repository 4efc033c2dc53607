"""Tells an array from OpenCV (BGR) from an RGB one, by the colours of a thumbnail.

A small network pools features of single pixels. It scores the picture as given and with red and
blue swapped, so the two orders get opposite answers and a grey picture gets none.
"""

from collections.abc import Mapping
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
from safetensors.numpy import load_file

SHIPPED_CLASSIFIER = Path(__file__).parent / "networks" / "weights" / "channel_order.safetensors"
THUMBNAIL_SIDE = 32
# The log odds needed to call a picture BGR: RGB is the documented order, and gets the doubt.
MARGIN = 1.5

_ROWS = np.linspace(-1, 1, THUMBNAIL_SIDE - 1, dtype=np.float32).repeat(THUMBNAIL_SIDE)
_OPPONENTS = np.array([[3, 0, -3], [-3, 6, -3]], np.float32)
_SWAP = np.array([[-1], [1], [-1], [1], [1], [1], [1], [1]], np.float32)


def looks_bgr(image: np.ndarray) -> bool:
    """Whether an (H, W, 3) uint8 array is very likely in OpenCV's channel order."""
    return bgr_evidence(image) > MARGIN


def bgr_evidence(image: np.ndarray) -> float:
    """The log odds that an (H, W, 3) uint8 array is BGR and not RGB."""
    features = pixel_features(thumbnail(image) / np.float32(255))
    as_given, swapped = order_scores(both_orders(features), _weights(), np)
    return float(swapped - as_given)


def thumbnail(image: np.ndarray) -> np.ndarray:
    """(3, pixels) samples on a grid, row by row."""
    steps = 2 * np.arange(THUMBNAIL_SIDE) + 1
    rows, columns = (steps * side // (2 * THUMBNAIL_SIDE) for side in image.shape[:2])
    return np.ascontiguousarray(image[rows[:, None], columns].reshape(-1, 3).T)


def pixel_features(colours: np.ndarray) -> np.ndarray:
    """(..., 8, pixels) from thumbnails in 0..1: hue and light, plain and against the picture's."""
    own, below = colours[..., :-THUMBNAIL_SIDE], colours[..., THUMBNAIL_SIDE:]
    light = own.mean(-2, keepdims=True)
    mean_light = light.mean(-1, keepdims=True)
    hue = _OPPONENTS @ np.log(own + 0.08)
    cast = (hue * light).mean(-1, keepdims=True) / (mean_light + 1e-3)
    contrast = 5 * np.abs(below - own).mean(-2, keepdims=True)
    height = np.broadcast_to(_ROWS, light.shape)
    parts = [hue, hue - cast, 2 * light - 1, 4 * (light - mean_light), contrast, height]
    return np.concatenate(parts, -2)


def both_orders(features: np.ndarray) -> np.ndarray:
    return np.stack([features, features * _SWAP])


def order_scores(features: Any, weights: Mapping[str, Any], library: Any) -> Any:
    """How much each picture looks like RGB. `library` is numpy, or torch while training."""

    def layer(name: str, inputs: Any) -> Any:
        return (weights[f"{name}.weight"] @ inputs + weights[f"{name}.bias"][:, None]).clip(0)

    pixels = layer("second", layer("first", features))
    pooled = library.concatenate([pixels.mean(-1), library.amax(pixels, -1)], -1)
    return (weights["last.weight"] @ layer("pooled", pooled[..., None]))[..., 0, 0]


@cache
def _weights() -> dict[str, np.ndarray]:
    return load_file(SHIPPED_CLASSIFIER)
