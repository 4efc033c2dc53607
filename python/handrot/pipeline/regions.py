"""The parts of a canvas that are worth scanning, to judge by a scan at half its size.

A hand that is too small to be found at half size still lifts the windows around it well above the
background's logit, which is about -6.
"""

from collections.abc import Iterator

import numpy as np

from handrot._opencv import cv2
from handrot.networks.proposer import STRIDES

GUIDE_SCALE = 0.5

_HAND_LOGIT, _DOUBTFUL_LOGIT = -0.5, -4.0
_MARGIN = np.ones((7, 7), np.uint8)  # three windows each way, since the network goes by context too
_BUSY_LOGIT, _BUSY_SHARE = -3.5, 0.2
_LARGEST_SHARE = 0.55  # of the canvas; more saves too little to make up for the lost context
_BLOCK = STRIDES[-1]

Region = tuple[slice, slice]


def is_plain_close_up(logits: np.ndarray) -> bool:
    """Whether the coarsest scan already shows a hand, and little else.

    In a busy picture a guide would save nothing. In one that may have only small hands, everything
    would hang on a scan that barely sees them.
    """
    is_busy = np.count_nonzero(logits > _BUSY_LOGIT) > _BUSY_SHARE * logits.size
    return not is_busy and bool(logits.max() > _HAND_LOGIT)


def doubtful_regions(logits: np.ndarray, height: int, width: int) -> list[Region] | None:
    """The rows and columns to scan in a canvas of this size, or None for all of it.

    `logits` are those of the guide's finest windows. The regions do not overlap.
    """
    doubt: np.ndarray = cv2.dilate((logits > _DOUBTFUL_LOGIT).view(np.uint8), _MARGIN)
    blocks = doubt[::2] | doubt[1::2]
    blocks = (blocks[:, ::2] | blocks[:, 1::2])[: height // _BLOCK, : width // _BLOCK]
    bounds = list(_islands(blocks, 0, 0))
    area = sum((bottom - top) * (right - left) for top, bottom, left, right in bounds)
    if area > _LARGEST_SHARE * blocks.size:
        return None
    return [
        (slice(top * _BLOCK, bottom * _BLOCK), slice(left * _BLOCK, right * _BLOCK))
        for top, bottom, left, right in bounds
    ]


def _islands(mask: np.ndarray, y: int, x: int) -> Iterator[tuple[int, int, int, int]]:
    """Top, bottom, left and right of the pieces that cuts along empty rows and columns leave."""
    for top, bottom in _runs(mask.max(1)):
        for left, right in _runs(mask[top:bottom].max(0)):
            if (bottom - top, right - left) == mask.shape:
                yield y, y + bottom, x, x + right
            else:
                yield from _islands(mask[top:bottom, left:right], y + top, x + left)


def _runs(flags: np.ndarray) -> Iterator[tuple[int, int]]:
    """The start and stop of each stretch of ones."""
    padded = [0, *flags.tolist(), 0]
    edges = [index for index in range(len(flags) + 1) if padded[index] != padded[index + 1]]
    return zip(edges[::2], edges[1::2], strict=True)
