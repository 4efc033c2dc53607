"""The learned proposer, for a batch of images of any sizes."""

import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import cache
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from handrot import ops
from handrot.geometry import center_squares
from handrot.networks.engine import Engine
from handrot.networks.layers import GREY_BYTE
from handrot.networks.proposer import decode_windows, flatten_levels, window_anchors
from handrot.ops import kernels
from handrot.pipeline.canvas import TILE, oversampling, scaled_size
from handrot.pipeline.cuda.graphs import MOST_PIXELS, Graphs, bucket, largest_bucket
from handrot.pipeline.cuda.images import Stack
from handrot.pipeline.cuda.transfers import upload, upload_into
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

CANVAS_SIDES = (96, 128, 160, 224, 288, 384, 480, 640, 768, 1024, 1440, 1920, TILE)
CANVAS_COUNTS = (1, 4, 16, 32)
USUAL_ROOM = 256  # proposals an image
_WINDOWS_A_PROPOSAL = 8
_MOST_TILES_A_GRAPH = 4


class _View(NamedTuple):
    """One tile of some images of one size."""

    pixels: Tensor
    rows: list[int]
    """Each image's row in the batch's list of candidates."""
    tile: Tile


class BatchProposer:
    def __init__(self, engine: Engine, windows: Windows, search: Search, graphs: Graphs) -> None:
        self._engine, self._windows, self._search, self._graphs = engine, windows, search, graphs
        device = windows[0][0].device
        self._streams = torch.get_device_module(device)
        self._side_stream = self._streams.Stream(device)
        self._anchors = cache(window_anchors)

    def in_one_graph(self, stacks: Sequence[Stack]) -> Tensor | None:
        """As `in_groups` with the usual room, or None unless this is one stack of a few tiles."""
        pixels, places = stacks[0]
        tiles = tiles_of(self._search, *pixels.shape[2:])
        shapes = [(bucket(len(places), CANVAS_COUNTS), *_canvas_shape(tile)) for tile in tiles]
        is_small = len(tiles) <= _MOST_TILES_A_GRAPH and sum(map(math.prod, shapes)) <= MOST_PIXELS
        if len(stacks) > 1 or not is_small:
            return None
        values = np.array([tile.placement for tile in tiles])
        placements, *canvases = self._graphs.slots(
            (values.shape, torch.float32), *(((*shape, 3), torch.uint8) for shape in shapes)
        )
        upload_into(placements, values)
        for tile, canvas in zip(tiles, canvases, strict=True):
            _resize_into(canvas, [_View(pixels, places, tile)])
        return self._graphs.run(self._scan_and_suppress, placements, *canvases)[: len(places)]

    def in_groups(self, stacks: Sequence[Stack], room: int) -> Tensor:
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
                rows = [place * depth + index for place in stack.places]
                views[_canvas_shape(tile)].append(_View(stack.pixels, rows, tile))

        size = count * depth, _WINDOWS_A_PROPOSAL * room, 6
        candidates = torch.full(size, math.nan, dtype=torch.float32, device=device)
        for shape, alike in views.items():
            for group in _regrouped(alike, largest_bucket(math.prod(shape), CANVAS_COUNTS)):
                targets = upload(np.array([row for view in group for row in view.rows]), device)
                candidates.index_copy_(0, targets, self._scan_group(group, shape, room))
        return self._suppress(candidates.view(count, depth, -1, 6))

    def _scan_group(self, views: list[_View], shape: tuple[int, ...], room: int) -> Tensor:
        values = np.array([view.tile.placement for view in views for _ in view.rows])
        count = bucket(len(values), CANVAS_COUNTS) if room == USUAL_ROOM else len(values)
        placements, canvases = self._graphs.slots(
            ((count, values.shape[1]), torch.float32), ((count, *shape, 3), torch.uint8)
        )
        upload_into(placements[: len(values)], values)
        _resize_into(canvases, views)
        if room == USUAL_ROOM:
            return self._graphs.run(self._scan, canvases, placements)[: len(values)]
        return self._scan(canvases, placements, _WINDOWS_A_PROPOSAL * room)

    def _scan_and_suppress(self, placements: Tensor, *canvases: Tensor) -> Tensor:
        finest, *coarse = zip(canvases, placements[:, None], strict=True)
        if not coarse:
            return self._suppress(self._scan(*finest)[:, None])
        # A small canvas takes as many kernels as a large one and leaves the GPU nearly idle, so
        # the coarse scales are a branch of the graph, beside the finest.
        main_stream = self._streams.current_stream()
        self._anchors(*canvases[0].shape[1:3], placements.device)  # both branches may read these
        self._side_stream.wait_stream(main_stream)
        try:
            with self._streams.stream(self._side_stream):
                others = [self._scan(*tile) for tile in coarse]
            first = self._scan(*finest)
        finally:
            main_stream.wait_stream(self._side_stream)
        return self._suppress(torch.stack([first, *others], 1))

    def _scan(self, canvases: Tensor, placements: Tensor, most: int | None = None) -> Tensor:
        """Each canvas's best windows, as boxes and scores. Those that do not count score NaN."""
        pixels, mirrored = canvases.permute(0, 3, 1, 2), self._search.preset.mirrored
        outputs = flatten_levels(score_levels(self._engine, self._windows, pixels, mirrored))
        anchors = self._anchors(*pixels.shape[2:], pixels.device)
        counts, anchors = place_windows(outputs, anchors, placements[:, None])
        scores = outputs[..., 0].sigmoid()
        found = [decode_windows(outputs, anchors), scores.masked_fill(~counts, math.nan)[..., None]]
        most = most or _WINDOWS_A_PROPOSAL * USUAL_ROOM
        windows = torch.cat(found, -1).float()
        if scores.size(1) <= most:
            return functional.pad(windows, [0, 0, 0, most - scores.size(1)], value=math.nan)
        best = (scores * counts).topk(most, sorted=False).indices
        return windows.take_along_dim(best[..., None], 1)

    def _suppress(self, tiles: Tensor) -> Tensor:
        """From (images, tiles, windows, 6) to the result of `in_groups`."""
        candidates, most = tiles.flatten(1, 2), tiles.size(2) // _WINDOWS_A_PROPOSAL
        kept = ops.nms_padded(
            center_squares(candidates), candidates[..., 5], PROPOSAL_OVERLAP, most
        )[..., None]
        rows = candidates.take_along_dim(kept.clamp(min=0), 1).masked_fill_(kept < 0, math.nan)
        has_full_tile = (tiles[..., 5].amin(2) >= 0).any(1)
        rows[:, -1, 5].masked_fill_(has_full_tile, 1)
        return rows


