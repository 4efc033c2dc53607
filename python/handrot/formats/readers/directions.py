"""Whether the angles of a dataset's rotated boxes say which way its hands point."""

from __future__ import annotations

import logging
from enum import IntEnum
from pathlib import Path

import numpy as np

# Degrees. An untouched box is level up to the rounding of its corners.
_LEVEL, _NUDGE = 0.05, 1.0
_ENOUGH_BOXES = 20
_SLACK = 1.0

logger = logging.getLogger(__name__)


class Turn(IntEnum):
    """Where a label's angle comes from."""

    NONE = 0
    STATED = 1
    """The format defines it as the hand's direction."""
    IMPLIED = 2
    """The order of the corners, or an angle that may only make the box fit."""
    HANDLE = 3
    """A labelling tool's rotation, which is 0 until someone turns the box."""


def directed_boxes(
    boxes: np.ndarray, corners: np.ndarray, turns: np.ndarray, direction: bool | None, source: Path
) -> np.ndarray:
    """(N,) which labels have a direction. `direction` is as for `read_dataset`."""
    directed = turns != Turn.NONE
    angles = boxes[directed, 4]
    # Tools write plain boxes in rotated formats too. Real hands never all point exactly one way.
    if direction is False or not angles.size or (np.ptp(angles) < 1e-6 and angles[0] % 90 < 1e-6):
        return np.zeros_like(directed)
    if direction:
        return directed
    in_doubt = turns > Turn.STATED
    if in_doubt.any() and (reason := _why_no_direction(boxes[in_doubt], corners[in_doubt])):
        logger.warning(
            "%s: %s, so the boxes are read as upright ones with no direction. "
            "If their angles do say which way hands point, pass --direction.",
            *(source, reason),
        )
        return directed & ~in_doubt
    return directed & ~((turns == Turn.HANDLE) & (abs(boxes[:, 4]) < _NUDGE))


def _why_no_direction(boxes: np.ndarray, corners: np.ndarray) -> str | None:
    angles, is_many = boxes[:, 4], len(boxes) >= _ENOUGH_BOXES
    tilts = abs((angles + 45) % 90 - 45)
    if (tilts < _LEVEL).mean() > 0.5 and (is_many or tilts.max() < _NUDGE):
        return "most boxes were never turned"
    if is_many and _is_ordered_by_a_tool(angles, boxes[:, 2:4], corners):
        return "the angles fill only the range that a tool gives to a box with no direction"
    return None


def _is_ordered_by_a_tool(angles: np.ndarray, sizes: np.ndarray, corners: np.ndarray) -> bool:
    """A rectangle can be written four ways, and tools choose the one within a fixed range."""
    along, down = corners[:, 1] - corners[:, 0], corners[:, 3] - corners[:, 0]
    is_anticlockwise = along[:, 0] * down[:, 1] < along[:, 1] * down[:, 0]
    if is_anticlockwise.all() and ((angles - 45 + _SLACK) % 360 <= 180 + 2 * _SLACK).all():
        return True  # Ultralytics
    # Within a quarter turn, as OpenCV has it, many hands lie across their box. Within half a turn,
    # the long side always comes first.
    width, height = sizes.T
    if (width > 1.15 * height).mean() >= 0.2 and _fill(angles, 90):
        return True
    return bool((width >= height).mean() >= 0.95 and _fill(angles, 180))


def _fill(angles: np.ndarray, span: float) -> bool:
    """Whether the angles come near both ends of a range of `span` degrees, and never pass them."""
    offsets = (angles - np.arange(0, 360, 45)[:, None] + _SLACK) % 360 - _SLACK
    low, high = offsets.min(1), offsets.max(1)
    return bool(((low < span / 9) & (span - span / 9 < high) & (high <= span + _SLACK)).any())
