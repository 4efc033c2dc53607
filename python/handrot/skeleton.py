"""The 21 landmarks of a hand: the wrist, then thumb to little finger, each from base to tip."""

from handrot.arrays import Array, join
from handrot.geometry import degrees_of

LANDMARKS = 21
WRIST, MIDDLE_KNUCKLE = 0, 9
NAMES = (
    "wrist",
    *(f"thumb_{joint}" for joint in ("cmc", "mcp", "ip", "tip")),
    *(
        f"{finger}_{joint}"
        for finger in ("index_finger", "middle_finger", "ring_finger", "pinky")
        for joint in ("mcp", "pip", "dip", "tip")
    ),
)
PALM_OUTLINE = ((0, 1), (0, 5), (5, 9), (9, 13), (13, 17), (0, 17))
FINGER_BONES = tuple((point, point + 1) for point in range(1, LANDMARKS) if point % 4)
BONES = PALM_OUTLINE + FINGER_BONES


def knuckle_angle(landmarks: Array) -> Array:
    """Degrees clockwise from straight up, from the wrist to the middle knuckle of (..., 21, 2)."""
    axis = landmarks[..., MIDDLE_KNUCKLE, :] - landmarks[..., WRIST, :]
    return degrees_of(join(-axis[..., 1:], axis[..., :1]))
