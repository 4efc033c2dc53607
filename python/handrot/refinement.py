"""The second stage, on any engine and device: from patches to scored, directed boxes."""

from collections.abc import Callable
from typing import Any

import numpy as np
from torch import Tensor

from handrot.arrays import Array, join
from handrot.geometry import degrees_of, direction_of
from handrot.networks.engine import Engine
from handrot.networks.rotation_aware import Refined, decode_patches, turn_upright

_WIDER_VIEW, _CLOSER_VIEW = 1.2, 0.8
_SIDEWAYS_OUTPUTS = (1, 6, 8)  # dx and the two sines, which change sign in a mirror


def refine_patches(engine: Engine, patches: Tensor, proposals: Array, mirrored: bool) -> Refined:
    """What the network makes of the uint8 patches of (N, 5) proposals."""

    def look(pixels: Tensor) -> tuple[Array, Array]:
        features, direction = engine.estimate_rotation(pixels)
        outputs = engine.detect(turn_upright(features, direction))
        if isinstance(proposals, np.ndarray):
            return direction.numpy(), outputs.numpy()
        return direction, outputs

    refined = decode_patches(proposals, *look(patches))
    if not mirrored:
        return refined
    direction, outputs = look(patches.flip(3))
    direction[:, 1] *= -1
    for column in _SIDEWAYS_OUTPUTS:
        outputs[:, column] *= -1
    return _mean(refined, decode_patches(proposals, direction, outputs))


def look_again(refine: Callable[[Any], Refined], first: Refined, was_directed: bool) -> Refined:
    """The answer after a second pass, at the boxes that the first gave.

    A first pass on a turned patch is as good as a second, so it is averaged with other views: a
    wider one for the box and score, and a closer one for the angles. On an unturned patch it only
    serves to find the direction.
    """
    boxes = first.boxes
    if not was_directed:
        return refine(boxes)
    wide, close = (
        _mean(first, refine(join(boxes[:, :2], boxes[:, 2:4] * zoom, boxes[:, 4:])))
        for zoom in (_WIDER_VIEW, _CLOSER_VIEW)
    )
    return Refined(join(wide.boxes[:, :4], close.boxes[:, 4:]), close.knuckle_angles, wide.scores)


def final_scores(proposal_scores: Array, detection_scores: Array | float) -> Array:
    return (proposal_scores * detection_scores) ** 0.5


def _mean(a: Refined, b: Refined) -> Refined:
    def mean_angle(first: Array, second: Array) -> Array:
        return degrees_of(direction_of(first) + direction_of(second))

    places = (a.boxes[:, :4] + b.boxes[:, :4]) / 2
    return Refined(
        join(places, mean_angle(a.boxes[:, 4:], b.boxes[:, 4:])),
        mean_angle(a.knuckle_angles, b.knuckle_angles),
        (a.scores + b.scores) / 2,
    )
