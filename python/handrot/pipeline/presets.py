"""How hard the detector looks. The three presets share one set of weights."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from handrot.arrays import library_of
from handrot.images import MAX_PIXELS

DEFAULT_THRESHOLD = 0.4
MAX_ENLARGEMENT = 2.0

_RELIABLE_HAND_SIZE = 24  # pixels of the network's input
_MAX_SMALL_HAND_ENLARGEMENT = 3.0
_WIDEST_SCALE_STEP = 4.0
_NARROWEST_SCALE_STEP = 1.25
_MOST_FINER_SCALES = 8
_LONGEST_ASPECT = 4
_COARSE_FLOOR = 0.6


@dataclass(frozen=True)
class Preset:
    sides: tuple[int, ...]
    """The proposer scans the picture once for each, at the area of a 4:3 frame this wide.

    The widest comes first.
    """
    floors: tuple[float, float]
    """The score that makes a proposal of a small window, and of a large one.

    A hand of a dozen pixels gets a weak score even when it is real, and the refiner, which
    sees the full picture, can still tell. A weak score on a large window is seldom wrong.
    """
    mirrored: bool = False
    """Both networks also see the mirror image, and their two answers are averaged."""
    second_pass: bool = False
    """The refiner and the landmark network each look again, around their first answer."""
    frames_a_scan: int = 1
    """While a tracker follows its hands, the proposer runs on one frame in so many."""

    def scales(self, height: int, width: int, min_hand_size: float | None = None) -> list[float]:
        """The factors by which a picture is resized for the proposer, largest first."""
        if min_hand_size and height * width * _small_hand_scale(min_hand_size) ** 2 > MAX_PIXELS:
            raise ValueError(
                f"min_hand_size={min_hand_size} would enlarge {width}x{height} pixels past the "
                f"limit of {MAX_PIXELS // 10**6} megapixels"
            )
        scales = self.padded_scales(np.float64(height), np.float64(width), min_hand_size)
        return [float(scale) for scale in scales if scale]

    def padded_scales(self, height: Any, width: Any, min_hand_size: float | None) -> list[Any]:
        """`scales` among zeros. The sides are scalars of numpy or torch, and no branch is taken."""
        library = library_of(height)
        longer = library.maximum(height, width)
        extent = library.maximum(library.sqrt(height * width * 4 / 3), longer / _LONGEST_ASPECT)
        largest = library.full_like(extent, MAX_ENLARGEMENT)
        wanted = [library.minimum(side / extent, largest) for side in self.sides]
        if min_hand_size is not None:
            finest = _small_hand_scale(min_hand_size)
            finer = [finest / _WIDEST_SCALE_STEP**step for step in range(_MOST_FINER_SCALES)]
            wanted = [(wanted[0] < scale) * scale for scale in finer] + wanted
        scales, last = [], library.full_like(extent, math.inf)
        for scale in wanted:
            is_new = (scale > 0) & (scale * _NARROWEST_SCALE_STEP < last)
            scales.append(scale * is_new)
            last = library.where(is_new, scale, last)
        return scales

    def floor_logits(self, is_finest_scale: bool) -> tuple[float, float]:
        """`floors` as logits. At the other scales, small windows are left to the finest."""
        small, large = self.floors if is_finest_scale else (_COARSE_FLOOR, self.floors[1])
        return math.log(small / (1 - small)), math.log(large / (1 - large))


def _small_hand_scale(min_hand_size: float) -> float:
    return min(_RELIABLE_HAND_SIZE / min_hand_size, _MAX_SMALL_HAND_ENLARGEMENT)


PRESETS = {
    "fast": Preset((320,), floors=(0.12, 0.26), frames_a_scan=3),
    "balanced": Preset((640, 160), floors=(0.11, 0.115)),
    "accurate": Preset((1920, 640, 320, 160), floors=(0.1, 0.1), mirrored=True, second_pass=True),
}


@dataclass(frozen=True)
class Search:
    """What to look for, and how hard."""

    preset: Preset
    proposals: str
    min_hand_size: float | None

    @property
    def has_directed_proposals(self) -> bool:
        """The SVM proposers give upright boxes, whichever way a hand points."""
        return self.proposals == "learned"
