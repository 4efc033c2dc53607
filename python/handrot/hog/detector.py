"""A sliding-window detector for any rigid object."""

import math
import os
from collections.abc import Iterable, Sequence
from numbers import Integral
from typing import TYPE_CHECKING

import numpy as np
import torch

from handrot import ops
from handrot.images import Color, ImageLike
from handrot.sliding.objects import Objects, merge_windows
from handrot.sliding.pyramid import pyramid, to_grey
from handrot.sliding.scan import PATCH_SPARE_CELLS, scan_cascade, scan_densely
from handrot.sliding.template import (
    CASCADE_CELL_RATIOS,
    Template,
    check_stages,
    read_templates,
    write_templates,
)
from handrot.threads import torch_threads, usable_threads

if TYPE_CHECKING:
    from handrot.formats import Sample
    from handrot.hog.inputs import Images

DEFAULT_THRESHOLD = 0.0
LOWEST_SCORE = -1.0
STEPS_AN_OCTAVE = 6
SMALLEST_SHARE_OF_WINDOW = 2 / 3
MOST_ENLARGEMENT = 4.0
# Enlarging adds windows but no detail, so a score from such a level is worth less.
ENLARGEMENT_PENALTY = 0.2
# By default a large photo is not enlarged past this, which bounds the time and memory of a scan.
ENLARGED_PIXELS = 16_000_000
MOST_LEVEL_PIXELS = 320_000_000
MOST_CELLS_A_SIDE = 24


