"""Fits HOG templates: views of the positives, random negatives, then rounds of hard negatives."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np
import torch
from tqdm import tqdm

from handrot import ops
from handrot.sliding.examples import Positive
from handrot.sliding.mining import HardestWindows, random_windows
from handrot.sliding.pyramid import grey_hog, pyramid
from handrot.sliding.svm import LinearSvm
from handrot.sliding.template import CASCADE_CELL_RATIOS, CHANNELS, Template
from handrot.sliding.views import edges_lie_at_the_rim, enlarged_mosaic, random_view

SVM_COST = 0.004
POSITIVE_VIEWS = 13_000
MOST_VIEWS_EACH = 40
RANDOM_NEGATIVES = 10_000
HARD_NEGATIVES_A_ROUND = 6_000
SCENE_PIXELS_A_ROUND = 60_000_000
LONGEST_ASPECT = 4
# A scanned window has real pixels around it. A crop has none, so its rim plays that part.
INNER_SHARE_OF_CROP = 5 / 6
# The coarse stage lets through at least these shares of the positives, and of random windows.
COARSE_RECALL = 0.95
COARSE_PASS_RATE = 0.2
MIDDLE_THRESHOLD = -0.95
# Margins become scores on which 0 suits most uses, and -1 (a margin of -1.5) misses little.
MARGIN_AT_ZERO_SCORE = 0.5
SCORE_PER_MARGIN = 0.5

_SMALLEST_VIEWS = 2_000
_VIEWS_AT_ONCE = 256
_SPARE_CELLS = 2  # around a view, because a cell's value depends on its neighbours
_PEAKS_A_LEVEL = 50
_MINING_STEPS = 4
_MOSAICS, _MOSAIC_LENGTH = 100, 7
_PART_ENLARGEMENTS = (2.0, 4.0)


def choose_window(
    positives: list[Positive], shorter_side: int, multiple: int
) -> tuple[tuple[int, int], tuple[float, float]]:
    """The window, shaped like the median object, and that object's size when it fills it."""
    aspect = float(np.median([each.size[0] / each.size[1] for each in positives]))
    shape = np.array([max(aspect, 1), max(1 / aspect, 1)])
    sides = shorter_side * shape * min(1, LONGEST_ASPECT / shape.max())
    window = np.maximum(np.round(sides / multiple), 2).astype(int) * multiple
    sample = positives[:: len(positives) // 500 + 1]
    are_crops = all(np.allclose(each.size, each.pixels.shape[::-1]) for each in sample)
    if are_crops and not edges_lie_at_the_rim(sample, INNER_SHARE_OF_CROP):
        sides /= INNER_SHARE_OF_CROP
    return (int(window[0]), int(window[1])), (float(sides[0]), float(sides[1]))


@dataclass
class Trainer:
    positives: list[Positive]
    scenes: list[np.ndarray]
    window: tuple[int, int]
    object_size: tuple[float, float]
    mirror: bool
    mining_rounds: int
    rng: np.random.Generator
    progress: bool

    def fit_cascade(self, finest_cell: int) -> tuple[Template, ...]:
        coarse_cell, middle_cell, _ = (ratio * finest_cell for ratio in CASCADE_CELL_RATIOS)
        # The coarse stage sees the picture at half size. It only has to reject easy windows, and
        # mining would make it worse at that.
        halved = replace(
            self,
            window=(self.window[0] // 2, self.window[1] // 2),
            object_size=(self.object_size[0] / 2, self.object_size[1] / 2),
            mining_rounds=0,
        )
        coarse = halved._as_coarse_gate(halved.fit(middle_cell, f"Cell {coarse_cell}"))
        middle = replace(self.fit(middle_cell), threshold=MIDDLE_THRESHOLD)
        return replace(coarse, cell_size=coarse_cell), middle, self.fit(finest_cell)

    def fit(self, cell_size: int, title: str = "") -> Template:
        shape = (1, CHANNELS, self.window[1] // cell_size, self.window[0] // cell_size)
        views = min(POSITIVE_VIEWS, max(MOST_VIEWS_EACH * len(self.positives), _SMALLEST_VIEWS))
        negatives = RANDOM_NEGATIVES + self.mining_rounds * HARD_NEGATIVES_A_ROUND
        svm = LinearSvm(math.prod(shape), 2 * views + negatives, self.rng)
        with tqdm(
            desc=title or f"Cell {cell_size}",
            total=self.mining_rounds + 1,
            unit="round",
            disable=not self.progress,
        ) as bar:
            for features in self._views(cell_size, views):
                svm.add(features.numpy(), positive=True, cost=SVM_COST)
                if self.mirror:
                    svm.add(ops.hog_mirror(features).numpy(), positive=True, cost=SVM_COST)
            windows = self._random_negatives(cell_size, shape)
            for rounds_left in reversed(range(self.mining_rounds + 1)):
                svm.add(windows, positive=False, cost=SVM_COST)
                weights, bias = svm.fit()
                template = Template(
                    cell_size,
                    torch.from_numpy(weights).view(shape),
                    torch.tensor([bias], dtype=torch.float32),
                )
                bar.set_postfix(negatives_added=len(windows), refresh=False)
                bar.update()
                if rounds_left:
                    windows = self._hard_negatives(template)
        return replace(
            template,
            weights=template.weights * SCORE_PER_MARGIN,
            bias=(template.bias - MARGIN_AT_ZERO_SCORE) * SCORE_PER_MARGIN,
        )

    def _as_coarse_gate(self, template: Template) -> Template:
        """Views of the training objects flatter a small set, so the scenes bound the gate too."""
        views = torch.cat(list(self._views(template.cell_size, _SMALLEST_VIEWS)))
        clutter = torch.from_numpy(self._random_negatives(template.cell_size, views.shape))
        threshold = min(
            np.quantile(template.score(views).numpy(), 1 - COARSE_RECALL),
            np.quantile(template.score(clutter).numpy(), 1 - COARSE_PASS_RATE),
        )
        return replace(template, threshold=float(threshold))

    def _views(self, cell_size: int, count: int) -> Iterator[torch.Tensor]:
        canvas = np.add(self.window, 2 * _SPARE_CELLS * cell_size)
        object_size, inner = np.array(self.object_size), slice(_SPARE_CELLS, -_SPARE_CELLS)
        order = np.resize(self.rng.permutation(len(self.positives)), count)
        for part in np.split(order, range(_VIEWS_AT_ONCE, count, _VIEWS_AT_ONCE)):
            views = [
                random_view(self.positives[index], object_size, canvas, cell_size, self.rng)
                for index in part
            ]
            yield grey_hog(np.stack(views), cell_size)[..., inner, inner]

    def _random_negatives(self, cell_size: int, shape: tuple[int, ...]) -> np.ndarray:
        scenes = self._some_scenes()
        found = []
        for scene in scenes:
            maps = list(self._feature_maps(scene, cell_size, 2 ** self.rng.uniform(0, 1), steps=1))
            count = math.ceil(RANDOM_NEGATIVES / len(scenes) / max(len(maps), 1))
            found += [random_windows(each.numpy()[0], shape, count, self.rng) for each in maps]
        if not found:
            raise ValueError(
                "every negative is smaller than the window, {}x{}".format(*self.window)
            )
        return self.rng.permutation(np.concatenate(found))[:RANDOM_NEGATIVES]

    def _hard_negatives(self, template: Template) -> np.ndarray:
        hardest = HardestWindows(HARD_NEGATIVES_A_ROUND, template.weights.shape)

        def mine(picture: np.ndarray, first_scale: float, last_scale: float = 0) -> None:
            for features in self._feature_maps(
                picture, template.cell_size, first_scale, _MINING_STEPS, last_scale
            ):
                scores = template.score(features).numpy()[0, 0]
                hardest.offer(features.numpy()[0], scores, _PEAKS_A_LEVEL)

        # Each round sees the scenes at new scales and turned another way, which gives new windows.
        for scene in self._some_scenes():
            turned = np.rot90(scene[:, :: self.rng.choice([1, -1])], int(self.rng.integers(4)))
            mine(np.ascontiguousarray(turned), 2 ** self.rng.uniform(0, 0.5))
        # Scenes without the object never show its parts, which a scan meets on every large one.
        least, most = _PART_ENLARGEMENTS
        for _ in range(min(_MOSAICS, len(self.positives))):
            chosen = [
                self.positives[i]
                for i in self.rng.integers(len(self.positives), size=_MOSAIC_LENGTH)
            ]
            enlargement = most * 2 ** -self.rng.uniform(0, 1 / _MINING_STEPS)
            mosaic = enlarged_mosaic(chosen, np.array(self.object_size) * enlargement)
            mine(mosaic, 1, least / enlargement)
        return hardest.take()

    def _some_scenes(self) -> list[np.ndarray]:
        order = self.rng.permutation(len(self.scenes))
        pixels = np.cumsum([self.scenes[index].size for index in order])
        return [self.scenes[index] for index in order[pixels <= SCENE_PIXELS_A_ROUND]]

    def _feature_maps(
        self,
        picture: np.ndarray,
        cell_size: int,
        first_scale: float,
        steps: int,
        last_scale: float = 0,
    ) -> Iterator[torch.Tensor]:
        for level in pyramid(picture, first_scale, steps, self.window, margin=cell_size):
            if level.scale < last_scale:
                return
            yield grey_hog(level.pixels, cell_size)
