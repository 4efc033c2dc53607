"""The second stage, on any engine and device: from patches to scored, directed boxes."""

import torch
from torch import Tensor

from handrot.geometry import degrees_of, direction_of
from handrot.networks.engine import Engine
from handrot.networks.rotation_aware import Refined, decode_patches, turn_upright

_SIDEWAYS_OUTPUTS = (1, 6, 8)  # dx and the two sines, which change sign in a mirror


def refine_patches(engine: Engine, patches: Tensor, proposals: Tensor, mirrored: bool) -> Refined:
    """What the network makes of the uint8 patches of (N, 5) proposals."""
    refined = decode_patches(proposals, *_run(engine, patches))
    if not mirrored:
        return refined
    direction, outputs = _run(engine, patches.flip(3))
    direction[:, 1].neg_()
    for column in _SIDEWAYS_OUTPUTS:
        outputs[:, column].neg_()
    return _mean(refined, decode_patches(proposals, direction, outputs))


def final_scores(proposal_scores: Tensor, detection_scores: Tensor) -> Tensor:
    return (proposal_scores * detection_scores).sqrt()


def _run(engine: Engine, patches: Tensor) -> tuple[Tensor, Tensor]:
    features, direction = engine.estimate_rotation(patches)
    return direction, engine.detect(turn_upright(features, direction))


def _mean(a: Refined, b: Refined) -> Refined:
    def mean_angle(first: Tensor, second: Tensor) -> Tensor:
        return degrees_of(direction_of(first) + direction_of(second))

    places = a.boxes[:, :4].lerp(b.boxes[:, :4], 0.5)
    return Refined(
        torch.cat([places, mean_angle(a.boxes[:, 4:], b.boxes[:, 4:])], 1),
        mean_angle(a.knuckle_angles, b.knuckle_angles),
        a.scores.lerp(b.scores, 0.5),
    )
