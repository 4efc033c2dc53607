"""Greedy non-maximum suppression of upright and rotated boxes."""

from functools import partial
from typing import Any

import torch

from handrot.ops import onnx_forms
from handrot.ops._arrays import Array, like, to_tensor
from handrot.ops._checks import (
    FLOAT_TYPES,
    INDEX_TYPES,
    MOST_ELEMENTS,
    as_dtype,
    check_range,
    check_tensor,
    working_dtype,
)
from handrot.ops._dispatch import launch
from handrot.ops._registry import define, skip_autograd


def _check(
    columns: int,
    boxes: torch.Tensor,
    scores: torch.Tensor,
    iou_threshold: float,
    max_kept: int | None = None,
    groups: torch.Tensor | None = None,
) -> None:
    check_tensor("boxes", boxes, ("N", columns), FLOAT_TYPES)
    check_tensor("scores", scores, (boxes.shape[0],), FLOAT_TYPES, boxes)
    if groups is not None:
        check_tensor("groups", groups, (boxes.shape[0],), INDEX_TYPES, boxes)
    check_range("iou_threshold", iou_threshold, 0, 1)
    if max_kept is not None and max_kept < 0:
        raise ValueError(f"max_kept cannot be negative, got {max_kept}")


def _fake(columns: int, boxes: torch.Tensor, *arguments: object) -> torch.Tensor:
    _check(columns, boxes, *arguments)  # type: ignore[arg-type]
    return boxes.new_empty(torch.library.get_ctx().new_dynamic_size(), dtype=torch.int64)


def _kernel(
    columns: int,
    boxes: torch.Tensor,
    scores: torch.Tensor,
    iou_threshold: float,
    max_kept: int | None = None,
    groups: torch.Tensor | None = None,
) -> torch.Tensor:
    _check(columns, boxes, scores, iou_threshold, max_kept, groups)
    count = boxes.shape[0]
    check_range("the number of boxes", count, 0, MOST_ELEMENTS)
    room = count if max_kept is None else min(count, max_kept)
    kept = boxes.new_empty(room, dtype=torch.int64)
    if not room:
        return kept
    found = launch(
        "nms",
        as_dtype(boxes, working_dtype(boxes)).contiguous(),
        as_dtype(scores, working_dtype(scores)).contiguous(),
        None if groups is None else as_dtype(groups, torch.int64).contiguous(),
        kept,
        iou_threshold,
    )
    return kept.resize_(found)


_SIGNATURE = (
    "(Tensor boxes, Tensor scores, float iou_threshold, int? max_kept=None, Tensor? groups=None)"
    " -> Tensor"
)
_upright = define("nms" + _SIGNATURE, partial(_kernel, 4), partial(_fake, 4))
_rotated = define("nms_rotated" + _SIGNATURE, partial(_kernel, 5), partial(_fake, 5))
skip_autograd(_upright)
skip_autograd(_rotated)


def _call(
    op: Any, boxes: Array, scores: Array, iou: float, max_kept: int | None, groups: Any = None
) -> Array:
    groups = None if groups is None else to_tensor("groups", groups)
    kept = op(to_tensor("boxes", boxes), to_tensor("scores", scores), iou, max_kept, groups)
    return like(boxes, kept)


@onnx_forms.exported_as(onnx_forms.nms)
def nms(boxes: Array, scores: Array, iou_threshold: float, max_kept: int | None = None) -> Array:
    """Indices, best first, of the (N, 4) xyxy boxes that no better kept box overlaps.

    A box is dropped when its IoU exceeds `iou_threshold`. Ties go to the lower index. A box with a
    NaN coordinate or score is never kept. The search stops once it has `max_kept` boxes.
    """
    return _call(_upright, boxes, scores, iou_threshold, max_kept)


def nms_rotated(
    boxes: Array, scores: Array, iou_threshold: float, max_kept: int | None = None
) -> Array:
    """`nms` for (N, 5) boxes of cx, cy, w, h and clockwise degrees."""
    return _call(_rotated, boxes, scores, iou_threshold, max_kept)


def batched_nms(
    boxes: Array,
    scores: Array,
    groups: Array,
    iou_threshold: float,
    max_kept: int | None = None,
) -> Array:
    """`nms` among boxes with the same integer in `groups`. `max_kept` counts all groups."""
    return _call(_upright, boxes, scores, iou_threshold, max_kept, groups)


def batched_nms_rotated(
    boxes: Array,
    scores: Array,
    groups: Array,
    iou_threshold: float,
    max_kept: int | None = None,
) -> Array:
    """`batched_nms` for (N, 5) boxes of cx, cy, w, h and clockwise degrees."""
    return _call(_rotated, boxes, scores, iou_threshold, max_kept, groups)
