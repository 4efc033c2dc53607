"""Rotated boxes: rows of (cx, cy, w, h, degrees).

Pixel i covers [i, i + 1), x runs right and y down. The angle is clockwise on screen from straight
up and points from wrist to fingers; the height lies along it.
"""

import numpy as np
import torch
from torch import Tensor

from handrot.arrays import Array, join, library_of


def wrap_degrees[Angles: (float, np.ndarray, Tensor)](degrees: Angles) -> Angles:
    """The same angles in (-180, 180]."""
    # The second modulo catches a tiny negative remainder that rounds up to 360.
    return 180 - (180 - degrees) % 360 % 360


def direction_of(degrees: Array) -> Array:
    """(..., 2) unit vectors (cos, sin)."""
    library = library_of(degrees)
    radians = library.deg2rad(degrees)[..., None]
    return join(library.cos(radians), library.sin(radians))


def degrees_of(direction: Array) -> Array:
    """The angles of (..., 2) vectors (cos, sin) of any length."""
    library = library_of(direction)
    return library.rad2deg(library.arctan2(direction[..., 1], direction[..., 0]))


def rotate(offsets: Array, direction: Array) -> Array:
    """Turn (..., 2) offsets clockwise on screen by unit vectors (cos, sin)."""
    x, y, cos, sin = offsets[..., :1], offsets[..., 1:], direction[..., :1], direction[..., 1:]
    return join(x * cos - y * sin, x * sin + y * cos)


def as_complex(points: np.ndarray) -> np.ndarray:
    """(..., 2) points as x + iy. A product then turns and scales them in one step."""
    return np.ascontiguousarray(points, np.float32).view(np.complex64)[..., 0]


def side_of(boxes: Array) -> Array:
    """sqrt(w h): the size of a hand as one number."""
    return library_of(boxes).sqrt(boxes[..., 2] * boxes[..., 3])


def corners(boxes: Array) -> Array:
    """(..., 4, 2): top left, top right, bottom right, bottom left of the upright hand."""
    square = [[-0.5, -0.5], [0.5, -0.5], [0.5, 0.5], [-0.5, 0.5]]
    unit_square = (
        np.array(square, np.float32) if isinstance(boxes, np.ndarray) else boxes.new_tensor(square)
    )
    boxes = boxes[..., None, :]
    return boxes[..., :2] + rotate(unit_square * boxes[..., 2:4], direction_of(boxes[..., 4]))


def from_corners(points: Tensor) -> Tensor:
    """The boxes of (..., 4, 2) quadrilaterals, given in the order of `corners`."""
    top_left, top_right, bottom_right, bottom_left = points.unbind(-2)
    up = (top_left + top_right - bottom_left - bottom_right) / 2
    width = ((top_right - top_left).norm(dim=-1) + (bottom_right - bottom_left).norm(dim=-1)) / 2
    degrees = wrap_degrees(torch.atan2(up[..., 0], -up[..., 1]).rad2deg())
    return torch.cat([points.mean(-2), torch.stack([width, up.norm(dim=-1), degrees], -1)], -1)


def _projected_sides(boxes: Array) -> tuple[Array, Array]:
    """How far the width, and the height, reach along x and y."""
    reach = abs(direction_of(boxes[..., 4]))
    return boxes[..., 2:3] * reach, boxes[..., 3:4] * join(reach[..., 1:], reach[..., :1])


def _bounds(boxes: Array, extent: Array) -> Array:
    center, half = boxes[..., :2], extent * 0.5
    return join(center - half, center + half)


def envelope(boxes: Array) -> Array:
    """(..., 4) xyxy around the corners."""
    across, along = _projected_sides(boxes)
    return _bounds(boxes, across + along)


def tight_bounds(boxes: Array) -> Array:
    """(..., 4) xyxy around the inscribed ellipse, which is near what people draw as a box."""
    return _bounds(boxes, library_of(boxes).hypot(*_projected_sides(boxes)))


def center_squares(boxes: Array) -> Array:
    """(..., 4) xyxy of the upright squares with the boxes' centres and areas."""
    return _bounds(boxes, side_of(boxes)[..., None])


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
