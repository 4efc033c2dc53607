"""Canvases and patches of an (H, W, 3) uint8 image, which stays in bytes until it is small."""

from typing import cast

import torch
from torch import Tensor

from handrot.geometry import envelope
from handrot.networks.layers import GREY, GREY_BYTE
from handrot.ops.onnx_forms import node, sample_patches
from handrot.pipeline.canvas import oversampling, padded_length

# Up to this many pixels to a patch pixel, `upright_patches` takes at most 2x2 samples, and
# `cut_patch` takes the same ones. More would be slow, so the image is shrunk to this step first.
_WIDEST_STEP = 2.35


def size_of(image: Tensor) -> Tensor:
    """Height and width, as floats."""
    return node("Shape", [image], torch.int64, [3])[:2].float()


def scaled_canvas(image: Tensor, scale: Tensor) -> Tensor:
    """What `canvas.scaled_canvas` gives, as (1, H, W, 3)."""
    size, canvas = _scaled(size_of(image), scale), image[None]
    for multiple in (4, 2, 1):
        canvas = _resized(canvas, size * oversampling(scale).float().clamp(max=multiple))
    pads = torch.cat([torch.zeros(5), padded_length(size) - size, torch.zeros(1)]).long()
    inputs = canvas, pads, torch.tensor(GREY_BYTE, dtype=torch.uint8)
    return node("Pad", inputs, torch.uint8, (1, None, None, 3))


def cut_patch(image: Tensor, square: Tensor, size: int) -> Tensor:
    """The patch of a (1, 5) square. Its time and memory do not grow with the square."""
    bounds, extent = envelope(square)[0], size_of(image).flip(0)
    step = square[0, 2] / size
    stride = (step / (2 * _WIDEST_STEP)).ceil().clamp(min=1).expand(2)
    low = (bounds[:2] - stride).floor().minimum(extent - 1).clamp(min=0)
    high = (bounds[2:] + stride).ceil().minimum(extent).maximum(low + 1)
    inputs = image[None], low.long(), high.long(), torch.tensor([2, 1]), stride.long()
    part = node("Slice", inputs, torch.uint8, (1, None, None, 3))

    counts = ((high - low) / stride).ceil()
    shrunk = _scaled(counts, (_WIDEST_STEP * stride / step).clamp(max=1))
    # Without the batch axis, as torch 2.9 asks a 4-D tensor for strides that are not yet known.
    planes = _resized(part, shrunk.flip(0))[0].permute(2, 0, 1).float()

    origin = low + (1 - stride) / 2
    moved = torch.cat([square[:, :2] - origin, square[:, 2:]], 1)
    samples = [cast(int, (1 + (step > 1)).item())] * 2
    return sample_patches(planes, counts * stride, moved, size, GREY * 255, samples).add(0.5).byte()


def _scaled(size: Tensor, scale: Tensor) -> Tensor:
    return (size * scale).round().clamp(min=1)


def _resized(image: Tensor, sides: Tensor) -> Tensor:
    """Of (1, H, W, 3) bytes. Resizing to the same size is only a copy."""
    lengths = torch.cat([sides.new_tensor([1]), sides, sides.new_tensor([3])]).long()
    inputs = image, None, None, lengths
    return node("Resize", inputs, torch.uint8, (1, None, None, 3), mode="linear")
