"""Proposals from the learned windows."""

from collections.abc import Iterator
from functools import lru_cache
from itertools import product
from typing import Any

import numpy as np
import torch
from torch import Tensor

from handrot import ops
from handrot.arrays import Array, sigmoid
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
from handrot.presets import PROPOSAL_OVERLAP, Preset
from handrot.proposals import Proposals
from handrot.proposals.canvas import scaled_canvas, tile_spans

_SMALL_WINDOW, _LARGE_WINDOW = 14, 26  # canvas pixels

Windows = list[tuple[Tensor, Tensor]]
_SIDEWAYS_OUTPUTS = slice(1, None, 5)  # dx and sin, which change sign in a mirror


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


def passes_floor(outputs: Array, anchors: Array, small: Any, large: Any) -> Array:
    """Which windows beat the logit for their size. The anchors are in the canvas's pixels."""
    size = window_sizes(outputs, anchors).prod(-1) ** 0.5
    share = ((size - _SMALL_WINDOW) / (_LARGE_WINDOW - _SMALL_WINDOW)).clip(0, 1)
    return outputs[..., 0] > small + (large - small) * share


class LearnedProposer:
    directed = True

    def __init__(
        self, file: ModelFile, engine: Engine, preset: Preset, min_hand_size: float | None
    ) -> None:
        self._engine, self._windows = engine, window_weights(file)
        self._preset, self._min_hand_size = preset, min_hand_size

    def propose(self, rgb: np.ndarray) -> Proposals:
        scales = self._preset.scales(rgb.shape[0], rgb.shape[1], self._min_hand_size)
        parts = [part for scale in scales for part in self._scan(rgb, scale, scale == scales[0])]
        outputs, anchors = map(np.concatenate, zip(*parts, strict=True))
        boxes, scores = decode_windows(outputs, anchors), sigmoid(outputs[:, 0])
        squares, most = torch.from_numpy(center_squares(boxes)), self._preset.max_proposals
        kept = ops.nms(squares, torch.from_numpy(scores), PROPOSAL_OVERLAP, most).numpy()
        return Proposals(torch.from_numpy(boxes[kept]), torch.from_numpy(scores[kept]))

    def _scan(
        self, rgb: np.ndarray, scale: float, is_finest: bool
    ) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """Each tile's outputs that pass the floors, and their anchors in the picture's pixels."""
        canvas, floors = scaled_canvas(rgb, scale), self._preset.floor_logits(is_finest)
        for (rows, own_rows), (columns, own_columns) in product(*map(tile_spans, canvas.shape[:2])):
            tile = canvas[rows, columns]
            pixels = torch.from_numpy(tile[None].transpose(0, 3, 1, 2))
            levels = score_levels(self._engine, self._windows, pixels, self._preset.mirrored)
            maps = np.concatenate(
                [level.numpy().reshape(WINDOW_OUTPUTS, -1) for level in levels], 1
            )
            (likely,) = (maps[0] > min(floors)).nonzero()
            outputs, anchors = maps.T[likely], _anchors(*tile.shape[:2])[likely]
            passed = passes_floor(outputs, anchors, *floors)
            if tile.shape != canvas.shape:
                anchors[:, :2] += columns.start, rows.start
                for position, own in zip(anchors.T, (own_columns, own_rows), strict=False):
                    passed &= (own.start < position) & (position < own.stop)
            yield outputs[passed], anchors[passed] / np.float32(scale)


@lru_cache(maxsize=64)
def _anchors(height: int, width: int) -> np.ndarray:
    return window_anchors(height, width).float().numpy()
