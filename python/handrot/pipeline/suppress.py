"""The final score, the threshold, and the removal of second boxes on one hand."""

from typing import NamedTuple

import numpy as np
import torch

from handrot import ops
from handrot.arrays import Array, library_of
from handrot.hands import Hands
from handrot.pipeline.propose import Proposals

FINAL_OVERLAP = 0.55
_BETWEEN_SHARE = 0.2  # of a box's area, that each of two better ones covers
_SURE_SCORE = 0.7
_SAME_LANDMARKS = 0.15  # their mean distance, over the length of the hand


class Found(NamedTuple):
    """The hands of a batch, best first, and the proposal that each came from."""

    hands: Hands
    proposals: Proposals

    def take(self, index: np.ndarray) -> "Found":
        return Found(self.hands[index], self.proposals.take(index))

    def by_image(self, sizes: list[tuple[int, int]]) -> list[Hands]:
        if len(sizes) == 1:
            return [self.hands._replace(image_size=sizes[0])]
        owners = self.proposals.owners
        return [self.hands[owners == n]._replace(image_size=size) for n, size in enumerate(sizes)]


def final_scores(proposer_scores: Array, refiner_scores: Array | float) -> Array:
    return (proposer_scores * refiner_scores) ** 0.5


def could_reach(threshold: float, proposals: Proposals) -> Proposals:
    """The proposals that would pass the threshold if the refiner were certain of them."""
    return proposals.take(final_scores(proposals.scores, 1.0) >= threshold)


def suppress(threshold: float, proposals: Proposals, refined: Hands) -> Found:
    """Few boxes are left by now, so the host is quicker at this than a GPU."""
    scores = final_scores(proposals.scores, refined.score)
    bounds, ranks, owners = map(torch.from_numpy, (refined.xyxy, scores, proposals.owners))
    kept = ops.batched_nms(bounds, ranks, owners, FINAL_OVERLAP).numpy()
    kept = kept[scores[kept] >= threshold]
    if len(kept) > 2:
        kept = kept[~is_between(refined.boxes[kept], scores[kept], proposals.owners[kept])]
    return Found(refined._replace(score=scores), proposals).take(kept)


def is_between(boxes: Array, scores: Array, owners: Array | None = None) -> Array:
    """Which doubtful boxes lie on two better ones, and so are made of parts of two close hands.

    Each box counts as a square of its shorter side, so that a row of slim hands does not overlap.
    """
    library = library_of(boxes)
    half = library.minimum(boxes[:, 2], boxes[:, 3]) / 2
    across, down = (
        (library.minimum(high[:, None], high) - library.maximum(low[:, None], low)).clip(0)
        for low, high in ((boxes[:, axis] - half, boxes[:, axis] + half) for axis in range(2))
    )
    is_covered = across * down > _BETWEEN_SHARE * (2 * half[:, None]) ** 2
    if owners is not None:
        is_covered = is_covered & (owners[:, None] == owners)
    return (scores < _SURE_SCORE) & ((is_covered & (scores[:, None] < scores)).sum(1) > 1)


def merge_same_landmarks(found: Found) -> Found:
    """Of two detections with the same landmarks, keeps the better."""
    points, owners = found.hands.landmarks, found.proposals.owners
    if points is None or len(points) < 2:
        return found
    better, worse = same_landmarks(points)
    if not len(better):
        return found
    kept = np.ones(len(points), bool)
    for first, second in zip(better, worse, strict=True):
        kept[second] &= not (kept[first] and owners[first] == owners[second])
    return found.take(kept)


def same_landmarks(points: Array) -> tuple[Array, Array]:
    """The earlier and the later index of each pair of hands whose (N, 21, 2) points agree."""
    library = library_of(points)
    reach = _SAME_LANDMARKS * library.amax(library.amax(points, 1) - library.amin(points, 1), 1)
    # The mean distance between two sets of points is at least that between their centres.
    x, y = (points[..., axis].mean(1) for axis in range(2))
    better, worse = library.where(
        (x[:, None] - x) ** 2 + (y[:, None] - y) ** 2 < reach[:, None] ** 2
    )
    distances = library.sqrt(((points[better] - points[worse]) ** 2).sum(2)).mean(1)
    same = (better < worse) & (distances < reach[better])
    return better[same], worse[same]
