"""A typical call of each op."""

from collections.abc import Callable
from functools import partial

import torch

from handrot import ops
from handrot.benchmark.inputs import random_boxes, random_directions
from handrot.demo import draw_scene


def op_cases(device: str) -> dict[str, Callable[[], object]]:
    generator = torch.Generator().manual_seed(0)
    frame = torch.from_numpy(draw_scene(size=(640, 480))).permute(2, 0, 1)
    grey = frame[None, 1:2].contiguous()
    cells = torch.rand(1, 31, 80, 107, generator=generator)
    templates = torch.randn(8, 31, 6, 6, generator=generator)
    maps, directions = torch.rand(32, 64, 13, 13, generator=generator), random_directions(32)
    rotated = random_boxes(2000, rotated=True)

    def case(op: Callable[..., object], *arguments: object) -> Callable[[], object]:
        return partial(op, *(x.to(device) if isinstance(x, torch.Tensor) else x for x in arguments))

    return {
        "hog, 640x480 grey, cell 8": case(ops.hog, grey, 8),
        "hog, 640x480 grey, cell 4": case(ops.hog, grey, 4),
        "hog, 640x480 colour, cell 8": case(ops.hog, frame[None], 8),
        "score_windows, 31x80x107, one 6x6 template": case(ops.score_windows, cells, templates[:1]),
        "score_windows, the same, 8 templates": case(ops.score_windows, cells, templates),
        "nms, 2,000 spread boxes": case(ops.nms, *random_boxes(2000), 0.5),
        "nms, 2,000 clustered boxes": case(ops.nms, *random_boxes(2000, clustered=True), 0.5),
        "nms_rotated, 2,000 spread boxes": case(ops.nms_rotated, *rotated, 0.5),
        "box_iou_rotated, 500x500": case(ops.box_iou_rotated, *rotated[0][:1000].chunk(2)),
        "derotate, 32x64x13x13": case(ops.derotate, maps, directions),
        "derotate, the same, with backward": case(_derotate_and_back, maps, directions),
        "upright_patches, 200 pixels to 104": case(
            ops.upright_patches, frame, torch.tensor([[320.0, 240, 200, 200, 30]]), 104
        ),
    }


def _derotate_and_back(maps: torch.Tensor, directions: torch.Tensor) -> object:
    inputs = maps.detach().requires_grad_(), directions.detach().requires_grad_()
    return torch.autograd.grad(ops.derotate(*inputs), inputs, maps)
