"""The endless, seeded stream of augmented training scenes."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch

from handrot._opencv import cv2
from handrot.networks.layers import GREY_BYTE
from handrot.training.data import hand_edits
from handrot.training.data.image_cache import ImageCache
from handrot.training.data.photometric import degrade, recolour
from handrot.training.data.targets import (
    ANGLE,
    COLUMNS,
    HAND,
    HARD_NEGATIVE,
    HAS_DIRECTION,
    IGNORED,
    KIND,
    box_axes,
    box_size,
)
from handrot.training.data.views import View, random_view
from handrot.training.recipe import Recipe

WHOLE_SHARE, HALVED_SHARE = 0.35, 0.4  # the other scenes have four views
MOST_VIEWS = 4
MOST_ROWS = 256
GLOVE_SHARE = 0.05
PAIR_SHARE = 0.04
CLOSE_UP_SHARE = 0.08
PASTED_SHARE, PLAIN_BACKDROP_SHARE = 0.07, 0.6
# Of the other views, and of the close-ups.
CUT_HAND_SHARES = 0.08, 0.7
CLOSE_FRAME_SHARES = 0.08, 0.4
MIN_HAND_SIZE = 9
# A hand counts from this visible share of its box, and is ignored between the two.
COUNTED_SHARE, VANISHED_SHARE = 0.45, 0.05
# Less will do if it is large, and is neither the wrist's end nor an empty corner of the box.
SLIVER_SHARE, MIN_SLIVER_SIZE, WRIST_OFFSET = 0.1, 18, 0.12
PROBES = 16
_PROBE_GRID = (np.mgrid[:PROBES, :PROBES].reshape(2, -1) + 0.5) / PROBES - 0.5
_IN_ELLIPSE = np.hypot(*_PROBE_GRID) < 0.5


@dataclass(frozen=True)
class Example:
    image: Path
    targets: np.ndarray
    weight: float = 1.0


class Scene(NamedTuple):
    pixels: np.ndarray
    clean: np.ndarray | None
    """The same picture, before the changes of colour and quality."""
    targets: np.ndarray


def visible_targets(view: View) -> np.ndarray:
    """The view's rows, each box cut down to its visible part, as people label it."""
    targets, (height, width) = view.targets.copy(), view.covered.shape
    axes = box_axes(targets[:, ANGLE]) * targets[:, None, 2:4]
    x, y = np.floor(axes @ _PROBE_GRID + targets[:, :2, None]).astype(int).transpose(1, 0, 2)
    is_inside = (x >= 0) & (x < width) & (y >= 0) & (y < height)
    seen = is_inside & (view.covered[y * is_inside, x * is_inside] > 0)
    share = seen.sum(1) / PROBES**2

    low = np.where(seen[:, None], _PROBE_GRID, 0.5).min(2) - 0.5 / PROBES
    high = np.where(seen[:, None], _PROBE_GRID, -0.5).max(2) + 0.5 / PROBES
    targets[:, :2] += (axes @ (low + high)[..., None])[..., 0] / 2
    targets[:, 2:4] *= np.abs(high - low)

    is_sliver = (
        (seen[:, _IN_ELLIPSE].mean(1) >= SLIVER_SHARE)
        & (box_size(targets) >= MIN_SLIVER_SIZE)
        & (seen @ _PROBE_GRID[1] < WRIST_OFFSET * seen.sum(1))
        & (targets[:, HAS_DIRECTION] > 0)
    )
    is_faint = ((share < COUNTED_SHARE) & ~is_sliver) | (box_size(targets) < MIN_HAND_SIZE)
    targets[is_faint & (targets[:, KIND] == HAND), KIND] = IGNORED
    return targets[(share > VANISHED_SHARE) & ~(is_faint & (targets[:, KIND] == HARD_NEGATIVE))]


