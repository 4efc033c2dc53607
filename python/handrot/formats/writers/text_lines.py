"""One line a hand, for DOTA and for YOLO's three tasks."""

from __future__ import annotations

import logging
from collections.abc import Iterator

import numpy as np

from handrot import geometry
from handrot.formats.results import Result
from handrot.formats.writers.keypoints import keypoint_rows

logger = logging.getLogger(__name__)


def dota_lines(result: Result) -> Iterator[str]:
    hands = result.hands
    doubtful = np.zeros(len(hands), bool) if hands.doubtful is None else hands.doubtful
    for corners, difficult in zip(hands.corners, doubtful, strict=True):
        yield " ".join(f"{v:.2f}" for v in corners.ravel()) + f" hand {int(difficult)}"


def yolo_lines(result: Result) -> Iterator[str]:
    for bounds in result.hands.tight_xyxy:
        if box := _yolo_box(bounds.reshape(2, 2), result):
            yield f"0 {box}"


def yolo_pose_lines(result: Result) -> Iterator[str]:
    for hand in result.hands:
        if hand.landmarks is None or not hand.side:
            raise ValueError(f"yolo-pose needs landmarks and sides, which {result.image} lacks")
        points = keypoint_rows(hand.landmarks, result)
        reach = np.concatenate([hand.tight_xyxy.reshape(2, 2), points[points[:, 2] > 0, :2]])
        if box := _yolo_box(reach, result):
            fractions = points / [result.width, result.height, 1]
            marks = " ".join(f"{x:.6f} {y:.6f} {v:.0f}" for x, y, v in fractions)
            yield f"{int(hand.side == 'right')} {box} {marks}"


def yolo_obb_lines(result: Result) -> Iterator[str]:
    size = np.array([result.width, result.height])
    for box in result.hands.boxes.astype(np.float64):
        corners = geometry.corners(box)
        if not _ultralytics_accepts(corners / size):
            visible = _visible_part(corners, size)
            if len(visible) < 3:
                continue
            corners = _accepted_cover(visible, box[4], result)
        yield f"0 {_fractions(corners / size)}"


def _fractions(values: np.ndarray) -> str:
    return " ".join(f"{v:.6f}" for v in values.ravel())


def _yolo_box(points: np.ndarray, result: Result) -> str | None:
    """The bounds of points within the image, unless they have no area."""
    fractions = points / [result.width, result.height]
    low, high = fractions.min(0), fractions.max(0)
    return _fractions(np.array([(low + high) / 2, high - low])) if (high > low).all() else None


def _ultralytics_accepts(fractions: np.ndarray) -> bool:
    """It checks the corners' bounds, and drops the whole image if those are off it or larger."""
    center = fractions.mean(0)
    return bool(center.min() >= 0 and max(*center, *np.ptp(fractions, axis=0)) <= 1.009)


def _visible_part(polygon: np.ndarray, size: np.ndarray) -> np.ndarray:
    """(K, 2): a convex polygon, cut at each of the image's edges in turn."""
    for axis, edge, inwards in ((0, 0, 1), (1, 0, 1), (0, size[0], -1), (1, size[1], -1)):
        kept = []
        for start, end in zip(polygon, np.roll(polygon, -1, 0), strict=True):
            before, after = inwards * (start[axis] - edge), inwards * (end[axis] - edge)
            if before > 0:
                kept.append(start)
            if (before > 0) != (after > 0):
                kept.append(start + (end - start) * before / (before - after))
        polygon = np.reshape(kept, (-1, 2))
    return polygon


def _accepted_cover(points: np.ndarray, degrees: float, result: Result) -> np.ndarray:
    """The corners of the smallest box around the points, turned towards level as far as it must."""
    for angle in np.linspace(degrees, 90 * round(degrees / 90), 46):
        cos, sin = geometry.direction_of(np.array(angle))
        axes = np.array([[cos, -sin], [sin, cos]])
        low, high = (points @ axes).min(0), (points @ axes).max(0)
        corners = geometry.corners(np.array([*axes @ (low + high) / 2, *high - low, angle]))
        if _ultralytics_accepts(corners / [result.width, result.height]):
            break
    if abs(angle - degrees) > 1:
        logger.warning(
            "%s: turned a box by %.0f degrees, because YOLO takes none larger than the image",
            *(result.image, abs(angle - degrees)),
        )
    return corners
