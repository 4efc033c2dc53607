"""Leaving out the channels of depthwise layers that hardly change what later layers compute.

Over half of the widest layers' channels are idle in MediaPipe's trunk.
"""

import copy

import torch
from torch import Tensor, nn

from handrot.networks.export.layers import Layer, Stack
from handrot.networks.export.quantisation import Statistics

_TOLERANCE = 0.02  # of a later layer's standard deviation, which is about what 8 bits add
_BLOCK = 16  # the engines work on so many channels at once


def drop_idle_channels(stack: Stack, statistics: Statistics) -> None:
    """Narrows the layers and their statistics. A dropped channel's mean moves into the biases."""

    def readers_of(layer: Layer) -> list[Layer]:
        return [other for other in stack.layers if layer.output in other.inputs]

    for source in stack.layers[1:]:
        depthwise, *others = readers_of(source) or [source]
        if others or not _is_pointwise(source) or getattr(depthwise.module, "groups", 1) == 1:
            continue
        pools = [layer for layer in readers_of(depthwise) if layer.kind == "pool"]
        readers = [layer for layer in readers_of(depthwise) if layer.kind != "pool"]
        if {source.output, depthwise.output} & {*stack.outputs}:
            continue
        if not readers or not all(map(_is_pointwise, readers)):
            continue
        heads = [head for pool in pools for head in readers_of(pool)]
        moments = statistics.moments[readers[0].output][0]
        mean = (moments[-1, :-1] / moments[-1, -1]).float()
        covariance = (moments[:-1, :-1] / moments[-1, -1]).float() - mean.outer(mean)
        kept = _busy_channels(covariance, [layer.weight.flatten(1) for layer in readers + heads])

        for layer in (source, depthwise):
            _replace(layer, layer.weight[kept], layer.bias[kept])
        for layer in readers + heads:
            constant = layer.weight.flatten(1)[:, ~kept] @ mean[~kept]
            _replace(layer, layer.weight[:, kept], layer.bias + constant)
        for layer in (source, depthwise, *pools):
            for limits in (statistics.low, statistics.high):
                limits[layer.output] = limits[layer.output][kept]
        statistics.moments[depthwise.output] = statistics.moments[depthwise.output][kept]
        with_one = torch.cat([kept, kept.new_ones(1)])
        for layer in readers:
            statistics.moments[layer.output] = statistics.moments[layer.output][:, with_one][
                ..., with_one
            ]


def _is_pointwise(layer: Layer) -> bool:
    return isinstance(layer.module, nn.Conv2d) and layer.module.kernel_size == (1, 1)


def _busy_channels(covariance: Tensor, matrices: list[Tensor]) -> Tensor:
    """A mask. The other channels together make under `_TOLERANCE` of each matrix's output."""
    shares = sum(
        covariance.diagonal() * m.square().sum(0) / ((m @ covariance) * m).sum().clamp(min=1e-12)
        for m in matrices
    )
    ascending, order = torch.as_tensor(shares).sort(stable=True)
    idle = int((ascending[:-1].cumsum(0) < _TOLERANCE**2).sum()) // _BLOCK * _BLOCK
    return torch.ones(len(order), dtype=torch.bool).index_fill(0, order[:idle], False)


def _replace(layer: Layer, weight: Tensor, bias: Tensor) -> None:
    assert layer.module is not None
    layer.module = module = copy.deepcopy(layer.module)
    module.weight, module.bias = nn.Parameter(weight), nn.Parameter(bias)
    if isinstance(module, nn.Conv2d) and module.groups > 1:
        module.groups = len(weight)
