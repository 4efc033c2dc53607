"""The final score, the threshold, and the removal of second boxes on one hand."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
import torch

from handrot import ops
from handrot.hands import Hands
from handrot.pipeline.propose import Proposals

FINAL_OVERLAP = 0.55
_SAME_LANDMARKS = 0.15  # their mean distance, over the length of the hand


class Found(NamedTuple):
    """The hands of a batch, best first, and the proposal that each came from."""

    hands: Hands
    proposals: Proposals

    def take(self, index: np.ndarray) -> "Found":
        return Found(self.hands[index], self.proposals.take(index))

    def by_image(self, sizes: list[tuple[int, int]]) -> list[Hands]:
        if len(sizes) == 1:
            return [replace(self.hands, image_size=sizes[0])]
        owners = self.proposals.owners
        return [replace(self.hands[owners == n], image_size=size) for n, size in enumerate(sizes)]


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


def merge_same_landmarks(found: Found) -> Found:
    """Of two detections with the same landmarks, keeps the better."""
    points, owners = found.hands.landmarks, found.proposals.owners
    if points is None or len(points) < 2:
        return found
    reach, centers = _SAME_LANDMARKS * np.ptp(points, axis=1).max(1), points.mean(1)
    # The mean distance between two sets of points is at least that between their centres.
    gaps = np.hypot(*(axis[:, None] - axis for axis in centers.T))
    better, worse = ((gaps < reach[:, None]) & (owners[:, None] == owners)).nonzero()
    if len(better) == len(points):
        return found
    distances = np.linalg.norm(points[better] - points[worse], axis=2).mean(1)
    same = (better < worse) & (distances < reach[better])
    kept = np.ones(len(points), bool)
    for first, second in zip(better[same], worse[same], strict=True):
        kept[second] &= not kept[first]
    return found.take(kept)
