"""The derotation layer of Deng et al. (2016): turns each feature map upright."""

from typing import Any

import torch

from handrot.ops import onnx_forms
from handrot.ops._arrays import require_tensor
from handrot.ops._checks import (
    FLOAT_TYPES,
    MOST_ELEMENTS,
    as_dtype,
    check_choice,
    check_range,
    check_tensor,
    working_dtype,
)
from handrot.ops._dispatch import launch, uses_cuda
from handrot.ops._memory import recycled
from handrot.ops._registry import define, with_gradient, without_gradient

MODES = ("bilinear", "mean")


def _check(features: torch.Tensor, direction: torch.Tensor, mode: str) -> None:
    check_tensor("features", features, ("N", "C", "H", "W"), FLOAT_TYPES)
    check_tensor("direction", direction, (features.shape[0], 2), FLOAT_TYPES, features)
    check_choice("mode", mode, MODES)


def _layout(features: torch.Tensor) -> torch.memory_format:
    """The layout of every map that goes to or comes from the kernels."""
    if features.stride(1) == 1 and not features.is_contiguous():
        return torch.channels_last
    return torch.contiguous_format


def _dense(maps: torch.Tensor, layout: torch.memory_format) -> torch.Tensor:
    check_range("the number of cells in a map", maps.shape[2] * maps.shape[3], 0, MOST_ELEMENTS)
    # Only the CUDA kernels read half types.
    dtype = maps.dtype if uses_cuda(maps) else working_dtype(maps)
    if maps.dtype is dtype and maps.is_contiguous(memory_format=layout):
        return maps
    return recycled(torch.empty_like(maps, dtype=dtype, memory_format=layout)).copy_(maps)


def _fake(features: torch.Tensor, direction: torch.Tensor, mode: str = "bilinear") -> torch.Tensor:
    _check(features, direction, mode)
    return torch.empty_like(features, memory_format=_layout(features))


def _kernel(
    features: torch.Tensor, direction: torch.Tensor, mode: str = "bilinear"
) -> torch.Tensor:
    _check(features, direction, mode)
    layout = _layout(features)
    maps = _dense(features, layout)
    upright = recycled(torch.empty_like(maps, memory_format=layout))
    if upright.numel():
        direction = as_dtype(direction, working_dtype(maps)).contiguous()
        launch("derotate", maps, direction, upright, mode == "mean")
    return as_dtype(upright, features.dtype)


def _backward_fake(
    grad: torch.Tensor, features: torch.Tensor, direction: torch.Tensor, mode: str, _: bool
) -> tuple[torch.Tensor, torch.Tensor]:
    return _fake(features, direction, mode), direction.new_empty(direction.shape)


def _backward_kernel(
    grad: torch.Tensor,
    features: torch.Tensor,
    direction: torch.Tensor,
    mode: str,
    for_direction: bool,
) -> tuple[torch.Tensor, torch.Tensor]:
    _check(features, direction, mode)
    check_tensor("grad", grad, features.shape, (features.dtype,), features)
    layout, dtype = _layout(features), working_dtype(features)
    maps = _dense(features, layout)
    grad_features = recycled(torch.empty_like(maps, memory_format=layout))
    grad_direction = direction.new_zeros(direction.shape, dtype=dtype)
    if grad_features.numel():
        launch(
            "derotate_backward",
            _dense(grad, layout),
            maps,
            as_dtype(direction, dtype).contiguous(),
            grad_features,
            grad_direction if for_direction and mode != "mean" else None,
            mode == "mean",
        )
    return as_dtype(grad_features, features.dtype), as_dtype(grad_direction, direction.dtype)


_op = define(
    'derotate(Tensor features, Tensor direction, str mode="bilinear") -> Tensor', _kernel, _fake
)
_backward_op = define(
    "derotate_backward(Tensor grad, Tensor features, Tensor direction, str mode,"
    " bool for_direction) -> (Tensor, Tensor)",
    _backward_kernel,
    _backward_fake,
)


class _Derotate(torch.autograd.Function):
    generate_vmap_rule = True

    @staticmethod
    def forward(features: torch.Tensor, direction: torch.Tensor, mode: str) -> torch.Tensor:
        return _call(features, direction, mode)

    @staticmethod
    def setup_context(ctx: Any, inputs: tuple[Any, ...], output: torch.Tensor) -> None:
        features, direction, ctx.mode = inputs
        ctx.save_for_backward(features, direction)

    @staticmethod
    def backward(ctx: Any, grad: torch.Tensor) -> tuple[torch.Tensor | None, ...]:
        features, direction = ctx.saved_tensors
        for_direction = ctx.needs_input_grad[1]
        grads = _call_backward(grad, features, direction, ctx.mode, for_direction)
        return grads[0], grads[1] if for_direction else None, None


_call = with_gradient(_op, _Derotate)
_call_backward = without_gradient(_backward_op, "derotate has no second derivative")


@onnx_forms.exported_as(onnx_forms.derotate)
def derotate(
    features: torch.Tensor, direction: torch.Tensor, mode: str = "bilinear"
) -> torch.Tensor:
    """Turn (N, C, H, W) maps upright, given the (N, 2) cosine and sine of where each points.

    With offsets from the map's centre, `out(u, v) = in(u cos - v sin, u sin + v cos)`, zero
    outside. `direction` is not normalised. Mode "mean" is the paper's plain mean of four
    neighbours, which is flat in the direction. The result has the features' dtype and layout.
    """
    return _call(require_tensor("features", features), require_tensor("direction", direction), mode)


class Derotate(torch.nn.Module):
    """`derotate` as a layer."""

    def __init__(self, mode: str = "bilinear") -> None:
        super().__init__()
        check_choice("mode", mode, MODES)
        self.mode = mode

    def forward(self, features: torch.Tensor, direction: torch.Tensor) -> torch.Tensor:
        return derotate(features, direction, self.mode)

    def extra_repr(self) -> str:
        return f"mode={self.mode!r}"
