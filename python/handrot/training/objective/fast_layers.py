"""The same convolutions, rearranged so that training them is faster."""

import copy
from itertools import chain, pairwise
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional


class _FixedDepthwise(torch.autograd.Function):
    """A depthwise convolution whose input gradient is a forward convolution too.

    On a CPU, torch's own backward pass has no vectorised kernel for most of these shapes.
    """

    @staticmethod
    def forward(context: Any, features: Tensor, kernel: Tensor, stride: int) -> Tensor:
        context.kernel, context.stride, context.shape = kernel, stride, features.shape
        return functional.conv2d(
            features, kernel, None, stride, kernel.shape[-1] // 2, 1, len(kernel)
        )

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor, None, None]:
        kernel, stride = context.kernel.to(gradient.dtype).flip(2, 3), context.stride
        if stride > 1:
            spread = torch.empty(
                context.shape, dtype=gradient.dtype, memory_format=torch.channels_last
            )
            spread.zero_()[..., ::stride, ::stride] = gradient
            gradient = spread
        padding = kernel.shape[-1] // 2
        return functional.conv2d(gradient, kernel, None, 1, padding, 1, len(kernel)), None, None


class _ConvWithNorm(nn.Module):
    def __init__(self, conv: nn.Conv2d, norm: nn.BatchNorm2d) -> None:
        super().__init__()
        self.conv, self.norm = conv, norm
        norm.num_batches_tracked = None  # unused, and a kernel launch for each layer

    def forward(self, features: Tensor) -> Tensor:
        conv, norm = self.conv, self.norm
        if conv.groups > 1 and features.is_cpu and not conv.weight.requires_grad:
            return norm(_FixedDepthwise.apply(features, conv.weight, conv.stride[0]))
        if norm.training:
            return norm(conv(features))
        assert norm.running_mean is not None and norm.running_var is not None
        scale = norm.weight * (norm.running_var + norm.eps).rsqrt()
        bias = norm.bias - norm.running_mean * scale
        return conv._conv_forward(features, conv.weight * scale[:, None, None, None], bias)


def accelerated[Network: nn.Module](network: Network) -> Network:
    """A twin that shares every parameter and buffer, with each convolution joined to its norm."""
    shared = {id(tensor): tensor for tensor in chain(network.parameters(), network.buffers())}
    twin = copy.deepcopy(network, shared)
    for parent in list(twin.modules()):
        for (name, conv), (norm_name, norm) in pairwise(list(parent.named_children())):
            if isinstance(conv, nn.Conv2d) and isinstance(norm, nn.BatchNorm2d):
                setattr(parent, name, _ConvWithNorm(conv, norm))
                setattr(parent, norm_name, nn.Identity())
    return twin
