"""The final score, the threshold, and the removal of second boxes on one hand."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
import torch

from handrot import ops
from handrot.hands import Hands
from handrot.pipeline.propose import Proposals

FINAL_OVERLAP = 0.55


class Found(NamedTuple):
    """The hands of a batch, best first, and the proposal that each came from."""

    hands: Hands
    proposals: Proposals

    def take(self, index: np.ndarray) -> "Found":
        return Found(self.hands[index], self.proposals.take(index))

    def by_image(self, count: int) -> list[Hands]:
        if count == 1:
            return [self.hands]
        return [self.hands[self.proposals.owners == image] for image in range(count)]


def final_scores(proposer_scores: np.ndarray, refiner_scores: np.ndarray | float) -> np.ndarray:
    return (proposer_scores * refiner_scores) ** 0.5


def could_reach(threshold: float, proposals: Proposals) -> Proposals:
    """The proposals that would pass the threshold if the refiner were certain of them."""
    return proposals.take(final_scores(proposals.scores, 1.0) >= threshold)


def suppress(threshold: float, proposals: Proposals, refined: Hands) -> Found:
    """Few boxes are left by now, so the host is quicker at this than a GPU."""
    scores = final_scores(proposals.scores, refined.score)
    bounds, ranks, owners = map(torch.from_numpy, (refined.xyxy, scores, proposals.owners))
    kept = ops.batched_nms(bounds, ranks, owners, FINAL_OVERLAP).numpy()
    return Found(replace(refined, score=scores), proposals).take(kept[scores[kept] >= threshold])
