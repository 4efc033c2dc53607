"""Every labelled hand, cut out once with its surroundings and kept where training reads it."""

import tempfile
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from tqdm import tqdm

from handrot import ops, skeleton
from handrot.arrays import join
from handrot.formats import Sample
from handrot.geometry import direction_of, rotate
from handrot.images import as_tensor, to_rgb
from handrot.networks.landmarks import PATCH_CONTEXT, WORLD_UNIT, patch_boxes
from handrot.training.data.batches import loader

CROP_SIZE = 192
CROP_SPAN = 1.4  # a crop's side over a patch's, which leaves room to move and turn
# Model-labelled points count from the first score on, and in full from the second.
_USABLE_SCORE, _GOOD_SCORE = 0.45, 0.8
_LEAST_WEIGHT, _SIDE_ONLY_WEIGHT = 0.1, 0.5
_BACKGROUND_SHARE = 0.4  # the length of the hand that is not there, over its picture's shorter side
_SAMPLES_A_TASK = 128


class LandmarkTargets(NamedTuple):
    """Labels in the frame and units of `LandmarkOutputs`. What is unknown has a weight of 0."""

    points: Tensor
    point_weights: Tensor
    world: Tensor
    world_weight: Tensor
    right: Tensor
    side_weight: Tensor
    is_hand: Tensor


class HandCrops(NamedTuple):
    pixels: Tensor
    """(N, CROP_SIZE, CROP_SIZE, 3) bytes. On a CPU they lie in a temporary file."""
    targets: LandmarkTargets
    cumulative_shares: Tensor
    """(N,) for drawing each crop as often as its weight says."""


def cut_hands(
    datasets: Sequence[Sequence[Sample]],
    shares: Sequence[float] | None,
    device: torch.device,
    workers: int,
    progress: bool,
) -> HandCrops:
    """An image with no labels at all gives one crop that is not a hand, at its centre."""
    samples = [sample for dataset in datasets for sample in dataset]
    counts = np.array([(~s.doubtful).sum() if len(s.boxes) else 1 for s in samples])
    squares, targets = _squares_and_targets(samples)
    if not targets.point_weights.any():
        raise ValueError("the training data has no labelled landmark")
    own_squares = np.split(squares, np.cumsum(counts)[:-1])
    wanted = [pair for pair in zip(samples, own_squares, strict=True) if len(pair[1])]
    parts = loader(wanted, _cut, workers, batch_size=_SAMPLES_A_TASK)
    pixels, filled = _storage((len(squares), CROP_SIZE, CROP_SIZE, 3), device), 0
    for crops in tqdm(parts, "cutting out hands", leave=False, disable=not progress):
        pixels[filled : filled + len(crops)] = crops
        filled += len(crops)

    weights = targets.point_weights.mean(1).maximum(_SIDE_ONLY_WEIGHT * targets.side_weight**4)
    weights = torch.where(targets.is_hand > 0, weights.clamp(min=_LEAST_WEIGHT), 1).double()
    if shares is not None:
        ends = np.cumsum([len(dataset) for dataset in datasets])
        parts = weights.split([int(part.sum()) for part in np.split(counts, ends[:-1])])
        weights = torch.cat([s * part / part.sum() for s, part in zip(shares, parts, strict=True)])
    cumulative = (weights.cumsum(0) / weights.sum()).float()
    return HandCrops(
        pixels, LandmarkTargets(*(t.to(device) for t in targets)), cumulative.to(device)
    )


def point_weights(scores: np.ndarray) -> np.ndarray:
    return ((scores - _USABLE_SCORE) / (_GOOD_SCORE - _USABLE_SCORE)).clip(0, 1)


def _squares_and_targets(samples: Sequence[Sample]) -> tuple[np.ndarray, LandmarkTargets]:
    """The patch of each crop, which has no size yet where it is not a hand, and its labels."""
    nothing = Sample.from_boxes("", np.zeros((1, 5)))
    labelled = [sample if len(sample.boxes) else nothing for sample in samples]

    def column(name: str) -> np.ndarray:
        return np.concatenate([getattr(sample, name) for sample in labelled])

    counted = ~column("doubtful")
    boxes, points, scores, world, right = (
        column(name)[counted].astype(np.float32)
        for name in ("boxes", "landmarks", "landmark_scores", "world_landmarks", "right")
    )
    weights = np.nan_to_num(point_weights(scores), nan=1) * np.isfinite(points).all(2)
    has_axis = weights[:, [skeleton.WRIST, skeleton.MIDDLE_KNUCKLE]].min(1) > 0
    boxes[:, 4] = np.where(has_axis, skeleton.knuckle_angle(points), boxes[:, 4])
    is_hand = boxes[:, 2] > 0
    boxes[~is_hand, 4] = np.random.default_rng(0).uniform(0, 360, (~is_hand).sum())
    squares = patch_boxes(boxes)
    back = direction_of(-squares[:, 4:])
    points = rotate(points - squares[:, None, :2], back) / squares[:, None, 2:3].clip(1e-6)
    world = join(rotate(world[..., :2], back), world[..., 2:]) / WORLD_UNIT
    # A model's side is worth what its landmarks are, and a person's is certain.
    side_weight = np.where(np.isin(right, (0, 1)), 1, weights.mean(1) * 0.8) * np.isfinite(right)
    columns = (
        *(points, weights),
        *(world - world.mean(1, keepdims=True), weights.mean(1) * np.isfinite(world).all((1, 2))),
        *(right, side_weight, is_hand),
    )
    return squares, LandmarkTargets(*(torch.from_numpy(np.nan_to_num(c)).float() for c in columns))


def _cut(pairs: list[tuple[Sample, np.ndarray]]) -> Tensor:
    crops = []
    for sample, squares in pairs:
        rgb, wider = to_rgb(sample.image), squares.copy()
        if not len(sample.boxes):
            height, width, _ = rgb.shape
            wider[:, :2] = width / 2, height / 2
            wider[:, 2:4] = PATCH_CONTEXT * _BACKGROUND_SHARE * min(height, width)
        wider[:, 2:4] *= CROP_SPAN
        crops.append(ops.upright_patches(as_tensor(rgb), torch.from_numpy(wider), CROP_SIZE))
    return torch.cat([crop.permute(0, 2, 3, 1) for crop in crops])


def _storage(shape: tuple[int, ...], device: torch.device) -> Tensor:
    if device.type != "cpu":
        return torch.empty(shape, dtype=torch.uint8, device=device)
    with tempfile.TemporaryFile() as file:
        return torch.from_numpy(np.memmap(file, np.uint8, "w+", shape=shape))
