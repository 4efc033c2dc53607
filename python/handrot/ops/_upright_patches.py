"""Upright, resized views of rotated boxes."""

import numpy as np
import torch

from handrot.ops import onnx_forms
from handrot.ops._arrays import require_tensor, to_tensor
from handrot.ops._checks import (
    FLOAT_TYPES,
    IMAGE_TYPES,
    INDEX_TYPES,
    as_dtype,
    as_pixels,
    check_range,
    check_tensor,
)
from handrot.ops._dispatch import launch
from handrot.ops._memory import recycled
from handrot.ops._registry import define, without_gradient

LARGEST_PATCH = 2**14
# Sample positions are float32, which counts whole pixels up to here.
LONGEST_SIDE = 2**24


def _allocate(
    image: torch.Tensor,
    boxes: torch.Tensor,
    size: int,
    fill: float = 0.45,
    image_index: torch.Tensor | None = None,
) -> torch.Tensor:
    check_tensor("boxes", boxes, ("N", 5), FLOAT_TYPES, image)
    if image_index is None:
        check_tensor("image", image, ("C", "H", "W"), IMAGE_TYPES)
    else:
        check_tensor("image, given an image_index,", image, ("B", "C", "H", "W"), IMAGE_TYPES)
        check_tensor("image_index", image_index, (boxes.shape[0],), INDEX_TYPES, image)
    check_range("size", size, 1, LARGEST_PATCH)
    if image.dtype is torch.uint8:
        check_range("fill", fill, 0, 1)
    channels = image.shape[-3]
    area = size * size
    interleaved = channels > 1 and image.stride(-3) == 1
    strides = (1, size * channels, channels) if interleaved else (area, size, 1)
    return image.new_empty_strided(
        (boxes.shape[0], channels, size, size), (channels * area, *strides)
    )


def _kernel(
    image: torch.Tensor,
    boxes: torch.Tensor,
    size: int,
    fill: float = 0.45,
    image_index: torch.Tensor | None = None,
) -> torch.Tensor:
    patches = _allocate(image, boxes, size, fill, image_index)
    if not patches.numel():
        return patches
    shape = image.shape
    if 0 in shape or shape[-2] > LONGEST_SIDE or shape[-1] > LONGEST_SIDE:
        raise ValueError(f"image must have sides of 1 to {LONGEST_SIDE} pixels, got {tuple(shape)}")
    patches = recycled(as_pixels(patches))
    launch(
        "upright_patches",
        as_pixels(image[None] if image_index is None else image),
        as_dtype(boxes, torch.float32).contiguous(),
        None if image_index is None else as_dtype(image_index, torch.int64).contiguous(),
        patches,
        fill * 255 if image.dtype is torch.uint8 else fill,
    )
    return as_dtype(patches, image.dtype)


_op = define(
    "upright_patches(Tensor image, Tensor boxes, int size, float fill=0.45,"
    " Tensor? image_index=None) -> Tensor",
    _kernel,
    _allocate,
)
_call = without_gradient(_op, "upright_patches has no gradient: detach its inputs")


@onnx_forms.exported_as(onnx_forms.upright_patches)
def upright_patches(
    image: torch.Tensor,
    boxes: torch.Tensor | np.ndarray,
    size: int,
    fill: float = 0.45,
    image_index: torch.Tensor | np.ndarray | None = None,
) -> torch.Tensor:
    """The upright (N, C, size, size) views of (N, 5) boxes of cx, cy, w, h and clockwise degrees.

    `image` is (C, H, W) with any strides, or (B, C, H, W) with an `image_index` for each box.
    Patches have its dtype, and are channels-last if it is. Shrinking averages over each patch
    pixel's footprint. Outside the image lies `fill`, which for uint8 is a share of 255.
    """
    require_tensor("image", image, "for an RGB array, pass torch.from_numpy(rgb).permute(2, 0, 1)")
    index = None if image_index is None else to_tensor("image_index", image_index, image)
    return _call(image, to_tensor("boxes", boxes, image), size, fill, index)
