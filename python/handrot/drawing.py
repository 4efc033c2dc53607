"""Hands drawn on a picture, or as a mask."""

import numpy as np

from handrot._opencv import cv2
from handrot.geometry import direction_of, rotate
from handrot.skeleton import FINGER_BONES, PALM_OUTLINE

_TRACK_COLORS = (
    (0, 230, 118),
    (255, 196, 0),
    (64, 196, 255),
    (255, 82, 182),
    (179, 136, 255),
    (255, 110, 64),
)
_FINGER_COLORS = ((255, 82, 82), (255, 196, 0), (118, 255, 3), (64, 196, 255), (224, 64, 251))
_WHITE = (255, 255, 255)
_DOUBT_RADIUS = 0.2  # box lengths, for a landmark whose score is 0
_SUBPIXEL_BITS = 4
_ELLIPSE = 0.5 * direction_of(np.arange(0.0, 360, 15))


def draw_hands(
    rgb: np.ndarray,
    corners: np.ndarray,
    scores: np.ndarray,
    track_ids: np.ndarray | None,
    arrows: bool = True,
    sides: np.ndarray | None = None,
    landmarks: np.ndarray | None = None,
) -> None:
    """Draw in place. A hand without landmarks gets an arrow from the wrist to the fingers."""
    thickness = max(1, round(max(rgb.shape[:2]) / 400))
    fixed_point = _fixed_point(corners)
    for index in reversed(range(len(corners))):
        color, caption = _TRACK_COLORS[0], f"{scores[index]:.2f}"
        if sides is not None:
            caption = f"{sides[index]} {caption}".strip()
        if track_ids is not None:
            color = _TRACK_COLORS[track_ids[index] % len(_TRACK_COLORS)]
            caption = f"#{track_ids[index]} {caption}"
        outline = fixed_point[index]
        fingers, wrist = (outline.reshape(2, 2, 2).sum(1) // 2).tolist()
        cv2.polylines(rgb, [outline], True, color, thickness, cv2.LINE_AA, _SUBPIXEL_BITS)
        if landmarks is not None and np.isfinite(landmarks[index]).all():
            _draw_skeleton(rgb, landmarks[index], thickness)
        elif arrows:
            cv2.arrowedLine(rgb, wrist, fingers, color, thickness, cv2.LINE_AA, _SUBPIXEL_BITS, 0.2)
        left, top = corners[index].min(0)
        origin = max(0, int(left)), max(10 * thickness, int(top) - 2 * thickness)
        font, scale = cv2.FONT_HERSHEY_SIMPLEX, 0.3 * thickness + 0.1
        cv2.putText(rgb, caption, origin, font, scale, color, max(1, thickness // 2), cv2.LINE_AA)


def hand_mask(
    shape: tuple[int, ...],
    boxes: np.ndarray,
    landmarks: np.ndarray | None,
    scores: np.ndarray | None,
    margin: float,
) -> np.ndarray:
    """The convex hull of each box's ellipse and its landmarks, grown by `margin` box lengths.

    A landmark with a low score may lie farther out, and so counts as a small disc.
    """
    mask = np.zeros(shape, np.uint8)
    for index, box in enumerate(boxes):
        points = box[:2] + rotate(_ELLIPSE * box[2:4], direction_of(box[4:]))
        radii = np.full(len(points), margin)
        if landmarks is not None:
            sure = np.ones(len(landmarks[index])) if scores is None else scores[index]
            points = np.concatenate([points, landmarks[index]])
            radii = np.concatenate([radii, margin + _DOUBT_RADIUS * np.nan_to_num(1 - sure)])
        grown = points[:, None] + _ELLIPSE * 2 * radii[:, None, None] * box[2:4].max()
        grown = grown[np.isfinite(points).all(1)]
        hull = cv2.convexHull(_fixed_point(grown.reshape(-1, 2)))
        cv2.fillConvexPoly(mask, hull, (1,), cv2.LINE_8, _SUBPIXEL_BITS)
    return mask.view(bool)


def _draw_skeleton(rgb: np.ndarray, landmarks: np.ndarray, thickness: int) -> None:
    length = float(np.ptp(landmarks, axis=0).max())
    thickness = max(1, min(thickness, round(length / 50)))
    points = _fixed_point(landmarks).tolist()
    colors = [_WHITE] * len(PALM_OUTLINE) + [c for c in _FINGER_COLORS for _ in range(3)]
    for (start, end), color in zip(PALM_OUTLINE + FINGER_BONES, colors, strict=True):
        cv2.line(rgb, points[start], points[end], color, thickness, cv2.LINE_AA, _SUBPIXEL_BITS)
    radius = round(min(1.3 * thickness, length / 50) * 2**_SUBPIXEL_BITS)
    for point in points:
        cv2.circle(rgb, point, radius, _WHITE, -1, cv2.LINE_AA, _SUBPIXEL_BITS)


def _fixed_point(points: np.ndarray) -> np.ndarray:
    # OpenCV puts a pixel's centre at whole coordinates.
    return np.rint((points - 0.5) * 2**_SUBPIXEL_BITS).astype(np.int32)
