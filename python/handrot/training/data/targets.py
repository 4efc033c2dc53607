"""The table that describes a scene's hands to the losses: one row a hand.

Columns 0 to 4 are the box (cx, cy, w, h, degrees). A box without a direction still has an angle:
that of its own axes, which turn with the picture.
"""

import math

import numpy as np
import torch
from torch import Tensor

from handrot.geometry import mirror, wrap_degrees

ANGLE, KNUCKLE, HAS_DIRECTION, HAS_KNUCKLE, KIND = 4, 5, 6, 7, 8
COLUMNS = 9

PADDING, HAND, IGNORED, HARD_NEGATIVE = 0, 1, 2, 3


def make_targets(boxes: np.ndarray, kind: int | np.ndarray) -> np.ndarray:
    """Rows for boxes (N, 5) of which no direction is known yet."""
    targets = np.zeros((len(boxes), COLUMNS), np.float32)
    targets[:, :5] = boxes
    targets[:, KIND] = kind
    return targets


def pad_targets(targets: np.ndarray, rows: int) -> np.ndarray:
    padded = np.zeros((rows, COLUMNS), np.float32)
    padded[:, 2:4] = 1
    padded[: len(targets)] = targets
    return padded


def mirror_targets(targets: Tensor, width: int) -> Tensor:
    placed, flags = targets.tensor_split([KNUCKLE + 1], -1)
    return torch.cat([mirror(placed, width), flags], -1)


def move_targets(targets: np.ndarray, similarity: np.ndarray) -> np.ndarray:
    """The rows after a (2, 3) turn, scaling, shift and perhaps mirroring of the picture."""
    (xx, xy, _), (yx, yy, _) = similarity.tolist()
    determinant = xx * yy - xy * yx
    moved = targets.copy()
    moved[:, :2] = targets[:, :2] @ similarity[:, :2].T + similarity[:, 2]
    moved[:, 2:4] *= math.sqrt(abs(determinant))
    angles = math.copysign(1, determinant) * targets[:, ANGLE : KNUCKLE + 1]
    moved[:, ANGLE : KNUCKLE + 1] = wrap_degrees(angles + math.degrees(math.atan2(-xy, yy)))
    return moved


def box_axes(degrees: float | np.ndarray) -> np.ndarray:
    """(..., 2, 2) matrices whose columns are a box's width and height directions in the image."""
    radians = np.radians(degrees)
    axes = np.empty((*radians.shape, 2, 2))
    axes[..., 0, 0] = axes[..., 1, 1] = np.cos(radians)
    axes[..., 1, 0] = np.sin(radians)
    axes[..., 0, 1] = -axes[..., 1, 0]
    return axes


def box_size(targets: np.ndarray) -> np.ndarray:
    return np.sqrt(targets[..., 2] * targets[..., 3])
