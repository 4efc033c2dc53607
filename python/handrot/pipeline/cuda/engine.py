"""The networks with their batch norms folded in, and most layers down to one kernel each."""

from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional
from torch.nn.utils.fusion import fuse_conv_bn_eval

from handrot.networks import ModelFile
from handrot.networks.engine import load_network
from handrot.ops import kernels


class FusedEngine:
    """An `Engine` on channels-last maps of `dtype`, which its shared features have too."""

    def __init__(self, file: ModelFile, device: torch.device, dtype: torch.dtype) -> None:
        with torch.device("cpu"):
            model = load_network(file).requires_grad_(False)
        for layers in [module for module in model.modules() if isinstance(module, nn.Sequential)]:
            _fuse(layers)
        self._model: Any = model.to(device, dtype)
        self._dtype = dtype

    def pyramid(self, images: Tensor) -> list[Tensor]:
        return [_bordered(level) for level in self._model.proposer.pyramid(self._unit(images))]

    def estimate_rotation(self, patches: Tensor) -> tuple[Tensor, Tensor]:
        features, direction = self._model.refiner.estimate_rotation(self._unit(patches))
        return features, direction.float()

    def detect(self, upright_features: Tensor) -> Tensor:
        return self._model.refiner.detection(upright_features).float()

    def landmarks(self, patches: Tensor) -> tuple[Tensor, Tensor]:
        heat, whole = self._model(self._unit(patches))
        return heat.float(), whole.float()

    def _unit(self, pixels: Tensor) -> Tensor:
        return pixels.to(self._dtype, memory_format=torch.channels_last) / 255


def _bordered(maps: Tensor) -> Tensor:
    count, channels, height, width = maps.shape
    bordered = maps.new_zeros((count, channels, height + 2, width + 2), dtype=torch.float32)
    bordered[..., 1:-1, 1:-1] = maps
    return bordered


def _fuse(layers: nn.Sequential) -> None:
    """Replace each convolution, its batch norm and any ReLU after them by one layer."""
    for index in range(len(layers) - 1):
        conv, norm = layers[index], layers[index + 1]
        if not (isinstance(conv, nn.Conv2d) and isinstance(norm, nn.BatchNorm2d)):
            continue
        rectified = index + 2 < len(layers) and isinstance(layers[index + 2], nn.ReLU)
        layers[index] = _layer_for(conv)(fuse_conv_bn_eval(conv, norm), rectified)
        for folded in range(index + 1, index + 2 + rectified):
            layers[folded] = nn.Identity()


def _layer_for(conv: nn.Conv2d) -> type["_Convolution"]:
    if conv.kernel_size == conv.stride == (1, 1) and conv.groups == 1:
        return _Pointwise
    is_depthwise = conv.groups == conv.in_channels == conv.out_channels
    has_kernel = conv.groups % 4 == 0 and conv.kernel_size[0] in (3, 5) and conv.stride[0] <= 2
    return _Depthwise if is_depthwise and has_kernel else _Convolution


class _Convolution(nn.Module):
    """cuDNN's convolution, after which torch adds the bias and rectifies in a kernel each."""

    weight: Tensor
    bias: Tensor

    def __init__(self, conv: nn.Conv2d, rectified: bool) -> None:
        super().__init__()
        self.stride, self.groups, self.rectified = conv.stride[0], conv.groups, rectified
        self.padding = conv.kernel_size[0] // 2
        self.register_buffer("weight", self.arrange(conv.weight.data))
        self.register_buffer("bias", conv.get_parameter("bias").data)

    def arrange(self, weight: Tensor) -> Tensor:
        return weight.contiguous(memory_format=torch.channels_last)

    def forward(self, maps: Tensor) -> Tensor:
        maps = functional.conv2d(
            maps, self.weight, self.bias, self.stride, self.padding, groups=self.groups
        )
        return maps.relu_() if self.rectified else maps


class _Pointwise(_Convolution):
    """A matrix product, whose kernel also adds the bias and rectifies."""

    def arrange(self, weight: Tensor) -> Tensor:
        return weight.flatten(1).T

    def forward(self, maps: Tensor) -> Tensor:
        cells = maps.permute(0, 2, 3, 1)
        multiply = torch._addmm_activation if self.rectified else torch.addmm
        product = multiply(self.bias, cells.flatten(0, 2), self.weight)
        return product.unflatten(0, cells.shape[:3]).permute(0, 3, 1, 2)


class _Depthwise(_Convolution):
    def arrange(self, weight: Tensor) -> Tensor:
        return weight[:, 0].permute(1, 2, 0).contiguous()

    def forward(self, maps: Tensor) -> Tensor:
        cells = maps.permute(0, 2, 3, 1).contiguous()
        result = kernels.depthwise(cells, self.weight, self.bias, self.stride, self.rectified)
        return result.permute(0, 3, 1, 2)
