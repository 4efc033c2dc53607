"""Intersection over union of rotated boxes."""

import torch

from handrot.ops._arrays import Array, like, to_tensor
from handrot.ops._checks import FLOAT_TYPES, as_dtype, check_tensor, working_dtype
from handrot.ops._dispatch import launch
from handrot.ops._memory import recycled
from handrot.ops._registry import define, without_gradient


def _allocate(first: torch.Tensor, second: torch.Tensor) -> torch.Tensor:
    check_tensor("first", first, ("N", 5), FLOAT_TYPES)
    check_tensor("second", second, ("M", 5), FLOAT_TYPES, first)
    dtype = torch.promote_types(working_dtype(first), working_dtype(second))
    return first.new_empty((first.shape[0], second.shape[0]), dtype=dtype)


def _kernel(first: torch.Tensor, second: torch.Tensor) -> torch.Tensor:
    iou = recycled(_allocate(first, second))
    if iou.numel():
        first, second = (as_dtype(boxes, iou.dtype).contiguous() for boxes in (first, second))
        launch("box_iou_rotated", first, second, iou)
    return iou


_op = define("box_iou_rotated(Tensor first, Tensor second) -> Tensor", _kernel, _allocate)
_call = without_gradient(_op, "box_iou_rotated has no gradient: detach its inputs")


def box_iou_rotated(first: Array, second: Array) -> Array:
    """The (N, M) IoU of (N, 5) and (M, 5) boxes of cx, cy, w, h and clockwise degrees.

    A box that is empty, reversed or not finite overlaps nothing.
    """
    return like(first, _call(to_tensor("first", first), to_tensor("second", second)))
