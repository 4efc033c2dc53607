"""The learned proposer, for a batch of images of any sizes."""

import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import cache
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from handrot import ops
from handrot.geometry import center_squares
from handrot.networks.engine import Engine
from handrot.networks.layers import GREY_BYTE
from handrot.networks.proposer import decode_windows, flatten_levels, window_anchors
from handrot.ops import kernels
from handrot.pipeline.canvas import TILE, oversampling, scaled_size
from handrot.pipeline.cuda.graphs import Graphs, bucket
from handrot.pipeline.cuda.images import Stack
from handrot.pipeline.cuda.transfers import Download, upload
from handrot.pipeline.presets import Search
from handrot.pipeline.propose import (
    PROPOSAL_OVERLAP,
    Proposals,
    Tile,
    Windows,
    place_windows,
    score_levels,
    tiles_of,
)
from handrot.pipeline.runner import Pending, then

CANVAS_SIDES = (96, 128, 160, 224, 288, 384, 480, 640, 768, 1024, 1440, 1920, TILE)
CANVAS_COUNTS = (1, 4, 16, 32)
MOST_CANVAS_PIXELS = 3 * TILE * TILE
_SMALL_CANVAS_PIXELS = 160 * 224
USUAL_ROOM = 256  # proposals an image
_WINDOWS_A_PROPOSAL = 8
_MOST_REPLAYED_TILES = 4


class _View(NamedTuple):
    """One tile of some images of one size."""

    pixels: Tensor
    slots: list[int]
    """Each image's row in the batch's list of candidates."""
    tile: Tile


def buffer_bytes(canvas_pixels: int) -> int:
    """Room for a graph's inputs: its canvases, and a few numbers about each."""
    return 3 * canvas_pixels + 2**12


