"""Cuts the patches of a batch of images, and runs a network on them as a CUDA graph."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from handrot.networks.layers import GREY
from handrot.ops import kernels
from handrot.pipeline.cuda.graphs import Graphs, bucket, largest_bucket
from handrot.pipeline.cuda.images import Stack
from handrot.pipeline.cuda.transfers import Download, upload
from handrot.pipeline.runner import PatchNetwork, Pending

PATCH_COUNTS = (8, 16, 32, 64, 128, 256, 512)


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
    boxes = upload(np.ascontiguousarray(squares[order], np.float32), device)
    image_index = upload(rows.copy(), device) if len(whereabouts) > len(stacks) else None

    starts, downloads = numbers.searchsorted(np.arange(len(stacks) + 1)).tolist(), []
    most = largest_bucket(size * size, PATCH_COUNTS)
    for first in range(0, len(boxes), most):
        last = min(first + most, len(boxes))
        patches = _patch_slots(graphs, bucket(last - first, PATCH_COUNTS), size)
        for stack, start, stop in zip(stacks, starts, starts[1:], strict=False):
            start, stop = max(start, first), min(stop, last)
            if start < stop:
                index = None if image_index is None else image_index[start:stop]
                part = patches[start - first : stop - first]
                kernels.cut_into(stack.pixels, boxes[start:stop], index, part, GREY * 255)
        downloads.append(Download(graphs.run(network, patches)[: last - first]))
    return lambda: np.concatenate([download.wait() for download in downloads])[order.argsort()]


def run_on_device(
    graphs: Graphs, network: PatchNetwork, size: int, image: Tensor, squares: Tensor
) -> Tensor:
    """For a few squares that a graph has made, all in one (1, 3, H, W) image."""
    patches = _patch_slots(graphs, len(squares), size)
    kernels.cut_into(image, squares, None, patches, GREY * 255)
    return graphs.run(network, patches)


def _patch_slots(graphs: Graphs, count: int, size: int) -> Tensor:
    (patches,) = graphs.slots(((count, size, size, 3), torch.uint8))
    return patches.permute(0, 3, 1, 2)
