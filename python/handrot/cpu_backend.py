"""The pipeline on a CPU."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from functools import cached_property, partial

import numpy as np
import torch
from torch import Tensor

from handrot import ops
from handrot.backend import Search
from handrot.channel_order import propose_in_better_order
from handrot.geometry import envelope
from handrot.images import Color, ImageLike, as_tensor, detached, to_rgb
from handrot.networks import HandModel, ModelFile
from handrot.networks.engine import Engine, TorchEngine
from handrot.networks.onnx_engine import OnnxEngine
from handrot.networks.rotation_aware import PATCH_SIZE, Refined, patch_boxes
from handrot.parallel import map_ahead
from handrot.presets import FINAL_OVERLAP, SECOND_PASS_FLOOR
from handrot.proposals import Proposals, Proposer
from handrot.proposals.learned import LearnedProposer
from handrot.proposals.svm import SvmProposer
from handrot.refinement import final_scores, look_again, refine_patches
from handrot.threads import torch_threads

_PATCHES_A_BATCH = 8  # more would spill from the cache


class CpuBackend:
    """A `Backend` whose pictures are (H, W, 3) uint8 RGB arrays."""

    def __init__(self, file: ModelFile, search: Search, threads: int) -> None:
        self._file, self._search, self._threads = file, search, threads
        self.engine: Engine = (
            OnnxEngine(file, threads) if file.graphs else TorchEngine(HandModel.load(file))
        )
        self.proposer = self._build_proposer()
        # Beside the ONNX engine the other steps are small, and two pools slow each other down.
        self._torch_threads = 1 if file.graphs and search.proposals == "learned" else threads

    def _build_proposer(self) -> Proposer:
        if self._search.proposals != "learned":
            return SvmProposer.named(
                self._search.proposals, self._file, self.engine, self._search.min_hand_size
            )
        return LearnedProposer(
            self._file, self.engine, self._search.preset, self._search.min_hand_size
        )

    def load(self, image: ImageLike, color: Color) -> np.ndarray:
        return to_rgb(image, color)

    def propose(self, picture: np.ndarray) -> Proposals:
        with self._running():
            return self.proposer.propose(picture)

    def judge(self, picture: np.ndarray, proposals: Proposals) -> tuple[Refined, np.ndarray]:
        with self._running():
            return self._judge(as_tensor(picture), proposals)

    def find(self, picture: np.ndarray, threshold: float) -> Refined:
        with self._running():
            if self._search.doubts_channel_order:
                picture, proposals = propose_in_better_order(self.proposer.propose, picture)
            else:
                proposals = self.proposer.propose(picture)
            # The final score is at most the root of the proposal's.
            return self._judge(as_tensor(picture), proposals.at_least(threshold**2))[0]

    def find_many(
        self, images: Iterable[ImageLike], color: Color, threshold: float
    ) -> Iterator[Refined]:
        """One image a thread, which is faster than splitting each between them."""
        worker = self._single_threaded

        def find(image: ImageLike) -> Refined:
            return worker.find(to_rgb(image, color), threshold)

        if self._threads == 1:
            return map(find, images)
        return map_ahead(find, map(detached, images), self._threads, 2 * self._threads)

    @cached_property
    def _single_threaded(self) -> "CpuBackend":
        return self if self._threads == 1 else CpuBackend(self._file, self._search, 1)

    @contextmanager
    def _running(self) -> Iterator[None]:
        with torch.inference_mode(), torch_threads(self._torch_threads):
            yield

    def _judge(self, image: Tensor, proposals: Proposals) -> tuple[Refined, np.ndarray]:
        refined = self._refine(image, proposals.boxes.numpy())
        if self._search.preset.second_pass or not self.proposer.directed:
            survivors = refined.scores > SECOND_PASS_FLOOR
            answers = Refined(*(values[survivors] for values in refined))
            again = look_again(partial(self._refine, image), answers, self.proposer.directed)
            for first, second in zip(refined, again, strict=True):
                first[survivors] = second
        scores = final_scores(proposals.scores.numpy(), refined.scores)
        bounds = torch.from_numpy(envelope(refined.boxes))
        kept = ops.nms(bounds, torch.from_numpy(scores), FINAL_OVERLAP).numpy()
        return Refined(refined.boxes[kept], refined.knuckle_angles[kept], scores[kept]), kept

    def _refine(self, image: Tensor, boxes: np.ndarray) -> Refined:
        if len(boxes) > _PATCHES_A_BATCH:
            starts = range(0, len(boxes), _PATCHES_A_BATCH)
            parts = [self._refine(image, boxes[n : n + _PATCHES_A_BATCH]) for n in starts]
            return Refined(*map(np.concatenate, zip(*parts, strict=True)))
        if len(boxes) == 0:
            return Refined(boxes, boxes[:, 0], boxes[:, 0])
        patches = ops.upright_patches(image, torch.from_numpy(patch_boxes(boxes)), PATCH_SIZE)
        return refine_patches(self.engine, patches, boxes, self._search.preset.mirrored)
