"""Proposals from the learned windows."""

import math
from collections.abc import Iterator
from itertools import product

import numpy as np
import torch
from torch import Tensor

from handrot import ops
from handrot.geometry import envelope
from handrot.images import as_tensor
from handrot.networks.engine import Engine
from handrot.networks.model_file import ModelFile
from handrot.networks.proposer import STRIDES, decode_windows
from handrot.presets import PROPOSAL_OVERLAP, Preset
from handrot.proposals import Proposals
from handrot.proposals.canvas import scaled_canvas, tile_spans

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


class LearnedProposer:
    directed = True

    def __init__(
        self, file: ModelFile, engine: Engine, preset: Preset, min_hand_size: float | None
    ) -> None:
        self._engine, self._windows = engine, window_weights(file)
        self._preset, self._min_hand_size = preset, min_hand_size

    def propose(self, rgb: np.ndarray, floor: float = 0.0) -> Proposals:
        floor = min(max(floor, self._preset.proposal_floor), 0.999)
        scales = self._preset.scales(*rgb.shape[:2], self._min_hand_size)
        least = math.log(floor / (1 - floor))
        rows = np.concatenate([part for scale in scales for part in self._scan(rgb, scale, least)])
        outputs, anchors = torch.from_numpy(rows[:, :-3]), torch.from_numpy(rows[:, -3:])
        boxes, scores = decode_windows(outputs, anchors), outputs[:, 0].sigmoid()
        kept = ops.nms(envelope(boxes), scores, PROPOSAL_OVERLAP, self._preset.max_proposals)
        return Proposals(boxes[kept], scores[kept])

    def _scan(self, rgb: np.ndarray, scale: float, least: float) -> Iterator[np.ndarray]:
        """Rows of outputs and anchor, in the picture's pixels, of windows with a logit over `least`."""
        canvas = scaled_canvas(rgb, scale)
        for (rows, own_rows), (columns, own_columns) in product(*map(tile_spans, canvas.shape[:2])):
            tile = as_tensor(canvas[rows, columns])[None]
            levels = score_levels(self._engine, self._windows, tile, self._preset.mirrored)
            for stride, level in zip(STRIDES, levels, strict=True):
                cells = _cells(rows, own_rows, stride), _cells(columns, own_columns, stride)
                own = level.numpy()[0, :, cells[0], cells[1]]
                y, x = (own[0] > least).nonzero()
                found = np.empty((len(x), len(own) + 3), np.float32)
                found[:, :-3] = own[:, y, x].T
                found[:, -3] = (x + (own_columns.start / stride + 0.5)) * (stride / scale)
                found[:, -2] = (y + (own_rows.start / stride + 0.5)) * (stride / scale)
                found[:, -1] = stride / scale
                yield found


def _cells(tile: slice, own: slice, stride: int) -> slice:
    return slice((own.start - tile.start) // stride, (own.stop - tile.start) // stride)
