"""The ops in standard ONNX operators, which stand in for the kernels in `torch.onnx.export`."""

import functools
import sys
from collections.abc import Callable, Sequence
from typing import Any, cast

import torch
from torch import Tensor
from torch.nn import functional

# As in the kernels.
_ON_CENTRE = 1e-4
_SAMPLES_A_PIXEL = 0.85
_MOST_SAMPLES_A_SIDE = 8192


def exported_as[Op: Callable[..., Tensor]](form: Callable[..., Tensor]) -> Callable[[Op], Op]:
    """Makes an op call `form`, which has its signature, while it is being exported."""

    def decorate(op: Op) -> Op:
        @functools.wraps(op)
        def call(*arguments: Any, **options: Any) -> Tensor:
            # Importing torch.onnx is slow, and nothing is exported without it.
            exporting = "torch.onnx" in sys.modules and torch.onnx.is_in_onnx_export()
            return (form if exporting else op)(*arguments, **options)

        return cast(Op, call)

    return decorate


def node(
    kind: str,
    inputs: Sequence[Tensor | None],
    dtype: torch.dtype,
    shape: Sequence[int | None],
    **attributes: Any,
) -> Tensor:
    """The result of one ONNX operator. A length of None is known only when the graph runs."""

    def emit(kind: str, inputs: Any, dtype: torch.dtype, shape: Any, **attributes: Any) -> Tensor:
        version = 1 if "::" in kind else None
        return torch.onnx.ops.symbolic(
            kind, inputs, attributes, dtype=dtype, shape=shape, version=version
        )

    def with_lengths_of(tensor: Tensor | None) -> list[Any]:
        lengths = emit("Shape", [tensor], torch.int64, [len(shape)])
        return [lengths[axis].item() if n is None else n for axis, n in enumerate(shape)]

    if all(length is not None for length in shape):
        return emit(kind, inputs, dtype, shape, **attributes)
    # torch wants the lengths before the result exists. It gets symbols that nothing reads, and the
    # true ones with a second node.
    result = emit(kind, inputs, dtype, with_lengths_of(inputs[0]), **attributes)
    return emit("Identity", [result], dtype, with_lengths_of(result))


def derotate(features: Tensor, direction: Tensor, mode: str = "bilinear") -> Tensor:
    height, width = features.shape[2:]
    u = torch.arange(width).to(direction) - (width - 1) / 2
    v = torch.arange(height).to(direction)[:, None] - (height - 1) / 2
    cos, sin = direction[:, 0, None, None], direction[:, 1, None, None]
    grid = []
    for offset, length in ((u * cos - v * sin, width), (u * sin + v * cos, height)):
        position = offset + (length - 1) / 2
        if mode == "mean":
            position = ((position + _ON_CENTRE).floor() + (position - _ON_CENTRE).ceil()) / 2
        grid.append((2 * position + 1) / length - 1)
    return _sample(features, torch.stack(grid, -1).to(features))


def score_windows(features: Tensor, weights: Tensor, bias: Tensor | None = None) -> Tensor:
    return functional.conv2d(features, weights, bias)


def nms(boxes: Tensor, scores: Tensor, iou_threshold: float, max_kept: int | None = None) -> Tensor:
    scores = scores.float().masked_fill(scores.isnan() | boxes.isnan().any(1), -torch.inf)
    most = torch.tensor([2**31 - 1 if max_kept is None else max_kept])
    limits = torch.tensor([float(iou_threshold)]), torch.tensor([-torch.inf])
    inputs = boxes.float()[None], scores[None, None], most, *limits
    return node("NonMaxSuppression", inputs, torch.int64, (None, 3))[:, 2]


def upright_patches(
    image: Tensor, boxes: Tensor, size: int, fill: float = 0.45, image_index: Tensor | None = None
) -> Tensor:
    """Every patch takes as many samples a pixel as the largest box needs."""
    boxes, is_bytes = boxes.float(), image.dtype is torch.uint8
    step = torch.cat([boxes[:, 2:4].abs(), boxes.new_zeros(1, 2)]).amax(0) / size
    needed = (step * _SAMPLES_A_PIXEL).clamp(max=_MOST_SAMPLES_A_SIDE / max(size, 16)).ceil()
    samples = torch.where(step > 1, needed.clamp(min=2), 1).long().tolist()
    images = (image if image_index is None else image[image_index]).float()
    extent = torch.stack([torch.scalar_tensor(image.shape[axis]) for axis in (-1, -2)])
    patches = sample_patches(images, extent, boxes, size, fill * 255 if is_bytes else fill, samples)
    return (patches + 0.5 if is_bytes else patches).to(image.dtype)


def sample_patches(
    images: Tensor, extent: Tensor, boxes: Tensor, size: int, fill: float, samples: Sequence[int]
) -> Tensor:
    """Of a float (C, H, W) image, or of one for each box, with `samples` across and down.

    `extent` is the image's width and height in the boxes' units.
    """
    radians = boxes[:, 4].deg2rad()
    cos, sin = radians.cos(), radians.sin()
    axes = torch.stack([cos, sin, -sin, cos], 1).view(-1, 2, 2) * boxes[:, 2:4, None]
    # grid_sample's coordinates run from -1 to 1 across the image.
    axes, centers = 2 * axes / extent, 2 * boxes[:, None, :2] / extent - 1
    # Expanded, because ONNX Runtime 1.23 cannot broadcast a matrix product to no boxes.
    origins = centers + (_lattice(*samples) / size).expand(boxes.shape[0], -1, 2) @ axes
    # One matrix product places every sample, which is faster than broadcasting.
    maps = torch.cat([axes[:, None].expand(-1, origins.shape[1], 2, 2), origins[:, :, None]], 2)
    lattice = functional.pad(_lattice(size, size), [0, 1], value=1.0)
    grid = lattice.expand(boxes.shape[0], 1, -1, 3) @ maps
    if images.ndim == 4:
        means = _sample(images - fill, grid).mean(2)
    else:
        values = _sample(images[None] - fill, grid.flatten(0, 1)[None])
        means = values.view(images.shape[0], *grid.shape[:3]).mean(2).transpose(0, 1)
    return means.unflatten(2, (size, size)) + fill


def _sample(maps: Tensor, grid: Tensor) -> Tensor:
    return functional.grid_sample(maps, grid, align_corners=False)


def _lattice(columns: int, rows: int) -> Tensor:
    """(rows * columns, 2) x and y of the cells' centres in a unit square around the origin."""
    x, y = ((torch.arange(count) + 0.5) / count - 0.5 for count in (columns, rows))
    return torch.stack([x.expand(rows, columns), y[:, None].expand(rows, columns)], -1).flatten(
        0, 1
    )
