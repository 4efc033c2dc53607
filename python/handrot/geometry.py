"""Rotated boxes: rows of (cx, cy, w, h, degrees).

Pixel i covers [i, i + 1), x runs right and y down. The angle is clockwise on screen from straight
up and points from wrist to fingers; the height lies along it.
"""

from typing import TypeVar

import numpy as np
import torch
from torch import Tensor

Angles = TypeVar("Angles", float, np.ndarray, Tensor)


def wrap_degrees(degrees: Angles) -> Angles:
    """The same angles in (-180, 180]."""
    # The second modulo catches a tiny negative remainder that rounds up to 360.
    return 180 - (180 - degrees) % 360 % 360


def direction_of(degrees: Tensor) -> Tensor:
    """(..., 2) unit vectors (cos, sin)."""
    radians = degrees.deg2rad()
    return torch.stack([radians.cos(), radians.sin()], -1)


def degrees_of(direction: Tensor) -> Tensor:
    """The angles of (..., 2) vectors (cos, sin) of any length."""
    return torch.atan2(direction[..., 1], direction[..., 0]).rad2deg()


def rotate(offsets: Tensor, direction: Tensor) -> Tensor:
    """Turn (..., 2) offsets clockwise on screen by unit vectors (cos, sin)."""
    (x, y), (cos, sin) = offsets.unbind(-1), direction.unbind(-1)
    return torch.stack([x * cos - y * sin, x * sin + y * cos], -1)


def side_of(boxes: Tensor) -> Tensor:
    """sqrt(w h): the size of a hand as one number."""
    return (boxes[..., 2] * boxes[..., 3]).sqrt()


def corners(boxes: Tensor) -> Tensor:
    """(..., 4, 2): top left, top right, bottom right, bottom left of the upright hand."""
    unit_square = boxes.new_tensor([[-0.5, -0.5], [0.5, -0.5], [0.5, 0.5], [-0.5, 0.5]])
    boxes = boxes[..., None, :]
    return boxes[..., :2] + rotate(unit_square * boxes[..., 2:4], direction_of(boxes[..., 4]))


def from_corners(points: Tensor) -> Tensor:
    """The boxes of (..., 4, 2) quadrilaterals, given in the order of `corners`."""
    top_left, top_right, bottom_right, bottom_left = points.unbind(-2)
    up = (top_left + top_right - bottom_left - bottom_right) / 2
    width = ((top_right - top_left).norm(dim=-1) + (bottom_right - bottom_left).norm(dim=-1)) / 2
    degrees = wrap_degrees(torch.atan2(up[..., 0], -up[..., 1]).rad2deg())
    return torch.cat([points.mean(-2), torch.stack([width, up.norm(dim=-1), degrees], -1)], -1)


def _projected_sides(boxes: Tensor) -> tuple[Tensor, Tensor]:
    """How far the width, and the height, reach along x and y."""
    reach = direction_of(boxes[..., 4]).abs()
    return boxes[..., 2:3] * reach, boxes[..., 3:4] * reach.flip(-1)


def _bounds(boxes: Tensor, extent: Tensor) -> Tensor:
    center, half = boxes[..., :2], extent * 0.5
    return torch.cat([center - half, center + half], -1)


def envelope(boxes: Tensor) -> Tensor:
    """(..., 4) xyxy around the corners."""
    return _bounds(boxes, torch.add(*_projected_sides(boxes)))


def tight_bounds(boxes: Tensor) -> Tensor:
    """(..., 4) xyxy around the inscribed ellipse, which is near what people draw as a box."""
    return _bounds(boxes, torch.hypot(*_projected_sides(boxes)))


def mirror(boxes: Tensor, width: float) -> Tensor:
    """The boxes in the left-right mirror image of a picture that is `width` wide."""
    return torch.cat([width - boxes[..., :1], boxes[..., 1:4], -boxes[..., 4:]], -1)


def box_area(xyxy: Tensor) -> Tensor:
    sides = (xyxy[..., 2:] - xyxy[..., :2]).clamp(min=0)
    return sides[..., 0] * sides[..., 1]


def box_intersection(a: Tensor, b: Tensor) -> Tensor:
    """The area that xyxy boxes share; the arguments broadcast."""
    return box_area(torch.cat([a[..., :2].maximum(b[..., :2]), a[..., 2:].minimum(b[..., 2:])], -1))


def box_iou(a: Tensor, b: Tensor) -> Tensor:
    """Intersection over union of xyxy boxes; the arguments broadcast."""
    shared = box_intersection(a, b)
    return shared / (box_area(a) + box_area(b) - shared).clamp(min=1e-12)
