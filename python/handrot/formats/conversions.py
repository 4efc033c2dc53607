"""Hands as other libraries' objects. Each library is imported only when it is asked for."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np
import torch

if TYPE_CHECKING:
    import supervision
    from torchvision.tv_tensors import BoundingBoxes

    from handrot.hands import Hands


def to_supervision(hands: Hands) -> supervision.Detections:
    """Detections with oriented boxes, and with `angle` and `knuckle_angle` in their `data`."""
    import supervision
    from supervision.config import CLASS_NAME_DATA_FIELD, ORIENTED_BOX_COORDINATES

    hands = hands[:]
    return supervision.Detections(
        xyxy=hands.xyxy,
        confidence=hands.score.copy(),
        class_id=np.zeros(len(hands), int),
        tracker_id=None if hands.track_id is None else hands.track_id.copy(),
        data={
            CLASS_NAME_DATA_FIELD: np.full(len(hands), "hand"),
            ORIENTED_BOX_COORDINATES: hands.corners,
            "angle": hands.angle.copy(),
            "knuckle_angle": hands.knuckle_angle.copy(),
        },
    )


def to_torchvision(hands: Hands, canvas_size: tuple[int, int]) -> BoundingBoxes:
    """CXCYWHR boxes on an image of (height, width). torchvision counts counter-clockwise."""
    from torchvision import __version__, tv_tensors

    if not hasattr(tv_tensors.BoundingBoxFormat, "CXCYWHR"):
        raise ImportError(f"rotated boxes need torchvision 0.23 or later, got {__version__}")
    if len(canvas_size) != 2:
        raise ValueError(f"canvas_size is (height, width), got {tuple(canvas_size)}")
    boxes = torch.from_numpy(hands[:].boxes)
    boxes[:, 4] *= -1
    return tv_tensors.BoundingBoxes(boxes, format="CXCYWHR", canvas_size=tuple(canvas_size))
