"""Histograms of oriented gradients, as VLFeat defines them."""

import torch

from handrot.ops._arrays import require_tensor
from handrot.ops._checks import (
    IMAGE_TYPES,
    MOST_ELEMENTS,
    as_pixels,
    check_choice,
    check_range,
    check_tensor,
)
from handrot.ops._dispatch import launch
from handrot.ops._memory import recycled
from handrot.ops._registry import define, without_gradient

HOG_CHANNELS = {"uoctti": 31, "dalal-triggs": 36}
VARIANTS = tuple(HOG_CHANNELS)


def _allocate(images: torch.Tensor, cell_size: int, variant: str = "uoctti") -> torch.Tensor:
    check_tensor("images", images, ("N", "C", "H", "W"), IMAGE_TYPES)
    check_range("cell_size", cell_size, 1, MOST_ELEMENTS)
    check_choice("variant", variant, VARIANTS)
    count, channels, height, width = images.shape
    check_range("the number of channels in images (N, C, H, W)", channels, 1, 4)
    rows, columns = (height + cell_size // 2) // cell_size, (width + cell_size // 2) // cell_size
    return images.new_empty((count, HOG_CHANNELS[variant], rows, columns), dtype=torch.float32)


def _kernel(images: torch.Tensor, cell_size: int, variant: str = "uoctti") -> torch.Tensor:
    features = recycled(_allocate(images, cell_size, variant))
    check_range("the pixel count of an image", images.shape[2] * images.shape[3], 0, MOST_ELEMENTS)
    if features.numel():
        launch("hog", as_pixels(images), features, cell_size, variant == "dalal-triggs")
    return features


_op = define(
    'hog(Tensor images, int cell_size, str variant="uoctti") -> Tensor', _kernel, _allocate
)
_call = without_gradient(_op, "hog has no gradient: detach its input")


def hog(images: torch.Tensor, cell_size: int, variant: str = "uoctti") -> torch.Tensor:
    """HOG features of (N, C, H, W) images, uint8 or float in 0..1, with any strides.

    Returns float32 (N, 31, h, w), or 36 channels for "dalal-triggs". An axis of n pixels has
    `(n + cell_size // 2) // cell_size` cells. Each pixel votes with its strongest channel.
    """
    return _call(require_tensor("images", images), cell_size, variant)


def hog_permutation(variant: str = "uoctti") -> torch.Tensor:
    """The order that the channels take when the image is mirrored left to right."""
    check_choice("variant", variant, VARIANTS)
    folded = [-axis % 9 for axis in range(9)]
    blocks = (1, 0, 3, 2)
    if variant == "dalal-triggs":
        return torch.tensor([9 * block + axis for block in blocks for axis in folded])
    directed = [(9 - direction) % 18 for direction in range(18)]
    return torch.tensor(directed + [18 + axis for axis in folded] + [27 + b for b in blocks])


def variant_of(features: torch.Tensor) -> str:
    require_tensor("features", features)
    for variant, channels in HOG_CHANNELS.items():
        if features.dim() >= 3 and features.shape[-3] == channels:
            return variant
    raise ValueError(f"features must have shape (..., 31 or 36, h, w), got {tuple(features.shape)}")


def hog_mirror(features: torch.Tensor) -> torch.Tensor:
    """The features, or template, (..., 31 or 36, h, w) of the image mirrored left to right."""
    order = hog_permutation(variant_of(features)).to(features.device)
    return features.flip(-1).index_select(-3, order)
