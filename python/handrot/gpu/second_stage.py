"""The rotation-aware network, for a batch of pictures."""

from collections.abc import Sequence
from functools import partial
from itertools import accumulate, pairwise

import numpy as np
import torch
from torch import Tensor

from handrot import ops
from handrot.gpu.graphs import Graphs, bucket
from handrot.gpu.pictures import Stack
from handrot.gpu.transfers import upload
from handrot.networks.engine import Engine
from handrot.networks.rotation_aware import PATCH_SIZE, Refined, patch_boxes
from handrot.presets import SECOND_PASS_FLOOR, Preset
from handrot.refinement import look_again, refine_patches

PATCH_COUNTS = (8, 32, 64, 128, 256, 512)


class SecondStage:
    def __init__(self, engine: Engine, preset: Preset, directed: bool, graphs: Graphs) -> None:
        self._engine, self._graphs = engine, graphs
        self._preset, self._directed = preset, directed

    def __call__(self, stacks: Sequence[Stack], proposals: Sequence[np.ndarray]) -> Tensor:
        """The (N, 7) box, knuckle angle and score of each picture's proposals, stack by stack."""
        device = stacks[0].pixels.device
        lists = [proposals[place] for stack in stacks for place in stack.places]
        boxes = np.concatenate(lists)[:, :5]
        in_stack = [index for stack in stacks for index in range(len(stack.places))]
        image_index = upload(np.repeat(in_stack, list(map(len, lists))), device)
        sizes = (sum(len(proposals[place]) for place in stack.places) for stack in stacks)
        spans = list(zip(stacks, pairwise(accumulate(sizes, initial=0)), strict=True))

        refine = partial(self._refine, spans, image_index)
        found = refine(*upload(np.stack([boxes, patch_boxes(boxes)]), device))
        if self._directed and not self._preset.second_pass:
            return found
        # Picking out the survivors would mean waiting for the first pass.
        again = look_again(
            lambda boxes: _columns(refine(boxes, patch_boxes(boxes))),
            _columns(found),
            self._directed,
        )
        return torch.column_stack(tuple(again)).where(found[:, 6:] > SECOND_PASS_FLOOR, found)

    def _refine(
        self,
        spans: list[tuple[Stack, tuple[int, int]]],
        image_index: Tensor,
        boxes: Tensor,
        squares: Tensor,
    ) -> Tensor:
        parts = []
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
        return _joined(parts)

    def _look(self, patches: Tensor, boxes: Tensor) -> Tensor:
        refined = refine_patches(
            self._engine, patches.permute(0, 3, 1, 2), boxes, self._preset.mirrored
        )
        return torch.column_stack(tuple(refined))


def _columns(found: Tensor) -> Refined:
    return Refined(found[:, :5], found[:, 5], found[:, 6])


def _joined(parts: list[Tensor]) -> Tensor:
    return parts[0] if len(parts) == 1 else torch.cat(parts)
