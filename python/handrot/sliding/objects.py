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
_OBJECTS_AT_ONCE = 256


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
    windows, margins = torch.from_numpy(xyxy), torch.from_numpy(scores)
    kept = ops.nms(windows, margins, SUPPRESSION_IOU)
    supported = torch.cat(
        [_support(windows, margins, part) for part in kept.split(_OBJECTS_AT_ONCE)]
    )
    order = supported.argsort(descending=True, stable=True)
    objects = Objects(windows[kept[order]].numpy(), supported[order].numpy())
    return objects[_outside_better_boxes(objects.xyxy)]


def _support(windows: torch.Tensor, margins: torch.Tensor, kept: torch.Tensor) -> torch.Tensor:
    agrees = box_iou(windows[kept, None], windows) > SUPPORT_IOU
    return margins.div(SUPPORT_SOFTNESS).where(agrees, -torch.inf).logsumexp(1) * SUPPORT_SOFTNESS


def _outside_better_boxes(xyxy: np.ndarray) -> np.ndarray:
    """Drops a box whose centre lies in a better one: a part of an object can look like one."""
    x, y = (xyxy[:, :2] + xyxy[:, 2:]).T / 2
    kept = np.ones(len(xyxy), bool)
    for index, (left, top, right, bottom) in enumerate(xyxy.tolist()):
        if kept[index]:
            outside = (x < left) | (x > right) | (y < top) | (y > bottom)
            kept[index + 1 :] &= outside[index + 1 :]
    return kept
