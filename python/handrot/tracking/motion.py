"""How far a hand has moved, measured from its pixels.

The networks' answers wander by a percent of a hand under sensor noise, which hides slow motion. The
pixels show far smaller motion, so a still hand can be averaged while a moving one keeps up.
"""

import numpy as np
import torch

from handrot import ops
from handrot.images import as_tensor

_SIZE = 32
_CELLS = 3  # along each side; flow is measured in each, so that one finger's motion counts
_CONTEXT = 1.5  # a thumbnail's side over the box's longer side
_PIXELS_A_HAND = _SIZE / _CONTEXT
_LEAST_SIGNAL_TO_NOISE = 12.0  # an F statistic; noise alone gives about 1
_LEAST_CORRELATION = 0.75
_MOST_NOISE = 20.0  # grey levels; more is no longer the same view


def _cell_weights() -> np.ndarray:
    """(pixels, cells) overlapping windows over the inner pixels of a thumbnail."""
    places = np.linspace(-1, 1, _SIZE - 2, dtype=np.float32)[:, None]
    windows = np.exp(-0.5 * ((places - np.linspace(-0.45, 0.45, _CELLS, dtype="f")) / 0.25) ** 2)
    return np.kron(windows, windows)


_WEIGHTS = _cell_weights()
_AREAS = _WEIGHTS.sum(0)


def thumbnails(rgb: np.ndarray, boxes: np.ndarray) -> np.ndarray:
    """Small grey views of (N, 5) boxes, with room for the fingertips."""
    squares = boxes.copy()
    squares[:, 2:4] = _CONTEXT * boxes[:, 2:4].max(1, keepdims=True)
    patches = ops.upright_patches(as_tensor(rgb), torch.from_numpy(squares), _SIZE)
    colours = patches.numpy().astype(np.float32)
    return (colours[:, 0] + colours[:, 1] + colours[:, 2]) / 3


def motion_between(before: np.ndarray, after: np.ndarray) -> np.ndarray:
    """For pairs of thumbnails, the fastest part's shift in hand lengths, or 0 if it may be noise.

    This is Lucas and Kanade's optical flow. It underestimates a shift of over a pixel, by which
    time nothing is smoothed anyway.
    """
    both, change = before + after, (after - before)[:, 1:-1, 1:-1]
    x, y = (
        (both[:, 1:-1, 2:] - both[:, 1:-1, :-2]) / 4,
        (both[:, 2:, 1:-1] - both[:, :-2, 1:-1]) / 4,
    )
    change = change - change.sum((1, 2), keepdims=True) / len(_WEIGHTS)
    products = np.array([x * x, y * y, x * y, x * change, y * change, change * change])
    xx, yy, xy, xt, yt, total = products.reshape(6, len(both), -1) @ _WEIGHTS
    xx, yy = xx + _AREAS, yy + _AREAS  # a flat cell has no flow
    determinant = xx * yy - xy * xy
    dx, dy = (yy * xt - xy * yt) / determinant, (xx * yt - xy * xt) / determinant
    explained = dx * xt + dy * yt
    noise = (total - explained) / _AREAS
    shifts = np.hypot(dx, dy) * (explained / 2 > _LEAST_SIGNAL_TO_NOISE * noise)
    return np.where(noise.max(1) > _MOST_NOISE**2, 1, shifts.max(1) / _PIXELS_A_HAND)


def resembles(before: np.ndarray, after: np.ndarray) -> np.ndarray:
    """For pairs of thumbnails, whether their middles show the same thing."""
    middle = slice(_SIZE // 4, -_SIZE // 4)
    first, second = (each[:, middle, middle].reshape(len(each), -1) for each in (before, after))
    covariance = (first * second).mean(1) - first.mean(1) * second.mean(1)
    return covariance > _LEAST_CORRELATION * first.std(1) * second.std(1)
