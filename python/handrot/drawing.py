"""Boxes, arrows and captions on a picture."""

import numpy as np

from handrot._opencv import cv2

_TRACK_COLORS = (
    (0, 230, 118),
    (255, 196, 0),
    (64, 196, 255),
    (255, 82, 182),
    (179, 136, 255),
    (255, 110, 64),
)
_SUBPIXEL_BITS = 4


def draw_hands(
    rgb: np.ndarray,
    corners: np.ndarray,
    scores: np.ndarray,
    track_ids: np.ndarray | None,
    arrows: bool = True,
) -> None:
    """Draw in place. The arrow runs from the wrist to the fingers."""
    thickness = max(1, round(max(rgb.shape[:2]) / 400))
    # OpenCV puts a pixel's centre at whole coordinates.
    fixed_point = np.rint((corners - 0.5) * 2**_SUBPIXEL_BITS).astype(np.int32)
    for index in reversed(range(len(corners))):
        color, caption = _TRACK_COLORS[0], f"{scores[index]:.2f}"
        if track_ids is not None:
            color = _TRACK_COLORS[track_ids[index] % len(_TRACK_COLORS)]
            caption = f"#{track_ids[index]} {caption}"
        outline = fixed_point[index]
        fingers, wrist = (outline.reshape(2, 2, 2).sum(1) // 2).tolist()
        cv2.polylines(rgb, [outline], True, color, thickness, cv2.LINE_AA, _SUBPIXEL_BITS)
        if arrows:
            cv2.arrowedLine(rgb, wrist, fingers, color, thickness, cv2.LINE_AA, _SUBPIXEL_BITS, 0.2)
        left, top = corners[index].min(0)
        origin = max(0, int(left)), max(10 * thickness, int(top) - 2 * thickness)
        font, scale = cv2.FONT_HERSHEY_SIMPLEX, 0.3 * thickness + 0.1
        cv2.putText(rgb, caption, origin, font, scale, color, max(1, thickness // 2), cv2.LINE_AA)
