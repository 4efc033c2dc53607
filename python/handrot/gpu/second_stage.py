"""The rotation-aware network and the final suppression, for a batch of pictures."""

import math
from collections.abc import Sequence
from functools import partial
from itertools import accumulate, pairwise

import numpy as np
import torch
from torch import Tensor

from handrot import ops
from handrot.geometry import envelope
from handrot.gpu.graphs import Graphs, bucket
from handrot.gpu.pictures import Stack
from handrot.gpu.transfers import upload
from handrot.networks.engine import Engine
from handrot.networks.rotation_aware import PATCH_SIZE, Refined, patch_boxes
from handrot.presets import FINAL_OVERLAP, SECOND_PASS_FLOOR, Preset
from handrot.refinement import final_scores, look_again, refine_patches

PATCH_COUNTS = (8, 32, 64, 128, 256, 512)


class SecondStage:
    def __init__(self, engine: Engine, preset: Preset, directed: bool, graphs: Graphs) -> None:
        self._engine, self._graphs = engine, graphs
        self._preset, self._directed = preset, directed

    def __call__(
        self, stacks: Sequence[Stack], proposals: Sequence[np.ndarray]
    ) -> tuple[Tensor, Tensor]:
        """Judge each picture's (N, 6) boxes and scores, of which some picture has at least one.

        Returns a (pictures, most N, 7) box, knuckle angle and final score for each proposal, and
        `nms_padded`'s choice among them.
        """
        device = stacks[0].pixels.device
        # The batch's proposals are one list, stack by stack.
        places = [place for stack in stacks for place in stack.places]
        counts = [len(proposals[place]) for place in places]
        longest = max(counts)
        rows = upload(np.concatenate([proposals[place] for place in places]), device)
        in_stack = np.repeat([i for stack in stacks for i in range(len(stack.places))], counts)
        in_batch = np.concatenate([p * longest + np.arange(len(proposals[p])) for p in places])
        image_index, slots = upload(np.stack([in_stack, in_batch]), device)
        sizes = (sum(len(proposals[place]) for place in stack.places) for stack in stacks)
        spans = list(zip(stacks, pairwise(accumulate(sizes, initial=0)), strict=True))

        refine = partial(self._refine, spans, image_index)
        first = refine(rows[:, :5])
        found = torch.column_stack(tuple(first))
        if self._preset.second_pass or not self._directed:
            # Picking out the survivors would mean waiting for the first pass.
            again = torch.column_stack(tuple(look_again(refine, first, self._directed)))
            found = again.where(found[:, 6:] > SECOND_PASS_FLOOR, found)
        found[:, 6] = final_scores(rows[:, 5], found[:, 6])

        padded = found.new_full((len(places) * longest, 7), math.nan).index_copy_(0, slots, found)
        padded = padded.view(len(places), longest, 7)
        return padded, ops.nms_padded(envelope(padded), padded[..., 6], FINAL_OVERLAP, longest)

    def _refine(
        self, spans: list[tuple[Stack, tuple[int, int]]], image_index: Tensor, boxes: Tensor
    ) -> Refined:
        squares, parts = patch_boxes(boxes), []
        for first in range(0, len(boxes), PATCH_COUNTS[-1]):
            last = min(first + PATCH_COUNTS[-1], len(boxes))
            patches = [
                ops.upright_patches(
                    stack.pixels, squares[part], PATCH_SIZE, image_index=image_index[part]
                ).permute(0, 2, 3, 1)
                for stack, (start, stop) in spans
                if (part := slice(max(start, first), min(stop, last))).start < part.stop
            ]
            rows = bucket(last - first, PATCH_COUNTS)
            parts.append(self._graphs.run(self._look, rows, _joined(patches), boxes[first:last]))
        found = _joined(parts)
        return Refined(found[:, :5], found[:, 5], found[:, 6])

    def _look(self, patches: Tensor, boxes: Tensor) -> Tensor:
        refined = refine_patches(
            self._engine, patches.permute(0, 3, 1, 2), boxes, self._preset.mirrored
        )
        return torch.column_stack(tuple(refined))


def _joined(parts: list[Tensor]) -> Tensor:
    return parts[0] if len(parts) == 1 else torch.cat(parts)