def mosaic(size: int, random: np.random.Generator) -> list[tuple[slice, slice]]:
    """One, two or four cells that tile a scene. More views give a step more hands."""

    def halves() -> list[slice]:
        cut = round(random.uniform(0.35, 0.65) * size)
        return [slice(0, cut), slice(cut, size)]

    draw, whole = random.random(), slice(0, size)
    if draw < WHOLE_SHARE:
        return [(whole, whole)]
    is_halved = draw < WHOLE_SHARE + HALVED_SHARE
    cells = [
        (first, second) for first in halves() for second in ([whole] if is_halved else halves())
    ]
    return cells if random.random() < 0.5 else [(second, first) for first, second in cells]


class Scenes(torch.utils.data.Dataset):
    """Scene i depends on the seed and i alone, whatever the workers, ranks or restarts."""

    def __init__(
        self,
        examples: Sequence[Example],
        recipe: Recipe,
        pictures: ImageCache | None = None,
        clean: bool = False,
    ) -> None:
        self._examples, self._recipe, self._keeps_clean = examples, recipe, clean
        self._pictures = pictures or ImageCache()
        weights = np.cumsum([example.weight for example in examples])
        self._cumulative_share = weights / weights[-1]
        most = 1 + max(len(example.targets) for example in examples)
        self.rows = max(most, min(MOST_VIEWS * most, MOST_ROWS))
        """Every scene's targets fit in this many. A view that would add more is left grey."""

    def __getitem__(self, index: int) -> Scene:
        recipe, random = self._recipe, np.random.default_rng([self._recipe.seed, index])
        pixels = np.full((recipe.scene_size, recipe.scene_size, 3), GREY_BYTE, np.uint8)
        clean = pixels.copy() if self._keeps_clean else None
        targets = np.empty((0, COLUMNS), np.float32)
        for rows, columns in mosaic(recipe.scene_size, random):
            view = self._view((rows.stop - rows.start, columns.stop - columns.start), random)
            own = visible_targets(view)
            if len(targets) + len(own) > self.rows:
                continue
            own[:, :2] += columns.start, rows.start
            targets = np.concatenate([targets, own])
            recoloured = recolour(view.pixels, random, recipe.grey_share)
            cv2.copyTo(recoloured, view.covered, pixels[rows, columns])
            if clean is not None:
                cv2.copyTo(view.pixels, view.covered, clean[rows, columns])
        return Scene(degrade(pixels, random, recipe.jpeg_share), clean, targets)

    def _view(self, shape: tuple[int, int], random: np.random.Generator) -> View:
        view = self._unedited_view(shape, random)

        def sometimes(share: float, edit: Callable[..., None]) -> bool:
            hand = hand_edits.pick_hand(view, random) if random.random() < share else None
            if hand is not None:
                edit(view, hand, random)
            return hand is not None

        sometimes(GLOVE_SHARE, hand_edits.put_on_glove)
        sometimes(PAIR_SHARE, hand_edits.add_overlapping_hand)
        is_close = sometimes(CLOSE_UP_SHARE, hand_edits.come_closer)
        if random.random() < PASTED_SHARE:
            hand_edits.paste_onto(view, self._backdrop(shape, random), random)
        if not sometimes(CLOSE_FRAME_SHARES[is_close], hand_edits.frame_closely):
            sometimes(CUT_HAND_SHARES[is_close], hand_edits.cut_through_hand)
        return view

    def _backdrop(self, shape: tuple[int, int], random: np.random.Generator) -> View:
        if random.random() < PLAIN_BACKDROP_SHARE:
            return hand_edits.plain_backdrop(shape, random)
        view = self._unedited_view(shape, random)
        pixels = cv2.copyTo(view.pixels, view.covered, np.full_like(view.pixels, GREY_BYTE))
        return View(pixels, view.covered, visible_targets(view))

    def _unedited_view(self, shape: tuple[int, int], random: np.random.Generator) -> View:
        example = self._examples[self._cumulative_share.searchsorted(random.random())]
        image, scale = self._pictures[example.image]
        targets = example.targets.copy()
        targets[:, :4] *= scale
        return random_view(image, targets, shape, random)
