"""The table that describes a scene's hands to the losses: one row a hand.

Columns 0 to 4 are the box (cx, cy, w, h, degrees). A box without a direction still has an angle:
that of its own axes, which turn with the picture.
"""

import numpy as np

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
    padding = make_targets(np.tile([0, 0, 1, 1, 0], (rows - len(targets), 1)), PADDING)
    return np.concatenate([targets, padding])


def move_targets(targets: np.ndarray, similarity: np.ndarray) -> np.ndarray:
    """The rows after a (2, 3) turn, scaling, shift and perhaps mirroring of the picture."""
    linear = similarity[:, :2]
    moved = targets.copy()
    moved[:, :2] = targets[:, :2] @ linear.T + similarity[:, 2]
    moved[:, 2:4] *= np.sqrt(abs(np.linalg.det(linear)))
    for column in (ANGLE, KNUCKLE):
        radians = np.radians(targets[:, column])
        dx, dy = linear @ np.stack([np.sin(radians), -np.cos(radians)])
        moved[:, column] = np.degrees(np.arctan2(dx, -dy))
    return moved


def box_axes(degrees: float | np.ndarray) -> np.ndarray:
    """(..., 2, 2) matrices whose columns are a box's width and height directions in the image."""
    cos, sin = np.cos(np.radians(degrees)), np.sin(np.radians(degrees))
    return np.stack([np.stack([cos, -sin], -1), np.stack([sin, cos], -1)], -2)


def box_size(targets: np.ndarray) -> np.ndarray:
    return np.sqrt(targets[..., 2] * targets[..., 3])
