"""The endless, seeded stream of augmented training scenes."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from handrot._opencv import cv2
from handrot.images import to_rgb
from handrot.training import hand_edits
from handrot.training.photometric import degrade, recolour
from handrot.training.targets import (
    ANGLE,
    HAND,
    HARD_NEGATIVE,
    IGNORED,
    KIND,
    box_axes,
    box_size,
    pad_targets,
)
from handrot.training.views import View, random_view, shrink

GREY = 115
MAX_STORED_SIDE = 1280
GLOVE_SHARE = 0.05
PAIR_SHARE = 0.07
CUT_HAND_SHARE = 0.15
SPLIT_SHARE = 0.25
MIN_HAND_SIZE = 9
# A hand counts from this visible share of its box, and is ignored between the two.
COUNTED_SHARE, VANISHED_SHARE = 0.35, 0.05
PROBES = 8


@dataclass(frozen=True)
class Example:
    image: Path
    targets: np.ndarray
    weight: float = 1.0


class Scene(NamedTuple):
    pixels: np.ndarray
    unspoiled: np.ndarray
    """The same picture, before the changes of colour and quality."""
    targets: np.ndarray


class Batch(NamedTuple):
    """Channels-last uint8 images (B, 3, H, W), and targets (B, rows, COLUMNS)."""

    images: Tensor
    unspoiled: Tensor
    targets: Tensor


@lru_cache(maxsize=128)
def _decode(path: Path) -> tuple[np.ndarray, float]:
    image = to_rgb(path)
    scale = min(1.0, MAX_STORED_SIDE / max(image.shape[:2]))
    return (shrink(image, np.zeros((0, 4)), scale)[0] if scale < 1 else image), scale


def visible_targets(view: View) -> np.ndarray:
    """The view's rows, each box cut down to its visible part, as people label it."""
    targets, size = view.targets.copy(), len(view.covered)
    steps = (np.arange(PROBES) + 0.5) / PROBES - 0.5
    probes = np.dstack(np.meshgrid(steps, steps)).reshape(-1, 2)
    axes = box_axes(targets[:, ANGLE])
    points = targets[:, None, :2] + (probes * targets[:, None, 2:4]) @ axes.transpose(0, 2, 1)
    cells = points.clip(0, size - 1).astype(int)
    seen = ((points >= 0) & (points < size)).all(-1) & (
        view.covered[cells[..., 1], cells[..., 0]] > 0
    )
    share = seen.mean(1)

    low = np.where(seen[..., None], probes, 0.5).min(1) - 0.5 / PROBES
    high = np.where(seen[..., None], probes, -0.5).max(1) + 0.5 / PROBES
    targets[:, :2] += (axes @ ((low + high) / 2 * targets[:, 2:4])[..., None])[..., 0]
    targets[:, 2:4] *= np.abs(high - low)

    is_faint = (share < COUNTED_SHARE) | (box_size(targets) < MIN_HAND_SIZE)
    targets[is_faint & (targets[:, KIND] == HAND), KIND] = IGNORED
    return targets[(share > VANISHED_SHARE) & ~(is_faint & (targets[:, KIND] == HARD_NEGATIVE))]


class Scenes(torch.utils.data.Dataset):
    """Scene i depends on the seed and i alone, whatever the workers, ranks or restarts."""

    def __init__(
        self, examples: Sequence[Example], size: int, seed: int, swap_share: float = 0.5
    ) -> None:
        self.examples, self.size, self.seed, self.swap_share = examples, size, seed, swap_share
        weights = np.cumsum([example.weight for example in examples])
        self._cumulative_share = weights / weights[-1]

    def __getitem__(self, index: int) -> Scene:
        random = np.random.default_rng([self.seed, index])
        front = self._view(random)
        hand = hand_edits.pick_hand(front, random)
        is_cut = hand is not None and random.random() < CUT_HAND_SHARE
        if hand is not None and is_cut:
            hand_edits.cut_through_hand(front, hand, random)
        elif random.random() < SPLIT_SHARE:
            point = random.uniform(0.35, 0.65, 2) * self.size
            hand_edits.cut_frame(front, point, int(random.integers(4)))

        views = [front]
        share = np.count_nonzero(front.covered) / front.covered.size
        if share < 0.5 or (share < 0.8 and not is_cut):
            views.append(self._view(random))
            views[1].covered &= 1 - front.covered
        pixels = np.full((self.size, self.size, 3), GREY, np.uint8)
        unspoiled = pixels.copy()
        for view in views:
            cv2.copyTo(view.pixels, view.covered, unspoiled)
            cv2.copyTo(recolour(view.pixels, self.swap_share, random), view.covered, pixels)
        targets = np.concatenate([visible_targets(view) for view in views])
        return Scene(degrade(pixels, random), unspoiled, targets)

    def _view(self, random: np.random.Generator) -> View:
        example = self.examples[int(np.searchsorted(self._cumulative_share, random.random()))]
        image, scale = _decode(example.image)
        targets = example.targets.copy()
        targets[:, :4] *= scale
        view = random_view(image, targets, self.size, random)
        hand = hand_edits.pick_hand(view, random)
        if hand is not None and random.random() < GLOVE_SHARE:
            hand_edits.put_on_glove(view, hand, random)
        if hand is not None and random.random() < PAIR_SHARE:
            hand_edits.add_overlapping_hand(view, hand, random)
        return view


def collate(scenes: Sequence[Scene]) -> Batch:
    pixels, unspoiled, targets = zip(*scenes, strict=True)
    rows = max(1, *map(len, targets))
    return Batch(
        torch.from_numpy(np.stack(pixels)).permute(0, 3, 1, 2),
        torch.from_numpy(np.stack(unspoiled)).permute(0, 3, 1, 2),
        torch.from_numpy(np.stack([pad_targets(own, rows) for own in targets])),
    )
