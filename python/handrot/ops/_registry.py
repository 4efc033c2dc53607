"""Registers functions as `torch.ops.handrot.*`.

`torch.library.custom_op` would import the compiler on first use, which takes over a second, and
`register_autograd` answers forward-mode differentiation with zeros.
"""

from collections.abc import Callable
from itertools import product
from typing import Any

import torch
from torch.autograd import forward_ad

_library = torch.library.Library("handrot", "DEF")
_kernels: dict[Any, Callable[..., Any]] = {}

_TENSORS = (torch.Tensor, torch.nn.Parameter)
_PLAIN_TYPES = {
    "Tensor": _TENSORS,
    "Optional[Tensor]": (*_TENSORS, type(None)),
    **{kind.__name__: (kind,) for kind in (bool, int, float, str)},
}
# Without gradients to record, these dispatch keys all lead straight to the kernel.
_PLAIN_KEYS = (
    torch._C.DispatchKeySet(torch._C.DispatchKey.CPU)
    .add(torch._C.DispatchKey.AutogradCPU)
    .add(torch._C.DispatchKey.AutocastCPU)
    .add(torch._C.DispatchKey.ADInplaceOrView)
    .add(torch._C.DispatchKey.BackendSelect)
    .raw_repr()
)


def define(schema: str, kernel: Callable[..., Any], fake: Callable[..., Any]) -> Any:
    """Register an op for CPU and CUDA tensors. `fake` gives its outputs without computing them."""
    name = _library.define(schema, tags=(torch.Tag.pt2_compliant_tag,))
    for device in ("CPU", "CUDA"):
        _library.impl(name, kernel, device)
    torch.library.register_fake(f"handrot::{name}", fake, lib=_library)
    op = getattr(torch.ops.handrot, name).default
    _kernels[op] = kernel
    return op


def skip_autograd(op: Any) -> None:
    """For an op that returns only indices."""
    _library.impl(op, torch.library.fallthrough_kernel, "Autograd")


def with_gradient(op: Any, function: type[torch.autograd.Function]) -> Callable[..., Any]:
    """Differentiate `op` through `function`, whose forward calls the returned function.

    That takes all of the op's arguments. It is quicker than `op`, and works under `torch.func`.
    """
    # The dispatcher leaves out trailing arguments that have their default value.
    defaults = tuple(argument.default_value for argument in op._schema.arguments)
    apply_directly = _without_setup_context(function).apply
    kernel = _kernels[op]
    plain = set(product(*(_PLAIN_TYPES[str(argument.type)] for argument in op._schema.arguments)))

    def call(*arguments: Any) -> Any:
        if torch.compiler.is_dynamo_compiling():
            return op(*arguments)
        if not _is_differentiated(arguments):
            if tuple(map(type, arguments)) in plain and _is_unobserved(arguments):
                return kernel(*arguments)
            with torch._C._AutoDispatchBelowAutograd():
                return op(*arguments)
        if torch._C._are_functorch_transforms_active():
            return function.apply(*arguments)
        return apply_directly(*arguments)

    _library.impl(op, lambda *given: call(*given, *defaults[len(given) :]), "Autograd")
    return call


def without_gradient(op: Any, reason: str) -> Callable[..., Any]:
    """As `with_gradient`, but every attempt to differentiate `op` raises."""

    def refuse(ctx: Any, *grads: Any) -> None:
        raise NotImplementedError(reason)

    class Undifferentiable(torch.autograd.Function):
        generate_vmap_rule = True
        forward = staticmethod(lambda *arguments: call(*arguments))
        setup_context = staticmethod(lambda ctx, inputs, output: None)
        backward = jvp = staticmethod(refuse)

    call = with_gradient(op, Undifferentiable)
    return call


def _without_setup_context(function: Any) -> Any:
    """The older kind of Function: `torch.func` refuses it, but it saves 15 microseconds a call."""

    def forward(ctx: Any, *arguments: Any) -> Any:
        output = function.forward(*arguments)
        function.setup_context(ctx, arguments, output)
        return output

    methods = {"forward": forward, "backward": function.backward, "jvp": function.jvp}
    namespace = {name: staticmethod(method) for name, method in methods.items()}
    return type(function.__name__, (torch.autograd.Function,), namespace)


def _is_differentiated(arguments: tuple[Any, ...]) -> bool:
    """Whether autograd, in either direction, may be following one of the arguments."""
    if forward_ad._current_level >= 0 and torch._C._is_fwd_grad_enabled():
        return True
    if not torch.is_grad_enabled():
        return False
    for argument in arguments:
        if getattr(argument, "requires_grad", False):
            return True
    # Under `vmap`, tensors hide whether they require a gradient.
    return torch._C._are_functorch_transforms_active()


def _is_unobserved(arguments: tuple[Any, ...]) -> bool:
    """Whether the dispatcher, which takes longer than a small kernel, would only pass the call on.

    Modes, tracers, the profiler and tensors that are not dense CPU memory all need it.
    """
    keys = torch._C._dispatch_tls_local_include_set().raw_repr()
    for argument in arguments:
        if type(argument) in _TENSORS:
            keys |= torch._C._dispatch_keys(argument).raw_repr()
    return not (
        keys & ~_PLAIN_KEYS
        or torch._C._is_torch_function_mode_enabled()
        or torch._C._autograd._profiler_enabled()
    )
