"""The feature pyramids that the SVM proposers scan."""

import math
from abc import ABC, abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import product

import numpy as np
import torch
from torch import Tensor

from handrot import ops
from handrot._opencv import cv2
from handrot.images import as_tensor
from handrot.networks.engine import Engine
from handrot.networks.proposer import STRIDES
from handrot.pipeline.canvas import scaled_canvas, tile_spans
from handrot.sliding.pyramid import pyramid

# By default the finest window fits a hand of 10 px, whose upright envelope is larger...
SMALLEST_WINDOW = 16.0
ENVELOPE_OVER_HAND = 1.3
# ...unless the first level would then have more pixels than this.
MOST_DEFAULT_PIXELS = 1_500_000
_MOST_ENLARGEMENT = 4.0


@dataclass(frozen=True)
class FeatureMap:
    """Features (1, C, H, W), and where their windows lie in the picture."""

    values: Tensor
    scale: float
    first_center: np.ndarray
    """x and y of the top left window."""
    step: float
    """From one window to the next, in the picture's pixels."""


class FeaturePyramid(ABC):
    """Sizes are in the pixels of a level. A template is square, and holds context round its box."""

    stride: int
    template_cells: int
    box_side: int
    steps_an_octave: int
    margin: int
    windows_to_network: int

    def first_scale(self, height: int, width: int, min_hand_size: float | None = None) -> float:
        usual = min(
            self.box_side / SMALLEST_WINDOW, math.sqrt(MOST_DEFAULT_PIXELS / height / width)
        )
        if min_hand_size is None:
            return usual
        asked = self.box_side / (ENVELOPE_OVER_HAND * min_hand_size)
        return max(usual, min(asked, _MOST_ENLARGEMENT))

    def window_budget(self, height: int, width: int, min_hand_size: float | None) -> int:
        """How many windows go on to the network: more, where more than usual is scanned."""
        pixels = height * width * self.first_scale(height, width, min_hand_size) ** 2
        return round(self.windows_to_network * max(1, pixels / MOST_DEFAULT_PIXELS))

    def maps(self, rgb: np.ndarray, first_scale: float) -> Iterator[FeatureMap]:
        # The last window is larger than the picture, for a hand that fills it.
        least = 2 * self.margin + self.box_side * 3 // 4
        for level in pyramid(rgb, first_scale, self.steps_an_octave, (least, least), self.margin):
            for (rows, _), (columns, _) in product(*map(tile_spans, level.pixels.shape[:2])):
                values, border = self._features(level.pixels[rows, columns])
                if min(values.shape[2:]) >= self.template_cells:
                    inset = (self.template_cells / 2 - border) * self.stride
                    center = level.to_image(np.array([columns.start, rows.start]) + inset)
                    yield FeatureMap(values, level.scale, center, self.stride / level.scale)

    @abstractmethod
    def _features(self, pixels: np.ndarray) -> tuple[Tensor, int]:
        """The features, and how many of their cells lie outside the pixels on each side."""


class HogPyramid(FeaturePyramid):
    """The HOG of the picture, and of its red minus its green, where skin of any tone stands out."""

    stride, template_cells, box_side, steps_an_octave, margin = 4, 9, 24, 3, 12
    windows_to_network = 300

    def _features(self, pixels: np.ndarray) -> tuple[Tensor, int]:
        redness = cv2.transform(pixels, np.array([[1.0, -1, 0, 128]]))
        images = (as_tensor(pixels)[None], torch.from_numpy(redness)[None, None])
        return torch.cat([ops.hog(image, self.stride) for image in images], 1), 0


class ConvPyramid(FeaturePyramid):
    """The finest map of the learned proposer's feature pyramid, which the coarser ones feed."""

    stride, template_cells, box_side, steps_an_octave, margin = STRIDES[0], 5, 40, 4, 0
    windows_to_network = 128

    def __init__(self, engine: Engine) -> None:
        self._engine = engine

    def _features(self, pixels: np.ndarray) -> tuple[Tensor, int]:
        rows, columns = (math.ceil(side / self.stride) + 2 for side in pixels.shape[:2])
        finest = self._engine.pyramid(as_tensor(scaled_canvas(pixels, 1))[None])[0]
        return finest[..., :rows, :columns], 1
