"""Telling from the pixels whether a hand has moved.

The network's answer wanders by a degree or so under sensor noise, which hides a slow turn. The
pixels show a far smaller motion, so a still hand can be held steady while a moving one keeps up.
"""

import numpy as np
import torch

from handrot import ops
from handrot.images import as_tensor

_SIZE = 24
_CONTEXT = 1.2
_LEAST_SIGNAL_TO_NOISE = 6.0  # an F statistic; noise alone gives about 1
_LEAST_SHIFT = 0.03  # thumbnail pixels
_MOST_NOISE = 20.0  # grey levels

_X, _Y = np.meshgrid(*[np.linspace(-1, 1, _SIZE - 2, dtype=np.float32)] * 2)


def thumbnails(rgb: np.ndarray, boxes: np.ndarray) -> np.ndarray:
    """Small grey views of (N, 5) boxes."""
    views = (boxes * [1, 1, _CONTEXT, _CONTEXT, 1]).astype(np.float32)
    patches = ops.upright_patches(as_tensor(rgb), torch.from_numpy(views), _SIZE).numpy()
    return (patches[:, 0].astype(np.float32) + patches[:, 1] + patches[:, 2]) / 3


def has_moved(before: np.ndarray, after: np.ndarray) -> np.ndarray:
    """For pairs of thumbnails: does a shift, turn or zoom explain more change than noise would?"""
    both = before + after
    along_x = (both[:, 1:-1, 2:] - both[:, 1:-1, :-2]) / 4
    along_y = (both[:, 2:, 1:-1] - both[:, :-2, 1:-1]) / 4
    turn, zoom = along_y * _X - along_x * _Y, along_x * _X + along_y * _Y
    effects = np.stack([along_x, along_y, turn, zoom], 1).reshape(len(both), 4, -1)
    change = (after - before)[:, 1:-1, 1:-1].reshape(len(both), -1, 1)
    change -= change.mean(1, keepdims=True)
    evidence = effects @ change
    motion = np.linalg.solve(effects @ effects.swapaxes(1, 2) + np.eye(4), evidence)
    explained, total = (motion * evidence).sum((1, 2)), (change * change).sum((1, 2))
    noise = (total - explained) / _X.size
    is_significant = explained / 4 > _LEAST_SIGNAL_TO_NOISE * noise
    is_visible = np.abs(motion).max((1, 2)) > _LEAST_SHIFT
    return (is_significant & is_visible) | (noise > _MOST_NOISE**2)
