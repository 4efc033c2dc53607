"""Pieces that both networks use."""

from collections import OrderedDict

import torch
from torch import Tensor, nn

GREY = 0.45
GREY_BYTE = round(GREY * 255)
DEVIATION = 0.225


def normalise(images: Tensor) -> Tensor:
    """RGB in 0..1 as the trunks take it. Grey, which also pads images and patches, becomes 0."""
    return (images - GREY) / DEVIATION


def fold_red_blue(images: Tensor) -> Tensor:
    """(N, 3, H, W) RGB as (max(R, B), G, min(R, B)): skin is unchanged, and BGR looks the same."""
    red, green, blue = images.unbind(1)
    return torch.stack([red.maximum(blue), green, red.minimum(blue)], -1).permute(0, 3, 1, 2)


def conv_layers(
    inputs: int,
    outputs: int,
    kernel: int = 1,
    stride: int = 1,
    groups: int = 1,
    activation: type[nn.ReLU | nn.ReLU6] = nn.ReLU,
) -> list[nn.Module]:
    """A convolution that keeps the map's size at stride 1, its batch norm, and a ReLU."""
    return [
        nn.Conv2d(inputs, outputs, kernel, stride, kernel // 2, groups=groups, bias=False),
        nn.BatchNorm2d(outputs),
        activation(inplace=True),
    ]


def conv_block(
    inputs: int, outputs: int, kernel: int = 1, stride: int = 1, groups: int = 1
) -> nn.Sequential:
    return nn.Sequential(*conv_layers(inputs, outputs, kernel, stride, groups))


def named(names: str, layers: list[nn.Module]) -> nn.Sequential:
    """The first layers under the given space-separated names."""
    return nn.Sequential(OrderedDict(zip(names.split(), layers, strict=False)))
