"""Train through the rounding of the int8 engine, with gradients passed straight through it."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

import torch
from torch import Tensor, nn

from handrot.networks.int8 import ACTIVATION_LEVELS, weight_limit


def _round_weight(weight: Tensor, groups: int) -> None:
    """One step an output channel, so folding a batch norm in later changes nothing."""
    step = weight.abs().amax((1, 2, 3), keepdim=True).clamp(min=1e-12) / weight_limit(groups)
    weight.div_(step).round_().mul_(step)


def _round_activation(_layer: nn.Module, _inputs: object, output: Tensor) -> None:
    values = output.data
    step = (values.amax() - values.amin()).clamp(min=1e-6) / ACTIVATION_LEVELS
    values.div_(step).round_().mul_(step)


def _stored_activations(model: nn.Module) -> Iterator[nn.Module]:
    """The engine fuses convolution, batch norm and ReLU, and rounds what the last of them gives.

    In an `accelerated` network, an identity stands where a batch norm stood.
    """
    for module in model.modules():
        children = list(module.children())
        if isinstance(module, nn.ReLU | nn.ReLU6):
            yield module
        elif children and isinstance(children[-1], nn.Identity):
            yield children[-1]


@contextmanager
def rounded_to_int8(model: nn.Module) -> Iterator[None]:
    """Run forward and backward inside; the exact weights are back for the optimiser's step."""
    convolutions = [layer for layer in model.modules() if isinstance(layer, nn.Conv2d)]
    with ExitStack() as undo:
        for conv in convolutions:
            weight = conv.weight.data
            undo.callback(weight.copy_, torch.clone(weight))
            _round_weight(weight, conv.groups)
        for layer in _stored_activations(model):
            undo.enter_context(layer.register_forward_hook(_round_activation))
        yield
