"""The first stage: anything that turns a picture into scored boxes."""

from typing import NamedTuple, Protocol

import numpy as np
from torch import Tensor


class Proposals(NamedTuple):
    boxes: Tensor
    """(N, 5) cx, cy, w, h, degrees, best first."""
    scores: Tensor
    """(N,) from 0 to 1."""

    def at_least(self, floor: float) -> "Proposals":
        count = np.count_nonzero(self.scores.numpy() >= floor)
        return self if count == len(self.scores) else Proposals(*(v[:count] for v in self))


class Proposer(Protocol):
    directed: bool
    """False if the boxes are upright whichever way the hand points."""

    def propose(self, rgb: np.ndarray) -> Proposals:
        """Boxes in the pixels of an (H, W, 3) uint8 picture."""
