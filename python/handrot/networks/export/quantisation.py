"""Choosing 8-bit ranges for activations, and rounding weights so that their errors cancel."""

from collections import defaultdict
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import torch
from torch import Tensor, fx, nn
from torch.nn import functional

from handrot.networks.export.layers import Layer, Stack
from handrot.networks.int8 import ACTIVATION_LEVELS, weight_limit
from handrot.networks.layers import DEVIATION, GREY_BYTE

_ROWS_A_BATCH = 4096
_BALANCE = 0.5
_DAMPING = 0.01


class Encoding(NamedTuple):
    """value = scale * balance[channel] * (byte - zero)

    The engine knows one scale a tensor. The balance, which gives weak channels more levels, is
    folded into the weights on either side.
    """

    scale: float
    zero: int
    balance: Tensor

    @property
    def steps(self) -> Tensor:
        return self.scale * self.balance


@dataclass
class Statistics:
    low: dict[fx.Node, Tensor] = field(default_factory=dict)
    high: dict[fx.Node, Tensor] = field(default_factory=dict)
    moments: dict[fx.Node, Any] = field(default_factory=lambda: defaultdict(int))
    """By a layer's output: the (groups, k + 1, k + 1) second moments of its inputs and a 1."""


def measure(stack: Stack, batches: list[Tensor]) -> Statistics:
    statistics = Statistics()
    random = torch.Generator().manual_seed(0)
    for batch in batches:
        run = fx.Interpreter(stack.traced, garbage_collect_values=False)
        run.run(batch)
        values: dict[fx.Node, Any] = run.env
        for node in (stack.input, *(layer.output for layer in stack.layers)):
            others = [axis for axis in range(values[node].ndim) if axis != 1]
            low, high = values[node].amin(others).clamp(max=0), values[node].amax(others)
            statistics.low[node] = low.minimum(statistics.low.get(node, low))
            statistics.high[node] = high.maximum(statistics.high.get(node, high)).clamp(min=0)
        for layer in stack.layers:
            if layer.kind in ("conv", "dense"):
                rows = _input_rows(layer, values[layer.inputs[0]], random)
                statistics.moments[layer.output] += (rows.mT @ rows).double()
    return statistics


def _input_rows(layer: Layer, features: Tensor, random: torch.Generator) -> Tensor:
    """(groups, positions, k + 1): what the kernel sees at a sample of positions, and a 1."""
    if isinstance(conv := layer.module, nn.Conv2d):
        size, stride = conv.kernel_size[0], conv.stride[0]
        padded = functional.pad(features, [size // 2] * 4)
        windows = padded.unfold(2, size, stride).unfold(3, size, stride).permute(0, 2, 3, 1, 4, 5)
        positions = windows.shape[:3]
        chosen = torch.randperm(positions.numel(), generator=random)[:_ROWS_A_BATCH]
        rows = windows[torch.unravel_index(chosen, positions)]
        rows = rows.reshape(len(chosen), conv.groups, -1).transpose(0, 1)
    else:
        rows = features.flatten(1)[None]
    return functional.pad(rows, [0, 1], value=1.0)


def choose_encodings(stack: Stack, statistics: Statistics) -> dict[fx.Node, Encoding]:
    # Tensors that are added to each other must weigh their channels alike.
    families = {node: {node} for node in statistics.low}
    for layer in stack.layers:
        if layer.kind in ("add", "upsample"):
            family = set().union(*(families[node] for node in (layer.output, *layer.inputs)))
            families.update(dict.fromkeys(family, family))
    # Converting to and from float is several times faster with a single scale. A shuffle
    # renumbers the channels.
    unbalanced = {stack.input, *stack.outputs}
    for layer in stack.layers:
        if layer.kind == "shuffle":
            unbalanced |= {layer.output, *layer.inputs}
    encodings = {}
    for node, family in families.items():
        reach = torch.stack([statistics.high[n].maximum(-statistics.low[n]) for n in family])
        balance = (reach.amax(0) / reach.max().clamp(min=1e-12)).clamp(min=1e-2) ** _BALANCE
        if family & unbalanced:
            balance = torch.ones_like(balance)
        low = float((statistics.low[node] / balance).min())
        high = float((statistics.high[node] / balance).max())
        scale = max(high - low, 1e-6) / ACTIVATION_LEVELS
        encodings[node] = Encoding(scale, round(-low / scale), balance)
    for layer in stack.layers:
        if layer.kind == "pool":
            encodings[layer.output] = encodings[layer.inputs[0]]
    if takes_pixels(stack):
        encodings[stack.input] = Encoding(1 / 255 / DEVIATION, GREY_BYTE, torch.ones(3))
    return encodings


def takes_pixels(stack: Stack) -> bool:
    return stack.layers[0].weight.shape[1] == 3


def round_weights(layer: Layer, source: Encoding, moments: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """Integer weights and biases that act on the input's bytes, and each output's unit.

    Inputs are taken in turn, and the error of rounding one is made up by the weights not yet
    rounded and by the bias, in the least-squares sense (Frantar et al. 2023, GPTQ).
    """
    groups, count = len(moments), moments.shape[1] - 1
    steps = source.steps.double().view(groups, -1)
    steps = functional.pad(steps.repeat_interleave(count // steps.shape[1], 1), [0, 1], value=1.0)
    weights = torch.cat([layer.weight.flatten(1), layer.bias[:, None]], 1)
    weights = weights.view(groups, -1, count + 1) * steps[:, None]
    limit = weight_limit(groups)
    # The second term keeps the bias of a dead channel inside 32 bits.
    units = (weights[..., :count].abs().amax(-1) / limit).maximum(weights[..., -1].abs() / 2**28)
    units = units.clamp(min=1e-12)
    weights /= units[..., None]

    moments = moments / (steps[:, :, None] * steps[:, None])
    diagonal = moments.diagonal(dim1=1, dim2=2)
    diagonal[:, :count] += _DAMPING * diagonal[:, :count].mean(1, keepdim=True) + 1
    spread = _inverse_factor(moments)
    for column in range(count):
        rounded = weights[..., column].round().clamp(-limit, limit)
        error = (weights[..., column] - rounded) / spread[:, None, column, column]
        weights[..., column:] -= error[..., None] * spread[:, None, column, column:]
    integers = weights.flatten(0, 1).round()
    return integers[:, :-1].view_as(layer.weight).char(), integers[:, -1].int(), units.flatten()


def _inverse_factor(moments: Tensor) -> Tensor:
    """The upper Cholesky factor of the inverse.

    Inverting first would enlarge the moments' rounding errors until there is no such factor.
    """
    upper = torch.linalg.cholesky(moments.flip(1, 2)).flip(1, 2)
    identity = torch.eye(upper.shape[1], dtype=upper.dtype)
    return torch.linalg.solve_triangular(upper, identity, upper=True)
