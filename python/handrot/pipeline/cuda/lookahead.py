"""Starts the networks on the patches that one picture's later steps are likely to ask for.

The GPU then goes from the proposer to the landmarks without waiting for the host. The steps still
decide everything: a guess is used only if it holds every square that a step asks for.
"""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from handrot.arrays import join
from handrot.networks import landmarks, refiner
from handrot.pipeline.cuda.graphs import Graphs
from handrot.pipeline.cuda.patches import run_on_device
from handrot.pipeline.cuda.transfers import Download
from handrot.pipeline.landmarks import Landmarker
from handrot.pipeline.refine import Refiner, decode_views
from handrot.pipeline.runner import PatchNetwork, Pending
from handrot.pipeline.suppress import final_scores

PROPOSALS_AHEAD, HANDS_AHEAD = 16, 8
_SAME_SQUARE = 0.01  # pixels and degrees, since the host and the GPU round differently


class Guess(NamedTuple):
    squares: np.ndarray
    outputs: np.ndarray

    def outputs_for(self, squares: np.ndarray) -> np.ndarray | None:
        same = (abs(squares[:, None] - self.squares) < _SAME_SQUARE).all(2)
        return self.outputs[same.argmax(1)] if same.any(1).all() else None


class Lookahead:
    def __init__(self, graphs: Graphs, refine: Refiner, locate: Landmarker | None) -> None:
        self._graphs = graphs
        self._stages: list = [(_refiner_squares, refine.network, refiner.PATCH_SIZE)]
        if locate:
            self._stages.append((_landmark_squares, locate.network, locate.patch_size))

    def __call__(
        self, image: Tensor, proposals: Tensor, guesses: dict[PatchNetwork, Guess]
    ) -> Pending[np.ndarray]:
        """The (1, N, 6) proposals, which a graph has made. The same read fills in `guesses`."""
        results = [proposals]
        for choose, network, size in self._stages:
            squares = self._graphs.run(choose, *results[::2])
            results += squares, run_on_device(self._graphs, network, size, image, squares)
        download = Download(torch.cat([result.flatten() for result in results]))

        def wait() -> np.ndarray:
            parts = np.split(download.wait(), np.cumsum([each.numel() for each in results[:-1]]))
            arrays = [part.reshape(each.shape) for part, each in zip(parts, results, strict=True)]
            networks = (network for _, network, _ in self._stages)
            guesses.update(zip(networks, map(Guess, arrays[1::2], arrays[2::2]), strict=True))
            return arrays[0]

        return wait


def _refiner_squares(proposals: Tensor) -> Tensor:
    """Rows of NaN give grey patches, and match no square."""
    return refiner.patch_boxes(proposals[0, :PROPOSALS_AHEAD, :5])


def _landmark_squares(proposals: Tensor, views: Tensor) -> Tensor:
    proposals = proposals[0, :PROPOSALS_AHEAD]
    estimates = decode_views(proposals[:, :5], views)
    scores = final_scores(proposals[:, 5], estimates[:, 6]).nan_to_num(0)
    best = estimates.index_select(0, scores.topk(min(HANDS_AHEAD, len(scores))).indices)
    return landmarks.patch_boxes(join(best[:, :4], best[:, 5:6]))
