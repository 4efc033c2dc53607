"""Boxes that a user brings, in place of the proposer's."""

from dataclasses import replace
from typing import Any

import numpy as np
import torch

from handrot.geometry import side_of
from handrot.hands import Hands
from handrot.pipeline.refine import SECOND_PASS_FLOOR, Refiner
from handrot.pipeline.runner import Batch

_FURTHEST_MOVE = 0.5  # of a box's size


def checked_boxes(boxes: Any) -> np.ndarray:
    """(N, 4) xyxy or (N, 5) rotated boxes, as float32."""
    if isinstance(boxes, torch.Tensor):
        boxes = boxes.float().numpy(force=True)
    expected = (
        "boxes must have shape (N, 4) for x1, y1, x2, y2, or (N, 5) for cx, cy, w, h, degrees"
    )
    try:
        rows = np.array(boxes, np.float32)
    except (TypeError, ValueError) as error:
        raise ValueError(f"{expected} ({error})") from None
    if rows.shape == (0,):
        return rows.reshape(0, 5)
    if rows.ndim != 2 or rows.shape[1] not in (4, 5):
        raise ValueError(f"{expected}, got {rows.shape}")
    is_usable = np.isfinite(rows).all(1) & (_rotated(rows)[:, 2:4] > 0).all(1)
    if not is_usable.all():
        index = is_usable.argmin()
        raise ValueError(
            f"boxes[{index}] must be finite with a positive width and height, "
            f"got {rows[index].tolist()}"
        )
    return rows


def refine_given_boxes(
    refiner: Refiner, batch: Batch, boxes: np.ndarray, owners: np.ndarray
) -> Hands:
    """The refiner's hand for each box. Where it sees none nearby, the box stays in its place."""
    given = _rotated(boxes)
    hands = Hands.from_boxes(given, np.zeros(len(given)))
    # The first pass finds the direction, and the second sees the hand upright.
    for _ in range(2):
        refined = refiner.one_pass(batch, hands.boxes, owners)()
        moved = np.linalg.norm(refined.center - given[:, :2], axis=1) / side_of(given)
        agrees = ((refined.score > SECOND_PASS_FLOOR) & (moved < _FURTHEST_MOVE))[:, None]
        hands = replace(
            refined,
            center=np.where(agrees, refined.center, given[:, :2]),
            size=np.where(agrees, refined.size, given[:, 2:4]),
        )
    return hands


def keep_rotated_boxes(hands: Hands, boxes: np.ndarray) -> Hands:
    """A rotated box says all that the refiner would, so it comes back unchanged."""
    if boxes.shape[1] == 4:
        return hands
    given = Hands.from_boxes(boxes, hands.score)
    return replace(hands, center=given.center, size=given.size, angle=given.angle)


def _rotated(boxes: np.ndarray) -> np.ndarray:
    if boxes.shape[1] == 5:
        return boxes
    low, high = boxes[:, :2], boxes[:, 2:]
    return np.column_stack([(low + high) / 2, high - low, np.zeros_like(low[:, 0])])
