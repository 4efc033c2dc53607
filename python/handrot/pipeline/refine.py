"""The refiner's step: from proposals to scored boxes with a direction.

An estimate is a row of cx, cy, w, h, degrees, the knuckle angle and the refiner's score.
"""

from functools import partial

import numpy as np
import torch
from torch import Tensor

from handrot.arrays import Array, constant_like, join
from handrot.geometry import wrap_degrees
from handrot.hands import Hands
from handrot.networks.engine import Engine
from handrot.networks.refiner import PATCH_SIZE, decode_patches, patch_boxes, turn_upright
from handrot.pipeline.presets import Search
from handrot.pipeline.propose import Proposals
from handrot.pipeline.runner import Batch, Pending, Runner, then

SECOND_PASS_FLOOR = 0.1
_WIDER_VIEW, _CLOSER_VIEW = 1.2, 0.8
# Of the direction and then the outputs: dx and the three sines change sign in a mirror.
MIRROR_SIGNS = np.array([1, -1, 1, -1, 1, 1, 1, 1, -1, 1, -1], np.float32)


class Refiner:
    def __init__(self, runner: Runner, engine: Engine, search: Search) -> None:
        self._runner, self.engine = runner, engine
        self._preset, self._directed = search.preset, search.has_directed_proposals
        self.network = partial(refiner_views, engine, search.preset.mirrored)

    def __call__(self, batch: Batch, proposals: Proposals) -> Pending[Hands]:
        """One hand for each proposal, with the refiner's own score."""
        estimates = self._estimate(batch, proposals.boxes, proposals.owners)
        if self._preset.second_pass or not self._directed:
            estimates = then(estimates, partial(self._second_pass, batch, proposals.owners))
        return then(estimates, _as_hands)

    def one_pass(self, batch: Batch, boxes: np.ndarray, owners: np.ndarray) -> Pending[Hands]:
        return then(self._estimate(batch, boxes, owners), _as_hands)

    def _estimate(self, batch: Batch, boxes: np.ndarray, owners: np.ndarray) -> Pending[np.ndarray]:
        if not len(boxes):
            return lambda: np.empty((0, 7), np.float32)
        squares = patch_boxes(boxes)
        views = self._runner.run_on_patches(self.network, PATCH_SIZE, batch, squares, owners)
        return then(views, partial(decode_views, boxes))

    def _second_pass(self, batch: Batch, owners: np.ndarray, estimates: np.ndarray) -> np.ndarray:
        """Looks again at each box that the first pass did not rule out.

        A first pass on a turned patch is as good as a second, so it is averaged with other views.
        On an unturned patch it only serves to find the direction.
        """
        survives = estimates[:, 6] > SECOND_PASS_FLOOR
        first, owners = estimates[survives], owners[survives]
        if self._directed:
            again = self._estimate(batch, zoomed_boxes(first), owners.repeat(2))()
            estimates[survives] = mean_with_zoomed(first, again)
        else:
            estimates[survives] = self._estimate(batch, first[:, :5], owners)()
        return estimates


def refiner_views(engine: Engine, mirrored: bool, patches: Tensor) -> Tensor:
    """(N, views, 11): the direction and the outputs, for each patch and any mirror image."""
    views = []
    for pixels in (patches, patches.flip(3)) if mirrored else (patches,):
        features, direction = engine.estimate_rotation(pixels)
        views += [direction, engine.detect(turn_upright(features, direction))]
    return torch.cat(views, 1).view(len(patches), -1, len(MIRROR_SIGNS))


def decode_views(proposals: Array, views: Array) -> Array:
    """The (N, 7) estimates that `refiner_views` gives for (N, 5) proposals."""

    def decode(view: Array) -> Array:
        boxes, knuckle_angles, scores = decode_patches(proposals, view[:, :2], view[:, 2:])
        return _wrapped(join(boxes, knuckle_angles[:, None], scores[:, None]))

    if views.shape[1] == 1:
        return decode(views[:, 0])
    return _mean(decode(views[:, 0]), decode(views[:, 1] * constant_like(views, MIRROR_SIGNS)))


def zoomed_boxes(estimates: Array) -> Array:
    """(2 N, 5): a wider and a closer view of each."""
    zooms = [[1, 1, zoom, zoom, 1] for zoom in (_WIDER_VIEW, _CLOSER_VIEW)]
    return (estimates[:, None, :5] * constant_like(estimates, zooms)).reshape(-1, 5)


def mean_with_zoomed(first: Array, zoomed: Array) -> Array:
    """The wider view improves the box and the score, and the closer one the angles."""
    views = zoomed.reshape(-1, 14)
    wide, close = views[:, :7], views[:, 7:]
    return _mean(first, join(wide[:, :4], close[:, 4:6], wide[:, 6:]))


def _mean(first: Array, second: Array) -> Array:
    return _wrapped(first + 0.5 * _wrapped(second - first))


def _wrapped(estimates: Array) -> Array:
    return join(estimates[:, :4], wrap_degrees(estimates[:, 4:6]), estimates[:, 6:])


def _as_hands(estimates: np.ndarray) -> Hands:
    columns = slice(0, 2), slice(2, 4), 4, 6, 5
    center, size, angle, score, knuckle_angle = (estimates[:, part].copy() for part in columns)
    return Hands(center, size, angle, score, knuckle_angle)
