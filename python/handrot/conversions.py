"""Hands as other libraries' objects. Each library is imported only when it is asked for."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np
import torch

if TYPE_CHECKING:
    import supervision
    from torchvision.tv_tensors import BoundingBoxes


def supervision_detections(
    xyxy: np.ndarray, corners: np.ndarray, fields: dict[str, np.ndarray]
) -> supervision.Detections:
    """Detections with oriented boxes. Fields that supervision has no place for go in `data`."""
    import supervision
    from supervision.config import CLASS_NAME_DATA_FIELD, ORIENTED_BOX_COORDINATES

    data = {name: fields[name].copy() for name in fields if name not in ("center", "size")}
    return supervision.Detections(
        xyxy=xyxy,
        confidence=data.pop("score"),
        class_id=np.zeros(len(xyxy), int),
        tracker_id=data.pop("track_id", None),
        data={
            CLASS_NAME_DATA_FIELD: np.full(len(xyxy), "hand"),
            ORIENTED_BOX_COORDINATES: corners,
            **data,
        },
    )


def supervision_keypoints(fields: dict[str, np.ndarray]) -> supervision.KeyPoints:
    import supervision

    if "landmarks" not in fields:
        raise ValueError("these hands have no landmarks")
    points = fields["landmarks"]
    scores = fields.get("landmark_scores", np.ones(points.shape[:2], np.float32))
    data: dict[str, Any] = {
        name: fields[name].copy() for name in ("side", "side_score", "track_id") if name in fields
    }
    # By position: supervision has renamed the third argument.
    return supervision.KeyPoints(
        points.copy(), np.zeros(len(points), int), scores.copy(), data=data
    )


def torchvision_boxes(boxes: np.ndarray, canvas_size: tuple[int, int]) -> BoundingBoxes:
    """CXCYWHR boxes on an image of (height, width). torchvision counts counter-clockwise."""
    from torchvision import tv_tensors

    if len(canvas_size) != 2:
        raise ValueError(f"canvas_size is (height, width), got {tuple(canvas_size)}")
    turned = torch.tensor(boxes)
    turned[:, 4] *= -1
    return tv_tensors.BoundingBoxes(turned, format="CXCYWHR", canvas_size=tuple(canvas_size))
