"""The proposer's step: from an image to scored boxes that may be hands."""

from functools import lru_cache
from itertools import product
from typing import NamedTuple, Protocol

import numpy as np
import torch
from torch import Tensor

from handrot import ops
from handrot.arrays import Array, join, library_of, sigmoid
from handrot.geometry import center_squares
from handrot.networks.engine import Engine
from handrot.networks.model_file import ModelFile
from handrot.networks.proposer import (
    STRIDES,
    WINDOW_OUTPUTS,
    decode_windows,
    window_anchors,
    window_sizes,
)
from handrot.pipeline.canvas import padded_length, scaled_canvas, scaled_size, tile_spans
from handrot.pipeline.presets import Search

PROPOSAL_OVERLAP = 0.45
_SMALL_WINDOW, _LARGE_WINDOW = 14, 26  # canvas pixels
_SIDEWAYS_OUTPUTS = slice(1, None, 5)  # dx and sin, which change sign in a mirror

type Windows = list[tuple[Tensor, Tensor]]


class Proposals(NamedTuple):
    boxes: np.ndarray
    """(N, 5) cx, cy, w, h, degrees. Each image's are best first."""
    scores: np.ndarray
    """(N,) from 0 to 1."""
    owners: np.ndarray
    """(N,) the index, in its batch, of the image that each box lies in."""

    @classmethod
    def of_one_image(cls, boxes: np.ndarray, scores: np.ndarray) -> "Proposals":
        return cls(boxes, scores, np.zeros(len(scores), np.int64))

    def take(self, index: np.ndarray | slice) -> "Proposals":
        return Proposals(self.boxes[index], self.scores[index], self.owners[index])


class Proposer(Protocol):
    def propose(self, rgb: np.ndarray) -> Proposals:
        """Boxes in the pixels of an (H, W, 3) uint8 image."""


class Tile(NamedTuple):
    """A part of an image at one scale, which the proposer scans in one piece."""

    scale: float
    rows: slice
    columns: slice
    placement: np.ndarray
    """x and y of its origin and of the two corners of the part that it owns; floors; scale."""


@lru_cache(maxsize=256)
def tiles_of(search: Search, height: int, width: int) -> tuple[Tile, ...]:
    """Finest scale first. Tiles overlap, and a window counts in the tile that owns its centre."""
    tiles, scales = [], search.preset.scales(height, width, search.min_hand_size)
    for scale in scales:
        floors = search.preset.floor_logits(scale == scales[0])
        lengths = map(padded_length, scaled_size(height, width, scale))
        for (rows, own_rows), (columns, own_columns) in product(*map(tile_spans, lengths)):
            owned = own_columns.start, own_rows.start, own_columns.stop, own_rows.stop
            placement = np.array([columns.start, rows.start, *owned, *floors, scale], np.float32)
            tiles.append(Tile(scale, rows, columns, placement))
    return tuple(tiles)


def window_weights(file: ModelFile, device: torch.device | str = "cpu") -> Windows:
    def read(level: int, name: str) -> Tensor:
        return file.weights[f"proposer.windows.{level}.{name}"].to(device, torch.float32)

    return [(read(level, "weight"), read(level, "bias")) for level in range(len(STRIDES))]


def score_levels(
    engine: Engine, windows: Windows, canvases: Tensor, mirrored: bool = False
) -> list[Tensor]:
    """The windows' (N, 7, h, w) outputs at each stride, for (N, 3, H, W) uint8 canvases."""
    levels = [
        ops.score_windows(features, *window)
        for features, window in zip(engine.pyramid(canvases), windows, strict=True)
    ]
    if mirrored:
        for level, other in zip(
            levels, score_levels(engine, windows, canvases.flip(3)), strict=True
        ):
            other[:, _SIDEWAYS_OUTPUTS].neg_()
            level.lerp_(other.flip(3), 0.5)
    return levels


def place_windows(outputs: Array, anchors: Array, placement: Array) -> tuple[Array, Array]:
    """Which of a tile's windows count, and their anchors in the image's pixels.

    A window counts if its tile owns it, and its logit beats the floor for its size.
    """
    origin, low, high = placement[..., 0:2], placement[..., 2:4], placement[..., 4:6]
    small_floor, large_floor, scale = placement[..., 6], placement[..., 7], placement[..., 8:]
    # Axes count from the front: ONNX Runtime 1.23 does not reduce axis -1 of an empty tensor.
    size = window_sizes(outputs, anchors).prod(outputs.ndim - 1) ** 0.5
    share = ((size - _SMALL_WINDOW) / (_LARGE_WINDOW - _SMALL_WINDOW)).clip(0, 1)
    passes = outputs[..., 0] > small_floor + (large_floor - small_floor) * share
    centers: Array = anchors[..., :2] + origin
    strides = library_of(anchors).broadcast_to(anchors[..., 2:], (*centers.shape[:-1], 1))
    is_owned = ((centers > low) & (centers < high)).all(centers.ndim - 1)
    return passes & is_owned, join(centers, strides) / scale


class LearnedProposer:
    """The learned windows on a CPU, one tile at a time."""

    def __init__(self, file: ModelFile, engine: Engine, search: Search) -> None:
        self._engine, self._windows, self._search = engine, window_weights(file), search
        self._lowest_floor = min(search.preset.floor_logits(True))

    def propose(self, rgb: np.ndarray) -> Proposals:
        parts, scale = [], None
        for tile in tiles_of(self._search, *rgb.shape[:2]):
            if tile.scale != scale:
                canvas, scale = scaled_canvas(rgb, tile.scale), tile.scale
            parts.append(self._scan(canvas[tile.rows, tile.columns], tile.placement))
        outputs, anchors = map(np.concatenate, zip(*parts, strict=True))
        boxes, scores = decode_windows(outputs, anchors), sigmoid(outputs[:, 0])
        squares = torch.from_numpy(center_squares(boxes))
        kept = ops.nms(squares, torch.from_numpy(scores), PROPOSAL_OVERLAP).numpy()
        return Proposals.of_one_image(boxes[kept], scores[kept])

    def _scan(self, tile: np.ndarray, placement: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The outputs and anchors of the windows that count."""
        pixels = torch.from_numpy(tile[None].transpose(0, 3, 1, 2))
        levels = score_levels(self._engine, self._windows, pixels, self._search.preset.mirrored)
        maps = np.concatenate([level.numpy().reshape(WINDOW_OUTPUTS, -1) for level in levels], 1)
        (likely,) = (maps[0] > self._lowest_floor).nonzero()
        outputs = maps.T[likely]
        counts, anchors = place_windows(outputs, _anchors(*tile.shape[:2])[likely], placement)
        return outputs[counts], anchors[counts]


@lru_cache(maxsize=64)
def _anchors(height: int, width: int) -> np.ndarray:
    return window_anchors(height, width).float().numpy()
