"""A HOG detector's answer, and how overlapping windows become one object."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch

from handrot import ops
from handrot.drawing import draw_hands
from handrot.geometry import box_iou
from handrot.images import Color, ImageLike, to_rgb

SUPPRESSION_IOU = 0.3
SUPPORT_IOU = 0.4
SUPPORT_SOFTNESS = 0.25
_OBJECTS_AT_ONCE = 64


@dataclass(frozen=True, eq=False)
class Objects:
    """Upright boxes, best first. An index, a slice or a mask selects among them."""

    xyxy: np.ndarray
    """(N, 4) left, top, right, bottom. A box may reach past the image."""
    score: np.ndarray
    """(N,) from -1 up. Over 0 is likely an object."""

    def __len__(self) -> int:
        return len(self.score)

    def __getitem__(self, index: Any) -> "Objects":
        return Objects(self.xyxy[index], self.score[index])

    def __iter__(self) -> Iterator["Objects"]:
        return map(Objects, self.xyxy, self.score)

    def draw(self, image: ImageLike, color: Color = "rgb") -> np.ndarray:
        """A copy of the picture, in the same channel order, with the boxes and their scores."""
        canvas = to_rgb(image, color).copy()
        corners = self.xyxy.reshape(-1, 4)[:, [[0, 1], [2, 1], [2, 3], [0, 3]]]
        draw_hands(canvas, corners, self.score.reshape(-1), None, arrows=False)
        return to_rgb(canvas, color)


def merge_windows(xyxy: np.ndarray, scores: np.ndarray) -> Objects:
    """Non-maximum suppression, in which windows that agree raise the score of the one kept.

    An object fires at several positions and scales, and clutter rarely does. A kept window's score
    is the soft maximum over those that overlap it well.
    """
    if not len(scores):
        return Objects(xyxy, scores)
    kept = ops.nms(torch.from_numpy(xyxy), torch.from_numpy(scores), SUPPRESSION_IOU).numpy()
    supported = np.empty(len(kept), np.float32)
    for group, near in _neighbourhoods(xyxy[kept], xyxy):
        iou = box_iou(torch.from_numpy(xyxy[kept[group], None]), torch.from_numpy(xyxy[near]))
        votes = torch.from_numpy(scores[near] / SUPPORT_SOFTNESS).where(iou > SUPPORT_IOU, -np.inf)
        supported[group] = votes.logsumexp(1).numpy() * SUPPORT_SOFTNESS
    order = np.argsort(-supported, kind="stable")
    objects = Objects(xyxy[kept[order]], supported[order])
    return objects[_outside_better_boxes(objects.xyxy)]


def _neighbourhoods(boxes: np.ndarray, others: np.ndarray) -> Iterator[tuple[np.ndarray, ...]]:
    """Indices of groups of boxes, each with those of the others whose centre is level with it."""
    heights = (others[:, 1] + others[:, 3]) / 2
    downwards = np.argsort(heights, kind="stable")
    heights = heights[downwards]
    order = np.lexsort([boxes[:, 1], np.log2(boxes[:, 3] - boxes[:, 1]).astype(int)])
    for first in range(0, len(order), _OBJECTS_AT_ONCE):
        group = order[first : first + _OBJECTS_AT_ONCE]
        reach = (boxes[group, 3] - boxes[group, 1]).max() / 2
        span = boxes[group, 1].min() - reach, boxes[group, 3].max() + reach
        yield group, downwards[slice(*np.searchsorted(heights, span))]


def _outside_better_boxes(xyxy: np.ndarray) -> np.ndarray:
    """Drops a box whose centre lies in a better one: a part of an object can look like one."""
    centers = (xyxy[:, :2] + xyxy[:, 2:]) / 2
    pairs: list[tuple[int, int]] = []
    for group, near in _neighbourhoods(xyxy, xyxy):
        (x, y), (left, top, right, bottom) = centers[near].T, xyxy[group].T[..., None]
        inside = (x >= left) & (x <= right) & (y >= top) & (y <= bottom) & (near > group[:, None])
        better, worse = inside.nonzero()
        pairs += zip(group[better].tolist(), near[worse].tolist(), strict=True)
    kept = np.ones(len(xyxy), bool)
    for better_box, worse_box in sorted(pairs):
        if kept[better_box]:
            kept[worse_box] = False
    return kept