class HogDetector:
    """HOG and linear SVMs in a sliding window. It can be shared between threads and pickled.

    Attributes:
        templates: one, or the three stages of a cascade from coarse to fine.
        object_size: width and height of the box that is reported for a window at scale 1.
    """

    def __init__(self, templates: Sequence[Template], object_size: tuple[float, float]) -> None:
        self.templates, self.object_size = tuple(templates), object_size
        check_stages(self.templates, object_size)

    @classmethod
    def train(
        cls,
        positives: "Images | Iterable[Sample]",
        negatives: "Images",
        *,
        window: int = 36,
        cell_size: int = 3,
        cascade: bool = True,
        mirror: bool = True,
        mining_rounds: int = 4,
        seed: int = 0,
        progress: bool = True,
    ) -> "HogDetector":
        """Learn an object. Pictures are read as grey.

        Args:
            positives: a folder or a list of crops that each show one object; or annotated images,
                as a dataset's path or the samples of `handrot.formats.read_dataset`.
            negatives: a folder or a list of scenes without the object.
            window: the window's shorter side in pixels. Its shape follows the median object.
            cell_size: the side of a HOG cell in pixels; for a cascade, of the finest.
            cascade: also train stages with cells two and four times as large, to scan faster.
            mirror: also learn from mirror images. Turn it off for letters and the like.
            mining_rounds: how often to add the negatives that the detector mistakes, and refit.
        """
        from handrot.hog.inputs import read_positives, read_scenes
        from handrot.sliding.training import Trainer, choose_window

        _check_whole("cell_size", cell_size, 2, 32)
        _check_whole("mining_rounds", mining_rounds, 0, 20)
        coarsest_cell = cell_size * (CASCADE_CELL_RATIOS[0] if cascade else 1)
        _check_whole(
            f"with cell_size={cell_size} and cascade={cascade}, window",
            window,
            2 * coarsest_cell,
            MOST_CELLS_A_SIDE * cell_size,
        )
        objects, scenes = read_positives(positives, progress), read_scenes(negatives, progress)
        shape, object_size = choose_window(objects, window, coarsest_cell)
        rng = np.random.default_rng(seed)
        trainer = Trainer(objects, scenes, shape, object_size, mirror, mining_rounds, rng, progress)
        with torch_threads(usable_threads(None)):
            stages = trainer.fit_cascade(cell_size) if cascade else [trainer.fit(cell_size)]
        return cls(stages, object_size)

    @classmethod
    def load(cls, path: str | os.PathLike) -> "HogDetector":
        return cls(*read_templates(path))

    def save(self, path: str | os.PathLike) -> None:
        """Write a versioned safetensors file."""
        write_templates(path, self.templates, self.object_size)

    def dense(self) -> "HogDetector":
        """The finest template alone, scored at every position."""
        return HogDetector(self.templates[-1:], self.object_size)

    def detect(
        self,
        image: ImageLike,
        threshold: float = DEFAULT_THRESHOLD,
        *,
        min_size: float | None = None,
        color: Color = "rgb",
        threads: int | None = None,
    ) -> Objects:
        """The objects in a path, encoded bytes, a numpy array, a PIL image or a torch tensor.

        Args:
            threshold: the lowest score that is kept. It changes nothing else; -1 keeps everything.
            min_size: the shorter side, in pixels, of the smallest object to look for. The default
                is two thirds of the window's. Twice the size takes a quarter of the time.
            threads: the default follows `torch.get_num_threads()`.
        """
        if math.isnan(threshold):
            raise ValueError("threshold must be a number, got NaN")
        if threads is not None:
            _check_whole("threads", threads, 1, 4096)
        grey = to_grey(image, color)
        with torch.inference_mode(), torch_threads(usable_threads(threads)):
            windows = self._scan(grey, self._first_scale(grey.size, min_size))
            half = np.divide(self.object_size, 2) / windows[:, 2:3]
            xyxy = np.hstack([windows[:, :2] - half, windows[:, :2] + half], dtype=np.float32)
            scores = windows[:, 3] - ENLARGEMENT_PENALTY * np.log(windows[:, 2]).clip(0)
            objects = merge_windows(xyxy, scores.astype(np.float32))
        return objects[objects.score >= threshold]

    def draw_template(self, side: int = 252) -> np.ndarray:
        """Each stage's positive weights as HOG glyphs, side by side: a grey uint8 picture."""
        finest_rows = self.templates[-1].weights.shape[2]
        pixels_a_cell = max(side // finest_rows, 9)
        pictures = [
            ops.hog_glyphs(each.weights[0], pixels_a_cell * finest_rows // each.weights.shape[2])
            for each in self.templates
        ]
        return (torch.cat(pictures, 1) * 255).round().byte().numpy()

    def _first_scale(self, pixels: int, min_size: float | None) -> float:
        side = min(self.object_size)
        if min_size is None:
            wanted = side / (SMALLEST_SHARE_OF_WINDOW * min(self.templates[-1].window))
            return min(wanted, max(1, math.sqrt(ENLARGED_PIXELS / pixels)))
        least = side / min(MOST_ENLARGEMENT, math.sqrt(MOST_LEVEL_PIXELS / pixels))
        if not least <= min_size < math.inf:
            raise ValueError(
                f"min_size is at least {math.ceil(least)} pixels for this model and image, "
                f"got {min_size}"
            )
        return side / min_size

    def _scan(self, grey: np.ndarray, first_scale: float) -> np.ndarray:
        finest = self.templates[-1]
        if len(self.templates) == 1:
            margin = min(finest.window) // 6
            levels = pyramid(grey, first_scale, STEPS_AN_OCTAVE, finest.window, margin)
            return scan_densely(levels, finest, LOWEST_SCORE)
        margin = PATCH_SPARE_CELLS * finest.cell_size
        patch = (finest.window[0] + 2 * margin, finest.window[1] + 2 * margin)
        levels = pyramid(grey, first_scale, STEPS_AN_OCTAVE, patch, margin)
        return scan_cascade(list(levels), self.templates, STEPS_AN_OCTAVE, LOWEST_SCORE)

    def __repr__(self) -> str:
        cells = [template.cell_size for template in self.templates]
        return f"HogDetector(window={self.templates[-1].window}, cells={cells})"


def _check_whole(name: str, value: int, least: int, most: int) -> None:
    if not (isinstance(value, Integral) and least <= value <= most):
        raise ValueError(f"{name} is a whole number from {least} to {most}, got {value!r}")
