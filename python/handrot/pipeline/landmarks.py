"""The landmark step: 21 points, their scores, the side and the world landmarks of each hand."""

from functools import partial
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from handrot import skeleton
from handrot.arrays import Array, constant_like, join, library_of, sigmoid
from handrot.geometry import as_complex, direction_of, rotate, wrap_degrees
from handrot.hands import Hands, side_fields
from handrot.networks import LandmarkArchitecture, LandmarkFile
from handrot.networks.engine import Engine
from handrot.networks.landmarks import (
    OUTPUT_COLUMNS,
    WORLD_UNIT,
    LandmarkOutputs,
    patch_boxes,
    read_heat_maps,
    score_features,
)
from handrot.pipeline.presets import Preset
from handrot.pipeline.runner import Batch, Pending, Runner, then

_LEAST_BRIGHTNESS, _MOST_GAIN = 100, 6


def _mirror_signs() -> np.ndarray:
    signs = np.ones((1, OUTPUT_COLUMNS), np.float32)
    named = LandmarkOutputs.of(signs)
    named.points[..., 0] = named.world[..., 0] = named.right_logit[:] = -1
    return signs


MIRROR_SIGNS = _mirror_signs()


class Located(NamedTuple):
    fields: dict[str, Any]
    """Those of `Hands` that come from the landmark network."""
    presence_logit: np.ndarray


class Landmarker:
    def __init__(self, runner: Runner, file: LandmarkFile, preset: Preset) -> None:
        self._runner, self._second_pass = runner, preset.second_pass
        self.network = partial(landmark_views, runner.engine(file), preset.mirrored)
        self.patch_size = LandmarkArchitecture(**file.architecture).patch_size
        self._calibration = file.weights["calibration"].numpy()

    def __call__(self, batch: Batch, hands: Hands, owners: np.ndarray) -> Pending[Hands]:
        """The same hands with their landmarks, which also set `knuckle_angle`."""
        boxes = join(hands.center, hands.size, hands.knuckle_angle[:, None])

        def again(first: Located) -> Located:
            return self.locate(batch, boxes_around(first.fields["landmarks"], boxes), owners)()

        located = self.locate(batch, boxes, owners)
        if self._second_pass:
            located = then(located, again)
        return then(located, lambda found: hands._replace(**found.fields))

    def locate(self, batch: Batch, boxes: np.ndarray, owners: np.ndarray) -> Pending[Located]:
        """What lies in (N, 5) boxes that are turned by their knuckle angle."""
        squares = patch_boxes(boxes)
        return then(self._outputs(batch, squares, owners), partial(self._decode, squares))

    def _outputs(
        self, batch: Batch, squares: np.ndarray, owners: np.ndarray
    ) -> Pending[LandmarkOutputs]:
        if not len(squares):
            return lambda: LandmarkOutputs.of(MIRROR_SIGNS[:0])
        views = self._runner.run_on_patches(self.network, self.patch_size, batch, squares, owners)
        return then(views, mean_of_views)

    def _decode(self, squares: np.ndarray, outputs: LandmarkOutputs) -> Located:
        points = points_in_image(squares, outputs)
        fields = {
            "knuckle_angle": wrap_degrees(skeleton.knuckle_angle(points)),
            "landmarks": points,
            "landmark_scores": point_scores(outputs, self._calibration),
            "world_landmarks": _world_landmarks(squares, outputs),
            **side_fields(sigmoid(outputs.right_logit)),
        }
        return Located(fields, outputs.presence_logit)


def landmark_views(engine: Engine, mirrored: bool, patches: Tensor) -> Tensor:
    """(N, views, columns), for each patch and any mirror image."""
    patches = brightened(patches)
    views = (patches, patches.flip(3)) if mirrored else (patches,)
    return torch.stack([read_heat_maps(*engine.landmarks(view)) for view in views], 1)


def brightened(patches: Tensor) -> Tensor:
    """Only a patch's middle is metered, so that a bright background cannot hide a dark hand."""
    pixels, rim = patches.float(), patches.shape[-1] // 4
    brightness = pixels[:, :, rim:-rim, rim:-rim].mean((1, 2, 3), keepdim=True)
    gain = (_LEAST_BRIGHTNESS / brightness.clamp(min=1)).clamp(1, _MOST_GAIN)
    return pixels.mul_(gain).round_().clamp_(max=255).byte()


def mean_of_views(views: Array) -> LandmarkOutputs:
    if views.shape[1] == 1:
        return LandmarkOutputs.of(views[:, 0])
    return LandmarkOutputs.of((views[:, 0] + views[:, 1] * constant_like(views, MIRROR_SIGNS)) / 2)


def points_in_image(squares: Array, outputs: LandmarkOutputs) -> Array:
    offsets = rotate(outputs.points, direction_of(squares[:, 4:]))
    return squares[:, None, :2] + offsets * squares[:, None, 2:3]


def boxes_around(points: Array, boxes: Array) -> Array:
    """Boxes of the same sizes, centred on (N, 21, 2) landmarks and turned along them."""
    library, angles = library_of(points), skeleton.knuckle_angle(points)[:, None]
    upright = rotate(points, direction_of(-angles))
    middle = (library.amin(upright, 1) + library.amax(upright, 1)) / 2
    return join(rotate(middle, direction_of(angles[:, 0])), boxes[:, 2:4], angles)


def _world_landmarks(squares: np.ndarray, outputs: LandmarkOutputs) -> np.ndarray:
    """x and y are averaged with the heat maps' points, which are sharper but have no scale."""
    points, world = _centred(outputs.points), _centred(outputs.world)
    flat, world_flat = as_complex(points), as_complex(world[..., :2])
    agreement, spread = ((each * flat.conj()).real.sum(1) for each in (world_flat, flat))
    turn = np.exp(1j * np.deg2rad(squares[:, 4:]))
    mean = (world_flat + flat * (agreement / (spread + 1e-12))[:, None]) * (turn / 2)
    world[..., 0], world[..., 1] = mean.real, mean.imag
    return world * np.float32(WORLD_UNIT)


def _centred(points: np.ndarray) -> np.ndarray:
    return points - points.sum(1, keepdims=True) / skeleton.LANDMARKS


def point_scores(outputs: LandmarkOutputs, calibration: Array) -> Array:
    return sigmoid(score_features(outputs) @ calibration)
