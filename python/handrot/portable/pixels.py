"""Canvases and patches of an (H, W, 3) uint8 image, which stays in bytes until it is small."""

import torch
from torch import Tensor

from handrot.geometry import envelope
from handrot.networks.layers import GREY, GREY_BYTE
from handrot.ops.onnx_forms import node, sample_patches
from handrot.pipeline.canvas import oversampling, padded_length

# Shrinking until a patch pixel is this many pixels wide, and then taking one sample, blurs about
# as much as `upright_patches`. ONNX Runtime takes three times as long for that op's own samples.
_WIDEST_STEP = 1.5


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
    """The patch of a (1, 5) square. Only the part of the image around it is read."""
    bounds, extent = envelope(square)[0], size_of(image).flip(0)
    low = (bounds[:2] - 1).floor().minimum(extent - 1).clamp(min=0)
    high = (bounds[2:] + 1).ceil().minimum(extent).maximum(low + 1)
    inputs = image[None], low.long(), high.long(), torch.tensor([2, 1])
    part, whole = node("Slice", inputs, torch.uint8, (1, None, None, 3)), (high - low).flip(0)

    scale = (_WIDEST_STEP * size / square[0, 2]).clamp(max=1)
    shrunk = _scaled(whole, scale)
    planes = _resized(part, whole.minimum(4 * shrunk), "nearest").permute(0, 3, 1, 2).float()
    for sides in (shrunk * oversampling(scale).float().clamp(max=2), shrunk):
        planes = _resized(planes, sides)

    moved = torch.cat([square[:, :2] - low, square[:, 2:]], 1)
    return sample_patches(planes[0], high - low, moved, size, GREY * 255, (1, 1)).add(0.5).byte()


def _scaled(size: Tensor, scale: Tensor) -> Tensor:
    return (size * scale).round().clamp(min=1)


def _resized(images: Tensor, sides: Tensor, mode: str = "linear") -> Tensor:
    """(1, H, W, 3) bytes or (1, 3, H, W) floats. Resizing to the same size is only a copy."""
    before, after = ([1], [3]) if images.dtype is torch.uint8 else ([1, 3], [])
    lengths = torch.cat([sides.new_tensor(before), sides, sides.new_tensor(after)]).long()
    shape = *before, None, None, *after
    return node("Resize", (images, None, None, lengths), images.dtype, shape, mode=mode)
