"""Non-maximum suppression with a result of fixed size."""

import torch

from handrot.ops._arrays import Array, like, to_tensor
from handrot.ops._checks import (
    FLOAT_TYPES,
    MOST_ELEMENTS,
    as_dtype,
    check_range,
    check_tensor,
    working_dtype,
)
from handrot.ops._dispatch import launch, uses_cuda
from handrot.ops._registry import define


def _allocate(
    boxes: torch.Tensor, scores: torch.Tensor, iou_threshold: float, max_kept: int
) -> torch.Tensor:
    check_tensor("boxes", boxes, ("B", "N", "4 or 5"), FLOAT_TYPES)
    if boxes.size(2) not in (4, 5):
        raise ValueError(f"boxes must have shape (B, N, 4 or 5), got {tuple(boxes.shape)}")
    check_tensor("scores", scores, boxes.shape[:2], FLOAT_TYPES, boxes)
    check_range("iou_threshold", iou_threshold, 0, 1)
    check_range("max_kept", max_kept, 0, MOST_ELEMENTS)
    return boxes.new_empty((boxes.size(0), max_kept), dtype=torch.int64)


def _kernel(
    boxes: torch.Tensor, scores: torch.Tensor, iou_threshold: float, max_kept: int
) -> torch.Tensor:
    kept = _allocate(boxes, scores, iou_threshold, max_kept)
    check_range("the number of boxes", boxes.size(1), 0, MOST_ELEMENTS)
    if not kept.numel() or not scores.numel():
        return kept.fill_(-1)
    boxes, scores = (as_dtype(x, working_dtype(x)).contiguous() for x in (boxes, scores))
    if uses_cuda(boxes):
        launch("nms_padded", boxes, scores, None, kept, iou_threshold)
        return kept
    for row, row_boxes, row_scores in zip(kept, boxes, scores, strict=True):
        found = launch("nms", row_boxes, row_scores, None, row[: len(row_boxes)], iou_threshold)
        row[found:] = -1
    return kept


_op = define(
    "nms_padded(Tensor boxes, Tensor scores, float iou_threshold, int max_kept) -> Tensor",
    _kernel,
    _allocate,
)


def nms_padded(boxes: Array, scores: Array, iou_threshold: float, max_kept: int) -> Array:
    """`nms` of (B, N, 4) boxes, or `nms_rotated` of (B, N, 5), in each of B lists.

    Returns (B, max_kept) indices, best first, with -1 after each list's last. Give a box a NaN
    score to leave it out. On a GPU nothing synchronises, so a CUDA graph can capture it.
    """
    kept = _op(to_tensor("boxes", boxes), to_tensor("scores", scores), iou_threshold, max_kept)
    return like(boxes, kept)
