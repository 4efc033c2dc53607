"""The landmark step: 21 points, their scores, the side and the world landmarks of each hand."""

from dataclasses import replace
from functools import partial

import numpy as np
import torch
from torch import Tensor

from handrot import skeleton
from handrot.arrays import join, sigmoid
from handrot.geometry import direction_of, rotate, wrap_degrees
from handrot.hands import Hands, side_fields
from handrot.networks import LandmarkArchitecture, LandmarkFile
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


def _mirror_signs() -> np.ndarray:
    signs = np.ones((1, OUTPUT_COLUMNS), np.float32)
    named = LandmarkOutputs.of(signs)
    named.points[..., 0] = named.world[..., 0] = named.right_logit[:] = -1
    return signs


_MIRROR_SIGNS = _mirror_signs()


class Landmarker:
    def __init__(self, runner: Runner, file: LandmarkFile, preset: Preset) -> None:
        self._runner, self._engine, self._preset = runner, runner.engine(file), preset
        self._size = LandmarkArchitecture(**file.architecture).patch_size
        self._calibration = file.weights["calibration"].numpy()

    def __call__(self, batch: Batch, hands: Hands, owners: np.ndarray) -> Pending[Hands]:
        """The same hands with their landmarks, which also set `knuckle_angle`."""
        squares = patch_boxes(join(hands.center, hands.size, hands.knuckle_angle[:, None]))
        return then(self.outputs(batch, squares, owners), partial(self.decode, hands, squares))

    def outputs(
        self, batch: Batch, squares: np.ndarray, owners: np.ndarray
    ) -> Pending[LandmarkOutputs]:
        if not len(squares):
            return lambda: LandmarkOutputs.of(_MIRROR_SIGNS[:0])
        views = self._runner.run_on_patches(self._locate, self._size, batch, squares, owners)
        return then(views, _mean_of_views)

    def decode(self, hands: Hands, squares: np.ndarray, outputs: LandmarkOutputs) -> Hands:
        turn = direction_of(squares[:, 4:])
        points = squares[:, None, :2] + rotate(outputs.points, turn) * squares[:, None, 2:3]
        world = join(rotate(outputs.world[..., :2], turn), outputs.world[..., 2:])
        return replace(
            hands,
            knuckle_angle=wrap_degrees(skeleton.knuckle_angle(points)),
            landmarks=points,
            landmark_scores=sigmoid(score_features(outputs) @ self._calibration),
            world_landmarks=(world - world.mean(1, keepdims=True)) * np.float32(WORLD_UNIT),
            **side_fields(sigmoid(outputs.right_logit)),
        )

    def _locate(self, patches: Tensor) -> Tensor:
        """(N, views, columns), for each patch and any mirror image."""
        views = (patches, patches.flip(3)) if self._preset.mirrored else (patches,)
        return torch.stack([read_heat_maps(*self._engine.landmarks(view)) for view in views], 1)


def _mean_of_views(views: np.ndarray) -> LandmarkOutputs:
    if views.shape[1] == 1:
        return LandmarkOutputs.of(views[:, 0])
    return LandmarkOutputs.of((views[:, 0] + views[:, 1] * _MIRROR_SIGNS) / 2)
