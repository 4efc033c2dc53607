"""Coping with a picture whose red and blue are swapped, as an array from OpenCV has them.

Only a model that does not fold the two channels needs this.

Skin is redder than it is blue, so blue hands are the sign. Blue gloves and blue light give it too,
which is why the proposer, and not the colour, has the last word.
"""

from collections.abc import Callable

import numpy as np

from handrot.images import to_rgb
from handrot.proposals import Proposals

_WITNESSES = 8
_LEAST_WARMTH, _PLAIN_WARMTH = 3, 15  # red minus blue, in grey levels
_ENOUGH_OF_THE_EVIDENCE = 0.9


def swap_red_blue(rgb: np.ndarray) -> np.ndarray:
    return to_rgb(rgb, "bgr")


def propose_in_better_order(
    propose: Callable[[np.ndarray], Proposals], rgb: np.ndarray
) -> tuple[np.ndarray, Proposals]:
    """The picture, or a copy with red and blue swapped, and its proposals."""
    proposals = propose(rgb)
    if _hands_look_blue(rgb, proposals):
        other = propose(swapped := swap_red_blue(rgb))
        if _evidence(other) > _ENOUGH_OF_THE_EVIDENCE * _evidence(proposals):
            return swapped, other
    return rgb, proposals


def _hands_look_blue(rgb: np.ndarray, proposals: Proposals) -> bool:
    height, width, _ = rgb.shape
    boxes, scores = (values.numpy()[:_WITNESSES].tolist() for values in proposals)
    total, has_colour = 0.0, False
    for (x, y, *_), score in zip(boxes, scores, strict=True):
        red, _, blue = rgb[int(min(max(y, 0), height - 1)), int(min(max(x, 0), width - 1))].tolist()
        has_colour |= red != blue
        total += score**4 * (min(max(red - blue, -_PLAIN_WARMTH), _PLAIN_WARMTH) - _LEAST_WARMTH)
    return has_colour and total < 0


def _evidence(proposals: Proposals) -> float:
    return float(np.square(proposals.scores.numpy()[:_WITNESSES]).sum())
