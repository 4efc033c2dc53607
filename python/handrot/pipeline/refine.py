"""The refiner's step: from proposals to scored boxes with a direction."""

from dataclasses import replace
from functools import partial

import numpy as np
import torch
from torch import Tensor

from handrot.hands import Hands
from handrot.networks.engine import Engine
from handrot.networks.refiner import PATCH_SIZE, decode_patches, patch_boxes, turn_upright
from handrot.pipeline.presets import Search
from handrot.pipeline.propose import Proposals
from handrot.pipeline.runner import Batch, Pending, Runner, then

SECOND_PASS_FLOOR = 0.1
_WIDER_VIEW, _CLOSER_VIEW = 1.2, 0.8
# Of the direction and then the outputs: dx and the three sines change sign in a mirror.
_MIRROR_SIGNS = np.array([1, -1, 1, -1, 1, 1, 1, 1, -1, 1, -1], np.float32)


class Refiner:
    def __init__(self, runner: Runner, engine: Engine, search: Search) -> None:
        self._runner, self.engine = runner, engine
        self._preset, self._directed = search.preset, search.has_directed_proposals

    def __call__(self, batch: Batch, proposals: Proposals) -> Pending[Hands]:
        """One hand for each proposal, with the refiner's own score."""
        first = self.one_pass(batch, proposals.boxes, proposals.owners)
        if self._directed and not self._preset.second_pass:
            return first
        return then(first, partial(self._second_pass, batch, proposals.owners))

    def one_pass(self, batch: Batch, boxes: np.ndarray, owners: np.ndarray) -> Pending[Hands]:
        if not len(boxes):
            return lambda: Hands.from_boxes(boxes, [])
        squares = patch_boxes(boxes)
        outputs = self._runner.run_on_patches(self._refine, PATCH_SIZE, batch, squares, owners)
        return then(outputs, partial(_decode, boxes))

    def _refine(self, patches: Tensor) -> Tensor:
        """(N, views, 11): the direction and the outputs, for each patch and any mirror image."""
        views = []
        for pixels in (patches, patches.flip(3)) if self._preset.mirrored else (patches,):
            features, direction = self.engine.estimate_rotation(pixels)
            views += [direction, self.engine.detect(turn_upright(features, direction))]
        return torch.cat(views, 1).view(len(patches), -1, len(_MIRROR_SIGNS))

    def _second_pass(self, batch: Batch, owners: np.ndarray, first: Hands) -> Hands:
        """Looks again at each box that the first pass did not rule out.

        A first pass on a turned patch is as good as a second, so it is averaged with other views: a
        wider one for the box and score, and a closer one for the angles. On an unturned patch it
        only serves to find the direction.
        """
        survives = first.score > SECOND_PASS_FLOOR
        survivors, owners = first[survives], owners[survives]
        if self._directed:
            passes = [
                self.one_pass(batch, replace(survivors, size=survivors.size * zoom).boxes, owners)
                for zoom in (_WIDER_VIEW, _CLOSER_VIEW)
            ]
            wide, close = (survivors.mean_with(wait()) for wait in passes)
            again = replace(wide, angle=close.angle, knuckle_angle=close.knuckle_angle)
        else:
            again = self.one_pass(batch, survivors.boxes, owners)()
        for name, values in first.per_hand().items():
            values[survives] = getattr(again, name)
        return first


def _decode(proposals: np.ndarray, outputs: np.ndarray) -> Hands:
    def decode(view: np.ndarray) -> Hands:
        boxes, knuckle_angles, scores = decode_patches(proposals, view[:, :2], view[:, 2:])
        return Hands.from_boxes(boxes, scores, knuckle_angles)

    hands = decode(outputs[:, 0])
    return hands.mean_with(decode(outputs[:, 1] * _MIRROR_SIGNS)) if outputs.shape[1] > 1 else hands
