"""How hard the detector looks. The three presets share one set of weights."""

import math
from dataclasses import dataclass

PROPOSAL_OVERLAP = 0.6
FINAL_OVERLAP = 0.5
SECOND_PASS_FLOOR = 0.1
MAX_ENLARGEMENT = 2.0

_RELIABLE_HAND_SIZE = 20  # pixels of the network's input
_MAX_SMALL_HAND_ENLARGEMENT = 3.0
_WIDEST_SCALE_STEP = 4.0
_NARROWEST_SCALE_STEP = 1.25
_LONGEST_ASPECT = 4


@dataclass(frozen=True)
class Preset:
    sides: tuple[int, ...]
    """The proposer scans the picture once for each, with as many pixels as a 4:3 frame this wide."""
    proposal_floor: float
    max_proposals: int
    mirrored: bool = False
    """Both networks also see the mirror image, and their two answers are averaged."""
    second_pass: bool = False
    """The second stage looks again, at the box that it answered with."""
    frames_a_scan: int = 1
    """While a tracker follows its hands, the proposer runs on one frame in so many."""

    def scales(self, height: int, width: int, min_hand_size: float | None = None) -> list[float]:
        """The factors by which a picture is resized for the proposer, largest first."""
        extent = max(math.sqrt(height * width * 4 / 3), max(height, width) / _LONGEST_ASPECT)
        wanted = [min(side / extent, MAX_ENLARGEMENT) for side in self.sides]
        if min_hand_size is not None:
            scale = min(_RELIABLE_HAND_SIZE / min_hand_size, _MAX_SMALL_HAND_ENLARGEMENT)
            finest = max(wanted)
            while scale > finest:
                wanted.append(scale)
                scale /= _WIDEST_SCALE_STEP
        scales: list[float] = []
        for scale in sorted(wanted, reverse=True):
            if not scales or scale * _NARROWEST_SCALE_STEP < scales[-1]:
                scales.append(scale)
        return scales


PRESETS = {
    "fast": Preset((320,), proposal_floor=0.2, max_proposals=64, frames_a_scan=3),
    "balanced": Preset((640, 192), proposal_floor=0.08, max_proposals=512),
    "accurate": Preset(
        (1920, 960, 640, 320, 160),
        proposal_floor=0.05,
        max_proposals=1024,
        mirrored=True,
        second_pass=True,
    ),
}
