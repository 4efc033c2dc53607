"""Labels from a landmark network that looks at each hand in several views."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from handrot import ops
from handrot.arrays import join, sigmoid
from handrot.geometry import direction_of, rotate
from handrot.hands import Hands, side_fields
from handrot.images import as_tensor
from handrot.networks.landmarks import PATCH_TURN, WORLD_UNIT, LandmarkOutputs
from handrot.pipeline.landmarks import MIRROR_SIGNS, points_in_image
from handrot.threads import torch_threads

MIN_HAND_LENGTH = 24
# The scatter of the views, in hand lengths, at which a point is as likely wrong as right.
_EVEN_SCATTER = 0.058

View = tuple[float, float, bool]
"""A patch's side over the box's length, its turn in degrees, and whether it is mirrored."""


class Labels(NamedTuple):
    """In the image's frame, under the names that `Sample` gives them."""

    landmarks: np.ndarray
    landmark_scores: np.ndarray
    world_landmarks: np.ndarray
    right: np.ndarray


class _Answers(NamedTuple):
    """(hands, views, ...) in the image's frame."""

    points: np.ndarray
    world: np.ndarray
    right: np.ndarray
    presence: np.ndarray


class ViewTeacher(ABC):
    """The second views aim at what the first found. A point's score says how well all agree."""

    device: torch.device
    patch_size: int
    first_views: Sequence[View]
    second_views: Sequence[View]
    enlargement = 1.0

    @abstractmethod
    def rows(self, patches: Tensor) -> Tensor:
        """Rows for `LandmarkOutputs.of`, from RGB in 0..1."""

    @abstractmethod
    def aim(self, boxes: np.ndarray, points: np.ndarray) -> np.ndarray:
        """The (N, 5) boxes of the second views."""

    def __call__(self, rgb: np.ndarray, hands: Hands) -> Hands:
        """The hands with landmarks and sides, which are NaN for those that are too small."""
        if not len(hands):
            return hands
        degrees = np.where(np.isnan(hands.knuckle_angle), hands.angle, hands.knuckle_angle)
        boxes = join(hands.center, hands.size, degrees[:, None])
        with torch_threads(1):  # `handrot label` gives each core a picture, in a forked process
            labels = self.label(as_tensor(rgb)[None], boxes, np.zeros(len(hands), np.int64))
        for column in labels:
            column[hands.size.max(1) < MIN_HAND_LENGTH] = np.nan
        fields = labels._asdict()
        return replace(hands, **side_fields(fields.pop("right")), **fields)

    def label(self, images: Tensor, boxes: np.ndarray, owners: np.ndarray) -> Labels:
        """For (N, 5) boxes in uint8 images (B, 3, H, W)."""
        images = images.to(self.device)
        first = self._look(images, boxes, owners, self.first_views)
        aimed = self.aim(boxes, np.median(first.points, 1))
        second = self._look(images, aimed, owners, self.second_views)
        answers = _Answers(*(np.concatenate(pair, 1) for pair in zip(first, second, strict=True)))
        points, *rest = _agreed(answers)
        center = points.mean(1, keepdims=True)
        points = center + self.enlargement * (points - center)
        return Labels(*(column.astype(np.float32) for column in (points, *rest)))

    @torch.no_grad()
    def _look(
        self, images: Tensor, boxes: np.ndarray, owners: np.ndarray, views: Sequence[View]
    ) -> _Answers:
        zoom, turn, mirrored = (np.tile(column, len(boxes)) for column in zip(*views, strict=True))
        squares = boxes.repeat(len(views), 0).astype(np.float32)
        squares[:, 2:4] = (zoom * squares[:, 2:4].max(1))[:, None]
        squares[:, 4] += turn + PATCH_TURN
        index = owners.repeat(len(views))
        patches = ops.upright_patches(images, squares, self.patch_size, image_index=index)
        is_mirrored = torch.from_numpy(mirrored).to(images.device).view(-1, 1, 1, 1)
        rows = self.rows(patches.flip(3).where(is_mirrored, patches) / 255).float().cpu().numpy()
        outputs = LandmarkOutputs.of(np.where(mirrored[:, None], rows * MIRROR_SIGNS, rows))
        flat = rotate(outputs.world[..., :2], direction_of(squares[:, 4:]))
        columns = (
            points_in_image(squares, outputs),
            join(flat, outputs.world[..., 2:]) * WORLD_UNIT,
            sigmoid(outputs.right_logit),
            sigmoid(outputs.presence_logit),
        )
        return _Answers(*(c.reshape(len(boxes), len(views), *c.shape[1:]) for c in columns))


def _agreed(views: _Answers) -> Labels:
    """A mean that outlying views hardly move."""

    def mean(values: np.ndarray, weights: np.ndarray) -> np.ndarray:
        return (values * weights).sum(1) / weights.sum(1)

    trust, points = views.presence + 0.02, np.median(views.points, 1)
    for _ in range(5):
        lengths = np.ptp(points, axis=1).max(1).clip(1)
        errors = np.linalg.norm(views.points - points[:, None], axis=3) / lengths[:, None, None]
        weights = (trust[..., None] / np.hypot(errors, 0.05))[..., None]
        points = mean(views.points, weights)
    scatter = (errors.mean(1) + errors.mean((1, 2))[:, None]) / 2
    scores = views.presence.mean(1, keepdims=True) / (1 + (scatter / _EVEN_SCATTER) ** 1.6)
    world = mean(views.world, weights.mean(2, keepdims=True))
    return Labels(points, scores, world, mean(views.right, trust))