class BatchProposer:
    def __init__(self, engine: Engine, windows: Windows, search: Search, graphs: Graphs) -> None:
        self._engine, self._windows, self._search, self._graphs = engine, windows, search, graphs
        # A small canvas takes as many launches as a large one and leaves the GPU nearly idle, so
        # the two run side by side.
        device = windows[0][0].device
        self._streams = torch.get_device_module(device)
        self._side_stream = self._streams.Stream(device)
        self._side_graphs = Graphs(device, buffer_bytes(CANVAS_COUNTS[-1] * _SMALL_CANVAS_PIXELS))
        self._anchors = cache(window_anchors)

    def __call__(self, stacks: Sequence[Stack], room: int) -> Pending[Proposals | None]:
        """The proposals, or None if an image needs room for more than so many."""
        return then(Download(self._best_boxes(stacks, room)).wait, _unpadded)

    def _best_boxes(self, stacks: Sequence[Stack], room: int) -> Tensor:
        """(images, room, 6) boxes and scores, best first, then rows of NaN.

        An image whose last row has a score may have lost some.
        """
        device = stacks[0].pixels.device
        count = sum(len(stack.places) for stack in stacks)
        tilings = [tiles_of(self._search, *stack.pixels.shape[2:]) for stack in stacks]
        depth = max(map(len, tilings))
        views: dict[tuple[int, ...], list[_View]] = defaultdict(list)
        for stack, tiles in zip(stacks, tilings, strict=True):
            for index, tile in enumerate(tiles):
                spans = tile.rows, tile.columns
                shape = tuple(bucket(span.stop - span.start, CANVAS_SIDES) for span in spans)
                slots = [place * depth + index for place in stack.places]
                views[shape].append(_View(stack.pixels, slots, tile))

        candidates = torch.full(
            (count * depth, _WINDOWS_A_PROPOSAL * room, 6), math.nan, device=device
        )
        main_stream = self._streams.current_stream(device)
        self._side_stream.wait_stream(main_stream)
        try:
            for shape, alike in views.items():
                if math.prod(shape) > _SMALL_CANVAS_PIXELS:
                    self._fill(candidates, alike, shape, self._graphs)
                else:
                    with self._streams.stream(self._side_stream):
                        self._fill(candidates, alike, shape, self._side_graphs)
        finally:
            main_stream.wait_stream(self._side_stream)
        candidates = candidates.view(count, depth, -1, 6)
        # For one image, starting the kernels one by one takes longer than they run.
        if count == 1 and depth <= _MOST_REPLAYED_TILES and room == USUAL_ROOM:
            return self._graphs.run(self._suppress, 1, candidates)
        return self._suppress(candidates)

    def _fill(
        self, candidates: Tensor, views: list[_View], shape: tuple[int, ...], graphs: Graphs
    ) -> None:
        """Scan views whose canvases have one shape, into their slots."""
        device, windows = candidates.device, candidates.size(1)
        most = max(n for n in CANVAS_COUNTS if n * math.prod(shape) <= MOST_CANVAS_PIXELS)
        for group in _regrouped(views, most):
            slots = np.array([slot for view in group for slot in view.slots])
            placements = np.array([view.tile.placement for view in group for _ in view.slots])
            inputs = _canvases(group, shape), upload(placements, device)
            if windows == _WINDOWS_A_PROPOSAL * USUAL_ROOM:
                best = graphs.run(self._scan, bucket(len(slots), CANVAS_COUNTS), *inputs)
            else:
                best = self._scan(*inputs, windows)
            if len(slots) == 1:
                candidates[slots[0], None, : best.size(1)] = best
            else:
                candidates[:, : best.size(1)].index_copy_(0, upload(slots, device), best)

    def _scan(self, canvases: Tensor, placements: Tensor, most: int | None = None) -> Tensor:
        """Each canvas's best windows, as boxes and scores. Those that do not count score NaN."""
        pixels, mirrored = canvases.permute(0, 3, 1, 2), self._search.preset.mirrored
        outputs = flatten_levels(score_levels(self._engine, self._windows, pixels, mirrored))
        anchors = self._anchors(*pixels.shape[2:], pixels.device)
        counts, anchors = place_windows(outputs, anchors, placements[:, None])
        scores = outputs[..., 0].sigmoid()
        found = [decode_windows(outputs, anchors), scores.masked_fill(~counts, math.nan)[..., None]]
        most = most or _WINDOWS_A_PROPOSAL * USUAL_ROOM
        if scores.size(1) <= most:
            return torch.cat(found, -1)
        best = (scores * counts).topk(most, sorted=False).indices
        return torch.cat(found, -1).take_along_dim(best[..., None], 1)

    def _suppress(self, tiles: Tensor) -> Tensor:
        """From (images, tiles, windows, 6) to the result of `_best_boxes`."""
        candidates, most = tiles.flatten(1, 2), tiles.size(2) // _WINDOWS_A_PROPOSAL
        kept = ops.nms_padded(
            center_squares(candidates), candidates[..., 5], PROPOSAL_OVERLAP, most
        )[..., None]
        rows = candidates.take_along_dim(kept.clamp(min=0), 1).masked_fill_(kept < 0, math.nan)
        has_full_tile = (tiles[..., 5].amin(2) >= 0).any(1)
        rows[:, -1, 5].masked_fill_(has_full_tile, 1)
        return rows


def _unpadded(rows: np.ndarray) -> Proposals | None:
    if (rows[:, -1, 5] >= 0).any():
        return None
    owners, ranks = (rows[..., 5] >= 0).nonzero()
    found = rows[owners, ranks]
    return Proposals(found[:, :5], found[:, 5], np.ascontiguousarray(owners))


def _regrouped(views: list[_View], most: int) -> Iterator[list[_View]]:
    """The same views, split where they must be, in groups of up to `most` canvases."""
    group, room = [], most
    for view in views:
        while view.slots:
            group.append(view._replace(pixels=view.pixels[:room], slots=view.slots[:room]))
            view = view._replace(pixels=view.pixels[room:], slots=view.slots[room:])
            room -= len(group[-1].slots)
            if not room:
                yield group
                group, room = [], most
    if group:
        yield group


def _canvases(views: list[_View], shape: tuple[int, ...]) -> Tensor:
    """(N, H, W, 3): what `canvas.scaled_canvas` holds in each view's tile, and grey past it."""
    counts = [len(view.slots) for view in views]
    canvases = views[0].pixels.new_empty((sum(counts), *shape, 3))
    for view, part in zip(views, canvases.split(counts), strict=True):
        size = scaled_size(view.pixels.size(2), view.pixels.size(3), view.tile.scale)
        origin, samples = (
            (view.tile.rows.start, view.tile.columns.start),
            oversampling(view.tile.scale),
        )
        kernels.resize_into(view.pixels, part, size, origin, samples, GREY_BYTE)
    return canvases
