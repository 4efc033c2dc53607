"""Inputs like those that the networks will see, for choosing each layer's 8-bit range."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from handrot import ops
from handrot.images import ImageLike, as_tensor, to_rgb
from handrot.networks.hand_model import HandModel
from handrot.networks.proposer import decode_windows, window_anchors
from handrot.networks.refiner import PATCH_SIZE, patch_boxes

_SCENE_SIZE = 256
_SMALLEST_VIEW = 0.4


def calibration_views(
    model: HandModel, images: Sequence[ImageLike], count: int, seed: int
) -> tuple[Tensor, Tensor]:
    """uint8 scenes at mixed scales, and for each the patches of its best and of a random window."""
    if len(images) == 0:
        raise ValueError("the export needs some images to calibrate on, got none")
    random = np.random.default_rng(seed)
    anchors = window_anchors(_SCENE_SIZE, _SCENE_SIZE)
    scenes, patches = [], []
    for index in random.permutation(len(images))[:count].tolist():
        image = as_tensor(to_rgb(images[index]))
        extent = np.array([image.shape[2], image.shape[1]])
        side = extent.max() * _SMALLEST_VIEW ** random.random()
        center = extent / 2 + random.uniform(-0.5, 0.5, 2) * (extent - side).clip(0)
        view = torch.tensor([[*center, side, side, 0]], dtype=torch.float32)
        scenes.append(ops.upright_patches(image, view, _SCENE_SIZE))
        outputs = model.proposer(scenes[-1] / 255)[0]
        chosen = outputs[:, 0].argsort(descending=True)[[0, int(random.integers(1, 60))]]
        boxes = decode_windows(outputs[chosen], anchors[chosen])
        boxes[:, :4] *= side / _SCENE_SIZE
        boxes[:, :2] += view[:, :2] - side / 2
        patches.append(ops.upright_patches(image, patch_boxes(boxes), PATCH_SIZE))
    return torch.cat(scenes), torch.cat(patches)