def unpadded(rows: np.ndarray) -> Proposals | None:
    """The proposals of `in_groups`, or None if an image needs more room."""
    if (rows[:, -1, 5] >= 0).any():
        return None
    owners, ranks = (rows[..., 5] >= 0).nonzero()
    found = rows[owners, ranks]
    return Proposals(found[:, :5], found[:, 5], np.ascontiguousarray(owners))


def _regrouped(views: list[_View], most: int) -> Iterator[list[_View]]:
    """The same views, split where they must be, in groups of up to `most` canvases."""
    group, room = [], most
    for view in views:
        while view.rows:
            group.append(view._replace(pixels=view.pixels[:room], rows=view.rows[:room]))
            view = view._replace(pixels=view.pixels[room:], rows=view.rows[room:])
            room -= len(group[-1].rows)
            if not room:
                yield group
                group, room = [], most
    if group:
        yield group


def _canvas_shape(tile: Tile) -> tuple[int, ...]:
    return tuple(bucket(span.stop - span.start, CANVAS_SIDES) for span in (tile.rows, tile.columns))


def _resize_into(canvases: Tensor, views: list[_View]) -> None:
    """The first (H, W, 3) canvases get their tile of `canvas.scaled_canvas`, and grey past it."""
    start = 0
    for pixels, rows, tile in views:
        size = scaled_size(pixels.size(2), pixels.size(3), tile.scale)
        origin, part = (tile.rows.start, tile.columns.start), canvases[start : start + len(rows)]
        kernels.resize_into(pixels, part, size, origin, oversampling(tile.scale), GREY_BYTE)
        start += len(rows)
