"""Moves a hand's box with its landmarks, in place of asking the refiner."""

import numpy as np

from handrot.geometry import as_complex, side_of, wrap_degrees
from handrot.skeleton import LANDMARKS, PALM_OUTLINE

_WEIGHTS = np.ones(LANDMARKS, np.float32)
_WEIGHTS[np.unique(PALM_OUTLINE)] = 4  # a box follows the palm more than a finger
_WEIGHTS /= _WEIGHTS.sum()


def carry_boxes(
    boxes: np.ndarray, before: np.ndarray, after: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """(N, 5) boxes under the shift, turn and zoom that best take the landmarks `before` to `after`.

    Also how much of the landmarks' move that leaves unexplained, in hand sizes.
    """
    old, new = as_complex(before), as_complex(after)
    old_center, new_center = ((each * _WEIGHTS).sum(1, keepdims=True) for each in (old, new))
    old, new = old - old_center, new - new_center
    conjugate = old.conj() * _WEIGHTS
    spread = (old * conjugate).real.sum(1, keepdims=True)
    factor = (new * conjugate).sum(1, keepdims=True) / (spread + 1e-12)
    center = new_center + factor * (as_complex(boxes[:, None, :2]) - old_center)
    angle = wrap_degrees(boxes[:, 4:] + np.angle(factor, deg=True))
    carried = np.concatenate([center.real, center.imag, boxes[:, 2:4] * abs(factor), angle], 1)
    return carried, abs(new - factor * old).mean(1) / side_of(boxes)
