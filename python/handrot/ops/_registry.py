"""Registers functions as `torch.ops.handrot.*`.

`torch.library.custom_op` would import the compiler on first use, which takes over a second, and
`register_autograd` answers forward-mode differentiation with zeros.
"""

from collections.abc import Callable
from typing import Any

import torch
from torch.autograd import forward_ad

_library = torch.library.Library("handrot", "DEF")


def define(schema: str, kernel: Callable[..., Any], fake: Callable[..., Any]) -> Any:
    """Register an op for CPU and CUDA tensors. `fake` gives its outputs without computing them."""
    name = _library.define(schema, tags=(torch.Tag.pt2_compliant_tag,))
    for device in ("CPU", "CUDA"):
        _library.impl(name, kernel, device)
    torch.library.register_fake(f"handrot::{name}", fake, lib=_library)
    return getattr(torch.ops.handrot, name).default


def is_differentiated(*arguments: Any) -> bool:
    """Whether autograd, in either direction, may be following one of the arguments."""
    if forward_ad._current_level >= 0:
        return True
    if torch.is_grad_enabled():
        for argument in arguments:
            if isinstance(argument, torch.Tensor) and argument.requires_grad:
                return True
    return False


def below_autograd(op: Any, *arguments: Any) -> Any:
    with torch._C._AutoDispatchBelowAutograd():
        return op(*arguments)


def set_gradient(op: Any, function: type[torch.autograd.Function]) -> None:
    """Differentiate `op` through `function`, whose forward calls it."""
    # The dispatcher leaves out trailing arguments that have their default value.
    defaults = tuple(argument.default_value for argument in op._schema.arguments)

    def kernel(*arguments: Any) -> Any:
        if is_differentiated(*arguments) and not _is_inside_forward():
            return function.apply(*arguments, *defaults[len(arguments) :])
        return below_autograd(op, *arguments)

    _library.impl(op, kernel, "Autograd")


def _is_inside_forward() -> bool:
    """An `autograd.Function` turns both directions of autograd off around its forward."""
    return not (torch.is_grad_enabled() or torch._C._is_fwd_grad_enabled())


def refuse_gradient(op: Any, reason: str) -> None:
    """Make every attempt to differentiate `op` raise."""

    def refuse(*_: Any) -> None:
        raise NotImplementedError(reason)

    class Undifferentiable(torch.autograd.Function):
        forward = staticmethod(lambda *arguments: op(*arguments))
        setup_context = staticmethod(lambda ctx, inputs, output: None)
        backward = jvp = staticmethod(refuse)

    set_gradient(op, Undifferentiable)
