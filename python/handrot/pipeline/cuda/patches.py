"""Cuts the patches of a batch of images, and runs a network on them as a CUDA graph."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from handrot import ops
from handrot.pipeline.cuda.graphs import Graphs, bucket
from handrot.pipeline.cuda.images import Stack
from handrot.pipeline.cuda.transfers import Download, upload
from handrot.pipeline.runner import PatchNetwork, Pending

PATCH_COUNTS = (8, 32, 64, 128, 256, 512)


def run_on_patches(
    graphs: Graphs,
    network: PatchNetwork,
    size: int,
    stacks: Sequence[Stack],
    squares: np.ndarray,
    owners: np.ndarray,
) -> Pending[np.ndarray]:
    """One launch cuts from one stack, so the squares are taken stack by stack."""
    device = stacks[0].pixels.device
    whereabouts = np.empty((sum(len(stack.places) for stack in stacks), 2), np.int64)
    for number, stack in enumerate(stacks):
        whereabouts[stack.places] = [(number, row) for row in range(len(stack.places))]
    order = whereabouts[owners, 0].argsort(kind="stable")
    numbers, rows = whereabouts[owners[order]].T
    boxes = upload(squares[order], device)
    image_index = upload(rows, device) if len(whereabouts) > len(stacks) else None

    def cut(stack: Stack, part: slice) -> Tensor:
        if image_index is None:
            return ops.upright_patches(stack.pixels[0], boxes[part], size)
        return ops.upright_patches(stack.pixels, boxes[part], size, image_index=image_index[part])

    def channels_last(patches: Tensor) -> Tensor:
        return network(patches.permute(0, 3, 1, 2))

    channels_last.__name__ = network.func.__name__  # type: ignore[attr-defined]
    starts, outputs = numbers.searchsorted(np.arange(len(stacks) + 1)).tolist(), []
    for first in range(0, len(boxes), PATCH_COUNTS[-1]):
        last = min(first + PATCH_COUNTS[-1], len(boxes))
        patches = [
            cut(stack, part).permute(0, 2, 3, 1)
            for stack, start, stop in zip(stacks, starts, starts[1:], strict=False)
            if (part := slice(max(start, first), min(stop, last))).start < part.stop
        ]
        count = bucket(last - first, PATCH_COUNTS)
        outputs.append(graphs.run(channels_last, count, _joined(patches)))
    download = Download(_joined(outputs))
    return lambda: download.wait()[order.argsort()]


def _joined(parts: list[Tensor]) -> Tensor:
    return parts[0] if len(parts) == 1 else torch.cat(parts)
